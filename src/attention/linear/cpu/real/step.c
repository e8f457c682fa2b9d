/* One token on a CPU. The floor is to read and write the state once. */
#include "attention/linear/cpu/real/kernels.h"

enum { MOST = IK_ATTENTION_MAX_SIZE };

static void run_head(void *context, int64_t task, int thread) {
    const attention_step_job *job = context;
    const attention_problem *problem = &job->problem;
    attention_range range = attention_locate(problem, 1, task);
    attention_state from =
        attention_state_at(problem, &job->initial, range.batch, range.head, false);
    attention_state to = attention_state_at(problem, &job->final, range.batch, range.head, false);
    attention_rows source = {.view = {.data = from.matrix, .column_stride = from.column}};
    attention_rows target = {.view = {.data = to.matrix, .column_stride = to.column}};
    int values = problem->values;
    size_t row_bytes = (size_t)padded(values) * sizeof(real);
    real q[MOST], k[MOST], v[MOST], row[MOST], out[MOST], decay = 1, denominator = 0;
    (void)thread;
    memset(v, 0, row_bytes);
    memset(row, 0, row_bytes);
    memset(out, 0, row_bytes);
    load_row(q, &job->q, attention_row(&job->q, &range, 0), problem->keys, 1);
    load_row(k, &job->k, attention_row(&job->k, &range, 0), problem->keys, 1);
    load_row(v, &job->v, attention_row(&job->v, &range, 0), values, 1);
    if (problem->gated)
        decay = (real)exp2(
            attention_log2_decay(ik_load_double(job->log_decay.view.data, job->log_decay.dtype,
                                                attention_row(&job->log_decay, &range, 0))));
    for (int key = 0; key < problem->keys; key++) {
        if (source.view.data)
            load_row(row, &source, key * from.row, values, 1);
        else
            memset(row, 0, row_bytes);
        for (int at = 0; at < values; at += LANES) {
            vreal state = vfma(vsplat(k[key]), vload(v + at), decay * vload(row + at));
            vstore(row + at, state);
            vstore(out + at, vfma(vsplat(q[key]), state, vload(out + at)));
        }
        if (target.view.data)
            store_row(&target, key * to.row, row, values, 1);
        real z = from.normalizer ? ((const real *)from.normalizer)[key * from.normalizer_step] : 0;
        z = decay * z + k[key];
        if (to.normalizer)
            ((real *)to.normalizer)[key * to.normalizer_step] = z;
        denominator += q[key] * z;
    }
    real scale = (real)job->scale;
    if (problem->normalize)
        scale /= scale * denominator + (real)job->eps;
    store_row(&job->out, attention_row(&job->out, &range, 0), out, values, scale);
}

ik_status IK_REAL_NAME(attention_step)(const ik_queue *queue, const attention_step_job *job) {
    const attention_problem *problem = &job->problem;
    const attention_rows *decays = &job->log_decay;
    for (int64_t row = 0; problem->gated && row < problem->batch; row++)
        for (int64_t head = 0; head < problem->heads; head++)
            if (!(ik_load_double(decays->view.data, decays->dtype,
                                 row * decays->batch_stride + head * decays->head_stride) <= 0))
                ik_report_bad_index(queue, problem->sequences + 1 + row);
    return ik_parallel_for(threads_for(problem), queue->cancel, problem->batch * problem->heads,
                           run_head, (void *)job);
}
