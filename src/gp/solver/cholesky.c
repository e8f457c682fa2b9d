/* The direct solver: a float64 Cholesky factor A = L L^T on the first device. */
#include "gp/solver/traces.h"

#include <math.h>

enum {
    EXACT_TRACE_ROWS = 6000, /* beyond, sampled traces save the optimiser two thirds of the work */
    WHOLE_INVERSE_ROWS = 1024,
    PROBE_BATCHES = 4,
    PANEL_ELEMENTS = 1 << 25, /* of the right-hand sides at a time */
    SPARE_ROWS = 256          /* so that most appends need not move the factor */
};

static ik_gp_worker *first_worker(const ik_gp_system *system) {
    return system->device_set->workers;
}

static ik_status new_matrix(ik_pool *pool, const ik_gp_system *system, int64_t rows,
                            int64_t columns, ik_dense *matrix) {
    /* Aligned columns, at a stride that does not map them all to the same cache sets. */
    int64_t stride = ik_round_up(rows, 16);
    *matrix = (ik_dense){NULL, rows, columns, stride % 256 ? stride : stride + 16};
    return IK_NEW_ON(pool, first_worker(system)->queue.device, matrix->data,
                     matrix->stride * columns);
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

/* ---- Factoring ---- */

static ik_status allocate_factor(ik_gp_system *system, int64_t capacity) {
    ik_status status = new_matrix(&system->state, system, capacity, capacity, &system->factor);
    system->factor_capacity = capacity;
    if (status != IK_ERR_MEMORY)
        return status;
    return IK_FAIL(status,
                   "%s for the Cholesky factor of %" PRId64 " rows; the cg solver needs far less",
                   ik_last_error(), system->rows);
}

/* Completes the factor from row `first` on. */
static ik_status factor_from(ik_gp_system *system, int64_t first) {
    ik_gp_worker *worker = first_worker(system);
    int64_t count = system->rows - first;
    const double *x = system->x + first * system->kernel.dims;
    system->factor.rows = system->factor.columns = system->rows;
    ik_dense corner = ik_dense_part(system->factor, first, first, count, count);
    IK_TRY(ik_gp_start_fill(worker, &system->kernel, x, x, true, corner));
    IK_TRY(add_to_diagonal(worker, corner, system->diagonal + first));
    if (first) {
        /* The new rows of L are solved for in the unused triangle, then copied across. */
        ik_dense above = ik_dense_part(system->factor, 0, first, first, count);
        IK_TRY(ik_gp_start_fill(worker, &system->kernel, system->x, x, false, above));
        IK_TRY(ik_dense_solve(&worker->dense, ik_dense_part(system->factor, 0, 0, first, first),
                              false, above));
        IK_TRY(ik_dense_multiply(&worker->dense,
                                 &(ik_dense_product){above, above, corner, .transpose_a = true,
                                                     .lower = true, .alpha = -1, .beta = 1}));
        for (int64_t j = 0; j < count; j++)
            IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_COPY,
                                  ik_dense_part(system->factor, first + j, 0, 1, first),
                                  ik_dense_packed(above.data + j * above.stride, 1, first)));
    }
    bool positive = false;
    IK_TRY(ik_dense_factor(&worker->dense, corner, &positive));
    IK_TRY(ik_gp_collect(worker));
    return positive ? IK_OK : ik_gp_singular(system);
}

static ik_status open_factor(ik_gp_system *system) {
    IK_TRY(allocate_factor(system, system->rows + ik_min(system->rows / 128, SPARE_ROWS)));
    return factor_from(system, 0);
}

static ik_status append(ik_gp_system *system, int64_t old_rows) {
    if (system->rows > system->factor_capacity) {
        ik_dense old = system->factor;
        system->scratch = system->state; /* which is freed after the call */
        system->state = (ik_pool){0};
        IK_TRY(allocate_factor(system, system->rows + SPARE_ROWS));
        IK_TRY(ik_dense_apply(&first_worker(system)->dense, IK_DENSE_COPY,
                              ik_dense_part(system->factor, 0, 0, old_rows, old_rows), old));
    }
    return factor_from(system, old_rows);
}

/* ---- Solving ---- */

/* Solves for the columns of B from `first` on that the panel holds. `host` is a packed matrix of
 * the panel's size, if B or X is given. Otherwise the panel never leaves the device. */
