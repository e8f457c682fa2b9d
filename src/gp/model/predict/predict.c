/* The process's own normal results, in the units of the target after any transform. */
#include "gp/model/predict/query.h"
#include "runtime/transfer.h"
#include "table/schema/schema.h"

#include <math.h>
#include <string.h>

static ik_status choose_variance(ik_gp_query *q) {
    const ik_gp_prediction *request = q->request;
    const char *name = request->variance ? request->variance : "auto";
    bool automatic = strcmp(name, "auto") == 0, bound = strcmp(name, "bound") == 0;
    if (!automatic && !bound && strcmp(name, "exact") != 0)
        return IK_FAIL(IK_ERR_ARGUMENT, "unknown variance '%s': choose auto, exact or bound", name);
    bool joint = request->covariance || request->samples || request->deviation_gradient;
    if (bound && joint)
        return IK_FAIL(
            IK_ERR_ARGUMENT,
            "variance 'bound' gives no covariance, samples or gradient: choose exact or auto");
    ik_gp_solver solver = q->model->solver_used;
    bool approximate = automatic && solver == IK_GP_VECCHIA;
    if (approximate || (!bound && solver == IK_GP_STATE_SPACE))
        q->method = IK_GP_BY_LINEAR_SOLVER;
    else if (bound || (automatic && !joint && q->model->data.rows > IK_GP_EXACT_VARIANCE_ROWS))
        q->method = IK_GP_BY_BOUND;
    q->request->variance_used = !joint && !request->deviation ? "none"
                                : approximate                 ? "vecchia"
                                : q->method == IK_GP_BY_BOUND ? "bound"
                                                              : "exact";
    return IK_OK;
}

static ik_status allocate_results(ik_gp_query *q, ik_gp_posterior *found) {
    const ik_gp_prediction *request = q->request;
    int64_t m = q->count, dims = q->model->data.dims;
    if (request->mean || request->samples)
        IK_TRY(IK_NEW(&q->pool, found->mean, m));
    if (request->deviation || request->deviation_gradient)
        IK_TRY(IK_NEW(&q->pool, found->variance, m));
    if (request->covariance || request->samples)
        IK_TRY(
            ik_pool_allocate(&q->pool, IK_HOST, m, (size_t)m * sizeof(double), &found->covariance));
    if (request->mean_gradient)
        IK_TRY(IK_NEW(&q->pool, found->mean_gradient, m * dims));
    return request->deviation_gradient ? IK_NEW(&q->pool, found->variance_gradient, m * dims)
                                       : IK_OK;
}

static ik_status write_result(const ik_gp_query *q, const ik_tensor *out, const double *values) {
    return out ? ik_tensor_write(out, q->request->stream, IK_FLOAT64, values) : IK_OK;
}

static ik_status write_gradient(const ik_gp_query *q, const ik_tensor *out, double *gradient) {
    const ik_gp_model *model = q->model;
    for (int64_t i = 0, kept = 0; gradient && i < q->count * model->data.dims; i++) {
        int64_t k = i % model->data.dims;
        if (ik_gp_query_has_input(q, k))
            gradient[kept++] = gradient[i] * (model->target_scale / model->input_scale[k]);
    }
    return write_result(q, out, gradient);
}

static ik_status write_deviation(const ik_gp_query *q, double *variance, double *gradient) {
    int64_t dims = q->model->data.dims;
    for (int64_t i = 0; i < q->count; i++) {
        double deviation = sqrt((variance[i] < 0 ? 0 : variance[i]) + q->noise[i]);
        variance[i] = q->model->target_scale * deviation;
        for (int64_t at = i * dims; gradient && at < (i + 1) * dims; at++) /* 0 is a minimum */
            gradient[at] = deviation > 0 ? gradient[at] / (2 * deviation) : 0;
    }
    IK_TRY(write_result(q, q->request->deviation, variance));
    return write_gradient(q, q->request->deviation_gradient, gradient);
}

