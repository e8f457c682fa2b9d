/* How the Hopper scans move 64 tokens between a tensor and panels in shared memory.
 *
 * A tile is the chunk's elements as they are, in as many panels as its width takes. Strides decide
 * only how many bytes move at once, so they do not affect results. The producer group moves
 * and splits the tiles.
 */
#ifndef IK_ATTENTION_COMMON_CUDA_HOPPER_TILES_CUH
#define IK_ATTENTION_COMMON_CUDA_HOPPER_TILES_CUH

#include "attention/common/cuda/common.cuh"
#include "primitives/cuda/bulk_copy.cuh"

using warpgroup::PANEL_BYTES;
using warpgroup::ROW_BYTES;
using warpgroup::SIDE;

/* Some columns of one tensor, from its range's first token. */
struct alignas(16) Strip {
    char *data;
    int64_t token_bytes, column_bytes;
    int bytes; /* of a token */
    int unit;  /* bytes that move at once: 16, 4 or 2 */
};

/* A Hopper kernel's launch bound. For other targets the kernel is empty and its bound is one warp,
 * which is how the host tells. */
constexpr int hopper_threads([[maybe_unused]] int threads) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    return threads;
#else
    return WARP;
#endif
}

inline bool is_built_for_hopper(const cudaFuncAttributes &attributes) {
    return attributes.maxThreadsPerBlock > WARP;
}

/* Returns false if the tensor, of elements of `size` bytes, cannot be copied in bulk. */
inline bool map_rows(bulk::Map *map, const attention_rows &rows, const attention_problem &problem,
                     int size) {
    return bulk::describe(
        map, rows.view.data, size,
        {rows.view.columns, problem.tokens, attention_head(&rows, problem.heads), problem.batch},
        {rows.view.column_stride, rows.view.row_stride, rows.head_stride, rows.batch_stride});
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Tells the compiler that a warp holds one value, and so branches as one. */
IK_DEVICE int uniform(int value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

IK_DEVICE void clear_tiles(char *tiles, int bytes) {
#pragma unroll 4
    for (int at = 16 * threadIdx.x; at < bytes; at += 16 * blockDim.x)
        *(uint4 *)(tiles + at) = {};
}

IK_DEVICE Strip strip_of(const attention_rows &rows, const attention_range &range, int size,
                         int first, int columns) {
    int64_t at = attention_row(&rows, &range, range.from) + first * rows.view.column_stride;
    const int count = rows.view.data ? min(columns, (int)rows.view.columns - first) : 0;
    Strip strip = {(char *)rows.view.data + at * size, rows.view.row_stride * size,
                   rows.view.column_stride * size, max(count, 0) * size};
    unsigned bits = (unsigned)((uintptr_t)strip.data | strip.token_bytes) | strip.bytes;
    strip.unit = rows.view.column_stride != 1 ? size : bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : 2;
    return strip;
}

/* A thread's index in its group, hidden from the compiler, so that a rare path's addresses are not
 * hoisted out of the main loop to occupy registers there. */
IK_DEVICE unsigned opaque_thread_index() {
    return __shfl_sync(ALL_LANES, threadIdx.x % warpgroup::THREADS, threadIdx.x);
}

/* Calls move(offset in the tile, address in the tensor, whether the token exists) for each UNIT
 * bytes of a tile that this thread moves. */
template <int UNIT, int SIZE, class Move>
IK_DEVICE void for_units(const Strip &strip, int first, int tokens, Move move) {
    constexpr int LANES = ROW_BYTES / UNIT, BATCH = 4;
    const unsigned thread = opaque_thread_index(), rows = warpgroup::THREADS / LANES;
#pragma unroll 1
    for (unsigned byte = thread % LANES * UNIT; byte < strip.bytes; byte += ROW_BYTES) {
        unsigned row = thread / LANES;
        const int panel = byte / ROW_BYTES * PANEL_BYTES;
        char *at = strip.data + (first + row) * strip.token_bytes +
                   (UNIT == SIZE ? byte / SIZE * strip.column_bytes : byte);
#pragma unroll 1
        do {
            const int corner = panel + warpgroup::swizzled(row, byte % ROW_BYTES);
#pragma unroll
            for (int pass = 0; pass < BATCH; pass++, row += rows, at += rows * strip.token_bytes) {
                if (UNIT != 16)
                    move(panel + warpgroup::swizzled(row, byte % ROW_BYTES), at, row < tokens);
                else
                    move(corner + pass * rows * ROW_BYTES, at, row < tokens);
            }
        } while (UNIT != 16 && row < SIDE);
    }
}

/* cp.async cannot move 2 bytes, so 16-bit elements that are apart or unaligned are loaded here,
 * a whole panel's at once. */
IK_DEVICE void gather_tile(char *tile, const Strip &strip, int first, int tokens) {
    constexpr int PASSES = SIDE * WARP / warpgroup::THREADS;
    const unsigned thread = opaque_thread_index(), top = thread / WARP,
                   rows = warpgroup::THREADS / WARP;
#pragma unroll 1
    for (unsigned byte = thread % WARP * 4; byte < strip.bytes; byte += ROW_BYTES) {
        const char *at =
            strip.data + (first + top) * strip.token_bytes + byte / 2 * strip.column_bytes;
        const int high_tokens = byte + 2 < strip.bytes ? tokens : 0;
        uint32_t low[PASSES], high[PASSES];
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++, at += rows * strip.token_bytes) {
            const int row = top + pass * rows;
            low[pass] = row < tokens ? __ldg((const uint16_t *)at) : 0;
            high[pass] = row < high_tokens ? __ldg((const uint16_t *)(at + strip.column_bytes)) : 0;
        }
        char *panel = tile + byte / ROW_BYTES * PANEL_BYTES;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            *(uint32_t *)(panel + warpgroup::swizzled(top + pass * rows, byte % ROW_BYTES)) =
                low[pass] | high[pass] << 16;
        }
    }
}

