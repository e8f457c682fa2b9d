/* What a model tells of itself. */
#include "gp/model/model.h"

/* With fewer rows than this for each fitted hyperparameter, the fit has learnt part of their noise.
 */
enum { ROWS_PER_HYPERPARAMETER = 20 };

static bool has_converged(const ik_gp_model *model) {
    return !model->warned[IK_GP_SOLVE_FELL_SHORT] && !model->warned[IK_GP_OPTIMIZER_STOPPED] &&
           !model->warned[IK_GP_MISSED_MODE];
}

static ik_gp_summary describe_one(const ik_gp_model *model) {
    return (ik_gp_summary){
        .rows = model->data.rows,
        .inputs = model->data.dims,
        .input_names = model->input_names,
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
        .converged = has_converged(model),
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
        .exponent = model->how.transform ? model->how.exponent : 1,
        .freedom = model->how.freedom,
    };
}

/* Where rows cannot be left out one at a time, `leave_one_out_flatters` points to refitted folds.
 */
static ik_gp_summary describe_outputs(const ik_gp_model *model) {
    const ik_gp_outputs *outputs = &model->outputs;
    ik_gp_summary found = describe_one(outputs->parts[0]);
    found.rows = model->data.rows;
    for (int64_t j = 0; j < outputs->part_count; j++) {
        ik_gp_summary part = describe_one(outputs->parts[j]);
        found.converged &= part.converged;
        found.leave_one_out_flatters |= part.leave_one_out_flatters || part.rows != found.rows;
    }
    if (outputs->kind != IK_GP_CORRELATED)
        return found;
    found.inputs -= outputs->count;
    found.hyperparameters = model->hyperparameters;
    found.hyperparameter_count--;
    found.leave_one_out_flatters = 1;
    found.exponent = !model->how.transform;
    found.output_covariance = outputs->shown_covariance;
    found.output_noise = outputs->shown_noise;
    return found;
}

ik_status ik_gp_describe(const ik_gp_model *model, ik_gp_summary *summary) {
    if (!model)
        return IK_FAIL(IK_ERR_ARGUMENT, "model is NULL");
    ik_gp_summary found = model->outputs.part_count ? describe_outputs(model) : describe_one(model);
    found.target_name = model->target_name;
    found.warnings = model->warning_texts;
    found.warning_count = model->warning_count;
    found.likelihood = ik_gp_family_name(model->how.family);
    found.transform = ik_gp_transform_name(model->how.transform);
    found.outputs = ik_gp_output_kind_name(model->outputs.kind);
    found.output_names = model->outputs.names;
    found.output_count = model->outputs.count;
    found.part_count = model->outputs.kind == IK_GP_CORRELATED ? 0 : model->outputs.part_count;
    return ik_write_sized("summary", summary, &found, sizeof found);
}

ik_gp_model *ik_gp_part(ik_gp_model *model, int64_t index) {
    bool exists = model && model->outputs.kind != IK_GP_CORRELATED && index >= 0 &&
                  index < model->outputs.part_count;
    return exists ? model->outputs.parts[index] : NULL;
}

const ik_schema *ik_gp_schema(const ik_gp_model *model) {
    return model ? model->schema : NULL;
}
