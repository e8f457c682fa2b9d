/* Reading a prediction's points in the model's units. */
#include "gp/model/predict/query.h"

#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <math.h>

/* Inputs that the kernel ignores become 0, so that it does not matter whether x has them. */
static ik_status read_points(ik_gp_query *q, const ik_tensor *x) {
    const ik_gp_model *model = q->model;
    int64_t dims = model->data.dims;
    double *given;
    IK_TRY(ik_tensor_read(&q->pool, x, q->request->stream, IK_FLOAT64, &given));
    IK_TRY(ik_check_finite("X", given, IK_FLOAT64, q->count, q->width, IK_GP_LARGEST_VALUE));
    q->points = given;
    if (q->width < dims)
        IK_TRY(IK_NEW(&q->pool, q->points, q->count * dims));
    for (int64_t i = 0; i < q->count; i++) {
        double *point = q->points + i * dims;
        for (int64_t k = 0; k < dims; k++) {
            double scaled = model->input_used[k] ? ik_gp_scaled_input(model, k, *given) : 0;
            point[k] = fmin(fmax(scaled, -IK_GP_LARGEST_VALUE), IK_GP_LARGEST_VALUE);
            given += ik_gp_query_has_input(q, k);
        }
        if (!isfinite(ik_gp_prior_variance(&model->hyper.kernel, point)))
            return IK_FAIL(IK_ERR_VALUE,
                           "row %" PRId64 " of X is so large that the kernel overflows", i);
    }
    return IK_OK;
}

static ik_status read_noise(ik_gp_query *q) {
    const ik_gp_model *model = q->model;
    const ik_gp_prediction *request = q->request;
    double *known = NULL, usual = model->noise_name ? model->mean_known_noise : 0;
    if (request->noise_variance) {
        IK_TRY(
            ik_tensor_read(&q->pool, request->noise_variance, request->stream, IK_FLOAT64, &known));
        IK_TRY(
            ik_check_finite("noise_variance", known, IK_FLOAT64, q->count, 1, IK_GP_LARGEST_VALUE));
    }
    IK_TRY(IK_NEW(&q->pool, q->noise, q->count));
    for (int64_t i = 0; i < q->count; i++) {
        if (known && known[i] < 0)
            return IK_FAIL(IK_ERR_VALUE, "noise_variance is negative in row %" PRId64, i);
        if (known && known[i] > 0 && !ik_gp_is_plain(&model->how))
            return IK_FAIL(IK_ERR_ARGUMENT, "%s takes no known noise",
                           ik_gp_observation_phrase(&model->how));
        double fitted = model->hyper.noise * (q->noise_factors ? q->noise_factors[i] : 1);
        double own = known ? known[i] / model->target_scale / model->target_scale : usual;
        q->noise[i] = request->include_noise ? fitted + own : 0;
    }
    return IK_OK;
}

ik_status ik_gp_read_query(ik_gp_query *query, const ik_tensor *x) {
    const ik_gp_model *model = query->model;
    IK_TRY(ik_tensor_check("X", x, 2, IK_REAL_DTYPES));
    query->count = x->shape[0];
    query->width = x->shape[1];
    if (query->width != model->data.dims && query->width != model->used_count)
        return IK_FAIL(IK_ERR_SHAPE,
                       "X has %" PRId64 " columns, but the model was fitted on %" PRId64,
                       query->width, model->data.dims);
    IK_TRY(read_points(query, x));
    return read_noise(query);
}
