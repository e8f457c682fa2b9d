/* Predictions in Vecchia's approximation. Each point is regressed on its nearest rows, as if it
 * were one more row at the end, so none depends on the others.
 *
 * With the point's basis v, its weights b and the variance d that they leave, the mean is
 * v.c + b.(y - V^T c), and the variance d + g^T M^-1 g, where g = v - V b.
 */
#include "gp/solver/vecchia/factor.h"

#include <isokern/gp.h>

#include <string.h>

/* A row's own regression is one of many that add up, but a prediction rests on one alone. */
enum { POINT_NEIGHBOURS_PER_ROW_NEIGHBOUR = 4, LINKS_AT_ONCE = 1 << 21 };

static ik_status fit_low_rank(ik_gp_system *system, const double *b) {
    ik_gp_sparse_factor *factor = system->sparse;
    int64_t n = system->rows, rank = system->ordering->graph->rank;
    double *t;
    if (factor->fitted_to == b)
        return IK_OK;
    factor->fitted_to = NULL;
    IK_TRY(ik_gp_in_order(&system->state, system, b, &factor->remainder));
    if (rank) {
        IK_TRY(IK_NEW(&system->state, factor->coefficients, rank));
        IK_TRY(IK_NEW(&system->scratch, t, n));
        IK_TRY(ik_gp_find_sparse_factor(system));
        ik_gp_sparse u = ik_gp_whitening(system);
        IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PRODUCT, &u, factor->remainder, factor->remainder, 1,
                                  t));
        IK_TRY(ik_gp_take_low_rank(system, 1, t, factor->coefficients));
        IK_TRY(ik_gp_dense_multiply(
            u.worker, (ik_dense_product){ik_dense_packed(factor->basis, rank, n),
                                         ik_dense_packed(factor->coefficients, rank, 1),
                                         ik_dense_packed(factor->remainder, n, 1),
                                         .transpose_a = true, .alpha = -1, .beta = 1}));
    }
    factor->fitted_to = b;
    return IK_OK;
}

/* Some of the points, with their arrays on the host, in the system's scratch. */
typedef struct batch {
    ik_gp_system *system;
    ik_gp_regression job; /* with no results asked for */
    ik_gp_sparse residuals;
    double *variances;
    ik_dense unexplained, whitened; /* g, and M^-1/2 g */
} batch;

static ik_status regress_points(const double *points, batch *b) {
    ik_gp_system *system = b->system;
    const ik_gp_sparse_factor *factor = system->sparse;
    ik_gp_worker *host = system->device_set->host;
    int64_t m = b->job.count, rank = b->job.rank;
    int32_t *neighbours;
    double *basis = NULL;
    IK_TRY(IK_NEW(&system->scratch, neighbours, m * b->job.width));
    IK_TRY(ik_gp_link_points(system, points, m, b->job.width, neighbours));
    if (rank)
        IK_TRY(ik_gp_find_basis(&system->scratch, host, &factor->pivot_factor, points, m, &basis));
    b->job.points = (ik_gp_points){points, .basis = basis};
    b->job.neighbours = neighbours;
    ik_gp_regression job = b->job;
    IK_TRY(IK_NEW(&system->scratch, job.weights, m * job.width));
    IK_TRY(IK_NEW(&system->scratch, job.variances, m));
    IK_TRY(ik_gp_share_regression(system, &job));
    b->variances = job.variances;
    b->residuals =
        (ik_gp_sparse){system->ordering->graph->worker, m, system->rows, job.width, neighbours,
                       .weights = job.weights};
    if (!rank)
        return IK_OK;
    b->unexplained = b->whitened = ik_dense_packed(NULL, rank, m);
    IK_TRY(IK_NEW(&system->scratch, b->unexplained.data, m * rank));
    IK_TRY(IK_NEW(&system->scratch, b->whitened.data, m * rank));
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PRODUCT, &b->residuals, basis, factor->basis, rank,
                              b->unexplained.data));
    IK_TRY(ik_dense_apply(&host->dense, IK_DENSE_COPY, b->whitened, b->unexplained));
    return ik_dense_solve(&host->dense, factor->inner, false, b->whitened);
}

static void write_moments(const batch *b, double *mean, double *variance) {
    const ik_gp_sparse_factor *factor = b->system->sparse;
    int64_t rank = b->job.rank, width = b->job.width;
    for (int64_t i = 0; i < b->job.count; i++) {
        double sum = 0, squares = b->variances[i];
        for (int64_t link = i * width; link < (i + 1) * width; link++)
            sum += b->residuals.weights[link] * factor->remainder[b->job.neighbours[link]];
        for (int64_t k = 0; k < rank; k++) {
            sum += b->job.points.basis[i * rank + k] * factor->coefficients[k];
            squares += b->whitened.data[i * rank + k] * b->whitened.data[i * rank + k];
        }
        if (mean)
            mean[i] = sum;
        if (variance)
            variance[i] = squares;
    }
}

