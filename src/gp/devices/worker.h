/* One device, and how arrays reach it.
 *
 * Work for a GPU may name arrays on that GPU or on the host. Host arrays are copied in, and results
 * come back at ik_gp_collect, so where an array lives is only a matter of speed.
 */
#ifndef IK_GP_DEVICES_WORKER_H
#define IK_GP_DEVICES_WORKER_H

#include "gp/kernel/throughput.h"
#include "primitives/dense.h"
#include "runtime/pool.h"

/* Host arrays that have a lasting copy on every device. */
typedef enum ik_gp_resident {
    IK_GP_INPUTS,
    IK_GP_INPUTS_F32,
    IK_GP_SUMMARY_WEIGHTS,
    IK_GP_SUMMARY_COVARIANCES,
    IK_GP_RESIDENTS
} ik_gp_resident;

enum { IK_GP_SLOTS = 12 };

/* Memory that only grows, holding a copy of `used` bytes at `original`. */
typedef struct ik_gp_buffer {
    ik_pool pool;
    char *data;
    size_t capacity;
    char *original;
    size_t used;
    bool copy_back;
} ik_gp_buffer;

typedef struct ik_gp_worker {
    ik_queue queue;
    double memory; /* this rank's part of the device's bytes */
    ik_dense_engine dense;
    ik_gp_buffer workspace, residents[IK_GP_RESIDENTS], slots[IK_GP_SLOTS];
    int slots_used;
} ik_gp_worker;

/* The worker starts as zeros, and is closed even after a failure. */
ik_status ik_gp_worker_open(ik_gp_worker *worker, ik_device device);
void ik_gp_worker_close(ik_gp_worker *worker);

/* Frees the scratch that earlier work left. */
void ik_gp_worker_trim(ik_gp_worker *worker);

ik_status ik_gp_worker_keep(ik_gp_worker *worker, ik_gp_resident which, const void *host,
                            size_t bytes);

typedef enum ik_gp_flow { IK_GP_IN = 1, IK_GP_OUT = 2, IK_GP_IN_OUT = 3 } ik_gp_flow;

/* Each of these takes the address of a pointer, which may point to NULL. */

/* Points it at where the worker finds the array, until ik_gp_collect. */
ik_status ik_gp_mirror_bytes(ik_gp_worker *worker, ik_gp_flow flow, void *pointer, size_t bytes);

/* Points it at where the worker finds a host array, for as long as the pool lasts. */
ik_status ik_gp_upload_bytes(ik_pool *pool, ik_gp_worker *worker, void *pointer, size_t bytes);

/* Points it at where `host` finds an array of `owner`, until ik_gp_write_back. */
ik_status ik_gp_download(ik_gp_worker *host, ik_gp_worker *owner, ik_gp_flow flow, void *pointer,
                         size_t bytes);
ik_status ik_gp_write_back(ik_gp_worker *host, ik_gp_worker *owner);

#define IK_GP_MIRROR(worker, flow, array, count) \
    ik_gp_mirror_bytes(worker, flow, &(array), (size_t)(count) * sizeof *(array))
#define IK_GP_UPLOAD(pool, worker, array, count) \
    ik_gp_upload_bytes(pool, worker, &(array), (size_t)(count) * sizeof *(array))

/* A matrix on the host must be packed. */
static inline ik_status ik_gp_mirror(ik_gp_worker *worker, ik_gp_flow flow, ik_dense *matrix) {
    return IK_GP_MIRROR(worker, flow, matrix->data, matrix->rows * matrix->columns);
}

ik_status ik_gp_collect(ik_gp_worker *worker);

/* Starts a routine whose arrays are mirrored already. */
ik_status ik_gp_launch(ik_gp_worker *worker, ik_gp_routine routine, const void *job);

/* Mirrors the job's arrays, except `w` and a fill's `out`, and starts it. */
ik_status ik_gp_start(ik_gp_worker *worker, ik_gp_step step, ik_gp_job job);

/* A float64 job between two dense sets of points, with the rest to be filled in. */
ik_gp_job ik_gp_job_between(const ik_gp_kernel *kernel, const double *x1, int64_t m,
                            const double *x2, int64_t n);

/* Starts out = K(x1, x2), where `out` is on the worker's device and gives both counts. */
ik_status ik_gp_start_fill(ik_gp_worker *worker, const ik_gp_kernel *kernel, const double *x1,
                           const double *x2, bool lower, ik_dense out);

static inline ik_view ik_gp_dense_view(ik_dense matrix) {
    return (ik_view){matrix.data, matrix.rows, matrix.columns, 1, matrix.stride};
}

/* ik_dense_multiply and ik_dense_solve, with their matrices mirrored and collected. */
ik_status ik_gp_dense_multiply(ik_gp_worker *worker, ik_dense_product product);
ik_status ik_gp_dense_solve(ik_gp_worker *worker, ik_dense factor, bool transpose, ik_dense b);

/* squares[j] = the sum of squares of column j. */
ik_status ik_gp_column_squares(ik_gp_worker *worker, ik_dense matrix, double *squares);

#endif
