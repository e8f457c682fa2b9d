/* What a back end does with Gaussian emissions. All of it is float64.
 *
 * A step's window u is its `lags` earlier rows and then its own, which are adjacent in memory.
 * Each state's differences are taken before any product, so data far from zero loses no digits.
 */
#ifndef IK_HMM_GAUSSIAN_KERNELS_H
#define IK_HMM_GAUSSIAN_KERNELS_H

#include "runtime/integer.h"
#include "runtime/queue.h"

IK_BEGIN_C

enum { HMM_BLOCK = 4 }; /* the rows of a map, and the side of the moments, taken together */

typedef struct hmm_shape {
    int states, features, window;
    bool is_diagonal; /* the covariances are, and there are no lags */
} hmm_shape;

/* A state's parameters, in this order:
 *   normaliser
 *   origin[window]  zeros for the earlier rows, then the mean
 *   centre[window]  of the moments
 *   map             M in z = M (u - origin), the standard normal residual: [features, window] with
 *                   rows of zeros up to a whole block, or its diagonal
 */
enum { HMM_NORMALISER, HMM_ORIGIN };

IK_INLINE int hmm_centre_at(hmm_shape shape) {
    return HMM_ORIGIN + shape.window;
}

IK_INLINE int hmm_map_at(hmm_shape shape) {
    return HMM_ORIGIN + 2 * shape.window;
}

IK_INLINE int64_t hmm_parameter_count(hmm_shape shape) {
    const int64_t rows = shape.is_diagonal ? 1 : ik_round_up(shape.features, HMM_BLOCK);
    return hmm_map_at(shape) + rows * shape.window;
}

/* A state's moments are weighted sums over the steps, of the products of r = (u - centre, 1): their
 * lower triangle row by row, or only the squares and then the last row. */
IK_INLINE int64_t hmm_moment_at(hmm_shape shape, int64_t i, int64_t j) {
    if (shape.is_diagonal)
        return i < shape.window ? i : shape.window + j;
    return i * (i + 1) / 2 + j;
}

IK_INLINE int64_t hmm_moment_count(hmm_shape shape) {
    return hmm_moment_at(shape, shape.window, shape.window) + 1;
}

typedef struct hmm_emission_job {
    hmm_shape shape;
    int64_t steps;
    const double *x;
    const int64_t *windows; /* where each step's begins in x, or -1 if it is missing */
    const double *parameters;
    double *table; /* [steps, K]: the log densities, or the weights of the moments */

    int64_t slots;    /* shares of the steps, whose moments are added in order */
    double *partials; /* room for each one's */
    double *moments;  /* [K, hmm_moment_count] */
    int threads;
    size_t work_bytes; /* for each of them */
    char *work;
} hmm_emission_job;

typedef struct hmm_emission_kernels {
    bool interleaves; /* the parameters are [count, K], not [K, count] */
    /* Sets `slots` and `work_bytes`. */
    void (*plan)(hmm_emission_job *job);
    /* A missing step's log densities are 0, and it adds no moments. */
    ik_status (*densities)(const ik_queue *queue, const hmm_emission_job *job);
    ik_status (*moments)(const ik_queue *queue, const hmm_emission_job *job);
} hmm_emission_kernels;

const hmm_emission_kernels *hmm_cpu_emission_kernels(ik_isa isa);

/* From cuda/, from cuda/absent.c or from the checking back end. */
const hmm_emission_kernels *hmm_gpu_emission_kernels(void);

/* So many slots keep their moments within the size of the table. */
IK_INLINE int64_t hmm_most_slots(const hmm_emission_job *job, int64_t least_steps) {
    return ik_max(1, job->steps / ik_max(least_steps, hmm_moment_count(job->shape)));
}

IK_END_C
#endif
