/* The iterative solver: everything the Cholesky factor gives, from conjugate gradients alone. */
#include "gp/solver/cg/cg.h"
#include "gp/solver/traces.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Sampling error falls with rows times probes, so few rows take several batches of probes. */
enum { ROWS_TIMES_PROBES = 1 << 17, MOST_BATCHES = 8 };

static const double rough_tol = 0.02;

static ik_status new_batch(ik_gp_system *system, int64_t columns, ik_gp_cg_batch *batch,
                           double **b) {
    int64_t count = system->rows * columns;
    *batch = (ik_gp_cg_batch){.columns = (int)columns, .tol = system->tol};
    IK_TRY(IK_NEW(&system->scratch, *b, count));
    IK_TRY(IK_NEW(&system->scratch, batch->x, count));
    batch->b = *b;
    return IK_NEW(&system->scratch, batch->residual, count);
}

/* Some columns of a row-major array that is `width` wide. */
static ik_view columns_of(const double *array, int64_t rows, int64_t width, int64_t first,
                          int64_t count) {
    return (ik_view){(void *)(array + first), rows, count, width, 1};
}

/* ---- Solving ---- */

/* Row-major K(rows, points), which is column-major K(points, rows). */
static ik_status fill_cross(ik_gp_system *system, const double *points, int64_t m, double *cross) {
    return ik_gp_start_fill(system->device_set->host, &system->kernel, points, system->x, false,
                            ik_dense_packed(cross, m, system->rows));
}

/* Solves batch by batch. `residual` may be NULL. */
static ik_status solve_batches(ik_gp_system *system, const ik_gp_solve *solve, double *residual) {
    int64_t n = system->rows, p = solve->columns;
    double *b;
    ik_gp_cg_batch batch;
    IK_TRY(new_batch(system, ik_min(p, IK_GP_BATCH), &batch, &b));
    batch.tol = solve->rough ? rough_tol : solve->tol > 0 ? solve->tol : system->tol;
    batch.rough = solve->rough;
    batch.wants_residual = residual != NULL;
    for (int64_t first = 0; first < p; first += IK_GP_BATCH) {
        int64_t count = batch.columns = (int)ik_min(IK_GP_BATCH, p - first);
        if (solve->b)
            ik_gp_copy_view(ik_view_row_major(b, n, count),
                            columns_of(solve->b, n, p, first, count));
        else
            IK_TRY(fill_cross(system, solve->points + first * system->kernel.dims, count, b));
        IK_TRY(ik_gp_cg_solve(system, &batch));
        if (solve->squares)
            memcpy(solve->squares + first, batch.squares, (size_t)count * sizeof(double));
        if (solve->x)
            ik_gp_copy_view(columns_of(solve->x, n, p, first, count),
                            ik_view_row_major(batch.x, n, count));
        if (residual)
            ik_gp_copy_view(columns_of(residual, n, p, first, count),
                            ik_view_row_major(batch.residual, n, count));
    }
    return IK_OK;
}

/* The Gram matrix is B^T X + X^T R, as with the squares. */
static ik_status solve_with_gram(ik_gp_system *system, ik_gp_solve solve) {
    int64_t n = system->rows, p = solve.columns;
    double *cross, *residual, *squares;
    if (!solve.b) {
        IK_TRY(IK_NEW(&system->scratch, cross, n * p));
        IK_TRY(fill_cross(system, solve.points, p, cross));
        solve.b = cross;
    }
    if (!solve.x)
        IK_TRY(IK_NEW(&system->scratch, solve.x, n * p));
    IK_TRY(IK_NEW(&system->scratch, residual, n * p));
    IK_TRY(IK_NEW(&system->scratch, squares, p));
    solve.squares = solve.squares ? solve.squares : squares;
    IK_TRY(solve_batches(system, &solve, residual));
    const double *factors[] = {solve.b, solve.x, residual};
    for (int i = 0; i < 2; i++)
        IK_TRY(ik_dense_multiply(&system->device_set->host->dense,
                                 &(ik_dense_product){ik_dense_packed(factors[i], p, n),
                                                     ik_dense_packed(factors[i + 1], p, n),
                                                     ik_dense_packed(solve.gram, p, p),
                                                     .transpose_b = true,
                                                     .alpha = solve.gram_weight, .beta = 1}));
    for (int64_t j = 0; solve.rough && j < p; j++) /* what the early stop left out */
        solve.gram[j * (p + 1)] += solve.gram_weight * 2 * rough_tol * rough_tol * solve.squares[j];
    return IK_OK;
}

