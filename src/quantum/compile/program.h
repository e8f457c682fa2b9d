/* A compiled circuit, as the kernels read it.
 *
 * Amplitudes never move. A wire is a pair of masks over an amplitude's index: its value is the
 * parity of index & `parity`, and index ^ `flip` changes that wire alone. CNOT and SWAP only
 * change these masks, while compiling. Every other gate becomes rotations in SU(2), with up to two
 * controls, and a global phase. Successive rotations on a wire fuse into one op.
 *
 * Bits of the index are assigned in the order that ops first need them. So a state that starts
 * as |0> fills a prefix of its array, which doubles as wires come into use, and the first layer of
 * a circuit costs as much as two gates.
 *
 * Ops are scheduled at three levels:
 *   pass     one trip of the state through memory, a tile at a time. An amplitude's index within
 *            its tile is its "place".
 *   section  as many ops of a pass as fit the kernels' fixed tables of rotations and gradients
 *   stage    up to four ops of a section, which a GPU thread applies in registers
 * A single-tile state has one pass of any number of sections, which also measures it. Every other
 * pass has one section.
 */
#ifndef IK_QUANTUM_COMPILE_PROGRAM_H
#define IK_QUANTUM_COMPILE_PROGRAM_H

#include "quantum/compile/bits.h"
#include "runtime/status.h"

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
    QUANTUM_SECTION_OPS = 64,
    QUANTUM_SECTION_ROTATIONS = 320,
    QUANTUM_SECTION_GRADS = QUANTUM_OP_FACTORS << QUANTUM_LEAST_BLOCK_BITS
};

/* On a GPU, a group of 2^this threads works on one tile, */
IK_INLINE int quantum_group_bits(int bits) {
    return (int)ik_max(0, bits - QUANTUM_HELD_BITS);
}

/* and a block has 2^this groups, each with a row of its own. */
IK_INLINE int quantum_block_row_bits(int bits) {
    return (int)ik_max(0, QUANTUM_LEAST_BLOCK_BITS - quantum_group_bits(bits));
}

/* An axis is its place in the quaternion (w, x, y, z), which stands for w - i(xX + yY + zZ). */
enum { QUANTUM_X = 1, QUANTUM_Y = 2, QUANTUM_Z = 3 };

/* What a noisy circuit's factor may have for an axis; see transfers.h. */
enum {
    QUANTUM_BIT_FLIP = QUANTUM_Z + 1, /* These five have the strength scale x, or else `scale`. */
    QUANTUM_PHASE_FLIP,
    QUANTUM_DEPOLARIZING,
    QUANTUM_AMPLITUDE_DAMPING,
    QUANTUM_PHASE_DAMPING,
    QUANTUM_KRAUS, /* `scale` numbers from input or weight `index` on */
    QUANTUM_MATRIX /* the constants from number `index` on, four entries in each */
};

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
 * A section's tables hold a rotation (a quaternion) for each op and a gradient for each factor.
 * If the op reads an input, they have that many for each row of a block, side by side. */
typedef struct __attribute__((aligned(8))) quantum_op {
    uint32_t tile_parity;
    uint16_t parity, held_parity; /* the latter only where the op's own bit of k is 0 */
    uint16_t first_rotation, first_grad;
    uint8_t controls, factors;
    bool is_per_row, has_gradient;
    uint32_t tile_control[QUANTUM_MAX_CONTROLS];
    uint16_t control[QUANTUM_MAX_CONTROLS], held_control[QUANTUM_MAX_CONTROLS];
    int32_t first_factor;
    uint16_t flip;
    uint8_t width;       /* places from 2^width on still hold zeros */
    uint8_t by_rotation; /* on a section's op i: the op with the i-th lowest first_rotation */
} quantum_op;

/* An op's descriptor: all that a thread needs to apply a uniform op, without loading the op. */
enum {
    QUANTUM_ROTATION_MASK = (1 << 12) - 1, /* its first_rotation */
    QUANTUM_IS_PRESENT = 1 << 12,
    QUANTUM_IS_PER_ROW = 1 << 13,
    QUANTUM_HAS_GRADIENT = 1 << 14,
    QUANTUM_IS_UNIFORM = 1 << 15 /* it treats all of a thread's pairs alike */
};

/* Successive ops with independent flips. Amplitude k of thread t in a group is at the place
 * combine(thread_basis, t) ^ combine(flips, k), so op j pairs the amplitudes that differ in bit j.
 * Bit QUANTUM_MAX_TILE_BITS + j of a thread_basis entry is its parity for op j. */
typedef struct __attribute__((aligned(16))) quantum_stage {
    uint16_t thread_basis[QUANTUM_MAX_TILE_BITS - QUANTUM_HELD_BITS];
    uint16_t flips[QUANTUM_HELD_BITS];
    uint16_t descriptors[QUANTUM_HELD_BITS];
    int32_t first_op, ops;
    uint32_t busy; /* the threads from number `busy` on hold zeros */
} quantum_stage;

/* The rotations of its row_ops, which read an input, come first. */
typedef struct quantum_section {
    int32_t first_op, ops, row_ops;
    int32_t first_stage, stages;
    int32_t first_use, input_uses, weight_uses;
} quantum_section;

/* Its ops' flips all stay within a tile. Place j of tile t is the index
 * quantum_deposit(t, tile_mask) ^ quantum_combine(basis, j). */
typedef struct quantum_pass {
    uint64_t basis[QUANTUM_MAX_TILE_BITS], tile_mask;
    int32_t bits;         /* of a place in a tile */
    int32_t tile_bits;    /* of a tile's number */
    int32_t filled;       /* before the pass, memory from index 2^filled on stands for zeros */
    int32_t filled_width; /* and so do the places from 2^filled_width on */
    int32_t starts;       /* the state before it is |0>, which is not in memory */
    int32_t first_section, sections;
    int32_t most_ops, most_stages, most_rotations, most_grads; /* in a section */
} quantum_pass;

/* Says which input or weight a factor's gradient is added to. A section lists inputs first, by
 * index. */
typedef struct quantum_use {
    int32_t index;
    uint16_t grad;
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
    const quantum_section *sections;
    const quantum_use *uses;
    const quantum_term *terms;
    const int32_t *sum_starts; /* in `terms`, and the end */
    const quantum_observable *observables;
    const uint64_t *masks;
} quantum_program;

#endif
