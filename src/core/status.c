#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024, LARGEST_STRUCT = 4096 };

static _Thread_local char message[MESSAGE_BYTES];

const char *ik_last_error(void) {
    return message;
}

void ik_set_error(const char *format, ...) {
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* Quoted user text must not break the message into lines or steer a terminal. */
    for (unsigned char *c = (unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == 0x7f)
            *c = ' ';
        else if (*c == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) /* U+0080 to U+009F */
            c[0] = c[1] = ' ';
    }
    memcpy(message, text, strlen(text) + 1);
}

static ik_status copy_sized(const char *name, size_t their_size, void *to, const void *from,
                            size_t our_size) {
    if (their_size < sizeof(size_t) || their_size > LARGEST_STRUCT)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s->size is %zu: set it to the sizeof the struct", name,
                       their_size);
    size_t shared = their_size < our_size ? their_size : our_size;
    memcpy((char *)to + sizeof(size_t), (const char *)from + sizeof(size_t),
           shared - sizeof(size_t));
    return IK_OK;
}

ik_status ik_read_sized(const char *name, const void *theirs, void *ours, size_t our_size) {
    return theirs ? copy_sized(name, *(const size_t *)theirs, ours, theirs, our_size) : IK_OK;
}

ik_status ik_write_sized(const char *name, void *theirs, const void *ours, size_t our_size) {
    if (!theirs)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", name);
    return copy_sized(name, *(const size_t *)theirs, theirs, ours, our_size);
}
