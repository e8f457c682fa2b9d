#include "mvn/reduction.h"

/* Lays out the partial sums of a plan that has its axis and slots, but takes no memory. */
static void lay_out(const mvn_gradient *whole, const mvn_batch *chunk, mvn_reduction *plan) {
    const mvn_view *target = plan->target;
    int cut = whole->chunk_axis;
    plan->spans_chunks = cut != MVN_NO_AXIS && target->stride[cut] == 0 &&
                         chunk->length[cut] < whole->batch.length[cut];
    mvn_batch kept = mvn_distinct(chunk, target);
    plan->partial = mvn_dense_view(NULL, &kept, plan->height, plan->width);
    plan->partial.row = mvn_outers(&kept) * plan->height * plan->width;
    plan->partials = 1;
    for (int axis = 0; axis < chunk->axes; axis++)
        if (target->stride[axis] == 0) {
            plan->partial.stride[axis] = plan->partials * plan->partial.row;
            plan->partials *= axis == plan->axis ? plan->slots : chunk->length[axis];
        }
}

static void take_memory(mvn_run *run, mvn_reduction *plan) {
    plan->partial.item.data = mvn_scratch(run, plan->partials * plan->partial.row, IK_FLOAT64);
}

static ik_status fold(mvn_run *run, mvn_fold job, int64_t partials) {
    job.dtype = run->dtype;
    job.batch = mvn_distinct(&job.batch, &job.out);
    mvn_merge_axes(&job.batch, MVN_VIEWS(&job.in, &job.out));
    job.batch.rows = partials;
    return MVN_LAUNCH(run, fold, &job);
}

/* ---- Terms in memory ---- */

mvn_reduction mvn_plan_reduction(mvn_run *run, const mvn_gradient *whole, const mvn_batch *chunk,
                                 const mvn_view *target, int height, int width) {
    mvn_reduction plan = {.target = target, .height = height, .width = width};
    if (!target->item.data)
        return plan;
    plan.axis = mvn_longest_axis(chunk, MVN_CONSTANT_ALONG, target);
    int64_t rows = plan.axis == MVN_NO_AXIS ? 1 : chunk->length[plan.axis];
    /* Longer segments for large matrices, whose partial sums would outgrow the chunk. */
    plan.slots = ik_ceil_div(rows, ik_max(MVN_SEGMENT, 2 * height));
    lay_out(whole, chunk, &plan);
    if (plan.partials > 1 || plan.spans_chunks)
        take_memory(run, &plan);
    return plan;
}

ik_status mvn_reduce(mvn_run *run, const mvn_reduction *plan, mvn_position at, mvn_sum sum) {
    if (!plan->target || !plan->target->item.data)
        return IK_OK;
    mvn_fold finish = {.batch = sum.batch,
                       .height = plan->height,
                       .width = plan->width,
                       .in = plan->partial,
                       .out = *plan->target,
                       .lower = sum.lower};
    sum.dtype = run->dtype;
    sum.d = plan->width;
    sum.slots = plan->slots;
    sum.in_float64 = plan->partial.item.data != NULL;
    sum.out = sum.in_float64 ? plan->partial : *plan->target;
    sum.adds = plan->spans_chunks && !at.first;
    mvn_views views = MVN_VIEWS(&sum.left, &sum.right, &sum.weight, &sum.factor, &sum.out);
    mvn_take_rows(&sum.batch, views, plan->axis);
    mvn_merge_axes(&sum.batch, views);
    IK_TRY(MVN_LAUNCH(run, sum, &sum));
    if (!sum.in_float64 || (plan->spans_chunks && !at.last))
        return IK_OK;
    return fold(run, finish, plan->partials);
}

/* ---- Moments ---- */

/* Limits on the partial sums of moments: their total entries, and their count, in waves of blocks
 * on a large GPU. These are constants, so the order of summation is the same on any machine.
 */
enum { MOST_MOMENT_ENTRIES = 1 << 22, WAVE = 264, MOST_WAVES = 3 };
enum { GPU_LEAST_SHARE = 384, CPU_LEAST_SHARE = 2048 };

static int64_t most_moments(int d) {
    return MOST_MOMENT_ENTRIES / ((d + 2) * d);
}

/* Whether `view` is constant along every axis that `other` is. */
static bool is_as_constant(const mvn_batch *batch, const mvn_view *view, const mvn_view *other) {
    for (int axis = 0; axis < batch->axes; axis++)
        if (other->stride[axis] == 0 && view->stride[axis] != 0)
            return false;
    return true;
}

