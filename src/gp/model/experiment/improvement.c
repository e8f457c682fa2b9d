#include "gp/model/experiment/improvement.h"

#include "gp/model/predict/query.h"
#include "gp/solver/posterior.h"

#include <math.h>
#include <string.h>

/* As shares of the prior variance: what rounding leaves of one, and an assumed point's noise. */
static const double least_variance = 1e-14, assumed_noise = 1e-8;

ik_status ik_gp_improvement_open(ik_pool *pool, const ik_gp_region *region, ik_gp_model *model,
                                 bool maximize, int64_t assumed, ik_gp_improvement *p) {
    const ik_gp_data *data = &model->problem.data;
    int64_t n = data->rows;
    *p = (ik_gp_improvement){region, model, .sign = maximize ? -1 : 1, .best = INFINITY, .rows = n};
    IK_TRY(IK_NEW(pool, p->x, (n + assumed) * data->dims));
    double **columns[] = {&p->y, &p->diagonal, &p->alpha};
    for (size_t i = 0; i < sizeof columns / sizeof *columns; i++)
        IK_TRY(IK_NEW(pool, *columns[i], n + assumed));
    memcpy(p->x, data->x, (size_t)(n * data->dims) * sizeof(double));
    for (int64_t i = 0; i < n; i++) {
        p->y[i] = data->y[i];
        p->diagonal[i] = ik_gp_row_noise(data, model->hyper.noise, i);
        p->alpha[i] = model->shuffled_alpha[i];
        p->best = fmin(p->best, ik_gp_row_value(p, i));
    }
    bool direct = n <= IK_GP_EXACT_VARIANCE_ROWS && ik_gp_factor_fits(&model->problem);
    ik_gp_solver solver = ik_gp_is_linear(model->solver_used) ? model->solver_used
                          : direct                            ? IK_GP_CHOLESKY
                                                              : ik_gp_dense_solver(&model->problem);
    if (!assumed)
        return ik_gp_use_solver(model, solver, &p->system);
    p->system = &p->grown;
    return ik_gp_problem_system(&model->problem, &model->hyper, ik_gp_methods_of(solver),
                                p->system);
}

double ik_gp_row_value(const ik_gp_improvement *p, int64_t row) {
    return p->sign * (p->y[row] - p->diagonal[row] * p->alpha[row]);
}

/* A linear solver would keep what it finds for an array's address, so it gets the model's own. */
static ik_gp_posterior posterior_at(const ik_gp_improvement *p, const double *points,
                                    int64_t count) {
    return (ik_gp_posterior){p->system == &p->grown ? p->y : p->model->problem.data.y, points,
                             .count = count};
}

static ik_status find_means(const ik_gp_improvement *p, const ik_gp_posterior *out) {
    const ik_gp_system *system = p->system;
    ik_gp_job job =
        ik_gp_job_between(&system->kernel, out->points, out->count, system->x, system->rows);
    job.v = ik_view_row_major(p->alpha, system->rows, 1);
    job.out = ik_view_row_major(out->mean, out->count, 1);
    return ik_gp_run(system->device_set, IK_GP_PRODUCT, &job);
}

ik_status ik_gp_assume_measured(ik_gp_improvement *p, const double *points, int64_t count) {
    int64_t dims = p->region->dims;
    ik_gp_posterior out = posterior_at(p, points, count);
    out.mean = p->y + p->rows;
    IK_TRY(p->system->solver->predict ? ik_gp_system_predict(p->system, &out)
                                      : find_means(p, &out));
    memcpy(p->x + p->rows * dims, points, (size_t)(count * dims) * sizeof *points);
    for (int64_t end = p->rows + count; p->rows < end; p->rows++) {
        p->alpha[p->rows] = 0;
        p->diagonal[p->rows] =
            assumed_noise * ik_gp_prior_variance(&p->system->kernel, p->x + p->rows * dims);
        p->best = fmin(p->best, ik_gp_row_value(p, p->rows));
    }
    return ik_gp_system_append(p->system, p->rows, p->x, p->diagonal);
}

typedef struct gain {
    double value, by_mean, by_variance;
} gain;

/* The improvement is the deviation times h(z) = pdf(z) + z cdf(z). Far below 0 those two cancel,
 * and the continued fraction of Mills's ratio gives h / cdf. */
