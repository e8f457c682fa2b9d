/* A prediction of the targets: the process of each output, seen through its likelihood. */
#include "gp/model/parts.h"
#include "gp/model/predict/query.h"
#include "gp/model/predict/results.h"
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <isokern/random.h>

#include <math.h>
#include <string.h>

static const uint64_t noise_stream = 0x6776000000000000;

typedef struct job {
    ik_pool pool;
    ik_gp_model *model;
    const ik_tensor *x;
    ik_gp_prediction request;
    ik_gp_results results;
    const double *host_x; /* for correlated outputs */
} job;

/* ---- Arguments ---- */

static bool asks_jointly(const ik_gp_prediction *request) {
    return request->covariance || request->samples || request->mean_gradient ||
           request->deviation_gradient;
}

static ik_status check_operands(const ik_gp_prediction *request, const ik_tensor *x) {
    enum { OPERANDS = 6, VECTOR = -1, ANY = -2 };
    const ik_operand operands[OPERANDS] = {{"X", x},
                                           {"covariance", request->covariance},
                                           {"mean_gradient", request->mean_gradient},
                                           {"deviation_gradient", request->deviation_gradient},
                                           {"samples", request->samples},
                                           {"noise_variance", request->noise_variance}};
    IK_TRY(ik_tensor_check("X", x, 2, IK_REAL_DTYPES));
    const int64_t columns[OPERANDS] = {ANY, x->shape[0], x->shape[1], x->shape[1], ANY, VECTOR};
    for (int i = 1; i < OPERANDS; i++) {
        const ik_tensor *out = operands[i].tensor;
        if (!out)
            continue;
        IK_TRY((i < OPERANDS - 1 ? ik_tensor_check_output : ik_tensor_check)(
            operands[i].name, out, columns[i] == VECTOR ? 1 : 2, IK_REAL_DTYPES));
        if (out->shape[0] != x->shape[0] || (columns[i] >= 0 && out->shape[1] != columns[i]))
            return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but X is %s", operands[i].name,
                           ik_shape_name(out).text, ik_shape_name(x).text);
    }
    ik_device home;
    return ik_operands_device(operands, OPERANDS, &home);
}

static ik_status check_joint_results(const ik_gp_model *model, const ik_gp_prediction *request) {
    if (model->outputs.count && asks_jointly(request))
        return IK_FAIL(IK_ERR_ARGUMENT, "a model of %s%s has no covariance, samples or gradient",
                       ik_gp_output_kind_name(model->outputs.kind),
                       model->outputs.kind == IK_GP_CLASSES ? "" : " outputs");
    if (model->outputs.count && request->noise_variance)
        return IK_FAIL(IK_ERR_ARGUMENT, "a model of several outputs takes no known noise");
    if (ik_gp_has_link(&model->how) &&
        (request->covariance || request->mean_gradient || request->deviation_gradient))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s gives no covariance or gradient: draw samples instead",
                       model->how.transform ? "a transform"
                                            : ik_gp_observation_phrase(&model->how));
    if (model->noise_model && request->deviation_gradient && request->include_noise)
        return IK_FAIL(IK_ERR_ARGUMENT, "the heteroscedastic likelihood gives the deviation's "
                                        "gradient only without the noise");
    return IK_OK;
}

static ik_status read_actual(job *work, const ik_operand *anchor) {
    const ik_gp_prediction *request = &work->request;
    ik_gp_results *results = &work->results;
    const ik_gp_model *model = work->model;
    if (!request->log_density && !request->least_level)
        return IK_OK;
    if (!request->actual)
        return IK_FAIL(IK_ERR_ARGUMENT, "log_density and least_level need the actual targets");
    IK_TRY(
        ik_gp_check_result("actual", request->actual, results->rows, model->outputs.count, anchor));
    IK_TRY(ik_tensor_read(&work->pool, request->actual, request->stream, IK_FLOAT64,
                          &results->actual));
    for (int64_t j = 0; j < results->outputs; j++)
        IK_TRY(ik_gp_check_targets(
            &model->how, model->outputs.count ? model->outputs.names[j] : model->target_name,
            results->actual + j, results->rows, results->outputs));
    return IK_OK;
}

