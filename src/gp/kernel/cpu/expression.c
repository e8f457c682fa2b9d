/* The passes over a kernel expression on the CPU. Each sum runs over ascending points. */
#include "gp/kernel/cpu/solver_pass.h"
#include "gp/kernel/cpu/vector_expression.h"

/* Each factor takes this many points in turn, so that their chains of operations overlap. */
enum { GROUP_POINTS = 16, GROUP = GROUP_POINTS * ROW_VECTORS };

/* The tile's rows against some points. Those past `count` repeat the last. */
typedef struct point_group {
    const ik_gp_expression *expression;
    const lane_rows *rows;
    const double *points[GROUP_POINTS];
    lane values[IK_GP_MAX_FACTORS][GROUP], slopes[IK_GP_MAX_FACTORS][GROUP];
    lane by_extra[IK_GP_MAX_FACTORS][GROUP];
} point_group;

static point_pair pair_of(const point_group *group, int i) {
    return (point_pair){(const lane *)group->rows + i % ROW_VECTORS, ROW_VECTORS,
                        group->points[i / ROW_VECTORS]};
}

/* A linear factor's values, or another's squared distances. */
IK_INLINE void sum_over_axes(const point_group *group, int f, bool is_linear, lane *out) {
    const ik_gp_factor *factor = &group->expression->factors[f];
    const ik_gp_axis *axes = ik_gp_axes(group->expression, f);
    for (int j = 0; j < GROUP_POINTS; j += POINT_STEP) {
        lane sums[POINT_STEP * ROW_VECTORS];
        IK_UNROLL
        for (int i = 0; i < POINT_STEP * ROW_VECTORS; i++)
            sums[i] = vsplat(is_linear ? factor->extra : 0);
        for (int k = 0; k < factor->axes; k++) {
            IK_UNROLL
            for (int i = 0; i < POINT_STEP * ROW_VECTORS; i++) {
                lane own = group->rows[axes[k].column].part[i % ROW_VECTORS];
                lane other = vsplat(group->points[j + i / ROW_VECTORS][axes[k].column]);
                lane scaled = (own - other) * axes[k].scale;
                sums[i] = is_linear ? vfma(own, other, sums[i]) : vfma(scaled, scaled, sums[i]);
            }
        }
        IK_UNROLL
        for (int i = 0; i < POINT_STEP * ROW_VECTORS; i++)
            out[j * ROW_VECTORS + i] = sums[i];
    }
}

IK_INLINE void map_both_of_kind(ik_gp_kind kind, lane *values, lane *slopes) {
#pragma GCC unroll 4
    for (int i = 0; i < GROUP; i++) {
        lane u = kind == IK_GP_RBF ? values[i] : vsqrt(values[i]);
        values[i] = kernel_of_exponent(kind, false, u);
        slopes[i] = kernel_of_exponent(kind, true, u);
    }
}

/* Turns squared distances into values and slopes, which share their root and power. */
static void map_both(ik_gp_kind kind, lane *values, lane *slopes) {
    if (kind == IK_GP_RBF)
        map_both_of_kind(IK_GP_RBF, values, slopes);
    else if (kind == IK_GP_MATERN12)
        map_both_of_kind(IK_GP_MATERN12, values, slopes);
    else if (kind == IK_GP_MATERN32)
        map_both_of_kind(IK_GP_MATERN32, values, slopes);
    else
        map_both_of_kind(IK_GP_MATERN52, values, slopes);
}

IK_INLINE void find_factors(point_group *group, const row_tile *rows, ik_view x2, int64_t first,
                            int count, bool with_slopes) {
    const ik_gp_expression *expression = group->expression = rows->job->expression;
    group->rows = rows->rows;
    for (int j = 0; j < GROUP_POINTS; j++)
        group->points[j] = element(x2, first + ik_min(j, count - 1), 0);
    for (int f = 0; f < expression->factor_count; f++) {
        ik_gp_kind kind = expression->factors[f].kind;
        if (kind == IK_GP_LINEAR) {
            sum_over_axes(group, f, true, group->values[f]);
        } else if (kind <= IK_GP_MATERN52) {
            sum_over_axes(group, f, false, group->values[f]);
            if (with_slopes)
                map_both(kind, group->values[f], group->slopes[f]);
            else
                tile_map(kind, false, GROUP_POINTS, (lane_rows *)group->values[f]);
        } else {
            for (int i = 0; i < count * ROW_VECTORS; i++) {
                factor_result result = factor_at(expression, f, pair_of(group, i), with_slopes);
                group->values[f][i] = result.value, group->slopes[f][i] = result.slope;
                group->by_extra[f][i] = result.by_extra;
            }
        }
    }
}

/* Adds a term's outputscale times some factors, and times any weights, for `count` vectors. */
IK_INLINE void add_term(const point_group *group, int term, uint32_t members, const lane *weights,
                        int count, lane *sums) {
    lane products[GROUP], scale = vsplat(group->expression->outputscales[term]);
    for (; members & (members - 1); members &= members - 1, weights = products)
        for (int i = 0; i < count; i++)
            products[i] =
                group->values[__builtin_ctz(members)][i] * (weights ? weights[i] : vsplat(1));
    const lane *last = members ? group->values[__builtin_ctz(members)] : NULL;
    for (int i = 0; i < count; i++)
        sums[i] = vfma(weights ? weights[i] * scale : scale, last ? last[i] : vsplat(1), sums[i]);
}

