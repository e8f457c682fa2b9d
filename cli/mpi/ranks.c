#include "mpi/ranks.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static char held_error[MESSAGE_BYTES];

enum { UNKNOWN_COUNT = 0 };

static long number_in(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : otherwise;
}

/* As Open MPI, PMI and PMIx announce it. PMIx gives no count, but Slurm may. A batch script has
 * SLURM_NTASKS too, so that alone means nothing. */
static long launched_ranks(void) {
    long by_slurm = number_in("SLURM_STEP_NUM_TASKS", number_in("SLURM_NTASKS", UNKNOWN_COUNT));
    long by_pmix = getenv("PMIX_RANK") ? by_slurm : 1;
    return number_in("OMPI_COMM_WORLD_SIZE", number_in("PMI_SIZE", by_pmix));
}

int join_world(world *joined, bool independent) {
    *joined = (world){0};
    long count = independent ? 1 : launched_ranks();
    if (count == 1 && !independent && number_in("SLURM_STEP_NUM_TASKS", 1) > 1 &&
        !getenv("OMPI_COMM_WORLD_SIZE") && number_in("SLURM_PROCID", 0) == 0)
        WARN("srun started its tasks without MPI, so each fits alone: use srun --mpi=pmix to share "
             "one fit, or --independent");
    if (count == 1)
        return EXIT_OK;
    if (count > IK_MAX_RANKS)
        return BAD_INPUT("there are %ld ranks, and the limit is %d", count, IK_MAX_RANKS);
    /* Global, because Open MPI's own components look its symbols up there. */
    void *library = dlopen("libisokern-mpi.so", RTLD_NOW | RTLD_GLOBAL);
    const mpi_plugin *plugin = library ? dlsym(library, "isokern_mpi_plugin") : NULL;
    if (!plugin)
        return FAILED(
            "this isokern cannot use MPI (%s): install Open MPI and build it from source, "
            "or add --independent for a fit in each process",
            dlerror());
    if (!plugin->join(&stop_signal, &joined->mpi))
        return FAILED("MPI does not start");
    if (count != UNKNOWN_COUNT && joined->mpi.ranks.count != count)
        return FAILED("the launcher started %ld ranks but MPI sees %d: use a launcher of the MPI "
                      "that isokern was built with, or add --independent",
                      count, joined->mpi.ranks.count);
    joined->plugin = plugin;
    if (!speaks(joined))
        hold_messages(held_error);
    return EXIT_OK;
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
