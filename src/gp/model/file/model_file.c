/* Saving and loading models; docs/model-file.md describes the format. */
#include "gp/model/file/kernel_file.h"
#include "gp/model/file/target_file.h"
#include "table/schema/schema.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A model of one plain target needs nothing that version 3 lacks. */
static const char format_name[] = "isokern.gp", plain_version[] = "3", newest_version[] = "4";

static const char *const warning_keys[IK_GP_WARNINGS] = {"solve_fell_short", "optimizer_stopped",
                                                         "noise_at_floor", "missed_mode"};

enum { REQUIRED_ARRAYS = 6, ARRAY_COUNT = 9, NAME_BYTES = 64 };

/* What goes before the names of a model's arrays, as in "part.1.noise_model.". */
typedef struct prefix {
    char text[NAME_BYTES];
} prefix;

static prefix joined(prefix outer, const char *name) {
    strncat(outer.text, name, sizeof outer.text - strlen(outer.text) - 1);
    return outer;
}

static prefix part_prefix(int64_t index) {
    prefix made;
    snprintf(made.text, sizeof made.text, "part.%" PRId64 ".", index);
    return made;
}

static void list_arrays(ik_gp_model *model, double **kernel_values,
                        ik_stored_array arrays[ARRAY_COUNT]) {
    int64_t n = model->data.rows, dims = model->data.dims;
    const ik_stored_array all[ARRAY_COUNT] = {
        {"x", &model->data.x, n, dims},
        {"y", &model->data.y, n, 0},
        {"alpha", &model->alpha, n, 0},
        {"input_mean", &model->input_mean, dims, 0},
        {"input_scale", &model->input_scale, dims, 0},
        ik_gp_kernel_array(&model->hyper, kernel_values),
        {"known_noise", &model->data.known_noise, n, 0},
        {"noise_factor", &model->data.noise_factor, n, 0},
        {"observed", &model->data.observed, n, 0},
    };
    memcpy(arrays, all, sizeof all);
}

/* ---- Saving ---- */

static json_t *describe(const ik_gp_model *model) {
    json_t *names = json_array(), *warnings = json_object(), *further = json_array();
    int failed = 0;
    for (int64_t k = 0; k < model->data.dims; k++)
        failed |= json_array_append_new(names, json_string(model->input_names[k]));
    for (int warning = 0; warning < IK_GP_WARNINGS; warning++)
        failed |= json_object_set_new(warnings, warning_keys[warning],
                                      json_boolean(model->warned[warning]));
    for (int64_t i = 0; i < model->further_count; i++)
        failed |= json_array_append_new(further, json_string(model->further_warnings[i]));
    json_t *description = json_pack(
        "{s:I, s:o, s:s, s:b, s:f, s:f, s:o, s:f, s:s, s:s, s:f, s:f, s:f, s:o}", "rows",
        (json_int_t)model->data.rows, "inputs", names, "target", model->target_name, "normalized",
        model->normalized, "target_mean", model->target_mean, "target_scale", model->target_scale,
        "kernel", ik_gp_kernel_to_json(model), "noise", model->hyper.noise, "solver_asked",
        ik_gp_solver_name(model->solver_asked), "solver", ik_gp_solver_name(model->solver_used),
        "tol", model->tol, "log_marginal_likelihood", model->log_marginal_likelihood,
        "standard_error", model->standard_error, "warnings", warnings);
    failed |= json_object_set_new(description, "kernel_text", json_string(model->kernel_text));
    failed |= json_object_set_new(description, "fitted_count", json_integer(model->fitted_count));
    failed |= json_object_set_new(description, "further_warnings", further);
    if (model->solver_used == IK_GP_VECCHIA)
        failed |= json_object_set_new(description, "neighbors", json_integer(model->neighbours));
    if (model->noise_name)
        failed |= json_object_set_new(description, "noise_column", json_string(model->noise_name));
    if (!ik_schema_is_plain(model->schema))
        failed |= json_object_set_new(description, "columns", ik_schema_to_json(model->schema));
    failed |= ik_gp_observation_to_json(&model->how, description);
    if (!failed)
        return description;
    json_decref(description);
    return NULL;
}

