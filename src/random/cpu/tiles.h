/* What the CPU kernels share. They fill a tile that stays in the L1 cache, in loops with no
 * branch that the compiler vectorises, and then move it to the output. */
#ifndef IK_RANDOM_CPU_TILES_H
#define IK_RANDOM_CPU_TILES_H

#include "primitives/simd.h"
#include "random/kernels.h"
#include "random/philox.h"

#include <string.h>

/* A thread takes this many elements or blocks at a time: enough to be worth waking it. */
enum { TILE = 256, TASK = 128 * TILE };

/* Philox blocks, a row for each word. */
typedef struct ik_block_tile {
    _Alignas(64) uint32_t words[4][TILE];
} ik_block_tile;

IK_INLINE ik_block ik_tile_block(const ik_block_tile *tile, int i) {
    return (ik_block){tile->words[0][i], tile->words[1][i], tile->words[2][i], tile->words[3][i]};
}

#define IK_STORE_AS(type)               \
    for (int64_t i = 0; i < count; i++) \
    ((type *)out.data)[(first + i) * out.column_stride] = (type)values[i]

/* out[first + i] = values[i], cut to the output's width. */
IK_INLINE void ik_store_integers(ik_view out, int bytes, int64_t first, const uint64_t *values,
                                 int64_t count) {
    if (bytes == 8)
        IK_STORE_AS(uint64_t);
    else if (bytes == 4)
        IK_STORE_AS(uint32_t);
    else if (bytes == 2)
        IK_STORE_AS(uint16_t);
    else
        IK_STORE_AS(uint8_t);
}

/* Blocks `first` on of a current key: `count` of them, and as many more as fill a vector. */
void IK_ISA_NAME(ik_random_blocks)(ik_random_key key, uint64_t first, int count,
                                   ik_block_tile *tile);

ik_status IK_ISA_NAME(ik_random_draw)(const ik_queue *queue, const ik_draw_plan *plan);
ik_status IK_ISA_NAME(ik_random_permute)(const ik_queue *queue, const ik_permute_plan *plan);

/* The elements of the tile's first `blocks` blocks, in order. */
void IK_ISA_NAME(ik_random_uniforms_f32)(const ik_block_tile *tile, int blocks, float *out);
void IK_ISA_NAME(ik_random_uniforms_f64)(const ik_block_tile *tile, int blocks, double *out);
void IK_ISA_NAME(ik_random_normals_f32)(const ik_block_tile *tile, int blocks, float *out);
void IK_ISA_NAME(ik_random_normals_f64)(const ik_block_tile *tile, int blocks, double *out);

#endif
