/* The output with the most values is fitted alone, which searches for the kernel's shape. Then the
 * loadings, on a sample of the rows, and the kernel, on all of them, climb in turn. */
#include "gp/model/train/correlated.h"

#include "gp/fit/noise/loadings.h"
#include "gp/model/parts.h"
#include "gp/model/train/fit.h"
#include "table/schema/schema.h"

#include <isokern/random.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { ROUNDS = 3, SAMPLED_VALUES = 1000, FEWEST_EACH = 100, MOST_SAMPLED = 2400 };

static const uint64_t sample_stream = 0x6775000000000000;

/* The linear factor's offset, which must be positive. */
static const double no_offset = 1e-50;

typedef struct job {
    ik_gp_training training;
    ik_gp_model *model;
    const ik_gp_data *rows;
    ik_gp_model *alone; /* the fit of one output */
    ik_gp_data sampled; /* the part's rows that the loadings climb on */
    int64_t *counts;    /* of each output's values */
    ik_schema *schema;  /* the part's */
} job;

static ik_status start_outputs(job *work, bool normalized) {
    ik_gp_model *model = work->model;
    ik_gp_outputs *outputs = &model->outputs;
    int64_t t = outputs->count, n = work->rows->rows;
    double *column, **arrays[] = {&outputs->mean, &outputs->scale, &outputs->noise_factor};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        IK_TRY(IK_NEW(&model->pool, *arrays[i], t));
    IK_TRY(IK_NEW(&model->pool, outputs->loadings, t * t));
    IK_TRY(IK_NEW(&work->training.pool, work->counts, t));
    IK_TRY(IK_NEW(&work->training.pool, column, n));
    for (int64_t j = 0; j < t; j++) {
        work->counts[j] = 0;
        for (int64_t i = 0; i < n; i++) {
            column[i] = ik_gp_transformed(&model->how, work->rows->y[i * t + j]);
            work->counts[j] += !isnan(column[i]);
        }
        ik_gp_spread spread = ik_gp_measure_column(column, n, 1);
        outputs->mean[j] = spread.mean;
        outputs->scale[j] = normalized ? spread.deviation : 1;
        outputs->noise_factor[j] = 1;
        for (int64_t k = 0; k < t; k++)
            outputs->loadings[j * t + k] = j == k;
    }
    return IK_OK;
}

static ik_status fit_fullest_output(job *work, const ik_gp_options *options) {
    const ik_gp_outputs *outputs = &work->model->outputs;
    ik_gp_model separate = {.outputs = {IK_GP_SEPARATE, .count = outputs->count}};
    ik_gp_options own = *options;
    ik_gp_data rows;
    int64_t fullest = 0;
    for (int64_t j = 1; j < outputs->count; j++)
        fullest = work->counts[j] > work->counts[fullest] ? j : fullest;
    own.mean = outputs->mean[fullest];
    IK_TRY(ik_gp_part_rows(&work->training.pool, &separate, fullest, work->rows, &rows));
    ik_tensor x = ik_matrix(rows.x, IK_HOST, IK_FLOAT64, rows.rows, rows.dims);
    ik_tensor y = ik_vector(rows.y, IK_HOST, IK_FLOAT64, rows.rows);
    IK_TRY(ik_gp_model_new(&work->alone));
    work->alone->how = work->model->how;
    return ik_gp_system_close(&work->alone->system,
                              ik_gp_fit_one(work->alone, &own, NULL, &x, &y, NULL));
}

/* ---- The part ---- */

static void scale_rows(const ik_gp_model *part, ik_gp_data *rows) {
    for (int64_t i = 0; i < rows->rows * rows->dims; i++)
        rows->x[i] = ik_gp_scaled_input(part, i % rows->dims, rows->x[i]);
}

static ik_status stack_inputs(job *work) {
    ik_gp_training *t = &work->training;
    ik_gp_model *part = t->model;
    const ik_gp_model *alone = work->alone;
    IK_TRY(ik_gp_part_rows(&part->pool, work->model, 0, work->rows, &part->data));
    int64_t dims = part->data.dims, own = alone->data.dims;
    IK_TRY(ik_schema_copy(alone->schema, &work->schema));
    IK_TRY(IK_NEW(&part->pool, part->input_mean, dims));
    IK_TRY(IK_NEW(&part->pool, part->input_scale, dims));
    IK_TRY(IK_NEW(&t->pool, t->spreads, dims));
    for (int64_t k = 0; k < dims; k++) {
        char name[48];
        snprintf(name, sizeof name, "(loading %" PRId64 ")", k - own);
        if (k >= own)
            IK_TRY(ik_schema_add(work->schema, &(ik_column){sizeof(ik_column), .name = name}));
        part->input_mean[k] = k < own ? alone->input_mean[k] : 0;
        part->input_scale[k] = k < own ? alone->input_scale[k] : 1;
    }
    scale_rows(part, &part->data);
    for (int64_t k = 0; k < dims; k++)
        t->spreads[k] = ik_gp_measure_column(part->data.x + k, part->data.rows, dims).deviation;
    part->target_scale = 1;
    t->options.schema = work->schema;
    return ik_gp_keep_names(part, &t->options);
}

