/* Vecchia's approximation as a preconditioner. It is built and applied on the host, in linear time,
 * which is small beside a pass over all pairs. Unlike CPUs would round it differently, so the first
 * rank does that for all. */
#include "gp/solver/cg/preconditioner.h"
#include "gp/solver/traces.h"
#include "gp/solver/vecchia/factor.h"

#include <math.h>
#include <string.h>

/* Twice the neighbours halve the iterations or better, but the small factors cost their cube. */
enum { NEIGHBOURS = 59, MANY_ROWS = 16384, MANY_ROWS_NEIGHBOURS = 119 };

typedef struct reordering {
    const int32_t *rows;
    const double *from;
    double *to;
} reordering;

static void gather_rows(const void *context, int64_t first, int64_t end, int columns) {
    const reordering *work = context;
    for (int64_t i = first; i < end; i++)
        memcpy(work->to + i * columns, work->from + (int64_t)work->rows[i] * columns,
               (size_t)columns * sizeof(double));
}

static ik_status share(const ik_gp_system *system, int columns, double *z) {
    return ik_group_broadcast(ik_gp_group(system->device_set), z,
                              (size_t)(system->rows * columns) * sizeof *z);
}

static ik_status apply(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                       const double *r, int columns, double *z) {
    const ik_gp_sparse_inverse *self = &preconditioner->sparse;
    if (!self->system)
        return share(system, columns, z);
    const ik_gp_ordering *ordering = self->system->ordering;
    ik_gp_batch batch = ik_gp_batch_of(system, columns);
    ik_gp_for_rows(batch, gather_rows, &(reordering){ordering->rows, r, self->ordered});
    IK_TRY(ik_gp_apply_inverse(self->system, columns, self->ordered, z, self->coefficients));
    ik_gp_for_rows(batch, gather_rows, &(reordering){ordering->graph->places, self->ordered, z});
    return share(system, columns, z);
}

/* Each row is its innovation plus the weighted rows before it, so this runs in order. */
static ik_status sample(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                        const uint32_t *signs, double *z) {
    const ik_gp_sparse_inverse *self = &preconditioner->sparse;
    if (!self->system)
        return share(system, IK_GP_BATCH, z);
    const ik_gp_graph *graph = self->system->ordering->graph;
    ik_gp_sparse u = ik_gp_whitening(self->system);
    int64_t n = system->rows;
    for (int64_t row = 0; row < n; row++) {
        int64_t i = graph->places[row];
        double sums[IK_GP_BATCH];
        for (int c = 0; c < IK_GP_BATCH; c++)
            sums[c] = ik_gp_sign(signs[row], c) / u.scales[i];
        for (int64_t link = i * u.width; link < (i + 1) * u.width && u.neighbours[link] >= 0;
             link++)
            for (int c = 0; c < IK_GP_BATCH; c++)
                sums[c] +=
                    u.weights[link] * self->ordered[(int64_t)u.neighbours[link] * IK_GP_BATCH + c];
        memcpy(self->ordered + i * IK_GP_BATCH, sums, sizeof sums);
    }
    for (int64_t i = 0; i < graph->rank * IK_GP_BATCH; i++)
        self->coefficients[i] = ik_gp_sign(signs[n + i / IK_GP_BATCH], (int)(i % IK_GP_BATCH));
    if (graph->rank)
        IK_TRY(ik_dense_multiply(
            &system->device_set->host->dense,
            &(ik_dense_product){ik_dense_packed(self->coefficients, IK_GP_BATCH, graph->rank),
                                ik_dense_packed(self->system->sparse->basis, graph->rank, n),
                                ik_dense_packed(self->ordered, IK_GP_BATCH, n), .alpha = 1,
                                .beta = 1}));
    ik_gp_for_rows(ik_gp_batch_of(system, IK_GP_BATCH), gather_rows,
                   &(reordering){graph->places, self->ordered, z});
    return share(system, IK_GP_BATCH, z);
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
    IK_TRY(IK_NEW(&built->pool, self->ordered, system->rows * IK_GP_BATCH));
    return IK_NEW(&built->pool, self->coefficients, built->rank * IK_GP_BATCH);
}

ik_status ik_gp_build_sparse_inverse(ik_gp_system *system, ik_gp_preconditioner *built) {
    ik_group *group = ik_gp_group(system->device_set);
    built->apply = apply;
    built->sample = sample;
    built->log_determinant = INFINITY;
    ik_gp_work_alone(system->device_set, true);
    ik_status status = ik_group_rank(group) == 0 ? build(system, built) : IK_OK;
    ik_gp_work_alone(system->device_set, !group);
    IK_TRY(status == IK_ERR_NUMERIC ? IK_OK : status);
    return ik_group_broadcast(group, &built->log_determinant, sizeof(double));
}

ik_status ik_gp_release_preconditioner(ik_gp_preconditioner *preconditioner, ik_status status) {
    if (preconditioner->sparse.system)
        ik_gp_system_close(preconditioner->sparse.system, status);
    return ik_pool_release(&preconditioner->pool, status);
}
