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

/* An mbarrier in shared memory. A phase completes with its last arrival and expected byte. */
using Barrier = uint64_t;

/* Follow it with warpgroup::fence_async_proxy and a barrier. */
IK_DEVICE void init_barrier(Barrier &barrier, int arrivals = 1) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(shared_address(&barrier)), "r"(arrivals)
                 : "memory");
}

IK_DEVICE void arrive(Barrier &barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :
                 : "r"(shared_address(&barrier))
                 : "memory");
}

/* At the same barrier of another block of the cluster. */
IK_DEVICE void arrive(Barrier &barrier, int block) {
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
                 :
                 : "r"(shared_address(&barrier)), "r"(block)
                 : "memory");
}

/* Arrives once this thread's fragments::copy_async have landed. */
IK_DEVICE void arrive_with_copies(Barrier &barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
                 :
                 : "r"(shared_address(&barrier))
                 : "memory");
}

IK_DEVICE void sync_cluster() {
    asm volatile("fence.mbarrier_init.release.cluster;"
                 "barrier.cluster.arrive; barrier.cluster.wait;"
                 :
                 :
                 : "memory");
}

/* Counts as an arrival. */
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

/* Dense bytes, in multiples of 16. */
IK_DEVICE void fetch(void *to, const void *from, int bytes, Barrier &barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&barrier))
                 : "memory");
}

/* These fetch for both blocks of a cluster of two, to the same place and barrier in each. */
IK_DEVICE void multicast(char *panel, const Map &map, int4 corner, Barrier &barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;"
                 :
                 : "r"(shared_address(panel)), "l"(&map), "r"(corner.x), "r"(corner.y),
                   "r"(corner.z), "r"(corner.w), "r"(shared_address(&barrier)), "h"((uint16_t)3)
                 : "memory");
}

IK_DEVICE void multicast(void *to, const void *from, int bytes, Barrier &barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&barrier)),
                   "h"((uint16_t)3)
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
