/* Using a model: scores, posteriors, paths and samples. */
#include "hmm/gaussian/pass.h"

#include <isokern/random.h>
#include <string.h>

/* Spreads the steps' results over the rows. A sequence with no steps gets `otherwise`. */
static void align_with_rows(const hmm_series *series, char *out, size_t bytes,
                            const void *otherwise) {
    int64_t step = series->steps, row = series->rows;
    for (int64_t n = series->sequences; n-- > 0 && row > step;) {
        const int64_t steps = series->lengths[n], first = row - hmm_series_rows_in(series, n);
        step -= steps;
        row -= steps;
        const char *earliest = memmove(out + row * bytes, out + step * bytes, steps * bytes);
        while (row > first)
            memcpy(out + --row * bytes, steps ? earliest : otherwise, bytes);
    }
}

static ik_status infer(ik_pool *pool, const ik_hmm_gaussian *given, const ik_hmm_data *data,
                       hmm_goal goal, double *log_likelihood, void *out) {
    ik_hmm_gaussian model;
    hmm_series series;
    hmm_pass pass;
    IK_TRY(hmm_model_read(given, IK_HMM_ALL, &model));
    IK_TRY(hmm_series_read(pool, &model, data, &series));
    if (!log_likelihood || (goal == HMM_PATH && !out))
        return IK_FAIL(IK_ERR_ARGUMENT, "the place for a result is NULL");
    IK_TRY(hmm_pass_open(pool, &model, &series, series.given.devices, series.given.device_count,
                         goal, out, &pass));
    IK_TRY(hmm_pass_run(&pass, &model, NULL, goal));
    *log_likelihood = pass.log_likelihood;
    int64_t likeliest = 0;
    for (int64_t state = 0; state < model.states; state++)
        likeliest = model.start[state] > model.start[likeliest] ? state : likeliest;
    if (goal == HMM_PATH)
        align_with_rows(&series, out, sizeof likeliest, &likeliest);
    if (goal == HMM_POSTERIORS)
        align_with_rows(&series, out, (size_t)model.states * sizeof(double), model.start);
    return IK_OK;
}

ik_status ik_hmm_gaussian_score(const ik_hmm_gaussian *model, const ik_hmm_data *data,
                                double *log_likelihood, double *posteriors) {
    ik_pool pool = {0};
    const hmm_goal goal = posteriors ? HMM_POSTERIORS : HMM_LIKELIHOOD;
    return ik_pool_release(&pool, infer(&pool, model, data, goal, log_likelihood, posteriors));
}

ik_status ik_hmm_gaussian_decode(const ik_hmm_gaussian *model, const ik_hmm_data *data,
                                 double *log_prob, int64_t *path) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, infer(&pool, model, data, HMM_PATH, log_prob, path));
}

/* Probabilities may sum to a little under 1; the last possible state takes the rest. */
static int64_t draw_state(const double *probabilities, int64_t states, double uniform) {
    int64_t chosen = 0;
    for (int64_t state = 0; state < states && uniform >= 0; state++) {
        chosen = probabilities[state] > 0 ? state : chosen;
        uniform -= probabilities[state];
    }
    return chosen;
}

/* Turns a row of standard normals into a state's emission. */
static void emit(const ik_hmm_gaussian *model, const double *factor, int64_t state, int64_t step,
                 double *row) {
    const int64_t d = model->features, earlier = model->lags * d;
    for (int64_t i = d; i-- > 0;) {
        double value = 0;
        for (int64_t j = hmm_has_matrices(model) ? 0 : i; j <= i; j++)
            value += factor[hmm_has_matrices(model) ? i * d + j : i] * row[j];
        for (int64_t j = ik_max(earlier - step * d, 0); j < earlier; j++)
            value += *hmm_coefficient(model, state, i, j) * row[j - earlier];
        row[i] = value + model->means[state * d + i];
    }
}

static ik_status sample(ik_pool *pool, const ik_hmm_gaussian *model, uint64_t seed,
                        int32_t first_state, int64_t steps, double *x, int64_t *states) {
    const int64_t d = model->features, size = hmm_covariance_size(model);
    double *factors, *whole, *uniforms;
    IK_TRY(IK_NEW(pool, factors, model->states * size));
    IK_TRY(IK_NEW(pool, whole, d * d));
    IK_TRY(IK_NEW(pool, uniforms, steps));
    for (int64_t state = 0; state < model->states; state++) {
        IK_TRY(hmm_factor_covariance(model, state, whole));
        for (int64_t at = 0; at < size; at++)
            factors[state * size + at] = whole[hmm_has_matrices(model) ? at : at * (d + 1)];
    }
    const ik_tensor chances = ik_vector(uniforms, IK_HOST, IK_FLOAT64, steps);
    const ik_tensor normals = ik_vector(x, IK_HOST, IK_FLOAT64, steps * d);
    IK_TRY(ik_random_uniform(NULL, &(ik_random_key){.seed = seed}, 0, &chances));
    IK_TRY(ik_random_normal(NULL, &(ik_random_key){.seed = seed, .stream = 1}, 0, &normals));
    for (int64_t step = 0, state = first_state; step < steps; step++) {
        if (step || state < 0)
            state = draw_state(step ? model->transition + state * model->states : model->start,
                               model->states, uniforms[step]);
        states[step] = state;
        emit(model, factors + state * size, state, step, x + step * d);
    }
    return IK_OK;
}

ik_status ik_hmm_gaussian_sample(const ik_hmm_gaussian *model, uint64_t seed, int32_t first_state,
                                 int64_t steps, double *x, int64_t *states) {
    ik_hmm_gaussian checked;
    ik_pool pool = {0};
    IK_TRY(hmm_model_read(model, IK_HMM_ALL, &checked));
    if (first_state < -1 || first_state >= checked.states)
        return IK_FAIL(IK_ERR_ARGUMENT, "the first state is %d, but the states are 0 to %d",
                       first_state, checked.states - 1);
    if (steps < 0 || (steps && (!x || !states)))
        return IK_FAIL(IK_ERR_ARGUMENT, "the steps are negative, or the place for them is NULL");
    return ik_pool_release(&pool, sample(&pool, &checked, seed, first_state, steps, x, states));
}
