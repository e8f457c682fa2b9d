/* Finding tokens and states, for C and CUDA alike. */
#ifndef IK_ATTENTION_PIECES_H
#define IK_ATTENTION_PIECES_H

#include "attention/kernels.h"
#include "primitives/half.h"

#include <math.h>

/* Tokens `from` to `to` of one head of a sequence, counted from the sequence's start. */
typedef struct attention_piece {
    int64_t sequence, head, batch, start, length, from, to;
    bool exists;
} attention_piece;

/* How many tasks cover every head of every sequence in pieces of `unit` tokens. An empty sequence
 * has one piece. The host cannot see packed lengths, so some of those tasks find no piece. */
IK_INLINE int64_t attention_piece_count(const attention_problem *problem, int64_t unit) {
    int64_t slots = problem->bounds
                        ? problem->tokens / unit + problem->sequences
                        : problem->batch * ik_max(1, ik_ceil_div(problem->tokens, unit));
    return slots * problem->heads;
}

/* The first piece of a sequence. */
IK_INLINE attention_piece attention_sequence(const attention_problem *problem, int64_t sequence,
                                             int64_t head, int64_t unit) {
    attention_piece piece = {sequence, head, sequence, 0, problem->tokens, 0, 0, true};
    if (problem->bounds) {
        piece.batch = 0;
        piece.start = problem->bounds[sequence];
        piece.length = problem->bounds[sequence + 1] - piece.start;
    }
    piece.to = ik_min(unit, piece.length);
    return piece;
}

IK_INLINE attention_piece attention_locate(const attention_problem *problem, int64_t unit,
                                           int64_t task) {
    int64_t slot = task / problem->heads, sequence = 0, first_slot;
    if (problem->bounds) {
        /* Sequence s owns the slots from bounds[s] / unit + s, which rises strictly. */
        for (int64_t past = problem->sequences; past - sequence > 1;) {
            int64_t middle = (sequence + past) / 2;
            if (problem->bounds[middle] < (slot - middle + 1) * unit)
                sequence = middle;
            else
                past = middle;
        }
        first_slot = problem->bounds[sequence] / unit + sequence;
    } else {
        int64_t slots = ik_max(1, ik_ceil_div(problem->tokens, unit));
        sequence = slot / slots;
        first_slot = sequence * slots;
    }
    attention_piece piece =
        attention_sequence(problem, sequence, task - slot * problem->heads, unit);
    piece.from = (slot - first_slot) * unit;
    piece.to = ik_min(piece.from + unit, piece.length);
    piece.exists = piece.from == 0 || piece.from < piece.length;
    return piece;
}

/* Two segments would gain nothing, since the second must wait for the first one's summary. */
IK_INLINE bool attention_is_cut(const attention_problem *problem, int64_t length) {
    return length > 2 * problem->segment;
}

IK_INLINE attention_piece attention_locate_segment(const attention_problem *problem, int64_t task) {
    attention_piece piece = attention_locate(problem, problem->segment, task);
    if (!attention_is_cut(problem, piece.length)) {
        piece.exists = piece.from == 0;
        piece.to = piece.length;
    }
    return piece;
}

/* A token's place among all B T. */
IK_INLINE int64_t attention_place(const attention_problem *problem, const attention_piece *piece,
                                  int64_t token) {
    return piece->batch * problem->tokens + piece->start + token;
}

/* The index of the state between two pieces, just before `token`. Such places are at least `unit`
 * apart, so no two share an index. */
IK_INLINE int64_t attention_joint(const attention_problem *problem, const attention_piece *piece,
                                  int64_t unit, int64_t token) {
    return attention_place(problem, piece, token) / unit - 1;
}

IK_INLINE int64_t attention_joint_count(const attention_problem *problem, int64_t unit) {
    return problem->tokens > unit ? (problem->batch * problem->tokens - 1) / unit : 0;
}

IK_INLINE int64_t attention_row(const attention_rows *rows, const attention_piece *piece,
                                int64_t token) {
    return piece->batch * rows->batch + (piece->start + token) * rows->token +
           piece->head * rows->head;
}

