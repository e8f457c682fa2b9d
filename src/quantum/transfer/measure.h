/* Entries that measure a state, and that seed the adjoint, which starts as zeros. */
#ifndef IK_QUANTUM_TRANSFER_MEASURE_H
#define IK_QUANTUM_TRANSFER_MEASURE_H

#include "quantum/transfer/entry.h"

IN_KERNEL double *jet_of_sum(const transfer_job *job, int64_t row, int sum) {
    return jet_at(job, job->base.expectations, sum * job->base.rows + row);
}

/* A term takes a state vector's part at `index` from the part that this gives, times the result. A
 * density matrix's expectation is the sum of h[flip][index] times the result for part 1. */
IN_KERNEL double weight_of_term(const quantum_term *term, uint64_t index, int part, int *from) {
    int is_imaginary = quantum_parity(term->flip & term->parity);
    *from = part ^ is_imaginary;
    return quantum_parity(index & term->parity) ^ (part & is_imaginary) ? -term->coefficient
                                                                        : term->coefficient;
}

/* The column is a sum, a component and a segment. Only a variance needs every component. */
ENTRY(expect) {
    int64_t within = low_bits(column, job->order + step->segment_bits);
    int number = (int)(column >> (job->order + step->segment_bits)),
        set = (int)(within >> step->segment_bits), from;
    const int32_t *starts = job->base.program.sum_starts + step->first_sum + number;
    double sum = 0;
    for (int i = starts[0]; i < starts[1] && (job->has_variance || set == transfer_last(job));
         i++) {
        const quantum_term term = job->base.program.terms[i];
        if (job->is_noisy) {
            FOR_TERMS (j)
                sum += weight_of_term(&term, j, 1, &from) * STATE(set, index_of(job, term.flip, j));
            continue;
        }
        FOR_SUBSETS (own, set) {
            FOR_TERMS (j) {
                UNROLL for (int part = 0; part < 2; part++) {
                    double weight = weight_of_term(&term, j, part, &from);
                    sum += weight * STATE(own, index_of(job, part, j)) *
                           STATE(set ^ own, index_of(job, from, j ^ term.flip));
                }
            }
        }
    }
    job->base
        .partials[((number * job->base.rows + row) << (job->order + step->segment_bits)) + within] =
        sum;
}

ENTRY(write_observables) {
    quantum_observable observable = job->base.program.observables[column];
    int last = transfer_last(job);
    const double *mean = jet_of_sum(job, row, observable.sum);
    double value = jet_of_sum(job, row, observable.sum + observable.is_variance)[last];
    if (observable.is_variance) {
        FOR_SUBSETS (own, last)
            value -= mean[own] * mean[last ^ own];
    }
    VIEW_AT(job->base.out, row, observable.column) = (real)value;
}

/* Replaces the sums' expectations with their gradients. */
ENTRY(weigh_observables) {
    quantum_observable observable = job->base.program.observables[column];
    double weight = VIEW_AT(job->base.out, row, observable.column);
    for (int set = 0; set <= transfer_last(job); set++) {
        if (observable.is_variance)
            jet_of_sum(job, row, observable.sum)[set] *= -2 * weight;
        jet_of_sum(job, row, observable.sum + observable.is_variance)[set] = set ? 0 : weight;
    }
}

/* Without a variance, a state vector's diagonal terms multiply every component alike. */
IN_KERNEL bool is_shared_term(const transfer_job *job, const quantum_term *term) {
    return !term->flip && !job->is_noisy && !job->has_variance;
}

#define FOR_OBSERVED_TERMS(sum, term)                                     \
    for (int sum = 0; sum < job->base.sums; sum++) /* NOLINT */           \
        for (const quantum_term *term =            /* NOLINT */           \
             job->base.program.terms + job->base.program.sum_starts[sum]; \
             (term) < job->base.program.terms + job->base.program.sum_starts[(sum) + 1]; (term)++)

/* The column is an index. */
ENTRY(seed_observables) {
    uint64_t j = (uint64_t)column;
    double diagonal = 0;
    int from, others = 0;
    FOR_OBSERVED_TERMS (sum, term) {
        if (is_shared_term(job, term))
            diagonal += *jet_of_sum(job, row, sum) * weight_of_term(term, j, 0, &from);
        else
            others++;
    }
    for (int set = 0; set <= transfer_last(job); set++) {
        double parts[2] = {0, 0};
        if (others) {
            FOR_OBSERVED_TERMS (sum, term) {
                const double *weights = jet_of_sum(job, row, sum);
                if (job->is_noisy) {
                    ADJOINT(set, index_of(job, term->flip, j)) +=
                        (real)(weights[set] * weight_of_term(term, j, 1, &from));
                } else if (!is_shared_term(job, term)) {
                    FOR_SUBSETS (own, job->has_variance ? set : 0) {
                        UNROLL for (int part = 0; part < 2; part++) {
                            double weight = weights[own] * weight_of_term(term, j, part, &from);
                            parts[part] +=
                                weight * STATE(set ^ own, index_of(job, from, j ^ term->flip));
                        }
                    }
                }
            }
        }
        for (int part = 0; !job->is_noisy && part < 2; part++) {
            uint64_t index = index_of(job, part, j);
            ADJOINT(set, index) = (real)(2 * (parts[part] + diagonal * STATE(set, index)));
        }
    }
}

