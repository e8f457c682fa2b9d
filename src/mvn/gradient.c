/* With z = L^-1 (value - loc) and pull = w L^-T z for an item of weight w, the gradients are
 *   value: -pull     loc: pull     L: lower(pull z^T) - w diag(1 / L_ii)     log weight: w
 * each summed over the axes that its argument lacks. z and pull exist for one chunk at a time.
 *
 * A long sum is cut into segments that are summed in the dtype; their totals are gathered over the
 * chunks and folded in float64.
 */
#include "mvn/gradient.h"

enum {
    /* Elements of workspace for a chunk, so that it stays in the last level of cache. */
    GPU_CHUNK = 1 << 23,
    CPU_CHUNK = 1 << 21,
    SEGMENT = 128,
};

/* How one gradient is summed. */
typedef struct reduction {
    const mvn_view *target; /* in the current chunk */
    int height, width;
    int axis; /* the axis that the sum kernel runs along */
    int64_t slots;
    bool spans_chunks;
    mvn_view partial; /* absent if the kernel writes straight to the target */
    int64_t partials; /* for each entry of the target, partial.row apart */
} reduction;

static bool is_summed(const mvn_batch *batch, const mvn_view *target) {
    return mvn_longest_axis(batch, MVN_CONSTANT_ALONG, target) != MVN_NO_AXIS;
}

static reduction plan_reduction(mvn_run *run, const mvn_gradient *whole, const mvn_batch *chunk,
                                const mvn_view *target, int height, int width) {
    reduction plan = {.target = target, .height = height, .width = width};
    if (!target->data)
        return plan;
    int cut = whole->chunk_axis;
    plan.spans_chunks = cut != MVN_NO_AXIS && target->stride[cut] == 0 &&
                        chunk->length[cut] < whole->batch.length[cut];
    plan.axis = mvn_longest_axis(chunk, MVN_CONSTANT_ALONG, target);
    int64_t rows = plan.axis == MVN_NO_AXIS ? 1 : chunk->length[plan.axis];
    /* Longer segments for large matrices, whose partial sums would outgrow the chunk. */
    plan.slots = ik_ceil_div(rows, ik_max(SEGMENT, 2 * height));

    mvn_batch kept = mvn_distinct(chunk, target);
    mvn_view partial = mvn_dense_view(NULL, &kept, height, width);
    partial.row = mvn_outers(&kept) * height * width;
    plan.partials = 1;
    for (int axis = 0; axis < chunk->axes; axis++)
        if (target->stride[axis] == 0) {
            partial.stride[axis] = plan.partials * partial.row;
            plan.partials *= axis == plan.axis ? plan.slots : chunk->length[axis];
        }
    if (plan.partials > 1 || plan.spans_chunks) {
        plan.partial = partial;
        plan.partial.data = mvn_scratch(run, plan.partials * partial.row, IK_FLOAT64);
    }
    return plan;
}

/* Where a chunk lies among the others. */
typedef struct position {
    bool first, last;
} position;

/* Sums the chunk's terms, which `sum` describes. */
static ik_status reduce(mvn_run *run, const reduction *plan, position at, mvn_sum sum) {
    if (!plan->target->data)
        return IK_OK;
    mvn_fold fold = {.batch = mvn_distinct(&sum.batch, plan->target),
                     .dtype = run->dtype,
                     .height = plan->height,
                     .width = plan->width,
                     .in = plan->partial,
                     .out = *plan->target};
    sum.dtype = run->dtype;
    sum.d = plan->width;
    sum.slots = plan->slots;
    sum.in_float64 = plan->partial.data != NULL;
    sum.out = sum.in_float64 ? plan->partial : *plan->target;
    sum.adds = plan->spans_chunks && !at.first;
    mvn_views views = MVN_VIEWS(&sum.left, &sum.right, &sum.weight, &sum.factor, &sum.out);
    mvn_take_rows(&sum.batch, views, plan->axis);
    mvn_merge_axes(&sum.batch, views);
    IK_TRY(MVN_LAUNCH(run, sum, &sum));
    if (!sum.in_float64 || (plan->spans_chunks && !at.last))
        return IK_OK;
    mvn_merge_axes(&fold.batch, MVN_VIEWS(&fold.in, &fold.out));
    fold.batch.rows = plan->partials;
    return MVN_LAUNCH(run, fold, &fold);
}

/* What every chunk uses. */
typedef struct chunk_plan {
    mvn_view z, shares;
    const mvn_view *pull; /* holds sign * pull */
    double sign;
    reduction value, loc, factor, log_weight;
} chunk_plan;

/* A mixture's item has as its weight its share of the row's density. */
static ik_status find_shares(mvn_run *run, const mvn_gradient *chunk, const mvn_view *shares) {
    mvn_shares job = {.batch = chunk->batch,
                      .dtype = run->dtype,
                      .components = chunk->batch.length[chunk->batch.axes - 1],
                      .upstream = chunk->upstream,
                      .log_weights = chunk->log_weights,
                      .table = shares->data};
    job.batch.axes--;
    return MVN_LAUNCH(run, shares, &job);
}

