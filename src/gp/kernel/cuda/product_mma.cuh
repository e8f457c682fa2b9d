/* The float32 kernel product from sm_80 on, with two or more right-hand sides on tensor cores.
 *
 * A thread computes kernel values straight into the A fragment of mma.m16n8k8. Both operands are
 * split into two TF32 halves, and three products keep 21 bits. Distances come from tensor cores
 * too where the points are compact, and else from differences, at 2 d issue slots a pair.
 * Floor per pair: a root and a power, of which a multiprocessor makes 16 a cycle.
 * Summation order: tensor cores truncate, so they sum one block of 64 points only. The blocks of a
 * segment are then added in ascending order. Nothing depends on a row's position.
 */
#ifndef IK_GP_KERNEL_CUDA_PRODUCT_MMA_CUH
#define IK_GP_KERNEL_CUDA_PRODUCT_MMA_CUH

#include "gp/kernel/cuda/split_distances.cuh"
#include "gp/kernel/cuda/tile.cuh"

#include <cuda_pipeline_primitives.h>

namespace {

/* Where distances come from. One group of slots leaves no inner loop, and so more overlap. */
enum Source { DIFFERENCES, ONE_GROUP, MANY_GROUPS };

constexpr int MMA_THREADS = 128, MMA_ROWS = 128, MMA_COLUMNS = 8;
constexpr int STEPS_PER_BLOCK = BLOCK / CHUNK * STEPS;

__device__ __forceinline__ float high_half(float value) {
    return __uint_as_float(__float_as_uint(value) & 0xffffe000U);
}

/* v as B fragments: [step][column tile][lane] of (high, high, low, low). */
__global__ void pack_fragments(ik_view v, int tiles, int64_t count, float4 *to, int64_t *bad_index,
                               int64_t first_index) {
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

/* The 16-byte pieces of v that belong to a chunk of points. One column is packed as it is. */
__host__ __device__ constexpr int chunk_sides(int width) {
    return width == 1 ? CHUNK / 4 : STEPS * width / MMA_COLUMNS * WARP;
}

inline size_t mma_shared_bytes(int64_t dims, int width) {
    return (MMA_ROWS + 2 * BLOCK) * dims * sizeof(float) +
           2 * BLOCK / CHUNK * chunk_sides(width) * sizeof(float4);
}

#if __CUDA_ARCH__ >= 800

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
    FOR_LANE_TILE(r, j) t[r][j] = capped(t[r][j]);
}

/* A lane's share of its rows' sums. */
template <int WIDTH> struct Sums {
    static constexpr int TILES = WIDTH / MMA_COLUMNS;
    float at[2 * TILES][4] = {};

    template <ik_gp_kind KIND>
    __device__ __forceinline__ void add_chunk(const LaneTile &t, const float4 *fragments) {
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
                float4 b = fragments[(step * TILES + tile) * WARP + threadIdx.x % WARP];
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    mma(at[half * TILES + tile], low[half], b.x, b.y);
                    mma(at[half * TILES + tile], high[half], b.z, b.w);
                    mma(at[half * TILES + tile], high[half], b.x, b.y);
                }
            }
        }
    }

    __device__ __forceinline__ void store(float *rows) const {
#pragma unroll
        for (int i = 0; i < LANE_ROWS * TILES; i++) {
            int r = i / TILES, tile = i % TILES;
            const float *pair = &at[r / 2 * TILES + tile][r % 2 * 2];
            ((float2 *)(rows + i * MMA_COLUMNS))[threadIdx.x % 4] = {pair[0], pair[1]};
        }
    }
};

template <> struct Sums<1> {
    float at[1][LANE_ROWS] = {};

    template <ik_gp_kind KIND>
    __device__ __forceinline__ void add_chunk(const LaneTile &t, const float4 *column) {
        auto v = load_run<LANE_POINTS>((const float *)column + threadIdx.x % 4 * LANE_POINTS);
#pragma unroll
        for (int j = 0; j < LANE_POINTS; j++)
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++)
                at[0][r] = fmaf(kernel_value<KIND>(t[r][j]), v.at[j], at[0][r]);
    }

    __device__ __forceinline__ void store(float *rows) const {
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
            float sum = at[0][r] + __shfl_xor_sync(~0U, at[0][r], 1);
            sum += __shfl_xor_sync(~0U, sum, 2);
            if (threadIdx.x % 4 == 0)
                rows[r] = sum;
        }
    }
};

/* Where a lane finds its rows, in shared memory, and how it turns them into distances. */
template <Source SOURCE> struct Distances {
    int groups;
    const uint4 *rows;
    Halves first;
    Run<float, LANE_ROWS> norms;

    __device__ __forceinline__ Distances(const Pairs<float> &pairs, const float4 *shared,
                                         const float *block_norms, int row)
        : groups(SOURCE == ONE_GROUP ? 1 : (int)pairs.dims / GROUP),
          rows(place(shared, row / CHUNK)), first(rows, 0),
          norms(load_run<LANE_ROWS>(block_norms + row)) {}

    __device__ __forceinline__ const uint4 *place(const float4 *block, int chunk) const {
        return (const uint4 *)block + chunk * groups * 4 * WARP + threadIdx.x % WARP;
    }

    __device__ __forceinline__ void to_chunk(const float4 *block, int chunk, LaneTile &t) const {
        split_distances(first, rows, place(block, chunk), groups, norms.at, t);
    }
};

