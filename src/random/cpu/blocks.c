/* Philox on the CPU. Lanes split the blocks.
 *
 * Floor: 20 whole products of words for each block, of which a vector multiplier makes half as
 * many at a time as it has lanes.
 */
#include "random/cpu/tiles.h"

void IK_ISA_NAME(ik_random_blocks)(ik_random_key key, uint64_t first, int count,
                                   ik_block_tile *tile) {
    ik_lanes low;
    for (int lane = 0; lane < WORD_LANES; lane++)
        low[lane] = (uint32_t)first + (uint32_t)lane;
    for (int i = 0; i < count; i += WORD_LANES, low += (uint32_t)WORD_LANES) {
        ik_lanes minus_carry = (ik_lanes)(low < (uint32_t)first);
        ik_block_lanes blocks = ik_philox(key, low, (uint32_t)(first >> 32) - minus_carry);
        *(ik_lanes *)&tile->words[0][i] = blocks.w0;
        *(ik_lanes *)&tile->words[1][i] = blocks.w1;
        *(ik_lanes *)&tile->words[2][i] = blocks.w2;
        *(ik_lanes *)&tile->words[3][i] = blocks.w3;
    }
}