static ik_status list_columns(ik_pool *pool, int64_t first, int64_t count,
                              ik_gp_written_factor *factor) {
    factor->column_count = count;
    IK_TRY(IK_NEW(pool, factor->columns, count));
    for (int64_t k = 0; k < count; k++)
        factor->columns[k] = first + k;
    return IK_OK;
}

/* The lone fit's kernel, times the linear factor. Bounds are read by the lone kernel's names. */
static ik_status stack_kernel(job *work) {
    ik_gp_training *t = &work->training;
    ik_gp_model *part = t->model, *alone = work->alone;
    ik_gp_inputs inputs = ik_gp_inputs_of(alone), stacked = ik_gp_inputs_of(part);
    ik_gp_formula formula;
    ik_gp_space own;
    ik_gp_hyper *hyper = &part->hyper;
    IK_TRY(ik_gp_parse_formula(&t->pool, t->options.kernel, &inputs, &formula));
    if (formula.factor_count == IK_GP_MAX_FACTORS)
        return IK_FAIL(IK_ERR_ARGUMENT, "correlated outputs take a kernel of at most %d factors",
                       IK_GP_MAX_FACTORS - 1);
    for (int f = 0; f < formula.factor_count; f++)
        if (!formula.factors[f].columns)
            IK_TRY(list_columns(&t->pool, 0, inputs.count, &formula.factors[f]));
    for (int term = 0; term < formula.terms.count; term++)
        formula.terms.members[term] |= 1U << formula.factor_count;
    ik_gp_written_factor *linear = &formula.factors[formula.factor_count++];
    linear->kind = IK_GP_LINEAR;
    IK_TRY(list_columns(&t->pool, inputs.count, stacked.count - inputs.count, linear));
    stacked.target_scale = alone->target_scale;
    IK_TRY(ik_gp_hyper_build(&part->pool, &formula, &(ik_gp_options){0}, &stacked, hyper));
    IK_TRY(ik_gp_read_bounds(&t->pool, &t->options, &inputs, &alone->hyper, &own));
    IK_TRY(ik_gp_read_bounds(&t->pool, &(ik_gp_options){0}, &stacked, hyper, &t->space));
    int64_t sigma = hyper->count - 2 - formula.terms.count;
    for (int64_t i = 0; i < hyper->count; i++) {
        hyper->values[i] = i == sigma ? no_offset : alone->hyper.values[i - (i > sigma)];
        t->space.ranges[i] = i == sigma ? (ik_gp_range){.held = true} : own.ranges[i - (i > sigma)];
    }
    ik_gp_hyper_update(hyper);
    return ik_gp_model_keep_name(part, alone->kernel_text, &part->kernel_text);
}

/* Whole rows, in which outputs meet, at random until each output has its share of values. */
static ik_status sample_rows(job *work) {
    ik_pool *pool = &work->training.pool;
    const ik_gp_data *all = work->rows;
    int64_t t = work->model->outputs.count, share = ik_max(SAMPLED_VALUES / t, FEWEST_EACH), *order;
    int64_t taken[IK_GP_MAX_CORRELATED] = {0}, values = 0;
    ik_gp_data chosen = {.dims = all->dims};
    IK_TRY(IK_NEW(pool, order, all->rows));
    IK_TRY(IK_NEW(pool, chosen.x, MOST_SAMPLED * all->dims));
    IK_TRY(IK_NEW(pool, chosen.y, MOST_SAMPLED * t));
    ik_tensor shuffled = ik_vector(order, IK_HOST, IK_INT64, all->rows);
    ik_random_key key = {.seed = work->training.options.seed, .stream = sample_stream};
    IK_TRY(ik_random_permutation(NULL, &key, all->rows, 0, 1, &shuffled));
    for (int64_t i = 0; i < all->rows && values < MOST_SAMPLED; i++) {
        const double *y = all->y + order[i] * t;
        bool wanted = false;
        for (int64_t j = 0; j < t; j++)
            wanted |= !isnan(y[j]) && taken[j] < share;
        for (int64_t j = 0; wanted && j < t; j++) {
            taken[j] += !isnan(y[j]);
            values += !isnan(y[j]);
            chosen.y[chosen.rows * t + j] = y[j];
        }
        if (wanted)
            memcpy(chosen.x + chosen.rows++ * all->dims, all->x + order[i] * all->dims,
                   (size_t)all->dims * sizeof(double));
    }
    IK_TRY(ik_gp_part_rows(pool, work->model, 0, &chosen, &work->sampled));
    scale_rows(work->training.model, &work->sampled);
    return IK_OK;
}

