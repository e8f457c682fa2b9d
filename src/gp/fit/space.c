#include "gp/fit/space.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { EXPRESSION_RESTARTS = 4, FEW_RESTARTS = 2, MOST_RESTARTS = 1000 };

/* Bounds, in units of an input's deviation and of the target's mean square. */
static const double least_shape = 1e-5, least_outputscale = 1e-6, most_of_any = 1e5;

/* A trend's least length scale, in extents of its column, and its largest outputscale. */
static const double trend_extents = 2, most_trend_variance = 20;

/* ---- What the user asks for ---- */

static ik_status apply_bound(const ik_gp_bound *bound, double unit, ik_gp_role role, double *value,
                             ik_gp_range *range) {
    double lower = bound->lower / unit, upper = bound->upper / unit;
    *range = (ik_gp_range){.held = lower == upper || (isnan(lower) && isnan(upper))};
    if (range->held) {
        *value = isnan(lower) ? *value : lower;
        return ik_gp_check_value(role, *value);
    }
    if (!(lower >= 0 && lower < upper))
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the bounds of %s are %g and %g, but must rise from 0 or more", bound->name,
                       bound->lower, bound->upper);
    range->lower_given = lower > 0;
    range->upper_given = isfinite(upper);
    if (range->lower_given)
        IK_TRY(ik_gp_check_value(role, lower));
    if (range->upper_given)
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
            if (hyper->parameters[i].isotropic && strchr(bound->name, '['))
                return IK_FAIL(IK_ERR_ARGUMENT,
                               "'%.200s' is part of an isotropic length scale: name it without a "
                               "column",
                               bound->name);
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

uint32_t ik_gp_modulators(const ik_gp_expression *expression) {
    uint32_t carriers =
        factors_of_kind(expression, IK_GP_PERIODIC) | factors_of_kind(expression, IK_GP_LINEAR);
    uint32_t members = 0;
    for (int t = 0; t < expression->term_count; t++)
        members |= expression->terms[t] & carriers ? expression->terms[t] : 0;
    return members;
}

static double mean_square(const double *values, int64_t rows, int64_t stride) {
    double square = 0;
    for (int64_t i = 0; i < rows; i++)
        square += values[i * stride] * values[i * stride] / (double)rows;
    return square;
}

/* An outlier, whose noise is large, counts for little. */
static double target_square(const ik_gp_data *data) {
    double sum = 0;
    if (!data->noise_factor)
        return mean_square(data->y, data->rows, 1);
    for (int64_t i = 0; i < data->rows; i++)
        sum += data->y[i] * data->y[i] / fmax(data->noise_factor[i] / 4, 1);
    return sum / (double)data->rows;
}

/* The logarithm of a linear factor's typical value. */
static double linear_size(const ik_gp_expression *expression, int f, const ik_gp_data *data) {
    double square = 0;
    for (int k = 0; k < expression->factors[f].axes; k++)
        square +=
            mean_square(data->x + ik_gp_axes(expression, f)[k].column, data->rows, data->dims);
    return square > 0 ? log(square) : 0;
}

static double mean_log_spread(const ik_gp_expression *expression, int f, const double *spreads) {
    double sum = 0;
    for (int k = 0; k < expression->factors[f].axes; k++)
        sum += log(spreads[ik_gp_axes(expression, f)[k].column]);
    return sum / expression->factors[f].axes;
}

static double unit_of(const ik_gp_hyper *hyper, const ik_gp_parameter *parameter,
                      const ik_gp_data *data, const double *spreads) {
    const ik_gp_expression *expression = hyper->expression;
    if (parameter->role == IK_GP_SIGMA)
        return linear_size(expression, parameter->owner, data) / 2;
    if (parameter->isotropic && parameter->in_column_units)
        return mean_log_spread(expression, parameter->owner, spreads);
    if (parameter->role < IK_GP_OUTPUTSCALE)
        return parameter->in_column_units ? log(spreads[parameter->column]) : 0;
    double square = target_square(data), unit = square > 0 ? log(square) : 0;
    uint32_t linear = factors_of_kind(expression, IK_GP_LINEAR);
    for (int f = 0; parameter->role == IK_GP_OUTPUTSCALE && f < expression->factor_count; f++)
        if ((expression->terms[parameter->owner] & linear) >> f & 1)
            unit -= linear_size(expression, f, data);
    return unit;
}

