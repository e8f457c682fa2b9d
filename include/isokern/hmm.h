/* Hidden Markov models: the recursions on any emissions, and a model with Gaussian emissions. */
#ifndef ISOKERN_HMM_H
#define ISOKERN_HMM_H

#include <isokern/core.h>

IK_BEGIN_C

enum {
    IK_HMM_MAX_STATES = 1024,
    IK_HMM_MAX_WINDOW = 2048 /* of features * (lags + 1) */
};

/* ---- The recursions ----
 *
 * These are batch operators: they queue their work on exec->stream, take scratch from
 * exec->workspace, allocate nothing and never wait. Each `_workspace` query takes the operator's
 * arguments, reads no data, and holds for those shapes and the present thread count. The real
 * tensors of a call are all float32 or all float64, with any strides. The arithmetic is float64
 * with an exponent of unlimited range, so no path is lost, however unlikely it is.
 *
 * Any log may be -infinity, and none need be normalised. An empty sequence has log likelihood 0.
 * An impossible one has -infinity, zeros for its posteriors, gradients and path, and adds no
 * counts. A sequence's bits do not depend on the other sequences, on the strides or on the thread
 * count.
 *
 * Errors leave the outputs untouched, and their messages name the argument:
 *   IK_ERR_SHAPE, IK_ERR_DTYPE  the tensors do not fit together, or K is out of range
 *   IK_ERR_DEVICE               they are not all on one device
 *   IK_ERR_ARGUMENT             a missing tensor, or too small a workspace
 * Bad values give NaN, or a path of -1, and lower exec->bad_index:
 *   to t      for NaN or +infinity in row t of log_emissions: its sequence and the counts are NaN
 *   to T      for the same in log_start or log_transition: everything is NaN
 *   to T + 1  for lengths that are negative or do not sum to T: everything is NaN
 */

typedef struct ik_hmm_inputs {
    size_t size;
    const ik_tensor *log_emissions;  /* [T, K] */
    const ik_tensor *log_start;      /* [K] */
    const ik_tensor *log_transition; /* [K, K], from row to column */
    /* Optional: [N] int32 or int64, which packs N sequences along T. Without it, N is 1. */
    const ik_tensor *lengths;
} ik_hmm_inputs;

/* The log likelihood of each sequence, summed over all paths, into out[N]. */
IK_API ik_status ik_hmm_log_prob(const ik_exec *exec, const ik_hmm_inputs *inputs,
                                 const ik_tensor *out);
IK_API ik_status ik_hmm_log_prob_workspace(const ik_hmm_inputs *inputs, const ik_tensor *out,
                                           size_t *bytes);

/* The gradients of sum(grad_out * out). Each has its input's shape; the last two may be NULL. */
IK_API ik_status ik_hmm_log_prob_backward(const ik_exec *exec, const ik_hmm_inputs *inputs,
                                          const ik_tensor *grad_out,
                                          const ik_tensor *grad_emissions,
                                          const ik_tensor *grad_start,
                                          const ik_tensor *grad_transition);
IK_API ik_status ik_hmm_log_prob_backward_workspace(
    const ik_hmm_inputs *inputs, const ik_tensor *grad_out, const ik_tensor *grad_emissions,
    const ik_tensor *grad_start, const ik_tensor *grad_transition, size_t *bytes);

/* log_likelihood[N], and posteriors[T, K]: each step's probabilities of the states, given its whole
 * sequence. They may take the place of log_emissions. starts[K] and transitions[K, K] are expected
 * counts, summed over the sequences, and each may be NULL. */
IK_API ik_status ik_hmm_forward_backward(const ik_exec *exec, const ik_hmm_inputs *inputs,
                                         const ik_tensor *log_likelihood,
                                         const ik_tensor *posteriors, const ik_tensor *starts,
                                         const ik_tensor *transitions);
IK_API ik_status ik_hmm_forward_backward_workspace(const ik_hmm_inputs *inputs,
                                                   const ik_tensor *log_likelihood,
                                                   const ik_tensor *posteriors,
                                                   const ik_tensor *starts,
                                                   const ik_tensor *transitions, size_t *bytes);

/* The most likely path of each sequence into path[T], which is int64, and its log probability into
 * log_prob[N]. Ties go to the lower state, from the last step backwards. The path is the same on
 * every device. */
IK_API ik_status ik_hmm_viterbi(const ik_exec *exec, const ik_hmm_inputs *inputs,
                                const ik_tensor *log_prob, const ik_tensor *path);
IK_API ik_status ik_hmm_viterbi_workspace(const ik_hmm_inputs *inputs, const ik_tensor *log_prob,
                                          const ik_tensor *path, size_t *bytes);

/* ---- Gaussian emissions ----
 *
 * In state k, x[t] is normal about means[k] + the sum over l of coefficients[k][l] x[t - 1 - l].
 * These calls allocate, and return when done. Beside the errors above, they give IK_ERR_VALUE for
 * a model or a row that is not valid, IK_ERR_MEMORY and IK_ERR_INTERRUPTED.
 */

