/* Means, variances and covariances from a model. */
#include "core/tensor.h"
#include "core/transfer.h"
#include "gp/model.h"

#include <math.h>
#include <string.h>

enum {
    /* `auto` looks at the training rows alone: not at the query, the device or what is cached, so
     * that a point's variance is the same wherever and however it is asked for. */
    EXACT_VARIANCE_ROWS = 10000,
    BOUND_NEIGHBOURS = 500,
    /* Factoring costs as much as solving by CG for one point per this many training rows. */
    ROWS_PER_SOLVED_POINT = 200
};

typedef struct query {
    ik_gp_model *model;
    ik_gp_prediction *request;
    ik_pool pool;
    double *points;
    int64_t count;
} query;

static ik_status choose_variance(const ik_gp_model *model, const ik_gp_prediction *request,
                                 bool *exact) {
    const char *name = request->variance ? request->variance : "auto";
    bool automatic = strcmp(name, "auto") == 0, bound = strcmp(name, "bound") == 0;
    if (!automatic && !bound && strcmp(name, "exact") != 0)
        return IK_FAIL(IK_ERR_ARGUMENT, "unknown variance '%s': choose auto, exact or bound", name);
    if (bound && request->covariance)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "variance 'bound' gives no covariance: choose exact or auto");
    *exact = automatic ? request->covariance || model->data.rows <= EXACT_VARIANCE_ROWS : !bound;
    return IK_OK;
}

static ik_status read_points(query *q, const ik_tensor *x) {
    const ik_gp_model *model = q->model;
    const ik_gp_prediction *request = q->request;
    int64_t dims = model->data.dims;
    IK_TRY(ik_tensor_check("X", x, 2, IK_REAL_DTYPES));
    if (x->shape[1] != dims)
        return IK_FAIL(IK_ERR_SHAPE,
                       "X has %" PRId64 " columns, but the model was fitted on %" PRId64,
                       x->shape[1], dims);
    q->count = x->shape[0];
    const ik_operand operands[] = {{"X", x},
                                   {"mean", request->mean},
                                   {"deviation", request->deviation},
                                   {"covariance", request->covariance}};
    for (int i = 1; i < 4; i++) {
        const ik_tensor *out = operands[i].tensor;
        if (!out)
            continue;
        IK_TRY(ik_tensor_check_output(operands[i].name, out, i == 3 ? 2 : 1, IK_REAL_DTYPES));
        if (out->shape[0] != q->count || out->shape[out->ndim - 1] != q->count)
            return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but X has %" PRId64 " rows", operands[i].name,
                           ik_shape_name(out).text, q->count);
    }
    ik_device home;
    IK_TRY(ik_operands_device(operands, 4, &home));
    IK_TRY(ik_tensor_read(&q->pool, x, request->stream, IK_FLOAT64, &q->points));
    IK_TRY(ik_check_finite("X", q->points, IK_FLOAT64, q->count, dims, IK_GP_LARGEST_VALUE));
    for (int64_t i = 0; i < q->count * dims; i++) {
        double scaled = (q->points[i] - model->input_mean[i % dims]) / model->input_scale[i % dims];
        q->points[i] = fmin(fmax(scaled, -IK_GP_LARGEST_VALUE), IK_GP_LARGEST_VALUE);
    }
    return IK_OK;
}

static ik_gp_job job_for(const query *q, double *out) {
    const ik_gp_data *data = &q->model->problem.data;
    ik_gp_job job =
        ik_gp_job_between(&q->model->hyper.kernel, q->points, q->count, data->x, data->rows);
    job.out = ik_gp_row_major(out, q->count, 1);
    return job;
}

static ik_status predict_mean(query *q) {
    ik_gp_model *model = q->model;
    double *mean;
    IK_TRY(IK_NEW(&q->pool, mean, q->count));
    ik_gp_job job = job_for(q, mean);
    job.v = ik_gp_row_major(model->shuffled_alpha, model->data.rows, 1);
    IK_TRY(ik_gp_team_run(&model->team, IK_GP_PRODUCT, &job));
    for (int64_t i = 0; i < q->count; i++)
        mean[i] = model->target_mean + model->target_scale * mean[i];
    return ik_tensor_write(q->request->mean, q->request->stream, IK_FLOAT64, mean);
}

