/* From tensors to a fitted model: of one target, of several, or of classes, each against the rest.
 */
#include "gp/model/parts.h"
#include "gp/model/train/correlated.h"
#include "gp/model/train/fit.h"

#include <math.h>
#include <string.h>

typedef struct job {
    ik_pool pool;
    ik_gp_model *model;
    ik_gp_options options;
    ik_gp_data rows;
    int64_t columns;
    ik_device home;
} job;

static ik_status fit_part(ik_pool *pool, const job *work, ik_gp_stage *stage, int64_t index,
                          ik_gp_model **part) {
    const ik_gp_outputs *outputs = &work->model->outputs;
    ik_gp_options options = ik_gp_stage_options(stage);
    ik_gp_data rows;
    options.target_name = outputs->names[index + outputs->count - outputs->part_count];
    IK_TRY(ik_gp_part_rows(pool, work->model, index, &work->rows, &rows));
    ik_tensor x = ik_matrix(rows.x, IK_HOST, IK_FLOAT64, rows.rows, rows.dims);
    ik_tensor y = ik_vector(rows.y, IK_HOST, IK_FLOAT64, rows.rows);
    IK_TRY(ik_gp_model_new(part));
    (*part)->how = work->model->how;
    return ik_gp_fit_one(*part, &options, NULL, &x, &y, NULL);
}

static ik_status name_classes(job *work) {
    const ik_gp_data *rows = &work->rows;
    double least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; !work->columns && i < rows->rows; i++) {
        least = fmin(least, rows->y[i]);
        most = fmax(most, rows->y[i]);
    }
    if (least == most)
        return IK_FAIL(IK_ERR_VALUE, "the target has only one class, and a classifier needs two");
    int64_t count = work->options.output_names ? work->options.output_count
                                               : (int64_t)fmin(fmax(most + 1, 2), 1e15);
    return ik_gp_model_combine(work->model, IK_GP_CLASSES, count, work->options.output_names, "");
}

static ik_status name_outputs(job *work) {
    const ik_gp_options *options = &work->options;
    bool correlated = options->outputs && strcmp(options->outputs, "correlated") == 0;
    if (options->output_names && options->output_count != work->columns)
        return IK_FAIL(IK_ERR_SHAPE, "y has %" PRId64 " columns, but there are %" PRId64 " names",
                       work->columns, options->output_count);
    IK_TRY(ik_gp_model_combine(work->model, correlated ? IK_GP_CORRELATED : IK_GP_SEPARATE,
                               work->columns, options->output_names, "y"));
    for (int64_t j = 0; j < work->columns; j++)
        if (isnan(ik_gp_measure_column(work->rows.y + j, work->rows.rows, work->columns).mean))
            return IK_FAIL(IK_ERR_VALUE, "the target '%.100s' is NaN in every row",
                           work->model->outputs.names[j]);
    return IK_OK;
}

static ik_status fit_several(job *work, const ik_tensor *x, const ik_tensor *y) {
    ik_gp_model *model = work->model;
    ik_gp_outputs *outputs = &model->outputs;
    const char *name = work->options.target_name;
    IK_TRY(ik_gp_read_outputs(&work->pool, x, y, NULL, work->options.stream, &work->rows,
                              &work->columns, &work->home));
    IK_TRY(model->how.family == IK_GP_BERNOULLI ? name_classes(work) : name_outputs(work));
    IK_TRY(ik_gp_model_keep_name(model, name ? name : "y", &model->target_name));
    IK_TRY(ik_gp_check_outputs(model, &work->rows, work->columns));
    model->data.rows = work->rows.rows;
    ik_gp_stage stage = {&work->options, work->home, .count = outputs->part_count};
    if (outputs->kind == IK_GP_CORRELATED)
        return ik_gp_fit_correlated(model, &stage, &work->rows);
    for (; stage.index < stage.count; stage.index++) {
        ik_pool pool = {0};
        IK_TRY(ik_pool_release(
            &pool, fit_part(&pool, work, &stage, stage.index, &outputs->parts[stage.index])));
        ik_gp_trim_part(model, stage.index);
    }
    return ik_gp_model_finish(model);
}

static ik_status fit(job *work, const ik_gp_options *given, ik_group *group, const ik_tensor *x,
                     const ik_tensor *y, const ik_tensor *noise_variance) {
    ik_gp_options *options = &work->options;
    IK_TRY(ik_read_sized("options", given, options, sizeof *options));
    IK_TRY(ik_gp_model_new(&work->model));
    ik_gp_observation *how = &work->model->how;
    IK_TRY(ik_gp_parse_observation(options->likelihood, options->transform, how));
    if (options->outputs && strcmp(options->outputs, "separate") != 0 &&
        strcmp(options->outputs, "correlated") != 0)
        return IK_FAIL(IK_ERR_ARGUMENT, "unknown outputs '%.100s': choose separate or correlated",
                       options->outputs);
    bool several = y && y->ndim == 2;
    const char *kind = several ? "a model of several targets" : ik_gp_observation_phrase(how);
    if (noise_variance && (several || !ik_gp_is_plain(how)))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s takes no known noise", kind);
    if (group && (several || how->family != IK_GP_GAUSSIAN))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s cannot be shared between ranks: fit it in one process",
                       kind);
    return several || how->family == IK_GP_BERNOULLI
               ? fit_several(work, x, y)
               : ik_gp_fit_one(work->model, given, group, x, y, noise_variance);
}

ik_status ik_gp_fit(const ik_gp_options *options, const ik_tensor *x, const ik_tensor *y,
                    const ik_tensor *noise_variance, ik_gp_model **model) {
    if (!model)
        return IK_FAIL(IK_ERR_ARGUMENT, "model is NULL");
    *model = NULL;
    job work = {0};
    ik_group storage, *group = NULL;
    IK_TRY(ik_gp_open_group(options, &storage, &group));
    ik_status status = ik_group_finish(group, fit(&work, options, group, x, y, noise_variance));
    return ik_gp_model_deliver(work.model, ik_pool_release(&work.pool, status), model);
}
