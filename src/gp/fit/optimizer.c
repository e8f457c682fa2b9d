/* The search's candidate climbs on growing samples, so that few evaluations are of full size. */
#include "gp/fit/optimizer.h"

#include "gp/fit/checkpoint.h"
#include "gp/fit/climb/approximate.h"
#include "gp/fit/search/search.h"

#include <math.h>
#include <string.h>

enum { GROWTH = 4, CELLS = 16, CELL_ROWS = 512, WIDEST_CELL_ROWS = 2048 };

/* Up to here a factor takes 32 MB, and its exact gradients cross flat stretches where sampled ones
 * would stall. So CG, even when asked for, only makes the last solve. Beyond, `auto` climbs on
 * Vecchia's likelihood, and the exact solver only makes the last solve. */
enum { SMALL_ROWS = 2000 };

/* If this many rows have barely moved the optimum of a quarter of them, more would not either. */
enum { ENOUGH_ROWS = 30000 };
static const double barely = 5e-4;

/* What follows the logarithms in a checkpoint. */
enum { SAVED_SPREAD, SAVED_SPARSE, SAVED_TREND, SAVED_CELLS, SAVED_CHOICES };

/* A gain that no longer matters on a part of the rows, and one that does not sway a choice. */
static const double subset_coarseness = 1, choice_coarseness = 0.05;

/* For each row: about what the optimum of cells that ignore each other loses on all rows. */
static const double cell_coarseness = 0.002;

/* For each row of a long series: a gain that moves predictions by 0.2% of their deviation. */
static const double series_coarseness = 2e-6;

typedef struct optimizer {
    ik_gp_problem problem;
    ik_gp_climber climber;
    ik_gp_candidate best;
    ik_gp_sample sample;
    ik_gp_checkpoint checkpoint;
    ik_gp_tracker *tracker;
    ik_gp_solver solver;     /* of the last solve */
    ik_gp_ordering ordering; /* of the sample, for a linear solver */
    double gain;             /* for each row, of the last climb on Vecchia's likelihood */
    int64_t stage_rows;      /* all rows over a power of GROWTH, whatever its sample holds */
} optimizer;

/* ---- Progress and checkpoints ---- */

static void count_iteration(void *context, double done) {
    optimizer *o = context;
    ik_gp_track_iteration(o->tracker, done);
    ik_gp_checkpoint_flush(&o->checkpoint); /* a failure shows at the next step */
}

static void count_evaluation(void *context) {
    optimizer *o = context;
    ik_gp_track_evaluation(o->tracker, o->climber.sample->rows,
                           (double)o->stage_rows / (double)o->problem.data.rows,
                           o->climber.scoring ? 1.0 / 40 : 1.0 / 8);
}

static void pack(optimizer *o, const ik_gp_candidate *candidate) {
    double *choices =
        mempcpy(o->checkpoint.at, candidate->at, (size_t)o->climber.hyper->count * sizeof(double));
    choices[SAVED_SPREAD] = fmin(candidate->pooling.spread, IK_GP_WIDEST_SPREAD);
    choices[SAVED_SPARSE] = candidate->pooling.sparse;
    choices[SAVED_TREND] = candidate->keeps_trend;
    choices[SAVED_CELLS] = candidate->from_cells;
}

static void unpack(optimizer *o) {
    int64_t count = o->climber.hyper->count;
    const double *choices = o->checkpoint.at + count;
    memcpy(o->best.at, o->checkpoint.at, (size_t)count * sizeof(double));
    o->best.pooling = (ik_gp_pooling){choices[SAVED_SPREAD], choices[SAVED_SPARSE] != 0};
    o->best.keeps_trend = choices[SAVED_TREND] != 0;
    o->best.from_cells = choices[SAVED_CELLS] != 0;
}

/* A wider spread that is only being tried is no place to resume from. */
static ik_status save_place(void *context, const ik_gp_candidate *candidate) {
    optimizer *o = context;
    if (candidate != &o->best)
        return IK_OK;
    pack(o, candidate);
    return ik_gp_checkpoint_move(&o->checkpoint, o->stage_rows);
}

