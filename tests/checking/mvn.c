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

FAKE_KERNEL(pack, mvn_pack, job->factor.data, job->packed.data)
FAKE_KERNEL(solve, mvn_solve, job->value.data, job->loc.data, job->factor.data, job->density.data,
            job->solution.data, job->weight.data, job->log_weights, job->work, job->packed.data,
            job->moments.data)
FAKE_KERNEL(sum, mvn_sum, job->left.data, job->right.data, job->weight.data, job->factor.data,
            job->out.data)
FAKE_KERNEL(fold, mvn_fold, job->in.data, job->out.data)
FAKE_KERNEL(cholesky, mvn_cholesky, job->in.data, job->out.data)
FAKE_KERNEL(map, mvn_map, job->in.data, job->out.data)
FAKE_KERNEL(log_softmax, mvn_logits, job->vector.data, job->log_weights)
FAKE_KERNEL(log_softmax_backward, mvn_logits, job->vector.data, job->log_weights)
FAKE_KERNEL(shares, mvn_shares, job->upstream.data, job->log_weights, job->table)

const mvn_kernels *mvn_gpu_kernels(void) {
    static const mvn_kernels kernels = {
        plan_solve, pack,        solve,
        sum,        fold,        cholesky,
        map,        log_softmax, log_softmax_backward,
        shares,     MVN_PANEL,   {MVN_CPU_LARGEST_PULL, MVN_CPU_LARGEST_PULL}};
    return &kernels;
}
