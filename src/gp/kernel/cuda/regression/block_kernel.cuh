/* A kernel's matrix on one block's small set of points, and its derivatives times a vector. Sums of
 * tuned and linear factors go a panel at a time, and any other kernel pair by pair. */
#ifndef IK_GP_KERNEL_CUDA_REGRESSION_BLOCK_KERNEL_CUH
#define IK_GP_KERNEL_CUDA_REGRESSION_BLOCK_KERNEL_CUH

#include "gp/kernel/cuda/expression.cuh"
#include "gp/kernel/cuda/regression/block_cholesky.cuh"

namespace {

/* The last is the point itself. */
struct Members {
    int size;
    int32_t *rows;
    int64_t point;

    __device__ const double *find(int i, const double *of_rows, const double *of_points,
                                  int64_t width) const {
        return i < size - 1 ? of_rows + rows[i] * width : of_points + point * width;
    }
};

struct KernelSet {
    const ik_gp_expression *expression;
    const double *rows, *points;
    int dims;
    Members members;

    __device__ const double *x_of(int i) const { return members.find(i, rows, points, dims); }
};

/* Each way has `fill`, and `add_changes`, which adds dK/dlog(parameter p) w to out[p] of each row.
 */
struct AnyKernel : KernelSet {
    __device__ AnyKernel(const KernelSet &set, double *, bool) : KernelSet(set) {}

    __device__ void fill(const BlockFactor &factor) const {
        for (int first = 0; first < members.size; first += PANEL)
            FOR_THREADS (index, 0, (members.size - first) * PANEL) {
                int i = first + index / PANEL, j = first + index % PANEL;
                factor.at(i, j) = j > i ? 0 : expression_between(expression, x_of(i), x_of(j));
            }
    }

    __device__ void add_changes(int i, const double *w, double *out) const {
        for (int j = 0; j < members.size; j++)
            add_derivatives(expression, {x_of(i), 1, x_of(j)}, w[j], {out, 1, false});
    }
};

struct SumKernel : KernelSet {
    double *axes; /* [axis_count, size]: scaled, for a stationary factor */
    bool tuned;   /* its outputscale is then left to the caller */

    __device__ SumKernel(const KernelSet &set, double *axes, bool tuned)
        : KernelSet(set), axes(axes), tuned(tuned) {}

    /* Of the terms that are factor f alone, or for -1 constants. */
    __device__ double outputscale_of(int f) const {
        double sum = 0;
        for (int t = 0; t < expression->term_count; t++)
            sum += expression->terms[t] == (f < 0 ? 0 : 1U << f) ? expression->outputscales[t] : 0;
        return sum;
    }

    /* The origin moves to the first point before scaling, so that near points keep their digits. */
    __device__ void arrange_axes(const ik_gp_factor &factor, const ik_gp_axis *list) const {
        FOR_THREADS (i, 0, members.size) {
            point_pair pair = {x_of(i), 1, x_of(0)};
            for (int a = 0; a < factor.axes; a++)
                axes[(factor.first_axis + a) * members.size + i] =
                    factor.kind == IK_GP_LINEAR
                        ? pair.a[list[a].column]
                        : scaled_difference(IK_GP_RBF, list + a, difference_along(pair, list + a));
        }
    }

    /* Squared distances from member i to a panel's, or for a linear factor its values. */
    __device__ __forceinline__ Panel sum_over_axes(const ik_gp_factor &factor, int i,
                                                   int first) const {
        const double *x = axes + factor.first_axis * members.size;
        bool linear = factor.kind == IK_GP_LINEAR;
        Panel t;
        FOR_PANEL (q)
            t.at[q] = linear ? factor.extra : 0;
        for (int a = 0; a < factor.axes; a++, x += members.size) {
            Panel others = load_run<PANEL>(x + first);
            double own = x[i];
            if (linear)
                FOR_PANEL (q)
                    t.at[q] = fma(own, others.at[q], t.at[q]);
            else
                FOR_PANEL (q)
                    t.at[q] = fma(own - others.at[q], own - others.at[q], t.at[q]);
        }
        return t;
    }

    __device__ __forceinline__ void fill(const BlockFactor &matrix) const {
        for (int f = 0; f < expression->factor_count; f++)
            arrange_axes(expression->factors[f], ik_gp_axes(expression, f));
        __syncthreads();
        double constant = outputscale_of(-1);
        for (int f = 0; f < expression->factor_count; f++) {
            const ik_gp_factor factor = expression->factors[f];
            double weight = outputscale_of(f);
            for (int first = 0; first < members.size; first += PANEL)
                FOR_THREADS (i, first, members.size) {
                    Panel t = sum_over_axes(factor, i, first);
                    if (factor.kind != IK_GP_LINEAR)
                        map_distances<false, PANEL>(factor.kind, t.at);
                    Strided row = matrix.row(i, first);
                    FOR_PANEL (q)
                        row[q] = fma(weight, t.at[q], f ? row[q] : constant);
                }
        }
    }

    /* Adds the changes by a factor's length scales, and returns its row times w unless tuned. */
    __device__ __forceinline__ double add_factor(const ik_gp_factor factor, double weight, int i,
                                                 const double *w, double *out) const {
        double product = 0;
        for (int first = 0; first < members.size; first += PANEL) {
            Panel t = sum_over_axes(factor, i, first), weights = load_run<PANEL>(w + first);
            if (!tuned) {
                Panel values = t;
                if (factor.kind != IK_GP_LINEAR)
                    map_distances<false, PANEL>(factor.kind, values.at);
                FOR_PANEL (q)
                    product = fma(values.at[q], weights.at[q], product);
            }
            if (factor.kind == IK_GP_LINEAR)
                continue;
            map_distances<true, PANEL>(factor.kind, t.at);
            FOR_PANEL (q)
                t.at[q] *= weight * weights.at[q];
            const double *x = axes + factor.first_axis * members.size;
            for (int a = 0; a < factor.axes; a++, x += members.size) {
                Panel others = load_run<PANEL>(x + first);
                double own = x[i], sum = out[factor.first_parameter + a];
                FOR_PANEL (q)
                    sum = fma((own - others.at[q]) * (own - others.at[q]), t.at[q], sum);
                out[factor.first_parameter + a] = sum;
            }
        }
        return product;
    }

    __device__ __forceinline__ void add_changes(int i, const double *w, double *out) const {
        double *by_term = out + expression->parameter_count - expression->term_count, total = 0;
        for (int j = 0; !tuned && j < members.size; j++)
            total += w[j];
        for (int f = -1; f < expression->factor_count; f++) {
            double weight = outputscale_of(f);
            double product = f < 0 ? total : add_factor(expression->factors[f], weight, i, w, out);
            if (f >= 0 && expression->factors[f].kind == IK_GP_LINEAR)
                out[expression->factors[f].first_parameter] =
                    2 * expression->factors[f].extra * weight * total;
            for (int t = 0; t < expression->term_count; t++)
                if (expression->terms[t] == (f < 0 ? 0 : 1U << f))
                    by_term[t] = expression->outputscales[t] * product;
        }
    }
};

} // namespace

#endif
