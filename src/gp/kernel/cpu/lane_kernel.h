/* A kernel's matrix on a small set of points, one set in each lane, and its derivatives times a
 * vector. Matrices are packed as in lane_cholesky.h, and are built a factor at a time. */
#ifndef IK_GP_KERNEL_CPU_LANE_KERNEL_H
#define IK_GP_KERNEL_CPU_LANE_KERNEL_H

#define IK_SECOND_POINT vreal
#include "gp/kernel/cpu/lane_cholesky.h"
#include "gp/kernel/cpu/vector_expression.h"

typedef struct lane_kernel {
    const ik_gp_expression *expression;
    bool tuned; /* its one factor then takes the outputscale, and needs no matrix of its own */
    int size;
    int64_t dims;
    vreal *points; /* [size, dims] */
    vreal *axes;   /* [axis_count, size]: scaled, for a stationary factor */
    vreal *values[IK_GP_MAX_FACTORS], *slopes[IK_GP_MAX_FACTORS];
    vreal *scratch, *of_pair;
} lane_kernel;

static inline bool is_stationary_shape(ik_gp_kind kind) {
    return kind <= IK_GP_MATERN52;
}

/* A matrix has room for whole blocks. */
static inline int64_t matrix_room(int64_t size) {
    return triangle(size) + BLOCK;
}

static inline lane_kernel lay_out_kernel(const ik_gp_kernel *kernel, int64_t size, bool derivatives,
                                         ik_arena *arena) {
    const ik_gp_expression *expression = kernel->expression;
    lane_kernel k = {expression, ik_gp_tuned_factor(kernel) != NULL, .dims = kernel->dims};
    k.points = IK_TAKE(arena, vreal, size * k.dims);
    k.axes = IK_TAKE(arena, vreal, size * expression->axis_count);
    for (int f = 0; f < expression->factor_count; f++) {
        bool sloped = derivatives && is_stationary_shape(expression->factors[f].kind);
        k.values[f] = IK_TAKE(arena, vreal, k.tuned ? 0 : matrix_room(size));
        k.slopes[f] = IK_TAKE(arena, vreal, sloped ? matrix_room(size) : 0);
    }
    k.scratch = IK_TAKE(arena, vreal, derivatives && !k.tuned ? matrix_room(size) : 0);
    k.of_pair = IK_TAKE(arena, vreal, expression->parameter_count);
    return k;
}

static inline vreal *axes_of(const lane_kernel *k, int f) {
    return k->axes + k->expression->factors[f].first_axis * k->size;
}

static inline point_pair pair_of(const lane_kernel *k, int i, int j) {
    return (point_pair){k->points + i * k->dims, 1, k->points + j * k->dims};
}

/* ---- Values ---- */

/* The origin moves to the first point before scaling, so that the digits of near points survive. */
static inline void arrange_axes(const lane_kernel *k, int f) {
    const ik_gp_factor *factor = &k->expression->factors[f];
    for (int a = 0; a < factor->axes; a++) {
        const ik_gp_axis *axis = &ik_gp_axes(k->expression, f)[a];
        for (int i = 0; i < k->size; i++)
            axes_of(k, f)[a * k->size + i] =
                factor->kind == IK_GP_LINEAR
                    ? k->points[i * k->dims + axis->column]
                    : scaled_difference(IK_GP_RBF, axis, difference_along(pair_of(k, i, 0), axis));
    }
}

/* Squared distances, or for a linear factor its values. */
IK_INLINE void sum_over_axes(const lane_kernel *k, int f, bool linear, vreal *out) {
    const ik_gp_factor *factor = &k->expression->factors[f];
    const vreal *axes = axes_of(k, f), start = vsplat(linear ? factor->extra : 0);
    int size = k->size;
    for (int first = 0; first < size; first += BLOCK)
        for (int column = 0; column <= first; column += BLOCK) {
            block sums;
            FOR_BLOCK (i)
                FOR_BLOCK (j)
                    sums.at[i][j] = start;
            for (const vreal *x = axes; x < axes + factor->axes * size; x += size)
                FOR_BLOCK (i)
                    FOR_BLOCK (j) {
                        vreal a = x[first + i], b = x[column + j];
                        sums.at[i][j] = vfma(linear ? a : a - b, linear ? b : a - b, sums.at[i][j]);
                    }
            if (column < first)
                store_block(packed_rows(out, first), column, false, &sums);
            else
                store_block(packed_rows(out, first), column, true, &sums);
        }
}

