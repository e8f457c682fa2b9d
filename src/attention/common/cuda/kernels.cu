/* The CUDA table of the passes that every variant shares. */
#include "attention/common/cuda/step.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace {

constexpr int THREADS = 256, SUM_THREADS = 1024, SUMMED_TOKENS = 4;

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

template <class Real, class Element> IK_DEVICE Real widened(Element element, int dtype) {
    if constexpr (sizeof(Element) == 2)
        return widen_half(element, dtype);
    else
        return element;
}

/* A warp takes one key head of SUMMED_TOKENS tokens. A lane holds every 32nd of its HELD * 32
 * elements. The types say how wide the elements are, so that no branch delays a load. */
template <class Real, class Part, class Element, int HELD>
__global__ void __launch_bounds__(THREADS)
    sum_heads(const __grid_constant__ attention_group_job job) {
    const attention_problem &problem = job.problem;
    const attention_rows &parts = job.per_head, &input = job.input;
    const int lane = threadIdx.x % WARP, group = job.sum.group;
    const int64_t row = thread_in_grid() / WARP * group, place = row / problem.heads;
    const int64_t places = ik_ceil_div(problem.tokens, SUMMED_TOKENS);
    const attention_range range = {0, row - place * problem.heads, place / places};
    const int64_t first = (place - range.batch * places) * SUMMED_TOKENS;
    if (range.batch >= problem.batch)
        return;
    const Part *from = (const Part *)parts.view.data + attention_row(&parts, &range, first) + lane;
    const Element *own = (const Element *)input.view.data + attention_row(&input, &range, first);
    int64_t to = attention_row(&job.sum, &range, first);
#pragma unroll 1
    for (int left = (int)ik_min(SUMMED_TOKENS, problem.tokens - first); left > 0; left--) {
        Element given[HELD] = {};
        Real sums[HELD] = {}, x[HELD], squares = 0, along = 0, factor = 1;
#pragma unroll
        for (int index = 0, key = lane; index < HELD; index++, key += WARP)
            if (problem.normalize_qk && key < problem.keys)
                given[index] = own[key * input.view.column_stride];
#pragma unroll 1
        for (int member = 0; member < group; member += 2) {
            Part two[2][HELD] = {};
#pragma unroll
            for (int index = 0; index < 2 * HELD; index++)
                if (member + index / HELD < group && lane + index % HELD * WARP < problem.keys)
                    two[index / HELD][index % HELD] =
                        from[(member + index / HELD) * parts.head_stride + index % HELD * WARP];
#pragma unroll
            for (int index = 0; index < 2 * HELD; index++)
                sums[index % HELD] += widened<Real>(two[index / HELD][index % HELD], parts.dtype);
        }
#pragma unroll
        for (int index = 0; index < HELD; index++)
            x[index] = widened<Real>(given[index], input.dtype);
        if (problem.normalize_qk) {
#pragma unroll
            for (int index = 0; index < HELD; index++) {
                squares = fma(x[index], x[index], squares);
                along = fma(x[index], sums[index], along);
            }
            factor = inverse_norm(sum_of_lanes(squares));
            along = sum_of_lanes(along) * factor * factor;
        }
#pragma unroll
        for (int index = 0, key = lane; index < HELD; index++, key += WARP) {
            const Real sum = factor * fma(-along, x[index], sums[index]);
            Element result = (Element)sum;
            if constexpr (sizeof(Element) == 2)
                result = input.dtype == IK_BFLOAT16 ? __bfloat16_as_ushort(__float2bfloat16_rn(sum))
                                                    : __half_as_ushort(__float2half_rn(sum));
            if (key < problem.keys)
                ((Element *)job.sum.view.data)[to + key * job.sum.view.column_stride] = result;
        }
        from += parts.view.row_stride, own += input.view.row_stride, to += job.sum.view.row_stride;
    }
}

template <class Real, class Part, class Element> auto summing_kernel(int keys) {
    constexpr int FEW = 4, MOST = IK_ATTENTION_MAX_SIZE / WARP;
    return keys <= FEW * WARP ? sum_heads<Real, Part, Element, FEW>
                              : sum_heads<Real, Part, Element, MOST>;
}

ik_status sum_groups(const ik_queue *queue, const attention_group_job *job) {
    const attention_problem &problem = job->problem;
    const int64_t rows =
        problem.batch * ik_ceil_div(problem.tokens, SUMMED_TOKENS) * problem.heads / job->sum.group;
    const auto kernel = is_double(problem)            ? summing_kernel<double, double, double>
                        : problem.dtype == IK_FLOAT32 ? summing_kernel<float, float, float>
                        : job->per_head.dtype == IK_FLOAT32
                            ? summing_kernel<float, float, uint16_t>
                            : summing_kernel<float, uint16_t, uint16_t>;
    return ik_cuda_launch(queue, "summing attention's heads", kernel(problem.keys),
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
