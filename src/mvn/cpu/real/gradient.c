/* Gradients for rows that share a packed factor, with z kept in a thread's tile.
 *
 * Floor per row, for the score or for the moments: about d (d + 3) FMAs and products. A score's
 * order is mvn_solve's. For the moments each lane sums its rows, ascending; every SEGMENT of them
 * the lanes are added in order, in float64.
 */
#include "mvn/cpu/real/tiles.h"

enum { SEGMENT = 256 };

/* scale * weight for a tile against `count` neighbours along the last outer axis. A table of
 * weights holds those side by side, so they are read together. */
static void load_scales(const mvn_solve *job, int64_t outer, int count, int64_t row,
                        vreal *scales) {
    ik_view from = rows_from(&job->batch, &job->weight, outer, row, count);
    from.column_stride = job->weight.stride[job->batch.axes - 1];
    for (int64_t r = TILE; from.row_stride > 1 && r < ik_min(2 * TILE, from.rows); r++)
        __builtin_prefetch((real *)from.data + ik_view_offset(from, r, count - 1));
    load_tile_columns(scales, from);
    for (int at = 0; at < count * VECTORS; at++)
        scales[at] *= (real)job->scale;
}

/* ---- Scores ---- */

/* z = L^-T z, from the last block back. */
static void solve_back(const real *packed, int d, vreal *solved) {
    const int panels = (int)ik_ceil_div(d, BLOCK);
    for (int panel = panels - 1; panel >= 0; panel--) {
        const int first = panel * BLOCK;
        vreal z[BLOCK][VECTORS];
        IK_UNROLL
        for (int at = 0; at < BLOCK * VECTORS; at++)
            z[at / VECTORS][at % VECTORS] = solved[first * VECTORS + at];
        for (int later = panels - 1; later > panel; later--) {
            const real *block = packed + mvn_panel_start(BLOCK, 0, later) + first * BLOCK;
            for (int i = BLOCK - 1; i >= 0; i--) {
                IK_UNROLL
                for (int at = 0; at < BLOCK * VECTORS; at++)
                    z[at / VECTORS][at % VECTORS] =
                        vfma(vsplat(block[at / VECTORS * BLOCK + i]),
                             solved[(later * BLOCK + i) * VECTORS + at % VECTORS],
                             z[at / VECTORS][at % VECTORS]);
            }
        }
        const real *block = packed + mvn_panel_start(BLOCK, 0, panel) + first * BLOCK;
        IK_UNROLL
        for (int i = BLOCK - 1; i >= 0; i--) {
            IK_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                solved[(first + i) * VECTORS + v] = z[i][v] *= block[i * BLOCK + i];
                IK_UNROLL
                for (int j = 0; j < i; j++)
                    z[j][v] = vfma(vsplat(block[j * BLOCK + i]), z[i][v], z[j][v]);
            }
        }
    }
}

static int64_t summed_states(const mvn_solve *job) {
    return mvn_sums_states(job) ? job->batch.length[job->batch.axes - 1] : 1;
}

/* A unit is a tile of rows of the solution. Their sum over states reuses arrays.loc. */
static void score_range(const void *context, mvn_range range) {
    const mvn_solve *job = context;
    const mvn_batch *batch = &job->batch;
    const work arrays = padded_work_of(job, range.thread);
    const int64_t states = summed_states(job), results = mvn_outers(batch) / states;
    const real *loaded = NULL;
    for (int64_t unit = range.first; unit < range.end; unit++) {
        const int64_t first = unit % results * states, row = unit / results * TILE;
        const real *value = item_at(batch, &job->value, first, row);
        if (value != loaded || first == 0)
            load_tile(job, &job->value, first, row, arrays.value);
        loaded = value;
        vreal *total = states > 1 ? arrays.loc : arrays.z;
        vreal all_scales[GROUP * VECTORS], density[VECTORS];
        for (int64_t outer = first; outer < first + states; outer++) {
            const vreal *scales = all_scales + (outer - first) % GROUP * VECTORS;
            if (scales == all_scales)
                load_scales(job, outer, (int)ik_min(GROUP, first + states - outer), row,
                            all_scales);
            solve_against(job, outer, row, 0, arrays, density);
            solve_back(item_at(batch, &job->packed, outer, 0), job->d, arrays.z);
            for (int at = 0; at < job->d * VECTORS; at += VECTORS) {
                IK_UNROLL
                for (int v = 0; v < VECTORS; v++) {
                    vreal term = arrays.z[at + v] * scales[v];
                    total[at + v] = outer == first ? term : total[at + v] + term;
                }
            }
        }
        for (int v = 0; v < VECTORS && row + v * LANES < batch->rows; v++)
            vstore_columns(rows_from(batch, &job->solution, first, row + v * LANES, job->d),
                           total + v, VECTORS);
    }
}

/* ---- Moments ---- */

