/* The covariance functions, in the form that the CPU and the GPU both evaluate.
 *
 * Coordinates are multiplied by ik_gp_distance_scale(kind) / lengthscale, which folds in the
 * kernel's constant and log2(e). With t the squared distance after that, u = sqrt(t) and
 * a = u ln 2, the value and the slope -2 dk/dt are
 *
 *   rbf       2^-t                    2 ln2 2^-t
 *   matern12  2^-u                    ln2 2^-u / u
 *   matern32  (1 + a) 2^-u            ln2^2 2^-u
 *   matern52  (1 + a + a^2 / 3) 2^-u  ln2^2 / 3 (1 + a) 2^-u
 *
 * The derivative by the log of a length scale is the slope times that coordinate's share of t.
 */
#ifndef IK_GP_KERNEL_KERNEL_H
#define IK_GP_KERNEL_KERNEL_H

#include "gp/kernel/expression.h"
#include "runtime/status.h"

IK_BEGIN_C

#define IK_LN2 0.6931471805599453

IK_INLINE double ik_gp_distance_scale(ik_gp_kind kind) {
    return kind == IK_GP_RBF        ? 0.8493218002880191 /* sqrt(1 / (2 ln 2)) */
           : kind == IK_GP_MATERN12 ? 1 / IK_LN2
           : kind == IK_GP_MATERN32 ? 1.7320508075688772 / IK_LN2
                                    : 2.23606797749979 / IK_LN2;
}

/* float32 points are centred and scaled once if the second set lies within this scaled distance
 * of its centre, about 50 length scales. Wider sets, and all float64 ones, are subtracted first
 * and scaled after, which costs one more operation per coordinate and loses nothing. */
#define IK_GP_NARROW_RADIUS 128.0

/* A set is compact if all of it lies within this squared, scaled distance of its centre. Squared
 * distances to it may then be expanded as |a|^2 + |b|^2 - 2 a.b, whose error grows with the norms:
 * about 1e-12 at the limit in float64, and for float32, which splits its operands, 1e-7. */
IK_INLINE float ik_gp_compact_reach(size_t real_size) {
    return real_size == sizeof(float) ? 64 * 64 : 128 * 128;
}

/* Matern 1/2 would take the root of that error. */
IK_INLINE bool ik_gp_may_expand(ik_gp_kind kind) {
    return kind != IK_GP_MATERN12;
}

/* A centred coordinate is cut off here, where the kernel is 0 and squares are still finite. */
#define IK_GP_FAR_AWAY 1e15

/* Every kernel is a sum of products of factors. */
typedef struct ik_gp_kernel {
    int64_t dims;
    const ik_gp_expression *expression;
    const double *lengthscale; /* each input's shortest in any factor, or infinity */
} ik_gp_kernel;

/* The kernel's factor, if its terms let it take the tuned passes: it is a multiple of one of the
 * four above, and leaves few inputs out. Otherwise NULL, for the general passes. */
const ik_gp_factor *ik_gp_tuned_factor(const ik_gp_kernel *kernel);

/* Whether each term is a constant, or one factor that is linear or could take the tuned passes. */
bool ik_gp_is_sum_of_tuned(const ik_gp_kernel *kernel);

/* The sum of the outputscales of the terms that a factor is in. */
double ik_gp_outputscale_with(const ik_gp_expression *expression, int factor);

/* The sum of the outputscales of the terms that are one linear factor on this input. */
double ik_gp_linear_weight(const ik_gp_expression *expression, int64_t column);

/* Whether it is what the bare name of one of those four gives. */
bool ik_gp_is_bare_name(const ik_gp_kernel *kernel);

/* How many columns the kernel's derivative pass writes. */
int64_t ik_gp_derivative_columns(const ik_gp_kernel *kernel);

/* Turns a row of that pass into derivatives by each parameter's logarithm. `of_kernel` is the same
 * weighted sum of K itself, which a tuned pass leaves to the caller. */
void ik_gp_by_parameter(const ik_gp_kernel *kernel, const double *columns, double of_kernel,
                        double *out);

/* k(x, x). */
double ik_gp_prior_variance(const ik_gp_kernel *kernel, const double *x);

/* One of the four above. NULL means matern52. */
ik_status ik_gp_parse_kind(const char *name, ik_gp_kind *kind);
const char *ik_gp_kind_name(ik_gp_kind kind);

IK_END_C
#endif
