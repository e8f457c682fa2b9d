/* Predicting each fold of the rows from a fit of its own. */
#include "gp/model/predict/results.h"
#include "gp/model/train/training.h"
#include "primitives/sort.h"
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <isokern/random.h>

#include <math.h>
#include <string.h>

static const uint64_t fold_stream = 0x6774000000000000;

enum { MEAN, DEVIATION, LOG_DENSITY, LEAST_LEVEL, RESULTS };

typedef struct job {
    ik_pool pool;
    ik_gp_options options;
    ik_gp_validation request;
    ik_gp_stage stage; /* its index is the fold */
    ik_gp_data data;
    int64_t targets, outputs; /* the columns of y and of the results, or 0 for vectors */
    int64_t *fold_of;         /* per row; -1 for the earliest rows of an ordered split */
    const ik_tensor *wanted[RESULTS];
    double *results[RESULTS];

    /* One fold's training rows, and then its test rows with their results. */
    ik_gp_data part;
    double *part_results[RESULTS];
    int64_t *part_unseen;
} job;

/* ---- Folds ---- */

static ik_status deal_at_random(job *work) {
    int64_t n = work->data.rows, folds = work->request.folds, *order;
    if (folds > n)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "%" PRId64 " folds need as many rows, and there are %" PRId64, folds, n);
    IK_TRY(IK_NEW(&work->pool, order, n));
    ik_tensor shuffled = ik_vector(order, IK_HOST, IK_INT64, n);
    ik_random_key key = {.seed = work->options.seed, .stream = fold_stream};
    IK_TRY(ik_random_permutation(NULL, &key, n, 0, 1, &shuffled));
    for (int64_t i = 0; i < n; i++)
        work->fold_of[order[i]] = i % folds;
    return IK_OK;
}

/* The last blocks of n / (folds + 1) rows are the folds. Each starts at the nearest change of key
 * that leaves a key for every other block. */
static ik_status deal_in_order(job *work) {
    const ik_gp_validation *request = &work->request;
    int64_t n = work->data.rows, folds = request->folds, *starts, distinct = 0;
    double *keys = NULL;
    int32_t *order;
    IK_TRY(IK_NEW(&work->pool, order, n));
    for (int32_t i = 0; i < n; i++) {
        order[i] = i;
        work->fold_of[i] = -1;
    }
    if (request->keys) {
        IK_TRY(ik_tensor_read(&work->pool, request->keys, work->options.stream, IK_FLOAT64, &keys));
        IK_TRY(ik_check_finite("the order", keys, IK_FLOAT64, n, 1, IK_GP_LARGEST_VALUE));
        IK_TRY(ik_sort(keys, 1, n, order));
    }
    IK_TRY(IK_NEW(&work->pool, starts, n));
    for (int64_t i = 0; i < n; i++)
        if (!i || !keys || keys[order[i]] != keys[order[i - 1]])
            starts[distinct++] = i;
    if (distinct <= folds)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "%" PRId64
                       " ordered folds need more than that many %s, and there are %" PRId64,
                       folds, keys ? "distinct values to order by" : "rows", distinct);
    for (int64_t fold = folds - 1, end = n, at = distinct; fold >= 0; fold--, end = starts[at]) {
        int64_t wanted = n - (folds - fold) * (n / (folds + 1));
        at--;
        while (at > fold + 1 && starts[at] - wanted > wanted - starts[at - 1])
            at--;
        for (int64_t i = starts[at]; i < end; i++)
            work->fold_of[order[i]] = fold;
    }
    return IK_OK;
}

/* ---- Arguments ---- */

