#include "gp/solver/vecchia/graph.h"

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

ik_status ik_gp_embed(ik_pool *pool, const ik_gp_system *system, int64_t width, const double *x,
                      int64_t count, double **embedded) {
    const ik_gp_coordinate *list = system->ordering->graph->coordinates;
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
    IK_TRY(ik_gp_embed(pool, system, width, system->x, n, &graph->embedded));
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
        if (ik_gp_graph_uses_worker(system, i))
            IK_TRY(IK_GP_UPLOAD(pool, &device_set->workers[i], graph->copies[i].x, n * dims));
    }
    return IK_OK;
}
