#include "hmm/gaussian/model.h"

#include <math.h>
#include <string.h>

#define HALF_LOG_TWO_PI 0.91893853320467274178
#define SUM_TOLERANCE 1.001e-5 /* as NumPy's allclose has */

static ik_status check_probabilities(const char *name, const double *rows, int64_t count,
                                     int64_t states) {
    for (int64_t row = 0; row < count; row++) {
        double sum = 0;
        for (int64_t at = row * states; at < (row + 1) * states; at++) {
            if (!(rows[at] >= 0))
                return IK_FAIL(IK_ERR_VALUE, "the %s probabilities include %g", name, rows[at]);
            sum += rows[at];
        }
        if (!(fabs(sum - 1) <= SUM_TOLERANCE) && count == 1)
            return IK_FAIL(IK_ERR_VALUE, "the %s probabilities must sum to 1, not %g", name, sum);
        if (!(fabs(sum - 1) <= SUM_TOLERANCE))
            return IK_FAIL(IK_ERR_VALUE,
                           "the %s probabilities from state %" PRId64 " must sum to 1, not %g",
                           name, row, sum);
    }
    return IK_OK;
}

static ik_status check_finite(const char *name, const double *values, int64_t states,
                              int64_t each) {
    for (int64_t at = 0; at < states * each; at++)
        if (!isfinite(values[at]))
            return IK_FAIL(IK_ERR_VALUE, "the %s of state %" PRId64 " include %g", name, at / each,
                           values[at]);
    return IK_OK;
}

ik_status hmm_model_read(const ik_hmm_gaussian *given, int parts, ik_hmm_gaussian *model) {
    *model = (ik_hmm_gaussian){0};
    IK_TRY(ik_read_sized("model", given, model, sizeof *model));
    const int64_t states = model->states, d = model->features, lags = model->lags;
    if (states < 1 || states > IK_HMM_MAX_STATES)
        return IK_FAIL(IK_ERR_SHAPE, "the model has %d states, and must have 1 to %d",
                       model->states, IK_HMM_MAX_STATES);
    if (d < 1 || lags < 0 || d * (lags + 1) > IK_HMM_MAX_WINDOW)
        return IK_FAIL(IK_ERR_SHAPE,
                       "the model has %d features and %d lags, but features * (lags + 1) must be 1 "
                       "to %d",
                       model->features, model->lags, IK_HMM_MAX_WINDOW);
    if (model->covariance < IK_HMM_DIAG || model->covariance > IK_HMM_TIED)
        return IK_FAIL(IK_ERR_ARGUMENT, "%d is no kind of covariance", model->covariance);
    if (!model->start || !model->transition || !model->means || !model->covariances ||
        (lags && !model->coefficients))
        return IK_FAIL(IK_ERR_ARGUMENT, "an array of the model is NULL");
    if (parts & IK_HMM_START)
        IK_TRY(check_probabilities("start", model->start, 1, states));
    if (parts & IK_HMM_TRANSITION)
        IK_TRY(check_probabilities("transition", model->transition, states, states));
    if (parts & IK_HMM_MEANS) {
        IK_TRY(check_finite("means", model->means, states, d));
        IK_TRY(check_finite("coefficients", model->coefficients, states, lags * d * d));
    }
    if (parts & IK_HMM_COVARIANCES)
        IK_TRY(check_finite("covariances", model->covariances, states, hmm_covariance_size(model)));
    return IK_OK;
}

hmm_shape hmm_shape_of(const ik_hmm_gaussian *model) {
    return (hmm_shape){model->states, model->features, model->features * (model->lags + 1),
                       !hmm_has_matrices(model) && !model->lags};
}

enum { ARRAYS = 5 };

static int64_t array_size(const ik_hmm_gaussian *model, int array) {
    const int64_t d = model->features;
    const int64_t each[ARRAYS] = {1, model->states, d, hmm_covariance_size(model),
                                  model->lags * d * d};
    return model->states * each[array];
}

static ik_status new_zeros(ik_pool *pool, double **array, int64_t count) {
    IK_TRY(IK_NEW(pool, *array, count));
    memset(*array, 0, (size_t)count * sizeof **array);
    return IK_OK;
}

ik_status hmm_estimate_new(ik_pool *pool, const ik_hmm_gaussian *like, hmm_estimate *estimate) {
    *estimate = (hmm_estimate){*like, .log_likelihood = -INFINITY};
    ik_hmm_gaussian *model = &estimate->model;
    double **arrays[ARRAYS] = {&model->start, &model->transition, &model->means,
                               &model->covariances, &model->coefficients};
    for (int array = 0; array < ARRAYS; array++)
        IK_TRY(new_zeros(pool, arrays[array], array_size(like, array)));
    return new_zeros(pool, &estimate->centres, (int64_t)like->states * hmm_shape_of(like).window);
}

