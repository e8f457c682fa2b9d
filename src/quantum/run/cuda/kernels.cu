/* The CUDA back end's table, with the kernels that never touch much memory. */
#include "quantum/run/cuda/inline_program.cuh"
#include "quantum/run/elementwise.h"

namespace {

__global__ void upload_kernel(const __grid_constant__ inline_program from, uint4 *to) {
    unpack(from, to);
}

ik_status upload(const ik_queue *queue, char *to, const quantum_packing *packing) {
    for (size_t start = 0; start < packing->bytes; start += INLINE_PROGRAM_BYTES)
        IK_TRY(ik_cuda_launch(queue, "copying a circuit", upload_kernel, 1, 2 * BLOCK, 0,
                              inline_program(packing, start), (uint4 *)(to + start)));
    return IK_OK;
}

/* A block has a few neighbouring weights, and cuts the parts into slices. */
constexpr int NEIGHBOURS = 8, SLICES = BLOCK / NEIGHBOURS;

template <typename real>
__global__ void total_kernel(const double *sums, int64_t parts, ik_view grad_weights) {
    __shared__ double shares[SLICES][NEIGHBOURS];
    unsigned neighbour = threadIdx.x % NEIGHBOURS, slice = threadIdx.x / NEIGHBOURS;
    int64_t weight = (int64_t)blockIdx.x * NEIGHBOURS + neighbour, weights = grad_weights.columns;
    double total = 0;
#pragma unroll 8
    for (int64_t part = slice; part < (weight < weights ? parts : 0); part += SLICES)
        total += sums[part * weights + weight];
    shares[slice][neighbour] = total;
    __syncthreads();
    if (slice != 0 || weight >= weights)
        return;
    for (int i = 1; i < SLICES; i++)
        total += shares[i][neighbour];
    VIEW_AT(grad_weights, 0, weight) = (real)total;
}

ik_status total(const ik_queue *queue, const quantum_job *job) {
    return ik_cuda_launch(queue, "summing a circuit's gradients", FOR_DTYPE(job, total_kernel),
                          blocks_for(job->grad_weights.columns, NEIGHBOURS), BLOCK, 0,
                          (const double *)job->weight_sums, job->parts, job->grad_weights);
}

/* Each sum is taken by 2^bits threads. */
__global__ void fold_kernel(const double *in, int64_t count, int64_t length, int bits,
                            double *out) {
    __shared__ double shares[BLOCK / WARP];
    int64_t sum = thread_in_grid() >> bits;
    int rank = (int)threadIdx.x & ((1 << bits) - 1), warp = (int)threadIdx.x >> WARP_BITS;
    double total = 0;
#pragma unroll 8
    for (int64_t k = rank; k < (sum < count ? length : 0); k += 1 << bits)
        total += in[sum * length + k];
    total = sum_in_warp(total, bits);
    if (rank % WARP == 0 && bits > WARP_BITS)
        shares[warp] = total;
    __syncthreads();
    if (rank != 0 || sum >= count)
        return;
    for (int i = 1; i < 1 << bits >> WARP_BITS; i++)
        total += shares[warp + i];
    out[sum] = total;
}

ik_status fold(const ik_queue *queue, const double *in, int64_t count, int64_t length,
               double *out) {
    int bits = 0;
    while (bits < BLOCK_BITS && 4 << bits < length)
        bits++;
    return ik_cuda_launch(queue, "summing for a circuit", fold_kernel, blocks_for(count << bits),
                          BLOCK, 0, in, count, length, bits, out);
}

#define RUN_ENTRY(kind, run)                              \
    case kind:                                            \
        run(&job, &step, (real *)job.state, row, column); \
        break

template <typename real>
__global__ void map_kernel(const __grid_constant__ quantum_job job,
                           const __grid_constant__ quantum_step step) {
    int64_t entry = thread_in_grid() >> summing_group_bits(&step);
    int64_t row = entry / step.columns, column = entry % step.columns;
    if (row >= step.rows)
        return;
    switch (step.kind) { QUANTUM_ENTRIES(RUN_ENTRY); }
}

ik_status map(const ik_queue *queue, const quantum_job *job, const quantum_step *step) {
    int64_t threads = step->rows * step->columns << summing_group_bits(step);
    return ik_cuda_launch(queue, "running a circuit", FOR_DTYPE(job, map_kernel),
                          blocks_for(threads), BLOCK, 0, *job, *step);
}

} // namespace

const quantum_kernels *quantum_gpu_kernels(void) {
    static const quantum_kernels kernels = {
        upload,
        quantum_cuda_can_inline,
        nullptr,
        nullptr,
        quantum_cuda_apply,
        quantum_cuda_undo,
        total,
        quantum_cuda_expect,
        quantum_cuda_seed,
        fold,
        map,
    };
    return &kernels;
}
