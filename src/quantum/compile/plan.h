/* A compiled circuit, as the host holds it. */
#ifndef IK_QUANTUM_COMPILE_PLAN_H
#define IK_QUANTUM_COMPILE_PLAN_H

#include "quantum/compile/circuit.h"
#include "quantum/compile/transfers.h"

/* An op before it is scheduled. */
typedef struct quantum_fused {
    quantum_site site;
    int32_t first_factor, factors;
    uint8_t kraus_wires; /* of a channel that nothing can join, with an op for each wire */
} quantum_fused;

/* The ops in passes, for one size of tile. */
typedef struct quantum_schedule {
    LIST(quantum_pass) passes;
    LIST(quantum_section) sections;
    LIST(quantum_stage) stages;
    LIST(quantum_op) ops;
    LIST(quantum_use) uses;
    int most_ops; /* in a section */
} quantum_schedule;

/* A GPU takes the largest tile that its shared memory holds. */
typedef enum quantum_tiling {
    QUANTUM_TILES_12,
    QUANTUM_TILES_11,
    QUANTUM_TILES_10,
    QUANTUM_TILES_CPU,
    QUANTUM_TILINGS
} quantum_tiling;

struct ik_quantum_plan {
    ik_quantum_plan_info info;
    int bits;        /* of an index */
    double phase[2]; /* the constant part of the global phase, as a complex number */
    ik_quantum_amplitudes amplitudes;
    int amplitude_bits; /* they fill this many low bits of the index; 0 for none */
    bool has_variance, is_noisy, starts_with_density;

    LIST(quantum_factor) factors;
    LIST(quantum_constant) constants;
    LIST(quantum_term) terms;
    LIST(int32_t) sum_starts;
    LIST(quantum_observable) observables;
    LIST(quantum_readout) readouts;
    LIST(uint64_t) masks;

    /* For noise and for higher derivatives. */
    LIST(quantum_transfer) transfers;
    int64_t most_parameters; /* of one */

    /* Tilings whose tile holds the whole state share the first schedule. With noise all are empty.
     */
    const quantum_schedule *schedule[QUANTUM_TILINGS];
    quantum_schedule owned[QUANTUM_TILINGS];
};

static inline bool quantum_has_gradient(quantum_factor factor) {
    return factor.source != IK_QUANTUM_CONSTANT && !factor.is_bit;
}

static inline bool quantum_disturbs(const quantum_site *a, const quantum_site *b) {
    return !a->is_diagonal &&
           (quantum_parity(a->flip & b->parity) || quantum_parity(a->flip & b->control[0]) ||
            quantum_parity(a->flip & b->control[1]));
}

static inline bool quantum_commute(const quantum_site *a, const quantum_site *b) {
    return !quantum_disturbs(a, b) && !quantum_disturbs(b, a);
}

/* Moves the ops of the next stage to the front of numbers[count], and says how many they are. */
int quantum_choose_stage(const quantum_fused *ops, int32_t *numbers, int count);

/* Assigns a tile's 2^bits amplitudes to threads for the stage's ops, and fills their `held_` masks.
 */
void quantum_lay_out_stage(quantum_stage *stage, quantum_op *ops, int bits);

/* Fills the plan's schedules. It has all else already. */
ik_status quantum_make_schedules(ik_quantum_plan *plan, const quantum_fused *ops, int64_t count);

/* The same for its transfers. */
ik_status quantum_make_transfers(ik_quantum_plan *plan, const quantum_fused *ops, int64_t count);

/* Of a sum over 2^bits amplitudes. */
IK_INLINE int64_t quantum_segment_count(int bits) {
    return (int64_t)quantum_bit(quantum_segment_bits(bits));
}

/* Returns how many parts a rotation with controls has. */
enum { QUANTUM_MOST_PARTS = 3 << QUANTUM_MAX_CONTROLS };
int quantum_remove_controls(const quantum_rotation *rotation,
                            quantum_rotation parts[QUANTUM_MOST_PARTS]);

#endif
