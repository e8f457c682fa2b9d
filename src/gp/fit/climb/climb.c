#include "gp/fit/climb/climb.h"

#include <math.h>
#include <string.h>

enum { MOST_EVALUATIONS = 200 };

static const double widest_radius = 2;

/* Keeps the evidence finite along a direction that neither the rows nor a prior bound. */
static const double least_curvature = 1e-4;

static int64_t size_of(const ik_gp_climber *c) {
    return c->hyper->count;
}

static size_t vector_bytes(const ik_gp_climber *c) {
    return (size_t)size_of(c) * sizeof(double);
}

ik_status ik_gp_climber_open(ik_gp_climber *c, const ik_gp_problem *problem) {
    int64_t size = size_of(c);
    double **vectors[] = {&c->lower,          &c->upper,           &c->step,
                          &c->fall,           &c->best.at,         &c->trial.at,
                          &c->best.variables, &c->trial.variables, &c->best.gradient,
                          &c->trial.gradient, &c->overshoot};
    ik_gp_evaluation *evaluations[] = {&c->best.evaluation, &c->trial.evaluation, &c->block};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        IK_TRY(IK_NEW(&c->pool, *vectors[i], size));
    for (int i = 0; i < 3; i++) {
        IK_TRY(IK_NEW(&c->pool, evaluations[i]->alpha, problem->data.rows));
        IK_TRY(IK_NEW(&c->pool, evaluations[i]->gradient, size));
        IK_TRY(IK_NEW(&c->pool, evaluations[i]->information, size * size));
    }
    IK_TRY(IK_NEW(&c->pool, c->variables.of, size));
    return ik_ascent_open(&c->pool, &problem->device_set->host->dense, size, &c->model);
}

void ik_gp_climber_use(ik_gp_climber *c, const ik_gp_sample *sample, bool scoring) {
    c->sample = sample;
    c->scoring = scoring;
    c->reusable = false;
}

ik_status ik_gp_candidate_clone(ik_gp_climber *c, const ik_gp_candidate *from,
                                ik_gp_candidate *to) {
    IK_TRY(IK_NEW(&c->pool, to->at, size_of(c)));
    ik_gp_candidate_copy(c, from, to);
    return IK_OK;
}

void ik_gp_candidate_copy(const ik_gp_climber *c, const ik_gp_candidate *from,
                          ik_gp_candidate *to) {
    double *at = memcpy(to->at, from->at, vector_bytes(c));
    *to = *from;
    to->at = at;
}

static ik_status broadcast(const ik_gp_climber *c, double *values, int64_t count) {
    return ik_group_broadcast(ik_gp_group(c->sample->blocks->device_set), values,
                              (size_t)count * sizeof *values);
}

ik_status ik_gp_climber_set(const ik_gp_climber *c, double *at) {
    IK_TRY(broadcast(c, at, size_of(c)));
    for (int64_t i = 0; i < size_of(c); i++)
        if (!c->space->ranges[i].held)
            c->hyper->values[i] = exp(at[i]);
    IK_TRY(broadcast(c, c->hyper->values, size_of(c)));
    ik_gp_hyper_update(c->hyper);
    return IK_OK;
}

/* ---- Between the hyperparameters and the variables ---- */

static double lower_bound(const ik_gp_range *range, const ik_gp_candidate *candidate) {
    return candidate->keeps_trend ? range->trend_lower : range->lower;
}

static double upper_bound(const ik_gp_range *range, const ik_gp_candidate *candidate) {
    return candidate->keeps_trend ? range->trend_upper : range->upper;
}

/* A variable that several hyperparameters share starts at their mean, and may go where any may. */
static void set_variables(ik_gp_climber *c, const ik_gp_candidate *candidate, double *variables) {
    ik_gp_assign_variables(c->space, candidate->pooling, &c->variables);
    c->model.size = c->variables.count;
    for (int64_t i = 0, previous = -1, members = 0; i < size_of(c); i++) {
        const ik_gp_range *range = &c->space->ranges[i];
        int64_t v = c->variables.of[i];
        if (v < 0)
            continue;
        if (v != previous) {
            variables[v] = members = 0;
            c->lower[v] = INFINITY;
            c->upper[v] = -INFINITY;
        }
        previous = v;
        variables[v] += (candidate->at[i] - range->centre - variables[v]) / (double)++members;
        c->lower[v] = fmin(c->lower[v], lower_bound(range, candidate) - range->centre);
        c->upper[v] = fmax(c->upper[v], upper_bound(range, candidate) - range->centre);
    }
}

