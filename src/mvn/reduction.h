/* Summing a gradient over the axes that its argument lacks, one chunk of the batch at a time.
 *
 * A long sum is cut into segments that are summed in the dtype; their totals are gathered over the
 * chunks and folded in float64.
 */
#ifndef IK_MVN_REDUCTION_H
#define IK_MVN_REDUCTION_H

#include "mvn/run.h"

enum { MVN_SEGMENT = 128 };

/* A backward call, or one chunk of it. Each gradient may be absent, and is summed over the axes
 * where its stride is zero. */
typedef struct mvn_gradient {
    mvn_batch batch;
    int chunk_axis; /* the axis to cut so that the workspace stays small, or MVN_NO_AXIS */
    mvn_view value, loc, factor, upstream;
    mvn_view grad_value, grad_loc, grad_factor;
    /* For a mixture, whose components are the last axis. */
    const void *log_weights;
    mvn_view grad_log_weight;
} mvn_gradient;

typedef struct mvn_reduction {
    const mvn_view *target; /* in the current chunk */
    int height, width;
    int axis; /* the axis that the kernel runs along */
    int64_t slots;
    bool spans_chunks;
    mvn_view partial; /* absent if the kernel writes straight to the target */
    int64_t partials; /* for each entry of the target, partial.row apart */
} mvn_reduction;

/* Where a chunk lies among the others. */
typedef struct mvn_position {
    bool first, last;
} mvn_position;

/* For terms in memory. The target may be absent. */
mvn_reduction mvn_plan_reduction(mvn_run *run, const mvn_gradient *whole, const mvn_batch *chunk,
                                 const mvn_view *target, int height, int width);

/* Sums the chunk's terms, which `sum` describes. */
ik_status mvn_reduce(mvn_run *run, const mvn_reduction *plan, mvn_position at, mvn_sum sum);

/* Where many rows share a factor, the parameters' gradients follow from the moments of z, with one
 * solve for each factor instead of one for each row. These are the gradients found that way. */
typedef struct mvn_moments {
    bool of_loc, of_factor, of_log_weight;
    mvn_reduction sums;
} mvn_moments;

/* Chooses the gradients, for rows along `axis`. */
mvn_moments mvn_choose_moments(const mvn_run *run, const mvn_gradient *whole, int axis);

/* Plans their sums. `chunk` is the first one, and must stay where it is. */
void mvn_plan_moments(mvn_run *run, const mvn_gradient *whole, const mvn_gradient *chunk,
                      mvn_moments *plan);

/* `rows` is the chunk's solve, with its weights. */
ik_status mvn_run_moments(mvn_run *run, const mvn_gradient *chunk, const mvn_moments *plan,
                          mvn_position at, mvn_solve rows);

#endif
