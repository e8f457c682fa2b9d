#include "gp/solver/cg/cg.h"

#include <math.h>
#include <string.h>

enum { MOST_ITERATIONS = 1000, MOST_RESTARTS = 8 };

/* The largest low-rank preconditioner. */
enum { RANK = 1024, MANY_ROWS = 65536, MANY_ROWS_RANK = 1536 };

/* A float32 run aims no further than this below where it starts; its recurrence would go on
 * falling, but the true residual would not. */
static const double float32_reach = 1e-4;

/* Past this true residual, float32's Lanczos coefficients are no use for the log determinant. */
static const double quadrature_drift = 0.02;

/* ---- Setting up ---- */

/* P's log determinant exceeds A's by about twice their divergence, so the lower one is nearer. */
static ik_status build_preconditioner(ik_gp_system *system, ik_gp_preconditioner *best,
                                      ik_gp_preconditioner *alternative) {
    ik_gp_pivots pivots;
    IK_TRY(ik_gp_choose_pivots(system, system->rows > MANY_ROWS ? MANY_ROWS_RANK : RANK, &pivots));
    if (2 * pivots.mean_residual <= system->mean_diagonal)
        return ik_gp_build_low_rank(system, &pivots, best);
    IK_TRY(ik_gp_build_sparse_inverse(system, best));
    if (best->log_determinant < pivots.mean_log_diagonal * (double)system->rows)
        return IK_OK; /* below the low-rank one's diagonal part alone */
    IK_TRY(ik_gp_build_low_rank(system, &pivots, alternative));
    if (alternative->log_determinant < best->log_determinant) {
        ik_gp_preconditioner loser = *best;
        *best = *alternative;
        *alternative = loser;
    }
    return IK_OK;
}

ik_status ik_gp_cg_open(ik_gp_system *system) {
    ik_pool *pool = &system->state;
    int64_t n = system->rows, dims = system->kernel.dims;
    IK_TRY(IK_NEW(pool, system->cg, 1));
    ik_gp_cg *cg = system->cg;
    *cg = (ik_gp_cg){0};
    IK_TRY(ik_gp_product_open(system, &cg->product));
    const ik_queue *first = &system->device_set->workers->queue;
    double **batches[] = {&cg->direction, &cg->image, &cg->b, &cg->x, &cg->residual};
    for (int i = 0; i < (first->gpu ? 5 : 2); i++)
        IK_TRY(IK_NEW_ON(pool, first->device, *batches[i], n * IK_GP_BATCH));
    IK_TRY(IK_NEW(pool, cg->steps, MOST_ITERATIONS));

    /* This only saves a doomed attempt; the true residual has the last word. */
    cg->precise = !(cg->product.drift < 0.1);
    if (!cg->precise)
        IK_TRY(ik_gp_keep_resident(system->device_set, IK_GP_INPUTS_F32, cg->product.points,
                                   (size_t)(cg->product.passes * n * dims) * sizeof(float)));
    ik_gp_preconditioner alternative = {0};
    return ik_gp_release_preconditioner(
        &alternative, build_preconditioner(system, &cg->preconditioner, &alternative));
}

void ik_gp_cg_close(ik_gp_system *system) {
    if (!system->cg)
        return;
    ik_gp_keep_resident(system->device_set, IK_GP_INPUTS_F32, NULL, 0);
    ik_gp_release_preconditioner(&system->cg->preconditioner, IK_OK);
    system->cg = NULL;
}

/* ---- The iteration ---- */

typedef struct progress {
    ik_gp_cg_batch *solve;
    ik_gp_batch batch;
    double b_squares[IK_GP_BATCH], squares[IK_GP_BATCH];
    int iterations;
    int lengths[IK_GP_BATCH]; /* of each column's latest run */
} progress;

static ik_status combine(const progress *state, const double *keep, double *to, const double *add,
                         const double *from) {
    return ik_gp_combine(state->batch, keep, add, (ik_gp_terms){to, .from = from});
}

/* To or from the caller's array, unless that is in use itself. */
static ik_status copy(const progress *state, double *to, const double *from, ik_direction way) {
    return to == from ? IK_OK
                      : ik_queue_copy(&state->batch.worker->queue, to, from,
                                      ik_gp_batch_bytes(state->batch), way);
}

/* Leaves P^-1 r in cg->image, and both norms of r. */
static ik_status measure(ik_gp_system *system, progress *state) {
    ik_gp_cg *cg = system->cg;
    ik_gp_cg_batch *solve = state->solve;
    IK_TRY(cg->preconditioner.apply(system, &cg->preconditioner, cg->residual, solve->columns,
                                    cg->image));
    IK_TRY(ik_gp_dots(state->batch, cg->residual, cg->image, solve->errors));
    return ik_gp_dots(state->batch, cg->residual, cg->residual, state->squares);
}

