/* The scan on a CPU, a step of 16 tokens at a time, with the state in cache.
 *
 * Floor per token: 2 K V FMAs for the state, and about 16 K + 8 V within the step.
 *
 * Order: an output takes the state's rows ascending, then the step's tokens in the scan's order.
 * The state adds each step's sum. Lanes and threads split columns, so neither splits a sum. The
 * product within a step stops at the diagonal, so no mask meets a NaN.
 */
#include "attention/cpu/real/products.h"
#include "primitives/transpose.h"

enum { MOST_COLUMNS = 144, LEAST_COLUMNS = 16 };

static size_t lay_out(buffers *work, char *scratch, int depth, int columns) {
    size_t used = 0;
    work->depth = depth;
    work->depth_pitch = (int)ik_round_up(padded(depth), TILE_ROWS);
    work->pitch = padded(columns);
    work->x = take(scratch, &used, STEP * work->depth_pitch);
    /* y is transposed before any output is summed, so they share their place in the cache. */
    work->out = work->y = take(scratch, &used, STEP * (int)ik_max(work->depth_pitch, work->pitch));
    work->y_columns = take(scratch, &used, STEP * work->depth_pitch);
    work->z = take(scratch, &used, STEP * work->pitch);
    work->scores = take(scratch, &used, STEP * STEP);
    work->state = take(scratch, &used, work->depth_pitch * work->pitch);
    return used;
}

/* The gradient of k, riding on the scan for v's: it reads that scan's state, and its q as z. */
static size_t lay_out_rider(buffers *rider, const buffers *work, char *scratch, size_t used) {
    *rider = (buffers){
        .z = work->y, .scores = work->scores, .pitch = work->depth_pitch, .resumes = true};
    int widest = (int)ik_max(work->depth_pitch, ik_round_up(work->pitch, TILE_ROWS));
    rider->out = rider->x = take(scratch, &used, STEP * widest);
    rider->y = take(scratch, &used, STEP * (int)ik_max(widest, STEP));
    rider->y_columns = take(scratch, &used, STEP * widest);
    return used;
}

size_t IK_REAL_NAME(attention_scan_scratch)(const attention_problem *problem) {
    buffers work, rider;
    int size = (int)ik_max(problem->keys, problem->values);
    size_t used = lay_out(&work, NULL, size + 1, (int)ik_min(size, MOST_COLUMNS) + 1);
    return lay_out_rider(&rider, &work, NULL, used);
}

typedef struct scan_task {
    const attention_pass *job;
    const attention_scan *scan;
    attention_piece piece;
    held_state held;
    buffers work;
    /* The step: its first token in the scan's order, and the way to the next. */
    int64_t token, way;
    const real *entry;       /* that token's, if there is a table */
    double level;            /* of all the steps so far */
    struct scan_task *rider; /* may be NULL */
} scan_task;

IK_INLINE real field(const scan_task *task, int index, int name) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the plan makes a table when needed */
    return task->entry[index * task->way * TOKEN_FIELDS + name];
}

static void look_ahead(const scan_task *task, const attention_rows *rows, int64_t at, int count) {
    lookahead *next = task->work.next;
    int size = IK_REAL_BITS == 64 ? 8 : rows->dtype == IK_FLOAT32 ? 4 : 2;
    int64_t stride = task->way * rows->token * size;
    if (stride >= -CACHE_LINE && stride <= CACHE_LINE)
        return;
    uintptr_t row = (uintptr_t)rows->data + (uintptr_t)(at * size + STEP * stride);
    next->bytes[next->count / STEP] = rows->column == 1 ? count * size : 0;
    for (int index = 0; index < STEP; index++)
        next->rows[next->count + index] = row + (uintptr_t)(index * stride);
    next->count += STEP;
}

/* Whether rows move as vectors, with no conversion. */
IK_INLINE bool is_plain(const attention_rows *rows) {
    return rows->column == 1 && (IK_REAL_BITS == 64 || rows->dtype == IK_FLOAT32);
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
    int64_t at = attention_row(rows, &task->piece, task->token) + first * rows->column;
    const int64_t stride = task->way * rows->token;
    const real *plain = is_plain(rows) ? rows->data : NULL;
    look_ahead(task, rows, at, count);
    for (int index = 0, tokens = task->work.tokens; index < tokens; index++, at += stride) {
        real weight = is_weighted ? field(task, index, TOKEN_WEIGHT) : 1;
        if (plain)
            copy_row(to + index * pitch, plain + at, count, weight, true);
        else
            load_row(to + index * pitch, rows, at, count, weight);
    }
}

