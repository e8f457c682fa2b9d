/* The linear system A = K + D, for a kernel on some rows and a positive diagonal D, and the
 * interface that every solver gives to it. A solver knows nothing of the target. */
#ifndef IK_GP_SOLVER_SYSTEM_H
#define IK_GP_SOLVER_SYSTEM_H

#include "gp/devices/device_set.h"
#include "gp/devices/vectors.h"

typedef struct ik_gp_system ik_gp_system;

/* Called at each iteration of a solve. `done` goes from 0 to 1 with the log of the residual. */
typedef void (*ik_gp_iteration_fn)(void *context, double done);

/* How well the iterative solves went. All zeros describes a direct one. */
typedef struct ik_gp_accuracy {
    double residual;
    int iterations;
    bool fell_short;
} ik_gp_accuracy;

/* What is wanted of X = A^-1 B. All arrays are row-major and on the host, and each result may be
 * NULL. An iterative solver errs towards smaller `squares` and a smaller `gram`. */
typedef struct ik_gp_solve {
    int64_t columns;
    const double *b;      /* [rows, columns], or else */
    const double *points; /* [columns, dims], for B = K(rows, points), if there is no `predict` */
    double tol;           /* of an iterative solver; 0 is the system's */
    bool rough;           /* to a percent or so, and unchecked */

    double *x;
    double *squares; /* the diagonal of B^T X */
    double *gram;    /* [columns, columns], to which gram_weight B^T X is added */
    double gram_weight;
} ik_gp_solve;

/* log det A, and the traces that are its derivatives. */
typedef struct ik_gp_determinant {
    /* Each may be NULL, but the traces need the diagonal. A solver with `slopes` has no traces. */
    double *inverse_diagonal; /* of A^-1 */
    double *traces;           /* tr(A^-1 dK), by the logarithm of each of the kernel's parameters */
    bool may_sample;          /* estimates of those two will do, where they are cheaper */
    /* Optional: one column `b`, for its `x` and `squares`. It shares an iterative solver's passes.
     */
    const ik_gp_solve *solve;

    double logarithm;
    double error; /* the standard error of the logarithm plus the solve's square */
    int probes;   /* behind the diagonal and the traces; 0 if they are exact */
} ik_gp_determinant;

/* -(log det A + b^T A^-1 b) / 2 and its derivatives: by the logarithm of each of the kernel's
 * parameters, and last by a number added to all of D. */
typedef struct ik_gp_slopes {
    const double *b;
    double *gradient;
    double *information; /* optional: Fisher's, by the same */
    double value;
} ik_gp_slopes;

/* The function at some points, given the values b at the rows. Each result may be NULL. */
typedef struct ik_gp_posterior {
    const double *b; /* a solver may keep what it finds for the array at this address */
    const double *points;
    int64_t count;
    double *mean, *variance, *covariance;
    double *mean_gradient, *variance_gradient; /* [count, dims] */
} ik_gp_posterior;

typedef struct ik_gp_solver_methods {
    ik_status (*open)(ik_gp_system *system);
    ik_status (*solve)(ik_gp_system *system, const ik_gp_solve *solve);
    ik_status (*log_det)(ik_gp_system *system, ik_gp_determinant *determinant);
    ik_status (*append)(ik_gp_system *system, int64_t old_rows);
    void (*close)(ik_gp_system *system); /* optional */
    /* Of the linear-time solvers, which cannot afford a pass over all pairs. */
    ik_status (*slopes)(ik_gp_system *system, ik_gp_slopes *slopes);
    ik_status (*predict)(ik_gp_system *system, const ik_gp_posterior *posterior);
} ik_gp_solver_methods;

extern const ik_gp_solver_methods ik_gp_cholesky, ik_gp_iterative, ik_gp_vecchia, ik_gp_state_space;

enum { IK_GP_MAX_STATES = 24 };

/* NULL if the kernel has the form that ik_gp_state_space needs, and else the reason. */
const char *ik_gp_state_space_obstacle(const ik_gp_kernel *kernel);

/* How a linear-time solver arranges the rows. It starts as zeros and is filled in on first use.
 * Systems on the same rows may share one, which also keeps Vecchia's likelihood smooth while the
 * hyperparameters move. */
typedef struct ik_gp_ordering {
    ik_pool pool;
    int32_t *rows;
    double *x; /* in that order; for the state space, its one input */
    struct ik_gp_graph *graph;
} ik_gp_ordering;

static inline void ik_gp_ordering_clear(ik_gp_ordering *ordering) {
    ik_pool_release(&ordering->pool, IK_OK);
    *ordering = (ik_gp_ordering){0};
}

struct ik_gp_system {
    /* The caller sets these, and keeps the arrays alive; they may come from `pool`. */
    ik_gp_device_set *device_set;
    ik_gp_kernel kernel;
    int64_t rows;
    const double *x;
    const double *diagonal;          /* D */
    uint64_t seed;                   /* of the probes */
    double tol;                      /* the relative residual of iterative solves */
    ik_gp_iteration_fn on_iteration; /* optional */
    void *iteration_context;
    int neighbours;           /* of Vecchia's approximation */
    ik_gp_ordering *ordering; /* optional */

    const ik_gp_solver_methods *solver;
    double mean_variance, mean_diagonal; /* of K's diagonal; and D's harmonic mean */
    ik_gp_accuracy accuracy;
    ik_pool pool;
    ik_pool state;   /* the solver's own */
    ik_pool scratch; /* for the length of one call */
    ik_dense factor; /* Cholesky: on the first device, with room for `factor_capacity` rows */
    int64_t factor_capacity;
    struct ik_gp_cg *cg;
    struct ik_gp_kalman *kalman;
    struct ik_gp_sparse_factor *sparse;
    ik_gp_ordering own_ordering;
};

/* Close the system even if opening fails. With `solver` NULL it only describes the matrix, for
 * pivots and bounds. Closing returns `status`. */
ik_status ik_gp_system_open(ik_gp_system *system, const ik_gp_solver_methods *solver);
ik_status ik_gp_system_close(ik_gp_system *system, ik_status status);

ik_status ik_gp_system_solve(ik_gp_system *system, const ik_gp_solve *solve);
ik_status ik_gp_system_log_det(ik_gp_system *system, ik_gp_determinant *determinant);

ik_status ik_gp_system_slopes(ik_gp_system *system, ik_gp_slopes *slopes);
ik_status ik_gp_system_predict(ik_gp_system *system, const ik_gp_posterior *posterior);

/* The error for a matrix that has no factor. */
ik_status ik_gp_singular(const ik_gp_system *system);

/* Gives every rank the first one's word on whether the matrix is singular. */
ik_status ik_gp_agree_on_singular(const ik_gp_system *system, ik_status status);

/* Grows the system to arrays that begin with its present rows. After a failure, close it. */
ik_status ik_gp_system_append(ik_gp_system *system, int64_t rows, const double *x,
                              const double *diagonal);

/* Vectors of the system's rows, for one of its workers. */
static inline ik_gp_batch ik_gp_batch_of(const ik_gp_system *system, ik_gp_worker *worker,
                                         int64_t columns) {
    return (ik_gp_batch){worker, ik_gp_group(system->device_set), system->rows, (int)columns};
}

/* A float64 job between the system's rows and themselves. */
static inline ik_gp_job ik_gp_own_job(const ik_gp_system *system) {
    return ik_gp_job_between(&system->kernel, system->x, system->rows, system->x, system->rows);
}

#endif