/* ---- Stages ---- */

static ik_status find_start(optimizer *o) {
    ik_group *group = ik_gp_group(o->problem.device_set);
    o->stage_rows = ik_min(o->problem.data.rows, IK_GP_SEARCH_ROWS);
    if (ik_group_rank(group) == 0) {
        IK_TRY(ik_gp_search(&o->climber, &o->problem, &o->best));
        pack(o, &o->best);
    }
    IK_TRY(
        ik_group_broadcast(group, o->checkpoint.at, (size_t)o->checkpoint.size * sizeof(double)));
    return ik_gp_checkpoint_move(&o->checkpoint, o->stage_rows);
}

/* Whether a choice of the spread still matters, which only the exact likelihood should make. */
static bool is_scarce(const optimizer *o, int64_t rows) {
    const ik_gp_space *space = o->climber.space;
    return space->priors == IK_GP_ADAPTIVE_PRIORS &&
           rows < IK_GP_AMPLE_ROWS * ik_gp_free_count(space);
}

static ik_gp_solver climbing_solver(const optimizer *o, int64_t rows) {
    ik_gp_solver asked = ik_gp_solver_for(o->problem.solver, &o->climber.hyper->kernel);
    if (asked == IK_GP_AUTO && o->problem.data.rows > SMALL_ROWS && !is_scarce(o, rows))
        return IK_GP_VECCHIA;
    return asked == IK_GP_CG && rows <= SMALL_ROWS ? IK_GP_CHOLESKY : asked;
}

static void use_leading_rows(optimizer *o, ik_gp_solver solver) {
    o->sample = ik_gp_random_sample(&o->problem, o->stage_rows);
    o->sample.blocks->solver = solver;
    o->sample.blocks->ordering = &o->ordering;
    if (o->solver != IK_GP_VECCHIA)
        o->sample.blocks->neighbours = IK_GP_USUAL_NEIGHBOURS;
    ik_gp_ordering_clear(&o->ordering);
    ik_gp_climber_use(&o->climber, &o->sample, false);
}

static bool climbs_on_vecchia(const optimizer *o) {
    return o->sample.blocks->solver == IK_GP_VECCHIA;
}

static ik_status climb(optimizer *o, double coarseness) {
    o->gain = INFINITY;
    return climbs_on_vecchia(o) ? ik_gp_climb_vecchia(&o->climber, coarseness, &o->best, &o->gain)
                                : ik_gp_climb(&o->climber, coarseness, &o->best);
}

static ik_status choose_sample(ik_pool *pool, optimizer *o) {
    int64_t n = o->problem.data.rows;
    use_leading_rows(o, climbing_solver(o, o->stage_rows));
    if (!o->best.from_cells || o->stage_rows == n)
        return IK_OK;
    IK_TRY(ik_gp_climber_set(&o->climber, o->best.at));
    if (o->stage_rows < n / GROWTH)
        return ik_gp_sample_cells(pool, &o->climber, &o->problem, CELLS, CELL_ROWS, &o->sample);
    /* The last cells cover as many rows as they can, so that few steps are left at full size. */
    int64_t rows = ik_min(ik_max(ik_ceil_div(n, 2 * CELLS), CELL_ROWS), WIDEST_CELL_ROWS);
    return ik_gp_sample_cells(pool, &o->climber, &o->problem, IK_GP_MOST_CELLS, rows, &o->sample);
}

/* More rows support a wider spread. Where they are ample the choice no longer matters. */
static ik_status run_stage(ik_pool *pool, optimizer *o, bool searched_all) {
    const ik_gp_space *space = o->climber.space;
    bool last = o->stage_rows == o->problem.data.rows;
    bool adaptive = space->priors == IK_GP_ADAPTIVE_PRIORS;
    IK_TRY(choose_sample(pool, o));
    bool scarce = is_scarce(o, o->sample.rows);
    ik_gp_climber_use(&o->climber, &o->sample, scarce);
    if (!scarce)
        o->best.pooling =
            (ik_gp_pooling){.spread = last && !adaptive ? INFINITY : IK_GP_WIDEST_SPREAD};
    if (scarce && !searched_all) {
        IK_TRY(climb(o, choice_coarseness));
        IK_TRY(ik_gp_choose_spread(&o->climber, &o->best));
    }
    double coarseness = o->sample.count > 1 ? cell_coarseness * (double)o->sample.rows : 0;
    if (last)
        return climb(o, o->solver == IK_GP_STATE_SPACE ? series_coarseness * (double)o->sample.rows
                                                       : 0);
    return scarce ? IK_OK : climb(o, fmax(coarseness, subset_coarseness));
}

