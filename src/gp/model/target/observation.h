/* How a target follows from the Gaussian process: its likelihood, and its transform. */
#ifndef IK_GP_MODEL_TARGET_OBSERVATION_H
#define IK_GP_MODEL_TARGET_OBSERVATION_H

#include "gp/fit/problem.h"

typedef enum ik_gp_transform { IK_GP_UNTRANSFORMED, IK_GP_LOG, IK_GP_BOX_COX } ik_gp_transform;

#define IK_GP_LARGEST_EXPONENT 2.0

/* All zeros is a Gaussian target as it is. */
typedef struct ik_gp_observation {
    ik_gp_family family;
    ik_gp_transform transform;
    double exponent, unit; /* a transform is ((y / unit)^exponent - 1) / exponent, or its limit */
    double freedom;        /* Student's */
    double stretch;        /* of a class: the process's mean counts 1 + stretch times */
    /* Of counts: their mean and deviation leave out `excess` of the log rate's variance, and take
     * at most `widest`, unless that is 0. */
    double excess, widest;
} ik_gp_observation;

static inline bool ik_gp_is_plain(const ik_gp_observation *how) {
    return how->family == IK_GP_GAUSSIAN && !how->transform;
}

/* Whether the target's mean is not the process's own. */
static inline bool ik_gp_has_link(const ik_gp_observation *how) {
    return how->transform || ik_gp_needs_laplace(how->family);
}

/* Either name may be NULL. Refuses a pair that has no meaning. */
ik_status ik_gp_parse_observation(const char *likelihood, const char *transform,
                                  ik_gp_observation *how);
const char *ik_gp_family_name(ik_gp_family family);
const char *ik_gp_transform_name(ik_gp_transform transform);

/* As in "the poisson likelihood", for what makes a target other than plain. */
const char *ik_gp_observation_phrase(const ik_gp_observation *how);

/* Refuses a target that cannot have been observed so. NaN passes. */
ik_status ik_gp_check_targets(const ik_gp_observation *how, const char *name, const double *y,
                              int64_t rows, int64_t stride);

double ik_gp_transformed(const ik_gp_observation *how, double y);

/* Below Box-Cox's range, it gives 0. */
double ik_gp_untransformed(const ik_gp_observation *how, double value);

#endif
