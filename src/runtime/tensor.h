/* Checks on the tensors that callers pass. */
#ifndef IK_RUNTIME_TENSOR_H
#define IK_RUNTIME_TENSOR_H

#include "runtime/status.h"

IK_BEGIN_C

enum { IK_ANY_NDIM = -1 };

#define IK_DTYPE_BIT(dtype) (1U << (dtype))
#define IK_REAL_DTYPES (IK_DTYPE_BIT(IK_FLOAT32) | IK_DTYPE_BIT(IK_FLOAT64))

size_t ik_dtype_size(int dtype);
const char *ik_dtype_name(int dtype);

/* Checks that a tensor is well formed, has `ndim` dimensions and one of the `dtypes` bits.
 * It does not look at `data`, so workspace queries can use it. */
ik_status ik_tensor_check(const char *name, const ik_tensor *tensor, int ndim, unsigned dtypes);

/* Also refuses a zero stride, which would make elements of an output overlap. */
ik_status ik_tensor_check_output(const char *name, const ik_tensor *tensor, int ndim,
                                 unsigned dtypes);

int64_t ik_tensor_count(const ik_tensor *tensor);

/* Row-major with no gaps. */
bool ik_tensor_is_dense(const ik_tensor *tensor);

/* "[3, 4]", for messages. */
typedef struct ik_shape_label {
    char text[IK_MAX_DIMS * 22 + 2];
} ik_shape_label;
ik_shape_label ik_shape_name(const ik_tensor *tensor);

IK_END_C
#endif
