/* A compiled circuit, as the host holds it. */
#ifndef IK_QUANTUM_PLAN_H
#define IK_QUANTUM_PLAN_H

#include "quantum/circuit.h"

/* These bound the scratch of a row, whatever the depth. */
enum { QUANTUM_OP_FACTORS = 32, QUANTUM_PASS_OPS = 128, QUANTUM_PASS_SLOPES = 512 };

/* An op before it has a place in a pass. */
typedef struct quantum_fused {
    quantum_site site;
    int32_t first_factor, factors;
} quantum_fused;

/* The ops in passes, for one size of tile. */
typedef struct quantum_schedule {
    LIST(quantum_pass) passes;
    LIST(quantum_op) ops;
    LIST(quantum_use) uses;
    int most_ops, most_slopes; /* in a pass */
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
    bool has_variance;

    LIST(quantum_factor) factors;
    LIST(quantum_constant) constants;
    LIST(quantum_term) terms;
    LIST(int32_t) sum_starts;
    LIST(quantum_observable) observables;
    LIST(quantum_readout) readouts;
    LIST(uint64_t) masks;

    /* Tilings whose tile holds the whole state share the first schedule. */
    const quantum_schedule *schedule[QUANTUM_TILINGS];
    quantum_schedule owned[QUANTUM_TILINGS];
};

static inline bool quantum_has_gradient(quantum_factor factor) {
    return factor.source != IK_QUANTUM_CONSTANT && !factor.is_bit;
}

/* Fills the plan's schedules. It has all else already. */
ik_status quantum_make_schedules(ik_quantum_plan *plan, const quantum_fused *ops, int64_t count);

#endif
