/* The start and the transition matrix in the forms that a scan reads, for C and CUDA alike. */
#ifndef IK_HMM_SCAN_TABLES_H
#define IK_HMM_SCAN_TABLES_H

#include "hmm/scan/kernels.h"
#include "hmm/scan/weights.h"

IK_INLINE int64_t hmm_given_length(const hmm_job *job, int64_t sequence) {
    if (!job->lengths.data)
        return job->steps;
    const int64_t at = sequence * job->lengths.column_stride;
    return job->lengths_dtype == IK_INT64 ? ((const int64_t *)job->lengths.data)[at]
                                          : ((const int32_t *)job->lengths.data)[at];
}

/* The largest of every `stride`th entry from `first`, where NaN counts as +infinity. */
IK_INLINE double hmm_largest_log(ik_view logs, int dtype, int first, int stride) {
    const int columns = (int)logs.columns;
    double largest = -INFINITY;
    for (int at = first; at < logs.rows * columns; at += stride) {
        double entry = hmm_read(logs, dtype, at / columns, at % columns);
        largest = isnan(entry) ? INFINITY : entry > largest ? entry : largest;
    }
    return largest;
}

/* Sets the shifts from the largest logs, and returns the status word's value. */
IK_INLINE int64_t hmm_set_shifts(const hmm_job *job, double start, double transition,
                                 bool lengths_fit) {
    const bool are_logs = start < INFINITY && transition < INFINITY;
    job->shifts[0] = !are_logs || !lengths_fit ? NAN : job->is_viterbi ? 0 : start;
    job->shifts[1] = are_logs && !job->is_viterbi && transition > -INFINITY ? transition : 0;
    return !are_logs ? job->steps : !lengths_fit ? job->steps + 1 : IK_NO_BAD_INDEX;
}

/* Bad inputs become zeros, so the scans see only valid numbers; the shift carries the NaN. */
IK_INLINE double hmm_shifted_log(const hmm_job *job, ik_view logs, int row, int column,
                                 double shift) {
    if (row >= job->states || column >= job->states)
        return -INFINITY;
    return isfinite(job->shifts[0]) ? hmm_read(logs, job->dtype, row, column) - shift : 0;
}

IK_INLINE void hmm_tabulate_column(const hmm_job *job, int direction, int column) {
    const hmm_direction *to = &job->direction[direction];
    const bool is_forward = direction == HMM_FORWARD;
    const ik_view matrix = is_forward ? job->transition : ik_view_transposed(job->transition);
    int first = job->states, end = 0;
    for (int row = 0; row < job->pitch; row++) {
        const int at = row * job->pitch + column;
        const double entry = hmm_shifted_log(job, matrix, row, column, job->shifts[1]);
        if (entry > -INFINITY) {
            first = end ? first : row;
            end = row + 1;
        }
        if (job->is_viterbi) {
            to->plain[at] = entry;
            continue;
        }
        const hmm_wide wide = hmm_wide_exp(entry);
        to->plain[at] = wide.mantissa * hmm_power(wide.exponent);
        to->mantissas[at] = wide.mantissa;
        to->exponents[at] = wide.exponent;
    }
    to->first[column] = first;
    to->end[column] = end;
    to->least[column] = end ? HMM_LEAST_SUM : 0;

    const double start = hmm_shifted_log(job, job->start, 0, column, job->shifts[0]);
    if (job->is_viterbi) {
        to->initial[column] = start;
    } else {
        const hmm_wide wide = hmm_wide_exp(start);
        to->initial[column] =
            is_forward ? hmm_pack(wide.mantissa, wide.exponent) : column < job->states;
    }
}

#endif
