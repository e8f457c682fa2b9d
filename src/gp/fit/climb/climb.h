/* A trust-region ascent from one start, on one sample of the rows.
 *
 * A library's L-BFGS does not serve here. Its line search needs values and gradients that agree,
 * which sampled ones do not, and it spends dozens of evaluations learning a curvature that the
 * average information gives at once.
 */
#ifndef IK_GP_FIT_CLIMB_CLIMB_H
#define IK_GP_FIT_CLIMB_CLIMB_H

#include "gp/fit/climb/ascent.h"
#include "gp/fit/climb/priors.h"
#include "gp/fit/likelihood.h"
#include "gp/fit/sample.h"

/* With this many rows for each free hyperparameter, overfitting them costs under 0.01 a row. */
enum { IK_GP_AMPLE_ROWS = 64 };

typedef struct ik_gp_candidate {
    double *at; /* the hyperparameters' logarithms */
    ik_gp_pooling pooling;
    bool keeps_trend; /* the ranges' bounds for a trend hold */
    bool from_cells;  /* it rests on a scale that a random subset does not show */

    /* On the sample that it last climbed; minus infinity where the matrix was singular. */
    double objective; /* the likelihood plus the log prior */
    double score;     /* the log evidence, less what predicting from one point of it loses */
    double fitted;    /* the effective number of hyperparameters */
    bool converged;
} ik_gp_candidate;

typedef struct ik_gp_point {
    double *at, *variables;
    ik_gp_evaluation evaluation; /* of the likelihood, by the hyperparameters */
    double objective, *gradient; /* with the prior, by the variables */
} ik_gp_point;

typedef struct ik_gp_climber {
    ik_pool pool;
    const ik_gp_space *space;
    ik_gp_hyper *hyper;
    void (*evaluated)(void *context);
    ik_status (*stepped)(void *context, const ik_gp_candidate *candidate); /* optional */
    void *context;

    const ik_gp_sample *sample;
    bool scoring;  /* without it, a candidate's score is its objective */
    bool reusable; /* `best` holds a whole evaluation on this sample */
    ik_gp_point best, trial;
    ik_gp_evaluation block;
    ik_gp_variables variables;
    double *lower, *upper, *step, *fall;
    double *overshoot; /* per variable: the curvature that its last long step too far has shown */
    ik_ascent model;
} ik_gp_climber;

/* The caller has set the fields up to `context`, and releases the pool even after a failure. */
ik_status ik_gp_climber_open(ik_gp_climber *climber, const ik_gp_problem *problem);

/* The sample must outlive the climbs on it. */
void ik_gp_climber_use(ik_gp_climber *climber, const ik_gp_sample *sample, bool scoring);

/* A copy of `from`, in the climber's pool. */
ik_status ik_gp_candidate_clone(ik_gp_climber *climber, const ik_gp_candidate *from,
                                ik_gp_candidate *to);
void ik_gp_candidate_copy(const ik_gp_climber *climber, const ik_gp_candidate *from,
                          ik_gp_candidate *to);

/* Gives the hyperparameters these logarithms, on every rank of the sample. */
ik_status ik_gp_climber_set(const ik_gp_climber *climber, double *at);

/* Moves the candidate up until a step promises less than `coarseness`, or less than is worth having
 * at all; infinity only evaluates it. Leaves its evaluation in climber->best. IK_ERR_NUMERIC means
 * that the start is singular at any noise and any usual length scale. */
ik_status ik_gp_climb(ik_gp_climber *climber, double coarseness, ik_gp_candidate *candidate);

#endif
