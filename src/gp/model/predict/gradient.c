/* The gradients of the predictive mean and deviation by the query's inputs. */
#include "gp/model/predict/query.h"
#include "gp/solver/posterior.h"
#include "runtime/transfer.h"

#include <math.h>
#include <string.h>

static ik_gp_job by_input(const ik_gp_query *query, double *out) {
    ik_gp_job job = ik_gp_query_job(query);
    job.expression = query->model->hyper.expression;
    job.by_input = true;
    job.out = ik_view_row_major(out, query->count, job.x1.columns);
    return job;
}

static ik_status write_in_own_units(const ik_gp_query *query, double *gradient,
                                    const ik_tensor *out) {
    const ik_gp_model *model = query->model;
    for (int64_t i = 0, kept = 0; i < query->count * model->data.dims; i++) {
        int64_t k = i % model->data.dims;
        if (ik_gp_query_has_input(query, k))
            gradient[kept++] = gradient[i] * (model->target_scale / model->input_scale[k]);
    }
    return ik_tensor_write(out, query->request->stream, IK_FLOAT64, gradient);
}

static ik_status differentiate_mean(ik_gp_query *query, double *gradient) {
    double *ones;
    IK_TRY(IK_NEW(&query->pool, ones, query->count));
    for (int64_t i = 0; i < query->count; i++)
        ones[i] = 1;
    ik_gp_job job = by_input(query, gradient);
    job.u = ik_view_row_major(ones, query->count, 1);
    job.v = ik_view_row_major(query->model->shuffled_alpha, job.x2.rows, 1);
    return ik_gp_run(&query->model->device_set, IK_GP_DERIVATIVE, &job);
}

/* The variance is k(x, x) - k^T w with w = A^-1 k, so its gradient is dk(x, x) - 2 dk^T w. */
static ik_status differentiate_batch(const ik_gp_query *batch, double *weights, double *gradient) {
    ik_gp_model *model = batch->model;
    ik_gp_system *system = &model->system;
    int64_t n = system->rows, m = batch->count, dims = model->data.dims;
    double variances[IK_GP_BATCH];
    IK_TRY(ik_gp_posterior_variances(system, batch->points, m, variances, weights));
    ik_gp_job job = by_input(batch, gradient);
    job.w = ik_gp_dense_view(ik_dense_packed(weights, m, n));
    IK_TRY(ik_gp_start(model->device_set.host, IK_GP_DERIVATIVE, job));
    for (int64_t i = 0; i < m; i++) {
        double *row = gradient + i * dims;
        for (int64_t k = 0; k < dims; k++)
            row[k] *= -2;
        ik_gp_expression_diagonal(job.expression, batch->points + i * dims, row);
        double variance = fmax(variances[i], 0) + batch->noise[i];
        for (int64_t k = 0; k < dims; k++) /* a deviation of 0 is a minimum */
            row[k] = variance > 0 ? row[k] / (2 * sqrt(variance)) : 0;
    }
    return IK_OK;
}

static ik_status differentiate_deviation(ik_gp_query *query, double *gradient) {
    int64_t dims = query->model->data.dims,
            size = query->model->data.rows * ik_min(query->count, IK_GP_BATCH);
    double *weights;
    IK_TRY(IK_NEW(&query->pool, weights, size));
    for (int64_t first = 0; first < query->count; first += IK_GP_BATCH) {
        ik_gp_query batch = {query->model, query->request, .points = query->points + first * dims,
                             .noise = query->noise + first,
                             .count = ik_min(IK_GP_BATCH, query->count - first)};
        IK_TRY(differentiate_batch(&batch, weights, gradient + first * dims));
    }
    return IK_OK;
}

ik_status ik_gp_predict_gradients(ik_gp_query *query) {
    const ik_gp_prediction *request = query->request;
    double *gradient;
    IK_TRY(IK_NEW(&query->pool, gradient, query->count * query->model->data.dims));
    if (request->mean_gradient) {
        IK_TRY(differentiate_mean(query, gradient));
        IK_TRY(write_in_own_units(query, gradient, request->mean_gradient));
    }
    if (!request->deviation_gradient)
        return IK_OK;
    IK_TRY(ik_gp_begin_exact(query));
    IK_TRY(ik_gp_end_exact(query, differentiate_deviation(query, gradient)));
    return write_in_own_units(query, gradient, request->deviation_gradient);
}
