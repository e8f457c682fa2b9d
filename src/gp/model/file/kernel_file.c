#include "gp/model/file/kernel_file.h"

#include <string.h>

ik_stored_array ik_gp_kernel_array(const ik_gp_hyper *hyper, double **values) {
    bool bare = ik_gp_is_bare_name(&hyper->kernel); /* its outputscale is in the JSON */
    return (ik_stored_array){bare ? "kernel.0.0.lengthscale" : "kernel.parameters", values,
                             hyper->expression->parameter_count - bare, 0};
}

/* Gives NULL, which Jansson passes on, once anything has failed. */
static json_t *append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *ik_gp_kernel_to_json(const ik_gp_model *model) {
    const ik_gp_kernel *kernel = &model->hyper.kernel;
    const ik_gp_expression *expression = kernel->expression;
    if (ik_gp_is_bare_name(kernel))
        return json_pack("[{s:f, s:[{s:s}]}]", "outputscale", expression->outputscales[0],
                         "factors", "kind", ik_gp_kind_name(expression->factors->kind));
    json_t *factors = json_array(), *terms = json_array();
    for (int f = 0; f < expression->factor_count; f++) {
        json_t *columns = json_array();
        for (int k = 0; k < expression->factors[f].axes; k++)
            columns = append(columns, json_integer(ik_gp_axes(expression, f)[k].column));
        factors = append(factors, json_pack("{s:s, s:o}", "kind",
                                            ik_gp_kind_name(expression->factors[f].kind), "columns",
                                            columns));
    }
    for (int t = 0; t < expression->term_count; t++) {
        json_t *members = json_array();
        for (int f = 0; f < expression->factor_count; f++)
            if (expression->terms[t] >> f & 1)
                members = append(members, json_integer(f));
        terms = append(terms, members);
    }
    return json_pack("{s:o, s:o}", "factors", factors, "terms", terms);
}

static ik_status malformed(void) {
    return IK_FAIL(IK_ERR_VALUE, "its kernel is malformed");
}

static bool has_items(const json_t *array, size_t fewest, size_t most) {
    return json_is_array(array) && json_array_size(array) >= fewest &&
           json_array_size(array) <= most;
}

static ik_status read_index(const json_t *array, size_t place, int64_t count, int64_t *index) {
    const json_t *item = json_array_get(array, place);
    *index = json_integer_value(item);
    return json_is_integer(item) && *index >= 0 && *index < count ? IK_OK : malformed();
}

static ik_status read_factor(ik_gp_model *model, json_t *stored, ik_gp_written_factor *factor) {
    const char *kind = NULL;
    json_t *columns = NULL;
    if (json_unpack(stored, "{s:s, s:o}", "kind", &kind, "columns", &columns) != 0 ||
        !has_items(columns, 1, (size_t)model->data.dims))
        return malformed();
    while (factor->kind < IK_GP_KINDS && strcmp(kind, ik_gp_kind_name(factor->kind)) != 0)
        factor->kind++;
    factor->column_count = (int64_t)json_array_size(columns);
    IK_TRY(IK_NEW(&model->pool, factor->columns, factor->column_count));
    for (size_t k = 0; k < json_array_size(columns); k++)
        IK_TRY(read_index(columns, k, model->data.dims, &factor->columns[k]));
    return factor->kind < IK_GP_KINDS ? IK_OK : malformed();
}

static ik_status read_expression(ik_gp_model *model, json_t *kernel, ik_gp_formula *formula) {
    json_t *factors = NULL, *terms = NULL;
    if (json_unpack(kernel, "{s:o, s:o}", "factors", &factors, "terms", &terms) != 0 ||
        !has_items(factors, 1, IK_GP_MAX_FACTORS) || !has_items(terms, 1, IK_GP_MAX_TERMS))
        return malformed();
    formula->factor_count = (int)json_array_size(factors);
    formula->terms.count = (int)json_array_size(terms);
    for (size_t f = 0; f < json_array_size(factors); f++)
        IK_TRY(read_factor(model, json_array_get(factors, f), &formula->factors[f]));
    for (size_t t = 0; t < json_array_size(terms); t++) {
        const json_t *members = json_array_get(terms, t);
        if (!has_items(members, 0, IK_GP_MAX_FACTORS))
            return malformed();
        for (size_t i = 0; i < json_array_size(members); i++) {
            int64_t member = 0;
            IK_TRY(read_index(members, i, formula->factor_count, &member));
            formula->terms.members[t] |= 1U << member;
        }
    }
    return IK_OK;
}

ik_status ik_gp_kernel_from_json(ik_gp_model *model, json_t *kernel, const char *text,
                                 double noise) {
    ik_gp_formula formula = {0};
    double outputscale = 1;
    const char *kind = NULL;
    if (json_unpack(kernel, "[{s:F, s:[{s:s}!]}!]", "outputscale", &outputscale, "factors", "kind",
                    &kind) == 0) {
        formula = (ik_gp_formula){.factor_count = 1, .terms = {.count = 1, .members = {1}}};
        IK_TRY(ik_gp_parse_kind(kind, &formula.factors->kind));
    } else {
        IK_TRY(read_expression(model, kernel, &formula));
    }
    /* Versions 1 and 2 have the text of an expression alone, and inside it. */
    if (!text)
        text = json_is_object(kernel) ? json_string_value(json_object_get(kernel, "text")) : kind;
    IK_TRY(text ? ik_gp_model_keep_name(model, text, &model->kernel_text) : malformed());
    ik_gp_options stored = {sizeof stored, .outputscale = &outputscale, .noise = &noise};
    return ik_gp_hyper_build(&model->pool, &formula, &stored,
                             &(ik_gp_inputs){.count = model->data.dims}, &model->hyper);
}
