#include "gp/model/train/training.h"

#include "gp/fit/noise/laplace.h"
#include "gp/fit/noise/left_out.h"
#include "gp/fit/noise/zeros.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Newton's steps multiply a factor's cost, and their large diagonal suits CG. */
enum { CPU_LAPLACE_CHOLESKY_ROWS = 4000, GPU_LAPLACE_CHOLESKY_ROWS = 16000 };

/* The population moments, measured from the first value so that a large offset costs no digits. */
ik_gp_spread ik_gp_measure_column(const double *values, int64_t rows, int64_t stride) {
    double first = NAN, count = 0, shift = 0, largest = 0, squares = 0;
    for (int64_t i = 0; i < rows; i++) {
        if (isnan(values[i * stride]))
            continue;
        first = count++ ? first : values[i * stride];
        shift += values[i * stride] - first;
        largest = fmax(largest, fabs(values[i * stride] - first));
    }
    shift /= count;
    if (largest <= 4 * DBL_EPSILON * fabs(first) || largest < DBL_MIN / DBL_EPSILON)
        return (ik_gp_spread){first, 1};
    for (int64_t i = 0; i < rows; i++) {
        double centred = (values[i * stride] - first - shift) / largest;
        squares += isnan(centred) ? 0 : centred * centred;
    }
    return (ik_gp_spread){first + shift, largest * sqrt(squares / count)};
}

ik_status ik_gp_training_begin(ik_gp_training *t, const ik_gp_options *options) {
    IK_TRY(ik_gp_read_options(options, &t->options, &t->model->solver_asked));
    t->model->tol = t->options.tol;
    t->model->neighbours = t->options.neighbors;
    t->model->normalized = !t->options.raw_units;
    return IK_OK;
}

ik_gp_solver ik_gp_exact_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel) {
    int64_t most = problem->device_set->workers->queue.gpu ? GPU_LAPLACE_CHOLESKY_ROWS
                                                           : CPU_LAPLACE_CHOLESKY_ROWS;
    bool open = ik_gp_solver_for(problem->solver, kernel) == IK_GP_AUTO;
    return open && problem->data.mode && problem->data.rows > most
               ? IK_GP_CG
               : ik_gp_choose_solver(problem, kernel);
}

static ik_status copy_of(ik_pool *pool, const void *from, size_t bytes, void *pointer) {
    IK_TRY(ik_pool_allocate(pool, IK_HOST, 1, bytes, pointer));
    memcpy(*(void **)pointer, from, bytes);
    return IK_OK;
}

ik_status ik_gp_training_open(ik_gp_training *t, ik_device home, ik_group *group) {
    ik_gp_model *model = t->model;
    const ik_gp_kernel *kernel = &model->hyper.kernel;
    size_t count = (size_t)model->hyper.count;
    ik_gp_solver solver = ik_gp_solver_for(model->solver_asked, kernel);
    IK_TRY(ik_gp_open_devices(&model->device_set, &t->options, home,
                              ik_gp_device_rows(solver, model->data.rows), group));
    t->problem = ik_gp_problem_of(model);
    t->problem.on_iteration = ik_gp_track_iteration;
    t->problem.iteration_context = &t->tracker;
    t->problem.seed = t->options.seed;
    IK_TRY(ik_gp_problem_load(&t->pool, &model->data, &t->problem));
    IK_TRY(ik_gp_check_ranks(&t->problem, &model->hyper));
    IK_TRY(ik_gp_check_solver(&t->problem, kernel));
    if (model->data.mode)
        t->problem.solver = ik_gp_exact_solver(&t->problem, kernel);
    model->data.mode = NULL;
    ik_gp_start_tracking(&t->tracker, &t->options, &t->problem, kernel);
    IK_TRY(copy_of(&t->pool, t->space.ranges, count * sizeof *t->asked, &t->asked));
    IK_TRY(copy_of(&t->pool, model->hyper.values, count * sizeof(double), &t->first_values));
    return IK_NEW(&t->pool, t->optimum.evaluation.alpha, model->data.rows);
}

/* A term that carries a trend goes on doing so. */
static void start_from(ik_gp_space *space, const double *values) {
    bool trend = true;
    for (int64_t i = 0; i < space->hyper->count; i++) {
        ik_gp_range *range = &space->ranges[i];
        range->start = range->held ? 0 : fmin(fmax(log(values[i]), range->lower), range->upper);
        range->given = true;
        trend &= range->start > range->trend_lower - 1e-9 && range->start < range->trend_upper + 1;
    }
    for (int64_t i = 0; trend && i < space->hyper->count; i++) {
        space->ranges[i].lower = space->ranges[i].trend_lower;
        space->ranges[i].upper = space->ranges[i].trend_upper;
    }
    space->restarts = 0;
}

static ik_status open_space(ik_gp_training *t, bool warm) {
    ik_gp_hyper *hyper = &t->model->hyper;
    size_t bytes = (size_t)hyper->count * sizeof(double);
    double *latest;
    IK_TRY(copy_of(&t->pool, hyper->values, bytes, &latest));
    memcpy(hyper->values, t->first_values, bytes);
    memcpy(t->space.ranges, t->asked, (size_t)hyper->count * sizeof *t->asked);
    ik_gp_hyper_update(hyper);
    IK_TRY(ik_gp_space_open(&t->problem, &t->options, t->spreads, &t->space));
    if (warm)
        start_from(&t->space, latest);
    return IK_OK;
}

