/* The scan on a CPU, a step of 16 tokens at a time, with the state in cache.
 *
 * Floor per token: 2 K V FMAs for the state, and about 16 K + 8 V within the step.
 *
 * Order: an output takes the state's rows ascending, then the step's tokens in the scan's order.
 * The state adds each step's sum. Lanes and threads split columns, so neither splits a sum. The
 * product within a step stops at the diagonal, so a later NaN is never multiplied by a masked zero.
 */
#include "attention/linear/cpu/real/products.h"
#include "primitives/transpose.h"

enum { MOST_COLUMNS = 144, LEAST_COLUMNS = 16 };

static void lay_out(buffers *work, ik_arena *arena, int depth, int columns) {
    work->depth = depth;
    work->depth_pitch = (int)ik_round_up(padded(depth), TILE_ROWS);
    work->pitch = padded(columns);
    work->x = IK_TAKE(arena, real, STEP * work->depth_pitch);
    /* y is transposed before any output is summed, so they share their place in the cache. */
    work->out = work->y = IK_TAKE(arena, real, STEP * (int)ik_max(work->depth_pitch, work->pitch));
    work->y_columns = IK_TAKE(arena, real, STEP * work->depth_pitch);
    work->z = IK_TAKE(arena, real, STEP * work->pitch);
    work->scores = IK_TAKE(arena, real, STEP * STEP);
    work->state = IK_TAKE(arena, real, work->depth_pitch * work->pitch);
}

/* Buffers for computing dk inside the scan for dv. It reads that scan's state, and its q as z. */
static void lay_out_fused_key(buffers *fused_key, const buffers *work, ik_arena *arena) {
    *fused_key = (buffers){
        .z = work->y, .scores = work->scores, .pitch = work->depth_pitch, .resumes = true};
    int widest = (int)ik_max(work->depth_pitch, ik_round_up(work->pitch, TILE_ROWS));
    fused_key->out = fused_key->x = IK_TAKE(arena, real, STEP * widest);
    fused_key->y = IK_TAKE(arena, real, STEP * (int)ik_max(widest, STEP));
    fused_key->y_columns = IK_TAKE(arena, real, STEP * widest);
}

size_t IK_REAL_NAME(attention_scan_scratch)(const attention_problem *problem) {
    buffers work, fused_key;
    int size = (int)ik_max(problem->keys, problem->values);
    ik_arena arena = ik_arena_at(NULL);
    lay_out(&work, &arena, size + 1, (int)ik_min(size, MOST_COLUMNS) + 1);
    lay_out_fused_key(&fused_key, &work, &arena);
    return arena.peak;
}

typedef struct scan_task {
    const attention_pass *job;
    const attention_scan *scan;
    attention_range range;
    held_state held;
    buffers work;
    /* The step: its first token in the scan's order, and +1 or -1 to the next. */
    int64_t token, direction;
    const real *entry;           /* that token's, if there is a table */
    double log_decay;            /* log2 of the decay over all the steps so far */
    struct scan_task *fused_key; /* the task for dk, if it is fused with this one; else NULL */
} scan_task;

IK_INLINE real field(const scan_task *task, int index, int name) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the plan makes a table when needed */
    return task->entry[index * task->direction * TOKEN_FIELDS + name];
}

/* Whether rows move as vectors, with no conversion. */
IK_INLINE bool is_native(const attention_rows *rows) {
    return rows->view.column_stride == 1 && (IK_REAL_BITS == 64 || rows->dtype == IK_FLOAT32);
}

/* Of the two, the side that is a buffer has room for a whole last vector. */
IK_INLINE void copy_row(real *to, const real *from, int count, real factor, bool into_buffer) {
    int at = 0;
    for (; at + LANES <= count; at += LANES)
        vstore(to + at, factor * vload(from + at));
    if (at == count)
        return;
    if (into_buffer) {
        vstore(to + at, factor * vload_first(from + at, count - at));
        return;
    }
    IK_UNROLL
    for (int lane = 0; lane < LANES - 1; lane++) {
        if (at + lane == count)
            break;
        to[at + lane] = factor * from[at + lane];
    }
}

