/* One token on a CPU. The floor is to read and write the state once. */
#include "attention/cpu/real/common.h"

enum { MOST = IK_ATTENTION_MAX_SIZE };

static void run_head(void *context, int64_t task, int thread) {
    const attention_step_job *job = context;
    const attention_problem *problem = &job->problem;
    attention_piece piece = attention_locate(problem, 1, task);
    attention_state from =
        attention_state_at(problem, &job->initial, piece.batch, piece.head, false);
    attention_state to = attention_state_at(problem, &job->final, piece.batch, piece.head, false);
    attention_rows source = {.data = from.matrix, .column = from.column};
    attention_rows target = {.data = to.matrix, .column = to.column};
    int values = problem->values;
    size_t row_bytes = (size_t)padded(values) * sizeof(real);
    real q[MOST], k[MOST], v[MOST], row[MOST], out[MOST], decay = 1, denominator = 0;
    (void)thread;
    memset(v, 0, row_bytes);
    memset(row, 0, row_bytes);
    memset(out, 0, row_bytes);
    load_row(q, &job->q, attention_row(&job->q, &piece, 0), problem->keys, 1);
    load_row(k, &job->k, attention_row(&job->k, &piece, 0), problem->keys, 1);
    load_row(v, &job->v, attention_row(&job->v, &piece, 0), values, 1);
    if (problem->gated)
        decay = (real)exp2(attention_log2_decay(ik_load_double(
            job->log_decay.data, job->log_decay.dtype, attention_row(&job->log_decay, &piece, 0))));
    for (int key = 0; key < problem->keys; key++) {
        if (source.data)
            load_row(row, &source, key * from.row, values, 1);
        else
            memset(row, 0, row_bytes);
        for (int at = 0; at < values; at += LANES) {
            vreal state = vfma(vsplat(k[key]), vload(v + at), decay * vload(row + at));
            vstore(row + at, state);
            vstore(out + at, vfma(vsplat(q[key]), state, vload(out + at)));
        }
        if (target.data)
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
    store_row(&job->out, attention_row(&job->out, &piece, 0), out, values, scale);
}

ik_status IK_REAL_NAME(attention_step)(const ik_queue *queue, const attention_step_job *job) {
    const attention_problem *problem = &job->problem;
    const attention_rows *decays = &job->log_decay;
    for (int64_t row = 0; problem->gated && row < problem->batch; row++)
        for (int64_t head = 0; head < problem->heads; head++)
            if (!(ik_load_double(decays->data, decays->dtype,
                                 row * decays->batch + head * decays->head) <= 0))
                ik_report_bad_index(queue, problem->sequences + 1 + row);
    return ik_parallel_for(threads_for(problem), queue->cancel, problem->batch * problem->heads,
                           run_head, (void *)job);
}