/* Roots come first, in a loop of their own, so that the powers' long chains overlap. */
IK_INLINE void map_distances(ik_gp_kind kind, double scale, int64_t count, vreal *restrict values,
                             vreal *restrict slopes) {
    FOR_BLOCK (j)
        values[count + j] = vsplat(0);
    for (int64_t i = 0; kind != IK_GP_RBF && i < count; i++)
        values[i] = vsqrt(values[i]);
    for (int64_t i = 0; slopes && i < count; i += BLOCK)
        FOR_BLOCK (j) {
            vreal exponent = values[i + j];
            values[i + j] = scale * kernel_of_exponent(kind, false, exponent);
            slopes[i + j] = scale * kernel_of_exponent(kind, true, exponent);
        }
    for (int64_t i = 0; !slopes && i < count; i += BLOCK)
        FOR_BLOCK (j)
            values[i + j] = scale * kernel_of_exponent(kind, false, values[i + j]);
}

static inline void fill_factor(const lane_kernel *k, int f, double scale, vreal *out) {
    ik_gp_kind kind = k->expression->factors[f].kind;
    int64_t count = triangle(k->size);
    if (!is_stationary_shape(kind) && kind != IK_GP_LINEAR) {
        for (int i = 0; i < k->size; i++)
            for (int j = 0; j <= i; j++)
                *out++ = factor_at(k->expression, f, pair_of(k, i, j), false).value;
        return;
    }
    arrange_axes(k, f);
    if (kind == IK_GP_LINEAR) {
        sum_over_axes(k, f, true, out);
        return;
    }
    sum_over_axes(k, f, false, out);
    if (kind == IK_GP_RBF)
        map_distances(IK_GP_RBF, scale, count, out, k->slopes[f]);
    else if (kind == IK_GP_MATERN12)
        map_distances(IK_GP_MATERN12, scale, count, out, k->slopes[f]);
    else if (kind == IK_GP_MATERN32)
        map_distances(IK_GP_MATERN32, scale, count, out, k->slopes[f]);
    else
        map_distances(IK_GP_MATERN52, scale, count, out, k->slopes[f]);
}

/* out = the sum of the terms that have a bit in `terms`, each less the factors in `omitted`. */
static inline void sum_terms(const lane_kernel *k, uint32_t terms, uint32_t omitted,
                             vreal *restrict out) {
    int64_t count = triangle(k->size);
    for (bool first = true; terms; terms &= terms - 1, first = false) {
        int t = __builtin_ctz(terms);
        uint32_t members = k->expression->terms[t] & ~omitted;
        for (int64_t i = 0; i < count; i++) {
            vreal product = vsplat(k->expression->outputscales[t]);
            for (uint32_t left = members; left; left &= left - 1)
                product *= k->values[__builtin_ctz(left)][i];
            out[i] = first ? product : out[i] + product;
        }
    }
}

static inline void fill_kernel(const lane_kernel *k, vreal *out) {
    if (k->tuned) {
        fill_factor(k, 0, k->expression->outputscales[0], out);
        return;
    }
    for (int f = 0; f < k->expression->factor_count; f++)
        fill_factor(k, f, 1, k->values[f]);
    sum_terms(k, UINT32_MAX >> (32 - k->expression->term_count), 0, out);
}

/* ---- Derivatives ---- */

