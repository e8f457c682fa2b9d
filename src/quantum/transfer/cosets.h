/* An op's matrix on one coset in each lane.
 *
 * Floor for each coset and pair of components: 16 FMAs, or 256 on two wires, and as many for the
 * outer product. Where lanes hold neighbouring indices, they read their cosets in one order, so
 * that reads are whole vectors, and then sort the members by label. */
#ifndef IK_QUANTUM_TRANSFER_COSETS_H
#define IK_QUANTUM_TRANSFER_COSETS_H

#include "quantum/transfer/lanes.h"

/* `bits` and `has_neighbours` are constants once these functions are inlined. That is too late for
 * nvcc to unroll by, so there they belong to the type. */
#ifdef __CUDACC__
#define OVER_COSET template <typename lanes = void, typename real = lanes, typename coset> IN_KERNEL
template <int BITS> struct coset_of {
    static constexpr int bits = BITS;
    static constexpr bool has_neighbours = true;
#else
#define OVER_COSET IN_KERNEL
typedef struct coset coset;
struct coset {
    int bits;
    bool has_neighbours;        /* in its lanes, rather than rows */
    const lane_mask *odd_lanes; /* by mask: the lanes of odd parity */
#endif
    const transfer_job *job;
    const transfer_sweep *sweep;
    int last; /* the jets' last component */
    uint64_t first;
    lane_mask label[4], is_on, is_negated; /* `label` is that of the first member */
};

#ifdef __CUDACC__
#define IS_ODD(at, mask) (quantum_parity((at)->first & (mask)) != 0)
#define READ(at, state, index) (state)[index]
#define WRITE(at, state, index, value) ((state)[index] = (value))
#define MATRIX_ENTRY(at, matrix, entry) \
    __ldg((const real *)__builtin_assume_aligned(matrix, 16) + (entry))
#else
IN_KERNEL vmask IS_ODD(const coset *at, uint64_t mask) {
    vmask odd = (vmask){0} - (real_bits)quantum_parity(at->first & mask);
    return at->has_neighbours ? odd ^ at->odd_lanes[mask % LANES] : odd;
}

IN_KERNEL vreal READ(const coset *at, const real *state, uint64_t index) {
    if (!at->has_neighbours)
        return vload(state + index * LANES);
    return vshuffle(vload(state + index / LANES * LANES),
                    lane_numbers() ^ (real_bits)(index % LANES));
}

IN_KERNEL void WRITE(const coset *at, real *state, uint64_t index, vreal value) {
    if (!at->has_neighbours)
        vstore(state + index * LANES, value);
    else
        vstore(state + index / LANES * LANES,
               vshuffle(value, lane_numbers() ^ (real_bits)(index % LANES)));
}

IN_KERNEL vreal MATRIX_ENTRY(const coset *at, const real *matrix, int64_t entry) {
    return at->has_neighbours ? vsplat(matrix[entry * LANES]) : vload(matrix + entry * LANES);
}
#endif

OVER_COSET void move_to_coset(coset *at, int64_t number) {
    const quantum_transfer *op = &at->sweep->op;
    at->first = (uint64_t)number * (at->has_neighbours ? LANES : 1);
    UNROLL for (int k = 0; k < at->bits; k++) at->first += at->first & -at->sweep->pivots[k];
    UNROLL for (int k = 0; k < at->bits; k++) {
        if (!at->has_neighbours)
            at->first ^= op->flip[k] & -(uint64_t)quantum_parity(at->first & op->parity[k]);
        else
            at->label[k] = IS_ODD(at, op->parity[k]);
    }
    if (op->control[0])
        at->is_on = IS_ODD(at, op->control[0]) &
                    IS_ODD(at, op->control[1] ? op->control[1] : op->control[0]);
    if (!op->is_signed)
        return;
    at->is_negated = IS_ODD(at, at->first >> at->job->base.bits);
    UNROLL for (int k = 0; k < at->bits; k += 2) {
        if (at->has_neighbours)
            at->is_negated ^= at->label[k] & at->label[k + 1];
    }
}

OVER_COSET void sort_members(const coset *at, lanes *members) {
    if (!at->has_neighbours)
        return;
    UNROLL for (int k = 0; k < at->bits; k++) {
        UNROLL for (int a = 0; a < 1 << at->bits; a++) {
            if (a >> k & 1)
                continue;
            lanes low = members[a], high = members[a | 1 << k];
            members[a] = SELECT(at->label[k], high, low);
            members[a | 1 << k] = SELECT(at->label[k], low, high);
        }
    }
}

OVER_COSET void sign_members(const coset *at, lanes *members) {
    if (!at->sweep->op.is_signed)
        return;
    UNROLL for (int a = 0; a < 1 << at->bits; a++) {
        if ((a % 4 == 3) != (a / 4 == 3))
            members[a] = SELECT(at->is_negated, -members[a], members[a]);
    }
}

/* `state` is a row's, or the first lane's. */
OVER_COSET void read_members(const coset *at, const real *state, int component, lanes *members) {
    uint64_t first = ((uint64_t)component << at->job->bits) + at->first;
    UNROLL for (int a = 0; a < 1 << at->bits; a++) members[a] =
        READ(at, state, first ^ at->sweep->offsets[a]);
    sort_members(at, members);
    sign_members(at, members);
}

/* Components descend, so that in place each is read before it is overwritten. `members` and
 * `results` are scratch. */
OVER_COSET void apply_to_coset(const coset *at, const real *matrices, const real *from, real *to,
                               lanes *members, lanes *results) {
    const transfer_sweep *sweep = at->sweep;
    const int size = 1 << at->bits;
    for (int set = at->last; set >= 0; set--) {
        UNROLL for (int a = 0; a < size; a++) results[a] = SPLAT(0);
        FOR_SUBSETS (own, set & sweep->varies) {
            const real *matrix = matrices + (int64_t)own * size * size * LANES;
            read_members(at, from, set ^ own, members);
#define ADD_PRODUCTS(down, across)                                                           \
    UNROLL for (int b = 0; b < size; b++) UNROLL for (int a = 0; a < size; a++) results[a] = \
        ADD(MATRIX_ENTRY(at, matrix, a * (down) + b * (across)), members[b], results[a])
            if (at->bits > 2) { /* one copy of so much code */
                int down = sweep->is_transposed ? 1 : size;
                ADD_PRODUCTS(down, size + 1 - down);
            } else if (sweep->is_transposed) {
                ADD_PRODUCTS(1, size);
            } else {
                ADD_PRODUCTS(size, 1);
            }
        }
        if (sweep->op.control[0]) {
            UNROLL for (int a = 0; a < size; a++) results[a] =
                SELECT(at->is_on, results[a], members[a]);
        }
        sign_members(at, results);
        sort_members(at, results);
        uint64_t first = ((uint64_t)set << at->job->bits) + at->first;
        UNROLL for (int a = 0; a < size; a++) WRITE(at, to, first ^ sweep->offsets[a], results[a]);
    }
}

/* Adds to entries 16 part and on of the outer product's component `set`. */
OVER_COSET void add_outer_product(const coset *at, const real *adjoint, const real *state, int set,
                                  int part, lanes *left, lanes *right, lanes sums[16]) {
    FOR_SUBSETS (own, set) {
        read_members(at, adjoint, own, left);
        read_members(at, state, set ^ own, right);
        if (at->sweep->op.control[0]) {
            UNROLL for (int a = 0; a < 4; a++) left[a] = SELECT(at->is_on, left[a], SPLAT(0));
        }
        UNROLL for (int a = 1; a < 16;
                    a++) { /* an index that varies would take it out of registers */
            if (at->bits > 2 && a == part)
                left[0] = left[a];
        }
        UNROLL for (int i = 0; i < 16; i++) {
            sums[i] = at->bits == 2 ? ADD(left[i / 4], right[i % 4], sums[i])
                                    : ADD(left[0], right[i], sums[i]);
        }
    }
}

/* A task of `outer` is a row, or a vector of them, then a component, a part and a segment. */
typedef struct outer_task {
    int64_t row, first, end; /* the last two are cosets; none if the component is not needed */
    int set, part;
    int64_t place; /* of its first result, for row 0 */
} outer_task;

IK_INLINE int outer_task_bits(const transfer_job *job, const transfer_sweep *sweep) {
    return job->order + 2 * (sweep->op.bits - 2) + sweep->segment_bits;
}

IN_KERNEL outer_task outer_task_of(const transfer_job *job, const transfer_sweep *sweep,
                                   int64_t number) {
    int part_bits = 2 * (sweep->op.bits - 2), length_bits = sweep->coset_bits - sweep->segment_bits;
    int64_t segment = number & (((int64_t)1 << sweep->segment_bits) - 1);
    int rest = (int)(number >> sweep->segment_bits & ((1 << (job->order + part_bits)) - 1));
    outer_task task;
    task.row = number >> outer_task_bits(job, sweep) << job->row_bits;
    task.set = rest >> part_bits, task.part = rest & ((1 << part_bits) - 1);
    task.first = segment << length_bits;
    task.end =
        task.first + ((int64_t)((task.set | sweep->varies) == transfer_last(job)) << length_bits);
    task.place = ((int64_t)rest << (4 + sweep->segment_bits)) + segment;
    return task;
}

IN_KERNEL void write_outer_product(const transfer_job *job, const transfer_sweep *sweep,
                                   const outer_task *task, int64_t row, int i, double sum) {
    int64_t place = (row << (outer_task_bits(job, sweep) + 4)) + task->place;
    ((double *)sweep->to)[place + ((int64_t)i << sweep->segment_bits)] = sweep->share * sum;
}

#endif
