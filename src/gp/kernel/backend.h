/* What the Gaussian process needs from a device: four passes over pairs of points. */
#ifndef IK_GP_KERNEL_BACKEND_H
#define IK_GP_KERNEL_BACKEND_H

#include "gp/kernel/kernel.h"
#include "runtime/queue.h"
#include "runtime/view.h"

IK_BEGIN_C

enum { IK_GP_BATCH = 16 /* right-hand sides that share one pass */ };

/* Conditioning adds this share of the prior variance to the noise, which keeps the small factors
 * finite and a variance bound a bound. */
#define IK_GP_LOCAL_JITTER 1e-12

/* K is the kernel between the m rows of x1 and the n rows of x2. All memory is the device's. */
typedef struct ik_gp_job {
    ik_gp_kind kind;
    ik_dtype dtype; /* float64, except that `product` also takes float32 */
    ik_view x1, x2;
    ik_view lengthscale; /* one row */
    double outputscale;
    /* For a general pass, in place of the kind and the scales. The points are then dense. */
    const ik_gp_expression *expression;
    const ik_gp_kernel *kernel; /* on the host, for `condition` */
    ik_view out;

    ik_view v;          /* product, derivative */
    bool assume_narrow; /* product: the caller checks the float32 result by other means */
    ik_view u, w;       /* derivative */
    bool by_input;      /* derivative of an expression: by row i of x1 instead */
    bool lower;         /* fill */

    /* condition */
    const double *noise; /* per row of x2 */
    int neighbour_count;
    /* Optional, row-major: the covariances of x1's values, and of x2's noisy ones, with independent
     * sums of unit variance that are observed too. */
    ik_view summaries1, summaries2;
} ik_gp_job;

/* k(x, x) at a row of the job's x1 or x2. */
IK_INLINE double ik_gp_job_prior(const ik_gp_job *job, const double *x) {
    return job->expression ? ik_gp_expression_diagonal(job->expression, x, NULL) : job->outputscale;
}

/* With `used`, an operation only adds its workspace's layout to *used. Without, it runs. */
typedef ik_status (*ik_gp_operation)(const ik_queue *queue, const ik_gp_job *job, size_t *used);

/* The same, for other kinds of job. */
typedef ik_status (*ik_gp_routine)(const ik_queue *queue, const void *job, size_t *used);

/* Answers an operation's query for its workspace, and says whether this call is one. */
static inline bool ik_gp_answer_query(const ik_arena *arena, size_t *used) {
    if (used)
        *used += arena->peak;
    return used != NULL;
}

typedef struct ik_gp_backend {
    /* out = K v. A row's bits depend on that row of x1, on x2 and on v alone. Reports the first
     * non-finite row among those of x1, x2 and v, counted in that order. */
    ik_gp_operation product;
    /* out = K, for a column-major `out`. With `lower`, what lies above the diagonal may be left. */
    ik_gp_operation fill;
    /* out[i, k] = the sum over j of W[i, j] dK[i, j] / dlog(parameter k), for a tuned pass's
     * length scales or a general one's parameters. W is the column-major `w` if that has
     * data, and else u v^T, of at most IK_GP_BATCH columns. */
    ik_gp_operation derivative;
    /* out[i, 0] = the variance at row i given noisy values at its nearest rows of x2. Ties in
     * distance go to the lower row. An expression's distance is the variance of the difference. */
    ik_gp_operation condition;
} ik_gp_backend;

extern const ik_gp_backend ik_gp_gpu, ik_gp_gpu_expression;

ik_gp_backend ik_gp_backend_for(const ik_queue *queue, const ik_gp_job *job);

IK_END_C
#endif