static ik_gp_solver exact_solver(const query *q) {
    const ik_gp_model *model = q->model;
    int64_t n = model->data.rows;
    if (model->system.method == &ik_gp_cholesky)
        return IK_GP_CHOLESKY;
    bool cheaper = n <= EXACT_VARIANCE_ROWS ||
                   (model->solver_asked != IK_GP_CG && q->count * ROWS_PER_SOLVED_POINT >= n);
    return cheaper && ik_gp_factor_fits(&model->problem) ? IK_GP_CHOLESKY
                                                         : ik_gp_choose_solver(&model->problem);
}

/* Fills `out` with exact variances, or the whole covariance. */
static ik_status solve_exactly(const query *q, bool covariance, double *out) {
    ik_gp_model *model = q->model;
    ik_gp_system *system = &model->system;
    ik_gp_solver solver = exact_solver(q);
    if (system->method != (solver == IK_GP_CG ? &ik_gp_iterative : &ik_gp_cholesky)) {
        ik_gp_system_close(system, IK_OK);
        ik_status status = ik_gp_system_open(system, &model->problem, &model->hyper, solver);
        if (status != IK_OK)
            return ik_gp_system_close(system, status);
    }
    system->accuracy = (ik_gp_accuracy){0};
    ik_status status = (covariance ? system->method->covariance
                                   : system->method->variance)(system, q->points, q->count, out);
    q->request->converged &= !system->accuracy.fell_short;
    return ik_pool_release(&system->scratch, status);
}

static double added_noise(const query *q) {
    return q->request->include_noise ? q->model->hyper.noise : 0;
}

static ik_status predict_deviation(query *q, bool exact) {
    ik_gp_model *model = q->model;
    double *variance;
    IK_TRY(IK_NEW(&q->pool, variance, q->count));
    ik_gp_job bound = job_for(q, variance);
    bound.noise = model->shuffled_noise;
    bound.neighbour_count = (int)ik_min(BOUND_NEIGHBOURS, model->data.rows);
    IK_TRY(exact ? solve_exactly(q, false, variance)
                 : ik_gp_team_run(&model->team, IK_GP_CONDITION, &bound));
    for (int64_t i = 0; i < q->count; i++)
        variance[i] =
            model->target_scale * sqrt((variance[i] < 0 ? 0 : variance[i]) + added_noise(q));
    return ik_tensor_write(q->request->deviation, q->request->stream, IK_FLOAT64, variance);
}

static ik_status predict_covariance(query *q) {
    int64_t m = q->count;
    double *matrix, scale = q->model->target_scale * q->model->target_scale;
    IK_TRY(ik_pool_allocate(&q->pool, IK_HOST, m, (size_t)m * sizeof *matrix, &matrix));
    IK_TRY(solve_exactly(q, true, matrix));
    for (int64_t i = 0; i < m; i++) {
        for (int64_t j = 0; j < i; j++)
            matrix[i * m + j] = matrix[j * m + i] =
                scale * (matrix[i * m + j] + matrix[j * m + i]) / 2;
        matrix[i * m + i] = scale * (fmax(matrix[i * m + i], 0) + added_noise(q));
    }
    return ik_tensor_write(q->request->covariance, q->request->stream, IK_FLOAT64, matrix);
}

static ik_status predict(query *q, const ik_tensor *x) {
    ik_gp_prediction *request = q->request;
    bool exact = false;
    IK_TRY(choose_variance(q->model, request, &exact));
    IK_TRY(read_points(q, x));
    request->variance_used = !request->deviation && !request->covariance ? "none"
                             : exact                                     ? "exact"
                                                                         : "bound";
    request->converged = 1;
    if (q->count == 0)
        return IK_OK;
    if (request->mean)
        IK_TRY(predict_mean(q));
    if (request->deviation)
        IK_TRY(predict_deviation(q, exact));
    return request->covariance ? predict_covariance(q) : IK_OK;
}

ik_status ik_gp_predict(ik_gp_model *model, const ik_tensor *x, ik_gp_prediction *prediction) {
    if (!model || !prediction)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", model ? "prediction" : "model");
    ik_gp_prediction request = {0};
    IK_TRY(ik_read_sized("prediction", prediction, &request, sizeof request));
    query q = {model, .request = &request};
    pthread_mutex_lock(&model->lock);
    ik_gp_team_begin(&model->team, request.cancel);
    ik_status status = ik_pool_release(&q.pool, predict(&q, x));
    pthread_mutex_unlock(&model->lock);
    IK_TRY(status);
    return ik_write_sized("prediction", prediction, &request, sizeof request);
}
