/* A trust-region ascent on growing subsets of the rows.
 *
 * A library's L-BFGS does not serve here. Its line search needs values and gradients that agree,
 * which sampled ones do not, and it spends dozens of evaluations learning a curvature that the
 * average information gives at once.
 */
#include "gp/optimizer.h"

#include "gp/ascent.h"

#include <math.h>
#include <string.h>

enum { GROWTH = 4, FEWEST_SUBSET_ROWS = 400, MOST_EVALUATIONS = 200, START_GUESSES = 3 };

/* Up to here a factor takes 32 MB, and its exact gradients cross flat stretches where sampled ones
 * would stall. So CG, even when asked for, only makes the last solve. */
enum { SMALL_ROWS = 2000 };

/* Bounds, in units of an input's deviation and of the target's mean square. */
static const double shortest_lengthscale = 1e-5, longest_lengthscale = 1e5;
static const double least_outputscale = 1e-6, most_variance = 1e5;

/* On few rows an input can look irrelevant, and once its length scale has run off, the gradient
 * that would bring it back is gone. So the first stage stops here, and each later one further on.
 */
static const double first_lengthscale_cap = 10;

static const double widest_radius = 2;

typedef struct point {
    double *at;
    ik_gp_evaluation evaluation;
} point;

typedef struct search {
    ik_gp_problem problem; /* cut to the stage's rows */
    const ik_gp_options *options;
    ik_gp_hyper *hyper;
    int64_t size;
    double *units, *lower, *upper; /* logarithms, like every parameter */
    double *step, *fall, *information;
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
}

/* ---- Evaluating ---- */

static void set_hyper(const search *s, const double *at) {
    int64_t dims = s->size - 2;
    for (int64_t k = 0; k < dims; k++)
        s->hyper->lengthscale[k] = exp(at[k]);
    s->hyper->kernel.outputscale = exp(at[dims]);
    s->hyper->noise = exp(at[dims + 1]);
}

