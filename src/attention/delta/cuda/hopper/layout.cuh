/* The workspace on Hopper, where a whole span is one chunk of kernels.h.
 *
 * Matrices are in blocks of 8 x 8, each of which is one register of a warp. */
#ifndef IK_ATTENTION_DELTA_CUDA_HOPPER_LAYOUT_CUH
#define IK_ATTENTION_DELTA_CUDA_HOPPER_LAYOUT_CUH

#include "attention/common/cuda/hopper_tiles.cuh"
#include "attention/delta/cuda/mma/tiles.cuh"
#include "attention/delta/cuda/tokens.cuh"

namespace delta::hopper {

constexpr int GROUP = warpgroup::THREADS, BLOCKS = SPAN / 8;
constexpr int WARP_COLUMNS = 8, GROUP_COLUMNS = 4 * WARP_COLUMNS; /* of the state, in a scan */
static_assert(SPAN == SIDE && MMA_KEYS == 2 * SIDE);

/* A block's two planes, high and low. */
using SplitBlock = char[2][BLOCK_BYTES];

/* `query`, `read` and `write` multiply the rows of Q', K' and K". A forward pass needs only what
 * comes before `beta`. */
struct alignas(16) ScanFactors {
    float total, padding[3];
    float query[SPAN], read[SPAN];
    float beta[SPAN], write[SPAN], written[SPAN], removed[SPAN]; /* beta write, and -beta read */
};

/* With T = (I + L beta)^-1, a forward pass has write beta T and scale P beta T, which both multiply
 * V - K' S. A backward pass has A = -T L and scale P: then T = I + A beta, and the reverse scan's
 * inverse (I + beta L)^-1 = I + beta A. */
enum Triangle { SOLUTION, SCORES };

struct alignas(128) Record {
    SplitBlock triangles[2][BLOCKS * (BLOCKS + 1) / 2]; /* row by row, up to the diagonal */
    ScanFactors factors;
    SpanTokens tokens; /* for the keys' pass */
};

/* What the backward pass keeps of a span, for one warp's columns. Each of those is a row here. */
struct KeptColumns {
    char states[2][MMA_KEYS / 8][BLOCK_BYTES]; /* S on entry, and D on leaving */
    SplitBlock residual[BLOCKS], grad_update[BLOCKS];
    char grad_out[BLOCKS][BLOCK_BYTES];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

IK_DEVICE void write_block(char *block, uint32_t pair) {
    ((uint32_t *)block)[threadIdx.x % WARP] = pair;
}

#endif

} // namespace delta::hopper

#endif
