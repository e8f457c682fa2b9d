/* Where the segments of packed sequences lie, for C and CUDA alike.
 *
 * The boundaries between segments are at least a segment apart, so each is numbered by its step
 * over the segment's length. Sequence n's segments are numbered from n + its offset over the same.
 * Both leave gaps, and neither needs more than the offsets.
 */
#ifndef IK_HMM_SCAN_SEGMENTS_H
#define IK_HMM_SCAN_SEGMENTS_H

#include "hmm/scan/kernels.h"
#include "hmm/scan/weights.h"

/* Consecutive steps in the order of a direction. */
typedef struct hmm_run {
    int direction;
    int64_t first, count; /* going backward, `first` is the highest */
    bool is_kept;         /* its rows are stored */
    bool is_last;         /* no transition follows its last step */
} hmm_run;

typedef struct hmm_segment {
    int64_t sequence, number;
    int64_t entry, exit; /* boundaries, or -1 at the ends of the sequence */
    hmm_run run;         /* of no steps, for a number in a gap */
} hmm_segment;

IK_INLINE int64_t hmm_boundaries(const hmm_job *job) {
    return job->steps > job->segment ? ik_ceil_div(job->steps, job->segment) : 0;
}

IK_INLINE int64_t hmm_segments(const hmm_job *job) {
    return job->sequences + job->steps / job->segment;
}

IK_INLINE int64_t hmm_first_segment(const hmm_job *job, int64_t sequence) {
    return sequence + job->offsets[sequence] / job->segment;
}

IK_INLINE int64_t hmm_length(const hmm_job *job, int64_t sequence) {
    return job->offsets[sequence + 1] - job->offsets[sequence];
}

IK_INLINE int64_t hmm_segments_in(const hmm_job *job, int64_t sequence) {
    return ik_ceil_div(hmm_length(job, sequence), job->segment);
}

/* A sequence's segment, by its place in time. */
IK_INLINE hmm_segment hmm_segment_at(const hmm_job *job, int64_t sequence, int64_t place,
                                     int direction) {
    const int64_t first = job->offsets[sequence] + place * job->segment;
    const int64_t last = job->offsets[sequence + 1], end = ik_min(first + job->segment, last);
    const int64_t below = place ? first / job->segment : -1;
    const int64_t above = end < last ? end / job->segment : -1;
    const bool is_forward = direction == HMM_FORWARD;
    hmm_segment segment = {sequence,
                           hmm_first_segment(job, sequence) + place,
                           is_forward ? below : above,
                           is_forward ? above : below,
                           {direction, is_forward ? first : end - 1, ik_max(end - first, 0), true,
                            (is_forward ? above : below) < 0}};
    return segment;
}

IK_INLINE hmm_segment hmm_segment_numbered(const hmm_job *job, int64_t number, int direction) {
    int64_t low = 0;
    for (int64_t high = job->sequences; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        if (hmm_first_segment(job, middle) <= number)
            low = middle;
        else
            high = middle;
    }
    return hmm_segment_at(job, low, number - hmm_first_segment(job, low), direction);
}

/* The segment that a direction reaches after `turn` others of its sequence. */
IK_INLINE hmm_segment hmm_segment_in_turn(const hmm_job *job, int64_t sequence, int64_t turn,
                                          int direction) {
    int64_t place = direction == HMM_FORWARD ? turn : hmm_segments_in(job, sequence) - 1 - turn;
    return hmm_segment_at(job, sequence, place, direction);
}

/* The steps that give a guess of a segment's entry. */
IK_INLINE hmm_run hmm_warm_up(const hmm_job *job, const hmm_segment *segment) {
    hmm_run run = {segment->run.direction, segment->run.first - job->warm_up, job->warm_up, false,
                   false};
    if (run.direction == HMM_BACKWARD) {
        run.count = ik_min(run.count, job->offsets[segment->sequence + 1] - 1 - segment->run.first);
        run.first = segment->run.first + run.count;
    }
    return run;
}

IK_INLINE int64_t hmm_sequence_of(const hmm_job *job, int64_t step) {
    int64_t low = 0;
    for (int64_t high = job->sequences; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        if (job->offsets[middle] <= step)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* The weight of a state that a guess starts from. */
IK_INLINE double hmm_neutral(const hmm_job *job, int state) {
    if (job->is_viterbi)
        return state < job->states ? 0 : -INFINITY;
    return state < job->states;
}

/* Viterbi's guesses must be exact, so that its path does not depend on the segments. */
IK_INLINE bool hmm_guess_holds(const hmm_job *job, double guess, double truth) {
    if (job->is_viterbi)
        return guess == truth;
    return hmm_weights_agree(guess, truth, job->dtype == IK_FLOAT64 ? 1e-13 : 1e-9);
}

/* Stores a sequence's likelihood, given the sum of its segments' scales. */
IK_INLINE void hmm_finish_sequence(const hmm_job *job, int64_t sequence, double scales) {
    const int64_t length = hmm_length(job, sequence);
    double total = scales + job->shifts[0] + (double)(length - 1) * job->shifts[1];
    job->totals[sequence] = total = length || isnan(job->shifts[0]) ? total : 0;
    if (job->likelihood.data)
        hmm_write(job->likelihood, job->dtype, 0, sequence, total);
}

/* What a sequence's posteriors sum to at each step. */
IK_INLINE double hmm_sequence_weight(const hmm_job *job, int64_t sequence) {
    const double total = job->totals[sequence];
    if (!isfinite(total))
        return total < 0 ? 0 : NAN;
    return job->upstream.data ? hmm_read(job->upstream, job->dtype, 0, sequence) : 1;
}

/* Writes a segment's part of the path, given the state after it, and returns its first state. */
IK_INLINE int hmm_trace_segment(const hmm_job *job, const hmm_segment *segment, int state) {
    const double total = job->totals[segment->sequence];
    const int64_t first = segment->run.first;
    for (int64_t step = first + segment->run.count - 1; step >= first; step--) {
        state = job->previous[step * job->states + state];
        ((int64_t *)job->path.data)[step * job->path.column_stride] =
            isfinite(total) ? state : (total < 0 ? 0 : -1);
    }
    return state;
}

#endif
