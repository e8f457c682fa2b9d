/* Rows with a category that the training rows lack. Such a row is predicted with each known
 * category in its place. Its mean is the average of those means, and its variance is the largest of
 * those variances plus the variance of the means. */
#include "gp/model/predict/query.h"
#include "runtime/transfer.h"
#include "table/schema/schema.h"

#include <isokern/random.h>

#include <math.h>
#include <string.h>

enum {
    /* Past this many, a row with several unseen columns gets a sample of their combinations. */
    MOST_COMBINATIONS = 64,
    /* Points predicted at once. It holds any one row's, since no column has more categories. */
    BATCH_POINTS = IK_SCHEMA_MAX_INPUTS
};

static const uint64_t first_combination_stream = 0x6773000000000000;

/* How many known categories can stand in for the point's. 0 unless that one is unseen. */
static int64_t count_stand_ins(const ik_gp_model *model, const ik_column *column,
                               const double *point) {
    int64_t known = 0, first = column->first_input;
    if (!column->categories || !model->input_used[first])
        return 0;
    for (int64_t k = first; k < first + column->input_count; k++) {
        if (model->category_seen[k] && point[k] != ik_gp_scaled_input(model, k, 0))
            return 0;
        known += model->category_seen[k];
    }
    return known;
}

int64_t ik_gp_unseen_column(const ik_gp_model *model, const double *point) {
    for (int64_t i = 0; i < model->schema->count; i++)
        if (count_stand_ins(model, &model->schema->entries[i].column, point))
            return i;
    return -1;
}

typedef struct combinations {
    int64_t count; /* 1 for a row whose categories are all known */
    bool sampled;
} combinations;

static combinations count_combinations(const ik_gp_model *model, const double *point) {
    int64_t all = 1, widest = 1;
    for (int64_t i = 0; i < model->schema->count; i++) {
        int64_t known = ik_max(count_stand_ins(model, &model->schema->entries[i].column, point), 1);
        all = ik_min(all * known, BATCH_POINTS + 1);
        widest = ik_max(widest, known);
    }
    int64_t sample = ik_round_up(MOST_COMBINATIONS, widest);
    return (combinations){ik_min(all, sample), all > sample};
}

static void set_category(const ik_gp_model *model, const ik_column *column, int64_t place,
                         double *point) {
    for (int64_t k = column->first_input; k < column->first_input + column->input_count; k++)
        point[k] = ik_gp_scaled_input(model, k, model->category_seen[k] && place-- == 0);
}

/* A sample is a fixed Latin hypercube, so each column's categories occur equally often, within one.
 */
static ik_status combine(const ik_gp_model *model, const double *point, combinations plan,
                         double *points) {
    int64_t dims = model->data.dims, stride = 1, order[BATCH_POINTS] = {0};
    for (int64_t t = 0; t < plan.count; t++)
        memcpy(points + t * dims, point, (size_t)dims * sizeof *point);
    for (int64_t i = 0; i < model->schema->count; i++) {
        const ik_column *column = &model->schema->entries[i].column;
        int64_t known = count_stand_ins(model, column, point);
        if (!known)
            continue;
        ik_tensor shuffled = ik_vector(order, IK_HOST, IK_INT64, plan.count);
        ik_random_key key = {.stream = first_combination_stream + (uint64_t)i};
        if (plan.sampled)
            IK_TRY(ik_random_permutation(NULL, &key, plan.count, 0, 1, &shuffled));
        for (int64_t t = 0; t < plan.count; t++)
            set_category(model, column, (plan.sampled ? order[t] : t / stride) % known,
                         points + t * dims);
        stride *= plan.sampled ? 1 : known;
    }
    return IK_OK;
}

/* Host arrays, in the target's units. Those not needed are NULL. */
typedef struct results {
    double *mean, *deviation, *mean_gradient, *deviation_gradient;
} results;

static ik_status allocate_results(ik_gp_query *query, int64_t count, results *out) {
    const ik_gp_prediction *request = query->request;
    *out = (results){0};
    IK_TRY(IK_NEW(&query->pool, out->mean, count));
    if (request->deviation || request->deviation_gradient)
        IK_TRY(IK_NEW(&query->pool, out->deviation, count));
    if (request->mean_gradient || request->deviation_gradient)
        IK_TRY(IK_NEW(&query->pool, out->mean_gradient, count * query->width));
    if (request->deviation_gradient)
        IK_TRY(IK_NEW(&query->pool, out->deviation_gradient, count * query->width));
    return IK_OK;
}

