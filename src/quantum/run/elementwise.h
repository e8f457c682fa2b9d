/* The elementwise steps around the passes, one entry at a time, for C and CUDA alike. An entry is
 * (row, column), and writes nothing that another entry of its step reads or writes. */
#ifndef IK_QUANTUM_RUN_ELEMENTWISE_H
#define IK_QUANTUM_RUN_ELEMENTWISE_H

#include "quantum/run/rotation.h"

/* C cannot name a template's argument, so each entry takes the state to fix the type. */
#define ENTRY(name)                                                                               \
    OVER_REAL void name(const quantum_job *job, const quantum_step *step __attribute__((unused)), \
                        real *state __attribute__((unused)), int64_t row, int64_t column)

#define ROW_OF(states) ((real *)(states) + (row << (job->bits + 1)))

/* On a GPU neighbouring threads share a long sum, so that they read whole cache lines. */
#ifdef __CUDACC__
IK_INLINE int summing_group_bits(const quantum_step *step) {
    return (int)ik_max(0, step->term_bits - (QUANTUM_SEGMENT_BITS - WARP_BITS));
}
#define GROUP_RANK(step) (threadIdx.x & ((1U << summing_group_bits(step)) - 1))
#define GROUP_SUM(step, share) sum_in_warp(share, summing_group_bits(step))
#else
#define summing_group_bits(step) 0
#define GROUP_RANK(step) 0U
#define GROUP_SUM(step, share) (share)
#endif

/* ---- Amplitude embedding. The column is a segment or an amplitude. ---- */

OVER_REAL void given_amplitude(const quantum_job *job, int64_t row, int64_t index, real value[2]) {
    const ik_quantum_amplitudes *given = &job->amplitudes;
    int64_t column = given->first_input + (index << given->is_complex);
    bool is_given = index < given->count;
    value[0] = is_given ? VIEW_AT(job->inputs, row, column) : (real)given->padding;
    value[1] = is_given && given->is_complex ? VIEW_AT(job->inputs, row, column + 1) : (real)0;
}

ENTRY(square_amplitudes) {
    double sum = 0;
    int64_t first = column << step->term_bits, end = (column + 1) << step->term_bits;
    for (int64_t index = first + GROUP_RANK(step); index < end;
         index += 1 << summing_group_bits(step)) {
        real value[2];
        given_amplitude(job, row, index, value);
        sum += (double)value[0] * value[0] + (double)value[1] * value[1];
    }
    sum = GROUP_SUM(step, sum);
    if (GROUP_RANK(step) == 0)
        job->partials[row * step->columns + column] = sum;
}

/* From a row's squared norm. It has one column. */
ENTRY(scale_amplitudes) {
    double norm = sqrt(job->folded[row + column]), scale = 1;
    if (job->amplitudes.norm == IK_QUANTUM_NORMALIZE)
        scale = norm > 0 && isfinite(norm) ? 1 / norm : NAN;
    else if (job->amplitudes.norm == IK_QUANTUM_CHECK_NORM && !(fabs(norm - 1) <= 1e-4))
        scale = NAN;
    if (isnan(scale))
        REPORT_BAD_ROW(job, row);
    job->scales[row] = scale;
}

ENTRY(load_amplitudes) {
    real value[2], *to = ROW_OF(state) + 2 * column;
    double scale = job->scales[row];
    given_amplitude(job, row, column, value);
    to[0] = (real)(scale * value[0]);
    to[1] = (real)(scale * value[1]);
}

ENTRY(overlap_amplitudes) {
    const real *psi = ROW_OF(state), *lambda = ROW_OF(job->adjoint);
    double sum = 0;
    int64_t first = column << step->term_bits, end = (column + 1) << step->term_bits;
    for (int64_t i = first + GROUP_RANK(step); i < end; i += 1 << summing_group_bits(step))
        sum += (double)psi[2 * i] * lambda[2 * i] + (double)psi[2 * i + 1] * lambda[2 * i + 1];
    sum = GROUP_SUM(step, sum);
    if (GROUP_RANK(step) == 0)
        job->partials[row * step->columns + column] = sum;
}

ENTRY(unload_amplitudes) {
    const ik_quantum_amplitudes *given = &job->amplitudes;
    const real *psi = ROW_OF(state) + 2 * column, *lambda = ROW_OF(job->adjoint) + 2 * column;
    double overlap = given->norm == IK_QUANTUM_NORMALIZE ? job->folded[row] : 0;
    double scale = job->scales[row];
    int64_t first = given->first_input + (column << given->is_complex);
    for (int part = 0; part <= given->is_complex; part++)
        VIEW_AT(job->grad_inputs, row, first + part) +=
            (real)(scale * (lambda[part] - overlap * psi[part]));
}

/* ---- Observables. The column is one of them. ---- */

ENTRY(write_observables) {
    quantum_observable observable = job->program.observables[column];
    const double *mean = job->expectations + observable.sum * job->rows + row;
    VIEW_AT(job->out, row, observable.column) =
        (real)(observable.is_variance ? mean[job->rows] - *mean * *mean : *mean);
}

