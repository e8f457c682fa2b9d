#include "runtime/tensor.h"

#include <stdio.h>

static const struct {
    const char *name;
    size_t size;
} dtypes_known[] = {
    [IK_FLOAT32] = {"float32", 4},   [IK_FLOAT64] = {"float64", 8}, [IK_FLOAT16] = {"float16", 2},
    [IK_BFLOAT16] = {"bfloat16", 2}, [IK_INT8] = {"int8", 1},       [IK_UINT8] = {"uint8", 1},
    [IK_INT16] = {"int16", 2},       [IK_INT32] = {"int32", 4},     [IK_UINT32] = {"uint32", 4},
    [IK_INT64] = {"int64", 8},       [IK_UINT64] = {"uint64", 8},
};

enum { DTYPE_COUNT = sizeof dtypes_known / sizeof *dtypes_known };

/* Leaves room to multiply a count by an element's size. */
static const int64_t most_elements = INT64_MAX / 16;

size_t ik_dtype_size(int dtype) {
    return dtypes_known[dtype].size;
}

const char *ik_dtype_name(int dtype) {
    return dtype >= 0 && dtype < DTYPE_COUNT ? dtypes_known[dtype].name : "an unknown dtype";
}

ik_tensor ik_vector(const void *data, ik_device device, ik_dtype dtype, int64_t length) {
    return (ik_tensor){(void *)data, device, dtype, 1, {length}, {1}};
}

ik_tensor ik_matrix(const void *data, ik_device device, ik_dtype dtype, int64_t rows,
                    int64_t columns) {
    return (ik_tensor){(void *)data, device, dtype, 2, {rows, columns}, {columns, 1}};
}

ik_shape_label ik_shape_name(const ik_tensor *tensor) {
    ik_shape_label label = {"["};
    size_t used = 1;
    for (int axis = 0; axis < tensor->ndim; axis++)
        used += (size_t)snprintf(label.text + used, sizeof label.text - used, "%s%" PRId64,
                                 axis ? ", " : "", tensor->shape[axis]);
    snprintf(label.text + used, sizeof label.text - used, "]");
    return label;
}

static ik_status refuse_dtype(const char *name, int dtype, unsigned allowed) {
    char names[DTYPE_COUNT * 13] = "";
    size_t used = 0;
    for (int other = 0; other < DTYPE_COUNT; other++)
        if (allowed & IK_DTYPE_BIT(other))
            used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", used ? " or " : "",
                                     dtypes_known[other].name);
    return IK_FAIL(IK_ERR_DTYPE, "%s is %s, but must be %s", name, ik_dtype_name(dtype), names);
}

ik_status ik_tensor_check(const char *name, const ik_tensor *tensor, int ndim, unsigned dtypes) {
    if (!tensor)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", name);
    if (tensor->ndim < 0 || tensor->ndim > IK_MAX_DIMS)
        return IK_FAIL(IK_ERR_SHAPE, "%s has %d dimensions, and the limit is %d", name,
                       tensor->ndim, IK_MAX_DIMS);
    if (ndim != IK_ANY_NDIM && tensor->ndim != ndim)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must have %d dimension%s", name,
                       ik_shape_name(tensor).text, ndim, ndim == 1 ? "" : "s");
    if (tensor->dtype < 0 || tensor->dtype >= DTYPE_COUNT ||
        !(dtypes & IK_DTYPE_BIT(tensor->dtype)))
        return refuse_dtype(name, tensor->dtype, dtypes);
    int64_t count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        int64_t length = tensor->shape[axis];
        if (length < 0 || __builtin_mul_overflow(count, length ? length : 1, &count) ||
            count > most_elements)
            return IK_FAIL(IK_ERR_SHAPE, "%s has the impossible shape %s", name,
                           ik_shape_name(tensor).text);
    }
    return IK_OK;
}

ik_status ik_tensor_check_output(const char *name, const ik_tensor *tensor, int ndim,
                                 unsigned dtypes) {
    IK_TRY(ik_tensor_check(name, tensor, ndim, dtypes));
    for (int axis = 0; axis < tensor->ndim; axis++)
        if (tensor->strides[axis] == 0 && tensor->shape[axis] > 1 && ik_tensor_count(tensor) > 0)
            return IK_FAIL(IK_ERR_SHAPE, "%s is an output, so it cannot have a zero stride", name);
    return IK_OK;
}

int64_t ik_tensor_count(const ik_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++)
        count *= tensor->shape[axis];
    return count;
}

bool ik_tensor_is_dense(const ik_tensor *tensor) {
    int64_t expected = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != expected)
            return false;
        expected *= tensor->shape[axis];
    }
    return true;
}