/* The only term that has factors but no periodic one, or -1. Among several, the others take the
 * wiggles by themselves. */
static int trend_term(const ik_gp_expression *expression) {
    int term = -1, count = 0;
    for (int t = 0; t < expression->term_count; t++)
        if (expression->terms[t] &&
            !(expression->terms[t] & factors_of_kind(expression, IK_GP_PERIODIC))) {
            term = t;
            count++;
        }
    return count == 1 ? term : -1;
}

static bool has_period(const ik_gp_hyper *hyper, int64_t column) {
    bool found = false;
    for (int64_t i = 0; i < hyper->count; i++)
        found |= hyper->parameters[i].role == IK_GP_PERIOD && hyper->parameters[i].column == column;
    return found;
}

/* ---- The space ---- */

static void set_bounds(ik_gp_role role, ik_gp_range *range) {
    double least = role == IK_GP_LENGTHSCALE   ? IK_GP_LEAST_LENGTHSCALE
                   : role < IK_GP_OUTPUTSCALE  ? least_shape
                   : role == IK_GP_OUTPUTSCALE ? least_outputscale
                                               : IK_GP_NOISE_FLOOR;
    double lower = range->unit + log(least), upper = range->unit + log(most_of_any);
    if (range->held)
        return;
    if (!range->lower_given)
        range->lower = range->upper_given ? fmin(lower, range->upper) : lower;
    if (!range->upper_given)
        range->upper = fmax(upper, range->lower);
}

static void set_start(const ik_gp_hyper *hyper, int64_t index, ik_gp_range *range) {
    const ik_gp_parameter *parameter = &hyper->parameters[index];
    range->given = parameter->given || range->held;
    range->start = range->held ? 0 : log(hyper->values[index]) + (range->given ? 0 : range->unit);
    range->start = fmin(fmax(range->start, range->lower), range->upper);
    range->centre = parameter->written ? range->start : range->unit;
    /* Typical distances grow with the root of the inputs' count. */
    if (!parameter->written && parameter->role == IK_GP_LENGTHSCALE)
        range->centre += log(hyper->expression->factors[parameter->owner].axes) / 2;
}

static double extent_of(const ik_gp_data *data, int64_t column) {
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < data->rows; i++) {
        low = fmin(low, data->x[i * data->dims + column]);
        high = fmax(high, data->x[i * data->dims + column]);
    }
    return high - low;
}

/* A trend bends once or twice over a seasonal column. A long length scale alone does not ensure
 * that, since a vast outputscale or a small alpha brings the wiggles back. */
static void set_trend_bounds(const ik_gp_data *data, ik_gp_space *space) {
    const ik_gp_hyper *hyper = space->hyper;
    int term = trend_term(hyper->expression);
    for (int64_t i = 0; term >= 0 && i < hyper->count; i++) {
        const ik_gp_parameter *parameter = &hyper->parameters[i];
        ik_gp_range *range = &space->ranges[i];
        bool member = hyper->expression->terms[term] >> parameter->owner & 1;
        if (range->given || range->lower_given || range->upper_given)
            continue;
        if (member && ik_gp_is_sought_length(space, i) && !parameter->isotropic &&
            has_period(hyper, parameter->column)) {
            space->trend_column = parameter->column;
            range->trend_lower =
                fmin(fmax(log(trend_extents * extent_of(data, parameter->column)), range->lower),
                     range->upper);
        }
        if (member && parameter->role == IK_GP_ALPHA)
            range->trend_lower = 0;
        if (parameter->role == IK_GP_OUTPUTSCALE && parameter->owner == term)
            range->trend_upper = range->unit + log(most_trend_variance);
    }
}

/* Beside linear terms alone, a factor has no other to trade its scale with. */
static bool has_one_shape(const ik_gp_kernel *kernel) {
    int shapes = 0;
    for (int f = 0; f < kernel->expression->factor_count; f++)
        shapes += kernel->expression->factors[f].kind != IK_GP_LINEAR;
    return shapes == 1 && ik_gp_is_sum_of_tuned(kernel);
}

