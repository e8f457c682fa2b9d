/* Loading a chunk, and working out its matrices. A score takes the keys ascending, and lanes split
 * the earlier tokens. */
#include "attention/delta/cpu/real/chunk.h"

#include "runtime/tensor.h"

void take_chunk(chunk *own, const delta_task *task, ik_arena *arena) {
    const int keys = task->key_pitch, values = task->value_pitch;
    own->q = IK_TAKE(arena, real, CHUNK * keys);
    own->k = IK_TAKE(arena, real, CHUNK * keys);
    own->decay = IK_TAKE(arena, real, CHUNK * keys);
    own->total = IK_TAKE(arena, real, keys);
    own->total_low = IK_TAKE(arena, real, keys);
    own->reads = IK_TAKE(arena, real, 2 * CHUNK * keys);
    own->writes = IK_TAKE(arena, real, keys * CHUNK);
    own->scores = IK_TAKE(arena, real, 2 * CHUNK * CHUNK);
    own->out = IK_TAKE(arena, real, 2 * CHUNK * values);
    own->residual = own->out + CHUNK * values;
    own->update = IK_TAKE(arena, real, CHUNK * values);
}

/* For a tensor whose tokens are dense, as a convolution leaves them. It has too many streams for
 * the hardware's prefetcher. */
static void load_columns(real *to, const attention_rows *rows, int64_t at, int count, real factor) {
    const attention_rows turned = {.view = ik_view_transposed(rows->view), .dtype = rows->dtype};
    const int64_t size = (int64_t)ik_dtype_size(rows->dtype), stride = rows->view.column_stride;
    for (int column = 0; column < count; column++, at += stride, to += CHUNK) {
        const char *from = (const char *)rows->view.data + at * size;
        __builtin_prefetch(from + (2 * CHUNK - 1) * size, 0, 2);
        for (int token = 0; rows->dtype == REAL_DTYPE && token < CHUNK; token += LANES)
            vstore(to + token, factor * vload((const real *)from + token));
        if (rows->dtype != REAL_DTYPE)
            load_row(to, &turned, at, CHUNK, factor);
    }
    memset(to, 0, (size_t)((delta_pitch(count) - count) * CHUNK) * sizeof(real));
}

void expect_tokens(delta_task *task, const attention_rows *rows, int64_t from, int first,
                   int count) {
    int64_t at = attention_row(rows, &task->range, from - AHEAD) + first * rows->view.column_stride;
    if (from >= 0 && from < task->range.length)
        look_ahead(&task->next, rows, at, 1, count);
}

void expect_chunk(delta_task *task, int64_t from) {
    const delta_job *job = task->job;
    task->next.count = task->next.done = 0;
    expect_tokens(task, &job->q, from, 0, job->problem.keys);
    expect_tokens(task, &job->k, from, 0, job->problem.keys);
    expect_tokens(task, &job->v, from, task->first_column, task->columns);
    if (job->problem.gated_per_key)
        expect_tokens(task, &job->log_decay, from, 0, job->problem.keys);
}

void load_tokens(delta_task *task, const chunk *own, real *to, const attention_rows *rows,
                 int first, int count, real factor) {
    const int pitch = delta_pitch(count);
    const ik_view *view = &rows->view;
    int64_t at = attention_row(rows, &task->range, own->from) + first * view->column_stride;
    if (count < pitch || own->tokens < CHUNK)
        memset(to, 0, (size_t)(CHUNK * pitch) * sizeof(real));
    if (view->row_stride == 1 && view->column_stride != 1 && own->tokens == CHUNK) {
        load_columns(task->spare, rows, at, count, factor);
        transpose_rows(to, task->spare, pitch, CHUNK, CHUNK);
        return;
    }
    for (int token = 0; token < own->tokens; token++, at += view->row_stride)
        load_row(to + token * pitch, rows, at, count, factor);
}

void store_tokens(delta_task *task, const chunk *own, const attention_rows *rows, const real *from,
                  int first, int count, real factor) {
    if (!rows->view.data)
        return;
    int64_t at = attention_row(rows, &task->range, own->from) + first * rows->view.column_stride;
    for (int token = 0; token < own->tokens; token++, at += rows->view.row_stride)
        store_row(rows, at, from + token * delta_pitch(count), count, factor);
}

