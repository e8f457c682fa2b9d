/* Copies of whole panels (see warpgroup.cuh) by Hopper's tensor memory accelerator (TMA).
 *
 * A map describes a tensor of four axes, whose first is contiguous. A panel is 128 bytes of the
 * first axis by 64 places on the second. What lies outside the tensor is read as zero, and is not
 * written. One thread starts a copy.
 */
#ifndef IK_PRIMITIVES_CUDA_BULK_COPY_CUH
#define IK_PRIMITIVES_CUDA_BULK_COPY_CUH

#include "primitives/cuda/warpgroup.cuh"

#include <cuda.h>
#include <cuda_runtime.h>

namespace bulk {

using Map = CUtensorMap;

/* Strides are in elements of `size` bytes. Returns false if the accelerator cannot follow them. */
inline bool describe(Map *map, void *data, int size, const int64_t (&shape)[4],
                     const int64_t (&strides)[4]) {
    static const auto encode = [] {
        void *function = nullptr;
#if CUDART_VERSION >= 12050
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, 0);
#else
        cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, 0);
#endif
        return (decltype(&cuTensorMapEncodeTiled))function;
    }();
    bool fits = encode && data && (uintptr_t)data % 16 == 0 && strides[0] == 1;
    cuuint64_t lengths[4], steps[4];
    for (int axis = 0; axis < 4; axis++) {
        const int64_t step = axis == 0 || shape[axis] == 1 ? 16 : strides[axis] * size;
        fits = fits && shape[axis] > 0 && shape[axis] <= INT32_MAX - warpgroup::SIDE && step >= 0 &&
               step % 16 == 0 && step < INT64_C(1) << 40;
        lengths[axis] = shape[axis];
        steps[axis] = step;
    }
    const cuuint32_t panel[4] = {(cuuint32_t)(warpgroup::ROW_BYTES / size), warpgroup::SIDE, 1, 1};
    const cuuint32_t every[4] = {1, 1, 1, 1};
    return fits && shape[0] * size % 16 == 0 &&
           encode(map, size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32,
                  4, data, lengths, steps + 1, panel, every, CU_TENSOR_MAP_INTERLEAVE_NONE,
                  CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using fragments::shared_address;

/* An mbarrier in shared memory. Each phase completes once its expected bytes have arrived. */
using Barrier = uint64_t;

/* Follow it with warpgroup::fence_async_proxy and a barrier. */
IK_DEVICE void init_barrier(Barrier &barrier) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                 :
                 : "r"(shared_address(&barrier))
                 : "memory");
}

IK_DEVICE void expect_bytes(Barrier &barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(&barrier)), "r"(bytes)
                 : "memory");
}

IK_DEVICE void await(Barrier &barrier, int phase) {
    for (int ended = 0; !ended;)
        asm volatile("{ .reg .pred ended;"
                     "mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;"
                     "selp.b32 %0, 1, 0, ended; }"
                     : "=r"(ended)
                     : "r"(shared_address(&barrier)), "r"(phase & 1)
                     : "memory");
}

/* True in one lane of a warp, and always the same. */
IK_DEVICE bool is_elected() {
    int elected;
    asm volatile("{ .reg .pred elected; elect.sync _|elected, -1; selp.b32 %0, 1, 0, elected; }"
                 : "=r"(elected));
    return elected;
}

IK_DEVICE void fetch(char *panel, const Map &map, int4 corner, Barrier &barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5}], [%6];"
                 :
                 : "r"(shared_address(panel)), "l"(&map), "r"(corner.x), "r"(corner.y),
                   "r"(corner.z), "r"(corner.w), "r"(shared_address(&barrier))
                 : "memory");
}

IK_DEVICE void store(const char *panel, const Map &map, int4 corner) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group "
                 "[%1, {%2, %3, %4, %5}], [%0];"
                 "cp.async.bulk.commit_group;"
                 :
                 : "r"(shared_address(panel)), "l"(&map), "r"(corner.x), "r"(corner.y),
                   "r"(corner.z), "r"(corner.w)
                 : "memory");
}

/* Waits until this thread's stores have read their panels. */
IK_DEVICE void release_panels() {
    asm volatile("cp.async.bulk.wait_group.read 0;" : : : "memory");
}

/* Waits until they are written, too. */
IK_DEVICE void finish_stores() {
    asm volatile("cp.async.bulk.wait_group 0;" : : : "memory");
}

#endif

} // namespace bulk

#endif
