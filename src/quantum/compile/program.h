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
 *
 * A pass is one trip of the state through memory, tile by tile. It is cut into legs, whose tables
 * of angles and slopes have a bounded size, and those into stages, which a GPU runs in registers.
 * A state that fits one tile is "whole": it has one pass of any number of legs, and is measured
 * there too. Every other pass has one leg.
 */
#ifndef IK_QUANTUM_PROGRAM_H
#define IK_QUANTUM_PROGRAM_H

#include "core/status.h"
#include "quantum/compile/bits.h"

#include <isokern/quantum.h>

enum {
    QUANTUM_MAX_BITS = IK_QUANTUM_MAX_QUBITS + 1, /* one may be hidden, to carry the phase */
    QUANTUM_MAX_TILE_BITS = 12,
    QUANTUM_MAX_CONTROLS = 2,
    QUANTUM_SEGMENT_BITS = 8, /* a sum over a state is cut into segments of this many bits */
    QUANTUM_HELD_BITS = 4,    /* a GPU thread holds 2^this amplitudes; smaller tiles are padded */
    QUANTUM_HELD = 1 << QUANTUM_HELD_BITS,
    QUANTUM_LEAST_BLOCK_BITS = 6
};

/* These bound a kernel's tables, whatever the depth. */
enum {
    QUANTUM_OP_FACTORS = 16,
    QUANTUM_LEG_OPS = 64,
    QUANTUM_LEG_TURNS = 320,
    QUANTUM_LEG_SLOPES = QUANTUM_OP_FACTORS << QUANTUM_LEAST_BLOCK_BITS
};

/* On a GPU, a team of 2^this threads has one tile, */
IK_INLINE int quantum_team_bits(int bits) {
    return (int)ik_max(0, bits - QUANTUM_HELD_BITS);
}

/* and a block has 2^this teams, each with a row of its own. */
IK_INLINE int quantum_block_row_bits(int bits) {
    return (int)ik_max(0, QUANTUM_LEAST_BLOCK_BITS - quantum_team_bits(bits));
}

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
 * tile's number. Bit k of a `held_` mask is the parity of a thread's amplitude k; see the stage.
 *
 * A leg's tables have one turn for an op and one slope for each factor. If it reads an input, they
 * have that many for each row of a block, side by side. */
typedef struct __attribute__((aligned(8))) quantum_op {
    uint32_t tile_parity;
    uint16_t parity, held_parity; /* the latter only where the op's own bit of k is 0 */
    uint16_t first_turn, first_slope;
    uint8_t controls, factors;
    bool is_per_row, has_gradient;
    uint32_t tile_control[QUANTUM_MAX_CONTROLS];
    uint16_t control[QUANTUM_MAX_CONTROLS], held_control[QUANTUM_MAX_CONTROLS];
    int32_t first_factor;
    uint16_t flip;
    uint8_t width;   /* places from 2^width on still hold zeros */
    uint8_t by_turn; /* on op i of a leg, the op that comes i-th in the order of first_turn */
} quantum_op;

/* What a thread needs of an op, to run it without reading the op itself. */
enum {
    QUANTUM_TURN_MASK = (1 << 12) - 1, /* its first_turn */
    QUANTUM_IS_THERE = 1 << 12,
    QUANTUM_IS_PER_ROW = 1 << 13,
    QUANTUM_HAS_GRADIENT = 1 << 14,
    QUANTUM_IS_PLAIN = 1 << 15 /* it treats all of a thread's pairs alike */
};

/* Successive ops with independent flips. Amplitude k of a team's member m is the place
 * combine(members, m) ^ combine(flips, k), so op j joins the amplitudes that differ in bit j.
 * Above its place, bit j of a member is that place's parity for op j. */
typedef struct __attribute__((aligned(16))) quantum_stage {
    uint16_t members[QUANTUM_MAX_TILE_BITS - QUANTUM_HELD_BITS];
    uint16_t flips[QUANTUM_HELD_BITS];
    uint16_t briefs[QUANTUM_HELD_BITS];
    int32_t first_op, ops;
    uint32_t busy; /* the members from number `busy` on hold zeros */
} quantum_stage;

/* The turns of its row_ops, which read an input, come first. */
typedef struct quantum_leg {
    int32_t first_op, ops, row_ops;
    int32_t first_stage, stages;
    int32_t first_use, input_uses, weight_uses;
} quantum_leg;

/* Its ops' flips all stay within a tile. Place j of tile t is the index
 * quantum_deposit(t, tile_mask) ^ quantum_combine(basis, j). */
typedef struct quantum_pass {
    uint64_t basis[QUANTUM_MAX_TILE_BITS], tile_mask;
    int32_t bits;         /* of a place in a tile */
    int32_t tile_bits;    /* of a tile's number */
    int32_t filled;       /* before the pass, memory from index 2^filled on stands for zeros */
    int32_t filled_width; /* and so do the places from 2^filled_width on */
    int32_t starts;       /* the state before it is |0>, which is not in memory */
    int32_t first_leg, legs;
    int32_t most_ops, most_stages, most_turns, most_slopes; /* in a leg */
} quantum_pass;

/* One factor's slope belongs to one input or weight. A leg lists inputs first, by index. */
typedef struct quantum_use {
    int32_t index;
    uint16_t slope;
    uint16_t run : 15; /* on the first use of an index, how many there are; else 0 */
    uint16_t is_per_row : 1;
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
    const quantum_stage *stages;
    const quantum_leg *legs;
    const quantum_use *uses;
    const quantum_term *terms;
    const int32_t *sum_starts; /* in `terms`, and the end */
    const quantum_observable *observables;
    const uint64_t *masks;
} quantum_program;

#endif