static held_state state_of(const delta_task *task, real *data) {
    return (held_state){.data = data,
                        .rows = task->job->problem.keys,
                        .first = task->first_column,
                        .columns = task->columns,
                        .pitch = task->value_pitch};
}

static attention_state own_state(const delta_task *task, const attention_states *states) {
    return attention_state_at(&task->job->problem, states, task->range.sequence, task->range.head,
                              false);
}

void start_state(const delta_task *task, real *state, const attention_states *from) {
    held_state held = state_of(task, state);
    const int padding = task->key_pitch - held.rows;
    memset(state + held.rows * held.pitch, 0, (size_t)(padding * held.pitch) * sizeof(real));
    load_state(&held, own_state(task, from));
}

void finish_state(const delta_task *task, real *state, const attention_states *to) {
    held_state held = state_of(task, state);
    store_state(own_state(task, to), &held, 1);
}

/* Fills `decay` with the log decays: one vector a token, where the keys share them. */
static void load_logs(delta_task *task, const chunk *own) {
    const delta_job *job = task->job;
    if (job->problem.gated_per_key) {
        load_tokens(task, own, own->decay, &job->log_decay, 0, job->problem.keys, 1);
        return;
    }
    for (int token = 0; token < CHUNK; token++) {
        real log_decay = 0;
        if (job->problem.gated && token < own->tokens)
            log_decay = (real)attention_scalar(&job->log_decay, &task->range, own->from + token);
        vstore(own->decay + token * task->key_pitch, vsplat(log_decay));
    }
}

static void load_gates(delta_task *task, chunk *own) {
    const delta_job *job = task->job;
    const int pitch = task->key_pitch, differing = job->problem.gated_per_key ? pitch : LANES;
    load_logs(task, own);
    vreal sum = vsplat(0);
    for (int key = 0; key < pitch; key += LANES) {
        for (int token = 0; key < differing && token < CHUNK; token++)
            sum = vload(own->decay + token * pitch + key) + (token ? sum : vsplat(0));
        vstore(own->total_low + key, sum);
    }
    for (int token = 0; token < own->tokens; token++) {
        real *decay = own->decay + token * pitch;
        own->beta[token] = 1;
        if (job->problem.has_beta)
            own->beta[token] = (real)attention_checked_beta(
                attention_scalar(&job->beta, &task->range, own->from + token));
        if (!decays_of_logs(decay, decay, differing) || isnan(own->beta[token]))
            ik_report_bad_index(
                task->queue, attention_bad_token(&job->problem, &task->range, own->from + token));
        for (int key = differing; key < pitch; key += LANES)
            vstore(decay + key, vload(decay));
    }
    for (int token = own->tokens; token < CHUNK; token++) {
        own->beta[token] = 0;
        for (int key = 0; key < pitch; key += LANES)
            vstore(own->decay + token * pitch + key, vsplat(1));
    }
}

/* A weak decay would round the same way in every chunk, so keep what rounding takes. */
IK_INLINE vreal rounding_of(vreal decay, vreal log_decay) {
    if (IK_REAL_BITS == 64)
        return vsplat(0);
    vreal series = vsplat(1); /* of (exp(x) - 1) / x */
    IK_UNROLL
    for (int term = 9; term > 1; term--)
        series = vfma(series, log_decay * ((real)1 / (real)term), vsplat(1));
    return vselect(log_decay > (real)-0.5, vfma(series, log_decay, 1 - decay), vsplat(0));
}

/* Q', K' and the total decay. On entry `total_low` holds the sum of the logs. */
static void decay_reads(const delta_task *task, const chunk *own) {
    const int pitch = task->key_pitch;
    for (int key = 0; key < pitch; key += LANES) {
        vreal prefix = vsplat(1);
        for (int at = key; at < CHUNK * pitch; at += pitch) {
            prefix *= vload(own->decay + at);
            vstore(own->reads + at, prefix * vload(own->q + at));
            vstore(own->reads + CHUNK * pitch + at, prefix * vload(own->k + at));
        }
        vstore(own->total + key, prefix);
        vstore(own->total_low + key, rounding_of(prefix, vload(own->total_low + key)));
    }
}

