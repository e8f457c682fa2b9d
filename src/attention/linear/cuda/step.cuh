/* One token on a GPU. The floor is to read and write the state once.
 *
 * A block takes one head, so that the state can be updated in place. Lanes split its columns and
 * warps its rows; the warps' sums are added ascending. */
#ifndef IK_ATTENTION_LINEAR_CUDA_STEP_CUH
#define IK_ATTENTION_LINEAR_CUDA_STEP_CUH

#include "attention/linear/cuda/scan.cuh"

namespace {

constexpr int STEP_WARPS = 8, STEP_BATCH = 8;

template <class Real>
__global__ void __launch_bounds__(STEP_WARPS *WARP)
    take_step(const __grid_constant__ attention_step_job job, int64_t *bad_index) {
    __shared__ Real q[IK_ATTENTION_MAX_SIZE], k[IK_ATTENTION_MAX_SIZE];
    __shared__ Real sums[STEP_WARPS][IK_ATTENTION_MAX_SIZE], weights[STEP_WARPS];
    const attention_problem &problem = job.problem;
    const unsigned heads = (unsigned)problem.heads;
    const attention_range range = {0, blockIdx.x % heads, blockIdx.x / heads};
    const attention_state from =
        attention_state_at(&problem, &job.initial, range.batch, range.head, false);
    const attention_state to =
        attention_state_at(&problem, &job.final, range.batch, range.head, false);
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    auto element = [&](const attention_rows &rows, int column) {
        return load_real<Real>(rows.view.data, rows.dtype,
                               attention_row(&rows, &range, 0) + column * rows.view.column_stride);
    };
    Real decay = 1, weight = 0;
    if (problem.gated)
        decay = (Real)exp2(
            attention_log2_decay(ik_load_double(job.log_decay.view.data, job.log_decay.dtype,
                                                attention_row(&job.log_decay, &range, 0))));
    if (threadIdx.x == 0 && isnan(decay))
        ik_cuda_report_bad_index(bad_index, problem.sequences + 1 + range.batch);
#pragma unroll 1
    for (int key = threadIdx.x; key < problem.keys; key += blockDim.x) {
        Real z = from.normalizer ? ((const Real *)from.normalizer)[key * from.normalizer_step] : 0;
        q[key] = element(job.q, key);
        k[key] = element(job.k, key);
        z = fma(decay, z, k[key]);
        weight = fma(q[key], z, weight);
        if (to.normalizer)
            ((Real *)to.normalizer)[key * to.normalizer_step] = z;
    }
    weight = sum_of_lanes(weight);
    if (lane == 0)
        weights[warp] = weight;
    __syncthreads();
#pragma unroll 1
    for (int column = lane; column < problem.values; column += WARP) {
        Real v = element(job.v, column), sum = 0;
#pragma unroll 1
        for (int first = warp; first < problem.keys; first += STEP_BATCH * STEP_WARPS) {
            /* The states may be one, so a load cannot pass a store: do the loads first. */
            Real old[STEP_BATCH];
#pragma unroll
            for (int index = 0, key = first; index < STEP_BATCH; index++, key += STEP_WARPS)
                old[index] =
                    from.matrix && key < problem.keys
                        ? ((const Real *)from.matrix)[key * from.row + column * from.column]
                        : 0;
#pragma unroll
            for (int index = 0, key = first; index < STEP_BATCH; index++, key += STEP_WARPS) {
                if (key >= problem.keys)
                    break;
                Real state = fma(k[key], v, decay * old[index]);
                sum = fma(q[key], state, sum);
                if (to.matrix)
                    ((Real *)to.matrix)[key * to.row + column * to.column] = state;
            }
        }
        sums[warp][column] = sum;
    }
    __syncthreads();
#pragma unroll 1
    for (int column = threadIdx.x; column < problem.values; column += blockDim.x) {
        Real sum = 0, scale = (Real)job.scale;
        weight = 0;
        for (int other = 0; other < STEP_WARPS; other++) {
            sum += sums[other][column];
            weight += weights[other];
        }
        if (problem.normalize)
            scale /= fma(scale, weight, (Real)job.eps);
        store_real(job.out.view.data, job.out.dtype,
                   attention_row(&job.out, &range, 0) + column * job.out.view.column_stride,
                   scale * sum);
    }
}

} // namespace

#endif
