/* The iterative solver: everything the Cholesky factor gives, from conjugate gradients alone. */
#include "gp/cg.h"

#include <float.h>
#include <math.h>

/* Sampling error falls with rows times probes, so few rows take several batches of probes. */
enum { ROWS_TIMES_PROBES = 1 << 17, MOST_BATCHES = 8 };

static const double curvature_tol = 0.02;

static ik_status new_solve(ik_gp_system *system, int64_t columns, ik_gp_solve *solve, double **b) {
    int64_t count = system->rows * columns;
    *solve = (ik_gp_solve){.columns = (int)columns, .tol = system->problem->tol};
    IK_TRY(IK_NEW(&system->scratch, *b, count));
    IK_TRY(IK_NEW(&system->scratch, solve->x, count));
    solve->b = *b;
    return IK_NEW(&system->scratch, solve->residual, count);
}

/* b^T x + x^T r falls short of b^T A^-1 b by r^T A^-1 r alone, and never exceeds it. */
static void explained_by(const ik_gp_system *system, const ik_gp_solve *solve, double *explained) {
    double corrections[IK_GP_BATCH];
    ik_gp_batch batch = ik_gp_batch_of(system, solve->columns);
    ik_gp_dots(batch, solve->b, solve->x, NULL, explained);
    ik_gp_dots(batch, solve->x, solve->residual, NULL, corrections);
    for (int c = 0; c < solve->columns; c++)
        explained[c] += corrections[c];
}

static ik_gp_view first_column(const double *batch, int64_t rows) {
    return (ik_gp_view){(void *)batch, rows, 1, IK_GP_BATCH, 1};
}

/* Takes alpha from the first column, and clears that so that it counts as no probe. */
static void take_target(const ik_gp_system *system, ik_gp_solve *solve, ik_gp_terms *terms) {
    double explained[IK_GP_BATCH];
    explained_by(system, solve, explained);
    terms->misfit = explained[0];
    for (int64_t i = 0; i < system->rows; i++) {
        terms->alpha[i] = solve->x[i * IK_GP_BATCH];
        solve->x[i * IK_GP_BATCH] = 0;
    }
    solve->sizes[0] = 0;
}

/* log det A = log det P + the mean of the probes' log forms, for probes with covariance P. */
static void estimate_log_determinant(const ik_gp_system *system, const double *forms, double bias,
                                     ik_gp_terms *terms) {
    double probes = terms->probes, n = (double)system->rows, mean = 0, squares = 0;
    for (int i = 0; i < terms->probes; i++)
        mean += forms[i] / probes;
    for (int i = 0; i < terms->probes; i++)
        squares += (forms[i] - mean) * (forms[i] - mean);
    double contrast =
        system->kernel.outputscale / fmax(system->mean_noise, ik_gp_least_diagonal(system));
    double rounding = DBL_EPSILON * (n + terms->misfit) * sqrt(n) * (8 + contrast);
    terms->log_determinant = system->cg->preconditioner.log_determinant + mean;
    terms->error = hypot(sqrt(squares / (probes - 1) / probes), bias + rounding);
}

static ik_status compute_terms(ik_gp_system *system, ik_gp_traces traces, ik_gp_terms *terms) {
    const ik_gp_preconditioner *preconditioner = &system->cg->preconditioner;
    int64_t n = system->rows, sign_count = n + preconditioner->low_rank.rank;
    int batches = (int)ik_min(ik_ceil_div(ROWS_TIMES_PROBES, n * IK_GP_BATCH), MOST_BATCHES);
    double *b, forms[MOST_BATCHES * IK_GP_BATCH] = {0}, bias = 0;
    uint32_t *signs;
    ik_gp_solve solve;
    IK_TRY(new_solve(system, IK_GP_BATCH, &solve, &b));
    IK_TRY(IK_NEW(&system->scratch, solve.preconditioned_b, n * IK_GP_BATCH));
    IK_TRY(IK_NEW(&system->scratch, signs, sign_count));
    solve.quadrature = true;

    for (int batch = 0; batch < batches; batch++) {
        bool has_target = batch == 0;
        IK_TRY(ik_gp_probe_signs(system->problem, batch, sign_count, signs));
        IK_TRY(preconditioner->sample(system, preconditioner, signs, b));
        if (has_target)
            ik_gp_copy_view(first_column(b, n), ik_gp_row_major(system->problem->data.y, n, 1));
        IK_TRY(ik_gp_cg_solve(system, &solve));
        if (has_target) {
            bias += fabs(solve.errors[0]);
            take_target(system, &solve, terms);
        }
        double sizes = 0;
        for (int c = has_target; c < IK_GP_BATCH; c++) {
            forms[terms->probes++] = solve.log_forms[c];
            bias += solve.log_form_errors[c] / (batches * IK_GP_BATCH - 1);
            sizes += solve.sizes[c];
        }
        if (traces != IK_GP_NO_TRACES)
            IK_TRY(ik_gp_add_probes(system, solve.x, solve.preconditioned_b, IK_GP_BATCH, sizes,
                                    terms));
    }
    if (traces != IK_GP_NO_TRACES)
        ik_gp_average_traces(system, terms);
    estimate_log_determinant(system, forms, bias, terms);
    return IK_OK;
}

