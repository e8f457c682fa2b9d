#include "gp/fit/noise/loadings.h"

#include "gp/fit/climb/ascent.h"
#include "runtime/threads.h"

#include <math.h>
#include <string.h>

enum { MOST_EVALUATIONS = 60 };

/* Of normal priors about 0: on a loading, and on a noise factor's logarithm. */
static const double loading_deviation = 2, noise_deviation = 1.5;

static const double least_gain = 0.01;

/* The variables are L's lower triangle by rows, the noise factors' logarithms, and the means. */
typedef struct climb {
    ik_gp_worker *host;
    const ik_gp_data *rows;
    double noise;
    int64_t t, triangle, size;
    double *shape;            /* the kernel without the loadings, [n, n] */
    double *factor, *inverse; /* of A */
    double *alpha, *changes;  /* dA alpha, a column for each variable */
    ik_ascent model;
} climb;

static int64_t output_of(const climb *c, int64_t row) {
    return (int64_t)c->rows->observed[row];
}

static double loading(const double *at, int64_t output, int64_t k) {
    return k <= output ? at[output * (output + 1) / 2 + k] : 0;
}

static double noise_of(const climb *c, const double *at, int64_t row) {
    return c->noise * exp(at[c->triangle + output_of(c, row)]);
}

static double prior_precision(const climb *c, int64_t v) {
    return v < c->triangle          ? pow(loading_deviation, -2)
           : v < c->triangle + c->t ? pow(noise_deviation, -2)
                                    : 0;
}

/* Leaves the factor and alpha. Minus infinity where the matrix is singular. */
static ik_status evaluate(const climb *c, const double *at, double *value) {
    int64_t n = c->rows->rows, t = c->t;
    double between[IK_GP_MAX_CORRELATED][IK_GP_MAX_CORRELATED] = {{0}};
    const double *mean = at + c->triangle + t;
    bool positive = false;
    for (int64_t i = 0; i < t * t * t; i++)
        between[i / t / t][i / t % t] +=
            loading(at, i / t / t, i % t) * loading(at, i / t % t, i % t);
    for (int64_t j = 0; j < n; j++) {
        for (int64_t i = j; i < n; i++)
            c->factor[i + j * n] = c->shape[i + j * n] * between[output_of(c, j)][output_of(c, i)];
        c->factor[j + j * n] += noise_of(c, at, j);
        c->alpha[j] = c->rows->y[j] - mean[output_of(c, j)];
    }
    ik_dense factor = ik_dense_packed(c->factor, n, n);
    IK_TRY(ik_dense_factor(&c->host->dense, factor, &positive));
    *value = positive ? 0 : -INFINITY;
    if (!positive)
        return IK_OK;
    IK_TRY(ik_dense_solve_both(&c->host->dense, factor, ik_dense_packed(c->alpha, n, 1)));
    for (int64_t i = 0; i < n; i++)
        *value -=
            c->alpha[i] * (c->rows->y[i] - mean[output_of(c, i)]) / 2 + log(c->factor[i + i * n]);
    for (int64_t v = 0; v < c->size; v++)
        *value -= prior_precision(c, v) * at[v] * at[v] / 2;
    return IK_OK;
}

/* Row i's part of the gradient and of the changes. A mean's column is scaled so that the average
 * information gives its exact curvature. */
static void differentiate_row(const climb *c, const double *at, int64_t i, double *gradient) {
    int64_t n = c->rows->rows, a = output_of(c, i);
    double fitted[IK_GP_MAX_CORRELATED] = {0}, traced[IK_GP_MAX_CORRELATED] = {0};
    for (int64_t j = 0; j < n; j++) {
        fitted[output_of(c, j)] += c->shape[j + i * n] * c->alpha[j];
        traced[output_of(c, j)] += c->shape[j + i * n] * c->inverse[j + i * n];
    }
    for (int64_t b = 0; b < c->t; b++)
        for (int64_t k = 0; k <= ik_min(a, b); k++) {
            int64_t own = a * (a + 1) / 2 + k, other = b * (b + 1) / 2 + k;
            gradient[own] += (c->alpha[i] * fitted[b] - traced[b]) * at[other];
            c->changes[i + own * n] += fitted[b] * at[other];
            c->changes[i + other * n] += fitted[b] * at[own];
        }
    int64_t noise = c->triangle + a, mean = noise + c->t;
    c->changes[i + noise * n] = noise_of(c, at, i) * c->alpha[i];
    gradient[noise] += noise_of(c, at, i) * (c->alpha[i] * c->alpha[i] - c->inverse[i + i * n]) / 2;
    c->changes[i + mean * n] = M_SQRT2;
    gradient[mean] += c->alpha[i];
}

