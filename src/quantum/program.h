/* A compiled circuit, as the kernels read it.
 *
 * Amplitudes never move. A wire is a pair of masks over an amplitude's index: its value is the
 * parity of index & `parity`, and index ^ `flip` changes that wire alone. CNOT and SWAP only
 * change these masks, while compiling. Every other gate becomes rotations in SU(2), with up to two
 * controls, and a global phase. Rotations that can meet are fused into one op.
 *
 * Bits of the index are given out in the order that ops first need them. So a state that starts
 * as |0> fills a prefix of its array, which doubles as wires come into use, and the first layer of
 * a circuit costs as much as two gates.
 */
#ifndef IK_QUANTUM_PROGRAM_H
#define IK_QUANTUM_PROGRAM_H

#include "core/status.h"
#include "quantum/bits.h"

#include <isokern/quantum.h>

enum {
    QUANTUM_MAX_BITS = IK_QUANTUM_MAX_QUBITS + 1, /* one may be hidden, to carry the phase */
    QUANTUM_MAX_TILE_BITS = 12,
    QUANTUM_MAX_CONTROLS = 2,
    QUANTUM_SEGMENT_BITS = 8 /* a sum over a state is cut into segments of this many bits */
};

/* An axis is its place in the quaternion (w, x, y, z), which stands for w - i(xX + yY + zZ). */
enum { QUANTUM_X = 1, QUANTUM_Y = 2, QUANTUM_Z = 3 };

/* exp(-i scale x P) for an input or weight x and the axis P, or else constant number `index`. */
typedef struct quantum_factor {
    double scale;
    int32_t index;
    uint8_t source, axis;
    bool is_bit; /* x must be 0 or 1, and has no gradient */
} quantum_factor;

/* A quaternion in both precisions. */
typedef struct quantum_constant {
    double wide[4];
    float narrow[4];
} quantum_constant;

/* A product of factors on one wire. Its masks are split between the place in a tile and the
 * tile's number. */
typedef struct quantum_op {
    uint32_t tile_parity, tile_control[QUANTUM_MAX_CONTROLS];
    int32_t first_factor;
    uint16_t flip, parity, control[QUANTUM_MAX_CONTROLS];
    uint16_t first_slope; /* its factors' place among those of the pass */
    uint8_t factors, controls;
    uint8_t width; /* places from 2^width on still hold zeros */
    uint8_t pivot; /* the highest bit of `flip` */
    bool has_gradient;
} quantum_op;

/* Ops that share one trip through memory: their flips all stay within a tile. Place j of tile t is
 * the index quantum_deposit(t, tile_mask) ^ quantum_combine(basis, j). */
typedef struct quantum_pass {
    uint64_t basis[QUANTUM_MAX_TILE_BITS], tile_mask;
    int32_t bits;         /* of a place in a tile */
    int32_t tile_bits;    /* of a tile's number */
    int32_t filled;       /* before the pass, memory from index 2^filled on stands for zeros */
    int32_t filled_width; /* and so do the places from 2^filled_width on */
    int32_t starts;       /* the state before it is |0>, which is not in memory */
    int32_t first_op, ops, slopes;
    int32_t first_use, input_uses, weight_uses;
} quantum_pass;

/* One factor's slope belongs to one input or weight. A pass lists inputs first, by index. */
typedef struct quantum_use {
    int32_t index;
    uint16_t slope;
    uint16_t run; /* on the first use of an index, how many there are; else 0 */
} quantum_use;

/* Takes psi to coefficient * (-1)^(index . parity) * psi[index ^ flip], and times -i if
 * flip . parity is odd. */
typedef struct quantum_term {
    uint64_t flip, parity;
    double coefficient;
} quantum_term;

/* An expectation is one sum of terms. A variance is two: the observable, then its square. */
typedef struct quantum_observable {
    int64_t column;
    int32_t sum, is_variance;
} quantum_observable;

/* Probabilities or the state. The last four are places among the program's masks. */
typedef struct quantum_readout {
    int64_t column;
    int32_t wires, is_state;
    int32_t to_index;   /* a table, from outcome << segment bits | segment */
    int32_t to_outcome; /* a table, from an index */
    int32_t order; /* a table: a way through the outcomes that reads and writes whole cache lines */
    int32_t summed; /* the flips within a segment of the other wires */
} quantum_readout;

/* A sum over 2^bits amplitudes has 2^this segments. */
IK_INLINE int quantum_segment_bits(int bits) {
    return bits > QUANTUM_SEGMENT_BITS ? bits - QUANTUM_SEGMENT_BITS : 0;
}

typedef struct quantum_program {
    const quantum_factor *factors;
    const quantum_constant *constants;
    const quantum_op *ops;
    const quantum_use *uses;
    const quantum_term *terms;
    const int32_t *sum_starts; /* in `terms`, and the end */
    const quantum_observable *observables;
    const uint64_t *masks;
} quantum_program;

#endif
