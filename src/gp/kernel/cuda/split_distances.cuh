/* float32 squared distances on tensor cores, for a compact set of points.
 *
 * Expanding |a - b|^2 in float32 would lose near pairs. So a coordinate is split as h + l, two
 * float16 values, with h on a grid of 11 bits across the whole set. |h|^2 + |h'|^2 - 2 h.h' is then
 * a sum of integers below 2^24, which is exact, and is already small where the pair is near. The
 * terms with l are 2^11 times smaller, and come after. What is lost is 2^-35 of the norms.
 *
 * Four more slots after the coordinates bring in the norms, each in two halves:
 *   rows    high  h     1   1   0  0      low  l     0    0    r   r
 *   points  high  -2h'  n'  n'  1  1      low  -2l'  r'   r'   0   0
 * where n is |h|^2, and r the rest of the squared norm. A row's n starts its accumulator.
 */
#ifndef IK_GP_KERNEL_CUDA_SPLIT_DISTANCES_CUH
#define IK_GP_KERNEL_CUDA_SPLIT_DISTANCES_CUH

#include "gp/kernel/cuda/points.cuh"

#include <cuda_fp16.h>

namespace {

/* A warp takes 32 rows by 32 points at a time. Lane 4 g + t holds rows 4 g + (0..3) and points
 * 8 t + (0..7), of which 8 t + 2 s and 8 t + 2 s + 1 belong to the products' step s. */
constexpr int LANE_ROWS = 4, LANE_POINTS = 8, CHUNK = 32, STEPS = 4;

using LaneTile = float[LANE_ROWS][LANE_POINTS];

constexpr int GROUP = 16, NORM_SLOTS = 4;
constexpr double FAR_ROW = 512 * 512;

/* Fragments of mma.m16n8k16 as [chunk][group][high, low][2][lane], with 4 bytes to a slot. */
struct SplitPoints {
    uint4 *rows, *points;
    float *row_norms;
    int groups;
};

inline int64_t split_groups(int64_t dims) {
    return ik_ceil_div(dims + NORM_SLOTS, GROUP);
}

template <bool ROWS> __global__ void split_points(ik_view x, Frame<float> frame, SplitPoints to) {
    int64_t row = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    if (row >= ik_round_up(x.rows, BLOCK) || !frame.expands())
        return;
    int place = (int)(row % CHUNK);
    int which = ROWS ? place % 4 / 2 : place % 8 / 4;
    int quad = ROWS ? place / 4 : place / 8 * 2 + place % 2;
    auto put = [&](int slot, __half high, __half low) {
        int upper = slot % GROUP / 8, word = ROWS ? place % 2 + 2 * upper : (place & 2) + upper;
        uint4 *lane = (ROWS ? to.rows : to.points) +
                      ((row / CHUNK * to.groups + slot / GROUP) * 4 + which) * WARP + 4 * quad +
                      slot % 8 / 2;
        ((__half *)lane)[2 * word + slot % 2] = high;
        ((__half *)(lane + 2 * WARP))[2 * word + slot % 2] = low;
    };
    auto take = [](double &value) {
        __half part = __double2half(value);
        value -= __half2float(part);
        return part;
    };

    int exponent;
    frexpf(sqrtf(fmaxf(*frame.reach, 0.5F)), &exponent);
    double grid = ldexp(1.0, exponent - 11), coarse = 0, whole = 0;
    Expanded<float> seen(frame, x, row, FAR_ROW);
    const __half zero = 0.0F, one = 1.0F, factor = ROWS ? 1.0F : -2.0F;
    int dims = (int)x.columns;
    for (int k = 0; k < dims; k++) {
        double value = seen.near ? frame.scaled(x, row, k) : 0;
        __half high = __double2half(rint(value / grid) * grid);
        double h = __half2float(high);
        __half low = __double2half(value - h);
        double kept = h + __half2float(low);
        coarse = fma(h, h, coarse);
        whole = fma(kept, kept, whole);
        put(k, high * factor, low * factor);
    }
    if (ROWS) {
        to.row_norms[row] = (float)(seen.near ? coarse : seen.norm);
        whole -= (float)coarse;
    } else {
        whole -= coarse;
    }
    for (int i = 0; i < 2; i++) {
        put(dims + i, ROWS ? one : take(coarse), ROWS ? zero : take(whole));
        put(dims + 2 + i, ROWS ? zero : one, ROWS ? take(whole) : zero);
    }
    for (int slot = dims + NORM_SLOTS; slot < to.groups * GROUP; slot++)
        put(slot, zero, zero);
}

inline SplitPoints lay_out_split(ik_arena &arena, const ik_gp_job *job, int64_t groups) {
    int64_t rows = ik_round_up(job->x1.rows, BLOCK), points = ik_round_up(job->x2.rows, BLOCK);
    return {IK_TAKE(&arena, uint4, rows * groups * GROUP / 4),
            IK_TAKE(&arena, uint4, points * groups * GROUP / 4), IK_TAKE(&arena, float, rows),
            (int)groups};
}

inline ik_status split_both(const ik_queue *queue, const ik_gp_job *job, Frame<float> frame,
                            SplitPoints to) {
    IK_TRY(ik_cuda_launch(queue, "splitting points", split_points<true>,
                          ik_ceil_div(job->x1.rows, PACK_THREADS), PACK_THREADS, 0, job->x1, frame,
                          to));
    return ik_cuda_launch(queue, "splitting points", split_points<false>,
                          ik_ceil_div(job->x2.rows, PACK_THREADS), PACK_THREADS, 0, job->x2, frame,
                          to);
}

#if __CUDA_ARCH__ >= 800

/* t += a b^T for one group of slots. */
__device__ __forceinline__ void add_products(const uint4 (&a)[2], const uint4 (&b)[2],
                                             LaneTile &t) {
#pragma unroll
    for (int i = 0; i < 2 * STEPS; i++) {
        int half = i % 2, step = i / 2;
        float *upper = &t[2 * half][2 * step], *lower = &t[2 * half + 1][2 * step];
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
            "{%8,%9}, {%0,%1,%2,%3};"
            : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
            : "r"(a[half].x), "r"(a[half].y), "r"(a[half].z), "r"(a[half].w),
              "r"(step % 2 ? b[step / 2].z : b[step / 2].x),
              "r"(step % 2 ? b[step / 2].w : b[step / 2].y));
    }
}

