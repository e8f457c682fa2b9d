/* Priors on the hyperparameters' logarithms.
 *
 * Besides each value's own prior, the length scales of one factor are drawn towards each other:
 * their offsets from their centres are normal about a shared mean, with a deviation, the spread.
 * A spread of 0 makes them one variable, and an infinite one leaves them independent.
 */
#ifndef IK_GP_FIT_CLIMB_PRIORS_H
#define IK_GP_FIT_CLIMB_PRIORS_H

#include "gp/fit/space.h"

/* The spreads that are tried double from the narrowest to the widest. */
#define IK_GP_USUAL_SPREAD 0.7
#define IK_GP_NARROWEST_SPREAD (IK_GP_USUAL_SPREAD / 2)
#define IK_GP_WIDEST_SPREAD (4 * IK_GP_USUAL_SPREAD)

typedef struct ik_gp_pooling {
    double spread;
    bool sparse; /* Student's t instead of the normal, for a few inputs that matter among many */
} ik_gp_pooling;

/* What the optimiser moves: each hyperparameter that is not held is its centre plus one of them. */
typedef struct ik_gp_variables {
    int64_t count;
    int64_t *of; /* per hyperparameter, or -1 */
    ik_gp_pooling pooling;
} ik_gp_variables;

/* Numbers the variables for this pooling. */
void ik_gp_assign_variables(const ik_gp_space *space, ik_gp_pooling pooling,
                            ik_gp_variables *variables);

/* The log prior, but for a constant that is the same for all finite spreads. Adds its gradient, and
 * a positive stand-in for its curvature, to those by the variables that are not NULL. */
double ik_gp_add_prior(const ik_gp_space *space, const ik_gp_variables *variables, const double *at,
                       double *gradient, double *curvature);

#endif
