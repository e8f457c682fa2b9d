/* Adding rows to a model. Every part is solved with its new rows before any takes them, so that a
 * failure changes nothing. */
#include "gp/fit/noise/laplace.h"
#include "gp/fit/noise/student.h"
#include "gp/model/parts.h"
#include "gp/model/predict/query.h"
#include "gp/model/train/training.h"
#include "table/schema/schema.h"

#include <isokern/gp_experiment.h>

#include <math.h>
#include <string.h>

enum { STUDENT_PASSES = 60 };

/* One model of one target, as it will be. */
typedef struct staged {
    ik_gp_model *model; /* NULL if it gets no rows */
    ik_pool pool;
    ik_gp_data data;
    double *alpha;
    ik_gp_problem problem;
    ik_gp_evaluation found; /* its alpha is in the problem's order */
} staged;

/* ---- The new rows ---- */

static ik_status refuse_unlisted(const ik_gp_model *model, const ik_gp_data *rows) {
    for (int64_t c = 0; c < model->schema->count; c++) {
        const ik_column *column = &model->schema->entries[c].column;
        int64_t first = column->first_input;
        for (int64_t i = 0; column->categories && model->input_used[first] && i < rows->rows; i++) {
            bool listed = false;
            for (int64_t k = first; k < first + column->input_count; k++)
                listed |= rows->x[i * rows->dims + k] != ik_gp_scaled_input(model, k, 0);
            if (!listed)
                return IK_FAIL(IK_ERR_VALUE,
                               "row %" PRId64 " of X has a category of '%.100s' that the model "
                               "lacks: fit again to add one",
                               i, column->name);
        }
    }
    return IK_OK;
}

/* Puts the rows into the model's units. */
static ik_status scale_rows(ik_gp_query *q, ik_gp_data *rows) {
    ik_gp_model *model = q->model;
    ik_tensor x = ik_matrix(rows->x, IK_HOST, IK_FLOAT64, rows->rows, rows->dims);
    IK_TRY(ik_gp_read_query(q, &x));
    if (model->noise_model)
        IK_TRY(ik_gp_predict_noise(&q->pool, model, &x, q->request, false, &rows->noise_factor));
    if (model->data.noise_factor && !rows->noise_factor)
        IK_TRY(ik_pool_filled(&q->pool, rows->rows, 1, &rows->noise_factor));
    rows->x = q->points;
    rows->dims = model->data.dims;
    const double *given = rows->y;
    rows->observed = model->data.observed ? rows->y : NULL;
    IK_TRY(IK_NEW(&q->pool, rows->y, rows->rows));
    for (int64_t i = 0; i < rows->rows; i++) {
        rows->y[i] =
            (ik_gp_transformed(&model->how, given[i]) - model->target_mean) / model->target_scale;
        if (rows->known_noise)
            rows->known_noise[i] = rows->known_noise[i] / model->target_scale / model->target_scale;
    }
    return refuse_unlisted(model, rows);
}

/* An array that only one side has is 0 on the other. */
static ik_status concatenate(ik_pool *pool, const ik_gp_data *old, const ik_gp_data *added,
                             ik_gp_data *all) {
    const double *before[] = {old->x, old->y, old->known_noise, old->noise_factor, old->observed};
    const double *after[] = {added->x, added->y, added->known_noise, added->noise_factor,
                             added->observed};
    double **joined[] = {&all->x, &all->y, &all->known_noise, &all->noise_factor, &all->observed};
    *all = (ik_gp_data){.rows = old->rows + added->rows, .dims = old->dims};
    for (size_t k = 0; k < sizeof joined / sizeof *joined; k++) {
        int64_t width = k ? 1 : old->dims;
        if (before[k] || after[k])
            IK_TRY(ik_pool_filled(pool, all->rows * width, 0, joined[k]));
        if (before[k])
            memcpy(*joined[k], before[k], (size_t)(old->rows * width) * sizeof(double));
        if (after[k])
            memcpy(*joined[k] + old->rows * width, after[k],
                   (size_t)(added->rows * width) * sizeof(double));
    }
    return IK_OK;
}

/* ---- Solving ---- */

/* What the old alpha leaves of the targets: nothing at the old rows, if it is exact. */
static ik_status find_residuals(const staged *s, bool exact, double *residuals) {
    ik_gp_model *model = s->model;
    const ik_gp_data *data = &s->problem.data;
    int64_t old = model->data.rows, added = data->rows - old;
    ik_gp_job job =
        ik_gp_job_between(&model->hyper.kernel, data->x + old * data->dims, added, data->x, old);
    job.v = ik_view_row_major(model->shuffled_alpha, old, 1);
    job.out = ik_view_row_major(residuals + old, added, 1);
    if (exact)
        IK_TRY(ik_gp_run(&model->device_set, IK_GP_PRODUCT, &job));
    for (int64_t i = exact ? old : 0; i < data->rows; i++)
        residuals[i] = data->y[i] - residuals[i];
    return IK_OK;
}

