/* Reading ik_gp_options. */
#ifndef IK_GP_OPTIONS_H
#define IK_GP_OPTIONS_H

#include "gp/team.h"

#include <isokern/gp.h>

typedef enum ik_gp_solver { IK_GP_AUTO, IK_GP_CHOLESKY, IK_GP_CG } ik_gp_solver;

/* A kernel with its noise. `lengthscale` is the kernel's, writable. */
typedef struct ik_gp_hyper {
    ik_gp_kernel kernel;
    double *lengthscale;
    double noise;
} ik_gp_hyper;

/* Copies the caller's options with the defaults filled in, and checks those that stand alone. */
ik_status ik_gp_read_options(const ik_gp_options *given, ik_gp_options *options,
                             ik_gp_solver *solver);

/* NULL means auto. */
ik_status ik_gp_parse_solver(const char *name, ik_gp_solver *solver);
const char *ik_gp_solver_name(ik_gp_solver solver);

ik_status ik_gp_read_hyper(ik_pool *pool, const ik_gp_options *options, int64_t dims,
                           ik_gp_hyper *hyper);

ik_status ik_gp_check_outputscale(double outputscale);

/* Opens the devices that the options name, or the default for data on `home`. */
ik_status ik_gp_open_devices(ik_gp_team *team, const ik_gp_options *options, ik_device home);

#endif
