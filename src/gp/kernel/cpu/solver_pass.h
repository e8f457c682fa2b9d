/* The frame of the float64 operations that the solvers use: a task per tile of x1's rows, with
 * scratch per thread. x2 is dense and row-major. */
#ifndef IK_GP_KERNEL_CPU_SOLVER_PASS_H
#define IK_GP_KERNEL_CPU_SOLVER_PASS_H

#define IK_REAL_BITS 64
#include "gp/kernel/cpu/tile.h"

typedef struct row_tile {
    const ik_gp_job *job;
    const double *scales;
    int64_t first;
    int live; /* rows that exist */
    const lane_rows *rows;
    char *scratch;
} row_tile;

typedef struct solver_pass {
    const ik_gp_job *job;
    void (*run)(const row_tile *rows);
    int threads;
    size_t scratch_bytes; /* per thread */

    const double *scales;
    char *thread_memory;
    size_t thread_bytes, scratch_offset;
} solver_pass;

static inline void run_row_tile(void *context, int64_t task, int thread) {
    const solver_pass *pass = context;
    char *memory = pass->thread_memory + (size_t)thread * pass->thread_bytes;
    int64_t first = task * TILE_ROWS;
    load_lanes(pass->job->x1, first, (lane_rows *)memory);
    pass->run(&(row_tile){pass->job, pass->scales, first,
                          (int)ik_min(TILE_ROWS, pass->job->x1.rows - first), (lane_rows *)memory,
                          memory + pass->scratch_offset});
}

static inline ik_status run_solver_pass(const ik_queue *queue, solver_pass pass, size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace), one_thread = ik_arena_at(NULL);
    IK_TAKE(&one_thread, lane_rows, pass.job->x1.columns);
    pass.scratch_offset = one_thread.used;
    ik_arena_take(&one_thread, 1, pass.scratch_bytes);
    pass.thread_bytes = one_thread.peak;
    double *scales = IK_TAKE(&arena, double, pass.job->x1.columns);
    pass.thread_memory = ik_arena_take(&arena, pass.threads, pass.thread_bytes);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    compute_scales(pass.job, scales);
    pass.scales = scales;
    return ik_parallel_for(pass.threads, queue->cancel, ik_ceil_div(pass.job->x1.rows, TILE_ROWS),
                           run_row_tile, &pass);
}

/* Squared distances from the tile's rows to `count` rows of x2. */
static inline __attribute__((nonnull)) void distances_to(const lane_rows *rows,
                                                         const double *scales, ik_view x2,
                                                         int64_t first, int count,
                                                         lane_rows *tile) {
    tile_distances(rows, element(x2, first, 0), count, x2.columns, scales, tile);
}

/* The job's expression between the tile's rows and `count` rows of x2. */
void IK_ISA_NAME(ik_gp_expression_tile)(const row_tile *rows, ik_view x2, int64_t first, int count,
                                        lane_rows *tile);

static inline void weigh_by_matrix(const row_tile *rows, int64_t first, int count,
                                   lane_rows *tile) {
    for (int j = 0; j < count; j++) {
        const double *column = element(rows->job->w, rows->first, first + j);
        lane_rows weights = {0};
        if (rows->live == TILE_ROWS)
            memcpy(&weights, column, sizeof weights);
        else
            memcpy(&weights, column, (size_t)rows->live * sizeof(double));
        for (int r = 0; r < ROW_VECTORS; r++)
            tile[j].part[r] *= weights.part[r];
    }
}

static inline void weigh_by_factors(const lane_rows *u, ik_view v, int64_t first, int count,
                                    lane_rows *tile) {
    for (int j = 0; j < count; j += POINT_STEP) {
        lane_rows weights[POINT_STEP] = {0};
        for (int64_t c = 0; c < v.columns; c++) {
            IK_UNROLL
            for (int p = 0; p < POINT_STEP; p++) {
                vreal factor = vsplat(*element(v, first + ik_min(j + p, count - 1), c));
                IK_UNROLL
                for (int r = 0; r < ROW_VECTORS; r++)
                    weights[p].part[r] = vfma(u[c].part[r], factor, weights[p].part[r]);
            }
        }
        IK_UNROLL
        for (int p = 0; p < POINT_STEP; p++) {
            IK_UNROLL
            for (int r = 0; r < ROW_VECTORS; r++)
                tile[j + p].part[r] *= weights[p].part[r];
        }
    }
}

/* Multiplies a tile by a derivative's weights. `u` holds the tile's rows of the job's. */
static inline void weigh_tile(const row_tile *rows, const lane_rows *u, int64_t first, int count,
                              lane_rows *tile) {
    if (rows->job->w.data)
        weigh_by_matrix(rows, first, count, tile);
    else
        weigh_by_factors(u, rows->job->v, first, count, tile);
}

/* Writes the first `columns` kernel values of each row into a column-major `out`. */
static inline void fill_rows(const row_tile *rows, ik_view x2, int64_t columns, ik_view out) {
    lane_rows tile[TILE_POINTS];
    double scale = rows->job->expression ? 1 : rows->job->outputscale;
    if (!rows->rows || !rows->scales) /* points have at least one input */
        __builtin_unreachable();
    for (int64_t j = 0; j < columns; j += TILE_POINTS) {
        int count = (int)ik_min(TILE_POINTS, columns - j);
        if (rows->job->expression) {
            IK_ISA_NAME(ik_gp_expression_tile)(rows, x2, j, count, tile);
        } else {
            distances_to(rows->rows, rows->scales, x2, j, count, tile);
            tile_map(rows->job->kind, false, count, tile);
        }
        for (int p = 0; p < count; p++) {
            for (int r = 0; r < ROW_VECTORS; r++)
                tile[p].part[r] *= scale;
            double *column = element(out, rows->first, j + p);
            if (rows->live == TILE_ROWS)
                memcpy(column, &tile[p], sizeof tile[p]);
            else
                memcpy(column, &tile[p], (size_t)rows->live * sizeof(double));
        }
    }
}

#endif
