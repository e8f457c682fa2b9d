/* An expression and its derivatives at one pair of points, for the CPU and the GPU, in float64.
 *
 * The includer defines `lane` (a double, or a vector over rows of x1), IK_LANE_FUNCTION, and
 * lane_of, lane_min, lane_max, lane_log, lane_exp2 and lane_shape: gp/kernel/kernel.h's value or
 * slope. Coordinate k of the first point is a[k * a_stride], and of the second b[k], which is a
 * double unless IK_SECOND_POINT names another type.
 *
 * `periodic` is `rbf` of the differences 2 sin(pi difference / period).
 */
#ifndef IK_GP_KERNEL_EXPRESSION_MATH_H
#define IK_GP_KERNEL_EXPRESSION_MATH_H

#include "gp/kernel/kernel.h"

#ifndef IK_SECOND_POINT
#define IK_SECOND_POINT double
#endif

typedef struct point_pair {
    const lane *a;
    int a_stride;
    const IK_SECOND_POINT *b;
} point_pair;

typedef struct factor_result {
    lane value;
    lane slope;    /* -2 dk/dt */
    lane by_extra; /* by the logarithm of alpha or sigma_0 */
} factor_result;

/* sin(pi x), which is 0 where x is too large to have a fraction. */
IK_LANE_FUNCTION lane sine_of_half_turns(lane x) {
    enum { TERMS = 11 };
    const double rounder = (double)(3LL << 51), largest = (double)(1LL << 50);
    x = lane_max(-largest, lane_min(largest, x));
    x = x - 2 * ((x / 2 + rounder) - rounder);
    lane whole = (x + rounder) - rounder; /* -1, 0 or 1 */
    lane angle = 3.141592653589793 * (x - whole), square = angle * angle, series = lane_of(1);
    IK_UNROLL
    for (int term = TERMS - 1; term > 0; term--)
        series = 1 - series * (square * (1.0 / (2 * term * (2 * term + 1))));
    return (1 - 2 * whole * whole) * angle * series;
}

IK_LANE_FUNCTION lane difference_along(point_pair pair, const ik_gp_axis *axis) {
    return pair.a[axis->column * pair.a_stride] - pair.b[axis->column];
}

IK_LANE_FUNCTION lane scaled_difference(ik_gp_kind kind, const ik_gp_axis *axis, lane difference) {
    if (kind == IK_GP_PERIODIC)
        return 2 * axis->scale * sine_of_half_turns(difference * axis->frequency);
    return lane_max(-IK_GP_FAR_AWAY, lane_min(IK_GP_FAR_AWAY, difference * axis->scale));
}

IK_LANE_FUNCTION factor_result factor_at(const ik_gp_expression *expression, int f, point_pair pair,
                                         bool with_slope) {
    const ik_gp_factor *factor = &expression->factors[f];
    const ik_gp_axis *axes = ik_gp_axes(expression, f);
    factor_result result = {lane_of(factor->extra), lane_of(0), lane_of(2 * factor->extra)};
    if (factor->kind == IK_GP_LINEAR) {
        for (int k = 0; k < factor->axes; k++)
            result.value += pair.a[axes[k].column * pair.a_stride] * pair.b[axes[k].column];
        return result;
    }
    lane t = lane_of(0);
    for (int k = 0; k < factor->axes; k++) {
        lane scaled = scaled_difference(factor->kind, &axes[k], difference_along(pair, &axes[k]));
        t += scaled * scaled;
    }
    if (factor->kind == IK_GP_RQ) {
        lane base = 1 + t * (0.5 / factor->extra), power = factor->extra * lane_log(base);
        result.value = lane_exp2(power * (-1 / IK_LN2));
        if (with_slope) {
            result.slope = result.value / base;
            result.by_extra = result.slope * t / 2 - result.value * power;
        }
        return result;
    }
    ik_gp_kind shape = factor->kind == IK_GP_PERIODIC ? IK_GP_RBF : factor->kind;
    result.value = lane_shape(shape, false, t);
    if (with_slope)
        result.slope = lane_shape(shape, true, t);
    return result;
}