static void take_loadings(const ik_gp_outputs *outputs, const double *shifts, ik_gp_data *rows) {
    int64_t t = outputs->count;
    for (int64_t i = 0; i < rows->rows; i++) {
        int64_t j = (int64_t)rows->observed[i];
        memcpy(rows->x + (i + 1) * rows->dims - t, outputs->loadings + j * t,
               (size_t)t * sizeof(double));
        rows->y[i] -= shifts[j];
        rows->noise_factor[i] = outputs->noise_factor[j];
    }
}

static ik_status climb_loadings(job *work) {
    ik_gp_training *t = &work->training;
    ik_gp_outputs *outputs = &work->model->outputs;
    ik_gp_data *rows = &t->problem.data;
    double shifts[IK_GP_MAX_CORRELATED] = {0};
    ik_gp_loadings found = {outputs->count, outputs->loadings, outputs->noise_factor, shifts};
    IK_TRY(
        ik_gp_climb_loadings(t->model->device_set.host, &t->model->hyper, &work->sampled, found));
    for (int64_t j = 0; j < outputs->count; j++)
        outputs->mean[j] += outputs->scale[j] * shifts[j];
    take_loadings(outputs, shifts, &work->sampled);
    take_loadings(outputs, shifts, &t->model->data);
    take_loadings(outputs, shifts, rows);
    return ik_gp_keep_resident(t->problem.device_set, IK_GP_INPUTS, rows->x,
                               (size_t)(rows->rows * rows->dims) * sizeof(double));
}

static ik_status fit(job *work, ik_gp_stage *stage) {
    ik_gp_training *t = &work->training;
    ik_gp_model *model = work->model;
    stage->count = 2;
    ik_gp_options options = ik_gp_stage_options(stage);
    IK_TRY(ik_gp_model_new(&model->outputs.parts[0]));
    t->model = model->outputs.parts[0];
    IK_TRY(ik_gp_training_begin(t, &options));
    if (ik_gp_is_linear(t->model->solver_asked))
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "correlated outputs cannot use the %s solver: choose auto, cholesky or cg",
                       options.solver);
    if (model->how.family != IK_GP_GAUSSIAN || model->how.transform == IK_GP_BOX_COX)
        return IK_FAIL(IK_ERR_ARGUMENT, "correlated outputs cannot take %s: fit them as separate",
                       model->how.family ? ik_gp_observation_phrase(&model->how)
                                         : "the boxcox transform, only log");
    IK_TRY(start_outputs(work, t->model->normalized));
    IK_TRY(fit_fullest_output(work, &options));
    stage->index++;
    IK_TRY(stack_inputs(work));
    IK_TRY(stack_kernel(work));
    IK_TRY(sample_rows(work));
    IK_TRY(ik_gp_training_open(t, IK_HOST, NULL));
    t->problem.solver = ik_gp_dense_solver(&t->problem);
    for (int round = options.fixed ? ROUNDS - 1 : 0; round < ROUNDS; round++) {
        int64_t rows = round + 1 < ROUNDS ? ik_min(t->problem.data.rows, MOST_SAMPLED) : 0;
        IK_TRY(climb_loadings(work));
        IK_TRY(ik_gp_train(t, (ik_gp_pass){.warm = true, .rows = rows}));
    }
    t->model->data.observed = NULL;
    IK_TRY(ik_gp_training_finish(t));
    return ik_gp_model_finish(model);
}

ik_status ik_gp_fit_correlated(ik_gp_model *model, ik_gp_stage *stage, const ik_gp_data *rows) {
    job work = {.model = model, .rows = rows};
    ik_status status = fit(&work, stage);
    ik_gp_free(work.alone);
    ik_schema_free(work.schema);
    return ik_pool_release(&work.training.pool, status);
}
