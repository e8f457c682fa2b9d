/* The random family's kernel table for one instruction set. */
#include "random/cpu/tiles.h"

static ik_status advance(const ik_queue *queue, uint64_t *counter) {
    (void)queue;
    counter[1]++;
    return IK_OK;
}

const ik_random_kernels IK_ISA_NAME(ik_random_kernels) = {
    .draw = IK_ISA_NAME(ik_random_draw),
    .permute = IK_ISA_NAME(ik_random_permute),
    .advance = advance,
};
