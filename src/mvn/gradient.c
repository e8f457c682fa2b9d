/* With z = L^-1 (value - loc) and the weighted score w L^-T z for an item of weight w, the
 * gradients are value: -score     loc: score     L: lower(score z^T) - w diag(1 / L_ii)     log
 * weight: w each summed over the axes that its argument lacks. Where many rows share a factor, z
 * stays inside the kernels. What must go through memory does so one chunk at a time.
 */
#include "mvn/gradient.h"

enum {
    /* Elements of workspace for a chunk, so that it stays in the last level of cache. */
    GPU_CHUNK = 1 << 23,
    CPU_CHUNK = 1 << 21,
    LEAST_SHARED_ROWS = 32, /* for z to stay inside the kernels */
};

/* What every chunk uses. */
typedef struct chunk_plan {
    int rows_axis; /* of the rows that share a factor, or MVN_NO_AXIS if z goes through memory */
    mvn_moments moments;
    enum { NO_SCORE, INTO_VALUE, INTO_LOC, INTO_Z, INTO_SCRATCH } score;
    mvn_view z, scratch, responsibilities;
    mvn_reduction value, loc, factor, log_weight;
} chunk_plan;

/* In a mixture, an item's weight is its component's responsibility for the row. */
static ik_status find_responsibilities(mvn_run *run, const mvn_gradient *chunk,
                                       const mvn_view *responsibilities) {
    mvn_responsibilities job = {.batch = chunk->batch,
                                .dtype = run->dtype,
                                .components = chunk->batch.length[chunk->batch.axes - 1],
                                .upstream = chunk->upstream,
                                .log_weights = chunk->log_weights,
                                .table = responsibilities->item.data};
    job.batch.axes--;
    return MVN_LAUNCH(run, responsibilities, &job);
}

/* Leaves sign * score in the view. */
static ik_status find_score(mvn_run *run, const chunk_plan *plan, mvn_solve job, mvn_view score,
                            double sign) {
    job.scale = sign;
    if (plan->rows_axis != MVN_NO_AXIS) {
        job.goal = MVN_SCORE;
        job.solution = score;
        mvn_take_rows(&job.batch, MVN_SOLVE_VIEWS(&job), plan->rows_axis);
    } else {
        /* L^T read from its last entry is lower triangular, so the same kernel solves with it. */
        job.value = mvn_reversed(plan->z);
        job.loc = (mvn_view){0};
        job.factor = mvn_reversed(mvn_transposed(job.factor));
        job.solution = mvn_reversed(score);
    }
    return mvn_run_solve(run, job);
}

static ik_status run_chunk(mvn_run *run, const mvn_gradient *chunk, const chunk_plan *plan,
                           mvn_position at) {
    const mvn_batch batch = chunk->batch;
    mvn_solve items = {.batch = batch,
                       .d = run->d,
                       .value = chunk->value,
                       .loc = chunk->loc,
                       .factor = chunk->factor,
                       .scale = 1};
    mvn_solve whiten = items;
    whiten.solution = plan->z;
    items.weight = chunk->upstream;
    if (chunk->log_weights)
        whiten.density = items.weight =
            mvn_dense_view(plan->responsibilities.item.data, &batch, 1, 1);
    if (whiten.solution.item.data || whiten.density.item.data)
        IK_TRY(mvn_run_solve(run, whiten));
    if (chunk->log_weights)
        IK_TRY(find_responsibilities(run, chunk, &items.weight));
    IK_TRY(mvn_run_moments(run, chunk, &plan->moments, at, items));
    IK_TRY(mvn_reduce(run, &plan->log_weight, at,
                      (mvn_sum){.batch = batch, .left = items.weight, .scale = 1}));
    if (plan->score == NO_SCORE)
        return IK_OK;

    const mvn_view *targets[] = {[INTO_VALUE] = &chunk->grad_value,
                                 [INTO_LOC] = &chunk->grad_loc,
                                 [INTO_Z] = &plan->z,
                                 [INTO_SCRATCH] = &plan->scratch};
    double sign = plan->score == INTO_VALUE ? -1 : 1;
    mvn_sum terms = {.batch = batch, .left = *targets[plan->score], .scale = -sign};
    IK_TRY(find_score(run, plan, items, terms.left, sign));
    IK_TRY(mvn_reduce(run, &plan->value, at, terms));
    terms.scale = sign;
    IK_TRY(mvn_reduce(run, &plan->loc, at, terms));
    terms.right = plan->z;
    terms.weight = items.weight;
    terms.factor = chunk->factor;
    terms.lower = true;
    return mvn_reduce(run, &plan->factor, at, terms);
}

static bool is_summed(const mvn_batch *batch, const mvn_view *target) {
    return mvn_longest_axis(batch, MVN_CONSTANT_ALONG, target) != MVN_NO_AXIS;
}

