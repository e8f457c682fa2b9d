/* gp.h. Tensors come by position, the fields of options and predictions by name, and the fields
 * that a call sets return as a dict. */
#include "binding.h"

/* clang-format off */
#define F(name) FIELD(ik_gp_options, name)
static const field option_fields[] = {
    LIST(ik_gp_options, devices, device_count), LIST(ik_gp_options, bounds, bound_count),
    LIST(ik_gp_options, lengthscale, lengthscale_count), F(stream), F(cancel), F(kernel), F(solver),
    F(tol), F(seed), F(outputscale), F(noise), F(mean), F(fixed), F(raw_units), F(target_name),
    F(schema), F(restarts), F(priors), F(checkpoint), F(resume), F(ranks), F(noise_name),
    F(neighbors), F(transform), F(likelihood), F(outputs), LIST(ik_gp_options, values, value_count),
    LIST(ik_gp_options, output_names, output_count), {0}};
#undef F
#define F(name) FIELD(ik_gp_suggestion, name)
static const field suggestion_fields[] = {
    F(maximize), F(seed), F(cancel), F(lower), F(upper), F(step), F(pending), {0}};
#undef F
#define F(name) FIELD(ik_gp_scores, name)
static const field score_fields[] = {F(rmse), F(nll), F(coverage95), F(accuracy), {0}};
#undef F
#define F(name) FIELD(ik_gp_likelihood, name)
static const field likelihood_fields[] = {
    F(solver), F(value), F(standard_error), F(residual), F(iterations), F(converged), {0}};
#undef F
#define F(name) FIELD(ik_gp_summary, name)
#define L(name, count) LIST(ik_gp_summary, name, count)
static const field summary_fields[] = {
    F(rows), F(inputs), F(kernel), F(solver), F(outputscale), F(noise), F(log_marginal_likelihood),
    F(standard_error), F(tol), F(normalized), F(converged), F(noise_name), F(mean_known_noise),
    F(fitted_count), F(leave_one_out_flatters), L(input_names, inputs), L(lengthscale, inputs),
    L(input_used, inputs), L(warnings, warning_count), L(devices, device_count),
    L(hyperparameters, hyperparameter_count), F(neighbors), F(target_name), F(likelihood),
    F(transform), F(exponent), F(freedom), F(outputs), L(output_names, output_count), F(part_count),
    {0}};
#undef F
#define F(name) FIELD(ik_gp_prediction, name)
static const field prediction_fields[] = {
    F(variance), F(include_noise), F(stream), F(cancel), F(mean), F(deviation), F(covariance),
    F(mean_gradient), F(deviation_gradient), F(samples), F(seed), F(noise_variance), F(unseen),
    F(lower), F(upper), F(level), F(actual), F(log_density), F(least_level), {0}};
/* clang-format on */

FUNCTION(gp_matmul, "sttttdtv") {
    if (!succeeded(ik_gp_kernel_matmul_workspace(T(1), T(2), T(3), &c->exec.workspace_bytes)))
        return NULL;
    return LAUNCH(c, ik_gp_kernel_matmul, c->at[0].s, T(1), T(2), T(3), T(4), c->at[5].d, T(6));
}

FUNCTION(gp_matmul_shared, "tttt") {
    READ_OPTIONS(ik_gp_options, option_fields);
    return none_if(WITHOUT_GIL(c, ik_gp_kernel_matmul_shared(&options, T(0), T(1), T(2), T(3))));
}

FUNCTION(gp_matmul_backward, "tttttt") {
    READ_OPTIONS(ik_gp_options, option_fields);
    return none_if(
        WITHOUT_GIL(c, ik_gp_kernel_matmul_backward(&options, T(0), T(1), T(2), T(3), T(4), T(5))));
}

FUNCTION(gp_likelihood, "ttmt") {
    READ_OPTIONS(ik_gp_options, option_fields);
    ik_gp_likelihood found = {sizeof found, .noise_variance = T(3)};
    bool ok =
        WITHOUT_GIL(c, ik_gp_log_marginal_likelihood(&options, T(0), T(1), &found, c->at[2].p));
    return ok ? fields_to_dict(likelihood_fields, &found) : NULL;
}

/* Gives a warning or None. */
FUNCTION(gp_default_device_problem, "l") {
    const char *problem;
    WITHOUT_GIL(c, (problem = ik_gp_default_device_for(c->at[0].l, NULL), IK_OK));
    return Py_BuildValue("s", problem);
}

/* The fit cannot take an exception, so one from a filter of warnings is only printed. */
static void warn_of_long_fit(void *user, const ik_gp_progress *progress) {
    (void)user;
    if (!progress->warning)
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    if (PyErr_WarnFormat(PyExc_UserWarning, 1,
                         "%s; solver=\"vecchia\" is approximate, and takes linear time",
                         progress->warning) != 0)
        PyErr_WriteUnraisable(NULL);
    PyGILState_Release(state);
}