static ik_status evaluate(search *s, point *where, ik_gp_traces traces, bool with_information) {
    set_hyper(s, where->at);
    ik_gp_evaluation found = {where->evaluation.alpha,
                              traces == IK_GP_NO_TRACES ? NULL : where->evaluation.gradient,
                              .information = with_information ? s->information : NULL};
    ik_status status = ik_gp_evaluate(&s->problem, s->hyper, traces, &found);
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

/* ---- One stage ---- */

/* Small differences of sampled values are noise, and disagree with sampled gradients. Integrating
 * the gradients along the step is consistent with them, since the probes stay the same. */
static double gain_seen(const search *s) {
    const ik_gp_evaluation *from = &s->best.evaluation, *to = &s->trial.evaluation;
    double difference = to->value - from->value, integral = 0;
    if (!to->probes || fabs(difference) > 2 + 3 * (from->standard_error + to->standard_error))
        return difference;
    for (int64_t i = 0; i < s->size; i++)
        integral += (from->gradient[i] + to->gradient[i]) * s->step[i] / 2;
    return integral;
}

/* Sampled gradients miss the optimum by size / (2 probes) on average, so much finer is no better.
 * And a gain of 1e-5 a row moves predictions by under half a percent of their deviation. */
static double gain_worth_a_step(const search *s, bool final) {
    int probes = s->best.evaluation.probes;
    double worth =
        probes ? fmax((double)s->size / (32 * probes), 1e-5 * (double)s->problem.data.rows) : 1e-3;
    return final ? worth : fmax(worth, 1);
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

static ik_status climb(search *s, bool final, bool *converged) {
    double radius = 1;
    *converged = false;
    for (int count = 0; count < MOST_EVALUATIONS; count++) {
        double promised = 0, ratio = 0, length = 0;
        IK_TRY(ik_ascent_step(&s->model, s->best.at, s->best.evaluation.gradient, s->lower,
                              s->upper, radius, s->step, &promised));
        if (!(promised > gain_worth_a_step(s, final))) {
            *converged = true;
            break;
        }
        IK_TRY(try_step(s, promised, &ratio));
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

/* Typical distances are sqrt(d) deviations, but structure may be much finer, and from too long a
 * start the optimiser would explain it as noise. */
static ik_status guess_lengthscales(search *s) {
    int64_t dims = s->size - 2;
    s->best.evaluation.value = -INFINITY;
    for (int guess = 0; guess < START_GUESSES; guess++) {
        memcpy(s->trial.at, s->best.at, (size_t)s->size * sizeof(double));
        /* Down to about the spacing of the rows, which shrinks with them only in few dimensions. */
        double finest = pow((double)s->problem.data.rows / 10, -1 / (double)dims);
        for (int64_t k = 0; k < dims; k++)
            s->trial.at[k] =
                s->units[k] + log(sqrt((double)dims)) + log(finest) * guess / (START_GUESSES - 1);
        ik_status status = evaluate(s, &s->trial, IK_GP_NO_TRACES, false);
        if (status == IK_OK && s->trial.evaluation.value > s->best.evaluation.value)
            accept_trial(s);
        if (status != IK_ERR_NUMERIC)
            IK_TRY(status);
    }
    return IK_OK;
}

static void set_start(search *s, const double *spreads) {
    const ik_gp_data *data = &s->problem.data;
    const ik_gp_options *given = s->options;
    int64_t dims = data->dims;
    double square = 0;
    for (int64_t i = 0; i < data->rows; i++)
        square += data->y[i] * data->y[i] / (double)data->rows;
    s->units[dims] = s->units[dims + 1] = square > 0 ? log(square) : 0;
    for (int64_t k = 0; k < dims; k++) {
        s->units[k] = log(spreads[k]);
        s->best.at[k] = given->lengthscale ? log(s->hyper->lengthscale[k]) : s->units[k];
    }
    s->best.at[dims] =
        log(s->hyper->kernel.outputscale) + (given->outputscale ? 0 : s->units[dims]);
    s->best.at[dims + 1] = log(s->hyper->noise) + (given->noise ? 0 : s->units[dims]);
    for (int64_t i = 0; i < s->size; i++) {
        double least = i < dims    ? shortest_lengthscale
                       : i == dims ? least_outputscale
                                   : IK_GP_NOISE_FLOOR;
        s->lower[i] = s->units[i] + log(least);
        s->upper[i] = s->units[i] + log(i < dims ? longest_lengthscale : most_variance);
    }
    clamp(s, s->best.at);
}

static void cap_lengthscales(const search *s, double cap) {
    for (int64_t k = 0; k < s->size - 2; k++)
        s->upper[k] = fmax(s->units[k] + log(cap), s->best.at[k]);
}

static ik_status run_stages(search *s, bool *converged) {
    const ik_gp_options *given = s->options;
    int64_t n = s->problem.data.rows, divisor = 1;
    bool warm = given->lengthscale && given->outputscale && given->noise;
    while (!warm && n / (divisor * GROWTH) >= FEWEST_SUBSET_ROWS)
        divisor *= GROWTH;
    double cap = first_lengthscale_cap;
    ik_gp_solver asked = s->problem.solver;
    for (bool first = true; divisor; divisor /= GROWTH, cap *= GROWTH, first = false) {
        s->progress.rows = s->problem.data.rows = n / divisor;
        s->problem.solver = asked == IK_GP_CG && n / divisor <= SMALL_ROWS ? IK_GP_CHOLESKY : asked;
        s->stage_end = 1 / (double)divisor;
        if (first && !given->lengthscale)
            IK_TRY(guess_lengthscales(s));
        IK_TRY(begin_stage(s));
        if (!warm && (first || divisor > 1)) {
            cap_lengthscales(s, cap);
            IK_TRY(climb(s, false, converged));
            cap_lengthscales(s, longest_lengthscale);
        }
    }
    IK_TRY(climb(s, true, converged));
    if (s->problem.solver == asked)
        return IK_OK;
    s->problem.solver = asked;
    return evaluate(s, &s->best, IK_GP_NO_TRACES, false);
}

static ik_status optimize(ik_pool *pool, search *s, const double *spreads, ik_gp_optimum *optimum) {
    double **vectors[] = {&s->units,
                          &s->lower,
                          &s->upper,
                          &s->step,
                          &s->fall,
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
    set_start(s, spreads);
    IK_TRY(run_stages(s, &optimum->converged));

    set_hyper(s, s->best.at);
    double *alpha =
        memcpy(optimum->evaluation.alpha, s->best.evaluation.alpha, (size_t)n * sizeof *alpha);
    optimum->evaluation = s->best.evaluation;
    optimum->evaluation.alpha = alpha;
    optimum->evaluation.gradient = optimum->evaluation.information = NULL;
    optimum->noise_at_floor = s->best.at[s->size - 1] < s->lower[s->size - 1] + 0.01;
    return IK_OK;
}

ik_status ik_gp_optimize(const ik_gp_problem *problem, const ik_gp_options *options,
                         const double *spreads, ik_gp_hyper *hyper, ik_gp_optimum *optimum) {
    search s = {*problem, options, hyper, problem->data.dims + 2,
                .progress = {.size = sizeof s.progress}};
    s.problem.heartbeat = count_iteration;
    s.problem.heartbeat_context = &s;
    ik_pool pool = {0};
    return ik_pool_release(&pool, optimize(&pool, &s, spreads, optimum));
}