IK_LANE_FUNCTION lane product_of(const lane *values, uint32_t members, lane product) {
    for (int f = 0; members >> f; f++)
        if (members >> f & 1)
            product *= values[f];
    return product;
}

IK_LANE_FUNCTION lane expression_at(const ik_gp_expression *expression, point_pair pair) {
    lane values[IK_GP_MAX_FACTORS], sum = lane_of(0);
    for (int f = 0; f < expression->factor_count; f++)
        values[f] = factor_at(expression, f, pair, false).value;
    for (int t = 0; t < expression->term_count; t++)
        sum += product_of(values, expression->terms[t], lane_of(expression->outputscales[t]));
    return sum;
}

/* Where derivatives add up: by the logarithm of each parameter, or by the first point. */
typedef struct derivative_sums {
    lane *at;
    int64_t stride;
    bool by_input;
} derivative_sums;

IK_LANE_FUNCTION void add_factor_derivatives(const ik_gp_expression *expression, int f,
                                             point_pair pair, lane weight, lane slope,
                                             lane by_extra, derivative_sums sums) {
    const ik_gp_factor *factor = &expression->factors[f];
    const ik_gp_axis *axes = ik_gp_axes(expression, f);
    bool periodic = factor->kind == IK_GP_PERIODIC, linear = factor->kind == IK_GP_LINEAR;
    int64_t second = factor->first_parameter + (linear ? 0 : factor->axes);
    if (!sums.by_input && (linear || factor->kind == IK_GP_RQ))
        sums.at[second * sums.stride] += weight * by_extra;
    for (int k = 0; k < factor->axes; k++) {
        const ik_gp_axis *axis = &axes[k];
        if (linear) {
            if (sums.by_input)
                sums.at[axis->column * sums.stride] += weight * pair.b[axis->column];
            continue;
        }
        lane difference = difference_along(pair, axis), pull = weight * slope;
        lane scaled = scaled_difference(factor->kind, axis, difference);
        /* Half the derivative of t by the difference. */
        lane stretch = periodic ? 6.283185307179586 * axis->frequency * axis->scale * axis->scale *
                                      sine_of_half_turns(2 * difference * axis->frequency)
                                : scaled * axis->scale;
        if (sums.by_input) {
            sums.at[axis->column * sums.stride] -= pull * stretch;
            continue;
        }
        sums.at[(factor->first_parameter + k) * sums.stride] += pull * scaled * scaled;
        if (periodic)
            sums.at[(second + k) * sums.stride] += pull * stretch * difference;
    }
}

IK_LANE_FUNCTION void add_derivatives(const ik_gp_expression *expression, point_pair pair,
                                      lane weight, derivative_sums sums) {
    lane values[IK_GP_MAX_FACTORS], slopes[IK_GP_MAX_FACTORS], by_extra[IK_GP_MAX_FACTORS];
    for (int f = 0; f < expression->factor_count; f++) {
        factor_result result = factor_at(expression, f, pair, true);
        values[f] = result.value;
        slopes[f] = result.slope;
        by_extra[f] = result.by_extra;
    }
    for (int f = 0; f < expression->factor_count; f++) {
        lane others = lane_of(0);
        for (int t = 0; t < expression->term_count; t++)
            if (expression->terms[t] >> f & 1)
                others += product_of(values, expression->terms[t] & ~(1U << f),
                                     weight * expression->outputscales[t]);
        add_factor_derivatives(expression, f, pair, others, slopes[f], by_extra[f], sums);
    }
    int64_t first_outputscale = expression->parameter_count - expression->term_count;
    for (int t = 0; !sums.by_input && t < expression->term_count; t++)
        sums.at[(first_outputscale + t) * sums.stride] +=
            product_of(values, expression->terms[t], weight * expression->outputscales[t]);
}

#endif
