#include "gp/devices/vectors.h"

#include "runtime/threads.h"

#include <string.h>

enum { MOST_SEGMENTS = 256, SHORTEST_SEGMENT = 1024 };

const double ik_gp_ones[IK_GP_BATCH] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

static int64_t segment_rows(int64_t rows) {
    return ik_max(ik_ceil_div(rows, MOST_SEGMENTS), SHORTEST_SEGMENT);
}

typedef struct segmented {
    int64_t rows;
    int columns;
    ik_gp_rows_fn run;
    const void *context;
} segmented;

static void run_segment(void *context, int64_t task, int thread) {
    (void)thread;
    const segmented *work = context;
    int64_t length = segment_rows(work->rows);
    work->run(work->context, task * length, ik_min((task + 1) * length, work->rows), work->columns);
}

static ik_status run_segments(const ik_queue *queue, segmented work) {
    return ik_parallel_for(queue->threads, NULL, ik_ceil_div(work.rows, segment_rows(work.rows)),
                           run_segment, &work);
}

void ik_gp_for_rows(ik_gp_batch batch, ik_gp_rows_fn run, const void *context) {
    run_segments(&batch.worker->queue, (segmented){batch.rows, batch.columns, run, context});
}

static void sum_products(const void *context, int64_t first, int64_t end, int columns) {
    const ik_gp_segment_dots *job = context;
    double sums[IK_GP_BATCH] = {0};
    for (int64_t i = first; i < end; i++) {
        const double *b = job->b ? job->b + i * columns : ik_gp_ones;
        for (int c = 0; c < columns; c++)
            sums[c] += job->a[i * columns + c] * b[c];
    }
    memcpy(job->partial + first / job->segment_rows * columns, sums,
           (size_t)columns * sizeof *sums);
}

ik_status ik_gp_run_dots(const ik_queue *queue, const void *job, size_t *used) {
    const ik_gp_segment_dots *dots = job;
    return used ? IK_OK
           : queue->gpu
               ? ik_gp_dots_gpu(queue, job, used)
               : run_segments(queue, (segmented){dots->rows, dots->columns, sum_products, job});
}

ik_status ik_gp_dots(ik_gp_batch batch, const double *a, const double *b, double *sums) {
    double partial[MOST_SEGMENTS * IK_GP_BATCH] = {0};
    ik_gp_segment_dots job = {a, b, batch.rows, segment_rows(batch.rows), batch.columns, partial};
    int64_t count = ik_ceil_div(job.rows, job.segment_rows) * job.columns;
    IK_TRY(IK_GP_MIRROR(batch.worker, IK_GP_IN, job.a, job.rows * job.columns));
    IK_TRY(IK_GP_MIRROR(batch.worker, IK_GP_IN, job.b, job.rows * job.columns));
    IK_TRY(IK_GP_MIRROR(batch.worker, IK_GP_OUT, job.partial, count));
    IK_TRY(ik_gp_launch(batch.worker, ik_gp_run_dots, &job));
    IK_TRY(ik_gp_collect(batch.worker));
    for (int c = 0; c < batch.columns; c++) {
        sums[c] = 0;
        for (int64_t i = c; i < count; i += batch.columns)
            sums[c] += partial[i];
    }
    return ik_group_broadcast(batch.group, sums, (size_t)batch.columns * sizeof *sums);
}

static void combine_rows(const void *context, int64_t first, int64_t end, int columns) {
    const ik_gp_combination job = *(const ik_gp_combination *)context;
    for (int64_t i = first; i < end; i++)
        for (int c = 0; c < columns; c++)
            ik_gp_combine_one(&job, i, c);
}

ik_status ik_gp_run_combination(const ik_queue *queue, const void *job, size_t *used) {
    const ik_gp_combination *sum = job;
    return used ? IK_OK
           : queue->gpu
               ? ik_gp_combine_gpu(queue, job, used)
               : run_segments(queue, (segmented){sum->rows, sum->columns, combine_rows, job});
}

ik_status ik_gp_combine(ik_gp_batch batch, const double *keep, const double *add,
                        ik_gp_terms terms) {
    ik_gp_worker *worker = batch.worker;
    size_t bytes = ik_gp_batch_bytes(batch);
    IK_TRY(ik_gp_mirror_bytes(worker, IK_GP_IN, &terms.from, bytes >> terms.from_floats));
    IK_TRY(ik_gp_mirror_bytes(worker, keep ? IK_GP_IN_OUT : IK_GP_OUT, &terms.to,
                              bytes >> terms.to_floats));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, terms.weights, batch.rows));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, terms.order, batch.rows));
    ik_gp_combination job = {terms, batch.rows, batch.columns, .keeps = keep != NULL};
    for (int c = 0; c < ik_min(batch.columns, IK_GP_BATCH); c++) {
        job.keep[c] = keep ? keep[c] : 0;
        job.add[c] = add ? add[c] : 1;
    }
    IK_TRY(ik_gp_launch(worker, ik_gp_run_combination, &job));
    return ik_gp_collect(worker);
}

void ik_gp_copy_view(ik_view to, ik_view from) {
    for (int64_t i = 0; i < to.rows; i++)
        for (int64_t j = 0; j < to.columns; j++)
            ((double *)to.data)[ik_view_offset(to, i, j)] =
                ((const double *)from.data)[ik_view_offset(from, i, j)];
}
