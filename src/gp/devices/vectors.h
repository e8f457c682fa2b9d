/* Batches of row-major vectors on one device, with coefficients for each column. */
#ifndef IK_GP_DEVICES_VECTORS_H
#define IK_GP_DEVICES_VECTORS_H

#include "gp/devices/vector_job.h"
#include "gp/devices/worker.h"
#include "runtime/group.h"

typedef struct ik_gp_batch {
    ik_gp_worker *worker;
    ik_group *group; /* whose ranks each hold a copy */
    int64_t rows;
    int columns;
} ik_gp_batch;

static inline size_t ik_gp_batch_bytes(ik_gp_batch batch) {
    return (size_t)(batch.rows * batch.columns) * sizeof(double);
}

/* Calls `run` on the host's threads, with ranges of rows that cover the batch. */
typedef void (*ik_gp_rows_fn)(const void *context, int64_t first, int64_t end, int columns);
void ik_gp_for_rows(ik_gp_batch batch, ik_gp_rows_fn run, const void *context);

/* sums[c] = the sum over rows of a[i, c] b[i, c], where a NULL `b` is all ones. It runs over fixed
 * segments, so the threads change nothing, and every rank gets the first one's sums. */
ik_status ik_gp_dots(ik_gp_batch batch, const double *a, const double *b, double *sums);

/* to = keep to + add terms, with a number for each column. A NULL `keep` overwrites, and a NULL
 * `add` is all ones. In a batch of over IK_GP_BATCH columns the numbers repeat. */
ik_status ik_gp_combine(ik_gp_batch batch, const double *keep, const double *add,
                        ik_gp_terms terms);

extern const double ik_gp_ones[IK_GP_BATCH];

/* Copies a rows by columns block between two strided layouts on the host. */
void ik_gp_copy_view(ik_view to, ik_view from);

#endif
