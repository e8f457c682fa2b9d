/* Forward substitution with one row in each lane.
 *
 * Floor per row: d (d + 3) / 2 FMAs and products, or reading the row (and its factor, if it has
 * its own). Lanes and threads split rows and never a sum, which follows mvn_solve's recurrence.
 * Rows that share a factor go in tiles against its packed copy; otherwise each lane reads its own.
 */
#include "mvn/cpu/real/tiles.h"

enum { LEAST_SHARED_ROWS = 8 }; /* for packing a factor to pay */

void IK_REAL_NAME(mvn_plan_solve)(mvn_solve *job) {
    int axis = mvn_longest_axis(&job->batch, MVN_CONSTANT_ALONG, &job->factor);
    bool shared = job->components || job->goal != MVN_WHITEN ||
                  (axis != MVN_NO_AXIS && job->batch.length[axis] >= LEAST_SHARED_ROWS);
    mvn_solve_take_rows(job, shared ? MVN_CONSTANT_ALONG : MVN_ANY_AXIS);
    job->block = shared ? BLOCK : 0;
    size_t width = ik_round_up(job->d, BLOCK);
    job->work_bytes = width * WORK_ARRAYS * WIDEST_TILE_BYTES;
    if (job->goal == MVN_MOMENTS)
        job->work_bytes +=
            (size_t)moments_group(job) * moment_vectors((int)width) * WIDEST_VECTOR_BYTES;
}

/* A sum in runs of MVN_RUN terms. */
typedef struct run_sum {
    vreal total, run;
} run_sum;

/* Call after term `done` - 1 of d. */
IK_INLINE void end_run_if_due(run_sum *sum, int done, int d) {
    if (mvn_ends_run(done - 1, d))
        *sum = (run_sum){sum->total + sum->run, vsplat(0)};
}

/* Adds log L_ii to the sum, and returns 1 / L_ii. */
IK_INLINE vreal take_diagonal(run_sum *logs, vreal diagonal, int i, int d) {
    diagonal = checked_diagonal(diagonal);
    logs->run += vlog_of_normal(diagonal) + diagonal * 0; /* keeps a NaN */
    end_run_if_due(logs, i + 1, d);
    return 1 / diagonal;
}

IK_INLINE vreal normaliser_of(run_sum logs, int d) {
    return vfma(vsplat((real)d), vsplat((real)-MVN_HALF_LOG_TWO_PI), -logs.total);
}

/* ---- Packing: a unit is one panel ---- */

static void pack_panel(const mvn_pack *job, const real *factor, real *packed, int panel) {
    const mvn_view *view = &job->factor;
    real *to = packed + mvn_panel_start(BLOCK, 0, panel);
    memset(to, 0, sizeof(real) * BLOCK * BLOCK * (panel + 1));
    for (int c = 0, i = panel * BLOCK; c < BLOCK; c++, i++) {
        for (int j = 0; j < i && i < job->d; j++)
            to[j * BLOCK + c] = -factor[ik_view_offset(view->item, i, j)];
        real diagonal =
            i < job->d ? factor[i * (view->item.row_stride + view->item.column_stride)] : 1;
        to[i * BLOCK + c] = 1 / checked_diagonal(vsplat(diagonal))[0];
    }
    if (panel > 0)
        return;
    run_sum logs = {0};
    for (int i = 0; i < job->d; i++)
        take_diagonal(&logs, vsplat(factor[i * (view->item.row_stride + view->item.column_stride)]),
                      i, job->d);
    packed[mvn_packed_size(BLOCK, job->d) - MVN_PACKED_TAIL] = normaliser_of(logs, job->d)[0];
}

static void pack_range(const void *context, mvn_range range) {
    const mvn_pack *job = context;
    int64_t panels = ik_ceil_div(job->d, BLOCK);
    for (int64_t unit = range.first; unit < range.end; unit++)
        pack_panel(job, item_at(&job->batch, &job->factor, unit / panels, 0),
                   item_at(&job->batch, &job->packed, unit / panels, 0), (int)(unit % panels));
}

ik_status IK_REAL_NAME(mvn_pack)(const ik_queue *queue, const mvn_pack *job) {
    return mvn_for_ranges(queue, mvn_outers(&job->batch) * ik_ceil_div(job->d, BLOCK),
                          BLOCK * (job->d + 30), pack_range, job);
}

/* ---- Results ---- */

