/* Kernel values on the GPU's ordinary units. A warp owns a block of rows, two per thread, and walks
 * the points a few at a time through L1, so there is no barrier and no limit on the coordinates. */
#ifndef IK_GP_KERNEL_CUDA_TILE_CUH
#define IK_GP_KERNEL_CUDA_TILE_CUH

#include "gp/kernel/cuda/points.cuh"
#include "primitives/exp2_series.h"

namespace {

constexpr int THREAD_ROWS = 2, TILE_POINTS = 8, TILE_THREADS = 128;
constexpr int BLOCK_ROWS = TILE_THREADS * THREAD_ROWS;

/* N neighbours, loaded 16 bytes at a time. */
template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Run {
    T at[N];
};

template <int N, typename T> __device__ __forceinline__ Run<T, N> load_run(const T *from) {
    return *(const Run<T, N> *)from;
}

#if __CUDA_ARCH__ >= 800
/* c += a b for 16 x 4 by 4 x 8. Lane 4 g + t holds a at (g, t) and (g + 8, t), b at (t, g), and c
 * at (g, 2 t) and (g, 2 t + 1), then the same at g + 8. */
__device__ __forceinline__ void mma(double (&c)[4], double upper, double lower, double b) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
        : "d"(upper), "d"(lower), "d"(b));
#else
#pragma unroll
    for (int i = 0; i < 4; i += 2)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(c[i]), "+d"(c[i + 1])
            : "d"(i ? lower : upper), "d"(b));
#endif
}
#endif

template <typename T> using Tile = T[THREAD_ROWS][TILE_POINTS];

#define FOR_TILE(r, j)                                      \
    _Pragma("unroll") for (int r = 0; r < THREAD_ROWS; r++) \
        _Pragma("unroll") for (int j = 0; j < TILE_POINTS; j++)

/* The first of this thread's rows. */
__device__ __forceinline__ int64_t thread_row() {
    return ((int64_t)blockIdx.x * TILE_THREADS + threadIdx.x) * THREAD_ROWS;
}

template <typename T>
__device__ __forceinline__ const T *packed_at(const T *packed, int64_t dims, int64_t index) {
    return packed + (uint64_t)index / BLOCK * BLOCK * dims + (uint64_t)index % BLOCK;
}

/* Calls visit(k, a, b) with coordinate k of this thread's rows and of the tile's points. */
template <typename T, typename Visit>
__device__ __forceinline__ void for_coordinates(const T *rows, const T *points, int64_t dims,
                                                int64_t row, int64_t point, Visit visit) {
    rows = packed_at(rows, dims, row);
    points = packed_at(points, dims, point);
#pragma unroll 2
    for (int64_t k = 0; k < dims; k++, rows += BLOCK, points += BLOCK)
        visit(k, load_run<THREAD_ROWS>(rows), load_run<TILE_POINTS>(points));
}

template <typename T>
__device__ __forceinline__ void tile_distances(const Pairs<T> &pairs, int64_t row, int64_t point,
                                               Tile<T> &t) {
    bool scaled = sizeof(T) == sizeof(float) && !*pairs.frame.wide;
    FOR_TILE(r, j) t[r][j] = 0;
    for_coordinates(pairs.rows, pairs.points, pairs.dims, row, point,
                    [&](int64_t k, auto a, auto b) {
                        T scale = scaled ? 1 : pairs.frame.scales[k];
                        FOR_TILE(r, j) {
                            T difference = (a.at[r] - b.at[j]) * scale;
                            t[r][j] = fma(difference, difference, t[r][j]);
                        }
                    });
}

__device__ __forceinline__ float root(float t) {
    float u;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(u) : "f"(t));
    return u;
}

/* The library's sqrt branches on special values, which stops a tile's roots from overlapping. */
__device__ __forceinline__ double root(double t) {
    double estimate;
    t += 1e-300;
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(t));
    double u = t * estimate, half = 0.5 * estimate;
    u = fma(u, fma(-u, half, 0.5), u);
    return fma(fma(-u, u, t), half, u);
}

/* NaN comes through. */
__device__ __forceinline__ float at_most(float value, float limit) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
    return value;
#else
    return value > limit ? limit : value;
#endif
}

/* 2^-u. */
__device__ __forceinline__ float decay(float u) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(-u));
    return result;
}