static void place(const ik_gp_climber *c, const ik_gp_candidate *candidate, ik_gp_point *point) {
    for (int64_t v = 0; v < c->variables.count; v++)
        point->variables[v] = fmin(fmax(point->variables[v], c->lower[v]), c->upper[v]);
    for (int64_t i = 0; i < size_of(c); i++) {
        const ik_gp_range *range = &c->space->ranges[i];
        double at = range->held ? 0 : range->centre + point->variables[c->variables.of[i]];
        point->at[i] = fmin(fmax(at, lower_bound(range, candidate)), upper_bound(range, candidate));
    }
}

static void add_prior(const ik_gp_climber *c, ik_gp_point *point) {
    memset(point->gradient, 0, vector_bytes(c));
    for (int64_t i = 0; i < size_of(c); i++)
        if (c->variables.of[i] >= 0)
            point->gradient[c->variables.of[i]] += point->evaluation.gradient[i];
    point->objective = point->evaluation.value +
                       ik_gp_add_prior(c->space, &c->variables, point->at, point->gradient, NULL);
}

/* The best point's information, by the variables. */
static void gather_information(const ik_gp_climber *c, double *out) {
    const int64_t *of = c->variables.of, count = c->variables.count, size = size_of(c);
    memset(out, 0, (size_t)(count * count) * sizeof *out);
    for (int64_t i = 0; i < size; i++)
        for (int64_t j = 0; of[i] >= 0 && j < size; j++)
            if (of[j] >= 0)
                out[of[i] * count + of[j]] += c->best.evaluation.information[i * size + j];
}

static void reset_curvature(const ik_gp_climber *c) {
    gather_information(c, c->model.curvature);
    ik_gp_add_prior(c->space, &c->variables, c->best.at, NULL, c->model.curvature);
}

/* ---- Evaluating ---- */

static ik_status sum_blocks(ik_gp_climber *c, ik_gp_evaluation *sum) {
    int64_t size = size_of(c);
    IK_TRY(ik_gp_evaluate(c->sample->blocks, c->hyper, true, sum));
    for (int b = 1; b < c->sample->count; b++) {
        ik_gp_evaluation part = c->block;
        part.information = sum->information ? part.information : NULL;
        IK_TRY(ik_gp_evaluate(&c->sample->blocks[b], c->hyper, true, &part));
        sum->value += part.value;
        for (int64_t i = 0; i < size; i++)
            sum->gradient[i] += part.gradient[i];
        for (int64_t i = 0; sum->information && i < size * size; i++)
            sum->information[i] += part.information[i];
    }
    return IK_OK;
}

static ik_status evaluate_trial(ik_gp_climber *c, bool with_information) {
    ik_gp_evaluation *found = &c->trial.evaluation;
    double *information = found->information;
    IK_TRY(ik_gp_climber_set(c, c->trial.at));
    *found = (ik_gp_evaluation){found->alpha, found->gradient,
                                .information = with_information ? information : NULL};
    ik_status status = sum_blocks(c, found);
    found->information = information;
    c->evaluated(c->context);
    return status;
}

static void accept_trial(ik_gp_climber *c) {
    ik_gp_point previous = c->best;
    c->best = c->trial;
    c->trial = previous;
}

static bool trial_is_at_best(const ik_gp_climber *c) {
    bool same = c->reusable;
    for (int64_t i = 0; same && i < size_of(c); i++)
        same = fabs(c->trial.at[i] - c->best.at[i]) < 1e-12;
    return same;
}

/* Moves the trial away from a singular matrix: by more noise, or where that is held, by shorter
 * length scales and less signal. Says whether it could. */
