/* What the CUDA kernels share: their launches, and reading vectors at any stride. */
#ifndef IK_MVN_CUDA_COMMON_CUH
#define IK_MVN_CUDA_COMMON_CUH

#include "mvn/elementwise.h"
#include "primitives/cuda/warp.cuh"
#include "runtime/cuda/launch.cuh"

/* The largest d whose factor a thread holds in registers. */
constexpr int mvn_register_limit(int dtype) {
    return dtype == IK_FLOAT32 ? 16 : 8;
}

/* How many factors each row is solved against: the last outer axis, if the value only repeats along
 * it. */
inline int64_t mvn_states_of(const mvn_solve &job) {
    int last = job.batch.axes - 1;
    return last >= 0 && job.value.stride[last] == 0 ? job.batch.length[last] : 1;
}

ik_status mvn_solve_in_registers(const ik_queue *queue, const mvn_solve *job);
ik_status mvn_solve_states(const ik_queue *queue, const mvn_solve *job);
ik_status mvn_solve_in_tiles(const ik_queue *queue, const mvn_solve *job);
ik_status mvn_gradient_in_tiles(const ik_queue *queue, const mvn_solve *job);
ik_status mvn_solve_by_warps(const ik_queue *queue, const mvn_solve *job);
ik_status mvn_cuda_pack(const ik_queue *queue, const mvn_pack *job);
ik_status mvn_cuda_sum(const ik_queue *queue, const mvn_sum *job);
ik_status mvn_cuda_fold(const ik_queue *queue, const mvn_fold *job);
ik_status mvn_cuda_cholesky(const ik_queue *queue, const mvn_cholesky *job);
ik_status mvn_cholesky_in_panels(const ik_queue *queue, const mvn_cholesky *job);
ik_status mvn_cuda_map(const ik_queue *queue, const mvn_map *job);
ik_status mvn_cuda_log_softmax(const ik_queue *queue, const mvn_logits *job);
ik_status mvn_cuda_log_softmax_backward(const ik_queue *queue, const mvn_logits *job);
ik_status mvn_cuda_responsibilities(const ik_queue *queue, const mvn_responsibilities *job);

/* Launches enough blocks for `units` of work, of which a block takes `per_block`. */
template <typename Kernel, typename... Arguments>
ik_status launch_over(const ik_queue *queue, const char *doing, Kernel kernel, int64_t units,
                      int64_t per_block, dim3 block, size_t shared_bytes, Arguments... arguments) {
    int64_t blocks = ik_ceil_div(units, per_block);
    if (blocks > INT32_MAX)
        return IK_FAIL(IK_ERR_SHAPE, "the batch is too large for one launch while %s", doing);
    return ik_cuda_launch(queue, doing, kernel, dim3((unsigned)blocks), block, shared_bytes,
                          arguments...);
}

/* The least power of two that is at least `count`, up to `limit`. */
inline int group_size(int64_t count, int limit) {
    int size = 1;
    while (size < count && size < limit)
        size *= 2;
    return size;
}

template <typename T> __device__ __forceinline__ T *past(T *pointer, int64_t bytes) {
    return (T *)((const char *)pointer + bytes);
}

__device__ inline void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <typename T>
__device__ T *item_at(const mvn_batch &batch, const mvn_view &view, int64_t outer, int64_t row) {
    return (T *)view.item.data + mvn_offset(&batch, &view, outer, row);
}

/* ---- Vectors ---- */

/* The entries of one 16-byte access. */
template <typename T> struct alignas(16) packet {
    static constexpr int SIZE = 16 / sizeof(T);
    T entry[SIZE];
};

/* How the entries of a view's vectors can be reached. */
enum access : char { BY_ENTRY, BY_PACKET, BY_PACKET_REVERSED };

/* For vectors of d entries along j. `step` is any further offset that the kernel adds. */
template <typename T> access access_of(const mvn_view &view, int d, int64_t step = 0) {
    constexpr int SIZE = packet<T>::SIZE;
    int64_t all = d | view.row | step;
    for (int64_t stride : view.stride)
        all |= stride;
    all |= (int64_t)((uintptr_t)view.item.data / sizeof(T)) + view.start +
           (view.item.column_stride == -1);
    if (all % SIZE != 0 || (view.item.column_stride != 1 && view.item.column_stride != -1))
        return BY_ENTRY;
    return view.item.column_stride == 1 ? BY_PACKET : BY_PACKET_REVERSED;
}

