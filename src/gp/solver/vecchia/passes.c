#include "gp/solver/vecchia/passes.h"

#include "gp/solver/vecchia/graph.h"

#include <math.h>
#include <string.h>

typedef struct row_results {
    void *data;
    size_t row_bytes;
} row_results;

typedef struct pass {
    const ik_gp_system *system;
    const void *job;
    ik_gp_worker *alone; /* or NULL to share */
    ik_gp_job cost;      /* a conditioning pass with as many rows and as much work */
    ik_status (*start)(const ik_gp_share *share, void *context);
    row_results results[3];
    double *sums;  /* per worker */
    int64_t first; /* of the round */
} pass;

static ik_status run_round(pass *work, int64_t count) {
    ik_gp_device_set *device_set = work->system->device_set;
    if (work->alone) {
        int index = (int)(work->alone - device_set->workers);
        IK_TRY(work->start(&(ik_gp_share){work->alone, index, 0, count}, work));
        return ik_gp_collect(work->alone);
    }
    IK_TRY(ik_gp_run_shares(device_set, IK_GP_FLOAT64_PASS, count, work->start, work));
    for (const row_results *result = work->results; result < work->results + 3; result++)
        if (result->data)
            IK_TRY(ik_gp_gather_rows(device_set->partition, IK_GP_FLOAT64_PASS, count,
                                     (char *)result->data + (size_t)work->first * result->row_bytes,
                                     result->row_bytes));
    return IK_OK;
}

static ik_status run_rounds(pass *work) {
    int64_t rows = work->cost.x1.rows, step = rows;
    if (!work->alone)
        step =
            ik_gp_rows_at_once(work->system->device_set->partition, IK_GP_CONDITION, &work->cost);
    else if (work->alone->queue.gpu)
        step = ik_gp_rows_per_launch(IK_GP_CONDITION, &work->cost,
                                     ik_gp_speed(&work->alone->queue, IK_GP_FLOAT64_PASS));
    for (work->first = 0; work->first < rows; work->first += step)
        IK_TRY(run_round(work, ik_min(step, rows - work->first)));
    return IK_OK;
}

/* Moves a pointer, unless it is NULL, to a share's first row, and mirrors the share's rows. */
#define MIRROR_SHARE(flow, array, width)                                          \
    ((array) = (array) ? (array) + (work->first + share->first) * (width) : NULL, \
     IK_GP_MIRROR(share->worker, flow, array, share->count * (width)))

/* ---- Searching ---- */

static ik_status start_search(const ik_gp_share *share, void *context) {
    const pass *work = context;
    ik_gp_search_job job = *(const ik_gp_search_job *)work->job;
    ik_gp_tree *tree = &job.tree;
    job.count = share->count;
    IK_TRY(IK_GP_MIRROR(share->worker, IK_GP_IN, tree->boxes, ik_gp_box_values(tree)));
    IK_TRY(IK_GP_MIRROR(share->worker, IK_GP_IN, tree->slots, ik_gp_slot_values(tree)));
    IK_TRY(job.rows ? IK_GP_MIRROR(share->worker, IK_GP_IN, job.x, tree->count * tree->dims)
                    : MIRROR_SHARE(IK_GP_IN, job.x, tree->dims));
    IK_TRY(MIRROR_SHARE(IK_GP_IN, job.rows, 1));
    IK_TRY(MIRROR_SHARE(IK_GP_OUT, job.neighbours, job.width));
    return ik_gp_launch(share->worker, ik_gp_find_nearest, &job);
}

ik_status ik_gp_share_search(const ik_gp_system *system, const ik_gp_search_job *job) {
    const double rows_per_value_sent = 8, rows_per_launch = 1e6;
    const ik_gp_tree *tree = &job->tree;
    double visited = fmin((double)tree->count, ldexp(job->width, (int)tree->dims));
    pass work = {system, job,
                 .cost = {.dtype = IK_FLOAT64,
                          .x1 = {.rows = job->count, .columns = tree->dims},
                          .x2 = {.rows = (int64_t)visited + 32 * job->width}},
                 .start = start_search,
                 .results = {{job->neighbours, (size_t)job->width * sizeof *job->neighbours}}};
    /* Every device finds the same, and a few queries do not pay for sending the tree. */
    double sent = rows_per_value_sent * (double)(tree->count * tree->dims) + rows_per_launch;
    if (system->ordering->graph->worker == system->device_set->host ||
        (double)job->count * visited < sent)
        work.alone = system->device_set->host;
    return run_rounds(&work);
}