static void load_step(const scan_task *task) {
    const attention_scan *scan = task->scan;
    const buffers *work = &task->work;
    const held_state *held = &task->held;
    work->next->count = work->next->done = 0;
    if (scan->out.data)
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
        int later = task->way > 0 || index == 0 ? index : index - 1;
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
    bool is_forward = task->way > 0;
    for (int index = 0; index < work->tokens; index++) {
        work->entering[index] = field(task, index, is_forward ? TOKEN_HEAD : TOKEN_TAIL);
        leaving[index] = field(task, index, is_forward ? TOKEN_TAIL : TOKEN_HEAD);
    }
    for (int row = 0; row < work->depth; row++)
        for (int index = 0; index < STEP; index += LANES) {
            real *y = work->y_columns + row * STEP + index;
            vstore(y, vload(y) * vload(leaving + index));
        }
    int last = is_forward ? work->tokens - 1 : 0;
    double level = (double)field(task, last, TOKEN_LEVEL) + field(task, last, TOKEN_LEVEL_LOW);
    task->level += level;
    /* A constant decay would round the same way at every step, so keep what rounding takes. */
    work->decay = field(task, last, TOKEN_HEAD);
    work->decay_low = work->decay > (real)0.5 ? (real)(exp2(level) - work->decay) : 0;
}

static void store_outputs(const scan_task *task) {
    const attention_scan *scan = task->scan;
    const attention_rows *denominators = &task->job->denominator;
    const held_state *held = &task->held;
    real scale = (real)attention_poisoned(&task->job->problem, scan->scale);
    int64_t at =
        attention_row(&scan->out, &task->piece, task->token) + held->first * scan->out.column;
    real *plain = is_plain(&scan->out) ? scan->out.data : NULL;
    look_ahead(task, &scan->out, at, held->columns);
    const int64_t stride = task->way * scan->out.token;
    for (int index = 0, tokens = task->work.tokens; index < tokens; index++, at += stride) {
        int64_t token = task->token + index * task->way;
        const real *row = task->work.out + index * task->work.pitch;
        real factor = scale;
        if (held->has_extra_column) {
            real denominator = scale * row[held->columns] + (real)task->job->eps;
            if (denominators->data && held->first == 0)
                ((real *)denominators->data)[attention_row(denominators, &task->piece, token)] =
                    denominator;
            factor /= denominator;
        } else if (task->entry && scan->kind == ATTENTION_GRAD_QUERY) {
            factor *= field(task, index, TOKEN_WEIGHT);
        }
        if (plain)
            copy_row(plain + at, row, held->columns, factor, false);
        else
            store_row(&scan->out, at, row, held->columns, factor);
    }
}

/* dk^T = D v^T takes D as the scan for dv holds it, which spares keeping its transpose up too.
 * Each sum has the same terms in the same order as in a scan of its own. */
static void run_rider(const scan_task *task) {
    scan_task *rider = task->rider;
    const buffers *work = &task->work;
    buffers *own = &rider->work;
    int values = task->held.columns;
    rider->token = task->token;
    own->tokens = work->tokens;
    load_rows(rider, own->x, work->pitch, &rider->scan->x, 0, values, false);
    transpose_rows(own->y_columns, own->x, STEP, values, work->pitch);
    multiply(own->y, STEP, work->z, work->pitch, own->y_columns, STEP, work->tokens,
             padded(work->tokens), values);
    transpose_rows(own->scores, own->y, STEP, STEP, STEP);
    multiply(own->y, STEP, work->state, work->pitch, own->y_columns, STEP, work->depth,
             padded(work->tokens), values);
    transpose_rows(own->out, own->y, own->pitch, STEP, STEP);
    compute_outputs(own);
    store_outputs(rider);
}

