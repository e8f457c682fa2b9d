/* Densities of short, dense rows against one factor. Moving those through a tile would cost
 * more than solving them, so they stay in registers.
 *
 * Floor: reading the rows. The order is mvn_solve's.
 */
#include "mvn/cpu/real/tiles.h"

enum { LONGEST = 2 * BLOCK };

IK_INLINE vreal packed_entry(const real *packed, int i, int j) {
    return vsplat(packed[mvn_panel_start(BLOCK, 0, i / BLOCK) + j * BLOCK + i % BLOCK]);
}

IK_INLINE void load_dense(vreal *to, real *first, int d) {
    vload_columns(to, 1, ik_view_row_major(first, LANES + SUBVECTOR, d));
}

/* Says whether the densities are all finite. */
IK_INLINE bool solve_dense(const mvn_solve *job, int64_t first, int64_t end, int d,
                           bool has_own_means) {
    const mvn_batch *batch = &job->batch;
    real *value = item_at(batch, &job->value, 0, 0), *loc = item_at(batch, &job->loc, 0, 0);
    real *out = item_at(batch, &job->density, 0, 0);
    const real *restrict packed = item_at(batch, &job->packed, 0, 0);
    const vreal normaliser = vsplat(packed[mvn_packed_size(BLOCK, d) - MVN_PACKED_TAIL]);
    vreal mean[LONGEST], any = vsplat(0);
    IK_UNROLL
    for (int j = 0; j < d; j++)
        mean[j] = vsplat(loc[j * job->loc.item.column_stride]);
    for (int64_t row = first; row < end; row += LANES) {
        vreal z[LONGEST], squares = vsplat(0);
        load_dense(z, value + row * d, d);
        if (has_own_means)
            load_dense(mean, loc + row * d, d);
        IK_UNROLL
        for (int i = 0; i < d; i++) {
            z[i] -= mean[i];
            IK_UNROLL
            for (int j = 0; j < i; j++)
                z[i] = vfma(packed_entry(packed, i, j), z[j], z[i]);
            z[i] *= packed_entry(packed, i, i);
            squares = vfma(z[i], z[i], squares);
        }
        vreal density = vfma(vsplat((real)-0.5), squares, normaliser);
        vstore(out + row, density);
        any += density;
    }
    return all_finite(any);
}

static bool is_dense(const mvn_view *view, int d) {
    return view->row == d && (view->item.column_stride == 1 || d == 1);
}

int64_t solve_short_rows(const mvn_solve *job, mvn_range tiles) {
    if (job->d > LONGEST || job->log_weights || job->solution.item.data || job->density.row != 1 ||
        mvn_outers(&job->batch) > 1 || !is_dense(&job->value, job->d) ||
        (job->loc.row && !is_dense(&job->loc, job->d)))
        return 0;
    /* A subvector may run past its row, so the last rows are left. */
    const int64_t last = ik_min(tiles.end, (job->batch.rows - SUBVECTOR) / TILE);
    bool finite = false;
    /* Unrolling makes each length's addresses constants. */
    IK_UNROLL
    for (int d = 1; d <= LONGEST; d++)
        if (d == job->d && last > tiles.first)
            finite = job->loc.row ? solve_dense(job, tiles.first * TILE, last * TILE, d, true)
                                  : solve_dense(job, tiles.first * TILE, last * TILE, d, false);
    return finite ? last - tiles.first : 0;
}