/* ---- Regressing ---- */

static ik_status start_regression(const ik_gp_share *share, void *context) {
    const pass *work = context;
    const ik_gp_graph_copy *copy = &work->system->ordering->graph->copies[share->index];
    ik_gp_regression job = *(const ik_gp_regression *)work->job;
    int64_t sum_count = ik_gp_regression_sums(&job);
    job.count = share->count;
    job.rows.x = copy->x;
    IK_TRY(IK_GP_MIRROR(share->worker, IK_GP_IN, job.rows.diagonal, work->system->rows));
    IK_TRY(IK_GP_MIRROR(share->worker, IK_GP_IN, job.rows.values, work->system->rows));
    if (!job.neighbours) {
        job.points = job.rows;
        job.neighbours = copy->neighbours;
    }
    IK_TRY(MIRROR_SHARE(IK_GP_IN, job.points.x, job.kernel->dims));
    IK_TRY(MIRROR_SHARE(IK_GP_IN, job.points.diagonal, 1));
    IK_TRY(MIRROR_SHARE(IK_GP_IN, job.points.basis, job.rank));
    IK_TRY(MIRROR_SHARE(IK_GP_IN, job.points.values, 1));
    IK_TRY(MIRROR_SHARE(IK_GP_IN, job.neighbours, job.width));
    IK_TRY(MIRROR_SHARE(IK_GP_IN, job.by_variance, 1));
    IK_TRY(MIRROR_SHARE(IK_GP_OUT, job.weights, job.width));
    IK_TRY(MIRROR_SHARE(IK_GP_OUT, job.variances, 1));
    IK_TRY(MIRROR_SHARE(IK_GP_IN_OUT, job.sides, job.width));
    job.sums = job.sums ? work->sums + share->index * sum_count : NULL;
    IK_TRY(IK_GP_MIRROR(share->worker, IK_GP_IN_OUT, job.sums, sum_count));
    return ik_gp_launch(share->worker, ik_gp_regress, &job);
}

static ik_status regress(ik_pool *pool, pass *work, const ik_gp_regression *job) {
    const ik_gp_device_set *device_set = work->system->device_set;
    int64_t count = ik_gp_regression_sums(job), total = (device_set->count + 1) * count;
    if (!job->sums)
        return run_rounds(work);
    IK_TRY(IK_NEW(pool, work->sums, total));
    memset(work->sums, 0, (size_t)total * sizeof(double));
    IK_TRY(run_rounds(work));
    for (int64_t i = count; i < total; i++)
        work->sums[i % count] += work->sums[i];
    memcpy(job->sums, work->sums, (size_t)count * sizeof(double));
    return work->alone ? IK_OK : ik_group_sum(ik_gp_group(device_set), job->sums, count);
}

ik_status ik_gp_share_regression(const ik_gp_system *system, const ik_gp_regression *job) {
    ik_gp_worker *worker = system->ordering->graph->worker;
    size_t list_bytes = (size_t)job->width * sizeof(double);
    pass work = {system, job, .cost = ik_gp_job_between(job->kernel, NULL, job->count, NULL, 0),
                 .start = start_regression,
                 .results = {{job->weights, list_bytes},
                             {job->sides, list_bytes},
                             {job->variances, sizeof(double)}}};
    work.cost.neighbour_count = job->width;
    work.cost.summaries1.columns = job->rank + 2 * ik_gp_regression_parameters(job);
    bool bulky = job->rank || (job->weights && !job->neighbours);
    if (worker == system->device_set->host ||
        (bulky && ik_gp_has_gpu(system->device_set->partition)))
        work.alone = worker;
    ik_pool pool = {0};
    return ik_pool_release(&pool, regress(&pool, &work, job));
}
