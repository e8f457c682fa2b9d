#include "table/bytes/buffer.h"

ik_status ik_grow(void *pointer, size_t *room, size_t needed, size_t size) {
    void *memory;
    size_t count = needed + needed / 2;
    memcpy(&memory, pointer, sizeof memory);
    memory = reallocarray(memory, count, size);
    if (!memory)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory: cannot allocate %.3g GiB",
                       (double)count * (double)size / (1 << 30));
    memcpy(pointer, &memory, sizeof memory);
    *room = count;
    return IK_OK;
}

ik_status ik_text_append(ik_text *text, const char *bytes, size_t count) {
    IK_TRY(IK_RESERVE(text->data, text->room, text->length + count + 1));
    memcpy(text->data + text->length, bytes, count);
    text->data[text->length += count] = '\0';
    return IK_OK;
}

ik_status ik_text_repeat(ik_text *text, char byte, size_t count) {
    IK_TRY(IK_RESERVE(text->data, text->room, text->length + count + 1));
    memset(text->data + text->length, byte, count);
    text->data[text->length += count] = '\0';
    return IK_OK;
}