/* The worse of a column's two relative residuals. NaN counts as infinite. */
static double column_residual(const progress *state, int c) {
    if (state->b_squares[c] == 0)
        return 0;
    double plain = state->squares[c] / state->b_squares[c];
    double weighted = fabs(state->solve->errors[c] / state->solve->sizes[c]);
    return isnan(plain + weighted) ? INFINITY : sqrt(fmax(plain, weighted));
}

static double worst_residual(const progress *state) {
    double worst = 0;
    for (int c = 0; c < state->batch.columns; c++)
        worst = fmax(worst, column_residual(state, c));
    return worst;
}

/* One run from a measured residual. A column stops at its goal, whatever the others do. */
static ik_status iterate(ik_gp_system *system, double goal, progress *state) {
    ik_gp_cg *cg = system->cg;
    ik_gp_cg_batch *solve = state->solve;
    int columns = solve->columns, running = 0;
    bool active[IK_GP_BATCH];
    for (int c = 0; c < columns; c++) {
        running += active[c] = column_residual(state, c) > goal;
        state->lengths[c] = 0;
    }
    IK_TRY(copy(state, cg->direction, cg->image, IK_WITHIN_DEVICE));
    for (int run = 0; running && state->iterations < MOST_ITERATIONS; run++, state->iterations++) {
        double *lengths = cg->steps[run][0], *ratios = cg->steps[run][1];
        double curvatures[IK_GP_BATCH], before[IK_GP_BATCH], backwards[IK_GP_BATCH];
        IK_TRY(ik_gp_multiply(system, &system->cg->product, cg->precise, cg->direction, columns,
                              cg->image));
        IK_TRY(ik_gp_dots(state->batch, cg->direction, cg->image, curvatures));
        for (int c = 0; c < columns; c++) {
            before[c] = solve->errors[c];
            active[c] = active[c] && curvatures[c] > 0 && before[c] > 0; /* else rounding has won */
            lengths[c] = active[c] ? before[c] / curvatures[c] : 0;
            backwards[c] = -lengths[c];
            state->lengths[c] += active[c];
        }
        IK_TRY(combine(state, ik_gp_ones, cg->x, lengths, cg->direction));
        IK_TRY(combine(state, ik_gp_ones, cg->residual, backwards, cg->image));
        IK_TRY(measure(system, state));
        running = 0;
        for (int c = 0; c < columns; c++) {
            running += active[c] = active[c] && column_residual(state, c) > goal;
            ratios[c] = active[c] ? solve->errors[c] / before[c] : 0;
        }
        IK_TRY(combine(state, ratios, cg->direction, NULL, cg->image));
        if (system->on_iteration)
            system->on_iteration(system->iteration_context,
                                 log(worst_residual(state)) / log(solve->tol));
    }
    return IK_OK;
}

/* e1^T log(T) e1 for the Lanczos matrix T of a column's run. It integrates
 * log x = the integral over t of 1 / (1 + t) - 1 / (x + t), in log t, where the trapezoid rule is
 * exact to rounding; each resolvent is a continued fraction, so no eigenvectors are needed. */
static double log_quadrature(const ik_gp_cg *cg, int c, int length) {
    enum { NODES = 120 };
    const double spacing = 0.5;
    double sum = 0;
    for (int node = -NODES; length && node <= NODES; node++) {
        double t = exp(node * spacing), tail = 0, diagonal = 0;
        for (int j = length - 1; j >= 0; j--) {
            double step = cg->steps[j][0][c];
            double carried = j ? cg->steps[j - 1][1][c] / cg->steps[j - 1][0][c] : 0;
            diagonal = 1 / step + carried - tail;
            tail = j ? carried / cg->steps[j - 1][0][c] / (diagonal + t) : 0;
        }
        sum += spacing * t * (diagonal - 1) / ((1 + t) * (diagonal + t));
    }
    return sum;
}

static ik_status start_from_zero(ik_gp_system *system, progress *state) {
    ik_gp_cg_batch *solve = state->solve;
    ik_gp_cg *cg = system->cg;
    IK_TRY(combine(state, NULL, cg->x, (const double[IK_GP_BATCH]){0}, NULL));
    IK_TRY(copy(state, cg->residual, cg->b, IK_WITHIN_DEVICE));
    IK_TRY(measure(system, state));
    memcpy(solve->sizes, solve->errors, sizeof solve->sizes);
    memcpy(state->b_squares, state->squares, sizeof state->squares);
    return solve->preconditioned_b ? copy(state, solve->preconditioned_b, cg->image, IK_TO_HOST)
                                   : IK_OK;
}

