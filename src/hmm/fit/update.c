/* EM's M step. Where the maximum is not a valid model, a part moves only as far as still raises the
 * expected likelihood, or stays, which keeps EM's guarantee. */
#include "hmm/fit/problem.h"

#include <math.h>
#include <string.h>

#define LEAST_WEIGHT 1e-250 /* a state with less has no rows */
#define LEAST_PIVOT 1e-12   /* of its diagonal entry; below that, a column is not independent */
#define RIDGE 1e-10         /* of a diagonal entry, for a covariance that has collapsed */

static void update_probabilities(const double *counts, const double *prior, int64_t states,
                                 double *work, double *probabilities) {
    double sum = 0;
    for (int64_t at = 0; at < states; at++) {
        work[at] = probabilities[at] > 0 ? fmax((prior ? prior[at] - 1 : 0) + counts[at], 0) : 0;
        sum += work[at];
    }
    for (int64_t at = 0; sum > LEAST_WEIGHT && at < states; at++)
        probabilities[at] = work[at] / sum;
}

/* A state's weighted windows, with the prior on its mean as one more. */
typedef struct summary {
    hmm_shape shape;
    double rows, weight; /* without that prior, and with it */
    double *average;     /* less the centre */
    double *scatter;     /* about the average: a whole matrix, or its diagonal */
    double *spare;
} summary;

static void summarise(const hmm_problem *problem, const double *moments, int64_t state,
                      const double *centre, summary *self) {
    const hmm_shape shape = self->shape;
    const int64_t window = shape.window, earlier = window - shape.features;
    const double *prior = problem->options.means_prior;
    const double extra = problem->options.means_weight ? problem->options.means_weight[state] : 0;
    double *pseudo = self->spare;
    self->rows = moments[hmm_moment_at(shape, window, window)];
    self->weight = self->rows + extra;
    for (int64_t i = 0; i < window; i++) {
        pseudo[i] =
            (prior && i >= earlier ? prior[state * shape.features + i - earlier] : 0) - centre[i];
        self->average[i] =
            (moments[hmm_moment_at(shape, window, i)] + extra * pseudo[i]) / self->weight;
        for (int64_t j = shape.is_diagonal ? i : 0; j <= i; j++) {
            const double sum = moments[hmm_moment_at(shape, i, j)] + extra * pseudo[i] * pseudo[j] -
                               self->weight * self->average[i] * self->average[j];
            if (shape.is_diagonal)
                self->scatter[i] = sum;
            else
                self->scatter[i * window + j] = self->scatter[j * window + i] = sum;
        }
    }
}

/* The residual of a feature, less its mean, for a vector with this stride in place of a window. */
static double residual(const ik_hmm_gaussian *model, int64_t state, int64_t feature,
                       const double *window, int64_t stride) {
    const int64_t earlier = (int64_t)model->lags * model->features;
    double value = window[(earlier + feature) * stride];
    for (int64_t j = 0; j < earlier; j++)
        value -= *hmm_coefficient(model, state, feature, j) * window[j * stride];
    return value;
}

/* Least squares, as a change of the coefficients, so that those which it leaves open stay. */
static void update_coefficients(const ik_hmm_gaussian *model, int64_t state, const summary *self) {
    const int64_t window = self->shape.window, earlier = window - model->features;
    double *change = self->spare, *factor = change + earlier;
    for (int64_t i = 0; i < earlier; i++)
        memcpy(factor + i * earlier, self->scatter + i * window, (size_t)earlier * sizeof *factor);
    hmm_factor(factor, earlier, LEAST_PIVOT);
    for (int64_t feature = 0; feature < model->features; feature++) {
        for (int64_t j = 0; j < earlier; j++)
            change[j] = residual(model, state, feature, self->scatter + j * window, 1);
        hmm_solve(factor, earlier, false, change, 1);
        hmm_solve(factor, earlier, true, change, 1);
        for (int64_t j = 0; j < earlier; j++)
            *hmm_coefficient(model, state, feature, j) += change[j];
    }
}

