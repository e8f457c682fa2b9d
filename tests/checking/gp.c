/* The Gaussian process's operations on the fake GPUs. */
#include "checking/checking.h"
#include "gp/kernel/backend.h"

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
