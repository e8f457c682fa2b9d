/* The direct solver: a float64 Cholesky factor A = L L^T on the team's first device. */
#include "gp/system.h"

#include <math.h>
#include <string.h>

enum {
    EXACT_TRACE_ROWS = 6000, /* beyond, sampled traces save the optimiser two thirds of the work */
    PROBE_BATCHES = 4,
    QUERY_ELEMENTS = 1 << 25 /* of K(training, queries) at a time */
};

static ik_gp_worker *lead(const ik_gp_system *system) {
    return system->team->workers;
}

static ik_status new_matrix(ik_pool *pool, const ik_gp_system *system, int64_t rows,
                            int64_t columns, ik_dense *matrix) {
    /* Aligned columns, at a stride that does not map them all to the same cache sets. */
    int64_t stride = ik_round_up(rows, 16);
    *matrix = (ik_dense){NULL, rows, columns, stride % 256 ? stride : stride + 16};
    return IK_NEW_ON(pool, lead(system)->queue.device, matrix->data, matrix->stride * columns);
}

/* Between the diagonal of a matrix on the device and a vector on the host. */
static ik_status add_to_diagonal(ik_gp_worker *worker, ik_dense square, const double *values) {
    ik_dense row = ik_dense_packed(values, 1, square.columns);
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN, &row));
    return ik_dense_apply(&worker->dense, IK_DENSE_ADD, ik_dense_diagonal(square), row);
}

static ik_status fetch_diagonal(ik_gp_worker *worker, ik_dense square, double *values) {
    ik_dense row = ik_dense_packed(values, 1, square.columns);
    IK_TRY(ik_gp_mirror(worker, IK_GP_OUT, &row));
    IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_COPY, row, ik_dense_diagonal(square)));
    return ik_gp_collect(worker);
}

static ik_status prepare(ik_gp_system *system) {
    ik_gp_worker *worker = lead(system);
    int64_t n = system->rows;
    ik_status status = new_matrix(&system->pool, system, n, n, &system->factor);
    if (status == IK_ERR_MEMORY)
        return IK_FAIL(
            status, "%s for the Cholesky factor of %" PRId64 " rows; the cg solver needs far less",
            ik_last_error(), n);
    IK_TRY(status);
    IK_TRY(ik_gp_start_fill(worker, &system->kernel, system->x, system->x, true, system->factor));
    IK_TRY(add_to_diagonal(worker, system->factor, system->noise));
    bool positive = false;
    IK_TRY(ik_dense_factor(&worker->dense, system->factor, &positive));
    IK_TRY(ik_gp_collect(worker));
    if (!positive)
        return IK_FAIL(IK_ERR_NUMERIC,
                       "the kernel matrix is singular at noise %g and outputscale %g, as when rows "
                       "repeat or lie close: raise the noise",
                       system->fitted_noise, system->kernel.outputscale);
    return IK_OK;
}

/* Forms A^-1 a panel of columns at a time, from the diagonal down, since a trailing block of the
 * inverse needs only the trailing block of L. That costs what a whole inverse does, with no second
 * n by n matrix. `traces` may be NULL. */
