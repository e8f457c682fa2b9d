#include "gp/devices/device_set.h"

#include "runtime/resources.h"
#include "runtime/tensor.h"
#include "runtime/threads.h"

#include <limits.h>
#include <math.h>
#include <string.h>

/* Ranks divide the memory and the processors of whatever machine, cgroup or mask they share. */
static ik_status divide_host(ik_gp_device_set *device_set, ik_group *group) {
    int ranks = ik_group_count(group);
    ik_host_limits *all;
    IK_TRY(IK_NEW(&device_set->pool, all, ranks));
    ik_host_limits *own = &all[ik_group_rank(group)];
    *own = ik_read_host_limits("");
    IK_TRY(ik_group_gather_evenly(group, all, sizeof *all));
    double memory = ik_limit_share(&own->bytes, &all->bytes, ranks, sizeof *all);
    double processors = ik_limit_share(&own->processors, &all->processors, ranks, sizeof *all);
    bool divides = ranks > 1 && !ik_thread_count_is_given();
    device_set->most_threads = divides ? (int)fmax(processors, 1) : INT_MAX;
    for (ik_gp_worker *worker = device_set->workers; worker <= device_set->host; worker++) {
        worker->memory = worker->queue.gpu ? (double)worker->queue.gpu->memory_bytes : memory;
        worker->queue.threads = (int)ik_min(worker->queue.threads, device_set->most_threads);
    }
    return IK_OK;
}

static ik_status shard_workers(ik_gp_device_set *device_set, ik_group *group) {
    ik_gp_shard *shards;
    IK_TRY(IK_NEW(&device_set->pool, shards, device_set->count));
    for (int i = 0; i < device_set->count; i++) {
        const ik_queue *queue = &device_set->workers[i].queue;
        int sharers = 0;
        for (int other = 0; other < device_set->count; other++)
            sharers += ik_same_device(device_set->workers[other].queue.device, queue->device);
        shards[i] = ik_gp_shard_of(queue, device_set->workers[i].memory, sharers);
    }
    ik_gp_work_alone(device_set, !group);
    IK_TRY(ik_gp_partition_open(&device_set->pool, NULL, shards, device_set->count,
                                &device_set->local));
    return group ? ik_gp_partition_open(&device_set->pool, group, shards, device_set->count,
                                        &device_set->shared)
                 : IK_OK;
}

ik_status ik_gp_device_set_open(ik_gp_device_set *device_set, const ik_device *devices,
                                int64_t count, ik_group *group) {
    if (count < 1 || count > IK_GP_MAX_DEVICES || !devices)
        return IK_FAIL(IK_ERR_ARGUMENT, "%" PRId64 " devices: name 1 to %d", count,
                       IK_GP_MAX_DEVICES);
    IK_TRY(IK_NEW(&device_set->pool, device_set->workers, count + 1));
    memset(device_set->workers, 0, (size_t)(count + 1) * sizeof *device_set->workers);
    device_set->count = (int)count;
    device_set->host = &device_set->workers[count];
    ik_gp_worker *next = device_set->workers;
    for (int gpus = 1; gpus >= 0; gpus--)
        for (int64_t i = 0; i < count; i++)
            if (ik_is_gpu(devices[i]) == gpus)
                IK_TRY(ik_gp_worker_open(next++, devices[i]));
    IK_TRY(ik_gp_worker_open(device_set->host, IK_HOST));
    IK_TRY(divide_host(device_set, group));
    return shard_workers(device_set, group);
}

void ik_gp_device_set_trim(ik_gp_device_set *device_set) {
    for (int i = 0; device_set->workers && i <= device_set->count; i++)
        ik_gp_worker_trim(&device_set->workers[i]);
}

ik_status ik_gp_device_set_close(ik_gp_device_set *device_set, ik_status status) {
    for (int i = 0; device_set->workers && i <= device_set->count; i++)
        ik_gp_worker_close(&device_set->workers[i]);
    ik_pool_release(&device_set->pool, status);
    *device_set = (ik_gp_device_set){0};
    return status;
}

void ik_gp_device_set_begin(ik_gp_device_set *device_set, const volatile int *cancel) {
    int threads = (int)ik_min(ik_get_num_threads(), device_set->most_threads);
    for (int i = 0; i <= device_set->count; i++) {
        ik_gp_worker *worker = &device_set->workers[i];
        worker->queue.cancel = cancel;
        worker->queue.threads = threads;
        worker->queue.isa = ik_active_isa();
        worker->slots_used = 0; /* a failed call may have left results waiting */
    }
}

ik_status ik_gp_keep_resident(ik_gp_device_set *device_set, ik_gp_resident which, const void *host,
                              size_t bytes) {
    for (int i = 0; i < device_set->count; i++)
        IK_TRY(ik_gp_worker_keep(&device_set->workers[i], which, host, bytes));
    return IK_OK;
}

ik_status ik_gp_run_shares(ik_gp_device_set *device_set, ik_gp_load_kind load, int64_t rows,
                           ik_status (*start)(const ik_gp_share *share, void *context),
                           void *context) {
    for (int i = 0; i < device_set->count; i++) {
        ik_gp_worker *worker = &device_set->workers[i];
        int64_t first = ik_gp_first_row(device_set->partition, load, rows, i);
        int64_t end = ik_gp_first_row(device_set->partition, load, rows, i + 1);
        if (end > first)
            IK_TRY(start(&(ik_gp_share){worker, i, first, end - first}, context));
    }
    for (int i = 0; i < device_set->count; i++)
        IK_TRY(ik_gp_collect(&device_set->workers[i]));
    return IK_OK;
}

/* The part of a job that belongs to some rows of x1. */
static ik_gp_job rows_of(ik_gp_job job, int64_t first, int64_t count) {
    ik_view *by_row[] = {&job.x1, &job.out, &job.u, &job.summaries1};
    for (size_t i = 0; i < sizeof by_row / sizeof(ik_view *); i++) {
        if (!by_row[i]->data)
            continue;
        by_row[i]->data = (char *)by_row[i]->data +
                          (size_t)(first * by_row[i]->columns) * ik_dtype_size(job.dtype);
        by_row[i]->rows = count;
    }
    return job;
}

typedef struct shared_job {
    ik_gp_step step;
    ik_gp_job job;
} shared_job;

static ik_status start_rows(const ik_gp_share *share, void *context) {
    const shared_job *whole = context;
    return ik_gp_start(share->worker, whole->step, rows_of(whole->job, share->first, share->count));
}

static ik_status run_rows(ik_gp_device_set *device_set, ik_gp_step step, ik_gp_job job) {
    ik_gp_load_kind load = ik_gp_load_of(&job);
    int64_t rows = job.x1.rows;
    IK_TRY(ik_gp_run_shares(device_set, load, rows, start_rows, &(shared_job){step, job}));
    return ik_gp_gather_rows(device_set->partition, load, rows, job.out.data,
                             (size_t)job.out.columns * ik_dtype_size(job.dtype));
}

ik_status ik_gp_run(ik_gp_device_set *device_set, ik_gp_step step, const ik_gp_job *job) {
    int64_t rows_at_once = ik_gp_rows_at_once(device_set->partition, step, job);
    for (int64_t first = 0; first < job->x1.rows; first += rows_at_once)
        IK_TRY(run_rows(device_set, step,
                        rows_of(*job, first, ik_min(rows_at_once, job->x1.rows - first))));
    return IK_OK;
}
