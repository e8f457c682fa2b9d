/* Ordering rows by a number, with ties to the lower row. Both take linear time: on a long series,
 * qsort would take longer than the rest of a fit. */
#ifndef IK_PRIMITIVES_SORT_H
#define IK_PRIMITIVES_SORT_H

#include "runtime/pool.h"

/* Fills `order` with the rows below `count`, by values[row * stride]. */
ik_status ik_sort(const double *values, int64_t stride, int64_t count, int32_t *order);

typedef struct ik_keyed_row {
    double key;
    int64_t row;
} ik_keyed_row;

/* The row-major x[, dims] that entries name. `units` is NULL, or holds each axis's. */
typedef struct ik_split_points {
    const double *x;
    int64_t dims;
    const double *units;
    int probed; /* about how many rows choose the axis */
} ik_split_points;

/* A k-d tree's split: moves the `least` entries that are lowest on their widest axis to the front.
 */
void ik_split_rows(ik_split_points points, ik_keyed_row *entries, int64_t count, int64_t least);

#endif
