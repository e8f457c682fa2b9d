/* What the linear-time solvers share: they work on the rows in an order of their own. */
#ifndef IK_GP_SOLVER_ORDERING_H
#define IK_GP_SOLVER_ORDERING_H

#include "gp/solver/system.h"

/* A host array of the system's rows, copied into its ordering. */
ik_status ik_gp_in_order(ik_pool *pool, const ik_gp_system *system, const double *values,
                         double **ordered);

/* The method `solve`, from a function that replaces one ordered vector v by A^-1 v. */
ik_status ik_gp_solve_by_columns(ik_gp_system *system, const ik_gp_solve *solve,
                                 ik_status (*invert)(ik_gp_system *system, double *v));

/* The method `append`: it starts afresh, which takes linear time too. */
ik_status ik_gp_reopen(ik_gp_system *system, int64_t old_rows);

#endif