ik_status ik_gp_space_open(const ik_gp_problem *problem, const ik_gp_options *options,
                           const double *spreads, ik_gp_space *space) {
    const ik_gp_hyper *hyper = space->hyper;
    space->priors = options->priors == 0  ? IK_GP_ADAPTIVE_PRIORS
                    : options->priors > 0 ? IK_GP_LOG_NORMAL_PRIORS
                                          : IK_GP_NO_PRIORS;
    for (int64_t i = 0; i < hyper->count; i++) {
        ik_gp_range *range = &space->ranges[i];
        range->unit = unit_of(hyper, &hyper->parameters[i], &problem->data, spreads);
        set_bounds(hyper->parameters[i].role, range);
        set_start(hyper, i, range);
        range->trend_lower = range->lower;
        range->trend_upper = range->upper;
    }
    space->trend_column = -1;
    set_trend_bounds(&problem->data, space);
    if (options->restarts > MOST_RESTARTS)
        return IK_FAIL(IK_ERR_ARGUMENT, "restarts is %d, and the limit is %d", options->restarts,
                       MOST_RESTARTS);
    space->restarts_asked = options->restarts > 0;
    space->restarts = space->restarts_asked ? options->restarts : 0;
    if (options->restarts == 0 && !ik_gp_is_bare_name(&hyper->kernel) &&
        ik_gp_space_seeks_lengths(space))
        space->restarts = has_one_shape(&hyper->kernel) ? FEW_RESTARTS : EXPRESSION_RESTARTS;
    return ik_group_broadcast(ik_gp_group(problem->device_set), space->ranges,
                              (size_t)hyper->count * sizeof *space->ranges);
}

bool ik_gp_is_sought_length(const ik_gp_space *space, int64_t index) {
    const ik_gp_parameter *parameter = &space->hyper->parameters[index];
    return parameter->role == IK_GP_LENGTHSCALE && parameter->in_column_units &&
           !space->ranges[index].given;
}

bool ik_gp_space_seeks_lengths(const ik_gp_space *space) {
    bool seeks = false;
    for (int64_t i = 0; i < space->hyper->count; i++)
        seeks |= ik_gp_is_sought_length(space, i);
    return seeks;
}

bool ik_gp_space_is_given(const ik_gp_space *space) {
    bool given = true;
    for (int64_t i = 0; i < space->hyper->count; i++)
        given &= space->ranges[i].given;
    return given;
}

int64_t ik_gp_free_count(const ik_gp_space *space) {
    int64_t count = 0;
    for (int64_t i = 0; i < space->hyper->count; i++)
        count += !space->ranges[i].held && !ik_gp_repeats_previous(space->hyper, i);
    return count;
}

/* ---- Ending on a bound ---- */

typedef struct rounded {
    char text[32];
} rounded;

/* Three digits, and an exponent only for extremes. */
static rounded round_off(double value) {
    double step = pow(10, floor(log10(value)) - 2);
    rounded shown;
    snprintf(shown.text, sizeof shown.text, "%.9g", round(value / step) * step);
    return shown;
}

bool ik_gp_describe_bound(const ik_gp_space *space, const ik_gp_inputs *inputs, int64_t index,
                          char *text, size_t capacity) {
    const ik_gp_parameter *parameter = &space->hyper->parameters[index];
    const ik_gp_range *range = &space->ranges[index];
    double at = log(space->hyper->values[index]), near = (range->upper - range->lower) / 1e4;
    bool low = range->lower_given && at <= range->lower + near;
    if ((!low && !(range->upper_given && at >= range->upper - near)) ||
        ik_gp_repeats_previous(space->hyper, index))
        return false;
    ik_gp_label label;
    ik_gp_label_of(space->hyper, index, inputs, &label);
    char name[256], own_units[320] = "";
    ik_gp_print_label(&label, name, sizeof name);
    double bound = exp(low ? range->lower : range->upper);
    if (parameter->role >= IK_GP_OUTPUTSCALE && inputs->target_scale != 1)
        snprintf(own_units, sizeof own_units,
                 " of the target's variance, about %s in its units squared",
                 round_off(bound * inputs->target_scale * inputs->target_scale).text);
    if (parameter->role == IK_GP_LENGTHSCALE && parameter->in_column_units &&
        inputs->scales[parameter->column] != 1)
        snprintf(own_units, sizeof own_units, " deviations, about %s in %s",
                 round_off(bound * inputs->scales[parameter->column]).text, label.column);
    snprintf(text, capacity, "%s ended on its %s bound, %g%s: widen the bound unless that is meant",
             name, low ? "lower" : "upper", bound * ik_gp_shown_unit(parameter, inputs), own_units);
    return true;
}
