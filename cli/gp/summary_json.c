#include "gp/summary.h"

#include <math.h>

static json_t *columns_json(const ik_schema *schema) {
    static const char *const kinds[] = {"number", "date", "time", "category"};
    json_t *columns = json_array();
    ik_column column = {.size = sizeof column};
    int failed = 0;
    for (int64_t i = 0; ik_schema_column(schema, i, &column) == IK_OK; i++) {
        json_t *values = column.categories ? json_array() : NULL;
        for (int64_t k = 0; column.categories && k < column.category_count; k++)
            failed |= json_array_append_new(values, json_string(column.categories[k]));
        failed |= json_array_append_new(
            columns, json_pack("{s:s, s:s, s:s*, s:o*}", "name", column.name, "kind",
                               kinds[column.kind], "unit", column.unit, "categories", values));
    }
    if (failed)
        json_decref(columns);
    return failed ? NULL : columns;
}

static json_t *texts_json(const char *const *texts, int64_t count) {
    json_t *list = json_array();
    int failed = 0;
    for (int64_t i = 0; i < count; i++)
        failed |= json_array_append_new(list, json_string(texts[i]));
    if (failed)
        json_decref(list);
    return failed ? NULL : list;
}

/* Nonzero if memory runs out. Likewise for the next. */
static int add_correlations(const ik_gp_summary *summary, json_t *result) {
    json_t *covariance = json_array(), *noise = json_array();
    int failed = 0;
    for (int64_t a = 0, t = summary->output_count; a < t; a++) {
        json_t *row = json_array();
        for (int64_t b = 0; b < t; b++)
            failed |= json_array_append_new(row, json_real(summary->output_covariance[a * t + b]));
        failed |= json_array_append_new(covariance, row) |
                  json_array_append_new(noise, json_real(summary->output_noise[a]));
    }
    return failed | json_object_set_new(result, "output_covariance", covariance) |
           json_object_set_new(result, "output_noise", noise);
}

static int add_observation(ik_gp_model *model, const ik_gp_summary *summary, json_t *result) {
    int failed = json_object_set_new(result, "likelihood", json_string(summary->likelihood));
    if (!is_word(summary->transform, "none"))
        failed |= json_object_set_new(result, "transform", json_string(summary->transform)) |
                  json_object_set_new(result, "exponent", json_real(summary->exponent));
    if (summary->freedom > 0)
        failed |= json_object_set_new(result, "degrees_of_freedom", json_real(summary->freedom));
    if (is_word(summary->likelihood, "poisson"))
        failed |= json_object_set_new(result, "overdispersion",
                                      json_real(expm1(fmin(summary->noise, 700))));
    if (log_transform_gain(model) > 0)
        failed |= json_object_set_new(result, "suggested_transform", json_string("log"));
    return summary->output_covariance ? failed | add_correlations(summary, result) : failed;
}

static json_t *fit_json(ik_gp_model *model) {
    const ik_gp_summary described = summary_of(model), *summary = &described;
    const ik_schema *schema = ik_gp_schema(model);
    json_t *inputs = texts_json(summary->input_names, summary->inputs), *lengthscale = json_array();
    json_t *warnings = texts_json(summary->warnings, summary->warning_count);
    json_t *by_name = json_object();
    int failed = 0;
    for (int64_t i = 0; i < summary->hyperparameter_count; i++)
        failed |= json_object_set_new(by_name, summary->hyperparameters[i].name,
                                      json_real(summary->hyperparameters[i].value));
    for (int64_t k = 0; k < summary->inputs; k++)
        failed |= json_array_append_new(lengthscale, json_real(summary->lengthscale[k]));
    json_t *result = json_pack(
        "{s:I, s:o, s:s, s:s, s:s, s:b, s:o, s:f, s:f, s:f, s:f, s:b, s:o}", "rows",
        (json_int_t)summary->rows, "inputs", inputs, "target", summary->target_name, "kernel",
        summary->kernel, "solver", summary->solver, "normalized", summary->normalized,
        "lengthscale", lengthscale, "outputscale", summary->outputscale, "noise", summary->noise,
        "log_marginal_likelihood", summary->log_marginal_likelihood, "stderr",
        summary->standard_error, "converged", summary->converged, "warnings", warnings);
    failed |= json_object_set_new(result, "hyperparameters", by_name);
    failed |= json_object_set_new(result, "columns", columns_json(schema));
    failed |= json_object_set_new(result, "approximate", json_boolean(summary->neighbors));
    if (summary->neighbors)
        failed |= json_object_set_new(result, "neighbors", json_integer(summary->neighbors));
    if (summary->noise_name)
        failed |= json_object_set_new(result, "noise_column", json_string(summary->noise_name));
    failed |= add_observation(model, summary, result);
    if (!failed)
        return result;
    json_decref(result);
    return NULL;
}

json_t *summary_json(ik_gp_model *model) {
    static const char *const own_keys[] = {"lengthscale",
                                           "outputscale",
                                           "noise",
                                           "hyperparameters",
                                           "log_marginal_likelihood",
                                           "stderr",
                                           "exponent",
                                           "degrees_of_freedom",
                                           "overdispersion"};
    ik_gp_summary summary = summary_of(model);
    json_t *result = fit_json(model);
    if (!summary.outputs)
        return result;
    bool classes = is_word(summary.outputs, "classes");
    int failed = json_object_set_new(result, classes ? "classes" : "targets",
                                     texts_json(summary.output_names, summary.output_count));
    if (!classes)
        failed |= json_object_del(result, "target") |
                  json_object_set_new(result, "outputs", json_string(summary.outputs));
    if (summary.part_count > 1) {
        json_t *parts = json_array();
        for (int64_t j = 0; j < summary.part_count; j++)
            failed |= json_array_append_new(parts, fit_json(ik_gp_part(model, j)));
        failed |= json_object_set_new(result, "parts", parts);
        for (size_t i = 0; i < sizeof own_keys / sizeof *own_keys; i++)
            json_object_del(result, own_keys[i]);
    }
    if (failed)
        json_decref(result);
    return failed ? NULL : result;
}
