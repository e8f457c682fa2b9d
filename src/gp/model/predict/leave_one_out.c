/* Each training row as predicted from all the others, which one inverse diagonal gives. */
#include "gp/fit/noise/left_out.h"
#include "gp/model/parts.h"
#include "gp/model/predict/query.h"
#include "gp/model/predict/results.h"
#include "runtime/transfer.h"

#include <math.h>

/* The part of the row's noise that is normal. */
static double normal_noise(const ik_gp_model *model, const ik_gp_system *system, int64_t row) {
    return ik_gp_needs_laplace(model->how.family) ? model->hyper.noise
           : model->how.family == IK_GP_STUDENT_T ? 0
                                                  : system->diagonal[row];
}

static ik_status find_beliefs(ik_pool *pool, ik_gp_model *model, ik_gp_results *results) {
    const ik_gp_problem *problem = &model->problem;
    int64_t n = model->data.rows;
    bool linear = ik_gp_is_linear(model->solver_used);
    if (!linear && !ik_gp_factor_fits(problem))
        return IK_FAIL(IK_ERR_MEMORY,
                       "leave-one-out needs a Cholesky factor, and that of %" PRId64
                       " rows would take over half of the memory: hold rows out instead",
                       n);
    ik_gp_left_out left_out;
    ik_gp_system *system;
    IK_TRY(ik_gp_left_out_open(pool, n, &left_out));
    IK_TRY(ik_gp_use_solver(model, linear ? model->solver_used : IK_GP_CHOLESKY, &system));
    IK_TRY(ik_gp_leave_rows_out(system, problem->data.y, left_out));
    for (int64_t i = 0; i < n; i++) {
        int64_t row = problem->original_row[i];
        double noise = results->request->include_noise ? normal_noise(model, system, i) : 0;
        results->mean[row] =
            model->target_mean + model->target_scale * (problem->data.y[i] - left_out.error[i]);
        results->deviation[row] = model->target_scale * sqrt(left_out.variance[i] + noise);
    }
    return IK_OK;
}

/* As the fit took them. */
static void gather_targets(const ik_gp_model *model, double *actual) {
    const ik_gp_outputs *outputs = &model->outputs;
    int64_t parts = ik_max(outputs->part_count, 1);
    for (int64_t i = 0; i < model->data.rows; i++)
        for (int64_t j = 0; j < parts; j++) {
            const ik_gp_model *part = outputs->count ? outputs->parts[j] : model;
            double y = part->data.observed
                           ? part->data.observed[i]
                           : part->target_mean + part->target_scale * part->data.y[i];
            if (outputs->kind == IK_GP_CLASSES)
                actual[i] = (j ? actual[i] : 0) + y * (double)(j + outputs->count - parts);
            else
                actual[i * parts + j] = y;
        }
}

static ik_status leave_one_out(ik_pool *pool, ik_gp_model *model, const ik_gp_prediction *request,
                               const ik_tensor *target) {
    const ik_gp_outputs *outputs = &model->outputs;
    int64_t n = model->data.rows;
    for (int64_t j = 0; j < outputs->part_count; j++)
        if (outputs->kind == IK_GP_CORRELATED || outputs->parts[j]->data.rows != n)
            return IK_FAIL(IK_ERR_ARGUMENT, "leave-one-out does not take outputs that are "
                                            "correlated or have gaps: cross-validate instead");
    if (!request->mean || !request->deviation)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", request->mean ? "deviation" : "mean");
    const ik_operand anchor = {"mean", request->mean};
    ik_gp_results results;
    IK_TRY(ik_gp_results_open(pool, model, request, n, &anchor, &results));
    IK_TRY(ik_gp_check_result("target", target, n,
                              outputs->kind == IK_GP_CLASSES ? 0 : outputs->count, &anchor));
    IK_TRY(IK_NEW(pool, results.actual, n * results.outputs));
    gather_targets(model, results.actual);
    for (int64_t j = 0; j < ik_max(outputs->part_count, 1); j++) {
        ik_gp_model *part = outputs->count ? outputs->parts[j] : model;
        pthread_mutex_lock(&part->lock);
        ik_gp_device_set_begin(&part->device_set, request->cancel);
        ik_status status = find_beliefs(pool, part, &results);
        pthread_mutex_unlock(&part->lock);
        IK_TRY(status);
        ik_gp_trim_part(model, j);
        IK_TRY(ik_gp_results_add(&results, j, part));
    }
    IK_TRY(ik_gp_results_write(&results));
    return target ? ik_tensor_write(target, request->stream, IK_FLOAT64, results.actual) : IK_OK;
}

ik_status ik_gp_leave_one_out(ik_gp_model *model, const ik_gp_prediction *prediction,
                              const ik_tensor *target) {
    if (!model || !prediction)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", model ? "prediction" : "model");
    ik_gp_prediction request = {0};
    ik_pool pool = {0};
    IK_TRY(ik_read_sized("prediction", prediction, &request, sizeof request));
    return ik_pool_release(&pool, leave_one_out(&pool, model, &request, target));
}
