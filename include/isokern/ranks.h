/* Processes that share one job. The library needs a single collective from whichever engine joins
 * them, such as MPI or torch.distributed. */
#ifndef ISOKERN_RANKS_H
#define ISOKERN_RANKS_H

#include <isokern/core.h>

IK_BEGIN_C

enum { IK_MAX_RANKS = 1024 };

/* Every rank makes the same call with the same data, and gets the same result. If one fails or is
 * cancelled, the others return too, and their message names it. */
typedef struct ik_ranks {
    size_t size;
    int32_t rank, count;

    /* Rank r holds bytes offsets[r] to offsets[r + 1] of `buffer`, which is host memory and may be
     * none of it; afterwards every rank holds all. Returns 0, or else gives up on the job, as it
     * must when another rank has died. It is called on the thread that called the library. */
    int (*all_gather)(void *user, void *buffer, const int64_t *offsets);
    void *user;
} ik_ranks;

IK_END_C
#endif
