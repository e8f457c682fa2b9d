/* Training rows, ready for the solvers. */
#ifndef IK_GP_FIT_PROBLEM_H
#define IK_GP_FIT_PROBLEM_H

#include "gp/devices/options.h"
#include "gp/solver/system.h"

/* Larger data would overflow when squared and summed. */
#define IK_GP_LARGEST_VALUE 1e100

/* How a measurement follows from the function. */
typedef enum ik_gp_family {
    IK_GP_GAUSSIAN,
    IK_GP_STUDENT_T,
    IK_GP_HETEROSCEDASTIC,
    IK_GP_POISSON,
    IK_GP_BERNOULLI,
    IK_GP_FAMILIES
} ik_gp_family;

static inline bool ik_gp_needs_laplace(ik_gp_family family) {
    return family >= IK_GP_POISSON;
}

/* Dense host arrays, in the caller's order. Those after `y` may be NULL. */
typedef struct ik_gp_data {
    int64_t rows, dims;
    double *x, *y;
    double *known_noise;
    double *noise_factor; /* multiplies the fitted noise; never beside a known one */
    double *observed;     /* the targets as given, where `y` is not just those scaled */

    /* With a mode, the likelihood is Laplace's, and `y` is only a rough guess of the function. Each
     * evaluation starts from the mode, and moves it. The function's prior mean is `offset`. */
    double *mode;
    ik_gp_family family;
    double offset;
    double *shift; /* optional: what each row's likelihood adds to the function */
} ik_gp_data;

/* D's entry: the fitted noise, and the known. */
static inline double ik_gp_row_noise(const ik_gp_data *data, double noise, int64_t row) {
    return noise * (data->noise_factor ? data->noise_factor[row] : 1) +
           (data->known_noise ? data->known_noise[row] : 0);
}

/* The options' hyperparameters. */
ik_status ik_gp_read_values(ik_pool *pool, const ik_gp_options *options, const ik_gp_inputs *inputs,
                            ik_gp_hyper *hyper);

/* Checks and copies the tensors, and says where they were. `noise_variance` may be NULL. */
ik_status ik_gp_read_data(ik_pool *pool, const ik_tensor *x, const ik_tensor *y,
                          const ik_tensor *noise_variance, void *stream, ik_gp_data *data,
                          ik_device *home);

/* The same, but y may also be [n, outputs], with NaN for a gap. *outputs is 0 for a vector. */
ik_status ik_gp_read_outputs(ik_pool *pool, const ik_tensor *x, const ik_tensor *y,
                             const ik_tensor *noise_variance, void *stream, ik_gp_data *data,
                             int64_t *outputs, ik_device *home);

/* Replaces the arrays by copies of these rows. */
ik_status ik_gp_gather_data(ik_pool *pool, const int64_t *rows, int64_t count, ik_gp_data *data);

/* The rows are shuffled by the seed, so that any leading part is a fair sample: a copy with fewer
 * `rows` is a subset, and pivots and neighbours are drawn in this order. */
typedef struct ik_gp_problem {
    ik_gp_device_set *device_set;
    ik_gp_data data;
    int64_t *original_row;
    uint64_t seed;
    ik_gp_solver solver; /* as asked for */
    double tol;
    ik_gp_iteration_fn on_iteration; /* optional */
    void *iteration_context;
    int neighbours;
    ik_gp_ordering *ordering; /* optional, and of exactly these rows */
} ik_gp_problem;

/* Fills in `data` and `original_row`, and copies the inputs to every device. */
ik_status ik_gp_problem_load(ik_pool *pool, const ik_gp_data *data, ik_gp_problem *problem);

/* Of the rows, the seed, and the kernel with its values: what ranks and checkpoints must share. */
uint64_t ik_gp_fingerprint(const ik_gp_problem *problem, const ik_gp_hyper *hyper);

/* Fails unless every rank has that fingerprint. */
ik_status ik_gp_check_ranks(const ik_gp_problem *problem, const ik_gp_hyper *hyper);

/* What was asked for, except that `auto` becomes the state space where the kernel has one. */
ik_gp_solver ik_gp_solver_for(ik_gp_solver asked, const ik_gp_kernel *kernel);

/* Cholesky or CG: as asked for, or else from the size and the first device's properties. */
ik_gp_solver ik_gp_dense_solver(const ik_gp_problem *problem);

ik_gp_solver ik_gp_choose_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel);

/* The rows that choose the default device: as many as cost the dense solvers about the same. */
static inline int64_t ik_gp_device_rows(ik_gp_solver solver, int64_t rows) {
    enum { VECCHIA_ROWS_PER_DENSE_ROW = 50 };
    return solver == IK_GP_STATE_SPACE ? 0
           : solver == IK_GP_VECCHIA   ? rows / VECCHIA_ROWS_PER_DENSE_ROW
                                       : rows;
}

/* Whether a Cholesky factor would take at most half of the first device's memory. */
bool ik_gp_factor_fits(const ik_gp_problem *problem);

/* Refuses at once a solver that was asked for and cannot serve, rather than after the search. */
ik_status ik_gp_check_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel);

const ik_gp_solver_methods *ik_gp_methods_of(ik_gp_solver solver);

/* Opens K plus the fitted and the known noise. Close it even after a failure. */
ik_status ik_gp_problem_system(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                               const ik_gp_solver_methods *solver, ik_gp_system *system);

#endif