struct Halves {
    uint4 high[2], low[2];

    __device__ __forceinline__ Halves(const uint4 *lane, int group)
        : high{lane[group * 4 * WARP], lane[(group * 4 + 1) * WARP]},
          low{lane[(group * 4 + 2) * WARP], lane[(group * 4 + 3) * WARP]} {}
};

__device__ __forceinline__ void add_low_terms(const Halves &a, const Halves &b, LaneTile &t) {
    add_products(a.high, b.low, t);
    add_products(a.low, b.high, t);
    add_products(a.low, b.low, t);
}

/* `rows` and `points` are this lane's place in a chunk, and `first` the rows' first group. The
 * result may be a little below 0. */
__device__ __forceinline__ void split_distances(const Halves &first, const uint4 *rows,
                                                const uint4 *points, int groups,
                                                const float (&norms)[LANE_ROWS], LaneTile &t) {
#pragma unroll
    for (int i = 0; i < LANE_ROWS * LANE_POINTS; i++)
        t[i / LANE_POINTS][i % LANE_POINTS] = norms[i / LANE_POINTS];
    Halves opposite(points, 0);
    add_products(first.high, opposite.high, t);
#pragma unroll 1
    for (int group = 1; group < groups; group++)
        add_products(Halves(rows, group).high, Halves(points, group).high, t);
#pragma unroll 1
    for (int group = 1; group < groups; group++)
        add_low_terms(Halves(rows, group), Halves(points, group), t);
    add_low_terms(first, opposite, t); /* last, so that it overlaps with what follows */
}

#endif

} // namespace

#endif