static ik_status sweep_inverse(ik_gp_system *system, double *diagonal, double *traces) {
    ik_gp_worker *worker = lead(system);
    int64_t n = system->rows, derived = traces ? ik_gp_derived_count(&system->kernel) : 0;
    int64_t width = ik_min(n, worker->queue.gpu ? 2048 : ik_min(ik_round_up(n / 12 + 1, 32), 768));
    ik_dense storage;
    double *ones, *by_row;
    IK_TRY(new_matrix(&system->scratch, system, n, width, &storage));
    IK_TRY(IK_NEW(&system->scratch, ones, width));
    IK_TRY(IK_NEW(&system->scratch, by_row, n * derived));
    for (int64_t j = 0; j < width; j++)
        ones[j] = 1;

    for (int64_t first = 0; first < n; first += width) {
        int64_t rows = n - first, columns = ik_min(width, rows);
        ik_dense panel = ik_dense_part(storage, 0, 0, rows, columns);
        IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_CLEAR, panel, panel));
        IK_TRY(add_to_diagonal(worker, panel, ones));
        IK_TRY(ik_dense_solve_both(&worker->dense,
                                   ik_dense_part(system->factor, first, first, rows, rows), panel));
        const double *x = system->x + first * system->kernel.dims;
        ik_gp_job job = ik_gp_job_between(&system->kernel, x, rows, x, columns);
        job.w = ik_gp_view_of(panel);
        job.out = ik_gp_row_major(by_row, rows, derived);
        if (traces)
            IK_TRY(ik_gp_start(worker, IK_GP_DERIVATIVE, job));
        IK_TRY(fetch_diagonal(worker, panel, diagonal + first));
        for (int64_t i = 0; traces && i < rows;
             i++) /* rows below the square stand for their mirror too */
            for (int64_t k = 0; k < derived; k++)
                traces[k] += (i < columns ? 1 : 2) * by_row[i * derived + k];
    }
    for (int64_t i = 0; traces && i < n; i++)
        ik_gp_add_variance_traces(system, 1 - system->noise[i] * diagonal[i], diagonal[i], traces);
    return IK_OK;
}

ik_status ik_gp_inverse_diagonal(ik_gp_system *system, double *diagonal) {
    return sweep_inverse(system, diagonal, NULL);
}

/* For signs e, the probe z = L e has covariance A, so both u and w are L^-T e. */
static ik_status sampled_traces(ik_gp_system *system, ik_gp_terms *terms) {
    ik_gp_worker *worker = lead(system);
    int64_t n = system->rows;
    double *columns, *batch;
    uint32_t *signs;
    terms->probes = PROBE_BATCHES * IK_GP_BATCH;
    IK_TRY(IK_NEW(&system->scratch, columns, n * terms->probes));
    IK_TRY(IK_NEW(&system->scratch, batch, n * IK_GP_BATCH));
    IK_TRY(IK_NEW(&system->scratch, signs, n));
    for (int b = 0; b < PROBE_BATCHES; b++) {
        IK_TRY(ik_gp_probe_signs(system->problem, b, n, signs));
        for (int c = 0; c < IK_GP_BATCH; c++)
            for (int64_t i = 0; i < n; i++)
                columns[(b * IK_GP_BATCH + c) * n + i] = ik_gp_sign(signs[i], c);
    }
    ik_dense probes = ik_dense_packed(columns, n, terms->probes);
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN_OUT, &probes));
    IK_TRY(ik_dense_solve(&worker->dense, system->factor, true, probes));
    IK_TRY(ik_gp_collect(worker));
    for (int b = 0; b < PROBE_BATCHES; b++) {
        ik_gp_copy_view(
            ik_gp_row_major(batch, n, IK_GP_BATCH),
            ik_gp_view_of(ik_dense_packed(columns + b * IK_GP_BATCH * n, n, IK_GP_BATCH)));
        IK_TRY(ik_gp_add_probes(system, batch, batch, IK_GP_BATCH, (double)n * IK_GP_BATCH, terms));
    }
    ik_gp_average_traces(system, terms);
    return IK_OK;
}

static ik_status compute_terms(ik_gp_system *system, ik_gp_traces traces, ik_gp_terms *terms) {
    ik_gp_worker *worker = lead(system);
    int64_t n = system->rows;
    const double *y = system->problem->data.y;
    double *diagonal;
    IK_TRY(IK_NEW(&system->scratch, diagonal, n));
    memcpy(terms->alpha, y, (size_t)n * sizeof *y);
    ik_dense alpha = ik_dense_packed(terms->alpha, n, 1);
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN_OUT, &alpha));
    IK_TRY(ik_dense_solve_both(&worker->dense, system->factor, alpha));
    IK_TRY(fetch_diagonal(worker, system->factor, diagonal));
    ik_gp_dots(ik_gp_batch_of(system, 1), y, terms->alpha, NULL, &terms->misfit);
    for (int64_t i = 0; i < n; i++)
        terms->log_determinant += 2 * log(diagonal[i]);
    if (traces == IK_GP_NO_TRACES)
        return IK_OK;
    if (traces == IK_GP_SAMPLED_TRACES && n > EXACT_TRACE_ROWS)
        return sampled_traces(system, terms);
    return sweep_inverse(system, diagonal, terms->traces);
}

