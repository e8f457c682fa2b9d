/* The search for EM's start.
 *
 * EM's poor maxima mostly have two states on one regime, and one state on two others. So after the
 * best of several starts, the search moves the state that is least missed to split another, for as
 * long as that gains. It runs on the CPU, on a sample of long data, so every device gets one start.
 * Its length follows from the sizes alone.
 */
#include "hmm/fit/problem.h"

#include <math.h>
#include <string.h>

enum {
    LEAST_SAMPLE = 20000,
    PIECE = 500,
    LEAST_CLUSTERED = 3000,
    MOST_STARTS = 10,
    TRIAL_ITERATIONS = 15,
    MOST_ITERATIONS = 200,
    SPARE_STATES = 2 /* the least missed, which are tried in turn */
};

#define BUDGET 4e11    /* multiply-adds, unless the fewest starts take more */
#define TRIAL_TOL 1e-4 /* per step, as is the next */
#define FINAL_TOL 2e-6
#define LEAST_GAIN 2e-4 /* of a move, per step */

typedef struct search {
    hmm_problem *problem;
    hmm_series sample;
    hmm_pass pass;
    hmm_estimate blank, trial, previous, *best;
    ik_hmm_progress progress;
    int64_t passes_left;
    int64_t *steps;
    int32_t *labels, *owners; /* of `steps`; and each step's likeliest state under `best` */
    double *losses, *widths;  /* for each state */
} search;

/* Leaves an estimate with its likelihood, which is no lower than it began with. */
static ik_status climb(search *self, hmm_estimate *estimate, int64_t iterations, double tol) {
    const ik_hmm_options *options = &self->problem->options;
    for (int64_t iteration = 0;; iteration++) {
        IK_TRY(hmm_pass_run(&self->pass, &estimate->model, estimate->centres, HMM_STATISTICS));
        self->passes_left--;
        const double gain =
            iteration ? self->pass.log_likelihood - estimate->log_likelihood : INFINITY;
        if (gain < 0) {
            hmm_estimate_copy(estimate, &self->previous);
            return IK_OK;
        }
        self->progress.log_likelihood = estimate->log_likelihood = self->pass.log_likelihood;
        if (options->progress)
            options->progress(options->user, &self->progress);
        if (iteration == iterations || !(gain >= tol * (double)self->sample.observed))
            return IK_OK;
        hmm_estimate_copy(&self->previous, estimate);
        hmm_update(self->problem, &self->pass, ~options->fixed, estimate);
    }
}

static ik_status polish_best(search *self) {
    self->progress.stage = "best";
    return climb(self, self->best,
                 ik_max(TRIAL_ITERATIONS, ik_min(MOST_ITERATIONS, self->passes_left)), FINAL_TOL);
}

/* Lists at most `most` observed steps, evenly spread: all, or with `owner` >= 0 that state's. */
static int64_t choose_steps(const search *self, int owner, int64_t most) {
    int64_t count = 0;
    for (int64_t step = 0; step < self->sample.steps; step++)
        if (self->sample.windows[step] >= 0 && (owner < 0 || self->owners[step] == owner))
            self->steps[count++] = step;
    for (int64_t i = 0; count > most && i < most; i++)
        self->steps[i] = self->steps[i * count / most];
    return ik_min(count, most);
}

/* Fits states of the trial to clusters of steps: all the states, or with `pair` those two to the
 * steps of the first. */
static ik_status fit_clusters(search *self, hmm_likeness likeness, const int *pair, int parts) {
    const hmm_shape shape = self->pass.shape;
    const int clusters = pair ? 2 : shape.states;
    const int64_t each = 10 * (int64_t)(shape.is_diagonal ? 4 : shape.window);
    const int64_t count =
        choose_steps(self, pair ? pair[0] : -1, ik_max(LEAST_CLUSTERED, each * clusters));
    if (count == 0)
        return IK_OK;
    IK_TRY(hmm_cluster(self->problem, shape, &self->sample, likeness, self->steps, count, clusters,
                       self->labels));
    double *table = hmm_pass_table(&self->pass);
    memset(table, 0, (size_t)(self->sample.steps * shape.states) * sizeof *table);
    for (int64_t i = 0; i < count; i++)
        table[self->steps[i] * shape.states + (pair ? pair[self->labels[i]] : self->labels[i])] = 1;
    IK_TRY(hmm_pass_weigh(&self->pass, &self->trial));
    hmm_problem without_prior = *self->problem; /* which would move states that have no label */
    without_prior.options.means_weight = NULL;
    hmm_update(&without_prior, &self->pass, parts, &self->trial);
    return IK_OK;
}

static hmm_likeness likeness_of(const search *self, int64_t trial) {
    const hmm_likeness plain[] = {HMM_BY_SCALED_ROW, HMM_BY_NEARBY_MEAN, HMM_BY_ROW,
                                  HMM_BY_NEARBY_PRODUCTS};
    const hmm_likeness lagged[] = {HMM_BY_NEARBY_PRODUCTS, HMM_BY_SCALED_ROW,
                                   HMM_BY_NEARBY_PRODUCTS, HMM_BY_NEARBY_MEAN};
    return (self->blank.model.lags ? lagged : plain)[trial % 4];
}

