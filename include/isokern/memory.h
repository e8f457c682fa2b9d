/* Memory on any device, for programs that do not link CUDA themselves. */
#ifndef ISOKERN_MEMORY_H
#define ISOKERN_MEMORY_H

#include <isokern/core.h>

IK_BEGIN_C

typedef struct ik_buffer ik_buffer;

/* Uninitialised bytes, aligned to 64 or more. On failure *buffer is NULL. */
IK_API ik_status ik_buffer_new(ik_device device, size_t bytes, ik_buffer **buffer);

/* Accepts NULL. */
IK_API void ik_buffer_free(ik_buffer *buffer);

/* The address on the buffer's device, for a tensor or a workspace. */
IK_API void *ik_buffer_data(const ik_buffer *buffer);

/* These copy the buffer's first `bytes` from or to the host, after the work that is queued on
 * `stream`, and return when they are done. */
IK_API ik_status ik_buffer_write(ik_buffer *buffer, void *stream, const void *from, size_t bytes);
IK_API ik_status ik_buffer_read(const ik_buffer *buffer, void *stream, void *to, size_t bytes);

IK_END_C
#endif
