/* The posterior's means, variances and their gradients at a query's points. */
#include "gp/model/predict/query.h"
#include "gp/solver/posterior.h"

/* Factoring costs as much as solving by CG for one point per this many training rows. */
enum { ROWS_PER_SOLVED_POINT = 200 };

ik_status ik_gp_use_solver(ik_gp_model *model, ik_gp_solver solver, ik_gp_system **system) {
    *system = ik_gp_is_linear(solver) ? &model->linear : &model->system;
    if ((*system)->solver == ik_gp_methods_of(solver))
        return IK_OK;
    ik_gp_system_close(*system, IK_OK);
    ik_status status =
        ik_gp_problem_system(&model->problem, &model->hyper, ik_gp_methods_of(solver), *system);
    return status == IK_OK ? IK_OK : ik_gp_system_close(*system, status);
}

static ik_gp_job job_to_rows(const ik_gp_model *model, const double *points, int64_t count) {
    const ik_gp_data *data = &model->problem.data;
    return ik_gp_job_between(&model->hyper.kernel, points, count, data->x, data->rows);
}

static ik_gp_job by_input(const ik_gp_model *model, const double *points, int64_t count,
                          double *out) {
    ik_gp_job job = job_to_rows(model, points, count);
    job.expression = model->hyper.expression;
    job.by_input = true;
    job.out = ik_view_row_major(out, count, model->data.dims);
    return job;
}

/* ---- Means, from a pass over the rows ---- */

static ik_status find_means(ik_gp_query *q, const ik_gp_posterior *out) {
    ik_gp_model *model = q->model;
    ik_view alpha = ik_view_row_major(model->shuffled_alpha, model->data.rows, 1);
    if (out->mean) {
        ik_gp_job job = job_to_rows(model, q->points, q->count);
        job.v = alpha;
        job.out = ik_view_row_major(out->mean, q->count, 1);
        IK_TRY(ik_gp_run(&model->device_set, IK_GP_PRODUCT, &job));
    }
    if (!out->mean_gradient)
        return IK_OK;
    double *ones;
    IK_TRY(IK_NEW(&q->pool, ones, q->count));
    for (int64_t i = 0; i < q->count; i++)
        ones[i] = 1;
    ik_gp_job job = by_input(model, q->points, q->count, out->mean_gradient);
    job.u = ik_view_row_major(ones, q->count, 1);
    job.v = alpha;
    return ik_gp_run(&model->device_set, IK_GP_DERIVATIVE, &job);
}

/* ---- Variances, from Cholesky or CG ---- */

static ik_gp_solver dense_solver(const ik_gp_query *q) {
    const ik_gp_model *model = q->model;
    int64_t n = model->data.rows;
    if (model->system.solver == &ik_gp_cholesky)
        return IK_GP_CHOLESKY;
    bool cheaper = n <= IK_GP_EXACT_VARIANCE_ROWS ||
                   (model->solver_asked != IK_GP_CG && q->count * ROWS_PER_SOLVED_POINT >= n);
    return cheaper && ik_gp_factor_fits(&model->problem) ? IK_GP_CHOLESKY
                                                         : ik_gp_dense_solver(&model->problem);
}

/* The variance is k(x, x) - k^T w with w = A^-1 k, so its gradient is dk(x, x) - 2 dk^T w. */
static ik_status differentiate_variances(ik_gp_query *q, ik_gp_system *system,
                                         const ik_gp_posterior *out) {
    int64_t n = system->rows, dims = system->kernel.dims;
    double *weights;
    IK_TRY(IK_NEW(&q->pool, weights, n * ik_min(q->count, IK_GP_BATCH)));
    for (int64_t first = 0; first < q->count; first += IK_GP_BATCH) {
        int64_t m = ik_min(IK_GP_BATCH, q->count - first);
        const double *points = q->points + first * dims;
        double *gradient = out->variance_gradient + first * dims;
        IK_TRY(ik_gp_posterior_variances(system, points, m, out->variance + first, weights));
        ik_gp_job job = by_input(q->model, points, m, gradient);
        job.w = ik_gp_dense_view(ik_dense_packed(weights, m, n));
        IK_TRY(ik_gp_start(system->device_set->host, IK_GP_DERIVATIVE, job));
        for (int64_t i = 0; i < m * dims; i++)
            gradient[i] *= -2;
        for (int64_t i = 0; i < m; i++)
            ik_gp_expression_diagonal(job.expression, points + i * dims, gradient + i * dims);
    }
    return IK_OK;
}

static ik_status solve_densely(ik_gp_query *q, const ik_gp_posterior *out) {
    ik_gp_system *system;
    IK_TRY(ik_gp_use_solver(q->model, dense_solver(q), &system));
    system->accuracy = (ik_gp_accuracy){0};
    if (out->variance)
        IK_TRY(out->variance_gradient
                   ? differentiate_variances(q, system, out)
                   : ik_gp_posterior_variances(system, q->points, q->count, out->variance, NULL));
    if (out->covariance)
        IK_TRY(ik_gp_posterior_covariance(system, q->points, q->count, out->covariance));
    q->request->converged &= !system->accuracy.fell_short;
    return IK_OK;
}

static ik_status ask_linear_solver(ik_gp_query *q, ik_gp_posterior out) {
    ik_gp_system *system;
    if (q->method != IK_GP_BY_LINEAR_SOLVER)
        out.variance = out.covariance = out.variance_gradient = NULL;
    IK_TRY(ik_gp_use_solver(q->model, q->model->solver_used, &system));
    return ik_gp_system_predict(system, &out);
}

ik_status ik_gp_find_posterior(ik_gp_query *q, ik_gp_posterior out) {
    ik_gp_model *model = q->model;
    IK_TRY(ik_gp_is_linear(model->solver_used) ? ask_linear_solver(q, out) : find_means(q, &out));
    if (q->method == IK_GP_BY_LINEAR_SOLVER || (!out.variance && !out.covariance))
        return IK_OK;
    if (q->method == IK_GP_BY_DENSE_SOLVER)
        return solve_densely(q, &out);
    /* Beside the noise, what far rows take off a variance is too little to pay for. */
    return ik_gp_bound_variances(&model->problem, &model->hyper,
                                 q->request->include_noise ? NULL : &model->summaries, q->points,
                                 q->count, out.variance);
}