/* out = beta out + alpha (L^-1 b)^T (L^-1 b), both triangles, with b overwritten. */
static ik_status add_whitened_square(ik_gp_system *system, ik_dense b, double alpha, double beta,
                                     ik_dense out) {
    ik_gp_worker *worker = lead(system);
    IK_TRY(ik_dense_solve(&worker->dense, system->factor, false, b));
    IK_TRY(ik_dense_multiply(&worker->dense, &(ik_dense_product){b, b, out, .transpose_a = true,
                                                                 .alpha = alpha, .beta = beta}));
    return ik_gp_collect(worker);
}

static ik_status quadratic(ik_gp_system *system, const double *b, int64_t p, double *out) {
    ik_dense columns = ik_dense_packed(NULL, system->rows, p), result = ik_dense_packed(out, p, p);
    IK_TRY(IK_NEW(&system->scratch, columns.data, system->rows * p));
    ik_gp_copy_view(ik_gp_view_of(columns), ik_gp_row_major(b, system->rows, p));
    IK_TRY(ik_gp_mirror(lead(system), IK_GP_IN, &columns));
    IK_TRY(ik_gp_mirror(lead(system), IK_GP_OUT, &result));
    return add_whitened_square(system, columns, 1, 0, result);
}

static ik_status variance(ik_gp_system *system, const double *points, int64_t m, double *out) {
    ik_gp_worker *worker = lead(system);
    int64_t n = system->rows, width = ik_min(m, ik_max(ik_min(QUERY_ELEMENTS / n, 4096), 256));
    ik_dense storage;
    IK_TRY(new_matrix(&system->scratch, system, n, width, &storage));
    for (int64_t first = 0; first < m; first += width) {
        ik_dense cross = ik_dense_part(storage, 0, 0, n, ik_min(width, m - first));
        ik_dense explained = ik_dense_packed(out + first, 1, cross.columns);
        IK_TRY(ik_gp_start_fill(worker, &system->kernel, system->x,
                                points + first * system->kernel.dims, false, cross));
        IK_TRY(ik_dense_solve(&worker->dense, system->factor, false, cross));
        IK_TRY(ik_gp_mirror(worker, IK_GP_OUT, &explained));
        IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_COLUMN_SQUARES, explained, cross));
        IK_TRY(ik_gp_collect(worker));
    }
    for (int64_t i = 0; i < m; i++)
        out[i] = ik_gp_prior_variance(&system->kernel, points + i * system->kernel.dims) - out[i];
    return IK_OK;
}

static ik_status covariance(ik_gp_system *system, const double *points, int64_t m, double *out) {
    ik_gp_worker *worker = lead(system);
    ik_dense cross, result = ik_dense_packed(out, m, m);
    IK_TRY(new_matrix(&system->scratch, system, system->rows, m, &cross));
    IK_TRY(ik_gp_mirror(worker, IK_GP_OUT, &result));
    IK_TRY(ik_gp_start_fill(worker, &system->kernel, points, points, false, result));
    IK_TRY(ik_gp_start_fill(worker, &system->kernel, system->x, points, false, cross));
    return add_whitened_square(system, cross, -1, 1, result);
}

static ik_status weights(ik_gp_system *system, const double *points, int64_t m, double *out) {
    ik_gp_worker *worker = lead(system);
    ik_dense fetched = ik_dense_packed(NULL, system->rows, m);
    IK_TRY(IK_NEW(&system->scratch, fetched.data, system->rows * m));
    ik_dense cross = fetched;
    IK_TRY(ik_gp_mirror(worker, IK_GP_OUT, &cross));
    IK_TRY(ik_gp_start_fill(worker, &system->kernel, system->x, points, false, cross));
    IK_TRY(ik_dense_solve_both(&worker->dense, system->factor, cross));
    IK_TRY(ik_gp_collect(worker));
    ik_gp_copy_view(ik_gp_row_major(out, system->rows, m), ik_gp_view_of(fetched));
    return IK_OK;
}

const ik_gp_method ik_gp_cholesky = {prepare,  compute_terms, quadratic,
                                     variance, covariance,    weights};
