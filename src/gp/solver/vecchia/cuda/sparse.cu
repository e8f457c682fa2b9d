/* The sparse steps on the GPU. All are bound by the rows that they gather, which the ordering keeps
 * in cache. The transposed product gathers too, so no sum needs atomics. */
#include "gp/solver/vecchia/sparse_job.h"
#include "primitives/cuda/warp.cuh"
#include "runtime/cuda/launch.cuh"

namespace {

constexpr int THREADS = 128;

IK_DEVICE double entry_or_one(const double *values, int64_t i) {
    return values ? values[i] : 1;
}

/* A thread for each number of the result. A vacancy has the weight 0. */
__global__ void multiply(ik_gp_sparse_job job) {
    const ik_gp_sparse &s = job.matrix;
    int64_t at = thread_in_grid(), i = at / job.columns, column = at % job.columns;
    if (i >= s.count)
        return;
    double sum = entry_or_one(s.own, i) * job.own[at];
#pragma unroll 8
    for (int64_t link = i * s.width; link < (i + 1) * s.width; link++)
        sum =
            fma(-s.weights[link], job.from[max(s.neighbours[link], 0) * job.columns + column], sum);
    job.to[at] = entry_or_one(s.scales, i) * sum;
}

__global__ void multiply_transposed(ik_gp_sparse_job job) {
    const ik_gp_sparse &s = job.matrix;
    int64_t at = thread_in_grid(), i = at / job.columns, column = at % job.columns;
    if (i >= s.count)
        return;
    double sum = fma(entry_or_one(s.scales, i) * entry_or_one(s.own, i), job.from[at],
                     job.own ? job.own[at] : 0);
#pragma unroll 4
    for (uint32_t next = s.starts[i], end = s.starts[i + 1]; next < end; next++) {
        uint32_t link = s.links[next], point = link / (uint32_t)s.width;
        sum = fma(-entry_or_one(s.scales, point) * s.weights[link],
                  job.from[point * job.columns + column], sum);
    }
    job.to[at] = sum;
}

/* `lanes` threads for each link. */
__global__ void pair_up(ik_gp_sparse_job job, int lanes) {
    const ik_gp_sparse &s = job.matrix;
    int64_t link = thread_in_grid() / lanes;
    int32_t other = link < s.count * s.width ? s.neighbours[link] : -1;
    double sum = 0;
    if (other >= 0) {
        const double *a = job.own + link / s.width * job.columns,
                     *b = job.from + other * job.columns;
#pragma unroll 4
        for (int column = threadIdx.x % lanes; column < job.columns; column += lanes)
            sum = fma(a[column], b[column], sum);
    }
    sum = sum_of_lanes(sum, lanes);
    if (link < s.count * s.width && threadIdx.x % lanes == 0)
        job.to[link] = sum;
}

/* A warp for each point, which waits for its neighbours. Points are handed out in order, so those
 * that one waits for have started. `flags` holds a count of those, and then who is done. */
__global__ void __launch_bounds__(WARP) substitute(ik_gp_sparse_job job, int *flags) {
    const ik_gp_sparse &s = job.matrix;
    volatile int *done = flags + 1;
    int lane = threadIdx.x;
    int64_t i = s.order[__shfl_sync(ALL_LANES, lane ? 0 : atomicAdd(flags, 1), 0)];
    for (int64_t link = i * s.width + lane; link < (i + 1) * s.width; link += WARP)
        while (s.neighbours[link] >= 0 && !done[s.neighbours[link]])
            __nanosleep(200);
    __threadfence();
    __syncwarp();
    if (lane < job.columns) {
        double sum = job.from[i * job.columns + lane] / entry_or_one(s.scales, i);
#pragma unroll 16
        for (int64_t link = i * s.width; link < (i + 1) * s.width; link++) {
            int32_t other = s.neighbours[link];
            sum = fma(s.weights[link], other < 0 ? 0 : __ldcg(job.to + other * job.columns + lane),
                      sum);
        }
        job.to[i * job.columns + lane] = sum / entry_or_one(s.own, i);
    }
    __threadfence();
    __syncwarp();
    if (lane == 0)
        done[i] = 1;
}

ik_status launch(const ik_queue *queue, const void *context, size_t *used) {
    const ik_gp_sparse_job &job = *(const ik_gp_sparse_job *)context;
    int64_t count = job.matrix.count;
    ik_arena arena = ik_arena_at(queue->workspace);
    int *flags = IK_TAKE(&arena, int, job.step == IK_GP_SPARSE_SUBSTITUTE ? count + 1 : 0);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    if (job.step == IK_GP_SPARSE_SUBSTITUTE) {
        IK_TRY(ik_cuda_status(
            cudaMemsetAsync(flags, 0, (count + 1) * sizeof(int), (cudaStream_t)queue->stream),
            "clearing flags"));
        return ik_cuda_launch(queue, "solving with a sparse matrix", substitute, count, WARP, 0,
                              job, flags);
    }
    if (job.step == IK_GP_SPARSE_PAIRS) {
        int lanes = job.columns > 1 ? 8 : 1;
        return ik_cuda_launch(queue, "pairing rows", pair_up,
                              ik_ceil_div(count * job.matrix.width * lanes, THREADS), THREADS, 0,
                              job, lanes);
    }
    return ik_cuda_launch(queue, "multiplying by a sparse matrix",
                          job.step == IK_GP_SPARSE_PRODUCT ? multiply : multiply_transposed,
                          ik_ceil_div(count * job.columns, THREADS), THREADS, 0, job);
}

} // namespace

const ik_gp_routine ik_gp_sparse_gpu = launch;