ENTRY(weigh_observables) {
    quantum_observable observable = job->program.observables[column];
    double *mean = job->expectations + observable.sum * job->rows + row;
    double weight = 2 * (double)VIEW_AT(job->out, row, observable.column);
    if (observable.is_variance)
        mean[job->rows] = weight;
    *mean = observable.is_variance ? -2 * *mean * weight : weight;
}

/* ---- Readouts ---- */

IN_KERNEL int64_t in_order(const quantum_job *job, const quantum_step *step, int64_t column) {
    if (step->readout.wires <= 10) /* the row is in cache */
        return column;
    return (int64_t)quantum_look_up(job->program.masks + step->readout.order, column);
}

/* The column is an outcome, and then a segment of the other wires. */
ENTRY(sum_probabilities) {
    const uint64_t *flips = job->program.masks + step->readout.summed;
    int segment_bits = quantum_segment_bits(job->bits - step->readout.wires);
    int summed = step->term_bits - summing_group_bits(step);
    if (segment_bits == 0)
        column = in_order(job, step, column);
    uint64_t index = quantum_look_up(job->program.masks + step->readout.to_index, column);
    index ^= quantum_combine(flips, GROUP_RANK(step));
    flips += summing_group_bits(step);
    const real *psi = ROW_OF(state);
    double sum = 0;
    for (unsigned count = 1;; count++) {
        sum += psi[2 * index] * psi[2 * index] + psi[2 * index + 1] * psi[2 * index + 1];
        if (count >> summed)
            break;
        index ^= flips[quantum_lowest_bit(count)];
    }
    sum = GROUP_SUM(step, sum);
    if (GROUP_RANK(step) != 0)
        return;
    if (segment_bits)
        job->partials[row * step->columns + column] = sum;
    else
        VIEW_AT(job->out, row, step->readout.column + column) = (real)sum;
}

ENTRY(write_probabilities) {
    VIEW_AT(job->out, row, step->readout.column + column) =
        (real)job->folded[row * step->columns + column];
}

ENTRY(write_state) {
    column = in_order(job, step, column);
    uint64_t index = quantum_look_up(job->program.masks + step->readout.to_index, column);
    const real *psi = ROW_OF(state) + 2 * index;
    real cosine = (real)job->phase[0], sine = (real)job->phase[1];
    int64_t at = step->readout.column + 2 * column;
    VIEW_AT(job->out, row, at) = cosine * psi[0] - sine * psi[1];
    VIEW_AT(job->out, row, at + 1) = cosine * psi[1] + sine * psi[0];
}

/* The column is an index of the state. */
ENTRY(seed_readout) {
    int64_t outcome =
        (int64_t)quantum_look_up(job->program.masks + step->readout.to_outcome, column);
    const real *psi = ROW_OF(state) + 2 * column;
    real *lambda = ROW_OF(job->adjoint) + 2 * column;
    if (step->starts_adjoint)
        lambda[0] = lambda[1] = 0;
    if (step->readout.is_state) {
        real cosine = (real)job->phase[0], sine = (real)job->phase[1];
        real re = VIEW_AT(job->out, row, step->readout.column + 2 * outcome);
        real im = VIEW_AT(job->out, row, step->readout.column + 2 * outcome + 1);
        lambda[0] += cosine * re + sine * im;
        lambda[1] += cosine * im - sine * re;
    } else {
        real weight = 2 * VIEW_AT(job->out, row, step->readout.column + outcome);
        lambda[0] += weight * psi[0];
        lambda[1] += weight * psi[1];
    }
}

/* ---- Gradients ---- */

ENTRY(clear_input_gradients) {
    VIEW_AT(job->grad_inputs, row, column) = 0;
}

ENTRY(clear_weight_sums) {
    job->weight_sums[row * step->columns + column] = 0;
}

/* Calls `each` with every kind of step and its entry. */
#define QUANTUM_ENTRIES(each)                                   \
    each(QUANTUM_SQUARE_AMPLITUDES, square_amplitudes);         \
    each(QUANTUM_SCALE_AMPLITUDES, scale_amplitudes);           \
    each(QUANTUM_LOAD_AMPLITUDES, load_amplitudes);             \
    each(QUANTUM_OVERLAP_AMPLITUDES, overlap_amplitudes);       \
    each(QUANTUM_UNLOAD_AMPLITUDES, unload_amplitudes);         \
    each(QUANTUM_WRITE_OBSERVABLES, write_observables);         \
    each(QUANTUM_WEIGH_OBSERVABLES, weigh_observables);         \
    each(QUANTUM_SUM_PROBABILITIES, sum_probabilities);         \
    each(QUANTUM_WRITE_PROBABILITIES, write_probabilities);     \
    each(QUANTUM_WRITE_STATE, write_state);                     \
    each(QUANTUM_SEED_READOUT, seed_readout);                   \
    each(QUANTUM_CLEAR_INPUT_GRADIENTS, clear_input_gradients); \
    each(QUANTUM_CLEAR_WEIGHT_SUMS, clear_weight_sums)

#endif
