/* The passes over a kernel expression on the CPU. Each sum runs over ascending points. */
#include "gp/kernel/cpu/solver_pass.h"
#include "gp/kernel/cpu/vector_expression.h"

static point_pair pair_of(const lane_rows *rows, int part, const double *point) {
    return (point_pair){(const lane *)rows + part, ROW_VECTORS, point};
}

void IK_ISA_NAME(ik_gp_expression_tile)(const row_tile *rows, ik_view x2, int64_t first, int count,
                                        lane_rows *tile) {
    for (int j = 0; j < count; j++)
        for (int r = 0; r < ROW_VECTORS; r++)
            tile[j].part[r] = expression_at(rows->job->expression,
                                            pair_of(rows->rows, r, element(x2, first + j, 0)));
}

static void store_totals(const row_tile *rows, lane_rows *totals) {
    ik_view out = rows->job->out;
    for (int row = 0; row < rows->live; row++)
        for (int64_t c = 0; c < out.columns; c++)
            *element(out, rows->first + row, c) = lanes_of(&totals[c])[row];
}

static lane_rows *cleared_totals(const row_tile *rows) {
    return memset(rows->scratch, 0, (size_t)rows->job->out.columns * sizeof(lane_rows));
}

static void multiply_tile(const row_tile *rows) {
    const ik_gp_job *job = rows->job;
    lane_rows tile[TILE_POINTS], *totals = cleared_totals(rows);
    for (int64_t first = 0; first < job->x2.rows; first += TILE_POINTS) {
        int count = (int)ik_min(TILE_POINTS, job->x2.rows - first);
        IK_ISA_NAME(ik_gp_expression_tile)(rows, job->x2, first, count, tile);
        for (int j = 0; j < count; j++)
            for (int64_t c = 0; c < job->v.columns; c++)
                for (int r = 0; r < ROW_VECTORS; r++)
                    totals[c].part[r] = vfma(
                        tile[j].part[r], vsplat(*element(job->v, first + j, c)), totals[c].part[r]);
    }
    store_totals(rows, totals);
}

static void differentiate_tile(const row_tile *rows) {
    const ik_gp_job *job = rows->job;
    lane_rows weights[TILE_POINTS], u[IK_GP_BATCH], *totals = cleared_totals(rows);
    if (!job->w.data)
        load_lanes(job->u, rows->first, u);
    for (int64_t first = 0; first < job->x2.rows; first += TILE_POINTS) {
        int count = (int)ik_min(TILE_POINTS, job->x2.rows - first);
        for (int j = 0; j < ik_round_up(count, POINT_STEP); j++)
            for (int r = 0; r < ROW_VECTORS; r++)
                weights[j].part[r] = vsplat(1);
        weigh_tile(rows, u, first, count, weights);
        for (int j = 0; j < count; j++)
            for (int r = 0; r < ROW_VECTORS; r++)
                add_derivatives(job->expression,
                                pair_of(rows->rows, r, element(job->x2, first + j, 0)),
                                weights[j].part[r],
                                (derivative_sums){(lane *)totals + r, ROW_VECTORS, job->by_input});
    }
    store_totals(rows, totals);
}

static ik_status run(const ik_queue *queue, const ik_gp_job *job, void (*task)(const row_tile *),
                     size_t *used) {
    solver_pass pass = {job, task, queue->threads,
                        .scratch_bytes = (size_t)job->out.columns * sizeof(lane_rows)};
    return run_solver_pass(queue, pass, used);
}

ik_status IK_ISA_NAME(ik_gp_expression_product)(const ik_queue *queue, const ik_gp_job *job,
                                                size_t *used) {
    return run(queue, job, multiply_tile, used);
}

ik_status IK_ISA_NAME(ik_gp_expression_derivative)(const ik_queue *queue, const ik_gp_job *job,
                                                   size_t *used) {
    return run(queue, job, differentiate_tile, used);
}