static bool improve_conditioning(ik_gp_climber *c) {
    double *variables = c->trial.variables;
    int64_t noise = c->variables.of[size_of(c) - 1], previous = -1;
    if (noise >= 0 && variables[noise] < c->upper[noise]) {
        variables[noise] += log(100);
        return true;
    }
    bool moved = false;
    for (int64_t i = 0; i < size_of(c); previous = c->variables.of[i++]) {
        ik_gp_role role = c->hyper->parameters[i].role;
        int64_t v = c->variables.of[i];
        if (v < 0 || v == previous || (role != IK_GP_LENGTHSCALE && role != IK_GP_OUTPUTSCALE))
            continue;
        /* A rough fit would hide the cause, such as rows that repeat, so these go no lower. */
        double least = fmax(c->lower[v], role == IK_GP_LENGTHSCALE ? log(0.01) : 0);
        moved |= variables[v] > least;
        variables[v] -= variables[v] > least ? log(role == IK_GP_LENGTHSCALE ? 2 : 8) : 0;
    }
    return moved;
}

/* A subset's optimum may be singular on more rows. */
static ik_status begin(ik_gp_climber *c, const ik_gp_candidate *candidate) {
    set_variables(c, candidate, c->trial.variables);
    place(c, candidate, &c->trial);
    if (trial_is_at_best(c)) {
        memcpy(c->best.variables, c->trial.variables, vector_bytes(c));
        return IK_OK;
    }
    ik_status status = evaluate_trial(c, true);
    while (status == IK_ERR_NUMERIC && improve_conditioning(c)) {
        place(c, candidate, &c->trial);
        status = evaluate_trial(c, true);
    }
    IK_TRY(status);
    accept_trial(c);
    return IK_OK;
}

/* ---- Steps ---- */

/* Small differences of sampled values are noise, and disagree with sampled gradients. Integrating
 * the gradients along the step is consistent with them, since the probes stay the same. */
static double gain_seen(const ik_gp_climber *c) {
    const ik_gp_evaluation *from = &c->best.evaluation, *to = &c->trial.evaluation;
    double difference = c->trial.objective - c->best.objective, integral = 0;
    if (!to->probes || fabs(difference) > 2 + 3 * (from->standard_error + to->standard_error))
        return difference;
    for (int64_t v = 0; v < c->variables.count; v++)
        integral += (c->best.gradient[v] + c->trial.gradient[v]) * c->step[v] / 2;
    return integral;
}

/* Sampled gradients miss the optimum by size / (2 probes) on average, so much finer is no better.
 * And a gain of 3e-5 a row moves predictions by under a percent of their deviation. With
 * hundreds of variables a posterior is size / 2 wide, and its last 1% takes most of the steps.
 * A rough mode of Laplace's is about as far off as that gain for each row. */
static double gain_worth_a_step(const ik_gp_climber *c) {
    double size = (double)c->variables.count, probes = c->best.evaluation.probes;
    double each = c->scoring ? fmin(fmax(1e-5 * size, 1e-4), 5e-3) : 1e-4;
    double by_rows = 3e-5 * (double)c->sample->rows;
    return probes ? fmax(size / (32 * probes), by_rows)
                  : fmax(c->sample->blocks->data.mode ? fmax(by_rows, 1e-3) : 1e-3, each * size);
}

/* The information understates the curvature along a length scale that barely matters, which would
 * swing from side to side. */
static void note_overshoots(ik_gp_climber *c) {
    for (int64_t v = 0; v < c->variables.count; v++) {
        bool crossed = c->best.gradient[v] * c->trial.gradient[v] < 0 && fabs(c->step[v]) > 0.5;
        c->overshoot[v] = crossed ? c->fall[v] / c->step[v] : c->overshoot[v] / 2;
    }
}

