/* Choosing points to measure. Each is the best of several climbs, which start from the best of many
 * random points: some anywhere, and some near the best rows, where the improvement's peaks are too
 * narrow to be hit by chance. */
#include "gp/model/experiment/ascend.h"
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <isokern/random.h>

#include <math.h>
#include <string.h>

enum {
    FAR_POINTS = 1024,
    NEAR_POINTS = 256,
    CG_DIVISOR = 8, /* there each point costs a solve */
    FAR_STARTS = 5,
    GOOD_ROWS = 4,
    MOST_DRAWS = 8 /* of points, where none of a draw is new */
};

static const uint64_t first_point_stream = 0x6777000000000000;

/* How far the near points stray, in ranges. */
static const double widest_stray = 0.3, narrowest_stray = 0.003;

typedef struct job {
    ik_pool pool;
    ik_gp_model *model;
    ik_gp_suggestion request;
    ik_gp_region region;
    ik_gp_improvement improvement;
    int64_t good_rows[GOOD_ROWS];
    int64_t far, near;
    uint64_t draws;
    double *points, *values, *starts;
} job;

static void find_good_rows(job *work) {
    const ik_gp_improvement *p = &work->improvement;
    for (int place = 0; place < GOOD_ROWS; place++) {
        double above = place ? ik_gp_row_value(p, work->good_rows[place - 1]) : -INFINITY;
        double least = INFINITY;
        work->good_rows[place] = place ? work->good_rows[0] : 0;
        for (int64_t row = 0; row < p->rows; row++)
            if (ik_gp_row_value(p, row) > above && ik_gp_row_value(p, row) < least)
                least = ik_gp_row_value(p, work->good_rows[place] = row);
    }
}

static ik_status draw_points(job *work) {
    const ik_gp_region *region = &work->region;
    int64_t dims = region->dims;
    ik_tensor draws = ik_vector(work->points, IK_HOST, IK_FLOAT64, (work->far + work->near) * dims);
    ik_random_key key = {.seed = work->request.seed, .stream = first_point_stream + work->draws++};
    IK_TRY(ik_random_uniform(NULL, &key, 0, &draws));
    for (int64_t i = 0; i < work->far; i++)
        ik_gp_place_uniformly(region, work->points + i * dims);
    for (int64_t i = 0; i < work->near; i++) {
        double *point = work->points + (work->far + i) * dims;
        const double *row = work->improvement.x + work->good_rows[i % GOOD_ROWS] * dims;
        double stray =
            widest_stray * pow(narrowest_stray / widest_stray, (double)i / (double)work->near);
        for (int64_t k = 0; k < dims; k++)
            point[k] = row[k] + stray * (2 * point[k] - 1) *
                                    (region->inputs[k].upper - region->inputs[k].lower);
        ik_gp_snap(region, point);
    }
    return ik_gp_log_improvement(&work->improvement, work->points, work->far + work->near,
                                 work->values, NULL);
}

