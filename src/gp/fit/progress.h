/* Reporting how far a fit has come. Times start from a model of the devices' speeds, and lean on
 * the clock as the work goes on. They are only shown: nothing is chosen by them. */
#ifndef IK_GP_FIT_PROGRESS_H
#define IK_GP_FIT_PROGRESS_H

#include "gp/fit/problem.h"

typedef struct ik_gp_phase {
    double expected, started; /* seconds */
    double done;              /* from 0 to 1 */
} ik_gp_phase;

typedef struct ik_gp_tracker {
    const ik_gp_options *options;
    ik_gp_progress progress;
    double started;
    ik_gp_phase climb, solve; /* the solve has started once its `started` is set */
} ik_gp_tracker;

/* Makes the first report, with a warning if the exact solve will be long. */
void ik_gp_start_tracking(ik_gp_tracker *tracker, const ik_gp_options *options,
                          const ik_gp_problem *problem, const ik_gp_kernel *kernel);

/* Starts the last solve, on all rows. */
void ik_gp_track_solve(ik_gp_tracker *tracker, int64_t rows);

/* Counts an evaluation on `rows`, which goes `share` of the way to the climb's being `goal` done.
 */
void ik_gp_track_evaluation(ik_gp_tracker *tracker, int64_t rows, double goal, double share);

/* An ik_gp_problem's on_iteration, with the tracker as its context. */
void ik_gp_track_iteration(void *context, double done);

#endif
