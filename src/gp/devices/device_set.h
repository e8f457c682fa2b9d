/* The devices that share one problem. Each worker owns a range of rows.
 *
 * The solvers keep their vectors on the first device. What several workers share goes through the
 * host, so no device needs peer access. With several ranks, each runs the same solver on its own
 * copy of the vectors, and only the rows of a job's result travel.
 */
#ifndef IK_GP_DEVICES_DEVICE_SET_H
#define IK_GP_DEVICES_DEVICE_SET_H

#include "gp/devices/row_partition.h"
#include "gp/devices/worker.h"

enum { IK_GP_MAX_DEVICES = 1024 };

typedef struct ik_gp_device_set {
    ik_pool pool;
    ik_gp_worker *workers; /* GPUs first: they start their shares while a CPU blocks on its own */
    int count;
    ik_gp_row_partition local, shared; /* among these workers alone, and among those of all ranks */
    const ik_gp_row_partition *partition; /* the one in force */
    ik_gp_worker *host; /* for the small dense steps, whichever devices were named */
    int most_threads;   /* this rank's part of the processors */
} ik_gp_device_set;

/* The device set starts as zeros, and is closed even after a failure. Closing returns `status`. */
ik_status ik_gp_device_set_open(ik_gp_device_set *device_set, const ik_device *devices,
                                int64_t count, ik_group *group);
ik_status ik_gp_device_set_close(ik_gp_device_set *device_set, ik_status status);

/* Whether this rank works on its own from now on. */
static inline void ik_gp_work_alone(ik_gp_device_set *device_set, bool alone) {
    device_set->partition = alone ? &device_set->local : &device_set->shared;
}

static inline ik_group *ik_gp_group(const ik_gp_device_set *device_set) {
    return device_set->partition->group;
}

/* Starts a public call: takes the current thread settings and the call's cancel flag. */
void ik_gp_device_set_begin(ik_gp_device_set *device_set, const volatile int *cancel);

/* Frees the scratch that earlier work left on the devices. */
void ik_gp_device_set_trim(ik_gp_device_set *device_set);

/* Copies an array to every device. It must stay unchanged until it is replaced, or dropped by
 * keeping 0 bytes. */
ik_status ik_gp_keep_resident(ik_gp_device_set *device_set, ik_gp_resident which, const void *host,
                              size_t bytes);

typedef struct ik_gp_share {
    ik_gp_worker *worker;
    int index;
    int64_t first, count;
} ik_gp_share;

/* Calls `start` for each of this rank's shares of `rows` that is not empty, then collects their
 * results. */
ik_status ik_gp_run_shares(ik_gp_device_set *device_set, ik_gp_load_kind load, int64_t rows,
                           ik_status (*start)(const ik_gp_share *share, void *context),
                           void *context);

/* Shares a job on dense row-major arrays by the rows of x1. Every rank gets all results. */
ik_status ik_gp_run(ik_gp_device_set *device_set, ik_gp_step step, const ik_gp_job *job);

/* Points a pointer to an array of the first device at where all workers and ranks can use it, until
 * ik_gp_unshare. That is the host, unless the device works alone. */
static inline ik_status ik_gp_share_array(ik_gp_device_set *device_set, ik_gp_flow flow,
                                          void *pointer, size_t bytes) {
    bool alone = device_set->count == 1 && !ik_gp_group(device_set);
    return alone ? IK_OK
                 : ik_gp_download(device_set->host, device_set->workers, flow, pointer, bytes);
}

static inline ik_status ik_gp_unshare(ik_gp_device_set *device_set) {
    return ik_gp_write_back(device_set->host, device_set->workers);
}

#endif
