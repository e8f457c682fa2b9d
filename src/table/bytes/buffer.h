/* Arrays and text that grow. */
#ifndef IK_TABLE_BUFFER_H
#define IK_TABLE_BUFFER_H

#include "runtime/pool.h"

#include <stdlib.h>
#include <string.h>

/* Stores zeros for `count` elements in a typed pointer variable, which the caller frees. */
#define IK_ZEROS(array, count)                                \
    (((array) = calloc((size_t)(count) + 1, sizeof *(array))) \
         ? IK_OK                                              \
         : IK_FAIL(IK_ERR_MEMORY, "out of memory while reading a table"))

/* All zeros is empty. After an append, a NUL follows the bytes. */
typedef struct ik_text {
    char *data;
    size_t length, room;
} ik_text;

ik_status ik_text_append(ik_text *text, const char *bytes, size_t count);
ik_status ik_text_repeat(ik_text *text, char byte, size_t count);

static inline ik_status ik_text_add(ik_text *text, const char *string) {
    return ik_text_append(text, string, strlen(string));
}

#endif
