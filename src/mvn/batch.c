#include "mvn/batch.h"

#include <string.h>

mvn_batch mvn_batch_of(const ik_tensor *tensor, int item_dims) {
    mvn_batch batch = {.axes = tensor->ndim - item_dims, .rows = 1};
    memcpy(batch.length, tensor->shape, (size_t)batch.axes * sizeof *batch.length);
    return batch;
}

mvn_view mvn_view_of(const ik_tensor *tensor, int item_dims, const mvn_batch *batch) {
    if (!tensor)
        return (mvn_view){0};
    static const double nothing;
    mvn_view view = {.item = ik_view_of(tensor, item_dims)};
    if (!view.item
             .data) /* a workspace query needs no data, but the operand must count as present */
        view.item.data = (void *)&nothing;
    int own_axes = tensor->ndim - item_dims;
    for (int axis = 0; axis < own_axes; axis++)
        if (tensor->shape[axis] != 1)
            view.stride[batch->axes - own_axes + axis] = tensor->strides[axis];
    return view;
}

mvn_view mvn_dense_view(void *data, const mvn_batch *batch, int64_t height, int64_t width) {
    mvn_view view = {.item = {data, height, width, height > 1 ? width : 0, 1}};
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
    matrix.item = ik_view_transposed(matrix.item);
    return matrix;
}

mvn_view mvn_corner(mvn_view matrix, int64_t i, int64_t j) {
    matrix.start += ik_view_offset(matrix.item, i, j);
    matrix.item.rows -= i;
    matrix.item.columns -= j;
    return matrix;
}

mvn_view mvn_reversed(mvn_view view) {
    view.start += ik_view_offset(view.item, view.item.rows - 1, view.item.columns - 1);
    view.item.row_stride = -view.item.row_stride;
    view.item.column_stride = -view.item.column_stride;
    return view;
}