/* Writes `vectors` vectors of rows, whose z lies VECTORS apart. Overwrites z. */
static void store_solution(const mvn_solve *job, int64_t outer, int64_t row, vreal *z,
                           int vectors) {
    for (int v = 0; v < vectors && row < job->batch.rows; v++, row += LANES) {
        vreal scale = vsplat(1);
        if (job->weight.item.data)
            vload_columns(&scale, 1, rows_from(&job->batch, &job->weight, outer, row, 1));
        scale *= (real)job->scale;
        for (int j = 0; j < job->d; j++)
            z[j * VECTORS + v] *= scale;
        vstore_columns(rows_from(&job->batch, &job->solution, outer, row, job->d), z + v, VECTORS);
    }
}

/* ---- Rows that share a factor ---- */

void load_tile(const mvn_solve *job, const mvn_view *view, int64_t outer, int64_t row, vreal *to) {
    ik_view from = rows_from(&job->batch, view, outer, row, job->d);
    /* For dense rows of one block, finding addresses would cost more than solving. Unrolling makes
     * each length's addresses constants. */
    IK_UNROLL
    for (int d = 1; d <= BLOCK; d++) {
        if (d != job->d || view->row != d || view->item.column_stride != 1 ||
            from.rows < TILE + SUBVECTOR)
            continue;
        for (int v = 0; v < VECTORS; v++)
            vload_columns(
                to + v, VECTORS,
                ik_view_row_major((real *)from.data + v * LANES * d, LANES + SUBVECTOR, d));
        return;
    }
    load_tile_columns(to, from);
    if (view->row == job->d)
        prefetch_rows(&job->batch, view, outer, row + TILE, TILE);
}

/* Solves a tile, and says whether its densities are all finite. `mean` is one for all rows, or
 * NULL if arrays.loc holds one for each. */
IK_INLINE bool solve_tile(const mvn_solve *job, const real *packed, const real *mean, work arrays,
                          vreal density[VECTORS]) {
    const int d = job->d;
    const int64_t mean_stride = job->loc.item.column_stride;
    const bool keeps_z = job->solution.item.data || job->moments.item.data;
    run_sum squares[VECTORS] = {0};
    for (int first = 0; first < d; first += BLOCK) {
        vreal z[BLOCK][VECTORS];
        IK_UNROLL
        for (int c = 0; c < BLOCK; c++) {
            vreal shared = vsplat(mean && first + c < d ? mean[(first + c) * mean_stride] : 0);
            IK_UNROLL
            for (int v = 0, at = (first + c) * VECTORS; v < VECTORS; v++)
                z[c][v] = arrays.value[at + v] - (mean ? shared : arrays.loc[at + v]);
        }
        for (int j = 0; j < first; j++, packed += BLOCK) {
            IK_UNROLL
            for (int c = 0; c < BLOCK; c++) {
                IK_UNROLL
                for (int v = 0; v < VECTORS; v++)
                    z[c][v] = vfma(vsplat(packed[c]), arrays.z[j * VECTORS + v], z[c][v]);
            }
        }
        IK_UNROLL
        for (int j = 0; j < BLOCK; j++, packed += BLOCK) {
            IK_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                z[j][v] *= packed[j];
                IK_UNROLL
                for (int c = j + 1; c < BLOCK; c++)
                    z[c][v] = vfma(vsplat(packed[c]), z[j][v], z[c][v]);
                squares[v].run = vfma(z[j][v], z[j][v], squares[v].run);
            }
        }
        if (keeps_z || first + BLOCK < d) {
            IK_UNROLL
            for (int at = 0; at < BLOCK * VECTORS; at++)
                arrays.z[first * VECTORS + at] = z[at / VECTORS][at % VECTORS];
        }
        IK_UNROLL
        for (int v = 0; v < VECTORS; v++)
            end_run_if_due(&squares[v], first + BLOCK, d);
    }
    vreal any = vsplat(0);
    IK_UNROLL
    for (int v = 0; v < VECTORS; v++) {
        density[v] = vfma(vsplat((real)-0.5), squares[v].total, vsplat(packed[0]));
        any += density[v];
    }
    return all_finite(any);
}

