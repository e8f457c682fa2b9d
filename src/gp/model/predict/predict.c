/* Means, variances and covariances from a model. */
#include "gp/model/predict/query.h"
#include "gp/solver/posterior.h"
#include "runtime/transfer.h"
#include "table/schema/schema.h"

#include <math.h>
#include <string.h>

enum {
    /* `auto` looks at the training rows alone: not at the query, the device or what is cached, so
     * that a point's variance is the same wherever and however it is asked for. */
    EXACT_VARIANCE_ROWS = 10000,
    /* Factoring costs as much as solving by CG for one point per this many training rows. */
    ROWS_PER_SOLVED_POINT = 200
};

static ik_status choose_variance(const ik_gp_model *model, const ik_gp_prediction *request,
                                 bool *exact) {
    const char *name = request->variance ? request->variance : "auto";
    bool automatic = strcmp(name, "auto") == 0, bound = strcmp(name, "bound") == 0;
    if (!automatic && !bound && strcmp(name, "exact") != 0)
        return IK_FAIL(IK_ERR_ARGUMENT, "unknown variance '%s': choose auto, exact or bound", name);
    bool joint = request->covariance || request->samples || request->deviation_gradient;
    if (bound && joint)
        return IK_FAIL(
            IK_ERR_ARGUMENT,
            "variance 'bound' gives no covariance, samples or gradient: choose exact or auto");
    *exact = automatic ? joint || model->data.rows <= EXACT_VARIANCE_ROWS : !bound;
    return IK_OK;
}

ik_gp_job ik_gp_query_job(const ik_gp_query *q) {
    const ik_gp_data *data = &q->model->problem.data;
    return ik_gp_job_between(&q->model->hyper.kernel, q->points, q->count, data->x, data->rows);
}

static ik_status compute_mean(ik_gp_query *q, double **mean) {
    ik_gp_model *model = q->model;
    IK_TRY(IK_NEW(&q->pool, *mean, q->count));
    ik_gp_job job = ik_gp_query_job(q);
    job.v = ik_view_row_major(model->shuffled_alpha, model->data.rows, 1);
    job.out = ik_view_row_major(*mean, q->count, 1);
    IK_TRY(ik_gp_run(&model->device_set, IK_GP_PRODUCT, &job));
    for (int64_t i = 0; i < q->count; i++)
        (*mean)[i] = model->target_mean + model->target_scale * (*mean)[i];
    return IK_OK;
}

static ik_gp_solver exact_solver(const ik_gp_query *q) {
    const ik_gp_model *model = q->model;
    int64_t n = model->data.rows;
    if (model->system.solver == &ik_gp_cholesky)
        return IK_GP_CHOLESKY;
    bool cheaper = n <= EXACT_VARIANCE_ROWS ||
                   (model->solver_asked != IK_GP_CG && q->count * ROWS_PER_SOLVED_POINT >= n);
    return cheaper && ik_gp_factor_fits(&model->problem) ? IK_GP_CHOLESKY
                                                         : ik_gp_choose_solver(&model->problem);
}

ik_status ik_gp_use_solver(ik_gp_model *model, ik_gp_solver solver) {
    ik_gp_system *system = &model->system;
    if (system->solver == ik_gp_methods_of(solver))
        return IK_OK;
    ik_gp_system_close(system, IK_OK);
    ik_status status =
        ik_gp_problem_system(&model->problem, &model->hyper, ik_gp_methods_of(solver), system);
    return status == IK_OK ? IK_OK : ik_gp_system_close(system, status);
}

ik_status ik_gp_begin_exact(const ik_gp_query *q) {
    IK_TRY(ik_gp_use_solver(q->model, exact_solver(q)));
    q->model->system.accuracy = (ik_gp_accuracy){0};
    return IK_OK;
}

ik_status ik_gp_end_exact(const ik_gp_query *q, ik_status status) {
    q->request->converged &= !q->model->system.accuracy.fell_short;
    return status;
}

/* Fills `out` with exact variances, or the whole covariance. */
static ik_status solve_exactly(const ik_gp_query *q, bool covariance, double *out) {
    ik_gp_system *system = &q->model->system;
    IK_TRY(ik_gp_begin_exact(q));
    return ik_gp_end_exact(
        q, covariance ? ik_gp_posterior_covariance(system, q->points, q->count, out)
                      : ik_gp_posterior_variances(system, q->points, q->count, out, NULL));
}

