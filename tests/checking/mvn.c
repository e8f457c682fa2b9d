/* The multivariate normal's kernels on a fake GPU. */
#include "checking/checking.h"
#include "mvn/host.h"

static const mvn_kernels *host_kernels(int dtype) {
    return mvn_cpu_kernels(ik_active_isa(), dtype);
}

static void plan_solve(mvn_solve *job) {
    host_kernels(job->dtype)->plan_solve(job);
}

/* Defines a kernel that checks these pointers of `job`, then runs on the CPU. */
#define FAKE_KERNEL(name, job_type, ...)                                \
    static ik_status name(const ik_queue *queue, const job_type *job) { \
        ik_queue host;                                                  \
        IK_TRY(CHECKING_LAUNCH(queue, &host, __VA_ARGS__));             \
        return host_kernels(job->dtype)->name(&host, job);              \
    }

FAKE_KERNEL(pack, mvn_pack, job->factor.item.data, job->packed.item.data)
FAKE_KERNEL(solve, mvn_solve, job->value.item.data, job->loc.item.data, job->factor.item.data,
            job->density.item.data, job->solution.item.data, job->weight.item.data,
            job->log_weights, job->work, job->packed.item.data, job->moments.item.data)
FAKE_KERNEL(sum, mvn_sum, job->left.item.data, job->right.item.data, job->weight.item.data,
            job->factor.item.data, job->out.item.data)
FAKE_KERNEL(fold, mvn_fold, job->in.item.data, job->out.item.data)
FAKE_KERNEL(cholesky, mvn_cholesky, job->in.item.data, job->out.item.data)
FAKE_KERNEL(map, mvn_map, job->in.item.data, job->out.item.data)
FAKE_KERNEL(log_softmax, mvn_logits, job->vector.item.data, job->log_weights)
FAKE_KERNEL(log_softmax_backward, mvn_logits, job->vector.item.data, job->log_weights)
FAKE_KERNEL(responsibilities, mvn_responsibilities, job->upstream.item.data, job->log_weights,
            job->table)

const mvn_kernels *mvn_gpu_kernels(void) {
    static const mvn_kernels kernels = {
        plan_solve,
        pack,
        solve,
        sum,
        fold,
        cholesky,
        map,
        log_softmax,
        log_softmax_backward,
        responsibilities,
        MVN_PANEL,
        {MVN_CPU_LARGEST_FUSED_GRADIENT, MVN_CPU_LARGEST_FUSED_GRADIENT}};
    return &kernels;
}
