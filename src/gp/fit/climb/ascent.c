#include "gp/fit/climb/ascent.h"

#include <math.h>
#include <string.h>

enum { MOST_DAMPINGS = 200 };

ik_status ik_ascent_open(ik_pool *pool, ik_dense_engine *host, int64_t size, ik_ascent *model) {
    *model = (ik_ascent){.size = size, .host = host};
    IK_TRY(IK_NEW(pool, model->curvature, size * size));
    IK_TRY(IK_NEW(pool, model->matrix, size * size));
    IK_TRY(IK_NEW(pool, model->vector, size));
    return IK_NEW(pool, model->pinned, size);
}

static double dot(int64_t size, const double *a, const double *b) {
    double sum = 0;
    for (int64_t i = 0; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Leaves B step in model->vector, and returns step.B step. */
static double bend(const ik_ascent *model, const double *step) {
    for (int64_t i = 0; i < model->size; i++)
        model->vector[i] = dot(model->size, model->curvature + i * model->size, step);
    return dot(model->size, step, model->vector);
}

/* Solves (B + damping) step = gradient for the entries that are not pinned. */
static ik_status solve_free(const ik_ascent *model, const double *gradient, double damping,
                            double *step, bool *positive) {
    int64_t size = model->size;
    for (int64_t i = 0; i < size; i++) {
        const double *row = model->curvature + i * size;
        model->vector[i] = model->pinned[i] ? step[i] : gradient[i];
        for (int64_t j = 0; j < size; j++) {
            bool coupled = !model->pinned[i] && !model->pinned[j];
            model->matrix[i * size + j] = coupled ? row[j] + (i == j) * damping : i == j;
            if (!model->pinned[i] && model->pinned[j])
                model->vector[i] -= row[j] * step[j];
        }
    }
    ik_dense matrix = ik_dense_packed(model->matrix, size, size);
    IK_TRY(ik_dense_factor(model->host, matrix, positive));
    if (!*positive)
        return IK_OK;
    memcpy(step, model->vector, (size_t)size * sizeof *step);
    return ik_dense_solve_both(model->host, matrix, ik_dense_packed(step, size, 1));
}

/* Levenberg and Marquardt's rule: damp until the step fits. */
static ik_status damp_to_radius(const ik_ascent *model, const double *gradient, double radius,
                                double *step) {
    double damping = 1e-9;
    for (int attempt = 0; attempt < MOST_DAMPINGS; attempt++) {
        bool positive = false;
        double longest = 0;
        IK_TRY(solve_free(model, gradient, damping, step, &positive));
        for (int64_t i = 0; i < model->size; i++)
            longest = fmax(longest, fabs(step[i]));
        if (positive && longest <= radius)
            return IK_OK;
        damping *= positive ? fmax(1.5, longest / radius) : 10;
    }
    memset(step, 0, (size_t)model->size * sizeof *step);
    return IK_OK;
}

ik_status ik_ascent_step(const ik_ascent *model, const double *at, const double *gradient,
                         const double *lower, const double *upper, double radius, double *step,
                         double *gain) {
    for (int64_t i = 0; i < model->size; i++) {
        step[i] = 0;
        model->pinned[i] = gradient[i] > 0 ? at[i] >= upper[i] : at[i] <= lower[i];
    }
    /* An entry that would cross its bound stops there, and the others adjust. */
    for (bool crossed = true; crossed;) {
        IK_TRY(damp_to_radius(model, gradient, radius, step));
        crossed = false;
        for (int64_t i = 0; i < model->size; i++) {
            double allowed = fmin(fmax(step[i], lower[i] - at[i]), upper[i] - at[i]);
            if (model->pinned[i] || allowed == step[i])
                continue;
            step[i] = allowed;
            crossed = model->pinned[i] = true;
        }
    }
    *gain = dot(model->size, gradient, step) - bend(model, step) / 2;
    return IK_OK;
}

void ik_ascent_learn(const ik_ascent *model, const double *step, const double *fall) {
    int64_t size = model->size;
    double expected = bend(model, step), seen = dot(size, step, fall);
    if (!(expected > 0) || !isfinite(seen))
        return;
    /* Powell's damping: trust the observation only down to a fifth of the expected curvature. */
    double trust = seen >= expected / 5 ? 1 : 0.8 * expected / (expected - seen);
    double *blend = model->matrix;
    for (int64_t i = 0; i < size; i++)
        blend[i] = trust * fall[i] + (1 - trust) * model->vector[i];
    double blended = dot(size, step, blend);
    for (int64_t i = 0; i < size; i++)
        for (int64_t j = 0; j < size; j++)
            model->curvature[i * size + j] +=
                blend[i] * blend[j] / blended - model->vector[i] * model->vector[j] / expected;
}
