/* The strided matrix that kernels read and write, for C and CUDA alike. A vector is one row or one
 * column, and a batch is a view of its first item with strides between the items. */
#ifndef IK_RUNTIME_VIEW_H
#define IK_RUNTIME_VIEW_H

#include "runtime/integer.h"

#include <isokern/core.h>

/* Strides count elements, and may be zero or negative. The job that holds a view has its dtype. */
typedef struct ik_view {
    void *data; /* NULL for an operand that is absent */
    int64_t rows, columns, row_stride, column_stride;
} ik_view;

IK_INLINE int64_t ik_view_offset(ik_view view, int64_t row, int64_t column) {
    return row * view.row_stride + column * view.column_stride;
}

IK_INLINE ik_view ik_view_row_major(const void *data, int64_t rows, int64_t columns) {
    ik_view view = {(void *)data, rows, columns, columns, 1};
    return view;
}

IK_INLINE ik_view ik_view_transposed(ik_view view) {
    ik_view transposed = {view.data, view.columns, view.rows, view.column_stride, view.row_stride};
    return transposed;
}

/* The last `dims` axes of a checked tensor: 2 give a matrix, 1 a row and 0 one element. An axis
 * that the view lacks has stride 0. A NULL tensor gives an absent view. */
IK_INLINE ik_view ik_view_of(const ik_tensor *tensor, int dims) {
    ik_view view = {NULL, 0, 0, 0, 0};
    if (!tensor)
        return view;
    int last = tensor->ndim - 1;
    view.data = tensor->data;
    view.rows = dims >= 2 ? tensor->shape[last - 1] : 1;
    view.columns = dims >= 1 ? tensor->shape[last] : 1;
    view.row_stride = dims >= 2 ? tensor->strides[last - 1] : 0;
    view.column_stride = dims >= 1 ? tensor->strides[last] : 0;
    return view;
}

#endif
