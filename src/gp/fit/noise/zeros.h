/* Where counts are all 0, their posterior is skewed: the log rate may be far below its mode, but
 * not above. Laplace's normal is as wide on both sides, so its mean rate can be 1e9 there. A
 * variational fit matches the mean rate to the counts, which adds half of the variance to each
 * row's log rate. Adding half of what exceeds 1 mends such rows, and leaves other fits as
 * Laplace's. */
#ifndef IK_GP_FIT_NOISE_ZEROS_H
#define IK_GP_FIT_NOISE_ZEROS_H

#include "gp/fit/likelihood.h"

/* Moves the mode of counts to that of the shifted rates. It follows an evaluation, whose alpha and
 * accuracy it replaces, and whose value it keeps. */
ik_status ik_gp_narrow_zeros(ik_pool *pool, ik_gp_problem *problem, const ik_gp_hyper *hyper,
                             ik_gp_evaluation *found);

#endif
