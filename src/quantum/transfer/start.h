/* Entries for the starting state. Given amplitudes are normalised into job->start, and loaded from
 * there. Their gradients go back the same way. */
#ifndef IK_QUANTUM_TRANSFER_START_H
#define IK_QUANTUM_TRANSFER_START_H

#include "quantum/transfer/entry.h"

/* `at` is twice an amplitude's index, plus its part. */
#define IN_START(buffer, set, at) \
    ((real *)job->buffer)[(((row << job->order) + (set)) << (job->start_bits + 1)) + (at)]

IN_KERNEL bool is_given(const ik_quantum_amplitudes *given, int64_t at) {
    return at >> 1 < given->count && (given->is_complex || !(at & 1));
}

IN_KERNEL int64_t input_of(const ik_quantum_amplitudes *given, int64_t at) {
    return given->first_input + (given->is_complex ? at : at >> 1);
}

OVER_REAL double given_part(const transfer_job *job, const real *like, int64_t row, int set,
                            int64_t at) {
    const ik_quantum_amplitudes *given = &job->base.amplitudes;
    if (is_given(given, at))
        return parameter(job, like, IK_QUANTUM_INPUT, row, input_of(given, at), set);
    return set || at & 1 ? 0 : given->padding;
}

/* The column is a component and a segment. */
ENTRY(square_start) {
    int set = (int)(column >> step->segment_bits);
    double sum = 0;
    FOR_SUBSETS (own, set) {
        FOR_TERMS (at)
            sum +=
                given_part(job, state, row, own, at) * given_part(job, state, row, set ^ own, at);
    }
    job->base.partials[row * step->columns + column] = sum;
}

/* The jet y = 1 / sqrt(n) follows from n y' = -n' y / 2, along a component's lowest direction. */
ENTRY(scale_start) {
    const double *n = jet_at(job, job->base.folded, row), norm = sqrt(n[0]);
    double *y = jet_at(job, job->base.scales, row);
    bool normalizes = job->base.amplitudes.norm == IK_QUANTUM_NORMALIZE;
    y[0] = normalizes ? 1 / norm : 1;
    if (normalizes
            ? !(norm > 0 && isfinite(norm))
            : job->base.amplitudes.norm == IK_QUANTUM_CHECK_NORM && !(fabs(norm - 1) <= 1e-4)) {
        y[0] = NAN;
        REPORT_BAD_ROW(&job->base, row);
    }
    for (int set = 1; set <= transfer_last(job); set++) {
        int rest = set & (set - 1);
        double sum = 0;
        FOR_SUBSETS (own, rest)
            sum += n[set ^ own] * y[own] / 2 + (own ? n[own] * y[set ^ own] : 0);
        y[set] = normalizes ? -sum / n[0] : 0;
    }
}

/* The column is a component and a part of an amplitude. */
ENTRY(write_start) {
    int set = (int)(column >> (job->start_bits + 1));
    int64_t at = low_bits(column, job->start_bits + 1);
    double sum = 0;
    FOR_SUBSETS (own, set)
        sum += jet_at(job, job->base.scales, row)[own] * given_part(job, state, row, set ^ own, at);
    IN_START(start, set, at) = (real)sum;
}

/* Into a state of zeros. The column is a component, then a part or an x, and then an index. With no
 * amplitudes it is an index where |0> has a 1. */
ENTRY(load) {
    int bits = job->base.amplitude_bits, above_bits = job->is_noisy ? bits : 1;
    if (!bits) {
        STATE(0, column) = 1;
        return;
    }
    int set = (int)(column >> (bits + above_bits));
    int64_t above = low_bits(column >> bits, above_bits), j = low_bits(column, bits), k = j ^ above;
    real value = 0;
    if (!job->is_noisy) {
        value = IN_START(start, set, 2 * j + above);
    } else if (job->starts_with_density) {
        const real *own = &IN_START(start, set, 2 * (j << bits | k));
        const real *mirror = &IN_START(start, set, 2 * (k << bits | j));
        value = ((own[0] + mirror[0]) + (own[1] - mirror[1])) / 2;
    } else {
        FOR_SUBSETS (own, set) {
            const real *a = &IN_START(start, own, 2 * j), *b = &IN_START(start, set ^ own, 2 * k);
            value += a[0] * (b[0] - b[1]) + a[1] * (b[0] + b[1]);
        }
    }
    STATE(set, index_of(job, above, j)) = value;
}

/* The columns are those of write_start. */
ENTRY(unload) {
    int bits = job->base.amplitude_bits, set = (int)(column >> (job->start_bits + 1));
    int64_t at = low_bits(column, job->start_bits + 1), j = at >> 1;
    double sum = 0, sign = at & 1 ? -1 : 1;
    if (!job->is_noisy) {
        sum = ADJOINT(set, index_of(job, at & 1, j));
    } else if (job->starts_with_density) {
        int64_t k = low_bits(j, bits), x = j >> bits ^ k;
        sum =
            (ADJOINT(set, index_of(job, x, k ^ x)) + sign * ADJOINT(set, index_of(job, x, k))) / 2;
    } else {
        FOR_SUBSETS (own, set) {
            for (int64_t k = 0; k < (int64_t)1 << bits; k++) {
                const real *b = &IN_START(start, set ^ own, 2 * k);
                sum += ADJOINT(own, index_of(job, j ^ k, j)) * (b[0] - sign * b[1]) +
                       ADJOINT(own, index_of(job, j ^ k, k)) * (b[1] + sign * b[0]);
            }
        }
    }
    IN_START(by_start, set, at) = (real)sum;
}

/* The columns are those of square_start. */
ENTRY(overlap_start) {
    int set = (int)(column >> step->segment_bits);
    double sum = 0;
    FOR_SUBSETS (own, set) {
        FOR_TERMS (at)
            sum += (double)IN_START(start, own, at) * IN_START(by_start, set ^ own, at);
    }
    job->base.partials[row * step->columns + column] = sum;
}

/* The column is a part of an amplitude. */
ENTRY(differentiate_start) {
    const ik_quantum_amplitudes *given = &job->base.amplitudes;
    if (!is_given(given, column))
        return;
    double sum = 0;
    for (int set = 0; set <= transfer_last(job); set++) {
        double across = IN_START(by_start, set, column);
        if (given->norm == IK_QUANTUM_NORMALIZE) {
            FOR_SUBSETS (own, set)
                across -=
                    jet_at(job, job->base.folded, row)[own] * IN_START(start, set ^ own, column);
        }
        sum += jet_at(job, job->base.scales, row)[transfer_last(job) ^ set] * across;
    }
    VIEW_AT(job->base.grad_inputs, row, input_of(given, column)) += (real)sum;
}

#endif
