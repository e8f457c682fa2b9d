/* The derivative pass on tensor cores, for weights u v^T. With g a pair's weighted slope, the sum
 * of g (a - b)^2 follows from the product of g with the columns 1, b and b^2. */
#ifndef IK_GP_KERNEL_CUDA_MOMENTS_CUH
#define IK_GP_KERNEL_CUDA_MOMENTS_CUH

#include "gp/kernel/cuda/float64_mma.cuh"

namespace {

/* Columns 0 and 1 are ones, and each later pair is a centred coordinate and its square. */
constexpr int MOMENT_TILES = 4, PASS_DIMS = MOMENT_TILES * TILE_COLUMNS / 2 - 1;

__global__ void pack_factor(ik_view from, Factor to) {
    int64_t row = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    for (int64_t k = 0; row < ik_round_up(from.rows, BLOCK) && k < to.steps * DEPTH; k++)
        to.at(row, k) = row < from.rows && k < from.columns ? element<double>(from, row, k) : 0;
}

__global__ void pack_moments(ik_view x2, const double *centre, int64_t first, Sides to) {
    fill_sides(to, x2.rows, [&](int64_t point, int column) {
        int64_t k = first + column / 2 - 1;
        double value = k < first || k >= x2.columns ? 1 : element<double>(x2, point, k) - centre[k];
        return column % 2 ? value * value : value;
    });
}

struct Moments {
    ExpandedPairs pairs;
    Factor u, v;
    Sides sides;
    int64_t first; /* coordinate of this pass */
};

/* Writes partial[segment][coordinate][row] for up to PASS_DIMS coordinates. */
template <int TILES>
__global__ void __launch_bounds__(WIDE_THREADS, 3)
    sum_moments(Pairs<double> pairs, ik_view x1, Moments moments, Segments segments,
                double *partial) {
#if __CUDA_ARCH__ >= 800
    if (!pairs.frame.expands())
        return;
    const double *powers = table_of_powers();
    int64_t row = warp_row(), padded_rows = ik_round_up(x1.rows, BLOCK);
    if (row >= padded_rows)
        return;
    Formula formula(pairs.kind, true);
    /* Equal points count as far apart, and so add exactly nothing: in a sparse set, their rounding
     * would be all there is. */
    const int coincident = __double2hiint(0x1p-48 * *pairs.frame.reach),
              far = __double2hiint(FAR_ROW_64);
    Accumulators<TILES> sums = {};
    const double2 *own = moments.pairs.rows.lane_of(row), *u = moments.u.lane_of(row);
    for (int64_t point = segments.begin() * BLOCK, end = segments.end() * BLOCK; point < end;
         point += STRIP) {
        Accumulators<2> t, weights;
        inner_products(own, moments.pairs.points.lane_of(point), moments.pairs.rows.steps, t);
#pragma unroll
        for (int i = 0; i < 16; i++) {
            double &square = (&t[0][0][0])[i];
            int upper = __double2hiint(square);
            square = __hiloint2double(upper > coincident ? upper : far, __double2loint(square));
        }
        map_expanded<true>(pairs.kind, formula, powers, t);
        inner_products(u, moments.v.lane_of(point), moments.u.steps, weights);
#pragma unroll
        for (int i = 0; i < 16; i++)
            (&t[0][0][0])[i] *= (&weights[0][0][0])[i];
        add_sides(t, moments.sides, point, sums);
    }
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int r = 0; r < 4; r++) {
        int64_t at = row + 8 * r + lane / 4;
        double total = __shfl_sync(~0U, sums[r / 2][0][r % 2 * 2], lane / 4 * 4);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            int64_t k = moments.first + tile * 4 + lane % 4 - 1;
            if (k < moments.first || k >= pairs.dims || at >= x1.rows)
                continue;
            const double *pair = &sums[r / 2][tile][r % 2 * 2];
            double a = element<double>(x1, at, k) - pairs.frame.centre[k];
            partial[(blockIdx.y * pairs.dims + k) * padded_rows + at] =
                fma(a, fma(a, total, -2 * pair[0]), pair[1]);
        }
    }
#endif
}

int moment_tiles(int64_t dims) {
    return (int)ik_ceil_div(2 * (ik_min(dims, PASS_DIMS) + 1), TILE_COLUMNS);
}

ik_status run_moments(const ik_queue *queue, const ik_gp_job *job, const Pairs<double> &pairs,
                      Moments moments, Segments segments, double *partial) {
    IK_TRY(expand_both(queue, job, pairs.frame, moments.pairs));
    IK_TRY(ik_cuda_launch(queue, "packing weights", pack_factor,
                          ik_ceil_div(job->u.rows, PACK_THREADS), PACK_THREADS, 0, job->u,
                          moments.u));
    IK_TRY(ik_cuda_launch(queue, "packing weights", pack_factor,
                          ik_ceil_div(job->v.rows, PACK_THREADS), PACK_THREADS, 0, job->v,
                          moments.v));
    dim3 grid(ik_ceil_div(job->x1.rows, WIDE_THREADS), segments.count);
    for (; moments.first < pairs.dims; moments.first += PASS_DIMS) {
        int tiles = moments.sides.tiles = moment_tiles(pairs.dims - moments.first);
        IK_TRY(ik_cuda_launch(queue, "packing moments", pack_moments,
                              ik_ceil_div(sides_count(job->x2.rows, tiles), PACK_THREADS),
                              PACK_THREADS, 0, job->x2, pairs.frame.centre, moments.first,
                              moments.sides));
        IK_TRY(ik_cuda_launch(queue, "summing derivatives",
                              tiles <= 3 ? sum_moments<3> : sum_moments<MOMENT_TILES>, grid,
                              WIDE_THREADS, 0, pairs, job->x1, moments, segments, partial));
    }
    return IK_OK;
}

} // namespace

#endif
