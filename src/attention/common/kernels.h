/* What a back end does for every variant, with the rules that C and CUDA share. */
#ifndef IK_ATTENTION_COMMON_KERNELS_H
#define IK_ATTENTION_COMMON_KERNELS_H

#include "attention/common/ranges.h"

IK_BEGIN_C

/* A vector of int32 or int64. */
typedef struct attention_indices {
    const void *data;
    int64_t stride;
    int dtype;
} attention_indices;

IK_INLINE int64_t attention_index(const attention_indices *indices, int64_t at) {
    return indices->dtype == IK_INT32 ? ((const int32_t *)indices->data)[at * indices->stride]
                                      : ((const int64_t *)indices->data)[at * indices->stride];
}

typedef struct attention_bounds_job {
    attention_problem problem;
    attention_indices cu_seqlens;
} attention_bounds_job;

IK_INLINE bool attention_bound_is_bad(const attention_bounds_job *job, int64_t index) {
    int64_t bound = attention_index(&job->cu_seqlens, index), tokens = job->problem.tokens;
    if (index == job->problem.sequences && bound != tokens)
        return true;
    return index == 0 ? bound != 0
                      : bound < attention_index(&job->cu_seqlens, index - 1) || bound > tokens;
}

/* An entry of problem.bounds. Malformed bounds are replaced by safe ones, which put every token in
 * the first sequence. */
IK_INLINE int64_t attention_safe_bound(const attention_bounds_job *job, int64_t index,
                                       bool malformed) {
    if (index > job->problem.sequences)
        return malformed;
    return malformed ? (index ? job->problem.tokens : 0) : attention_index(&job->cu_seqlens, index);
}

/* The gradient of q or k: the sum of its value heads' parts, ascending, then back through
 * normalize_qk. */
typedef struct attention_group_job {
    attention_problem problem;
    attention_rows input, per_head, sum;
} attention_group_job;

/* The gradient of a decay for each head: the sum of a dense [H, B T] in the state's dtype. */
typedef struct attention_token_job {
    attention_problem problem;
    attention_rows per_token, sum;
} attention_token_job;

enum { ATTENTION_PADDING = -1 }; /* as a state's index */

typedef struct attention_step_job {
    attention_problem problem;
    attention_rows q, k, v, beta, log_decay, out;
    attention_states initial, final;
    attention_indices indices; /* optional: of each row's state */
    int64_t states;
    double scale, eps;
} attention_step_job;

/* Whether a row's index is out of range, or is also that of another of the rows `first`,
 * `first + step` and so on. */
IK_INLINE bool attention_index_is_bad(const attention_step_job *job, int64_t row, int first,
                                      int step) {
    int64_t index = attention_index(&job->indices, row);
    if (index == ATTENTION_PADDING)
        return false;
    bool is_bad = index < 0 || index >= job->states;
    for (int64_t other = first; other < job->problem.batch; other += step)
        is_bad |= other != row && attention_index(&job->indices, other) == index;
    return is_bad;
}

typedef struct attention_common_kernels {
    ik_status (*check_bounds)(const ik_queue *queue, const attention_bounds_job *job);
    ik_status (*sum_groups)(const ik_queue *queue, const attention_group_job *job);
    ik_status (*sum_tokens)(const ik_queue *queue, const attention_token_job *job);
    ik_status (*step)(const ik_queue *queue, const attention_step_job *job);
} attention_common_kernels;

const attention_common_kernels *attention_common_cpu_kernels(ik_isa isa, int dtype);

/* From cuda/, from cuda/absent.c or from the checking back end. */
const attention_common_kernels *attention_common_gpu_kernels(void);

IK_END_C
#endif