static int64_t highest(const double *values, int64_t first, int64_t end) {
    int64_t best = first;
    for (int64_t i = first; i < end; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

/* Leaves minus infinity in *value if no point of the draw is new. */
static ik_status search(job *work, double *chosen, double *value) {
    int64_t dims = work->region.dims, all = work->far + work->near;
    size_t bytes = (size_t)dims * sizeof(double);
    double values[IK_GP_STARTS];
    IK_TRY(draw_points(work));
    int64_t best = highest(work->values, 0, all);
    memcpy(chosen, work->points + best * dims, bytes);
    *value = work->values[best];
    for (int start = 0; start < IK_GP_STARTS; start++) {
        int64_t i = start < FAR_STARTS ? highest(work->values, 0, work->far)
                                       : highest(work->values, work->far, all);
        memcpy(work->starts + start * dims, work->points + i * dims, bytes);
        values[start] = work->values[i];
        work->values[i] = -INFINITY;
    }
    IK_TRY(ik_gp_ascend(&work->improvement, work->starts, values));
    best = highest(values, 0, IK_GP_STARTS);
    if (values[best] > *value) {
        memcpy(chosen, work->starts + best * dims, bytes);
        *value = values[best];
    }
    return IK_OK;
}

static ik_status check_points(const char *name, const ik_tensor *points, int64_t dims) {
    IK_TRY(ik_tensor_check(name, points, 2, IK_REAL_DTYPES));
    if (points->shape[1] != dims || points->shape[0] > IK_GP_MAX_SUGGESTIONS)
        return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but needs %" PRId64 " columns and at most %d rows",
                       name, ik_shape_name(points).text, dims, IK_GP_MAX_SUGGESTIONS);
    ik_device home;
    IK_TRY(ik_operands_device(&(ik_operand){name, points}, 1, &home));
    return ik_is_gpu(home) ? IK_FAIL(IK_ERR_DEVICE, "%s must be on the host", name) : IK_OK;
}

static ik_status assume_pending(job *work, const ik_tensor *pending) {
    int64_t count = pending->shape[0], dims = pending->shape[1];
    double *points;
    IK_TRY(ik_tensor_read(&work->pool, pending, NULL, IK_FLOAT64, &points));
    IK_TRY(ik_check_finite("pending", points, IK_FLOAT64, count, dims, IK_GP_LARGEST_VALUE));
    for (int64_t i = 0; i < count * dims; i++)
        points[i] = ik_gp_scaled_input(work->model, i % dims, points[i]);
    return ik_gp_assume_measured(&work->improvement, points, count);
}

static ik_status suggest(job *work, const ik_tensor *out) {
    ik_gp_model *model = work->model;
    const ik_tensor *pending = work->request.pending;
    int64_t dims = model->data.dims;
    double *chosen;
    IK_TRY(check_points("points", out, dims));
    IK_TRY(ik_tensor_check_output("points", out, 2, IK_REAL_DTYPES));
    if (pending)
        IK_TRY(check_points("pending", pending, dims));
    int64_t count = out->shape[0], waiting = pending ? pending->shape[0] : 0;
    IK_TRY(ik_gp_region_open(&work->pool, model, &work->request, &work->region));
    IK_TRY(ik_gp_improvement_open(&work->pool, &work->region, model, work->request.maximize,
                                  waiting + ik_max(count - 1, 0), &work->improvement));
    find_good_rows(work);
    int divisor = work->improvement.system->solver == &ik_gp_iterative ? CG_DIVISOR : 1;
    work->far = FAR_POINTS / divisor;
    work->near = NEAR_POINTS / divisor;
    IK_TRY(IK_NEW(&work->pool, work->points, (work->far + work->near) * dims));
    IK_TRY(IK_NEW(&work->pool, work->values, work->far + work->near));
    IK_TRY(IK_NEW(&work->pool, work->starts, IK_GP_STARTS * dims));
    IK_TRY(IK_NEW(&work->pool, chosen, count * dims));
    if (waiting)
        IK_TRY(assume_pending(work, pending));
    for (int64_t i = 0; i < count; i++) {
        double value = -INFINITY;
        for (int draw = 0; draw < MOST_DRAWS && isinf(value); draw++)
            IK_TRY(search(work, chosen + i * dims, &value));
        if (isinf(value))
            return IK_FAIL(IK_ERR_ARGUMENT,
                           "the ranges hold too few distinct points: %" PRId64 " of %" PRId64
                           " were found",
                           i, count);
        if (i + 1 < count)
            IK_TRY(ik_gp_assume_measured(&work->improvement, chosen + i * dims, 1));
        ik_gp_unscale_point(&work->region, chosen + i * dims);
    }
    return ik_tensor_write(out, NULL, IK_FLOAT64, chosen);
}

ik_status ik_gp_suggest(ik_gp_model *model, const ik_gp_suggestion *suggestion,
                        const ik_tensor *points) {
    if (!model)
        return IK_FAIL(IK_ERR_ARGUMENT, "model is NULL");
    if (model->outputs.count)
        return IK_FAIL(IK_ERR_ARGUMENT, "a suggestion improves one target, and this model has %s",
                       model->outputs.kind == IK_GP_CLASSES ? "classes" : "several");
    job work = {.model = model};
    IK_TRY(ik_read_sized("suggestion", suggestion, &work.request, sizeof work.request));
    pthread_mutex_lock(&model->lock);
    ik_gp_device_set_begin(&model->device_set, work.request.cancel);
    ik_status status = ik_gp_system_close(&work.improvement.grown, suggest(&work, points));
    pthread_mutex_unlock(&model->lock);
    return ik_pool_release(&work.pool, status);
}
