/* The CUDA back end's table. A sweep's floor is its traffic: it reads a state and writes one, or
 * reads two. */
#include "quantum/transfer/cosets.h"
#include "quantum/transfer/elementwise.h"
#include "quantum/transfer/factors.h"

namespace {

constexpr int SUM_BITS = 9, ROWS_PER_BLOCK = 32;
constexpr const char *DOING = "running a circuit op by op";

#define SWEEP_ARGUMENTS \
    const __grid_constant__ transfer_job job, const __grid_constant__ transfer_sweep sweep

template <typename real> IN_KERNEL real *table_of(const transfer_job &job, int64_t row) {
    return (real *)job.tables + transfer_table_place(&job, row, 0);
}

template <typename real> __global__ void build_kernel(SWEEP_ARGUMENTS) {
    if (int64_t row = thread_in_grid(); row < job.base.rows)
        build_matrix(&job, &sweep, row, table_of<real>(job, row));
}

template <typename real> __global__ void chain_kernel(SWEEP_ARGUMENTS) {
    if (int64_t row = thread_in_grid(); row < job.base.rows)
        chain_factors(&job, &sweep, row, table_of<real>(job, row));
}

/* A thread takes a coset. Without jets, their loops are compiled away. */
template <typename real, int BITS, bool HAS_JETS = true>
__global__ void __launch_bounds__(BLOCK) apply_kernel(SWEEP_ARGUMENTS) {
    int64_t row = thread_in_grid() >> sweep.coset_bits, first = row << (job.order + job.bits);
    if (row >= job.base.rows)
        return;
    coset_of<BITS> at = {&job, &sweep, HAS_JETS ? transfer_last(&job) : 0};
    real members[1 << BITS], results[1 << BITS];
    move_to_coset(&at, low_bits(thread_in_grid(), sweep.coset_bits));
    apply_to_coset(&at, table_of<real>(job, row), (const real *)sweep.from + first,
                   (real *)sweep.to + first, members, results);
}

/* A warp takes a task. */
template <typename real, int BITS, bool HAS_JETS = true>
__global__ void __launch_bounds__(BLOCK) outer_kernel(SWEEP_ARGUMENTS) {
    const outer_task task = outer_task_of(&job, &sweep, thread_in_grid() / WARP);
    if (task.row >= job.base.rows)
        return;
    int64_t first = task.row << (job.order + job.bits);
    int lane = threadIdx.x % WARP;
    coset_of<BITS> at = {&job, &sweep};
    real left[1 << BITS], right[1 << BITS], sums[16] = {};
#pragma unroll(HAS_JETS ? 1 : 4)
    for (int64_t i = task.first + lane; i < task.end; i += WARP) {
        move_to_coset(&at, i);
        add_outer_product(&at, (const real *)job.base.adjoint + first,
                          (const real *)sweep.from + first, HAS_JETS ? task.set : 0, task.part,
                          left, right, sums);
    }
    /* Each round halves the sums that a lane holds, and doubles the lanes in each. */
#pragma unroll
    for (int round = 0; round < 4; round++)
#pragma unroll
        for (int i = 0, half = 8 >> round; i < 8; i++) {
            const real low = sums[i], high = sums[i + half];
            if (i < half)
                sums[i] =
                    (lane & half ? high : low) + from_lane_across(lane & half ? low : high, half);
        }
    sums[0] += from_lane_across(sums[0], 16);
    if (lane < 16)
        write_outer_product(&job, &sweep, &task, task.row, lane, sums[0]);
}

#define RUN_ENTRY(kind, run)                                   \
    case kind:                                                 \
        run(&job, &step, (real *)job.base.state, row, column); \
        break

template <typename real>
__global__ void map_kernel(const __grid_constant__ transfer_job job,
                           const __grid_constant__ transfer_step step) {
    int64_t row = thread_in_grid() / step.columns, column = thread_in_grid() % step.columns;
    if (row >= job.base.rows)
        return;
    switch (step.kind) { TRANSFER_ENTRIES(RUN_ENTRY); }
}

ik_status clear(const ik_queue *queue, void *memory, size_t bytes) {
    return ik_cuda_status(cudaMemsetAsync(memory, 0, bytes, (cudaStream_t)queue->stream), DOING);
}

template <auto kernel>
ik_status by_row(const ik_queue *queue, const transfer_job *job, const transfer_sweep *sweep) {
    return ik_cuda_launch(queue, DOING, kernel, blocks_for(job->base.rows, ROWS_PER_BLOCK),
                          ROWS_PER_BLOCK, 0, *job, *sweep);
}

template <typename real>
ik_status apply(const ik_queue *queue, const transfer_job *job, const transfer_sweep *sweep) {
    return ik_cuda_launch(queue, DOING,
                          sweep->op.bits > 2 ? apply_kernel<real, 4>
                          : job->order       ? apply_kernel<real, 2>
                                             : apply_kernel<real, 2, false>,
                          blocks_for(job->base.rows << sweep->coset_bits), BLOCK, 0, *job, *sweep);
}

template <typename real>
ik_status outer(const ik_queue *queue, const transfer_job *job, const transfer_sweep *sweep) {
    return ik_cuda_launch(queue, DOING,
                          sweep->op.bits > 2 ? outer_kernel<real, 4>
                          : job->order       ? outer_kernel<real, 2>
                                             : outer_kernel<real, 2, false>,
                          blocks_for(job->base.rows * WARP << outer_task_bits(job, sweep)), BLOCK,
                          0, *job, *sweep);
}

template <typename real>
ik_status map(const ik_queue *queue, const transfer_job *job, const transfer_step *step) {
    return ik_cuda_launch(queue, DOING, map_kernel<real>,
                          blocks_for(job->base.rows * step->columns), BLOCK, 0, *job, *step);
}

template <typename real>
constexpr transfer_kernels kernels = {0,
                                      SUM_BITS,
                                      clear,
                                      by_row<build_kernel<real>>,
                                      apply<real>,
                                      outer<real>,
                                      by_row<chain_kernel<real>>,
                                      map<real>};

} // namespace

const transfer_kernels *transfer_gpu_kernels(int dtype) {
    return dtype == IK_FLOAT32 ? &kernels<float> : &kernels<double>;
}
