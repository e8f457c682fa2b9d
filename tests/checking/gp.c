/* The Gaussian process's operations on the fake GPUs. */
#include "checking/checking.h"
#include "gp/devices/vector_job.h"
#include "gp/kernel/regression.h"
#include "gp/solver/vecchia/sparse_job.h"
#include "gp/solver/vecchia/tree.h"

/* A workspace query touches no memory, and may come while any device is current. */
static ik_status begin(const ik_queue *queue, const ik_gp_job *job, bool query, ik_queue *host) {
    *host = (ik_queue){.isa = queue->isa, .threads = queue->threads};
    if (query)
        return IK_OK;
    return CHECKING_LAUNCH(queue, host, queue->workspace, job->x1.data, job->x2.data,
                           job->lengthscale.data, job->out.data, job->v.data, job->u.data,
                           job->w.data, job->noise, job->expression, job->summaries1.data,
                           job->summaries2.data);
}

#define CHECKED(operation)                                                                  \
    static ik_status operation(const ik_queue *queue, const ik_gp_job *job, size_t *used) { \
        ik_queue host;                                                                      \
        IK_TRY(begin(queue, job, used, &host));                                             \
        return ik_gp_backend_for(&host, job).operation(&host, job, used);                   \
    }

CHECKED(product)
CHECKED(fill)
CHECKED(derivative)
CHECKED(condition)

const ik_gp_backend ik_gp_gpu = {product, fill, derivative, condition};
const ik_gp_backend ik_gp_gpu_expression = {product, fill, derivative, condition};

#define CHECKED_ROUTINE(name, type, routine, ...)                                            \
    static ik_status checked_##name(const ik_queue *queue, const void *work, size_t *used) { \
        const type *job = work;                                                              \
        ik_queue host = {.isa = queue->isa, .threads = queue->threads};                      \
        if (!used)                                                                           \
            IK_TRY(CHECKING_LAUNCH(queue, &host, queue->workspace, __VA_ARGS__));            \
        return routine(&host, job, used);                                                    \
    }                                                                                        \
    const ik_gp_routine name = checked_##name;

CHECKED_ROUTINE(ik_gp_combine_gpu, ik_gp_combination, ik_gp_run_combination, job->terms.to,
                job->terms.from, job->terms.weights, job->terms.order)
CHECKED_ROUTINE(ik_gp_dots_gpu, ik_gp_segment_dots, ik_gp_run_dots, job->a, job->b, job->partial)
CHECKED_ROUTINE(ik_gp_regress_gpu, ik_gp_regression, ik_gp_regress, job->rows.x, job->rows.diagonal,
                job->rows.basis, job->rows.values, job->points.x, job->points.diagonal,
                job->points.basis, job->points.values, job->neighbours, job->weights,
                job->variances, job->sides, job->sums, job->by_variance)
CHECKED_ROUTINE(ik_gp_find_nearest_gpu, ik_gp_search_job, ik_gp_find_nearest, job->tree.boxes,
                job->tree.slots, job->x, job->rows, job->neighbours)
CHECKED_ROUTINE(ik_gp_sparse_gpu, ik_gp_sparse_job, ik_gp_run_sparse, job->matrix.neighbours,
                job->matrix.weights, job->matrix.own, job->matrix.scales, job->matrix.starts,
                job->matrix.links, job->matrix.order, job->own, job->from, job->to)
