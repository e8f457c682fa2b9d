/* Where a scan finds its states and its table entries, for C and CUDA alike. */
#ifndef IK_ATTENTION_LINEAR_SCAN_H
#define IK_ATTENTION_LINEAR_SCAN_H

#include "attention/common/ranges.h"
#include "attention/linear/kernels.h"

IK_INLINE int64_t attention_table_row(const attention_problem *problem,
                                      const attention_range *range, int64_t token) {
    int64_t before = range->head * problem->batch * problem->tokens;
    return (before + attention_token_index(problem, range, token)) * TOKEN_FIELDS;
}

IK_INLINE bool attention_is_reverse(const attention_scan *scan) {
    return scan->kind == ATTENTION_GRAD_KEY || scan->kind == ATTENTION_GRAD_VALUE;
}

IK_INLINE bool attention_is_transposed(const attention_scan *scan) {
    return scan->kind == ATTENTION_GRAD_QUERY || scan->kind == ATTENTION_GRAD_KEY;
}

/* Whether normalising adds a column to x and y, and whether it adds one to z. */
IK_INLINE bool attention_has_extra_row(const attention_pass *job, const attention_scan *scan) {
    return job->problem.normalize && attention_is_transposed(scan);
}

IK_INLINE bool attention_has_ones(const attention_pass *job, const attention_scan *scan) {
    return job->problem.normalize && scan->kind == ATTENTION_OUTPUT;
}

/* Whether a segment is the first, or the last, in its scan's direction. */
IK_INLINE bool attention_is_first(const attention_scan *scan, const attention_range *range) {
    return attention_is_reverse(scan) ? range->to == range->length : range->from == 0;
}

IK_INLINE bool attention_is_last(const attention_scan *scan, const attention_range *range) {
    return attention_is_reverse(scan) ? range->from == 0 : range->to == range->length;
}

/* Where a segment's scan reads its state, and where it writes it. Either may be absent. */
IK_INLINE attention_state attention_source(const attention_pass *job, const attention_scan *scan,
                                           const attention_range *range) {
    attention_state state = attention_state_at_edge(
        &job->problem, range, attention_is_reverse(scan), &scan->entering, &scan->boundaries,
        job->problem.segment, attention_is_transposed(scan));
    if (job->summarises && !attention_is_first(scan, range))
        state.matrix = state.normalizer = NULL;
    return state;
}

IK_INLINE attention_state attention_target(const attention_pass *job, const attention_scan *scan,
                                           const attention_range *range) {
    attention_state state = attention_state_at_edge(
        &job->problem, range, !attention_is_reverse(scan), &scan->leaving, &scan->boundaries,
        job->problem.segment, attention_is_transposed(scan));
    if (!job->summarises && !scan->folds && !attention_is_last(scan, range))
        state.matrix = state.normalizer = NULL;
    return state;
}

IK_INLINE bool attention_has_end(const attention_scan *scan, const attention_range *range) {
    return scan->ends.matrix && range->length >= IK_ATTENTION_END_TOKENS;
}

/* The state after a segment of a sequence for which attention_has_end. If `ends` has fewer rows
 * than there are sequences, it is indexed by first token: such long sequences start far apart. */
IK_INLINE attention_state attention_end(const attention_problem *problem,
                                        const attention_scan *scan, const attention_range *range) {
    attention_range placed = *range;
    if (attention_end_count(problem) < problem->sequences)
        placed.sequence = range->start / IK_ATTENTION_END_TOKENS;
    return attention_state_at_edge(problem, &placed, true, &scan->ends, &scan->boundaries,
                                   problem->segment, attention_is_transposed(scan));
}

/* Where the summary pass stores a segment's decay. */
IK_INLINE double *attention_segment_decay(const attention_problem *problem,
                                          const attention_scan *scan,
                                          const attention_range *range) {
    int64_t token = attention_is_reverse(scan) ? range->from : range->to;
    int64_t boundary = attention_boundary(problem, range, problem->segment, token);
    return scan->segment_decays + boundary * problem->heads + range->head;
}

/* Whether the state on entering the step at `token` is saved as a checkpoint, and where. */
IK_INLINE bool attention_is_checkpoint(const attention_scan *scan, const attention_range *range,
                                       int64_t token) {
    token += attention_is_reverse(scan) ? ATTENTION_STEP : 0;
    return scan->checkpoints.matrix && token % ATTENTION_CHUNK == 0 && token > 0 &&
           token < range->length;
}

IK_INLINE attention_state attention_checkpoint(const attention_problem *problem,
                                               const attention_scan *scan,
                                               const attention_range *range, int64_t token) {
    token += attention_is_reverse(scan) ? ATTENTION_STEP : 0;
    return attention_state_at(problem, &scan->checkpoints,
                              attention_boundary(problem, range, ATTENTION_CHUNK, token),
                              range->head, attention_is_transposed(scan));
}

#endif