/* On all rows a linear solver costs less than wide cells do, and on few than any. */
static bool skips_stage(const optimizer *o, int64_t divisor) {
    enum { FEW_LINEAR_ROWS = 100000 };
    int64_t n = o->problem.data.rows;
    return o->best.from_cells && divisor > 1 && ik_gp_is_linear(climbing_solver(o, n)) &&
           (divisor == GROWTH || n < FEW_LINEAR_ROWS);
}

static ik_status run_stages(optimizer *o) {
    const ik_gp_space *space = o->climber.space;
    int64_t n = o->problem.data.rows, divisor = 1;
    bool warm = ik_gp_space_is_given(space) && !space->restarts;
    bool searched = !warm && !o->checkpoint.rows;
    if (searched)
        IK_TRY(find_start(o));
    if (o->checkpoint.rows)
        unpack(o);
    o->climber.stepped = save_place;
    int64_t fewest = ik_max(2 * IK_GP_SEARCH_ROWS, o->checkpoint.rows);
    while (!warm && n / (divisor * GROWTH) >= fewest && !(o->best.from_cells && divisor > GROWTH))
        divisor *= GROWTH;
    for (; divisor; divisor /= GROWTH) {
        ik_pool pool = {0};
        if (skips_stage(o, divisor))
            continue;
        o->stage_rows = n / divisor;
        IK_TRY(ik_pool_release(&pool, run_stage(&pool, o, searched && n <= IK_GP_SEARCH_ROWS)));
        if (o->stage_rows >= ENOUGH_ROWS && o->gain < barely &&
            space->priors == IK_GP_ADAPTIVE_PRIORS)
            break;
    }
    return IK_OK;
}

/* Where more neighbours keep moving the optimum, the exact likelihood has the last word. */
static ik_status climb_exactly(optimizer *o) {
    o->stage_rows = o->problem.data.rows;
    use_leading_rows(o, o->problem.solver);
    return climb(o, barely * (double)o->stage_rows);
}

/* Hyperparameters fit the training rows better than new ones, as a regression's coefficients do.
 * Akaike's final prediction error says by how much to raise the variances for that. Says whether it
 * raised any. */
static bool raise_variances(optimizer *o) {
    const ik_gp_hyper *hyper = o->climber.hyper;
    const ik_gp_range *ranges = o->climber.space->ranges;
    int64_t first = hyper->count - 1 - hyper->expression->term_count;
    double share =
        fmin(o->best.fitted / (double)o->problem.data.rows - 1.0 / IK_GP_AMPLE_ROWS, 0.5);
    for (int64_t i = first; i < hyper->count; i++)
        share = ranges[i].held ? 0 : share;
    for (int64_t i = first; share > 0 && i < hyper->count; i++)
        if (!ik_gp_is_at_lower(&ranges[i], o->best.at[i]))
            o->best.at[i] = fmin(o->best.at[i] + log((1 + share) / (1 - share)), ranges[i].upper);
    return share > 0;
}

/* The evaluation on all rows by the last solver, which the last climb may have made already. */
static ik_status solve_at_optimum(optimizer *o, bool moved, ik_gp_evaluation *evaluation) {
    ik_gp_climber *climber = &o->climber;
    IK_TRY(ik_gp_climber_set(climber, o->best.at));
    if (moved || ik_gp_is_linear(o->solver) || climber->best.evaluation.solver != o->solver) {
        ik_gp_problem all = o->problem;
        all.ordering = &o->ordering;
        if (o->solver != IK_GP_STATE_SPACE) /* the order of time does not depend on the optimum */
            ik_gp_ordering_clear(&o->ordering);
        ik_gp_track_solve(o->tracker, all.data.rows);
        return ik_gp_evaluate(&all, climber->hyper, false, evaluation);
    }
    double *alpha = memcpy(evaluation->alpha, climber->best.evaluation.alpha,
                           (size_t)o->problem.data.rows * sizeof *alpha);
    *evaluation = climber->best.evaluation;
    evaluation->alpha = alpha;
    evaluation->gradient = evaluation->information = NULL;
    return IK_OK;
}