bool solve_against(const mvn_solve *job, int64_t outer, int64_t row, int64_t component, work arrays,
                   vreal density[VECTORS]) {
    static const real zero = 0;
    const real *packed =
        item_at(&job->batch, &job->packed, outer, 0) + component * mvn_packed_size(BLOCK, job->d);
    bool finite;
    if (job->loc.row) {
        load_tile(job, &job->loc, outer, row, arrays.loc);
        finite = solve_tile(job, packed, NULL, arrays, density);
    } else {
        const real *mean = job->loc.item.data ? item_at(&job->batch, &job->loc, outer, 0) +
                                                    component * job->loc_step
                                              : &zero;
        if (!mean)
            __builtin_unreachable(); /* lets solve_tile drop its tests of `mean` */
        finite = solve_tile(job, packed, mean, arrays, density);
    }
    if (!finite && job->density.item.data)
        mvn_resolve_non_finite(job, outer, row, component, density, TILE);
    return finite;
}

/* A running log-sum-exp over the components, in their order. */
static bool mix_components(const mvn_solve *job, int64_t outer, int64_t row, work arrays,
                           vreal density[VECTORS]) {
    vreal most[VECTORS], total[VECTORS];
    for (int v = 0; v < VECTORS; v++) {
        most[v] = vsplat(-REAL_MAX);
        total[v] = vsplat(0);
    }
    for (int64_t k = 0; k < job->components; k++) {
        solve_against(job, outer, row, k, arrays, density);
        IK_UNROLL
        for (int v = 0; v < VECTORS; v++) {
            vreal term = density[v] + ((const real *)job->log_weights)[k];
            vreal ratio = vexp(-vabs(term - most[v]));
            total[v] = vselect(term > most[v], vfma(total[v], ratio, vsplat(1)), total[v] + ratio);
            most[v] = vmax(term, most[v]);
        }
    }
    vreal any = vsplat(0);
    for (int v = 0; v < VECTORS; v++) {
        /* The total is at least 1, unless every term was -infinity or one was NaN. */
        density[v] =
            vselect(total[v] >= 1, most[v] + vlog_of_normal(total[v]), total[v] - (real)INFINITY);
        any += density[v];
    }
    return all_finite(any);
}

/* Along a single outer axis a group's densities are the columns of one strided block. */
static void store_densities(const mvn_solve *job, int64_t outer, int count, int64_t row,
                            const vreal *densities) {
    int columns = job->batch.axes == 1 ? count : 1;
    for (int g = 0; g < count; g += columns) {
        ik_view to = rows_from(&job->batch, &job->density, outer + g, row, columns);
        to.column_stride = job->density.stride[0];
        for (int v = 0; v < VECTORS; v++) {
            vstore_columns(to, densities + g * VECTORS + v, VECTORS);
            if (to.rows <= LANES)
                break;
            advance_view(&to, LANES * to.row_stride);
            to.rows -= LANES;
        }
    }
}

/* Asks for one GROUP-th of a group's results, so that fetching them overlaps the arithmetic. */
IK_INLINE void prefetch_densities(const mvn_solve *job, int64_t outer, int64_t row, int part) {
    const real *first = item_at(&job->batch, &job->density, outer, row);
    for (int r = part; r < TILE && row + r < job->batch.rows; r += GROUP)
        __builtin_prefetch(first + r * job->density.row);
}

/* A unit is a tile of rows against a group of outer indices. Groups come first, so that a value
 * which they share is transposed once. */
static void shared_range(const void *context, mvn_range range) {
    const mvn_solve *job = context;
    range.first += solve_short_rows(job, range);
    work arrays = padded_work_of(job, range.thread);
    int64_t outers = mvn_outers(&job->batch), groups = ik_ceil_div(outers, GROUP);
    int64_t row = range.first / groups * TILE, first = range.first % groups * GROUP;
    const real *loaded = NULL;
    for (int64_t unit = range.first; unit < range.end; unit++) {
        vreal densities[GROUP * VECTORS];
        int count = (int)ik_min(GROUP, outers - first);
        for (int64_t outer = first; outer < first + count; outer++) {
            vreal *density = densities + (outer - first) * VECTORS;
            const real *value = item_at(&job->batch, &job->value, outer, row);
            if (count == GROUP && job->density.item.data)
                prefetch_densities(job, first, row, (int)(outer - first));
            if (value != loaded)
                load_tile(job, &job->value, outer, row, arrays.value);
            loaded = value;
            if (!(job->log_weights ? mix_components(job, outer, row, arrays, density)
                                   : solve_against(job, outer, row, 0, arrays, density)))
                mvn_report_nan(range.queue, job, outer, row, density, TILE);
            if (job->solution.item.data)
                store_solution(job, outer, row, arrays.z, VECTORS);
        }
        if (job->density.item.data)
            store_densities(job, first, count, row, densities);
        first += GROUP;
        if (first >= outers) {
            first = 0;
            row += TILE;
            loaded = NULL;
        }
    }
}

