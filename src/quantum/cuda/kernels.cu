/* The CUDA back end's table, with the kernels that never touch much memory. */
#include "quantum/cuda/common.cuh"
#include "quantum/entries.h"

#include <string.h>

namespace {

/* The program travels as kernel arguments, which are copied at the launch. So the plan needs no
 * copy on each device, no call waits, and a captured graph does not refer to it. */
struct parcel {
    uint64_t words[500];
};

__global__ void upload_kernel(const __grid_constant__ parcel from, uint64_t *to, int words) {
    for (int i = (int)threadIdx.x; i < words; i += BLOCK)
        to[i] = from.words[i];
}

ik_status upload(const ik_queue *queue, char *to, const void *const *parts, const size_t *offsets,
                 const size_t *sizes, int count) {
    int64_t total = (int64_t)(offsets[count - 1] + sizes[count - 1]);
    for (int64_t start = 0; start < total; start += sizeof(parcel)) {
        int64_t end = ik_min(total, start + (int64_t)sizeof(parcel));
        parcel packed = {};
        for (int i = 0; i < count; i++) {
            int64_t from = ik_max(start, (int64_t)offsets[i]);
            int64_t bytes = ik_min(end, (int64_t)(offsets[i] + sizes[i])) - from;
            if (bytes > 0)
                memcpy((char *)packed.words + (from - start),
                       (const char *)parts[i] + (from - offsets[i]), bytes);
        }
        IK_TRY(ik_cuda_launch(queue, "copying a circuit", upload_kernel, 1, BLOCK, 0, packed,
                              (uint64_t *)(to + start),
                              (int)ik_ceil_div(end - start, sizeof(uint64_t))));
    }
    return IK_OK;
}

size_t tile_bytes(int, int, bool) {
    return 0;
}

template <typename real>
IN_KERNEL void read_factor(const quantum_job *job, const quantum_factor *factor, int64_t row,
                           real f[4]) {
    real cosine = 0, sine = 0;
    bool is_constant = factor->source == IK_QUANTUM_CONSTANT;
    if (!is_constant)
        factor_turn(job, factor, row, &cosine, &sine);
#pragma unroll
    for (int part = 0; part < 4; part++) {
        real varying = part == 0 ? cosine : part == factor->axis ? sine : 0;
        f[part] = is_constant ? CONSTANT_PART(job, factor, part) : varying;
    }
}

/* In these two, a thread has one op and one row. */
template <typename real>
__global__ void prepare_kernel(const __grid_constant__ quantum_job job, int first_op, int ops) {
    int64_t number = thread_number() / job.rows, row = thread_number() % job.rows;
    if (number >= ops)
        return;
    quantum_op op = job.program.ops[first_op + number];
    real q[4] = {1}, f[4];
    for (int k = 0; k < op.factors; k++) {
        quantum_factor factor = job.program.factors[op.first_factor + k];
        read_factor(&job, &factor, row, f);
        compose(q, f);
    }
#pragma unroll
    for (int part = 0; part < 4; part++)
        ((real *)job.turns)[(number * 4 + part) * job.pitch + row] = q[part];
}

template <typename real>
__global__ void chain_kernel(const __grid_constant__ quantum_job job, int first_op, int ops,
                             const double *moments) {
    int64_t number = thread_number() / job.rows, row = thread_number() % job.rows;
    if (number >= ops)
        return;
    quantum_op op = job.program.ops[first_op + number];
    real m[3], f[4];
#pragma unroll
    for (int axis = 0; axis < 3; axis++)
        m[axis] = (real)moments[(number * 3 + axis) * job.rows + row];
    for (int k = op.factors - 1; k >= 0; k--) {
        quantum_factor factor = job.program.factors[op.first_factor + k];
        real moment = factor.axis == QUANTUM_X ? m[0] : factor.axis == QUANTUM_Y ? m[1] : m[2];
        job.slopes[(op.first_slope + k) * job.rows + row] = factor.scale * moment;
        if (k == 0)
            break;
        read_factor(&job, &factor, row, f);
        unwind_moments(m, f);
    }
}

ik_status prepare(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass) {
    return ik_cuda_launch(queue, "fusing a circuit's gates", FOR_DTYPE(job, prepare_kernel),
                          blocks_for(pass->ops * job->rows), BLOCK, 0, *job, pass->first_op,
                          pass->ops);
}

ik_status chain(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass,
                const double *moments) {
    return ik_cuda_launch(queue, "differentiating a circuit's gates", FOR_DTYPE(job, chain_kernel),
                          blocks_for(pass->ops * job->rows), BLOCK, 0, *job, pass->first_op,
                          pass->ops, moments);
}

/* A team of 2^bits threads has one sum. */
__global__ void fold_kernel(const double *in, int64_t count, int64_t length, int bits,
                            double *out) {
    __shared__ double shares[BLOCK / WARP];
    int64_t sum = thread_number() >> bits;
    int member = (int)threadIdx.x & ((1 << bits) - 1), warp = (int)threadIdx.x >> WARP_BITS;
    double total = 0;
#pragma unroll 8
    for (int64_t k = member; k < (sum < count ? length : 0); k += 1 << bits)
        total += in[sum * length + k];
    total = sum_in_warp(total, bits);
    if (member % WARP == 0 && bits > WARP_BITS)
        shares[warp] = total;
    __syncthreads();
    if (member != 0 || sum >= count)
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

#define RUN_ENTRY(kind, entry)                              \
    case kind:                                              \
        entry(&job, &step, (real *)job.state, row, column); \
        break

template <typename real>
__global__ void map_kernel(const __grid_constant__ quantum_job job,
                           const __grid_constant__ quantum_step step) {
    int64_t row = thread_number() / step.columns, column = thread_number() % step.columns;
    if (row < step.rows)
        switch (step.kind) { QUANTUM_ENTRIES(RUN_ENTRY); }
}

ik_status map(const ik_queue *queue, const quantum_job *job, const quantum_step *step) {
    return ik_cuda_launch(queue, "running a circuit", FOR_DTYPE(job, map_kernel),
                          blocks_for(step->rows * step->columns), BLOCK, 0, *job, *step);
}

} // namespace

const quantum_kernels *quantum_gpu_kernels(void) {
    static const quantum_kernels kernels = {
        upload,
        tile_bytes,
        prepare,
        quantum_cuda_apply,
        quantum_cuda_undo,
        chain,
        quantum_cuda_expect,
        quantum_cuda_seed,
        fold,
        map,
    };
    return &kernels;
}
