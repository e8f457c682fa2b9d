/* A stored block of the kernel matrix. */
#include "gp/kernel/cpu/solver_pass.h"

static void fill_tile(const row_tile *rows) {
    const ik_gp_job *job = rows->job;
    fill_rows(rows, job->x2, job->lower ? rows->first + rows->live : job->x2.rows, job->out);
}

ik_status IK_ISA_NAME(ik_gp_fill)(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    return run_solver_pass(queue, (solver_pass){job, fill_tile, .threads = queue->threads}, used);
}
