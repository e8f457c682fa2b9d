#include "gp/space.h"

#include <isokern/random.h>

#include <math.h>
#include <string.h>

enum { PRIOR_ROWS = 200, EXPRESSION_RESTARTS = 4, MOST_RESTARTS = 1000 };

static const uint64_t first_restart_stream = 0x6771000000000000;

/* Bounds, in units of an input's deviation and of the target's mean square. */
static const double least_shape = 1e-5, least_outputscale = 1e-6, most_of_any = 1e5;

/* ---- What the user asks for ---- */

static ik_status apply_bound(const ik_gp_bound *bound, double unit, ik_gp_role role, double *value,
                             ik_gp_range *range) {
    double lower = bound->lower / unit, upper = bound->upper / unit;
    *range =
        (ik_gp_range){.bounded = true, .held = lower == upper || (isnan(lower) && isnan(upper))};
    if (range->held) {
        *value = isnan(lower) ? *value : lower;
        return ik_gp_check_value(role, *value);
    }
    if (!(lower >= 0 && lower < upper))
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the bounds of %s are %g and %g, but must rise from 0 or more", bound->name,
                       bound->lower, bound->upper);
    if (lower > 0)
        IK_TRY(ik_gp_check_value(role, lower));
    if (isfinite(upper))
        IK_TRY(ik_gp_check_value(role, upper));
    range->lower = log(lower);
    range->upper = log(upper);
    return IK_OK;
}

static ik_status unknown_name(ik_pool *pool, const ik_gp_hyper *hyper, const ik_gp_inputs *inputs,
                              const char *name) {
    ik_gp_hyperparameter *list;
    IK_TRY(ik_gp_list_hyper(pool, hyper, inputs, &list));
    return IK_FAIL(
        IK_ERR_ARGUMENT,
        "the kernel has no hyperparameter '%.200s': its names are like '%.200s', '%s' and 'noise'",
        name ? name : "", list[0].name, list[hyper->count - 2].name);
}

ik_status ik_gp_read_bounds(ik_pool *pool, const ik_gp_options *options, const ik_gp_inputs *inputs,
                            ik_gp_hyper *hyper, ik_gp_space *space) {
    *space = (ik_gp_space){.hyper = hyper};
    IK_TRY(IK_NEW(pool, space->ranges, hyper->count));
    memset(space->ranges, 0, (size_t)hyper->count * sizeof *space->ranges);
    for (int64_t b = 0; options->bounds && b < options->bound_count; b++) {
        const ik_gp_bound *bound = &options->bounds[b];
        bool found = false;
        for (int64_t i = 0; bound->name && i < hyper->count; i++) {
            ik_gp_label label;
            ik_gp_label_of(hyper, i, inputs, &label);
            if (!ik_gp_label_matches(&label, bound->name))
                continue;
            found = true;
            IK_TRY(apply_bound(bound, ik_gp_shown_unit(&hyper->parameters[i], inputs),
                               hyper->parameters[i].role, &hyper->values[i], &space->ranges[i]));
        }
        if (!found)
            return unknown_name(pool, hyper, inputs, bound->name);
    }
    ik_gp_hyper_update(hyper);
    return IK_OK;
}

/* ---- Reading the expression ---- */

static uint32_t factors_of_kind(const ik_gp_expression *expression, ik_gp_kind kind) {
    uint32_t members = 0;
    for (int f = 0; f < expression->factor_count; f++)
        members |= (uint32_t)(expression->factors[f].kind == kind) << f;
    return members;
}

/* The factors that share a term with a periodic or a linear one, and so vary it slowly. */
static uint32_t modulators(const ik_gp_expression *expression) {
    uint32_t carriers =
        factors_of_kind(expression, IK_GP_PERIODIC) | factors_of_kind(expression, IK_GP_LINEAR);
    uint32_t members = 0;
    for (int t = 0; t < expression->term_count; t++)
        members |= expression->terms[t] & carriers ? expression->terms[t] : 0;
    return members;
}

/* The other terms take turns at the scales: 0 for the first and longest, to 1 for the last. */
static double fineness(const ik_gp_expression *expression, uint32_t members, double alone) {
    uint32_t slow = modulators(expression);
    int count = 0, place = 0;
    for (int t = 0; t < expression->term_count; t++) {
        place = expression->terms[t] & members ? count : place;
        count += (expression->terms[t] & ~slow) != 0;
    }
    return count > 1 ? (double)place / (count - 1) : alone;
}

static double mean_square(const double *values, int64_t rows, int64_t stride) {
    double square = 0;
    for (int64_t i = 0; i < rows; i++)
        square += values[i * stride] * values[i * stride] / (double)rows;
    return square;
}

