/* A circuit as small real matrices, one for each fused op, on a vector of reals.
 *
 * For a state vector, an index is the part (real or imaginary) above an amplitude's index. For a
 * density matrix it is x above z of pauli_basis.h, in which CNOT still only changes masks. At
 * either end, Hadamard transforms over z lead from and to the form that is loaded and measured:
 *
 *     h[x][j] = Re rho[j][j ^ x] + Im rho[j][j ^ x]
 */
#ifndef IK_QUANTUM_COMPILE_TRANSFERS_H
#define IK_QUANTUM_COMPILE_TRANSFERS_H

#include "quantum/compile/program.h"

/* It acts on each coset of its `bits` flips. Bit k of a member's label, which is its row in the
 * matrix, is its parity under parity[k]. A rotation's factor has the whole angle in its scale if
 * the circuit is noisy. */
typedef struct quantum_transfer {
    uint64_t flip[4], parity[4], control[QUANTUM_MAX_CONTROLS];
    int32_t first_factor;
    uint8_t factors, bits;
    uint8_t idle_bits; /* the highest bits of an amplitude's index, which no op has yet flipped */
    uint8_t sources;   /* a bit for each ik_quantum_source that has a gradient here */
    bool is_signed;    /* where x . z is odd on the other wires, labels with one Y change sign */
    bool is_whole;     /* its one factor is for two wires or of varying Kraus operators */
} quantum_transfer;

#endif