/* ---- Rows with a factor each ---- */

/* Turns value - loc into z, and returns the density. The factor is read by rows or by columns,
 * whichever lie along memory; each z_i takes its terms in the same order either way. */
static vreal solve_lanes(const mvn_solve *job, int64_t outer, int64_t row, vreal *z, vreal *line) {
    const int d = job->d;
    const mvn_view *view = &job->factor;
    const ik_view factor = rows_from(&job->batch, view, outer, row, d);
    bool by_columns = view->item.row_stride == 1 || view->item.row_stride == -1;
    run_sum logs = {0}, squares = {0};
    for (int i = 0; i < d; i++) {
        /* Reading some of the upper triangle keeps the subvectors whole. */
        int skipped = by_columns ? (int)ik_max(0, ik_min(i, d - SUBVECTOR)) : 0;
        ik_view part = factor;
        advance_view(&part, by_columns
                                ? i * view->item.column_stride + skipped * view->item.row_stride
                                : i * view->item.row_stride);
        part.column_stride = by_columns ? view->item.row_stride : view->item.column_stride;
        part.columns = by_columns ? d - skipped : (int)ik_min(d, ik_max(i + 1, SUBVECTOR));
        vload_columns(line + skipped, 1, part);

        vreal entry = z[i * VECTORS];
        for (int j = 0; !by_columns && j < i; j++)
            entry = vfma(-line[j], z[j * VECTORS], entry);
        entry *= take_diagonal(&logs, line[i], i, d);
        z[i * VECTORS] = entry;
        for (int later = i + 1; by_columns && later < d; later++)
            z[later * VECTORS] = vfma(-line[later], entry, z[later * VECTORS]);
        squares.run = vfma(entry, entry, squares.run);
        end_run_if_due(&squares, i + 1, d);
    }
    return vfma(vsplat((real)-0.5), squares.total, normaliser_of(logs, d));
}

/* A unit is a vector of rows for one outer index. */
static void separate_range(const void *context, mvn_range range) {
    const mvn_solve *job = context;
    const mvn_batch *batch = &job->batch;
    work arrays = work_of(job, range.thread);
    int64_t outers = mvn_outers(batch);
    for (int64_t unit = range.first; unit < range.end; unit++) {
        int64_t outer = unit % outers, row = unit / outers * LANES;
        prefetch_rows(batch, &job->factor, outer, row + LANES, LANES);
        vload_columns(arrays.z, VECTORS, rows_from(batch, &job->value, outer, row, job->d));
        if (job->loc.item.data) {
            vload_columns(arrays.loc, 1, rows_from(batch, &job->loc, outer, row, job->d));
            for (int j = 0; j < job->d; j++)
                arrays.z[j * VECTORS] -= arrays.loc[j];
        }
        vreal density = solve_lanes(job, outer, row, arrays.z, arrays.value);
        if (job->solution.item.data)
            store_solution(job, outer, row, arrays.z, 1);
        if (!job->density.item.data)
            continue;
        if (!all_finite(density)) {
            mvn_resolve_non_finite(job, outer, row, 0, &density, LANES);
            mvn_report_nan(range.queue, job, outer, row, &density, LANES);
        }
        vstore_columns(rows_from(batch, &job->density, outer, row, 1), &density, 1);
    }
}

ik_status IK_REAL_NAME(mvn_solve)(const ik_queue *queue, const mvn_solve *job) {
    ik_queue planned = *queue;
    planned.threads = job->threads; /* the count that the workspace was laid out for */
    if (job->goal != MVN_WHITEN)
        return run_gradient(&planned, job);
    int64_t outers = mvn_outers(&job->batch), cost = (int64_t)job->d * (job->d + 8) / 2 + 10;
    if (!job->block)
        return mvn_for_ranges(&planned, outers * ik_ceil_div(job->batch.rows, LANES), cost * LANES,
                              separate_range, job);
    int64_t factors = ik_min(outers, GROUP) * ik_max(1, job->components);
    return mvn_for_ranges(&planned, ik_ceil_div(outers, GROUP) * ik_ceil_div(job->batch.rows, TILE),
                          cost * VECTORS * factors, shared_range, job);
}
