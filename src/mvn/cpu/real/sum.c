/* Sums of vectors and of outer products over rows, with the result's columns in the lanes.
 *
 * Summation order: a slot takes consecutive rows, in blocks of DEPTH. Each entry takes one
 * addition or FMA per row of a block, ascending; the blocks are added to the result in order.
 */
#include "mvn/cpu/real/common.h"
#include "mvn/host.h"

enum { DEPTH = 128, TALL = 8, SHORT = 4 };

/* A block of rows against one vector of the result's columns. */
typedef struct strip {
    int64_t outer, row, out;
    int rows, column, columns;
    bool adds;
} strip;

IK_INLINE vreal load_strided(const real *from, int64_t stride, int count) {
    if (stride == 1 || count == 1)
        return vload_first(from, count);
    real lanes[LANES] = {0};
    for (int lane = 0; lane < count; lane++)
        lanes[lane] = from[lane * stride];
    return vload(lanes);
}

/* Writes the strip's part of row i of the result. */
IK_INLINE void emit(const mvn_sum *job, const strip *at, int i, const real *sums) {
    int64_t step = job->out.item.column_stride,
            first = at->out + i * job->out.item.row_stride + at->column * step;
    if (job->in_float64) {
        double *out = (double *)job->out.item.data + first;
        for (int c = 0; c < at->columns; c++)
            out[c] = at->adds ? out[c] + sums[c] : sums[c];
    } else if (step == 1 && at->columns == LANES) {
        real *out = (real *)job->out.item.data + first;
        vstore(out, at->adds ? vload(out) + vload(sums) : vload(sums));
    } else {
        real *out = (real *)job->out.item.data + first;
        for (int c = 0; c < at->columns; c++)
            out[c * step] = at->adds ? out[c * step] + sums[c] : sums[c];
    }
}

static void sum_vectors(const mvn_sum *job, const strip *at) {
    const mvn_view *view = &job->left;
    const real *left =
        item_at(&job->batch, view, at->outer, at->row) + at->column * view->item.column_stride;
    vreal total = vsplat(0);
    for (int r = 0; r < at->rows; r++)
        total += load_strided(left + r * view->row, view->item.column_stride, at->columns);
    total *= (real)job->scale;
    emit(job, at, 0, (const real *)&total);
}

/* Rows i to i + height - 1 of the product, of which those past the last are repeats. */
IK_INLINE void multiply_rows(const mvn_sum *job, const strip *at, const real *left,
                             const vreal *right, int i, int height, vreal *sums) {
    int64_t entry[TALL], step = job->left.row;
    vreal total[TALL];
    IK_UNROLL
    for (int k = 0; k < height; k++) {
        entry[k] = ik_min(i + k, job->d - 1) * job->left.item.column_stride;
        total[k] = vsplat(0);
    }
    for (int r = 0; r < at->rows; r++) {
        IK_UNROLL
        for (int k = 0; k < height; k++)
            total[k] = vfma(vsplat(left[r * step + entry[k]]), right[r], total[k]);
    }
    IK_UNROLL
    for (int k = 0; k < height; k++)
        sums[k] = total[k] * (real)job->scale;
}

static real sum_weights(const mvn_sum *job, const strip *at) {
    const real *weight = item_at(&job->batch, &job->weight, at->outer, at->row);
    real total = 0;
    for (int r = 0; r < at->rows; r++)
        total += weight[r * job->weight.row];
    return total;
}

static void sum_products(const mvn_sum *job, const strip *at) {
    const mvn_batch *batch = &job->batch;
    const real *from = item_at(batch, &job->right, at->outer, at->row) +
                       at->column * job->right.item.column_stride;
    vreal right[DEPTH], column;
    for (int r = 0; r < at->rows; r++)
        right[r] =
            load_strided(from + r * job->right.row, job->right.item.column_stride, at->columns);
    vreal excess = vsplat(0);
    if (job->factor.item.data) {
        int64_t step = job->factor.item.row_stride + job->factor.item.column_stride;
        const real *diagonal = item_at(batch, &job->factor, at->outer, 0) + at->column * step;
        excess = sum_weights(job, at) / load_strided(diagonal, step, at->columns);
    }
    IK_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        column[lane] = (real)lane;
    column += (real)at->column;

    const real *left = item_at(batch, &job->left, at->outer, at->row);
    const vreal zero = vsplat(0);
    int first = job->lower ? at->column : 0;
    for (int i = 0; i < first && !at->adds; i++)
        emit(job, at, i, (const real *)&zero);
    for (int i = first; i < job->d; i += TALL) {
        vreal sums[TALL];
        int height = (int)ik_min(TALL, job->d - i);
        if (height > SHORT)
            multiply_rows(job, at, left, right, i, TALL, sums);
        else
            multiply_rows(job, at, left, right, i, SHORT, sums);
        for (int k = 0; k < height; k++) {
            vreal own = vsplat((real)(i + k));
            vreal sum = sums[k] - vselect(column == own, excess, zero);
            sum = job->lower ? vselect(column > own, zero, sum) : sum;
            emit(job, at, i + k, (const real *)&sum);
        }
    }
}

/* A unit is one vector of columns, of one outer index and one slot. */
static void sum_range(const void *context, mvn_range range) {
    const mvn_sum *job = context;
    int64_t strips = ik_ceil_div(job->d, LANES), outers = mvn_outers(&job->batch);
    int64_t share = ik_ceil_div(job->batch.rows, job->slots);
    int64_t slot = range.first / strips / outers;
    strip at = {.outer = range.first / strips % outers,
                .column = (int)(range.first % strips) * LANES};
    for (int64_t unit = range.first; unit < range.end; unit++) {
        int64_t end = ik_min(job->batch.rows, (slot + 1) * share);
        at.columns = (int)ik_min(LANES, job->d - at.column);
        at.out = mvn_offset(&job->batch, &job->out, at.outer, slot);
        at.adds = job->adds;
        for (at.row = slot * share; at.row < end; at.row += DEPTH, at.adds = true) {
            at.rows = (int)ik_min(DEPTH, end - at.row);
            (job->right.item.data ? sum_products : sum_vectors)(job, &at);
        }
        at.column += LANES;
        if (at.column >= job->d) {
            at.column = 0;
            at.outer = at.outer + 1 == outers ? 0 : at.outer + 1;
            slot += at.outer == 0;
        }
    }
}

ik_status IK_REAL_NAME(mvn_sum)(const ik_queue *queue, const mvn_sum *job) {
    int64_t units = job->slots * mvn_outers(&job->batch) * ik_ceil_div(job->d, LANES);
    int64_t cost = (job->batch.rows / job->slots + 20) * (job->right.item.data ? job->d + 3 : 3);
    return mvn_for_ranges(queue, units, cost, sum_range, job);
}
