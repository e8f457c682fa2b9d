/* The permutation of 0 ... n - 1: Fisher-Yates for a small n, else a Feistel network on a grid
 * of rows and columns that just covers n. Frozen; see philox.h. */
#ifndef IK_RANDOM_SHUFFLE_H
#define IK_RANDOM_SHUFFLE_H

#include "random/philox.h"

#include <stdbool.h>

enum { IK_SMALL_N = 256, IK_MAX_ROUNDS = 24 };

/* All of a permutation's randomness comes from this block of the caller's key, which draws never
 * reach, by way of a key of its own. */
IK_DEVICE_INLINE uint64_t ik_root_block_number(int64_t n) {
    return (uint64_t)n + ((uint64_t)1 << 63);
}

IK_DEVICE_INLINE ik_random_key ik_shuffle_key(ik_block root) {
    ik_random_key key = {ik_join_words(root.w0, root.w1), ik_join_words(root.w2, root.w3), NULL};
    return key;
}

/* ---- Fisher-Yates ---- */

#define IK_FIRST_SWAP_BLOCK ((uint64_t)1 << 32)

/* The place, at most `step`, that swaps with place `step`; from swap block step / 2. */
IK_DEVICE_INLINE uint32_t ik_swap_partner(ik_block block, uint32_t step) {
    uint64_t bits =
        step % 2 ? ik_join_words(block.w2, block.w3) : ik_join_words(block.w0, block.w1);
    return (uint32_t)ik_mul_high64(bits, step + 1);
}

/* ---- The network ---- */

/* Index i is at row i / columns and column i % columns. Neither side passes 2^31, so the sum of
 * two coordinates fits a word. */
typedef struct ik_grid {
    uint32_t rows, columns;
    int column_bits;
    int rounds; /* even */
} ik_grid;

/* For n > IK_SMALL_N, on the host. */
static inline ik_grid ik_grid_for(int64_t n) {
    int length = 64 - __builtin_clzll((uint64_t)n - 1);
    int64_t columns = (int64_t)1 << length / 2;
    int rounds = length <= 12 ? 24 : length <= 16 ? 16 : length <= 22 || length > 36 ? 12 : 8;
    ik_grid grid = {(uint32_t)ik_ceil_div(n, columns), (uint32_t)columns, length / 2, rounds};
    return grid;
}

typedef struct ik_round_key {
    uint32_t scale, shift, mix;
} ik_round_key;

/* Round r takes block r of the shuffle's key. */
IK_DEVICE_INLINE ik_round_key ik_round_key_from(ik_block block) {
    ik_round_key key = {block.w0 | 1, block.w1, block.w2 | 1};
    return key;
}

IK_DEVICE_INLINE ik_lanes ik_round_hash(ik_round_key key, ik_lanes x) {
    ik_lanes t = x * key.scale + key.shift;
    return (t ^ t >> 16) * key.mix;
}

/* The row after an even round, or with `inverse` before it. */
IK_DEVICE_INLINE ik_lanes ik_moved_row(ik_grid grid, ik_round_key key, bool inverse, ik_lanes row,
                                       ik_lanes column) {
    ik_lanes jump = ik_mul_high(ik_round_hash(key, column), grid.rows);
    /* Of the two candidates, the one outside the grid is the greater as an unsigned word. */
    return inverse ? ik_min_lanes(row - jump, row - jump + grid.rows)
                   : ik_min_lanes(row + jump, row + jump - grid.rows);
}

/* The column after an odd round, or with `inverse` before it. */
IK_DEVICE_INLINE ik_lanes ik_moved_column(ik_grid grid, ik_round_key key, bool inverse,
                                          ik_lanes row, ik_lanes column) {
    ik_lanes jump = ik_round_hash(key, row) >> (32 - grid.column_bits);
    return (inverse ? column - jump : column + jump) & (grid.columns - 1);
}

/* Takes `count` lanes of cells through all the rounds. They are interleaved, since one round of
 * one cell is a single chain of dependent operations. The caller applies it again to any result of
 * n or more (cycle walking). */
IK_DEVICE_INLINE void ik_apply_network(ik_grid grid, const ik_round_key *keys, bool inverse,
                                       int count, ik_lanes *rows, ik_lanes *columns) {
    IK_KEEP_ROLLED
    for (int done = 0; done < grid.rounds; done += 2) {
        int round = inverse ? grid.rounds - 2 - done : done;
        ik_round_key even = keys[round], odd = keys[round + 1];
        for (int i = 0; inverse && i < count; i++)
            columns[i] = ik_moved_column(grid, odd, true, rows[i], columns[i]);
        for (int i = 0; i < count; i++)
            rows[i] = ik_moved_row(grid, even, inverse, rows[i], columns[i]);
        for (int i = 0; !inverse && i < count; i++)
            columns[i] = ik_moved_column(grid, odd, false, rows[i], columns[i]);
    }
}

#endif
