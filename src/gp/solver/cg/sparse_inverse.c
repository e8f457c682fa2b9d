/* Vecchia's approximation as a preconditioner. Applying it takes linear time, which is small beside
 * a pass over all pairs, so one device of each rank does that. Unlike devices round it differently,
 * so all ranks take the first one's result. */
#include "gp/solver/cg/preconditioner.h"
#include "gp/solver/traces.h"
#include "gp/solver/vecchia/factor.h"

#include <math.h>

/* Twice the neighbours halve the iterations or better, but the small factors cost their cube. */
enum { NEIGHBOURS = 59, MANY_ROWS = 16384, MANY_ROWS_NEIGHBOURS = 119 };

static ik_gp_worker *worker_of(const ik_gp_sparse_inverse *self) {
    return self->system->ordering->graph->worker;
}

/* z = self->ordered, in the system's order. */
static ik_status deliver(const ik_gp_sparse_inverse *self, ik_gp_batch batch, double *z) {
    IK_TRY(
        ik_gp_combine(batch, NULL, NULL, (ik_gp_terms){z, self->ordered, .order = self->places}));
    return ik_group_broadcast(batch.group, z, ik_gp_batch_bytes(batch));
}

static ik_status apply(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                       const double *r, int columns, double *z) {
    const ik_gp_sparse_inverse *self = &preconditioner->sparse;
    ik_gp_worker *first = system->device_set->workers, *host = system->device_set->host;
    ik_gp_batch batch = ik_gp_batch_of(system, worker_of(self), columns);
    if (batch.worker != first)
        IK_TRY(ik_gp_download(host, first, IK_GP_IN, &r, ik_gp_batch_bytes(batch)));
    if (batch.worker != first || batch.group)
        IK_TRY(ik_gp_download(host, first, IK_GP_OUT, &z, ik_gp_batch_bytes(batch)));
    IK_TRY(ik_gp_combine(batch, NULL, NULL, (ik_gp_terms){self->ordered, r, .order = self->rows}));
    IK_TRY(ik_gp_apply_inverse(self->system, columns, self->ordered, self->whitened,
                               self->coefficients));
    IK_TRY(deliver(self, batch, z));
    return ik_gp_write_back(host, first);
}

static ik_status sample(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                        const uint32_t *signs, double *z) {
    const ik_gp_sparse_inverse *self = &preconditioner->sparse;
    ik_gp_sparse u = ik_gp_whitening(self->system);
    int64_t n = system->rows, rank = preconditioner->rank;
    u.order = self->places;
    ik_gp_spread_signs(system, signs, self->system->ordering->rows, z);
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_SUBSTITUTE, &u, NULL, z, IK_GP_BATCH, self->ordered));
    for (int64_t i = 0; i < rank * IK_GP_BATCH; i++)
        self->coefficients[i] = ik_gp_sign(signs[n + i / IK_GP_BATCH], (int)(i % IK_GP_BATCH));
    if (rank)
        IK_TRY(ik_gp_dense_multiply(
            u.worker, (ik_dense_product){ik_dense_packed(self->coefficients, IK_GP_BATCH, rank),
                                         ik_dense_packed(self->system->sparse->basis, rank, n),
                                         ik_dense_packed(self->ordered, IK_GP_BATCH, n), .alpha = 1,
                                         .beta = 1}));
    return deliver(self, ik_gp_batch_of(system, u.worker, IK_GP_BATCH), z);
}

static ik_status build(ik_gp_system *system, ik_gp_preconditioner *built) {
    ik_gp_sparse_inverse *self = &built->sparse;
    double *diagonal;
    IK_TRY(IK_NEW(&built->pool, diagonal, system->rows));
    for (int64_t i = 0; i < system->rows; i++)
        diagonal[i] = fmax(system->diagonal[i], ik_gp_least_diagonal(system));
    IK_TRY(IK_NEW(&built->pool, self->system, 1));
    *self->system =
        (ik_gp_system){system->device_set,
                       system->kernel,
                       system->rows,
                       system->x,
                       diagonal,
                       .neighbours = system->rows > MANY_ROWS ? MANY_ROWS_NEIGHBOURS : NEIGHBOURS};
    IK_TRY(ik_gp_system_open(self->system, &ik_gp_vecchia));
    IK_TRY(ik_gp_find_sparse_factor(self->system));
    built->rank = self->system->ordering->graph->rank;
    built->log_determinant = self->system->sparse->log_determinant;
    ik_gp_worker *worker = worker_of(self);
    self->rows = self->system->ordering->rows;
    self->places = self->system->ordering->graph->places;
    IK_TRY(IK_GP_UPLOAD(&built->pool, worker, self->rows, system->rows));
    IK_TRY(IK_GP_UPLOAD(&built->pool, worker, self->places, system->rows));
    IK_TRY(
        IK_NEW_ON(&built->pool, worker->queue.device, self->ordered, system->rows * IK_GP_BATCH));
    IK_TRY(
        IK_NEW_ON(&built->pool, worker->queue.device, self->whitened, system->rows * IK_GP_BATCH));
    return IK_NEW(&built->pool, self->coefficients, built->rank * IK_GP_BATCH);
}

ik_status ik_gp_build_sparse_inverse(ik_gp_system *system, ik_gp_preconditioner *built) {
    ik_group *group = ik_gp_group(system->device_set);
    built->apply = apply;
    built->sample = sample;
    built->log_determinant = INFINITY;
    ik_status status = build(system, built);
    IK_TRY(status == IK_ERR_NUMERIC ? IK_OK : status);
    return ik_group_broadcast(group, &built->log_determinant, sizeof(double));
}

ik_status ik_gp_release_preconditioner(ik_gp_preconditioner *preconditioner, ik_status status) {
    if (preconditioner->sparse.system)
        ik_gp_system_close(preconditioner->sparse.system, status);
    return ik_pool_release(&preconditioner->pool, status);
}