void hmm_model_copy(const ik_hmm_gaussian *to, const ik_hmm_gaussian *from, int parts) {
    const struct {
        int part;
        double *to, *from;
    } arrays[ARRAYS] = {{IK_HMM_START, to->start, from->start},
                        {IK_HMM_TRANSITION, to->transition, from->transition},
                        {IK_HMM_MEANS, to->means, from->means},
                        {IK_HMM_COVARIANCES, to->covariances, from->covariances},
                        {from->lags ? IK_HMM_MEANS : 0, to->coefficients, from->coefficients}};
    for (int array = 0; array < ARRAYS; array++)
        if (parts & arrays[array].part)
            memcpy(arrays[array].to, arrays[array].from,
                   (size_t)array_size(from, array) * sizeof(double));
}

void hmm_estimate_copy(hmm_estimate *to, const hmm_estimate *from) {
    const hmm_shape shape = hmm_shape_of(&from->model);
    hmm_model_copy(&to->model, &from->model, IK_HMM_ALL);
    memcpy(to->centres, from->centres, (size_t)shape.states * shape.window * sizeof(double));
    to->log_likelihood = from->log_likelihood;
}

bool hmm_factor(double *matrix, int64_t side, double least) {
    bool is_definite = true;
    for (int64_t i = 0; i < side; i++) {
        double *row = matrix + i * side;
        for (int64_t j = 0; j <= i; j++) {
            const double *other = matrix + j * side;
            double rest = row[j];
            for (int64_t k = 0; k < j; k++)
                rest -= row[k] * other[k];
            if (j < i)
                row[j] = other[j] > 0 ? rest / other[j] : 0;
            else
                row[i] = rest > least * row[i] && rest < INFINITY ? sqrt(fmax(rest, 0)) : 0;
        }
        is_definite &= row[i] > 0;
    }
    return is_definite;
}

void hmm_solve(const double *factor, int64_t side, bool transposes, double *b, int64_t stride) {
    for (int64_t turn = 0; turn < side; turn++) {
        const int64_t i = transposes ? side - 1 - turn : turn;
        double rest = b[i * stride];
        for (int64_t j = transposes ? i + 1 : 0; j < (transposes ? side : i); j++)
            rest -= factor[transposes ? j * side + i : i * side + j] * b[j * stride];
        b[i * stride] = factor[i * side + i] > 0 ? rest / factor[i * side + i] : 0;
    }
}

static ik_status not_definite(int64_t state) {
    return IK_FAIL(IK_ERR_VALUE,
                   "the covariance of state %" PRId64 " must be symmetric and positive definite",
                   state);
}

ik_status hmm_factor_covariance(const ik_hmm_gaussian *model, int64_t state, double *factor) {
    const int64_t d = model->features;
    const double *covariance = model->covariances + state * hmm_covariance_size(model);
    memset(factor, 0, (size_t)(d * d) * sizeof *factor);
    for (int64_t i = 0; i < d; i++) {
        const double variance = covariance[hmm_variance_at(model, i)];
        factor[i * d + i] = variance;
        for (int64_t j = 0; hmm_has_matrices(model) && j < i; j++) {
            const double scale = sqrt(variance) * sqrt(covariance[j * d + j]);
            factor[i * d + j] = covariance[i * d + j];
            if (!(fabs(covariance[i * d + j] - covariance[j * d + i]) <= 1e-5 * scale))
                return not_definite(state);
        }
    }
    return hmm_factor(factor, d, 0) ? IK_OK : not_definite(state);
}

ik_status hmm_state_parameters(const ik_hmm_gaussian *model, const double *centres, int64_t state,
                               double *spare, double *parameters) {
    const hmm_shape shape = hmm_shape_of(model);
    const int64_t d = shape.features, window = shape.window, earlier = window - d;
    double *map = parameters + hmm_map_at(shape), log_determinant = 0;
    memset(parameters, 0, (size_t)hmm_parameter_count(shape) * sizeof *parameters);
    memcpy(parameters + HMM_ORIGIN + earlier, model->means + state * d, (size_t)d * sizeof(double));
    if (centres)
        memcpy(parameters + hmm_centre_at(shape), centres + state * window,
               (size_t)window * sizeof(double));
    if (shape.is_diagonal) {
        for (int64_t i = 0; i < d; i++) {
            const double variance = model->covariances[state * d + i];
            if (!(variance > 0))
                return not_definite(state);
            map[i] = 1 / sqrt(variance);
            log_determinant += log(variance) / 2;
        }
    } else {
        IK_TRY(hmm_factor_covariance(model, state, spare));
        for (int64_t i = 0; i < d; i++) {
            for (int64_t j = 0; j < earlier; j++)
                map[i * window + j] = -*hmm_coefficient(model, state, i, j);
            map[i * window + earlier + i] = 1;
            log_determinant += log(spare[i * d + i]);
        }
        for (int64_t j = 0; j < window; j++)
            hmm_solve(spare, d, false, map + j, window);
    }
    parameters[HMM_NORMALISER] = -(double)d * HALF_LOG_TWO_PI - log_determinant;
    return IK_OK;
}