/* Adds the residuals' sums of products to `sums`, which has the shape of a covariance. */
static void add_residuals(const ik_hmm_gaussian *model, int64_t state, const summary *self,
                          const double *bias, double *sums) {
    const int64_t d = model->features, window = self->shape.window;
    for (int64_t i = 0; i < d; i++) {
        for (int64_t j = 0; !self->shape.is_diagonal && j < window; j++)
            self->spare[j] = residual(model, state, i, self->scatter + j * window, 1);
        for (int64_t j = hmm_has_matrices(model) ? 0 : i; j <= i; j++) {
            const double sum =
                self->weight * bias[i] * bias[j] +
                (self->shape.is_diagonal ? self->scatter[i]
                                         : residual(model, state, j, self->spare, 1));
            sums[hmm_has_matrices(model) ? i * d + j : i] += sum;
            if (j < i)
                sums[j * d + i] += sum;
        }
    }
}

/* Below this a variance is rounding, or too far under the column's for a float64 to factor. */
static double least_variance(const hmm_problem *problem, const ik_hmm_gaussian *model,
                             int64_t state, int64_t feature) {
    const double mean = model->means[state * model->features + feature];
    return fmax(1e-24 * problem->variance[feature] + 1e-28 * mean * mean, 1e-300);
}

/* log det + the trace of its inverse times `target`, which the update minimises. */
static double loss(const double *covariance, const double *target, int64_t d, double *work) {
    double *factor = memcpy(work, covariance, (size_t)(d * d) * sizeof *work), sum = 0;
    double *column = work + d * d;
    if (!hmm_factor(factor, d, 0))
        return INFINITY;
    for (int64_t i = 0; i < d; i++) {
        memcpy(column, target + i * d, (size_t)d * sizeof *column);
        hmm_solve(factor, d, false, column, 1);
        hmm_solve(factor, d, true, column, 1);
        sum += column[i] + 2 * log(factor[i * d + i]);
    }
    return sum;
}

static void accept_matrix(const hmm_problem *problem, const ik_hmm_gaussian *model, int64_t state,
                          const double *target, double *work) {
    const int64_t d = model->features;
    const size_t bytes = (size_t)(d * d) * sizeof *work;
    double *covariance = model->covariances + state * d * d;
    bool is_sound = hmm_factor(memcpy(work, target, bytes), d, LEAST_PIVOT);
    for (int64_t i = 0; i < d; i++)
        is_sound &= work[i * d + i] * work[i * d + i] >= least_variance(problem, model, state, i);
    memcpy(work, target, bytes);
    for (int64_t i = 0; !is_sound && i < d; i++)
        work[i * d + i] =
            fmax(target[i * d + i], 0) * (1 + RIDGE) + least_variance(problem, model, state, i);
    if (is_sound || loss(work, target, d, work + d * d) < loss(covariance, target, d, work + d * d))
        memcpy(covariance, work, bytes);
}

static void accept_variances(const hmm_problem *problem, const ik_hmm_gaussian *model,
                             int64_t state, const double *target) {
    const int64_t d = model->features;
    double *variances = model->covariances + state * d, sum = 0;
    for (int64_t i = 0; i < d; i++) {
        const double least = fmin(least_variance(problem, model, state, i), variances[i]);
        variances[i] = target[i] < INFINITY ? fmax(target[i], least) : variances[i];
        sum += variances[i];
    }
    for (int64_t i = 0; model->covariance == IK_HMM_SPHERICAL && i < d; i++)
        variances[i] = sum / (double)d;
}