/* Whether the last solve's factor is the one that variances and updates would make, bit for bit. */
static bool factor_will_serve(const ik_gp_training *t) {
    const ik_gp_problem *problem = &t->problem;
    return problem->data.rows <= IK_GP_EXACT_VARIANCE_ROWS && !problem->data.mode &&
           problem->seed == ik_gp_problem_of(t->model).seed && !ik_gp_group(problem->device_set);
}

ik_status ik_gp_train(ik_gp_training *t, ik_gp_pass pass) {
    ik_gp_hyper *hyper = &t->model->hyper;
    ik_gp_problem problem = t->problem;
    problem.data.rows = pass.rows ? pass.rows : problem.data.rows;
    problem.solver = pass.draft ? ik_gp_draft_solver(&problem, &hyper->kernel) : problem.solver;
    t->optimum = (ik_gp_optimum){{.alpha = t->optimum.evaluation.alpha}, .converged = true};
    if (!pass.draft && !pass.rows && factor_will_serve(t))
        t->optimum.evaluation.factor = &t->model->system;
    if (!t->options.fixed) {
        IK_TRY(open_space(t, pass.warm));
        return ik_gp_optimize(&problem, &t->tracker, &t->space, hyper, &t->optimum);
    }
    ik_gp_track_solve(&t->tracker, problem.data.rows);
    /* The finish solves for a mode, and a draft is only for its hyperparameters. */
    return problem.data.mode || pass.draft
               ? IK_OK
               : ik_gp_evaluate(&problem, hyper, false, &t->optimum.evaluation);
}

ik_status ik_gp_settle_mode(const ik_gp_model *model, ik_gp_problem *problem, ik_pool *pool,
                            ik_gp_evaluation *found) {
    ik_gp_data *data = &problem->data;
    IK_TRY(ik_gp_evaluate(problem, &model->hyper, false, found));
    if (data->family == IK_GP_POISSON && model->fitted_count)
        IK_TRY(ik_gp_narrow_zeros(pool, problem, &model->hyper, found));
    IK_TRY(IK_NEW(pool, data->known_noise, data->rows));
    for (int64_t i = 0; i < data->rows; i++)
        ik_gp_linearize(data, i, &data->y[i], &data->known_noise[i]);
    data->mode = data->shift = NULL;
    return IK_OK;
}

void ik_gp_unshuffle(const ik_gp_problem *problem, const double *shuffled_alpha, ik_gp_data *data,
                     double *alpha) {
    const ik_gp_data *shuffled = &problem->data;
    const double *from[] = {shuffled_alpha, shuffled->y, shuffled->known_noise,
                            shuffled->noise_factor};
    double *to[] = {alpha, data->y, data->known_noise, data->noise_factor};
    for (size_t k = 0; k < sizeof to / sizeof *to; k++)
        for (int64_t i = 0; from[k] && i < data->rows; i++)
            to[k][problem->original_row[i]] = from[k][i];
}

static ik_status warn_of_bounds(ik_gp_model *model, const ik_gp_space *space) {
    ik_gp_inputs inputs = ik_gp_inputs_of(model);
    char text[512];
    for (int64_t i = 0; i < model->hyper.count; i++)
        if (ik_gp_describe_bound(space, &inputs, i, text, sizeof text))
            IK_TRY(ik_gp_model_warn(model, text));
    return IK_OK;
}

ik_status ik_gp_training_finish(ik_gp_training *t) {
    ik_gp_model *model = t->model;
    ik_gp_evaluation *found = &t->optimum.evaluation;
    model->fitted_count = t->options.fixed ? 0 : ik_gp_free_count(&t->space);
    if (t->problem.data.mode) {
        IK_TRY(ik_gp_settle_mode(model, &t->problem, &t->pool, found));
        IK_TRY(IK_NEW(&model->pool, model->data.known_noise, model->data.rows));
    }
    IK_TRY(IK_NEW(&model->pool, model->alpha, model->data.rows));
    ik_gp_unshuffle(&t->problem, found->alpha, &model->data, model->alpha);
    model->solver_used = found->solver;
    model->log_marginal_likelihood = found->value;
    model->standard_error = found->standard_error;
    model->warned[IK_GP_SOLVE_FELL_SHORT] = found->accuracy.fell_short;
    model->warned[IK_GP_OPTIMIZER_STOPPED] = !t->optimum.converged;
    model->warned[IK_GP_NOISE_AT_FLOOR] = t->optimum.noise_at_floor && !model->data.known_noise;
    model->warned[IK_GP_MISSED_MODE] = found->missed_mode;
    if (!t->options.fixed)
        IK_TRY(warn_of_bounds(model, &t->space));
    if (!found->factor) /* the climb went on, or made the last solve itself */
        ik_gp_system_close(&model->system, IK_OK);
    IK_TRY(ik_gp_model_finish(model));
    model->system.x = model->problem.data.x;
    return IK_OK;
}

static void report_stage(void *user, const ik_gp_progress *progress) {
    const ik_gp_stage *stage = user;
    ik_gp_progress overall = *progress;
    overall.fraction = ((double)stage->index + progress->fraction) / (double)stage->count;
    overall.seconds_left *=
        (1 - overall.fraction) * (double)stage->count / fmax(1 - progress->fraction, 1e-3);
    overall.warning = stage->index ? NULL : progress->warning;
    stage->whole->progress(stage->whole->user, &overall);
}

ik_gp_options ik_gp_stage_options(ik_gp_stage *stage) {
    ik_gp_options options = *stage->whole;
    options.size = sizeof options;
    options.checkpoint = NULL;
    options.resume = 0;
    options.progress = options.progress ? report_stage : NULL;
    options.user = stage;
    if (!options.device_count && ik_is_gpu(stage->home)) {
        options.devices = &stage->home;
        options.device_count = 1;
    }
    return options;
}
