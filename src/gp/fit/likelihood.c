#include "gp/fit/likelihood.h"

#include "gp/fit/noise/laplace.h"

#include <math.h>
#include <string.h>

/* One evaluation's state. */
typedef struct terms {
    ik_gp_system system;
    const double *y;
    const ik_gp_hyper *hyper;
    const ik_gp_data *data;
    ik_pool pool;
} terms;

static double fitted_noise(const terms *t, int64_t row) {
    return t->hyper->noise * (t->data->noise_factor ? t->data->noise_factor[row] : 1);
}

/* changes[n, parameters] = dA alpha. */
static ik_status change_of_fit(terms *t, const double *alpha, double *changes) {
    ik_gp_system *system = &t->system;
    int64_t n = system->rows, p = t->hyper->count;
    int64_t columns = ik_gp_derivative_columns(&system->kernel);
    double *ones, *by_row;
    IK_TRY(IK_NEW(&system->scratch, ones, n));
    IK_TRY(IK_NEW(&system->scratch, by_row, n * columns));
    for (int64_t i = 0; i < n; i++)
        ones[i] = 1;
    ik_gp_job job = ik_gp_own_job(system);
    job.u = ik_view_row_major(ones, n, 1);
    job.v = ik_view_row_major(alpha, n, 1);
    job.out = ik_view_row_major(by_row, n, columns);
    IK_TRY(ik_gp_run(system->device_set, IK_GP_DERIVATIVE, &job));
    for (int64_t i = 0; i < n; i++) {
        ik_gp_by_parameter(&system->kernel, by_row + i * columns,
                           t->y[i] - system->diagonal[i] * alpha[i], changes + i * p);
        changes[i * p + p - 1] = fitted_noise(t, i) * alpha[i];
    }
    return IK_OK;
}

/* The gradient holds the kernel's traces on entry. */
static ik_status differentiate(terms *t, double *inverse_diagonal, ik_gp_evaluation *out) {
    int64_t n = t->system.rows, p = t->hyper->count;
    double *changes;
    IK_TRY(IK_NEW(&t->system.pool, changes, n * p));
    IK_TRY(ik_pool_release(&t->system.scratch, change_of_fit(t, out->alpha, changes)));
    out->gradient[p - 1] = 0;
    for (int64_t i = 0; i < n; i++)
        out->gradient[p - 1] += fitted_noise(t, i) * inverse_diagonal[i];
    for (int64_t k = 0; k < p; k++)
        out->gradient[k] /= -2;
    double *pull = NULL;
    if (t->data->mode) {
        IK_TRY(IK_NEW(&t->pool, pull, n));
        ik_gp_pull_of_mode(t->data, inverse_diagonal);
        IK_TRY(ik_gp_system_solve(&t->system, &(ik_gp_solve){1, inverse_diagonal, .x = pull}));
    }
    for (int64_t i = 0; i < n; i++)
        for (int64_t k = 0; k < p; k++)
            out->gradient[k] += (out->alpha[i] / 2 + (pull ? pull[i] : 0)) * changes[i * p + k];
    if (!out->information)
        return IK_OK;
    memset(out->information, 0, (size_t)(p * p) * sizeof(double));
    ik_gp_solve solve = {p, changes, .rough = true, .gram = out->information, .gram_weight = 0.5};
    IK_TRY(ik_gp_system_solve(&t->system, &solve));
    for (int64_t i = 0; i < p; i++)
        for (int64_t j = 0; j < i; j++)
            out->information[i * p + j] = out->information[j * p + i] =
                (out->information[i * p + j] + out->information[j * p + i]) / 2;
    return IK_OK;
}

