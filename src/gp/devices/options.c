#include "gp/devices/options.h"

#include <math.h>
#include <string.h>

static const char *const solver_names[] = {"auto", "cholesky", "cg", "vecchia", "state_space"};

static const double default_tol = 1e-3;

ik_status ik_gp_parse_solver(const char *name, ik_gp_solver *solver) {
    for (*solver = IK_GP_STATE_SPACE; *solver > IK_GP_AUTO; (*solver)--)
        if (name && strcmp(name, solver_names[*solver]) == 0)
            return IK_OK;
    if (!name || strcmp(name, solver_names[IK_GP_AUTO]) == 0)
        return IK_OK;
    return IK_FAIL(IK_ERR_ARGUMENT,
                   "unknown solver '%s': choose auto, cholesky, cg, state_space or vecchia", name);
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
    if (options->neighbors == 0)
        options->neighbors = IK_GP_USUAL_NEIGHBOURS;
    if (options->neighbors < 0)
        return IK_FAIL(IK_ERR_ARGUMENT, "neighbors is %d, but must be positive",
                       options->neighbors);
    if (!isfinite(options->mean))
        return IK_FAIL(IK_ERR_ARGUMENT, "mean is %g, but must be finite", options->mean);
    return ik_gp_parse_solver(options->solver, solver);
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

const char *ik_gp_default_device_for(int64_t rows, ik_device *device) {
    if (rows > IK_GP_CPU_ROWS)
        return ik_gp_default_device(device);
    if (device)
        *device = IK_HOST;
    return NULL;
}

ik_status ik_gp_open_devices(ik_gp_device_set *device_set, const ik_gp_options *options,
                             ik_device home, int64_t rows, ik_group *group) {
    bool named = options->device_count != 0;
    if (!named && !ik_is_gpu(home))
        ik_gp_default_device_for(rows, &home);
    IK_TRY(ik_gp_device_set_open(device_set, named ? options->devices : &home,
                                 named ? options->device_count : 1, group));
    ik_gp_device_set_begin(device_set, options->cancel);
    return IK_OK;
}

ik_status ik_gp_open_group(const ik_gp_options *given, ik_group *storage, ik_group **group) {
    ik_gp_options options = {0};
    IK_TRY(ik_read_sized("options", given, &options, sizeof options));
    return ik_group_open(options.ranks, storage, group);
}