static ik_status try_step(ik_gp_climber *c, const ik_gp_candidate *candidate, double promised,
                          double *ratio) {
    for (int64_t v = 0; v < c->variables.count; v++)
        c->trial.variables[v] = c->best.variables[v] + c->step[v];
    place(c, candidate, &c->trial);
    /* Over a short step the curvature barely changes, and the updates have improved on it. */
    bool refresh = promised > 0.01 * (double)c->sample->rows;
    ik_status status = evaluate_trial(c, refresh || c->scoring);
    *ratio = -1;
    if (status == IK_ERR_NUMERIC || (status == IK_OK && c->trial.evaluation.accuracy.fell_short &&
                                     !c->best.evaluation.accuracy.fell_short))
        return IK_OK; /* too ill-conditioned out there */
    IK_TRY(status);
    add_prior(c, &c->trial);
    *ratio = gain_seen(c) / promised;
    IK_TRY(broadcast(c, ratio, 1));
    for (int64_t v = 0; v < c->variables.count; v++)
        c->fall[v] = c->best.gradient[v] - c->trial.gradient[v];
    note_overshoots(c);
    if (*ratio > 0) {
        accept_trial(c);
        c->reusable = refresh || c->scoring;
    }
    if (*ratio > 0 && refresh)
        reset_curvature(c);
    else
        ik_ascent_learn(&c->model, c->step, c->fall);
    for (int64_t v = 0; v < c->variables.count; v++) {
        double *diagonal = &c->model.curvature[v * (c->variables.count + 1)];
        *diagonal = fmax(*diagonal, c->overshoot[v]);
    }
    return IK_OK;
}

static ik_status ascend(ik_gp_climber *c, double coarseness, ik_gp_candidate *candidate) {
    double radius = 1;
    memset(c->overshoot, 0, vector_bytes(c));
    for (int count = 0; count < MOST_EVALUATIONS; count++) {
        double promised = 0, ratio = 0, length = 0;
        memcpy(candidate->at, c->best.at, vector_bytes(c));
        if (c->stepped)
            IK_TRY(c->stepped(c->context, candidate));
        IK_TRY(ik_ascent_step(&c->model, c->best.variables, c->best.gradient, c->lower, c->upper,
                              radius, c->step, &promised));
        IK_TRY(broadcast(c, &promised, 1));
        IK_TRY(broadcast(c, c->step, c->variables.count));
        candidate->converged = !(promised > fmax(coarseness, gain_worth_a_step(c)));
        if (candidate->converged)
            break;
        IK_TRY(try_step(c, candidate, promised, &ratio));
        for (int64_t v = 0; v < c->variables.count; v++)
            length = fmax(length, fabs(c->step[v]));
        if (ratio < 0.25)
            radius = 0.4 * length;
        else if (ratio > 0.7)
            radius = fmin(fmax(radius, 2 * length), widest_radius);
    }
    memcpy(candidate->at, c->best.at, vector_bytes(c));
    return IK_OK;
}

/* Laplace's estimate of the evidence is that of predictions averaged over the hyperparameters.
 * Predicting from the peak alone loses about a half for each that the rows decide. */
static ik_status score(ik_gp_climber *c, ik_gp_candidate *candidate) {
    int64_t count = c->variables.count;
    ik_dense curvature = ik_dense_packed(c->model.curvature, count, count);
    ik_dense shares = ik_dense_packed(c->model.matrix, count, count);
    bool positive = false;
    double log_volume = 0;
    reset_curvature(c);
    gather_information(c, shares.data);
    for (int64_t v = 0; v < count; v++)
        curvature.data[v * (count + 1)] =
            curvature.data[v * (count + 1)] * (1 + 1e-9) + least_curvature;
    IK_TRY(ik_dense_factor(c->model.host, curvature, &positive));
    if (positive)
        IK_TRY(ik_dense_solve_both(c->model.host, curvature, shares));
    for (int64_t v = 0; positive && v < count; v++) {
        log_volume -= log(curvature.data[v * (count + 1)]);
        candidate->fitted += shares.data[v * (count + 1)];
    }
    candidate->score =
        positive ? candidate->objective + log_volume - candidate->fitted / 2 : -INFINITY;
    IK_TRY(broadcast(c, &candidate->score, 1));
    return broadcast(c, &candidate->fitted, 1);
}

ik_status ik_gp_climb(ik_gp_climber *c, double coarseness, ik_gp_candidate *candidate) {
    candidate->objective = candidate->score = -INFINITY;
    candidate->fitted = 0;
    IK_TRY(begin(c, candidate));
    c->reusable = true;
    add_prior(c, &c->best);
    reset_curvature(c);
    IK_TRY(ascend(c, coarseness, candidate));
    IK_TRY(broadcast(c, &c->best.objective, 1));
    candidate->objective = candidate->score = c->best.objective;
    return c->scoring ? score(c, candidate) : IK_OK;
}
