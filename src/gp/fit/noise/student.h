/* Student's t noise, as normal noise whose variance has an unknown factor in each row. The factors
 * and the function are fitted in turn, which raises a variational bound on the likelihood. Unlike
 * Laplace's approximation, that keeps the diagonal positive at an outlier. */
#ifndef IK_GP_FIT_NOISE_STUDENT_H
#define IK_GP_FIT_NOISE_STUDENT_H

#include "gp/fit/problem.h"

#define IK_GP_USUAL_FREEDOM 4.0

/* Updates the problem's noise factors up to `passes` times, until no logarithm of one moves by
 * `tolerance`. *change gets the root mean square of what they moved in all. */
typedef struct ik_gp_reweighting {
    int passes;
    double tolerance;
    bool fits_freedom;
    double freedom, change;
} ik_gp_reweighting;

ik_status ik_gp_reweigh(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                        ik_gp_reweighting *reweighting);

/* The bound, less the likelihood of the normal noise with these factors. */
double ik_gp_student_correction(const ik_gp_data *data, double freedom);

#endif
