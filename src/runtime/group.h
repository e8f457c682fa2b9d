/* Collectives over ik_ranks that cannot hang on a rank that has returned.
 *
 * Before each collective the ranks exchange their statuses. A rank that has failed sends its error
 * from ik_group_finish, so all ranks leave together. A NULL group is one process alone.
 */
#ifndef IK_RUNTIME_GROUP_H
#define IK_RUNTIME_GROUP_H

#include "runtime/status.h"

#include <isokern/ranks.h>

/* It allocates nothing, so that a rank out of memory can still say so. */
typedef struct ik_group {
    ik_ranks ranks;
    bool broken;
    int64_t offsets[IK_MAX_RANKS + 1];
} ik_group;

/* Sets *group to `storage`, or to NULL if `ranks` is NULL. */
ik_status ik_group_open(const ik_ranks *ranks, ik_group *storage, ik_group **group);

/* Every way out of a shared call ends here. Returns `status`, or another rank's failure. */
ik_status ik_group_finish(ik_group *group, ik_status status);

static inline int ik_group_count(const ik_group *group) {
    return group ? group->ranks.count : 1;
}

static inline int ik_group_rank(const ik_group *group) {
    return group ? group->ranks.rank : 0;
}

/* ik_ranks.all_gather, by the group's `offsets`, which the caller has just set. */
ik_status ik_group_gather(ik_group *group, void *buffer);

/* The same, with `bytes` from each rank. */
ik_status ik_group_gather_evenly(ik_group *group, void *buffer, size_t bytes);

/* Gives every rank the bytes of rank 0. Unlike CPUs round differently, so whatever steers an
 * algorithm and came from BLAS, libm or a vector kernel passes through here. */
ik_status ik_group_broadcast(ik_group *group, void *data, size_t bytes);

/* Adds the ranks' values, in the order of the ranks. */
ik_status ik_group_sum(ik_group *group, double *values, int64_t count);

/* Fails unless every rank has the same fingerprint. */
ik_status ik_group_check_same(ik_group *group, uint64_t fingerprint);

#endif
