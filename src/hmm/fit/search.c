/* The search for EM's start: several starts, then moves, on a sample of long data. Its length
 * follows from the sizes and the results, never from a clock. */
#include "hmm/fit/trials.h"

#include <math.h>
#include <string.h>

enum {
    LEAST_SAMPLE = 20000,
    PIECE = 125,
    MOST_STARTS = 10,
    MOST_ADDED = 12,
    DECIDING_ITERATIONS = 3
};

#define BUDGET 3e11 /* multiply-adds, unless the fewest starts take more */

static ik_status use_sample(ik_pool *pool, hmm_search *self, const hmm_series *pieces,
                            const bool *is_chosen) {
    IK_TRY(hmm_series_choose(pool, pieces, is_chosen, &self->sample));
    IK_TRY(IK_NEW(pool, self->steps, self->sample.steps));
    IK_TRY(IK_NEW(pool, self->labels, self->sample.steps));
    IK_TRY(IK_NEW(pool, self->owners, self->sample.steps));
    const hmm_shape shape = hmm_shape_of(&self->best->model);
    const int64_t states = shape.states;
    const int64_t per_state = 4 * states + hmm_parameter_count(shape) + hmm_moment_count(shape);
    self->passes_left = (int64_t)fmin(BUDGET / (double)(self->sample.steps * states * per_state),
                                      (double)(1000 + 200 * states));
    return hmm_pass_open(pool, &self->best->model, &self->sample, NULL, 0, HMM_STATISTICS, NULL,
                         &self->pass);
}

/* Counts each piece's observed steps, and chooses an even spread with about `wanted` of them. */
static void choose_evenly(const hmm_series *pieces, int64_t wanted, int64_t *counts,
                          bool *is_chosen) {
    const double share = (double)wanted / (double)pieces->observed;
    for (int64_t n = 0, step = 0, seen = 0, taken = 0; n < pieces->sequences; n++) {
        counts[n] = 0;
        for (const int64_t end = step + pieces->lengths[n]; step < end; step++)
            counts[n] += pieces->windows[step] >= 0;
        seen += counts[n];
        is_chosen[n] = share >= 1 || (double)taken < share * (double)seen;
        taken += is_chosen[n] ? counts[n] : 0;
    }
}

/* Chooses the pieces whose likelihoods are much further below the average than any in the sample,
 * the worst first, and returns how many. */
static int choose_unexplained(const hmm_series *pieces, const hmm_pass *pass, const int64_t *counts,
                              bool *is_chosen) {
    double *deficits = pass->likelihoods, in_sample = 0, sum = 0, count = 0;
    for (int64_t n = 0; n < pieces->sequences; n++) {
        sum += is_chosen[n] ? deficits[n] : 0;
        count += is_chosen[n] ? (double)counts[n] : 0;
    }
    for (int64_t n = 0; n < pieces->sequences; n++) {
        deficits[n] = sum / count * (double)counts[n] - deficits[n];
        in_sample = is_chosen[n] ? fmax(in_sample, deficits[n]) : in_sample;
    }
    for (int added = 0;; added++) {
        int64_t worst = -1;
        for (int64_t n = 0; n < pieces->sequences; n++)
            if (!is_chosen[n] && deficits[n] > (worst < 0 ? 2 * in_sample : deficits[worst]))
                worst = n;
        if (worst < 0 || added == MOST_ADDED)
            return added;
        is_chosen[worst] = true;
    }
}

/* A sample can miss a rare regime. The moves are tried again with the pieces that look like one;
 * since those then weigh too much, all the rows decide between the two results. */
static ik_status seek_rare_states(ik_pool *pool, hmm_search *self, const hmm_series *pieces,
                                  const int64_t *counts, bool *is_chosen) {
    hmm_estimate before;
    hmm_pass whole;
    IK_TRY(hmm_pass_open(pool, &self->best->model, pieces, NULL, 0, HMM_STATISTICS, NULL, &whole));
    IK_TRY(hmm_pass_run(&whole, &self->best->model, NULL, HMM_LIKELIHOOD));
    if (!choose_unexplained(pieces, &whole, counts, is_chosen))
        return IK_OK;
    IK_TRY(hmm_estimate_new(pool, &self->best->model, &before));
    hmm_estimate_copy(&before, self->best);
    IK_TRY(use_sample(pool, self, pieces, is_chosen));
    IK_TRY(hmm_polish_best(self));
    IK_TRY(hmm_try_moves(self));
    self->sample = *pieces;
    self->pass = whole;
    self->progress.stage = "best";
    hmm_soften(&self->best->model, IK_HMM_ALL, 1e-3);
    IK_TRY(hmm_climb(self, self->best, DECIDING_ITERATIONS, HMM_TRIAL_TOL));
    IK_TRY(hmm_climb(self, &before, DECIDING_ITERATIONS, HMM_TRIAL_TOL));
    if (before.log_likelihood > self->best->log_likelihood)
        hmm_estimate_copy(self->best, &before);
    return IK_OK;
}

static ik_status run_search(ik_pool *pool, hmm_search *self) {
    const hmm_series *series = &self->problem->series;
    const ik_hmm_options *options = &self->problem->options;
    const ik_hmm_gaussian *model = &self->best->model;
    const int64_t states = model->states, window = hmm_shape_of(model).window;
    IK_TRY(hmm_estimate_new(pool, model, &self->blank));
    IK_TRY(hmm_estimate_new(pool, model, &self->trial));
    IK_TRY(hmm_estimate_new(pool, model, &self->previous));
    IK_TRY(IK_NEW(pool, self->losses, states));
    IK_TRY(IK_NEW(pool, self->widths, states));
    hmm_estimate_copy(&self->blank, self->best);

    const int64_t wanted = ik_max(LEAST_SAMPLE, 20 * states * (window + ik_min(states, 32)));
    const bool samples = series->observed > wanted;
    hmm_series pieces = *series;
    int64_t *counts;
    bool *is_chosen;
    /* A piece from the middle of a sequence would not follow a chain that the caller designed. */
    if (samples && !(options->given & (IK_HMM_START | IK_HMM_TRANSITION)))
        IK_TRY(hmm_series_cut(pool, series, PIECE, &pieces));
    IK_TRY(IK_NEW(pool, counts, pieces.sequences));
    IK_TRY(IK_NEW(pool, is_chosen, pieces.sequences));
    choose_evenly(&pieces, wanted, counts, is_chosen);
    IK_TRY(use_sample(pool, self, &pieces, is_chosen));

    const int64_t affordable = ik_min(self->passes_left / 4 / HMM_TRIAL_ITERATIONS, MOST_STARTS);
    const int64_t starts = options->starts ? options->starts : ik_max(affordable, 2);
    IK_TRY(hmm_try_starts(self, states == 1 || !options->iterations ? 1 : starts));
    if (!options->iterations)
        return IK_OK;
    IK_TRY(hmm_polish_best(self));
    const bool moves = states > 1 && !options->given && !options->fixed;
    if (moves)
        IK_TRY(hmm_try_moves(self));
    if (samples)
        hmm_soften(model, ~options->given, 1e-3);
    if (!samples || !moves)
        return IK_OK;
    IK_TRY(seek_rare_states(pool, self, &pieces, counts, is_chosen));
    hmm_soften(model, IK_HMM_START, 1e-3);
    return IK_OK;
}

ik_status hmm_find_start(hmm_problem *problem, hmm_estimate *estimate) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, run_search(&pool, &(hmm_search){problem, .best = estimate}));
}