/* x times `factor` in the lanes where a < b, and x in the others. */
IK_INLINE vreal vmultiply_where_less(vreal x, vreal factor, vreal a, vreal b) {
#if IK_VECTOR_BYTES == 64 && IK_REAL_BITS == 32
    return _mm512_mask_mul_ps(x, _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), x, factor);
#elif IK_VECTOR_BYTES == 64
    return _mm512_mask_mul_pd(x, _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), x, factor);
#else
    return x * vselect(a < b, factor, vsplat(1));
#endif
}

/* Rows `first` to `first + TILE_ROWS` of P and L, at the LANES columns from `column` on. Those
 * columns of `writes` are decayed through the same rows, unless the keys share their decays. */
IK_INLINE void score_tile(const delta_task *task, const chunk *own, int first, int column,
                          bool has_beta, bool is_shared) {
    const int64_t pitch = task->key_pitch;
    const real *q = own->q + first * pitch, *k = own->k + first * pitch;
    const real *decay = own->decay + first * pitch;
    vreal p[TILE_ROWS] = {0}, l[TILE_ROWS] = {0}, columns;
    for (int lane = 0; lane < LANES; lane++)
        columns[lane] = (real)(column + lane - first);
    real *writes = own->writes + column;
    for (int key = 0, keys = task->job->problem.keys; key < keys; key++, writes += CHUNK) {
        vreal decayed = vload(writes);
        IK_UNROLL
        for (int row = 0; row < TILE_ROWS; row++) {
            if (!is_shared)
                decayed = vmultiply_where_less(decayed, vsplat(decay[row * pitch + key]), columns,
                                               vsplat((real)row));
            p[row] = vfma(vsplat(q[row * pitch + key]), decayed, p[row]);
            if (has_beta)
                l[row] = vfma(vsplat(k[row * pitch + key]), decayed, l[row]);
        }
        if (!is_shared)
            vstore(writes, decayed);
    }
    IK_UNROLL
    for (int row = 0; row < TILE_ROWS; row++) {
        vstore(own->scores + (first + row) * CHUNK + column, p[row]);
        vstore(own->scores + (CHUNK + first + row) * CHUNK + column, l[row]);
    }
}

/* A decay that the keys share scales whole scores, and whole columns of `writes`. */
static void apply_shared_decays(const delta_task *task, const chunk *own) {
    for (int column = 0; column < CHUNK; column += LANES) {
        vreal decay = vsplat(1), columns;
        for (int lane = 0; lane < LANES; lane++)
            columns[lane] = (real)(column + lane);
        for (int row = column; row < CHUNK; row++) {
            decay = vmultiply_where_less(decay, vsplat(own->decay[row * task->key_pitch]), columns,
                                         vsplat((real)row));
            for (real *at = own->scores + row * CHUNK + column;
                 at < own->scores + 2 * CHUNK * CHUNK; at += CHUNK * CHUNK)
                vstore(at, decay * vload(at));
        }
        for (int at = column; at < task->key_pitch * CHUNK; at += CHUNK)
            vstore(own->writes + at, decay * vload(own->writes + at));
    }
}

void prepare_chunk(delta_task *task, chunk *own, int64_t from) {
    const delta_job *job = task->job;
    const int keys = job->problem.keys, pitch = task->key_pitch;
    own->from = from;
    own->tokens = (int)ik_min(CHUNK, task->range.length - from);
    load_tokens(task, own, own->q, &job->q, 0, keys, 1);
    load_tokens(task, own, own->k, &job->k, 0, keys, 1);
    load_tokens(task, own, own->update, &job->v, task->first_column, task->columns, 1);
    load_gates(task, own);
    for (int token = 0; job->problem.normalize_qk && token < own->tokens; token++) {
        normalize_row(own->q + token * pitch, pitch);
        normalize_row(own->k + token * pitch, pitch);
    }
    decay_reads(task, own);
    transpose_rows(own->writes, own->k, CHUNK, pitch, pitch);
    for (int first = 0; first < CHUNK; first += TILE_ROWS)
        for (int column = 0; column < first + TILE_ROWS; column += LANES)
            if (!job->problem.gated_per_key)
                score_tile(task, own, first, column, true, true);
            else if (job->problem.has_beta)
                score_tile(task, own, first, column, true, false);
            else
                score_tile(task, own, first, column, false, false);
    if (!job->problem.gated_per_key)
        apply_shared_decays(task, own);
}
