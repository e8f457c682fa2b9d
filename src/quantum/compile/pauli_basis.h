/* Channels on one or two wires as real matrices, for C and CUDA alike.
 *
 * A density matrix is held as its traces with the Hermitian operators B = X^x Z^z, times -i if
 * x . z is odd. On wire t of a channel, bit 2 t of a label is x and the next is z. So one wire's
 * labels stand for I, X, Z and -Y. On d states, Kraus operators K have the matrix
 *
 *     M[a][b] = sum over K of tr(B_a K B_b K*) / d
 */
#ifndef IK_QUANTUM_COMPILE_PAULI_BASIS_H
#define IK_QUANTUM_COMPILE_PAULI_BASIS_H

#include "quantum/compile/program.h"

#define QUANTUM_TRACE_TOLERANCE 1e-5

/* A label's x (part 0) or z (part 1), with the first wire in the highest bit. */
IK_INLINE int quantum_label_part(int wires, int label, int part) {
    label >>= part;
    return wires == 1 ? label & 1 : (label & 1) << 1 | (label >> 2 & 1);
}

/* Operators lie end to end, row-major, with real and imaginary parts side by side. Number `at` of
 * B_a K B_b is *sign times the number of K whose place is returned. */
IK_INLINE int quantum_sandwich(int wires, int a, int b, int at, double *sign) {
    int ax = quantum_label_part(wires, a, 0), az = quantum_label_part(wires, a, 1);
    int bx = quantum_label_part(wires, b, 0), bz = quantum_label_part(wires, b, 1);
    int column = at >> 1, row = column >> wires;
    int turns = 3 * (quantum_parity(ax & az) + quantum_parity(bx & bz)) +
                2 * quantum_parity((az & (row ^ ax)) ^ (bz & column));
    *sign = (turns + !(at & 1)) & 2 ? -1 : 1;
    return at ^ (ax << wires | bx) << 1 ^ (turns & 1);
}

/* Writes the 16^wires entries of M for `count` operators. */
void quantum_kraus_matrix(int wires, const double *operators, int count, quantum_constant *out);

#endif
