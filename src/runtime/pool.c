#include "runtime/pool.h"

#include "runtime/resources.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HOST_ALIGNMENT = 64,
    HUGE_PAGE = 2 << 20,
    WORTH_A_CALL = 1 << 16,
    WORTH_CHECKING = 64 << 20
};

struct ik_block {
    struct ik_block *older;
    ik_device device;
    void *memory;
};

static void *allocate_host(size_t bytes) {
    /* Linux grants more than it has, then kills the process when the pages are touched. */
    if (bytes >= WORTH_CHECKING && (int64_t)bytes > ik_host_memory_available())
        return NULL;
    if (bytes >= WORTH_A_CALL && ik_address_space_is_limited() && !ik_has_address_space(bytes))
        return NULL;
    bool huge = bytes >= 2 * (size_t)HUGE_PAGE;
    void *memory = NULL;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : HOST_ALIGNMENT, bytes) != 0)
        return NULL;
    if (huge)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static ik_status allocate_block(struct ik_block *block, size_t bytes) {
    if (!ik_is_gpu(block->device)) {
        block->memory = allocate_host(bytes);
        return block->memory ? IK_OK : IK_ERR_MEMORY;
    }
    ik_queue queue;
    ik_device_guard guard;
    IK_TRY(ik_queue_open(block->device, NULL, &queue));
    IK_TRY(ik_queue_enter(&queue, &guard));
    return ik_queue_leave(&queue, &guard, ik_gpu.allocate(bytes, &block->memory));
}

ik_status ik_pool_allocate(ik_pool *pool, ik_device device, int64_t count, size_t element_size,
                           void *result) {
    struct ik_block *block = malloc(sizeof *block);
    ik_status status = IK_ERR_MEMORY;
    if (block && count >= 0 && count < INT64_MAX / (int64_t)element_size) {
        *block = (struct ik_block){.older = pool->newest, .device = device};
        status = allocate_block(block, (size_t)(count ? count : 1) * element_size);
    }
    if (status != IK_OK) {
        free(block);
        if (status == IK_ERR_MEMORY)
            ik_set_error("out of memory on %s: cannot allocate %.3g GiB",
                         ik_device_name(device).text,
                         (double)count * (double)element_size / (1 << 30));
        return status;
    }
    pool->newest = block;
    memcpy(result, &block->memory, sizeof block->memory);
    return IK_OK;
}

static void release_block(const struct ik_block *block) {
    ik_queue queue;
    ik_device_guard guard;
    if (!ik_is_gpu(block->device)) {
        free(block->memory);
    } else if (ik_queue_open(block->device, NULL, &queue) == IK_OK &&
               ik_queue_enter(&queue, &guard) == IK_OK) {
        ik_gpu.release(block->memory);
        ik_queue_leave(&queue, &guard, IK_OK);
    }
}

ik_status ik_pool_filled(ik_pool *pool, int64_t count, double value, double **values) {
    IK_TRY(IK_NEW(pool, *values, count));
    for (int64_t i = 0; i < count; i++)
        (*values)[i] = value;
    return IK_OK;
}

ik_status ik_pool_release(ik_pool *pool, ik_status status) {
    while (pool->newest) {
        struct ik_block *block = pool->newest;
        pool->newest = block->older;
        release_block(block);
        free(block);
    }
    return status;
}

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
