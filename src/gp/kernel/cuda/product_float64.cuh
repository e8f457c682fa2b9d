/* The float64 kernel product on tensor cores. */
#ifndef IK_GP_KERNEL_CUDA_PRODUCT_FLOAT64_CUH
#define IK_GP_KERNEL_CUDA_PRODUCT_FLOAT64_CUH

#include "gp/kernel/cuda/float64_mma.cuh"

namespace {

__global__ void pack_sides(ik_view v, Sides to) {
    fill_sides(to, v.rows, [&](int64_t point, int column) {
        double value = column < v.columns ? element<double>(v, point, column) : 0;
        return isfinite(value) ? value : NAN;
    });
}

/* Writes partial[segment][row][width] for `rows` rows. */
__global__ void __launch_bounds__(WIDE_THREADS, 4)
    product_float64(Pairs<double> pairs, ExpandedPairs expanded, int64_t rows, Sides sides,
                    Segments segments, int width, double *partial) {
#if __CUDA_ARCH__ >= 800
    if (!pairs.frame.expands())
        return;
    const double *powers = table_of_powers();
    int64_t row = warp_row();
    if (row >= rows)
        return;
    Formula formula(pairs.kind, false);
    Accumulators<2> sums = {}, t;
    const double2 *own = expanded.rows.lane_of(row);
    for (int64_t point = segments.begin() * BLOCK, end = segments.end() * BLOCK; point < end;
         point += STRIP) {
        inner_products(own, expanded.points.lane_of(point), expanded.rows.steps, t);
        map_expanded<false>(pairs.kind, formula, powers, t);
        add_sides(t, sides, point, sums);
    }
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < 16; i++) {
        int column = i / 4 % 2 * TILE_COLUMNS + lane % 4 * 2 + i % 2;
        int64_t at = row + i / 8 * STRIP + i / 2 % 2 * 8 + lane / 4;
        if (column < width)
            partial[(blockIdx.y * rows + at) * width + column] = (&sums[0][0][0])[i];
    }
#endif
}

} // namespace

#endif
