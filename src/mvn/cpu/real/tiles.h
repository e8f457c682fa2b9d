/* Tiles of rows that share a packed factor, with one row in each lane. */
#ifndef IK_MVN_CPU_TILES_H
#define IK_MVN_CPU_TILES_H

#include "mvn/cpu/real/common.h"
#include "mvn/host.h"

enum {
    BLOCK = 4,                         /* entries of z in registers at once */
    VECTORS = IK_VECTOR_REGISTERS / 8, /* so the block fills half of the registers */
    TILE = VECTORS * LANES,
    GROUP = 16, /* outer indices whose densities or weights move together */
    WORK_ARRAYS = 3,
    /* The workspace is the same for every instruction set. */
    WIDEST_VECTOR_BYTES = 64,
    WIDEST_TILE_BYTES = 256,
};

/* A thread's memory: each array holds VECTORS vectors for each entry of a row. */
typedef struct work {
    vreal *value, *loc, *z;
    vreal *moments; /* for that goal alone */
} work;

/* Panels like a packed factor's, then the sums of weight * z, and of weight. */
IK_INLINE int moment_vectors(int width) {
    return mvn_panel_start(BLOCK, 0, width / BLOCK) + width + 1;
}

/* The outer indices whose moments a thread sums together: as many as stay in its cache. */
IK_INLINE int moments_group(const mvn_solve *job) {
    enum { MOST_VECTORS = 3072 };
    int fitting = MOST_VECTORS / moment_vectors((int)ik_round_up(job->d, BLOCK));
    return (int)ik_min(ik_max(1, ik_min(fitting, GROUP)), job->batch.length[job->batch.axes - 1]);
}

IK_INLINE work work_of(const mvn_solve *job, int thread) {
    vreal *memory = (vreal *)(job->work + (size_t)thread * job->work_bytes);
    int64_t size = ik_round_up(job->d, BLOCK) * VECTORS;
    return (work){memory, memory + size, memory + 2 * size, memory + 3 * size};
}

/* With zeros past the rows' last entry. */
IK_INLINE work padded_work_of(const mvn_solve *job, int thread) {
    work arrays = work_of(job, thread);
    for (int at = job->d * VECTORS; at < ik_round_up(job->d, BLOCK) * VECTORS; at++)
        arrays.value[at] = arrays.loc[at] = vsplat(0);
    return arrays;
}

/* Column c of a tile of rows goes to the VECTORS vectors from to[c * VECTORS] on. */
IK_INLINE void load_tile_columns(vreal *to, ik_view from) {
    for (int v = 0; v < VECTORS; v++) {
        vload_columns(to + v, VECTORS, from);
        if (from.rows > LANES) {
            advance_view(&from, LANES * from.row_stride);
            from.rows -= LANES;
        }
    }
}

#define load_tile IK_REAL_NAME(mvn_load_tile)
#define solve_against IK_REAL_NAME(mvn_solve_against)
#define solve_short_rows IK_REAL_NAME(mvn_solve_short_rows)
#define run_gradient IK_REAL_NAME(mvn_run_gradient)

void load_tile(const mvn_solve *job, const mvn_view *view, int64_t outer, int64_t row, vreal *to);

/* Solves the tile whose values are in `arrays` for one outer index or component. Says whether its
 * densities are all finite. */
bool solve_against(const mvn_solve *job, int64_t outer, int64_t row, int64_t component, work arrays,
                   vreal density[VECTORS]);

/* Solves the first of these tiles, if the job has short dense rows and their densities come out
 * finite. Returns how many. */
int64_t solve_short_rows(const mvn_solve *job, mvn_range tiles);

/* For MVN_SCORE and MVN_MOMENTS. */
ik_status run_gradient(const ik_queue *queue, const mvn_solve *job);

#endif