typedef struct array_list {
    ik_stored_array *arrays;
    prefix *names;
    size_t count;
} array_list;

/* Lists the arrays too. NULL if memory runs out.
 * NOLINTNEXTLINE(misc-no-recursion): a noise model has none of its own. */
static json_t *gather_one(ik_gp_model *model, prefix before, array_list *list) {
    list_arrays(model, &model->hyper.values, list->arrays + list->count);
    for (size_t end = list->count + ARRAY_COUNT; list->count < end; list->count++) {
        list->names[list->count] = joined(before, list->arrays[list->count].name);
        list->arrays[list->count].name = list->names[list->count].text;
    }
    json_t *description = describe(model);
    if (!model->noise_model ||
        json_object_set_new(description, "noise_model",
                            gather_one(model->noise_model, joined(before, "noise_model."), list)) ==
            0)
        return description;
    json_decref(description);
    return NULL;
}

static json_t *gather(ik_gp_model *model, array_list *list) {
    if (!model->outputs.count)
        return gather_one(model, (prefix){""}, list);
    ik_gp_list_output_arrays(&model->outputs, list->arrays);
    list->count = IK_GP_OUTPUT_ARRAYS;
    json_t *description = ik_gp_outputs_to_json(model);
    int failed = 0;
    for (int64_t j = 0; j < model->outputs.part_count; j++)
        failed |= json_array_append_new(json_object_get(description, "parts"),
                                        gather_one(model->outputs.parts[j], part_prefix(j), list));
    if (!failed)
        return description;
    json_decref(description);
    return NULL;
}

static ik_status serialize(ik_pool *pool, const ik_gp_model *model, ik_bytes *file) {
    if (!model)
        return IK_FAIL(IK_ERR_ARGUMENT, "model is NULL");
    array_list list = {0};
    int64_t most = (model->outputs.part_count + 1) * 2 * ARRAY_COUNT;
    IK_TRY(IK_NEW(pool, list.arrays, most));
    IK_TRY(IK_NEW(pool, list.names, most));
    bool plain = !model->outputs.count && ik_gp_is_plain(&model->how);
    json_t *description = gather((ik_gp_model *)model, &list), *metadata = NULL;
    size_t length = json_dumpb(description, NULL, 0, JSON_COMPACT);
    char *text = NULL;
    if (length && IK_NEW(pool, text, (int64_t)length) == IK_OK &&
        json_dumpb(description, text, length, JSON_COMPACT) == length)
        metadata = json_pack("{s:s, s:s, s:s%}", "format", format_name, "version",
                             plain ? plain_version : newest_version, "model", text, length);
    json_decref(description);
    ik_status status = ik_safetensors_write(pool, metadata, list.arrays, list.count, file);
    json_decref(metadata);
    return status;
}

ik_status ik_gp_save(const ik_gp_model *model, const char *path) {
    ik_pool pool = {0};
    ik_bytes file = {0};
    ik_status status = serialize(&pool, model, &file);
    return ik_pool_release(&pool, status == IK_OK ? ik_safetensors_save(path, file) : status);
}

ik_status ik_gp_save_memory(const ik_gp_model *model, void *buffer, size_t capacity,
                            size_t *bytes) {
    ik_pool pool = {0};
    ik_bytes file = {0};
    ik_status status = serialize(&pool, model, &file);
    if (bytes)
        *bytes = file.size;
    if (status == IK_OK && buffer && capacity < file.size)
        status = IK_FAIL(IK_ERR_ARGUMENT, "the buffer has %zu bytes, and the model needs %zu",
                         capacity, file.size);
    if (status == IK_OK && buffer)
        memcpy(buffer, file.data, file.size);
    return ik_pool_release(&pool, status);
}

