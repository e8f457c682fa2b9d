/* The CPU back end's table: sharing heads between threads, and the forward pass. */
#include "attention/delta/cpu/real/backward.h"
#include "primitives/subnormals.h"

enum { LEAST_COLUMNS = 32 };

static void run_forward(delta_task *task, ik_arena *arena) {
    const delta_job *job = task->job;
    chunk own;
    take_chunk(&own, task, arena);
    real *state = IK_TAKE(arena, real, task->key_pitch * task->value_pitch);
    if (!arena->base)
        return;
    const real scale = (real)attention_nan_if_malformed(&job->problem, job->scale);
    start_state(task, state, &job->initial);
    for (int64_t from = 0; from < task->range.length; from += CHUNK) {
        prepare_chunk(task, &own, from);
        expect_chunk(task, from + CHUNK);
        expect_tokens(task, &job->out, from + CHUNK, task->first_column, task->columns);
        solve_chunk(task, &own, state, true);
        store_tokens(task, &own, &job->out, own.out, task->first_column, task->columns, scale);
        if (job->final.matrix || from + CHUNK < task->range.length)
            advance_state(task, &own, state, state, own.writes, CHUNK, own.update, own.tokens);
    }
    finish_state(task, state, &job->final);
}

/* Runs a task, or only measures its buffers if the arena has no memory. */
static void run_columns(delta_task *task, ik_arena *arena) {
    task->key_pitch = delta_pitch(task->job->problem.keys);
    task->value_pitch = delta_pitch(task->columns);
    task->spare = IK_TAKE(arena, real, CHUNK * ik_max(task->key_pitch, task->value_pitch));
    if (task->job->is_backward)
        IK_REAL_NAME(delta_backward)(task, arena);
    else
        run_forward(task, arena);
}

/* The state's columns are independent, so a forward pass with too few heads shares them out. */
static int columns_of_task(const delta_job *job) {
    const attention_problem *problem = &job->problem;
    int64_t parts = threads_for(problem) / ik_max(1, problem->sequences * problem->heads);
    if (job->is_backward || parts < 2)
        return problem->values;
    return (int)ik_min(problem->values,
                       ik_round_up(ik_ceil_div(problem->values, parts), LEAST_COLUMNS));
}

static int64_t task_count(const delta_job *job) {
    const attention_problem *problem = &job->problem;
    return problem->sequences * problem->heads * ik_ceil_div(problem->values, columns_of_task(job));
}

static int thread_count(const delta_job *job) {
    return (int)ik_max(1, ik_min(threads_for(&job->problem), task_count(job)));
}

static size_t scratch_bytes(ik_device device, const delta_job *job) {
    delta_task task = {.job = job, .columns = columns_of_task(job)};
    ik_arena arena = ik_arena_at(NULL);
    (void)device;
    run_columns(&task, &arena);
    return arena.peak * (size_t)thread_count(job);
}

typedef struct delta_run {
    const ik_queue *queue;
    const delta_job *job;
} delta_run;

static void run_task(void *context, int64_t number, int thread) {
    const delta_run *run = context;
    const attention_problem *problem = &run->job->problem;
    const int columns = columns_of_task(run->job);
    const int64_t parts = ik_ceil_div(problem->values, columns);
    const int first = (int)(number % parts) * columns;
    delta_task task = {.queue = run->queue,
                       .job = run->job,
                       .range = delta_sequence(problem, number / parts),
                       .first_column = first,
                       .columns = (int)ik_min(columns, problem->values - first)};
    size_t share = problem->scratch_bytes / (size_t)thread_count(run->job);
    ik_arena arena = ik_arena_at(problem->scratch + (size_t)thread * share);
    /* Products of strong decays pass through the subnormal numbers. */
    unsigned before = ik_flush_subnormals(IK_FLUSH_RESULTS);
    run_columns(&task, &arena);
    ik_restore_subnormals(before);
}

static ik_status run(const ik_queue *queue, const delta_job *job) {
    delta_run context = {queue, job};
    return ik_parallel_for(thread_count(job), queue->cancel, task_count(job), run_task, &context);
}

const delta_kernels IK_REAL_NAME(delta_kernels) = {scratch_bytes, run, NULL};
