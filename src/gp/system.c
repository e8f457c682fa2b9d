#include "gp/system.h"

#include "gp/cg.h"

ik_status ik_gp_row_noise(ik_pool *pool, const ik_gp_data *data, double fitted, double **noise) {
    IK_TRY(IK_NEW(pool, *noise, data->rows));
    for (int64_t i = 0; i < data->rows; i++)
        (*noise)[i] = fitted + (data->known_noise ? data->known_noise[i] : 0);
    return IK_OK;
}

ik_status ik_gp_system_describe(ik_gp_system *system, const ik_gp_problem *problem,
                                const ik_gp_hyper *hyper) {
    *system = (ik_gp_system){.problem = problem,
                             .team = problem->team,
                             .rows = problem->data.rows,
                             .x = problem->data.x,
                             .kernel = hyper->kernel,
                             .fitted_noise = hyper->noise};
    IK_TRY(ik_gp_row_noise(&system->pool, &problem->data, hyper->noise, &system->noise));
    for (int64_t i = 0; i < system->rows; i++)
        system->mean_noise += system->noise[i] / (double)system->rows;
    if (!system->kernel.plain) {
        system->kernel.outputscale = 0;
        for (int64_t i = 0; i < system->rows; i++)
            system->kernel.outputscale +=
                ik_gp_prior_variance(&hyper->kernel, system->x + i * system->kernel.dims) /
                (double)system->rows;
    }
    return IK_OK;
}

ik_status ik_gp_system_open(ik_gp_system *system, const ik_gp_problem *problem,
                            const ik_gp_hyper *hyper, ik_gp_solver solver) {
    IK_TRY(ik_gp_system_describe(system, problem, hyper));
    system->method = solver == IK_GP_CG ? &ik_gp_iterative : &ik_gp_cholesky;
    return ik_pool_release(&system->scratch, system->method->prepare(system));
}

ik_status ik_gp_system_close(ik_gp_system *system, ik_status status) {
    if (system->cg)
        ik_gp_cg_close(system);
    ik_pool_release(&system->scratch, status);
    ik_pool_release(&system->pool, status);
    *system = (ik_gp_system){0};
    return status;
}

static ik_status add_derived_traces(ik_pool *pool, ik_gp_system *system, const double *u,
                                    const double *w, int columns, double *traces) {
    int64_t n = system->rows, derived = ik_gp_derived_count(&system->kernel);
    double *by_row;
    IK_TRY(IK_NEW(pool, by_row, n * derived));
    ik_gp_job job = ik_gp_own_job(system);
    job.u = ik_gp_row_major(u, n, columns);
    job.v = ik_gp_row_major(w, n, columns);
    job.out = ik_gp_row_major(by_row, n, derived);
    IK_TRY(ik_gp_team_run(system->team, IK_GP_DERIVATIVE, &job));
    for (int64_t i = 0; i < n; i++)
        for (int64_t k = 0; k < derived; k++)
            traces[k] += by_row[i * derived + k];
    return IK_OK;
}

void ik_gp_add_variance_traces(const ik_gp_system *system, double of_kernel, double of_inverse,
                               double *traces) {
    int64_t noise = ik_gp_noise_index(&system->kernel);
    if (system->kernel.plain)
        traces[noise - 1] += of_kernel;
    traces[noise] += system->fitted_noise * of_inverse;
}

ik_status ik_gp_add_probes(ik_gp_system *system, const double *u, const double *w, int columns,
                           double z_dot_w, ik_gp_terms *terms) {
    double plain[IK_GP_BATCH], noisy[IK_GP_BATCH];
    ik_gp_dots(ik_gp_batch_of(system, columns), u, w, NULL, plain);
    ik_gp_dots(ik_gp_batch_of(system, columns), u, w, system->noise, noisy);
    /* u^T K w = z^T w - u^T noise w, with no pass over the kernel. */
    ik_gp_add_variance_traces(system, z_dot_w, 0, terms->traces);
    for (int c = 0; c < columns; c++)
        ik_gp_add_variance_traces(system, -noisy[c], plain[c], terms->traces);
    ik_pool pool = {0};
    return ik_pool_release(&pool, add_derived_traces(&pool, system, u, w, columns, terms->traces));
}

void ik_gp_average_traces(const ik_gp_system *system, ik_gp_terms *terms) {
    for (int64_t k = 0; k <= ik_gp_noise_index(&system->kernel); k++)
        terms->traces[k] /= terms->probes;
}
