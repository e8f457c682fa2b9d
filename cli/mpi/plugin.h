/* What the command needs from MPI. It is a library of its own, loaded only under mpirun, so that
 * nothing else depends on MPI. */
#ifndef CLI_MPI_PLUGIN_H
#define CLI_MPI_PLUGIN_H

#include <isokern/ranks.h>

#include <signal.h>
#include <stdbool.h>

typedef struct mpi_world {
    ik_ranks ranks;
    int local_rank, local_count; /* among the ranks of this machine */
} mpi_world;

typedef struct mpi_plugin {
    /* A wait is given up soon after *stop is set, as mpirun does when a rank has died. */
    bool (*join)(const volatile sig_atomic_t *stop, mpi_world *world);
    void (*leave)(void);
} mpi_plugin;

IK_API extern const mpi_plugin isokern_mpi_plugin;

#endif