static ik_status solve_panel(ik_gp_system *system, const ik_gp_solve *solve, int64_t first,
                             ik_dense panel, double *host) {
    ik_gp_worker *worker = first_worker(system);
    ik_dense packed = ik_dense_packed(host, panel.rows, panel.columns);
    ik_view given = {(void *)solve->b, panel.rows, panel.columns, solve->columns, 1};
    if (solve->b) {
        given.data = (void *)(solve->b + first);
        ik_gp_copy_view(ik_gp_dense_view(packed), given);
    }
    if (host) {
        panel = packed;
        IK_TRY(
            ik_gp_mirror(worker, (solve->b ? IK_GP_IN : 0) | (solve->x ? IK_GP_OUT : 0), &panel));
    }
    if (!solve->b)
        IK_TRY(ik_gp_start_fill(worker, &system->kernel, system->x,
                                solve->points + first * system->kernel.dims, false, panel));
    /* Leading zeros stay zeros, which spares an update a pass over the factor. */
    int64_t zeros = 0;
    while (solve->b && solve->columns == 1 && zeros + 1 < panel.rows && solve->b[zeros] == 0)
        zeros++;
    int64_t rest = panel.rows - zeros;
    IK_TRY(ik_dense_solve(&worker->dense, ik_dense_part(system->factor, zeros, zeros, rest, rest),
                          false, ik_dense_part(panel, zeros, 0, rest, panel.columns)));
    if (solve->squares) {
        ik_dense squares = ik_dense_packed(solve->squares + first, 1, panel.columns);
        IK_TRY(ik_gp_mirror(worker, IK_GP_OUT, &squares));
        IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_COLUMN_SQUARES, squares, panel));
    }
    if (solve->gram) {
        ik_dense gram = ik_dense_packed(solve->gram, panel.columns, panel.columns);
        IK_TRY(ik_gp_mirror(worker, IK_GP_IN_OUT, &gram));
        IK_TRY(ik_dense_multiply(&worker->dense,
                                 &(ik_dense_product){panel, panel, gram, .transpose_a = true,
                                                     .alpha = solve->gram_weight, .beta = 1}));
    }
    if (solve->x)
        IK_TRY(ik_dense_solve(&worker->dense, system->factor, true, panel));
    IK_TRY(ik_gp_collect(worker));
    if (solve->x) {
        given.data = solve->x + first;
        ik_gp_copy_view(given, ik_gp_dense_view(packed));
    }
    return IK_OK;
}

static ik_status solve_columns(ik_gp_system *system, const ik_gp_solve *solve) {
    int64_t n = system->rows, width = solve->columns;
    ik_dense storage = {.rows = n};
    double *host = NULL;
    if (!solve->gram)
        width = ik_min(width, ik_max(ik_min(PANEL_ELEMENTS / n, 4096), 256));
    IK_TRY(solve->b || solve->x ? IK_NEW(&system->scratch, host, n * width)
                                : new_matrix(&system->scratch, system, n, width, &storage));
    for (int64_t first = 0; first < solve->columns; first += width) {
        storage.columns = ik_min(width, solve->columns - first);
        IK_TRY(solve_panel(system, solve, first, storage, host));
    }
    return IK_OK;
}

/* ---- The determinant and its derivatives ---- */

static ik_status invert_panel(ik_gp_system *system, const double *ones, ik_dense panel) {
    ik_gp_worker *worker = first_worker(system);
    int64_t rows = panel.rows, first = system->rows - rows;
    IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_CLEAR, panel, panel));
    IK_TRY(add_to_diagonal(worker, panel, ones));
    return ik_dense_solve_both(&worker->dense,
                               ik_dense_part(system->factor, first, first, rows, rows), panel);
}

/* Forms A^-1 a panel of columns at a time, from the diagonal down, since a trailing block of the
 * inverse needs only the trailing block of L. That costs what a whole inverse does, with no second
 * n by n matrix. A small one's panels are too narrow for a CPU's threads, which take all at once.
 */
