#include "gp/fit/progress.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

/* What is usual, on the benchmark's tasks. */
enum { USUAL_ITERATIONS = 15, EXACT_EVALUATIONS = 5 };
static const double climb_seconds_per_row = 1e-4, state_space_seconds_per_row = 3e-6;

static const double long_solve_seconds = 180;

/* The expected time counts as much as the clock's does over this part of a phase. */
static const double trust = 0.15;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double cg_seconds(const ik_gp_problem *problem, const ik_gp_kernel *kernel) {
    const ik_gp_row_partition *partition = problem->device_set->partition;
    int64_t n = problem->data.rows;
    ik_gp_job job = ik_gp_job_between(kernel, NULL, n, NULL, n);
    job.v.columns = IK_GP_BATCH;
    if (!ik_gp_is_sum_of_tuned(kernel))
        return USUAL_ITERATIONS * ik_gp_job_seconds(partition, IK_GP_PRODUCT, &job);
    int passes = 0;
    for (int f = 0; f < kernel->expression->factor_count; f++)
        passes += kernel->expression->factors[f].kind != IK_GP_LINEAR;
    job.expression = NULL;
    double check = ik_gp_job_seconds(partition, IK_GP_PRODUCT, &job);
    job.dtype = IK_FLOAT32;
    return passes * (check + USUAL_ITERATIONS * ik_gp_job_seconds(partition, IK_GP_PRODUCT, &job));
}

static double solve_seconds(const ik_gp_problem *problem, const ik_gp_kernel *kernel) {
    const double fmas_per_second = 1.2e10; /* for each unit of speed */
    double n = (double)problem->data.rows;
    switch (ik_gp_choose_solver(problem, kernel)) {
    case IK_GP_CG:
        return cg_seconds(problem, kernel);
    case IK_GP_CHOLESKY:
        return n * n * n / 6 / fmas_per_second /
               ik_gp_speed(&problem->device_set->workers->queue, IK_GP_FLOAT64_PASS);
    default:
        return 0;
    }
}

static double seconds_left(const ik_gp_phase *phase, double time) {
    double spent = phase->started ? time - phase->started : 0;
    return (spent + trust * phase->expected) / (phase->done + trust) * (1 - phase->done);
}

static void report(ik_gp_tracker *tracker) {
    ik_gp_progress *progress = &tracker->progress;
    double time = now(), spent = time - tracker->started;
    progress->seconds_left =
        seconds_left(&tracker->climb, time) + seconds_left(&tracker->solve, time);
    progress->fraction = fmax(progress->fraction, spent / (spent + progress->seconds_left));
    if (tracker->options->progress)
        tracker->options->progress(tracker->options->user, progress);
}

void ik_gp_start_tracking(ik_gp_tracker *tracker, const ik_gp_options *options,
                          const ik_gp_problem *problem, const ik_gp_kernel *kernel) {
    ik_gp_solver asked = ik_gp_solver_for(problem->solver, kernel);
    double n = (double)problem->data.rows, solve = solve_seconds(problem, kernel);
    double climb = asked == IK_GP_STATE_SPACE ? state_space_seconds_per_row * n
                   : asked == IK_GP_AUTO || asked == IK_GP_VECCHIA
                       ? climb_seconds_per_row * n / problem->device_set->host->queue.threads
                       : EXACT_EVALUATIONS * solve;
    *tracker = (ik_gp_tracker){options,
                               {sizeof tracker->progress, .rows = problem->data.rows},
                               now(),
                               {climb, now(), options->fixed != 0},
                               {.expected = solve}};
    char text[128];
    bool hours = solve > 2 * 3600;
    snprintf(text, sizeof text, "an exact solve of %" PRId64 " rows will take roughly %.0f %s",
             problem->data.rows, solve / (hours ? 3600 : 60), hours ? "hours" : "minutes");
    tracker->progress.warning = solve > long_solve_seconds ? text : NULL;
    report(tracker);
    tracker->progress.warning = NULL;
}

void ik_gp_track_solve(ik_gp_tracker *tracker, int64_t rows) {
    tracker->climb.done = 1;
    tracker->solve = (ik_gp_phase){tracker->solve.expected, now(), 0};
    tracker->progress.rows = rows;
    report(tracker);
}

void ik_gp_track_evaluation(ik_gp_tracker *tracker, int64_t rows, double goal, double share) {
    if (tracker->solve.started) /* the climb goes on after all, by solves like that one */
        tracker->climb = (ik_gp_phase){tracker->solve.expected * EXACT_EVALUATIONS, now(), 0};
    tracker->solve.started = tracker->solve.done = 0;
    tracker->climb.done += fmax(goal - tracker->climb.done, 0) * share;
    tracker->progress.rows = rows;
    tracker->progress.evaluations++;
    tracker->progress.iterations = 0;
    report(tracker);
}

void ik_gp_track_iteration(void *context, double done) {
    const double before_check = 0.85;
    ik_gp_tracker *tracker = context;
    if (tracker->solve.started)
        tracker->solve.done = fmax(tracker->solve.done, before_check * fmin(done, 1));
    tracker->progress.iterations++;
    report(tracker);
}
