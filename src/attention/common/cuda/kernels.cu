/* The CUDA table of the passes that every variant shares. */
#include "attention/common/cuda/step.cuh"

namespace {

constexpr int THREADS = 256, SUM_THREADS = 1024;

__global__ void __launch_bounds__(THREADS)
    copy_bounds(const __grid_constant__ attention_bounds_job job, int64_t *bad_index) {
    bool found = false;
    for (int64_t index = threadIdx.x; index <= job.problem.sequences && !found; index += THREADS)
        if ((found = attention_bound_is_bad(&job, index)))
            ik_cuda_report_bad_index(bad_index, index);
    bool malformed = __syncthreads_or(found);
#pragma unroll 1
    for (int64_t index = threadIdx.x; index <= job.problem.sequences + 1; index += THREADS)
        job.problem.bounds[index] = attention_safe_bound(&job, index, malformed);
}

ik_status check_bounds(const ik_queue *queue, const attention_bounds_job *job) {
    return ik_cuda_launch(queue, "checking cu_seqlens", copy_bounds, 1, THREADS, 0, *job,
                          queue->bad_index);
}

/* A warp takes one token of one key head. A lane holds every 32nd of its HELD * 32 elements. */
template <class Real, int HELD>
__global__ void __launch_bounds__(THREADS)
    sum_heads(const __grid_constant__ attention_group_job job) {
    const attention_problem &problem = job.problem;
    const int lane = threadIdx.x % WARP, group = job.sum.group;
    const int64_t row = thread_in_grid() / WARP * group, place = row / problem.heads;
    const attention_range range = {0, row - place * problem.heads, place / problem.tokens};
    const int64_t token = place - range.batch * problem.tokens;
    if (range.batch >= problem.batch)
        return;
    const attention_rows &parts = job.per_head, &input = job.input;
    const int64_t first = attention_row(&parts, &range, token);
    const int64_t own = attention_row(&input, &range, token);
    Real sums[HELD] = {}, x[HELD] = {}, squares = 0, along = 0, factor = 1;
    for (int member = 0; member < group; member++) {
#pragma unroll
        for (int index = 0, key = lane; index < HELD; index++, key += WARP)
            if (key < problem.keys)
                sums[index] += load_real<Real>(parts.view.data, parts.dtype,
                                               first + member * parts.head_stride + key);
    }
    if (problem.normalize_qk) {
#pragma unroll
        for (int index = 0, key = lane; index < HELD; index++, key += WARP) {
            if (key < problem.keys)
                x[index] = load_real<Real>(input.view.data, input.dtype,
                                           own + key * input.view.column_stride);
            squares = fma(x[index], x[index], squares);
            along = fma(x[index], sums[index], along);
        }
        factor = inverse_norm(sum_of_lanes(squares));
        along = sum_of_lanes(along) * factor * factor;
    }
    const int64_t to = attention_row(&job.sum, &range, token);
#pragma unroll
    for (int index = 0, key = lane; index < HELD; index++, key += WARP)
        if (key < problem.keys)
            store_real(job.sum.view.data, job.sum.dtype, to + key * job.sum.view.column_stride,
                       factor * fma(-along, x[index], sums[index]));
}

ik_status sum_groups(const ik_queue *queue, const attention_group_job *job) {
    constexpr int FEW = 4, MOST = IK_ATTENTION_MAX_SIZE / WARP;
    const attention_problem &problem = job->problem;
    const int64_t rows = problem.batch * problem.tokens * problem.heads / job->sum.group;
    return ik_cuda_launch(queue, "summing attention's heads",
                          is_double(problem)           ? sum_heads<double, MOST>
                          : problem.keys <= FEW * WARP ? sum_heads<float, FEW>
                                                       : sum_heads<float, MOST>,
                          grid_of(ik_ceil_div(rows, THREADS / WARP)), THREADS, 0, *job);
}

__global__ void __launch_bounds__(SUM_THREADS)
    sum_gates(attention_rows per_token, attention_rows per_head, int64_t count) {
    __shared__ double warps[SUM_THREADS / WARP];
    double sum = 0;
    for (int64_t at = threadIdx.x; at < count; at += SUM_THREADS)
        sum += ik_load_double(per_token.view.data, per_token.dtype,
                              blockIdx.x * per_token.head_stride + at);
    sum = sum_of_lanes(sum);
    if (threadIdx.x % WARP == 0)
        warps[threadIdx.x / WARP] = sum;
    __syncthreads();
    sum = sum_of_lanes(warps[threadIdx.x % WARP]);
    if (threadIdx.x == 0)
        ik_store_double(per_head.view.data, per_head.dtype, blockIdx.x * per_head.head_stride, sum);
}

ik_status sum_tokens(const ik_queue *queue, const attention_token_job *job) {
    const attention_problem &problem = job->problem;
    return ik_cuda_launch(queue, "summing the gradient of attention's decay", sum_gates,
                          (unsigned)problem.heads, SUM_THREADS, 0, job->per_token, job->sum,
                          problem.batch * problem.tokens);
}

} // namespace

const attention_common_kernels *attention_common_gpu_kernels(void) {
    static const attention_common_kernels kernels = {check_bounds, sum_groups, sum_tokens,
                                                     launch_step};
    return &kernels;
}
