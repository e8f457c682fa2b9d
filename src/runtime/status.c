#include "runtime/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024 };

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

/* A struct of another size was compiled against another release's headers. */
static ik_status check_size(const char *name, const void *theirs, size_t size) {
    size_t given = *(const size_t *)theirs;
    if (given == size)
        return IK_OK;
    return IK_FAIL(IK_ERR_ARGUMENT,
                   "%s->size is %zu, not %zu: set it to the sizeof the struct, and compile against "
                   "this release's headers",
                   name, given, size);
}

ik_status ik_read_sized(const char *name, const void *theirs, void *ours, size_t size) {
    if (!theirs)
        return IK_OK;
    IK_TRY(check_size(name, theirs, size));
    memcpy(ours, theirs, size);
    return IK_OK;
}

ik_status ik_write_sized(const char *name, void *theirs, const void *ours, size_t size) {
    if (!theirs)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", name);
    IK_TRY(check_size(name, theirs, size));
    memcpy((size_t *)theirs + 1, (const size_t *)ours + 1, size - sizeof size);
    return IK_OK;
}