/* The gradient for the targets y + v, less that for y - v, is twice v^T A^-1 dA alpha. */
static ik_status add_pull_of_mode(terms *t, double *gradient) {
    int64_t n = t->system.rows, p = t->hyper->count;
    double *pull, *shifted, *part;
    IK_TRY(IK_NEW(&t->pool, pull, n));
    IK_TRY(IK_NEW(&t->pool, shifted, n));
    IK_TRY(IK_NEW(&t->pool, part, p));
    IK_TRY(ik_gp_system_log_det(&t->system, &(ik_gp_determinant){.inverse_diagonal = pull}));
    ik_gp_pull_of_mode(t->data, pull);
    for (int sign = -1; sign <= 1; sign += 2) {
        for (int64_t i = 0; i < n; i++)
            shifted[i] = t->y[i] + sign * pull[i];
        IK_TRY(ik_gp_system_slopes(&t->system, &(ik_gp_slopes){shifted, .gradient = part}));
        for (int64_t k = 0; k < p; k++)
            gradient[k] += sign * part[k] / 2;
    }
    return IK_OK;
}

/* For noise that differs by row. The derivatives by the logarithms of all variances add up to
 * (y^T A^-1 y - n) / 2. `typical` gets the noise that the information feels most. */
static ik_status slope_of_uneven_noise(terms *t, double *gradient, double *typical) {
    int64_t p = t->hyper->count;
    double n = (double)t->system.rows, misfit = 0, squares = 0;
    IK_TRY(ik_gp_system_solve(&t->system, &(ik_gp_solve){1, t->y, .squares = &misfit}));
    gradient[p - 1] = (misfit - n) / 2;
    for (int term = 1; term <= t->hyper->expression->term_count; term++)
        gradient[p - 1] -= gradient[p - 1 - term];
    for (int64_t i = 0; i < t->system.rows; i++)
        squares += 1 / (t->data->noise_factor[i] * t->data->noise_factor[i]);
    *typical = t->hyper->noise * sqrt(n / squares);
    return IK_OK;
}

/* By a linear solver, which needs no solve for it. */
static ik_status take_slopes(terms *t, ik_gp_evaluation *out) {
    int64_t p = t->hyper->count;
    double noise = t->hyper->noise;
    ik_gp_slopes slopes = {t->y, out->gradient, .information = out->information};
    IK_TRY(ik_gp_system_slopes(&t->system, &slopes));
    out->value = slopes.value;
    if (t->data->mode)
        IK_TRY(add_pull_of_mode(t, out->gradient));
    out->gradient[p - 1] *= noise;
    if (t->data->noise_factor)
        IK_TRY(slope_of_uneven_noise(t, out->gradient, &noise));
    for (int64_t k = 0; out->information && k < p; k++) {
        out->information[k * p + p - 1] *= noise;
        out->information[(p - 1) * p + k] *= noise;
    }
    return IK_OK;
}

static ik_status take_determinant(terms *t, bool may_sample, ik_gp_evaluation *out) {
    ik_gp_system *system = &t->system;
    double misfit = 0;
    ik_gp_determinant determinant = {
        .traces = out->gradient,
        .may_sample = may_sample,
        .solve = &(ik_gp_solve){1, t->y, .x = out->alpha, .squares = &misfit}};
    if (out->gradient)
        IK_TRY(IK_NEW(&system->pool, determinant.inverse_diagonal, system->rows));
    IK_TRY(ik_gp_system_log_det(system, &determinant));
    out->value = -(misfit + determinant.logarithm) / 2;
    out->standard_error = determinant.error / 2;
    out->probes = determinant.probes;
    out->accuracy = system->accuracy;
    return out->gradient && isfinite(out->value + out->standard_error)
               ? differentiate(t, determinant.inverse_diagonal, out)
               : IK_OK;
}

