/* What the stages of a fit share. */
#ifndef IK_HMM_FIT_PROBLEM_H
#define IK_HMM_FIT_PROBLEM_H

#include "hmm/gaussian/pass.h"

typedef struct hmm_problem {
    ik_hmm_options options;
    hmm_series series;
    double *mean, *variance;  /* of each column; one that is constant has a variance of 1 */
    double *covariance_prior; /* for one state, unless the options have one for each */
    double *work;             /* for hmm_update */
    uint64_t draws;           /* the streams of the seed that are used up */
} hmm_problem;

/* ---- update.c ---- */

int64_t hmm_update_work(const ik_hmm_gaussian *model);

/* EM's update of some parts, from the statistics that a pass found for this estimate. */
void hmm_update(const hmm_problem *problem, const hmm_pass *pass, int parts,
                hmm_estimate *estimate);

/* ---- clusters.c ---- */

/* What makes two steps alike. */
typedef enum hmm_likeness {
    HMM_BY_SCALED_ROW,
    HMM_BY_ROW,
    HMM_BY_NEARBY_MEAN,
    HMM_BY_NEARBY_PRODUCTS, /* which show spread, correlation and dynamics */
    HMM_BY_PLACE            /* in its sequence */
} hmm_likeness;

/* Gives each of `count` observed steps a label below `clusters`, by k-means. */
ik_status hmm_cluster(hmm_problem *problem, hmm_shape shape, const hmm_series *series,
                      hmm_likeness likeness, const int64_t *steps, int64_t count, int clusters,
                      int32_t *labels);

/* ---- search.c ---- */

/* Replaces an estimate, whose given parts stay the start of every trial, by the best one found. */
ik_status hmm_find_start(hmm_problem *problem, hmm_estimate *estimate);

#endif
