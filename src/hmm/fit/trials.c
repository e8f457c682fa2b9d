#include "hmm/fit/trials.h"

#include <math.h>
#include <string.h>

enum { LEAST_CLUSTERED = 3000, MOST_ITERATIONS = 200 };
#define FINAL_TOL 2e-6

ik_status hmm_climb(hmm_search *self, hmm_estimate *estimate, int64_t iterations, double tol) {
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

ik_status hmm_polish_best(hmm_search *self) {
    self->progress.stage = "best";
    return hmm_climb(self, self->best,
                     ik_max(HMM_TRIAL_ITERATIONS, ik_min(MOST_ITERATIONS, self->passes_left)),
                     FINAL_TOL);
}

/* Lists at most `most` observed steps, evenly spread: all, or with `owner` >= 0 that state's. */
static int64_t choose_steps(const hmm_search *self, int owner, int64_t most) {
    int64_t count = 0;
    for (int64_t step = 0; step < self->sample.steps; step++)
        if (self->sample.windows[step] >= 0 && (owner < 0 || self->owners[step] == owner))
            self->steps[count++] = step;
    for (int64_t i = 0; count > most && i < most; i++)
        self->steps[i] = self->steps[i * count / most];
    return ik_min(count, most);
}

ik_status hmm_fit_clusters(hmm_search *self, hmm_likeness likeness, const int *pair, int parts) {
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

hmm_likeness hmm_likeness_of(const hmm_search *self, int64_t trial) {
    const hmm_likeness plain[] = {HMM_BY_SCALED_ROW, HMM_BY_NEARBY_MEAN, HMM_BY_ROW,
                                  HMM_BY_NEARBY_PRODUCTS};
    const hmm_likeness lagged[] = {HMM_BY_NEARBY_PRODUCTS, HMM_BY_SCALED_ROW,
                                   HMM_BY_NEARBY_PRODUCTS, HMM_BY_NEARBY_MEAN};
    return (self->blank.model.lags ? lagged : plain)[trial % 4];
}

ik_status hmm_try_starts(hmm_search *self, int64_t starts) {
    const ik_hmm_options *options = &self->problem->options;
    const int parts =
        IK_HMM_MEANS | (options->iterations ? IK_HMM_COVARIANCES & ~options->given : 0);
    self->progress.stage = "start";
    for (int64_t start = 0; start < starts; start++) {
        /* A matrix that is given may order the states in time, as a left-to-right one does. */
        const bool is_by_place = start == 1 && options->given & IK_HMM_TRANSITION;
        self->progress.trial = start + 1;
        hmm_estimate_copy(&self->trial, &self->blank);
        IK_TRY(hmm_fit_clusters(self, is_by_place ? HMM_BY_PLACE : hmm_likeness_of(self, start),
                                NULL, parts));
        if (options->iterations)
            IK_TRY(hmm_climb(self, &self->trial, HMM_TRIAL_ITERATIONS, HMM_TRIAL_TOL));
        if (start == 0 || self->trial.log_likelihood > self->best->log_likelihood)
            hmm_estimate_copy(self->best, &self->trial);
    }
    return IK_OK;
}

void hmm_soften(const ik_hmm_gaussian *model, int parts, double share) {
    const int64_t states = model->states;
    for (int64_t at = 0; parts & IK_HMM_START && at < states; at++)
        model->start[at] += share * (1 / (double)states - model->start[at]);
    for (int64_t at = 0; parts & IK_HMM_TRANSITION && at < states * states; at++)
        model->transition[at] += share * (1 / (double)states - model->transition[at]);
}
