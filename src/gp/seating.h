/* Which rows each device owns, over all ranks. Shares come from the devices' properties and never
 * from timing or free memory, so that a rerun repeats. */
#ifndef IK_GP_SEATING_H
#define IK_GP_SEATING_H

#include "core/group.h"
#include "core/pool.h"
#include "gp/throughput.h"

typedef struct ik_gp_seat {
    double weights[IK_GP_LOAD_KINDS];
    double memory;
    int64_t is_gpu;
} ik_gp_seat;

typedef struct ik_gp_seating {
    ik_group *group;
    int64_t *first_seat; /* of each rank, and then the count of seats */
    ik_gp_seat *seats;
    double *before[IK_GP_LOAD_KINDS]; /* the fraction of the rows that earlier seats own */
} ik_gp_seating;

/* The seat of a device that has `sharers` of them, and `memory` bytes for this rank. */
ik_gp_seat ik_gp_seat_of(const ik_queue *queue, double memory, int sharers);

/* Lines up this rank's seats with the other ranks'. */
ik_status ik_gp_seating_open(ik_pool *pool, ik_group *group, const ik_gp_seat *own, int count,
                             ik_gp_seating *seating);

/* Moves stored rows from the seats that cannot hold their share of `bytes` to those that can. */
void ik_gp_seating_store(const ik_gp_seating *seating, double bytes);

static inline int64_t ik_gp_seat_count(const ik_gp_seating *seating) {
    return seating->first_seat[ik_group_count(seating->group)];
}

/* How many of a job's rows all seats take on together, so that no launch on a GPU is long. */
int64_t ik_gp_rows_at_once(const ik_gp_seating *seating, ik_gp_step step, const ik_gp_job *job);

/* The first row of this rank's seat `own`. One past its last seat gives the end of its rows. */
int64_t ik_gp_first_row(const ik_gp_seating *seating, ik_gp_load_kind load, int64_t rows, int own);

/* Completes a row-major host array of which each rank has filled its own rows. */
ik_status ik_gp_gather_rows(const ik_gp_seating *seating, ik_gp_load_kind load, int64_t rows,
                            void *data, size_t row_bytes);

#endif
