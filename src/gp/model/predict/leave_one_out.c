/* Each training row as predicted from all the others, which one inverse diagonal gives. */
#include "gp/model/predict/query.h"
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <math.h>

static ik_status leave_one_out(ik_pool *pool, ik_gp_model *model, const ik_gp_prediction *request,
                               const ik_tensor *target) {
    const ik_gp_problem *problem = &model->problem;
    int64_t n = model->data.rows;
    const ik_operand results[] = {
        {"mean", request->mean}, {"deviation", request->deviation}, {"target", target}};
    for (int i = 0; i < (target ? 3 : 2); i++) {
        IK_TRY(ik_tensor_check_output(results[i].name, results[i].tensor, 1, IK_REAL_DTYPES));
        if (results[i].tensor->shape[0] != n)
            return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but the model has %" PRId64 " rows",
                           results[i].name, ik_shape_name(results[i].tensor).text, n);
    }
    ik_device home;
    IK_TRY(ik_operands_device(results, 3, &home));
    bool linear = ik_gp_is_linear(model->solver_used);
    if (!linear && !ik_gp_factor_fits(problem))
        return IK_FAIL(IK_ERR_MEMORY,
                       "leave-one-out needs a Cholesky factor, and that of %" PRId64
                       " rows would take over half of the memory: hold rows out instead",
                       n);
    double *precision, *alpha, *mean, *deviation;
    ik_gp_system *system;
    IK_TRY(IK_NEW(pool, precision, n));
    IK_TRY(IK_NEW(pool, mean, n));
    IK_TRY(IK_NEW(pool, deviation, n));
    IK_TRY(IK_NEW(pool, alpha, n));
    IK_TRY(ik_gp_use_solver(model, linear ? model->solver_used : IK_GP_CHOLESKY, &system));
    ik_gp_solve solve = {1, problem->data.y, .x = alpha};
    IK_TRY(ik_gp_system_log_det(system, &(ik_gp_determinant){precision, .solve = &solve}));
    for (int64_t i = 0; i < n; i++) {
        int64_t row = problem->original_row[i];
        double predicted = problem->data.y[i] - alpha[i] / precision[i];
        double variance = 1 / precision[i] - (request->include_noise ? 0 : system->diagonal[i]);
        mean[row] = model->target_mean + model->target_scale * predicted;
        deviation[row] = model->target_scale * sqrt(fmax(variance, 0));
    }
    IK_TRY(ik_tensor_write(request->mean, request->stream, IK_FLOAT64, mean));
    IK_TRY(ik_tensor_write(request->deviation, request->stream, IK_FLOAT64, deviation));
    for (int64_t row = 0; row < n; row++)
        mean[row] = model->target_mean + model->target_scale * model->data.y[row];
    return target ? ik_tensor_write(target, request->stream, IK_FLOAT64, mean) : IK_OK;
}

ik_status ik_gp_leave_one_out(ik_gp_model *model, const ik_gp_prediction *prediction,
                              const ik_tensor *target) {
    if (!model || !prediction)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", model ? "prediction" : "model");
    ik_gp_prediction request = {0};
    ik_pool pool = {0};
    IK_TRY(ik_read_sized("prediction", prediction, &request, sizeof request));
    pthread_mutex_lock(&model->lock);
    ik_gp_device_set_begin(&model->device_set, request.cancel);
    ik_status status = ik_pool_release(&pool, leave_one_out(&pool, model, &request, target));
    pthread_mutex_unlock(&model->lock);
    return status;
}
