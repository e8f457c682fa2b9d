#include "gp/solver/vecchia/graph.h"

#include <math.h>
#include <string.h>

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

static ik_status build_graph(ik_gp_system *system, ik_gp_ordering *ordering) {
    ik_pool *pool = &ordering->pool;
    int64_t n = system->rows, dims = system->kernel.dims;
    IK_TRY(IK_NEW(pool, ordering->graph, 1));
    ik_gp_graph *graph = ordering->graph;
    *graph = (ik_gp_graph){.width = (int)ik_max(ik_min(system->neighbours, n - 1), 1)};
    IK_TRY(IK_NEW(pool, graph->coordinates, dims + 2 * system->kernel.expression->axis_count));
    int64_t width = list_coordinates(system, graph->coordinates);
    IK_TRY(embed(pool, system, graph->coordinates, width, system->x, n, &graph->embedded));
    IK_TRY(ik_gp_build_tree(pool, &system->device_set->host->queue, graph->embedded, n, width,
                            &graph->tree));
    ordering->rows = graph->tree.rows;
    IK_TRY(IK_NEW(pool, graph->places, n));
    IK_TRY(IK_NEW(pool, ordering->x, n * dims));
    for (int64_t i = 0; i < n; i++) {
        graph->places[ordering->rows[i]] = (int32_t)i;
        memcpy(ordering->x + i * dims, system->x + ordering->rows[i] * dims,
               (size_t)dims * sizeof(double));
    }
    return ik_gp_choose_rank(system);
}

ik_status ik_gp_open_graph(ik_gp_system *system) {
    ik_status status = system->ordering->rows ? IK_OK : build_graph(system, system->ordering);
    if (status != IK_OK)
        ik_gp_ordering_clear(system->ordering);
    return status;
}

/* Links the rows from `first` to before `end`, by a tree of the rows up to there. */
static ik_status link_range(ik_pool *pool, const ik_gp_system *system, int64_t first, int64_t end,
                            int32_t *neighbours) {
    const ik_gp_graph *graph = system->ordering->graph;
    const ik_queue *host = &system->device_set->host->queue;
    ik_gp_tree tree = graph->tree;
    int32_t *rows;
    if (end < tree.count)
        IK_TRY(ik_gp_build_tree(pool, host, graph->embedded, end, tree.dims, &tree));
    IK_TRY(IK_NEW(pool, rows, end - first));
    for (int64_t i = 0, count = 0; i < end; i++)
        if (tree.rows[i] >= first)
            rows[count++] = tree.rows[i];
    return ik_gp_find_nearest(host, &(ik_gp_search_job){&tree, graph->embedded, end - first, rows,
                                                        graph->places, graph->width, neighbours});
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
    graph->neighbours = neighbours;
    return IK_OK;
}

ik_status ik_gp_link_points(ik_gp_system *system, const double *points, int64_t count, int width,
                            int32_t *neighbours) {
    const ik_gp_graph *graph = system->ordering->graph;
    double *embedded;
    IK_TRY(embed(&system->scratch, system, graph->coordinates, graph->tree.dims, points, count,
                 &embedded));
    return ik_gp_find_nearest(
        &system->device_set->host->queue,
        &(ik_gp_search_job){&graph->tree, embedded, count, NULL, graph->places, width, neighbours});
}
