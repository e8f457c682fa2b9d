#include "gp/model/target/observation.h"

#include <math.h>
#include <string.h>

static const char *const family_names[] = {"gaussian", "student_t",   "heteroscedastic",
                                           "poisson",  "categorical", NULL};
static const char *const transform_names[] = {"none", "log", "boxcox", NULL};

/* Whole numbers are exact to a little beyond. */
static const double largest_count = 1e15;

/* NULL is the first. -1 if it is none of them. */
static int place_of(const char *name, const char *const *names) {
    for (int i = 0; names[i]; i++)
        if (!name || strcmp(name, names[i]) == 0)
            return i;
    return -1;
}

ik_status ik_gp_parse_observation(const char *likelihood, const char *transform,
                                  ik_gp_observation *how) {
    int family = place_of(likelihood, family_names), kind = place_of(transform, transform_names);
    if (family < 0)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "unknown likelihood '%.100s': choose gaussian, student_t, heteroscedastic, "
                       "poisson or categorical",
                       likelihood);
    if (kind < 0)
        return IK_FAIL(IK_ERR_ARGUMENT, "unknown transform '%.100s': choose log or boxcox",
                       transform);
    if (kind && family != IK_GP_GAUSSIAN && family != IK_GP_HETEROSCEDASTIC)
        return IK_FAIL(IK_ERR_ARGUMENT, "the %s likelihood takes no transform%s", likelihood,
                       family == IK_GP_STUDENT_T ? ", under which its mean would be infinite" : "");
    *how = (ik_gp_observation){family, kind, .unit = 1};
    return IK_OK;
}

const char *ik_gp_family_name(ik_gp_family family) {
    return family_names[family];
}

const char *ik_gp_transform_name(ik_gp_transform transform) {
    return transform_names[transform];
}

const char *ik_gp_observation_phrase(const ik_gp_observation *how) {
    static const char *const phrases[] = {"a transform", "the student_t likelihood",
                                          "the heteroscedastic likelihood",
                                          "the poisson likelihood", "a classifier"};
    return phrases[how->family];
}

ik_status ik_gp_check_targets(const ik_gp_observation *how, const char *name, const double *y,
                              int64_t rows, int64_t stride) {
    for (int64_t i = 0; i < rows; i++) {
        double value = y[i * stride];
        bool whole = isnan(value) || (value >= 0 && value == floor(value));
        if (how->transform && value <= 0)
            return IK_FAIL(IK_ERR_VALUE,
                           "'%.100s' is %g in row %" PRId64
                           ", but the %s transform needs positive targets%s",
                           name, value, i, transform_names[how->transform],
                           value == 0 ? "; for counts, choose the poisson likelihood" : "");
        if (how->family == IK_GP_POISSON && (!whole || value > largest_count))
            return IK_FAIL(IK_ERR_VALUE,
                           "'%.100s' is %.15g in row %" PRId64
                           ", but the poisson likelihood needs counts: whole numbers from 0 to %g",
                           name, value, i, largest_count);
        if (how->family == IK_GP_BERNOULLI && (!whole || value > 1))
            return IK_FAIL(IK_ERR_VALUE, "'%.100s' is %g in row %" PRId64 ", but must be 0 or 1",
                           name, value, i);
    }
    return IK_OK;
}

double ik_gp_transformed(const ik_gp_observation *how, double y) {
    if (!how->transform)
        return y;
    double logarithm = log(y) - log(how->unit);
    return how->exponent > 0 ? expm1(how->exponent * logarithm) / how->exponent : logarithm;
}

double ik_gp_untransformed(const ik_gp_observation *how, double value) {
    if (!how->transform)
        return value;
    double power = how->exponent;
    return how->unit * exp(power > 0 ? log1p(fmax(power * value, -1)) / power : value);
}
