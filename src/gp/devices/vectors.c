#include "gp/devices/vectors.h"

#include "runtime/threads.h"

#include <string.h>

enum { MOST_SEGMENTS = 128, SHORTEST_SEGMENT = 1024 };

static int64_t segment_rows(ik_gp_batch batch) {
    return ik_max(ik_ceil_div(batch.rows, MOST_SEGMENTS), SHORTEST_SEGMENT);
}

typedef struct segmented {
    ik_gp_batch batch;
    ik_gp_rows_fn run;
    const void *context;
} segmented;

static void run_segment(void *context, int64_t task, int thread) {
    (void)thread;
    const segmented *work = context;
    int64_t length = segment_rows(work->batch);
    work->run(work->context, task * length, ik_min((task + 1) * length, work->batch.rows),
              work->batch.columns);
}

void ik_gp_for_rows(ik_gp_batch batch, ik_gp_rows_fn run, const void *context) {
    ik_parallel_for(batch.host->threads, NULL, ik_ceil_div(batch.rows, segment_rows(batch)),
                    run_segment, &(segmented){batch, run, context});
}

typedef struct dots_job {
    const double *a, *b, *weights;
    int64_t segment_rows;
    double (*partial)[IK_GP_BATCH];
} dots_job;

static void sum_products(const void *context, int64_t first, int64_t end, int columns) {
    const dots_job *job = context;
    double sums[IK_GP_BATCH] = {0};
    for (int64_t i = first; i < end; i++) {
        double weight = job->weights ? job->weights[i] : 1;
        for (int c = 0; c < columns; c++)
            sums[c] += weight * job->a[i * columns + c] * job->b[i * columns + c];
    }
    memcpy(job->partial[first / job->segment_rows], sums, sizeof sums);
}

void ik_gp_dots(ik_gp_batch batch, const double *a, const double *b, const double *weights,
                double *sums) {
    double partial[MOST_SEGMENTS][IK_GP_BATCH] = {{0}};
    ik_gp_for_rows(batch, sum_products, &(dots_job){a, b, weights, segment_rows(batch), partial});
    for (int c = 0; c < batch.columns; c++) {
        sums[c] = 0;
        for (int segment = 0; segment < MOST_SEGMENTS; segment++)
            sums[c] += partial[segment][c];
    }
}

typedef struct update_job {
    double *to;
    const double *from, *weights;
    double keep[IK_GP_BATCH], add[IK_GP_BATCH];
} update_job;

static void combine_rows(const void *context, int64_t first, int64_t end, int columns) {
    const update_job job = *(const update_job *)context;
    double *restrict to = job.to;
    for (int64_t i = first * columns; i < end * columns; i += columns)
        for (int c = 0; c < columns; c++)
            to[i + c] = job.keep[c] * to[i + c] + job.add[c] * job.from[i + c];
}

void ik_gp_combine(ik_gp_batch batch, const double *keep, double *to, const double *add,
                   const double *from) {
    update_job job = {.to = to, .from = from};
    for (int c = 0; c < batch.columns; c++) {
        job.keep[c] = keep ? keep[c] : 1;
        job.add[c] = add[c];
    }
    ik_gp_for_rows(batch, combine_rows, &job);
}

static void weigh_rows(const void *context, int64_t first, int64_t end, int columns) {
    const update_job *job = context;
    for (int64_t i = first; i < end; i++) {
        double weight = job->weights[i];
        for (int c = 0; c < columns; c++)
            job->to[i * columns + c] = weight * job->from[i * columns + c];
    }
}

void ik_gp_scale_rows(ik_gp_batch batch, const double *weights, const double *from, double *to) {
    ik_gp_for_rows(batch, weigh_rows, &(update_job){.to = to, .from = from, .weights = weights});
}

void ik_gp_copy_view(ik_view to, ik_view from) {
    for (int64_t i = 0; i < to.rows; i++)
        for (int64_t j = 0; j < to.columns; j++)
            ((double *)to.data)[ik_view_offset(to, i, j)] =
                ((const double *)from.data)[ik_view_offset(from, i, j)];
}
