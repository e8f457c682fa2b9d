/* The CPU back end's table, and the small passes around the scan. */
#include "attention/linear/cpu/real/kernels.h"

/* Summarising costs half a scan, and heads and columns usually fill the threads without it. */
enum { SEGMENT = 16384, TABLE_TASK_TOKENS = 256 };

static void plan(attention_problem *problem, bool with_gate_gradient) {
    size_t scan = IK_REAL_NAME(attention_scan_scratch)(problem);
    size_t gates = with_gate_gradient ? IK_REAL_NAME(attention_gates_scratch)(problem) : 0;
    problem->segment = SEGMENT;
    problem->scratch_bytes = scan > gates ? scan : gates;
}

typedef struct table_run {
    const ik_queue *queue;
    const attention_table_job *job;
} table_run;

static real flushed(double decay) {
    return decay < LEAST_DECAY ? 0 : (real)decay;
}

static void fill_decays(const table_run *run, const attention_range *range, int64_t from,
                        real *table) {
    const attention_problem *problem = &run->job->problem;
    const attention_rows *rows = &run->job->log_decay;
    int tokens = (int)ik_min(ATTENTION_STEP, range->to - from);
    double decays[ATTENTION_STEP], log_prefix = 0, prefix = 1, suffix = 1;
    for (int index = 0; index < tokens; index++) {
        real *entry = table + index * TOKEN_FIELDS;
        double own = 0;
        if (problem->gated)
            own = attention_log2_decay(attention_scalar(rows, range, from + index));
        if (isnan(own))
            ik_report_bad_index(run->queue, attention_bad_token(problem, range, from + index));
        decays[index] = own == 0 ? 1 : exp2(own);
        log_prefix += own;
        prefix *= decays[index];
        entry[TOKEN_LOG_PREFIX] = (real)log_prefix;
        entry[TOKEN_LOG_PREFIX_LOW] = (real)(log_prefix - entry[TOKEN_LOG_PREFIX]);
        entry[TOKEN_PREFIX] = flushed(prefix);
        entry[TOKEN_DECAY] = flushed(decays[index]);
        entry[TOKEN_DECAY_LOW] = (real)(decays[index] - entry[TOKEN_DECAY]);
    }
    for (int index = tokens - 1; index >= 0; index--) {
        table[index * TOKEN_FIELDS + TOKEN_SUFFIX] = flushed(suffix);
        suffix *= decays[index];
    }
}

static void fill_range(void *context, int64_t task, int thread) {
    const table_run *run = context;
    const attention_table_job *job = run->job;
    const attention_problem *problem = &job->problem;
    attention_range range = attention_locate(problem, TABLE_TASK_TOKENS, task);
    real out[IK_ATTENTION_MAX_SIZE] = {0}, grad_out[IK_ATTENTION_MAX_SIZE] = {0};
    (void)thread;
    for (int64_t token = range.from; token < range.to; token++) {
        real *entry = (real *)problem->table + attention_table_row(problem, &range, token);
        if (token % ATTENTION_STEP == 0)
            fill_decays(run, &range, token, entry);
        entry[TOKEN_WEIGHT] = (real)job->scale;
        entry[TOKEN_EXTRA] = 0;
        if (!job->denominator.view.data)
            continue;
        load_row(out, &job->out, attention_row(&job->out, &range, token), problem->values, 1);
        load_row(grad_out, &job->grad_out, attention_row(&job->grad_out, &range, token),
                 problem->values, 1);
        entry[TOKEN_EXTRA] = (real)-dot(out, grad_out, padded(problem->values));
        entry[TOKEN_WEIGHT] /=
            ((const real *)
                 job->denominator.view.data)[attention_row(&job->denominator, &range, token)];
    }
}

static ik_status fill_table(const ik_queue *queue, const attention_table_job *job) {
    table_run run = {queue, job};
    return ik_parallel_for(threads_for(&job->problem), queue->cancel,
                           attention_range_count(&job->problem, TABLE_TASK_TOKENS), fill_range,
                           &run);
}

static void add_decayed(char *to, const char *from, double decay, int count) {
    for (int at = 0; to && at < count; at++)
        ((real *)to)[at] = (real)(((real *)to)[at] + decay * ((const real *)from)[at]);
}

static void fold_head(void *context, int64_t task, int thread) {
    const attention_pass *job = context;
    const attention_problem *problem = &job->problem;
    const attention_scan *scan = &job->scans[task % job->count];
    int64_t unit = problem->segment, head = task / job->count % problem->heads;
    attention_range range =
        attention_sequence(problem, task / job->count / problem->heads, head, unit);
    int64_t boundaries = (range.length - 1) / unit, direction = attention_is_reverse(scan) ? -1 : 1;
    int64_t boundary =
        attention_boundary(problem, &range, unit, direction > 0 ? unit : boundaries * unit);
    (void)thread;
    for (int64_t done = 1; done < boundaries; done++, boundary += direction) {
        attention_state from =
            attention_state_at(problem, &scan->boundaries, boundary, head, false);
        attention_state to =
            attention_state_at(problem, &scan->boundaries, boundary + direction, head, false);
        double decay = scan->segment_decays[(boundary + direction) * problem->heads + head];
        add_decayed(to.matrix, from.matrix, decay, problem->keys * problem->values);
        add_decayed(to.normalizer, from.normalizer, decay, problem->keys);
    }
}

static ik_status fold(const ik_queue *queue, const attention_pass *job) {
    return ik_parallel_for(job->problem.threads, queue->cancel,
                           job->problem.sequences * job->problem.heads * job->count, fold_head,
                           (void *)job);
}

const attention_kernels IK_REAL_NAME(attention_kernels) = {
    .plan = plan,
    .fill_table = fill_table,
    .scan = IK_REAL_NAME(attention_scan),
    .fold = fold,
    .gate_gradient = IK_REAL_NAME(attention_gates),
};
