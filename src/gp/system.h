/* The linear system A = K + noise of one problem at one set of hyperparameters, and what either
 * solver must be able to do with it. */
#ifndef IK_GP_SYSTEM_H
#define IK_GP_SYSTEM_H

#include "gp/problem.h"
#include "gp/vectors.h"

typedef struct ik_gp_system ik_gp_system;

/* How well the iterative solves went. All zeros describes a direct one. */
typedef struct ik_gp_accuracy {
    double residual;
    int iterations;
    bool fell_short;
} ik_gp_accuracy;

typedef enum ik_gp_traces {
    IK_GP_NO_TRACES,
    IK_GP_SAMPLED_TRACES, /* good enough to steer the optimiser */
    IK_GP_BEST_TRACES     /* exact where the solver can */
} ik_gp_traces;

/* The parts of the likelihood and its gradient. Starts as zeros, but for the arrays' addresses. */
typedef struct ik_gp_terms {
    double *alpha; /* A^-1 y */
    double misfit; /* y^T A^-1 y */
    double log_determinant;
    double error;   /* the standard error of the sum of those two */
    double *traces; /* tr(A^-1 dA), by the log of each hyperparameter */
    int probes;     /* behind the traces; 0 if they are exact */
} ik_gp_terms;

typedef struct ik_gp_method {
    ik_status (*prepare)(ik_gp_system *system);
    ik_status (*terms)(ik_gp_system *system, ik_gp_traces traces, ik_gp_terms *terms);
    /* out[p, p] = B^T A^-1 B for a row-major B[n, p], to a percent or so. */
    ik_status (*quadratic)(ik_gp_system *system, const double *b, int64_t p, double *out);
    /* The posterior's variances [m] or covariance [m, m] at the points; never too small. */
    ik_status (*variance)(ik_gp_system *system, const double *points, int64_t m, double *out);
    ik_status (*covariance)(ik_gp_system *system, const double *points, int64_t m, double *out);
    /* A^-1 K(training, points) as a row-major [n, m], for at most IK_GP_BATCH points. */
    ik_status (*weights)(ik_gp_system *system, const double *points, int64_t m, double *out);
} ik_gp_method;

extern const ik_gp_method ik_gp_cholesky, ik_gp_iterative;

/* The diagonal of A^-1, from a Cholesky system. */
ik_status ik_gp_inverse_diagonal(ik_gp_system *system, double *diagonal);

struct ik_gp_system {
    const ik_gp_method *method;
    const ik_gp_problem *problem;
    ik_gp_team *team;
    int64_t rows;
    const double *x;
    ik_gp_kernel kernel; /* whose outputscale is the rows' mean prior variance */
    double fitted_noise;
    double *noise; /* per row: the fitted and the known */
    double mean_noise;
    ik_gp_accuracy accuracy;

    ik_pool pool;
    ik_pool scratch; /* for the length of one method */
    ik_dense factor; /* Cholesky: on the first device */
    struct ik_gp_cg *cg;
};

/* Fills in the rows, the kernel and the noise, with no method. Close it as below. */
ik_status ik_gp_system_describe(ik_gp_system *system, const ik_gp_problem *problem,
                                const ik_gp_hyper *hyper);

/* Close the system even if opening fails. `solver` is not auto. Closing returns `status`. */
ik_status ik_gp_system_open(ik_gp_system *system, const ik_gp_problem *problem,
                            const ik_gp_hyper *hyper, ik_gp_solver solver);
ik_status ik_gp_system_close(ik_gp_system *system, ik_status status);

/* The fitted noise plus each row's known one. */
ik_status ik_gp_row_noise(ik_pool *pool, const ik_gp_data *data, double fitted, double **noise);

static inline ik_gp_batch ik_gp_batch_of(const ik_gp_system *system, int64_t columns) {
    return (ik_gp_batch){&system->team->host->queue, system->rows, (int)columns};
}

/* A float64 job between the training rows and themselves. */
static inline ik_gp_job ik_gp_own_job(const ik_gp_system *system) {
    return ik_gp_job_between(&system->kernel, system->x, system->rows, system->x, system->rows);
}

/* Adds parts of tr(A^-1 K) and tr(A^-1), which give the traces that no pass covers. */
void ik_gp_add_variance_traces(const ik_gp_system *system, double of_kernel, double of_inverse,
                               double *traces);

/* Adds to the sums behind sampled traces, from probes z with u = A^-1 z and w = cov(z)^-1 z.
 * `z_dot_w` is summed over the columns. ik_gp_average_traces ends the sums. */
ik_status ik_gp_add_probes(ik_gp_system *system, const double *u, const double *w, int columns,
                           double z_dot_w, ik_gp_terms *terms);
void ik_gp_average_traces(const ik_gp_system *system, ik_gp_terms *terms);

#endif
