#include "gp/seating.h"

#include <math.h>
#include <string.h>

/* The rest is left for the inputs, the vectors and other programs. */
static const double storable_share = 0.7;

ik_gp_seat ik_gp_seat_of(const ik_queue *queue, double memory, int sharers) {
    ik_gp_seat seat = {.memory = storable_share * memory / sharers, .is_gpu = queue->gpu != NULL};
    for (ik_gp_load_kind load = 0; load < IK_GP_LOAD_KINDS; load++)
        seat.weights[load] = ik_gp_speed(queue, load) / sharers;
    return seat;
}

static void accumulate(const ik_gp_seating *seating, ik_gp_load_kind load) {
    int64_t count = ik_gp_seat_count(seating);
    double *before = seating->before[load];
    before[0] = 0;
    for (int64_t seat = 0; seat < count; seat++)
        before[seat + 1] = before[seat] + seating->seats[seat].weights[load];
    for (int64_t seat = 0; seat <= count; seat++)
        before[seat] /= before[count];
}

ik_status ik_gp_seating_open(ik_pool *pool, ik_group *group, const ik_gp_seat *own, int count,
                             ik_gp_seating *seating) {
    int ranks = ik_group_count(group), rank = ik_group_rank(group);
    *seating = (ik_gp_seating){.group = group};
    IK_TRY(IK_NEW(pool, seating->first_seat, ranks + 1));
    int64_t *first = seating->first_seat;
    first[0] = 0;
    first[rank + 1] = count;
    IK_TRY(ik_group_gather_evenly(group, first + 1, sizeof *first));
    for (int other = 0; other < ranks; other++)
        first[other + 1] += first[other];

    IK_TRY(IK_NEW(pool, seating->seats, first[ranks]));
    memcpy(seating->seats + first[rank], own, (size_t)count * sizeof *own);
    for (int other = 0; group && other <= ranks; other++)
        group->offsets[other] = first[other] * (int64_t)sizeof *own;
    IK_TRY(ik_group_gather(group, seating->seats));
    for (ik_gp_load_kind load = 0; load < IK_GP_LOAD_KINDS; load++) {
        IK_TRY(IK_NEW(pool, seating->before[load], first[ranks] + 1));
        accumulate(seating, load);
    }
    return IK_OK;
}

/* Each seat gets `level` bytes per unit of speed, or all that it can hold. Returns their total. */
static double pour(const ik_gp_seating *seating, double level) {
    double total = 0;
    for (int64_t i = 0; i < ik_gp_seat_count(seating); i++) {
        ik_gp_seat *seat = &seating->seats[i];
        seat->weights[IK_GP_STORED_ROWS] =
            fmin(level * seat->weights[IK_GP_FLOAT32_PASS], seat->memory);
        total += seat->weights[IK_GP_STORED_ROWS];
    }
    return total;
}

void ik_gp_seating_store(const ik_gp_seating *seating, double bytes) {
    enum { HALVINGS = 60 };
    double low = 0, high = bytes;
    for (int64_t i = 0; i < ik_gp_seat_count(seating); i++)
        high = fmax(high, bytes / seating->seats[i].weights[IK_GP_FLOAT32_PASS]);
    for (int step = 0; step < HALVINGS; step++) {
        double middle = (low + high) / 2;
        *(pour(seating, middle) < bytes ? &low : &high) = middle;
    }
    pour(seating, high);
    accumulate(seating, IK_GP_STORED_ROWS);
}

int64_t ik_gp_rows_at_once(const ik_gp_seating *seating, ik_gp_step step, const ik_gp_job *job) {
    double speed = 0;
    bool has_gpu = false;
    for (int64_t i = 0; i < ik_gp_seat_count(seating); i++) {
        speed += seating->seats[i].weights[ik_gp_load_of(job)];
        has_gpu |= seating->seats[i].is_gpu != 0;
    }
    /* A CPU stops between tasks, but ranks hear of it only between rounds. */
    enum { CPU_ROUNDS_TOGETHER = 64 };
    return ik_gp_rows_per_launch(step, job, has_gpu ? speed : CPU_ROUNDS_TOGETHER * speed);
}

static int64_t row_of_seat(const ik_gp_seating *seating, ik_gp_load_kind load, int64_t rows,
                           int64_t seat) {
    return (int64_t)((double)rows * seating->before[load][seat] + 0.5);
}

int64_t ik_gp_first_row(const ik_gp_seating *seating, ik_gp_load_kind load, int64_t rows, int own) {
    return row_of_seat(seating, load, rows,
                       seating->first_seat[ik_group_rank(seating->group)] + own);
}

ik_status ik_gp_gather_rows(const ik_gp_seating *seating, ik_gp_load_kind load, int64_t rows,
                            void *data, size_t row_bytes) {
    ik_group *group = seating->group;
    for (int rank = 0; group && rank <= group->ranks.count; rank++)
        group->offsets[rank] =
            row_of_seat(seating, load, rows, seating->first_seat[rank]) * (int64_t)row_bytes;
    return ik_group_gather(group, data);
}
