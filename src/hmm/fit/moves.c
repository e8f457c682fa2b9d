/* EM's poor maxima mostly have two states on one regime, and one state on two others. So the state
 * that is least missed is moved to split another, for as long as that gains. */
#include "hmm/fit/trials.h"

#include <math.h>
#include <string.h>

enum { SPARE_STATES = 2 }; /* the least missed, which are tried in turn */
#define LEAST_GAIN 2e-4    /* per step */

/* Makes the trial the best estimate, with no way into one state. */
static void remove_state(hmm_search *self, int state) {
    const ik_hmm_gaussian *model = &self->trial.model;
    hmm_estimate_copy(&self->trial, self->best);
    hmm_soften(model, IK_HMM_ALL, 0.05);
    for (int64_t from = -1; from < model->states; from++) {
        double *row = from < 0 ? model->start : model->transition + from * model->states;
        const double rest = 1 - row[state];
        for (int to = 0; to < model->states; to++)
            row[to] = to == state ? 0 : row[to] / rest;
    }
}

/* Finds each step's state, how much each state would be missed, and how much it covers. */
static ik_status rank_states(hmm_search *self) {
    const ik_hmm_gaussian *model = &self->best->model;
    const int64_t states = model->states, count = hmm_moment_count(self->pass.shape);
    IK_TRY(hmm_pass_run(&self->pass, model, self->best->centres, HMM_STATISTICS));
    for (int64_t step = 0; step < self->sample.steps; step++) {
        const double *row = hmm_pass_table(&self->pass) + step * states;
        int32_t owner = 0;
        for (int32_t state = 1; state < states; state++)
            owner = row[state] > row[owner] ? state : owner;
        self->owners[step] = owner;
    }
    for (int state = 0; state < states; state++) {
        const double *covariance = model->covariances + state * hmm_covariance_size(model);
        self->widths[state] = log(self->pass.moments[(state + 1) * count - 1] + 1);
        for (int64_t i = 0; i < model->features; i++)
            self->widths[state] += log(covariance[hmm_variance_at(model, i)]) / 2;
        remove_state(self, state);
        IK_TRY(hmm_pass_run(&self->pass, &self->trial.model, NULL, HMM_LIKELIHOOD));
        self->losses[state] = self->best->log_likelihood - self->pass.log_likelihood;
    }
    self->passes_left -= 1 + states / 3;
    return IK_OK;
}

/* The state with `rank` others before it, in rising order of sign * value. */
static int state_of_rank(const double *values, int states, double sign, int rank) {
    for (int state = 0; state < states; state++) {
        int before = 0;
        for (int other = 0; other < states; other++)
            before += sign * values[other] < sign * values[state] ||
                      (values[other] == values[state] && other < state);
        if (before == rank)
            return state;
    }
    return 0;
}

static ik_status try_move(hmm_search *self, int spare, int split) {
    const ik_hmm_gaussian *model = &self->trial.model;
    const int64_t states = model->states;
    remove_state(self, spare);
    memcpy(model->transition + spare * states, model->transition + split * states,
           (size_t)states * sizeof(double));
    for (int64_t from = -1; from < states; from++) {
        double *row = from < 0 ? model->start : model->transition + from * states;
        row[spare] = row[split] /= 2;
    }
    const int parts = IK_HMM_MEANS | (model->covariance == IK_HMM_TIED ? 0 : IK_HMM_COVARIANCES);
    const hmm_likeness likeness = hmm_likeness_of(self, model->lags ? self->progress.trial : 0);
    self->progress.stage = "move";
    self->progress.trial++;
    IK_TRY(hmm_fit_clusters(self, likeness, (const int[]){split, spare}, parts));
    return hmm_climb(self, &self->trial, HMM_TRIAL_ITERATIONS, HMM_TRIAL_TOL);
}

ik_status hmm_try_moves(hmm_search *self) {
    const int states = self->pass.shape.states;
    const double least_gain = fmax(LEAST_GAIN * (double)self->sample.observed, 1);
    self->progress.trial = 0;
    for (bool has_gained = true; has_gained && self->passes_left > states;) {
        IK_TRY(rank_states(self));
        has_gained = false;
        for (int move = 0; move < SPARE_STATES * states && !has_gained && self->passes_left > 0;
             move++) {
            const int spare = state_of_rank(self->losses, states, 1, move / states);
            const int split = state_of_rank(self->widths, states, -1, move % states);
            if (spare == split)
                continue;
            IK_TRY(try_move(self, spare, split));
            has_gained = self->trial.log_likelihood > self->best->log_likelihood + least_gain;
        }
        if (has_gained) {
            hmm_estimate_copy(self->best, &self->trial);
            IK_TRY(hmm_polish_best(self));
        }
    }
    return IK_OK;
}
