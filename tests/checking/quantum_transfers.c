/* The kernels for noise, higher derivatives and shots on a fake GPU. */
#include "checking/checking.h"
#include "quantum/shots/kernels.h"
#include "quantum/transfer/kernels.h"

static const transfer_kernels *host_kernels(int dtype) {
    return transfer_cpu_kernels(ik_active_isa(), dtype);
}

#define ON_HOST(kernel, given)                                                                     \
    ik_queue host;                                                                                 \
    IK_TRY(CHECKING_LAUNCH(queue, &host, job->base.program.factors, job->base.inputs.data,         \
                           job->base.weights.data, job->base.out.data, job->base.grad_inputs.data, \
                           job->base.state, job->base.weight_sums, job->tables,                    \
                           job->directions[IK_QUANTUM_INPUT][0].data));                            \
    return host_kernels(job->base.dtype)->kernel(&host, job, given)

#define SWEEP(kernel)                                                       \
    static ik_status kernel(const ik_queue *queue, const transfer_job *job, \
                            const transfer_sweep *sweep) {                  \
        ON_HOST(kernel, sweep);                                             \
    }

SWEEP(build)
SWEEP(apply)
SWEEP(outer)
SWEEP(chain)

static ik_status map(const ik_queue *queue, const transfer_job *job, const transfer_step *step) {
    ON_HOST(map, step);
}

static ik_status clear(const ik_queue *queue, void *memory, size_t bytes) {
    ik_queue host;
    IK_TRY(CHECKING_LAUNCH(queue, &host, memory));
    return host_kernels(IK_FLOAT64)->clear(&host, memory, bytes);
}

const transfer_kernels *transfer_gpu_kernels(int dtype) {
    static _Thread_local transfer_kernels kernels;
    const transfer_kernels *host = host_kernels(dtype);
    kernels =
        (transfer_kernels){host->lane_bits, host->sum_bits, clear, build, apply, outer, chain, map};
    return &kernels;
}

#define SHOTS(kernel)                                                                     \
    static ik_status kernel(const ik_queue *queue, const shots_job *job) {                \
        ik_queue host;                                                                    \
        IK_TRY(CHECKING_LAUNCH(queue, &host, job->probabilities.data, job->outcomes.data, \
                               job->counts.data, job->cumulative));                       \
        return shots_cpu_kernels.kernel(&host, job);                                      \
    }

SHOTS(accumulate)
SHOTS(search)

const shots_kernels *shots_gpu_kernels(void) {
    static const shots_kernels kernels = {accumulate, search};
    return &kernels;
}
