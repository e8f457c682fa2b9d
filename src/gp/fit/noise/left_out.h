/* The function at each row, as the other rows predict it. */
#ifndef IK_GP_FIT_NOISE_LEFT_OUT_H
#define IK_GP_FIT_NOISE_LEFT_OUT_H

#include "gp/fit/problem.h"

typedef struct ik_gp_left_out {
    double *error;    /* the row's target less the prediction */
    double *variance; /* of the function, without any noise */
} ik_gp_left_out;

ik_status ik_gp_left_out_open(ik_pool *pool, int64_t rows, ik_gp_left_out *left_out);

/* From one inverse diagonal. */
ik_status ik_gp_leave_rows_out(ik_gp_system *system, const double *y, ik_gp_left_out left_out);

/* The solver of a fit's passes before the last. On many rows that is Vecchia's, unless Cholesky was
 * named: it is close enough to weigh rows by, and CG only samples an inverse diagonal. */
ik_gp_solver ik_gp_draft_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel);

/* ik_gp_leave_rows_out, by that solver. */
ik_status ik_gp_draft_left_out(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                               ik_gp_left_out left_out);

#endif
