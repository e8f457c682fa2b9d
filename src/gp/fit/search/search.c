#include "gp/fit/search/search.h"

#include "gp/fit/search/period.h"
#include "gp/fit/search/residuals.h"
#include "gp/fit/search/starts.h"

#include <math.h>

enum { CELLS = 12, CELL_ROWS = 128, MOST_MISSED_SCALES = 3 };

/* Gains of the log likelihood: one too small to decide between candidates, one that shows a
 * difference, and one that no wider spread makes up for. */
static const double coarseness = 0.05, clear_gain = 3, decisive_gain = 8;

/* A gain for each row that would shrink the errors by as much. */
static const double worthwhile_gain = 0.03;

typedef struct search {
    ik_gp_climber *climber;
    const ik_gp_space *space;
    ik_gp_problem problem; /* all rows, on the host */
    ik_gp_sample subset, cells;
    ik_pool cell_pool;
    bool scoring;
    ik_gp_starts starts;
    ik_gp_candidate *best, alternative, trial;
} search;

/* Climbs from the trial, which replaces `best` if it ends higher by more than the margin. */
static ik_status climb_and_keep_best(ik_gp_climber *climber, ik_gp_candidate *trial, double margin,
                                     ik_gp_candidate *best) {
    ik_status status = ik_gp_climb(climber, coarseness, trial);
    if (trial->score > best->score + margin)
        ik_gp_candidate_copy(climber, trial, best);
    return status == IK_ERR_NUMERIC ? IK_OK : status;
}

/* ---- How far length scales may differ ---- */

static bool has_several_lengths(const ik_gp_hyper *hyper) {
    bool several = false;
    for (int f = 0; f < hyper->expression->factor_count; f++) {
        const ik_gp_factor *factor = &hyper->expression->factors[f];
        several |= factor->axes > 1 && factor->kind != IK_GP_LINEAR &&
                   !hyper->parameters[factor->first_parameter].isotropic;
    }
    return several;
}

ik_status ik_gp_choose_spread(ik_gp_climber *climber, ik_gp_candidate *best) {
    ik_gp_candidate trial;
    if (!has_several_lengths(climber->hyper))
        return IK_OK;
    /* Laplace's evidence for classes is rough, and flatters length scales that part them. */
    double margin = climber->sample->blocks->data.family == IK_GP_BERNOULLI ? clear_gain : 0;
    IK_TRY(ik_gp_candidate_clone(climber, best, &trial));
    while (trial.pooling.spread < IK_GP_WIDEST_SPREAD &&
           trial.score > best->score - decisive_gain) {
        trial.pooling.spread = fmax(2 * trial.pooling.spread, IK_GP_NARROWEST_SPREAD);
        IK_TRY(climb_and_keep_best(climber, &trial, climber->scoring ? margin : -INFINITY, best));
    }
    if (!climber->scoring || best->pooling.spread == 0 || best->pooling.sparse)
        return IK_OK;
    /* This comes last, since from a narrow start it would give up on the weaker inputs. */
    ik_gp_candidate_copy(climber, best, &trial);
    trial.pooling = (ik_gp_pooling){IK_GP_NARROWEST_SPREAD, .sparse = true};
    return climb_and_keep_best(climber, &trial, margin, best);
}

/* ---- Starts on the subset ---- */

/* Wide enough for an input to stand out. Without scores, only like spreads compare. */
static double first_free_spread(const search *s) {
    return s->scoring ? IK_GP_USUAL_SPREAD : s->best->pooling.spread;
}

/* One length scale for all of a factor's inputs, unless the user gave them. */
static ik_status climb_starts(search *s, bool keeps_trend, ik_gp_candidate *best) {
    bool sought = ik_gp_space_seeks_lengths(s->space);
    for (int number = 0; number < s->starts.count; number++) {
        s->trial = (ik_gp_candidate){
            s->trial.at, {sought ? 0 : IK_GP_NARROWEST_SPREAD, false}, .keeps_trend = keeps_trend};
        ik_gp_start_at(&s->starts, number, s->trial.at);
        IK_TRY(climb_and_keep_best(s->climber, &s->trial, 0, best));
    }
    return IK_OK;
}

