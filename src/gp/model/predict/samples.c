/* Draws from the posterior, through the Cholesky factor of its covariance. */
#include "gp/model/predict/query.h"
#include "runtime/transfer.h"

#include <isokern/random.h>

#include <math.h>

static const uint64_t sample_stream = 0x6772000000000000;

/* Close points make the covariance singular to rounding, or to `tol`, so its diagonal gets the
 * least share of the prior variance that lets it factor. The upper triangle is left as zeros. */
static ik_status factor_with_jitter(ik_gp_query *query, double *covariance) {
    const ik_gp_model *model = query->model;
    int64_t m = query->count;
    double *diagonal, unit = model->target_scale * model->target_scale;
    IK_TRY(IK_NEW(&query->pool, diagonal, m));
    for (int64_t i = 0; i < m; i++)
        diagonal[i] = covariance[i * (m + 1)];
    bool positive = false;
    for (int power = -14; !positive && power < -3; power++) {
        for (int64_t j = 0; j < m; j++) {
            double prior =
                ik_gp_prior_variance(&model->hyper.kernel, query->points + j * model->data.dims);
            covariance[j * (m + 1)] = diagonal[j] + pow(10, power) * unit * prior;
            for (int64_t i = j + 1; i < m; i++)
                covariance[i + j * m] = covariance[j + i * m];
        }
        IK_TRY(ik_dense_factor(&model->device_set.host->dense, ik_dense_packed(covariance, m, m),
                               &positive));
    }
    for (int64_t j = 0; j < m; j++)
        for (int64_t i = 0; i < j; i++)
            covariance[i + j * m] = 0;
    return positive
               ? IK_OK
               : IK_FAIL(IK_ERR_NUMERIC,
                         "the posterior's covariance is too inexact to sample from: lower tol");
}

ik_status ik_gp_draw_samples(ik_gp_query *query, const double *mean, double *covariance) {
    const ik_gp_prediction *request = query->request;
    int64_t m = query->count, count = request->samples->shape[1];
    double *normals, *samples;
    if (count == 0)
        return IK_OK;
    IK_TRY(ik_pool_allocate(&query->pool, IK_HOST, count, (size_t)m * sizeof(double), &normals));
    IK_TRY(IK_NEW(&query->pool, samples, m * count));
    ik_tensor drawn = ik_vector(normals, IK_HOST, IK_FLOAT64, m * count);
    IK_TRY(ik_random_normal(NULL, &(ik_random_key){.seed = request->seed, .stream = sample_stream},
                            0, &drawn));
    IK_TRY(factor_with_jitter(query, covariance));
    for (int64_t i = 0; i < m * count; i++)
        samples[i] = mean[i / count];
    IK_TRY(ik_dense_multiply(
        &query->model->device_set.host->dense,
        &(ik_dense_product){ik_dense_packed(normals, m, count), ik_dense_packed(covariance, m, m),
                            ik_dense_packed(samples, count, m), .transpose_a = true,
                            .transpose_b = true, .alpha = 1, .beta = 1}));
    return ik_tensor_write(request->samples, request->stream, IK_FLOAT64, samples);
}
