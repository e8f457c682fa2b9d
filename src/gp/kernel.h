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
#ifndef IK_GP_KERNEL_H
#define IK_GP_KERNEL_H

#include "core/status.h"
#include "gp/expression.h"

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

/* A plain kernel is one of the four above on all inputs, and has tuned passes of its own. For any
 * other, `lengthscale` is each input's shortest and `outputscale` the sum of the terms'. */
typedef struct ik_gp_kernel {
    ik_gp_kind kind;
    int64_t dims;
    const double *lengthscale;
    double outputscale;
    const ik_gp_expression *expression;
    bool plain;
} ik_gp_kernel;

/* How many parameters the derivative pass covers: a plain kernel's outputscale needs no pass. */
static inline int64_t ik_gp_derived_count(const ik_gp_kernel *kernel) {
    return kernel->expression->parameter_count - kernel->plain;
}

/* The place of the noise among the hyperparameters, which is the last. */
static inline int64_t ik_gp_noise_index(const ik_gp_kernel *kernel) {
    return kernel->expression->parameter_count;
}

/* k(x, x). */
double ik_gp_prior_variance(const ik_gp_kernel *kernel, const double *x);

/* One of the four above. NULL means matern52. */
ik_status ik_gp_parse_kind(const char *name, ik_gp_kind *kind);
const char *ik_gp_kind_name(ik_gp_kind kind);

IK_END_C
#endif
