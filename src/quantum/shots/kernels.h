/* What drawing shots asks of a back end, and the search that both share. */
#ifndef IK_QUANTUM_SHOTS_KERNELS_H
#define IK_QUANTUM_SHOTS_KERNELS_H

#include "runtime/queue.h"
#include "runtime/view.h"

#include <math.h>

IK_BEGIN_C

/* A block of rows. The views are of the whole batch. */
typedef struct shots_job {
    ik_view probabilities, outcomes, counts;
    int dtype;
    int64_t shots, first_row, rows;
    double *cumulative; /* [rows][K], summed from the left; a bad row ends in NaN */
    /* Numbers for `draws` shots, from shot `first_draw` of the batch on. */
    double *uniforms;
    int64_t first_draw, draws;
} shots_job;

typedef struct shots_kernels {
    /* Fills job->cumulative, reports bad rows and clears the counts. */
    ik_status (*accumulate)(const ik_queue *queue, const shots_job *job);
    /* Writes the draws' outcomes, and adds to the counts. */
    ik_status (*search)(const ik_queue *queue, const shots_job *job);
} shots_kernels;

extern const shots_kernels shots_cpu_kernels;
const shots_kernels *shots_gpu_kernels(void);

/* NaN if it is negative. */
IK_INLINE double shots_probability(const shots_job *job, int64_t row, int64_t outcome) {
    int64_t at = ik_view_offset(job->probabilities, row, outcome);
    double share = job->dtype == IK_FLOAT64 ? ((const double *)job->probabilities.data)[at]
                                            : ((const float *)job->probabilities.data)[at];
    return share >= 0 ? share : NAN;
}

IK_INLINE int64_t *shots_result(ik_view view, int64_t row, int64_t column) {
    return (int64_t *)view.data + ik_view_offset(view, row, column);
}

/* It has no branch to mispredict, so a CPU overlaps successive searches. */
IK_INLINE int64_t shots_outcome(const double *cumulative, int64_t count, double uniform) {
    double total = cumulative[count - 1], level = uniform * total;
    if (!(level < total)) {
        if (isnan(total))
            return -1;
        level = nextafter(total, 0.0);
    }
    int64_t low = 0;
    for (; count > 1; count -= count / 2)
        low += count / 2 & -(int64_t)(cumulative[low + count / 2 - 1] <= level);
    return low;
}

IK_END_C
#endif
