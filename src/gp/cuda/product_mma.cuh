/* The float32 kernel product with the right-hand sides on tensor cores, from sm_80 on.
 *
 * A thread computes kernel values straight into the A fragment of mma.m16n8k8. Both operands are
 * split into two TF32 halves, and three products keep 21 bits.
 * Floor per pair: 2 d + 6 issue slots and two special-function results, of which a multiprocessor
 * makes 16 a cycle. So few coordinates are bound by the root and the power, and many by the FMAs.
 * Summation order: tensor cores truncate, so they sum one block of 64 points only. The blocks of a
 * segment are then added in ascending order. Nothing depends on a row's position.
 */
#ifndef IK_GP_CUDA_PRODUCT_MMA_CUH
#define IK_GP_CUDA_PRODUCT_MMA_CUH

#include "gp/cuda/tile.cuh"

#include <cuda_pipeline_primitives.h>

namespace {

constexpr int MMA_THREADS = 128, MMA_ROWS = 128, MMA_COLUMNS = 8;
constexpr int MMA_MAX_DIMS = 64; /* 80 KiB of shared memory, which every such card has */

/* A warp takes 32 rows by 32 points at a time. Lane 4 g + t holds rows 4 g + (0..3) and points
 * 8 t + (0..7), and feeds points 8 t + 2 s and 8 t + 2 s + 1 to step s. */
constexpr int LANE_ROWS = 4, LANE_POINTS = 8, CHUNK = 32, STEPS = 4;
constexpr int STEPS_PER_BLOCK = BLOCK / CHUNK * STEPS;

__device__ __forceinline__ float high_half(float value) {
    return __uint_as_float(__float_as_uint(value) & 0xffffe000U);
}

/* v as B fragments: [step][column tile][lane] of (high, high, low, low). */
__global__ void pack_fragments(ik_gp_view v, int tiles, int64_t count, float4 *to,
                               int64_t *bad_index, int64_t first_index) {
    int64_t index = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    if (index >= count)
        return;
    int lane = (int)(index % WARP);
    int64_t step = index / WARP / tiles, column = index / WARP % tiles * MMA_COLUMNS + lane / 4;
    int64_t point = step / STEPS * CHUNK + lane % 4 * LANE_POINTS + step % STEPS * 2;
    float pair[2] = {0, 0};
    for (int i = 0; i < 2; i++)
        if (point + i < v.rows && column < v.columns)
            pair[i] = finite_or_nan(element<float>(v, point + i, column), bad_index,
                                    first_index + point + i);
    float first = high_half(pair[0]), second = high_half(pair[1]);
    to[index] = {first, second, pair[0] - first, pair[1] - second};
}

inline size_t mma_shared_bytes(int64_t dims, int tiles) {
    return (MMA_ROWS + 2 * BLOCK) * dims * sizeof(float) +
           2 * STEPS_PER_BLOCK * tiles * WARP * sizeof(float4);
}

#if __CUDA_ARCH__ >= 800

using LaneTile = float[LANE_ROWS][LANE_POINTS];

#define FOR_LANE_TILE(r, j)                               \
    _Pragma("unroll") for (int r = 0; r < LANE_ROWS; r++) \
        _Pragma("unroll") for (int j = 0; j < LANE_POINTS; j++)

/* The unit reads only the top 19 bits of each operand. */
__device__ __forceinline__ void mma(float (&c)[4], const float (&a)[4], float b0, float b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}

template <bool FIRST, bool WIDE>
__device__ __forceinline__ void add_coordinate(const float *rows, const float *points, float scale,
                                               LaneTile &t) {
    auto a = load_run<LANE_ROWS>(rows);
    auto b = load_run<LANE_POINTS>(points);
    FOR_LANE_TILE(r, j) {
        float difference = WIDE ? (a.at[r] - b.at[j]) * scale : a.at[r] - b.at[j];
        t[r][j] = FIRST ? difference * difference : fmaf(difference, difference, t[r][j]);
    }
}

__device__ __forceinline__ void lane_distances(const float *rows, const float *points, int dims,
                                               const float *wide_scales, LaneTile &t) {
    if (!wide_scales) {
        add_coordinate<true, false>(rows, points, 1, t);
#pragma unroll 2
        for (int k = 1; k < dims; k++)
            add_coordinate<false, false>(rows + k * BLOCK, points + k * BLOCK, 1, t);
        return;
    }
    add_coordinate<true, true>(rows, points, wide_scales[0], t);
#pragma unroll 1
    for (int k = 1; k < dims; k++)
        add_coordinate<false, true>(rows + k * BLOCK, points + k * BLOCK, wide_scales[k], t);
    FOR_LANE_TILE(r, j) /* an overflow would make infinity times 0 */
    asm("min.NaN.f32 %0, %0, 0f4b000000;" : "+f"(t[r][j]));
}

template <ik_gp_kind KIND> __device__ __forceinline__ float kernel_value(float t) {
    constexpr float ln2 = (float)IK_LN2, third = (float)(IK_LN2 * IK_LN2 / 3);
    float u = KIND == IK_GP_RBF ? t : root(t);
    return KIND == IK_GP_MATERN32   ? decay(u) * fmaf(u, ln2, 1)
           : KIND == IK_GP_MATERN52 ? decay(u) * fmaf(fmaf(u, third, ln2), u, 1)
                                    : decay(u);
}

template <ik_gp_kind KIND, int TILES>
__device__ __forceinline__ void multiply_chunk(const LaneTile &t, const float4 *fragments,
                                               float (&sums)[2][TILES][4]) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        float high[2][4], low[2][4];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            int half = i / 4, slot = i % 4;
            float value = kernel_value<KIND>(t[2 * half + slot % 2][2 * step + slot / 2]);
            high[half][slot] = value;
            low[half][slot] = value - high_half(value);
        }
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            float4 b = fragments[(step * TILES + tile) * WARP];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                mma(sums[half][tile], low[half], b.x, b.y);
                mma(sums[half][tile], high[half], b.z, b.w);
                mma(sums[half][tile], high[half], b.x, b.y);
            }
        }
    }
}

