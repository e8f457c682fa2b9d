/* A first sweep keeps the state before each span. Then each span, from the last, is run forward
 * again and differentiated a chunk at a time. That is nearly 10 K V FMAs a token, or 7 without
 * beta. */
#include "attention/delta/cpu/real/backward.h"

#define DELTA_FUNCTION static
#define DELTA_UNROLL IK_UNROLL
#define DELTA_KEY vreal
#define DELTA_REAL real
#define DELTA_SPLAT vsplat
#define DELTA_FMA vfma
#include "attention/delta/key_gradients.h"

typedef struct buffers {
    chunk chunks[DELTA_SPAN_CHUNKS];
    real *states[DELTA_SPAN_CHUNKS]; /* before each of those chunks; the first is a checkpoint */
    real *checkpoints, *grad_state;
    real *turned_state, *turned_grad; /* S^T and D^T */
    real *turned;                     /* the transpose of a chunk's matrix */
    real *grads;                      /* dO above -dV */
    real *grad_keys;                  /* dQ', dK' and dK", which become dq, dk and dg */
    real *grad_scores;                /* dP above dL */
} buffers;

static void lay_out(buffers *work, const delta_task *task, ik_arena *arena) {
    const int keys = task->key_pitch, values = task->value_pitch;
    const int64_t spans = ik_max(1, ik_ceil_div(task->job->problem.tokens, DELTA_SPAN));
    for (int index = 0; index < DELTA_SPAN_CHUNKS; index++) {
        take_chunk(&work->chunks[index], task, arena);
        work->states[index] = IK_TAKE(arena, real, index ? keys * values : 0);
    }
    work->grad_state = IK_TAKE(arena, real, keys * values);
    work->turned_state = IK_TAKE(arena, real, keys * values);
    work->turned_grad = IK_TAKE(arena, real, keys * values);
    work->turned = IK_TAKE(arena, real, 2 * CHUNK * ik_max(CHUNK, ik_max(keys, values)));
    work->grads = IK_TAKE(arena, real, 2 * CHUNK * values);
    work->grad_keys = IK_TAKE(arena, real, 3 * CHUNK * keys);
    work->grad_scores = IK_TAKE(arena, real, 2 * CHUNK * CHUNK);
    work->checkpoints = IK_TAKE(arena, real, spans * keys * values);
}

/* Turns K" D, in the lower half of `grads`, into dU and then -dV. */
static void substitute_back(const delta_task *task, const chunk *own, real *grads) {
    const delta_job *job = task->job;
    const int64_t pitch = task->value_pitch;
    const real *p = own->scores, *l = p + CHUNK * CHUNK;
    for (int j = own->tokens - 1; j >= 0; j--) {
        real *row = grads + (CHUNK + j) * pitch;
        for (int i = j; i < own->tokens; i++) {
            vreal from_out = vsplat(p[i * CHUNK + j]), from_v = vsplat(l[i * CHUNK + j]);
            for (int at = 0; at < pitch; at += LANES) {
                vreal sum = vfma(from_out, vload(grads + i * pitch + at), vload(row + at));
                if (i > j && job->problem.has_beta)
                    sum = vfma(from_v, vload(grads + (CHUNK + i) * pitch + at), sum);
                vstore(row + at, sum);
            }
        }
        if (job->grad_beta.view.data)
            ik_store_double(job->grad_beta.view.data, job->grad_beta.dtype,
                            attention_row(&job->grad_beta, &task->range, own->from + j),
                            dot(row, own->residual + j * pitch, (int)pitch));
        for (int at = 0; at < pitch; at += LANES)
            vstore(row + at, -own->beta[j] * vload(row + at));
    }
}

static void differentiate_keys(const delta_task *task, const chunk *own, const buffers *work) {
    const int64_t pitch = task->key_pitch;
    real scores[2 * CHUNK * CHUNK];
    for (int half = 0; half < 2 * CHUNK * CHUNK; half += CHUNK * CHUNK)
        transpose_rows(scores + half, work->grad_scores + half, CHUNK, CHUNK, CHUNK);
    for (int key = 0; key < pitch; key += LANES) {
        vreal q[CHUNK], k[CHUNK], decay[CHUNK], grads[3 * CHUNK], through = vsplat(0);
        for (int token = 0; token < CHUNK; token++) {
            q[token] = vload(own->q + token * pitch + key);
            k[token] = vload(own->k + token * pitch + key);
            decay[token] = vload(own->decay + token * pitch + key);
        }
        for (int row = 0; row < 3 * CHUNK; row++)
            grads[row] = vload(work->grad_keys + row * pitch + key);
        for (int at = key; at < task->columns * pitch; at += (int)pitch)
            through = vfma(vload(work->turned_state + at), vload(work->turned_grad + at), through);
        vreal *dg = grads + 2 * CHUNK;
        delta_key_gradients(q, k, decay, scores, through, grads, grads + CHUNK, dg);
        for (int token = 0; token < CHUNK; token++)
            dg[token] = vselect(decay[token] == 0, vsplat(0), dg[token]);
        for (int row = 0; row < 3 * CHUNK; row++)
            vstore(work->grad_keys + row * pitch + key, grads[row]);
    }
}

