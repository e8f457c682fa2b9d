/* The steps on a batch of vectors. Both are bound by memory.
 * Summation order: a thread takes every so many rows of a segment, then the threads ascend. */
#include "gp/devices/vector_job.h"
#include "primitives/cuda/warp.cuh"
#include "runtime/cuda/launch.cuh"

namespace {

constexpr int THREADS = 256, DOT_THREADS = 1024;

__global__ void combine(const __grid_constant__ ik_gp_combination job) {
    int64_t index = thread_in_grid();
    if (index < job.rows * job.columns)
        ik_gp_combine_one(&job, index / job.columns, (int)(index % job.columns));
}

__global__ void __launch_bounds__(DOT_THREADS) sum_products(ik_gp_segment_dots job) {
    __shared__ double sums[DOT_THREADS];
    int working = DOT_THREADS / job.columns * job.columns;
    int64_t end = ik_min((blockIdx.x + 1) * job.segment_rows, job.rows) * job.columns;
    double sum = 0;
#pragma unroll 4
    for (int64_t i = blockIdx.x * job.segment_rows * job.columns + threadIdx.x; i < end;
         i += working)
        sum = fma(job.a[i], job.b ? job.b[i] : 1, sum);
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= job.columns)
        return;
    for (int other = threadIdx.x + job.columns; other < working; other += job.columns)
        sum += sums[other];
    job.partial[blockIdx.x * job.columns + threadIdx.x] = sum;
}

ik_status launch_combination(const ik_queue *queue, const void *context, size_t *) {
    auto job = (const ik_gp_combination *)context;
    return ik_cuda_launch(queue, "adding vectors", combine,
                          ik_ceil_div(job->rows * job->columns, THREADS), THREADS, 0, *job);
}

ik_status launch_dots(const ik_queue *queue, const void *context, size_t *) {
    auto job = (const ik_gp_segment_dots *)context;
    return ik_cuda_launch(queue, "multiplying vectors", sum_products,
                          ik_ceil_div(job->rows, job->segment_rows), DOT_THREADS, 0, *job);
}

} // namespace

const ik_gp_routine ik_gp_combine_gpu = launch_combination, ik_gp_dots_gpu = launch_dots;
