/* Where the optimiser looks: the bounds and typical sizes of the hyperparameters' logarithms. */
#ifndef IK_GP_FIT_SPACE_H
#define IK_GP_FIT_SPACE_H

#include "gp/fit/problem.h"

/* The least noise, as a share of the target's mean square. */
#define IK_GP_NOISE_FLOOR 1e-6

/* In deviations of its input: seconds, in years of readings. */
#define IK_GP_LEAST_LENGTHSCALE 1e-8

typedef struct ik_gp_range {
    double unit; /* the logarithm of a typical size, from the data */
    double lower, upper;
    double trend_lower, trend_upper; /* the bounds while a term is held to a trend */
    double start;
    double centre; /* the written value, or else the size to expect; priors peak there */
    bool held;     /* it keeps its value, which may be 0, and its bounds are both 0 */
    bool given, lower_given, upper_given; /* by the user */
} ik_gp_range;

static inline bool ik_gp_is_at_lower(const ik_gp_range *range, double at) {
    return at < range->lower + 0.01;
}

typedef enum ik_gp_priors {
    IK_GP_NO_PRIORS,
    IK_GP_LOG_NORMAL_PRIORS,
    IK_GP_ADAPTIVE_PRIORS
} ik_gp_priors;

typedef struct ik_gp_space {
    const ik_gp_hyper *hyper;
    ik_gp_range *ranges;
    ik_gp_priors priors;
    int64_t trend_column; /* the seasonal input that a term could be a trend along, or -1 */
    int restarts;
    bool restarts_asked;
} ik_gp_space;

/* Sets the values that the options' bounds fix, and returns in `ranges` what those bounds say. */
ik_status ik_gp_read_bounds(ik_pool *pool, const ik_gp_options *options, const ik_gp_inputs *inputs,
                            ik_gp_hyper *hyper, ik_gp_space *space);

/* Completes the space from the data. `spreads` holds each input's deviation. */
ik_status ik_gp_space_open(const ik_gp_problem *problem, const ik_gp_options *options,
                           const double *spreads, ik_gp_space *space);

/* Whether this is a length scale in its column's units, which the user left to the search. */
bool ik_gp_is_sought_length(const ik_gp_space *space, int64_t index);

/* Whether any is; and whether all values are given. */
bool ik_gp_space_seeks_lengths(const ik_gp_space *space);
bool ik_gp_space_is_given(const ik_gp_space *space);

/* How many values the fit chooses. An isotropic factor's length scales count once. */
int64_t ik_gp_free_count(const ik_gp_space *space);

/* A bit for each factor that shares a term with a periodic or a linear one, or is one. */
uint32_t ik_gp_modulators(const ik_gp_expression *expression);

/* Writes a warning if this value has ended on a bound that the user set, and says if it has. */
bool ik_gp_describe_bound(const ik_gp_space *space, const ik_gp_inputs *inputs, int64_t index,
                          char *text, size_t capacity);

#endif
