/* Gaussian processes. docs/gp.md has the limits, docs/solvers.md the solvers, and docs/targets.md
 * the transforms, likelihoods, classes and several outputs.
 *
 * A kernel is named by a string: "rbf", "matern12", "matern32" or "matern52" (NULL). In options
 * it may also be an expression, such as "linear + periodic(period=12) * rbf"; see docs/kernels.md.
 * Tensors are float32 or float64, with any strides. Except for ik_gp_kernel_matmul, these functions
 * allocate, work in float64 and return when they are done.
 */
#ifndef ISOKERN_GP_H
#define ISOKERN_GP_H

#include <isokern/core.h>
#include <isokern/ranks.h>
#include <isokern/schema.h>

IK_BEGIN_C

/* The largest training set. The kernel product has no such limits. */
enum { IK_GP_MAX_ROWS = 100000000, IK_GP_MAX_INPUTS = 4096 };

/* The most targets or classes of a model, and the most targets that are correlated. */
enum { IK_GP_MAX_OUTPUTS = 256, IK_GP_MAX_CORRELATED = 16 };

/* The most earlier rows that the vecchia solver conditions a row on. */
enum { IK_GP_MAX_VECCHIA_NEIGHBOURS = 1023 };

/* ---- The kernel product ---- */

/* out = outputscale * K(x1, x2) v, without storing K.
 *
 * Shapes: x1[m, d], x2[n, d], v[n, c], out[m, c]; lengthscale[d] or [1], positive. All five share
 *   one dtype and one device. m, n and c may be 0.
 * Errors, with out untouched: IK_ERR_SHAPE, IK_ERR_DTYPE, IK_ERR_DEVICE, IK_ERR_ARGUMENT.
 * A value that is not finite makes the results that depend on it NaN. exec->bad_index gets the
 *   first such row, counting through x1, then x2, then v.
 * Queues its work on exec->stream, with scratch from exec->workspace, and never waits.
 * A row's bits do not depend on the other rows of x1 or on the thread count.
 */
IK_API ik_status ik_gp_kernel_matmul(const ik_exec *exec, const char *kernel, const ik_tensor *x1,
                                     const ik_tensor *x2, const ik_tensor *v,
                                     const ik_tensor *lengthscale, double outputscale,
                                     const ik_tensor *out);

/* The workspace that the call above needs. Reads shapes, dtypes and devices, not data. */
IK_API ik_status ik_gp_kernel_matmul_workspace(const ik_tensor *x1, const ik_tensor *x2,
                                               const ik_tensor *v, size_t *bytes);

/* ---- Options ---- */

typedef struct ik_gp_progress {
    size_t size;
    double fraction;     /* an estimate that rises from 0 to 1 */
    int64_t rows;        /* in use now: the optimiser starts on subsets */
    int32_t evaluations; /* of the likelihood, finished so far */
    int32_t iterations;  /* of conjugate gradients, in the evaluation under way */
    double seconds_left; /* a rough estimate */
    /* NULL, except in the first report of a fit whose exact solve will take over a few minutes. It
     * then says how long, and is valid during that call. */
    const char *warning;
} ik_gp_progress;

/* Limits the hyperparameters of one name: "noise", "lengthscale", "lengthscale[age]", "rq.alpha".
 * A lower bound of 0, or an infinite upper one, leaves that side at its default. Equal bounds fix
 * the value, and two NaNs fix it at its start. A period is in its column's own units. */
typedef struct ik_gp_bound {
    const char *name;
    double lower, upper;
} ik_gp_bound;

