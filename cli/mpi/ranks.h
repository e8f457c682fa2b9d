/* Running as one of several processes under mpirun or srun. Only rank 0 speaks, and only it writes.
 */
#ifndef CLI_MPI_RANKS_H
#define CLI_MPI_RANKS_H

#include "command.h"
#include "mpi/plugin.h"

typedef struct world {
    const mpi_plugin *plugin; /* NULL for a process alone */
    mpi_world mpi;
} world;

/* Joins the other ranks, if a launcher started some and they are not `independent`. Pair it with
 * leave_world. */
int join_world(world *joined, bool independent);
int leave_world(const world *joined, int status);

static inline const ik_ranks *ranks_of(const world *joined) {
    return joined->plugin ? &joined->mpi.ranks : NULL;
}

static inline bool speaks(const world *joined) {
    return joined->mpi.ranks.rank == 0;
}

/* Every rank passes its status so far, and gets the first failure, which rank 0 has then reported.
 */
int share_status(const world *joined, int status);

/* Deals the machine's GPUs out to its ranks, for a default or for "all". */
void keep_own_devices(const world *joined, bool named_all, ik_device *devices, int64_t *count);

#endif