/* The logarithm of a linear factor's typical value. */
static double linear_size(const ik_gp_expression *expression, int f, const ik_gp_data *data) {
    double square = 0;
    for (int k = 0; k < expression->factors[f].axes; k++)
        square +=
            mean_square(data->x + ik_gp_axes(expression, f)[k].column, data->rows, data->dims);
    return square > 0 ? log(square) : 0;
}

static double unit_of(const ik_gp_hyper *hyper, const ik_gp_parameter *parameter,
                      const ik_gp_data *data, const double *spreads) {
    const ik_gp_expression *expression = hyper->expression;
    if (parameter->role == IK_GP_SIGMA)
        return linear_size(expression, parameter->owner, data) / 2;
    if (parameter->role < IK_GP_OUTPUTSCALE)
        return parameter->in_column_units ? log(spreads[parameter->column]) : 0;
    double square = mean_square(data->y, data->rows, 1), unit = square > 0 ? log(square) : 0;
    uint32_t linear = factors_of_kind(expression, IK_GP_LINEAR);
    for (int f = 0; parameter->role == IK_GP_OUTPUTSCALE && f < expression->factor_count; f++)
        if ((expression->terms[parameter->owner] & linear) >> f & 1)
            unit -= linear_size(expression, f, data);
    return unit;
}

/* ---- The space ---- */

static void set_bounds(ik_gp_role role, ik_gp_range *range) {
    double least = role < IK_GP_OUTPUTSCALE    ? least_shape
                   : role == IK_GP_OUTPUTSCALE ? least_outputscale
                                               : IK_GP_NOISE_FLOOR;
    double lower = range->unit + log(least), upper = range->unit + log(most_of_any);
    bool has_lower = range->bounded && isfinite(range->lower),
         has_upper = range->bounded && isfinite(range->upper);
    if (range->held)
        return;
    range->lower = has_lower ? range->lower : has_upper ? fmin(lower, range->upper) : lower;
    range->upper = has_upper ? range->upper : fmax(upper, range->lower);
}

/* Log-normal priors. Typical distances grow with the root of the inputs' count. A period that is
 * not written has none, since any is as likely, and an expression's parts may differ in size by
 * orders of magnitude. */
static void set_prior(const ik_gp_hyper *hyper, const ik_gp_parameter *parameter,
                      ik_gp_range *range) {
    bool alone = hyper->expression->factor_count == 1 && hyper->expression->term_count == 1;
    double centre = 0, deviation = alone ? 0.7 : 3;
    if ((parameter->role == IK_GP_PERIOD && !parameter->written) || range->held)
        return;
    if (parameter->role == IK_GP_PERIOD)
        deviation = 0.1;
    if (parameter->role == IK_GP_LENGTHSCALE)
        centre = log(hyper->expression->factors[parameter->owner].axes) / 2;
    if (parameter->role == IK_GP_NOISE) {
        centre = log(0.2);
        deviation = 1.5;
    }
    range->centre = parameter->written ? range->start : range->unit + centre;
    range->precision = 1 / (deviation * deviation);
}

static ik_status set_start(const ik_gp_hyper *hyper, int64_t index, const ik_gp_data *data,
                           ik_gp_range *range) {
    const ik_gp_parameter *parameter = &hyper->parameters[index];
    const ik_gp_expression *expression = hyper->expression;
    range->given = parameter->given || range->held;
    range->start = range->held ? 0 : log(hyper->values[index]) + (range->given ? 0 : range->unit);
    if (!range->given && parameter->role == IK_GP_PERIOD) {
        double period = 0;
        IK_TRY(ik_gp_guess_period(data, parameter->column, &period));
        range->start = period > 0 ? log(period) : range->unit;
    }
    if (!range->given && parameter->role == IK_GP_OUTPUTSCALE && expression->term_count > 1) {
        uint32_t members = expression->terms[parameter->owner];
        range->start +=
            log(0.01) * (members & modulators(expression) ? 0.5 : fineness(expression, members, 0));
    }
    if (!range->given && parameter->role == IK_GP_NOISE && expression->term_count > 1)
        range->start += log(0.1);
    range->start = fmin(fmax(range->start, range->lower), range->upper);
    return IK_OK;
}

ik_status ik_gp_space_open(const ik_gp_problem *problem, const ik_gp_options *options,
                           const double *spreads, ik_gp_space *space) {
    const ik_gp_hyper *hyper = space->hyper;
    bool priors = options->priors ? options->priors > 0 : problem->data.rows < PRIOR_ROWS;
    for (int64_t i = 0; i < hyper->count; i++) {
        ik_gp_range *range = &space->ranges[i];
        range->unit = unit_of(hyper, &hyper->parameters[i], &problem->data, spreads);
        set_bounds(hyper->parameters[i].role, range);
        IK_TRY(set_start(hyper, i, &problem->data, range));
        if (priors)
            set_prior(hyper, &hyper->parameters[i], range);
    }
    if (options->restarts > MOST_RESTARTS)
        return IK_FAIL(IK_ERR_ARGUMENT, "restarts is %d, and the limit is %d", options->restarts,
                       MOST_RESTARTS);
    space->restarts_asked = options->restarts > 0;
    space->restarts = space->restarts_asked ? options->restarts : 0;
    if (options->restarts == 0 && !hyper->kernel.plain && ik_gp_space_needs_guesses(space))
        space->restarts = EXPRESSION_RESTARTS;
    return ik_group_agree(ik_gp_group(problem->team), space->ranges,
                          (size_t)hyper->count * sizeof *space->ranges);
}

