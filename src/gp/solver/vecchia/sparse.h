/* The steps of sparse_job.h on the matrix's worker, with arrays there or on the host. */
#ifndef IK_GP_SOLVER_VECCHIA_SPARSE_H
#define IK_GP_SOLVER_VECCHIA_SPARSE_H

#include "gp/devices/worker.h"
#include "gp/solver/vecchia/sparse_job.h"

ik_status ik_gp_sparse_apply(ik_gp_sparse_step step, const ik_gp_sparse *matrix, const double *own,
                             const double *from, int64_t columns, double *to);

/* Makes a GPU's `starts` and `links`, from neighbours[rows, width] on the host. */
ik_status ik_gp_transpose_links(ik_pool *pool, const int32_t *neighbours, ik_gp_sparse *matrix);

#endif