/* Where one length scale explains nothing, its maximum is a flat place to go on from. */
static ik_status climb_unshared(search *s) {
    if (!has_several_lengths(s->space->hyper) || !ik_gp_space_seeks_lengths(s->space))
        return IK_OK;
    double before = s->best->score;
    s->trial = (ik_gp_candidate){s->trial.at, .pooling.spread = first_free_spread(s)};
    ik_gp_start_at(&s->starts, 0, s->trial.at);
    IK_TRY(climb_and_keep_best(s->climber, &s->trial, clear_gain, s->best));
    return s->best->score > before ? ik_gp_choose_spread(s->climber, s->best) : IK_OK;
}

static ik_status climb_restarts(search *s, ik_gp_candidate *best) {
    for (int restart = 1; restart <= s->space->restarts; restart++) {
        ik_gp_candidate_copy(s->climber, best, &s->trial);
        IK_TRY(ik_gp_draw_start(&s->starts, s->problem.seed, restart, s->trial.at));
        IK_TRY(climb_and_keep_best(s->climber, &s->trial, 0, best));
    }
    return IK_OK;
}

/* ---- Periods ---- */

static bool is_sought_period(const ik_gp_space *space, int64_t index) {
    return space->hyper->parameters[index].role == IK_GP_PERIOD && !space->ranges[index].given;
}

/* A periodogram's peak may be an overtone, so its multiples compete with it. */
static ik_status find_fundamental(search *s, int64_t index) {
    static const int multiples[] = {2, 3, 5, 7};
    const ik_gp_hyper *hyper = s->space->hyper;
    const ik_gp_range *range = &s->space->ranges[index];
    int64_t length = index - hyper->expression->factors[hyper->parameters[index].owner].axes;
    double twice_in_the_data = range->unit + log(sqrt(3));
    for (size_t i = 0; i < sizeof multiples / sizeof *multiples;) {
        double before = s->best->score;
        ik_gp_candidate_copy(s->climber, s->best, &s->trial);
        s->trial.at[index] += log(multiples[i]);
        s->trial.at[length] = fmin(s->trial.at[length], 0) - log(multiples[i]);
        if (s->trial.at[index] < twice_in_the_data)
            IK_TRY(climb_and_keep_best(s->climber, &s->trial, clear_gain, s->best));
        i += s->best->score == before;
    }
    return IK_OK;
}

static ik_status climb_periods(ik_pool *pool, search *s) {
    ik_gp_range *ranges = s->space->ranges;
    ik_gp_peaks *peaks;
    IK_TRY(IK_NEW(pool, peaks, s->space->hyper->count));
    for (int64_t i = 0; i < s->space->hyper->count; i++)
        if (is_sought_period(s->space, i)) {
            IK_TRY(ik_gp_find_peaks(s->space, &s->problem.data, i, &peaks[i]));
            ranges[i].start = peaks[i].strongest;
        }
    IK_TRY(climb_starts(s, false, s->best));
    for (int64_t i = 0; i < s->space->hyper->count; i++) {
        if (!is_sought_period(s->space, i))
            continue;
        ranges[i].start = peaks[i].clearest;
        if (peaks[i].clearest != peaks[i].strongest)
            IK_TRY(climb_starts(s, false, s->best));
        IK_TRY(find_fundamental(s, i));
        ranges[i].start = s->best->at[i];
    }
    return IK_OK;
}

/* ---- Trends ---- */

static ik_status log_forecast_error(search *s, ik_gp_candidate *candidate, double *logarithm) {
    double error = INFINITY;
    IK_TRY(ik_gp_climber_set(s->climber, candidate->at));
    ik_status status =
        ik_gp_forecast_error(s->subset.blocks, s->space->hyper, s->space->trend_column, &error);
    *logarithm = log(error);
    return status == IK_ERR_NUMERIC ? IK_OK : status;
}

/* The likelihood would give the term beside a season the wiggles of a few cycles, and the forecast
 * would fall back to the mean. The term carries the trend instead, unless that raises the error
 * among the rows by a larger factor than it lowers the error past them. */
static ik_status keep_trend(search *s) {
    bool is_trend = true;
    for (int64_t i = 0; i < s->space->hyper->count; i++)
        is_trend &= s->best->at[i] >= s->space->ranges[i].trend_lower &&
                    s->best->at[i] <= s->space->ranges[i].trend_upper;
    s->best->keeps_trend = is_trend;
    if (is_trend)
        return IK_OK;
    double free_error = 0, trend_error = 0;
    s->alternative.score = -INFINITY;
    IK_TRY(climb_starts(s, true, &s->alternative));
    if (isinf(s->alternative.score))
        return IK_OK;
    IK_TRY(ik_gp_choose_spread(s->climber, &s->alternative));
    IK_TRY(log_forecast_error(s, s->best, &free_error));
    IK_TRY(log_forecast_error(s, &s->alternative, &trend_error));
    if (free_error - trend_error > (s->best->score - s->alternative.score) / (double)s->subset.rows)
        ik_gp_candidate_copy(s->climber, &s->alternative, s->best);
    return IK_OK;
}

