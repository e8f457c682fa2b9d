/* The permutation of 0 ... n - 1: Fisher-Yates for a small n, else a Feistel network on a grid
 * of rows and columns that just covers n. Frozen; see philox.h. */
#ifndef IK_RANDOM_SHUFFLE_H
#define IK_RANDOM_SHUFFLE_H

#include "random/philox.h"

#include <stdbool.h>

enum { IK_SMALL_N = 256, IK_MAX_ROUNDS = 24 };

/* The block from which all of a permutation's randomness comes. Draws never reach it. */
IK_DEVICE_INLINE ik_block ik_shuffle_root(ik_random_key key, int64_t n) {
    return ik_block_at(ik_current_key(key), (uint64_t)n + ((uint64_t)1 << 63));
}

IK_DEVICE_INLINE ik_block ik_shuffle_block(ik_block root, uint32_t index, uint32_t tag) {
    ik_block counter = {index, tag, root.w2, root.w3};
    return ik_philox(counter, root.w0, root.w1);
}

/* The place, at most `step`, that Fisher-Yates swaps with place `step`. */
IK_DEVICE_INLINE uint32_t ik_swap_partner(ik_block root, uint32_t step) {
    ik_block block = ik_shuffle_block(root, step / 2, 1);
    uint64_t bits =
        step % 2 ? ik_join_words(block.w2, block.w3) : ik_join_words(block.w0, block.w1);
    return (uint32_t)ik_mul_high64(bits, step + 1);
}

/* Neither side passes 2^31, so the sum of two coordinates fits a word. */
typedef struct ik_grid {
    uint32_t rows, columns;
    int column_bits;
    int rounds; /* even */
} ik_grid;

typedef struct ik_cell {
    uint32_t row, column;
} ik_cell;

typedef struct ik_round_key {
    uint32_t scale, shift, mix;
} ik_round_key;

/* The keys of an even round, which moves the row, and of the odd one after it. */
typedef struct ik_round_pair {
    ik_round_key row, column;
} ik_round_pair;

/* For n > IK_SMALL_N, on the host. */
static inline ik_grid ik_grid_for(int64_t n) {
    int length = 64 - __builtin_clzll((uint64_t)n - 1);
    int64_t columns = (int64_t)1 << length / 2;
    int rounds = length <= 12 ? 24 : length <= 16 ? 16 : length <= 22 || length > 36 ? 12 : 8;
    ik_grid grid = {(uint32_t)ik_ceil_div(n, columns), (uint32_t)columns, length / 2, rounds};
    return grid;
}

IK_DEVICE_INLINE ik_round_key ik_round_key_at(ik_block root, uint32_t round) {
    ik_block block = ik_shuffle_block(root, round, 0);
    ik_round_key key = {block.w0 | 1, block.w1, block.w2 | 1};
    return key;
}

IK_DEVICE_INLINE ik_cell ik_cell_of(ik_grid grid, uint64_t index) {
    ik_cell cell = {(uint32_t)(index >> grid.column_bits), (uint32_t)index & (grid.columns - 1)};
    return cell;
}

IK_DEVICE_INLINE uint64_t ik_index_of(ik_grid grid, ik_cell cell) {
    return (uint64_t)cell.row << grid.column_bits | cell.column;
}

IK_DEVICE_INLINE uint32_t ik_round_hash(ik_round_key key, uint32_t x) {
    uint32_t t = x * key.scale + key.shift;
    return (t ^ t >> 16) * key.mix;
}

/* Two rounds, or with `inverse` their undoing. */
IK_DEVICE_INLINE ik_cell ik_two_rounds(ik_grid grid, ik_round_pair keys, bool inverse, ik_cell at) {
    int spare_bits = 32 - grid.column_bits;
    if (inverse)
        at.column =
            (at.column - (ik_round_hash(keys.column, at.row) >> spare_bits)) & (grid.columns - 1);
    uint32_t jump = ik_mul_high32(ik_round_hash(keys.row, at.column), grid.rows);
    uint32_t row = inverse ? at.row - jump : at.row + jump;
    /* Of the two candidates, the one outside the grid is the greater as an unsigned word. */
    uint32_t wrapped = inverse ? row + grid.rows : row - grid.rows;
    at.row = row < wrapped ? row : wrapped;
    if (!inverse)
        at.column =
            (at.column + (ik_round_hash(keys.column, at.row) >> spare_bits)) & (grid.columns - 1);
    return at;
}

/* Which pair of rounds comes at `turn`. */
IK_DEVICE_INLINE int ik_pair_at_turn(ik_grid grid, bool inverse, int turn) {
    return inverse ? grid.rounds / 2 - 1 - turn : turn;
}

/* Cycle walking: applies the network to a cell's index until that is below n. */
IK_DEVICE_INLINE uint64_t ik_walk_below(ik_grid grid, const ik_round_pair *keys, bool inverse,
                                        uint64_t n, uint64_t index) {
    while (index >= n) {
        ik_cell cell = ik_cell_of(grid, index);
        for (int turn = 0; turn < grid.rounds / 2; turn++)
            cell = ik_two_rounds(grid, keys[ik_pair_at_turn(grid, inverse, turn)], inverse, cell);
        index = ik_index_of(grid, cell);
    }
    return index;
}

#endif
