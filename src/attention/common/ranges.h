/* Cutting sequences into ranges of tokens, and finding their rows and states, for C and CUDA alike.
 */
#ifndef IK_ATTENTION_COMMON_RANGES_H
#define IK_ATTENTION_COMMON_RANGES_H

#include "attention/common/problem.h"
#include "primitives/half.h"

#include <math.h>

#define ATTENTION_NORM_EPS 1e-6

/* Tokens `from` to `to` of one head of a sequence, counted from the sequence's start. */
typedef struct attention_range {
    int64_t sequence, head, batch, start, length, from, to;
    bool exists;
} attention_range;

/* How many tasks cover every head of every sequence in ranges of `unit` tokens. An empty sequence
 * has one range. The host cannot see packed lengths, so some of those tasks find no range. */
IK_INLINE int64_t attention_range_count(const attention_problem *problem, int64_t unit) {
    int64_t slots = problem->bounds
                        ? problem->tokens / unit + problem->sequences
                        : problem->batch * ik_max(1, ik_ceil_div(problem->tokens, unit));
    return slots * problem->heads;
}

/* The first range of a sequence. */
IK_INLINE attention_range attention_sequence(const attention_problem *problem, int64_t sequence,
                                             int64_t head, int64_t unit) {
    attention_range range = {sequence, head, sequence, 0, problem->tokens, 0, 0, true};
    if (problem->bounds) {
        range.batch = 0;
        range.start = problem->bounds[sequence];
        range.length = problem->bounds[sequence + 1] - range.start;
    }
    range.to = ik_min(unit, range.length);
    return range;
}

/* The range of a task, numbered as for attention_range_count. */
IK_INLINE attention_range attention_locate(const attention_problem *problem, int64_t unit,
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
    attention_range range =
        attention_sequence(problem, sequence, task - slot * problem->heads, unit);
    range.from = (slot - first_slot) * unit;
    range.to = ik_min(range.from + unit, range.length);
    range.exists = range.from == 0 || range.from < range.length;
    return range;
}

/* Whether a sequence is cut into segments. Two would gain nothing, since the second must wait for
 * the first one's summary. */
IK_INLINE bool attention_is_segmented(const attention_problem *problem, int64_t length) {
    return length > 2 * problem->segment;
}

IK_INLINE attention_range attention_locate_segment(const attention_problem *problem, int64_t task) {
    attention_range range = attention_locate(problem, problem->segment, task);
    if (!attention_is_segmented(problem, range.length)) {
        range.exists = range.from == 0;
        range.to = range.length;
    }
    return range;
}

/* A token's index among all B T. */
IK_INLINE int64_t attention_token_index(const attention_problem *problem,
                                        const attention_range *range, int64_t token) {
    return range->batch * problem->tokens + range->start + token;
}

/* The index of the state between two ranges, just before `token`. Such tokens are at least `unit`
 * apart, so no two share an index. */
IK_INLINE int64_t attention_boundary(const attention_problem *problem, const attention_range *range,
                                     int64_t unit, int64_t token) {
    return attention_token_index(problem, range, token) / unit - 1;
}

IK_INLINE int64_t attention_boundary_count(const attention_problem *problem, int64_t unit) {
    return problem->tokens > unit ? (problem->batch * problem->tokens - 1) / unit : 0;
}

/* The tensor's own head that a value head reads. */
IK_INLINE int64_t attention_head(const attention_rows *rows, int64_t head) {
    return rows->group > 1 ? (unsigned)head / (unsigned)rows->group : head;
}

/* The offset of a token's first element. */
IK_INLINE int64_t attention_row(const attention_rows *rows, const attention_range *range,
                                int64_t token) {
    return range->batch * rows->batch_stride + (range->start + token) * rows->view.row_stride +
           attention_head(rows, range->head) * rows->head_stride;
}

/* `scale`, or NaN if cu_seqlens was malformed, so that every result is NaN. */
IK_INLINE double attention_nan_if_malformed(const attention_problem *problem, double scale) {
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

/* The state at one end of a range: from `own` if the sequence ends there too, else from
 * `boundaries`. */
IK_INLINE attention_state attention_state_at_edge(const attention_problem *problem,
                                                  const attention_range *range, bool at_end,
                                                  const attention_states *own,
                                                  const attention_states *boundaries, int64_t unit,
                                                  bool transposed) {
    int64_t token = at_end ? range->to : range->from;
    bool is_own = token == (at_end ? range->length : 0);
    int64_t index = is_own ? range->sequence : attention_boundary(problem, range, unit, token);
    return attention_state_at(problem, is_own ? own : boundaries, index, range->head, transposed);
}

IK_INLINE int64_t attention_end_count(const attention_problem *problem) {
    return ik_min(problem->sequences, problem->batch * problem->tokens / IK_ATTENTION_END_TOKENS);
}

/* A log decay in base 2. Any that is too small for float64 is as good as -infinity, which would
 * make differences NaN. A bad one gives NaN. */
IK_INLINE double attention_log2_decay(double log_decay) {
    return log_decay <= 0 ? fmax(log_decay, -750.0) * 1.4426950408889634 : (double)NAN;
}

/* beta, or NaN if it is bad. */
IK_INLINE double attention_checked_beta(double beta) {
    return beta >= 0 && beta <= 2 ? beta : (double)NAN;
}

/* What normalize_qk multiplies a vector by, given the sum of its squares. */
IK_INLINE double attention_inverse_norm(double squares) {
    return 1 / sqrt(squares + ATTENTION_NORM_EPS);
}

/* A token's own number in a tensor [B, T, H]. */
IK_INLINE double attention_scalar(const attention_rows *rows, const attention_range *range,
                                  int64_t token) {
    return ik_load_double(rows->view.data, rows->dtype, attention_row(rows, range, token));
}

/* The status word for a bad decay or beta. */
IK_INLINE int64_t attention_bad_token(const attention_problem *problem,
                                      const attention_range *range, int64_t token) {
    return problem->sequences + 1 + attention_token_index(problem, range, token);
}

#endif