/* 2^-u for u up to 1023, which gives 0; the method of primitives/exp2.h. */
__device__ __forceinline__ double decay(double u) {
    constexpr double series[] = IK_EXP2_SERIES_F64;
    constexpr double rounder = (double)(3LL << 51) + 1023;
    double shifted = rounder - u, fraction = (rounder - shifted) - u, sum = series[0];
#pragma unroll
    for (int term = 1; term < (int)(sizeof series / sizeof *series); term++)
        sum = fma(sum, fraction, series[term]);
    return sum * __hiloint2double((int)((unsigned)__double2loint(shifted) << 20), 0);
}

/* The same in float32, for any u, without the special-function units. */
__device__ __forceinline__ float decay_by_series(float u) {
    constexpr float series[] = IK_EXP2_SERIES_F32, rounder = (float)(3 << 22) + 127;
    u = at_most(u, 127);
    float shifted = rounder - u, fraction = (rounder - shifted) - u, sum = series[0];
#pragma unroll
    for (int term = 1; term < (int)(sizeof series / sizeof *series); term++)
        sum = fmaf(sum, fraction, series[term]);
    return sum * __uint_as_float(__float_as_uint(shifted) << 23);
}

/* A squared distance that overflowed would make infinity times 0. */
__device__ __forceinline__ float capped(float t) {
    return at_most(t, 1 << 23);
}

/* From a squared distance, which may be a little below 0. */
template <ik_gp_kind KIND>
__device__ __forceinline__ float kernel_value(float t, bool by_series = false) {
    constexpr float ln2 = (float)IK_LN2, third = (float)(IK_LN2 * IK_LN2 / 3);
    float u = KIND == IK_GP_RBF ? t : root(fabsf(t));
    float power = by_series ? decay_by_series(u) : decay(u);
    if (KIND == IK_GP_RBF || KIND == IK_GP_MATERN12)
        return power;
    return power * fmaf(KIND == IK_GP_MATERN32 ? ln2 : fmaf(u, third, ln2), u, 1);
}

/* The formulas of gp/kernel/kernel.h, as a polynomial in u times 2^-u. */
struct Formula {
    double constant, linear, quadratic;

    __device__ Formula(ik_gp_kind kind, bool slope) {
        constexpr double third = IK_LN2 * IK_LN2 / 3;
        constant = !slope                   ? 1
                   : kind == IK_GP_RBF      ? 2 * IK_LN2
                   : kind == IK_GP_MATERN12 ? IK_LN2
                   : kind == IK_GP_MATERN32 ? IK_LN2 * IK_LN2
                                            : third;
        linear =
            kind == IK_GP_MATERN52 || (kind == IK_GP_MATERN32 && !slope) ? constant * IK_LN2 : 0;
        quadratic = kind == IK_GP_MATERN52 && !slope ? third : 0;
    }
};

/* Turns N squared distances into kernel values or slopes, without the outputscale. */
template <bool SLOPE, int N, typename T>
__device__ __forceinline__ void map_distances(ik_gp_kind kind, T *t) {
    Formula formula(kind, SLOPE);
    T limit = kind == IK_GP_RBF ? 1023 : 1023 * 1023;
#pragma unroll
    for (int i = 0; i < N; i++)
        t[i] = t[i] > limit ? limit : t[i];
    if (kind != IK_GP_RBF) {
#pragma unroll
        for (int i = 0; i < N; i++)
            t[i] = root(t[i]);
    }
    if (SLOPE && kind == IK_GP_MATERN12) {
#pragma unroll
        for (int i = 0; i < N; i++)
            t[i] = (T)formula.constant * decay(t[i]) / t[i]; /* root() is never 0 */
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        t[i] = decay(t[i]) *
               fma(fma(t[i], (T)formula.quadratic, (T)formula.linear), t[i], (T)formula.constant);
}

template <bool SLOPE, typename T>
__device__ __forceinline__ void tile_values(const Pairs<T> &pairs, int64_t row, int64_t point,
                                            Tile<T> &t) {
    tile_distances(pairs, row, point, t);
    map_distances<SLOPE, THREAD_ROWS * TILE_POINTS>(pairs.kind, &t[0][0]);
}

} // namespace

#endif
