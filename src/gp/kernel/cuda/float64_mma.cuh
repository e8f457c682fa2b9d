/* Kernel values in float64 from tensor cores, for a compact set of points, from sm_80 on.
 *
 * Squared distances are the products of rows (a, |a|^2, 1) with points (-2 b, 1, |b|^2).
 * Floor per pair: d + 2 + columns FMAs on the tensor cores, and 16 at half their rate.
 * Summation order: points ascend in fixed steps within a segment. A row's place changes nothing.
 */
#ifndef IK_GP_KERNEL_CUDA_FLOAT64_MMA_CUH
#define IK_GP_KERNEL_CUDA_FLOAT64_MMA_CUH

#include "gp/kernel/cuda/tile.cuh"

namespace {

/* A warp takes 32 rows by 16 points at a time. Lane 4 g + t holds rows g + 8 (0..3), and points
 * 2 t and 2 t + 1 of each 8. */
constexpr int WIDE_THREADS = 128, STRIP = 16, DEPTH = 4, TILE_COLUMNS = 8;
constexpr int POWERS = 256; /* of 2^(-1 / 256) */
constexpr double FAR_ROW_64 = 1300 * 1300;

/* A factor of a product over `steps` times 4 slots, as [strip][step][lane] of rows g and g + 8. */
struct Factor {
    double2 *data;
    int steps;

    __device__ double &at(int64_t row, int64_t slot) const {
        double2 *lane =
            data + (row / STRIP * steps + slot / DEPTH) * WARP + row % 8 * DEPTH + slot % DEPTH;
        return ((double *)lane)[row % STRIP / 8];
    }

    __device__ const double2 *lane_of(int64_t row) const {
        return data + row / STRIP * steps * WARP + threadIdx.x % WARP;
    }
};

inline Factor lay_out_factor(ik_arena &arena, int64_t rows, int64_t slots) {
    int64_t steps = ik_ceil_div(slots, DEPTH);
    return {IK_TAKE(&arena, double2, ik_round_up(rows, BLOCK) * steps * DEPTH / 2), (int)steps};
}

struct ExpandedPairs {
    Factor rows, points;

    ExpandedPairs(ik_arena &arena, const ik_gp_job *job, bool wanted)
        : rows(lay_out_factor(arena, job->x1.rows, wanted ? job->x1.columns + 2 : 0)),
          points(lay_out_factor(arena, job->x2.rows, wanted ? job->x2.columns + 2 : 0)) {}
};

__global__ void expand_points(ik_view x, Frame<double> frame, bool rows, Factor to) {
    int64_t row = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    if (row >= ik_round_up(x.rows, BLOCK) || !frame.expands())
        return;
    Expanded<double> seen(frame, x, row, FAR_ROW_64);
    for (int64_t k = 0; k < to.steps * DEPTH; k++)
        to.at(row, k) = k < x.columns && seen.near ? frame.scaled(x, row, k) * (rows ? 1 : -2) : 0;
    to.at(row, x.columns + !rows) = seen.norm;
    to.at(row, x.columns + rows) = 1;
}

inline ik_status expand_both(const ik_queue *queue, const ik_gp_job *job, Frame<double> frame,
                             ExpandedPairs to) {
    IK_TRY(ik_cuda_launch(queue, "expanding points", expand_points,
                          ik_ceil_div(job->x1.rows, PACK_THREADS), PACK_THREADS, 0, job->x1, frame,
                          true, to.rows));
    return ik_cuda_launch(queue, "expanding points", expand_points,
                          ik_ceil_div(job->x2.rows, PACK_THREADS), PACK_THREADS, 0, job->x2, frame,
                          false, to.points);
}

/* Right-hand sides as [8 points][tile][lane] of points 2 t and 2 t + 1 in column g. */
struct Sides {
    double2 *data;
    int tiles;
};

/* Fills them with value(point, column), padded with zeros. */
template <typename Value>
__device__ __forceinline__ void fill_sides(Sides to, int64_t points, Value value) {
    int64_t index = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    int64_t point = index / WARP / to.tiles * 8 + index % 4 * 2;
    int column = (int)(index / WARP % to.tiles * TILE_COLUMNS + index % WARP / 4);
    if (point < ik_round_up(points, BLOCK))
        to.data[index] = {point < points ? value(point, column) : 0,
                          point + 1 < points ? value(point + 1, column) : 0};
}

inline int64_t sides_count(int64_t points, int tiles) {
    return ik_round_up(points, BLOCK) / 8 * tiles * WARP;
}

#if __CUDA_ARCH__ >= 800

/* [half of the rows][tile] of mma's accumulators. */
template <int TILES> using Accumulators = double[2][TILES][4];

__device__ __forceinline__ void inner_products(const double2 *rows, const double2 *points,
                                               int steps, Accumulators<2> &t) {
    auto add = [&](int step) {
        double2 b = points[step * WARP];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            double2 a = rows[(half * steps + step) * WARP];
            mma(t[half][0], a.x, a.y, b.x);
            mma(t[half][1], a.x, a.y, b.y);
        }
    };
#pragma unroll
    for (int i = 0; i < 16; i++)
        (&t[0][0][0])[i] = 0;
    add(0);
#pragma unroll 2
    for (int step = 1; step < steps; step++)
        add(step);
}

