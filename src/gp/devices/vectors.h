/* Batches of vectors on the host: row-major, at most IK_GP_BATCH columns, each with its own
 * coefficients. Sums run over fixed segments, so no result depends on the threads or the devices.
 */
#ifndef IK_GP_DEVICES_VECTORS_H
#define IK_GP_DEVICES_VECTORS_H

#include "gp/kernel/backend.h"

typedef struct ik_gp_batch {
    const ik_queue *host;
    int64_t rows;
    int columns;
} ik_gp_batch;

/* Calls `run` on ranges of rows that cover the batch, in parallel. */
typedef void (*ik_gp_rows_fn)(const void *context, int64_t first, int64_t end, int columns);
void ik_gp_for_rows(ik_gp_batch batch, ik_gp_rows_fn run, const void *context);

/* sums[c] = the sum over rows of a[i, c] b[i, c], times weights[i] unless that is NULL. */
void ik_gp_dots(ik_gp_batch batch, const double *a, const double *b, const double *weights,
                double *sums);

/* to[i, c] = keep[c] to[i, c] + add[c] from[i, c]; a NULL `keep` is all ones. */
void ik_gp_combine(ik_gp_batch batch, const double *keep, double *to, const double *add,
                   const double *from);

/* to[i, c] = weights[i] from[i, c], which may be the same array. */
void ik_gp_scale_rows(ik_gp_batch batch, const double *weights, const double *from, double *to);

/* Copies a rows by columns block between two strided layouts. */
void ik_gp_copy_view(ik_view to, ik_view from);

#endif
