/* The low-rank preconditioner. Each device builds and keeps the factor's entries for its own rows;
 * only rank-sized sums meet on the host. */
#include "gp/solver/cg/preconditioner.h"
#include "gp/solver/traces.h"

#include <math.h>
#include <string.h>

typedef struct step {
    ik_gp_system *system;
    const ik_gp_low_rank *self;
    int64_t rank;
    const ik_gp_pivots *pivots;
    ik_pool *pool;
    double *vectors;
    int columns;
    double sign;
} step;

/* Leaves the sum of squares of each row's entries in `inverse_root`. */
static ik_status start_basis(const ik_gp_share *share, void *context) {
    const step *work = context;
    ik_gp_worker *worker = share->worker;
    const ik_gp_kernel *kernel = &work->system->kernel;
    int64_t rank = work->rank;
    ik_dense *basis = &work->self->bases[share->index];
    *basis = (ik_dense){NULL, rank, share->count, ik_round_up(rank, 8) + (rank % 256 ? 0 : 8)};
    IK_TRY(IK_NEW_ON(work->pool, worker->queue.device, basis->data, basis->stride * share->count));
    IK_TRY(ik_gp_start_fill(worker, kernel, work->pivots->points,
                            work->system->x + share->first * kernel->dims, false, *basis));
    ik_dense factor = ik_dense_packed(work->pivots->factor.data, work->pivots->factor.stride, rank);
    ik_dense explained = ik_dense_packed(work->self->inverse_root + share->first, 1, share->count);
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN, &factor));
    IK_TRY(ik_gp_mirror(worker, IK_GP_OUT, &explained));
    IK_TRY(ik_dense_solve(&worker->dense, ik_dense_part(factor, 0, 0, rank, rank), false, *basis));
    return ik_dense_apply(&worker->dense, IK_DENSE_COLUMN_SQUARES, explained, *basis);
}

static ik_status start_gram(const ik_gp_share *share, void *context) {
    const step *work = context;
    ik_gp_worker *worker = share->worker;
    int64_t rank = work->rank;
    ik_dense basis = work->self->bases[share->index];
    ik_dense scales = ik_dense_packed(work->self->inverse_root + share->first, 1, share->count);
    ik_dense gram = ik_dense_packed(work->vectors + share->index * rank * rank, rank, rank);
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN, &scales));
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN_OUT, &gram));
    IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_SCALE_COLUMNS, basis, scales));
    return ik_dense_multiply(
        &worker->dense,
        &(ik_dense_product){basis, basis, gram, .transpose_b = true, .lower = true, .alpha = 1});
}

static ik_status share_rows(step *work, ik_status (*start)(const ik_gp_share *, void *)) {
    return ik_gp_run_shares(work->system->device_set, IK_GP_STORED_ROWS, work->system->rows, start,
                            work);
}

/* Has each worker fill its rows of `values`. */
static ik_status fill_rows(step *work, ik_status (*start)(const ik_gp_share *, void *),
                           double *values, int columns) {
    IK_TRY(share_rows(work, start));
    return ik_gp_gather_rows(work->system->device_set->partition, IK_GP_STORED_ROWS,
                             work->system->rows, values, (size_t)columns * sizeof *values);
}

/* Has each worker fill its `count` values of `parts`, and adds them into the first worker's. */
static ik_status sum_over_workers(step *work, ik_status (*start)(const ik_gp_share *, void *),
                                  double *parts, int64_t count) {
    ik_gp_device_set *device_set = work->system->device_set;
    memset(parts, 0, (size_t)(device_set->count * count) * sizeof *parts);
    IK_TRY(share_rows(work, start));
    for (int worker = 1; worker < device_set->count; worker++)
        for (int64_t i = 0; i < count; i++)
            parts[i] += parts[worker * count + i];
    return ik_group_sum(ik_gp_group(device_set), parts, count);
}

static ik_dense own_vectors(const step *work, const ik_gp_share *share) {
    return ik_dense_packed(work->vectors + share->first * work->columns, work->columns,
                           share->count);
}

/* coefficients = U vectors. */
static ik_status start_projection(const ik_gp_share *share, void *context) {
    const step *work = context;
    int64_t rank = work->rank;
    ik_dense vectors = own_vectors(work, share);
    ik_dense part = ik_dense_packed(work->self->coefficients + share->index * rank * work->columns,
                                    rank, work->columns);
    IK_TRY(ik_gp_mirror(share->worker, IK_GP_IN, &vectors));
    IK_TRY(ik_gp_mirror(share->worker, IK_GP_OUT, &part));
    return ik_dense_multiply(&share->worker->dense,
                             &(ik_dense_product){work->self->bases[share->index], vectors, part,
                                                 .transpose_b = true, .alpha = 1});
}

/* vectors += sign U^T coefficients. */
static ik_status start_expansion(const ik_gp_share *share, void *context) {
    const step *work = context;
    ik_dense vectors = own_vectors(work, share);
    ik_dense coefficients = ik_dense_packed(work->self->coefficients, work->rank, work->columns);
    IK_TRY(ik_gp_mirror(share->worker, IK_GP_IN, &coefficients));
    IK_TRY(ik_gp_mirror(share->worker, IK_GP_IN_OUT, &vectors));
    return ik_dense_multiply(&share->worker->dense,
                             &(ik_dense_product){coefficients, work->self->bases[share->index],
                                                 vectors, .transpose_a = true, .alpha = work->sign,
                                                 .beta = 1});
}

