/* A tile of kernel values on the CPU: the step that every operation is built from.
 *
 * Lanes run over TILE_ROWS rows of x1, and rows of x2 are broadcast, so no sum is ever split
 * between lanes. A squared distance takes one FMA per coordinate, in ascending order.
 */
#ifndef IK_GP_KERNEL_CPU_TILE_H
#define IK_GP_KERNEL_CPU_TILE_H

#include "gp/kernel/cpu/operations.h"
#include "primitives/exp2.h"
#include "runtime/threads.h"

/* Half the registers accumulate, which covers the FMA latency. A tile is 16 KiB at most. */
enum {
    ROW_VECTORS = 2,
    TILE_ROWS = ROW_VECTORS * LANES,
    POINT_STEP = IK_VECTOR_REGISTERS / 4,
    TILE_POINTS = 128
};

/* TILE_ROWS values that belong to one point of x2, or to one coordinate. */
typedef struct lane_rows {
    vreal part[ROW_VECTORS];
} lane_rows;

IK_INLINE real *lanes_of(lane_rows *rows) {
    return (real *)rows;
}

IK_INLINE real *element(ik_view view, int64_t row, int64_t column) {
    return (real *)view.data + ik_view_offset(view, row, column);
}

/* Copies rows from `first` on into lanes, a column at a time. Rows past the end repeat the last. */
IK_INLINE void load_lanes(ik_view view, int64_t first, lane_rows *columns) {
    for (int64_t column = 0; column < view.columns; column++)
        for (int lane = 0; lane < TILE_ROWS; lane++)
            lanes_of(&columns[column])[lane] =
                *element(view, ik_min(first + lane, view.rows - 1), column);
}

IK_INLINE void compute_scales(const ik_gp_job *job, real *scales) {
    for (int64_t k = 0; k < job->x1.columns; k++)
        scales[k] = (real)(ik_gp_distance_scale(job->kind) / *element(job->lengthscale, 0, k));
}

/* Squared distances to the next POINT_STEP row-major points, of which `left` exist. `scales` is
 * NULL if the points are scaled already. */
IK_INLINE void step_distances(const lane_rows *rows, const real *points, int left, int64_t dims,
                              const real *scales, lane_rows *sums) {
    const real *point[POINT_STEP];
    IK_UNROLL
    for (int p = 0; p < POINT_STEP; p++) {
        point[p] = points + ik_min(p, left - 1) * dims;
        sums[p] = (lane_rows){0};
    }
    int64_t k = 0;
    do {
        IK_UNROLL
        for (int p = 0; p < POINT_STEP; p++) {
            IK_UNROLL
            for (int r = 0; r < ROW_VECTORS; r++) {
                vreal difference = rows[k].part[r] - point[p][k];
                if (scales)
                    difference *= scales[k];
                sums[p].part[r] = vfma(difference, difference, sums[p].part[r]);
            }
        }
    } while (++k < dims);
}

/* The same for `count` points. The tile is filled up to a multiple of POINT_STEP. */
IK_INLINE void tile_distances(const lane_rows *rows, const real *points, int count, int64_t dims,
                              const real *scales, lane_rows *tile) {
    for (int j = 0; j < count; j += POINT_STEP) {
        lane_rows sums[POINT_STEP];
        if (j + POINT_STEP <= count) /* a constant leaves out the clamps */
            step_distances(rows, points + j * dims, POINT_STEP, dims, scales, sums);
        else
            step_distances(rows, points + j * dims, count - j, dims, scales, sums);
        IK_UNROLL
        for (int i = 0; i < POINT_STEP * ROW_VECTORS; i++)
            tile[j + i / ROW_VECTORS].part[i % ROW_VECTORS] =
                sums[i / ROW_VECTORS].part[i % ROW_VECTORS];
    }
}

/* The formulas of gp/kernel/kernel.h, from u, or for rbf from t. */
IK_INLINE vreal kernel_of_exponent(ik_gp_kind kind, bool slope, vreal u) {
    const real ln2 = (real)IK_LN2, third = (real)(IK_LN2 * IK_LN2 / 3);
    u = vmin(vsplat(EXPONENT_BIAS), u);
    vreal decay = vdecay(u), one = vsplat(1);
    switch (kind) {
    case IK_GP_RBF:
        return slope ? decay * (2 * ln2) : decay;
    case IK_GP_MATERN12:
        return slope ? vselect(u > 0, decay * ln2 / u, vsplat(0)) : decay;
    case IK_GP_MATERN32:
        return slope ? decay * (ln2 * ln2) : vfma(u, vsplat(ln2), one) * decay;
    default:
        return slope ? vfma(u, vsplat(third * ln2), vsplat(third)) * decay
                     : vfma(vfma(u, vsplat(third), vsplat(ln2)), u, one) * decay;
    }
}

IK_INLINE vreal kernel_at(ik_gp_kind kind, bool slope, vreal t) {
    return kernel_of_exponent(kind, slope, kind == IK_GP_RBF ? t : vsqrt(t));
}

/* Four vectors at a time, so that their long dependency chains overlap. */
IK_INLINE void tile_map_kind(ik_gp_kind kind, bool slope, int count, lane_rows *tile) {
    enum { STEP = 4 / ROW_VECTORS };
    for (int j = 0; j < count; j += STEP) {
        IK_UNROLL
        for (int i = 0; i < STEP * ROW_VECTORS; i++) {
            vreal *value = &tile[j + i / ROW_VECTORS].part[i % ROW_VECTORS];
            *value = kernel_at(kind, slope, *value);
        }
    }
}

/* Turns squared distances into kernel values or slopes, without the outputscale. */
IK_INLINE void tile_map(ik_gp_kind kind, bool slope, int count, lane_rows *tile) {
    switch (kind) {
    case IK_GP_RBF:
        tile_map_kind(IK_GP_RBF, slope, count, tile);
        break;
    case IK_GP_MATERN12:
        tile_map_kind(IK_GP_MATERN12, slope, count, tile);
        break;
    case IK_GP_MATERN32:
        tile_map_kind(IK_GP_MATERN32, slope, count, tile);
        break;
    default:
        tile_map_kind(IK_GP_MATERN52, slope, count, tile);
    }
}

#endif
