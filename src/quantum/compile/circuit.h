/* A circuit being described. Its gates are lowered as they come; see program.h. */
#ifndef IK_QUANTUM_COMPILE_CIRCUIT_H
#define IK_QUANTUM_COMPILE_CIRCUIT_H

#include "quantum/compile/list.h"
#include "quantum/compile/program.h"

/* Where a rotation acts. */
typedef struct quantum_site {
    uint64_t flip, parity;
    uint64_t control[QUANTUM_MAX_CONTROLS]; /* parities, descending; 0 for none */
    bool is_diagonal;
} quantum_site;

typedef struct quantum_rotation {
    quantum_site site;
    quantum_factor factor;
    double constant[4];
    /* A channel of Kraus operators has an entry for each of its wires, the first with the factor.
     */
    uint8_t kraus_wires;
} quantum_rotation;

struct ik_quantum_circuit {
    int qubits;
    int64_t gates, inputs, weights, outputs;
    bool checks_values, is_noisy;
    uint64_t used_wires;

    /* The wires' masks now. At the start both are bit number `wire`. */
    uint64_t flip[QUANTUM_MAX_BITS], parity[QUANTUM_MAX_BITS];
    LIST(quantum_rotation) rotations;
    LIST(quantum_constant) matrices; /* of constant Kraus operators */

    /* The global phase is `phase`, less scale * x for each of these. */
    double phase;
    LIST(quantum_factor) phases;

    ik_quantum_amplitudes amplitudes;
    int amplitude_wires;
    bool starts_with_density; /* then the amplitudes are its entries */
    int32_t amplitude_wire[IK_QUANTUM_MAX_QUBITS];

    /* Masks here have a bit for each wire, and each readout's wires follow the last one's, least
     * significant first. */
    LIST(quantum_term) terms;
    LIST(int32_t) sum_ends;
    LIST(quantum_observable) observables;
    LIST(quantum_readout) readouts;
    LIST(int32_t) readout_wires;
};

/* Checks that the wires exist and differ, and gives their bits. `what` names the operation. */
ik_status quantum_check_wires(const ik_quantum_circuit *circuit, const char *what,
                              const int32_t *wires, int count, uint64_t *bits);

/* The checks and the room that every gate needs. Nothing may fail after it. */
ik_status quantum_admit_gate(ik_quantum_circuit *circuit, const char *name, const int32_t *wires,
                             int wire_count);

/* Checks that the circuit, which may be NULL, is small enough for noise. */
ik_status quantum_check_noisy_size(const ik_quantum_circuit *circuit);

/* Notes that the circuit reads the inputs or the weights below `end`. */
static inline void quantum_widen(ik_quantum_circuit *circuit, int source, int64_t end) {
    int64_t *width = source == IK_QUANTUM_INPUT ? &circuit->inputs : &circuit->weights;
    *width = ik_max(*width, end);
}

/* The quaternion of `first` and then `second`. `product` may be either. */
void quantum_compose(const double first[4], const double second[4], double product[4]);

#endif
