/* Points on the GPU: packed as [block][coordinate][BLOCK], so that a warp's loads coalesce and a
 * block is one contiguous copy. The last block is padded with zeros. */
#ifndef IK_GP_KERNEL_CUDA_POINTS_CUH
#define IK_GP_KERNEL_CUDA_POINTS_CUH

#include "gp/kernel/cuda/operations.h"
#include "primitives/cuda/warp.cuh"
#include "runtime/cuda/launch.cuh"

namespace {

constexpr int BLOCK = 64, PACK_THREADS = 256, FRAME_THREADS = 1024;

template <typename T>
__device__ __forceinline__ T &element(ik_view view, int64_t row, int64_t column) {
    return ((T *)view.data)[ik_view_offset(view, row, column)];
}

/* How coordinates become distances. */
template <typename T> struct Frame {
    T *scales;
    double *centre;
    int *wide;    /* NULL where coordinates are always packed as they are */
    float *reach; /* x2's greatest squared norm, centred and scaled; NULL where none may expand */

    /* Whether tensor cores take the distances. Only the device knows, so both kernels are launched
     * and one returns at once. */
    __device__ bool expands() const { return reach && *reach <= ik_gp_compact_reach(sizeof(T)); }

    __device__ double scaled(ik_view x, int64_t row, int64_t k) const {
        return (element<T>(x, row, k) - centre[k]) * scales[k];
    }

    __device__ double squared_norm(ik_view x, int64_t row) const {
        double sum = 0;
        for (int64_t k = 0; k < x.columns; k++)
            sum = fma(scaled(x, row, k), scaled(x, row, k), sum);
        return sum;
    }
};

template <typename T> struct Pairs {
    const T *rows, *points;
    Frame<T> frame;
    int64_t dims;
    ik_gp_kind kind;
};

/* A block per coordinate. Minima and maxima are the same in any order. */
template <typename T> __global__ void find_frame(ik_gp_job job, Frame<T> frame) {
    __shared__ T lows[FRAME_THREADS], highs[FRAME_THREADS];
    int64_t k = blockIdx.x;
    T scale = (T)(ik_gp_distance_scale(job.kind) / element<T>(job.lengthscale, 0, k));
    if (threadIdx.x == 0)
        frame.scales[k] = scale;
    if (!frame.wide && !frame.reach)
        return;
    T low = INFINITY, high = -INFINITY;
#pragma unroll 8
    for (int64_t j = threadIdx.x; j < (job.assume_narrow ? 0 : job.x2.rows); j += FRAME_THREADS) {
        T value = element<T>(job.x2, j, k);
        low = fmin(low, value);
        high = fmax(high, value);
    }
    for (int half = FRAME_THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) {
            lows[threadIdx.x] = low;
            highs[threadIdx.x] = high;
        }
        __syncthreads();
        if (threadIdx.x < half) {
            low = fmin(low, lows[threadIdx.x + half]);
            high = fmax(high, highs[threadIdx.x + half]);
        }
    }
    if (threadIdx.x == 0) {
        frame.centre[k] = low <= high ? ((double)low + high) / 2 : 0;
        if (frame.wide && !(((double)high - low) / 2 * scale <= IK_GP_NARROW_RADIUS))
            atomicOr(frame.wide, 1);
        if (frame.reach && k == 0)
            *frame.reach = 0;
    }
}

/* Floats that are not negative order like their bits. */
template <typename T> __global__ void find_reach(ik_view x2, Frame<T> frame) {
    int64_t row = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    float norm = row < x2.rows ? (float)frame.squared_norm(x2, row) : 0;
    norm = isnan(norm) ? INFINITY : norm;
    for (int apart = WARP / 2; apart; apart /= 2)
        norm = fmaxf(norm, __shfl_xor_sync(~0U, norm, apart));
    if (threadIdx.x % WARP == 0)
        atomicMax((int *)frame.reach, __float_as_int(norm));
}

/* A row of x1 as an expansion sees it. Past `limit` the kernel is 0, so it only keeps a large norm,
 * and nothing can overflow. */
template <typename T> struct Expanded {
    double norm = 0;
    bool near = false;

    __device__ Expanded(const Frame<T> &frame, ik_view x, int64_t row, double limit) {
        if (row >= x.rows)
            return;
        norm = frame.squared_norm(x, row);
        near = norm <= limit;
        norm = near ? norm : limit;
        for (int64_t k = 0; !near && k < x.columns; k++)
            norm = isfinite(element<T>(x, row, k)) ? norm : NAN;
    }
};

template <typename T>
__device__ __forceinline__ T finite_or_nan(T value, int64_t *bad_index, int64_t index) {
    if (isfinite(value))
        return value;
    ik_cuda_report_bad_index(bad_index, index);
    return NAN;
}

template <typename T>
__global__ void pack_points(ik_view from, Frame<T> frame, T *to, int64_t *bad_index,
                            int64_t first_index) {
    int64_t index = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    int64_t k = index / BLOCK % from.columns;
    int64_t row = index / BLOCK / from.columns * BLOCK + index % BLOCK;
    if (row >= ik_round_up(from.rows, BLOCK))
        return;
    T value = 0;
    if (row < from.rows) {
        value = finite_or_nan(element<T>(from, row, k), bad_index, first_index + row);
        if (frame.wide && !*frame.wide) {
            double scaled = (value - frame.centre[k]) * frame.scales[k];
            value = (T)(fabs(scaled) > IK_GP_FAR_AWAY ? IK_GP_FAR_AWAY : scaled);
        }
    }
    to[index] = value;
}

