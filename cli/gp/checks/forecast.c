#include "gp/checks/forecast.h"

#include "gp/checks/progress.h"

typedef struct result_tensors {
    ik_tensor mean, deviation, log_density, least_level;
} result_tensors;

int64_t likeliest_class(const double *shares, int64_t count) {
    int64_t likeliest = 0;
    for (int64_t j = 1; j < count; j++)
        likeliest = shares[j] > shares[likeliest] ? j : likeliest;
    return likeliest;
}

ik_tensor result_tensor(double *values, int64_t rows, int64_t outputs) {
    return outputs ? ik_matrix(values, (ik_device){0}, IK_FLOAT64, rows, outputs)
                   : ik_vector(values, (ik_device){0}, IK_FLOAT64, rows);
}

static int begin(const dataset *data, const examples *set, forecast *result, result_tensors *out) {
    double **arrays[] = {&result->means, &result->deviations, &result->log_densities,
                         &result->least_levels};
    ik_tensor *tensors[] = {&out->mean, &out->deviation, &out->log_density, &out->least_level};
    result->set = set;
    result->outputs = dataset_outputs(data);
    for (size_t k = 0; k < sizeof arrays / sizeof *arrays; k++) {
        TRY(NEW(*arrays[k], forecast_place(result, set->rows, 0)));
        *tensors[k] = result_tensor(*arrays[k], set->rows, result->outputs);
    }
    TRY(NEW(result->unseen, set->rows));
    for (int64_t i = 0; i < set->rows; i++)
        result->unseen[i] = -1;
    return NEW(result->scores, data->target_count);
}

static ik_tensor column_of(ik_tensor values, int64_t column) {
    values.data = (double *)values.data + column;
    values.ndim = 1;
    return values;
}

static int score(const dataset *data, forecast *result, const result_tensors *out) {
    for (int64_t j = 0; j < data->target_count; j++) {
        ik_tensor y = column_of(examples_targets(result->set), j);
        ik_tensor mean = data->classes ? out->mean : column_of(out->mean, j);
        ik_tensor deviation = column_of(out->deviation, j);
        ik_tensor density = column_of(out->log_density, j), level = column_of(out->least_level, j);
        result->scores[j] =
            (ik_gp_scores){sizeof(ik_gp_scores), .log_density = &density, .least_level = &level};
        TRY(check(ik_gp_score(&y, &mean, &deviation, &result->scores[j])));
    }
    return EXIT_OK;
}

static int forecast_by_model(ik_gp_model *model, const dataset *data, const examples *set,
                             bool left_out, forecast *result) {
    result_tensors out;
    TRY(begin(data, set, result, &out));
    ik_tensor x = examples_inputs(set), y = examples_targets(set),
              known = examples_column(set, EXAMPLE_NOISE);
    ik_gp_prediction prediction = {sizeof prediction,
                                   .include_noise = 1,
                                   .cancel = &stop_signal,
                                   .mean = &out.mean,
                                   .deviation = &out.deviation,
                                   .variance_used = "exact",
                                   .noise_variance = data->noise_name ? &known : NULL,
                                   .unseen = result->unseen,
                                   .actual = &y,
                                   .log_density = data->classes ? NULL : &out.log_density,
                                   .least_level = data->classes ? NULL : &out.least_level};
    TRY(check(left_out ? ik_gp_leave_one_out(model, &prediction, NULL)
                       : ik_gp_predict(model, &x, &prediction)));
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(model, &summary)));
    result->variance = summary.neighbors ? summary.solver : prediction.variance_used;
    return score(data, result, &out);
}

int forecast_rows(ik_gp_model *model, const dataset *data, const examples *set, forecast *result) {
    return forecast_by_model(model, data, set, false, result);
}

int forecast_left_out(ik_gp_model *model, const dataset *data, forecast *result) {
    return forecast_by_model(model, data, &data->training, true, result);
}

int forecast_folds(const ik_gp_options *options, const dataset *data, int64_t folds,
                   int64_t fold_limit, bool ordered, forecast *result) {
    const examples *set = &data->training;
    result_tensors out;
    TRY(begin(data, set, result, &out));
    ik_tensor x = examples_inputs(set), y = examples_targets(set),
              known = examples_column(set, EXAMPLE_NOISE), keys = examples_column(set, EXAMPLE_KEY);
    ik_gp_validation validation = {sizeof validation,
                                   folds,
                                   fold_limit,
                                   .keys = ordered ? &keys : NULL,
                                   .mean = &out.mean,
                                   .deviation = &out.deviation,
                                   .unseen = result->unseen,
                                   .log_density = data->classes ? NULL : &out.log_density,
                                   .least_level = data->classes ? NULL : &out.least_level};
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
    return score(data, result, &out);
}
