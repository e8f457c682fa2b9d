/* From an op's factors to its 4 x 4 matrix, and from that matrix's gradient to theirs. Lanes are
 * rows, from `first_row` on. `table` is theirs: [slot][component][16]. */
#ifndef IK_QUANTUM_TRANSFER_FACTORS_H
#define IK_QUANTUM_TRANSFER_FACTORS_H

#include "quantum/transfer/lanes.h"

/* A factor's matrix is linear in 1 and in two functions of its parameter: a cosine and a sine, or a
 * strength p and the root of 1 - p. A series has their derivatives by order, and the directions. */
enum { SERIES_F = 0, SERIES_G = IK_QUANTUM_MAX_ORDER + 2, SERIES_SLOPES = 2 * SERIES_G };
enum { SERIES = SERIES_SLOPES + IK_QUANTUM_MAX_ORDER };

IN_KERNEL int varies_of(const transfer_job *job, const quantum_factor *factor) {
    return factor->is_bit ? 0 : job->varies[factor->source];
}

OVER_REAL void factor_functions(const transfer_job *job, const quantum_factor *factor, int64_t row,
                                real *f, real *g) {
    if (factor->axis <= QUANTUM_Z) {
        factor_sincos(&job->base, factor, row, f, g);
        return;
    }
    double x = factor->source ? parameter(job, f, factor->source, row, factor->index, 0) : 1;
    *f = (real)(factor->scale * x);
    if (!(*f >= 0 && *f <= 1)) {
        *f = (real)NAN;
        REPORT_BAD_ROW(&job->base, row);
    }
    *g = (real)sqrt(1 - (double)*f);
}

OUT_OF_LINE void read_series(const transfer_job *job, const quantum_factor *factor,
                             int64_t first_row, lanes series[SERIES]) {
    if (!factor->axis || factor->axis == QUANTUM_MATRIX)
        return;
    lanes *f = series + SERIES_F, *g = series + SERIES_G;
    real values[2 + IK_QUANTUM_MAX_ORDER] = {0};
    int differing =
        factor->source == IK_QUANTUM_INPUT ? (int)ik_min(LANES, job->base.rows - first_row) : 1;
    for (int lane = 0; lane < differing; lane++) {
        factor_functions(job, factor, first_row + lane, &values[0], &values[1]);
        for (int i = 0; i < job->order; i++)
            values[2 + i] =
                parameter(job, values, factor->source, first_row + lane, factor->index, 1 << i);
        for (int i = 0; i < 2 + job->order; i++) {
            lanes *to = i < 2 ? (i ? g : f) : series + SERIES_SLOPES + i - 2;
            if (lane == 0)
                *to = SPLAT(values[i]);
            LANE(*to, lane) = values[i];
        }
    }
    /* The root's slope is infinite at p = 1, so it is taken just short of that. */
    lanes scale = SPLAT(factor->scale), root = SELECT(g[0] < SPLAT(1e-7), SPLAT(1e-7), g[0]);
    for (int k = 0; factor->source && k <= job->order; k++) {
        bool turns = factor->axis <= QUANTUM_Z;
        f[k + 1] = turns ? -scale * g[k] : k ? SPLAT(0) : scale;
        g[k + 1] =
            turns ? scale * f[k] : (k ? g[k] : root) * SPLAT(k - 0.5) * scale / (root * root);
    }
}

/* On the parts of a pair of amplitudes, as rotate_pair does it. */
OVER_BOTH void quaternion_matrix(const lanes q[4], lanes m[16]) {
    m[0] = m[5] = m[10] = m[15] = q[0];
    m[3] = m[9] = q[1], m[6] = m[12] = -q[1];
    m[8] = m[13] = q[2], m[2] = m[7] = -q[2];
    m[1] = m[14] = q[3], m[4] = m[11] = -q[3];
}

/* In the basis I, X, Z, -Y. */
OVER_BOTH void density_matrix_map(int axis, lanes one, lanes f, lanes g, lanes m[16]) {
    UNROLL for (int i = 0; i < 16; i++) m[i] = i % 5 ? SPLAT(0) : one;
    if (axis == QUANTUM_X)
        m[10] = m[15] = f, m[14] = g, m[11] = -g;
    else if (axis == QUANTUM_Y)
        m[5] = m[10] = f, m[6] = g, m[9] = -g;
    else if (axis == QUANTUM_Z)
        m[5] = m[15] = f, m[7] = g, m[13] = -g;
    else if (axis == QUANTUM_BIT_FLIP)
        m[10] = m[15] = one - (f + f);
    else if (axis == QUANTUM_PHASE_FLIP)
        m[5] = m[15] = one - (f + f);
    else if (axis == QUANTUM_DEPOLARIZING)
        m[5] = m[10] = m[15] = one - SPLAT(4.0 / 3) * f;
    else
        m[5] = m[15] = g;
    if (axis == QUANTUM_AMPLITUDE_DAMPING)
        m[8] = f, m[10] = one - f;
}

/* Component `set` of the factor's matrix, or with `more` of that matrix's derivative. */
OUT_OF_LINE void factor_matrix(const transfer_job *job, const quantum_factor *factor,
                               const lanes series[SERIES], int set, int more, lanes m[16]) {
    const quantum_constant *constants = job->base.program.constants;
    if (factor->axis == QUANTUM_MATRIX) {
        UNROLL for (int i = 0; i < 16; i++) m[i] =
            SPLAT(CONSTANT_PART(constants[factor->index + i / 4], i % 4));
        return;
    }
    lanes weight = SPLAT(1), q[4];
    for (; set; set &= set - 1, more++)
        weight *= series[SERIES_SLOPES + quantum_lowest_bit(set)];
    if (job->is_noisy) {
        lanes one = more ? SPLAT(0) : ADD(series[SERIES_F], SPLAT(0), SPLAT(1)); /* NaN if bad */
        density_matrix_map(factor->axis, one, weight * series[SERIES_F + more],
                           weight * series[SERIES_G + more], m);
        return;
    }
    UNROLL for (int part = 0; part < 4; part++) {
        q[part] = !factor->axis          ? SPLAT(CONSTANT_PART(constants[factor->index], part))
                  : part == 0            ? weight * series[SERIES_F + more]
                  : part == factor->axis ? weight * series[SERIES_G + more]
                                         : SPLAT(0);
    }
    quaternion_matrix(q, m);
}

