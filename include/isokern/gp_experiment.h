/* The loop of an experiment: a Gaussian process suggests where to measure, and takes the results.
 * docs/experiments.md has an example. Both calls allocate, and return when they are done. */
#ifndef ISOKERN_GP_EXPERIMENT_H
#define ISOKERN_GP_EXPERIMENT_H

#include <isokern/gp.h>

IK_BEGIN_C

/* Adds the rows x[m, d] with the targets y, shaped as in the fit, and keeps the hyperparameters and
 * the scaling. A model that has known variances needs noise_variance[m]; others may take it if they
 * could have been fitted with it. Only `stream` and `cancel` are taken from the options.
 *
 * With the Cholesky solver it extends the factor, which the model keeps, or else first makes.
 * After a failure the model is as it was. No other call on the model may run beside this one.
 * Errors: IK_ERR_VALUE for a target that the fit would refuse, or a category that the schema lacks.
 */
IK_API ik_status ik_gp_update(const ik_gp_options *options, ik_gp_model *model, const ik_tensor *x,
                              const ik_tensor *y, const ik_tensor *noise_variance);

enum { IK_GP_MAX_SUGGESTIONS = 1000 };

typedef struct ik_gp_suggestion {
    size_t size;
    int32_t maximize;
    uint64_t seed;
    const volatile int *cancel;

    /* Each is NULL or has a value per input, on the host and in the input's own units. A bound that
     * is absent or NaN is the training rows' least or greatest, and equal bounds hold the input.
     * A positive step keeps it to lower + k step. A category is left out if its upper bound is 0.
     */
    const double *lower, *upper, *step;

    const ik_tensor *pending; /* optional [p, d]: points whose results are still to come */
} ik_gp_suggestion;

/* Fills points[count, d], on the host, with distinct points of the highest log expected improvement
 * over the best mean at a training row. Each is chosen as if the pending ones, and those before it,
 * had come out as predicted. Under a transform or a link, improvement is on the transformed scale.
 *
 * Errors: IK_ERR_ARGUMENT for an empty range, for ranges that hold too few distinct points, and for
 * a model of several outputs or of classes.
 */
IK_API ik_status ik_gp_suggest(ik_gp_model *model, const ik_gp_suggestion *suggestion,
                               const ik_tensor *points);

IK_END_C
#endif
