/* The flags of gp fit that steer the search for hyperparameters. */
#ifndef CLI_GP_SEARCH_FLAGS_H
#define CLI_GP_SEARCH_FLAGS_H

#include "command.h"

/* All zeros is empty. */
typedef struct search_flags {
    const char *lengthscale, *outputscale, *noise, *no_optimize, *bounds, *fix, *restarts, *priors,
        *tol, *neighbors;
    double outputscale_value, noise_value; /* which the options point to */
} search_flags;

/* clang-format off */
#define SEARCH_ARGUMENTS(flags) \
    {"--lengthscale", "L[,L]", "where to start, z-scored: one value, or one per input", \
     &(flags).lengthscale, 0}, \
    {"--outputscale", "S", "likewise, as a share of the target's variance", &(flags).outputscale, 0}, \
    {"--noise", "S", "likewise", &(flags).noise, 0}, \
    {"--no-optimize", NULL, "keep the starting values", &(flags).no_optimize, 0}, \
    {"--bounds", "NAME=LOW:HIGH,..", "limit hyperparameters; either side may be empty", \
     &(flags).bounds, 0}, \
    {"--fix", "NAME[=VALUE],..", "hold hyperparameters, at a value or at their start", \
     &(flags).fix, 0}, \
    {"--restarts", "N", "more, random starts (default: 0, or 4 for an expression)", \
     &(flags).restarts, 0}, \
    {"--priors", "P", "auto (adapted to the data), on (log-normal) or off", &(flags).priors, 0}, \
    {"--tol", "T", "the relative residual of cg (default: 0.001)", &(flags).tol, 0}, \
    {"--neighbors", "N", "rows that vecchia conditions each row on (default: 30)", \
     &(flags).neighbors, 0}
/* clang-format on */

/* Sets the options. They point into the flags. */
int parse_search(search_flags *flags, ik_gp_options *options);

#endif
