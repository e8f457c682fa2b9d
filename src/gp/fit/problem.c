#include "gp/fit/problem.h"

#include "runtime/fingerprint.h"
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <isokern/random.h>

#include <math.h>
#include <string.h>

/* A stream of the user's seed, away from the low ones that splits and epochs take. */
static const uint64_t shuffle_stream = 0x6770000000000000;

/* About where an evaluation by CG overtakes one by Cholesky, on a CPU or a card with slow float64,
 * and on a card with fast float64. */
enum { CHOLESKY_ROWS = 10000, FAST_GPU_CHOLESKY_ROWS = 40000, FAST_FLOAT64_SLOWDOWN = 4 };

static ik_status read_column(ik_pool *pool, ik_operand column, int64_t rows, void *stream,
                             double **values) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): ik_tensor_check has refused NULL */
    int64_t length = column.tensor->shape[0];
    if (length != rows)
        return IK_FAIL(IK_ERR_SHAPE,
                       "X has %" PRId64 " rows but %s has %" PRId64 ": row %" PRId64
                       " is in only one of them",
                       rows, column.name, length, ik_min(rows, length));
    IK_TRY(ik_tensor_read(pool, column.tensor, stream, IK_FLOAT64, values));
    if (column.tensor->ndim == 1)
        return ik_check_finite(column.name, *values, IK_FLOAT64, rows, 1, IK_GP_LARGEST_VALUE);
    for (int64_t i = 0, width = column.tensor->shape[1]; i < rows * width; i++)
        if (fabs((*values)[i]) > IK_GP_LARGEST_VALUE)
            return IK_FAIL(IK_ERR_VALUE,
                           "y is %g in row %" PRId64 ", column %" PRId64 ", and the limit is %g",
                           (*values)[i], i / width, i % width, IK_GP_LARGEST_VALUE);
    return IK_OK;
}

ik_status ik_gp_read_data(ik_pool *pool, const ik_tensor *x, const ik_tensor *y,
                          const ik_tensor *noise_variance, void *stream, ik_gp_data *data,
                          ik_device *home) {
    int64_t outputs;
    IK_TRY(ik_tensor_check("X", x, 2, IK_REAL_DTYPES));
    IK_TRY(ik_tensor_check("y", y, 1, IK_REAL_DTYPES));
    return ik_gp_read_outputs(pool, x, y, noise_variance, stream, data, &outputs, home);
}

ik_status ik_gp_read_outputs(ik_pool *pool, const ik_tensor *x, const ik_tensor *y,
                             const ik_tensor *noise_variance, void *stream, ik_gp_data *data,
                             int64_t *outputs, ik_device *home) {
    const ik_operand operands[] = {{"X", x}, {"y", y}, {"noise_variance", noise_variance}};
    const int ndims[] = {2, y && y->ndim == 2 ? 2 : 1, 1};
    for (int i = 0; i < (noise_variance ? 3 : 2); i++)
        IK_TRY(ik_tensor_check(operands[i].name, operands[i].tensor, ndims[i], IK_REAL_DTYPES));
    *data = (ik_gp_data){.rows = x->shape[0], .dims = x->shape[1]};
    *outputs = ndims[1] == 2 ? y->shape[1] : 0;
    if (data->rows < 1 || data->rows > IK_GP_MAX_ROWS || data->dims < 1 ||
        data->dims > IK_GP_MAX_INPUTS)
        return IK_FAIL(IK_ERR_SHAPE, "X has shape %s, but needs 1 to %d rows and 1 to %d columns",
                       ik_shape_name(x).text, IK_GP_MAX_ROWS, IK_GP_MAX_INPUTS);
    if (ndims[1] == 2 && (*outputs < 1 || *outputs > IK_GP_MAX_OUTPUTS))
        return IK_FAIL(IK_ERR_SHAPE, "y has shape %s, but needs 1 to %d columns",
                       ik_shape_name(y).text, IK_GP_MAX_OUTPUTS);
    IK_TRY(ik_operands_device(operands, 3, home));
    IK_TRY(read_column(pool, operands[1], data->rows, stream, &data->y));
    IK_TRY(ik_tensor_read(pool, x, stream, IK_FLOAT64, &data->x));
    IK_TRY(ik_check_finite("X", data->x, IK_FLOAT64, data->rows, data->dims, IK_GP_LARGEST_VALUE));
    if (!noise_variance)
        return IK_OK;
    IK_TRY(read_column(pool, operands[2], data->rows, stream, &data->known_noise));
    for (int64_t i = 0; i < data->rows; i++)
        if (data->known_noise[i] < 0)
            return IK_FAIL(IK_ERR_VALUE, "noise_variance is negative in row %" PRId64, i);
    return IK_OK;
}