/* ---- Scales that the subset hides ---- */

ik_status ik_gp_sample_cells(ik_pool *pool, const ik_gp_climber *climber,
                             const ik_gp_problem *problem, int cells, int64_t cell_rows,
                             ik_gp_sample *sample) {
    const ik_gp_expression *expression = climber->hyper->expression;
    int linear = 0;
    for (int f = 0; f < expression->factor_count; f++)
        linear += expression->factors[f].kind == IK_GP_LINEAR;
    /* Cells alone would lose what a sum's long terms, or a period, need from far-apart rows. A
     * straight trend shows in the cells' levels. */
    bool only_trend = linear && expression->factor_count == linear + 1 &&
                      ik_gp_is_sum_of_tuned(&climber->hyper->kernel);
    bool far_rows = !only_trend && (expression->term_count > 1 || ik_gp_modulators(expression));
    *sample = far_rows ? ik_gp_random_sample(problem, IK_GP_SEARCH_ROWS) : (ik_gp_sample){0};
    sample->blocks->solver = IK_GP_AUTO;
    return ik_gp_add_cells(pool, problem, climber->hyper->lengthscale, cells, cell_rows, sample);
}

/* Moves on to cells in the trial's metric, and makes the alternative the best as it scores there.
 */
static ik_status use_cells(search *s) {
    IK_TRY(ik_gp_climber_set(s->climber, s->trial.at));
    ik_pool_release(&s->cell_pool, IK_OK);
    IK_TRY(ik_gp_sample_cells(&s->cell_pool, s->climber, &s->problem, CELLS, CELL_ROWS, &s->cells));
    ik_gp_climber_use(s->climber, &s->cells, s->scoring);
    ik_gp_candidate_copy(s->climber, s->best, &s->alternative);
    ik_status status = ik_gp_climb(s->climber, INFINITY, &s->alternative);
    return status == IK_ERR_NUMERIC ? IK_OK : status;
}

/* Cells are few and ignore each other, so they overrule the subset only by more than its sampling
 * error. Says whether they did. */
static bool adopt_alternative(search *s, double incumbent_score) {
    double error = 2 * (s->best->fitted + 2) / (double)s->subset.rows;
    if (!(s->alternative.score - incumbent_score >
          (worthwhile_gain + error) * (double)s->cells.rows))
        return false;
    ik_gp_candidate_copy(s->climber, &s->alternative, s->best);
    s->best->from_cells = true;
    return true;
}

static ik_status climb_cells(search *s) {
    /* Cells that ignored a short scale of the best would part the rows that it rests on. */
    ik_gp_start_at(&s->starts, 0, s->trial.at);
    for (int64_t i = 0; i < s->space->hyper->count; i++)
        s->trial.at[i] = fmin(s->trial.at[i], s->best->at[i]);
    IK_TRY(use_cells(s));
    double incumbent_score = s->alternative.score;
    ik_gp_starts starts = ik_gp_measure_starts(s->space, &s->cells);
    for (int number = 0; number < starts.count; number++) {
        ik_gp_candidate_copy(s->climber, s->best, &s->trial);
        if (number)
            ik_gp_start_at(&starts, number, s->trial.at);
        IK_TRY(climb_and_keep_best(s->climber, &s->trial, 0, &s->alternative));
    }
    adopt_alternative(s, incumbent_score);
    return IK_OK;
}

/* The best, with an input or two at a scale that it misses, and some of its noise taken as signal.
 */