/* ---- Loading. Messages finish the sentence "the file ...". ---- */

static ik_status damaged(const char *cause) {
    return IK_FAIL(IK_ERR_FILE, "is damaged: %s", cause);
}

/* A value that the API would refuse is, in a file, damage. */
static ik_status as_damage(ik_status status) {
    return status == IK_OK || status == IK_ERR_MEMORY ? status : damaged(ik_last_error());
}

static ik_status read_names(ik_gp_model *model, const json_t *names, const char *target) {
    IK_TRY(ik_pool_allocate(&model->pool, IK_HOST, model->data.dims, sizeof(char *),
                            &model->input_names));
    for (int64_t k = 0; k < model->data.dims; k++)
        IK_TRY(ik_gp_model_keep_name(model, json_string_value(json_array_get(names, (size_t)k)),
                                     &model->input_names[k]));
    return ik_gp_model_keep_name(model, target, &model->target_name);
}

static ik_status read_schema(ik_gp_model *model, const json_t *columns) {
    if (!columns)
        return IK_OK;
    IK_TRY(ik_schema_from_json(columns, &model->schema));
    if (ik_schema_inputs(model->schema) != model->data.dims)
        return IK_FAIL(IK_ERR_VALUE, "its columns do not add up to its inputs");
    return IK_OK;
}

/* Version 3's keys. An older file does not say what was fitted, so all of it counts. */
static ik_status read_additions(ik_gp_model *model, json_t *description) {
    json_int_t fitted = model->hyper.count;
    json_t *further = NULL;
    const char *noise_name = NULL;
    if (json_unpack(description, "{s?I, s?o, s?s}", "fitted_count", &fitted, "further_warnings",
                    &further, "noise_column", &noise_name) != 0 ||
        fitted < 0 || fitted > model->hyper.count || (further && !json_is_array(further)) ||
        (noise_name && !model->data.known_noise))
        return IK_FAIL(IK_ERR_VALUE, "its fitted_count, further_warnings or noise_column is wrong");
    model->fitted_count = fitted;
    for (size_t i = 0; i < json_array_size(further); i++)
        IK_TRY(ik_gp_model_warn(model, json_string_value(json_array_get(further, i))));
    return noise_name ? ik_gp_model_keep_name(model, noise_name, &model->noise_name) : IK_OK;
}

static ik_status check_values(ik_gp_model *model, const ik_gp_options *stored,
                              const char *solver_used) {
    ik_gp_options checked;
    IK_TRY(ik_gp_read_options(stored, &checked, &model->solver_asked));
    IK_TRY(ik_gp_parse_solver(solver_used, &model->solver_used));
    for (int64_t i = 0; i < model->hyper.count; i++)
        IK_TRY(ik_gp_check_value(model->hyper.parameters[i].role, model->hyper.values[i]));
    ik_gp_hyper_update(&model->hyper);
    model->tol = checked.tol;
    model->neighbours = checked.neighbors;
    if (ik_gp_is_linear(model->solver_used))
        IK_TRY(ik_gp_check_solver(&(ik_gp_problem){.data = model->data,
                                                   .solver = model->solver_used,
                                                   .neighbours = model->neighbours},
                                  &model->hyper.kernel));
    bool positive = model->target_scale > 0;
    for (int64_t k = 0; k < model->data.dims; k++)
        positive = positive && model->input_scale[k] > 0;
    for (int64_t i = 0; model->data.known_noise && i < model->data.rows; i++)
        positive = positive && model->data.known_noise[i] >= 0;
    return positive ? IK_OK : IK_FAIL(IK_ERR_VALUE, "a scale or a variance is not positive");
}