IK_INLINE int64_t attention_table_row(const attention_problem *problem,
                                      const attention_piece *piece, int64_t token) {
    int64_t before = piece->head * problem->batch * problem->tokens;
    return (before + attention_place(problem, piece, token)) * TOKEN_FIELDS;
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

/* Malformed bounds make every result NaN. */
IK_INLINE double attention_poisoned(const attention_problem *problem, double scale) {
    return problem->bounds && problem->bounds[problem->sequences + 1] ? (double)NAN : scale;
}

/* One head's state. */
typedef struct attention_state {
    char *matrix, *normalizer;
    int64_t row, column, normalizer_step; /* strides */
} attention_state;

IK_INLINE attention_state attention_state_at(const attention_problem *problem,
                                             const attention_states *states, int64_t index,
                                             int64_t head, bool transposed) {
    const int64_t *matrix = states->matrix_strides, *normalizer = states->normalizer_strides;
    int64_t size = problem->state_dtype == IK_FLOAT64 ? 8 : 4;
    attention_state state = {NULL, NULL, transposed ? matrix[3] : matrix[2],
                             transposed ? matrix[2] : matrix[3], normalizer[2]};
    if (states->matrix)
        state.matrix = (char *)states->matrix + (index * matrix[0] + head * matrix[1]) * size;
    if (states->normalizer)
        state.normalizer =
            (char *)states->normalizer + (index * normalizer[0] + head * normalizer[1]) * size;
    return state;
}

/* The state at one end of a piece: the sequence's own at its ends, and otherwise a joint. */
IK_INLINE attention_state attention_state_beside(const attention_problem *problem,
                                                 const attention_piece *piece, bool at_end,
                                                 const attention_states *own,
                                                 const attention_states *joints, int64_t unit,
                                                 bool transposed) {
    int64_t token = at_end ? piece->to : piece->from;
    bool is_own = token == (at_end ? piece->length : 0);
    int64_t index = is_own ? piece->sequence : attention_joint(problem, piece, unit, token);
    return attention_state_at(problem, is_own ? own : joints, index, piece->head, transposed);
}

/* Whether a segment is the first, or the last, that its scan meets. */
IK_INLINE bool attention_is_first(const attention_scan *scan, const attention_piece *piece) {
    return attention_is_reverse(scan) ? piece->to == piece->length : piece->from == 0;
}

IK_INLINE bool attention_is_last(const attention_scan *scan, const attention_piece *piece) {
    return attention_is_reverse(scan) ? piece->from == 0 : piece->to == piece->length;
}

/* Where a segment's scan reads its state, and where it writes it. Either may be nowhere. */
IK_INLINE attention_state attention_source(const attention_pass *job, const attention_scan *scan,
                                           const attention_piece *piece) {
    attention_state state =
        attention_state_beside(&job->problem, piece, attention_is_reverse(scan), &scan->entering,
                               &scan->joints, job->problem.segment, attention_is_transposed(scan));
    if (job->summarises && !attention_is_first(scan, piece))
        state.matrix = state.normalizer = NULL;
    return state;
}

IK_INLINE attention_state attention_target(const attention_pass *job, const attention_scan *scan,
                                           const attention_piece *piece) {
    attention_state state =
        attention_state_beside(&job->problem, piece, !attention_is_reverse(scan), &scan->leaving,
                               &scan->joints, job->problem.segment, attention_is_transposed(scan));
    if (!job->summarises && !attention_is_last(scan, piece))
        state.matrix = state.normalizer = NULL;
    return state;
}

IK_INLINE int64_t attention_end_count(const attention_problem *problem) {
    return ik_min(problem->sequences, problem->batch * problem->tokens / IK_ATTENTION_END_TOKENS);
}

IK_INLINE bool attention_has_end(const attention_scan *scan, const attention_piece *piece) {
    return scan->ends.matrix && piece->length >= IK_ATTENTION_END_TOKENS;
}

/* The state after a segment of a sequence that has an end. Where there are too few places to go by
 * sequence they go by first token, since such sequences start far apart. */
IK_INLINE attention_state attention_end(const attention_problem *problem,
                                        const attention_scan *scan, const attention_piece *piece) {
    attention_piece placed = *piece;
    if (attention_end_count(problem) < problem->sequences)
        placed.sequence = piece->start / IK_ATTENTION_END_TOKENS;
    return attention_state_beside(problem, &placed, true, &scan->ends, &scan->joints,
                                  problem->segment, attention_is_transposed(scan));
}

/* Where a summary leaves its segment's decay. */
IK_INLINE double *attention_joint_decay(const attention_problem *problem,
                                        const attention_scan *scan, const attention_piece *piece) {
    int64_t token = attention_is_reverse(scan) ? piece->from : piece->to;
    int64_t joint = attention_joint(problem, piece, problem->segment, token);
    return scan->joint_decays + joint * problem->heads + piece->head;
}

/* Whether the state on entering the step at `token` belongs in the trail, and where. */
IK_INLINE bool attention_leaves_trail(const attention_scan *scan, const attention_piece *piece,
                                      int64_t token) {
    token += attention_is_reverse(scan) ? ATTENTION_STEP : 0;
    return scan->trail.matrix && token % ATTENTION_CHUNK == 0 && token > 0 && token < piece->length;
}

IK_INLINE attention_state attention_trail(const attention_problem *problem,
                                          const attention_scan *scan, const attention_piece *piece,
                                          int64_t token) {
    token += attention_is_reverse(scan) ? ATTENTION_STEP : 0;
    return attention_state_at(problem, &scan->trail,
                              attention_joint(problem, piece, ATTENTION_CHUNK, token), piece->head,
                              attention_is_transposed(scan));
}

/* A log decay in base 2. Any that is too small for float64 is as good as -infinity, which would
 * make differences NaN. A bad one gives NaN. */
IK_INLINE double attention_log2_decay(double log_decay) {
    return log_decay <= 0 ? fmax(log_decay, -750.0) * 1.4426950408889634 : (double)NAN;
}

IK_INLINE int64_t attention_bound(const attention_bounds_job *job, int64_t index) {
    return job->dtype == IK_INT32 ? ((const int32_t *)job->cu_seqlens)[index * job->stride]
                                  : ((const int64_t *)job->cu_seqlens)[index * job->stride];
}

IK_INLINE bool attention_bound_is_bad(const attention_bounds_job *job, int64_t index) {
    int64_t bound = attention_bound(job, index), tokens = job->problem.tokens;
    if (index == job->problem.sequences && bound != tokens)
        return true;
    return index == 0 ? bound != 0 : bound < attention_bound(job, index - 1) || bound > tokens;
}

/* Malformed bounds give way to safe ones, which put every token in the first sequence. */
IK_INLINE int64_t attention_safe_bound(const attention_bounds_job *job, int64_t index,
                                       bool malformed) {
    if (index > job->problem.sequences)
        return malformed;
    return malformed ? (index ? job->problem.tokens : 0) : attention_bound(job, index);
}

#endif