static void start_at_missed_scale(search *s, ik_gp_missed_scale missed) {
    const ik_gp_hyper *hyper = s->space->hyper;
    int f = hyper->parameters[missed.indices[0]].owner;
    double *at = s->trial.at, noise = s->best->at[hyper->count - 1], mean = 0;
    const ik_gp_range *ranges = s->space->ranges;
    ik_gp_candidate_copy(s->climber, s->best, &s->trial);
    s->trial.pooling = (ik_gp_pooling){.spread = first_free_spread(s)};
    /* The inputs that do not stand out must not drown it. */
    int64_t first = hyper->expression->factors[f].first_parameter;
    int64_t axes = hyper->expression->factors[f].axes;
    for (int64_t i = first; i < first + axes; i++)
        mean += ranges[i].held ? 0 : (at[i] - ranges[i].centre) / (double)axes;
    for (int64_t i = first; i < first + axes; i++)
        if (at[i] - ranges[i].centre > mean - 1)
            at[i] = fmax(at[i], ranges[i].centre + 1);
    for (int64_t i = 0; i < hyper->count; i++)
        if (hyper->parameters[i].role == IK_GP_OUTPUTSCALE &&
            hyper->expression->terms[hyper->parameters[i].owner] >> f & 1)
            at[i] = fmax(fmin(at[i], ranges[i].unit), noise);
    for (int k = 0; k < missed.count; k++)
        at[missed.indices[k]] = missed.lengthscales[k];
    at[hyper->count - 1] = noise - log(4);
}

static ik_status climb_missed_scale(search *s, bool *found) {
    ik_gp_missed_scale missed;
    *found = false;
    IK_TRY(ik_gp_climber_set(s->climber, s->best->at));
    /* The subset cannot judge an input that cells have made short. */
    ik_status status = ik_gp_find_missed_scale(s->space, s->subset.blocks, &s->problem.data,
                                               s->best->from_cells, &missed);
    if (status != IK_OK || missed.count == 0)
        return status == IK_ERR_NUMERIC ? IK_OK : status;
    start_at_missed_scale(s, missed);
    if (s->subset.rows == s->problem.data.rows) {
        double before = s->best->score;
        IK_TRY(climb_and_keep_best(s->climber, &s->trial, clear_gain, s->best));
        *found = s->best->score > before;
        return *found ? ik_gp_choose_spread(s->climber, s->best) : IK_OK;
    }
    IK_TRY(use_cells(s));
    double incumbent_score = s->alternative.score;
    IK_TRY(climb_and_keep_best(s->climber, &s->trial, 0, &s->alternative));
    *found = adopt_alternative(s, incumbent_score);
    return IK_OK;
}

/* ---- The whole search ---- */

static ik_status run(ik_pool *pool, search *s) {
    int64_t n = s->problem.data.rows;
    s->subset = ik_gp_random_sample(&s->problem, ik_min(n, IK_GP_SEARCH_ROWS));
    s->starts = ik_gp_measure_starts(s->space, &s->subset);
    *s->best = (ik_gp_candidate){s->best->at, .score = -INFINITY};
    ik_gp_start_at(&s->starts, 0, s->best->at);
    IK_TRY(ik_gp_candidate_clone(s->climber, s->best, &s->trial));
    IK_TRY(ik_gp_candidate_clone(s->climber, s->best, &s->alternative));
    ik_gp_climber_use(s->climber, &s->subset, s->scoring);

    IK_TRY(climb_periods(pool, s));
    IK_TRY(ik_gp_choose_spread(s->climber, s->best));
    IK_TRY(climb_unshared(s));
    IK_TRY(climb_restarts(s, s->best));
    if (s->space->trend_column >= 0)
        IK_TRY(keep_trend(s));
    bool found = ik_gp_space_seeks_lengths(s->space);
    for (int round = 0; found && round < MOST_MISSED_SCALES; round++)
        IK_TRY(climb_missed_scale(s, &found));
    return n > s->subset.rows && s->starts.count > 1 ? climb_cells(s) : IK_OK;
}

ik_status ik_gp_search(ik_gp_climber *climber, const ik_gp_problem *problem,
                       ik_gp_candidate *best) {
    ik_gp_device_set host = {0};
    ik_pool pool = {0};
    search s = {climber, climber->space, *problem, .best = best,
                .scoring = climber->space->priors == IK_GP_ADAPTIVE_PRIORS};
    s.problem.device_set = &host;
    s.problem.solver = IK_GP_CHOLESKY;
    ik_status status = ik_gp_device_set_open(&host, &IK_HOST, 1, NULL);
    if (status == IK_OK) {
        host.most_threads = problem->device_set->most_threads;
        ik_gp_device_set_begin(&host, problem->device_set->host->queue.cancel);
        status = run(&pool, &s);
    }
    ik_gp_climber_use(climber, NULL, false);
    ik_pool_release(&s.cell_pool, status);
    return ik_pool_release(&pool, ik_gp_device_set_close(&host, status));
}
