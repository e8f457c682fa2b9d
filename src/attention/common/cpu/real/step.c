/* One token on a CPU. The floor is to read and write the state once.
 *
 * Lanes split the state's columns, and each sum takes its rows ascending. The delta rule reads a
 * strip of columns twice, the second time from cache. */
#include "attention/common/cpu/real/step.h"

#include "primitives/transpose.h"

enum { MOST = IK_ATTENTION_MAX_SIZE, WIDE = IK_VECTOR_REGISTERS / 4, NARROW = WIDE / 2 };

typedef struct step_run {
    const ik_queue *queue;
    const attention_step_job *job;
} step_run;

typedef struct token {
    real q[MOST], k[MOST], decay[MOST], v[MOST], out[MOST], beta;
    int keys;
    bool has_beta;
} token;

/* `from` and `to` point at the strip's first row, and may be the same. */
IK_INLINE void update_strip(token *own, const real *from, int64_t from_pitch, real *to,
                            int64_t to_pitch, int column, int vectors) {
    vreal update[WIDE], sums[WIDE];
    const int keys = own->keys;
    IK_UNROLL
    for (int v = 0; v < vectors; v++) {
        update[v] = vload(own->v + column + v * LANES);
        sums[v] = vsplat(0);
    }
    if (own->has_beta) {
        for (int key = 0; key < keys; key++) {
            vreal weight = vsplat(own->k[key] * own->decay[key]);
            IK_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[v] = vfma(weight, vload(from + key * from_pitch + v * LANES), sums[v]);
        }
        IK_UNROLL
        for (int v = 0; v < vectors; v++) {
            update[v] = own->beta * (update[v] - sums[v]);
            sums[v] = vsplat(0);
        }
    }
    for (int key = 0; key < keys; key++, from += from_pitch, to += to_pitch) {
        vreal q = vsplat(own->q[key]), k = vsplat(own->k[key]), decay = vsplat(own->decay[key]);
        IK_UNROLL
        for (int v = 0; v < vectors; v++) {
            vreal state = vfma(k, update[v], decay * vload(from + v * LANES));
            vstore(to + v * LANES, state);
            sums[v] = vfma(q, state, sums[v]);
        }
    }
    IK_UNROLL
    for (int v = 0; v < vectors; v++)
        vstore(own->out + column + v * LANES, sums[v]);
}

/* Up to LANES columns of a state, as the rows of a view. */
static ik_view columns_of(attention_state state, int first, int values, int keys) {
    return (ik_view){(real *)state.matrix + first * state.column, ik_min(LANES, values - first),
                     keys, state.column, state.row};
}

static void update_state(token *own, attention_state from, attention_state to, int values) {
    int column = 0;
    if (from.matrix && to.matrix && from.column == 1 && to.column == 1) {
        const real *source = (const real *)from.matrix;
        real *target = (real *)to.matrix;
        for (; column + WIDE * LANES <= values; column += WIDE * LANES)
            update_strip(own, source + column, from.row, target + column, to.row, column, WIDE);
        for (; column + NARROW * LANES <= values; column += NARROW * LANES)
            update_strip(own, source + column, from.row, target + column, to.row, column, NARROW);
    }
    for (vreal held[MOST]; column < values; column += LANES) {
        if (from.matrix)
            vload_columns(held, 1, columns_of(from, column, values, own->keys));
        else
            memset(held, 0, (size_t)own->keys * sizeof *held);
        update_strip(own, (real *)held, LANES, (real *)held, LANES, column, 1);
        if (to.matrix)
            vstore_columns(columns_of(to, column, values, own->keys), held, 1);
    }
}

static void load_padded(real *to, const attention_rows *rows, const attention_range *range) {
    int count = (int)rows->view.columns;
    vstore(to + padded(count) - LANES, vsplat(0));
    load_row(to, rows, attention_row(rows, range, 0), count, 1);
}

/* Returns whether the token's decays and beta are good. */
static bool load_token(token *own, const attention_step_job *job, const attention_range *range) {
    const attention_problem *problem = &job->problem;
    const int pitch = padded(problem->keys);
    own->keys = problem->keys;
    own->has_beta = problem->has_beta;
    load_padded(own->q, &job->q, range);
    load_padded(own->k, &job->k, range);
    load_padded(own->v, &job->v, range);
    if (problem->normalize_qk) {
        normalize_row(own->q, pitch);
        normalize_row(own->k, pitch);
    }
    own->beta =
        own->has_beta ? (real)attention_checked_beta(attention_scalar(&job->beta, range, 0)) : 1;
    if (problem->gated_per_key) {
        load_padded(own->decay, &job->log_decay, range);
        return decays_of_logs(own->decay, own->decay, pitch) && !isnan(own->beta);
    }
    real decay = 1;
    if (problem->gated)
        decay = (real)exp2(attention_log2_decay(attention_scalar(&job->log_decay, range, 0)));
    for (int key = 0; key < pitch; key += LANES)
        vstore(own->decay + key, vsplat(decay));
    return !isnan(decay) && !isnan(own->beta);
}

/* Returns q.z. */
static real update_normalizer(const token *own, attention_state from, attention_state to) {
    real weight = 0;
    for (int key = 0; key < own->keys; key++) {
        real z = from.normalizer ? ((const real *)from.normalizer)[key * from.normalizer_step] : 0;
        z = own->decay[key] * z + own->k[key];
        if (to.normalizer)
            ((real *)to.normalizer)[key * to.normalizer_step] = z;
        weight += own->q[key] * z;
    }
    return weight;
}

static void run_head(void *context, int64_t task, int thread) {
    const step_run *run = context;
    const attention_step_job *job = run->job;
    const attention_problem *problem = &job->problem;
    attention_range range = attention_locate(problem, 1, task);
    int64_t index = job->indices.data ? attention_index(&job->indices, range.batch) : range.batch;
    bool index_is_bad = job->indices.data && attention_index_is_bad(job, range.batch, 0, 1);
    real scale = (real)job->scale;
    token own;
    (void)thread;
    if (index_is_bad)
        ik_report_bad_index(run->queue, range.batch);
    if (index_is_bad || index == ATTENTION_PADDING) {
        memset(own.out, 0, sizeof own.out);
        scale = index_is_bad ? NAN : 1;
    } else {
        attention_state from = attention_state_at(problem, &job->initial, index, range.head, false);
        attention_state to = attention_state_at(problem, &job->final, index, range.head, false);
        if (!load_token(&own, job, &range))
            ik_report_bad_index(run->queue, attention_bad_token(problem, &range, 0));
        update_state(&own, from, to, problem->values);
        if (problem->normalize)
            scale /= scale * update_normalizer(&own, from, to) + (real)job->eps;
    }
    store_row(&job->out, attention_row(&job->out, &range, 0), own.out, problem->values, scale);
}

ik_status IK_REAL_NAME(attention_step)(const ik_queue *queue, const attention_step_job *job) {
    const attention_problem *problem = &job->problem;
    step_run run = {queue, job};
    return ik_parallel_for(threads_for(problem), queue->cancel, problem->batch * problem->heads,
                           run_head, &run);
}
