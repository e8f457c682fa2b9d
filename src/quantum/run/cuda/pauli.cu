/* Pauli sums on a state in tiles: their expectations, and the adjoint that they seed.
 * Half a warp shares a segment. Such a state has more than one warp's worth. */
#include "quantum/run/cuda/pauli.cuh"

namespace {

constexpr int GROUP_BITS = QUANTUM_SEGMENT_BITS - HELD_BITS;

IN_KERNEL int64_t segment_number() {
    return thread_in_grid() >> GROUP_BITS;
}

IN_KERNEL int64_t row_number(const quantum_job &job) {
    return thread_in_grid() >> (job.bits - HELD_BITS);
}

template <typename real> IN_KERNEL thread_amplitudes<real, uint64_t> hold(const quantum_job &job) {
    uint64_t first = segment_number() << QUANTUM_SEGMENT_BITS | threadIdx.x % (1 << GROUP_BITS);
    return {(const amplitude<real> *)job.state + (row_number(job) << job.bits),
            first & (quantum_bit(job.bits) - 1), GROUP_BITS, 0};
}

template <typename real>
__global__ void __launch_bounds__(BLOCK)
    expect_kernel(const __grid_constant__ quantum_job job, int first, int count, double *out) {
    if (row_number(job) >= job.rows)
        return;
    pauli_expectation<real, uint64_t> sums{hold<real>(job)};
    int64_t segments = job.rows << quantum_segment_bits(job.bits);
    for (int sum = 0; sum < count; sum++) {
        double total = sum_in_warp(sums.share_of(job, first + sum), GROUP_BITS);
        if (threadIdx.x % (1 << GROUP_BITS) == 0)
            out[sum * segments + segment_number()] = total;
    }
}

template <typename real>
__global__ void __launch_bounds__(BLOCK) seed_kernel(const __grid_constant__ quantum_job job) {
    int64_t row = row_number(job);
    if (row >= job.rows)
        return;
    adjoint_seed<real, uint64_t> seed{hold<real>(job)};
    for (int sum = 0; sum < job.sums; sum++)
        seed.add(job, sum, job.expectations[sum * job.rows + row]);
    seed.flush();
    amplitude<real> *adjoint = (amplitude<real> *)job.adjoint + (row << job.bits);
#pragma unroll
    for (int k = 0; k < HELD; k++)
        adjoint[seed.held.first + (k << GROUP_BITS)] = seed.lambda[k];
}

unsigned grid_for(const quantum_job *job) {
    return blocks_for(job->rows << (job->bits - HELD_BITS));
}

} // namespace

ik_status quantum_cuda_expect(const ik_queue *queue, const quantum_job *job, int first, int count,
                              double *out) {
    return ik_cuda_launch(queue, "measuring a circuit", FOR_DTYPE(job, expect_kernel),
                          grid_for(job), BLOCK, 0, *job, first, count, out);
}

ik_status quantum_cuda_seed(const ik_queue *queue, const quantum_job *job) {
    return ik_cuda_launch(queue, "starting a circuit's gradient", FOR_DTYPE(job, seed_kernel),
                          grid_for(job), BLOCK, 0, *job);
}
