#include "gp/fit/noise/laplace.h"

#include <math.h>
#include <string.h>

enum { MOST_STEPS = 150, MOST_HALVINGS = 40 };

/* Keeps 1 / W finite, and the digits of z - alpha / W. */
static const double least_curvature = 1e-10;

/* ---- The likelihoods ---- */

typedef struct expansion {
    double value; /* but for a constant */
    double slope, curvature;
    double bend; /* the derivative of the curvature's logarithm */
} expansion;

static expansion expand(const ik_gp_data *data, int64_t row, double f) {
    double y = data->observed[row], at = data->offset + f + (data->shift ? data->shift[row] : 0);
    if (data->family == IK_GP_POISSON) { /* about the saturated fit, so large counts keep digits */
        double rate = exp(at), excess = y > 0 ? at - log(y) : 0;
        return (expansion){y > 0 ? y * (excess - expm1(excess)) : -rate, y - rate, rate, 1};
    }
    double sign = 2 * y - 1, small = exp(-fabs(at));
    double wrong = (sign * at > 0 ? small : 1) / (1 + small);
    return (expansion){fmin(sign * at, 0) - log1p(small), sign * wrong,
                       small / ((1 + small) * (1 + small)), sign * (2 * wrong - 1)};
}

static double constant_of(const ik_gp_data *data, int64_t row) {
    double y = data->observed[row];
    return data->family == IK_GP_POISSON && y > 0 ? y * log(y) - y - lgamma_r(y + 1, &(int){0}) : 0;
}

void ik_gp_linearize(const ik_gp_data *data, int64_t row, double *target, double *noise) {
    expansion about = expand(data, row, data->mode[row]);
    *noise = 1 / fmax(about.curvature, least_curvature);
    *target = data->mode[row] + *noise * about.slope;
}

void ik_gp_pull_of_mode(const ik_gp_data *data, double *inverse_diagonal) {
    for (int64_t i = 0; i < data->rows; i++) {
        expansion about = expand(data, i, data->mode[i]);
        double noise = 1 / fmax(about.curvature, least_curvature);
        inverse_diagonal[i] = -noise * (1 - noise * inverse_diagonal[i]) * about.bend / 2;
    }
}

double ik_gp_guess_mode(const ik_gp_data *data, int64_t row) {
    double y = data->observed[row], mean = exp(data->offset), pad = fmin(mean, 0.5);
    return data->family == IK_GP_POISSON ? log((y + pad) / (mean + pad)) : 4 * y - 2;
}

double ik_gp_link_residual(const ik_gp_data *data, int64_t row, double f) {
    expansion about = expand(data, row, fmin(f, 100));
    return about.slope / (1 + about.curvature);
}

/* ---- Newton's method ---- */

typedef struct newton {
    const ik_gp_data *data;
    const ik_gp_hyper *hyper;
    ik_gp_solver solver;
    ik_gp_problem *regression;
    ik_gp_system *system;
    double *a, *f; /* f = (K + noise) a */
    double *side, *a_step, *f_step;
    double objective; /* the log posterior of f, but for a constant */
} newton;

static double objective_at(const newton *n, double share) {
    double sum = 0;
    for (int64_t i = 0; i < n->data->rows; i++) {
        double f = n->f[i] + share * n->f_step[i];
        sum += expand(n->data, i, f).value - (n->a[i] + share * n->a_step[i]) * f / 2;
    }
    return sum;
}

static ik_status open_about_mode(const newton *n) {
    ik_gp_data *regression = &n->regression->data;
    for (int64_t i = 0; i < n->data->rows; i++)
        ik_gp_linearize(n->data, i, &regression->y[i], &regression->known_noise[i]);
    ik_gp_system_close(n->system, IK_OK);
    return ik_gp_problem_system(n->regression, n->hyper, ik_gp_methods_of(n->solver), n->system);
}