/* Zeros are the defaults, and a NULL pointer to options means all of them. */
typedef struct ik_gp_options {
    size_t size;

    /* Where to run. Each entry owns a share of the rows, and a device may repeat. With none: the
     * tensors' GPU, or for host tensors ik_gp_default_device_for their rows. The vecchia solver
     * counts a fiftieth of them, and state_space none. */
    const ik_device *devices;
    int64_t device_count;
    void *stream;               /* the stream that GPU tensors are read and written on */
    const volatile int *cancel; /* set it from a signal handler or a thread to stop the call */

    const char *kernel;
    const char *solver; /* "auto", "cholesky", "cg", "state_space" or the approximate "vecchia" */
    double tol;         /* the relative residual of iterative solves; 0 means 1e-3 */
    uint64_t seed;

    /* Hyperparameters, on the host. A fit starts from those given, and chooses the others. Where
     * they are final, those not given are 1, 1 and 0.1. The last two are variances. */
    const double *lengthscale;
    int64_t lengthscale_count; /* 1, or one per input */
    const double *outputscale;
    const double *noise;
    double mean; /* the prior mean, where the target is not z-scored */

    /* For ik_gp_fit alone. */
    int32_t fixed;                  /* keep the hyperparameters as given */
    int32_t raw_units;              /* do not z-score the inputs and the target */
    const char *const *input_names; /* UTF-8, one per input, or NULL for x0, x1, ... */
    const char *target_name;        /* or NULL for y */
    void (*progress)(void *user, const ik_gp_progress *progress); /* on the calling thread */
    void *user;
    const ik_schema *schema;   /* the raw columns behind x, to be kept; replaces input_names */
    const ik_gp_bound *bounds; /* later ones override earlier ones */
    int64_t bound_count;
    int32_t restarts; /* from random starts; 0 is up to 4, for an expression; negative is none */
    int32_t priors;   /* 0 adapts them; positive is fixed log-normal ones, and negative none */

    /* A file that follows the optimiser's steps, from this many seconds into the fit. With
     * `resume`, the fit carries on from it, if it exists. Remove it once the model is safe. */
    const char *checkpoint;
    double checkpoint_delay;
    int32_t resume;

    /* Shares any call but a load between processes, each with its own devices. A model that comes
     * of it is whole on every rank, and predicts without the others. */
    const ik_ranks *ranks;

    /* For ik_gp_fit: the column that noise_variance came from, for the model to remember. */
    const char *noise_name;

    int32_t neighbors; /* of the vecchia solver; 0 means 30 */

    /* For ik_gp_fit: what the target is like. With "categorical", y numbers the classes from 0. */
    const char *transform; /* "none" (NULL), "log" or "boxcox" */
    const char
        *likelihood;     /* "gaussian" (NULL), "student_t", "heteroscedastic", "poisson" or that */
    const char *outputs; /* for y[n, t]: "separate" (NULL) or "correlated" */
    const char *const *output_names; /* of the targets or the classes; or NULL to number them */
    int64_t output_count;            /* of those names */

    /* Optional: every hyperparameter, in the order and the units of a summary's list. They take the
     * place of the others, in a fit or a likelihood. */
    const double *values;
    int64_t value_count;
} ik_gp_options;

/* The first GPU, or else the CPU. Returns NULL, or a warning with the cure if the machine has a
 * GPU that cannot be used, which is valid until the thread's next call. */
IK_API const char *ik_gp_default_device(ik_device *device);

/* The same for `rows` of training data on the host. Up to IK_GP_CPU_ROWS it is the CPU, which
 * finishes before a GPU has started, and no driver is loaded. */
enum { IK_GP_CPU_ROWS = 1500 };
IK_API const char *ik_gp_default_device_for(int64_t rows, ik_device *device);

/* The kernel product shared between options->devices, with the tensors wherever they are. It
 * copies and waits, and refuses values that are not finite. The kernel and its hyperparameters come
 * from the options. Like devices give the bits of ik_gp_kernel_matmul on one of them. */
IK_API ik_status ik_gp_kernel_matmul_shared(const ik_gp_options *options, const ik_tensor *x1,
                                            const ik_tensor *x2, const ik_tensor *v,
                                            const ik_tensor *out);

/* The gradients of the sum of u * (outputscale K(x1, x2) v), for u[m, c], shared like the above and
 * computed in float64. Either result may be NULL: by_lengthscale[d] is by the logarithms, and needs
 * a kernel that is one name; by_x1 is [m, d]. For that by x2, swap x1 with x2 and u with v. */
