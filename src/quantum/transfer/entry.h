/* What the elementwise steps share. An entry is (row, column), and writes nothing that another
 * entry of its step reads or writes. */
#ifndef IK_QUANTUM_TRANSFER_ENTRY_H
#define IK_QUANTUM_TRANSFER_ENTRY_H

#include "quantum/transfer/lanes.h"

#define UNUSED __attribute__((unused))

/* C cannot name a template's argument, so each entry takes the state to fix the type. */
#define ENTRY(name)                                                                \
    OVER_REAL void name(const transfer_job *job, const transfer_step *step UNUSED, \
                        real *state UNUSED, int64_t row, int64_t column UNUSED)

#define STATE(set, index) state[transfer_place(job, row, set, index)]
#define ADJOINT(set, index) ((real *)job->base.adjoint)[transfer_place(job, row, set, index)]

/* The index of an amplitude's part, or of h[x][j]. */
IN_KERNEL uint64_t index_of(const transfer_job *job, uint64_t above, uint64_t index) {
    return above << job->base.bits | index;
}

IN_KERNEL int64_t low_bits(int64_t value, int bits) {
    return value & (((int64_t)1 << bits) - 1);
}

/* A row's jet among doubles. */
IN_KERNEL double *jet_at(const transfer_job *job, double *jets, int64_t row) {
    return jets + (row << job->order);
}

/* For a sum whose column ends in a segment. */
#define FOR_TERMS(index)                                                                       \
    for (int64_t index = low_bits(column, step->segment_bits) << step->term_bits, /* NOLINT */ \
         end = (index) + ((int64_t)1 << step->term_bits);                                      \
         (index) < end; (index)++)

#endif
