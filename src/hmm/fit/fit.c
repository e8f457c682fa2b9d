/* A fit: its options, its first estimate, and EM on all the rows. */
#include "hmm/fit/problem.h"
#include "runtime/threads.h"

#include <math.h>
#include <string.h>

#define DEFAULT_PRIOR 1e-2
#define FIRST_STICKINESS 0.5 /* the share of a first transition matrix that is the identity */

enum { MOST_SURVEYED = 50000 };

ik_hmm_options ik_hmm_default_options(void) {
    return (ik_hmm_options){sizeof(ik_hmm_options), .iterations = 10, .tol = 1e-2,
                            .min_covariance = 1e-3, .covariances_weight = 1};
}

static ik_status check_prior(const char *name, const double *values, int64_t count, double least) {
    for (int64_t at = 0; values && at < count; at++)
        if (!isfinite(values[at]) || values[at] < least)
            return IK_FAIL(IK_ERR_ARGUMENT, "%s cannot be %g", name, values[at]);
    return IK_OK;
}

static ik_status check_options(const ik_hmm_options *options, const ik_hmm_gaussian *model) {
    const int64_t states = model->states;
    if (options->iterations < 0 || options->starts < 0 || isnan(options->tol))
        return IK_FAIL(IK_ERR_ARGUMENT, "the iterations or starts are negative, or tol is NaN");
    IK_TRY(check_prior("the least covariance", &options->min_covariance, 1, 0));
    IK_TRY(check_prior("the start's prior", options->start_prior, states, 0));
    IK_TRY(check_prior("the transitions' prior", options->transition_prior, states * states, 0));
    IK_TRY(
        check_prior("the means' prior", options->means_prior, states * model->features, -INFINITY));
    IK_TRY(check_prior("the means' weight", options->means_weight, states, 0));
    IK_TRY(check_prior("the covariances' weight", &options->covariances_weight, 1, -INFINITY));
    return check_prior("the covariances' prior", options->covariances_prior,
                       states * hmm_covariance_size(model), -INFINITY);
}

/* The row of a step, or NULL if it is missing. */
static const double *row_at(const hmm_series *series, const ik_hmm_gaussian *model, int64_t step) {
    const int64_t window = series->windows[step];
    return window < 0 ? NULL : series->x + window + (int64_t)model->lags * model->features;
}

/* Only scales come from these, so a spread of the rows is enough. */
static void survey_columns(const hmm_problem *problem, const ik_hmm_gaussian *model) {
    const int64_t d = model->features, gap = 1 + problem->series.observed / MOST_SURVEYED;
    double count = 0, *mean = memset(problem->mean, 0, (size_t)d * sizeof *mean);
    double *variance = memset(problem->variance, 0, (size_t)d * sizeof *variance);
    for (int64_t step = 0, skipped = gap; step < problem->series.steps; step++) {
        const double *row = row_at(&problem->series, model, step);
        if (!row || ++skipped < gap)
            continue;
        skipped = 0;
        const double share = 1 / ++count;
        for (int64_t i = 0; i < d; i++) {
            const double change = row[i] - mean[i];
            mean[i] += share * change;
            variance[i] += change * (row[i] - mean[i]);
        }
    }
    for (int64_t i = 0; i < d; i++)
        variance[i] = variance[i] > 1e-280 ? variance[i] / count : 1;
}

/* hmmlearn's start: every state has the covariance of all the rows. */
static void pool_covariances(const hmm_problem *problem, const ik_hmm_gaussian *model) {
    const int64_t d = model->features, size = hmm_covariance_size(model);
    const double count = (double)problem->series.observed;
    const bool is_spherical = model->covariance == IK_HMM_SPHERICAL;
    double *sums = model->covariances, *mean = problem->work, *r = mean + d;
    memset(mean, 0, (size_t)d * sizeof *mean);
    for (int is_second = 0; is_second < 2; is_second++) {
        for (int64_t step = 0; step < problem->series.steps; step++) {
            const double *row = row_at(&problem->series, model, step);
            if (!row)
                continue;
            double total = 0;
            for (int64_t i = 0; i < d; i++) {
                total += r[i] = row[i] - mean[i] * is_second;
                mean[i] += is_second ? 0 : r[i] / count;
            }
            for (int64_t i = 0; is_second && i < d; i++) {
                if (!hmm_has_matrices(model))
                    sums[i] += is_spherical ? total * total / (double)(d * d) : r[i] * r[i];
                for (int64_t j = 0; hmm_has_matrices(model) && j < d; j++)
                    sums[i * d + j] += r[i] * r[j];
            }
        }
    }
    for (int64_t at = 0; at < size; at++)
        sums[at] /= fmax(count - 1, 1);
    for (int64_t i = 0; i < d; i++)
        sums[hmm_variance_at(model, i)] +=
            problem->options.min_covariance / (is_spherical ? (double)d : 1);
    for (int64_t state = 1; state < model->states; state++)
        memcpy(sums + state * size, sums, (size_t)size * sizeof *sums);
}

