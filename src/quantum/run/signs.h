/* The signs of a Pauli word over 16 amplitudes, once for CUDA threads and for CPU vectors.
 *
 * Amplitude k has the product of signs[j] over the bits j of k, and each of those is 1 or -1.
 */
#ifndef IK_QUANTUM_RUN_SIGNS_H
#define IK_QUANTUM_RUN_SIGNS_H

#include "quantum/run/rotation.h"

IN_KERNEL bool is_imaginary(const quantum_term *term) {
    return quantum_parity(term->flip & term->parity);
}

/* Whether two terms pair the same parts of the same amplitudes, and differ only in factors. */
IN_KERNEL bool have_same_partners(const quantum_term *a, const quantum_term *b) {
    return a->flip == b->flip && is_imaginary(a) == is_imaginary(b);
}

OVER_LANES lanes signed_four(const lanes values[4], const lanes signs[2]) {
    return ADD(signs[1], ADD(signs[0], values[3], values[2]), ADD(signs[0], values[1], values[0]));
}

OVER_LANES lanes signed_sum(const lanes values[QUANTUM_HELD], const lanes signs[4]) {
    const lanes fours[] = {signed_four(values, signs), signed_four(values + 4, signs),
                           signed_four(values + 8, signs), signed_four(values + 12, signs)};
    return signed_four(fours, signs + 2);
}

OVER_LANES void add_to_four(lanes sums[4], lanes value, const lanes signs[2]) {
    lanes upper = signs[1] * value;
    sums[0] += value, sums[1] = ADD(signs[0], value, sums[1]);
    sums[2] += upper, sums[3] = ADD(signs[0], upper, sums[3]);
}

OVER_LANES void add_signed(lanes sums[QUANTUM_HELD], lanes value, const lanes signs[4]) {
    lanes upper = signs[3] * value;
    add_to_four(sums, value, signs);
    add_to_four(sums + 4, signs[2] * value, signs);
    add_to_four(sums + 8, upper, signs);
    add_to_four(sums + 12, signs[2] * upper, signs);
}

#endif
