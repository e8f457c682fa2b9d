/* Uniforms and normals from a tile of blocks. Lanes split the blocks. */
#include "random/reals.h"
#include "random/cpu/tiles.h"

enum { PER_BLOCK = sizeof(ik_block) / sizeof(real) };

void IK_REAL_NAME(ik_random_uniforms)(const ik_block_tile *tile, int blocks, real *restrict out) {
    for (int i = 0; i < blocks; i++)
        ik_block_uniforms(ik_tile_block(tile, i), out + i * PER_BLOCK);
}

void IK_REAL_NAME(ik_random_normals)(const ik_block_tile *tile, int blocks, real *restrict out) {
    for (int i = 0; i < blocks; i++)
        ik_block_normals(ik_tile_block(tile, i), out + i * PER_BLOCK);
}
