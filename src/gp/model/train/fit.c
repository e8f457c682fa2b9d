#include "gp/model/train/fit.h"

#include "gp/fit/noise/laplace.h"
#include "gp/fit/sample.h"
#include "gp/model/train/passes.h"
#include "runtime/transfer.h"
#include "table/schema/schema.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* In robust deviations from the median: a target beyond starts as an outlier. */
static const double far_deviations = 6;

/* Z-scores the inputs if asked to. */
static ik_status scale_inputs(ik_gp_training *t) {
    ik_gp_model *model = t->model;
    ik_gp_data *data = &model->data;
    int64_t n = data->rows, dims = data->dims;
    IK_TRY(IK_NEW(&model->pool, model->input_mean, dims));
    IK_TRY(IK_NEW(&model->pool, model->input_scale, dims));
    IK_TRY(IK_NEW(&t->pool, t->spreads, dims));
    for (int64_t k = 0; k < dims; k++) {
        ik_gp_spread input = ik_gp_measure_column(data->x + k, n, dims);
        model->input_mean[k] = model->normalized ? input.mean : 0;
        model->input_scale[k] = model->normalized ? input.deviation : 1;
        t->spreads[k] = fmax(input.deviation / model->input_scale[k], 1 / IK_GP_LARGEST_VALUE);
    }
    for (int64_t i = 0; i < n; i++)
        for (int64_t k = 0; k < dims; k++)
            data->x[i * dims + k] = ik_gp_scaled_input(model, k, data->x[i * dims + k]);
    return IK_OK;
}

/* ---- Targets ---- */

/* The prior mean is the link of the targets' mean. */
static ik_status start_mode(ik_gp_training *t) {
    ik_gp_model *model = t->model;
    ik_gp_data *data = &model->data;
    double n = (double)data->rows, sum = 0.5;
    for (int64_t i = 0; i < data->rows; i++)
        sum += data->observed[i];
    data->family = model->how.family;
    data->offset = !model->normalized
                       ? t->options.mean
                       : log(sum / (data->family == IK_GP_POISSON ? n : n + 1 - sum));
    model->target_mean = data->offset;
    model->target_scale = 1;
    IK_TRY(IK_NEW(&t->pool, data->mode, data->rows));
    for (int64_t i = 0; i < data->rows; i++)
        data->mode[i] = data->y[i] = ik_gp_guess_mode(data, i);
    return IK_OK;
}

/* Far targets have no part in the scaling, and start with a noise as large as they are. */
static ik_status start_outliers(ik_gp_training *t) {
    const double normal_deciles = 2.563; /* from the first to the last, in deviations */
    ik_gp_model *model = t->model;
    ik_gp_data *data = &model->data;
    int64_t n = data->rows;
    memcpy(data->noise_factor, data->y, (size_t)n * sizeof *data->y);
    double median = ik_gp_median(data->noise_factor, n);
    double spread =
        (data->noise_factor[n - 1 - n / 10] - data->noise_factor[n / 10]) / normal_deciles;
    for (int64_t i = 0; i < n; i++) {
        double distance = spread > 0 ? fabs(data->y[i] - median) / spread : 0;
        data->noise_factor[i] = distance > far_deviations ? fmin(distance * distance, 1e200) : 1;
        data->y[i] = distance > far_deviations ? NAN : data->y[i];
    }
    ik_gp_spread target = model->normalized ? ik_gp_measure_column(data->y, n, 1)
                                            : (ik_gp_spread){t->options.mean, 1};
    model->target_mean = target.mean;
    model->target_scale = target.deviation;
    for (int64_t i = 0; i < n; i++)
        data->y[i] = (data->observed[i] - target.mean) / target.deviation;
    return IK_OK;
}

static ik_status prepare_targets(ik_gp_training *t) {
    ik_gp_model *model = t->model;
    ik_gp_data *data = &model->data;
    ik_gp_family family = model->how.family;
    IK_TRY(ik_gp_check_targets(&model->how, model->target_name, data->y, data->rows, 1));
    if (!ik_gp_is_plain(&model->how)) {
        IK_TRY(IK_NEW(&model->pool, data->observed, data->rows));
        memcpy(data->observed, data->y, (size_t)data->rows * sizeof *data->y);
    }
    if (ik_gp_needs_laplace(family))
        return start_mode(t);
    if (family != IK_GP_GAUSSIAN)
        IK_TRY(IK_NEW(&model->pool, data->noise_factor, data->rows));
    if (family == IK_GP_STUDENT_T)
        return start_outliers(t);
    double mean_log = 0;
    for (int64_t i = 0; i < data->rows; i++) {
        if (data->noise_factor)
            data->noise_factor[i] = 1;
        if (model->how.transform == IK_GP_BOX_COX && model->normalized)
            mean_log += log(data->y[i]) / (double)data->rows;
    }
    model->how.unit = exp(mean_log);
    ik_gp_scale_targets(model, t->options.mean, data);
    return IK_OK;
}

/* ---- The fit ---- */