static ik_status predict_deviation(ik_gp_query *q) {
    ik_gp_model *model = q->model;
    double *variance;
    IK_TRY(IK_NEW(&q->pool, variance, q->count));
    /* Beside the noise, what far rows take off a variance is too little to pay for. */
    ik_gp_summaries *summaries = q->request->include_noise ? NULL : &model->summaries;
    IK_TRY(q->exact ? solve_exactly(q, false, variance)
                    : ik_gp_bound_variances(&model->problem, &model->hyper, summaries, q->points,
                                            q->count, variance));
    for (int64_t i = 0; i < q->count; i++)
        variance[i] = model->target_scale * sqrt((variance[i] < 0 ? 0 : variance[i]) + q->noise[i]);
    return ik_tensor_write(q->request->deviation, q->request->stream, IK_FLOAT64, variance);
}

static ik_status predict_jointly(ik_gp_query *q, const double *mean) {
    int64_t m = q->count;
    double *matrix, scale = q->model->target_scale * q->model->target_scale;
    IK_TRY(ik_pool_allocate(&q->pool, IK_HOST, m, (size_t)m * sizeof *matrix, &matrix));
    IK_TRY(solve_exactly(q, true, matrix));
    for (int64_t i = 0; i < m; i++) {
        for (int64_t j = 0; j < i; j++)
            matrix[i * m + j] = matrix[j * m + i] =
                scale * (matrix[i * m + j] + matrix[j * m + i]) / 2;
        matrix[i * m + i] = scale * (fmax(matrix[i * m + i], 0) + q->noise[i]);
    }
    if (q->request->covariance)
        IK_TRY(ik_tensor_write(q->request->covariance, q->request->stream, IK_FLOAT64, matrix));
    return q->request->samples ? ik_gp_draw_samples(q, mean, matrix) : IK_OK;
}

ik_status ik_gp_answer(ik_gp_query *q) {
    const ik_gp_prediction *request = q->request;
    double *mean = NULL;
    if (request->mean || request->samples)
        IK_TRY(compute_mean(q, &mean));
    if (request->mean)
        IK_TRY(ik_tensor_write(request->mean, request->stream, IK_FLOAT64, mean));
    if (request->mean_gradient || request->deviation_gradient)
        IK_TRY(ik_gp_predict_gradients(q));
    if (request->deviation)
        IK_TRY(predict_deviation(q));
    return request->covariance || request->samples ? predict_jointly(q, mean) : IK_OK;
}

static ik_status find_unseen(const ik_gp_query *q, bool *any) {
    const ik_gp_prediction *request = q->request;
    for (int64_t i = 0; i < q->count; i++) {
        int64_t column = ik_gp_unseen_column(q->model, q->points + i * q->model->data.dims);
        if (request->unseen)
            request->unseen[i] = column;
        *any = *any || column >= 0;
        if (column >= 0 && (request->covariance || request->samples))
            return IK_FAIL(IK_ERR_VALUE,
                           "row %" PRId64 " of X has a category of '%.100s' that was not seen in "
                           "the fit, so it has a mean and a deviation but no covariance or samples",
                           i, q->model->schema->entries[column].column.name);
    }
    return IK_OK;
}

static ik_status predict(ik_gp_query *q, const ik_tensor *x) {
    ik_gp_prediction *request = q->request;
    bool unseen = false;
    IK_TRY(choose_variance(q->model, request, &q->exact));
    IK_TRY(ik_gp_read_query(q, x));
    IK_TRY(find_unseen(q, &unseen));
    request->variance_used = !request->deviation && !request->covariance && !request->samples &&
                                     !request->deviation_gradient
                                 ? "none"
                             : q->exact ? "exact"
                                        : "bound";
    request->converged = 1;
    if (q->count == 0)
        return IK_OK;
    return unseen ? ik_gp_answer_unseen(q) : ik_gp_answer(q);
}

ik_status ik_gp_predict(ik_gp_model *model, const ik_tensor *x, ik_gp_prediction *prediction) {
    if (!model || !prediction)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", model ? "prediction" : "model");
    ik_gp_prediction request = {0};
    IK_TRY(ik_read_sized("prediction", prediction, &request, sizeof request));
    ik_gp_query q = {model, .request = &request};
    pthread_mutex_lock(&model->lock);
    ik_gp_device_set_begin(&model->device_set, request.cancel);
    ik_status status = ik_pool_release(&q.pool, predict(&q, x));
    pthread_mutex_unlock(&model->lock);
    IK_TRY(status);
    return ik_write_sized("prediction", prediction, &request, sizeof request);
}