/* The column is an outcome, and then a segment of the other wires. */
ENTRY(sum_probabilities) {
    const uint64_t *masks = job->base.program.masks;
    uint64_t j = quantum_look_up(masks + step->readout.to_index, column);
    int last = transfer_last(job);
    double sum = 0;
    for (unsigned count = 1;; count++) {
        if (job->is_noisy) {
            sum += STATE(last, j);
        } else {
            uint64_t imaginary = index_of(job, 1, j);
            FOR_SUBSETS (own, last)
                sum += (double)STATE(own, j) * STATE(last ^ own, j) +
                       (double)STATE(own, imaginary) * STATE(last ^ own, imaginary);
        }
        if (count >> step->term_bits)
            break;
        j ^= masks[step->readout.summed + quantum_lowest_bit(count)];
    }
    job->base.partials[row * step->columns + column] = sum;
}

/* Rounding can leave a density matrix's diagonal just below zero. */
ENTRY(write_probabilities) {
    double value = job->base.folded[row * step->columns + column];
    VIEW_AT(job->base.out, row, step->readout.column + column) =
        job->order == 0 && value < 0 ? 0 : (real)value;
}

/* The column is an amplitude, or an entry of the density matrix. */
ENTRY(write_state) {
    const uint64_t *to_index = job->base.program.masks + step->readout.to_index;
    int last = transfer_last(job), wires = step->readout.wires;
    uint64_t k = quantum_look_up(to_index, low_bits(column, wires)),
             j = quantum_look_up(to_index, column >> wires);
    real a = STATE(last, job->is_noisy ? index_of(job, j ^ k, j) : k),
         b = STATE(last, index_of(job, job->is_noisy ? j ^ k : 1, k));
    real cosine = (real)job->base.phase[0], sine = (real)job->base.phase[1];
    int64_t at = step->readout.column + 2 * column;
    VIEW_AT(job->base.out, row, at) = job->is_noisy ? (a + b) / 2 : cosine * a - sine * b;
    VIEW_AT(job->base.out, row, at + 1) = job->is_noisy ? (a - b) / 2 : cosine * b + sine * a;
}

/* The column is an index, with x above it for the whole density matrix. */
ENTRY(seed_readout) {
    const uint64_t *to_outcome = job->base.program.masks + step->readout.to_outcome;
    uint64_t j = (uint64_t)low_bits(column, job->base.bits), imaginary = index_of(job, 1, j);
    int64_t outcome = (int64_t)quantum_look_up(to_outcome, j), first = step->readout.column;
    const ik_view out = job->base.out;
    if (!step->readout.is_state && job->is_noisy) {
        ADJOINT(0, j) += VIEW_AT(out, row, first + outcome);
    } else if (!step->readout.is_state) {
        real weight = 2 * VIEW_AT(out, row, first + outcome);
        for (int set = 0; set <= transfer_last(job); set++) {
            ADJOINT(set, j) += weight * STATE(set, j);
            ADJOINT(set, imaginary) += weight * STATE(set, imaginary);
        }
    } else if (job->is_noisy) {
        int64_t other = outcome ^ (int64_t)quantum_look_up(to_outcome, column >> job->base.bits);
        int64_t own = first + 2 * (outcome << job->base.bits | other),
                mirror = first + 2 * (other << job->base.bits | outcome);
        ADJOINT(0, column) += (VIEW_AT(out, row, own) + VIEW_AT(out, row, mirror) +
                               VIEW_AT(out, row, own + 1) - VIEW_AT(out, row, mirror + 1)) /
                              2;
    } else {
        real cosine = (real)job->base.phase[0], sine = (real)job->base.phase[1];
        real re = VIEW_AT(out, row, first + 2 * outcome),
             im = VIEW_AT(out, row, first + 2 * outcome + 1);
        ADJOINT(0, j) += cosine * re + sine * im;
        ADJOINT(0, imaginary) += cosine * im - sine * re;
    }
}

#endif