static void load_rows(const scan_task *task, real *to, int pitch, const attention_rows *rows,
                      int first, int count, bool is_weighted) {
    int64_t at = attention_row(rows, &task->range, task->token) + first * rows->view.column_stride;
    const int64_t stride = task->direction * rows->view.row_stride;
    const real *native = is_native(rows) ? rows->view.data : NULL;
    look_ahead(task->work.next, rows, at, task->direction, count);
    for (int index = 0, tokens = task->work.tokens; index < tokens; index++, at += stride) {
        real weight = is_weighted ? field(task, index, TOKEN_WEIGHT) : 1;
        if (native)
            copy_row(to + index * pitch, native + at, count, weight, true);
        else
            load_row(to + index * pitch, rows, at, count, weight);
    }
}

static void load_step(const scan_task *task) {
    const attention_scan *scan = task->scan;
    const buffers *work = &task->work;
    const held_state *held = &task->held;
    work->next->count = work->next->done = 0;
    if (scan->out.view.data)
        load_rows(task, work->x, work->depth_pitch, &scan->x, 0, held->rows, false);
    load_rows(task, work->y, work->depth_pitch, &scan->y, 0, held->rows, false);
    load_rows(task, work->z, work->pitch, &scan->z, held->first, held->columns,
              task->entry && attention_is_reverse(scan));
    for (int index = 0; task->job->problem.normalize && index < work->tokens; index++) {
        if (held->has_extra_column)
            work->z[index * work->pitch + held->columns] = 1;
        if (held->has_extra_row) {
            int at = index * work->depth_pitch + held->rows;
            bool x_is_grad = scan->kind == ATTENTION_GRAD_QUERY;
            work->x[at] = x_is_grad ? field(task, index, TOKEN_EXTRA) : 1;
            work->y[at] = x_is_grad ? 1 : field(task, index, TOKEN_EXTRA);
        }
    }
    transpose_rows(work->y_columns, work->y, STEP, work->depth, work->depth_pitch);
}

/* Row i of the decays between tokens is row i - 1 times the decay between those two. */
static void decay_scores(const scan_task *task) {
    vreal decays[STEP / LANES] = {0};
    for (int index = 0; index < task->work.tokens; index++) {
        int later = task->direction > 0 || index == 0 ? index : index - 1;
        vreal decay = vsplat(field(task, later, TOKEN_DECAY));
        for (int v = 0; v < STEP / LANES; v++) {
            decays[v] *= decay;
            decays[v] = vselect(decays[v] < (real)LEAST_DECAY, vsplat(0), decays[v]);
        }
        decays[index / LANES][index % LANES] = 1;
        for (int v = 0; v < STEP / LANES; v++) {
            real *scores = task->work.scores + index * STEP + v * LANES;
            vstore(scores, vload(scores) * decays[v]);
        }
    }
}

static void apply_decays(scan_task *task) {
    buffers *work = &task->work;
    real leaving[STEP] = {0};
    bool is_forward = task->direction > 0;
    for (int index = 0; index < work->tokens; index++) {
        work->entering[index] = field(task, index, is_forward ? TOKEN_PREFIX : TOKEN_SUFFIX);
        leaving[index] = field(task, index, is_forward ? TOKEN_SUFFIX : TOKEN_PREFIX);
    }
    for (int row = 0; row < work->depth; row++)
        for (int index = 0; index < STEP; index += LANES) {
            real *y = work->y_columns + row * STEP + index;
            vstore(y, vload(y) * vload(leaving + index));
        }
    int last = is_forward ? work->tokens - 1 : 0;
    double log_prefix =
        (double)field(task, last, TOKEN_LOG_PREFIX) + field(task, last, TOKEN_LOG_PREFIX_LOW);
    task->log_decay += log_prefix;
    /* A constant decay would round the same way at every step, so keep what rounding takes. */
    work->decay = field(task, last, TOKEN_PREFIX);
    work->decay_low = work->decay > (real)0.5 ? (real)(exp2(log_prefix) - work->decay) : 0;
}

