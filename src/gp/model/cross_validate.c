/* Predicting each fold of the rows from a fit of its own. */
#include "gp/fit/problem.h"
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <isokern/random.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const uint64_t fold_stream = 0x6774000000000000;

typedef struct job {
    ik_pool pool;
    ik_gp_options options;
    ik_gp_validation request;
    ik_device home;
    ik_gp_data data;
    int64_t folds_to_run, fold;
    int64_t *fold_of; /* per row; -1 for the earliest rows of an ordered split */
    double *mean, *deviation;

    /* One fold's training rows, and then its test rows with their results. */
    ik_gp_data part;
    double *part_mean, *part_deviation;
    int64_t *part_unseen;
} job;

/* ---- Folds ---- */

static ik_status deal_at_random(job *work, int64_t *order) {
    int64_t n = work->data.rows, folds = work->request.folds;
    if (folds > n)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "%" PRId64 " folds need as many rows, and there are %" PRId64, folds, n);
    ik_tensor shuffled = ik_vector(order, IK_HOST, IK_INT64, n);
    ik_random_key key = {.seed = work->options.seed, .stream = fold_stream};
    IK_TRY(ik_random_permutation(NULL, &key, n, 0, 1, &shuffled));
    for (int64_t i = 0; i < n; i++)
        work->fold_of[order[i]] = i % folds;
    return IK_OK;
}

static int by_key(const void *a, const void *b, void *keys) {
    double left = ((double *)keys)[*(const int64_t *)a],
           right = ((double *)keys)[*(const int64_t *)b];
    return (left > right) - (left < right);
}

/* The last blocks of n / (folds + 1) rows are the folds. Each starts at the nearest change of key
 * that leaves a key for every other block. */
