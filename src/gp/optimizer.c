/* A trust-region ascent on growing subsets of the rows.
 *
 * A library's L-BFGS does not serve here. Its line search needs values and gradients that agree,
 * which sampled ones do not, and it spends dozens of evaluations learning a curvature that the
 * average information gives at once.
 */
#include "gp/optimizer.h"

#include "gp/ascent.h"
#include "gp/checkpoint.h"

#include <math.h>
#include <string.h>

enum { GROWTH = 4, FEWEST_SUBSET_ROWS = 400, MOST_EVALUATIONS = 200 };

/* Up to here a factor takes 32 MB, and its exact gradients cross flat stretches where sampled ones
 * would stall. So CG, even when asked for, only makes the last solve. */
enum { SMALL_ROWS = 2000 };

/* On few rows an input can look irrelevant, and once its length scale has run off, the gradient
 * that would bring it back is gone. So the first stage stops here, and each later one further on.
 */
static const double first_lengthscale_cap = 10;

static const double widest_radius = 2;

/* Gains that no longer matter on a subset, and when starts compete. */
static const double subset_coarseness = 1, contest_coarseness = 0.02;

typedef struct point {
    double *at;
    ik_gp_evaluation evaluation; /* whose gradient includes the prior's */
    double objective;            /* the likelihood plus the log prior */
} point;

typedef struct search {
    ik_gp_problem problem; /* cut to the stage's rows */
    const ik_gp_options *options;
    const ik_gp_space *space;
    ik_gp_hyper *hyper;
    int64_t size;
    double *lower, *upper; /* logarithms, like every parameter */
    double *step, *fall, *information, *champion;
    ik_gp_checkpoint checkpoint;
    point best, trial;
    ik_ascent model;
    ik_gp_progress progress;
    double stage_end; /* the fraction that this stage works towards */
} search;

/* ---- Progress ---- */

static void report(const search *s) {
    if (s->options->progress)
        s->options->progress(s->options->user, &s->progress);
}

static void count_iteration(void *context) {
    search *s = context;
    s->progress.iterations++;
    s->progress.fraction += (s->stage_end - s->progress.fraction) / 400;
    report(s);
    ik_gp_checkpoint_flush(&s->checkpoint); /* a failure shows at the next step */
}

/* ---- Evaluating ---- */

static ik_status agree(const search *s, double *values, int64_t count) {
    return ik_group_agree(ik_gp_group(s->problem.team), values, (size_t)count * sizeof *values);
}

static ik_status set_hyper(const search *s, double *at) {
    IK_TRY(agree(s, at, s->size));
    for (int64_t i = 0; i < s->size; i++)
        if (!s->space->ranges[i].held)
            s->hyper->values[i] = exp(at[i]);
    IK_TRY(agree(s, s->hyper->values, s->size));
    ik_gp_hyper_update(s->hyper);
    return IK_OK;
}

static ik_status evaluate(search *s, point *where, ik_gp_traces traces, bool with_information) {
    IK_TRY(set_hyper(s, where->at));
    ik_gp_evaluation found = {where->evaluation.alpha,
                              traces == IK_GP_NO_TRACES ? NULL : where->evaluation.gradient,
                              .information = with_information ? s->information : NULL};
    ik_status status = ik_gp_evaluate(&s->problem, s->hyper, traces, &found);
    if (status == IK_OK)
        where->objective =
            found.value + ik_gp_add_prior(s->space, where->at, found.gradient, found.information);
    found.gradient = where->evaluation.gradient;
    where->evaluation = found;
    s->progress.evaluations++;
    s->progress.iterations = 0;
    s->progress.fraction += (s->stage_end - s->progress.fraction) / 8;
    report(s);
    return status;
}

static void accept_trial(search *s) {
    point previous = s->best;
    s->best = s->trial;
    s->trial = previous;
}

static void adopt_information(const search *s) {
    memcpy(s->model.curvature, s->information, (size_t)(s->size * s->size) * sizeof(double));
}

static void clamp(const search *s, double *at) {
    for (int64_t i = 0; i < s->size; i++)
        at[i] = fmin(fmax(at[i], s->lower[i]), s->upper[i]);
}

static ik_status save_place(search *s) {
    return ik_gp_checkpoint_move(&s->checkpoint, s->problem.data.rows, s->best.at);
}

/* ---- One stage ---- */

/* Small differences of sampled values are noise, and disagree with sampled gradients. Integrating
 * the gradients along the step is consistent with them, since the probes stay the same. */
static double gain_seen(const search *s) {
    const ik_gp_evaluation *from = &s->best.evaluation, *to = &s->trial.evaluation;
    double difference = s->trial.objective - s->best.objective, integral = 0;
    if (!to->probes || fabs(difference) > 2 + 3 * (from->standard_error + to->standard_error))
        return difference;
    for (int64_t i = 0; i < s->size; i++)
        integral += (from->gradient[i] + to->gradient[i]) * s->step[i] / 2;
    return integral;
}

