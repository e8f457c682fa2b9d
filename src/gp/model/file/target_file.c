#include "gp/model/file/target_file.h"

#include "table/schema/schema.h"

#include <string.h>

static ik_status malformed(const char *what) {
    return IK_FAIL(IK_ERR_VALUE, "its %s malformed", what);
}

int ik_gp_observation_to_json(const ik_gp_observation *how, json_t *description) {
    if (ik_gp_is_plain(how))
        return 0;
    return json_object_set_new(
        description, "observation",
        json_pack("{s:s, s:s, s:f, s:f, s:f, s:f, s:f, s:f}", "likelihood",
                  ik_gp_family_name(how->family), "transform", ik_gp_transform_name(how->transform),
                  "exponent", how->exponent, "unit", how->unit, "freedom", how->freedom, "stretch",
                  how->stretch, "excess", how->excess, "widest", how->widest));
}

ik_status ik_gp_observation_from_json(json_t *description, ik_gp_observation *how) {
    json_t *stored = json_object_get(description, "observation");
    const char *likelihood = NULL, *transform = NULL;
    if (stored &&
        json_unpack(stored, "{s:s, s:s}", "likelihood", &likelihood, "transform", &transform) != 0)
        return malformed("observation is");
    IK_TRY(ik_gp_parse_observation(likelihood, transform, how));
    bool sound =
        !stored || json_unpack(stored, "{s:F, s:F, s:F, s:F, s:F, s:F}", "exponent", &how->exponent,
                               "unit", &how->unit, "freedom", &how->freedom, "stretch",
                               &how->stretch, "excess", &how->excess, "widest", &how->widest) == 0;
    double most_exponent = how->transform == IK_GP_BOX_COX ? IK_GP_LARGEST_EXPONENT : 0;
    return sound && how->stretch >= 0 && how->excess >= 0 && how->unit > 0 && how->exponent >= 0 &&
                   how->exponent <= most_exponent
               ? IK_OK
               : malformed("observation is");
}

json_t *ik_gp_outputs_to_json(const ik_gp_model *model) {
    json_t *names = json_array();
    int failed = 0;
    for (int64_t j = 0; j < model->outputs.count; j++)
        failed |= json_array_append_new(names, json_string(model->outputs.names[j]));
    json_t *description =
        json_pack("{s:I, s:s, s:s, s:o, s:[]}", "rows", (json_int_t)model->data.rows, "target",
                  model->target_name, "outputs", ik_gp_output_kind_name(model->outputs.kind),
                  "names", names, "parts");
    if (!failed && ik_gp_observation_to_json(&model->how, description) == 0)
        return description;
    json_decref(description);
    return NULL;
}

ik_status ik_gp_outputs_from_json(json_t *description, ik_gp_model *model) {
    const char *target = NULL, *word = NULL, *names[IK_GP_MAX_OUTPUTS] = {0};
    json_t *stored = NULL;
    json_int_t rows = 0;
    if (json_unpack(description, "{s:I, s:s, s:s, s:o}", "rows", &rows, "target", &target,
                    "outputs", &word, "names", &stored) != 0 ||
        rows < 1 || rows > IK_GP_MAX_ROWS || json_array_size(stored) > IK_GP_MAX_OUTPUTS)
        return malformed("outputs are");
    ik_gp_output_kind kind = IK_GP_SEPARATE;
    while (strcmp(word, ik_gp_output_kind_name(kind)) != 0)
        if (++kind == IK_GP_OUTPUT_KINDS)
            return malformed("outputs are");
    for (size_t j = 0; j < json_array_size(stored); j++)
        names[j] = json_string_value(json_array_get(stored, j));
    model->data.rows = rows;
    IK_TRY(ik_gp_observation_from_json(description, &model->how));
    IK_TRY(ik_gp_model_keep_name(model, target, &model->target_name));
    return ik_gp_model_combine(model, kind, (int64_t)json_array_size(stored), names, "");
}

void ik_gp_list_output_arrays(ik_gp_outputs *outputs, ik_stored_array *arrays) {
    int64_t t = outputs->count;
    const ik_stored_array all[IK_GP_OUTPUT_ARRAYS] = {
        {"output_mean", &outputs->mean, t, 0},
        {"output_scale", &outputs->scale, t, 0},
        {"output_noise", &outputs->noise_factor, t, 0},
        {"loadings", &outputs->loadings, t, t}};
    memcpy(arrays, all, sizeof all);
}

static bool is_positive(const double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!(values[i] > 0))
            return false;
    return true;
}

static bool is_sound_correlation(const ik_gp_model *model) {
    const ik_gp_outputs *outputs = &model->outputs;
    const ik_gp_model *part = outputs->parts[0];
    int64_t t = outputs->count, own = part->schema->count - t;
    return own > 0 && part->schema->entries[own].column.first_input == part->data.dims - t &&
           ik_gp_is_plain(&part->how) && part->data.noise_factor && !part->data.known_noise &&
           model->how.family == IK_GP_GAUSSIAN && is_positive(outputs->scale, t) &&
           is_positive(outputs->noise_factor, t);
}

static ik_status check_parts(const ik_gp_model *model) {
    const ik_gp_outputs *outputs = &model->outputs;
    if (outputs->kind == IK_GP_CORRELATED)
        return is_sound_correlation(model) ? IK_OK : malformed("correlated outputs are");
    bool sound = (outputs->kind == IK_GP_CLASSES) == (model->how.family == IK_GP_BERNOULLI);
    for (int64_t j = 0; j < outputs->part_count; j++) {
        const ik_gp_model *part = outputs->parts[j];
        sound &= part->how.family == model->how.family &&
                 part->how.transform == model->how.transform &&
                 part->data.dims == outputs->parts[0]->data.dims;
    }
    return sound ? IK_OK : malformed("parts are");
}

ik_status ik_gp_check_targets_stored(const ik_gp_model *model) {
    const ik_gp_data *data = &model->data;
    ik_gp_family family = model->how.family;
    if (model->outputs.count)
        return check_parts(model);
    bool uneven = family == IK_GP_STUDENT_T || family == IK_GP_HETEROSCEDASTIC;
    bool sound =
        !data->observed == ik_gp_is_plain(&model->how) &&
        (data->noise_factor ? is_positive(data->noise_factor, data->rows) : !uneven) &&
        (!ik_gp_needs_laplace(family) || data->known_noise) &&
        (family == IK_GP_HETEROSCEDASTIC) == (model->noise_model != NULL) &&
        (family != IK_GP_STUDENT_T || (model->how.freedom > 2 && model->how.freedom < 1e6));
    if (!sound)
        return malformed("likelihood is");
    return data->observed
               ? ik_gp_check_targets(&model->how, model->target_name, data->observed, data->rows, 1)
               : IK_OK;
}
