/* Recording and passing on failures. */
#ifndef IK_RUNTIME_STATUS_H
#define IK_RUNTIME_STATUS_H

#include <isokern/core.h>

#include <inttypes.h>
#include <stdbool.h>

IK_BEGIN_C

/* Sets the calling thread's message. The arguments may include ik_last_error(). */
void ik_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A macro, so that compilers and analysers see which status comes back. */
#define IK_FAIL(status, ...) (ik_set_error(__VA_ARGS__), (status))

#define IK_TRY(call)                 \
    do {                             \
        ik_status ik_tried = (call); \
        if (ik_tried != IK_OK)       \
            return ik_tried;         \
    } while (0)

/* Checks a caller's size-prefixed struct and copies it over `ours`. NULL leaves `ours` alone. */
ik_status ik_read_sized(const char *name, const void *theirs, void *ours, size_t size);

/* Checks a caller's size-prefixed struct and fills it. */
ik_status ik_write_sized(const char *name, void *theirs, const void *ours, size_t size);

IK_END_C
#endif