static ik_status read_model(ik_gp_model *model, const ik_safetensors *file, json_t *description,
                            prefix before) {
    json_t *names = NULL, *warnings = NULL, *kernel = NULL;
    json_int_t rows = 0;
    json_error_t error;
    const char *target = NULL, *solver_used = NULL;
    int normalized = 0;
    double noise = 0, *kernel_values = NULL;
    ik_gp_options stored = {.size = sizeof stored};
    if (json_unpack_ex(description, &error, 0,
                       "{s:I, s:o, s:s, s:b, s:F, s:F, s:o, s:F, s:s, s:s, s:F, "
                       "s:F, s:F, s:o, s?i}",
                       "rows", &rows, "inputs", &names, "target", &target, "normalized",
                       &normalized, "target_mean", &model->target_mean, "target_scale",
                       &model->target_scale, "kernel", &kernel, "noise", &noise, "solver_asked",
                       &stored.solver, "solver", &solver_used, "tol", &stored.tol,
                       "log_marginal_likelihood", &model->log_marginal_likelihood, "standard_error",
                       &model->standard_error, "warnings", &warnings, "neighbors",
                       &stored.neighbors) != 0)
        return damaged(description ? error.text : "its description is not JSON");
    model->normalized = normalized;
    model->data.rows = rows;
    model->data.dims = (int64_t)json_array_size(names);
    if (rows < 1 || rows > IK_GP_MAX_ROWS || model->data.dims < 1 ||
        model->data.dims > IK_GP_MAX_INPUTS)
        return damaged("its count of rows or inputs is out of range");
    for (int warning = 0; warning < IK_GP_WARNINGS; warning++)
        model->warned[warning] = json_is_true(json_object_get(warnings, warning_keys[warning]));
    IK_TRY(as_damage(read_names(model, names, target)));
    IK_TRY(as_damage(read_schema(model, json_object_get(description, "columns"))));

    ik_stored_array arrays[ARRAY_COUNT];
    const char *kernel_text = json_string_value(json_object_get(description, "kernel_text"));
    IK_TRY(as_damage(ik_gp_kernel_from_json(model, kernel, kernel_text, noise)));
    list_arrays(model, &kernel_values, arrays);
    for (int i = 0; i < ARRAY_COUNT; i++) {
        prefix name = joined(before, arrays[i].name);
        arrays[i].name = name.text;
        if (i < REQUIRED_ARRAYS || json_object_get(file->header, name.text))
            IK_TRY(ik_safetensors_read(&model->pool, file, arrays[i]));
    }
    for (int64_t i = 0; kernel_values && i < ik_gp_kernel_array(&model->hyper, NULL).rows; i++)
        model->hyper.values[i] = kernel_values[i];
    IK_TRY(as_damage(read_additions(model, description)));
    IK_TRY(as_damage(ik_gp_observation_from_json(description, &model->how)));
    return as_damage(check_values(model, &stored, solver_used));
}

static ik_status read_one(ik_gp_model *model, const ik_safetensors *file, json_t *description,
                          prefix before) {
    json_t *noise = json_object_get(description, "noise_model");
    IK_TRY(read_model(model, file, description, before));
    if (noise) {
        IK_TRY(ik_gp_model_new(&model->noise_model));
        IK_TRY(read_model(model->noise_model, file, noise, joined(before, "noise_model.")));
        if (!ik_gp_is_plain(&model->noise_model->how))
            return damaged("its noise model is malformed");
    }
    return as_damage(ik_gp_check_targets_stored(model));
}

static ik_status read_parts(ik_gp_model *model, const ik_safetensors *file, json_t *description) {
    ik_gp_outputs *outputs = &model->outputs;
    ik_stored_array arrays[IK_GP_OUTPUT_ARRAYS];
    IK_TRY(as_damage(ik_gp_outputs_from_json(description, model)));
    ik_gp_list_output_arrays(outputs, arrays);
    for (int i = 0; outputs->kind == IK_GP_CORRELATED && i < IK_GP_OUTPUT_ARRAYS; i++)
        IK_TRY(ik_safetensors_read(&model->pool, file, arrays[i]));
    for (int64_t j = 0; j < outputs->part_count; j++) {
        json_t *stored = json_array_get(json_object_get(description, "parts"), (size_t)j);
        IK_TRY(ik_gp_model_new(&outputs->parts[j]));
        ik_gp_model *part = outputs->parts[j];
        IK_TRY(read_one(part, file, stored, part_prefix(j)));
        if (!part->schema)
            IK_TRY(
                as_damage(ik_schema_of_numbers(part->input_names, part->data.dims, &part->schema)));
    }
    return as_damage(ik_gp_check_targets_stored(model));
}