/* Adds a b, or the transpose of a times b. */
OVER_BOTH void add_product(lanes sum[16], const lanes a[16], const lanes b[16], bool transposed) {
    UNROLL for (int i = 0; i < 16; i++) {
        UNROLL for (int k = 0; k < 4; k++) {
            sum[i] = ADD(a[transposed ? 4 * k + i / 4 : i / 4 * 4 + k], b[4 * k + i % 4], sum[i]);
        }
    }
}

OVER_BOTH lanes *slot_of(const transfer_job *job, lanes *table, int slot, int set) {
    return table + 16 * ((slot << job->order) + set);
}

/* Component `set` of the factor's matrix, or its transpose, times the matrix in slot `from`. */
OUT_OF_LINE void multiply_slot(const transfer_job *job, const quantum_factor *factor,
                               const lanes series[SERIES], lanes *table, int from, int to,
                               int set) {
    lanes sum[16], m[16];
    UNROLL for (int i = 0; i < 16; i++) sum[i] = SPLAT(0);
    FOR_SUBSETS (own, set & varies_of(job, factor)) {
        factor_matrix(job, factor, series, own, 0, m);
        if (from == TRANSFER_GRADIENT_SLOT)
            add_product(sum, m, slot_of(job, table, from, set ^ own), true);
        else
            add_product(sum, m, slot_of(job, table, from, set ^ own), false);
    }
    UNROLL for (int i = 0; i < 16; i++) slot_of(job, table, to, set)[i] = sum[i];
}

OVER_BOTH void build_matrix(const transfer_job *job, const transfer_sweep *sweep, int64_t first_row,
                            lanes *table) {
    const quantum_factor *factor = job->base.program.factors + sweep->op.first_factor;
    for (int slot = sweep->op.factors - 1; slot >= 0; slot--, factor++) {
        lanes series[SERIES];
        read_series(job, factor, first_row, series);
        FOR_SUBSETS (set, sweep->varies) {
            lanes *to = slot_of(job, table, slot, set);
            if (slot < sweep->op.factors - 1)
                multiply_slot(job, factor, series, table, slot + 1, slot, set);
            else if (!(set & ~varies_of(job, factor)))
                factor_matrix(job, factor, series, set, 0, to);
            else
                for (int i = 0; i < 16; i++)
                    to[i] = SPLAT(0);
        }
    }
}

/* The last component of the gradient's slot, dotted with the factor's derivative times the factors
 * before it. */
OVER_BOTH lanes factor_gradient(const transfer_job *job, const transfer_sweep *sweep,
                                const quantum_factor *factor, const lanes series[SERIES],
                                lanes *table, int slot) {
    bool is_first = slot == sweep->op.factors - 1;
    lanes total = SPLAT(0), m[16], product[16];
    FOR_SUBSETS (own, varies_of(job, factor)) {
        factor_matrix(job, factor, series, own, 1, m);
        FOR_SUBSETS (earlier, is_first ? 0 : sweep->varies & ~own) {
            const lanes *gradient =
                slot_of(job, table, TRANSFER_GRADIENT_SLOT, transfer_last(job) ^ own ^ earlier);
            UNROLL for (int i = 0; i < 16; i++) product[i] = is_first ? m[i] : SPLAT(0);
            if (!is_first)
                add_product(product, m, slot_of(job, table, slot + 1, earlier), false);
            UNROLL for (int i = 0; i < 16; i++) total = ADD(gradient[i], product[i], total);
        }
    }
    return total;
}

OVER_BOTH void chain_factors(const transfer_job *job, const transfer_sweep *sweep,
                             int64_t first_row, lanes *table) {
    int rows = (int)ik_min(LANES, job->base.rows - first_row);
    int fixed = transfer_last(job) & ~sweep->varies;
    FOR_SUBSETS (set, sweep->varies) {
        lanes *to = slot_of(job, table, TRANSFER_GRADIENT_SLOT, fixed | set);
        for (int i = 0; i < 16; i++)
            to[i] = SPLAT(0);
        for (int lane = 0; lane < rows; lane++)
            for (int i = 0; i < 16; i++)
                LANE(to[i], lane) =
                    (real)job
                        ->by_matrix[16 * (((first_row + lane) << job->order) + (fixed | set)) + i];
    }
    for (int slot = 0, number = sweep->op.factors - 1; number >= 0; slot++, number--) {
        const quantum_factor *factor = job->base.program.factors + sweep->op.first_factor + number;
        lanes series[SERIES];
        read_series(job, factor, first_row, series);
        bool has_gradient = factor->source && !factor->is_bit;
        lanes gradient =
            has_gradient ? factor_gradient(job, sweep, factor, series, table, slot) : SPLAT(0);
        for (int lane = 0; lane < rows; lane++)
            add_gradient(job, factor->source, first_row + lane, factor->index, number,
                         LANE(gradient, lane));
        if (number == 0)
            break;
        FOR_SUBSETS (set, sweep->varies)
            multiply_slot(job, factor, series, table, TRANSFER_GRADIENT_SLOT,
                          TRANSFER_GRADIENT_SLOT, fixed | set);
    }
}

#endif
