/* What attention's CUDA kernels share. */
#ifndef IK_ATTENTION_COMMON_CUDA_COMMON_CUH
#define IK_ATTENTION_COMMON_CUDA_COMMON_CUH

#include "attention/common/ranges.h"
#include "primitives/cuda/fragments.cuh"
#include "runtime/cuda/launch.cuh"

constexpr int REGISTERS = 65536;           /* of a multiprocessor */
constexpr int BLOCK_OVERHEAD_BYTES = 1024; /* of shared memory, which the driver takes */

/* Four numbers that move as one. */
template <class Real> struct alignas(16) Four { Real at[4]; };

IK_DEVICE float widen_half(uint32_t bits, int dtype) {
    return dtype == IK_BFLOAT16 ? fragments::Bfloat16::widen(bits).x
                                : fragments::Float16::widen(bits).x;
}

/* An element of q, k, v or the like, in the state's precision. */
template <class Real> IK_DEVICE Real load_real(const void *data, int dtype, int64_t at) {
    if constexpr (sizeof(Real) == 8)
        return ((const double *)data)[at];
    else
        return ik_load_float(data, dtype, at);
}

template <class Real> IK_DEVICE void store_real(void *data, int dtype, int64_t at, Real value) {
    if constexpr (sizeof(Real) == 8)
        ((double *)data)[at] = value;
    else
        ik_store_float(data, dtype, at, value);
}

/* What normalize_qk multiplies a vector by, given the sum of its squares. */
template <class Real> IK_DEVICE Real inverse_norm(Real squares) {
    return 1 / sqrt(squares + (Real)ATTENTION_NORM_EPS);
}

/* An element of a tensor of any float dtype, as a gate is. */
template <class Real> IK_DEVICE Real load_any(const attention_rows &rows, int64_t at) {
    return rows.dtype == IK_FLOAT64 ? (Real)((const double *)rows.view.data)[at]
                                    : ik_load_float(rows.view.data, rows.dtype, at);
}

template <class Real> IK_DEVICE void store_any(const attention_rows &rows, int64_t at, Real value) {
    if (rows.dtype == IK_FLOAT64)
        ((double *)rows.view.data)[at] = value;
    else
        ik_store_float(rows.view.data, rows.dtype, at, (float)value);
}

/* Starts to bring a line of global memory into L2. */
IK_DEVICE void prefetch_line(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

/* exp(g), or NaN if g is bad. */
template <class Real> IK_DEVICE Real decay_of_log(Real log_decay) {
    return log_decay <= 0 ? exp(log_decay) : (Real)NAN;
}

/* exp2f without subnormal results, which take three more instructions. */
IK_DEVICE float fast_exp2(float power) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

inline bool is_double(const attention_problem &problem) {
    return problem.dtype == IK_FLOAT64;
}

/* Too many blocks must fail the launch, not wrap round. */
inline unsigned grid_of(int64_t blocks) {
    return (unsigned)ik_min(blocks, UINT32_MAX);
}

#endif
