#include "runtime/transfer.h"

#include "runtime/integer.h"
#include "runtime/tensor.h"

#include <math.h>
#include <string.h>

static double get(const void *data, int dtype, int64_t index) {
    return dtype == IK_FLOAT32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

static void put(void *data, int dtype, int64_t index, double value) {
    if (dtype == IK_FLOAT32)
        ((float *)data)[index] = (float)value;
    else
        ((double *)data)[index] = value;
}

static ik_tensor as_matrix(const ik_tensor *tensor) {
    ik_tensor matrix = *tensor;
    if (matrix.ndim == 1) {
        matrix.ndim = 2;
        matrix.shape[1] = matrix.strides[1] = 1;
    }
    return matrix;
}

static void convert(const ik_tensor *to, const ik_tensor *from) {
    for (int64_t i = 0; i < to->shape[0]; i++)
        for (int64_t j = 0; j < to->shape[1]; j++)
            put(to->data, to->dtype, i * to->strides[0] + j * to->strides[1],
                get(from->data, from->dtype, i * from->strides[0] + j * from->strides[1]));
}

/* Copies between a dense host matrix and a tensor. A GPU tensor goes through a host image of all
 * the memory it spans; writing reads that first if there are gaps to keep. */
static ik_status exchange(ik_pool *pool, const ik_tensor *tensor, void *stream, void *values,
                          ik_dtype dtype, bool write) {
    ik_tensor view = as_matrix(tensor);
    ik_tensor dense = ik_matrix(values, IK_HOST, dtype, view.shape[0], view.shape[1]);
    if (ik_tensor_count(&view) == 0)
        return IK_OK;
    if (!ik_is_gpu(view.device)) {
        convert(write ? &view : &dense, write ? &dense : &view);
        return IK_OK;
    }
    int64_t lowest = 0, highest = 0, size = (int64_t)ik_dtype_size(view.dtype);
    for (int axis = 0; axis < 2; axis++) {
        lowest += ik_min(0, (view.shape[axis] - 1) * view.strides[axis]);
        highest += ik_max(0, (view.shape[axis] - 1) * view.strides[axis]);
    }
    int64_t bytes = (highest - lowest + 1) * size;
    char *image, *start = (char *)view.data + lowest * size;
    ik_queue queue;
    IK_TRY(ik_queue_open(view.device, stream, &queue));
    IK_TRY(IK_NEW(pool, image, bytes));
    if (!write || !ik_tensor_is_dense(&view))
        IK_TRY(ik_queue_copy(&queue, image, start, (size_t)bytes, IK_TO_HOST));
    view.data = image - lowest * size;
    convert(write ? &view : &dense, write ? &dense : &view);
    return write ? ik_queue_copy(&queue, start, image, (size_t)bytes, IK_TO_DEVICE) : IK_OK;
}

ik_status ik_tensor_read(ik_pool *pool, const ik_tensor *tensor, void *stream, ik_dtype dtype,
                         void *result) {
    void *values = NULL;
    ik_pool scratch = {0};
    IK_TRY(ik_pool_allocate(pool, IK_HOST, ik_tensor_count(tensor), ik_dtype_size(dtype), &values));
    memcpy(result, &values, sizeof values);
    return ik_pool_release(&scratch, exchange(&scratch, tensor, stream, values, dtype, false));
}

ik_status ik_tensor_write(const ik_tensor *tensor, void *stream, ik_dtype dtype, const void *from) {
    ik_pool scratch = {0};
    return ik_pool_release(&scratch, exchange(&scratch, tensor, stream, (void *)from, dtype, true));
}

ik_status ik_check_finite(const char *name, const void *values, ik_dtype dtype, int64_t rows,
                          int64_t columns, double largest) {
    for (int64_t index = 0; index < rows * columns; index++) {
        double value = get(values, dtype, index);
        if (fabs(value) <= largest)
            continue;
        const char *problem = isnan(value)   ? "NaN"
                              : isinf(value) ? "infinity"
                                             : "too large a value";
        if (columns == 1)
            return IK_FAIL(IK_ERR_VALUE, "%s has %s in row %" PRId64, name, problem, index);
        return IK_FAIL(IK_ERR_VALUE, "%s has %s in row %" PRId64 ", column %" PRId64, name, problem,
                       index / columns, index % columns);
    }
    return IK_OK;
}
