#include "gp/fit/climb/priors.h"

#include <math.h>

/* The steepest that a heavy-tailed log prior gets. A sum's parts may differ in size by orders of
 * magnitude, so its priors are flatter. */
static const double single_slope = 0.3, expression_slope = 0.15;

/* The prior of the noise's logarithm rises slowly, so the noise is the most that the likelihood
 * barely notices: small for exact values, and not 0 where few rows cannot tell. More inputs make it
 * easier to pass noise off as signal. */
static const double noise_slope_per_input = 0.025, most_noise_slope = 0.25;

/* Inputs seldom matter equally: the log odds of the usual spread, or a wider one, against none. */
static const double unequal_odds = 1.5;

typedef struct density {
    double value, slope, curvature;
} density;

static density normal(double offset, double deviation) {
    double precision = 1 / (deviation * deviation);
    return (density){-precision * offset * offset / 2, -precision * offset, precision};
}

static density heavy_tailed(double offset, double slope) {
    double root = sqrt(1 + offset * offset);
    return (density){-slope * root, -slope * offset / root, slope / root};
}

static density own_prior(const ik_gp_space *space, const ik_gp_parameter *parameter,
                         double offset) {
    const ik_gp_expression *expression = space->hyper->expression;
    bool single = expression->factor_count == 1 && expression->term_count == 1;
    bool noise = parameter->role == IK_GP_NOISE;
    if (space->priors == IK_GP_NO_PRIORS)
        return (density){0};
    if (parameter->role == IK_GP_PERIOD) /* any that is not written is as likely as another */
        return parameter->written ? normal(offset, 0.1) : (density){0};
    if (space->priors == IK_GP_LOG_NORMAL_PRIORS)
        return noise ? normal(offset - log(0.2), 1.5) : normal(offset, single ? 0.7 : 3);
    double slope = fmin(noise_slope_per_input * expression->axis_count, most_noise_slope);
    if (noise)
        return (density){slope * offset, slope, most_noise_slope};
    return heavy_tailed(offset, single ? single_slope : expression_slope);
}

/* Past the last of the hyperparameters, from `first` on, that are drawn towards each other. */
static int64_t end_of_group(const ik_gp_hyper *hyper, int64_t first) {
    const ik_gp_parameter *parameter = &hyper->parameters[first];
    return first + (parameter->role == IK_GP_LENGTHSCALE
                        ? hyper->expression->factors[parameter->owner].axes
                        : 1);
}

void ik_gp_assign_variables(const ik_gp_space *space, ik_gp_pooling pooling,
                            ik_gp_variables *variables) {
    const ik_gp_hyper *hyper = space->hyper;
    variables->count = 0;
    variables->pooling = pooling;
    for (int64_t first = 0, i = 0; first < hyper->count; first = i) {
        bool tied = pooling.spread == 0 || hyper->parameters[first].isotropic;
        for (int64_t own = -1; i < end_of_group(hyper, first); i++) {
            if (!space->ranges[i].held && (own < 0 || !tied))
                own = variables->count++;
            variables->of[i] = space->ranges[i].held ? -1 : own;
        }
    }
}

typedef struct prior_sums {
    const ik_gp_variables *variables;
    double value, *gradient, *curvature;
} prior_sums;

/* Adds a prior on the mean of `count` variables from `first` on. */
static void add_for_mean(prior_sums *sums, density prior, int64_t first, int64_t count) {
    sums->value += prior.value;
    for (int64_t i = first; i < first + count; i++) {
        if (sums->gradient)
            sums->gradient[i] += prior.slope / (double)count;
        for (int64_t j = first; sums->curvature && j < first + count; j++)
            sums->curvature[i * sums->variables->count + j] +=
                prior.curvature / (double)(count * count);
    }
}

/* Of a deviation from the shared mean, in spreads. Its curvature is that deviation's weight. Each
 * is scaled so that Laplace's estimate charges nothing for an input of which the rows say nothing.
 */
static density pooling_density(ik_gp_pooling pooling, double z) {
    const double freedom = 2;
    if (!pooling.sparse)
        return normal(z, 1);
    double weight = (freedom + 1) / (freedom + z * z);
    return (density){(log1p(1 / freedom) - (freedom + 1) * log1p(z * z / freedom)) / 2, -weight * z,
                     weight};
}

/* A run of variables, and their offsets from the centres. */
typedef struct group {
    int64_t first, count;
    double offsets[IK_GP_MAX_INPUTS], mean;
} group;

static void add_pooling(const group *members, prior_sums *sums) {
    enum { REWEIGHTINGS = 40 };
    ik_gp_pooling pooling = sums->variables->pooling;
    int64_t count = members->count, stride = sums->variables->count;
    double weights[IK_GP_MAX_INPUTS], total = 0, spread = pooling.spread, shared = members->mean;
    for (int pass = 0; pass < (pooling.sparse ? REWEIGHTINGS : 1); pass++) {
        double weighted = total = 0;
        for (int64_t k = 0; k < count; k++) {
            weights[k] =
                pooling_density(pooling, (members->offsets[k] - shared) / spread).curvature;
            total += weights[k];
            weighted += weights[k] * members->offsets[k];
        }
        shared = weighted / total;
    }
    sums->value += unequal_odds * fmin(spread / IK_GP_USUAL_SPREAD, 1) -
                   (double)(count - 1) * log(spread) - log((double)count) / 2;
    for (int64_t k = 0, v = members->first; k < count; k++, v++) {
        density own = pooling_density(pooling, (members->offsets[k] - shared) / spread);
        add_for_mean(sums, (density){own.value, own.slope / spread, weights[k] / (spread * spread)},
                     v, 1);
        for (int64_t j = 0; sums->curvature && j < count; j++)
            sums->curvature[v * stride + members->first + j] -=
                weights[k] * weights[j] / (total * spread * spread);
    }
}

static void add_group(const ik_gp_space *space, const double *at, int64_t first, prior_sums *sums) {
    const ik_gp_parameter *parameter = &space->hyper->parameters[first];
    const int64_t *of = sums->variables->of;
    group members;
    members.first = members.count = 0;
    members.mean = 0;
    for (int64_t i = first; i < end_of_group(space->hyper, first); i++) {
        if (of[i] < 0 || (members.count && of[i] == members.first))
            continue;
        members.first = of[i] - members.count;
        double offset = members.offsets[members.count++] = at[i] - space->ranges[i].centre;
        members.mean += (offset - members.mean) / (double)members.count;
    }
    if (members.count > 1 && isfinite(sums->variables->pooling.spread)) {
        add_for_mean(sums, own_prior(space, parameter, members.mean), members.first, members.count);
        add_pooling(&members, sums);
        return;
    }
    for (int64_t k = 0; k < members.count; k++)
        add_for_mean(sums, own_prior(space, parameter, members.offsets[k]), members.first + k, 1);
}

double ik_gp_add_prior(const ik_gp_space *space, const ik_gp_variables *variables, const double *at,
                       double *gradient, double *curvature) {
    prior_sums sums = {variables, 0, gradient, curvature};
    for (int64_t first = 0; first < space->hyper->count; first = end_of_group(space->hyper, first))
        add_group(space, at, first, &sums);
    return sums.value;
}