/* CG's residual would part f from a, so there f takes a product of its own. */
static ik_status solve_for_step(const newton *n, const double *side) {
    int64_t rows = n->data->rows;
    IK_TRY(ik_gp_system_solve(n->system, &(ik_gp_solve){1, side, .x = n->a_step}));
    ik_gp_job job = ik_gp_own_job(n->system);
    job.v = ik_view_row_major(n->a_step, rows, 1);
    job.out = ik_view_row_major(n->f_step, rows, 1);
    if (n->solver == IK_GP_CG)
        IK_TRY(ik_gp_run(n->system->device_set, IK_GP_PRODUCT, &job));
    for (int64_t i = 0; i < rows; i++)
        n->f_step[i] = n->solver == IK_GP_CG
                           ? n->f_step[i] + n->hyper->noise * n->a_step[i]
                           : side[i] - n->regression->data.known_noise[i] * n->a_step[i];
    return IK_OK;
}

/* Halves the step until the objective does not fall. Returns the share taken, or 0. */
static double take_step(newton *n) {
    double share = 1, rounding = 1e-10 * (fabs(n->objective) + (double)n->data->rows);
    for (int halvings = 0; halvings < MOST_HALVINGS; halvings++, share /= 2) {
        double reached = objective_at(n, share);
        if (!(reached >= n->objective - rounding))
            continue;
        for (int64_t i = 0; i < n->data->rows; i++) {
            n->a[i] += share * n->a_step[i];
            n->f[i] += share * n->f_step[i];
        }
        n->objective = reached;
        return share;
    }
    return 0;
}

/* The largest difference; `from` may be NULL for zeros. NaN counts as infinite. */
static double distance(const double *to, const double *from, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isnan(to[i]) ? INFINITY : fmax(largest, fabs(to[i] - (from ? from[i] : 0)));
    return largest;
}

/* Steps with an older curvature lead to the same mode, and spare a Cholesky factor each. So that is
 * only renewed when they stop shrinking fast, and at the end. */
static ik_status climb_to_mode(newton *n, double tolerance, bool *converged) {
    const ik_gp_data *data = n->data;
    int64_t rows = data->rows;
    IK_TRY(open_about_mode(n));
    IK_TRY(solve_for_step(n, n->regression->data.y));
    double length = distance(n->f_step, data->mode, rows), previous = INFINITY;
    double share = take_step(n);
    bool fresh = false; /* whether the last step was Newton's own, from f */
    for (int step = 1;; step++) {
        *converged = length < tolerance && (step > 1 || share == 1);
        bool last = *converged || step == MOST_STEPS || (fresh && share == 0);
        fresh = last ? distance(n->f, data->mode, rows) >= tolerance
                     : n->solver != IK_GP_CHOLESKY || share < 1 || length > 0.6 * previous;
        if (fresh) {
            memcpy(data->mode, n->f, (size_t)rows * sizeof *n->f);
            IK_TRY(open_about_mode(n));
        }
        if (last)
            return IK_OK;
        for (int64_t i = 0; i < rows; i++)
            n->side[i] =
                n->regression->data.known_noise[i] * (expand(data, i, n->f[i]).slope - n->a[i]);
        IK_TRY(solve_for_step(n, n->side));
        previous = fresh ? INFINITY : length;
        length = distance(n->f_step, NULL, rows);
        share = take_step(n);
    }
}

ik_status ik_gp_find_mode(ik_pool *pool, const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                          ik_gp_solver solver, bool rough, ik_gp_laplace *laplace,
                          ik_gp_system *system) {
    const ik_gp_data *data = &problem->data;
    ik_gp_data *regression = &laplace->regression.data;
    *laplace = (ik_gp_laplace){.regression = *problem};
    regression->mode = NULL;
    newton n = {data, hyper, solver, &laplace->regression, .system = system};
    double **vectors[] = {
        &n.a, &n.f, &n.side, &n.a_step, &n.f_step, &regression->known_noise, &regression->y};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++) {
        IK_TRY(IK_NEW(pool, *vectors[i], data->rows));
        memset(*vectors[i], 0, (size_t)data->rows * sizeof(double));
    }
    n.objective = objective_at(&n, 0);
    double tolerance = solver == IK_GP_CG ? fmin(problem->tol * (rough ? 30 : 3), 0.03)
                       : rough            ? 2e-4
                                          : 1e-6;
    IK_TRY(climb_to_mode(&n, tolerance, &laplace->converged));
    for (int64_t i = 0; i < data->rows; i++) {
        expansion about = expand(data, i, data->mode[i]);
        double noise = regression->known_noise[i];
        laplace->correction += about.value + constant_of(data, i) +
                               (noise * about.slope * about.slope + log(noise)) / 2;
    }
    return IK_OK;
}