/* ---- One output ---- */

static ik_status ask_process(job *work, ik_gp_model *part, const ik_tensor *x, ik_gp_prediction own,
                             const double *noise_factors) {
    IK_TRY(ik_gp_predict_process(part, x, &own, noise_factors));
    work->request.converged &= own.converged;
    const char *so_far = work->request.variance_used;
    if (strcmp(own.variance_used, "none") != 0 && strcmp(so_far, "bound") != 0)
        work->request.variance_used = own.variance_used;
    return IK_OK;
}

/* Of the noise that is normal. Student's is not. */
static ik_status find_factors(ik_pool *pool, const job *work, ik_gp_model *part, double **factors) {
    *factors = NULL;
    if (!work->request.include_noise)
        return IK_OK;
    if (part->noise_model)
        return ik_gp_predict_noise(pool, part, work->x, &work->request, true, factors);
    return part->how.family == IK_GP_STUDENT_T
               ? ik_pool_filled(pool, work->results.rows, 0, factors)
               : IK_OK;
}

/* The points, each followed by this output's loadings. */
static ik_status stack_points(ik_pool *pool, job *work, int64_t index, ik_tensor *stacked) {
    const ik_gp_outputs *outputs = &work->model->outputs;
    const ik_gp_model *part = outputs->parts[0];
    int64_t m = work->x->shape[0], width = work->x->shape[1], t = outputs->count;
    double *points;
    if (width + t != part->data.dims && width + t != part->used_count)
        return IK_FAIL(IK_ERR_SHAPE,
                       "X has %" PRId64 " columns, but the model was fitted on %" PRId64, width,
                       part->data.dims - t);
    if (!work->host_x)
        IK_TRY(
            ik_tensor_read(&work->pool, work->x, work->request.stream, IK_FLOAT64, &work->host_x));
    IK_TRY(IK_NEW(pool, points, m * (width + t)));
    for (int64_t i = 0; i < m; i++)
        memcpy(mempcpy(points + i * (width + t), work->host_x + i * width,
                       (size_t)width * sizeof *points),
               outputs->loadings + index * t, (size_t)t * sizeof *points);
    *stacked = ik_matrix(points, IK_HOST, IK_FLOAT64, m, width + t);
    return IK_OK;
}

static ik_status predict_output(ik_pool *pool, job *work, int64_t index) {
    const ik_gp_prediction *request = &work->request;
    const ik_gp_outputs *outputs = &work->model->outputs;
    ik_gp_results *results = &work->results;
    bool correlated = outputs->kind == IK_GP_CORRELATED;
    bool spread = ik_gp_has_link(&work->model->how);
    for (int which = IK_GP_DEVIATION; which < IK_GP_RESULTS; which++)
        spread |= results->columns[which] != NULL;
    ik_gp_model *part = outputs->count ? outputs->parts[correlated ? 0 : index] : work->model;
    ik_tensor x = *work->x, mean = ik_vector(results->mean, IK_HOST, IK_FLOAT64, results->rows);
    ik_tensor deviation = ik_vector(results->deviation, IK_HOST, IK_FLOAT64, results->rows);
    ik_gp_prediction own = {.variance = request->variance,
                            .include_noise =
                                request->include_noise && part->how.family != IK_GP_BERNOULLI,
                            .stream = request->stream,
                            .cancel = request->cancel,
                            .mean = &mean,
                            .deviation = spread ? &deviation : NULL,
                            .noise_variance = request->noise_variance,
                            .unseen = index ? NULL : request->unseen};
    double *factors = NULL;
    if (correlated) {
        IK_TRY(stack_points(pool, work, index, &x));
        IK_TRY(ik_pool_filled(pool, results->rows, outputs->noise_factor[index], &factors));
    } else if (spread) {
        IK_TRY(find_factors(pool, work, part, &factors));
    }
    memset(results->deviation, 0, (size_t)results->rows * sizeof(double));
    IK_TRY(ask_process(work, part, &x, own, factors));
    for (int64_t i = 0; correlated && i < results->rows; i++) {
        results->mean[i] = outputs->mean[index] + outputs->scale[index] * results->mean[i];
        results->deviation[i] *= outputs->scale[index];
    }
    return ik_gp_results_add(results, index, part);
}

