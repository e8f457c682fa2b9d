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
    ik_gp_sparse u;
    int64_t rank;
    double *g, *sides; /* on the worker */
    double *by_variance;
    double misfit;   /* y^T A^-1 y */
    double of_scale; /* the derivative by log V^T V, while the regressions stay as they are */
} reverse_pass;

static ik_status new_on_worker(const reverse_pass *pass, int64_t columns, double **array) {
    return IK_NEW_ON(&pass->system->scratch, pass->u.worker->queue.device, *array,
                     pass->u.count * columns);
}

/* to = keep to + from, with each row of `from` times its weight. */
static ik_status add_rows(const reverse_pass *pass, int64_t columns, const double *keep, double *to,
                          const double *weights, const double *from) {
    return ik_gp_combine(ik_gp_batch_of(pass->system, pass->u.worker, columns), keep, NULL,
                         (ik_gp_terms){to, from, .weights = weights});
}

/* Leaves 2 G in `g`. */
static ik_status differentiate_by_regressions(reverse_pass *pass, const double *y) {
    ik_gp_system *system = pass->system;
    const ik_gp_sparse_factor *factor = system->sparse;
    const ik_gp_sparse *u = &pass->u;
    int64_t n = system->rows, rank = pass->rank;
    ik_dense g = ik_dense_packed(pass->g, rank, n);
    double *t, *e, *c, *pairs, *leverage = pass->by_variance;
    IK_TRY(IK_NEW(&system->scratch, t, n));
    IK_TRY(IK_NEW(&system->scratch, e, n));
    IK_TRY(IK_NEW(&system->scratch, c, rank));
    IK_TRY(new_on_worker(pass, u->width, &pairs));
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PRODUCT, u, y, y, 1, t));
    IK_TRY(ik_gp_take_low_rank(system, 1, memcpy(e, t, (size_t)n * sizeof *e), c));
    IK_TRY(add_rows(pass, rank, NULL, pass->g, NULL, factor->whitened));
    IK_TRY(ik_gp_dense_solve(u->worker, factor->inner, false, g));
    IK_TRY(ik_gp_column_squares(u->worker, g, leverage));
    IK_TRY(ik_gp_dense_solve(u->worker, factor->inner, true, g));
    IK_TRY(ik_gp_dense_multiply(u->worker, (ik_dense_product){ik_dense_packed(c, rank, 1),
                                                              ik_dense_packed(e, 1, n), g,
                                                              .alpha = -2, .beta = 2}));
    for (int64_t k = 0; k < rank; k++)
        pass->misfit += c[k] * c[k];
    for (int64_t i = 0; i < n; i++) {
        double along = leverage[i] - e[i] * (t[i] - e[i]); /* a row of G times that of Z */
        pass->of_scale += along;
        pass->misfit += e[i] * e[i];
        pass->by_variance[i] = factor->scales[i] * factor->scales[i] * (1 - along - e[i] * t[i]);
        e[i] *= 2 * factor->scales[i];
    }
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PAIRS, u, e, y, 1, pass->sides));
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PAIRS, u, pass->g, factor->basis, rank, pairs));
    return add_rows(pass, u->width, ik_gp_ones, pass->sides, u->scales, pairs);
}

/* A row's regression adds a^T dC w to dF, where w = (-b, 1) and a = w dF/dd - the solved sides. */
static ik_status differentiate_by_basis(reverse_pass *pass, double *by_basis) {
    ik_gp_system *system = pass->system;
    const ik_gp_sparse_factor *factor = system->sparse;
    ik_gp_sparse a = pass->u;
    int64_t n = system->rows, rank = pass->rank;
    double *scales;
    IK_TRY(IK_NEW(&system->scratch, scales, n));
    for (int64_t i = 0; i < n; i++)
        scales[i] = -1 / factor->scales[i];
    IK_TRY(add_rows(pass, a.width, ik_gp_ones, pass->sides, pass->by_variance, a.weights));
    a.weights = pass->sides;
    a.own = pass->by_variance;
    a.scales = scales;
    IK_TRY(
        ik_gp_sparse_apply(IK_GP_SPARSE_PRODUCT, &a, factor->basis, factor->basis, rank, by_basis));
    IK_TRY(add_rows(pass, rank, ik_gp_ones, pass->g, NULL, by_basis));
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_TRANSPOSE, &pass->u, NULL, pass->g, rank, by_basis));
    return ik_gp_sparse_apply(IK_GP_SPARSE_TRANSPOSE, &a, by_basis, factor->whitened, rank,
                              by_basis);
}