static void add_moments(const vreal *z, int width, const vreal scales[VECTORS], vreal *sums) {
    vreal *linear = sums + moment_vectors(width) - width - 1, total = scales[0];
    for (int v = 1; v < VECTORS; v++)
        total += scales[v];
    linear[width] += total;
    for (int first = 0; first < width; first += BLOCK) {
        vreal weighted[BLOCK][VECTORS];
        IK_UNROLL
        for (int c = 0; c < BLOCK; c++) {
            vreal sum = linear[first + c];
            IK_UNROLL
            for (int v = 0; v < VECTORS; v++)
                sum += weighted[c][v] = z[(first + c) * VECTORS + v] * scales[v];
            linear[first + c] = sum;
            /* Near an optimum this nearly cancels the squares, so subtract it now, before either
             * sum grows. */
            sums[(first + c) * BLOCK + c] -= total;
        }
        for (int j = 0; j < first + BLOCK; j++, sums += BLOCK) {
            IK_UNROLL
            for (int c = 0; c < BLOCK; c++) {
                vreal sum = sums[c];
                IK_UNROLL
                for (int v = 0; v < VECTORS; v++)
                    sum = vfma(weighted[c][v], z[j * VECTORS + v], sum);
                sums[c] = sum;
            }
        }
    }
}

static void add_lanes(double *to, vreal sum, bool adds) {
    double total = adds ? *to : 0;
    for (int lane = 0; lane < LANES; lane++)
        total += sum[lane];
    *to = total;
}

static void flush_moments(const vreal *sums, int d, double *out, bool adds) {
    const int width = (int)ik_round_up(d, BLOCK);
    const vreal *linear = sums + moment_vectors(width) - width - 1;
    for (int i = 0; i < d; i++) {
        const vreal *row = sums + mvn_panel_start(BLOCK, 0, i / BLOCK) + i % BLOCK;
        for (int j = 0; j <= i; j++)
            add_lanes(out + i * d + j, row[j * BLOCK], adds);
        add_lanes(out + d * d + i, linear[i], adds);
    }
    add_lanes(out + (d + 1) * d, linear[width], adds);
}

/* Clears a tile's rows from `first` on, in each of `count` entries. */
static void clear_rows(vreal *entries, int count, int64_t first) {
    for (int j = 0; j < count && first < TILE; j++)
        memset((real *)(entries + j * VECTORS) + first, 0, (TILE - first) * sizeof(real));
}

/* The moments of up to SEGMENT rows a lane, for `count` outer indices from `first` on. */
static void sum_segment(const mvn_solve *job, int64_t first, int count, int64_t row, int64_t end,
                        work arrays) {
    const int width = (int)ik_round_up(job->d, BLOCK), size = moment_vectors(width);
    const bool shares_value = job->value.stride[job->batch.axes - 1] == 0;
    memset(arrays.moments, 0, sizeof(vreal) * count * size);
    for (; row < end; row += TILE) {
        vreal scales[GROUP * VECTORS], density[VECTORS];
        load_scales(job, first, count, row, scales);
        clear_rows(scales, count, end - row);
        for (int k = 0; k < count; k++) {
            if (k == 0 || !shares_value)
                load_tile(job, &job->value, first + k, row, arrays.value);
            solve_against(job, first + k, row, 0, arrays, density);
            /* A row past the end may be infinite, and a zero weight would not hide that. */
            clear_rows(arrays.z, width, end - row);
            add_moments(arrays.z, width, scales + k * VECTORS, arrays.moments + k * size);
        }
    }
}

/* A unit is one slot of a group of neighbours along the last outer axis. */
static void moments_range(const void *context, mvn_range range) {
    const mvn_solve *job = context;
    const mvn_batch *batch = &job->batch;
    const work arrays = padded_work_of(job, range.thread);
    const int width = (int)ik_round_up(job->d, BLOCK);
    const int64_t states = batch->length[batch->axes - 1], group = moments_group(job);
    const int64_t across = ik_ceil_div(states, group), groups = mvn_outers(batch) / states * across;
    const int64_t share = ik_ceil_div(batch->rows, job->slots);
    for (int64_t unit = range.first; unit < range.end; unit++) {
        const int64_t slot = unit / groups, state = unit % across * group;
        const int64_t first = unit % groups / across * states + state;
        const int64_t start = slot * share, end = ik_min(batch->rows, start + share);
        const int count = (int)ik_min(group, states - state);
        for (int64_t row = start; row < end; row += SEGMENT * LANES) {
            sum_segment(job, first, count, row, ik_min(end, row + SEGMENT * LANES), arrays);
            for (int k = 0; k < count; k++)
                flush_moments(arrays.moments + k * moment_vectors(width), job->d,
                              (double *)job->moments.item.data +
                                  mvn_offset(batch, &job->moments, first + k, slot),
                              job->adds || row > start);
        }
    }
}

ik_status run_gradient(const ik_queue *queue, const mvn_solve *job) {
    int64_t outers = mvn_outers(&job->batch), tiles = ik_ceil_div(job->batch.rows, TILE);
    int64_t cost = ((int64_t)job->d * (job->d + 8) + 40) * VECTORS;
    if (job->goal == MVN_SCORE) {
        int64_t summed = summed_states(job);
        return mvn_for_ranges(queue, outers / summed * tiles, cost * summed, score_range, job);
    }
    int64_t states = job->batch.length[job->batch.axes - 1], group = moments_group(job);
    return mvn_for_ranges(queue, outers / states * ik_ceil_div(states, group) * job->slots,
                          cost * group * ik_ceil_div(tiles, job->slots), moments_range, job);
}
