/* The trials of the search for EM's start. They run on the CPU, so every device gets one start. */
#ifndef IK_HMM_FIT_TRIALS_H
#define IK_HMM_FIT_TRIALS_H

#include "hmm/fit/problem.h"

enum { HMM_TRIAL_ITERATIONS = 15 };
#define HMM_TRIAL_TOL 1e-4 /* a gain per step */

typedef struct hmm_search {
    hmm_problem *problem;
    hmm_series sample;
    hmm_pass pass; /* over the sample */
    hmm_estimate blank, trial, previous, *best;
    ik_hmm_progress progress;
    int64_t passes_left;
    int64_t *steps;
    int32_t *labels, *owners; /* of `steps`; and each step's likeliest state under `best` */
    double *losses, *widths;  /* for each state */
} hmm_search;

/* ---- trials.c ---- */

/* EM. Leaves an estimate with its likelihood, which is no lower than it began with. */
ik_status hmm_climb(hmm_search *self, hmm_estimate *estimate, int64_t iterations, double tol);
ik_status hmm_polish_best(hmm_search *self);

/* Fits states of the trial to clusters of steps: all the states, or with `pair` those two to the
 * steps of the first. */
ik_status hmm_fit_clusters(hmm_search *self, hmm_likeness likeness, const int *pair, int parts);
hmm_likeness hmm_likeness_of(const hmm_search *self, int64_t trial);

/* Sets the best estimate to the best of so many starts. */
ik_status hmm_try_starts(hmm_search *self, int64_t starts);

/* Mixes a share of the uniform distribution into some parts, so that EM can revive any entry. */
void hmm_soften(const ik_hmm_gaussian *model, int parts, double share);

/* ---- moves.c ---- */

ik_status hmm_try_moves(hmm_search *self);

#endif