static ik_status deal_in_order(job *work, int64_t *order) {
    const ik_gp_validation *request = &work->request;
    int64_t n = work->data.rows, folds = request->folds, *starts, distinct = 0;
    double *keys = NULL;
    for (int64_t i = 0; i < n; i++) {
        order[i] = i;
        work->fold_of[i] = -1;
    }
    if (request->keys) {
        IK_TRY(ik_tensor_read(&work->pool, request->keys, work->options.stream, IK_FLOAT64, &keys));
        IK_TRY(ik_check_finite("the order", keys, IK_FLOAT64, n, 1, IK_GP_LARGEST_VALUE));
        qsort_r(order, (size_t)n, sizeof *order, by_key, keys);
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

static ik_status check_request(const job *work, const ik_tensor *x) {
    const ik_gp_validation *request = &work->request;
    const ik_operand operands[] = {{"X", x},
                                   {"mean", request->mean},
                                   {"deviation", request->deviation},
                                   {"the order", request->keys}};
    if (request->folds < 2)
        return IK_FAIL(IK_ERR_ARGUMENT, "folds is %" PRId64 ", but must be 2 or more",
                       request->folds);
    for (int i = 1; i < (request->keys ? 4 : 3); i++) {
        const ik_tensor *column = operands[i].tensor;
        IK_TRY((i < 3 ? ik_tensor_check_output : ik_tensor_check)(operands[i].name, column, 1,
                                                                  IK_REAL_DTYPES));
        if (column->shape[0] != work->data.rows)
            return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but X is %s", operands[i].name,
                           ik_shape_name(column).text, ik_shape_name(x).text);
    }
    ik_device home;
    return ik_operands_device(operands, 4, &home);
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
    IK_TRY(ik_gp_read_data(pool, x, y, noise_variance, work->options.stream, &work->data,
                           &work->home));
    IK_TRY(check_request(work, x));
    int64_t n = work->data.rows, *order;
    work->part.dims = work->data.dims;
    IK_TRY(IK_NEW(pool, work->part.x, n * work->data.dims));
    double **columns[] = {&work->mean,      &work->deviation,      &work->part.y,
                          &work->part_mean, &work->part_deviation, &work->part.known_noise};
    for (int i = 0; i < (noise_variance ? 6 : 5); i++)
        IK_TRY(IK_NEW(pool, *columns[i], n));
    IK_TRY(IK_NEW(pool, work->part_unseen, n));
    IK_TRY(IK_NEW(pool, work->fold_of, n));
    IK_TRY(IK_NEW(pool, order, n));
    for (int64_t i = 0; i < n; i++) {
        work->mean[i] = work->deviation[i] = NAN;
        if (request->unseen)
            request->unseen[i] = -1;
    }
    work->folds_to_run =
        request->fold_limit > 0 ? ik_min(request->fold_limit, request->folds) : request->folds;
    request->converged = 1;
    request->variance_used = "exact";
    return request->ordered || request->keys ? deal_in_order(work, order)
                                             : deal_at_random(work, order);
}

/* ---- Running ---- */

typedef struct tensors {
    ik_tensor x, y, noise;
} tensors;

/* Copies the fold's test rows, or else its training rows, in their own order. */
static tensors gather(job *work, bool test) {
    const ik_gp_data *data = &work->data;
    ik_gp_data *part = &work->part;
    bool ordered = work->request.ordered || work->request.keys;
    part->rows = 0;
    for (int64_t i = 0; i < data->rows; i++) {
        int64_t fold = work->fold_of[i];
        if (test ? fold != work->fold : fold == work->fold || (ordered && fold > work->fold))
            continue;
        memcpy(part->x + part->rows * data->dims, data->x + i * data->dims,
               (size_t)data->dims * sizeof(double));
        if (data->known_noise)
            part->known_noise[part->rows] = data->known_noise[i];
        part->y[part->rows++] = data->y[i];
    }
    return (tensors){ik_matrix(part->x, IK_HOST, IK_FLOAT64, part->rows, part->dims),
                     ik_vector(part->y, IK_HOST, IK_FLOAT64, part->rows),
                     ik_vector(part->known_noise, IK_HOST, IK_FLOAT64, part->rows)};
}

static void report_progress(void *user, const ik_gp_progress *progress) {
    const job *work = user;
    ik_gp_progress overall = *progress;
    overall.fraction = ((double)work->fold + progress->fraction) / (double)work->folds_to_run;
    overall.seconds_left *=
        (1 - overall.fraction) * (double)work->folds_to_run / fmax(1 - progress->fraction, 1e-3);
    overall.warning = work->fold ? NULL : progress->warning;
    work->options.progress(work->options.user, &overall);
}

static ik_status fit_fold(job *work, ik_gp_model **model) {
    ik_gp_options options = work->options;
    options.size = sizeof options;
    options.checkpoint = NULL;
    options.resume = 0;
    options.progress = options.progress ? report_progress : NULL;
    options.user = work;
    if (!options.device_count && ik_is_gpu(work->home)) {
        options.devices = &work->home;
        options.device_count = 1;
    }
    tensors rows = gather(work, false);
    return ik_gp_fit(&options, &rows.x, &rows.y, rows.noise.data ? &rows.noise : NULL, model);
}

static ik_status test_fold(job *work, ik_gp_model *model) {
    ik_gp_validation *request = &work->request;
    tensors rows = gather(work, true);
    ik_tensor mean = ik_vector(work->part_mean, IK_HOST, IK_FLOAT64, work->part.rows);
    ik_tensor deviation = ik_vector(work->part_deviation, IK_HOST, IK_FLOAT64, work->part.rows);
    ik_gp_summary summary = {.size = sizeof summary};
    ik_gp_prediction prediction = {sizeof prediction,
                                   .include_noise = 1,
                                   .cancel = work->options.cancel,
                                   .mean = &mean,
                                   .deviation = &deviation,
                                   .noise_variance = rows.noise.data ? &rows.noise : NULL,
                                   .unseen = work->part_unseen};
    IK_TRY(ik_gp_describe(model, &summary));
    IK_TRY(ik_gp_predict(model, &rows.x, &prediction));
    request->converged &= summary.converged && prediction.converged;
    if (strcmp(prediction.variance_used, "exact") != 0)
        request->variance_used = prediction.variance_used;
    for (int64_t i = 0, at = 0; i < work->data.rows; i++) {
        if (work->fold_of[i] != work->fold)
            continue;
        if (request->unseen)
            request->unseen[i] = work->part_unseen[at];
        work->mean[i] = work->part_mean[at];
        work->deviation[i] = work->part_deviation[at++];
    }
    return IK_OK;
}

/* Ranks fail together in a fit. Each predicts alone, so they then compare notes. */
static ik_status run_folds(job *work, ik_group *group) {
    for (work->fold = 0; work->fold < work->folds_to_run; work->fold++) {
        ik_gp_model *model = NULL;
        IK_TRY(fit_fold(work, &model));
        ik_status status = test_fold(work, model);
        ik_gp_free(model);
        IK_TRY(ik_group_finish(group, status));
    }
    IK_TRY(ik_tensor_write(work->request.mean, work->options.stream, IK_FLOAT64, work->mean));
    return ik_tensor_write(work->request.deviation, work->options.stream, IK_FLOAT64,
                           work->deviation);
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
