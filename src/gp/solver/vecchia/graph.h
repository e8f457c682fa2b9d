/* Which rows each row is conditioned on, and the pivots of the low-rank part.
 *
 * A row's neighbours are its nearest among those before it in the system's own order, which is a
 * seeded shuffle. The arrays here follow the system's ordering instead, which keeps near rows
 * together in memory.
 */
#ifndef IK_GP_SOLVER_VECCHIA_GRAPH_H
#define IK_GP_SOLVER_VECCHIA_GRAPH_H

#include "gp/kernel/regression.h"
#include "gp/solver/ordering.h"
#include "gp/solver/vecchia/tree.h"

/* A coordinate of the space in which neighbours are near: an input, or its phase in a period. */
typedef struct ik_gp_coordinate {
    int64_t column;
    double scale;
    double frequency, phase; /* in turns; the frequency is 0 for the input itself */
} ik_gp_coordinate;

/* The rows and their neighbours, where one worker finds them. */
typedef struct ik_gp_graph_copy {
    const double *x;
    const int32_t *neighbours;
} ik_gp_graph_copy;

typedef struct ik_gp_graph {
    /* It holds the factor. It is the first device, or the host if a GPU would lack the memory. */
    ik_gp_worker *worker;
    ik_gp_graph_copy *copies;       /* per worker, and last for the host */
    const uint32_t *starts, *links; /* a GPU's, for ik_gp_sparse, or NULL until it needs them */

    ik_gp_coordinate *coordinates;
    double *embedded; /* the rows in those coordinates, in the system's order */
    ik_gp_tree tree;
    int32_t *places; /* of the system's rows in the ordering */
    int width;
    int32_t *neighbours;       /* [rows, width], or NULL until ik_gp_link_rows */
    int64_t rank, linear_rank; /* of the basis, and of its part for linear terms */
    double *pivots;            /* [rank, dims] */
} ik_gp_graph;

/* Of the graph's own worker. */
static inline const ik_gp_graph_copy *ik_gp_graph_copy_of(const ik_gp_system *system) {
    const ik_gp_graph *graph = system->ordering->graph;
    return &graph->copies[graph->worker - system->device_set->workers];
}

/* Fills in the system's ordering and graph, as yet with no pivots. */
ik_status ik_gp_build_graph(ik_gp_system *system);

/* Points in the graph's first `width` coordinates. */
ik_status ik_gp_embed(ik_pool *pool, const ik_gp_system *system, int64_t width, const double *x,
                      int64_t count, double **embedded);

/* Whether a worker takes part in the passes. */
static inline bool ik_gp_graph_uses_worker(const ik_gp_system *system, int index) {
    return system->ordering->graph->worker != system->device_set->host &&
           index < system->device_set->count;
}

/* The most columns of a basis on so many rows. */
static inline int64_t ik_gp_most_rank(int64_t rows) {
    return ik_min(256, (1 << 27) / rows);
}

#endif
