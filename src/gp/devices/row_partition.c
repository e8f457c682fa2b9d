#include "gp/devices/row_partition.h"

#include <math.h>
#include <string.h>

/* The rest is left for the inputs, the vectors and other programs. */
static const double storable_share = 0.7;

ik_gp_shard ik_gp_shard_of(const ik_queue *queue, double memory, int sharers) {
    ik_gp_shard shard = {.memory = storable_share * memory / sharers, .is_gpu = queue->gpu != NULL};
    for (ik_gp_load_kind load = 0; load < IK_GP_LOAD_KINDS; load++)
        shard.weights[load] = ik_gp_speed(queue, load) / sharers;
    return shard;
}

static void accumulate(const ik_gp_row_partition *partition, ik_gp_load_kind load) {
    int64_t count = ik_gp_shard_count(partition);
    double *before = partition->before[load];
    before[0] = 0;
    for (int64_t shard = 0; shard < count; shard++)
        before[shard + 1] = before[shard] + partition->shards[shard].weights[load];
    for (int64_t shard = 0; shard <= count; shard++)
        before[shard] /= before[count];
}

ik_status ik_gp_partition_open(ik_pool *pool, ik_group *group, const ik_gp_shard *own, int count,
                               ik_gp_row_partition *partition) {
    int ranks = ik_group_count(group), rank = ik_group_rank(group);
    *partition = (ik_gp_row_partition){.group = group};
    IK_TRY(IK_NEW(pool, partition->first_shard, ranks + 1));
    int64_t *first = partition->first_shard;
    first[0] = 0;
    first[rank + 1] = count;
    IK_TRY(ik_group_gather_evenly(group, first + 1, sizeof *first));
    for (int other = 0; other < ranks; other++)
        first[other + 1] += first[other];

    IK_TRY(IK_NEW(pool, partition->shards, first[ranks]));
    memcpy(partition->shards + first[rank], own, (size_t)count * sizeof *own);
    for (int other = 0; group && other <= ranks; other++)
        group->offsets[other] = first[other] * (int64_t)sizeof *own;
    IK_TRY(ik_group_gather(group, partition->shards));
    for (ik_gp_load_kind load = 0; load < IK_GP_LOAD_KINDS; load++) {
        IK_TRY(IK_NEW(pool, partition->before[load], first[ranks] + 1));
        accumulate(partition, load);
    }
    return IK_OK;
}

/* Each shard gets `level` bytes per unit of speed, or all that it can hold. Returns their total. */
static double assign_bytes(const ik_gp_row_partition *partition, double level) {
    double total = 0;
    for (int64_t i = 0; i < ik_gp_shard_count(partition); i++) {
        ik_gp_shard *shard = &partition->shards[i];
        shard->weights[IK_GP_STORED_ROWS] =
            fmin(level * shard->weights[IK_GP_FLOAT32_PASS], shard->memory);
        total += shard->weights[IK_GP_STORED_ROWS];
    }
    return total;
}

void ik_gp_partition_storage(const ik_gp_row_partition *partition, double bytes) {
    enum { HALVINGS = 60 };
    double low = 0, high = bytes;
    for (int64_t i = 0; i < ik_gp_shard_count(partition); i++)
        high = fmax(high, bytes / partition->shards[i].weights[IK_GP_FLOAT32_PASS]);
    for (int step = 0; step < HALVINGS; step++) {
        double middle = (low + high) / 2;
        *(assign_bytes(partition, middle) < bytes ? &low : &high) = middle;
    }
    assign_bytes(partition, high);
    accumulate(partition, IK_GP_STORED_ROWS);
}

static double total_speed(const ik_gp_row_partition *partition, const ik_gp_job *job) {
    double speed = 0;
    for (int64_t i = 0; i < ik_gp_shard_count(partition); i++)
        speed += partition->shards[i].weights[ik_gp_load_of(job)];
    return speed;
}

double ik_gp_job_seconds(const ik_gp_row_partition *partition, ik_gp_step step,
                         const ik_gp_job *job) {
    return (double)job->x1.rows / ik_gp_rows_per_second(step, job, total_speed(partition, job));
}

double ik_gp_least_gpu_memory(const ik_gp_row_partition *partition) {
    double least = INFINITY;
    for (int64_t i = 0; i < ik_gp_shard_count(partition); i++)
        least = partition->shards[i].is_gpu ? fmin(least, partition->shards[i].memory) : least;
    return least;
}

int64_t ik_gp_rows_at_once(const ik_gp_row_partition *partition, ik_gp_step step,
                           const ik_gp_job *job) {
    double speed = total_speed(partition, job);
    /* A CPU stops between tasks, but ranks hear of it only between rounds. */
    enum { CPU_ROUNDS_TOGETHER = 64 };
    return ik_gp_rows_per_launch(step, job,
                                 ik_gp_has_gpu(partition) ? speed : CPU_ROUNDS_TOGETHER * speed);
}

static int64_t row_of_shard(const ik_gp_row_partition *partition, ik_gp_load_kind load,
                            int64_t rows, int64_t shard) {
    return (int64_t)((double)rows * partition->before[load][shard] + 0.5);
}

int64_t ik_gp_first_row(const ik_gp_row_partition *partition, ik_gp_load_kind load, int64_t rows,
                        int own) {
    return row_of_shard(partition, load, rows,
                        partition->first_shard[ik_group_rank(partition->group)] + own);
}

ik_status ik_gp_gather_rows(const ik_gp_row_partition *partition, ik_gp_load_kind load,
                            int64_t rows, void *data, size_t row_bytes) {
    ik_group *group = partition->group;
    for (int rank = 0; group && rank <= group->ranks.count; rank++)
        group->offsets[rank] =
            row_of_shard(partition, load, rows, partition->first_shard[rank]) * (int64_t)row_bytes;
    return ik_group_gather(group, data);
}