template <> struct Distances<DIFFERENCES> {
    const float *rows, *wide_scales;
    int dims;

    __device__ __forceinline__ Distances(const Pairs<float> &pairs, const float4 *shared,
                                         const float *, int row)
        : rows((const float *)shared + row / BLOCK * pairs.dims * BLOCK + row % BLOCK),
          wide_scales(*pairs.frame.wide ? pairs.frame.scales : nullptr), dims((int)pairs.dims) {}

    __device__ __forceinline__ void to_chunk(const float4 *block, int chunk, LaneTile &t) const {
        lane_distances(rows, (const float *)block + chunk * CHUNK + threadIdx.x % 4 * LANE_POINTS,
                       dims, wide_scales, t);
    }
};

template <ik_gp_kind KIND, Source SOURCE, int WIDTH>
__device__ __forceinline__ void add_block(const Distances<SOURCE> &distances, const float4 *points,
                                          const float4 *sides, Sums<WIDTH> &totals) {
    Sums<WIDTH> sums;
    constexpr int TOGETHER = SOURCE == ONE_GROUP ? 2 : 1;
#pragma unroll TOGETHER
    for (int chunk = 0; chunk < BLOCK / CHUNK; chunk++) {
        LaneTile t;
        distances.to_chunk(points, chunk, t);
        sums.template add_chunk<KIND>(t, sides + chunk * chunk_sides(WIDTH));
    }
#pragma unroll
    for (int i = 0; i < (int)(sizeof sums.at / sizeof(float)); i++)
        totals.at[i / 4][i % 4] += sums.at[i / 4][i % 4];
}

__device__ __forceinline__ void copy_ahead(float4 *to, const void *from, int count) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += MMA_THREADS)
        __pipeline_memcpy_async(to + i, (const float4 *)from + i, sizeof(float4));
}

template <int COUNT> __device__ __forceinline__ void copy_ahead(float4 *to, const float4 *from) {
#pragma unroll
    for (int i = 0; i < COUNT; i += MMA_THREADS)
        if (COUNT >= MMA_THREADS || threadIdx.x < COUNT)
            __pipeline_memcpy_async(to + i + threadIdx.x, from + i + threadIdx.x, sizeof(float4));
}

#endif

/* Writes partial[segment][row][WIDTH] for `row_blocks` blocks of rows. Except for differences, the
 * pairs are split points, whose slots count as coordinates. */
template <int WIDTH, Source SOURCE>
__global__ void __launch_bounds__(MMA_THREADS, WIDTH > 8 ? 3 : 4)
    product_mma(Pairs<float> pairs, const float *row_norms, int64_t row_blocks, const float4 *sides,
                Segments segments, float *partial) {
#if __CUDA_ARCH__ >= 800
    if (pairs.frame.expands() != (SOURCE != DIFFERENCES))
        return;
    extern __shared__ float4 shared[];
    constexpr int SIDES = BLOCK / CHUNK * chunk_sides(WIDTH), ROW_BLOCKS = MMA_ROWS / BLOCK;
    const int block_size = (int)pairs.dims * BLOCK / 4;
    const float4 *next_points = (const float4 *)pairs.points + segments.begin() * block_size;
    sides += segments.begin() * SIDES;
    auto stage = [&](int left) {
        return shared + ROW_BLOCKS * block_size + (left & 1) * (block_size + SIDES);
    };
    auto fetch = [&](int left) {
        copy_ahead(stage(left), next_points, block_size);
        copy_ahead<SIDES>(stage(left) + block_size, sides);
        __pipeline_commit();
        next_points += block_size;
        sides += SIDES;
    };

    int64_t first_block = (int64_t)blockIdx.x * ROW_BLOCKS;
    int live_blocks = (int)ik_min(ROW_BLOCKS, row_blocks - first_block);
    int row = threadIdx.x / 4 * LANE_ROWS, left = (int)(segments.end() - segments.begin());
    bool live = row < live_blocks * BLOCK;
    copy_ahead(shared, (const float4 *)pairs.rows + first_block * block_size,
               live_blocks * block_size);
    fetch(left);
    __pipeline_wait_prior(0);
    __syncthreads();
    const Distances<SOURCE> distances(pairs, shared, row_norms + first_block * BLOCK,
                                      live ? row : 0);
    Sums<WIDTH> totals;
    for (; left; left--) {
        if (left > 1)
            fetch(left - 1);
        const float4 *points = stage(left), *own_sides = points + block_size;
        if (live && pairs.kind == IK_GP_RBF)
            add_block<IK_GP_RBF>(distances, points, own_sides, totals);
        else if (live && pairs.kind == IK_GP_MATERN32)
            add_block<IK_GP_MATERN32>(distances, points, own_sides, totals);
        else if (live && pairs.kind == IK_GP_MATERN52)
            add_block<IK_GP_MATERN52>(distances, points, own_sides, totals);
        else if (live && SOURCE == DIFFERENCES)
            add_block<IK_GP_MATERN12>(distances, points, own_sides, totals);
        __pipeline_wait_prior(0);
        __syncthreads();
    }
    if (live)
        totals.store(partial + ((blockIdx.y * row_blocks + first_block) * BLOCK + row) * WIDTH);
#endif
}

} // namespace

#endif