bool ik_gp_space_is_given(const ik_gp_space *space) {
    bool given = true;
    for (int64_t i = 0; i < space->hyper->count; i++)
        given &= space->ranges[i].given;
    return given;
}

static bool is_distance(const ik_gp_parameter *parameter) {
    return parameter->role == IK_GP_LENGTHSCALE && parameter->in_column_units;
}

bool ik_gp_space_needs_guesses(const ik_gp_space *space) {
    bool needs = false;
    for (int64_t i = 0; i < space->hyper->count; i++)
        needs |= is_distance(&space->hyper->parameters[i]) && !space->ranges[i].given;
    return needs;
}

/* From the typical distance, at a depth of 0, down to about the spacing of the rows at 1. That
 * spacing shrinks with the rows only in few dimensions. */
static double length_at_depth(const ik_gp_space *space, int64_t index, int64_t rows, double depth) {
    double axes = space->hyper->expression->factors[space->hyper->parameters[index].owner].axes;
    return space->ranges[index].unit + log(axes) / 2 - depth * log((double)rows / 10) / axes;
}

/* Structure may be much finer than typical distances, and from too long a start the optimiser would
 * explain it as noise. */
void ik_gp_space_guess(const ik_gp_space *space, int64_t rows, int guess, double *at) {
    const ik_gp_expression *expression = space->hyper->expression;
    for (int64_t i = 0; i < space->hyper->count; i++) {
        const ik_gp_parameter *parameter = &space->hyper->parameters[i];
        at[i] = space->ranges[i].start;
        if (space->ranges[i].given || !is_distance(parameter))
            continue;
        uint32_t member = 1U << parameter->owner;
        double alone = (double)guess / (IK_GP_GUESSES - 1),
               among = fineness(expression, member, -1);
        at[i] = member & modulators(expression)
                    ? length_at_depth(space, i, rows, 0) + log(3)
                    : length_at_depth(space, i, rows, among < 0 ? alone : among * (1 + alone) / 2);
    }
}

ik_status ik_gp_space_draw(const ik_gp_space *space, const ik_gp_problem *problem, int restart,
                           double *at) {
    const ik_gp_hyper *hyper = space->hyper;
    double depths[IK_GP_MAX_FACTORS];
    ik_random_key key = {.seed = problem->seed, .stream = first_restart_stream + (uint64_t)restart};
    ik_tensor per_factor = ik_vector(depths, IK_HOST, IK_FLOAT64, IK_GP_MAX_FACTORS);
    ik_tensor per_value = ik_vector(at, IK_HOST, IK_FLOAT64, hyper->count);
    IK_TRY(ik_random_uniform(NULL, &key, 0, &per_factor));
    IK_TRY(ik_random_uniform(NULL, &key, IK_GP_MAX_FACTORS, &per_value));
    for (int64_t i = 0; i < hyper->count; i++) {
        const ik_gp_parameter *parameter = &hyper->parameters[i];
        const ik_gp_range *range = &space->ranges[i];
        double draw = at[i], jitter = 2 * draw - 1;
        if (parameter->role == IK_GP_PERIOD || (range->given && !space->restarts_asked))
            at[i] = range->start;
        else if (!is_distance(parameter))
            at[i] =
                range->unit + (parameter->role >= IK_GP_OUTPUTSCALE ? draw * log(1e-3) : jitter);
        else if (modulators(hyper->expression) >> parameter->owner & 1)
            at[i] = length_at_depth(space, i, problem->data.rows, 0) + 1 + jitter;
        else
            at[i] = length_at_depth(space, i, problem->data.rows,
                                    1.3 * depths[parameter->owner] - 0.3) +
                    jitter;
    }
    return IK_OK;
}

double ik_gp_add_prior(const ik_gp_space *space, const double *at, double *gradient,
                       double *curvature) {
    double sum = 0;
    for (int64_t i = 0; i < space->hyper->count; i++) {
        const ik_gp_range *range = &space->ranges[i];
        double offset = at[i] - range->centre;
        sum -= range->precision * offset * offset / 2;
        if (gradient)
            gradient[i] -= range->precision * offset;
        if (curvature)
            curvature[i * (space->hyper->count + 1)] += range->precision;
    }
    return sum;
}
