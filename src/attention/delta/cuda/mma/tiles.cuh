/* 16 x 16 tiles for the tensor cores.
 *
 * With g = lane / 4 and t = lane % 4, pair m of a lane is in line g + 8 (m % 2), at 2 t + 8 (m / 2)
 * along it. A product sums along the lines of both operands, and its result is laid out alike.
 *
 * In memory a tile is its four 8 x 8 blocks in that order, or part of a panel of padded rows.
 *
 * The delta rule feeds its results back, and terms cancel wherever keys repeat. So whatever is fed
 * back is split into two bfloat16 planes, which hold 16 bits. */
#ifndef IK_ATTENTION_DELTA_CUDA_MMA_TILES_CUH
#define IK_ATTENTION_DELTA_CUDA_MMA_TILES_CUH

#include "attention/delta/cuda/plan.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define IK_HAS_TENSOR_CORES 0
#else
#define IK_HAS_TENSOR_CORES 1
#endif

namespace delta {

using fragments::LEFT, fragments::RIGHT, fragments::Side;

constexpr int BLOCK_BYTES = 128, TILE_BYTES = 4 * BLOCK_BYTES, KEY_TILES = MMA_KEYS / 16;
constexpr int PLANE_BYTES = KEY_TILES * TILE_BYTES;
constexpr int PANEL_ROW_BYTES = 2 * MMA_KEYS + 16, PANEL_BYTES = CHUNK * PANEL_ROW_BYTES;

struct alignas(16) Tile {
    uint32_t pairs[4];
};

struct Planes {
    Tile high, low;
};

struct Sums {
    float halves[2][4];

    __device__ __forceinline__ float &operator[](int index) { return halves[index / 4][index % 4]; }
    __device__ __forceinline__ float operator[](int index) const {
        return halves[index / 4][index % 4];
    }
};

/* Where a lane's element `index` of Sums lies. */
IK_DEVICE int line_of(int index) {
    return threadIdx.x % WARP / 4 + index / 2 % 2 * 8;
}

IK_DEVICE int place_of(int index) {
    return threadIdx.x % 4 * 2 + index / 4 * 8 + index % 2;
}

/* A kernel that needs them is never launched on a card without tensor cores. */
IK_DEVICE uint32_t pack(float first, float second) {
#if IK_HAS_TENSOR_CORES
    return fragments::pack_bfloat16(first, second);
#else
    return ik_to_bfloat16(first) | ik_to_bfloat16(second) << 16;
#endif
}

IK_DEVICE uint32_t pack_rest(uint32_t high, float first, float second) {
    const float2 wide = fragments::Bfloat16::widen(high);
    return pack(first - wide.x, second - wide.y);
}

/* A row of a tile. Unless `to_low` is 0, the low plane goes that many bytes further on. */
IK_DEVICE void store_tile_row(char *tile, int to_low, int row, const float (&values)[16]) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t high[4], low[4];
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            const float *const two = values + 8 * half + 2 * pair;
            high[pair] = pack(two[0], two[1]);
            low[pair] = pack_rest(high[pair], two[0], two[1]);
        }
        char *const to = tile + 2 * half * BLOCK_BYTES + 16 * row;
        *(uint4 *)to = make_uint4(high[0], high[1], high[2], high[3]);
        if (to_low)
            *(uint4 *)(to + to_low) = make_uint4(low[0], low[1], low[2], low[3]);
    }
}

/* Eight 16-bit elements that are `stride` apart, with zeros after the first `count`. */
IK_DEVICE uint4 gather_eight(const uint16_t *from, int64_t stride, int count) {
    uint32_t pairs[4] = {};
#pragma unroll
    for (int index = 0; index < 8; index++)
        if (index < count)
            pairs[index / 2] |= (uint32_t)from[index * stride] << index % 2 * 16;
    return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

/* Whether every eight elements of a 16-bit tensor's rows can move as one. */
IK_INLINE bool is_aligned(const attention_rows &rows) {
    return rows.view.column_stride == 1 && (uintptr_t)rows.view.data % 16 == 0 &&
           (rows.view.columns | rows.view.row_stride | rows.head_stride | rows.batch_stride) % 8 ==
               0;
}

#if IK_HAS_TENSOR_CORES

constexpr float LARGEST = 3e38F; /* below which nothing rounds to infinity */

/* Of any lane of the warp. */
template <int COUNT = 8, class Values> IK_DEVICE bool has_non_finite(const Values &x) {
    float sizes[4];
#pragma unroll
    for (int index = 0; index < COUNT; index++)
        sizes[index % 4] = index < 4 ? fabsf(x[index]) : sizes[index % 4] + fabsf(x[index]);
    return __any_sync(ALL_LANES, !((sizes[0] + sizes[1]) + (sizes[2] + sizes[3]) < LARGEST));
}

IK_DEVICE Tile rounded(const Sums &sums) {
    Tile tile;
#pragma unroll
    for (int pair = 0; pair < 4; pair++)
        tile.pairs[pair] = pack(sums[2 * pair], sums[2 * pair + 1]);
    return tile;
}

IK_DEVICE Planes split(const Sums &sums) {
    Planes planes = {rounded(sums)};
#pragma unroll
    for (int pair = 0; pair < 4; pair++)
        planes.low.pairs[pair] =
            pack_rest(planes.high.pairs[pair], sums[2 * pair], sums[2 * pair + 1]);
    return planes;
}

IK_DEVICE Sums widened(const Tile &tile, bool is_float16 = false) {
    Sums sums;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
        const float2 wide = is_float16 ? fragments::Float16::widen(tile.pairs[pair])
                                       : fragments::Bfloat16::widen(tile.pairs[pair]);
        sums[2 * pair] = wide.x, sums[2 * pair + 1] = wide.y;
    }
    return sums;
}

