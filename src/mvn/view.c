#include "mvn/view.h"

#include <string.h>

void *mvn_placeholder(void) {
    static const double nothing;
    return (void *)&nothing;
}

mvn_batch mvn_batch_of(const ik_tensor *tensor, int item_dims) {
    mvn_batch batch = {.axes = tensor->ndim - item_dims, .rows = 1};
    memcpy(batch.length, tensor->shape, (size_t)batch.axes * sizeof *batch.length);
    return batch;
}

mvn_view mvn_view_of(const ik_tensor *tensor, int item_dims, const mvn_batch *batch) {
    if (!tensor)
        return (mvn_view){0};
    mvn_view view = {.data = tensor->data ? tensor->data : mvn_placeholder()};
    int own_axes = tensor->ndim - item_dims;
    for (int axis = 0; axis < own_axes; axis++)
        if (tensor->shape[axis] != 1)
            view.stride[batch->axes - own_axes + axis] = tensor->strides[axis];
    view.j = item_dims >= 1 ? tensor->strides[tensor->ndim - 1] : 0;
    view.i = item_dims == 2 ? tensor->strides[tensor->ndim - 2] : 0;
    return view;
}

mvn_view mvn_dense_view(void *data, const mvn_batch *batch, int64_t height, int64_t width) {
    mvn_view view = {.data = data, .i = height > 1 ? width : 0, .j = 1};
    int64_t stride = height * width;
    for (int axis = batch->axes - 1; axis >= 0; axis--) {
        view.stride[axis] = batch->length[axis] > 1 ? stride : 0;
        stride *= batch->length[axis];
    }
    return view;
}

static void remove_axis(mvn_batch *batch, mvn_views views, int axis) {
    batch->axes--;
    for (int later = axis; later < batch->axes; later++) {
        batch->length[later] = batch->length[later + 1];
        for (int v = 0; v < views.count; v++)
            views.all[v]->stride[later] = views.all[v]->stride[later + 1];
    }
    for (int v = 0; v < views.count; v++)
        views.all[v]->stride[batch->axes] = 0;
}

static bool runs_into_next(const mvn_batch *batch, mvn_views views, int axis) {
    for (int v = 0; v < views.count; v++)
        if (views.all[v]->stride[axis] != views.all[v]->stride[axis + 1] * batch->length[axis + 1])
            return false;
    return true;
}

void mvn_merge_axes(mvn_batch *batch, mvn_views views) {
    for (int axis = batch->axes - 1; axis >= 0; axis--) {
        if (batch->length[axis] == 1) {
            remove_axis(batch, views, axis);
        } else if (axis + 1 < batch->axes && runs_into_next(batch, views, axis)) {
            batch->length[axis + 1] *= batch->length[axis];
            remove_axis(batch, views, axis);
        }
    }
    if (batch->axes == 0)
        batch->length[batch->axes++] = 1;
}

void mvn_take_rows(mvn_batch *batch, mvn_views views, int axis) {
    batch->rows = axis == MVN_NO_AXIS ? 1 : batch->length[axis];
    if (axis == MVN_NO_AXIS)
        return;
    for (int v = 0; v < views.count; v++)
        views.all[v]->row = views.all[v]->stride[axis];
    remove_axis(batch, views, axis);
}

int mvn_longest_axis(const mvn_batch *batch, mvn_axis_kind kind, const mvn_view *view) {
    int longest = MVN_NO_AXIS;
    int64_t length = 1;
    for (int axis = 0; axis < batch->axes; axis++) {
        bool fits =
            kind == MVN_ANY_AXIS || (view->stride[axis] == 0) == (kind == MVN_CONSTANT_ALONG);
        if (fits && batch->length[axis] > length) {
            longest = axis;
            length = batch->length[axis];
        }
    }
    return longest;
}

mvn_batch mvn_distinct(const mvn_batch *batch, const mvn_view *view) {
    mvn_batch distinct = *batch;
    distinct.rows = 1;
    for (int axis = 0; axis < batch->axes; axis++)
        if (view->stride[axis] == 0)
            distinct.length[axis] = 1;
    return distinct;
}

mvn_view mvn_transposed(mvn_view matrix) {
    int64_t i = matrix.i;
    matrix.i = matrix.j;
    matrix.j = i;
    return matrix;
}

mvn_view mvn_corner(mvn_view matrix, int64_t i, int64_t j) {
    matrix.start += i * matrix.i + j * matrix.j;
    return matrix;
}

mvn_view mvn_reversed(mvn_view view, int d) {
    view = mvn_corner(view, d - 1, d - 1);
    view.i = -view.i;
    view.j = -view.j;
    return view;
}