ik_status ik_gp_keep_names(ik_gp_model *model, const ik_gp_options *options) {
    const ik_schema *schema = options->schema;
    if (schema && ik_schema_inputs(schema) != model->data.dims)
        return IK_FAIL(IK_ERR_SHAPE,
                       "X has %" PRId64 " columns, but the schema gives %" PRId64 " inputs",
                       model->data.dims, ik_schema_inputs(schema));
    if (schema)
        IK_TRY(ik_schema_copy(schema, &model->schema));
    IK_TRY(ik_pool_allocate(&model->pool, IK_HOST, model->data.dims, sizeof(char *),
                            &model->input_names));
    for (int64_t k = 0; k < model->data.dims; k++) {
        char made[IK_SCHEMA_MAX_TEXT + 1];
        snprintf(made, sizeof made, "x%" PRId64, k);
        if (schema)
            ik_schema_input_name(schema, k, made);
        IK_TRY(ik_gp_model_keep_name(
            model, options->input_names && !schema ? options->input_names[k] : made,
            &model->input_names[k]));
    }
    if (options->noise_name && model->data.known_noise)
        IK_TRY(ik_gp_model_keep_name(model, options->noise_name, &model->noise_name));
    return ik_gp_model_keep_name(model, options->target_name ? options->target_name : "y",
                                 &model->target_name);
}

/* A class has no noise but its likelihood's. */
static ik_status read_kernel(ik_gp_training *t) {
    ik_gp_model *model = t->model;
    ik_gp_hyper *hyper = &model->hyper;
    ik_gp_inputs inputs = ik_gp_inputs_of(model);
    IK_TRY(ik_gp_read_values(&model->pool, &t->options, &inputs, hyper));
    IK_TRY(ik_gp_read_bounds(&t->pool, &t->options, &inputs, hyper, &t->space));
    if (model->how.family == IK_GP_BERNOULLI) {
        hyper->noise = hyper->values[hyper->count - 1] = 0;
        t->space.ranges[hyper->count - 1] = (ik_gp_range){.held = true};
    }
    const char *text = t->options.kernel;
    return ik_gp_model_keep_name(model,
                                 text ? text : ik_gp_kind_name(hyper->expression->factors->kind),
                                 &model->kernel_text);
}

static ik_status run_passes(ik_gp_training *t, const ik_tensor *x) {
    const ik_gp_observation *how = &t->model->how;
    bool varying = how->family == IK_GP_HETEROSCEDASTIC;
    if (varying || how->family == IK_GP_STUDENT_T || how->transform == IK_GP_BOX_COX)
        t->options.checkpoint = NULL; /* which follows one climb */
    if (how->family == IK_GP_STUDENT_T)
        return ik_gp_train_student(t);
    IK_TRY(how->transform == IK_GP_BOX_COX ? ik_gp_train_box_cox(t)
                                           : ik_gp_train(t, (ik_gp_pass){.draft = varying}));
    return varying ? ik_gp_train_noise_model(t, x) : IK_OK;
}

static ik_status fit(ik_gp_training *t, const ik_gp_options *options, ik_group *group,
                     const ik_tensor *x, const ik_tensor *y, const ik_tensor *noise_variance) {
    ik_gp_model *model = t->model;
    ik_gp_data *data = &model->data;
    ik_device home;
    IK_TRY(ik_gp_training_begin(t, options));
    if (ik_gp_needs_laplace(model->how.family) && model->solver_asked == IK_GP_VECCHIA)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "%s cannot use the vecchia solver: choose auto, cholesky, cg or state_space",
                       ik_gp_observation_phrase(&model->how));
    IK_TRY(ik_gp_read_data(&model->pool, x, y, noise_variance, t->options.stream, data, &home));
    IK_TRY(ik_gp_keep_names(model, &t->options));
    ik_tensor given = ik_matrix(NULL, IK_HOST, IK_FLOAT64, data->rows, data->dims);
    if (model->how.family == IK_GP_HETEROSCEDASTIC)
        IK_TRY(ik_tensor_read(&t->pool, x, t->options.stream, IK_FLOAT64, &given.data));
    IK_TRY(scale_inputs(t));
    IK_TRY(prepare_targets(t));
    IK_TRY(read_kernel(t));
    IK_TRY(ik_gp_training_open(t, home, group));
    IK_TRY(run_passes(t, &given));
    IK_TRY(ik_gp_training_finish(t));
    if (!ik_gp_needs_laplace(model->how.family) || t->options.fixed)
        return IK_OK;
    ik_gp_device_set_begin(&model->device_set, t->options.cancel);
    return ik_gp_calibrate(model);
}

ik_status ik_gp_fit_one(ik_gp_model *model, const ik_gp_options *options, ik_group *group,
                        const ik_tensor *x, const ik_tensor *y, const ik_tensor *noise_variance) {
    ik_gp_training training = {.model = model};
    return ik_pool_release(&training.pool, fit(&training, options, group, x, y, noise_variance));
}