static void store_outputs(const scan_task *task) {
    const attention_scan *scan = task->scan;
    const attention_rows *denominators = &task->job->denominator;
    const held_state *held = &task->held;
    real scale = (real)attention_nan_if_malformed(&task->job->problem, scan->scale);
    int64_t at = attention_row(&scan->out, &task->range, task->token) +
                 held->first * scan->out.view.column_stride;
    real *native = is_native(&scan->out) ? scan->out.view.data : NULL;
    look_ahead(task->work.next, &scan->out, at, task->direction, held->columns);
    const int64_t stride = task->direction * scan->out.view.row_stride;
    for (int index = 0, tokens = task->work.tokens; index < tokens; index++, at += stride) {
        int64_t token = task->token + index * task->direction;
        const real *row = task->work.out + index * task->work.pitch;
        real factor = scale;
        if (held->has_extra_column) {
            real denominator = scale * row[held->columns] + (real)task->job->eps;
            if (denominators->view.data && held->first == 0)
                ((real *)
                     denominators->view.data)[attention_row(denominators, &task->range, token)] =
                    denominator;
            factor /= denominator;
        } else if (task->entry && scan->kind == ATTENTION_GRAD_QUERY) {
            factor *= field(task, index, TOKEN_WEIGHT);
        }
        if (native)
            copy_row(native + at, row, held->columns, factor, false);
        else
            store_row(&scan->out, at, row, held->columns, factor);
    }
}

/* One step of dk inside the scan for dv: dk^T = D v^T, which spares a second scan for D^T.
 * Each sum has the same terms in the same order as in a scan of its own. */
static void run_fused_key(const scan_task *task) {
    scan_task *fused_key = task->fused_key;
    const buffers *work = &task->work;
    buffers *own = &fused_key->work;
    int values = task->held.columns;
    fused_key->token = task->token;
    own->tokens = work->tokens;
    load_rows(fused_key, own->x, work->pitch, &fused_key->scan->x, 0, values, false);
    transpose_rows(own->y_columns, own->x, STEP, values, work->pitch);
    multiply(own->y, STEP, work->z, work->pitch, own->y_columns, STEP, work->tokens,
             padded(work->tokens), values);
    transpose_rows(own->scores, own->y, STEP, STEP, STEP);
    multiply(own->y, STEP, work->state, work->pitch, own->y_columns, STEP, work->depth,
             padded(work->tokens), values);
    transpose_rows(own->out, own->y, own->pitch, STEP, STEP);
    compute_outputs(own);
    store_outputs(fused_key);
}

static void run_step(scan_task *task, int64_t from, bool state_is_needed) {
    const attention_problem *problem = &task->job->problem;
    const attention_scan *scan = task->scan;
    buffers *work = &task->work;
    work->tokens = (int)ik_min(STEP, task->range.to - from);
    task->token = task->direction > 0 ? from : from + work->tokens - 1;
    if (problem->table)
        task->entry =
            (const real *)problem->table + attention_table_row(problem, &task->range, task->token);
    if (attention_is_checkpoint(scan, &task->range, from))
        store_state(attention_checkpoint(problem, scan, &task->range, from), &task->held, 1);
    load_step(task);
    if (task->fused_key)
        run_fused_key(task);
    if (scan->out.view.data) {
        multiply(work->scores, STEP, work->x, work->depth_pitch, work->y_columns, STEP,
                 work->tokens, padded(work->tokens), work->depth);
        if (work->gated)
            decay_scores(task);
    }
    if (work->gated)
        apply_decays(task);
    if (scan->out.view.data) {
        compute_outputs(work);
        store_outputs(task);
    }
    if (state_is_needed)
        update_state(work);
    prefetch_rows(work->next, MOST_STREAMS * AHEAD);
}

typedef struct scan_run {
    const attention_pass *job;
    int count;  /* of scans that have tasks of their own */
    int blocks; /* of columns, for the widest scan */
} scan_run;