/* out = beta out + alpha (B^T X + X^T R) for a row-major B[n, p] that is solved batch by batch. */
static ik_status add_quadratic(ik_gp_system *system, const double *b, int64_t p, ik_gp_solve goal,
                               double alpha, double beta, double *out) {
    int64_t n = system->rows;
    double *batch, *x, *residual;
    ik_gp_solve solve;
    IK_TRY(new_solve(system, ik_min(p, IK_GP_BATCH), &solve, &batch));
    IK_TRY(IK_NEW(&system->scratch, x, n * p));
    IK_TRY(IK_NEW(&system->scratch, residual, n * p));
    solve.tol = goal.tol;
    solve.rough = goal.rough;
    for (int64_t first = 0; first < p; first += IK_GP_BATCH) {
        int64_t columns = solve.columns = (int)ik_min(IK_GP_BATCH, p - first);
        ik_gp_copy_view(ik_gp_row_major(batch, n, columns),
                        (ik_gp_view){(void *)(b + first), n, columns, p, 1});
        IK_TRY(ik_gp_cg_solve(system, &solve));
        ik_gp_copy_view((ik_gp_view){x + first, n, columns, p, 1},
                        ik_gp_row_major(solve.x, n, columns));
        ik_gp_copy_view((ik_gp_view){residual + first, n, columns, p, 1},
                        ik_gp_row_major(solve.residual, n, columns));
    }
    ik_dense_engine *host = &system->team->host->dense;
    ik_dense_product product = {
        ik_dense_packed(b, p, n), ik_dense_packed(x, p, n), ik_dense_packed(out, p, p),
        .transpose_b = true,      .alpha = alpha,           .beta = beta};
    IK_TRY(ik_dense_multiply(host, &product));
    product.a = product.b;
    product.b.data = residual;
    product.beta = 1;
    return ik_dense_multiply(host, &product);
}

static ik_status quadratic(ik_gp_system *system, const double *b, int64_t p, double *out) {
    IK_TRY(
        add_quadratic(system, b, p, (ik_gp_solve){.tol = curvature_tol, .rough = true}, 1, 0, out));
    for (int64_t j = 0; j < p; j++) /* what the early stop left out */
        out[j * (p + 1)] *= 1 + 2 * curvature_tol * curvature_tol;
    return IK_OK;
}

/* A variance is what little the data leave of the prior's, so its solve must be tighter. */
static double variance_tol(const ik_gp_system *system) {
    double share = fmin(1, system->mean_noise / system->kernel.outputscale);
    return fmin(system->problem->tol, fmax(system->problem->tol * sqrt(share), 1e-9));
}

/* Row-major K(training, points), which is column-major K(points, training). */
static ik_status fill_cross(ik_gp_system *system, const double *points, int64_t m, double *cross) {
    return ik_gp_start_fill(system->team->host, &system->kernel, points, system->x, false,
                            ik_dense_packed(cross, m, system->rows));
}

static ik_status variance(ik_gp_system *system, const double *points, int64_t m, double *out) {
    double *cross;
    ik_gp_solve solve;
    IK_TRY(new_solve(system, ik_min(m, IK_GP_BATCH), &solve, &cross));
    solve.tol = variance_tol(system);
    for (int64_t first = 0; first < m; first += IK_GP_BATCH) {
        solve.columns = (int)ik_min(IK_GP_BATCH, m - first);
        IK_TRY(fill_cross(system, points + first * system->kernel.dims, solve.columns, cross));
        IK_TRY(ik_gp_cg_solve(system, &solve));
        explained_by(system, &solve, out + first);
    }
    for (int64_t i = 0; i < m; i++)
        out[i] = ik_gp_prior_variance(&system->kernel, points + i * system->kernel.dims) - out[i];
    return IK_OK;
}

static ik_status covariance(ik_gp_system *system, const double *points, int64_t m, double *out) {
    double *cross;
    IK_TRY(IK_NEW(&system->scratch, cross, system->rows * m));
    IK_TRY(fill_cross(system, points, m, cross));
    IK_TRY(ik_gp_start_fill(system->team->host, &system->kernel, points, points, false,
                            ik_dense_packed(out, m, m)));
    return add_quadratic(system, cross, m, (ik_gp_solve){.tol = variance_tol(system)}, -1, 1, out);
}

static ik_status weights(ik_gp_system *system, const double *points, int64_t m, double *out) {
    double *cross;
    ik_gp_solve solve;
    IK_TRY(new_solve(system, m, &solve, &cross));
    solve.tol = variance_tol(system);
    solve.x = out;
    IK_TRY(fill_cross(system, points, m, cross));
    return ik_gp_cg_solve(system, &solve);
}

const ik_gp_method ik_gp_iterative = {ik_gp_cg_open, compute_terms, quadratic,
                                      variance,      covariance,    weights};