FUNCTION(gp_fit, "ttt") {
    READ_OPTIONS(ik_gp_options, option_fields);
    options.progress = warn_of_long_fit;
    ik_gp_model *model;
    bool ok = WITHOUT_GIL(c, ik_gp_fit(&options, T(0), T(1), T(2), &model));
    return ok ? new_handle('M', model) : NULL;
}

/* From a path, or with None from an array of bytes. */
FUNCTION(gp_load, "st") {
    READ_OPTIONS(ik_gp_options, option_fields);
    ik_gp_model *model;
    bool ok = WITHOUT_GIL(c, T(1) ? ik_gp_load_memory(&options, T(1)->data, T(1)->shape[0], &model)
                                  : ik_gp_load(&options, c->at[0].s, &model));
    return ok ? new_handle('M', model) : NULL;
}

FUNCTION(gp_save, "Ms") {
    return none_if(WITHOUT_GIL(c, ik_gp_save(c->at[0].p, c->at[1].s)));
}

FUNCTION(gp_save_memory, "M") {
    size_t bytes;
    if (!WITHOUT_GIL(c, ik_gp_save_memory(c->at[0].p, NULL, 0, &bytes)))
        return NULL;
    PyObject *file = keep(c, PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes));
    char *buffer = file ? PyBytes_AsString(file) : NULL;
    bool ok = file && WITHOUT_GIL(c, ik_gp_save_memory(c->at[0].p, buffer, bytes, &bytes));
    return ok ? Py_NewRef(file) : NULL;
}

FUNCTION(gp_describe, "M") {
    ik_gp_summary summary = {sizeof summary};
    bool ok = succeeded(ik_gp_describe(c->at[0].p, &summary));
    return ok ? fields_to_dict(summary_fields, &summary) : NULL;
}

/* Of correlated outputs: the function's covariance by rows, and the noise's variances. */
FUNCTION(gp_output_covariance, "M") {
    ik_gp_summary summary = {sizeof summary};
    if (!succeeded(ik_gp_describe(c->at[0].p, &summary)))
        return NULL;
    int64_t t = summary.output_covariance ? summary.output_count : 0;
    return Py_BuildValue("NN", list_to_python('d', summary.output_covariance, t * t),
                         list_to_python('d', summary.output_noise, t));
}

/* The model owns it, so the caller keeps the model alive. Likewise for the next. */
FUNCTION(gp_part, "Ml") {
    return PyCapsule_New(ik_gp_part(c->at[0].p, c->at[1].l), "model", NULL);
}

FUNCTION(gp_schema, "M") {
    return PyCapsule_New((void *)ik_gp_schema(c->at[0].p), "schema", NULL);
}

/* Gives the variance used, and whether it converged. */
FUNCTION(gp_predict, "Mt") {
    READ_OPTIONS(ik_gp_prediction, prediction_fields);
    bool ok = WITHOUT_GIL(c, ik_gp_predict(c->at[0].p, T(1), &options));
    return ok ? Py_BuildValue("si", options.variance_used, options.converged) : NULL;
}

FUNCTION(gp_leave_one_out, "Mt") {
    READ_OPTIONS(ik_gp_prediction, prediction_fields);
    return none_if(WITHOUT_GIL(c, ik_gp_leave_one_out(c->at[0].p, &options, T(1))));
}

FUNCTION(gp_update, "Mttt") {
    READ_OPTIONS(ik_gp_options, option_fields);
    return none_if(WITHOUT_GIL(c, ik_gp_update(&options, c->at[0].p, T(1), T(2), T(3))));
}

FUNCTION(gp_suggest, "Mt") {
    READ_OPTIONS(ik_gp_suggestion, suggestion_fields);
    return none_if(WITHOUT_GIL(c, ik_gp_suggest(c->at[0].p, &options, T(1))));
}

/* Gives whether it converged. */
FUNCTION(gp_cross_validate, "tttlitttttm") {
    READ_OPTIONS(ik_gp_options, option_fields);
    options.progress = warn_of_long_fit;
    ik_gp_validation found = {sizeof found,        .folds = c->at[3].l, .ordered = c->at[4].i,
                              .keys = T(5),        .mean = T(6),        .deviation = T(7),
                              .log_density = T(8), .least_level = T(9), .unseen = c->at[10].p};
    bool ok = WITHOUT_GIL(c, ik_gp_cross_validate(&options, T(0), T(1), T(2), &found));
    return ok ? PyBool_FromLong(found.converged) : NULL;
}

FUNCTION(gp_score, "ttttt") {
    ik_gp_scores found = {sizeof found, c->exec.stream, .log_density = T(3), .least_level = T(4)};
    bool ok = WITHOUT_GIL(c, ik_gp_score(T(0), T(1), T(2), &found));
    return ok ? fields_to_dict(score_fields, &found) : NULL;
}
