#include "gp/solver/vecchia/graph.h"

#include "gp/solver/vecchia/passes.h"

#include <math.h>

/* A scaled coordinate is cut off here, where its square is still finite. */
static const double farthest = 1e140;

/* Each factor that stands out of the noise adds its own squared distance. A larger variance earns
 * no more, since any neighbours can extrapolate a trend; so a linear factor only breaks ties.
 * Returns the count of coordinates. */
static int64_t list_coordinates(const ik_gp_system *system, ik_gp_coordinate *list) {
    const double linear_scale = 1e-3;
    const ik_gp_kernel *kernel = &system->kernel;
    const ik_gp_expression *expression = kernel->expression;
    int64_t end = kernel->dims, count = 0;
    for (int64_t k = 0; k < kernel->dims; k++)
        list[k] = (ik_gp_coordinate){.column = k};
    for (int f = 0; f < expression->factor_count; f++) {
        ik_gp_kind kind = expression->factors[f].kind;
        double weight = 1 / sqrt(1 + system->mean_diagonal / ik_gp_outputscale_with(expression, f));
        for (int k = 0; k < expression->factors[f].axes; k++) {
            const ik_gp_axis *axis = &ik_gp_axes(expression, f)[k];
            double scale = weight * (kind == IK_GP_LINEAR ? linear_scale : axis->scale);
            for (int quarter = 0; kind == IK_GP_PERIODIC && quarter < 2; quarter++)
                list[end++] =
                    (ik_gp_coordinate){axis->column, scale, axis->frequency, quarter / 4.0};
            if (kind != IK_GP_PERIODIC)
                list[axis->column].scale = hypot(list[axis->column].scale, scale);
        }
    }
    for (int64_t k = 0; k < end; k++)
        if (list[k].scale > 0)
            list[count++] = list[k];
    return ik_max(count, 1);
}

static ik_status embed(ik_pool *pool, const ik_gp_system *system, const ik_gp_coordinate *list,
                       int64_t width, const double *x, int64_t count, double **embedded) {
    IK_TRY(IK_NEW(pool, *embedded, count * width));
    for (int64_t i = 0; i < count; i++)
        for (int64_t k = 0; k < width; k++) {
            /* From the first row, so that a large offset costs no digits. */
            double at = x[i * system->kernel.dims + list[k].column] - system->x[list[k].column];
            if (list[k].frequency > 0)
                at = sin(2 * M_PI * remainder(at * list[k].frequency + list[k].phase, 1));
            at *= list[k].scale;
            (*embedded)[i * width + k] = fabs(at) < farthest ? at : copysign(farthest, at);
        }
    return IK_OK;
}

/* A link takes its neighbour, weight and place in the transpose, and room to copy one of them; the
 * basis and its derivatives take four arrays. */
static ik_gp_worker *choose_worker(const ik_gp_system *system, int width) {
    int64_t n = system->rows;
    double bytes =
        (double)n * (double)(24 * width + 32 * ik_gp_most_rank(n) + 48 * system->kernel.dims + 64);
    double memory = ik_gp_least_gpu_memory(system->device_set->partition);
    bool fits = isinf(memory) || (bytes <= memory && n * width <= UINT32_MAX);
    return fits ? system->device_set->workers : system->device_set->host;
}

/* The workers that take part in the passes. */
static bool uses_worker(const ik_gp_system *system, int index) {
    return system->ordering->graph->worker != system->device_set->host &&
           index < system->device_set->count;
}

ik_status ik_gp_build_graph(ik_gp_system *system) {
    ik_gp_ordering *ordering = system->ordering;
    ik_pool *pool = &ordering->pool;
    ik_gp_device_set *device_set = system->device_set;
    int64_t n = system->rows, dims = system->kernel.dims;
    IK_TRY(IK_NEW(pool, ordering->graph, 1));
    ik_gp_graph *graph = ordering->graph;
    *graph = (ik_gp_graph){.width = (int)ik_max(ik_min(system->neighbours, n - 1), 1)};
    graph->worker = choose_worker(system, graph->width);
    IK_TRY(IK_NEW(pool, graph->coordinates, dims + 2 * system->kernel.expression->axis_count));
    int64_t width = list_coordinates(system, graph->coordinates);
    IK_TRY(embed(pool, system, graph->coordinates, width, system->x, n, &graph->embedded));
    IK_TRY(ik_group_broadcast(ik_gp_group(device_set), graph->embedded,
                              (size_t)(n * width) * sizeof(double)));
    IK_TRY(
        ik_gp_build_tree(pool, &device_set->host->queue, graph->embedded, n, width, &graph->tree));
    ordering->rows = graph->tree.rows;
    IK_TRY(IK_NEW(pool, graph->places, n));
    IK_TRY(IK_NEW(pool, ordering->x, n * dims));
    for (int64_t i = 0; i < n; i++)
        graph->places[ordering->rows[i]] = (int32_t)i;
    IK_TRY(ik_gp_combine(ik_gp_batch_of(system, device_set->host, dims), NULL, NULL,
                         (ik_gp_terms){ordering->x, system->x, .order = ordering->rows}));
    IK_TRY(IK_NEW(pool, graph->copies, device_set->count + 1));
    for (int i = 0; i <= device_set->count; i++) {
        graph->copies[i] = (ik_gp_graph_copy){.x = ordering->x};
        if (uses_worker(system, i))
            IK_TRY(IK_GP_UPLOAD(pool, &device_set->workers[i], graph->copies[i].x, n * dims));
    }
    return IK_OK;
}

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
        if (uses_worker(system, i))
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
    IK_TRY(embed(&system->scratch, system, graph->coordinates, graph->tree.dims, points, count,
                 &embedded));
    return search(system,
                  &(ik_gp_search_job){graph->tree, embedded, count, NULL, width, neighbours},
                  neighbours);
}
