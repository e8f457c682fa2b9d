#include "gp/kernel/kernel.h"

#include <string.h>

static const char *const kind_names[] = {"rbf", "matern12", "matern32", "matern52",
                                         "rq",  "periodic", "linear"};

static bool suits_tuned_passes(const ik_gp_kernel *kernel, const ik_gp_factor *factor) {
    /* A tuned pass visits every input, and a general one costs about as much as this many. */
    enum { GENERAL_OVERHEAD = 16, GENERAL_COST_PER_AXIS = 4 };
    return factor->kind <= IK_GP_MATERN52 &&
           kernel->dims <= GENERAL_OVERHEAD + GENERAL_COST_PER_AXIS * (int64_t)factor->axes;
}

const ik_gp_factor *ik_gp_tuned_factor(const ik_gp_kernel *kernel) {
    const ik_gp_expression *expression = kernel->expression;
    bool single = expression->factor_count == 1 && expression->term_count == 1;
    return single && suits_tuned_passes(kernel, expression->factors) ? expression->factors : NULL;
}

bool ik_gp_is_sum_of_tuned(const ik_gp_kernel *kernel) {
    const ik_gp_expression *expression = kernel->expression;
    bool all = true;
    for (int t = 0; t < expression->term_count; t++)
        all &= __builtin_popcount(expression->terms[t]) <= 1;
    for (int f = 0; f < expression->factor_count; f++)
        all &= expression->factors[f].kind == IK_GP_LINEAR ||
               suits_tuned_passes(kernel, &expression->factors[f]);
    return all;
}

double ik_gp_outputscale_with(const ik_gp_expression *expression, int factor) {
    double sum = 0;
    for (int t = 0; t < expression->term_count; t++)
        sum += expression->terms[t] >> factor & 1 ? expression->outputscales[t] : 0;
    return sum;
}

double ik_gp_linear_weight(const ik_gp_expression *expression, int64_t column) {
    double weight = 0;
    for (int f = 0; f < expression->factor_count; f++)
        for (int k = 0;
             expression->factors[f].kind == IK_GP_LINEAR && k < expression->factors[f].axes; k++)
            for (int t = 0;
                 ik_gp_axes(expression, f)[k].column == column && t < expression->term_count; t++)
                weight += expression->terms[t] == 1U << f ? expression->outputscales[t] : 0;
    return weight;
}

bool ik_gp_is_bare_name(const ik_gp_kernel *kernel) {
    bool bare = ik_gp_tuned_factor(kernel) && kernel->expression->axis_count == kernel->dims;
    for (int64_t k = 0; bare && k < kernel->dims; k++)
        bare = ik_gp_axes(kernel->expression, 0)[k].column == k;
    return bare;
}

int64_t ik_gp_derivative_columns(const ik_gp_kernel *kernel) {
    return ik_gp_tuned_factor(kernel) ? kernel->dims : kernel->expression->parameter_count;
}

void ik_gp_by_parameter(const ik_gp_kernel *kernel, const double *columns, double of_kernel,
                        double *out) {
    const ik_gp_factor *tuned = ik_gp_tuned_factor(kernel);
    if (!tuned) {
        memcpy(out, columns, (size_t)kernel->expression->parameter_count * sizeof *out);
        return;
    }
    for (int k = 0; k < tuned->axes; k++)
        out[k] = columns[ik_gp_axes(kernel->expression, 0)[k].column];
    out[tuned->axes] = of_kernel;
}

double ik_gp_prior_variance(const ik_gp_kernel *kernel, const double *x) {
    return ik_gp_expression_diagonal(kernel->expression, x, NULL);
}

ik_status ik_gp_parse_kind(const char *name, ik_gp_kind *kind) {
    for (*kind = IK_GP_RBF; *kind < IK_GP_MATERN52; (*kind)++)
        if (name && strcmp(name, kind_names[*kind]) == 0)
            return IK_OK;
    if (!name || strcmp(name, kind_names[IK_GP_MATERN52]) == 0)
        return IK_OK;
    return IK_FAIL(IK_ERR_ARGUMENT,
                   "unknown kernel '%s': choose rbf, matern12, matern32 or matern52", name);
}

const char *ik_gp_kind_name(ik_gp_kind kind) {
    return kind_names[kind];
}
