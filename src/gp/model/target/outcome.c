/* The integrals are trapezoid sums, whose error on smooth bell curves falls exponentially with the
 * step. Where a narrow distribution meets a wide one, the sum runs over the narrow one. */
#include "gp/model/target/outcome.h"

#include <float.h>
#include <math.h>

enum { MOST_NEWTON_STEPS = 200, LARGEST_SUMMED_COUNT = 300 };

/* A weight is dropped once its logarithm is this far below the peak's. */
static const double depth = 32;

typedef double (*integrand)(const ik_gp_outcome *outcome, double y, double at);

static double normal_below(double z) {
    return erfc(-z / M_SQRT2) / 2;
}

static double normal_log_density(double offset, double deviation) {
    return -(pow(offset / deviation, 2) + log(2 * M_PI)) / 2 - log(deviation);
}

/* The mean over the process's value, from -8 deviations to `reach`. */
static double over_process(const ik_gp_outcome *outcome, double step, double reach, integrand f,
                           double y) {
    double sum = 0;
    for (int k = (int)(-8 / step); k * step <= reach; k++)
        sum += exp(-k * step * k * step / 2) *
               f(outcome, y, outcome->mean + outcome->deviation * k * step);
    return sum * step / sqrt(2 * M_PI);
}

static double gamma_step(double shape) {
    return fmin(0.4, 0.6 / sqrt(shape));
}

/* The mean over the logarithm of a gamma variable of mean 1, which goes down to `lowest` at least.
 */
static double over_gamma(const ik_gp_outcome *outcome, double shape, double lowest, integrand f,
                         double y) {
    double step = gamma_step(shape), sum = 0, total = 0;
    for (int side = -1; side <= 1; side += 2)
        for (int k = side > 0;; k++) {
            double at = side * k * step, log_weight = shape * (at - expm1(at));
            if (log_weight < -depth + shape * lowest * (side < 0))
                break;
            total += exp(log_weight);
            sum += exp(log_weight) * f(outcome, y, at);
        }
    return sum / total;
}

/* ---- Classes ---- */

static double logistic(const ik_gp_outcome *outcome, double y, double at) {
    (void)outcome, (void)y;
    return 1 / (1 + exp(-at));
}

static double class_probability(ik_gp_outcome outcome) {
    enum { NODES = 60 };
    const double step = 0.6;
    double sum = 0;
    outcome.mean *= 1 + outcome.how->stretch;
    if (outcome.deviation < 1)
        return fmin(over_process(&outcome, 0.5, 8, logistic, 0), 1);
    for (int k = -NODES; k <= NODES; k++)
        sum +=
            normal_below((outcome.mean - k * step) / outcome.deviation) / (2 + 2 * cosh(k * step));
    return fmin(sum * step, 1);
}

/* ---- Student's t: normal noise whose precision is a gamma variable ---- */

static double mixed_deviation(const ik_gp_outcome *outcome, double log_precision) {
    return hypot(outcome->deviation, outcome->scale * exp(-log_precision / 2));
}

static double mixed_tail(const ik_gp_outcome *outcome, double offset, double at) {
    return normal_below(-offset / mixed_deviation(outcome, at));
}

static double mixed_density(const ik_gp_outcome *outcome, double offset, double at) {
    return exp(normal_log_density(offset, mixed_deviation(outcome, at)));
}

/* At this distance above the mean. */
static double over_precision(const ik_gp_outcome *outcome, integrand f, double offset) {
    double lowest = -2 * log1p(fmin(offset / outcome->scale, 1e100));
    return over_gamma(outcome, outcome->how->freedom / 2, lowest, f, offset);
}

/* The tail is convex, so Newton's steps from below rise to the answer. */
static double student_offset(const ik_gp_outcome *outcome, double z) {
    double tail = normal_below(-z), offset = z * hypot(outcome->deviation, outcome->scale / 2);
    for (int i = 0; i < MOST_NEWTON_STEPS; i++) {
        double step = (over_precision(outcome, mixed_tail, offset) - tail) /
                      over_precision(outcome, mixed_density, offset);
        offset = fmax(offset + step, 0);
        if (!(fabs(step) > 1e-6 * offset))
            break;
    }
    return offset;
}

/* ---- Counts ---- */

static double log_poisson(double count, double log_rate) {
    return count * log_rate - exp(log_rate) - lgamma_r(count + 1, &(int){0});
}

/* Past a few hundred, by Wilson and Hilferty's cube root, which is then within 2e-5. */
static double poisson_below(const ik_gp_outcome *outcome, double count, double log_rate) {
    (void)outcome;
    double rate = exp(log_rate), shape = count + 1;
    if (count > LARGEST_SUMMED_COUNT)
        return normal_below((1 - 1 / (9 * shape) - cbrt(rate / shape)) * 3 * sqrt(shape));
    double term = exp(-rate), sum = term;
    for (int k = 1; k <= count && term > 0; k++)
        sum += term *= rate / k;
    return sum;
}

/* A count is at most k if the rate is below the time of event k + 1, which is a gamma variable. */
static double rate_below(const ik_gp_outcome *outcome, double count, double at) {
    return normal_below((log(count + 1) + at - outcome->mean) / outcome->deviation);
}

static double count_below(const ik_gp_outcome *outcome, double count) {
    if (count < 0)
        return 0;
    return outcome->deviation > gamma_step(count + 1)
               ? over_gamma(outcome, count + 1, 0, rate_below, count)
               : over_process(outcome, 0.5, 8, poisson_below, count);
}

/* The least count that has this share at or below it: by widening steps from a guess, then halving.
 */