static ik_status measure_true_residual(ik_gp_system *system, progress *state) {
    ik_gp_cg *cg = system->cg;
    double minus_ones[IK_GP_BATCH];
    for (int c = 0; c < IK_GP_BATCH; c++)
        minus_ones[c] = -1;
    IK_TRY(ik_gp_multiply(system, &cg->product, true, cg->x, state->batch.columns, cg->residual));
    IK_TRY(combine(state, minus_ones, cg->residual, NULL, cg->b));
    return measure(system, state);
}

static void record_quadrature(const ik_gp_cg *cg, const progress *state) {
    ik_gp_cg_batch *solve = state->solve;
    const double float32_bias = 1e-6;
    for (int c = 0; c < solve->columns; c++) {
        solve->log_forms[c] = solve->sizes[c] * log_quadrature(cg, c, state->lengths[c]);
        solve->log_form_errors[c] =
            fabs(solve->errors[c]) + (cg->precise ? 0 : float32_bias * solve->sizes[c]);
    }
}

static ik_status run_until_solved(ik_gp_system *system, progress state) {
    ik_gp_cg *cg = system->cg;
    ik_gp_cg_batch *solve = state.solve;
    IK_TRY(start_from_zero(system, &state));
    double residual = worst_residual(&state);
    bool fresh = true;
    for (int run = 0; run < MOST_RESTARTS && residual > solve->tol; run++) {
        /* A little past tol, so that rounding seldom forces another run. */
        IK_TRY(iterate(system, fmax(0.9 * solve->tol, cg->precise ? 0 : float32_reach * residual),
                       &state));
        if (solve->rough)
            return IK_OK;
        IK_TRY(measure_true_residual(system, &state));
        double previous = residual;
        residual = worst_residual(&state);
        if (fresh && solve->quadrature)
            record_quadrature(cg, &state);
        bool spoilt = fresh && residual > fmax(quadrature_drift, solve->tol);
        fresh = false;
        if (state.iterations >= MOST_ITERATIONS || (cg->precise && residual > previous / 2))
            break;
        if (cg->precise || !(spoilt || residual > fmax(previous / 4, solve->tol)))
            continue;
        cg->precise = true;
        if (spoilt) {
            IK_TRY(start_from_zero(system, &state));
            residual = worst_residual(&state);
            fresh = true;
        }
    }
    ik_gp_accuracy *accuracy = &system->accuracy;
    for (int c = 0; c < solve->columns && !solve->rough; c++)
        if (state.b_squares[c] > 0)
            accuracy->residual =
                fmax(accuracy->residual, sqrt(state.squares[c] / state.b_squares[c]));
    accuracy->iterations = (int)ik_max(accuracy->iterations, state.iterations);
    accuracy->fell_short |= residual > solve->tol;
    return IK_OK;
}

/* b^T x + x^T r falls short of b^T A^-1 b by r^T A^-1 r alone, and never exceeds it. */
static ik_status find_squares(const ik_gp_cg *cg, const progress *state) {
    double corrections[IK_GP_BATCH];
    IK_TRY(ik_gp_dots(state->batch, cg->b, cg->x, state->solve->squares));
    IK_TRY(ik_gp_dots(state->batch, cg->x, cg->residual, corrections));
    for (int c = 0; c < state->batch.columns; c++)
        state->solve->squares[c] += corrections[c];
    return IK_OK;
}

ik_status ik_gp_cg_solve(ik_gp_system *system, ik_gp_cg_batch *solve) {
    ik_gp_cg *cg = system->cg;
    ik_gp_worker *first = system->device_set->workers;
    progress state = {solve, .batch = ik_gp_batch_of(system, first, solve->columns)};
    if (!first->queue.gpu) {
        cg->b = (double *)solve->b;
        cg->x = solve->x;
        cg->residual = solve->residual;
    }
    IK_TRY(copy(&state, cg->b, solve->b, IK_TO_DEVICE));
    IK_TRY(run_until_solved(system, state));
    IK_TRY(find_squares(cg, &state));
    IK_TRY(copy(&state, solve->x, cg->x, IK_TO_HOST));
    return solve->wants_residual ? copy(&state, solve->residual, cg->residual, IK_TO_HOST) : IK_OK;
}
