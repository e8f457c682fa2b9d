/* The state-space solver. A Kalman filter's gains are an exact factor of A in O(rows) numbers.
 * Each step waits for the one before, so it runs on one thread of the host. */
#include "gp/solver/state_space/kalman.h"
#include "primitives/sort.h"
#include "runtime/threads.h"

#include <float.h>

static const char *find_process(const ik_gp_kernel *kernel, ik_gp_process *process) {
    const ik_gp_expression *expression = kernel->expression;
    *process = (ik_gp_process){.terms = expression->term_count};
    for (int f = 0; f < expression->factor_count; f++) {
        ik_gp_kind kind = expression->factors[f].kind;
        if (kind < IK_GP_MATERN12 || kind > IK_GP_MATERN52)
            return "the kernel has a factor other than matern12, matern32 and matern52";
        process->column = ik_gp_axes(expression, 0)->column;
        if (expression->factors[f].axes > 1 || ik_gp_axes(expression, f)->column != process->column)
            return "the kernel uses more than one input";
    }
    for (int t = 0; t < expression->term_count; t++) {
        uint32_t members = expression->terms[t];
        ik_gp_process_term term = {process->states, 1, -1, 0, expression->outputscales[t]};
        if (members & (members - 1))
            return "the kernel has a product of factors";
        if (members) {
            int f = __builtin_ctz(members);
            term.order = 1 + (int)(expression->factors[f].kind - IK_GP_MATERN12);
            term.lengthscale = expression->factors[f].first_parameter;
            term.rate = ik_gp_axes(expression, f)->scale * IK_LN2;
        }
        if ((process->states += term.order) > MOST_STATES)
            return "the kernel has too many terms";
        process->term[t] = term;
    }
    return NULL;
}

const char *ik_gp_state_space_obstacle(const ik_gp_kernel *kernel) {
    ik_gp_process process;
    return find_process(kernel, &process);
}

static ik_status sort_rows(const ik_gp_system *system, int64_t column, ik_gp_ordering *ordering) {
    int64_t n = system->rows, dims = system->kernel.dims;
    int32_t *rows;
    IK_TRY(IK_NEW(&ordering->pool, rows, n));
    IK_TRY(IK_NEW(&ordering->pool, ordering->x, n));
    IK_TRY(ik_sort(system->x + column, dims, n, rows));
    for (int64_t i = 0; i < n; i++)
        ordering->x[i] = system->x[rows[i] * dims + column];
    ordering->rows = rows;
    return IK_OK;
}

/* Says whether the factor exists. */
IK_INLINE bool find_gains(const ik_gp_system *system, ik_gp_kalman *kalman, int only) {
    const ik_gp_process *process = &kalman->process;
    int terms = terms_of(process, only), states = states_of(process, only);
    double covariance[MOST_STATES * MOST_STATES] = {0};
    kalman->log_determinant = 0;
    term_step steps[MOST_STATES];
    for (int64_t i = 0; i < system->rows; i++) {
        find_steps(process, gap_before(system->ordering->x, i), steps, only);
        for (int t = 0; t < terms; t++)
            kalman->transitions[i * terms + t] = steps[t].transition;
        advance_covariance(process, steps, covariance, only);
        double precision = kalman->precisions[i] =
            condition(process, kalman->diagonal[i], covariance, kalman->gains + i * states, only);
        if (!(precision > 0 && precision < kalman->most_precise))
            return false;
        kalman->log_determinant -= log(precision);
    }
    return true;
}

static ik_status open_filter(ik_gp_system *system) {
    ik_pool *pool = &system->state;
    IK_TRY(IK_NEW(pool, system->kalman, 1));
    ik_gp_kalman *kalman = system->kalman;
    *kalman = (ik_gp_kalman){0};
    find_process(&system->kernel, &kalman->process);
    IK_TRY(ik_check_cancel(system->device_set->host->queue.cancel));
    if (!system->ordering->rows)
        IK_TRY(sort_rows(system, kalman->process.column, system->ordering));
    /* In a sum, a repeated time without noise leaves a rounding error where 0 should be. */
    kalman->most_precise =
        kalman->process.terms == 1 ? DBL_MAX : 1 / (4 * DBL_EPSILON * system->mean_variance);
    return ik_gp_in_order(pool, system, system->diagonal, &kalman->diagonal);
}

ik_status ik_gp_find_gains(ik_gp_system *system) {
    ik_gp_kalman *kalman = system->kalman;
    ik_pool *pool = &system->state;
    int64_t n = system->rows;
    if (kalman->found)
        return IK_OK;
    IK_TRY(IK_NEW(pool, kalman->transitions, n * kalman->process.terms));
    IK_TRY(IK_NEW(pool, kalman->gains, n * kalman->process.states));
    IK_TRY(IK_NEW(pool, kalman->precisions, n));
    kalman->found = IK_FOR_PROCESS(&kalman->process, find_gains, system, kalman);
    return kalman->found ? IK_OK : ik_gp_singular(system);
}

IK_INLINE void sweep_both_ways(const ik_gp_kalman *kalman, int64_t rows, double *v, int only) {
    double mean[MOST_STATES] = {0}, adjoint[MOST_STATES] = {0};
    for (int64_t i = 0; i < rows; i++)
        v[i] = filter_mean(kalman, i, v[i], mean, only);
    for (int64_t i = rows - 1; i >= 0; i--) {
        v[i] = absorb_innovation(kalman, i, v[i], adjoint, only);
        cross_gap(kalman, i, true, adjoint, only);
    }
}

static ik_status invert(ik_gp_system *system, double *v) {
    IK_FOR_PROCESS(&system->kalman->process, sweep_both_ways, system->kalman, system->rows, v);
    return ik_check_cancel(system->device_set->host->queue.cancel);
}

static ik_status solve_columns(ik_gp_system *system, const ik_gp_solve *solve) {
    IK_TRY(ik_gp_find_gains(system));
    return ik_gp_solve_by_columns(system, solve, invert);
}

static ik_status log_det(ik_gp_system *system, ik_gp_determinant *determinant) {
    double information[MOST_STATES * MOST_STATES] = {0};
    IK_TRY(ik_gp_find_gains(system));
    determinant->logarithm = system->kalman->log_determinant;
    for (int64_t i = system->rows - 1; determinant->inverse_diagonal && i >= 0; i--) {
        determinant->inverse_diagonal[system->ordering->rows[i]] =
            absorb_information(system->kalman, i, information, 0);
        carry_information_back(system->kalman, i, information, 0);
    }
    return determinant->solve ? solve_columns(system, determinant->solve) : IK_OK;
}

const ik_gp_solver_methods ik_gp_state_space = {
    open_filter,         solve_columns,       log_det, ik_gp_reopen, NULL,
    ik_gp_kalman_slopes, ik_gp_kalman_predict};
