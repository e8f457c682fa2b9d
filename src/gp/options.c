#include "gp/options.h"

#include <math.h>
#include <string.h>

static const char *const solver_names[] = {"auto", "cholesky", "cg"};

static const double default_tol = 1e-3, default_noise = 0.1;

/* Past these, squares and products of the values would overflow. */
static const double smallest_scale = 1e-100, largest_lengthscale = 1e150, largest_variance = 1e250;

ik_status ik_gp_parse_solver(const char *name, ik_gp_solver *solver) {
    for (*solver = IK_GP_CG; *solver > IK_GP_AUTO; (*solver)--)
        if (name && strcmp(name, solver_names[*solver]) == 0)
            return IK_OK;
    if (!name || strcmp(name, solver_names[IK_GP_AUTO]) == 0)
        return IK_OK;
    return IK_FAIL(IK_ERR_ARGUMENT, "unknown solver '%s': choose auto, cholesky or cg", name);
}

const char *ik_gp_solver_name(ik_gp_solver solver) {
    return solver_names[solver];
}

ik_status ik_gp_read_options(const ik_gp_options *given, ik_gp_options *options,
                             ik_gp_solver *solver) {
    *options = (ik_gp_options){0};
    IK_TRY(ik_read_sized("options", given, options, sizeof *options));
    if (options->tol == 0)
        options->tol = default_tol;
    if (!(options->tol > 0 && options->tol < 1))
        return IK_FAIL(IK_ERR_ARGUMENT, "tol is %g, but must lie between 0 and 1", options->tol);
    if (!isfinite(options->mean))
        return IK_FAIL(IK_ERR_ARGUMENT, "mean is %g, but must be finite", options->mean);
    return ik_gp_parse_solver(options->solver, solver);
}

ik_status ik_gp_check_outputscale(double outputscale) {
    if (outputscale > 0 && outputscale <= largest_variance)
        return IK_OK;
    return IK_FAIL(IK_ERR_ARGUMENT, "outputscale is %g, but must be positive and at most %g",
                   outputscale, largest_variance);
}

ik_status ik_gp_read_hyper(ik_pool *pool, const ik_gp_options *options, int64_t dims,
                           ik_gp_hyper *hyper) {
    IK_TRY(ik_gp_parse_kind(options->kernel, &hyper->kernel.kind));
    int64_t given = options->lengthscale_count;
    if (options->lengthscale && given != 1 && given != dims)
        return IK_FAIL(IK_ERR_SHAPE,
                       "lengthscale has %" PRId64 " values for %" PRId64
                       " inputs: give one, or one per input",
                       given, dims);
    IK_TRY(IK_NEW(pool, hyper->lengthscale, dims));
    for (int64_t k = 0; k < dims; k++) {
        double value = options->lengthscale ? options->lengthscale[given == 1 ? 0 : k] : 1;
        if (!(value >= smallest_scale && value <= largest_lengthscale))
            return IK_FAIL(IK_ERR_ARGUMENT,
                           "lengthscale is %g, but must be positive, from %g to %g", value,
                           smallest_scale, largest_lengthscale);
        hyper->lengthscale[k] = value;
    }
    hyper->kernel.dims = dims;
    hyper->kernel.lengthscale = hyper->lengthscale;
    hyper->kernel.outputscale = options->outputscale ? *options->outputscale : 1;
    hyper->noise = options->noise ? *options->noise : default_noise;
    if (!(hyper->noise >= 0 && hyper->noise <= largest_variance))
        return IK_FAIL(IK_ERR_ARGUMENT, "noise is %g, but must be from 0 to %g", hyper->noise,
                       largest_variance);
    return ik_gp_check_outputscale(hyper->kernel.outputscale);
}

const char *ik_gp_default_device(ik_device *device) {
    const ik_device first_gpu = {IK_DEVICE_CUDA, 0};
    bool has_gpu = ik_gpu_count() > 0, usable = has_gpu && ik_dense_load(first_gpu) == IK_OK;
    if (device)
        *device = usable ? first_gpu : IK_HOST;
    const char *problem = usable ? NULL : has_gpu ? ik_last_error() : ik_gpu_problem();
    if (!problem)
        return NULL;
    ik_set_error("running on the CPU, because the GPU cannot be used: %s", problem);
    return ik_last_error();
}

ik_status ik_gp_open_devices(ik_gp_team *team, const ik_gp_options *options, ik_device home) {
    bool named = options->device_count != 0;
    if (!named && !ik_is_gpu(home))
        ik_gp_default_device(&home);
    IK_TRY(
        ik_gp_team_open(team, named ? options->devices : &home, named ? options->device_count : 1));
    ik_gp_team_begin(team, options->cancel);
    return IK_OK;
}
