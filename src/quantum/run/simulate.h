/* The algorithm for the rows in flight, over a back end's kernels. */
#ifndef IK_QUANTUM_SIMULATE_H
#define IK_QUANTUM_SIMULATE_H

#include "quantum/compile/plan.h"
#include "quantum/run/kernels.h"

typedef struct quantum_flight {
    const ik_quantum_plan *plan;
    const quantum_schedule *schedule;
    const quantum_kernels *kernels;
    const ik_queue *queue;
    bool has_states; /* job.state is the caller's; going backward, it holds the final state */
    quantum_job job;
} quantum_flight;

static inline bool quantum_is_whole(const quantum_flight *flight) {
    return flight->schedule->passes.items[0].bits == flight->job.bits;
}

/* Whether one kernel does all of a direction's work, with no step that reads the states. */
static inline bool quantum_is_self_contained(const quantum_flight *flight) {
    return quantum_is_whole(flight) && !flight->job.readouts && !flight->job.amplitude_bits;
}

/* Lays out the scratch for job.rows rows and returns its size. With a `base`, it also sets the
 * job's pointers to it. */
size_t quantum_lay_out(quantum_flight *flight, char *base);

/* Going backward, it sets the gradients of the inputs and adds to job.weight_sums. */
ik_status quantum_simulate(const quantum_flight *flight);

#endif
