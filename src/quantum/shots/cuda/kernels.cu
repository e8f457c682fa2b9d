/* The CUDA back end's table. */
#include "primitives/cuda/warp.cuh"
#include "quantum/shots/kernels.h"
#include "runtime/cuda/launch.cuh"

namespace {

constexpr int BLOCK = 256;

/* A warp takes a row. It adds from the left, as the CPU does, so both draw the same outcomes. */
__global__ void accumulate_kernel(const __grid_constant__ shots_job job, int64_t *bad_index) {
    int64_t number = thread_in_grid() / WARP, row = job.first_row + number;
    int64_t count = job.probabilities.columns;
    int lane = threadIdx.x % WARP;
    if (number >= job.rows)
        return;
    double total = 0;
    for (int64_t k = lane; k - lane < count; k += WARP) {
        double share = k < count ? shots_probability(&job, row, k) : 0, own = 0;
#pragma unroll
        for (int i = 0; i < WARP; i++) {
            total += __shfl_sync(ALL_LANES, share, i);
            own = i == lane ? total : own;
        }
        if (k == count - 1 && !(own > 0 && isfinite(own))) {
            own = NAN;
            ik_cuda_report_bad_index(bad_index, row);
        }
        if (k < count)
            job.cumulative[number * count + k] = own;
        if (k < count && job.counts.data)
            *shots_result(job.counts, row, k) = 0;
    }
}

/* A thread takes a shot. Sums of integers have one result in any order. */
__global__ void search_kernel(const __grid_constant__ shots_job job) {
    if (thread_in_grid() >= job.draws)
        return;
    int64_t draw = job.first_draw + thread_in_grid(), row = draw / job.shots;
    int64_t count = job.probabilities.columns;
    int64_t outcome = shots_outcome(job.cumulative + (row - job.first_row) * count, count,
                                    job.uniforms[thread_in_grid()]);
    if (job.outcomes.data)
        *shots_result(job.outcomes, row, draw - row * job.shots) = outcome;
    if (job.counts.data && outcome >= 0)
        atomicAdd((unsigned long long *)shots_result(job.counts, row, outcome), 1ULL);
}

ik_status accumulate(const ik_queue *queue, const shots_job *job) {
    return ik_cuda_launch(queue, "summing probabilities", accumulate_kernel,
                          (unsigned)ik_ceil_div(job->rows * WARP, BLOCK), BLOCK, 0, *job,
                          queue->bad_index);
}

ik_status search(const ik_queue *queue, const shots_job *job) {
    return ik_cuda_launch(queue, "drawing shots", search_kernel,
                          (unsigned)ik_ceil_div(job->draws, BLOCK), BLOCK, 0, *job);
}

} // namespace

const shots_kernels *shots_gpu_kernels(void) {
    static const shots_kernels kernels = {accumulate, search};
    return &kernels;
}
