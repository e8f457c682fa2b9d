/* Small Cholesky factors, with one matrix in each lane.
 *
 * Floor: reading and writing each matrix once. Each L_ij takes one FMA per k < j, ascending.
 */
#include "mvn/cpu/real/common.h"
#include "mvn/host.h"

IK_INLINE int triangle_row(int i) {
    return i * (i + 1) / 2;
}

IK_INLINE ik_view matrix_row(const mvn_cholesky *job, const mvn_view *view, int64_t outer,
                             int64_t row, int i) {
    ik_view rows = rows_from(&job->batch, view, outer, row, job->d);
    advance_view(&rows, i * view->item.row_stride);
    return rows;
}

/* Rounding often leaves a few mirrored entries unequal, and mvn_symmetric_entry then decides. */
static vreal reconcile(const mvn_cholesky *job, int64_t outer, int64_t row, int i, int j,
                       vreal below, vreal above) {
    if (vless_bits(vabs(below - above), vsplat(REAL_MIN)) == ALL_LANES)
        return below;
    for (int lane = 0; lane < ik_min(LANES, job->batch.rows - row); lane++)
        if (!(IK_REAL_MATH(fabs)(below[lane] - above[lane]) < REAL_MIN))
            below[lane] = (real)mvn_symmetric_entry(
                job->dtype, &job->in, mvn_offset(&job->batch, &job->in, outer, row + lane), i, j);
    return below;
}

static void factor_lanes(const ik_queue *queue, const mvn_cholesky *job, int64_t outer,
                         int64_t row) {
    const int d = job->d;
    vreal factor[MVN_PANEL * (MVN_PANEL + 1) / 2], line[MVN_PANEL], reciprocal[MVN_PANEL];
    prefetch_rows(&job->batch, &job->in, outer, row + LANES, LANES);
    prefetch_rows(&job->batch, &job->out, outer, row, LANES);
    /* From the last row up, so that each entry's mirror is there when it arrives. */
    for (int i = d - 1; i >= 0; i--) {
        vload_columns(line, 1, matrix_row(job, &job->in, outer, row, i));
        memcpy(factor + triangle_row(i), line, (size_t)(i + 1) * sizeof *line);
        for (int j = i + 1; j < d && !job->lower_only; j++)
            factor[triangle_row(j) + i] =
                reconcile(job, outer, row, j, i, factor[triangle_row(j) + i], line[j]);
    }
    vreal poison = vsplat(0); /* NaN in the lanes that fail */
    for (int j = 0; j < d; j++) {
        const vreal *pivot_row = factor + triangle_row(j);
        for (int i = j; i < d; i++) {
            vreal *own = factor + triangle_row(i), entry = own[j];
            for (int k = 0; k < j; k++)
                entry = vfma(-own[k], pivot_row[k], entry);
            if (i == j) {
                own[j] = checked_diagonal(vsqrt(entry));
                reciprocal[j] = 1 / own[j];
                poison += own[j] * 0;
            } else {
                own[j] = entry * reciprocal[j];
            }
        }
    }
    for (int i = 0; i < d; i++) {
        for (int j = 0; j < d; j++)
            line[j] = j <= i ? factor[triangle_row(i) + j] + poison : vsplat(0);
        vstore_columns(matrix_row(job, &job->out, outer, row, i), line, 1);
    }
    int failed = __builtin_ctz(~vless_bits(poison, vsplat(1)));
    if (failed < ik_min(LANES, job->batch.rows - row))
        ik_report_bad_index(queue, mvn_offset(&job->batch, &job->index, outer, row + failed));
}

static void factor_range(const void *context, mvn_range range) {
    const mvn_cholesky *job = context;
    int64_t vectors = ik_ceil_div(job->batch.rows, LANES);
    for (int64_t unit = range.first; unit < range.end; unit++)
        factor_lanes(range.queue, job, unit / vectors, unit % vectors * LANES);
}

ik_status IK_REAL_NAME(mvn_cholesky)(const ik_queue *queue, const mvn_cholesky *job) {
    return mvn_for_ranges(queue, mvn_outers(&job->batch) * ik_ceil_div(job->batch.rows, LANES),
                          job->d * job->d * (job->d / 3 + LANES) + 50, factor_range, job);
}