/* `sums` are of the residuals of so many rows. */
static void update_covariance(const hmm_problem *problem, const ik_hmm_gaussian *model,
                              int64_t state, double rows, double *sums, double *work) {
    const ik_hmm_options *options = &problem->options;
    const int64_t size = hmm_covariance_size(model);
    const double *prior = options->covariances_prior ? options->covariances_prior + state * size
                                                     : problem->covariance_prior;
    const double count = hmm_has_matrices(model)
                             ? rows + fmax(options->covariances_weight - model->features, 0)
                             : fmax(rows + fmax(options->covariances_weight - 1, 0), 1e-5);
    for (int64_t at = 0; at < size; at++)
        sums[at] = (sums[at] + prior[at]) / count;
    if (hmm_has_matrices(model))
        accept_matrix(problem, model, state, sums, work);
    else
        accept_variances(problem, model, state, sums);
}

int64_t hmm_update_work(const ik_hmm_gaussian *model) {
    const hmm_shape shape = hmm_shape_of(model);
    const int64_t square = (int64_t)shape.window * (shape.is_diagonal ? 1 : shape.window);
    return model->states + 4 * square + 3 * (int64_t)shape.window;
}

static void update_emissions(const hmm_problem *problem, const hmm_pass *pass, int parts,
                             hmm_estimate *estimate) {
    const ik_hmm_gaussian *model = &estimate->model;
    const hmm_shape shape = pass->shape;
    const int64_t d = shape.features, window = shape.window, size = hmm_covariance_size(model);
    const bool is_tied = model->covariance == IK_HMM_TIED;
    double *sums = memset(problem->work, 0, (size_t)size * sizeof *sums), *bias = sums + size;
    summary self = {shape, .average = bias + d, .scatter = bias + d + window};
    self.spare = self.scatter + window * (shape.is_diagonal ? 1 : window);
    double all_rows = 0;
    for (int64_t state = 0; state < shape.states; state++) {
        double *centre = estimate->centres + state * window, *mean = model->means + state * d;
        summarise(problem, pass->moments + state * hmm_moment_count(shape), state, centre, &self);
        if (!(self.weight > LEAST_WEIGHT))
            continue;
        if (parts & IK_HMM_MEANS && model->lags)
            update_coefficients(model, state, &self);
        for (int64_t i = 0; i < d; i++) {
            const double at_centre = residual(model, state, i, centre, 1);
            const double change = residual(model, state, i, self.average, 1);
            bias[i] = parts & IK_HMM_MEANS ? 0 : at_centre - mean[i] + change;
            mean[i] = parts & IK_HMM_MEANS ? at_centre + change : mean[i];
        }
        for (int64_t i = 0; i < window; i++)
            centre[i] += self.average[i];
        if (!(parts & IK_HMM_COVARIANCES))
            continue;
        if (!is_tied)
            memset(sums, 0, (size_t)size * sizeof *sums);
        add_residuals(model, state, &self, bias, sums);
        all_rows += self.rows;
        if (!is_tied)
            update_covariance(problem, model, state, self.rows, sums, self.spare);
    }
    if (!is_tied || all_rows == 0)
        return;
    update_covariance(problem, model, 0, all_rows, sums, self.spare);
    for (int64_t state = 1; state < shape.states; state++)
        memcpy(model->covariances + state * size, model->covariances, (size_t)size * sizeof *sums);
}

void hmm_update(const hmm_problem *problem, const hmm_pass *pass, int parts,
                hmm_estimate *estimate) {
    const ik_hmm_gaussian *model = &estimate->model;
    const int64_t states = model->states;
    const double *prior = problem->options.transition_prior;
    if (parts & IK_HMM_START)
        update_probabilities(pass->starts, problem->options.start_prior, states, problem->work,
                             model->start);
    for (int64_t at = 0; parts & IK_HMM_TRANSITION && at < states * states; at += states)
        update_probabilities(pass->transitions + at, prior ? prior + at : NULL, states,
                             problem->work, model->transition + at);
    if (parts & (IK_HMM_MEANS | IK_HMM_COVARIANCES))
        update_emissions(problem, pass, parts, estimate);
}
