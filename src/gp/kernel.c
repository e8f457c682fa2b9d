#include "gp/kernel.h"

#include <string.h>

static const char *const kind_names[] = {"rbf", "matern12", "matern32", "matern52",
                                         "rq",  "periodic", "linear"};

double ik_gp_prior_variance(const ik_gp_kernel *kernel, const double *x) {
    return kernel->plain ? kernel->outputscale
                         : ik_gp_expression_diagonal(kernel->expression, x, NULL);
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