static ik_status solve_columns(ik_gp_system *system, const ik_gp_solve *solve) {
    return solve->gram ? solve_with_gram(system, *solve) : solve_batches(system, solve, NULL);
}

/* ---- The determinant and its derivatives ---- */

/* Hands over the first column's solution, and clears it so that it counts as no probe. Returns its
 * square. */
static double take_first_column(const ik_gp_system *system, ik_gp_cg_batch *batch,
                                const ik_gp_solve *solve) {
    for (int64_t i = 0; i < system->rows; i++) {
        if (solve->x)
            solve->x[i] = batch->x[i * IK_GP_BATCH];
        batch->x[i * IK_GP_BATCH] = 0;
    }
    if (solve->squares)
        *solve->squares = batch->squares[0];
    return batch->squares[0];
}

/* log det A = log det P + the mean of the probes' log forms, for probes with covariance P. */
static void estimate_logarithm(const ik_gp_system *system, const double *forms, double bias,
                               double square, ik_gp_determinant *determinant) {
    double probes = determinant->probes, n = (double)system->rows, mean = 0, squares = 0;
    for (int i = 0; i < determinant->probes; i++)
        mean += forms[i] / probes;
    for (int i = 0; i < determinant->probes; i++)
        squares += (forms[i] - mean) * (forms[i] - mean);
    double contrast =
        system->mean_variance / fmax(system->mean_diagonal, ik_gp_least_diagonal(system));
    double rounding = DBL_EPSILON * (n + square) * sqrt(n) * (8 + contrast);
    determinant->logarithm = system->cg->preconditioner.log_determinant + mean;
    determinant->error = hypot(sqrt(squares / (probes - 1) / probes), bias + rounding);
}

static ik_status log_det(ik_gp_system *system, ik_gp_determinant *determinant) {
    const ik_gp_preconditioner *preconditioner = &system->cg->preconditioner;
    const ik_gp_solve *solve = determinant->solve;
    int64_t n = system->rows, sign_count = n + preconditioner->rank;
    int batches = (int)ik_min(ik_ceil_div(ROWS_TIMES_PROBES, n * IK_GP_BATCH), MOST_BATCHES);
    double *b, forms[MOST_BATCHES * IK_GP_BATCH] = {0}, bias = 0, square = 0;
    uint32_t *signs;
    ik_gp_cg_batch batch;
    ik_gp_trace_sums sums = {0};
    IK_TRY(new_batch(system, IK_GP_BATCH, &batch, &b));
    if (determinant->inverse_diagonal)
        IK_TRY(IK_NEW(&system->scratch, batch.preconditioned_b, n * IK_GP_BATCH));
    IK_TRY(IK_NEW(&system->scratch, signs, sign_count));
    if (determinant->inverse_diagonal)
        IK_TRY(ik_gp_traces_begin(system, determinant, &sums));
    batch.quadrature = true;

    for (int number = 0; number < batches; number++) {
        bool shared = solve && number == 0;
        IK_TRY(ik_gp_probe_signs(system, number, sign_count, signs));
        IK_TRY(preconditioner->sample(system, preconditioner, signs, b));
        if (shared)
            ik_gp_copy_view(columns_of(b, n, IK_GP_BATCH, 0, 1), ik_view_row_major(solve->b, n, 1));
        IK_TRY(ik_gp_cg_solve(system, &batch));
        if (shared) {
            bias += fabs(batch.errors[0]);
            square = take_first_column(system, &batch, solve);
        }
        double sizes = 0;
        for (int c = shared; c < IK_GP_BATCH; c++) {
            forms[determinant->probes++] = batch.log_forms[c];
            bias += batch.log_form_errors[c] / (batches * IK_GP_BATCH - 1);
            sizes += batch.sizes[c];
        }
        if (sums.result)
            IK_TRY(ik_gp_traces_add_probes(&sums, batch.x, batch.preconditioned_b, sizes));
    }
    if (sums.result)
        ik_gp_traces_end(&sums);
    estimate_logarithm(system, forms, bias, square, determinant);
    return IK_OK;
}

/* Only the preconditioner is kept between solves, and it costs less than one of them. */
static ik_status append(ik_gp_system *system, int64_t old_rows) {
    (void)old_rows;
    ik_gp_cg_close(system);
    ik_pool_release(&system->state, IK_OK);
    return ik_gp_cg_open(system);
}

const ik_gp_solver_methods ik_gp_iterative = {ik_gp_cg_open, solve_columns, log_det, append,
                                              .close = ik_gp_cg_close};
