/* Where the optimiser looks: the bounds, priors and starting points of the hyperparameters'
 * logarithms. */
#ifndef IK_GP_SPACE_H
#define IK_GP_SPACE_H

#include "gp/problem.h"

/* The least noise, as a share of the target's mean square. */
#define IK_GP_NOISE_FLOOR 1e-6

enum { IK_GP_GUESSES = 3 };

typedef struct ik_gp_range {
    double unit; /* the logarithm of a typical size, from the data */
    double lower, upper;
    double start;
    double centre, precision; /* of the prior; a precision of 0 is none */
    bool held;                /* it keeps its value, which may be 0, and its bounds are both 0 */
    bool given, bounded;      /* by the user */
} ik_gp_range;

typedef struct ik_gp_space {
    const ik_gp_hyper *hyper;
    ik_gp_range *ranges;
    int restarts;
    bool restarts_asked;
} ik_gp_space;

/* Sets the values that the options' bounds fix, and returns in `ranges` what those bounds say. */
ik_status ik_gp_read_bounds(ik_pool *pool, const ik_gp_options *options, const ik_gp_inputs *inputs,
                            ik_gp_hyper *hyper, ik_gp_space *space);

/* Completes the space from the data. `spreads` holds each input's deviation. */
ik_status ik_gp_space_open(const ik_gp_problem *problem, const ik_gp_options *options,
                           const double *spreads, ik_gp_space *space);

/* Whether all values are given; and whether some length scale is not. */
bool ik_gp_space_is_given(const ik_gp_space *space);
bool ik_gp_space_needs_guesses(const ik_gp_space *space);

/* The start for `rows` rows, with the length scales that are not given ever shorter by `guess`. */
void ik_gp_space_guess(const ik_gp_space *space, int64_t rows, int guess, double *at);

/* A seeded random start. */
ik_status ik_gp_space_draw(const ik_gp_space *space, const ik_gp_problem *problem, int restart,
                           double *at);

/* The log prior, but for a constant. Adds its gradient and curvature to those that are not NULL. */
double ik_gp_add_prior(const ik_gp_space *space, const double *at, double *gradient,
                       double *curvature);

/* The strongest period of the target along an input, once a smooth trend is taken out. */
ik_status ik_gp_guess_period(const ik_gp_data *data, int64_t column, double *period);

#endif
