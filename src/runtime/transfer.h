/* Moving a caller's real tensor, of one or two dimensions and on any device, to and from a dense
 * row-major host array. For the solvers, which may allocate and wait. */
#ifndef IK_RUNTIME_TRANSFER_H
#define IK_RUNTIME_TRANSFER_H

#include "runtime/pool.h"

/* Stores in *(void **)result a copy of `dtype` that the pool owns. */
ik_status ik_tensor_read(ik_pool *pool, const ik_tensor *tensor, void *stream, ik_dtype dtype,
                         void *result);

ik_status ik_tensor_write(const ik_tensor *tensor, void *stream, ik_dtype dtype, const void *from);

/* IK_ERR_VALUE, naming the row and column, for an element past `largest` in size or NaN. */
ik_status ik_check_finite(const char *name, const void *values, ik_dtype dtype, int64_t rows,
                          int64_t columns, double largest);

#endif
