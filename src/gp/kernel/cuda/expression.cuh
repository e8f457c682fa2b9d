/* gp/kernel/expression_math.h with one pair of points per thread. */
#ifndef IK_GP_KERNEL_CUDA_EXPRESSION_CUH
#define IK_GP_KERNEL_CUDA_EXPRESSION_CUH

#include "gp/kernel/cuda/tile.cuh"

namespace {

using lane = double;

__device__ __forceinline__ double lane_shape(ik_gp_kind kind, bool slope, double t) {
    slope ? map_distances<true, 1>(kind, &t) : map_distances<false, 1>(kind, &t);
    return t;
}

#define IK_LANE_FUNCTION __device__ __forceinline__
#define IK_UNROLL _Pragma("unroll")
#define lane_of(value) ((double)(value))
#define lane_min fmin
#define lane_max fmax
#define lane_log log
#define lane_exp2(x) decay(fmin(-(x), 1023.0))
#include "gp/kernel/expression_math.h"

/* Not inlined, so that its code and its stack exist once. */
__device__ __noinline__ double expression_between(const ik_gp_expression *expression,
                                                  const double *a, const double *b) {
    return expression_at(expression, {a, 1, b});
}

__device__ __forceinline__ const double *point_of(ik_view points, int64_t row) {
    return &element<double>(points, row, 0);
}

} // namespace

#endif
