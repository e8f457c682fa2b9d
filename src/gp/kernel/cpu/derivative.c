/* Weighted row sums of the kernel's derivatives by the length scales.
 * Each sum runs over ascending points, even and odd ones apart within a tile. */
#include "gp/kernel/cpu/solver_pass.h"

IK_INLINE void add_point(const lane_rows *coordinate, double other, const lane_rows *weight,
                         lane_rows *sum) {
    IK_UNROLL
    for (int r = 0; r < ROW_VECTORS; r++) {
        vreal difference = coordinate->part[r] - other;
        sum->part[r] = vfma(difference * difference, weight->part[r], sum->part[r]);
    }
}

static void add_coordinates(const row_tile *rows, int64_t first, int count, const lane_rows *tile,
                            lane_rows *totals) {
    int64_t dims = rows->job->x2.columns;
    for (int64_t k = 0; k < dims; k++) {
        const double *other = element(rows->job->x2, first, k);
        lane_rows even = {0}, odd = {0};
        for (int j = 0; j + 1 < count; j += 2) {
            add_point(&rows->rows[k], other[j * dims], &tile[j], &even);
            add_point(&rows->rows[k], other[(j + 1) * dims], &tile[j + 1], &odd);
        }
        if (count % 2)
            add_point(&rows->rows[k], other[(count - 1) * dims], &tile[count - 1], &even);
        for (int r = 0; r < ROW_VECTORS; r++)
            totals[k].part[r] += even.part[r] + odd.part[r];
    }
}

static void differentiate_tile(const row_tile *rows) {
    const ik_gp_job *job = rows->job;
    int64_t dims = job->x1.columns;
    lane_rows tile[TILE_POINTS], u[IK_GP_BATCH], *totals = (lane_rows *)rows->scratch;
    memset(totals, 0, (size_t)dims * sizeof *totals);
    if (!job->w.data)
        load_lanes(job->u, rows->first, u);
    for (int64_t j = 0; j < job->x2.rows; j += TILE_POINTS) {
        int count = (int)ik_min(TILE_POINTS, job->x2.rows - j);
        distances_to(rows->rows, rows->scales, job->x2, j, count, tile);
        tile_map(job->kind, true, count, tile);
        weigh_tile(rows, u, j, count, tile);
        add_coordinates(rows, j, count, tile, totals);
    }
    for (int lane = 0; lane < rows->live; lane++)
        for (int64_t k = 0; k < dims; k++)
            *element(job->out, rows->first + lane, k) =
                lanes_of(&totals[k])[lane] * rows->scales[k] * rows->scales[k] * job->outputscale;
}

ik_status IK_ISA_NAME(ik_gp_derivative)(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    solver_pass pass = {job, differentiate_tile, queue->threads,
                        .scratch_bytes = (size_t)job->x1.columns * sizeof(lane_rows)};
    return run_solver_pass(queue, pass, used);
}