/* What the approximation misses of the likelihood, it may miss of the optimum. */
static bool agrees_with_vecchia(const optimizer *o, const ik_gp_evaluation *exact) {
    const double most_apart = 0.01;
    int64_t n = o->problem.data.rows;
    return o->sample.rows < n ||
           fabs(exact->value - o->climber.best.evaluation.value) < most_apart * (double)n;
}

static ik_status finish(optimizer *o, ik_gp_evaluation *evaluation) {
    if (!climbs_on_vecchia(o) || o->solver == IK_GP_VECCHIA)
        return solve_at_optimum(o, raise_variances(o), evaluation);
    bool settled = false;
    IK_TRY(ik_gp_add_neighbours(&o->climber, &o->sample, &o->best, &settled));
    ik_status status = settled ? solve_at_optimum(o, false, evaluation) : IK_ERR_NUMERIC;
    /* Small factors survive less noise than one of all rows. */
    IK_TRY(status == IK_ERR_NUMERIC ? IK_OK : status);
    if (status == IK_OK && agrees_with_vecchia(o, evaluation))
        return IK_OK;
    IK_TRY(climb_exactly(o));
    return solve_at_optimum(o, false, evaluation);
}

static ik_status optimize(optimizer *o, ik_gp_optimum *optimum) {
    ik_gp_climber *climber = &o->climber;
    const ik_gp_range *ranges = climber->space->ranges;
    int64_t count = climber->hyper->count;
    IK_TRY(ik_gp_climber_open(climber, &o->problem));
    IK_TRY(IK_NEW(&climber->pool, o->checkpoint.at, o->checkpoint.size));
    IK_TRY(IK_NEW(&climber->pool, o->best.at, count));
    for (int64_t i = 0; i < count; i++)
        o->best.at[i] = ranges[i].start;
    IK_TRY(ik_gp_checkpoint_read(&o->checkpoint, o->tracker->options->resume));
    o->solver = ik_gp_choose_solver(&o->problem, &climber->hyper->kernel);
    IK_TRY(ik_group_broadcast(ik_gp_group(o->problem.device_set), &o->solver, sizeof o->solver));
    IK_TRY(run_stages(o));
    IK_TRY(finish(o, &optimum->evaluation));
    optimum->converged = o->best.converged;
    optimum->noise_at_floor = !ranges[count - 1].held && !ranges[count - 1].lower_given &&
                              ik_gp_is_at_lower(&ranges[count - 1], o->best.at[count - 1]);
    return IK_OK;
}

ik_status ik_gp_optimize(const ik_gp_problem *problem, ik_gp_tracker *tracker,
                         const ik_gp_space *space, ik_gp_hyper *hyper, ik_gp_optimum *optimum) {
    const ik_gp_options *options = tracker->options;
    optimizer o = {*problem,
                   {.space = space, .hyper = hyper, .evaluated = count_evaluation, .context = &o},
                   {.pooling.spread = IK_GP_NARROWEST_SPREAD},
                   .checkpoint = {options->checkpoint, ik_gp_group(problem->device_set),
                                  .size = hyper->count + SAVED_CHOICES},
                   .tracker = tracker};
    o.checkpoint.fingerprint = options->checkpoint ? ik_gp_fingerprint(problem, hyper) : 0;
    ik_gp_checkpoint_delay(&o.checkpoint, options->checkpoint_delay);
    o.problem.on_iteration = count_iteration;
    o.problem.iteration_context = &o;
    ik_status status = optimize(&o, optimum);
    ik_gp_ordering_clear(&o.ordering);
    return ik_pool_release(&o.climber.pool, status);
}