ik_status ik_gp_read_values(ik_pool *pool, const ik_gp_options *options, const ik_gp_inputs *inputs,
                            ik_gp_hyper *hyper) {
    IK_TRY(ik_gp_read_hyper(pool, options, inputs, hyper));
    if (!options->values)
        return IK_OK;
    if (options->value_count != hyper->count)
        return IK_FAIL(IK_ERR_SHAPE, "there are %" PRId64 " values for %" PRId64 " hyperparameters",
                       options->value_count, hyper->count);
    for (int64_t i = 0; i < hyper->count; i++) {
        hyper->values[i] = options->values[i] / ik_gp_shown_unit(&hyper->parameters[i], inputs);
        hyper->parameters[i].given = true;
        IK_TRY(ik_gp_check_value(hyper->parameters[i].role, hyper->values[i]));
    }
    ik_gp_hyper_update(hyper);
    return IK_OK;
}

static ik_status gather(ik_pool *pool, const int64_t *rows, int64_t count, int64_t width,
                        double **values) {
    const double *all = *values;
    IK_TRY(IK_NEW(pool, *values, count * width));
    for (int64_t i = 0; i < count; i++)
        memcpy(*values + i * width, all + rows[i] * width, (size_t)width * sizeof *all);
    return IK_OK;
}

ik_status ik_gp_gather_data(ik_pool *pool, const int64_t *rows, int64_t count, ik_gp_data *data) {
    data->rows = count;
    IK_TRY(gather(pool, rows, count, data->dims, &data->x));
    double **columns[] = {&data->y, &data->known_noise, &data->noise_factor, &data->observed,
                          &data->mode};
    for (size_t i = 0; i < sizeof columns / sizeof *columns; i++)
        if (*columns[i])
            IK_TRY(gather(pool, rows, count, 1, columns[i]));
    return IK_OK;
}

ik_status ik_gp_problem_load(ik_pool *pool, const ik_gp_data *data, ik_gp_problem *problem) {
    int64_t n = data->rows;
    problem->data = *data;
    IK_TRY(IK_NEW(pool, problem->original_row, n));
    ik_tensor order = ik_vector(problem->original_row, IK_HOST, IK_INT64, n);
    ik_random_key key = {.seed = problem->seed, .stream = shuffle_stream};
    IK_TRY(ik_random_permutation(NULL, &key, n, 0, 1, &order));
    IK_TRY(ik_gp_gather_data(pool, problem->original_row, n, &problem->data));
    return ik_gp_keep_resident(problem->device_set, IK_GP_INPUTS, problem->data.x,
                               (size_t)(n * data->dims) * sizeof(double));
}

uint64_t ik_gp_fingerprint(const ik_gp_problem *problem, const ik_gp_hyper *hyper) {
    const ik_gp_data *data = &problem->data;
    size_t column_bytes = (size_t)data->rows * sizeof(double);
    uint64_t print = ik_fingerprint(problem->seed, data->x, column_bytes * (size_t)data->dims);
    print = ik_fingerprint(print, data->y, column_bytes);
    print = ik_fingerprint(print, data->known_noise, column_bytes);
    print = ik_fingerprint(print, &hyper->noise, sizeof hyper->noise);
    return ik_fingerprint(print, hyper->expression, ik_gp_expression_bytes(hyper->expression));
}

ik_status ik_gp_check_ranks(const ik_gp_problem *problem, const ik_gp_hyper *hyper) {
    ik_group *group = ik_gp_group(problem->device_set);
    return group ? ik_group_check_same(group, ik_gp_fingerprint(problem, hyper)) : IK_OK;
}

