#include "mvn/host.h"

#include "mvn/elementwise.h"
#include "runtime/threads.h"

/* A task should dwarf the cost of handing it out, and threads should get a few each. */
enum { LEAST_TASK_CYCLES = 40000, TASKS_PER_THREAD = 16 };

typedef struct ranges {
    const ik_queue *queue;
    int64_t units, step;
    void (*run)(const void *job, mvn_range range);
    const void *job;
} ranges;

static void run_range(void *context, int64_t task, int thread) {
    const ranges *all = context;
    int64_t first = task * all->step;
    all->run(all->job,
             (mvn_range){all->queue, first, ik_min(all->units, first + all->step), thread});
}

ik_status mvn_for_ranges(const ik_queue *queue, int64_t units, int64_t cost,
                         void (*run)(const void *job, mvn_range range), const void *job) {
    int64_t step = ik_max(ik_ceil_div(LEAST_TASK_CYCLES, cost),
                          units / ((int64_t)queue->threads * TASKS_PER_THREAD));
    ranges all = {queue, units, step, run, job};
    return ik_parallel_for(queue->threads, queue->cancel, ik_ceil_div(units, step), run_range,
                           &all);
}

void mvn_resolve_non_finite(const mvn_solve *job, int64_t outer, int64_t row, int64_t component,
                            void *densities, int count) {
    for (int r = 0; r < count && row + r < job->batch.rows; r++)
        if (!isfinite(mvn_read(job->dtype, densities, r)))
            mvn_write(job->dtype, densities, r,
                      mvn_extreme_density(job, outer, row + r, component));
}

void mvn_report_nan(const ik_queue *queue, const mvn_solve *job, int64_t outer, int64_t row,
                    const void *densities, int count) {
    for (int r = 0; job->reports && r < count && row + r < job->batch.rows; r++)
        if (isnan(mvn_read(job->dtype, densities, r))) {
            ik_report_bad_index(queue, mvn_offset(&job->batch, &job->index, outer, row + r));
            return;
        }
}

/* A unit is a row of a result, which is folded in strips so that the reads run along memory. */
static void fold_range(const void *context, mvn_range range) {
    enum { STRIP = 16 };
    const mvn_fold *job = context;
    for (int64_t unit = range.first; unit < range.end; unit++) {
        int64_t outer = unit / job->height, i = unit % job->height;
        const double *in = (const double *)job->in.item.data +
                           mvn_offset(&job->batch, &job->in, outer, 0) +
                           i * job->in.item.row_stride;
        int64_t out = mvn_offset(&job->batch, &job->out, outer, 0) + i * job->out.item.row_stride;
        for (int first = 0; first < job->width; first += STRIP) {
            int count = (int)ik_min(STRIP, job->width - first);
            int summed = job->lower ? (int)ik_min(count, i + 1 - first) : count;
            double total[STRIP] = {0};
            for (int64_t row = 0; row < job->batch.rows; row++)
                for (int j = 0; j < summed; j++)
                    total[j] += in[row * job->in.row + first + j];
            for (int j = 0; j < count; j++)
                mvn_write(job->dtype, job->out.item.data,
                          out + (first + j) * job->out.item.column_stride, total[j]);
        }
    }
}

ik_status mvn_host_fold(const ik_queue *queue, const mvn_fold *job) {
    return mvn_for_ranges(queue, mvn_outers(&job->batch) * job->height,
                          2 * job->width * job->batch.rows, fold_range, job);
}

/* A unit is a row of a matrix. */
IK_INLINE void map_rows(mvn_map job, int dtype, mvn_map_kind kind, mvn_range range) {
    job.dtype = dtype;
    job.kind = kind;
    for (int64_t unit = range.first; unit < range.end;) {
        int64_t outer = unit / job.height;
        int64_t in = mvn_offset(&job.batch, &job.in, outer, 0);
        int64_t out = mvn_offset(&job.batch, &job.out, outer, 0);
        bool good = true;
        for (int i = (int)(unit - outer * job.height); i < job.height && unit < range.end;
             i++, unit++) {
            /* Splitting the row at the diagonal spares each entry that test. */
            for (int j = 0; j <= i && j < job.width; j++)
                good &= mvn_map_entry(&job, in, out, i, j);
            for (int j = i + 1; j < job.width; j++)
                good &= mvn_map_entry(&job, in, out, i, j);
        }
        if (!good)
            ik_report_bad_index(range.queue, outer);
    }
}

/* These kinds read every matrix that a caller gives, so they get loops of their own. */
IK_INLINE void map_rows_as(const mvn_map *job, int dtype, mvn_range range) {
    if (job->kind == MVN_CHECK_FACTOR)
        map_rows(*job, dtype, MVN_CHECK_FACTOR, range);
    else if (job->kind == MVN_LOWER_OF_SYMMETRIC)
        map_rows(*job, dtype, MVN_LOWER_OF_SYMMETRIC, range);
    else
        map_rows(*job, dtype, job->kind, range);
}

static void map_range(const void *context, mvn_range range) {
    const mvn_map *job = context;
    if (job->dtype == IK_FLOAT32)
        map_rows_as(job, IK_FLOAT32, range);
    else
        map_rows_as(job, IK_FLOAT64, range);
}

ik_status mvn_host_map(const ik_queue *queue, const mvn_map *job) {
    return mvn_for_ranges(queue, mvn_outers(&job->batch) * job->height, 5 * job->width, map_range,
                          job);
}

static double entry_of(const mvn_logits *job, int64_t k) {
    return mvn_read(job->dtype, job->vector.item.data, k * job->vector.item.column_stride);
}

ik_status mvn_host_log_softmax(const ik_queue *queue, const mvn_logits *job) {
    (void)queue;
    double most = -INFINITY, total = 0;
    for (int64_t k = 0; k < job->components; k++)
        most = fmax(most, entry_of(job, k));
    for (int64_t k = 0; k < job->components; k++)
        total += exp(entry_of(job, k) - most);
    for (int64_t k = 0; k < job->components; k++)
        mvn_write(job->dtype, job->log_weights, k, entry_of(job, k) - most - log(total));
    return IK_OK;
}

ik_status mvn_host_log_softmax_backward(const ik_queue *queue, const mvn_logits *job) {
    (void)queue;
    double total = 0;
    for (int64_t k = 0; k < job->components; k++)
        total += entry_of(job, k);
    for (int64_t k = 0; k < job->components; k++)
        mvn_write(job->dtype, job->vector.item.data, k * job->vector.item.column_stride,
                  entry_of(job, k) - exp(mvn_read(job->dtype, job->log_weights, k)) * total);
    return IK_OK;
}
