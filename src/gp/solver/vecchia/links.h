/* Finding neighbours among a graph's rows. */
#ifndef IK_GP_SOLVER_VECCHIA_LINKS_H
#define IK_GP_SOLVER_VECCHIA_LINKS_H

#include "gp/solver/vecchia/graph.h"

/* Finds the rows' neighbours, unless they are there. Predictions may not need them. */
ik_status ik_gp_link_rows(const ik_gp_system *system);

/* neighbours[count, width] of new points, among all rows. It uses the system's scratch. */
ik_status ik_gp_link_points(ik_gp_system *system, const double *points, int64_t count, int width,
                            int32_t *neighbours);

#endif