/* The first `count` entries from memory, and zeros after them. */
template <typename T, int N>
__device__ __forceinline__ void load_entries(T (&to)[N], const T *from, int64_t stride, int count,
                                             access mode) {
    constexpr int SIZE = packet<T>::SIZE;
    if (N % SIZE == 0 && mode == BY_PACKET) {
#pragma unroll
        for (int first = 0; first + SIZE <= N; first += SIZE) {
            packet<T> loaded = first < count ? *(const packet<T> *)(from + first) : packet<T>{};
#pragma unroll
            for (int e = 0; e < SIZE; e++)
                to[first + e] = loaded.entry[e];
        }
    } else if (N % SIZE == 0 && mode == BY_PACKET_REVERSED) {
#pragma unroll
        for (int first = 0; first + SIZE <= N; first += SIZE) {
            packet<T> loaded =
                first < count ? *(const packet<T> *)(from - first - (SIZE - 1)) : packet<T>{};
#pragma unroll
            for (int e = 0; e < SIZE; e++)
                to[first + e] = loaded.entry[SIZE - 1 - e];
        }
    } else {
#pragma unroll
        for (int e = 0; e < N; e++, from += stride)
            to[e] = e < count ? *from : 0;
    }
}

template <typename T, int N>
__device__ __forceinline__ void store_entries(T *to, int64_t stride, int count, access mode,
                                              const T (&from)[N], T scale) {
    constexpr int SIZE = packet<T>::SIZE;
    if (N % SIZE == 0 && mode != BY_ENTRY) {
        bool forward = mode == BY_PACKET;
#pragma unroll
        for (int first = 0; first + SIZE <= N; first += SIZE) {
            packet<T> stored;
#pragma unroll
            for (int e = 0; e < SIZE; e++)
                stored.entry[e] = (forward ? from[first + e] : from[first + SIZE - 1 - e]) * scale;
            if (first < count)
                *(packet<T> *)(forward ? to + first : to - first - (SIZE - 1)) = stored;
        }
    } else {
#pragma unroll
        for (int e = 0; e < N; e++, to += stride)
            if (e < count)
                *to = from[e] * scale;
    }
}

/* ---- Parts of the recurrence ---- */

/* NaN if x cannot be on a factor's diagonal. */
template <typename T> __device__ T checked_diagonal(T x) {
    constexpr T LEAST = sizeof(T) == 4 ? FLT_MIN : DBL_MIN;
    return x >= LEAST && isfinite(x) ? x : (T)NAN;
}

template <typename T> __device__ T normaliser_of(T logs, int d) {
    return fma((T)d, (T)-MVN_HALF_LOG_TWO_PI, -logs);
}

/* The sum of log L_ii in the recurrence's order, by a whole warp. */
template <typename T> __device__ T sum_logs_by_warp(const T *factor, int64_t step, int d) {
    int lane = threadIdx.x % WARP;
    T total = 0, run = 0;
    for (int first = 0; first < d; first += WARP) {
        T own = first + lane < d ? log(checked_diagonal(factor[(first + lane) * step])) : 0;
#pragma unroll
        for (int k = 0; k < WARP; k++) {
            run += __shfl_sync(ALL_LANES, own, k);
            if (k % 4 == 3 && mvn_ends_run(first + k, d)) {
                total += run;
                run = 0;
            }
        }
    }
    return total;
}

template <typename T> __device__ T scale_of(const mvn_solve &job, int64_t outer, int64_t row) {
    T scale = (T)job.scale;
    return job.weight.item.data ? scale * *item_at<T>(job.batch, job.weight, outer, row) : scale;
}

__device__ inline void report_item(const mvn_solve &job, int64_t outer, int64_t row,
                                   int64_t *bad_index) {
    if (job.reports)
        ik_cuda_report_bad_index(bad_index, mvn_offset(&job.batch, &job.index, outer, row));
}

/* mvn_extreme_density, out of line. It reports the item if that is NaN. */
static __device__ __noinline__ float resolve_non_finite(const mvn_solve &job, int64_t outer,
                                                        int64_t row, int64_t component,
                                                        int64_t *bad_index) {
    float density = (float)mvn_extreme_density(&job, outer, row, component);
    if (isnan(density))
        report_item(job, outer, row, bad_index);
    return density;
}

/* Resolves a thread's stored densities that are not finite. This runs after its main loop, so that
 * the rare call costs that loop no registers. */
template <typename T>
__device__ __forceinline__ void resolve_rows(const mvn_solve &job, int64_t outer, int64_t first,
                                             int64_t end, int64_t step, int64_t *bad_index) {
    for (int64_t row = first; row < end; row += step) {
        T *density = item_at<T>(job.batch, job.density, outer, row);
        if (!isfinite(*density))
            *density = resolve_non_finite(job, outer, row, 0, bad_index);
    }
}

#endif
