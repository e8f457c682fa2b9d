#include "table/bytes/buffer.h"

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