static ik_status check_request(job *work, const ik_tensor *x) {
    static const char *const names[RESULTS] = {"mean", "deviation", "log_density", "least_level"};
    const ik_gp_validation *request = &work->request;
    const ik_operand anchor = {"X", x};
    const ik_tensor *wanted[RESULTS] = {request->mean, request->deviation, request->log_density,
                                        request->least_level};
    if (request->folds < 2)
        return IK_FAIL(IK_ERR_ARGUMENT, "folds is %" PRId64 ", but must be 2 or more",
                       request->folds);
    for (int i = 0; i < RESULTS; i++) {
        if (!wanted[i] && i <= DEVIATION)
            return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", names[i]);
        work->wanted[i] = wanted[i];
        IK_TRY(ik_gp_check_result(names[i], wanted[i], work->data.rows, work->outputs, &anchor));
    }
    if (!request->keys)
        return IK_OK;
    IK_TRY(ik_tensor_check("the order", request->keys, 1, IK_REAL_DTYPES));
    if (request->keys->shape[0] != work->data.rows)
        return IK_FAIL(IK_ERR_SHAPE, "the order is %s, but X is %s",
                       ik_shape_name(request->keys).text, ik_shape_name(x).text);
    ik_device home;
    return ik_operands_device((ik_operand[]){anchor, {"the order", request->keys}}, 2, &home);
}

/* A fold may lack a class, so every fit is told of all. Targets are checked here, where a message
 * can give their own rows. */
static ik_status read_targets(job *work) {
    ik_gp_options *options = &work->options;
    ik_gp_observation how;
    IK_TRY(ik_gp_parse_observation(options->likelihood, options->transform, &how));
    work->outputs = work->targets;
    if (how.family != IK_GP_BERNOULLI) {
        for (int64_t j = 0, width = ik_max(work->targets, 1); j < width; j++)
            IK_TRY(ik_gp_check_targets(&how, "y", work->data.y + j, work->data.rows, width));
        return IK_OK;
    }
    work->outputs = options->output_count;
    return options->output_names
               ? IK_OK
               : IK_FAIL(IK_ERR_ARGUMENT, "folds of a classifier need its output_names");
}

static ik_status prepare(job *work, const ik_gp_options *options, const ik_tensor *x,
                         const ik_tensor *y, const ik_tensor *noise_variance,
                         const ik_gp_validation *validation) {
    ik_pool *pool = &work->pool;
    ik_gp_validation *request = &work->request;
    if (!validation)
        return IK_FAIL(IK_ERR_ARGUMENT, "validation is NULL");
    IK_TRY(ik_read_sized("options", options, &work->options, sizeof work->options));
    IK_TRY(ik_read_sized("validation", validation, request, sizeof *request));
    work->stage.whole = &work->options;
    IK_TRY(ik_gp_read_outputs(pool, x, y, noise_variance, work->options.stream, &work->data,
                              &work->targets, &work->stage.home));
    IK_TRY(read_targets(work));
    IK_TRY(check_request(work, x));
    int64_t n = work->data.rows, values = n * ik_max(work->outputs, 1);
    work->part.dims = work->data.dims;
    IK_TRY(IK_NEW(pool, work->part.x, n * work->data.dims));
    IK_TRY(IK_NEW(pool, work->part.y, values));
    if (noise_variance)
        IK_TRY(IK_NEW(pool, work->part.known_noise, n));
    for (int which = 0; which < RESULTS; which++) {
        IK_TRY(IK_NEW(pool, work->results[which], values));
        IK_TRY(IK_NEW(pool, work->part_results[which], values));
        for (int64_t i = 0; i < values; i++)
            work->results[which][i] = NAN;
    }
    IK_TRY(IK_NEW(pool, work->part_unseen, n));
    IK_TRY(IK_NEW(pool, work->fold_of, n));
    for (int64_t i = 0; request->unseen && i < n; i++)
        request->unseen[i] = -1;
    work->stage.count =
        request->fold_limit > 0 ? ik_min(request->fold_limit, request->folds) : request->folds;
    request->converged = 1;
    request->variance_used = "exact";
    return request->ordered || request->keys ? deal_in_order(work) : deal_at_random(work);
}

/* ---- Running ---- */

typedef struct tensors {
    ik_tensor x, y, noise;
} tensors;

static ik_tensor columns_of(double *values, int64_t rows, int64_t columns) {
    return columns ? ik_matrix(values, IK_HOST, IK_FLOAT64, rows, columns)
                   : ik_vector(values, IK_HOST, IK_FLOAT64, rows);
}