static void run_step(scan_task *task, int64_t from, bool state_is_needed) {
    const attention_problem *problem = &task->job->problem;
    const attention_scan *scan = task->scan;
    buffers *work = &task->work;
    work->tokens = (int)ik_min(STEP, task->piece.to - from);
    task->token = task->way > 0 ? from : from + work->tokens - 1;
    if (problem->table)
        task->entry =
            (const real *)problem->table + attention_table_row(problem, &task->piece, task->token);
    if (attention_leaves_trail(scan, &task->piece, from))
        store_state(attention_trail(problem, scan, &task->piece, from), &task->held, 1);
    load_step(task);
    if (task->rider)
        run_rider(task);
    if (scan->out.data) {
        multiply(work->scores, STEP, work->x, work->depth_pitch, work->y_columns, STEP,
                 work->tokens, padded(work->tokens), work->depth);
        if (work->gated)
            decay_scores(task);
    }
    if (work->gated)
        apply_decays(task);
    if (scan->out.data) {
        compute_outputs(work);
        store_outputs(task);
    }
    if (state_is_needed)
        update_state(work);
    prefetch_rows(work->next, MOST_STREAMS * STEP);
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
    /* The scan for dv comes last. With a rider it is the longest, so it starts first. */
    int turn = (int)(number / run->blocks % run->count);
    const attention_scan *scan = &job->scans[(turn ? run->count : job->count) - 1 - turn];
    scan_task task = {
        .job = job,
        .scan = scan,
        .piece = attention_locate_segment(problem, number / run->blocks / run->count),
        .way = attention_is_reverse(scan) ? -1 : 1,
    };
    int widest = (int)ik_max(problem->keys, problem->values);
    int columns = (int)ik_round_up(ik_ceil_div(widest, run->blocks), LEAST_COLUMNS);
    int first = (int)(number % run->blocks) * columns;
    if (!task.piece.exists || first >= scan->z.width ||
        (job->summarises && attention_is_last(scan, &task.piece)))
        return;
    held_state *held = &task.held;
    *held = (held_state){.rows = scan->y.width,
                         .first = first,
                         .columns = (int)ik_min(columns, scan->z.width - first),
                         .has_extra_row = attention_has_extra_row(job, scan),
                         .has_extra_column = attention_has_ones(job, scan)};
    char *scratch = problem->scratch + (size_t)thread * problem->scratch_bytes;
    size_t used = lay_out(&task.work, scratch, held->rows + held->has_extra_row,
                          held->columns + held->has_extra_column);
    /* Padding is computed on and thrown away, and stale subnormals there would be slow. */
    memset(scratch, 0, (size_t)((char *)task.work.state - scratch));
    lookahead next;
    task.work.next = &next;
    task.work.gated = problem->gated;
    held->data = task.work.state;
    held->pitch = task.work.pitch;
    load_state(held, attention_source(job, scan, &task.piece));
    int64_t steps = ik_ceil_div(task.piece.to - task.piece.from, STEP);
    attention_state target = attention_target(job, scan, &task.piece);
    double target_scale = scan->leaving_scale;
    scan_task rider;
    if (turn == 0 && run->count < job->count) {
        rider = (scan_task){job, scan - 1, task.piece, .held = {.columns = held->rows}, .way = -1};
        size_t end = lay_out_rider(&rider.work, &task.work, scratch, used);
        memset(scratch + used, 0, end - used);
        rider.work.next = &next;
        task.rider = &rider;
        attention_state own = attention_target(job, rider.scan, &task.piece);
        target = (attention_state){.matrix = own.matrix, .row = own.column, .column = own.row};
        target_scale = rider.scan->leaving_scale;
    }
    for (int64_t step = 0; step < steps; step++)
        run_step(&task, task.piece.from + STEP * (task.way > 0 ? step : steps - 1 - step),
                 step + 1 < steps || target.matrix || target.normalizer);
    store_state(target, held, (real)target_scale);
    if (job->summarises && first == 0)
        *attention_joint_decay(problem, scan, &task.piece) = exp2(task.level);
}

ik_status IK_REAL_NAME(attention_scan)(const ik_queue *queue, const attention_pass *job) {
    const attention_problem *problem = &job->problem;
    if (problem->keys * problem->values <= NARROW_STATE && !problem->table && !problem->normalize)
        return IK_REAL_NAME(attention_narrow_scan)(queue, job);
    int64_t pieces = attention_piece_count(problem, problem->segment), tasks = pieces * job->count;
    int64_t widest = ik_max(problem->keys, problem->values);
    int threads = threads_for(problem);
    /* Each block of columns repeats the scores, so split no further than the threads need. */
    int64_t to_fill = ik_min(threads / ik_max(1, tasks), ik_ceil_div(widest, LEAST_COLUMNS));
    scan_run run = {job, job->count, (int)ik_max(ik_ceil_div(widest, MOST_COLUMNS), to_fill)};
    /* With a table, the two reverse scans would round their states differently. */
    const attention_scan *last = &job->scans[job->count - 1];
    if (job->count > 1 && last->kind == ATTENTION_GRAD_VALUE &&
        last[-1].kind == ATTENTION_GRAD_KEY && last[-1].out.data && !problem->table &&
        run.blocks == 1 && pieces >= threads)
        run.count--;
    return ik_parallel_for(threads, queue->cancel, pieces * run.count * run.blocks, run_task, &run);
}
