/* The float32 kernel product with one column, for few coordinates. Rows stay in registers and
 * points are broadcast from L1, so there is no barrier.
 *
 * Floor per pair: a root and a power, of which a multiprocessor makes 16 a cycle.
 * Summation order: one FMA per point, ascending, within a block of 64; then the blocks of a
 * segment.
 */
#ifndef IK_GP_KERNEL_CUDA_PRODUCT_VECTOR_CUH
#define IK_GP_KERNEL_CUDA_PRODUCT_VECTOR_CUH

#include "gp/kernel/cuda/tile.cuh"

namespace {

/* With more coordinates, tensor cores are faster. */
constexpr int VECTOR_MOST_DIMS = 3, VECTOR_ROWS = 2;

template <int DIMS, ik_gp_kind KIND, bool WIDE>
__device__ __forceinline__ Run<float, VECTOR_ROWS>
sum_segment(const Pairs<float> &pairs, int64_t row, const float *v, Segments segments) {
    Run<float, VECTOR_ROWS> own[DIMS], totals = {};
    float scales[DIMS];
#pragma unroll
    for (int k = 0; k < DIMS; k++) {
        own[k] = load_run<VECTOR_ROWS>(packed_at(pairs.rows, DIMS, row) + k * BLOCK);
        scales[k] = WIDE ? pairs.frame.scales[k] : 1;
    }
    const float *points = pairs.points + segments.begin() * BLOCK * DIMS;
    v += segments.begin() * BLOCK;
    for (int left = (int)(segments.end() - segments.begin()); left; left--) {
        float sums[VECTOR_ROWS] = {};
#pragma unroll 1
        for (int first = 0; first < BLOCK; first += TILE_POINTS) {
            Run<float, TILE_POINTS> other[DIMS], values = load_run<TILE_POINTS>(v + first);
#pragma unroll
            for (int k = 0; k < DIMS; k++)
                other[k] = load_run<TILE_POINTS>(points + k * BLOCK + first);
#pragma unroll
            for (int i = 0; i < TILE_POINTS * VECTOR_ROWS; i++) {
                int j = i / VECTOR_ROWS, r = i % VECTOR_ROWS;
                float t = 0;
#pragma unroll
                for (int k = 0; k < DIMS; k++) {
                    float difference = (own[k].at[r] - other[k].at[j]) * scales[k];
                    t = k ? fmaf(difference, difference, t) : difference * difference;
                }
                /* Where the ordinary units have slots to spare, they take some of the powers. */
                bool by_series = KIND != IK_GP_RBF && !WIDE && j % 4 == 0;
                float value = kernel_value<KIND>(WIDE ? capped(t) : t, by_series);
                sums[r] = fmaf(value, values.at[j], sums[r]);
            }
        }
#pragma unroll
        for (int r = 0; r < VECTOR_ROWS; r++)
            totals.at[r] += sums[r];
        points += BLOCK * DIMS;
        v += BLOCK;
    }
    return totals;
}

/* Writes partial[segment][row] for `row_blocks` blocks of rows. */
template <int DIMS, ik_gp_kind KIND>
__global__ void __launch_bounds__(TILE_THREADS, 8)
    product_vector(Pairs<float> pairs, int64_t row_blocks, const float *v, Segments segments,
                   float *partial) {
    int64_t row = ((int64_t)blockIdx.x * TILE_THREADS + threadIdx.x) * VECTOR_ROWS;
    if (row < row_blocks * BLOCK)
        *(Run<float, VECTOR_ROWS> *)(partial + blockIdx.y * row_blocks * BLOCK + row) =
            *pairs.frame.wide ? sum_segment<DIMS, KIND, true>(pairs, row, v, segments)
                              : sum_segment<DIMS, KIND, false>(pairs, row, v, segments);
}

template <int DIMS = VECTOR_MOST_DIMS> auto vector_kernel(int64_t dims, ik_gp_kind kind) {
    if constexpr (DIMS > 1)
        if (dims < DIMS)
            return vector_kernel<DIMS - 1>(dims, kind);
    return kind == IK_GP_RBF        ? product_vector<DIMS, IK_GP_RBF>
           : kind == IK_GP_MATERN12 ? product_vector<DIMS, IK_GP_MATERN12>
           : kind == IK_GP_MATERN32 ? product_vector<DIMS, IK_GP_MATERN32>
                                    : product_vector<DIMS, IK_GP_MATERN52>;
}

} // namespace

#endif