/* The given parts, and plain values for the others. */
static void begin(const hmm_problem *problem, const ik_hmm_gaussian *given,
                  hmm_estimate *estimate) {
    const ik_hmm_gaussian *model = &estimate->model;
    const int parts = problem->options.given;
    const int64_t states = model->states, d = model->features, window = hmm_shape_of(model).window;
    const bool pools = parts & IK_HMM_MEANS && !(parts & IK_HMM_COVARIANCES);
    double spherical = 0;
    for (int64_t i = 0; i < d; i++)
        spherical += problem->variance[i] / (double)d;
    for (int64_t state = 0; state < states; state++) {
        model->start[state] = 1 / (double)states;
        for (int64_t to = 0; to < states; to++)
            model->transition[state * states + to] =
                (to == state) * FIRST_STICKINESS + (1 - FIRST_STICKINESS) / (double)states;
        for (int64_t i = 0; i < d; i++) {
            model->means[state * d + i] = problem->mean[i];
            if (!pools)
                model->covariances[state * hmm_covariance_size(model) + hmm_variance_at(model, i)] =
                    model->covariance == IK_HMM_SPHERICAL ? spherical : problem->variance[i];
        }
    }
    if (pools)
        pool_covariances(problem, model);
    hmm_model_copy(model, given, parts);
    for (int64_t at = 0; at < states * window; at++)
        estimate->centres[at] = model->lags ? problem->mean[at % d] : model->means[at];
}

static ik_status open_problem(ik_pool *pool, const ik_hmm_gaussian *model, hmm_problem *problem) {
    const int64_t d = model->features, size = hmm_covariance_size(model);
    const int64_t needed = problem->options.given & IK_HMM_MEANS ? 1 : model->states;
    if (problem->series.observed < needed)
        return IK_FAIL(IK_ERR_VALUE,
                       "X has %" PRId64 " rows that are not missing or only conditioned on, and "
                       "this fit needs at least %" PRId64,
                       problem->series.observed, needed);
    IK_TRY(IK_NEW(pool, problem->mean, d));
    IK_TRY(IK_NEW(pool, problem->variance, d));
    IK_TRY(IK_NEW(pool, problem->covariance_prior, size));
    IK_TRY(IK_NEW(pool, problem->work, hmm_update_work(model)));
    survey_columns(problem, model);
    const bool searches = !(problem->options.given & IK_HMM_MEANS);
    for (int64_t at = 0; at < size; at++)
        problem->covariance_prior[at] = searches ? 0 : DEFAULT_PRIOR;
    for (int64_t i = 0; searches && i < d; i++)
        problem->covariance_prior[hmm_variance_at(model, i)] =
            DEFAULT_PRIOR * fmin(problem->variance[i], 1);
    return IK_OK;
}

/* With `previous`, an update that lowers the likelihood is undone. */
static ik_status run_em(const hmm_problem *problem, hmm_pass *pass, hmm_estimate *estimate,
                        hmm_estimate *previous) {
    const ik_hmm_options *options = &problem->options;
    ik_hmm_progress progress = {"fit", 0, -INFINITY};
    for (bool is_done = false; !is_done; progress.trial++) {
        IK_TRY(hmm_pass_run(pass, &estimate->model, estimate->centres, HMM_STATISTICS));
        if (pass->log_likelihood == -INFINITY)
            return IK_FAIL(IK_ERR_NUMERIC, "X is impossible under the model that EM started from");
        const double gain = pass->log_likelihood - progress.log_likelihood;
        const bool undoes = previous && gain < 0;
        if (undoes) {
            hmm_estimate_copy(estimate, previous);
        } else {
            progress.log_likelihood = pass->log_likelihood;
            if (previous)
                hmm_estimate_copy(previous, estimate);
            hmm_update(problem, pass, ~options->fixed, estimate);
        }
        is_done = options->progress && options->progress(options->user, &progress);
        IK_TRY(ik_check_cancel(problem->series.given.cancel));
        if (undoes)
            return IK_OK;
        is_done |= gain < options->tol || progress.trial + 1 == options->iterations;
    }
    if (previous) {
        IK_TRY(hmm_pass_run(pass, &estimate->model, NULL, HMM_LIKELIHOOD));
        if (pass->log_likelihood < progress.log_likelihood)
            hmm_estimate_copy(estimate, previous);
    }
    return IK_OK;
}

static ik_status fit(ik_pool *pool, const ik_hmm_gaussian *given, const ik_hmm_data *data,
                     const ik_hmm_options *options) {
    hmm_problem problem = {.options = ik_hmm_default_options()};
    ik_hmm_gaussian model;
    hmm_estimate estimate, previous;
    hmm_pass pass;
    IK_TRY(ik_read_sized("options", options, &problem.options, sizeof problem.options));
    IK_TRY(hmm_model_read(given, problem.options.given, &model));
    IK_TRY(check_options(&problem.options, &model));
    IK_TRY(hmm_series_read(pool, &model, data, &problem.series));
    IK_TRY(open_problem(pool, &model, &problem));
    /* Before the search, so that a lack of memory shows at once. */
    if (problem.options.iterations)
        IK_TRY(hmm_pass_open(pool, &model, &problem.series, problem.series.given.devices,
                             problem.series.given.device_count, HMM_STATISTICS, NULL, &pass));
    IK_TRY(hmm_estimate_new(pool, &model, &estimate));
    begin(&problem, &model, &estimate);
    const bool searches = !(problem.options.given & IK_HMM_MEANS);
    if (searches) {
        IK_TRY(hmm_estimate_new(pool, &model, &previous));
        IK_TRY(hmm_find_start(&problem, &estimate));
    }
    if (problem.options.iterations)
        IK_TRY(run_em(&problem, &pass, &estimate, searches ? &previous : NULL));
    hmm_model_copy(&model, &estimate.model, IK_HMM_ALL);
    return IK_OK;
}

ik_status ik_hmm_gaussian_fit(const ik_hmm_gaussian *model, const ik_hmm_data *data,
                              const ik_hmm_options *options) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, fit(&pool, model, data, options));
}
