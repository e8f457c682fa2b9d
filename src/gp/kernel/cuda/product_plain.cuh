/* The kernel product on the ordinary units: for few points, and for what tensor cores cannot take.
 *
 * Floor per pair: 3 d + columns operations, and 25 more in float64.
 * Summation order: one FMA per point, ascending, within a segment (float32 restarts at each block
 * of 64 and adds the blocks).
 */
#ifndef IK_GP_KERNEL_CUDA_PRODUCT_PLAIN_CUH
#define IK_GP_KERNEL_CUDA_PRODUCT_PLAIN_CUH

#include "gp/kernel/cuda/tile.cuh"

namespace {

/* v as [point][width], padded with zeros. */
template <typename T>
__global__ void pack_columns(ik_view v, int width, int64_t count, T *to, int64_t *bad_index,
                             int64_t first_index) {
    int64_t index = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    int64_t point = index / width, column = index % width;
    if (index < count)
        to[index] =
            point < v.rows && column < v.columns
                ? finite_or_nan(element<T>(v, point, column), bad_index, first_index + point)
                : 0;
}

/* Writes partial[segment][row][WIDTH] for `row_blocks` blocks of rows. */
template <typename T, int WIDTH>
__global__ void __launch_bounds__(TILE_THREADS, 3)
    product_plain(Pairs<T> pairs, int64_t row_blocks, const T *v, Segments segments, T *partial) {
    constexpr bool RESTARTS = sizeof(T) == sizeof(float);
    int64_t row = thread_row();
    if (row >= row_blocks * BLOCK || pairs.frame.expands())
        return;
    T sums[THREAD_ROWS * WIDTH] = {}, totals[THREAD_ROWS * WIDTH] = {};
    for (int64_t point = segments.begin() * BLOCK, end = segments.end() * BLOCK; point < end;) {
        Tile<T> t;
        tile_values<false>(pairs, row, point, t);
#pragma unroll
        for (int j = 0; j < TILE_POINTS; j++) {
            auto values = load_run<WIDTH>(v + (point + j) * WIDTH);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS * WIDTH; i++)
                sums[i] = fma(t[i / WIDTH][j], values.at[i % WIDTH], sums[i]);
        }
        point += TILE_POINTS;
        if (RESTARTS && point % BLOCK == 0) {
#pragma unroll
            for (int i = 0; i < THREAD_ROWS * WIDTH; i++) {
                totals[i] += sums[i];
                sums[i] = 0;
            }
        }
    }
#pragma unroll
    for (int i = 0; i < THREAD_ROWS * WIDTH; i++)
        partial[(blockIdx.y * row_blocks * BLOCK + row) * WIDTH + i] =
            RESTARTS ? totals[i] : sums[i];
}

/* With this few points, packing them would cost more launches than it saves work. */
constexpr int FEW_COORDINATES = 1024, FEW_COLUMNS = 4;

inline bool has_few_points(const ik_gp_job *job) {
    return job->x2.rows <= BLOCK && ik_max(job->x2.rows, 1) * job->x2.columns <= FEW_COORDINATES;
}

/* The whole product in one launch, straight from the caller's arrays. A thread takes a row. */
template <typename T> __global__ void product_of_few(ik_gp_job job, int64_t *bad_index) {
    __shared__ T scales[FEW_COORDINATES], points[FEW_COORDINATES];
    const int n = (int)job.x2.rows, dims = (int)job.x2.columns;
    const int64_t m = job.x1.rows, row = (int64_t)blockIdx.x * TILE_THREADS + threadIdx.x;
    for (int k = threadIdx.x; k < dims; k += TILE_THREADS)
        scales[k] = (T)(ik_gp_distance_scale(job.kind) / element<T>(job.lengthscale, 0, k));
    for (int i = threadIdx.x; i < n * dims; i += TILE_THREADS)
        points[i] = finite_or_nan(element<T>(job.x2, i / dims, i % dims), bad_index, m + i / dims);
    for (int64_t i = threadIdx.x; blockIdx.x == 0 && i < n * job.v.columns; i += TILE_THREADS)
        finite_or_nan(element<T>(job.v, i % n, i / n), bad_index, m + n + i % n);
    __syncthreads();
    if (row >= m)
        return;
    for (int k = 0; k < dims; k++)
        finite_or_nan(element<T>(job.x1, row, k), bad_index, row);

    T values[BLOCK];
    for (int first = 0; first < n; first += TILE_POINTS) {
        T t[TILE_POINTS] = {};
        for (int k = 0; k < dims; k++) {
            T own = finite_or_nan(element<T>(job.x1, row, k), nullptr, 0);
#pragma unroll
            for (int j = 0; j < TILE_POINTS; j++) {
                T difference = (own - points[min(first + j, n - 1) * dims + k]) * scales[k];
                t[j] = fma(difference, difference, t[j]);
            }
        }
        map_distances<false, TILE_POINTS>(job.kind, t);
#pragma unroll
        for (int j = 0; j < TILE_POINTS; j++)
            values[first + j] = t[j];
    }
    for (int64_t first = 0; first < job.v.columns; first += FEW_COLUMNS) {
        T sums[FEW_COLUMNS] = {};
        int columns = (int)ik_min(FEW_COLUMNS, job.v.columns - first);
        for (int j = 0; j < n; j++)
#pragma unroll
            for (int c = 0; c < FEW_COLUMNS; c++)
                if (c < columns)
                    sums[c] =
                        fma(values[j], finite_or_nan(element<T>(job.v, j, first + c), nullptr, 0),
                            sums[c]);
#pragma unroll
        for (int c = 0; c < FEW_COLUMNS; c++)
            if (c < columns)
                element<T>(job.out, row, first + c) = (T)(job.outputscale * sums[c]);
    }
}

} // namespace

#endif