static ik_status answer_batch(const ik_gp_query *batch, const results *out) {
    int64_t m = batch->count;
    ik_tensor mean = ik_vector(out->mean, IK_HOST, IK_FLOAT64, m);
    ik_tensor deviation = ik_vector(out->deviation, IK_HOST, IK_FLOAT64, m);
    ik_tensor by_mean = ik_matrix(out->mean_gradient, IK_HOST, IK_FLOAT64, m, batch->width);
    ik_tensor by_deviation =
        ik_matrix(out->deviation_gradient, IK_HOST, IK_FLOAT64, m, batch->width);
    ik_gp_prediction request = {.mean = &mean,
                                .deviation = out->deviation ? &deviation : NULL,
                                .mean_gradient = out->mean_gradient ? &by_mean : NULL,
                                .deviation_gradient = by_deviation.data ? &by_deviation : NULL,
                                .converged = 1};
    ik_gp_query inner = *batch;
    inner.request = &request;
    inner.pool = (ik_pool){0};
    ik_status status = ik_gp_answer(&inner);
    batch->request->converged &= request.converged;
    return ik_pool_release(&inner.pool, status);
}

/* From `count` results that start at `first`, to those of `row`. */
static void average(const results *parts, int64_t first, int64_t count, int64_t width,
                    const results *whole, int64_t row) {
    double mean = 0, spread = 0;
    int64_t widest = first, end = first + count;
    for (int64_t t = first; t < end; t++)
        mean += parts->mean[t] / (double)count;
    for (int64_t t = first; parts->deviation && t < end; t++) {
        spread += (parts->mean[t] - mean) * (parts->mean[t] - mean) / (double)count;
        widest = parts->deviation[t] > parts->deviation[widest] ? t : widest;
    }
    double deviation = parts->deviation ? hypot(parts->deviation[widest], sqrt(spread)) : 0;
    whole->mean[row] = mean;
    if (whole->deviation)
        whole->deviation[row] = deviation;
    for (int64_t k = 0; parts->mean_gradient && whole->mean_gradient && k < width; k++) {
        double slope = 0, half_spread_slope = 0;
        for (int64_t t = first; t < end; t++) {
            double share = parts->mean_gradient[t * width + k] / (double)count;
            slope += share;
            half_spread_slope += (parts->mean[t] - mean) * share;
        }
        whole->mean_gradient[row * width + k] = slope;
        if (whole->deviation_gradient && parts->deviation_gradient)
            whole->deviation_gradient[row * width + k] =
                deviation > 0 ? parts->deviation[widest] / deviation *
                                        parts->deviation_gradient[widest * width + k] +
                                    half_spread_slope / deviation
                              : 0;
    }
}

static ik_status write_results(const ik_gp_prediction *request, const results *whole) {
    const ik_tensor *tensors[] = {request->mean, request->deviation, request->mean_gradient,
                                  request->deviation_gradient};
    const double *values[] = {whole->mean, whole->deviation, whole->mean_gradient,
                              whole->deviation_gradient};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        if (tensors[i])
            IK_TRY(ik_tensor_write(tensors[i], request->stream, IK_FLOAT64, values[i]));
    return IK_OK;
}

ik_status ik_gp_answer_unseen(ik_gp_query *query) {
    const ik_gp_model *model = query->model;
    int64_t dims = model->data.dims, total = 0;
    combinations *plans;
    IK_TRY(IK_NEW(&query->pool, plans, query->count));
    for (int64_t row = 0; row < query->count; row++) {
        plans[row] = count_combinations(model, query->points + row * dims);
        total += plans[row].count;
    }
    int64_t room = ik_min(total, BATCH_POINTS);
    ik_gp_query batch = *query;
    results parts, whole;
    IK_TRY(IK_NEW(&query->pool, batch.points, room * dims));
    IK_TRY(IK_NEW(&query->pool, batch.noise, room));
    IK_TRY(allocate_results(query, room, &parts));
    IK_TRY(allocate_results(query, query->count, &whole));
    for (int64_t row = 0, end = 0; row < query->count;) {
        for (batch.count = 0; end < query->count && batch.count + plans[end].count <= room; end++) {
            IK_TRY(combine(model, query->points + end * dims, plans[end],
                           batch.points + batch.count * dims));
            for (int64_t t = 0; t < plans[end].count; t++)
                batch.noise[batch.count++] = query->noise[end];
        }
        IK_TRY(answer_batch(&batch, &parts));
        for (int64_t first = 0; row < end; first += plans[row++].count)
            average(&parts, first, plans[row].count, query->width, &whole, row);
    }
    return write_results(query->request, &whole);
}