/* Copies a point's neighbours, and returns where the next row would go. */
static double *gather_neighbours(const batch *b, int64_t point, double *x) {
    int64_t dims = b->system->kernel.dims;
    for (int j = 0; j < b->job.width; j++)
        x = mempcpy(x, b->job.rows.x + b->job.neighbours[point * b->job.width + j] * dims,
                    (size_t)dims * sizeof *x);
    return x;
}

/* ---- Gradients ---- */

/* Adds to `out` the gradient at a point of its covariances with a part's pivots, times `weights`.
 */
static ik_status add_gradient(ik_gp_worker *host, const ik_gp_basis_part *part, const double *point,
                              const double *weights, double *one_part, double *out) {
    int64_t dims = part->kernel.dims;
    ik_gp_job job = ik_gp_job_between(&part->kernel, point, 1, part->pivots, part->count);
    job.expression = part->kernel.expression;
    job.by_input = true;
    job.u = ik_view_row_major(ik_gp_ones, 1, 1);
    job.v = ik_view_row_major(weights + part->first, part->count, 1);
    job.out = ik_view_row_major(one_part, 1, dims);
    IK_TRY(ik_gp_start(host, IK_GP_DERIVATIVE, job));
    for (int64_t k = 0; k < dims; k++)
        out[k] += one_part[k];
    return IK_OK;
}

/* The gradient of weights.k + (along - V weights).v, where k holds a point's covariances with its
 * neighbours. Overwrites `along`. */
static ik_status differentiate(const batch *b, const double *weights, double *along, double *out) {
    ik_gp_system *system = b->system;
    ik_gp_worker *host = system->device_set->host;
    const ik_gp_pivot_factor *pivots = &system->sparse->pivot_factor;
    int64_t dims = system->kernel.dims, rank = b->job.rank, width = b->job.width;
    double *x, *one_part;
    IK_TRY(IK_NEW(&system->scratch, x, width * dims));
    IK_TRY(IK_NEW(&system->scratch, one_part, dims));
    if (rank) {
        ik_gp_sparse matrix = b->residuals;
        matrix.weights = weights;
        IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PRODUCT, &matrix, along, system->sparse->basis, rank,
                                  along));
        IK_TRY(ik_dense_solve(&host->dense, pivots->matrix, true,
                              ik_dense_packed(along, rank, b->job.count)));
    }
    memset(out, 0, (size_t)(b->job.count * dims) * sizeof *out);
    for (int64_t i = 0; i < b->job.count; i++) {
        const double *point = b->job.points.x + i * dims;
        gather_neighbours(b, i, x);
        IK_TRY(add_gradient(host, &(ik_gp_basis_part){system->kernel, x, 0, width}, point,
                            weights + i * width, one_part, out + i * dims));
        for (int part = 0; part < IK_GP_BASIS_PARTS; part++)
            if (pivots->parts[part].count)
                IK_TRY(add_gradient(host, &pivots->parts[part], point, along + i * rank, one_part,
                                    out + i * dims));
    }
    return IK_OK;
}

static ik_status differentiate_mean(const batch *b, double *out) {
    ik_gp_system *system = b->system;
    ik_gp_regression job = b->job;
    double *along;
    IK_TRY(IK_NEW(&system->scratch, job.sides, job.count * job.width));
    IK_TRY(IK_NEW(&system->scratch, along, job.count * job.rank));
    for (int64_t link = 0; link < job.count * job.width; link++)
        job.sides[link] = system->sparse->remainder[job.neighbours[link]];
    for (int64_t i = 0; i < job.count * job.rank; i++)
        along[i] = system->sparse->coefficients[i % job.rank];
    IK_TRY(ik_gp_share_regression(system, &job));
    return differentiate(b, job.sides, along, out);
}

/* With s = M^-1 g, the weights are -2 (b + C^-1 V^T s), and `along` is 2 (s - v). */
static ik_status differentiate_variance(const batch *b, double *out) {
    ik_gp_system *system = b->system;
    ik_dense_engine *host = &system->device_set->host->dense;
    ik_gp_regression job = b->job;
    ik_dense s = b->whitened;
    int64_t dims = system->kernel.dims;
    IK_TRY(IK_NEW(&system->scratch, job.sides, job.count * job.width));
    IK_TRY(IK_NEW(&system->scratch, s.data, job.count * job.rank));
    if (job.rank) {
        IK_TRY(ik_dense_apply(host, IK_DENSE_COPY, s, b->whitened));
        IK_TRY(ik_dense_solve(host, system->sparse->inner, true, s));
        IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PAIRS, &b->residuals, s.data, job.rows.basis,
                                  job.rank, job.sides));
        IK_TRY(ik_gp_share_regression(system, &job));
    }
    for (int64_t link = 0; link < job.count * job.width; link++)
        job.sides[link] = -2 * (b->residuals.weights[link] + (job.rank ? job.sides[link] : 0));
    for (int64_t i = 0; i < job.count * job.rank; i++)
        s.data[i] = 2 * (s.data[i] - job.points.basis[i]);
    IK_TRY(differentiate(b, job.sides, s.data, out));
    for (int64_t i = 0; i < job.count; i++)
        ik_gp_expression_diagonal(system->kernel.expression, job.points.x + i * dims,
                                  out + i * dims);
    return IK_OK;
}

