#include "plugin.h"

#include <limits.h>
#include <mpi.h>
#include <sched.h>
#include <time.h>

static const double eager_seconds = 2e-3, grace_seconds = 0.3;

static const volatile sig_atomic_t *stop_flag;
static bool abandoned;

/* MPI's own wait spins, on a core that a rank with work may need, and ignores signals. */
static bool finish(MPI_Request *request) {
    double start = MPI_Wtime(), calm = start;
    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS;) {
        if (done)
            return true;
        double now = MPI_Wtime();
        calm = *stop_flag ? calm : now;
        if (now - calm > grace_seconds)
            break;
        if (now - start < eager_seconds)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    }
    abandoned = true;
    return false;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows only MPI_Wait. */
static bool broadcast(char *bytes, int64_t count, int sender) {
    for (; count > 0; count -= INT_MAX, bytes += INT_MAX) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (MPI_Ibcast(bytes, count < INT_MAX ? (int)count : INT_MAX, MPI_BYTE, sender,
                       MPI_COMM_WORLD, &request) != MPI_SUCCESS ||
            !finish(&request))
            return false;
    }
    return true;
}

static int all_gather(void *user, void *buffer, const int64_t *offsets) {
    int count = *(const int *)user, sizes[IK_MAX_RANKS], places[IK_MAX_RANKS], senders = 0;
    for (int rank = 0; rank < count; rank++) {
        sizes[rank] = (int)(offsets[rank + 1] - offsets[rank]);
        places[rank] = (int)offsets[rank];
        senders += offsets[rank + 1] > offsets[rank];
    }
    bool done = !abandoned;
    if (senders > 1 && offsets[count] <= INT_MAX) {
        MPI_Request request = MPI_REQUEST_NULL;
        return !(done &&
                 MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, buffer, sizes, places, MPI_BYTE,
                                 MPI_COMM_WORLD, &request) == MPI_SUCCESS &&
                 finish(&request));
    }
    for (int rank = 0; done && rank < count; rank++)
        done = broadcast((char *)buffer + offsets[rank], offsets[rank + 1] - offsets[rank], rank);
    return !done;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static bool join(const volatile sig_atomic_t *stop, mpi_world *world) {
    int threading = 0;
    MPI_Comm machine = MPI_COMM_NULL;
    stop_flag = stop;
    world->ranks =
        (ik_ranks){sizeof world->ranks, .all_gather = all_gather, .user = &world->ranks.count};
    return MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading) == MPI_SUCCESS &&
           MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN) == MPI_SUCCESS &&
           MPI_Comm_rank(MPI_COMM_WORLD, &world->ranks.rank) == MPI_SUCCESS &&
           MPI_Comm_size(MPI_COMM_WORLD, &world->ranks.count) == MPI_SUCCESS &&
           MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine) ==
               MPI_SUCCESS &&
           MPI_Comm_rank(machine, &world->local_rank) == MPI_SUCCESS &&
           MPI_Comm_size(machine, &world->local_count) == MPI_SUCCESS &&
           MPI_Comm_free(&machine) == MPI_SUCCESS;
}

/* Finalising waits for every rank, so it is skipped where one may be gone. */
static void leave(void) {
    if (!abandoned && !*stop_flag)
        MPI_Finalize();
}

const mpi_plugin isokern_mpi_plugin = {join, leave};
