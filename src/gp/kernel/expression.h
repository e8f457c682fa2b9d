/* A kernel expression, ready to evaluate: a sum of terms, each an outputscale times some factors.
 * Brackets are multiplied out, and the terms share the factors. It is one block of memory without
 * pointers, so that a device can take a copy.
 *
 * Its parameters are, for each factor, a length scale per axis (none for linear) and then a period
 * per axis, alpha or sigma_0; and after all factors, each term's outputscale.
 */
#ifndef IK_GP_KERNEL_EXPRESSION_H
#define IK_GP_KERNEL_EXPRESSION_H

#include "runtime/integer.h"

#include <stddef.h>

typedef enum ik_gp_kind {
    IK_GP_RBF,
    IK_GP_MATERN12,
    IK_GP_MATERN32,
    IK_GP_MATERN52,
    IK_GP_RQ,
    IK_GP_PERIODIC,
    IK_GP_LINEAR,
    IK_GP_KINDS
} ik_gp_kind;

enum { IK_GP_MAX_FACTORS = 16, IK_GP_MAX_TERMS = 32 };

/* One input as one factor sees it. */
typedef struct ik_gp_axis {
    int64_t column;
    double scale; /* as in gp/kernel/kernel.h */
    double frequency;
} ik_gp_axis;

typedef struct ik_gp_factor {
    ik_gp_kind kind;
    int first_axis, axes, first_parameter;
    double extra; /* alpha, or sigma_0 squared */
} ik_gp_factor;

/* The axes follow it. */
typedef struct ik_gp_expression {
    int factor_count, term_count, axis_count, parameter_count;
    ik_gp_factor factors[IK_GP_MAX_FACTORS];
    uint32_t terms[IK_GP_MAX_TERMS]; /* a bit per factor */
    double outputscales[IK_GP_MAX_TERMS];
} ik_gp_expression;

IK_INLINE ik_gp_axis *ik_gp_axes(const ik_gp_expression *expression, int factor) {
    return (ik_gp_axis *)(expression + 1) + expression->factors[factor].first_axis;
}

IK_INLINE size_t ik_gp_expression_bytes(const ik_gp_expression *expression) {
    return sizeof *expression + (size_t)expression->axis_count * sizeof(ik_gp_axis);
}

/* k(x, x). With `gradient`, also adds to that its derivatives by x. */
IK_INLINE double ik_gp_expression_diagonal(const ik_gp_expression *expression, const double *x,
                                           double *gradient) {
    double sum = 0;
    for (int t = 0; t < expression->term_count; t++) {
        double term = expression->outputscales[t], values[IK_GP_MAX_FACTORS];
        for (int f = 0; f < expression->factor_count; f++) {
            const ik_gp_factor *factor = &expression->factors[f];
            const ik_gp_axis *axes = ik_gp_axes(expression, f);
            values[f] = 0;
            if (factor->kind != IK_GP_LINEAR || !(expression->terms[t] >> f & 1))
                continue;
            values[f] = factor->extra;
            for (int k = 0; k < factor->axes; k++)
                values[f] += x[axes[k].column] * x[axes[k].column];
            term *= values[f];
        }
        sum += term;
        for (int f = 0; gradient && f < expression->factor_count; f++)
            for (int k = 0; values[f] > 0 && k < expression->factors[f].axes; k++) {
                int64_t column = ik_gp_axes(expression, f)[k].column;
                gradient[column] += 2 * x[column] * term / values[f];
            }
    }
    return sum;
}

#endif
