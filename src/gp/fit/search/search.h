/* The search among the likelihood's maxima, on small samples of the rows. */
#ifndef IK_GP_FIT_SEARCH_SEARCH_H
#define IK_GP_FIT_SEARCH_SEARCH_H

#include "gp/fit/climb/climb.h"

/* Overwrites `best` with the candidate to go on from. It runs on the CPU of the calling rank alone,
 * so its choice is the same whichever devices the problem has. */
ik_status ik_gp_search(ik_gp_climber *climber, const ik_gp_problem *problem, ik_gp_candidate *best);

/* Climbs at each wider spread in turn, on the sample that `best` has just climbed, and leaves the
 * highest score in `best`; then tries sparse pooling. A climber that is not scoring ends at the
 * widest. */
ik_status ik_gp_choose_spread(ik_gp_climber *climber, ik_gp_candidate *best);

/* Fills `sample` with cells in the metric of the candidate's length scales. */
ik_status ik_gp_sample_cells(ik_pool *pool, const ik_gp_climber *climber,
                             const ik_gp_problem *problem, int cells, int64_t cell_rows,
                             ik_gp_sample *sample);

#endif