/* Adds the sum of `weights` times the derivatives of a part's K(pivots, x). */
static ik_status add_kernel_derivatives(ik_gp_system *system, ik_gp_worker *worker,
                                        const ik_gp_basis_part *part, const double *x,
                                        ik_dense weights, double of_scale, double *gradient) {
    const ik_gp_kernel *kernel = &part->kernel;
    int64_t columns = ik_gp_derivative_columns(kernel), count = kernel->expression->parameter_count;
    double *by_row, *by_parameter;
    IK_TRY(IK_NEW(&system->scratch, by_row, weights.rows * columns));
    IK_TRY(IK_NEW(&system->scratch, by_parameter, count));
    ik_gp_job job = ik_gp_job_between(kernel, part->pivots, weights.rows, x, weights.columns);
    job.w = ik_gp_dense_view(weights);
    job.out = ik_view_row_major(by_row, weights.rows, columns);
    IK_TRY(ik_gp_start(worker, IK_GP_DERIVATIVE, job));
    IK_TRY(ik_gp_collect(worker));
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
    ik_gp_worker *worker = pass->u.worker, *host = system->device_set->host;
    int64_t n = system->rows, rank = pass->rank;
    ik_dense cross = ik_dense_packed(NULL, rank, n), among = ik_dense_packed(NULL, rank, rank);
    IK_TRY(new_on_worker(pass, rank, &cross.data));
    IK_TRY(IK_NEW(&system->scratch, among.data, rank * rank));
    IK_TRY(differentiate_by_basis(pass, cross.data));
    IK_TRY(ik_gp_dense_solve(worker, factor->pivot_factor.matrix, true, cross));
    IK_TRY(ik_gp_dense_multiply(worker,
                                (ik_dense_product){ik_dense_packed(factor->basis, rank, n), cross,
                                                   among, .transpose_b = true, .alpha = -0.5}));
    IK_TRY(ik_dense_solve(&host->dense, factor->pivot_factor.matrix, true, among));
    for (int64_t j = 0; j < rank; j++)
        among.data[j * (rank + 1)] *= 1 + IK_GP_PIVOT_JITTER;
    for (int i = 0; i < IK_GP_BASIS_PARTS; i++) {
        const ik_gp_basis_part *part = &factor->pivot_factor.parts[i];
        int64_t first = part->first, count = part->count;
        if (!count)
            continue;
        IK_TRY(add_kernel_derivatives(system, worker, part, ik_gp_graph_copy_of(system)->x,
                                      ik_dense_part(cross, first, 0, count, n), pass->of_scale,
                                      gradient));
        IK_TRY(add_kernel_derivatives(system, host, part, part->pivots,
                                      ik_dense_part(among, first, first, count, count), 0,
                                      gradient));
    }
    return IK_OK;
}

/* Sets F and its gradient, as a regression's sums. */
static ik_status differentiate_in_reverse(ik_gp_system *system, const double *y, double *sums) {
    IK_TRY(ik_gp_find_sparse_factor(system));
    IK_TRY(ik_gp_prepare_transpose(system));
    ik_gp_regression job = ik_gp_rows_regression(system);
    reverse_pass pass = {system, ik_gp_whitening(system), .rank = job.rank};
    IK_TRY(new_on_worker(&pass, job.rank, &pass.g));
    IK_TRY(new_on_worker(&pass, job.width, &pass.sides));
    IK_TRY(IK_NEW(&system->scratch, pass.by_variance, job.count));
    IK_TRY(differentiate_by_regressions(&pass, y));
    job.sums = sums;
    job.by_variance = pass.by_variance;
    job.sides = pass.sides;
    IK_TRY(ik_gp_share_regression(system, &job));
    sums[0] = system->sparse->log_determinant + pass.misfit;
    return add_basis_derivatives(&pass, sums + 1);
}

/* The information is that of the neighbours alone, which steers well enough beside a basis. */
ik_status ik_gp_vecchia_slopes(ik_gp_system *system, ik_gp_slopes *slopes) {
    int64_t p = system->kernel.expression->parameter_count + 1;
    double *y;
    IK_TRY(ik_gp_in_order(&system->scratch, system, slopes->b, &y));
    IK_TRY(ik_gp_link_rows(system));
    ik_gp_regression plain = ik_gp_rows_regression(system);
    bool has_basis = plain.rank > 0;
    plain.rank = 0;
    plain.rows.basis = NULL;
    plain.rows.values = y;
    plain.information = slopes->information != NULL;
    IK_TRY(IK_NEW(&system->scratch, plain.sums, 1 + p + (plain.information ? p * (p + 1) / 2 : 0)));
    if (!has_basis || plain.information)
        IK_TRY(ik_gp_share_regression(system, &plain));
    if (has_basis)
        IK_TRY(differentiate_in_reverse(system, y, plain.sums));
    slopes->value = plain.sums[0] / -2;
    for (int64_t k = 0, at = 1 + p; k < p; k++) {
        slopes->gradient[k] = plain.sums[1 + k] / -2;
        for (int64_t l = 0; slopes->information && l <= k; l++)
            slopes->information[k * p + l] = slopes->information[l * p + k] = plain.sums[at++];
    }
    return isnan(slopes->value) ? ik_gp_singular(system) : IK_OK;
}
