/* Memory for the solvers. A pool owns what it hands out, on any mix of devices, and frees it all
 * at once, so a function can return at its first failure without leaking. */
#ifndef IK_RUNTIME_POOL_H
#define IK_RUNTIME_POOL_H

#include "runtime/queue.h"

IK_BEGIN_C

/* All zeros is an empty pool. */
typedef struct ik_pool {
    struct ik_block *newest;
} ik_pool;

/* Stores in *(void **)result uninitialised memory for `count` elements, aligned to 64 bytes.
 * Past what the device has free it fails with IK_ERR_MEMORY rather than risk being killed. */
ik_status ik_pool_allocate(ik_pool *pool, ik_device device, int64_t count, size_t element_size,
                           void *result);

/* Allocates for a typed pointer variable. */
#define IK_NEW_ON(pool, device, pointer, count) \
    ik_pool_allocate(pool, device, count, sizeof *(pointer), &(pointer))
#define IK_NEW(pool, pointer, count) IK_NEW_ON(pool, IK_HOST, pointer, count)

/* Allocates `count` copies of a value on the host. */
ik_status ik_pool_filled(ik_pool *pool, int64_t count, double value, double **values);

/* Frees everything, leaves the pool empty and returns `status`. */
ik_status ik_pool_release(ik_pool *pool, ik_status status);

ik_status ik_grow(void *pointer, size_t *room, size_t needed, size_t size);

/* Makes room for `needed` elements in an array from malloc, which a failure leaves as it was. */
#define IK_RESERVE(array, room, needed) \
    ((size_t)(needed) <= (room) ? IK_OK \
                                : ik_grow(&(array), &(room), (size_t)(needed), sizeof *(array)))

IK_END_C
#endif