static ik_status write_jointly(ik_gp_query *q, const double *mean, double *matrix) {
    int64_t m = q->count;
    double scale = q->model->target_scale * q->model->target_scale;
    for (int64_t i = 0; i < m; i++) {
        for (int64_t j = 0; j < i; j++)
            matrix[i * m + j] = matrix[j * m + i] =
                scale * (matrix[i * m + j] + matrix[j * m + i]) / 2;
        matrix[i * m + i] = scale * (fmax(matrix[i * m + i], 0) + q->noise[i]);
    }
    IK_TRY(write_result(q, q->request->covariance, matrix));
    return q->request->samples ? ik_gp_draw_samples(q, mean, matrix) : IK_OK;
}

ik_status ik_gp_answer(ik_gp_query *q) {
    ik_gp_posterior found = {q->model->problem.data.y, q->points, .count = q->count};
    IK_TRY(allocate_results(q, &found));
    IK_TRY(ik_gp_find_posterior(q, found));
    for (int64_t i = 0; found.mean && i < q->count; i++)
        found.mean[i] = q->model->target_mean + q->model->target_scale * found.mean[i];
    IK_TRY(write_result(q, q->request->mean, found.mean));
    IK_TRY(write_gradient(q, q->request->mean_gradient, found.mean_gradient));
    if (found.variance)
        IK_TRY(write_deviation(q, found.variance, found.variance_gradient));
    return found.covariance ? write_jointly(q, found.mean, found.covariance) : IK_OK;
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
    IK_TRY(choose_variance(q));
    IK_TRY(ik_gp_read_query(q, x));
    IK_TRY(find_unseen(q, &unseen));
    request->converged = 1;
    if (q->count == 0)
        return IK_OK;
    return unseen ? ik_gp_answer_unseen(q) : ik_gp_answer(q);
}

ik_status ik_gp_predict_process(ik_gp_model *model, const ik_tensor *x, ik_gp_prediction *request,
                                const double *noise_factors) {
    ik_gp_query q = {model, request, .noise_factors = noise_factors};
    pthread_mutex_lock(&model->lock);
    ik_gp_device_set_begin(&model->device_set, request->cancel);
    ik_status status = ik_pool_release(&q.pool, predict(&q, x));
    pthread_mutex_unlock(&model->lock);
    return status;
}

ik_status ik_gp_predict_noise(ik_pool *pool, ik_gp_model *model, const ik_tensor *x,
                              const ik_gp_prediction *request, bool expected, double **factors) {
    /* A trend in the noise's logarithm would otherwise go on without end. */
    const double most_beyond_rows = 100;
    int64_t m = x->shape[0];
    double least = INFINITY, most = 0;
    for (int64_t i = 0; i < model->data.rows; i++) {
        least = fmin(least, model->data.noise_factor[i]);
        most = fmax(most, model->data.noise_factor[i]);
    }
    double *deviations;
    IK_TRY(IK_NEW(pool, *factors, m));
    IK_TRY(IK_NEW(pool, deviations, m));
    ik_tensor mean = ik_vector(*factors, IK_HOST, IK_FLOAT64, m);
    ik_tensor deviation = ik_vector(deviations, IK_HOST, IK_FLOAT64, m);
    ik_gp_prediction own = {.stream = request->stream,
                            .cancel = request->cancel,
                            .mean = &mean,
                            .deviation = expected ? &deviation : NULL};
    IK_TRY(ik_gp_predict_process(model->noise_model, x, &own, NULL));
    for (int64_t i = 0; i < m; i++) {
        double spread = expected ? deviations[i] * deviations[i] / 2 : 0;
        double factor = exp((*factors)[i] - model->noise_model->target_mean + spread);
        (*factors)[i] = fmin(fmax(factor, least), most_beyond_rows * most);
    }
    return IK_OK;
}
