/* The devices that share one problem. Each worker owns a range of rows.
 *
 * The solvers keep their vectors on the host and hand jobs on host memory to the device set. A GPU
 * worker copies in what it lacks and copies results back; a CPU worker uses the memory where it is.
 * So no device needs peer access. With several ranks, each runs the same solver on its own copy of
 * the vectors, and only the rows of a job's result travel.
 */
#ifndef IK_GP_DEVICES_DEVICE_SET_H
#define IK_GP_DEVICES_DEVICE_SET_H

#include "gp/devices/row_partition.h"
#include "gp/kernel/backend.h"
#include "primitives/dense.h"
#include "runtime/pool.h"

/* Arrays that stay on every device, so that only vectors travel. */
typedef enum ik_gp_resident {
    IK_GP_INPUTS,
    IK_GP_INPUTS_F32,
    IK_GP_SUMMARY_WEIGHTS,
    IK_GP_SUMMARY_COVARIANCES,
    IK_GP_RESIDENTS
} ik_gp_resident;

enum { IK_GP_MAX_DEVICES = 1024, IK_GP_SLOTS = 12 };

/* Device memory that only grows, mirroring `used` bytes at `host`. */
typedef struct ik_gp_buffer {
    ik_pool pool;
    char *data;
    size_t capacity;
    char *host;
    size_t used;
    bool fetch;
} ik_gp_buffer;

typedef struct ik_gp_worker {
    ik_queue queue;
    double memory; /* this rank's part of the device's bytes */
    ik_dense_engine dense;
    ik_gp_buffer workspace, residents[IK_GP_RESIDENTS], slots[IK_GP_SLOTS];
    int slots_used;
} ik_gp_worker;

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

/* Shares a job on dense row-major host arrays by the rows of x1. Every rank gets all results. */
ik_status ik_gp_run(ik_gp_device_set *device_set, ik_gp_step step, const ik_gp_job *job);

/* ---- One worker. Results reach the host at ik_gp_collect. ---- */

typedef enum ik_gp_flow { IK_GP_IN = 1, IK_GP_OUT = 2, IK_GP_IN_OUT = 3 } ik_gp_flow;

/* Points a packed host matrix at the worker's copy. */
ik_status ik_gp_mirror(ik_gp_worker *worker, ik_gp_flow flow, ik_dense *matrix);

/* The job's arrays are on the host, except `w` and a fill's `out`, which are the device's. */
ik_status ik_gp_start(ik_gp_worker *worker, ik_gp_step step, ik_gp_job job);

ik_status ik_gp_collect(ik_gp_worker *worker);

/* A float64 job between two dense sets of points, with the rest to be filled in. */
ik_gp_job ik_gp_job_between(const ik_gp_kernel *kernel, const double *x1, int64_t m,
                            const double *x2, int64_t n);

/* Starts out = K(x1, x2), where `out` is on the worker's device and gives both counts. */
ik_status ik_gp_start_fill(ik_gp_worker *worker, const ik_gp_kernel *kernel, const double *x1,
                           const double *x2, bool lower, ik_dense out);

static inline ik_view ik_gp_dense_view(ik_dense matrix) {
    return (ik_view){matrix.data, matrix.rows, matrix.columns, 1, matrix.stride};
}

#endif