static ik_status evaluate(terms *t, const ik_gp_problem *problem, bool may_sample,
                          ik_gp_evaluation *out) {
    ik_gp_laplace laplace = {*problem, -(double)t->data->rows * log(2 * M_PI) / 2, true};
    IK_TRY(t->data->mode ? ik_gp_find_mode(&t->pool, problem, t->hyper, out->solver, may_sample,
                                           &laplace, &t->system)
                         : ik_gp_problem_system(problem, t->hyper, ik_gp_methods_of(out->solver),
                                                &t->system));
    t->y = laplace.regression.data.y;
    out->missed_mode = !laplace.converged;
    IK_TRY(out->gradient && t->system.solver->slopes ? take_slopes(t, out)
                                                     : take_determinant(t, may_sample, out));
    out->value += laplace.correction;
    if (!isfinite(out->value + out->standard_error))
        return IK_FAIL(IK_ERR_NUMERIC,
                       "the likelihood is not finite at noise %g and outputscale %g: raise the "
                       "noise, or rescale the target",
                       t->hyper->noise, t->system.mean_variance);
    return IK_OK;
}

static ik_status open_and_evaluate(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                                   bool may_sample, ik_gp_evaluation *evaluation) {
    terms t = {.hyper = hyper, .data = &problem->data};
    if (evaluation->factor)
        ik_gp_system_close(evaluation->factor, IK_OK);
    ik_status status = evaluate(&t, problem, may_sample, evaluation);
    if (status == IK_OK && evaluation->factor && evaluation->solver == IK_GP_CHOLESKY) {
        *evaluation->factor = t.system;
        evaluation->factor->ordering = NULL;
        evaluation->factor->on_iteration = NULL;
        t.system = (ik_gp_system){0};
    }
    return ik_pool_release(&t.pool, ik_gp_system_close(&t.system, status));
}

/* A singular matrix is no failure of the job: all ranks must learn of it, and try elsewhere. */
static ik_status take_from_first_rank(ik_group *group, ik_status status, int64_t rows,
                                      int64_t parameters, ik_gp_evaluation *evaluation) {
    if (status != IK_OK && status != IK_ERR_NUMERIC)
        return status;
    ik_status first_status = status;
    IK_TRY(ik_group_broadcast(group, &first_status, sizeof first_status));
    if (first_status != IK_OK)
        return status == IK_OK
                   ? IK_FAIL(first_status, "the kernel matrix is singular: raise the noise")
                   : status;
    ik_gp_evaluation own = *evaluation;
    IK_TRY(ik_group_broadcast(group, evaluation, sizeof *evaluation));
    evaluation->alpha = own.alpha;
    evaluation->gradient = own.gradient;
    evaluation->information = own.information;
    size_t row_bytes = (size_t)parameters * sizeof(double);
    if (!own.gradient || !ik_gp_is_linear(own.solver))
        IK_TRY(ik_group_broadcast(group, own.alpha, (size_t)rows * sizeof(double)));
    IK_TRY(ik_group_broadcast(group, own.gradient, own.gradient ? row_bytes : 0));
    return ik_group_broadcast(group, own.information,
                              own.information ? (size_t)parameters * row_bytes : 0);
}

ik_status ik_gp_evaluate(const ik_gp_problem *problem, const ik_gp_hyper *hyper, bool may_sample,
                         ik_gp_evaluation *evaluation) {
    ik_group *group = ik_gp_group(problem->device_set);
    evaluation->solver = ik_gp_choose_solver(problem, &hyper->kernel);
    IK_TRY(ik_group_broadcast(group, &evaluation->solver, sizeof evaluation->solver));
    bool direct = evaluation->solver != IK_GP_CG && evaluation->solver != IK_GP_VECCHIA;
    ik_gp_work_alone(problem->device_set, !group || direct);
    ik_status status = direct && ik_group_rank(group) > 0
                           ? IK_OK
                           : open_and_evaluate(problem, hyper, may_sample, evaluation);
    ik_gp_work_alone(problem->device_set, !group);
    return take_from_first_rank(group, status, problem->data.rows, hyper->count, evaluation);
}