mvn_moments mvn_choose_moments(const mvn_run *run, const mvn_gradient *whole, int axis) {
    const mvn_batch *batch = &whole->batch;
    const mvn_view *loc = &whole->grad_loc, *factor = &whole->grad_factor, fixed = {0};
    mvn_moments plan = {.sums.axis = axis};
    if (mvn_outers(batch) / batch->length[axis] > most_moments(run->d))
        return plan;
    plan.of_factor = factor->item.data && factor->stride[axis] == 0;
    plan.of_loc =
        loc->item.data && loc->stride[axis] == 0 && is_as_constant(batch, &whole->factor, loc);
    if (plan.of_loc && plan.of_factor) {
        /* One layout must serve both: a matrix for each mean, or one for them all. */
        bool are_paired = is_as_constant(batch, loc, factor) && is_as_constant(batch, factor, loc);
        bool is_tied = is_as_constant(batch, factor, &fixed) &&
                       (whole->chunk_axis == MVN_NO_AXIS || loc->stride[whole->chunk_axis] == 0);
        plan.of_loc = are_paired || is_tied;
    }
    plan.of_log_weight = whole->grad_log_weight.item.data && (plan.of_loc || plan.of_factor);
    return plan;
}

void mvn_plan_moments(mvn_run *run, const mvn_gradient *whole, const mvn_gradient *chunk,
                      mvn_moments *plan) {
    if (!plan->of_loc && !plan->of_factor)
        return;
    mvn_reduction *sums = &plan->sums;
    sums->target = plan->of_loc ? &chunk->grad_loc : &chunk->grad_factor;
    sums->height = run->d + 2;
    sums->width = run->d;
    int64_t rows = chunk->batch.length[sums->axis], outers = mvn_outers(&chunk->batch) / rows;
    int64_t sets = ik_min(MOST_WAVES * WAVE, most_moments(run->d));
    sets -= sets > WAVE ? sets % WAVE : 0;
    int64_t share = ik_max(run->on_gpu ? GPU_LEAST_SHARE : CPU_LEAST_SHARE,
                           ik_ceil_div(rows, ik_max(1, sets / outers)));
    sums->slots = ik_ceil_div(rows, share);
    lay_out(whole, &chunk->batch, sums);
    take_memory(run, sums);
}

/* Folds `height` x `width` of the moments, from row `first` on, into a target. */
static ik_status fold_moments(mvn_run *run, const mvn_batch *batch, const mvn_reduction *sums,
                              int first, int height, int width, const mvn_view *target) {
    mvn_fold job = {.batch = *batch,
                    .height = height,
                    .width = width,
                    .in = mvn_corner(sums->partial, first, 0),
                    .out = *target,
                    .lower = height > 1};
    if (is_as_constant(batch, sums->target, target))
        return fold(run, job, sums->partials);
    job.in.row = (int64_t)sums->height * sums->width;
    return fold(run, job, sums->partials * (sums->partial.row / job.in.row));
}

/* Replaces `count` rows x of a gradient's matrices by L^-T x. */
static ik_status back_substitute(mvn_run *run, const mvn_gradient *chunk, mvn_view rows,
                                 int count) {
    int d = run->d;
    rows.start += ik_view_offset(rows.item, 0, d - 1);
    rows.item.column_stride = -rows.item.column_stride;
    return mvn_solve_rows(run, mvn_distinct(&chunk->batch, &rows),
                          mvn_reversed(mvn_transposed(chunk->factor)), d, rows, count);
}

/* The mean's gradient is L^-T sum(w z), and the factor's the lower triangle of
 * L^-T sum(w (z z^T - I)), for which that of the sum is enough. */
ik_status mvn_run_moments(mvn_run *run, const mvn_gradient *chunk, const mvn_moments *plan,
                          mvn_position at, mvn_solve rows) {
    const mvn_reduction *sums = &plan->sums;
    const mvn_batch *batch = &chunk->batch;
    int d = run->d;
    if (!sums->target)
        return IK_OK;
    rows.goal = MVN_MOMENTS;
    rows.moments = sums->partial;
    rows.slots = sums->slots;
    rows.adds = sums->spans_chunks && !at.first;
    mvn_take_rows(&rows.batch, MVN_SOLVE_VIEWS(&rows), sums->axis);
    IK_TRY(mvn_run_solve(run, rows));
    if (sums->spans_chunks && !at.last)
        return IK_OK;

    if (plan->of_log_weight)
        IK_TRY(fold_moments(run, batch, sums, d + 1, 1, 1, &chunk->grad_log_weight));
    if (plan->of_loc) {
        IK_TRY(fold_moments(run, batch, sums, d, 1, d, &chunk->grad_loc));
        IK_TRY(back_substitute(run, chunk, chunk->grad_loc, 1));
    }
    if (!plan->of_factor)
        return IK_OK;
    const mvn_view *target = &chunk->grad_factor;
    IK_TRY(fold_moments(run, batch, sums, 0, d, d, target));
    IK_TRY(back_substitute(run, chunk, mvn_transposed(*target), d));
    return mvn_run_map(run, (mvn_map){.batch = mvn_distinct(batch, target),
                                      .height = d,
                                      .width = d,
                                      .kind = MVN_LOWER,
                                      .in = *target,
                                      .out = *target});
}