typedef enum ik_hmm_covariance {
    IK_HMM_DIAG = 0,
    IK_HMM_SPHERICAL = 1, /* a state's variances are all equal */
    IK_HMM_FULL = 2,
    IK_HMM_TIED = 3 /* the states' matrices are all equal */
} ik_hmm_covariance;

/* A model of K states and d features, in dense host arrays that the caller owns. */
typedef struct ik_hmm_gaussian {
    size_t size;
    int32_t states, features, lags;
    int32_t covariance;   /* an ik_hmm_covariance */
    double *start;        /* [K] probabilities */
    double *transition;   /* [K, K] probabilities, from row to column */
    double *means;        /* [K, d] */
    double *covariances;  /* [K, d] if diag or spherical, else [K, d, d] */
    double *coefficients; /* [K, lags, d, d], lag 1 first; unused without lags */
} ik_hmm_gaussian;

/* Sequences of observations, and where to work on them.
 *
 * A row that is all NaN is missing: the chain takes a step and emits nothing. So it does at the
 * `lags` rows after one. Any other NaN, or a value past 1e150, is an error. A sequence's first
 * `lags` rows are only conditioned on, so its chain starts at the row after them. */
typedef struct ik_hmm_data {
    size_t size;
    const ik_tensor *x;     /* [T, d], float32 or float64, on any device */
    const int64_t *lengths; /* optional, on the host: they pack `sequences` sequences along T */
    int64_t sequences;
    /* Each device takes a share of whole sequences. With none, the work runs on the CPU. */
    const ik_device *devices;
    int64_t device_count;
    void *stream;               /* of x's device, if that is a GPU */
    const volatile int *cancel; /* optional: set it to stop the call */
} ik_hmm_data;

/* The log likelihood of all the sequences and, unless NULL, dense posteriors[T, K] on the host.
 * Rows that are only conditioned on repeat the result at their chain's start. */
IK_API ik_status ik_hmm_gaussian_score(const ik_hmm_gaussian *model, const ik_hmm_data *data,
                                       double *log_likelihood, double *posteriors);

/* The most likely path[T], on the host, and its log probability with all the sequences. */
IK_API ik_status ik_hmm_gaussian_decode(const ik_hmm_gaussian *model, const ik_hmm_data *data,
                                        double *log_prob, int64_t *path);

/* One sequence: dense x[steps, d] and states[steps], on the host. It begins in `first_state`, or
 * if that is -1 in one drawn from `start`, after `lags` rows of zeros. */
IK_API ik_status ik_hmm_gaussian_sample(const ik_hmm_gaussian *model, uint64_t seed,
                                        int32_t first_state, int64_t steps, double *x,
                                        int64_t *states);

/* The parts of a model, as bits. The means go with the coefficients. */
enum {
    IK_HMM_START = 1,
    IK_HMM_TRANSITION = 2,
    IK_HMM_MEANS = 4,
    IK_HMM_COVARIANCES = 8,
    IK_HMM_ALL = 15
};

typedef struct ik_hmm_progress {
    /* "start", "move" or "best" during the search, whose likelihoods may be of a sample of the
     * rows; then "fit". */
    const char *stage;
    int64_t trial;         /* which start or move, from 1; or the iterations of the fit so far */
    double log_likelihood; /* before this iteration's update */
} ik_hmm_progress;

/* Get one from ik_hmm_default_options. The priors have hmmlearn's meanings, and are on the host. */
typedef struct ik_hmm_options {
    size_t size;
    int32_t given; /* the parts that hold a start; the fit chooses the others */
    int32_t fixed; /* the parts that EM leaves as they start */
    /* EM ends after this many iterations, or when one gains less than `tol`. If the means are not
     * given, a search comes first, which has iterations of its own; with 0, the means are those of
     * k-means. */
    int64_t iterations;
    double tol;
    int32_t starts; /* that the search tries; 0 chooses by the size of the model */
    uint64_t seed;
    double min_covariance; /* added to the diagonal of a start's covariances, if means are given */
    const double *start_prior, *transition_prior; /* Dirichlet, [K] and [K, K]; NULL is all 1 */
    const double *means_prior, *means_weight;     /* [K, d] and [K]; NULL is all 0 */
    /* Added to the sums of squares, with the covariances' shape. NULL is 0.01 everywhere; or, if
     * the fit searches, 0.01 on the diagonal, times the column's variance if that is under 1. */
    const double *covariances_prior;
    double covariances_weight;
    /* Optional, called after each iteration. In the stage "fit", a nonzero result ends EM. */
    int (*progress)(void *user, const ik_hmm_progress *progress);
    void *user;
} ik_hmm_options;

/* Nothing given or fixed, 10 iterations, a tol of 0.01 and the default priors. */
IK_API ik_hmm_options ik_hmm_default_options(void);

/* Fits the model's arrays by EM, and on failure leaves them as they were. NULL options are the
 * defaults. Probabilities that start as 0 stay 0. A state with no rows keeps its parameters, and a
 * covariance stays positive definite. After a search, an update that lowers the likelihood, as a
 * prior can, is undone and ends the fit. */
IK_API ik_status ik_hmm_gaussian_fit(const ik_hmm_gaussian *model, const ik_hmm_data *data,
                                     const ik_hmm_options *options);

IK_END_C
#endif
