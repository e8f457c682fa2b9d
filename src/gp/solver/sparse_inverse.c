/* The nearest-neighbour preconditioner. The devices find the weights for their rows; applying them
 * is a sparse product on the host, small beside a pass over the kernel. */
#include "gp/solver/preconditioner.h"
#include "gp/solver/traces.h"

#include <math.h>
#include <string.h>

/* More take fewer iterations, but the small factors cost their cube. */
enum { NEIGHBOURS = 60 };

typedef struct sweep {
    const ik_gp_sparse_inverse *self;
    const double *from;
    double *to;
} sweep;

/* to[row] = scale (from[row] - the weighted sum of from[others]). A negative index ends the list.
 */
IK_INLINE void subtract_rows(const sweep *work, int64_t row, const int32_t *others,
                             const double *weights, int64_t count, double scale, int columns) {
    double sums[IK_GP_BATCH] = {0};
    for (int64_t j = 0; j < count && others[j] >= 0; j++) {
        const double *other = work->from + (int64_t)others[j] * columns;
        for (int c = 0; c < columns; c++)
            sums[c] += weights[j] * other[c];
    }
    for (int c = 0; c < columns; c++)
        work->to[row * columns + c] = scale * (work->from[row * columns + c] - sums[c]);
}

static void subtract_any(const sweep *work, int64_t row, const int32_t *others,
                         const double *weights, int64_t count, double scale, int columns) {
    if (columns == IK_GP_BATCH) /* a constant width keeps the sums in registers */
        subtract_rows(work, row, others, weights, count, scale, IK_GP_BATCH);
    else
        subtract_rows(work, row, others, weights, count, scale, columns);
}

static void sweep_neighbours(const void *context, int64_t first, int64_t end, int columns) {
    const sweep *work = context;
    const ik_gp_sparse_inverse *self = work->self;
    for (int64_t i = first; i < end; i++)
        subtract_any(work, i, self->neighbours + i * NEIGHBOURS, self->weights + i * NEIGHBOURS,
                     NEIGHBOURS, self->precision[i], columns);
}

static void sweep_dependents(const void *context, int64_t first, int64_t end, int columns) {
    const sweep *work = context;
    const ik_gp_sparse_inverse *self = work->self;
    for (int64_t i = first; i < end; i++) {
        int64_t start = self->dependent_start[i];
        subtract_any(work, i, self->dependents + start, self->dependent_weights + start,
                     self->dependent_start[i + 1] - start, 1, columns);
    }
}

static ik_status apply(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                       const double *r, int columns, double *z) {
    const ik_gp_sparse_inverse *self = &preconditioner->sparse;
    ik_gp_batch batch = ik_gp_batch_of(system, columns);
    ik_gp_for_rows(batch, sweep_neighbours, &(sweep){self, r, self->innovations});
    ik_gp_for_rows(batch, sweep_dependents, &(sweep){self, self->innovations, z});
    return IK_OK;
}

/* Each row is its innovation plus the weighted rows before it, so this runs in order. */
static ik_status sample(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                        const uint32_t *signs, double *z) {
    const ik_gp_sparse_inverse *self = &preconditioner->sparse;
    for (int64_t i = 0; i < system->rows; i++) {
        double deviation = 1 / sqrt(self->precision[i]);
        for (int c = 0; c < IK_GP_BATCH; c++)
            z[i * IK_GP_BATCH + c] = -deviation * ik_gp_sign(signs[i], c);
        subtract_any(&(sweep){self, z, z}, i, self->neighbours + i * NEIGHBOURS,
                     self->weights + i * NEIGHBOURS, NEIGHBOURS, -1, IK_GP_BATCH);
    }
    return IK_OK;
}

static void transpose(int64_t n, const ik_gp_sparse_inverse *self) {
    int64_t *start = self->dependent_start;
    memset(start, 0, (size_t)(n + 1) * sizeof *start);
    for (int64_t link = 0; link < n * NEIGHBOURS; link++)
        if (self->neighbours[link] >= 0)
            start[self->neighbours[link]]++;
    for (int64_t i = 1; i <= n; i++)
        start[i] += start[i - 1];
    for (int64_t link = n * NEIGHBOURS - 1; link >= 0; link--)
        if (self->neighbours[link] >= 0) {
            int64_t place = --start[self->neighbours[link]];
            self->dependents[place] = (int32_t)(link / NEIGHBOURS);
            self->dependent_weights[place] = self->weights[link];
        }
}

ik_status ik_gp_build_sparse_inverse(ik_gp_system *system, ik_gp_preconditioner *built) {
    ik_gp_sparse_inverse *self = &built->sparse;
    int64_t n = system->rows;
    built->apply = apply;
    built->sample = sample;
    IK_TRY(IK_NEW(&built->pool, self->neighbours, n * NEIGHBOURS));
    IK_TRY(IK_NEW(&built->pool, self->weights, n * NEIGHBOURS));
    IK_TRY(IK_NEW(&built->pool, self->precision, n));
    IK_TRY(IK_NEW(&built->pool, self->dependent_start, n + 1));
    IK_TRY(IK_NEW(&built->pool, self->dependents, n * NEIGHBOURS));
    IK_TRY(IK_NEW(&built->pool, self->dependent_weights, n * NEIGHBOURS));
    IK_TRY(IK_NEW(&built->pool, self->innovations, n * IK_GP_BATCH));

    ik_gp_job job = ik_gp_own_job(system);
    job.out = ik_view_row_major(self->precision, n, 1);
    job.noise = system->diagonal;
    job.neighbour_count = NEIGHBOURS;
    job.earlier_only = true;
    job.neighbours = self->neighbours;
    job.weights = self->weights;
    IK_TRY(ik_gp_run(system->device_set, IK_GP_CONDITION, &job));
    for (int64_t i = 0; i < n; i++) {
        double variance =
            fmax(self->precision[i] + system->diagonal[i], ik_gp_least_diagonal(system));
        self->precision[i] = 1 / variance;
        built->log_determinant += log(variance);
    }
    transpose(n, self);
    return ik_group_broadcast(ik_gp_group(system->device_set), &built->log_determinant,
                              sizeof(double));
}
