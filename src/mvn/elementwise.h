/* The rules for single entries, written once for the CPU and the GPU. They are off the hot paths,
 * so they work in float64 whatever the dtype. */
#ifndef IK_MVN_ELEMENTWISE_H
#define IK_MVN_ELEMENTWISE_H

#include "mvn/kernels.h"

#include <float.h>
#include <math.h>

/* How far mirrored entries may differ. Whatever PyTorch's own check accepts is inside. */
#define MVN_SYMMETRY_ABSOLUTE 1e-6
#define MVN_SYMMETRY_RELATIVE 1e-5

IK_INLINE double mvn_read(int dtype, const void *data, int64_t offset) {
    return dtype == IK_FLOAT32 ? ((const float *)data)[offset] : ((const double *)data)[offset];
}

IK_INLINE void mvn_write(int dtype, void *data, int64_t offset, double value) {
    if (dtype == IK_FLOAT32)
        ((float *)data)[offset] = (float)value;
    else
        ((double *)data)[offset] = value;
}

/* Entry (i, j) of the item that starts at `offset`. */
IK_INLINE double mvn_entry(int dtype, const mvn_view *view, int64_t offset, int i, int j) {
    return mvn_read(dtype, view->item.data, offset + ik_view_offset(view->item, i, j));
}

/* A diagonal entry must be normal, or its reciprocal could overflow. */
IK_INLINE bool mvn_fits_factor(int dtype, double entry, int i, int j) {
    if (j > i)
        return entry == 0;
    return fabs(entry) <= DBL_MAX && (j < i || entry >= (dtype == IK_FLOAT32 ? FLT_MIN : DBL_MIN));
}

IK_INLINE double mvn_symmetric_entry(int dtype, const mvn_view *view, int64_t offset, int i,
                                     int j) {
    double below = mvn_entry(dtype, view, offset, i, j);
    double above = mvn_entry(dtype, view, offset, j, i);
    if (below == above)
        return below;
    double size =
        sqrt(mvn_entry(dtype, view, offset, i, i)) * sqrt(mvn_entry(dtype, view, offset, j, j));
    bool close = fabs(below - above) <= MVN_SYMMETRY_ABSOLUTE + MVN_SYMMETRY_RELATIVE * size;
    return close ? 0.5 * below + 0.5 * above : NAN;
}

/* Does one entry of a map, for the items at these offsets. False if the item is to be reported. */
IK_INLINE bool mvn_map_entry(const mvn_map *job, int64_t in, int64_t out, int i, int j) {
    int dtype = job->dtype;
    if (job->kind == MVN_CHECK_FACTOR)
        return mvn_fits_factor(dtype, mvn_entry(dtype, &job->in, in, i, j), i, j);
    double result = job->kind == MVN_IDENTITY && i == j;
    if (job->kind == MVN_LOWER && j <= i)
        result = mvn_entry(dtype, &job->in, in, i, j);
    else if (job->kind == MVN_LOWER_OF_SYMMETRIC && j <= i)
        result = mvn_symmetric_entry(dtype, &job->in, in, i, j);
    else if (job->kind == MVN_MIRROR_LOWER)
        result = mvn_entry(dtype, &job->in, in, i > j ? i : j, i > j ? j : i);
    mvn_write(dtype, job->out.item.data, out + ik_view_offset(job->out.item, i, j), result);
    return true;
}

/* The density of an item for which substitution gave no finite one. An infinite or overflowing
 * distance turns into NaN there, through 0 * infinity, but is -infinity unless an input is bad. */
IK_INLINE double mvn_extreme_density(const mvn_solve *job, int64_t outer, int64_t row,
                                     int64_t component) {
    int dtype = job->dtype;
    int64_t value = mvn_offset(&job->batch, &job->value, outer, row);
    int64_t loc = mvn_offset(&job->batch, &job->loc, outer, row) + component * job->loc_step;
    int64_t factor =
        mvn_offset(&job->batch, &job->factor, outer, row) + component * job->factor_step;
    for (int j = 0; j < job->d; j++)
        if (isnan(mvn_entry(dtype, &job->value, value, 0, j) -
                  mvn_entry(dtype, &job->loc, loc, 0, j)))
            return NAN;
    for (int i = 0; i < job->d; i++)
        for (int j = 0; j <= i; j++)
            if (!mvn_fits_factor(dtype, mvn_entry(dtype, &job->factor, factor, i, j), i, j))
                return NAN;
    return -INFINITY;
}

#endif
