/* The scan on a CPU for a state of a few numbers, where the lanes of a vector would stand idle.
 *
 * Each number is a running sum in float64, taken a token at a time. An output adds its rows
 * ascending.
 */
#include "attention/linear/cpu/real/kernels.h"

enum { RUN = 256 }; /* tokens loaded at once */

/* A tensor seen so that its rows run along the tokens, in the scan's direction. */
static attention_rows along_tokens(attention_rows rows, int64_t direction) {
    rows.view.column_stride = direction * rows.view.row_stride;
    return rows;
}

static void scan_column(const attention_pass *job, const attention_scan *scan,
                        const attention_range *range, int column, double *state) {
    const int64_t direction = attention_is_reverse(scan) ? -1 : 1, length = range->to - range->from;
    const attention_rows xs = along_tokens(scan->x, direction),
                         ys = along_tokens(scan->y, direction);
    const attention_rows zs = along_tokens(scan->z, direction),
                         outs = along_tokens(scan->out, direction);
    real x[RUN] = {0}, y[RUN], z[RUN];
    for (int64_t done = 0; done < length; done += RUN) {
        const int64_t token = direction > 0 ? range->from + done : range->to - 1 - done;
        const int count = (int)ik_min(RUN, length - done);
        real out[RUN] = {0};
        load_row(z, &zs, attention_row(&zs, range, token) + column * scan->z.view.column_stride,
                 count, 1);
        for (int row = 0; row < scan->rows; row++) {
            load_row(y, &ys, attention_row(&ys, range, token) + row * scan->y.view.column_stride,
                     count, 1);
            if (outs.view.data)
                load_row(x, &xs,
                         attention_row(&xs, range, token) + row * scan->x.view.column_stride, count,
                         1);
            double sum = state[row];
            for (int index = 0; index < count; index++) {
                sum += (double)y[index] * z[index];
                out[index] += x[index] * (real)sum;
            }
            state[row] = sum;
        }
        if (outs.view.data)
            store_row(&outs,
                      attention_row(&outs, range, token) + column * scan->out.view.column_stride,
                      out, count, (real)attention_nan_if_malformed(&job->problem, scan->scale));
    }
}

static void run_task(void *context, int64_t number, int thread) {
    const attention_pass *job = context;
    const attention_scan *scan = &job->scans[number % job->count];
    const attention_range range = attention_locate_segment(&job->problem, number / job->count);
    (void)thread;
    if (!range.exists || (job->summarises && attention_is_last(scan, &range)))
        return;
    const attention_state from = attention_source(job, scan, &range);
    const attention_state to = attention_target(job, scan, &range);
    for (int column = 0; column < scan->columns; column++) {
        double state[NARROW_STATE] = {0};
        for (int row = 0; from.matrix && row < scan->rows; row++)
            state[row] = ((const real *)from.matrix)[row * from.row + column * from.column];
        scan_column(job, scan, &range, column, state);
        for (int row = 0; to.matrix && row < scan->rows; row++)
            ((real *)to.matrix)[row * to.row + column * to.column] =
                (real)(scan->leaving_scale * state[row]);
    }
    if (job->summarises)
        *attention_segment_decay(&job->problem, scan, &range) = 1;
}

ik_status IK_REAL_NAME(attention_narrow_scan)(const ik_queue *queue, const attention_pass *job) {
    const attention_problem *problem = &job->problem;
    return ik_parallel_for(threads_for(problem), queue->cancel,
                           attention_range_count(problem, problem->segment) * job->count, run_task,
                           (void *)job);
}