/* After an evaluation at the same place. Sets the model's curvature too. */
static ik_status differentiate(const climb *c, const double *at, double *gradient) {
    ik_dense_engine *host = &c->host->dense;
    int64_t n = c->rows->rows;
    ik_dense factor = ik_dense_packed(c->factor, n, n),
             changes = ik_dense_packed(c->changes, n, c->size);
    memset(c->inverse, 0, (size_t)(n * n) * sizeof(double));
    memset(c->changes, 0, (size_t)(n * c->size) * sizeof(double));
    for (int64_t i = 0; i < n; i++)
        c->inverse[i + i * n] = 1;
    IK_TRY(ik_dense_solve_both(host, factor, ik_dense_packed(c->inverse, n, n)));
    for (int64_t v = 0; v < c->size; v++)
        gradient[v] = -prior_precision(c, v) * at[v];
    for (int64_t i = 0; i < n; i++)
        differentiate_row(c, at, i, gradient);
    IK_TRY(ik_dense_solve(host, factor, false, changes));
    IK_TRY(ik_dense_multiply(
        host,
        &(ik_dense_product){changes, changes, ik_dense_packed(c->model.curvature, c->size, c->size),
                            .transpose_a = true, .alpha = 0.5}));
    for (int64_t v = 0; v < c->size; v++)
        c->model.curvature[v * (c->size + 1)] += prior_precision(c, v);
    return IK_OK;
}

static ik_status ascend(ik_pool *pool, const climb *c, double *at) {
    double *gradient, *step, *trial, *lower, *upper, value = 0, radius = 0.5;
    double **vectors[] = {&gradient, &step, &trial, &lower, &upper};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        IK_TRY(IK_NEW(pool, *vectors[i], c->size));
    for (int64_t v = 0; v < c->size; v++)
        lower[v] = -(upper[v] = INFINITY);
    IK_TRY(evaluate(c, at, &value));
    bool moved = true;
    for (int count = 0; count < MOST_EVALUATIONS && isfinite(value); count++) {
        double promised = 0, reached = 0, length = 0;
        IK_TRY(ik_check_cancel(c->host->queue.cancel));
        if (moved)
            IK_TRY(differentiate(c, at, gradient));
        IK_TRY(ik_ascent_step(&c->model, at, gradient, lower, upper, radius, step, &promised));
        if (!(promised > least_gain))
            break;
        for (int64_t v = 0; v < c->size; v++) {
            trial[v] = at[v] + step[v];
            length = fmax(length, fabs(step[v]));
        }
        IK_TRY(evaluate(c, trial, &reached));
        radius = reached - value > promised / 4 ? fmax(radius, 2 * length) : 0.4 * length;
        moved = reached > value;
        if (moved) {
            memcpy(at, trial, (size_t)c->size * sizeof *at);
            value = reached;
        }
    }
    return IK_OK;
}

static ik_status run(ik_pool *pool, climb *c, const ik_gp_hyper *hyper, ik_gp_loadings found) {
    int64_t n = c->rows->rows, dims = c->rows->dims, t = c->t;
    double *x, *at, **squares[] = {&c->shape, &c->factor, &c->inverse};
    for (size_t i = 0; i < sizeof squares / sizeof *squares; i++)
        IK_TRY(IK_NEW(pool, *squares[i], n * n));
    IK_TRY(IK_NEW(pool, c->alpha, n));
    IK_TRY(IK_NEW(pool, c->changes, n * c->size));
    IK_TRY(IK_NEW(pool, x, n * dims));
    IK_TRY(IK_NEW(pool, at, c->size));
    IK_TRY(ik_ascent_open(pool, &c->host->dense, c->size, &c->model));
    for (int64_t i = 0; i < n * dims; i++) /* where the linear factor is 1 */
        x[i] = i % dims < dims - t ? c->rows->x[i] : i % dims == dims - 1;
    IK_TRY(ik_gp_start_fill(c->host, &hyper->kernel, x, x, false, ik_dense_packed(c->shape, n, n)));
    for (int64_t a = 0; a < t; a++) {
        memcpy(at + a * (a + 1) / 2, found.lower + a * t, (size_t)(a + 1) * sizeof *at);
        at[c->triangle + a] = log(found.noise_factor[a]);
        at[c->triangle + t + a] = found.mean[a];
    }
    IK_TRY(ascend(pool, c, at));
    for (int64_t a = 0; a < t; a++) {
        memcpy(found.lower + a * t, at + a * (a + 1) / 2, (size_t)(a + 1) * sizeof *at);
        found.noise_factor[a] = exp(at[c->triangle + a]);
        found.mean[a] = at[c->triangle + t + a];
    }
    return IK_OK;
}

ik_status ik_gp_climb_loadings(ik_gp_worker *host, const ik_gp_hyper *hyper, const ik_gp_data *rows,
                               ik_gp_loadings loadings) {
    int64_t t = loadings.count, triangle = t * (t + 1) / 2;
    climb c = {host, rows, hyper->noise, t, triangle, .size = triangle + 2 * t};
    ik_pool pool = {0};
    return ik_pool_release(&pool, run(&pool, &c, hyper, loadings));
}