static ik_status read_version(ik_gp_model *model, const ik_safetensors *file) {
    const char *format = NULL, *version = NULL, *text = NULL;
    if (json_unpack(file->metadata, "{s:s, s:s}", "format", &format, "version", &version) != 0 ||
        strcmp(format, format_name) != 0)
        return IK_FAIL(IK_ERR_FILE, "is not a Gaussian-process model");
    if (strlen(version) != 1 || *version < '1' || *version > *newest_version)
        return IK_FAIL(IK_ERR_FILE,
                       "has format version %.20s, and this isokern reads up to %s: upgrade it",
                       version, newest_version);
    text = json_string_value(json_object_get(file->metadata, "model"));
    json_t *description = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    ik_status status = json_object_get(description, "parts")
                           ? read_parts(model, file, description)
                           : read_one(model, file, description, (prefix){""});
    json_decref(description);
    return status;
}

/* From `path`, or from `bytes` if that is NULL. */
static ik_status parse(ik_gp_model *model, const char *path, ik_bytes bytes) {
    ik_pool pool = {0};
    ik_safetensors file = {0};
    ik_status status = path ? ik_safetensors_slurp(&pool, path, &bytes) : IK_OK;
    if (status == IK_OK)
        status = ik_safetensors_open(bytes, &file);
    if (status == IK_OK)
        status = read_version(model, &file);
    json_decref(file.header);
    if (status == IK_ERR_FILE && path)
        ik_set_error("the model file '%s' %s", path, ik_last_error());
    else if (status == IK_ERR_FILE)
        ik_set_error("the model file %s", ik_last_error());
    return ik_pool_release(&pool, status);
}

/* NOLINTNEXTLINE(misc-no-recursion): a part has no parts, and a noise model nothing within it. */
static ik_status make_ready(ik_gp_model *model, const ik_gp_options *options) {
    for (int64_t j = 0; j < model->outputs.part_count; j++)
        IK_TRY(make_ready(model->outputs.parts[j], options));
    if (model->noise_model)
        IK_TRY(make_ready(model->noise_model, options));
    if (!model->outputs.count)
        IK_TRY(ik_gp_open_devices(&model->device_set, options, IK_HOST,
                                  ik_gp_device_rows(model->solver_used, model->data.rows), NULL));
    return ik_gp_model_finish(model);
}

static ik_status build(ik_gp_model *model, const ik_gp_options *given, const char *path,
                       ik_bytes bytes) {
    ik_gp_options options = {0};
    IK_TRY(ik_read_sized("options", given, &options, sizeof options));
    IK_TRY(parse(model, path, bytes));
    return make_ready(model, &options);
}

static ik_status load(const ik_gp_options *options, const char *path, ik_bytes bytes,
                      ik_gp_model **model) {
    ik_gp_model *built = NULL;
    if (model)
        *model = NULL;
    if (!model || (!path && !bytes.data))
        return IK_FAIL(IK_ERR_ARGUMENT, "the model, path or buffer is NULL");
    IK_TRY(ik_gp_model_new(&built));
    return ik_gp_model_deliver(built, build(built, options, path, bytes), model);
}

ik_status ik_gp_load(const ik_gp_options *options, const char *path, ik_gp_model **model) {
    return load(options, path, (ik_bytes){0}, model);
}

ik_status ik_gp_load_memory(const ik_gp_options *options, const void *buffer, size_t bytes,
                            ik_gp_model **model) {
    return load(options, NULL, (ik_bytes){(char *)buffer, bytes}, model);
}