/* The old rows keep their order and their noise, so the factor only grows. */
static ik_status extend_factor(staged *s, const ik_gp_data *added) {
    ik_gp_model *model = s->model;
    ik_gp_data *data = &s->problem.data;
    ik_gp_system *system;
    double *diagonal, *residuals, misfit = 0;
    bool exact = model->solver_used == IK_GP_CHOLESKY;
    IK_TRY(ik_gp_use_solver(model, IK_GP_CHOLESKY, &system));
    IK_TRY(concatenate(&s->pool, &model->problem.data, added, data));
    IK_TRY(IK_NEW(&s->pool, s->problem.original_row, data->rows));
    IK_TRY(IK_NEW(&s->pool, diagonal, data->rows));
    for (int64_t i = 0; i < data->rows; i++) {
        s->problem.original_row[i] = i < model->data.rows ? model->problem.original_row[i] : i;
        diagonal[i] = ik_gp_row_noise(data, model->hyper.noise, i);
    }
    IK_TRY(ik_gp_keep_resident(&model->device_set, IK_GP_INPUTS, data->x,
                               (size_t)(data->rows * data->dims) * sizeof(double)));
    IK_TRY(ik_gp_system_append(system, data->rows, data->x, diagonal));
    IK_TRY(ik_pool_filled(&s->pool, data->rows, 0, &residuals));
    IK_TRY(find_residuals(s, exact, residuals));
    ik_gp_determinant determinant = {.solve = &(ik_gp_solve){1, residuals, .x = s->found.alpha}};
    IK_TRY(ik_gp_system_log_det(system, &determinant));
    for (int64_t i = 0; i < data->rows; i++) {
        s->found.alpha[i] += exact && i < model->data.rows ? model->shuffled_alpha[i] : 0;
        misfit += data->y[i] * s->found.alpha[i];
    }
    s->found.solver = IK_GP_CHOLESKY;
    s->found.value = -(misfit + determinant.logarithm + (double)data->rows * log(2 * M_PI)) / 2;
    return IK_OK;
}

static ik_status start_mode(staged *s) {
    const ik_gp_model *model = s->model;
    ik_gp_data *data = &s->data;
    data->family = model->how.family;
    data->offset = model->target_mean;
    IK_TRY(IK_NEW(&s->pool, data->mode, data->rows));
    for (int64_t i = 0; i < data->rows; i++)
        data->mode[i] = i < model->data.rows ? data->y[i] - data->known_noise[i] * model->alpha[i]
                                             : ik_gp_guess_mode(data, i);
    return IK_OK;
}

static ik_status solve_afresh(staged *s) {
    ik_gp_model *model = s->model;
    ik_gp_reweighting weights = {STUDENT_PASSES, 1e-4, .freedom = model->how.freedom};
    bool laplace = ik_gp_needs_laplace(model->how.family);
    ik_gp_system_close(&model->system, IK_OK);
    ik_gp_system_close(&model->linear, IK_OK);
    if (laplace)
        IK_TRY(start_mode(s));
    IK_TRY(ik_gp_problem_load(&s->pool, &s->data, &s->problem));
    s->data.mode = NULL;
    IK_TRY(ik_gp_check_solver(&s->problem, &model->hyper.kernel));
    if (laplace) {
        s->problem.solver = ik_gp_exact_solver(&s->problem, &model->hyper.kernel);
        IK_TRY(ik_gp_settle_mode(model, &s->problem, &s->pool, &s->found));
        s->problem.solver = model->solver_asked;
        return IK_OK;
    }
    if (model->how.family == IK_GP_STUDENT_T)
        IK_TRY(ik_gp_reweigh(&s->problem, &model->hyper, &weights));
    IK_TRY(ik_gp_evaluate(&s->problem, &model->hyper, false, &s->found));
    if (model->how.family == IK_GP_STUDENT_T)
        s->found.value += ik_gp_student_correction(&s->problem.data, weights.freedom);
    return IK_OK;
}

