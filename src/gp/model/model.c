#include "gp/model/model.h"

#include "table/schema/schema.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const char *const warning_texts[IK_GP_WARNINGS] = {
    [IK_GP_SOLVE_FELL_SHORT] = "conjugate gradients did not converge, so the results are inexact: "
                               "use the cholesky solver, more noise or a larger tol",
    [IK_GP_OPTIMIZER_STOPPED] = "the optimiser did not converge within its limit of evaluations",
    [IK_GP_NOISE_AT_FLOOR] = "the noise stopped at its floor, 1e-6 of the target's variance: rows "
                             "repeat or the target has no noise, and intervals may be too narrow",
    [IK_GP_MISSED_MODE] = "Laplace's iteration did not converge, so the results are inexact: lower "
                          "the outputscale, or use the cholesky solver",
};

ik_status ik_gp_model_new(ik_gp_model **model) {
    ik_pool pool = {0};
    ik_gp_model *fresh;
    IK_TRY(ik_pool_allocate(&pool, IK_HOST, 1, sizeof *fresh, &fresh));
    *fresh = (ik_gp_model){.pool = pool, .lock = PTHREAD_MUTEX_INITIALIZER};
    *model = fresh;
    return IK_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): a part has no parts. */
void ik_gp_free(ik_gp_model *model) {
    if (!model)
        return;
    for (int64_t i = 0; i < model->outputs.part_count; i++)
        ik_gp_free(model->outputs.parts[i]);
    ik_gp_free(model->noise_model);
    ik_gp_system_close(&model->system, IK_OK);
    ik_gp_system_close(&model->linear, IK_OK);
    ik_gp_device_set_close(&model->device_set, IK_OK);
    ik_pool_release(&model->summaries.pool, IK_OK);
    ik_pool_release(&model->updated, IK_OK);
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

const char *ik_gp_output_kind_name(ik_gp_output_kind kind) {
    static const char *const names[] = {NULL, "separate", "correlated", "classes"};
    return names[kind];
}

ik_status ik_gp_model_combine(ik_gp_model *model, ik_gp_output_kind kind, int64_t count,
                              const char *const *names, const char *prefix) {
    ik_gp_outputs *outputs = &model->outputs;
    int64_t most = kind == IK_GP_CORRELATED ? IK_GP_MAX_CORRELATED : IK_GP_MAX_OUTPUTS;
    if (count > most || count < (kind == IK_GP_CLASSES ? 2 : 1))
        return IK_FAIL(IK_ERR_SHAPE, "there are %" PRId64 " %s%s, and the limit is %" PRId64, count,
                       ik_gp_output_kind_name(kind), kind == IK_GP_CLASSES ? "" : " outputs", most);
    bool one_part = kind == IK_GP_CORRELATED || (kind == IK_GP_CLASSES && count == 2);
    *outputs = (ik_gp_outputs){kind, count, .part_count = one_part ? 1 : count};
    IK_TRY(ik_pool_allocate(&model->pool, IK_HOST, count, sizeof(char *), &outputs->names));
    for (int64_t j = 0; j < count; j++) {
        char made[32];
        snprintf(made, sizeof made, "%s%" PRId64, prefix, j);
        IK_TRY(ik_gp_model_keep_name(model, names ? names[j] : made, &outputs->names[j]));
    }
    return IK_OK;
}

enum { NAMED_WARNING_BYTES = 768 };

/* As many as it may ever have, so that listing them cannot fail. */
static ik_status make_room_for_warnings(ik_gp_model *model) {
    int64_t count = IK_GP_WARNINGS + model->further_count;
    for (int64_t j = 0; j < model->outputs.part_count; j++)
        count += IK_GP_WARNINGS + model->outputs.parts[j]->further_count;
    if (model->outputs.part_count > 1)
        IK_TRY(IK_NEW(&model->pool, model->named_warnings, count * NAMED_WARNING_BYTES));
    return ik_pool_allocate(&model->pool, IK_HOST, count, sizeof(char *), &model->warning_texts);
}

/* The text is cut between characters. */
static const char *name_warning(char *room, const char *name, const char *warning) {
    int length = (int)strnlen(name, NAMED_WARNING_BYTES / 4);
    while ((name[length] & 0xc0) == 0x80)
        length--;
    snprintf(room, NAMED_WARNING_BYTES, "for '%.*s', %s", length, name, warning);
    return is_utf8(room) ? room : warning;
}

void ik_gp_list_warnings(ik_gp_model *model) {
    const ik_gp_outputs *outputs = &model->outputs;
    int64_t count = 0;
    for (int warning = 0; warning < IK_GP_WARNINGS; warning++)
        if (model->warned[warning])
            model->warning_texts[count++] = warning_texts[warning];
    for (int64_t i = 0; i < model->further_count; i++)
        model->warning_texts[count++] = model->further_warnings[i];
    for (int64_t j = 0; j < outputs->part_count; j++)
        for (int64_t i = 0; i < outputs->parts[j]->warning_count; i++, count++) {
            const char *own = outputs->parts[j]->warning_texts[i];
            model->warning_texts[count] =
                model->named_warnings
                    ? name_warning(model->named_warnings + count * NAMED_WARNING_BYTES,
                                   outputs->names[j], own)
                    : own;
        }
    model->warning_count = count;
}

void ik_gp_survey_rows(ik_gp_model *model) {
    const ik_gp_data *data = &model->data;
    for (int64_t i = 0; i < model->schema->count; i++) {
        const ik_column *column = &model->schema->entries[i].column;
        for (int64_t k = column->first_input; k < column->first_input + column->input_count; k++) {
            bool seen = false;
            for (int64_t row = 0; column->categories && !seen && row < data->rows; row++)
                seen = data->x[row * data->dims + k] != ik_gp_scaled_input(model, k, 0);
            model->category_seen[k] = seen;
        }
    }
    model->mean_known_noise = 0;
    for (int64_t i = 0; ik_gp_is_plain(&model->how) && data->known_noise && i < data->rows; i++)
        model->mean_known_noise += data->known_noise[i] / (double)data->rows;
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

/* The linear factor on the loadings, and its sigma_0, are not the user's. */
static ik_status summarize_correlated(ik_gp_model *model) {
    ik_gp_outputs *outputs = &model->outputs;
    const ik_gp_model *part = outputs->parts[0];
    int64_t t = outputs->count, count = part->hyper.count;
    int64_t sigma = count - 2 - part->hyper.expression->term_count;
    IK_TRY(IK_NEW(&model->pool, model->hyperparameters, count));
    for (int64_t i = 0; i < count - 1; i++)
        model->hyperparameters[i] = part->hyperparameters[i + (i >= sigma)];
    IK_TRY(IK_NEW(&model->pool, outputs->shown_covariance, t * t));
    IK_TRY(IK_NEW(&model->pool, outputs->shown_noise, t));
    for (int64_t a = 0; a < t; a++) {
        outputs->shown_noise[a] =
            part->hyper.noise * outputs->noise_factor[a] * outputs->scale[a] * outputs->scale[a];
        for (int64_t b = 0; b < t; b++) {
            double sum = 0;
            for (int64_t k = 0; k < t; k++)
                sum += outputs->loadings[a * t + k] * outputs->loadings[b * t + k];
            outputs->shown_covariance[a * t + b] =
                sum * part->total_outputscale * outputs->scale[a] * outputs->scale[b];
        }
    }
    return IK_OK;
}

static ik_status finish_outputs(ik_gp_model *model) {
    const ik_gp_model *first = model->outputs.parts[0];
    bool correlated = model->outputs.kind == IK_GP_CORRELATED;
    IK_TRY(ik_schema_new(&model->schema));
    for (int64_t i = 0; i < first->schema->count - (correlated ? model->outputs.count : 0); i++)
        IK_TRY(ik_schema_restore(model->schema, &first->schema->entries[i].column));
    if (correlated)
        IK_TRY(summarize_correlated(model));
    return IK_OK;
}

ik_status ik_gp_model_finish(ik_gp_model *model) {
    IK_TRY(make_room_for_warnings(model));
    ik_gp_list_warnings(model);
    if (model->outputs.part_count)
        return finish_outputs(model);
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
    ik_gp_survey_rows(model);
    *problem = ik_gp_problem_of(model);
    IK_TRY(ik_gp_problem_load(&model->pool, &model->data, problem));
    IK_TRY(IK_NEW(&model->pool, model->shuffled_alpha, model->data.rows));
    for (int64_t i = 0; i < model->data.rows; i++)
        model->shuffled_alpha[i] = model->alpha[problem->original_row[i]];
    return IK_OK;
}