IK_API ik_status ik_gp_kernel_matmul_backward(const ik_gp_options *options, const ik_tensor *x1,
                                              const ik_tensor *x2, const ik_tensor *v,
                                              const ik_tensor *u, const ik_tensor *by_lengthscale,
                                              const ik_tensor *by_x1);

/* ---- The likelihood ---- */

typedef struct ik_gp_likelihood {
    size_t size;
    const char *solver; /* the one used */
    double value;
    double standard_error; /* this and the next two are 0 except for cg */
    double residual;       /* the largest true relative residual */
    int32_t iterations;
    int32_t converged;

    const ik_tensor *noise_variance; /* given by the caller: optional [n], added to the noise */
} ik_gp_likelihood;

/* The log marginal likelihood of y[n] at x[n, d], in their own units.
 *
 * `gradient` is NULL, or host memory for the derivatives by the logarithms of each length scale
 * given (one if none is), the outputscale and the noise, in that order. In an expression, the
 *   length scales serve the factors that have none written, and the outputscale multiplies all.
 *   With options->values, it gets one for each of those instead.
 * A solve that falls short still returns IK_OK: look at result->converged.
 * Errors: IK_ERR_VALUE names a row that is not finite; IK_ERR_NUMERIC, a matrix that is singular.
 */
IK_API ik_status ik_gp_log_marginal_likelihood(const ik_gp_options *options, const ik_tensor *x,
                                               const ik_tensor *y, ik_gp_likelihood *result,
                                               double *gradient);

/* ---- Models ---- */

/* Holds its training rows. Threads may share one; their predictions take turns. */
typedef struct ik_gp_model ik_gp_model;

/* Fits y[n] at x[n, d]. noise_variance[n] is optional known variance in y's units, added to the
 * noise. On failure *model is NULL. A fit that falls short returns IK_OK with warnings.
 *
 * y may be [n, t] for several outputs, with NaN where one was not measured. noise_variance needs
 * one Gaussian target without a transform, and ranks need one Gaussian target. */
IK_API ik_status ik_gp_fit(const ik_gp_options *options, const ik_tensor *x, const ik_tensor *y,
                           const ik_tensor *noise_variance, ik_gp_model **model);

/* Accepts NULL. */
IK_API void ik_gp_free(ik_gp_model *model);

typedef struct ik_gp_hyperparameter {
    const char *name; /* in full, as a bound may give it */
    double value;
} ik_gp_hyperparameter;

/* Pointers stay valid as long as the model. Hyperparameters and the likelihood are in z-scored
 * units if `normalized`. */
typedef struct ik_gp_summary {
    size_t size;
    int64_t rows, inputs;
    const char *const *input_names;
    const char *target_name;
    const char *kernel;        /* as written */
    const char *solver;        /* the one used */
    const double *lengthscale; /* per input; for an expression, its shortest in any factor */
    double outputscale, noise; /* for an expression, the outputscales' sum */
    const double *input_scale; /* one z-scored unit, in each input's own units */
    double target_scale;
    double log_marginal_likelihood, standard_error;
    double tol;
    int32_t normalized, converged;
    const char *const *warnings;
    int64_t warning_count;
    const ik_device *devices; /* where it predicts */
    int64_t device_count;
    const ik_gp_hyperparameter *hyperparameters; /* all of them, the noise last */
    int64_t hyperparameter_count;
    int32_t is_expression;

    const char *noise_name;  /* the column of known variances, or NULL */
    double mean_known_noise; /* over the training rows, in the target's units squared; or 0 */
    int64_t fitted_count;    /* of the hyperparameters that were tuned to the rows */
    /* They are so many for the rows that ik_gp_leave_one_out, which keeps them, scores too well. */
    int32_t leave_one_out_flatters;
    const int32_t *input_used; /* per input: whether the kernel uses its column */
    int32_t neighbors;         /* of an approximate model, and 0 for an exact one */

    /* Under a transform or a link, the variances above are of the transformed target. */
    const char *likelihood, *transform;
    double exponent; /* Box-Cox's: 0 for the logarithm, and 1 for no transform */
    double freedom;  /* Student's degrees of freedom, or 0 */

    /* With several outputs, the hyperparameters above are the first part's. */
    const char *outputs; /* NULL for one; or "separate", "correlated" or "classes" */
    const char *const *output_names;
    int64_t output_count, part_count;
    /* Of correlated outputs, in their units squared: the function's [t, t], and the noise's [t]. */
    const double *output_covariance, *output_noise;
} ik_gp_summary;