static double count_quantile(const ik_gp_outcome *outcome, double z) {
    double share = normal_below(z), spread = sqrt(pow(outcome->deviation, 2) + exp(-outcome->mean));
    double guess = floor(exp(outcome->mean + z * fmin(spread, outcome->deviation + 1)));
    if (!(guess < 1e15))
        return guess;
    bool enough = count_below(outcome, guess) >= share;
    double low = guess, high = guess, step = ceil(sqrt(guess) / 8 + 0.5);
    for (; enough == (count_below(outcome, enough ? (low -= step) : (high += step)) >= share) &&
           low >= 0 && high < 1e15;
         step *= 2)
        *(enough ? &high : &low) = enough ? low : high;
    while (high - low > 1) {
        double middle = floor((low + high) / 2);
        *(count_below(outcome, middle) >= share ? &high : &low) = middle;
    }
    return fmax(high, 0);
}

static double log_joint(const ik_gp_outcome *outcome, double count, double at) {
    return log_poisson(count, at) + normal_log_density(at - outcome->mean, outcome->deviation);
}

/* About the peak of the integrand, which Newton's steps reach from above. */
static double count_log_density(const ik_gp_outcome *outcome, double count) {
    if (outcome->deviation < 1e-9)
        return log_poisson(count, outcome->mean);
    double precision = pow(outcome->deviation, -2), sum = 0;
    double peak = fmin(fmax(outcome->mean, log(count + 1)), 100);
    for (int i = 0; i < MOST_NEWTON_STEPS; i++) {
        double step =
            (count - exp(peak) - precision * (peak - outcome->mean)) / (exp(peak) + precision);
        peak += step;
        if (fabs(step) < 1e-10)
            break;
    }
    double step = gamma_step(exp(peak) + precision), top = log_joint(outcome, count, peak);
    for (int side = -1; side <= 1; side += 2)
        for (int k = side > 0; k < 10000; k++) {
            double offset = side * k * step;
            double below = count * offset - exp(peak) * expm1(offset) -
                           precision * offset * (peak - outcome->mean + offset / 2);
            if (!(below > -depth))
                break;
            sum += exp(below);
        }
    return top + log(sum * step);
}

/* ---- Box-Cox ---- */

static double original_value(const ik_gp_outcome *outcome, double y, double at) {
    (void)y;
    return ik_gp_untransformed(outcome->how, at);
}

static double original_square(const ik_gp_outcome *outcome, double about, double at) {
    return pow(ik_gp_untransformed(outcome->how, at) - about, 2);
}

/* ---- Any target ---- */

/* A rate is a target under the logarithm. */
static const ik_gp_observation *link_of(const ik_gp_outcome *outcome) {
    static const ik_gp_observation of_rates = {.transform = IK_GP_LOG, .unit = 1};
    return outcome->how->family == IK_GP_POISSON ? &of_rates : outcome->how;
}

static bool is_count(const ik_gp_outcome *outcome) {
    return outcome->how->family == IK_GP_POISSON && outcome->measured;
}

void ik_gp_outcome_moments(const ik_gp_outcome *outcome, double *mean, double *deviation) {
    const ik_gp_observation *link = link_of(outcome);
    double variance = outcome->deviation * outcome->deviation;
    if (link->family == IK_GP_BERNOULLI) {
        *mean = class_probability(*outcome);
        *deviation = sqrt(*mean * (1 - *mean));
    } else if (!link->transform) {
        double widening = outcome->scale > 0 ? sqrt(link->freedom / (link->freedom - 2)) : 0;
        *mean = outcome->mean;
        *deviation = hypot(outcome->deviation, widening * outcome->scale);
    } else if (link->exponent > 0) {
        double reach = 8 + fmin(2 * outcome->deviation, sqrt(2 / link->exponent));
        *mean = over_process(outcome, 0.125, reach, original_value, 0);
        *deviation = sqrt(over_process(outcome, 0.125, reach, original_square, *mean));
    } else {
        variance = fmax(variance - (is_count(outcome) ? outcome->how->excess : 0), 0);
        variance = outcome->how->widest > 0 ? fmin(variance, outcome->how->widest) : variance;
        *mean = link->unit * exp(outcome->mean + variance / 2);
        *deviation = hypot(*mean * sqrt(expm1(variance)), is_count(outcome) ? sqrt(*mean) : 0);
    }
}

double ik_gp_outcome_quantile(const ik_gp_outcome *outcome, double z) {
    if (is_count(outcome))
        return count_quantile(outcome, z);
    if (outcome->scale > 0)
        return outcome->mean + copysign(student_offset(outcome, fabs(z)), z);
    return ik_gp_untransformed(link_of(outcome), outcome->mean + z * outcome->deviation);
}

void ik_gp_outcome_judge(const ik_gp_outcome *outcome, double y, double *log_density,
                         double *least_level) {
    const ik_gp_observation *link = link_of(outcome);
    if (isnan(y)) {
        *log_density = *least_level = NAN;
    } else if (is_count(outcome)) {
        *log_density = count_log_density(outcome, y);
        *least_level =
            fmax(fmax(1 - 2 * count_below(outcome, y), 2 * count_below(outcome, y - 1) - 1), 0);
    } else if (outcome->scale > 0) {
        double offset = fabs(y - outcome->mean);
        *log_density = log(fmax(over_precision(outcome, mixed_density, offset), DBL_MIN));
        *least_level = 1 - 2 * over_precision(outcome, mixed_tail, offset);
    } else {
        double offset = ik_gp_transformed(link, y) - outcome->mean;
        double jacobian = link->transform ? link->exponent * log(y / link->unit) - log(y) : 0;
        *log_density = normal_log_density(offset, outcome->deviation) + jacobian;
        *least_level = erf(fabs(offset) / outcome->deviation / M_SQRT2);
    }
}
