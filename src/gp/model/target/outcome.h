/* The distribution of a target, given a normal belief about the process. */
#ifndef IK_GP_MODEL_TARGET_OUTCOME_H
#define IK_GP_MODEL_TARGET_OUTCOME_H

#include "gp/model/target/observation.h"

typedef struct ik_gp_outcome {
    const ik_gp_observation *how;
    double mean, deviation; /* of the process, with any noise that is normal */
    double scale;           /* of Student's noise on top of that, or 0 */
    bool measured;          /* a count, and not its rate */
} ik_gp_outcome;

/* A class's mean is its probability. */
void ik_gp_outcome_moments(const ik_gp_outcome *outcome, double *mean, double *deviation);

/* The quantile that a standard normal has at z. Not for classes, and nor is the next. */
double ik_gp_outcome_quantile(const ik_gp_outcome *outcome, double z);

/* The log density of y, and the least level whose central interval holds it. */
void ik_gp_outcome_judge(const ik_gp_outcome *outcome, double y, double *log_density,
                         double *least_level);

#endif