bool ik_gp_factor_fits(const ik_gp_problem *problem) {
    int64_t n = problem->data.rows;
    return (double)(n * n) * sizeof(double) <= problem->device_set->workers->memory / 2;
}

static ik_status check_factor_fits(const ik_gp_problem *problem) {
    ik_device device = problem->device_set->workers->queue.device;
    int64_t n = problem->data.rows;
    double needed = (double)(n * n) * sizeof(double), memory = (double)ik_device_memory(device);
    if (needed <= memory || ik_group_rank(ik_gp_group(problem->device_set)) > 0)
        return IK_OK;
    return IK_FAIL(IK_ERR_MEMORY,
                   "the Cholesky factor of %" PRId64
                   " rows needs %.1f GiB of memory, and %s has %.1f: use the cg solver",
                   n, needed / (1 << 30), ik_device_name(device).text, memory / (1 << 30));
}

ik_status ik_gp_check_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel) {
    const char *obstacle = ik_gp_state_space_obstacle(kernel);
    if (problem->solver == IK_GP_STATE_SPACE && obstacle)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the state_space solver takes sums of Matern kernels on one input, but %s",
                       obstacle);
    if (problem->solver == IK_GP_VECCHIA &&
        ik_min(problem->neighbours, problem->data.rows - 1) > IK_GP_MAX_VECCHIA_NEIGHBOURS)
        return IK_FAIL(IK_ERR_ARGUMENT, "neighbors is %d, but must be at most %d",
                       problem->neighbours, IK_GP_MAX_VECCHIA_NEIGHBOURS);
    return problem->solver == IK_GP_CHOLESKY ? check_factor_fits(problem) : IK_OK;
}

const ik_gp_solver_methods *ik_gp_methods_of(ik_gp_solver solver) {
    static const ik_gp_solver_methods *const methods[] = {[IK_GP_CHOLESKY] = &ik_gp_cholesky,
                                                          [IK_GP_CG] = &ik_gp_iterative,
                                                          [IK_GP_VECCHIA] = &ik_gp_vecchia,
                                                          [IK_GP_STATE_SPACE] = &ik_gp_state_space};
    return methods[solver];
}

ik_gp_solver ik_gp_solver_for(ik_gp_solver asked, const ik_gp_kernel *kernel) {
    return asked == IK_GP_AUTO && !ik_gp_state_space_obstacle(kernel) ? IK_GP_STATE_SPACE : asked;
}

ik_gp_solver ik_gp_choose_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel) {
    ik_gp_solver solver = ik_gp_solver_for(problem->solver, kernel);
    return solver == IK_GP_AUTO ? ik_gp_dense_solver(problem) : solver;
}

ik_gp_solver ik_gp_dense_solver(const ik_gp_problem *problem) {
    if (problem->solver == IK_GP_CHOLESKY || problem->solver == IK_GP_CG)
        return problem->solver;
    const ik_gpu_properties *gpu = problem->device_set->workers->queue.gpu;
    bool fast = gpu && gpu->float64_slowdown <= FAST_FLOAT64_SLOWDOWN;
    bool small = problem->data.rows <= (fast ? FAST_GPU_CHOLESKY_ROWS : CHOLESKY_ROWS);
    return small && ik_gp_factor_fits(problem) ? IK_GP_CHOLESKY : IK_GP_CG;
}

ik_status ik_gp_problem_system(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                               const ik_gp_solver_methods *solver, ik_gp_system *system) {
    const ik_gp_data *data = &problem->data;
    double *noise;
    *system = (ik_gp_system){problem->device_set,
                             hyper->kernel,
                             data->rows,
                             data->x,
                             .seed = problem->seed,
                             .tol = problem->tol,
                             .on_iteration = problem->on_iteration,
                             .iteration_context = problem->iteration_context,
                             .neighbours = problem->neighbours,
                             .ordering = problem->ordering};
    IK_TRY(IK_NEW(&system->pool, noise, data->rows));
    for (int64_t i = 0; i < data->rows; i++)
        noise[i] = ik_gp_row_noise(data, hyper->noise, i);
    system->diagonal = noise;
    return ik_gp_system_open(system, solver);
}
