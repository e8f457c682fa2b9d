#include "gp/solver/vecchia/links.h"

#include "gp/solver/vecchia/passes.h"

typedef struct renumbering {
    const ik_gp_search_job *job;
    const int32_t *places;
    int32_t *neighbours;
} renumbering;

static void renumber_lists(const void *context, int64_t first, int64_t end, int width) {
    const renumbering *work = context;
    for (int64_t i = first; i < end; i++) {
        const int32_t *found = work->job->neighbours + i * width;
        int32_t *list =
            work->neighbours + (work->job->rows ? work->places[work->job->rows[i]] : i) * width;
        for (int j = 0; j < width; j++)
            list[j] = found[j] < 0 ? -1 : work->places[found[j]];
    }
}

/* Searches, and writes the lists in the ordering's numbers, a row's own at its place. */
static ik_status search(const ik_gp_system *system, const ik_gp_search_job *job,
                        int32_t *neighbours) {
    IK_TRY(ik_gp_share_search(system, job));
    ik_gp_for_rows((ik_gp_batch){system->device_set->host, NULL, job->count, job->width},
                   renumber_lists,
                   &(renumbering){job, system->ordering->graph->places, neighbours});
    return IK_OK;
}

/* Links the rows from `first` to before `end`, by a tree of the rows up to there. */
static ik_status link_range(ik_pool *pool, const ik_gp_system *system, int64_t first, int64_t end,
                            int32_t *neighbours) {
    const ik_gp_graph *graph = system->ordering->graph;
    ik_gp_search_job job = {graph->tree, graph->embedded, end - first, .width = graph->width};
    int32_t *rows;
    if (end < job.tree.count)
        IK_TRY(ik_gp_build_tree(pool, &system->device_set->host->queue, graph->embedded, end,
                                job.tree.dims, &job.tree));
    IK_TRY(IK_NEW(pool, rows, job.count));
    IK_TRY(IK_NEW(pool, job.neighbours, job.count * job.width));
    for (int64_t i = 0, count = 0; i < end; i++)
        if (job.tree.rows[i] >= first)
            rows[count++] = job.tree.rows[i];
    job.rows = rows;
    return search(system, &job, neighbours);
}

/* Each row asks a tree in which at least a third of the rows come before it. */
ik_status ik_gp_link_rows(const ik_gp_system *system) {
    ik_gp_graph *graph = system->ordering->graph;
    int32_t *neighbours;
    if (graph->neighbours)
        return IK_OK;
    IK_TRY(IK_NEW(&system->ordering->pool, neighbours, system->rows * graph->width));
    for (int64_t end = system->rows; end > 0; end /= 3) {
        ik_pool pool = {0};
        IK_TRY(ik_pool_release(&pool, link_range(&pool, system, end / 3, end, neighbours)));
    }
    for (int i = 0; i <= system->device_set->count; i++) {
        graph->copies[i].neighbours = neighbours;
        if (ik_gp_graph_uses_worker(system, i))
            IK_TRY(IK_GP_UPLOAD(&system->ordering->pool, &system->device_set->workers[i],
                                graph->copies[i].neighbours, system->rows * graph->width));
    }
    graph->neighbours = neighbours;
    return IK_OK;
}

ik_status ik_gp_link_points(ik_gp_system *system, const double *points, int64_t count, int width,
                            int32_t *neighbours) {
    const ik_gp_graph *graph = system->ordering->graph;
    double *embedded;
    IK_TRY(ik_gp_embed(&system->scratch, system, graph->tree.dims, points, count, &embedded));
    return search(system,
                  &(ik_gp_search_job){graph->tree, embedded, count, NULL, width, neighbours},
                  neighbours);
}