static ik_status try_starts(search *self, int64_t starts) {
    const ik_hmm_options *options = &self->problem->options;
    const int parts =
        IK_HMM_MEANS | (options->iterations ? IK_HMM_COVARIANCES & ~options->given : 0);
    self->progress.stage = "start";
    for (int64_t start = 0; start < starts; start++) {
        /* A matrix that is given may order the states in time, as a left-to-right one does. */
        const bool is_by_place = start == 1 && options->given & IK_HMM_TRANSITION;
        self->progress.trial = start + 1;
        hmm_estimate_copy(&self->trial, &self->blank);
        IK_TRY(
            fit_clusters(self, is_by_place ? HMM_BY_PLACE : likeness_of(self, start), NULL, parts));
        if (options->iterations)
            IK_TRY(climb(self, &self->trial, TRIAL_ITERATIONS, TRIAL_TOL));
        if (start == 0 || self->trial.log_likelihood > self->best->log_likelihood)
            hmm_estimate_copy(self->best, &self->trial);
    }
    return IK_OK;
}

/* Mixes a share of the uniform distribution into some parts, so that EM can revive any entry. */
static void soften(const ik_hmm_gaussian *model, int parts, double share) {
    const int64_t states = model->states;
    for (int64_t at = 0; parts & IK_HMM_START && at < states; at++)
        model->start[at] += share * (1 / (double)states - model->start[at]);
    for (int64_t at = 0; parts & IK_HMM_TRANSITION && at < states * states; at++)
        model->transition[at] += share * (1 / (double)states - model->transition[at]);
}

/* Makes the trial the best estimate, with no way into one state. */
static void remove_state(search *self, int state) {
    const ik_hmm_gaussian *model = &self->trial.model;
    hmm_estimate_copy(&self->trial, self->best);
    soften(model, IK_HMM_ALL, 0.05);
    for (int64_t from = -1; from < model->states; from++) {
        double *row = from < 0 ? model->start : model->transition + from * model->states;
        const double rest = 1 - row[state];
        for (int to = 0; to < model->states; to++)
            row[to] = to == state ? 0 : row[to] / rest;
    }
}

/* Finds each step's state, how much each state would be missed, and how much it covers. */
static ik_status rank_states(search *self) {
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

static ik_status try_move(search *self, int spare, int split) {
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
    const hmm_likeness likeness = likeness_of(self, model->lags ? self->progress.trial : 0);
    self->progress.stage = "move";
    self->progress.trial++;
    IK_TRY(fit_clusters(self, likeness, (const int[]){split, spare}, parts));
    return climb(self, &self->trial, TRIAL_ITERATIONS, TRIAL_TOL);
}

static ik_status try_moves(search *self) {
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
            IK_TRY(polish_best(self));
        }
    }
    return IK_OK;
}

static ik_status open_search(ik_pool *pool, search *self) {
    const hmm_problem *problem = self->problem;
    const ik_hmm_gaussian *model = &self->best->model;
    const hmm_shape shape = hmm_shape_of(model);
    const int64_t states = shape.states;
    /* A piece from the middle of a sequence would not follow a chain that the caller designed. */
    const bool cuts = !(problem->options.given & (IK_HMM_START | IK_HMM_TRANSITION));
    IK_TRY(
        hmm_series_sample(pool, &problem->series,
                          ik_max(LEAST_SAMPLE, 20 * states * (shape.window + ik_min(states, 32))),
                          cuts ? PIECE : problem->series.steps, &self->sample));
    IK_TRY(hmm_pass_open(pool, model, &self->sample, NULL, 0, HMM_STATISTICS, NULL, &self->pass));
    IK_TRY(hmm_estimate_new(pool, model, &self->blank));
    IK_TRY(hmm_estimate_new(pool, model, &self->trial));
    IK_TRY(hmm_estimate_new(pool, model, &self->previous));
    IK_TRY(IK_NEW(pool, self->steps, self->sample.steps));
    IK_TRY(IK_NEW(pool, self->labels, self->sample.steps));
    IK_TRY(IK_NEW(pool, self->owners, self->sample.steps));
    IK_TRY(IK_NEW(pool, self->losses, states));
    IK_TRY(IK_NEW(pool, self->widths, states));
    hmm_estimate_copy(&self->blank, self->best);
    const int64_t per_state = 4 * states + hmm_parameter_count(shape) + hmm_moment_count(shape);
    self->passes_left = (int64_t)fmin(BUDGET / (double)(self->sample.steps * states * per_state),
                                      (double)(1000 + 200 * states));
    return IK_OK;
}

static ik_status run_search(ik_pool *pool, search *self) {
    const ik_hmm_options *options = &self->problem->options;
    const int states = self->best->model.states;
    IK_TRY(open_search(pool, self));
    const int64_t affordable = self->passes_left / 4 / TRIAL_ITERATIONS;
    const int64_t starts =
        options->starts ? options->starts : ik_max(2, ik_min(affordable, MOST_STARTS));
    IK_TRY(try_starts(self, states == 1 || !options->iterations ? 1 : starts));
    if (!options->iterations)
        return IK_OK;
    IK_TRY(polish_best(self));
    if (states > 1 && !options->given && !options->fixed)
        IK_TRY(try_moves(self));
    if (self->sample.windows != self->problem->series.windows)
        soften(&self->best->model, ~options->given, 1e-3);
    return IK_OK;
}

ik_status hmm_search(hmm_problem *problem, hmm_estimate *estimate) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, run_search(&pool, &(search){problem, .best = estimate}));
}
