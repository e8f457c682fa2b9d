/* The algorithm for one chunk of rows, over a back end's kernels. */
#ifndef IK_QUANTUM_RUN_SIMULATE_H
#define IK_QUANTUM_RUN_SIMULATE_H

#include "quantum/compile/plan.h"
#include "quantum/run/kernels.h"

typedef struct quantum_chunk {
    const ik_quantum_plan *plan;
    const quantum_schedule *schedule;
    const quantum_kernels *kernels;
    const ik_queue *queue;
    bool has_states; /* job.state is the caller's; going backward, it holds the final state */
    quantum_job job;
} quantum_chunk;

static inline bool quantum_is_single_tile(const quantum_chunk *chunk) {
    return chunk->schedule->passes.items[0].bits == chunk->job.bits;
}

/* Whether one kernel does all of a direction's work, with no step that reads the states. */
static inline bool quantum_is_self_contained(const quantum_chunk *chunk) {
    return quantum_is_single_tile(chunk) && !chunk->job.readouts && !chunk->job.amplitude_bits &&
           !chunk->job.section_blocks;
}

/* Points the job's buffers for job.rows rows into `base`, or with NULL only measures them. Returns
 * their size. */
size_t quantum_lay_out(quantum_chunk *chunk, char *base);

/* Going backward, it sets the gradients of the inputs and adds to job.weight_sums. */
ik_status quantum_simulate(const quantum_chunk *chunk);

#endif
