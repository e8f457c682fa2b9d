#include "gp/checks/forecast.h"

#include "gp/checks/progress.h"

typedef struct result_tensors {
    ik_tensor mean, deviation;
} result_tensors;

static int begin(const examples *set, forecast *result, result_tensors *out) {
    result->set = set;
    TRY(NEW(result->means, set->rows));
    TRY(NEW(result->deviations, set->rows));
    TRY(NEW(result->unseen, set->rows));
    for (int64_t i = 0; i < set->rows; i++)
        result->unseen[i] = -1;
    out->mean = ik_vector(result->means, (ik_device){0}, IK_FLOAT64, set->rows);
    out->deviation = ik_vector(result->deviations, (ik_device){0}, IK_FLOAT64, set->rows);
    return EXIT_OK;
}

static int score(forecast *result, const result_tensors *out) {
    ik_tensor y = examples_column(result->set, EXAMPLE_TARGET);
    result->scores.size = sizeof result->scores;
    return check(ik_gp_score(&y, &out->mean, &out->deviation, &result->scores));
}

static int forecast_by_model(ik_gp_model *model, const examples *set, bool left_out,
                             forecast *result) {
    result_tensors out;
    TRY(begin(set, result, &out));
    ik_tensor x = examples_inputs(set), known = examples_column(set, EXAMPLE_NOISE);
    ik_gp_prediction prediction = {sizeof prediction,           .include_noise = 1,
                                   .cancel = &stop_signal,      .mean = &out.mean,
                                   .deviation = &out.deviation, .variance_used = "exact",
                                   .noise_variance = &known,    .unseen = result->unseen};
    TRY(check(left_out ? ik_gp_leave_one_out(model, &prediction, NULL)
                       : ik_gp_predict(model, &x, &prediction)));
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(model, &summary)));
    result->variance = summary.neighbors ? summary.solver : prediction.variance_used;
    return score(result, &out);
}

int forecast_rows(ik_gp_model *model, const examples *set, forecast *result) {
    return forecast_by_model(model, set, false, result);
}

int forecast_left_out(ik_gp_model *model, const examples *training, forecast *result) {
    return forecast_by_model(model, training, true, result);
}

int forecast_folds(const ik_gp_options *options, const dataset *data, int64_t folds,
                   int64_t fold_limit, bool ordered, forecast *result) {
    const examples *set = &data->training;
    result_tensors out;
    TRY(begin(set, result, &out));
    ik_tensor x = examples_inputs(set), y = examples_column(set, EXAMPLE_TARGET),
              known = examples_column(set, EXAMPLE_NOISE), keys = examples_column(set, EXAMPLE_KEY);
    ik_gp_validation validation = {sizeof validation,
                                   folds,
                                   fold_limit,
                                   .keys = ordered ? &keys : NULL,
                                   .mean = &out.mean,
                                   .deviation = &out.deviation,
                                   .unseen = result->unseen};
    progress_bar *bar = options->user;
    bar->started = seconds_now();
    int status =
        check(ik_gp_cross_validate(options, &x, &y, data->noise_name ? &known : NULL, &validation));
    progress_clear(bar);
    TRY(status);
    result->variance = validation.variance_used;
    result->folds = folds;
    result->ordered = ordered;
    result->fell_short = !validation.converged;
    return score(result, &out);
}