/* ---- Covariances ---- */

/* Lists the points, and then each row that is a neighbour of any. `places` gets each link's. */
static ik_status list_members(const batch *b, int64_t *places, double **x, int64_t *count) {
    ik_gp_system *system = b->system;
    int64_t dims = system->kernel.dims, links = b->job.count * b->job.width, *place_of;
    IK_TRY(IK_NEW(&system->scratch, place_of, system->rows));
    IK_TRY(IK_NEW(&system->scratch, *x, (b->job.count + ik_min(links, system->rows)) * dims));
    memset(place_of, 0, (size_t)system->rows * sizeof *place_of);
    memcpy(*x, b->job.points.x, (size_t)(b->job.count * dims) * sizeof **x);
    *count = b->job.count;
    for (int64_t link = 0; link < links; link++) {
        int64_t row = b->job.neighbours[link];
        if (!place_of[row]) {
            place_of[row] = (*count)++;
            memcpy(*x + place_of[row] * dims, b->job.rows.x + row * dims,
                   (size_t)dims * sizeof **x);
        }
        places[link] = place_of[row];
    }
    return IK_OK;
}

/* That of the regressions' errors under K + D, with the basis's prior replaced by its posterior. */
static ik_status find_covariance(const batch *b, double *out) {
    ik_gp_system *system = b->system;
    ik_gp_worker *host = system->device_set->host;
    int64_t m = b->job.count, dims = system->kernel.dims, width = b->job.width, count, *places;
    double *members, *x, *w, *shared;
    IK_TRY(IK_NEW(&system->scratch, places, m * width));
    IK_TRY(list_members(b, places, &members, &count));
    IK_TRY(IK_NEW(&system->scratch, x, (width + 1) * dims));
    IK_TRY(IK_NEW(&system->scratch, w, width + 1));
    IK_TRY(IK_NEW(&system->scratch, shared, count));
    for (int64_t i = 0; i < m; i++) {
        memcpy(gather_neighbours(b, i, x), members + i * dims, (size_t)dims * sizeof *x);
        for (int64_t j = 0; j <= width; j++)
            w[j] = j < width ? -b->residuals.weights[i * width + j] : 1;
        ik_gp_job job = ik_gp_job_between(&system->kernel, members, count, x, width + 1);
        job.v = ik_view_row_major(w, width + 1, 1);
        job.out = ik_view_row_major(shared, count, 1);
        IK_TRY(ik_gp_start(host, IK_GP_PRODUCT, job));
        for (int64_t j = 0; j < width; j++)
            shared[places[i * width + j]] +=
                w[j] * b->job.rows.diagonal[b->job.neighbours[i * width + j]];
        for (int64_t other = 0; other <= i; other++) {
            double sum = shared[other];
            for (int64_t link = other * width; link < (other + 1) * width; link++)
                sum -= b->residuals.weights[link] * shared[places[link]];
            out[i * m + other] = out[other * m + i] = sum;
        }
    }
    for (int i = 0; b->job.rank && i < 2; i++) {
        ik_dense g = i ? b->whitened : b->unexplained;
        IK_TRY(ik_dense_multiply(
            &host->dense, &(ik_dense_product){g, g, ik_dense_packed(out, m, m), .transpose_a = true,
                                              .alpha = i ? 1 : -1, .beta = 1}));
    }
    return IK_OK;
}

static ik_status predict_batch(batch b, const ik_gp_posterior *out, int64_t first) {
    int64_t dims = b.system->kernel.dims;
    IK_TRY(regress_points(out->points + first * dims, &b));
    write_moments(&b, out->mean ? out->mean + first : NULL,
                  out->variance ? out->variance + first : NULL);
    if (out->mean_gradient)
        IK_TRY(differentiate_mean(&b, out->mean_gradient + first * dims));
    if (out->variance_gradient)
        IK_TRY(differentiate_variance(&b, out->variance_gradient + first * dims));
    return out->covariance ? find_covariance(&b, out->covariance) : IK_OK;
}

ik_status ik_gp_vecchia_predict(ik_gp_system *system, const ik_gp_posterior *posterior) {
    IK_TRY(fit_low_rank(system, posterior->b));
    batch b = {system, .job = ik_gp_rows_regression(system)};
    b.job.width = (int)ik_min(POINT_NEIGHBOURS_PER_ROW_NEIGHBOUR * (int64_t)b.job.width,
                              ik_min(system->rows, IK_GP_MAX_VECCHIA_NEIGHBOURS + 1));
    int64_t step = posterior->covariance ? posterior->count : LINKS_AT_ONCE / b.job.width;
    for (int64_t first = 0; first < posterior->count; first += step) {
        b.job.count = ik_min(step, posterior->count - first);
        IK_TRY(ik_pool_release(&system->scratch, predict_batch(b, posterior, first)));
    }
    return IK_OK;
}