__device__ __forceinline__ void copy_ahead(float4 *to, const void *from, int count) {
    for (int i = threadIdx.x; i < count; i += MMA_THREADS)
        __pipeline_memcpy_async(to + i, (const float4 *)from + i, sizeof(float4));
}

#endif

/* Writes partial[segment][row][TILES * 8] for `row_blocks` blocks of rows. */
template <int TILES>
__global__ void __launch_bounds__(MMA_THREADS, TILES > 2 ? 3 : 4)
    product_mma(Pairs<float> pairs, int64_t row_blocks, const float4 *fragments, Segments segments,
                float *partial) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ float4 shared[];
    constexpr int FRAGMENTS = STEPS_PER_BLOCK * TILES * WARP, ROW_BLOCKS = MMA_ROWS / BLOCK;
    const int dims = (int)pairs.dims, block_size = dims * BLOCK / 4;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const float *wide_scales = *pairs.frame.wide ? pairs.frame.scales : nullptr;
    auto stage = [&](int64_t block) {
        return shared + ROW_BLOCKS * block_size + (int)(block & 1) * (block_size + FRAGMENTS);
    };
    auto fetch = [&](int64_t block) {
        copy_ahead(stage(block), pairs.points + block * dims * BLOCK, block_size);
        copy_ahead(stage(block) + block_size, fragments + block * FRAGMENTS, FRAGMENTS);
        __pipeline_commit();
    };

    int64_t first_block = (int64_t)blockIdx.x * ROW_BLOCKS;
    int live_blocks = (int)ik_min(ROW_BLOCKS, row_blocks - first_block);
    bool live = warp * WARP < live_blocks * BLOCK;
    copy_ahead(shared, pairs.rows + first_block * dims * BLOCK, live_blocks * block_size);
    fetch(segments.begin());
    int local_row = warp * WARP + lane / 4 * LANE_ROWS;
    const float *rows =
        (const float *)shared + local_row / BLOCK * dims * BLOCK + local_row % BLOCK;

    float totals[2][TILES][4] = {};
    for (int64_t block = segments.begin(), end = segments.end(); block < end; block++) {
        __pipeline_wait_prior(0);
        __syncthreads();
        if (block + 1 < end)
            fetch(block + 1);
        if (!live)
            continue;
        float sums[2][TILES][4] = {};
#pragma unroll 1
        for (int chunk = 0; chunk < BLOCK / CHUNK; chunk++) {
            LaneTile t;
            const float *points = (const float *)stage(block) + chunk * CHUNK;
            lane_distances(rows, points + lane % 4 * LANE_POINTS, dims, wide_scales, t);
            const float4 *b = stage(block) + block_size + chunk * STEPS * TILES * WARP + lane;
            if (pairs.kind == IK_GP_RBF)
                multiply_chunk<IK_GP_RBF>(t, b, sums);
            else if (pairs.kind == IK_GP_MATERN12)
                multiply_chunk<IK_GP_MATERN12>(t, b, sums);
            else if (pairs.kind == IK_GP_MATERN32)
                multiply_chunk<IK_GP_MATERN32>(t, b, sums);
            else
                multiply_chunk<IK_GP_MATERN52>(t, b, sums);
        }
#pragma unroll
        for (int i = 0; i < 2 * TILES * 4; i++)
            (&totals[0][0][0])[i] += (&sums[0][0][0])[i];
    }
    if (!live)
        return;
    int64_t row = (blockIdx.y * row_blocks + first_block) * BLOCK + local_row;
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r++)
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const float *pair = &totals[r / 2][tile][r % 2 * 2];
            ((float2 *)(partial + ((row + r) * TILES + tile) * MMA_COLUMNS))[lane % 4] = {pair[0],
                                                                                          pair[1]};
        }
#endif
}

} // namespace

#endif