static ik_status exact_traces(ik_gp_system *system, ik_gp_trace_sums *sums) {
    ik_gp_worker *worker = first_worker(system);
    int64_t n = system->rows;
    int64_t derived = sums->derivatives ? ik_gp_derivative_columns(&system->kernel) : 0;
    int64_t width = ik_min(n, worker->queue.gpu ? 2048 : ik_min(ik_round_up(n / 12 + 1, 32), 768));
    bool whole = !worker->queue.gpu && n <= WHOLE_INVERSE_ROWS;
    ik_dense storage;
    double *ones, *by_row;
    IK_TRY(new_matrix(&system->scratch, system, n, whole ? n : width, &storage));
    IK_TRY(IK_NEW(&system->scratch, ones, width));
    IK_TRY(IK_NEW(&system->scratch, by_row, n * derived));
    for (int64_t j = 0; j < width; j++)
        ones[j] = 1;
    if (whole)
        IK_TRY(ik_dense_invert_panels(&worker->queue, system->factor, width, storage));

    for (int64_t first = 0; first < n; first += width) {
        int64_t rows = n - first, columns = ik_min(width, rows);
        ik_dense panel = ik_dense_part(storage, whole * first, whole * first, rows, columns);
        if (!whole)
            IK_TRY(invert_panel(system, ones, panel));
        const double *x = system->x + first * system->kernel.dims;
        ik_gp_job job = ik_gp_job_between(&system->kernel, x, rows, x, columns);
        job.w = ik_gp_dense_view(panel);
        job.out = ik_view_row_major(by_row, rows, derived);
        if (derived)
            IK_TRY(ik_gp_start(worker, IK_GP_DERIVATIVE, job));
        IK_TRY(fetch_diagonal(worker, panel, sums->result->inverse_diagonal + first));
        if (derived) { /* rows below the square stand for their mirror images too */
            ik_gp_traces_add_rows(sums, by_row, columns, 1);
            ik_gp_traces_add_rows(sums, by_row + columns * derived, rows - columns, 2);
        }
    }
    sums->of_identity = (double)n;
    return IK_OK;
}

/* For signs e, the probe z = L e has covariance A, so both u and w are L^-T e. */
static ik_status sampled_traces(ik_gp_system *system, ik_gp_trace_sums *sums) {
    ik_gp_worker *worker = first_worker(system);
    int64_t n = system->rows, count = sums->result->probes = PROBE_BATCHES * IK_GP_BATCH;
    double *columns, *batch;
    uint32_t *signs;
    IK_TRY(IK_NEW(&system->scratch, columns, n * count));
    IK_TRY(IK_NEW(&system->scratch, batch, n * IK_GP_BATCH));
    IK_TRY(IK_NEW(&system->scratch, signs, n));
    for (int b = 0; b < PROBE_BATCHES; b++) {
        IK_TRY(ik_gp_probe_signs(system, b, n, signs));
        for (int c = 0; c < IK_GP_BATCH; c++)
            for (int64_t i = 0; i < n; i++)
                columns[(b * IK_GP_BATCH + c) * n + i] = ik_gp_sign(signs[i], c);
    }
    ik_dense probes = ik_dense_packed(columns, n, count);
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN_OUT, &probes));
    IK_TRY(ik_dense_solve(&worker->dense, system->factor, true, probes));
    IK_TRY(ik_gp_collect(worker));
    for (int b = 0; b < PROBE_BATCHES; b++) {
        ik_gp_copy_view(
            ik_view_row_major(batch, n, IK_GP_BATCH),
            ik_gp_dense_view(ik_dense_packed(columns + b * IK_GP_BATCH * n, n, IK_GP_BATCH)));
        IK_TRY(ik_gp_traces_add_probes(sums, batch, batch, (double)n * IK_GP_BATCH));
    }
    return IK_OK;
}

static ik_status log_det(ik_gp_system *system, ik_gp_determinant *determinant) {
    double *pivots;
    ik_gp_trace_sums sums;
    if (determinant->solve)
        IK_TRY(solve_columns(system, determinant->solve));
    IK_TRY(IK_NEW(&system->scratch, pivots, system->rows));
    IK_TRY(fetch_diagonal(first_worker(system), system->factor, pivots));
    for (int64_t i = 0; i < system->rows; i++)
        determinant->logarithm += 2 * log(pivots[i]);
    if (!determinant->inverse_diagonal)
        return IK_OK;
    IK_TRY(ik_gp_traces_begin(system, determinant, &sums));
    IK_TRY(determinant->may_sample && system->rows > EXACT_TRACE_ROWS
               ? sampled_traces(system, &sums)
               : exact_traces(system, &sums));
    ik_gp_traces_end(&sums);
    return IK_OK;
}

const ik_gp_solver_methods ik_gp_cholesky = {open_factor, solve_columns, log_det, .append = append};
