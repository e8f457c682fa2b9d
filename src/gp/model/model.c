#include "gp/model/model.h"

#include "table/schema/schema.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

/* With fewer rows than this for each fitted hyperparameter, the fit has learnt part of their noise.
 */
enum { ROWS_PER_HYPERPARAMETER = 20 };

static const char *const warning_texts[IK_GP_WARNINGS] = {
    [IK_GP_SOLVE_FELL_SHORT] = "conjugate gradients did not converge, so the results are inexact: "
                               "use the cholesky solver, more noise or a larger tol",
    [IK_GP_OPTIMIZER_STOPPED] = "the optimiser did not converge within its limit of evaluations",
    [IK_GP_NOISE_AT_FLOOR] = "the noise stopped at its floor, 1e-6 of the target's variance: rows "
                             "repeat or the target has no noise, and intervals may be too narrow",
};

ik_status ik_gp_model_new(ik_gp_model **model) {
    ik_pool pool = {0};
    ik_gp_model *fresh;
    IK_TRY(ik_pool_allocate(&pool, IK_HOST, 1, sizeof *fresh, &fresh));
    *fresh = (ik_gp_model){.pool = pool, .lock = PTHREAD_MUTEX_INITIALIZER};
    *model = fresh;
    return IK_OK;
}

void ik_gp_free(ik_gp_model *model) {
    if (!model)
        return;
    ik_gp_system_close(&model->system, IK_OK);
    ik_gp_system_close(&model->linear, IK_OK);
    ik_gp_device_set_close(&model->device_set, IK_OK);
    ik_pool_release(&model->summaries.pool, IK_OK);
    ik_schema_free(model->schema);
    ik_pool pool = model->pool; /* which holds the model itself */
    ik_pool_release(&pool, IK_OK);
}

ik_status ik_gp_model_deliver(ik_gp_model *built, ik_status status, ik_gp_model **model) {
    if (status != IK_OK)
        ik_gp_free(built);
    *model = status == IK_OK ? built : NULL;
    return status;
}

static bool is_utf8(const char *text) {
    json_t *checked = json_string(text);
    bool valid = checked != NULL;
    json_decref(checked);
    return valid;
}

ik_status ik_gp_model_keep_name(ik_gp_model *model, const char *name, const char **kept) {
    size_t length = name ? strlen(name) : 0;
    if (!name || length > IK_GP_LONGEST_NAME || !is_utf8(name))
        return IK_FAIL(IK_ERR_VALUE, "a column's name must be UTF-8 text of at most %d bytes",
                       IK_GP_LONGEST_NAME);
    char *copy;
    IK_TRY(IK_NEW(&model->pool, copy, (int64_t)length + 1));
    *kept = memcpy(copy, name, length + 1);
    return IK_OK;
}

ik_status ik_gp_model_warn(ik_gp_model *model, const char *text) {
    if (!text)
        return IK_FAIL(IK_ERR_VALUE, "a warning must be text");
    if (model->further_count == model->further_capacity) {
        const char **larger;
        int64_t capacity = 2 * model->further_capacity + 4;
        IK_TRY(ik_pool_allocate(&model->pool, IK_HOST, capacity, sizeof(char *), &larger));
        for (int64_t i = 0; i < model->further_count; i++)
            larger[i] = model->further_warnings[i];
        model->further_warnings = larger;
        model->further_capacity = capacity;
    }
    char *copy;
    size_t bytes = strlen(text) + 1;
    IK_TRY(IK_NEW(&model->pool, copy, (int64_t)bytes));
    model->further_warnings[model->further_count++] = memcpy(copy, text, bytes);
    /* A name that was cut inside a character must not keep the model from being saved. */
    if (!is_utf8(copy))
        for (; *copy; copy++)
            *copy = *copy & 0x80 ? '?' : *copy;
    return IK_OK;
}

static ik_status list_warnings(ik_gp_model *model) {
    IK_TRY(ik_pool_allocate(&model->pool, IK_HOST, IK_GP_WARNINGS + model->further_count,
                            sizeof(char *), &model->warning_texts));
    for (int warning = 0; warning < IK_GP_WARNINGS; warning++)
        if (model->warned[warning])
            model->warning_texts[model->warning_count++] = warning_texts[warning];
    for (int64_t i = 0; i < model->further_count; i++)
        model->warning_texts[model->warning_count++] = model->further_warnings[i];
    return IK_OK;
}

