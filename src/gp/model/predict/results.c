#include "gp/model/predict/results.h"

#include "runtime/tensor.h"
#include "runtime/threads.h"
#include "runtime/transfer.h"

#include <float.h>
#include <math.h>

enum { TASK_ROWS = 256 };

static ik_operand result_of(const ik_gp_prediction *request, int which) {
    const ik_operand all[] = {{"mean", request->mean},
                              {"deviation", request->deviation},
                              {"lower", request->lower},
                              {"upper", request->upper},
                              {"log_density", request->log_density},
                              {"least_level", request->least_level}};
    return all[which];
}

ik_status ik_gp_check_result(const char *name, const ik_tensor *result, int64_t rows,
                             int64_t outputs, const ik_operand *anchor) {
    if (!result)
        return IK_OK;
    IK_TRY(ik_tensor_check_output(name, result, outputs ? 2 : 1, IK_REAL_DTYPES));
    if (result->shape[0] != rows || (outputs && result->shape[1] != outputs))
        return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but there are %" PRId64 " rows%s", name,
                       ik_shape_name(result).text, rows, outputs ? " of the model's outputs" : "");
    ik_device home;
    return anchor ? ik_operands_device((ik_operand[]){*anchor, {name, result}}, 2, &home) : IK_OK;
}

ik_status ik_gp_results_open(ik_pool *pool, const ik_gp_model *model,
                             const ik_gp_prediction *request, int64_t rows,
                             const ik_operand *anchor, ik_gp_results *results) {
    *results = (ik_gp_results){model, request, rows, .outputs = ik_max(model->outputs.count, 1)};
    if (request->lower || request->upper)
        IK_TRY(ik_gp_interval_width(request->level == 0 ? 0.95 : request->level, &results->width));
    for (int which = 0; which < IK_GP_RESULTS; which++) {
        ik_operand result = result_of(request, which);
        IK_TRY(ik_gp_check_result(result.name, result.tensor, rows, model->outputs.count, anchor));
        if (result.tensor && which > IK_GP_DEVIATION && model->how.family == IK_GP_BERNOULLI)
            return IK_FAIL(IK_ERR_ARGUMENT, "a classifier has probabilities, and no %s",
                           result.name);
        if (result.tensor || which == IK_GP_MEAN)
            IK_TRY(IK_NEW(pool, results->columns[which], rows * results->outputs));
    }
    IK_TRY(IK_NEW(pool, results->mean, rows));
    return IK_NEW(pool, results->deviation, rows);
}

ik_gp_outcome ik_gp_outcome_of(const ik_gp_model *part, bool include_noise) {
    bool student = include_noise && part->how.family == IK_GP_STUDENT_T;
    return (ik_gp_outcome){&part->how,
                           .scale = student ? part->target_scale * sqrt(part->hyper.noise) : 0,
                           .measured = include_noise};
}

typedef struct job {
    const ik_gp_results *results;
    ik_gp_outcome outcome;
    int64_t output;
    double sign; /* -1 for the first of two classes */
} job;

static void fill_rows(void *context, int64_t task, int thread) {
    const job *work = context;
    const ik_gp_results *r = work->results;
    ik_gp_outcome outcome = work->outcome;
    (void)thread;
    for (int64_t i = task * TASK_ROWS; i < ik_min((task + 1) * TASK_ROWS, r->rows); i++) {
        double found[IK_GP_RESULTS] = {0};
        int64_t at = i * r->outputs + work->output;
        outcome.mean = work->sign * r->mean[i];
        outcome.deviation = r->deviation[i];
        ik_gp_outcome_moments(&outcome, &found[IK_GP_MEAN], &found[IK_GP_DEVIATION]);
        if (r->columns[IK_GP_LOWER])
            found[IK_GP_LOWER] = ik_gp_outcome_quantile(&outcome, -r->width);
        if (r->columns[IK_GP_UPPER])
            found[IK_GP_UPPER] = ik_gp_outcome_quantile(&outcome, r->width);
        if (r->columns[IK_GP_LOG_DENSITY] || r->columns[IK_GP_LEAST_LEVEL])
            ik_gp_outcome_judge(&outcome, r->actual[at], &found[IK_GP_LOG_DENSITY],
                                &found[IK_GP_LEAST_LEVEL]);
        for (int which = 0; which < IK_GP_RESULTS; which++)
            if (r->columns[which])
                r->columns[which][at] = found[which];
    }
}

ik_status ik_gp_results_add(ik_gp_results *results, int64_t index, const ik_gp_model *part) {
    const ik_gp_outputs *outputs = &results->model->outputs;
    bool pair = outputs->kind == IK_GP_CLASSES && outputs->count == 2;
    job work = {results, ik_gp_outcome_of(part, results->request->include_noise), index, 1};
    if (outputs->kind == IK_GP_CORRELATED)
        work.outcome.how = &results->model->how;
    for (; work.output <= index + pair; work.output++) {
        work.sign = pair && work.output == 0 ? -1 : 1;
        IK_TRY(ik_parallel_for(ik_get_num_threads(), results->request->cancel,
                               ik_ceil_div(results->rows, TASK_ROWS), fill_rows, &work));
    }
    return IK_OK;
}

static void normalize_classes(const ik_gp_results *results) {
    for (int64_t i = 0, count = results->outputs; i < results->rows; i++) {
        double *shares = results->columns[IK_GP_MEAN] + i * count, sum = 0;
        for (int64_t j = 0; j < count; j++)
            sum += shares[j] += DBL_MIN;
        for (int64_t j = 0; j < count; j++) {
            shares[j] /= sum;
            if (results->columns[IK_GP_DEVIATION])
                results->columns[IK_GP_DEVIATION][i * count + j] =
                    sqrt(shares[j] * (1 - shares[j]));
        }
    }
}

ik_status ik_gp_results_write(ik_gp_results *results) {
    if (results->model->outputs.kind == IK_GP_CLASSES)
        normalize_classes(results);
    for (int which = 0; which < IK_GP_RESULTS; which++) {
        const ik_tensor *out = result_of(results->request, which).tensor;
        if (out)
            IK_TRY(ik_tensor_write(out, results->request->stream, IK_FLOAT64,
                                   results->columns[which]));
    }
    return IK_OK;
}
