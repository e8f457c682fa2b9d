/* The CPU's table of the passes that every variant shares. */
#include "attention/common/cpu/real/step.h"

enum { SUM_TASK_TOKENS = 64 };

static ik_status check_bounds(const ik_queue *queue, const attention_bounds_job *job) {
    int64_t sequences = job->problem.sequences, bad = 0;
    while (bad <= sequences && !attention_bound_is_bad(job, bad))
        bad++;
    if (bad <= sequences)
        ik_report_bad_index(queue, bad);
    for (int64_t index = 0; index <= sequences + 1; index++)
        job->problem.bounds[index] = attention_safe_bound(job, index, bad <= sequences);
    return IK_OK;
}

static void sum_range(void *context, int64_t task, int thread) {
    const attention_group_job *job = context;
    const attention_problem *problem = &job->problem;
    const int group = job->sum.group, keys = problem->keys, pitch = padded(keys);
    attention_range range = attention_locate(problem, SUM_TASK_TOKENS, task * group);
    real sum[IK_ATTENTION_MAX_SIZE] = {0}, row[IK_ATTENTION_MAX_SIZE] = {0};
    (void)thread;
    for (int64_t token = range.from; token < range.to; token++) {
        int64_t first = attention_row(&job->per_head, &range, token);
        real factor = 1;
        load_row(sum, &job->per_head, first, keys, 1);
        for (int member = 1; member < group; member++) {
            load_row(row, &job->per_head, first + member * job->per_head.head_stride, keys, 1);
            for (int at = 0; at < pitch; at += LANES)
                vstore(sum + at, vload(sum + at) + vload(row + at));
        }
        if (problem->normalize_qk) {
            load_row(row, &job->input, attention_row(&job->input, &range, token), keys, 1);
            double inverse = attention_inverse_norm(dot(row, row, pitch));
            real along = (real)(dot(row, sum, pitch) * inverse * inverse);
            for (int at = 0; at < keys; at++)
                sum[at] -= along * row[at];
            factor = (real)inverse;
        }
        store_row(&job->sum, attention_row(&job->sum, &range, token), sum, keys, factor);
    }
}

static ik_status sum_groups(const ik_queue *queue, const attention_group_job *job) {
    return ik_parallel_for(threads_for(&job->problem), queue->cancel,
                           attention_range_count(&job->problem, SUM_TASK_TOKENS) / job->sum.group,
                           sum_range, (void *)job);
}

static ik_status sum_tokens(const ik_queue *queue, const attention_token_job *job) {
    const attention_problem *problem = &job->problem;
    (void)queue;
    for (int64_t head = 0; head < problem->heads; head++) {
        double sum = 0;
        for (int64_t place = 0; place < problem->batch * problem->tokens; place++)
            sum +=
                ((const real *)job->per_token.view.data)[head * job->per_token.head_stride + place];
        ik_store_double(job->sum.view.data, job->sum.dtype, head * job->sum.head_stride, sum);
    }
    return IK_OK;
}

const attention_common_kernels IK_REAL_NAME(attention_common_kernels) = {
    .check_bounds = check_bounds,
    .sum_groups = sum_groups,
    .sum_tokens = sum_tokens,
    .step = IK_REAL_NAME(attention_step),
};