IK_DEVICE Sums operator+(Sums a, const Sums &b) {
#pragma unroll
    for (int index = 0; index < 8; index++)
        a[index] += b[index];
    return a;
}

/* Each element times the factor of its place along the line. */
IK_DEVICE Sums scaled(Sums sums, const float *factors) {
#pragma unroll
    for (int index = 0; index < 8; index += 2) {
        const float2 two = *(const float2 *)(factors + place_of(index));
        sums[index] *= two.x, sums[index + 1] *= two.y;
    }
    return sums;
}

/* The result's lines are those of a, and its places are the lines of b. */
IK_DEVICE void multiply_add(Sums &sums, const Tile &a, const Tile &b) {
#pragma unroll
    for (int half = 0; half < 2; half++)
        fragments::mma_bfloat16(sums.halves[half], a.pairs[0], a.pairs[1], a.pairs[2], a.pairs[3],
                                b.pairs[half], b.pairs[half + 2]);
}

/* The small terms go first, since the tensor core truncates each sum. */
IK_DEVICE void multiply_add(Sums &sums, const Planes &a, const Tile &b) {
    multiply_add(sums, a.low, b);
    multiply_add(sums, a.high, b);
}

IK_DEVICE void multiply_add(Sums &sums, const Tile &a, const Planes &b) {
    multiply_add(sums, a, b.low);
    multiply_add(sums, a, b.high);
}

IK_DEVICE void multiply_add(Sums &sums, const Planes &a, const Planes &b) {
    multiply_add(sums, a.high, b.low);
    multiply_add(sums, a, b.high);
}

/* A tile in shared memory. Its lines are its rows there, or if TRANSPOSED its columns. The blocks
 * are loaded in the order that puts each product's operands in neighbouring registers. */
template <Side SIDE, bool TRANSPOSED, bool IN_PANEL = false>
IK_DEVICE Tile read_tile(uint32_t corner) {
    constexpr bool GOES_DOWN = (SIDE == LEFT) != TRANSPOSED;
    const unsigned lane = threadIdx.x % WARP, odd = lane / 8 % 2, late = lane / 16;
    const unsigned row = lane % 8 + 8 * (GOES_DOWN ? odd : late), half = GOES_DOWN ? late : odd;
    uint32_t raw[4];
    fragments::load_blocks<TRANSPOSED>(raw,
                                       corner + (IN_PANEL ? row * PANEL_ROW_BYTES + 16 * half
                                                          : 16 * row + 2 * half * BLOCK_BYTES));
    return {raw[0], raw[SIDE == LEFT ? 1 : 2], raw[SIDE == LEFT ? 2 : 1], raw[3]};
}

/* Both planes if SPLIT, and else the high one. */
template <Side SIDE, bool TRANSPOSED, bool SPLIT>
IK_DEVICE auto read_planes(uint32_t corner, int to_low) {
    if constexpr (SPLIT)
        return Planes{read_tile<SIDE, TRANSPOSED>(corner),
                      read_tile<SIDE, TRANSPOSED>(corner + to_low)};
    else
        return read_tile<SIDE, TRANSPOSED>(corner);
}

IK_DEVICE void write_tile(char *to, const Tile &tile) {
#pragma unroll
    for (int pair = 0; pair < 4; pair++)
        ((uint32_t *)(to + pair * BLOCK_BYTES))[threadIdx.x % WARP] = tile.pairs[pair];
}

#endif

} // namespace delta

#endif
