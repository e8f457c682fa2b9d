#include "gp/fit/noise/left_out.h"

#include <math.h>

enum { EXACT_ROWS = 2000 };

ik_status ik_gp_left_out_open(ik_pool *pool, int64_t rows, ik_gp_left_out *left_out) {
    IK_TRY(IK_NEW(pool, left_out->error, rows));
    return IK_NEW(pool, left_out->variance, rows);
}

ik_status ik_gp_leave_rows_out(ik_gp_system *system, const double *y, ik_gp_left_out left_out) {
    double *precision = left_out.variance;
    ik_gp_solve solve = {1, y, .x = left_out.error};
    IK_TRY(ik_gp_system_log_det(system, &(ik_gp_determinant){precision, .solve = &solve}));
    for (int64_t i = 0; i < system->rows; i++) {
        left_out.error[i] /= precision[i];
        left_out.variance[i] = fmax(1 / precision[i] - system->diagonal[i], 0);
    }
    return IK_OK;
}

ik_gp_solver ik_gp_draft_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel) {
    ik_gp_solver asked = ik_gp_solver_for(problem->solver, kernel);
    if (asked != IK_GP_AUTO && asked != IK_GP_CG)
        return asked;
    return problem->data.rows > EXACT_ROWS ? IK_GP_VECCHIA : IK_GP_CHOLESKY;
}

ik_status ik_gp_draft_left_out(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                               ik_gp_left_out left_out) {
    ik_gp_system system;
    ik_gp_solver solver = ik_gp_draft_solver(problem, &hyper->kernel);
    ik_status status = ik_gp_problem_system(problem, hyper, ik_gp_methods_of(solver), &system);
    return ik_gp_system_close(
        &system,
        status == IK_OK ? ik_gp_leave_rows_out(&system, problem->data.y, left_out) : status);
}