/* Every thread of the block must call it. */
__device__ __forceinline__ const double *table_of_powers() {
    __shared__ double powers[POWERS];
#pragma unroll 1
    for (int i = threadIdx.x; i < POWERS; i += WIDE_THREADS)
        powers[i] = decay((double)i / POWERS);
    __syncthreads();
    return powers;
}

/* 2^-u for 0 <= u < 2^23. Integer steps are free beside the float64 units. */
__device__ __forceinline__ double decay_by_table(double u, const double *powers) {
    constexpr double rounder = (double)(3LL << 51) / POWERS, c = IK_LN2;
    double shifted = u + rounder, f = (shifted - rounder) - u;
    int whole = min(__double2loint(shifted), 1023 * POWERS);
    double power = powers[whole % (unsigned)POWERS];
    power =
        __hiloint2double(__double2hiint(power) - ((whole & -POWERS) << 12), __double2loint(power));
    return power *
           fma(fma(fma(fma(f, c * c * c * c / 24, c * c * c / 6), f, c * c / 2), f, c), f, 1.0);
}

/* The root of |t|, by one step of third order. */
__device__ __forceinline__ double quick_root(double t) {
    constexpr int TINY = 0x01000000;
    t = __hiloint2double(max(__double2hiint(t) & 0x7fffffff, TINY), __double2loint(t));
    double estimate;
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(t));
    double u = t * estimate, error = fma(-u, estimate, 1.0);
    return fma(u * error, fma(error, 0.375, 0.5), u);
}

/* Turns squared distances into kernel values or slopes, without the outputscale. */
template <bool SLOPE>
__device__ __forceinline__ void map_expanded(ik_gp_kind kind, const Formula &formula,
                                             const double *powers, Accumulators<2> &tile) {
    double *t = &tile[0][0][0];
    if (kind == IK_GP_RBF) {
#pragma unroll
        for (int i = 0; i < 16; i++)
            t[i] = decay_by_table(fabs(t[i]), powers) * (SLOPE ? formula.constant : 1);
        return;
    }
#pragma unroll
    for (int i = 0; i < 16; i++) {
        double u = quick_root(t[i]);
        double linear = SLOPE ? formula.linear : fma(u, formula.quadratic, formula.linear);
        t[i] = decay_by_table(u, powers) * fma(linear, u, formula.constant);
    }
}

/* sums += t times the sides of the strip at `point`. */
template <int TILES>
__device__ __forceinline__ void add_sides(const Accumulators<2> &t, Sides sides, int64_t point,
                                          Accumulators<TILES> &sums) {
    const double2 *lane = sides.data + point / 8 * sides.tiles * WARP + threadIdx.x % WARP;
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        if (tile && tile >= sides.tiles)
            break;
#pragma unroll
        for (int eight = 0; eight < 2; eight++) {
            double2 b = lane[(eight * sides.tiles + tile) * WARP];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const double *values = t[i % 2][eight] + i / 2;
                mma(sums[i % 2][tile], values[0], values[2], i / 2 ? b.y : b.x);
            }
        }
    }
}

__device__ __forceinline__ int64_t warp_row() {
    return (int64_t)blockIdx.x * WIDE_THREADS + threadIdx.x / WARP * WARP;
}

#endif

} // namespace

#endif