inline int64_t packed_count(ik_view view) {
    return ik_round_up(view.rows, BLOCK) * view.columns;
}

template <typename T>
ik_status pack(const ik_queue *queue, ik_view from, Frame<T> frame, const T *to,
               int64_t first_index = 0) {
    return ik_cuda_launch(queue, "packing points", pack_points<T>,
                          ik_ceil_div(packed_count(from), PACK_THREADS), PACK_THREADS, 0, from,
                          frame, (T *)to, queue->bad_index, first_index);
}

template <typename T> Pairs<T> lay_out_pairs(ik_arena &arena, const ik_gp_job *job) {
    int64_t dims = job->x1.columns;
    Frame<T> frame = {IK_TAKE(&arena, T, dims), IK_TAKE(&arena, double, dims),
                      sizeof(T) == sizeof(float) ? IK_TAKE(&arena, int, 1) : nullptr, nullptr};
    return {IK_TAKE(&arena, T, packed_count(job->x1)), IK_TAKE(&arena, T, packed_count(job->x2)),
            frame, dims, job->kind};
}

template <typename T>
ik_status pack_pairs(const ik_queue *queue, const ik_gp_job *job, const Pairs<T> &pairs) {
    if (pairs.frame.wide)
        IK_TRY(ik_cuda_status(
            cudaMemsetAsync(pairs.frame.wide, 0, sizeof(int), (cudaStream_t)queue->stream),
            "clearing a flag"));
    IK_TRY(ik_cuda_launch(queue, "centring points", find_frame<T>, pairs.dims, FRAME_THREADS, 0,
                          *job, pairs.frame));
    if (pairs.frame.reach)
        IK_TRY(ik_cuda_launch(queue, "measuring points", find_reach<T>,
                              ik_ceil_div(job->x2.rows, PACK_THREADS), PACK_THREADS, 0, job->x2,
                              pairs.frame));
    IK_TRY(pack(queue, job->x1, pairs.frame, pairs.rows));
    return pack(queue, job->x2, pairs.frame, pairs.points, job->x1.rows);
}

/* Whether a kernel's code is for sm_80 or later, which a newer card running old PTX is not. */
template <typename Kernel> ik_status has_tensor_code(Kernel kernel, bool *found) {
    cudaFuncAttributes loaded;
    IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&loaded, kernel), "loading a kernel"));
    *found = loaded.ptxVersion >= 80;
    return IK_OK;
}

/* A long sum is cut into segments by its length alone, so few rows still fill several blocks. */
struct Segments {
    static constexpr int64_t MOST = 8, FEWEST_BLOCKS = 16;
    int64_t blocks, blocks_each, count;

    explicit Segments(int64_t points, int64_t most = MOST, int64_t fewest_blocks = FEWEST_BLOCKS)
        : blocks(ik_ceil_div(points, BLOCK)),
          blocks_each(ik_max(ik_ceil_div(blocks, most), fewest_blocks)),
          count(ik_ceil_div(blocks, blocks_each)) {}

    /* Sums by a stored matrix of weights need not ignore their batch, so few rows take more. */
    explicit Segments(const ik_gp_job *job, int64_t fewest_blocks = FEWEST_BLOCKS)
        : Segments(job->x2.rows,
                   job->w.data && !job->by_input
                       ? ik_max(MOST, ik_min((1 << 17) / (job->x1.rows + 1), 512))
                       : MOST,
                   fewest_blocks) {}

    __device__ int64_t begin() const { return blockIdx.y * blocks_each; }
    __device__ int64_t end() const { return ik_min(begin() + blocks_each, blocks); }
};

/* out = scale times the sum, in ascending order and in float64, of the segments' partial results,
 * which are `segment_stride` apart. With `column_scales`, also times the square of the column's. */
template <typename T>
__global__ void fold_segments(ik_view partial, int64_t segment_stride, int64_t segments,
                              double scale, const T *column_scales, ik_view out) {
    int64_t index = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    int64_t row = index / out.columns, column = index % out.columns;
    if (row >= out.rows)
        return;
    double sum = 0;
    for (int64_t segment = 0; segment < segments; segment++)
        sum += (&element<T>(partial, row, column))[segment * segment_stride];
    if (column_scales)
        sum = sum * column_scales[column] * column_scales[column];
    element<T>(out, row, column) = (T)(scale * sum);
}

template <typename T>
ik_status fold(const ik_queue *queue, ik_view partial, int64_t segment_stride, int64_t segments,
               double scale, const T *column_scales, ik_view out) {
    return ik_cuda_launch(queue, "adding segments", fold_segments<T>,
                          ik_ceil_div(out.rows * out.columns, PACK_THREADS), PACK_THREADS, 0,
                          partial, segment_stride, segments, scale, column_scales, out);
}

} // namespace

#endif
