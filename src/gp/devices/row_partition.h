/* Which rows each device owns, over all ranks. Shares come from the devices' properties and never
 * from timing or free memory, so that a rerun repeats. */
#ifndef IK_GP_DEVICES_ROW_PARTITION_H
#define IK_GP_DEVICES_ROW_PARTITION_H

#include "gp/kernel/throughput.h"
#include "runtime/group.h"
#include "runtime/pool.h"

#include <math.h>

/* One named device: its speeds, and what it can store. */
typedef struct ik_gp_shard {
    double weights[IK_GP_LOAD_KINDS];
    double memory;
    int64_t is_gpu;
} ik_gp_shard;

typedef struct ik_gp_row_partition {
    ik_group *group;
    int64_t *first_shard; /* of each rank, and then the count of shards */
    ik_gp_shard *shards;
    double *before[IK_GP_LOAD_KINDS]; /* the fraction of the rows that earlier shards own */
} ik_gp_row_partition;

/* For a device that is named `sharers` times, and has `memory` bytes for this rank. */
ik_gp_shard ik_gp_shard_of(const ik_queue *queue, double memory, int sharers);

/* Exchanges the shards' weights between ranks, which gives each a range of rows. */
ik_status ik_gp_partition_open(ik_pool *pool, ik_group *group, const ik_gp_shard *own, int count,
                               ik_gp_row_partition *partition);

/* Moves stored rows from the shards that cannot hold their share of `bytes` to those that can. */
void ik_gp_partition_storage(const ik_gp_row_partition *partition, double bytes);

static inline int64_t ik_gp_shard_count(const ik_gp_row_partition *partition) {
    return partition->first_shard[ik_group_count(partition->group)];
}

/* The memory of the smallest GPU among the shards, or infinity. */
double ik_gp_least_gpu_memory(const ik_gp_row_partition *partition);

static inline bool ik_gp_has_gpu(const ik_gp_row_partition *partition) {
    return isfinite(ik_gp_least_gpu_memory(partition));
}

/* How many of a job's rows all shards take on together, so that no launch on a GPU is long. */
int64_t ik_gp_rows_at_once(const ik_gp_row_partition *partition, ik_gp_step step,
                           const ik_gp_job *job);

/* Roughly how long all shards take over a job. */
double ik_gp_job_seconds(const ik_gp_row_partition *partition, ik_gp_step step,
                         const ik_gp_job *job);

/* The first row of this rank's shard `own`. One past its last shard gives the end of its rows. */
int64_t ik_gp_first_row(const ik_gp_row_partition *partition, ik_gp_load_kind load, int64_t rows,
                        int own);

/* Completes a row-major host array of which each rank has filled its own rows. */
ik_status ik_gp_gather_rows(const ik_gp_row_partition *partition, ik_gp_load_kind load,
                            int64_t rows, void *data, size_t row_bytes);

#endif
