/* What the CPU kernels of one instruction set and precision share. */
#ifndef IK_MVN_CPU_COMMON_H
#define IK_MVN_CPU_COMMON_H

#include "mvn/elementwise.h"
#include "primitives/log.h"
#include "primitives/transpose.h"

#define REAL_MIN (IK_REAL_BITS == 32 ? (real)FLT_MIN : (real)DBL_MIN)
#define REAL_MAX (IK_REAL_BITS == 32 ? (real)FLT_MAX : (real)DBL_MAX)

enum { ALL_LANES = (1 << LANES) - 1 };

void IK_REAL_NAME(mvn_plan_solve)(mvn_solve *job);
ik_status IK_REAL_NAME(mvn_pack)(const ik_queue *queue, const mvn_pack *job);
ik_status IK_REAL_NAME(mvn_solve)(const ik_queue *queue, const mvn_solve *job);
ik_status IK_REAL_NAME(mvn_sum)(const ik_queue *queue, const mvn_sum *job);
ik_status IK_REAL_NAME(mvn_cholesky)(const ik_queue *queue, const mvn_cholesky *job);
ik_status IK_REAL_NAME(mvn_responsibilities)(const ik_queue *queue,
                                             const mvn_responsibilities *job);

IK_INLINE real *item_at(const mvn_batch *batch, const mvn_view *view, int64_t outer, int64_t row) {
    return (real *)view->item.data + mvn_offset(batch, view, outer, row);
}

/* The vectors of one outer index, from `row` on. */
IK_INLINE ik_view rows_from(const mvn_batch *batch, const mvn_view *view, int64_t outer,
                            int64_t row, int columns) {
    return (ik_view){item_at(batch, view, outer, row), batch->rows - row, columns, view->row,
                     view->item.column_stride};
}

/* Moves a view's first element on by `offset` elements. */
IK_INLINE void advance_view(ik_view *view, int64_t offset) {
    view->data = (real *)view->data + offset;
}

/* Asks for `count` short rows from `row` on, if they exist. The hardware would not guess them in
 * time, because a transpose walks across rows rather than along memory. */
IK_INLINE void prefetch_rows(const mvn_batch *batch, const mvn_view *view, int64_t outer,
                             int64_t row, int count) {
    enum { LINE = 64 / sizeof(real), MOST = 32768 / sizeof(real) };
    if (!view->item.data || view->row <= 0 || view->row > MOST / count || row + count > batch->rows)
        return;
    const real *first = item_at(batch, view, outer, row);
    for (int64_t at = 0; at < (count - 1) * view->row; at += LINE)
        __builtin_prefetch(first + at);
}

IK_INLINE vreal vabs(vreal x) {
    return (vreal)((vmask)x & ~(vmask)vsplat((real)-0.0));
}

IK_INLINE bool all_finite(vreal x) {
    return vless_bits(vabs(x), vsplat(INFINITY)) == ALL_LANES;
}

/* NaN where x cannot be on a factor's diagonal. */
IK_INLINE vreal checked_diagonal(vreal x) {
    return vselect((x >= REAL_MIN) & (x <= REAL_MAX), x, vsplat(NAN));
}

/* e^x for x <= 0. */
IK_INLINE vreal vexp(vreal x) {
    return vexp2(x * (real)M_LOG2E);
}

#endif
