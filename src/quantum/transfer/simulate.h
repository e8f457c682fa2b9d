/* The algorithm for one chunk of rows, over a back end's kernels. */
#ifndef IK_QUANTUM_TRANSFER_SIMULATE_H
#define IK_QUANTUM_TRANSFER_SIMULATE_H

#include "quantum/compile/plan.h"
#include "quantum/transfer/kernels.h"

typedef struct transfer_chunk {
    const ik_quantum_plan *plan;
    const transfer_kernels *kernels;
    const quantum_kernels *shared; /* for folds */
    const ik_queue *queue;
    transfer_job job;
    int64_t checkpoints; /* states beside the first */
    char *states;
} transfer_chunk;

size_t transfer_state_bytes(const transfer_job *job);

/* Points the buffers for the job's rows into `base`, or with NULL only measures them. Returns their
 * size. */
size_t transfer_lay_out(transfer_chunk *chunk, char *base);

/* Going backward, it sets the gradients of the inputs and adds to the job's weight_sums. */
ik_status transfer_simulate(transfer_chunk *chunk);

#endif
