/* Climbing on Vecchia's likelihood, in linear time. The climber's sample is one block, whose
 * solver is vecchia and which has an ordering of its own. */
#ifndef IK_GP_FIT_CLIMB_APPROXIMATE_H
#define IK_GP_FIT_CLIMB_APPROXIMATE_H

#include "gp/fit/climb/climb.h"

/* As ik_gp_climb, but finds the neighbours again after a long climb, since they depend on the
 * length scales. *gain is what the climbs gained for each row. */
ik_status ik_gp_climb_vecchia(ik_gp_climber *climber, double coarseness, ik_gp_candidate *candidate,
                              double *gain);

/* Doubles the sample's neighbours until that changes little, when the optimum is the exact
 * likelihood's too. Says whether that point came. */
ik_status ik_gp_add_neighbours(ik_gp_climber *climber, ik_gp_sample *sample,
                               ik_gp_candidate *candidate, bool *settled);

#endif
