/* A Gaussian model on the host: its checks, its copies and its factors. */
#ifndef IK_HMM_GAUSSIAN_MODEL_H
#define IK_HMM_GAUSSIAN_MODEL_H

#include "hmm/gaussian/kernels.h"
#include "runtime/pool.h"

#include <isokern/hmm.h>

/* Checks the sizes of a caller's model, and the values of the given parts. */
ik_status hmm_model_read(const ik_hmm_gaussian *given, int parts, ik_hmm_gaussian *model);

hmm_shape hmm_shape_of(const ik_hmm_gaussian *model);

static inline bool hmm_has_matrices(const ik_hmm_gaussian *model) {
    return model->covariance >= IK_HMM_FULL;
}

/* The numbers in one state's covariance. */
static inline int64_t hmm_covariance_size(const ik_hmm_gaussian *model) {
    return (int64_t)model->features * (hmm_has_matrices(model) ? model->features : 1);
}

/* Where a covariance has the variance of a feature. */
static inline int64_t hmm_variance_at(const ik_hmm_gaussian *model, int64_t feature) {
    return hmm_has_matrices(model) ? feature * (model->features + 1) : feature;
}

/* The coefficient of a feature on an entry of the earlier rows of its window. */
static inline double *hmm_coefficient(const ik_hmm_gaussian *model, int64_t state, int64_t feature,
                                      int64_t entry) {
    const int64_t d = model->features, lag = model->lags - 1 - entry / d;
    return model->coefficients + ((state * model->lags + lag) * d + feature) * d + entry % d;
}

/* A model that a fit owns. */
typedef struct hmm_estimate {
    ik_hmm_gaussian model;
    double *centres; /* [K, window]: near each state's average window, for its moments */
    double log_likelihood;
} hmm_estimate;

/* With the sizes of `like`, and zeros. */
ik_status hmm_estimate_new(ik_pool *pool, const ik_hmm_gaussian *like, hmm_estimate *estimate);
void hmm_estimate_copy(hmm_estimate *to, const hmm_estimate *from);
void hmm_model_copy(const ik_hmm_gaussian *to, const ik_hmm_gaussian *from, int parts);

/* Replaces the lower triangle of a row-major matrix by its Cholesky factor, and returns whether
 * every pivot was above `least` times its diagonal entry. One that is not gets a column of zeros.
 */
bool hmm_factor(double *matrix, int64_t side, double least);

/* b = L^-1 b, or L^-T b, for a vector with this stride. A column of zeros in L gives a zero. */
void hmm_solve(const double *factor, int64_t side, bool transposes, double *b, int64_t stride);

/* The Cholesky factor of a state's covariance, as a whole matrix. */
ik_status hmm_factor_covariance(const ik_hmm_gaussian *model, int64_t state, double *factor);

/* A state's parameters as the kernels read them. `centres` may be NULL; `spare` is d x d. */
ik_status hmm_state_parameters(const ik_hmm_gaussian *model, const double *centres, int64_t state,
                               double *spare, double *parameters);

#endif
