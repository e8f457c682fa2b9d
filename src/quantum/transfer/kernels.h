/* What noise and higher derivatives ask of a back end. Both apply the plan's transfers one by one.
 *
 * With m directions, every number is a jet: a polynomial in e_1 ... e_m, whose squares are zero. A
 * parameter is its value plus e_i times direction i. A jet's component S, a set of directions, is
 * its derivative along those. So the plain algorithm, run on jets, leaves the answer in the last
 * component, and a product's component S is the sum of a[T] b[S - T] over the subsets T of S.
 */
#ifndef IK_QUANTUM_TRANSFER_KERNELS_H
#define IK_QUANTUM_TRANSFER_KERNELS_H

#include "quantum/compile/transfers.h"
#include "quantum/run/kernels.h"

IK_BEGIN_C

/* Visits each subset of a set, descending to 0. */
#define FOR_SUBSETS(subset, set)                                              \
    for (int subset = (set), all_##subset = subset; subset >= 0; /* NOLINT */ \
         (subset) = (subset) ? ((subset)-1) & all_##subset : -1)

/* A row's table has this many reals for each component: an op's matrix, then the products of all
 * its factors but the last, but the last two and so on, and in the end the matrix's gradient. */
enum {
    TRANSFER_GRADIENT_SLOT = QUANTUM_OP_FACTORS,
    TRANSFER_TABLE = 16 * (QUANTUM_OP_FACTORS + 1)
};

enum { TRANSFER_MOST_BITS_FOR_ROW_LANES = 10 };

typedef struct transfer_job {
    quantum_job base; /* its `state` and `adjoint` are laid out as transfer_place says */
    bool is_noisy, starts_with_density, has_variance;
    int order, bits; /* a state has 2^bits reals in each of its 2^order components */
    /* By ik_quantum_source: each direction, and the set of those that are not zero. */
    ik_view directions[3][IK_QUANTUM_MAX_ORDER];
    int varies[3];

    /* A CPU's vector has 2^lane_bits rows of the tables. It has as many rows of a small state, and
     * else neighbouring reals of one row. */
    int lane_bits, row_bits;
    void *tables;
    double *by_matrix;      /* [rows][components][entries]: the gradient of an op's matrix */
    double *by_parameter;   /* [the op's parameters][rows], for those that are weights */
    void *start, *by_start; /* [rows][components][2 << start_bits]: normalised amplitudes */
    int start_bits;
} transfer_job;

IK_INLINE int transfer_last(const transfer_job *job) {
    return (1 << job->order) - 1;
}

IK_INLINE int64_t transfer_interleave(int64_t row, int row_bits, int64_t length, int64_t at) {
    return (((row >> row_bits) * length + at) << row_bits) + (row & ((1 << row_bits) - 1));
}

IK_INLINE int64_t transfer_place(const transfer_job *job, int64_t row, int component,
                                 uint64_t index) {
    return transfer_interleave(row, job->row_bits, (int64_t)1 << (job->order + job->bits),
                               ((int64_t)component << job->bits) + (int64_t)index);
}

IK_INLINE int64_t transfer_table_place(const transfer_job *job, int64_t row, int at) {
    return transfer_interleave(row, job->lane_bits, TRANSFER_TABLE << job->order, at);
}

/* One op on a state. A thread, or a vector, takes one coset at a time. */
typedef struct transfer_sweep {
    quantum_transfer op;
    int varies;           /* the directions along which its matrix changes */
    uint64_t offsets[16]; /* from a coset's first index to its others */
    uint64_t pivots[4];   /* bits that are 0 in the first, ascending; 0 after the last */
    int coset_bits;       /* there are 2^this */
    int segment_bits;     /* and a sum over them has 2^this segments */
    double share;         /* 1 over the lanes that hold the same coset */
    const void *from;
    void *to;
    bool is_transposed;
} transfer_sweep;

/* The elementwise steps; see elementwise.h. */
typedef enum transfer_step_kind {
    TRANSFER_SQUARE_START,
    TRANSFER_SCALE_START,
    TRANSFER_WRITE_START,
    TRANSFER_LOAD,
    TRANSFER_UNLOAD,
    TRANSFER_OVERLAP_START,
    TRANSFER_DIFFERENTIATE_START,
    TRANSFER_BUILD_WHOLE,
    TRANSFER_CHECK_TRACE,
    TRANSFER_DIFFERENTIATE_KRAUS,
    TRANSFER_ADD_TO_WEIGHTS,
    TRANSFER_CLEAR_INPUT_GRADIENTS,
    TRANSFER_EXPECT,
    TRANSFER_WRITE_OBSERVABLES,
    TRANSFER_WEIGH_OBSERVABLES,
    TRANSFER_SEED_OBSERVABLES,
    TRANSFER_SUM_PROBABILITIES,
    TRANSFER_WRITE_PROBABILITIES,
    TRANSFER_WRITE_STATE,
    TRANSFER_SEED_READOUT
} transfer_step_kind;

typedef struct transfer_step {
    transfer_step_kind kind;
    int64_t columns;             /* of entries, for each row */
    int segment_bits, term_bits; /* an entry that is a sum has 2^term_bits terms */
    int first_sum;
    quantum_readout readout;
    quantum_transfer op;
} transfer_step;

typedef struct transfer_kernels {
    int lane_bits;
    int sum_bits; /* a segment has 2^this cosets */
    ik_status (*clear)(const ik_queue *queue, void *memory, size_t bytes);
    /* Fills the tables from an op's factors. */
    ik_status (*build)(const ik_queue *queue, const transfer_job *job, const transfer_sweep *sweep);
    /* Applies the matrix. `from` may be `to`. */
    ik_status (*apply)(const ik_queue *queue, const transfer_job *job, const transfer_sweep *sweep);
    /* Sums the outer products of the adjoint and `from`, as the double[rows][components][entries]
     * [segments] at `to`. Components that no gradient needs are zeros, if read. */
    ik_status (*outer)(const ik_queue *queue, const transfer_job *job, const transfer_sweep *sweep);
    /* Takes job->by_matrix on to the inputs' gradients, and to job->by_parameter. */
    ik_status (*chain)(const ik_queue *queue, const transfer_job *job, const transfer_sweep *sweep);
    ik_status (*map)(const ik_queue *queue, const transfer_job *job, const transfer_step *step);
} transfer_kernels;

const transfer_kernels *transfer_cpu_kernels(ik_isa isa, int dtype);
const transfer_kernels *transfer_gpu_kernels(int dtype);

IK_END_C
#endif