/* Sampled gradients miss the optimum by size / (2 probes) on average, so much finer is no better.
 * And a gain of 1e-5 a row moves predictions by under half a percent of their deviation. */
static double gain_worth_a_step(const search *s, double coarseness) {
    int probes = s->best.evaluation.probes;
    double worth =
        probes ? fmax((double)s->size / (32 * probes), 1e-5 * (double)s->problem.data.rows) : 1e-3;
    return fmax(worth, coarseness);
}

static ik_status try_step(search *s, double promised, double *ratio) {
    for (int64_t i = 0; i < s->size; i++)
        s->trial.at[i] = s->best.at[i] + s->step[i];
    clamp(s, s->trial.at);
    /* Over a short step the curvature barely changes, and the updates have improved on it. */
    bool refresh = promised > 0.01 * (double)s->problem.data.rows;
    ik_status status = evaluate(s, &s->trial, IK_GP_SAMPLED_TRACES, refresh);
    *ratio = -1;
    if (status == IK_ERR_NUMERIC || (status == IK_OK && s->trial.evaluation.accuracy.fell_short &&
                                     !s->best.evaluation.accuracy.fell_short))
        return IK_OK; /* too ill-conditioned out there */
    IK_TRY(status);
    *ratio = gain_seen(s) / promised;
    for (int64_t i = 0; i < s->size; i++)
        s->fall[i] = s->best.evaluation.gradient[i] - s->trial.evaluation.gradient[i];
    if (*ratio > 0)
        accept_trial(s);
    if (*ratio > 0 && refresh)
        adopt_information(s);
    else
        ik_ascent_learn(&s->model, s->step, s->fall);
    return IK_OK;
}

/* A subset's optimum may be singular on more rows; more noise is then the nearest way out. */
static ik_status begin_stage(search *s) {
    double *noise = &s->best.at[s->size - 1];
    clamp(s, s->best.at);
    ik_status status = evaluate(s, &s->best, IK_GP_SAMPLED_TRACES, true);
    while (status == IK_ERR_NUMERIC && *noise < s->upper[s->size - 1]) {
        *noise = fmin(*noise + log(100), s->upper[s->size - 1]);
        status = evaluate(s, &s->best, IK_GP_SAMPLED_TRACES, true);
    }
    IK_TRY(status);
    adopt_information(s);
    return IK_OK;
}

/* Stops once a step promises less than `coarseness`, or than what is worth having at all. */
static ik_status climb(search *s, double coarseness, bool *converged) {
    double radius = 1;
    *converged = false;
    for (int count = 0; count < MOST_EVALUATIONS; count++) {
        double promised = 0, ratio = 0, length = 0;
        IK_TRY(ik_ascent_step(&s->model, s->best.at, s->best.evaluation.gradient, s->lower,
                              s->upper, radius, s->step, &promised));
        IK_TRY(agree(s, &promised, 1));
        IK_TRY(agree(s, s->step, s->size));
        if (!(promised > gain_worth_a_step(s, coarseness))) {
            *converged = true;
            break;
        }
        IK_TRY(try_step(s, promised, &ratio));
        if (ratio > 0 && s->checkpoint.rows)
            IK_TRY(save_place(s));
        for (int64_t i = 0; i < s->size; i++)
            length = fmax(length, fabs(s->step[i]));
        if (ratio < 0.25)
            radius = 0.4 * length;
        else if (ratio > 0.7)
            radius = fmin(fmax(radius, 2 * length), widest_radius);
    }
    return IK_OK;
}

/* ---- All stages ---- */

static ik_status choose_start(search *s) {
    ik_gp_space_guess(s->space, s->problem.data.rows, 0, s->best.at);
    s->best.objective = -INFINITY;
    for (int guess = 0; ik_gp_space_needs_guesses(s->space) && guess < IK_GP_GUESSES; guess++) {
        ik_gp_space_guess(s->space, s->problem.data.rows, guess, s->trial.at);
        clamp(s, s->trial.at);
        ik_status status = evaluate(s, &s->trial, IK_GP_NO_TRACES, false);
        if (status == IK_OK && s->trial.objective > s->best.objective)
            accept_trial(s);
        if (status != IK_ERR_NUMERIC)
            IK_TRY(status);
    }
    return IK_OK;
}

static void cap_lengthscales(const search *s, double cap) {
    for (int64_t i = 0; i < s->size; i++) {
        const ik_gp_range *range = &s->space->ranges[i];
        s->upper[i] = range->upper;
        if (s->hyper->parameters[i].role == IK_GP_LENGTHSCALE)
            s->upper[i] = fmin(range->upper, fmax(range->unit + log(cap), s->best.at[i]));
    }
}

static ik_status climb_capped(search *s, double cap, double coarseness) {
    bool converged = false;
    cap_lengthscales(s, cap);
    IK_TRY(climb(s, coarseness, &converged));
    cap_lengthscales(s, INFINITY);
    return IK_OK;
}

