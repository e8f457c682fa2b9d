/* Reading ik_gp_options. */
#ifndef IK_GP_DEVICES_OPTIONS_H
#define IK_GP_DEVICES_OPTIONS_H

#include "gp/devices/device_set.h"
#include "gp/kernel/hyper.h"

typedef enum ik_gp_solver {
    IK_GP_AUTO,
    IK_GP_CHOLESKY,
    IK_GP_CG,
    IK_GP_VECCHIA,
    IK_GP_STATE_SPACE
} ik_gp_solver;

enum { IK_GP_USUAL_NEIGHBOURS = 30 };

/* These take linear time, on the host. */
static inline bool ik_gp_is_linear(ik_gp_solver solver) {
    return solver == IK_GP_VECCHIA || solver == IK_GP_STATE_SPACE;
}

/* Copies the caller's options with the defaults filled in, and checks those that stand alone. */
ik_status ik_gp_read_options(const ik_gp_options *given, ik_gp_options *options,
                             ik_gp_solver *solver);

/* NULL means auto. */
ik_status ik_gp_parse_solver(const char *name, ik_gp_solver *solver);
const char *ik_gp_solver_name(ik_gp_solver solver);

/* Opens the devices that the options name, or the default for `rows` of data on `home`. */
ik_status ik_gp_open_devices(ik_gp_device_set *device_set, const ik_gp_options *options,
                             ik_device home, int64_t rows, ik_group *group);

/* Opens the group of a public call, before anything else can fail on one rank alone. */
ik_status ik_gp_open_group(const ik_gp_options *given, ik_group *storage, ik_group **group);

#endif
