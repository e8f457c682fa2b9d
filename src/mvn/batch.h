/* Batches of scalars, vectors or matrices, broadcast by zero strides. */
#ifndef IK_MVN_BATCH_H
#define IK_MVN_BATCH_H

#include "runtime/status.h"
#include "runtime/view.h"

IK_BEGIN_C

enum { MVN_MAX_AXES = IK_MAX_DIMS, MVN_NO_AXIS = -1 };

/* The items of a job. A kernel walks one axis by its stride: mvn_take_rows moves that one to
 * `rows`. The rest are numbered together, row-major, by an index called `outer`. */
typedef struct mvn_batch {
    int axes;
    int64_t length[MVN_MAX_AXES];
    int64_t rows;
} mvn_batch;

/* An operand: the view of one item, and the offsets of the batch's items from its data, in
 * elements. A vector is one row. */
typedef struct mvn_view {
    ik_view item;
    int64_t start;
    int64_t stride[MVN_MAX_AXES]; /* along the outer axes */
    int64_t row;                  /* the stride along the batch's rows */
} mvn_view;

IK_INLINE int64_t mvn_outers(const mvn_batch *batch) {
    int64_t count = 1;
    for (int axis = 0; axis < batch->axes; axis++)
        count *= batch->length[axis];
    return count;
}

/* Where an item starts. With one outer axis, the usual case, this does not divide. */
IK_INLINE int64_t mvn_offset(const mvn_batch *batch, const mvn_view *view, int64_t outer,
                             int64_t row) {
    int64_t offset = view->start + row * view->row;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#elif !defined(__CUDACC__)
#pragma GCC unroll 1
#endif
    for (int axis = batch->axes - 1; axis > 0; axis--) {
        int64_t rest = outer / batch->length[axis];
        offset += (outer - rest * batch->length[axis]) * view->stride[axis];
        outer = rest;
    }
    return offset + outer * view->stride[0];
}

/* The views of one job, which change together when its axes do. */
typedef struct mvn_views {
    mvn_view *const *all;
    int count;
} mvn_views;

#define MVN_VIEWS(...)                             \
    ((mvn_views){(mvn_view *const[]){__VA_ARGS__}, \
                 (int)(sizeof((mvn_view *const[]){__VA_ARGS__}) / sizeof(mvn_view *))})

/* The leading axes of a tensor whose items have `item_dims` dimensions. */
mvn_batch mvn_batch_of(const ik_tensor *tensor, int item_dims);

/* A tensor, which may be NULL, broadcast over the batch. */
mvn_view mvn_view_of(const ik_tensor *tensor, int item_dims, const mvn_batch *batch);

/* Row-major items of height x width. With no data and 1 x 1, its offsets number the items. */
mvn_view mvn_dense_view(void *data, const mvn_batch *batch, int64_t height, int64_t width);

/* Drops axes of length one and joins those that every view walks as one. Leaves at least one. */
void mvn_merge_axes(mvn_batch *batch, mvn_views views);

/* Makes an axis the rows. MVN_NO_AXIS gives a single row. */
void mvn_take_rows(mvn_batch *batch, mvn_views views, int axis);

typedef enum mvn_axis_kind { MVN_ANY_AXIS, MVN_CONSTANT_ALONG, MVN_VARIES_ALONG } mvn_axis_kind;

/* The longest axis of that kind for the view, or MVN_NO_AXIS if none is longer than one. */
int mvn_longest_axis(const mvn_batch *batch, mvn_axis_kind kind, const mvn_view *view);

/* The batch with length one wherever the view is constant. */
mvn_batch mvn_distinct(const mvn_batch *batch, const mvn_view *view);

mvn_view mvn_transposed(mvn_view matrix);

/* The part of each matrix from entry (i, j) on. */
mvn_view mvn_corner(mvn_view matrix, int64_t i, int64_t j);

/* Each vector or matrix, last entry first. */
mvn_view mvn_reversed(mvn_view view);

IK_END_C
#endif