/* By Woodbury's identity. */
static ik_status apply(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                       const double *r, int columns, double *z) {
    const ik_gp_low_rank *self = &preconditioner->low_rank;
    ik_gp_batch batch = ik_gp_batch_of(system, system->device_set->workers, columns);
    int64_t rank = preconditioner->rank;
    step work = {system, self, rank, .vectors = z, .columns = columns, .sign = -1};
    IK_TRY(ik_gp_combine(batch, NULL, NULL, (ik_gp_terms){z, r, .weights = self->scales}));
    IK_TRY(ik_gp_share_array(system->device_set, IK_GP_IN_OUT, &work.vectors,
                             ik_gp_batch_bytes(batch)));
    IK_TRY(sum_over_workers(&work, start_projection, self->coefficients, rank * columns));
    IK_TRY(ik_dense_solve_both(&system->device_set->host->dense, self->inner,
                               ik_dense_packed(self->coefficients, rank, columns)));
    IK_TRY(ik_group_broadcast(ik_gp_group(system->device_set), self->coefficients,
                              (size_t)(rank * columns) * sizeof(double)));
    IK_TRY(fill_rows(&work, start_expansion, work.vectors, columns));
    IK_TRY(ik_gp_unshare(system->device_set));
    return ik_gp_combine(batch, NULL, NULL, (ik_gp_terms){z, z, .weights = self->scales});
}

static ik_status sample(ik_gp_system *system, const ik_gp_preconditioner *preconditioner,
                        const uint32_t *signs, double *z) {
    const ik_gp_low_rank *self = &preconditioner->low_rank;
    int64_t n = system->rows, rank = preconditioner->rank;
    ik_gp_spread_signs(system, signs, NULL, z);
    for (int64_t i = 0; i < rank * IK_GP_BATCH; i++)
        self->coefficients[i] = ik_gp_sign(signs[n + i % rank], (int)(i / rank));
    step work = {system, self, rank, .vectors = z, .columns = IK_GP_BATCH, .sign = 1};
    IK_TRY(fill_rows(&work, start_expansion, z, IK_GP_BATCH));
    for (int64_t i = 0; i < n; i++)
        for (int c = 0; c < IK_GP_BATCH; c++)
            z[i * IK_GP_BATCH + c] /= self->inverse_root[i];
    return IK_OK;
}

ik_status ik_gp_build_low_rank(ik_gp_system *system, const ik_gp_pivots *pivots,
                               ik_gp_preconditioner *built) {
    ik_gp_low_rank *self = &built->low_rank;
    ik_gp_device_set *device_set = system->device_set;
    int64_t n = system->rows, rank = built->rank = pivots->factor.rows;
    step work = {system, self, rank, pivots, .pool = &built->pool};
    built->apply = apply;
    built->sample = sample;
    IK_TRY(IK_NEW(&built->pool, self->inverse_root, n));
    IK_TRY(IK_NEW(&built->pool, self->bases, device_set->count));
    IK_TRY(IK_NEW(&built->pool, self->coefficients, device_set->count * rank * IK_GP_BATCH));
    IK_TRY(IK_NEW(&built->pool, work.vectors, device_set->count * rank * rank));

    ik_gp_partition_storage(device_set->partition, (double)(n * (rank + 16)) * sizeof(double));
    IK_TRY(fill_rows(&work, start_basis, self->inverse_root, 1));
    /* The floor also bounds I + U U^T's condition number, so that its factor exists. */
    double least = fmax(ik_gp_least_diagonal(system), 1e-15 * (double)n * system->mean_variance);
    for (int64_t i = 0; i < n; i++) {
        double prior = ik_gp_prior_variance(&system->kernel, system->x + i * system->kernel.dims);
        double unexplained = fmax(prior - self->inverse_root[i], 0);
        double diagonal = fmax(unexplained + system->diagonal[i], least);
        self->inverse_root[i] = 1 / sqrt(diagonal);
        built->log_determinant += log(diagonal);
    }

    self->scales = self->inverse_root;
    IK_TRY(IK_GP_UPLOAD(&built->pool, device_set->workers, self->scales, n));
    IK_TRY(sum_over_workers(&work, start_gram, work.vectors, rank * rank));
    self->inner = ik_dense_packed(work.vectors, rank, rank);
    for (int64_t j = 0; j < rank; j++)
        work.vectors[j * (rank + 1)] += 1;
    bool positive = false;
    IK_TRY(ik_dense_factor(&device_set->host->dense, self->inner, &positive));
    IK_TRY(ik_group_broadcast(ik_gp_group(device_set), &positive, sizeof positive));
    if (!positive)
        return IK_FAIL(IK_ERR_NUMERIC,
                       "the preconditioner is singular at noise %g: raise the noise",
                       system->mean_diagonal);
    for (int64_t j = 0; j < rank; j++)
        built->log_determinant += 2 * log(work.vectors[j * (rank + 1)]);
    return ik_group_broadcast(ik_gp_group(device_set), &built->log_determinant, sizeof(double));
}