/* out = M w, where M is `matrix`, times the squared differences of x unless that is NULL. */
IK_INLINE void multiply_symmetric(int size, vreal *matrix, const vreal *x, const vreal *w,
                                  vreal *restrict out) {
    for (int first = 0; first < size; first += BLOCK) {
        block_rows rows = packed_rows(matrix, first);
        vreal sums[BLOCK] = {0};
        for (int j = 0; j < first; j++) {
            vreal mirrored = out[j];
            FOR_BLOCK (i) {
                vreal entry = rows.row[i][j];
                if (x)
                    entry *= (x[first + i] - x[j]) * (x[first + i] - x[j]);
                sums[i] = vfma(entry, w[j], sums[i]);
                mirrored = vfma(entry, w[first + i], mirrored);
            }
            out[j] = mirrored;
        }
        FOR_BLOCK (i)
            FOR_BLOCK (j) {
                vreal entry = i > j ? rows.row[i][first + j] : rows.row[j][first + i];
                if (x)
                    entry *= (x[first + i] - x[first + j]) * (x[first + i] - x[first + j]);
                sums[i] = vfma(entry, w[first + j], sums[i]);
            }
        FOR_BLOCK (i)
            out[first + i] = sums[i];
    }
}

/* Rows `stride` apart, one for each of the kernel's parameters. They start as zeros. */
typedef struct change_rows {
    vreal *at;
    int64_t stride;
} change_rows;

static inline void change_by_lengthscales(const lane_kernel *k, int f, const vreal *w,
                                          change_rows out) {
    const ik_gp_factor *factor = &k->expression->factors[f];
    for (int a = 0; a < factor->axes; a++) {
        const vreal *x = axes_of(k, f) + a * k->size;
        if (!x)
            __builtin_unreachable();
        multiply_symmetric(k->size, k->slopes[f], x, w,
                           out.at + (factor->first_parameter + a) * out.stride);
    }
}

/* The scratch holds what multiplies the factor. */
static inline void change_by_pairs(const lane_kernel *k, int f, const vreal *w, change_rows out) {
    const ik_gp_factor *factor = &k->expression->factors[f];
    int first = factor->first_parameter;
    int end = first + factor->axes + (factor->kind == IK_GP_PERIODIC ? factor->axes : 1);
    for (int i = 0; i < k->size; i++)
        for (int j = 0; j <= i; j++) {
            factor_result at = factor_at(k->expression, f, pair_of(k, i, j), true);
            for (int p = first; p < end; p++)
                k->of_pair[p] = vsplat(0);
            add_factor_derivatives(k->expression, f, pair_of(k, i, j),
                                   k->scratch[triangle(i) + j] * (i == j ? 0.5 : 1), at.slope,
                                   at.by_extra, (derivative_sums){k->of_pair, 1, false});
            for (int p = first; p < end; p++) {
                vreal *change = out.at + p * out.stride;
                change[i] = vfma(k->of_pair[p], w[j], change[i]);
                change[j] = vfma(k->of_pair[p], w[i], change[j]);
            }
        }
}

/* out[p] = dK/dlog(parameter p) w, after fill_kernel. A tuned kernel's outputscale is left out. */
static inline void find_kernel_changes(const lane_kernel *k, const vreal *w, change_rows out) {
    const ik_gp_expression *expression = k->expression;
    int first_outputscale = expression->parameter_count - expression->term_count;
    for (int f = 0; f < expression->factor_count; f++) {
        const ik_gp_factor *factor = &expression->factors[f];
        uint32_t terms = 0;
        for (int t = 0; !k->tuned && t < expression->term_count; t++)
            terms |= (expression->terms[t] >> f & 1) << t;
        sum_terms(k, terms, 1U << f, k->scratch);
        if (is_stationary_shape(factor->kind)) {
            for (int64_t i = 0; terms && i < triangle(k->size); i++)
                k->slopes[f][i] *= k->scratch[i];
            change_by_lengthscales(k, f, w, out);
        } else if (factor->kind == IK_GP_LINEAR) {
            vreal *change = out.at + factor->first_parameter * out.stride;
            multiply_symmetric(k->size, k->scratch, NULL, w, change);
            for (int i = 0; i < k->size; i++)
                change[i] *= 2 * factor->extra;
        } else {
            change_by_pairs(k, f, w, out);
        }
    }
    for (int t = 0; !k->tuned && t < expression->term_count; t++) {
        sum_terms(k, 1U << t, 0, k->scratch);
        multiply_symmetric(k->size, k->scratch, NULL, w,
                           out.at + (first_outputscale + t) * out.stride);
    }
}

#endif
