/* The scan on a CPU, a step of 16 tokens at a time, with the state in cache.
 *
 * Floor per token: 2 K V FMAs for the state, and about 16 K + 8 V within the step.
 *
 * Order: an output takes the state's rows ascending, then the step's tokens in the scan's order.
 * The state adds each step's sum. Lanes and threads split columns, so neither splits a sum. The
 * product within a step stops at the diagonal, so no mask meets a NaN.
 */
#include "attention/cpu/real/common.h"
#include "primitives/transpose.h"

enum { STEP = ATTENTION_STEP, MOST_COLUMNS = 144, LEAST_COLUMNS = 16, CACHE_LINE = 64 };

/* The next step's rows of x, y, z and the output. Rows a head apart, or met in reverse, defeat the
 * hardware's prefetcher, and asking for them all at once stalls. So each tile asks for a few. */
typedef struct lookahead {
    uintptr_t rows[4 * STEP];
    int bytes[4], count, done;
} lookahead;

IK_INLINE void prefetch_rows(lookahead *next, int count) {
    for (; count > 0 && next->done < next->count; count--, next->done++) {
        const char *row = (const char *)next->rows[next->done]; // NOLINT(performance-no-int-to-ptr)
        for (int byte = 0; byte < next->bytes[next->done / STEP]; byte += CACHE_LINE)
            __builtin_prefetch(row + byte, 0, 2);
    }
}

/* A step's tokens in the order that the scan meets them. */
typedef struct buffers {
    real *state, *x, *y, *y_columns, *z, *scores, *out;
    int depth, depth_pitch, pitch, tokens;
    bool gated;
    lookahead *next;
    real entering[STEP];   /* the state's decay on its way to each token */
    real decay, decay_low; /* of the state over the step */
} buffers;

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

size_t IK_REAL_NAME(attention_scan_scratch)(const attention_problem *problem) {
    buffers work;
    int size = (int)ik_max(problem->keys, problem->values);
    return lay_out(&work, NULL, size + 1, (int)ik_min(size, MOST_COLUMNS) + 1);
}

IK_INLINE void output_strip(const buffers *work, int column, int vectors) {
    for (int first = 0; first < work->tokens; first += TILE_ROWS) {
        tile sums;
        prefetch_rows(work->next, 2);
        clear_tile(sums, vectors);
        add_products(sums, vectors, 0, work->x + first * work->depth_pitch, work->depth_pitch,
                     work->state + column, work->pitch, work->depth);
        if (work->gated) {
            IK_UNROLL
            for (int row = 0; row < TILE_ROWS; row++) {
                IK_UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[row][v] *= work->entering[first + row];
            }
        }
        const real *scores = work->scores + first * STEP, *z = work->z + column;
        add_products(sums, vectors, 0, scores, STEP, z, work->pitch, first + 1);
        IK_UNROLL
        for (int row = 1; row < TILE_ROWS; row++)
            add_products(sums, vectors, row, scores + first + row, STEP,
                         z + (first + row) * work->pitch, work->pitch, 1);
        store_tile(work->out + first * work->pitch + column, work->pitch, sums, vectors);
    }
}

IK_INLINE void state_strip(const buffers *work, int column, int vectors) {
    const int64_t pitch = work->pitch;
    const bool gated = work->gated;
    for (int first = 0; first < work->depth; first += TILE_ROWS) {
        tile sums;
        real *state = work->state + first * pitch + column;
        prefetch_rows(work->next, 1);
        clear_tile(sums, vectors);
        add_products(sums, vectors, 0, work->y_columns + first * STEP, STEP, work->z + column,
                     pitch, work->tokens);
        IK_UNROLL
        for (int row = 0; row < TILE_ROWS; row++) {
            IK_UNROLL
            for (int v = 0; v < vectors; v++) {
                vreal old = vload(state + row * pitch + v * LANES), sum = sums[row][v];
                sums[row][v] =
                    gated ? vfma(vsplat(work->decay), old, vfma(vsplat(work->decay_low), old, sum))
                          : old + sum;
            }
        }
        store_tile(state, pitch, sums, vectors);
    }
}

static __attribute__((noinline)) void compute_outputs(const buffers *work) {
    FOR_EACH_STRIP(work->pitch, output_strip, work)
}

static __attribute__((noinline)) void update_state(const buffers *work) {
    FOR_EACH_STRIP(work->pitch, state_strip, work)
}

typedef struct scan_task {
    const attention_pass *job;
    const attention_scan *scan;
    attention_piece piece;
    held_state held;
    buffers work;
    /* The step: its first token in the scan's order, and the way to the next. */
    int64_t token, way;
    const real *entry; /* that token's, if there is a table */
    double level;      /* of all the steps so far */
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
    prefetch_rows(work->next, 4 * STEP);
}

typedef struct scan_run {
    const attention_pass *job;
    int blocks; /* of columns, for the widest scan */
} scan_run;

static void run_task(void *context, int64_t number, int thread) {
    const scan_run *run = context;
    const attention_pass *job = run->job;
    const attention_problem *problem = &job->problem;
    const attention_scan *scan = &job->scans[number / run->blocks % job->count];
    scan_task task = {
        .job = job,
        .scan = scan,
        .piece = attention_locate(problem, problem->segment, number / run->blocks / job->count),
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
    lay_out(&task.work, scratch, held->rows + held->has_extra_row,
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
    for (int64_t step = 0; step < steps; step++)
        run_step(&task, task.piece.from + STEP * (task.way > 0 ? step : steps - 1 - step),
                 step + 1 < steps || target.matrix || target.normalizer);
    store_state(target, held, (real)scan->leaving_scale);
    if (job->summarises && first == 0)
        *attention_joint_decay(problem, scan, &task.piece) = exp2(task.level);
}

ik_status IK_REAL_NAME(attention_scan)(const ik_queue *queue, const attention_pass *job) {
    const attention_problem *problem = &job->problem;
    int64_t tasks = attention_piece_count(problem, problem->segment) * job->count;
    int64_t widest = ik_max(problem->keys, problem->values);
    int threads = threads_for(problem);
    /* Each block of columns repeats the scores, so split no further than the threads need. */
    int64_t to_fill = ik_min(threads / ik_max(1, tasks), ik_ceil_div(widest, LEAST_COLUMNS));
    scan_run run = {job, (int)ik_max(ik_ceil_div(widest, MOST_COLUMNS), to_fill)};
    return ik_parallel_for(threads, queue->cancel, tasks * run.blocks, run_task, &run);
}