static gain log_gain(const ik_gp_improvement *p, double mean, double variance) {
    enum { TERMS = 24 };
    double deviation = sqrt(fmax(variance, least_variance * p->system->mean_variance));
    double z = (p->best - p->sign * mean) / deviation, log_pdf = -(z * z + log(2 * M_PI)) / 2;
    double ratio = 0, log_h = 0;
    if (z > -5) {
        double cdf = erfc(-z / M_SQRT2) / 2, h = exp(log_pdf) + z * cdf;
        ratio = h / cdf;
        log_h = log(h);
    } else {
        for (int k = TERMS; k > 0; k--)
            ratio = k / (ratio - z);
        log_h = log_pdf + log(ratio / (ratio - z));
    }
    return (gain){log(deviation) + log_h, -p->sign / (ratio * deviation),
                  (1 - z / ratio) / (2 * deviation * deviation)};
}

/* The mean's and the variance's gradients share one pass, with each row weighted by both. */
static ik_status differentiate_densely(const ik_gp_improvement *p, const ik_gp_posterior *at,
                                       const gain *gains, double *weights, double *gradients) {
    const ik_gp_system *system = p->system;
    int64_t m = at->count, dims = system->kernel.dims;
    for (int64_t row = 0; row < system->rows; row++)
        for (int64_t i = 0; i < m; i++)
            weights[row * m + i] =
                gains[i].by_mean * p->alpha[row] - 2 * gains[i].by_variance * weights[row * m + i];
    ik_gp_job job = ik_gp_job_between(&system->kernel, at->points, m, system->x, system->rows);
    job.expression = system->kernel.expression;
    job.by_input = true;
    job.w = ik_gp_dense_view(ik_dense_packed(weights, m, system->rows));
    job.out = ik_view_row_major(gradients, m, dims);
    IK_TRY(ik_gp_start(system->device_set->host, IK_GP_DERIVATIVE, job));
    memset(at->variance_gradient, 0, (size_t)(m * dims) * sizeof(double));
    for (int64_t i = 0; i < m; i++)
        ik_gp_expression_diagonal(job.expression, at->points + i * dims,
                                  at->variance_gradient + i * dims);
    return IK_OK;
}

static ik_status evaluate(ik_pool *pool, const ik_gp_improvement *p, ik_gp_posterior at,
                          double *values, double *gradients) {
    ik_gp_system *system = p->system;
    int64_t m = at.count, dims = system->kernel.dims;
    bool linear = system->solver->predict != NULL;
    double *weights = NULL;
    gain *gains;
    IK_TRY(IK_NEW(pool, gains, m));
    IK_TRY(IK_NEW(pool, at.variance, m));
    at.mean = values;
    at.mean_gradient = gradients;
    if (gradients)
        IK_TRY(IK_NEW(pool, at.variance_gradient, m * dims));
    if (gradients && !linear)
        IK_TRY(IK_NEW(pool, weights, m * system->rows));
    IK_TRY(linear ? ik_gp_system_predict(system, &at) : find_means(p, &at));
    if (!linear)
        IK_TRY(ik_gp_posterior_variances(system, at.points, m, at.variance, weights));
    for (int64_t i = 0; i < m; i++) {
        gains[i] = log_gain(p, at.mean[i], at.variance[i]);
        values[i] = isnan(gains[i].value) ? -INFINITY : gains[i].value;
        for (int64_t row = p->model->data.rows; row < p->rows; row++)
            if (ik_gp_same_point(p->region, at.points + i * dims, p->x + row * dims))
                values[i] = -INFINITY;
    }
    if (weights)
        IK_TRY(differentiate_densely(p, &at, gains, weights, gradients));
    for (int64_t i = 0; gradients && i < m * dims; i++)
        gradients[i] = (linear ? gains[i / dims].by_mean : 1) * gradients[i] +
                       gains[i / dims].by_variance * at.variance_gradient[i];
    return IK_OK;
}

ik_status ik_gp_log_improvement(ik_gp_improvement *p, const double *points, int64_t count,
                                double *values, double *gradients) {
    ik_pool pool = {0};
    return ik_pool_release(&pool,
                           evaluate(&pool, p, posterior_at(p, points, count), values, gradients));
}
