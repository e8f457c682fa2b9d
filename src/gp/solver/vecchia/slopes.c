/* The exact derivatives of F = log det A + y^T A^-1 y, for the approximate A of factor.h.
 *
 * Without a basis, F is a sum over the rows, and one pass gives all. With one, F is differentiated
 * in reverse. For t = U y, c = M^-1 Z^T t and e = t - Z c, its derivative by Z is 2 G, where
 * G = Z M^-1 - e c^T, and by t it is 2 e. From those come the derivatives by each row's regression,
 * and then by V, which enters both Z and the regressions' covariances.
 */
#include "gp/solver/vecchia/factor.h"

#include <math.h>
#include <string.h>

typedef struct reverse_pass {
    ik_gp_system *system;
    int64_t rank;
    double *g;
    double *by_variance, *sides;
    double misfit;   /* y^T A^-1 y */
    double of_scale; /* the derivative by log V^T V, while the regressions stay as they are */
} reverse_pass;

static ik_status differentiate_by_regressions(reverse_pass *pass, const double *y) {
    ik_gp_system *system = pass->system;
    const ik_gp_sparse_factor *factor = system->sparse;
    ik_gp_sparse u = ik_gp_whitening(system);
    int64_t n = system->rows, rank = pass->rank;
    double *t, *e, *c;
    IK_TRY(IK_NEW(&system->scratch, t, n));
    IK_TRY(IK_NEW(&system->scratch, e, n));
    IK_TRY(IK_NEW(&system->scratch, c, rank));
    IK_TRY(ik_gp_sparse_multiply(&u, y, y, 1, t));
    IK_TRY(ik_gp_take_low_rank(system, 1, memcpy(e, t, (size_t)n * sizeof *e), c));
    memcpy(pass->g, factor->whitened, (size_t)(n * rank) * sizeof *pass->g);
    IK_TRY(ik_dense_solve_both(&system->device_set->host->dense, factor->inner,
                               ik_dense_packed(pass->g, rank, n)));
    for (int64_t k = 0; k < rank; k++)
        pass->misfit += c[k] * c[k];
    for (int64_t i = 0; i < n; i++) {
        double along = 0;
        for (int64_t k = 0; k < rank; k++)
            along += (pass->g[i * rank + k] -= e[i] * c[k]) * factor->whitened[i * rank + k];
        pass->of_scale += along;
        pass->misfit += e[i] * e[i];
        pass->by_variance[i] = u.scales[i] * u.scales[i] * (1 - along - e[i] * t[i]);
    }
    IK_TRY(ik_gp_sparse_pair_up(&u, pass->g, factor->basis, rank, pass->sides));
    for (int64_t i = 0; i < n; i++)
        for (int64_t link = i * u.width; link < (i + 1) * u.width && u.neighbours[link] >= 0;
             link++)
            pass->sides[link] =
                2 * u.scales[i] * (pass->sides[link] + e[i] * y[u.neighbours[link]]);
    return IK_OK;
}

/* A row's regression adds a^T dC w to dF, where w = (-b, 1) and a = w dF/dd - the solved sides. */
static ik_status differentiate_by_basis(reverse_pass *pass, double *by_basis) {
    ik_gp_system *system = pass->system;
    const ik_gp_sparse_factor *factor = system->sparse;
    ik_gp_sparse u = ik_gp_whitening(system), a = u;
    int64_t n = system->rows, rank = pass->rank;
    double *scales;
    IK_TRY(IK_NEW(&system->scratch, scales, n));
    for (int64_t i = 0; i < n; i++) {
        scales[i] = -1 / u.scales[i];
        for (int64_t link = i * u.width; link < (i + 1) * u.width; link++)
            pass->sides[link] += pass->by_variance[i] * u.weights[link];
    }
    a.weights = pass->sides;
    a.own = pass->by_variance;
    a.scales = scales;
    IK_TRY(ik_gp_sparse_multiply(&a, factor->basis, factor->basis, rank, by_basis));
    for (int64_t i = 0; i < n * rank; i++) {
        pass->g[i] = 2 * pass->g[i] + by_basis[i];
        by_basis[i] = 0;
    }
    IK_TRY(ik_gp_sparse_add_transposed(&u, pass->g, rank, by_basis));
    return ik_gp_sparse_add_transposed(&a, factor->whitened, rank, by_basis);
}

