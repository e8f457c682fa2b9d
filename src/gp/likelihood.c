#include "gp/likelihood.h"

#include <math.h>
#include <string.h>

/* changes[n, parameters] = dA alpha. */
static ik_status change_of_fit(ik_gp_system *system, const double *alpha, double *changes) {
    int64_t n = system->rows, dims = system->kernel.dims;
    double *ones, *by_lengthscale;
    IK_TRY(IK_NEW(&system->scratch, ones, n));
    IK_TRY(IK_NEW(&system->scratch, by_lengthscale, n * dims));
    for (int64_t i = 0; i < n; i++)
        ones[i] = 1;
    ik_gp_job job = ik_gp_own_job(system);
    job.u = ik_gp_row_major(ones, n, 1);
    job.v = ik_gp_row_major(alpha, n, 1);
    job.out = ik_gp_row_major(by_lengthscale, n, dims);
    IK_TRY(ik_gp_team_run(system->team, IK_GP_DERIVATIVE, &job));
    for (int64_t i = 0; i < n; i++) {
        double *row = changes + i * (dims + 2);
        memcpy(row, by_lengthscale + i * dims, (size_t)dims * sizeof *row);
        row[dims] = system->problem->data.y[i] - system->noise[i] * alpha[i];
        row[dims + 1] = system->fitted_noise * alpha[i];
    }
    return IK_OK;
}

/* The gradient holds the traces on entry. */
static ik_status differentiate(ik_gp_system *system, ik_gp_evaluation *out) {
    int64_t n = system->rows, p = system->kernel.dims + 2;
    double *changes;
    IK_TRY(IK_NEW(&system->scratch, changes, n * p));
    IK_TRY(change_of_fit(system, out->alpha, changes));
    for (int64_t k = 0; k < p; k++)
        out->gradient[k] /= -2;
    for (int64_t i = 0; i < n; i++)
        for (int64_t k = 0; k < p; k++)
            out->gradient[k] += out->alpha[i] * changes[i * p + k] / 2;
    if (!out->information)
        return IK_OK;
    IK_TRY(system->method->quadratic(system, changes, p, out->information));
    for (int64_t i = 0; i < p; i++)
        for (int64_t j = 0; j <= i; j++)
            out->information[i * p + j] = out->information[j * p + i] =
                (out->information[i * p + j] + out->information[j * p + i]) / 4;
    return IK_OK;
}

static ik_status evaluate(ik_gp_system *system, ik_gp_traces traces, ik_gp_evaluation *out) {
    ik_gp_terms terms = {.alpha = out->alpha, .traces = out->gradient};
    if (out->gradient)
        memset(out->gradient, 0, (size_t)(system->kernel.dims + 2) * sizeof(double));
    IK_TRY(system->method->terms(system, out->gradient ? traces : IK_GP_NO_TRACES, &terms));
    ik_pool_release(&system->scratch, IK_OK);
    out->value = -(terms.misfit + terms.log_determinant + (double)system->rows * log(2 * M_PI)) / 2;
    out->standard_error = terms.error / 2;
    out->probes = terms.probes;
    out->accuracy = system->accuracy;
    if (!isfinite(out->value) || !isfinite(out->standard_error))
        return IK_FAIL(IK_ERR_NUMERIC,
                       "the likelihood is not finite at noise %g and outputscale %g: raise the "
                       "noise, or rescale the target",
                       system->fitted_noise, system->kernel.outputscale);
    return out->gradient ? differentiate(system, out) : IK_OK;
}

ik_status ik_gp_evaluate(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                         ik_gp_traces traces, ik_gp_evaluation *evaluation) {
    ik_gp_system system;
    evaluation->solver = ik_gp_choose_solver(problem);
    ik_status status = ik_gp_system_open(&system, problem, hyper, evaluation->solver);
    return ik_gp_system_close(&system,
                              status == IK_OK ? evaluate(&system, traces, evaluation) : status);
}

static void copy_gradient(const ik_gp_options *options, int64_t dims, const double *ours,
                          double *theirs) {
    int64_t count = options->lengthscale ? options->lengthscale_count : 1;
    memset(theirs, 0, (size_t)count * sizeof *theirs);
    for (int64_t k = 0; k < dims; k++)
        theirs[count == 1 ? 0 : k] += ours[k];
    theirs[count] = ours[dims];
    theirs[count + 1] = ours[dims + 1];
}

static ik_status log_marginal_likelihood(ik_pool *pool, ik_gp_problem *problem,
                                         const ik_gp_options *options, const ik_tensor *x,
                                         const ik_tensor *y, ik_gp_likelihood *result,
                                         double *gradient) {
    ik_gp_data data;
    ik_gp_hyper hyper;
    ik_device home;
    ik_gp_evaluation found = {0};
    IK_TRY(ik_write_sized("result", result, &(ik_gp_likelihood){.value = NAN}, sizeof *result));
    IK_TRY(ik_gp_read_data(pool, x, y, NULL, options->stream, &data, &home));
    IK_TRY(ik_gp_read_hyper(pool, options, data.dims, &hyper));
    for (int64_t i = 0; i < data.rows; i++)
        data.y[i] -= options->mean;
    IK_TRY(ik_gp_open_devices(problem->team, options, home));
    IK_TRY(ik_gp_problem_load(pool, &data, problem));
    IK_TRY(IK_NEW(pool, found.alpha, data.rows));
    if (gradient)
        IK_TRY(IK_NEW(pool, found.gradient, data.dims + 2));
    IK_TRY(ik_gp_evaluate(problem, &hyper, IK_GP_BEST_TRACES, &found));
    if (gradient)
        copy_gradient(options, data.dims, found.gradient, gradient);
    ik_gp_likelihood likelihood = {.solver = ik_gp_solver_name(found.solver),
                                   .value = found.value,
                                   .standard_error = found.standard_error,
                                   .residual = found.accuracy.residual,
                                   .iterations = found.accuracy.iterations,
                                   .converged = !found.accuracy.fell_short};
    return ik_write_sized("result", result, &likelihood, sizeof likelihood);
}

ik_status ik_gp_log_marginal_likelihood(const ik_gp_options *given, const ik_tensor *x,
                                        const ik_tensor *y, ik_gp_likelihood *result,
                                        double *gradient) {
    ik_gp_options options;
    ik_gp_team team = {0};
    ik_gp_problem problem = {.team = &team};
    ik_pool pool = {0};
    IK_TRY(ik_gp_read_options(given, &options, &problem.solver));
    problem.seed = options.seed;
    problem.tol = options.tol;
    ik_status status = log_marginal_likelihood(&pool, &problem, &options, x, y, result, gradient);
    return ik_pool_release(&pool, ik_gp_team_close(&team, status));
}
