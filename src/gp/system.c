#include "gp/system.h"

#include "gp/cg.h"

ik_status ik_gp_row_noise(ik_pool *pool, const ik_gp_data *data, double fitted, double **noise) {
    IK_TRY(IK_NEW(pool, *noise, data->rows));
    for (int64_t i = 0; i < data->rows; i++)
        (*noise)[i] = fitted + (data->known_noise ? data->known_noise[i] : 0);
    return IK_OK;
}

ik_status ik_gp_system_open(ik_gp_system *system, const ik_gp_problem *problem,
                            const ik_gp_hyper *hyper, ik_gp_solver solver) {
    *system = (ik_gp_system){.method = solver == IK_GP_CG ? &ik_gp_iterative : &ik_gp_cholesky,
                             .problem = problem,
                             .team = problem->team,
                             .rows = problem->data.rows,
                             .x = problem->data.x,
                             .kernel = hyper->kernel,
                             .fitted_noise = hyper->noise};
    IK_TRY(ik_gp_row_noise(&system->pool, &problem->data, hyper->noise, &system->noise));
    for (int64_t i = 0; i < system->rows; i++)
        system->mean_noise += system->noise[i] / (double)system->rows;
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

static ik_status add_lengthscale_traces(ik_pool *pool, ik_gp_system *system, const double *u,
                                        const double *w, int columns, double *traces) {
    int64_t n = system->rows, dims = system->kernel.dims;
    double *by_row;
    IK_TRY(IK_NEW(pool, by_row, n * dims));
    ik_gp_job job = ik_gp_own_job(system);
    job.u = ik_gp_row_major(u, n, columns);
    job.v = ik_gp_row_major(w, n, columns);
    job.out = ik_gp_row_major(by_row, n, dims);
    IK_TRY(ik_gp_team_run(system->team, IK_GP_DERIVATIVE, &job));
    for (int64_t i = 0; i < n; i++)
        for (int64_t k = 0; k < dims; k++)
            traces[k] += by_row[i * dims + k];
    return IK_OK;
}

ik_status ik_gp_add_probes(ik_gp_system *system, const double *u, const double *w, int columns,
                           double z_dot_w, ik_gp_terms *terms) {
    double plain[IK_GP_BATCH], noisy[IK_GP_BATCH], *variances = terms->traces + system->kernel.dims;
    ik_gp_dots(ik_gp_batch_of(system, columns), u, w, NULL, plain);
    ik_gp_dots(ik_gp_batch_of(system, columns), u, w, system->noise, noisy);
    /* u^T K w = z^T w - u^T noise w, with no pass over the kernel. */
    variances[0] += z_dot_w;
    for (int c = 0; c < columns; c++) {
        variances[0] -= noisy[c];
        variances[1] += system->fitted_noise * plain[c];
    }
    ik_pool pool = {0};
    return ik_pool_release(&pool,
                           add_lengthscale_traces(&pool, system, u, w, columns, terms->traces));
}

void ik_gp_average_traces(const ik_gp_system *system, ik_gp_terms *terms) {
    for (int64_t k = 0; k < system->kernel.dims + 2; k++)
        terms->traces[k] /= terms->probes;
}