IK_API ik_status ik_gp_describe(const ik_gp_model *model, ik_gp_summary *summary);

/* One of part_count models within this one, which owns it: that of a separate output, or of a class
 * against the rest. Two classes have one part, for the second. NULL if there is no such part. */
IK_API ik_gp_model *ik_gp_part(ik_gp_model *model, int64_t index);

/* Sets *gain to how much higher the log likelihood of a row would be under the log transform,
 * judged on up to 1,000 rows. It is 0 unless the model has one positive, Gaussian, untransformed
 * target. */
IK_API ik_status ik_gp_log_transform_gain(ik_gp_model *model, double *gain);

/* The raw columns behind the inputs, with which to encode new rows. A model that was fitted without
 * a schema has a column of numbers per input. Valid as long as the model. */
IK_API const ik_schema *ik_gp_schema(const ik_gp_model *model);

typedef struct ik_gp_prediction {
    size_t size;
    const char *variance; /* "auto" (NULL), "exact" or "bound" */
    int32_t include_noise;
    void *stream;
    const volatile int *cancel;

    /* Results, each optional, on the device of x and in the target's units. */
    const ik_tensor *mean;       /* [m] */
    const ik_tensor *deviation;  /* [m] */
    const ik_tensor *covariance; /* [m, m], never a bound */

    /* Set by the call. */
    const char *variance_used; /* "exact", "bound", "vecchia" or "none" */
    int32_t converged;         /* if 0, exact variances are only upper bounds */

    /* More optional results. The last two cannot take a bound. */
    const ik_tensor *mean_gradient;      /* [m, d], by x */
    const ik_tensor *deviation_gradient; /* [m, d] */
    const ik_tensor *samples;            /* [m, count]: joint draws, a column each */
    uint64_t seed;                       /* of the samples */

    /* Optional [m]: each row's known variance in the target's units, which `include_noise` adds.
     * Without it, a model that has a noise_name adds its mean_known_noise. */
    const ik_tensor *noise_variance;
    /* An optional result [m] on the host: the schema's first column in which the row has an unseen
     * category, or -1. */
    int64_t *unseen;

    /* Optional results, shaped as the mean: the central interval that holds the share `level`. */
    const ik_tensor *lower, *upper;
    double level; /* 0 means 0.95 */
    /* The same, given the `actual` targets: each one's log density, and the least level whose
     * interval holds it. A target that is NaN gives NaN. */
    const ik_tensor *actual, *log_density, *least_level;
} ik_gp_prediction;

/* Predicts at x[m, d]. x may also hold just the inputs that the summary marks as used, and
 * gradients then do too. No result depends on the other rows of x, beyond rounding and `tol`.
 *
 * A row's category is unseen if its inputs are 0 for every category that the training rows have.
 * Its mean is then the average of the means with each of those, and its variance is the largest of
 * their variances plus the variance of their means. It has no covariance or samples: IK_ERR_VALUE.
 *
 * With several outputs the mean and the results like it are [m, t]; ask a part for the others. A
 * classifier's means are its probabilities, and it has no intervals. Under a transform or a link
 * the mean too depends on `include_noise`, and there is no covariance or gradient.
 */
IK_API ik_status ik_gp_predict(ik_gp_model *model, const ik_tensor *x,
                               ik_gp_prediction *prediction);

/* The half-width, in deviations, of a normal interval that holds the share `level`: 1.96 for 0.95.
 */
IK_API ik_status ik_gp_interval_width(double level, double *deviations);