/* Adds the sum of `weights` times the derivatives of K(pivots, x). */
static ik_status add_kernel_derivatives(ik_gp_system *system, const double *x, ik_dense weights,
                                        double of_scale, double *gradient) {
    const ik_gp_kernel *kernel = &system->kernel;
    int64_t columns = ik_gp_derivative_columns(kernel), count = kernel->expression->parameter_count;
    double *by_row, *by_parameter;
    IK_TRY(IK_NEW(&system->scratch, by_row, weights.rows * columns));
    IK_TRY(IK_NEW(&system->scratch, by_parameter, count));
    ik_gp_job job = ik_gp_job_between(kernel, system->ordering->graph->pivots, weights.rows, x,
                                      weights.columns);
    job.w = ik_gp_dense_view(weights);
    job.out = ik_view_row_major(by_row, weights.rows, columns);
    IK_TRY(ik_gp_start(system->device_set->host, IK_GP_DERIVATIVE, job));
    for (int64_t i = columns; i < weights.rows * columns; i++)
        by_row[i % columns] += by_row[i];
    ik_gp_by_parameter(kernel, by_row, of_scale, by_parameter);
    for (int64_t k = 0; k < count; k++)
        gradient[k] += by_parameter[k];
    return IK_OK;
}

static ik_status add_basis_derivatives(reverse_pass *pass, double *gradient) {
    ik_gp_system *system = pass->system;
    const ik_gp_sparse_factor *factor = system->sparse;
    ik_dense_engine *host = &system->device_set->host->dense;
    int64_t n = system->rows, rank = pass->rank;
    ik_dense cross = ik_dense_packed(NULL, rank, n), among = ik_dense_packed(NULL, rank, rank);
    IK_TRY(IK_NEW(&system->scratch, cross.data, n * rank));
    IK_TRY(IK_NEW(&system->scratch, among.data, rank * rank));
    IK_TRY(differentiate_by_basis(pass, cross.data));
    IK_TRY(ik_dense_solve(host, factor->pivot_factor, true, cross));
    IK_TRY(
        ik_dense_multiply(host, &(ik_dense_product){ik_dense_packed(factor->basis, rank, n), cross,
                                                    among, .transpose_b = true, .alpha = -0.5}));
    IK_TRY(ik_dense_solve(host, factor->pivot_factor, true, among));
    for (int64_t j = 0; j < rank; j++)
        among.data[j * (rank + 1)] *= 1 + IK_GP_PIVOT_JITTER;
    IK_TRY(add_kernel_derivatives(system, system->ordering->x, cross, pass->of_scale, gradient));
    return add_kernel_derivatives(system, system->ordering->graph->pivots, among, 0, gradient);
}

static ik_status differentiate_in_reverse(ik_gp_system *system, const double *y,
                                          ik_gp_slopes *out) {
    IK_TRY(ik_gp_find_sparse_factor(system));
    ik_gp_regression job = ik_gp_rows_regression(system);
    reverse_pass pass = {system, .rank = job.rank};
    IK_TRY(IK_NEW(&system->scratch, pass.g, job.count * job.rank));
    IK_TRY(IK_NEW(&system->scratch, pass.by_variance, job.count));
    IK_TRY(IK_NEW(&system->scratch, pass.sides, job.count * job.width));
    IK_TRY(differentiate_by_regressions(&pass, y));
    out->value = system->sparse->log_determinant + pass.misfit;
    job.gradient = out->gradient;
    job.by_variance = pass.by_variance;
    job.sides = pass.sides;
    IK_TRY(ik_gp_regress(&system->device_set->host->queue, &job));
    return add_basis_derivatives(&pass, out->gradient);
}

/* The information is that of the neighbours alone, which steers well enough beside a basis. */
ik_status ik_gp_vecchia_slopes(ik_gp_system *system, ik_gp_slopes *slopes) {
    double *y;
    IK_TRY(ik_gp_in_order(&system->scratch, system, slopes->b, &y));
    IK_TRY(ik_gp_link_rows(system));
    ik_gp_regression plain = ik_gp_rows_regression(system);
    bool has_basis = plain.rank > 0;
    plain.rank = 0;
    plain.values = y;
    plain.gradient = slopes->gradient;
    plain.information = slopes->information;
    plain.sum = &slopes->value;
    if (!has_basis || slopes->information)
        IK_TRY(ik_gp_regress(&system->device_set->host->queue, &plain));
    if (has_basis)
        IK_TRY(differentiate_in_reverse(system, y, slopes));
    slopes->value /= -2;
    for (int k = 0; k <= system->kernel.expression->parameter_count; k++)
        slopes->gradient[k] /= -2;
    return isnan(slopes->value) ? ik_gp_singular(system) : IK_OK;
}