/* Whether MVN_SCORE can do the value's sum, with the bits that a reduction would give. */
static bool score_sums_value(const mvn_gradient *job, int rows_axis) {
    int last = job->batch.axes - 1, states = rows_axis == last ? last - 1 : last;
    if (rows_axis == MVN_NO_AXIS || job->loc.stride[rows_axis] != 0)
        return false;
    for (int axis = 0; axis <= last; axis++)
        if (job->grad_value.stride[axis] == 0 &&
            (axis != states || job->batch.length[axis] > MVN_SEGMENT))
            return false;
    return true;
}

/* Chooses how each gradient is found. One that needs no sum is the score itself. */
static chunk_plan choose_routes(const mvn_run *run, const mvn_gradient *job) {
    chunk_plan plan = {.rows_axis = MVN_NO_AXIS};
    int axis = mvn_longest_axis(&job->batch, MVN_CONSTANT_ALONG, &job->factor);
    if (axis != MVN_NO_AXIS && job->batch.length[axis] >= LEAST_SHARED_ROWS &&
        run->d <= run->kernels->largest_fused_gradient[run->dtype == IK_FLOAT64]) {
        mvn_moments moments = mvn_choose_moments(run, job, axis);
        if (moments.of_factor || !job->grad_factor.item.data)
            plan = (chunk_plan){.rows_axis = axis, .moments = moments};
    }
    bool of_value = job->grad_value.item.data,
         of_loc = job->grad_loc.item.data && !plan.moments.of_loc;
    bool of_factor = job->grad_factor.item.data && !plan.moments.of_factor;
    if (of_value && (!is_summed(&job->batch, &job->grad_value) ||
                     (!of_loc && score_sums_value(job, plan.rows_axis))))
        plan.score = INTO_VALUE;
    else if (of_loc && !is_summed(&job->batch, &job->grad_loc))
        plan.score = INTO_LOC;
    else if (of_value || of_loc || of_factor)
        plan.score = of_factor || plan.rows_axis != MVN_NO_AXIS ? INTO_SCRATCH : INTO_Z;
    return plan;
}

static int64_t chunk_length(const mvn_run *run, const mvn_gradient *job, const chunk_plan *plan) {
    int64_t length = job->batch.length[job->chunk_axis];
    /* Summing a score that lies in a gradient takes partial sums, which chunks keep few. */
    bool is_final =
        plan->score == NO_SCORE ||
        (plan->score == INTO_VALUE && (!job->grad_loc.item.data || plan->moments.of_loc)) ||
        (plan->score == INTO_LOC && !job->grad_value.item.data);
    int vectors = plan->rows_axis == MVN_NO_AXIS ? 2 : !is_final;
    int64_t slice =
        mvn_outers(&job->batch) / length * (vectors * run->d + (job->log_weights != NULL));
    if (slice == 0)
        return length;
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

/* Takes the memory for chunks like the first. */
static void plan_chunks(mvn_run *run, const mvn_gradient *job, const mvn_gradient *chunk,
                        chunk_plan *plan) {
    int d = run->d;
    const mvn_batch *batch = &chunk->batch;
    if (plan->rows_axis == MVN_NO_AXIS)
        plan->z = chunk_vectors(run, chunk);
    if (plan->score == INTO_SCRATCH)
        plan->scratch = chunk_vectors(run, chunk);
    if (job->log_weights)
        plan->responsibilities = mvn_scratch_view(run, batch, 1, 1);
    mvn_plan_moments(run, job, chunk, &plan->moments);
    if (plan->score != INTO_VALUE)
        plan->value = mvn_plan_reduction(run, job, batch, &chunk->grad_value, 1, d);
    if (plan->score != INTO_LOC && !plan->moments.of_loc)
        plan->loc = mvn_plan_reduction(run, job, batch, &chunk->grad_loc, 1, d);
    if (!plan->moments.of_factor)
        plan->factor = mvn_plan_reduction(run, job, batch, &chunk->grad_factor, d, d);
    if (!plan->moments.of_log_weight)
        plan->log_weight = mvn_plan_reduction(run, job, batch, &chunk->grad_log_weight, 1, 1);
}

ik_status mvn_run_gradient(mvn_run *run, const mvn_gradient *job) {
    chunk_plan plan = choose_routes(run, job);
    int axis = job->chunk_axis == MVN_NO_AXIS ? 0 : job->chunk_axis;
    int64_t length = job->batch.length[axis];
    int64_t step = job->chunk_axis == MVN_NO_AXIS ? length : chunk_length(run, job, &plan);
    mvn_gradient chunk = *job;
    chunk.batch.length[axis] = step;
    plan_chunks(run, job, &chunk, &plan);

    mvn_views views = MVN_GRADIENT_VIEWS(&chunk);
    for (int64_t done = 0; done < length; done += step) {
        chunk.batch.length[axis] = ik_min(step, length - done);
        IK_TRY(run_chunk(run, &chunk, &plan, (mvn_position){done == 0, done + step >= length}));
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
