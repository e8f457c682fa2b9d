#include "ranks.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char held_error[MESSAGE_BYTES];

/* As Open MPI, and MPICH or Slurm, announce it. */
static long launched_ranks(void) {
    const char *count = getenv("OMPI_COMM_WORLD_SIZE");
    count = count ? count : getenv("PMI_SIZE");
    return count ? strtol(count, NULL, 10) : 1;
}

/* Ranks that the launcher did not bind to cores would each start a thread per core. */
static int share_cores(const mpi_world *mpi) {
    int threads = ik_get_num_threads();
    if (getenv("ISOKERN_NUM_THREADS") || getenv("OMP_NUM_THREADS"))
        return EXIT_OK;
    long fair = sysconf(_SC_NPROCESSORS_ONLN) / mpi->local_count;
    return check(ik_set_num_threads(fair < 1 ? 1 : fair < threads ? (int)fair : threads));
}

int join_world(world *joined) {
    *joined = (world){0};
    long count = launched_ranks();
    if (count < 2)
        return EXIT_OK;
    if (count > IK_MAX_RANKS)
        return BAD_INPUT("there are %ld ranks, and the limit is %d", count, IK_MAX_RANKS);
    /* Global, because Open MPI's own components look its symbols up there. */
    void *library = dlopen("libisokern-mpi.so", RTLD_NOW | RTLD_GLOBAL);
    const mpi_plugin *plugin = library ? dlsym(library, "isokern_mpi_plugin") : NULL;
    if (!plugin)
        return FAILED(
            "this isokern cannot use MPI (%s): install Open MPI and build it from source, "
            "or run it without mpirun",
            dlerror());
    if (!plugin->join(&stop_signal, &joined->mpi))
        return FAILED("MPI does not start");
    if (joined->mpi.ranks.count != count)
        return FAILED("the launcher started %ld ranks but MPI sees %d: use the mpirun of the MPI "
                      "that isokern was built with",
                      count, joined->mpi.ranks.count);
    joined->plugin = plugin;
    if (!speaks(joined))
        hold_messages(held_error);
    return share_cores(&joined->mpi);
}

int share_status(const world *joined, int status) {
    const ik_ranks *ranks = ranks_of(joined);
    int statuses[IK_MAX_RANKS], failed = 0;
    int64_t offsets[IK_MAX_RANKS + 1];
    if (!ranks)
        return status;
    statuses[ranks->rank] = status;
    for (int rank = 0; rank <= ranks->count; rank++)
        offsets[rank] = rank * (int64_t)sizeof status;
    bool heard = ranks->all_gather(ranks->user, statuses, offsets) == 0;
    while (heard && failed < ranks->count && statuses[failed] == EXIT_OK)
        failed++;
    if (failed == ranks->count)
        return EXIT_OK;
    for (int rank = 0; rank <= ranks->count; rank++)
        offsets[rank] = rank > failed ? sizeof held_error : 0;
    if (!heard || ranks->all_gather(ranks->user, held_error, offsets) != 0)
        return FAILED("lost contact with the other ranks: one may have died");
    if (failed > 0)
        say("error", "rank %d: %s", failed, *held_error ? held_error : "interrupted");
    return statuses[failed];
}

/* mpirun ends every rank once one fails, so the others leave the failing to rank 0, which speaks.
 */
int leave_world(const world *joined, int status) {
    if (!joined->plugin)
        return status;
    fflush(stdout);
    joined->plugin->leave();
    return speaks(joined) ? status : EXIT_OK;
}

void keep_own_devices(const world *joined, bool named_all, ik_device *devices, int64_t *count) {
    int gpus = ik_gpu_count(), sharers = joined->mpi.local_count;
    if (!joined->plugin || devices->type != IK_DEVICE_CUDA)
        return;
    *count = 0;
    for (int index = joined->mpi.local_rank % gpus; index < gpus && (named_all || !*count);
         index += sharers)
        devices[(*count)++].index = index;
}
