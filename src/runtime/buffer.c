#include "runtime/pool.h"

#include <isokern/memory.h>

struct ik_buffer {
    ik_pool pool; /* which holds this struct too */
    ik_device device;
    size_t bytes;
    char *data;
};

static ik_status allocate(ik_pool *pool, ik_device device, size_t bytes, ik_buffer **buffer) {
    char *data;
    IK_TRY(ik_device_check(device));
    IK_TRY(ik_pool_allocate(pool, device, 1, bytes ? bytes : 1, &data));
    IK_TRY(ik_pool_allocate(pool, IK_HOST, 1, sizeof **buffer, buffer));
    **buffer = (ik_buffer){*pool, device, bytes, data};
    return IK_OK;
}

ik_status ik_buffer_new(ik_device device, size_t bytes, ik_buffer **buffer) {
    if (!buffer)
        return IK_FAIL(IK_ERR_ARGUMENT, "buffer is NULL");
    ik_pool pool = {0};
    *buffer = NULL;
    ik_status status = allocate(&pool, device, bytes, buffer);
    return status == IK_OK ? IK_OK : ik_pool_release(&pool, status);
}

void ik_buffer_free(ik_buffer *buffer) {
    ik_pool pool = buffer ? buffer->pool : (ik_pool){0};
    ik_pool_release(&pool, IK_OK);
}

void *ik_buffer_data(const ik_buffer *buffer) {
    return buffer ? buffer->data : NULL;
}

static ik_status copy(const ik_buffer *buffer, void *stream, void *to, const void *from,
                      size_t bytes, ik_direction way) {
    if (!to || !from)
        return IK_FAIL(IK_ERR_ARGUMENT, "the buffer or the host memory is NULL");
    if (bytes > buffer->bytes)
        return IK_FAIL(IK_ERR_SHAPE, "the buffer has %zu bytes, not %zu", buffer->bytes, bytes);
    ik_queue queue;
    IK_TRY(ik_queue_open(buffer->device, stream, &queue));
    return ik_queue_copy(&queue, to, from, bytes, way);
}

ik_status ik_buffer_write(ik_buffer *buffer, void *stream, const void *from, size_t bytes) {
    return copy(buffer, stream, ik_buffer_data(buffer), from, bytes, IK_TO_DEVICE);
}

ik_status ik_buffer_read(const ik_buffer *buffer, void *stream, void *to, size_t bytes) {
    return copy(buffer, stream, to, ik_buffer_data(buffer), bytes, IK_TO_HOST);
}