static ik_status stage(ik_gp_query *q, ik_gp_data added, staged *s) {
    ik_gp_model *model = q->model;
    if (added.rows > IK_GP_MAX_ROWS - model->data.rows)
        return IK_FAIL(IK_ERR_SHAPE, "the model would pass the limit of %d rows", IK_GP_MAX_ROWS);
    IK_TRY(scale_rows(q, &added));
    s->model = model;
    ik_gp_device_set_begin(&model->device_set, q->request->cancel);
    IK_TRY(concatenate(&s->pool, &model->data, &added, &s->data));
    IK_TRY(IK_NEW(&s->pool, s->alpha, s->data.rows));
    IK_TRY(IK_NEW(&s->pool, s->found.alpha, s->data.rows));
    s->problem = ik_gp_problem_of(model);
    s->problem.data = s->data;
    bool noise_stays = model->how.family == IK_GP_GAUSSIAN || model->noise_model;
    IK_TRY(noise_stays && ik_gp_choose_solver(&s->problem, &model->hyper.kernel) == IK_GP_CHOLESKY
               ? extend_factor(s, &added)
               : solve_afresh(s));
    ik_gp_unshuffle(&s->problem, s->found.alpha, &s->data, s->alpha);
    return IK_OK;
}

/* ---- Taking them ---- */

static void commit(staged *s) {
    ik_gp_model *model = s->model;
    ik_pool_release(&model->updated, IK_OK);
    model->updated = s->pool;
    model->data = s->data;
    model->alpha = s->alpha;
    model->problem = s->problem;
    model->shuffled_alpha = s->found.alpha;
    model->solver_used = s->found.solver;
    model->log_marginal_likelihood = s->found.value;
    model->standard_error = s->found.standard_error;
    model->warned[IK_GP_SOLVE_FELL_SHORT] = s->found.accuracy.fell_short;
    model->warned[IK_GP_MISSED_MODE] = s->found.missed_mode;
    ik_gp_forget_summaries(&model->device_set, &model->summaries);
    ik_gp_survey_rows(model);
    ik_gp_list_warnings(model);
}

/* The factor and the devices' copy may hold the new rows. Both are made again when needed. */
static void abandon(staged *s) {
    ik_gp_system_close(&s->model->system, IK_OK);
    ik_gp_keep_resident(&s->model->device_set, IK_GP_INPUTS, NULL, 0);
    ik_pool_release(&s->pool, IK_OK);
}

static ik_status stage_all(ik_pool *pool, const ik_gp_options *options, ik_gp_model *model,
                           const ik_gp_data *rows, staged *parts) {
    const ik_gp_outputs *outputs = &model->outputs;
    ik_gp_prediction request = {.cancel = options->cancel};
    for (int64_t j = 0; j < ik_max(outputs->part_count, 1); j++) {
        ik_gp_data own = *rows;
        ik_gp_query q = {outputs->count ? outputs->parts[j] : model, .request = &request};
        if (outputs->count)
            IK_TRY(ik_gp_part_rows(pool, model, j, rows, &own));
        if (own.rows)
            IK_TRY(ik_pool_release(&q.pool, stage(&q, own, &parts[j])));
        ik_gp_trim_part(model, j);
    }
    return IK_OK;
}

static ik_status check_known_noise(const ik_gp_model *model, bool given) {
    bool plain = !model->outputs.count && ik_gp_is_plain(&model->how);
    if (given && !plain)
        return IK_FAIL(IK_ERR_ARGUMENT, "this model takes no known noise");
    if (!given && plain && model->mean_known_noise > 0)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the fit had a known variance for each row, so the new rows need theirs");
    return IK_OK;
}

static ik_status update(ik_pool *pool, const ik_gp_options *options, ik_gp_model *model,
                        const ik_tensor *x, const ik_tensor *y, const ik_tensor *noise_variance) {
    int64_t count = ik_max(model->outputs.part_count, 1), columns;
    ik_gp_data rows;
    ik_device home;
    staged *parts;
    IK_TRY(check_known_noise(model, noise_variance));
    IK_TRY(ik_gp_read_outputs(pool, x, y, noise_variance, options->stream, &rows, &columns, &home));
    IK_TRY(ik_gp_check_outputs(model, &rows, columns));
    IK_TRY(IK_NEW(pool, parts, count));
    memset(parts, 0, (size_t)count * sizeof *parts);
    ik_status status = stage_all(pool, options, model, &rows, parts);
    for (int64_t j = 0; j < count; j++)
        if (parts[j].model)
            (status == IK_OK ? commit : abandon)(&parts[j]);
    if (status == IK_OK && model->outputs.count) {
        model->data.rows += rows.rows;
        ik_gp_list_warnings(model);
    }
    return status;
}

ik_status ik_gp_update(const ik_gp_options *given, ik_gp_model *model, const ik_tensor *x,
                       const ik_tensor *y, const ik_tensor *noise_variance) {
    if (!model)
        return IK_FAIL(IK_ERR_ARGUMENT, "model is NULL");
    ik_gp_options options = {0};
    ik_pool pool = {0};
    IK_TRY(ik_read_sized("options", given, &options, sizeof options));
    pthread_mutex_lock(&model->lock);
    ik_status status = ik_pool_release(&pool, update(&pool, &options, model, x, y, noise_variance));
    pthread_mutex_unlock(&model->lock);
    return status;
}