static void run_task(void *context, int64_t number, int thread) {
    const scan_run *run = context;
    const attention_pass *job = run->job;
    const attention_problem *problem = &job->problem;
    /* The scan for dv comes last. Fused with dk it is the longest, so it starts first. */
    int order = (int)(number / run->blocks % run->count);
    const attention_scan *scan = &job->scans[(order ? run->count : job->count) - 1 - order];
    scan_task task = {
        .job = job,
        .scan = scan,
        .range = attention_locate_segment(problem, number / run->blocks / run->count),
        .direction = attention_is_reverse(scan) ? -1 : 1,
    };
    int widest = (int)ik_max(problem->keys, problem->values);
    int columns = (int)ik_round_up(ik_ceil_div(widest, run->blocks), LEAST_COLUMNS);
    int first = (int)(number % run->blocks) * columns;
    if (!task.range.exists || first >= scan->columns ||
        (job->summarises && attention_is_last(scan, &task.range)))
        return;
    held_state *held = &task.held;
    *held = (held_state){.rows = scan->rows,
                         .first = first,
                         .columns = (int)ik_min(columns, scan->columns - first),
                         .has_extra_row = attention_has_extra_row(job, scan),
                         .has_extra_column = attention_has_ones(job, scan)};
    char *scratch = problem->scratch + (size_t)thread * problem->scratch_bytes;
    ik_arena arena = ik_arena_at(scratch);
    lay_out(&task.work, &arena, held->rows + held->has_extra_row,
            held->columns + held->has_extra_column);
    /* Padding is computed on and thrown away, and stale subnormals there would be slow. */
    memset(scratch, 0, (size_t)((char *)task.work.state - scratch));
    lookahead next;
    task.work.next = &next;
    task.work.gated = problem->gated;
    held->data = task.work.state;
    held->pitch = task.work.pitch;
    load_state(held, attention_source(job, scan, &task.range));
    int64_t steps = ik_ceil_div(task.range.to - task.range.from, STEP);
    attention_state target = attention_target(job, scan, &task.range);
    double target_scale = scan->leaving_scale;
    scan_task fused_key;
    if (order == 0 && run->count < job->count) {
        fused_key = (scan_task){job, scan - 1, task.range, .held = {.columns = held->rows},
                                .direction = -1};
        size_t start = arena.used;
        lay_out_fused_key(&fused_key.work, &task.work, &arena);
        memset(scratch + start, 0, arena.used - start);
        fused_key.work.next = &next;
        task.fused_key = &fused_key;
        attention_state own = attention_target(job, fused_key.scan, &task.range);
        target = (attention_state){.matrix = own.matrix, .row = own.column, .column = own.row};
        target_scale = fused_key.scan->leaving_scale;
    }
    for (int64_t step = 0; step < steps; step++)
        run_step(&task, task.range.from + STEP * (task.direction > 0 ? step : steps - 1 - step),
                 step + 1 < steps || target.matrix || target.normalizer);
    store_state(target, held, (real)target_scale);
    if (job->summarises && first == 0)
        *attention_segment_decay(problem, scan, &task.range) = exp2(task.log_decay);
}

ik_status IK_REAL_NAME(attention_scan)(const ik_queue *queue, const attention_pass *job) {
    const attention_problem *problem = &job->problem;
    if (problem->keys * problem->values <= NARROW_STATE && !problem->table && !problem->normalize)
        return IK_REAL_NAME(attention_narrow_scan)(queue, job);
    int64_t ranges = attention_range_count(problem, problem->segment), tasks = ranges * job->count;
    int64_t widest = ik_max(problem->keys, problem->values);
    int threads = threads_for(problem);
    /* Each block of columns repeats the scores, so split no further than the threads need. */
    int64_t to_fill = ik_min(threads / ik_max(1, tasks), ik_ceil_div(widest, LEAST_COLUMNS));
    scan_run run = {job, job->count, (int)ik_max(ik_ceil_div(widest, MOST_COLUMNS), to_fill)};
    /* With a table, the two reverse scans would round their states differently. */
    const attention_scan *last = &job->scans[job->count - 1];
    if (job->count > 1 && last->kind == ATTENTION_GRAD_VALUE &&
        last[-1].kind == ATTENTION_GRAD_KEY && last[-1].out.view.data && !problem->table &&
        run.blocks == 1 && ranges >= threads)
        run.count--;
    return ik_parallel_for(threads, queue->cancel, ranges * run.count * run.blocks, run_task, &run);
}