/* Copies the fold's test rows, or else its training rows, in their own order. */
static tensors gather(job *work, bool test) {
    const ik_gp_data *data = &work->data;
    ik_gp_data *part = &work->part;
    bool ordered = work->request.ordered || work->request.keys;
    int64_t width = ik_max(work->targets, 1), tested = work->stage.index;
    part->rows = 0;
    for (int64_t i = 0; i < data->rows; i++) {
        int64_t fold = work->fold_of[i];
        if (test ? fold != tested : fold == tested || (ordered && fold > tested))
            continue;
        memcpy(part->x + part->rows * data->dims, data->x + i * data->dims,
               (size_t)data->dims * sizeof(double));
        if (data->known_noise)
            part->known_noise[part->rows] = data->known_noise[i];
        memcpy(part->y + part->rows++ * width, data->y + i * width, (size_t)width * sizeof(double));
    }
    return (tensors){ik_matrix(part->x, IK_HOST, IK_FLOAT64, part->rows, part->dims),
                     columns_of(part->y, part->rows, work->targets),
                     ik_vector(part->known_noise, IK_HOST, IK_FLOAT64, part->rows)};
}

static ik_status fit_fold(job *work, ik_gp_model **model) {
    ik_gp_options options = ik_gp_stage_options(&work->stage);
    tensors rows = gather(work, false);
    return ik_gp_fit(&options, &rows.x, &rows.y, rows.noise.data ? &rows.noise : NULL, model);
}

static ik_status test_fold(job *work, ik_gp_model *model) {
    ik_gp_validation *request = &work->request;
    tensors rows = gather(work, true);
    ik_tensor results[RESULTS];
    int64_t width = ik_max(work->outputs, 1);
    for (int which = 0; which < RESULTS; which++)
        results[which] = columns_of(work->part_results[which], work->part.rows, work->outputs);
    ik_gp_summary summary = {.size = sizeof summary};
    ik_gp_prediction prediction = {
        sizeof prediction,
        .include_noise = 1,
        .cancel = work->options.cancel,
        .mean = &results[MEAN],
        .deviation = &results[DEVIATION],
        .actual = &rows.y,
        .log_density = work->wanted[LOG_DENSITY] ? &results[LOG_DENSITY] : NULL,
        .least_level = work->wanted[LEAST_LEVEL] ? &results[LEAST_LEVEL] : NULL,
        .noise_variance = rows.noise.data ? &rows.noise : NULL,
        .unseen = work->part_unseen};
    IK_TRY(ik_gp_describe(model, &summary));
    IK_TRY(ik_gp_predict(model, &rows.x, &prediction));
    request->converged &= summary.converged && prediction.converged;
    if (strcmp(prediction.variance_used, "exact") != 0)
        request->variance_used = prediction.variance_used;
    for (int64_t i = 0, at = 0; i < work->data.rows; i++) {
        if (work->fold_of[i] != work->stage.index)
            continue;
        if (request->unseen)
            request->unseen[i] = work->part_unseen[at];
        for (int which = 0; which < RESULTS; which++)
            if (work->wanted[which])
                memcpy(work->results[which] + i * width, work->part_results[which] + at * width,
                       (size_t)width * sizeof(double));
        at++;
    }
    return IK_OK;
}

/* Ranks fail together in a fit. Each predicts alone, so they then compare notes. */
static ik_status run_folds(job *work, ik_group *group) {
    for (; work->stage.index < work->stage.count; work->stage.index++) {
        ik_gp_model *model = NULL;
        IK_TRY(fit_fold(work, &model));
        ik_status status = test_fold(work, model);
        ik_gp_free(model);
        IK_TRY(ik_group_finish(group, status));
    }
    for (int which = 0; which < RESULTS; which++)
        if (work->wanted[which])
            IK_TRY(ik_tensor_write(work->wanted[which], work->options.stream, IK_FLOAT64,
                                   work->results[which]));
    return IK_OK;
}

ik_status ik_gp_cross_validate(const ik_gp_options *options, const ik_tensor *x, const ik_tensor *y,
                               const ik_tensor *noise_variance, ik_gp_validation *validation) {
    job work = {0};
    ik_group storage, *group = NULL;
    IK_TRY(ik_gp_open_group(options, &storage, &group));
    ik_status status =
        ik_group_finish(group, prepare(&work, options, x, y, noise_variance, validation));
    if (status == IK_OK)
        status = run_folds(&work, group);
    IK_TRY(ik_pool_release(&work.pool, status));
    return ik_write_sized("validation", validation, &work.request, sizeof work.request);
}