/* Fills next[count], on the host, with the values that follow the training rows' by their usual
 * step, which for dates may be calendar months or weekdays. The kernel must use one column, of
 * numbers, dates or times. IK_ERR_VALUE if that has a single value, or would pass the year 9999. */
IK_API ik_status ik_gp_horizon(const ik_gp_model *model, int64_t count, double *next);

/* ---- Checking a model ---- */

/* Predicts each training row from all the others, at the fitted hyperparameters, into the mean[n]
 * and deviation[n] of `prediction`, and its other results of that shape. `actual` is not read.
 * Outputs that are correlated or have gaps are refused. Noise includes the row's known variance.
 * Unless the model's solver is linear, it takes a Cholesky factor, and gives IK_ERR_MEMORY if that
 * does not fit. `target[n]` is optional, and gets the rows' own. */
IK_API ik_status ik_gp_leave_one_out(ik_gp_model *model, const ik_gp_prediction *prediction,
                                     const ik_tensor *target);

typedef struct ik_gp_validation {
    size_t size;
    int64_t folds;      /* 2 or more */
    int64_t fold_limit; /* if positive, only this many of them are run */

    /* Rows are dealt to the folds at random, by the options' seed. With `ordered` or keys[n], they
     * are cut into folds + 1 blocks, by their place or their key, and each block but the first is
     * predicted from those before it. Rows with equal keys share a block. */
    int32_t ordered;
    const ik_tensor *keys;

    /* Results [n], on the device of x. They are NaN for a row that was not tested. Deviations
     * include the noise, and the row's known variance. */
    const ik_tensor *mean, *deviation;
    int64_t *unseen; /* optional, as in a prediction */

    /* Set by the call. */
    const char *variance_used; /* "exact", or what any fold used instead */
    int32_t converged;         /* whether every fit and solve did */

    /* Optional results, as in a prediction. All results are [n, t] for t outputs or classes. */
    const ik_tensor *log_density, *least_level;
} ik_gp_validation;

/* Predicts each fold from its own ik_gp_fit, with these options but no checkpoint, so the tested
 * rows have no part in the scaling or the hyperparameters. Ranks share the fits, and all get the
 * results.
 */
IK_API ik_status ik_gp_cross_validate(const ik_gp_options *options, const ik_tensor *x,
                                      const ik_tensor *y, const ik_tensor *noise_variance,
                                      ik_gp_validation *validation);

typedef struct ik_gp_scores {
    size_t size;
    void *stream; /* that GPU tensors are read on */

    /* Set by the call. With no rows, the scores are NaN. */
    int64_t rows;
    double rmse;
    double nll;        /* the mean negative log predictive density */
    double coverage95; /* the share of rows inside their 95% interval */
    double accuracy;   /* of classes; then `nll` is the log loss, and the two others are NaN */

    /* Given by the caller, both or neither: a prediction's, for a target that is not normal. */
    const ik_tensor *log_density, *least_level;
} ik_gp_scores;

/* Scores predictions of y[n], leaving out the rows where that or the mean is NaN. With a mean of
 * [n, classes], y numbers the classes and the deviation is not read. */
IK_API ik_status ik_gp_score(const ik_tensor *y, const ik_tensor *mean, const ik_tensor *deviation,
                             ik_gp_scores *scores);

/* ---- Model files; docs/model-file.md has the format ---- */

/* Replaces `path` only once the whole file is on disk. */
IK_API ik_status ik_gp_save(const ik_gp_model *model, const char *path);

/* Sets *bytes to the file's size, and writes the file into `buffer` unless that is NULL. */
IK_API ik_status ik_gp_save_memory(const ik_gp_model *model, void *buffer, size_t capacity,
                                   size_t *bytes);

/* Only the devices are taken from the options. A damaged file gives IK_ERR_FILE. */
IK_API ik_status ik_gp_load(const ik_gp_options *options, const char *path, ik_gp_model **model);
IK_API ik_status ik_gp_load_memory(const ik_gp_options *options, const void *buffer, size_t bytes,
                                   ik_gp_model **model);

IK_END_C
#endif
