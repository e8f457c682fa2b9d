/* What attention's CUDA kernels share. */
#ifndef IK_ATTENTION_COMMON_CUDA_COMMON_CUH
#define IK_ATTENTION_COMMON_CUDA_COMMON_CUH

#include "attention/common/ranges.h"
#include "primitives/cuda/fragments.cuh"
#include "runtime/cuda/launch.cuh"

constexpr int REGISTERS = 65536;           /* of a multiprocessor */
constexpr int BLOCK_OVERHEAD_BYTES = 1024; /* of shared memory, which the driver takes */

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

/* Too many blocks must fail the launch, not wrap round. */
inline unsigned grid_of(int64_t blocks) {
    return (unsigned)ik_min(blocks, UINT32_MAX);
}

#endif
