/* From tensors to a fitted model. */
#include "gp/fit/optimizer.h"
#include "gp/model/model.h"
#include "table/schema/schema.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

typedef struct moments {
    double mean, deviation;
} moments;

/* The population moments, measured from the first value so that a large offset costs no digits.
 * A column that is constant to rounding gets deviation 1. */
static moments measure_column(const double *values, int64_t rows, int64_t stride) {
    double shift = 0, largest = 0, squares = 0;
    for (int64_t i = 0; i < rows; i++) {
        shift += values[i * stride] - values[0];
        largest = fmax(largest, fabs(values[i * stride] - values[0]));
    }
    shift /= (double)rows;
    if (largest <= 4 * DBL_EPSILON * fabs(values[0]) || largest < DBL_MIN / DBL_EPSILON)
        return (moments){values[0], 1};
    for (int64_t i = 0; i < rows; i++) {
        double centred = (values[i * stride] - values[0] - shift) / largest;
        squares += centred * centred;
    }
    return (moments){values[0] + shift, largest * sqrt(squares / (double)rows)};
}

/* Z-scores the data if asked to. `spreads` gets each input's deviation in the units fitted. */
static ik_status change_units(ik_gp_model *model, const ik_gp_options *options, double *spreads) {
    ik_gp_data *data = &model->data;
    int64_t n = data->rows, dims = data->dims;
    model->normalized = !options->raw_units;
    IK_TRY(IK_NEW(&model->pool, model->input_mean, dims));
    IK_TRY(IK_NEW(&model->pool, model->input_scale, dims));
    for (int64_t k = 0; k < dims; k++) {
        moments input = measure_column(data->x + k, n, dims);
        model->input_mean[k] = model->normalized ? input.mean : 0;
        model->input_scale[k] = model->normalized ? input.deviation : 1;
        spreads[k] = fmax(input.deviation / model->input_scale[k], 1 / IK_GP_LARGEST_VALUE);
    }
    moments target =
        model->normalized ? measure_column(data->y, n, 1) : (moments){options->mean, 1};
    model->target_mean = target.mean;
    model->target_scale = target.deviation;
    for (int64_t i = 0; i < n; i++) {
        for (int64_t k = 0; k < dims; k++)
            data->x[i * dims + k] = ik_gp_scaled_input(model, k, data->x[i * dims + k]);
        data->y[i] = (data->y[i] - target.mean) / target.deviation;
        if (data->known_noise)
            data->known_noise[i] = data->known_noise[i] / target.deviation / target.deviation;
    }
    return IK_OK;
}

static ik_status keep_names(ik_gp_model *model, const ik_gp_options *options) {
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

static ik_status warn_of_bounds(ik_gp_model *model, const ik_gp_space *space) {
    ik_gp_inputs inputs = ik_gp_inputs_of(model);
    char text[512];
    for (int64_t i = 0; i < model->hyper.count; i++)
        if (ik_gp_describe_bound(space, &inputs, i, text, sizeof text))
            IK_TRY(ik_gp_model_warn(model, text));
    return IK_OK;
}

static ik_status solve(ik_pool *scratch, ik_gp_model *model, const ik_gp_options *options,
                       const double *spreads, ik_gp_space *space) {
    ik_gp_tracker tracker;
    ik_gp_problem problem = {&model->device_set,
                             .on_iteration = ik_gp_track_iteration,
                             .iteration_context = &tracker,
                             .seed = options->seed,
                             .solver = model->solver_asked,
                             .tol = model->tol,
                             .neighbours = model->neighbours};
    ik_gp_optimum optimum = {.converged = true};
    ik_gp_evaluation *found = &optimum.evaluation;
    IK_TRY(ik_gp_problem_load(scratch, &model->data, &problem));
    IK_TRY(ik_gp_check_ranks(&problem, &model->hyper));
    IK_TRY(ik_gp_check_solver(&problem, &model->hyper.kernel));
    ik_gp_start_tracking(&tracker, options, &problem, &model->hyper.kernel);
    if (options->fixed)
        ik_gp_track_solve(&tracker, model->data.rows);
    else
        IK_TRY(ik_gp_space_open(&problem, options, spreads, space));
    IK_TRY(IK_NEW(scratch, found->alpha, model->data.rows));
    IK_TRY(IK_NEW(&model->pool, model->alpha, model->data.rows));
    IK_TRY(options->fixed ? ik_gp_evaluate(&problem, &model->hyper, false, found)
                          : ik_gp_optimize(&problem, &tracker, space, &model->hyper, &optimum));
    for (int64_t i = 0; i < model->data.rows; i++)
        model->alpha[problem.original_row[i]] = found->alpha[i];
    model->fitted_count = options->fixed ? 0 : ik_gp_free_count(space);
    model->solver_used = found->solver;
    model->log_marginal_likelihood = found->value;
    model->standard_error = found->standard_error;
    model->warned[IK_GP_SOLVE_FELL_SHORT] = found->accuracy.fell_short;
    model->warned[IK_GP_OPTIMIZER_STOPPED] = !optimum.converged;
    model->warned[IK_GP_NOISE_AT_FLOOR] = optimum.noise_at_floor && !model->data.known_noise;
    return options->fixed ? IK_OK : warn_of_bounds(model, space);
}

static ik_status fit(ik_pool *scratch, ik_gp_model *model, ik_group *group,
                     const ik_gp_options *given, const ik_tensor *x, const ik_tensor *y,
                     const ik_tensor *noise_variance) {
    ik_gp_options options;
    ik_device home;
    double *spreads;
    IK_TRY(ik_gp_read_options(given, &options, &model->solver_asked));
    model->tol = options.tol;
    model->neighbours = options.neighbors;
    IK_TRY(
        ik_gp_read_data(&model->pool, x, y, noise_variance, options.stream, &model->data, &home));
    IK_TRY(keep_names(model, &options));
    IK_TRY(IK_NEW(scratch, spreads, model->data.dims));
    IK_TRY(change_units(model, &options, spreads));
    ik_gp_inputs inputs = ik_gp_inputs_of(model);
    ik_gp_space space;
    IK_TRY(ik_gp_read_hyper(&model->pool, &options, &inputs, &model->hyper));
    IK_TRY(ik_gp_read_bounds(scratch, &options, &inputs, &model->hyper, &space));
    IK_TRY(ik_gp_model_keep_name(
        model,
        options.kernel ? options.kernel : ik_gp_kind_name(model->hyper.expression->factors->kind),
        &model->kernel_text));
    ik_gp_solver solver = ik_gp_solver_for(model->solver_asked, &model->hyper.kernel);
    IK_TRY(ik_gp_open_devices(&model->device_set, &options, home,
                              ik_gp_device_rows(solver, model->data.rows), group));
    IK_TRY(solve(scratch, model, &options, spreads, &space));
    return ik_gp_model_finish(model);
}

ik_status ik_gp_fit(const ik_gp_options *options, const ik_tensor *x, const ik_tensor *y,
                    const ik_tensor *noise_variance, ik_gp_model **model) {
    if (!model)
        return IK_FAIL(IK_ERR_ARGUMENT, "model is NULL");
    ik_gp_model *built = *model = NULL;
    ik_pool scratch = {0};
    ik_group storage, *group = NULL;
    IK_TRY(ik_gp_open_group(options, &storage, &group));
    ik_status status = ik_gp_model_new(&built);
    if (status == IK_OK)
        status = fit(&scratch, built, group, options, x, y, noise_variance);
    return ik_gp_model_deliver(built, ik_pool_release(&scratch, ik_group_finish(group, status)),
                               model);
}