/* A category's inputs go together: the kernel uses all of them if it uses one. */
static ik_status survey_columns(ik_gp_model *model) {
    const ik_gp_data *data = &model->data;
    const ik_gp_expression *expression = model->hyper.expression;
    IK_TRY(IK_NEW(&model->pool, model->input_used, data->dims));
    IK_TRY(IK_NEW(&model->pool, model->category_seen, data->dims));
    memset(model->input_used, 0, (size_t)data->dims * sizeof *model->input_used);
    for (int axis = 0; axis < expression->axis_count; axis++)
        model->input_used[ik_gp_axes(expression, 0)[axis].column] = 1;
    for (int64_t i = 0; i < model->schema->count; i++) {
        const ik_column *column = &model->schema->entries[i].column;
        int64_t first = column->first_input, end = first + column->input_count;
        int32_t used = 0;
        for (int64_t k = first; k < end; k++)
            used |= model->input_used[k];
        for (int64_t k = first; k < end; k++) {
            bool seen = false;
            for (int64_t row = 0; column->categories && !seen && row < data->rows; row++)
                seen = data->x[row * data->dims + k] != ik_gp_scaled_input(model, k, 0);
            model->category_seen[k] = seen;
            model->input_used[k] = used;
            model->used_count += used;
        }
    }
    return IK_OK;
}

static ik_status summarize_kernel(ik_gp_model *model) {
    const double unused_lengthscale = 1e5;
    const ik_gp_hyper *hyper = &model->hyper;
    IK_TRY(IK_NEW(&model->pool, model->shown_lengthscale, model->data.dims));
    for (int64_t k = 0; k < model->data.dims; k++)
        model->shown_lengthscale[k] =
            isinf(hyper->lengthscale[k]) ? unused_lengthscale : hyper->lengthscale[k];
    for (int t = 0; t < hyper->expression->term_count; t++)
        model->total_outputscale += hyper->expression->outputscales[t];
    return IK_OK;
}

ik_status ik_gp_model_finish(ik_gp_model *model) {
    ik_gp_device_set *device_set = &model->device_set;
    ik_gp_problem *problem = &model->problem;
    ik_gp_device_set_begin(device_set, NULL);
    ik_gp_device_set_trim(device_set);
    ik_gp_work_alone(device_set, true);
    ik_gp_inputs inputs = ik_gp_inputs_of(model);
    IK_TRY(ik_gp_list_hyper(&model->pool, &model->hyper, &inputs, &model->hyperparameters));
    if (!model->schema)
        IK_TRY(ik_schema_of_numbers(model->input_names, model->data.dims, &model->schema));
    IK_TRY(survey_columns(model));
    IK_TRY(summarize_kernel(model));
    IK_TRY(IK_NEW(&model->pool, model->devices, device_set->count));
    for (int i = 0; i < device_set->count; i++)
        model->devices[i] = device_set->workers[i].queue.device;
    IK_TRY(list_warnings(model));
    for (int64_t i = 0; model->data.known_noise && i < model->data.rows; i++)
        model->mean_known_noise += model->data.known_noise[i] / (double)model->data.rows;

    /* A fixed shuffle, so that a fitted model and its loaded copy predict the same bits. */
    *problem = (ik_gp_problem){device_set, .solver = model->solver_asked, .tol = model->tol,
                               .neighbours = model->neighbours};
    IK_TRY(ik_gp_problem_load(&model->pool, &model->data, problem));
    IK_TRY(IK_NEW(&model->pool, model->shuffled_alpha, model->data.rows));
    for (int64_t i = 0; i < model->data.rows; i++)
        model->shuffled_alpha[i] = model->alpha[problem->original_row[i]];
    return IK_OK;
}

ik_status ik_gp_describe(const ik_gp_model *model, ik_gp_summary *summary) {
    if (!model)
        return IK_FAIL(IK_ERR_ARGUMENT, "model is NULL");
    ik_gp_summary found = {
        .rows = model->data.rows,
        .inputs = model->data.dims,
        .input_names = model->input_names,
        .target_name = model->target_name,
        .kernel = model->kernel_text,
        .solver = ik_gp_solver_name(model->solver_used),
        .lengthscale = model->shown_lengthscale,
        .outputscale = model->total_outputscale,
        .noise = model->hyper.noise,
        .input_scale = model->input_scale,
        .target_scale = model->target_scale,
        .log_marginal_likelihood = model->log_marginal_likelihood,
        .standard_error = model->standard_error,
        .tol = model->tol,
        .normalized = model->normalized,
        .converged =
            !model->warned[IK_GP_SOLVE_FELL_SHORT] && !model->warned[IK_GP_OPTIMIZER_STOPPED],
        .warnings = model->warning_texts,
        .warning_count = model->warning_count,
        .devices = model->devices,
        .device_count = model->device_set.count,
        .hyperparameters = model->hyperparameters,
        .hyperparameter_count = model->hyper.count,
        .is_expression = !ik_gp_is_bare_name(&model->hyper.kernel),
        .noise_name = model->noise_name,
        .mean_known_noise = model->mean_known_noise * model->target_scale * model->target_scale,
        .fitted_count = model->fitted_count,
        .leave_one_out_flatters = model->fitted_count * ROWS_PER_HYPERPARAMETER > model->data.rows,
        .input_used = model->input_used,
        .neighbors = model->solver_used == IK_GP_VECCHIA ? model->neighbours : 0,
    };
    return ik_write_sized("summary", summary, &found, sizeof found);
}

const ik_schema *ik_gp_schema(const ik_gp_model *model) {
    return model ? model->schema : NULL;
}
