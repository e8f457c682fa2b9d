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

typedef struct ik_gp_graph {
    ik_gp_coordinate *coordinates;
    double *embedded; /* the rows in those coordinates, in the system's order */
    ik_gp_tree tree;
    int32_t *places; /* of the system's rows in the ordering */
    int width;
    int32_t *neighbours; /* [rows, width], or NULL until ik_gp_link_rows */
    int64_t rank;
    double *pivots; /* [rank, dims] */
} ik_gp_graph;

/* Fills in the system's ordering and graph, unless they are there. */
ik_status ik_gp_open_graph(ik_gp_system *system);

/* Finds the rows' neighbours, unless they are there. Predictions may not need them. */
ik_status ik_gp_link_rows(const ik_gp_system *system);

/* neighbours[count, width] of new points, among all rows. It uses the system's scratch. */
ik_status ik_gp_link_points(ik_gp_system *system, const double *points, int64_t count, int width,
                            int32_t *neighbours);

/* ---- The low-rank part: V = L^-1 K(pivots, x), where L L^T is the kernel between the pivots ----
 */

/* That kernel's diagonal is raised by this share. V^T V then never exceeds K. */
#define IK_GP_PIVOT_JITTER 1e-12

ik_status ik_gp_factor_pivots(ik_pool *pool, const ik_gp_system *system, ik_dense *factor);

/* Row-major basis[count, rank]. */
ik_status ik_gp_find_basis(ik_pool *pool, const ik_gp_system *system, ik_dense factor,
                           const double *x, int64_t count, double **basis);

/* Sets the graph's pivots. It takes none where they would add little to the neighbours. */
ik_status ik_gp_choose_rank(ik_gp_system *system);

#endif
