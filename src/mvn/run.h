/* Running an operator's algorithm: once with no queue to measure its workspace, then for real.
 * So the query and the launch cannot disagree. */
#ifndef IK_MVN_RUN_H
#define IK_MVN_RUN_H

#include "mvn/kernels.h"

#include <isokern/mvn.h>

typedef struct mvn_run {
    const ik_queue *queue; /* NULL while measuring */
    const mvn_kernels *kernels;
    bool on_gpu;
    int dtype, d, threads;
    ik_arena arena;
} mvn_run;

/* An operator's checked arguments. The first operand sets the dtype, d and the device. */
typedef struct mvn_call {
    ik_status (*algorithm)(mvn_run *run, const struct mvn_call *call);
    const ik_operand *operands;
    int count;
    ik_mvn_form form;
} mvn_call;

/* Measures the call's workspace, and then answers the query or launches it. */
ik_status mvn_dispatch(ik_request request, const mvn_call *call);

void *mvn_scratch(mvn_run *run, int64_t count, int dtype);

/* Dense items of height x width in the workspace. */
mvn_view mvn_scratch_view(mvn_run *run, const mvn_batch *batch, int64_t height, int64_t width);

#define MVN_LAUNCH(run, kernel, job) \
    ((run)->queue ? (run)->kernels->kernel((run)->queue, job) : IK_OK)

/* Plans a solve, packs its factors if the back end wants that, and launches it. */
ik_status mvn_run_solve(mvn_run *run, mvn_solve job);

/* Replaces each of the first `count` rows x of a matrix by factor^-1 x, for a factor of side d. */
ik_status mvn_solve_rows(mvn_run *run, mvn_batch batch, mvn_view factor, int d, mvn_view matrix,
                         int count);

ik_status mvn_run_map(mvn_run *run, mvn_map job);

#endif