void IK_ISA_NAME(ik_gp_expression_tile)(const row_tile *rows, ik_view x2, int64_t first, int count,
                                        lane_rows *tile) {
    point_group group;
    memset(tile, 0, (size_t)count * sizeof *tile);
    for (int j = 0; j < count; j += GROUP_POINTS) {
        int own = (int)ik_min(GROUP_POINTS, count - j);
        find_factors(&group, rows, x2, first + j, own, false);
        for (int t = 0; t < group.expression->term_count; t++)
            add_term(&group, t, group.expression->terms[t], NULL, own * ROW_VECTORS,
                     (lane *)(tile + j));
    }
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

/* By the length scales of a factor with a tuned shape. It overwrites the weights. */
IK_INLINE void add_length_derivatives(const point_group *group, int f, lane *weights, int count,
                                      lane_rows *totals) {
    const ik_gp_factor *factor = &group->expression->factors[f];
    const ik_gp_axis *axes = ik_gp_axes(group->expression, f);
    for (int i = 0; i < GROUP; i++)
        weights[i] = i < count ? weights[i] * group->slopes[f][i] : vsplat(0);
    for (int k = 0; k < factor->axes; k++) {
        lane sums[2 * ROW_VECTORS] = {0};
        IK_UNROLL
        for (int i = 0; i < GROUP; i++) {
            lane difference = difference_along(pair_of(group, i), &axes[k]);
            lane *sum = &sums[i % (2 * ROW_VECTORS)];
            *sum = vfma(difference * weights[i], difference, *sum);
        }
        for (int r = 0; r < ROW_VECTORS; r++)
            totals[factor->first_parameter + k].part[r] +=
                (sums[r] + sums[ROW_VECTORS + r]) * axes[k].scale * axes[k].scale;
    }
}

IK_INLINE void add_to_total(const lane *terms, int count, double scale, lane_rows *total) {
    lane_rows sum = {0};
    for (int i = 0; i < count; i += ROW_VECTORS)
        for (int r = 0; r < ROW_VECTORS; r++)
            sum.part[r] += terms[i + r];
    for (int r = 0; r < ROW_VECTORS; r++)
        total->part[r] += sum.part[r] * scale;
}

IK_INLINE void differentiate_group(const point_group *group, const lane *weights, int count,
                                   bool by_input, lane_rows *totals) {
    const ik_gp_expression *expression = group->expression;
    lane terms[GROUP];
    for (int f = 0; f < expression->factor_count; f++) {
        const ik_gp_factor *factor = &expression->factors[f];
        memset(terms, 0, sizeof terms);
        for (int t = 0; t < expression->term_count; t++)
            if (expression->terms[t] >> f & 1)
                add_term(group, t, expression->terms[t] & ~(1U << f), weights, count, terms);
        bool has_extra = factor->kind == IK_GP_RQ, is_linear = factor->kind == IK_GP_LINEAR;
        if (!by_input && factor->kind <= IK_GP_MATERN52)
            add_length_derivatives(group, f, terms, count, totals);
        else if (!by_input && is_linear)
            add_to_total(terms, count, 2 * factor->extra, &totals[factor->first_parameter]);
        else
            for (int i = 0; i < count; i++)
                add_factor_derivatives(
                    expression, f, pair_of(group, i), terms[i],
                    is_linear ? vsplat(0) : group->slopes[f][i],
                    has_extra ? group->by_extra[f][i] : vsplat(0),
                    (derivative_sums){(lane *)totals + i % ROW_VECTORS, ROW_VECTORS, by_input});
    }
    for (int t = 0; !by_input && t < expression->term_count; t++) {
        memset(terms, 0, sizeof terms);
        add_term(group, t, expression->terms[t], weights, count, terms);
        add_to_total(terms, count, 1,
                     &totals[expression->parameter_count - expression->term_count + t]);
    }
}

static void differentiate_tile(const row_tile *rows) {
    const ik_gp_job *job = rows->job;
    lane_rows weights[GROUP_POINTS], u[IK_GP_BATCH], *totals = cleared_totals(rows);
    point_group group;
    if (!job->w.data)
        load_lanes(job->u, rows->first, u);
    for (int64_t first = 0; first < job->x2.rows; first += GROUP_POINTS) {
        int count = (int)ik_min(GROUP_POINTS, job->x2.rows - first);
        for (int j = 0; j < GROUP_POINTS; j++)
            for (int r = 0; r < ROW_VECTORS; r++)
                weights[j].part[r] = vsplat(1);
        weigh_tile(rows, u, first, count, weights);
        find_factors(&group, rows, job->x2, first, count, true);
        if (count == GROUP_POINTS && !job->by_input) /* constants unroll the loops */
            differentiate_group(&group, (lane *)weights, GROUP, false, totals);
        else
            differentiate_group(&group, (lane *)weights, count * ROW_VECTORS, job->by_input,
                                totals);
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
