/* Entries for Kraus operators and gradients, and the list of all entries. */
#ifndef IK_QUANTUM_TRANSFER_ELEMENTWISE_H
#define IK_QUANTUM_TRANSFER_ELEMENTWISE_H

#include "quantum/compile/pauli_basis.h"
#include "quantum/transfer/measure.h"
#include "quantum/transfer/start.h"

#define TABLE(at) ((real *)job->tables)[transfer_table_place(job, row, at)]
#define KRAUS(at, set) (double)parameter(job, state, factor.source, row, factor.index + (at), set)

/* The column is a component and an entry of the matrix. */
ENTRY(build_whole) {
    const quantum_factor factor = job->base.program.factors[step->op.first_factor];
    int bits = step->op.bits, set = (int)(column >> 2 * bits),
        entry = (int)low_bits(column, 2 * bits);
    if (factor.axis == QUANTUM_MATRIX) {
        TABLE(entry) =
            CONSTANT_PART(job->base.program.constants[factor.index + entry / 4], entry % 4);
        return;
    }
    double sum = 0, sign;
    for (int at = 0; at < (int)factor.scale; at++) {
        int partner =
            quantum_sandwich(bits / 2, entry >> bits, (int)low_bits(entry, bits), at, &sign);
        FOR_SUBSETS (own, set)
            sum += sign * KRAUS(at, own) * KRAUS(partner, set ^ own);
    }
    TABLE((int)column) = (real)(sum / (1 << bits / 2));
}

ENTRY(check_trace) {
    int size = 1 << step->op.bits;
    bool is_preserved = true;
    for (int b = 0; b < size; b++)
        is_preserved &= fabs((double)TABLE(b) - (b == 0)) <= QUANTUM_TRACE_TOLERANCE;
    if (is_preserved)
        return;
    REPORT_BAD_ROW(&job->base, row);
    for (int entry = 0; entry < size * size; entry++)
        TABLE(entry) = (real)NAN;
}

/* The column is one of the operators' numbers. */
ENTRY(differentiate_kraus) {
    const quantum_factor factor = job->base.program.factors[step->op.first_factor];
    int bits = step->op.bits;
    double sum = 0, sign;
    FOR_SUBSETS (own, job->varies[factor.source]) {
        const double *by_matrix =
            job->by_matrix + (((row << job->order) + (transfer_last(job) ^ own)) << 2 * bits);
        for (int entry = 0; entry < 1 << 2 * bits; entry++) {
            int partner = quantum_sandwich(bits / 2, entry >> bits, (int)low_bits(entry, bits),
                                           (int)column, &sign);
            sum += sign * by_matrix[entry] * KRAUS(partner, own);
        }
    }
    add_gradient(job, factor.source, row, factor.index + column, column,
                 (real)(2 * sum / (1 << bits / 2)));
}

/* From each parameter's sum over the rows. Factors may share a weight, so one entry takes them all;
 * Kraus operators have an entry for each number. */
ENTRY(add_to_weights) {
    for (int k = 0; row == 0 && k < step->op.factors; k++) {
        const quantum_factor *factor = job->base.program.factors + step->op.first_factor + k;
        if (factor->source == IK_QUANTUM_WEIGHT)
            job->base.weight_sums[factor->index + column] += job->base.folded[k + column];
    }
}

ENTRY(clear_input_gradients) {
    VIEW_AT(job->base.grad_inputs, row, column) = 0;
}

/* Calls `each` with every kind of step and its entry. */
#define TRANSFER_ENTRIES(each)                                   \
    each(TRANSFER_SQUARE_START, square_start);                   \
    each(TRANSFER_SCALE_START, scale_start);                     \
    each(TRANSFER_WRITE_START, write_start);                     \
    each(TRANSFER_LOAD, load);                                   \
    each(TRANSFER_UNLOAD, unload);                               \
    each(TRANSFER_OVERLAP_START, overlap_start);                 \
    each(TRANSFER_DIFFERENTIATE_START, differentiate_start);     \
    each(TRANSFER_BUILD_WHOLE, build_whole);                     \
    each(TRANSFER_CHECK_TRACE, check_trace);                     \
    each(TRANSFER_DIFFERENTIATE_KRAUS, differentiate_kraus);     \
    each(TRANSFER_ADD_TO_WEIGHTS, add_to_weights);               \
    each(TRANSFER_CLEAR_INPUT_GRADIENTS, clear_input_gradients); \
    each(TRANSFER_EXPECT, expect);                               \
    each(TRANSFER_WRITE_OBSERVABLES, write_observables);         \
    each(TRANSFER_WEIGH_OBSERVABLES, weigh_observables);         \
    each(TRANSFER_SEED_OBSERVABLES, seed_observables);           \
    each(TRANSFER_SUM_PROBABILITIES, sum_probabilities);         \
    each(TRANSFER_WRITE_PROBABILITIES, write_probabilities);     \
    each(TRANSFER_WRITE_STATE, write_state);                     \
    each(TRANSFER_SEED_READOUT, seed_readout)

#endif
