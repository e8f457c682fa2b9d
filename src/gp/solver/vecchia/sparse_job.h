/* Steps with a matrix S that has a row for each point: scale (own, -weights), on the point itself
 * and its neighbours. Vectors are row-major, `columns` wide. Each sum runs in a fixed order. */
#ifndef IK_GP_SOLVER_VECCHIA_SPARSE_JOB_H
#define IK_GP_SOLVER_VECCHIA_SPARSE_JOB_H

#include "gp/kernel/backend.h"

IK_BEGIN_C

typedef struct ik_gp_sparse {
    struct ik_gp_worker *worker;
    int64_t count, rows; /* of the points, and of the rows that their neighbours are among */
    int width;
    const int32_t *neighbours; /* [count, width], padded with -1 */
    const double *weights;
    const double *own, *scales; /* NULL for ones */
    /* For a GPU's transposed product: the places in `neighbours` that name row i are
     * links[starts[i]] and on, up to those of the next row. */
    const uint32_t *starts, *links;
    const int32_t *order; /* for substitution: the points, each after its neighbours */
} ik_gp_sparse;

typedef enum ik_gp_sparse_step {
    IK_GP_SPARSE_PRODUCT,   /* to = S applied to `own` at the points and `from` at the rows */
    IK_GP_SPARSE_PAIRS,     /* to[i, j] = own[i] . from[neighbour j of i], whatever the weights */
    IK_GP_SPARSE_TRANSPOSE, /* to = S^T from, plus `own` if given; the points are the rows */
    IK_GP_SPARSE_SUBSTITUTE /* to = S^-1 from, likewise, for at most IK_GP_BATCH columns */
} ik_gp_sparse_step;

typedef struct ik_gp_sparse_job {
    ik_gp_sparse_step step;
    ik_gp_sparse matrix;
    const double *own, *from;
    int64_t columns;
    double *to; /* which may be `own` */
} ik_gp_sparse_job;

ik_status ik_gp_run_sparse(const ik_queue *queue, const void *job, size_t *used);

extern const ik_gp_routine ik_gp_sparse_gpu;
typedef ik_status ik_gp_cpu_sparse(const ik_queue *queue, const ik_gp_sparse_job *job);
IK_DECLARE_PER_ISA(ik_gp_cpu_sparse, ik_gp_sparse_cpu);

IK_END_C
#endif
