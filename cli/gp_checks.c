#include "gp_checks.h"

#include "gp_summary.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Coverage is poor if it is below this, and so far below 95% that chance would rarely explain it.
 */
static const double poor_coverage = 0.9, rare_chance = 0.02;

static int forecast_and_score(ik_gp_model *model, const examples *set, bool left_out,
                              forecast *result) {
    int64_t m = set->rows, covered = 0;
    TRY(resize(&result->means, (size_t)m, sizeof(double)));
    TRY(resize(&result->deviations, (size_t)m, sizeof(double)));
    ik_tensor x = examples_inputs(set), mean = ik_vector(result->means, x.device, IK_FLOAT64, m);
    ik_tensor deviation = ik_vector(result->deviations, x.device, IK_FLOAT64, m);
    ik_gp_prediction prediction = {sizeof prediction,       .include_noise = 1,
                                   .cancel = &stop_signal,  .mean = &mean,
                                   .deviation = &deviation, .variance_used = "exact"};
    TRY(check(left_out ? ik_gp_leave_one_out(model, &prediction, NULL)
                       : ik_gp_predict(model, &x, &prediction)));
    double squares = 0, surprise = 0;
    for (int64_t i = 0; i < m; i++) {
        const double *outcome = example_at(set, i) + set->inputs;
        if (!left_out) /* which has the known noise already */
            result->deviations[i] = hypot(result->deviations[i], sqrt(outcome[1]));
        double error = outcome[0] - result->means[i], z = error / result->deviations[i];
        squares += error * error;
        surprise += (z * z + log(2 * M_PI)) / 2 + log(result->deviations[i]);
        covered += fabs(z) <= Z95;
    }
    result->rows = m;
    result->rmse = sqrt(squares / (double)m);
    result->nll = surprise / (double)m;
    result->coverage = (double)covered / (double)m;
    result->variance = prediction.variance_used;
    return EXIT_OK;
}

int forecast_rows(ik_gp_model *model, const examples *set, forecast *result) {
    return forecast_and_score(model, set, false, result);
}

int forecast_left_out(ik_gp_model *model, const examples *training, forecast *result) {
    return forecast_and_score(model, training, true, result);
}

void forecast_free(forecast *result) {
    free(result->means);
    free(result->deviations);
    *result = (forecast){0};
}

void print_scores(const char *kind_of_rows, const forecast *tested) {
    printf("On %" PRId64
           " %s rows: RMSE %.4g, NLL %.3f, 95%% intervals cover %.1f%% (variance: %s).\n",
           tested->rows, kind_of_rows, tested->rmse, tested->nll, 100 * tested->coverage,
           tested->variance);
}

json_t *scores_json(const forecast *tested) {
    return json_pack("{s:I, s:f, s:o?, s:f, s:s}", "rows", (json_int_t)tested->rows, "rmse",
                     tested->rmse, "nll", json_real(tested->nll), "coverage95", tested->coverage,
                     "variance", tested->variance);
}

/* ---- Cautions ---- */

static int compare_rows(const void *a, const void *b, void *bytes) {
    return memcmp(*(const double *const *)a, *(const double *const *)b, *(size_t *)bytes);
}

/* Among the training and the test rows together. */
static int count_repeats(const dataset *data, int64_t *repeats) {
    int64_t n = data->training.rows, all = n + data->test.rows;
    size_t bytes = (size_t)(data->training.inputs + 1) * sizeof(double);
    const double **rows = NULL;
    TRY(resize(&rows, (size_t)all, sizeof(double *)));
    for (int64_t i = 0; i < all; i++)
        rows[i] = i < n ? example_at(&data->training, i) : example_at(&data->test, i - n);
    qsort_r(rows, (size_t)all, sizeof(double *), compare_rows, &bytes);
    for (int64_t i = 1; i < all; i++)
        *repeats += compare_rows(&rows[i - 1], &rows[i], &bytes) == 0;
    free(rows);
    return EXIT_OK;
}

/* Of sound 95% intervals missing this many rows or more. */
static double chance_of_missing(int64_t misses, int64_t rows) {
    double chance = 0, n = (double)rows;
    for (int64_t count = misses; count <= rows; count++) {
        double k = (double)count;
        chance += exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + k * log(0.05) +
                      (n - k) * log(0.95));
    }
    return chance;
}

int find_cautions(const dataset *data, const forecast *tested, cautions *found) {
    int64_t repeats = 0, misses = llround((1 - tested->coverage) * (double)tested->rows);
    TRY(count_repeats(data, &repeats));
    if (repeats)
        snprintf(
            found->texts[found->count++], sizeof found->texts[0],
            "%" PRId64 " of %" PRId64 " rows %s of another, in inputs and target. Copies make the "
            "noise look smaller%s than it is: remove them unless they are separate measurements",
            repeats, data->training.rows + data->test.rows,
            repeats == 1 ? "is a duplicate" : "are duplicates",
            tested->rows ? ", and the test look easier," : "");
    if (tested->rows && tested->coverage < poor_coverage &&
        chance_of_missing(misses, tested->rows) < rare_chance)
        snprintf(
            found->texts[found->count++], sizeof found->texts[0],
            "poor coverage: the 95%% intervals hold only %.0f%% of the test rows, so they are too "
            "narrow. Look for outliers and for test rows unlike the training rows, or try more "
            "rows or a rougher kernel such as matern32",
            floor(100 * tested->coverage));
    return EXIT_OK;
}