/* Starts the copy of `tokens` tokens from the range's `first`, padded with zeros to a chunk.
 * Columns past the strip's are left as they are. */
template <int SIZE> IK_DEVICE void fetch_tile(char *tile, Strip strip, int first, int tokens) {
    if (strip.unit == 16)
        for_units<16, SIZE>(strip, first, tokens, [&](int offset, char *at, bool exists) {
            fragments::copy_async<16>(tile + offset, at, exists);
        });
    else if (SIZE == 4 || strip.unit == 4)
        for_units<4, SIZE>(strip, first, tokens, [&](int offset, char *at, bool exists) {
            fragments::copy_async<4>(tile + offset, at, exists);
        });
    else
        gather_tile(tile, strip, first, tokens);
}

template <class Unit, int SIZE>
IK_DEVICE void store_units(const char *tile, const Strip &strip, int first, int tokens) {
    for_units<sizeof(Unit), SIZE>(strip, first, tokens, [&](int offset, char *at, bool exists) {
        Unit unit = *(const Unit *)(tile + offset);
        if (exists)
            __stwb((Unit *)at, unit);
    });
}

template <int SIZE>
IK_DEVICE void store_tile(const char *tile, Strip strip, int first, int tokens) {
    if (strip.unit == 16)
        store_units<uint4, SIZE>(tile, strip, first, tokens);
    else if (SIZE == 4 || strip.unit == 4)
        store_units<uint32_t, SIZE>(tile, strip, first, tokens);
    else
        store_units<uint16_t, SIZE>(tile, strip, first, tokens);
}

/* Splits 64 columns of a tile into planes. A thread takes four elements at a time. */
template <class Format, int PLANES> IK_DEVICE void split_tile(char *planes, const char *tile) {
    constexpr int SIZE = sizeof(typename Format::Element), LANES = 16, BATCH = 4;
    struct alignas(4 * SIZE) Quad {
        typename Format::Raw halves[2];
    };
    const unsigned column = threadIdx.x % LANES * 4, rows = warpgroup::THREADS / LANES;
    tile += column * SIZE / ROW_BYTES * PANEL_BYTES;
#pragma unroll 1
    for (unsigned row = threadIdx.x / LANES; row < SIDE; row += BATCH * rows) {
        const char *from = tile + warpgroup::swizzled(row, column * SIZE % ROW_BYTES);
        char *to = planes + warpgroup::swizzled(row, column * 2);
        Quad quads[BATCH];
#pragma unroll
        for (int pass = 0; pass < BATCH; pass++)
            quads[pass] = *(const Quad *)(from + pass * rows * ROW_BYTES);
#pragma unroll
        for (int pass = 0; pass < BATCH; pass++, to += rows * ROW_BYTES) {
            uint32_t halves[2][PLANES];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float2 wide = Format::widen(quads[pass].halves[half]);
                warpgroup::split(halves[half], wide.x, wide.y);
            }
#pragma unroll
            for (int plane = 0; plane < PLANES; plane++)
                *(uint2 *)(to + plane * PANEL_BYTES) = {halves[0][plane], halves[1][plane]};
        }
    }
}

/* Where a float of a group's sums lies in a tile of their transpose. */
IK_DEVICE int transposed_float(int index) {
    const unsigned byte = 4 * warpgroup::own_row(index / 2);
    const unsigned row = warpgroup::own_column(0) + index % 2;
    return byte / ROW_BYTES * PANEL_BYTES + warpgroup::swizzled(row, byte % ROW_BYTES) +
           index / 4 * 8 * ROW_BYTES;
}

/* 64 columns of a tile, with a row of `sums` for each column. */
template <class Format> IK_DEVICE void read_columns(warpgroup::Sums &sums, const char *tile) {
    if constexpr (sizeof(typename Format::Element) == 4) {
#pragma unroll
        for (int index = 0; index < 2 * warpgroup::PAIRS; index++)
            sums[index] = *(const float *)(tile + transposed_float(index));
    } else {
        warpgroup::Pairs pairs;
        warpgroup::read_transposed(pairs, tile);
#pragma unroll
        for (int pair = 0; pair < warpgroup::PAIRS; pair++) {
            float2 wide = Format::widen(pairs[pair]);
            sums[2 * pair] = wide.x;
            sums[2 * pair + 1] = wide.y;
        }
    }
}

template <class Format> IK_DEVICE void write_columns(char *tile, const warpgroup::Sums &sums) {
    if constexpr (sizeof(typename Format::Element) == 4) {
#pragma unroll
        for (int index = 0; index < 2 * warpgroup::PAIRS; index++)
            *(float *)(tile + transposed_float(index)) = sums[index];
    } else {
        warpgroup::Pairs pairs;
#pragma unroll
        for (int pair = 0; pair < warpgroup::PAIRS; pair++)
            pairs[pair] = Format::narrow(sums[2 * pair], sums[2 * pair + 1]);
        warpgroup::write_transposed(tile, pairs);
    }
}

#endif
#endif