/* Climbs from each start on the first stage's rows, and goes on from the highest. */
static ik_status hold_contest(search *s, double cap) {
    size_t bytes = (size_t)s->size * sizeof(double);
    double highest = -INFINITY;
    memcpy(s->champion, s->best.at, bytes);
    for (int start = 0; start <= s->space->restarts; start++) {
        if (start)
            IK_TRY(ik_gp_space_draw(s->space, &s->problem, start, s->best.at));
        ik_status status = begin_stage(s);
        if (status == IK_ERR_NUMERIC)
            continue;
        IK_TRY(status);
        IK_TRY(climb_capped(s, cap, contest_coarseness));
        if (s->best.objective > highest) {
            highest = s->best.objective;
            memcpy(s->champion, s->best.at, bytes);
        }
    }
    memcpy(s->best.at, s->champion, bytes);
    return IK_OK;
}

static ik_status run_stages(search *s, bool *converged) {
    int64_t n = s->problem.data.rows, divisor = 1, resumed_rows = s->checkpoint.rows;
    bool warm = ik_gp_space_is_given(s->space) && !s->space->restarts;
    while (!warm && n / (divisor * GROWTH) >= FEWEST_SUBSET_ROWS)
        divisor *= GROWTH;
    if (resumed_rows)
        memcpy(s->best.at, s->checkpoint.at, (size_t)s->size * sizeof(double));
    double cap = first_lengthscale_cap;
    ik_gp_solver asked = s->problem.solver;
    for (bool first = !resumed_rows; divisor; divisor /= GROWTH, cap *= GROWTH, first = false) {
        if (divisor > 1 && n / divisor < resumed_rows)
            continue;
        s->progress.rows = s->problem.data.rows = n / divisor;
        s->problem.solver = asked == IK_GP_CG && n / divisor <= SMALL_ROWS ? IK_GP_CHOLESKY : asked;
        s->stage_end = 1 / (double)divisor;
        if (first)
            IK_TRY(choose_start(s));
        if (first && s->space->restarts)
            IK_TRY(hold_contest(s, cap));
        IK_TRY(save_place(s));
        IK_TRY(begin_stage(s));
        if (!warm && (first || divisor > 1))
            IK_TRY(climb_capped(s, cap, subset_coarseness));
    }
    IK_TRY(climb(s, 0, converged));
    if (s->problem.solver == asked)
        return IK_OK;
    s->problem.solver = asked;
    return evaluate(s, &s->best, IK_GP_NO_TRACES, false);
}

static ik_status optimize(ik_pool *pool, search *s, ik_gp_optimum *optimum) {
    double **vectors[] = {&s->lower,
                          &s->upper,
                          &s->step,
                          &s->fall,
                          &s->champion,
                          &s->checkpoint.at,
                          &s->best.at,
                          &s->trial.at,
                          &s->best.evaluation.gradient,
                          &s->trial.evaluation.gradient};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        IK_TRY(IK_NEW(pool, *vectors[i], s->size));
    int64_t n = s->problem.data.rows;
    IK_TRY(IK_NEW(pool, s->information, s->size * s->size));
    IK_TRY(IK_NEW(pool, s->best.evaluation.alpha, n));
    IK_TRY(IK_NEW(pool, s->trial.evaluation.alpha, n));
    IK_TRY(ik_ascent_open(pool, &s->problem.team->host->dense, s->size, &s->model));
    for (int64_t i = 0; i < s->size; i++) {
        s->lower[i] = s->space->ranges[i].lower;
        s->upper[i] = s->space->ranges[i].upper;
    }
    IK_TRY(ik_gp_checkpoint_read(&s->checkpoint, s->options->resume));
    IK_TRY(run_stages(s, &optimum->converged));

    IK_TRY(set_hyper(s, s->best.at));
    double *alpha =
        memcpy(optimum->evaluation.alpha, s->best.evaluation.alpha, (size_t)n * sizeof *alpha);
    optimum->evaluation = s->best.evaluation;
    optimum->evaluation.alpha = alpha;
    optimum->evaluation.gradient = optimum->evaluation.information = NULL;
    const ik_gp_range *noise = &s->space->ranges[s->size - 1];
    optimum->noise_at_floor = !noise->bounded && s->best.at[s->size - 1] < noise->lower + 0.01;
    return IK_OK;
}

ik_status ik_gp_optimize(const ik_gp_problem *problem, const ik_gp_options *options,
                         const ik_gp_space *space, ik_gp_hyper *hyper, ik_gp_optimum *optimum) {
    search s = {
        *problem,
        options,
        space,
        hyper,
        hyper->count,
        .checkpoint = {options->checkpoint, ik_gp_group(problem->team), .size = hyper->count},
        .progress = {.size = sizeof s.progress}};
    s.checkpoint.fingerprint = options->checkpoint ? ik_gp_fingerprint(problem, hyper) : 0;
    ik_gp_checkpoint_delay(&s.checkpoint, options->checkpoint_delay);
    s.problem.heartbeat = count_iteration;
    s.problem.heartbeat_context = &s;
    ik_pool pool = {0};
    return ik_pool_release(&pool, optimize(&pool, &s, optimum));
}