/* By the options' values, each of which may set several hyperparameters. */
static void copy_gradient(const ik_gp_options *options, const ik_gp_hyper *hyper,
                          const double *ours, double *theirs) {
    if (options->values) {
        memcpy(theirs, ours, (size_t)hyper->count * sizeof *theirs);
        return;
    }
    int64_t count = options->lengthscale ? options->lengthscale_count : 1;
    memset(theirs, 0, (size_t)(count + 2) * sizeof *theirs);
    for (int64_t i = 0; i < hyper->count; i++) {
        const ik_gp_parameter *parameter = &hyper->parameters[i];
        if (parameter->role == IK_GP_LENGTHSCALE && !parameter->written)
            theirs[count == 1 ? 0 : parameter->column] += ours[i];
        else if (parameter->role >= IK_GP_OUTPUTSCALE)
            theirs[count + (parameter->role == IK_GP_NOISE)] += ours[i];
    }
}

static ik_status log_marginal_likelihood(ik_pool *pool, ik_gp_problem *problem, ik_group *group,
                                         const ik_gp_options *given, const ik_tensor *x,
                                         const ik_tensor *y, ik_gp_likelihood *result,
                                         double *gradient) {
    ik_gp_data data;
    ik_gp_hyper hyper;
    ik_device home;
    ik_gp_evaluation found = {0};
    ik_gp_options options;
    IK_TRY(ik_gp_read_options(given, &options, &problem->solver));
    problem->seed = options.seed;
    problem->tol = options.tol;
    problem->neighbours = options.neighbors;
    ik_gp_likelihood likelihood = {0};
    IK_TRY(ik_read_sized("result", result, &likelihood, sizeof likelihood));
    const ik_tensor *known = likelihood.noise_variance;
    likelihood = (ik_gp_likelihood){.value = NAN, .noise_variance = known};
    IK_TRY(ik_write_sized("result", result, &likelihood, sizeof likelihood));
    IK_TRY(ik_gp_read_data(pool, x, y, known, options.stream, &data, &home));
    IK_TRY(ik_gp_read_values(pool, &options,
                             &(ik_gp_inputs){data.dims, .names = options.input_names}, &hyper));
    for (int64_t i = 0; i < data.rows; i++)
        data.y[i] -= options.mean;
    int64_t rows = ik_gp_device_rows(ik_gp_solver_for(problem->solver, &hyper.kernel), data.rows);
    IK_TRY(ik_gp_open_devices(problem->device_set, &options, home, rows, group));
    IK_TRY(ik_gp_problem_load(pool, &data, problem));
    IK_TRY(ik_gp_check_ranks(problem, &hyper));
    IK_TRY(ik_gp_check_solver(problem, &hyper.kernel));
    IK_TRY(IK_NEW(pool, found.alpha, data.rows));
    if (gradient)
        IK_TRY(IK_NEW(pool, found.gradient, hyper.count));
    IK_TRY(ik_gp_evaluate(problem, &hyper, false, &found));
    if (gradient)
        copy_gradient(&options, &hyper, found.gradient, gradient);
    likelihood = (ik_gp_likelihood){.solver = ik_gp_solver_name(found.solver),
                                    .value = found.value,
                                    .standard_error = found.standard_error,
                                    .residual = found.accuracy.residual,
                                    .iterations = found.accuracy.iterations,
                                    .converged = !found.accuracy.fell_short,
                                    .noise_variance = known};
    return ik_write_sized("result", result, &likelihood, sizeof likelihood);
}

ik_status ik_gp_log_marginal_likelihood(const ik_gp_options *given, const ik_tensor *x,
                                        const ik_tensor *y, ik_gp_likelihood *result,
                                        double *gradient) {
    ik_gp_device_set device_set = {0};
    ik_gp_problem problem = {.device_set = &device_set};
    ik_pool pool = {0};
    ik_group storage, *group = NULL;
    IK_TRY(ik_gp_open_group(given, &storage, &group));
    ik_status status =
        log_marginal_likelihood(&pool, &problem, group, given, x, y, result, gradient);
    return ik_pool_release(&pool,
                           ik_gp_device_set_close(&device_set, ik_group_finish(group, status)));
}