static ik_status run_chunk(mvn_run *run, const mvn_gradient *chunk, const chunk_plan *plan,
                           position at) {
    int d = run->d;
    const mvn_batch batch = chunk->batch;
    mvn_view z = plan->z, pull = *plan->pull, weight = chunk->upstream;
    mvn_solve whiten = {.batch = batch,
                        .d = d,
                        .value = chunk->value,
                        .loc = chunk->loc,
                        .factor = chunk->factor,
                        .solution = z,
                        .scale = 1};
    if (chunk->log_weights)
        whiten.density = weight = mvn_dense_view(plan->shares.data, &batch, 1, 1);
    IK_TRY(mvn_run_solve(run, whiten));
    if (chunk->log_weights)
        IK_TRY(find_shares(run, chunk, &weight));
    /* L^T read from its last entry is lower triangular, so the same kernel solves with it. */
    IK_TRY(mvn_run_solve(run, (mvn_solve){.batch = batch,
                                          .d = d,
                                          .value = mvn_reversed(z, d),
                                          .factor = mvn_reversed(mvn_transposed(chunk->factor), d),
                                          .solution = mvn_reversed(pull, d),
                                          .weight = weight,
                                          .scale = plan->sign}));

    mvn_sum terms = {.batch = batch, .left = pull, .scale = -plan->sign};
    if (plan->pull != &chunk->grad_value)
        IK_TRY(reduce(run, &plan->value, at, terms));
    terms.scale = plan->sign;
    if (plan->pull != &chunk->grad_loc)
        IK_TRY(reduce(run, &plan->loc, at, terms));
    terms.right = z;
    terms.weight = weight;
    terms.factor = chunk->factor;
    terms.lower = true;
    IK_TRY(reduce(run, &plan->factor, at, terms));
    return reduce(run, &plan->log_weight, at,
                  (mvn_sum){.batch = batch, .left = weight, .scale = 1});
}

static int64_t chunk_length(const mvn_run *run, const mvn_gradient *job) {
    int64_t length = job->batch.length[job->chunk_axis];
    int64_t slice = mvn_outers(&job->batch) / length * (2 * run->d + 1);
    /* Each chunk packs the factors again, which only pays with about d rows for each. */
    int64_t least = job->factor.stride[job->chunk_axis] == 0 ? run->d : 1;
    return ik_min(length, ik_max(least, (run->on_gpu ? GPU_CHUNK : CPU_CHUNK) / slice));
}

/* A vector for each item of a chunk. A GPU's neighbouring threads take the items in their own
 * order, whereas a CPU's lanes take neighbouring rows of one factor. */
static mvn_view chunk_vectors(mvn_run *run, const mvn_gradient *chunk) {
    mvn_view view = mvn_scratch_view(run, &chunk->batch, 1, run->d);
    int rows = mvn_longest_axis(&chunk->batch, MVN_CONSTANT_ALONG, &chunk->factor);
    if (run->on_gpu || rows == MVN_NO_AXIS)
        return view;
    view.stride[rows] = run->d;
    for (int axis = rows + 1; axis < chunk->batch.axes; axis++)
        view.stride[axis] *= chunk->batch.length[rows];
    return view;
}

ik_status mvn_run_gradient(mvn_run *run, const mvn_gradient *job) {
    int d = run->d, axis = job->chunk_axis == MVN_NO_AXIS ? 0 : job->chunk_axis;
    int64_t length = job->batch.length[axis];
    int64_t step = job->chunk_axis == MVN_NO_AXIS ? length : chunk_length(run, job);
    mvn_gradient chunk = *job;
    chunk.batch.length[axis] = step;

    chunk_plan plan = {
        .z = chunk_vectors(run, &chunk),
        .sign = 1,
        .value = plan_reduction(run, job, &chunk.batch, &chunk.grad_value, 1, d),
        .loc = plan_reduction(run, job, &chunk.batch, &chunk.grad_loc, 1, d),
        .factor = plan_reduction(run, job, &chunk.batch, &chunk.grad_factor, d, d),
        .log_weight = plan_reduction(run, job, &chunk.batch, &chunk.grad_log_weight, 1, 1),
    };
    if (job->log_weights)
        plan.shares = mvn_scratch_view(run, &chunk.batch, 1, 1);
    /* A gradient that needs no sum is the pull itself. Only the factor's needs z afterwards. */
    mvn_view own_pull = plan.z;
    plan.pull = &own_pull;
    if (job->grad_value.data && !is_summed(&job->batch, &job->grad_value)) {
        plan.pull = &chunk.grad_value;
        plan.sign = -1;
    } else if (job->grad_loc.data && !is_summed(&job->batch, &job->grad_loc)) {
        plan.pull = &chunk.grad_loc;
    } else if (job->grad_factor.data) {
        own_pull = chunk_vectors(run, &chunk);
    }

    mvn_views views = MVN_GRADIENT_VIEWS(&chunk);
    for (int64_t done = 0; done < length; done += step) {
        chunk.batch.length[axis] = ik_min(step, length - done);
        IK_TRY(run_chunk(run, &chunk, &plan, (position){done == 0, done + step >= length}));
        for (int v = 0; v < views.count; v++)
            views.all[v]->start += step * views.all[v]->stride[axis];
    }
    return IK_OK;
}

ik_status mvn_zero_gradients(mvn_run *run, const ik_operand *gradients, int count) {
    for (int input = 0; input < count; input++) {
        const ik_tensor *gradient = gradients[input].tensor;
        if (!gradient)
            continue;
        mvn_map job = {
            .batch = mvn_batch_of(gradient, 0), .height = 1, .width = 1, .kind = MVN_ZERO};
        job.out = mvn_view_of(gradient, 0, &job.batch);
        IK_TRY(mvn_run_map(run, job));
    }
    return IK_OK;
}