static void store_key_gradients(delta_task *task, const chunk *own, const buffers *work) {
    const delta_job *job = task->job;
    const attention_rows *gates = &job->grad_log_decay;
    const int keys = job->problem.keys, pitch = task->key_pitch;
    const real *dg = work->grad_keys + 2 * CHUNK * pitch;
    store_tokens(task, own, &job->grad_q, work->grad_keys, 0, keys, 1);
    store_tokens(task, own, &job->grad_k, work->grad_keys + CHUNK * pitch, 0, keys, 1);
    if (job->problem.gated_per_key) {
        store_tokens(task, own, gates, dg, 0, keys, 1);
        return;
    }
    for (int token = 0; gates->view.data && token < own->tokens; token++) {
        vreal sums = vsplat(0);
        double sum = 0;
        for (int key = 0; key < pitch; key += LANES)
            sums += vload(dg + token * pitch + key);
        for (int lane = 0; lane < LANES; lane++)
            sum += sums[lane];
        ik_store_double(gates->view.data, gates->dtype,
                        attention_row(gates, &task->range, own->from + token), sum);
    }
}

static void differentiate_chunk(delta_task *task, const chunk *own, const real *state,
                                const buffers *work) {
    const delta_job *job = task->job;
    const int keys = task->key_pitch, values = task->value_pitch, columns = task->columns;
    const int rows = job->problem.has_beta ? 2 * CHUNK : CHUNK; /* of `reads` that are in use */
    real *minus_grad_v = work->grads + CHUNK * values;
    load_tokens(task, own, work->grads, &job->grad_out, 0, columns,
                (real)attention_nan_if_malformed(&job->problem, job->scale));
    transpose_rows(work->turned, own->writes, keys, CHUNK, CHUNK);
    multiply(minus_grad_v, values, work->turned, keys, work->grad_state, values, CHUNK, values,
             job->problem.keys);
    substitute_back(task, own, work->grads);
    store_tokens(task, own, &job->grad_v, minus_grad_v, 0, columns, -1);

    if (job->grad_q.view.data || job->grad_k.view.data || job->grad_log_decay.view.data) {
        if (rows == CHUNK) {
            memset(work->grad_keys + CHUNK * keys, 0, (size_t)(CHUNK * keys) * sizeof(real));
            memset(work->grad_scores + CHUNK * CHUNK, 0, sizeof(real[CHUNK][CHUNK]));
        }
        transpose_rows(work->turned_state, state, keys, values, values);
        transpose_rows(work->turned_grad, work->grad_state, keys, values, values);
        transpose_rows(work->turned, own->update, CHUNK, values, values);
        multiply(work->grad_scores, CHUNK, work->grads, values, work->turned, CHUNK, rows, CHUNK,
                 columns);
        multiply(work->grad_keys, keys, work->grads, values, work->turned_state, keys, rows, keys,
                 columns);
        multiply(work->grad_keys + 2 * CHUNK * keys, keys, own->update, values, work->turned_grad,
                 keys, CHUNK, keys, columns);
        differentiate_keys(task, own, work);
        store_key_gradients(task, own, work);
    }
    expect_chunk(task, own->from - DELTA_SPAN);
    expect_tokens(task, &job->grad_out, own->from - CHUNK, 0, columns);
    transpose_rows(work->turned, own->reads, rows, keys, keys);
    advance_state(task, own, work->grad_state, work->grad_state, work->turned, rows, work->grads,
                  rows);
}

/* Prepares and solves a span's chunks, and returns how many it has. `after` is optional. */
static int run_span(delta_task *task, buffers *work, int64_t span, real *after) {
    const int64_t from = span * DELTA_SPAN;
    const int count = (int)ik_min(DELTA_SPAN_CHUNKS, ik_ceil_div(task->range.length - from, CHUNK));
    work->states[0] = work->checkpoints + span * task->key_pitch * task->value_pitch;
    for (int index = 0; index < count; index++) {
        chunk *own = &work->chunks[index];
        real *next = index + 1 < count ? work->states[index + 1] : after;
        prepare_chunk(task, own, from + index * CHUNK);
        solve_chunk(task, own, work->states[index], false);
        if (after)
            expect_chunk(task, own->from + CHUNK);
        if (next)
            advance_state(task, own, next, work->states[index], own->writes, CHUNK, own->update,
                          own->tokens);
    }
    return count;
}

void IK_REAL_NAME(delta_backward)(delta_task *task, ik_arena *arena) {
    const delta_job *job = task->job;
    const int64_t spans = ik_ceil_div(task->range.length, DELTA_SPAN);
    buffers work;
    lay_out(&work, task, arena);
    if (!arena->base)
        return;
    start_state(task, work.checkpoints, &job->initial);
    start_state(task, work.grad_state, &job->grad_final);
    for (int64_t span = 0; span + 1 < spans; span++)
        run_span(task, &work, span,
                 work.checkpoints + (span + 1) * task->key_pitch * task->value_pitch);
    for (int64_t span = spans - 1; span >= 0; span--)
        for (int index = run_span(task, &work, span, NULL) - 1; index >= 0; index--)
            differentiate_chunk(task, &work.chunks[index], work.states[index], &work);
    finish_state(task, work.grad_state, &job->grad_initial);
}