/* ---- Joint results, of one output ---- */

/* Draws of the process, each moved to a random quantile of the target given that value. */
static ik_status sample_targets(job *work, ik_gp_prediction own) {
    const ik_tensor *out = work->request.samples;
    int64_t count = out->shape[0] * out->shape[1];
    double *values, *normals, *factors;
    IK_TRY(IK_NEW(&work->pool, values, count));
    IK_TRY(IK_NEW(&work->pool, normals, count));
    ik_tensor samples = ik_matrix(values, IK_HOST, IK_FLOAT64, out->shape[0], out->shape[1]);
    ik_tensor drawn = ik_vector(normals, IK_HOST, IK_FLOAT64, count);
    own.covariance = own.mean_gradient = own.deviation_gradient = NULL;
    own.samples = &samples;
    IK_TRY(find_factors(&work->pool, work, work->model, &factors));
    IK_TRY(ask_process(work, work->model, work->x, own, factors));
    IK_TRY(ik_random_normal(NULL, &(ik_random_key){.seed = own.seed, .stream = noise_stream}, 0,
                            &drawn));
    ik_gp_outcome outcome = ik_gp_outcome_of(work->model, own.include_noise);
    for (int64_t i = 0; i < count; i++) {
        outcome.mean = values[i];
        values[i] = ik_gp_outcome_quantile(&outcome, normals[i]);
    }
    return ik_tensor_write(out, own.stream, IK_FLOAT64, values);
}

static ik_status predict_jointly(job *work) {
    const ik_gp_observation *how = &work->model->how;
    ik_gp_prediction own = work->request;
    double *factors = NULL;
    own.mean = own.deviation = NULL;
    if (own.samples && how->family == IK_GP_BERNOULLI)
        return IK_FAIL(IK_ERR_ARGUMENT, "a classifier has probabilities, and no samples");
    if (own.samples)
        IK_TRY(sample_targets(work, own));
    own.samples = NULL;
    if (!asks_jointly(&own))
        return IK_OK;
    IK_TRY(how->family == IK_GP_STUDENT_T
               ? ik_pool_filled(&work->pool, work->results.rows, how->freedom / (how->freedom - 2),
                                &factors)
               : find_factors(&work->pool, work, work->model, &factors));
    return ask_process(work, work->model, work->x, own, factors);
}

static ik_status predict(job *work) {
    ik_gp_model *model = work->model;
    ik_gp_prediction *request = &work->request;
    const ik_operand anchor = {"X", work->x};
    IK_TRY(check_operands(request, work->x));
    IK_TRY(check_joint_results(model, request));
    IK_TRY(ik_gp_results_open(&work->pool, model, request, work->x->shape[0], &anchor,
                              &work->results));
    IK_TRY(read_actual(work, &anchor));
    bool beyond_normal = request->lower || request->upper || work->results.actual;
    if (!model->outputs.count && ik_gp_is_plain(&model->how) && !beyond_normal)
        return ik_gp_predict_process(model, work->x, request, NULL);
    request->converged = 1;
    request->variance_used = "none";
    if (asks_jointly(request))
        IK_TRY(predict_jointly(work));
    if (!request->mean && !request->deviation && !beyond_normal && asks_jointly(request))
        return IK_OK;
    bool correlated = model->outputs.kind == IK_GP_CORRELATED;
    for (int64_t j = 0;
         j < (correlated ? model->outputs.count : ik_max(model->outputs.part_count, 1)); j++) {
        ik_pool pool = {0};
        IK_TRY(ik_pool_release(&pool, predict_output(&pool, work, j)));
        ik_gp_trim_part(model, j);
    }
    return ik_gp_results_write(&work->results);
}

ik_status ik_gp_predict(ik_gp_model *model, const ik_tensor *x, ik_gp_prediction *prediction) {
    if (!model || !prediction)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", model ? "prediction" : "model");
    job work = {.model = model, .x = x};
    IK_TRY(ik_read_sized("prediction", prediction, &work.request, sizeof work.request));
    IK_TRY(ik_pool_release(&work.pool, predict(&work)));
    return ik_write_sized("prediction", prediction, &work.request, sizeof work.request);
}
