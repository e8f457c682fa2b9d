/* The one way to start a kernel: on the queue's stream, with its result checked. */
#ifndef IK_RUNTIME_CUDA_LAUNCH_CUH
#define IK_RUNTIME_CUDA_LAUNCH_CUH

#include "runtime/cuda/check.h"
#include "runtime/queue.h"

#include <cuda_runtime.h>

/* Dynamic shared memory past this needs an opt-in, which CUDA keeps per device. */
constexpr size_t IK_DEFAULT_SHARED_BYTES = 48 * 1024;

/* More would need driver 530. */
constexpr size_t IK_MOST_ARGUMENT_BYTES = 4096;

template <typename... Parameters> constexpr size_t ik_argument_bytes() {
    size_t end = 0;
    ((end = (end + alignof(Parameters) - 1) / alignof(Parameters) * alignof(Parameters) +
            sizeof(Parameters)),
     ...);
    return end;
}

template <typename... Parameters, typename... Arguments>
ik_status ik_cuda_launch(const ik_queue *queue, const char *doing, void (*kernel)(Parameters...),
                         dim3 grid, dim3 block, size_t shared_bytes, Arguments... arguments) {
    static_assert(ik_argument_bytes<Parameters...>() <= IK_MOST_ARGUMENT_BYTES);
    if (grid.x == 0 || grid.y == 0 || grid.z == 0)
        return IK_OK;
    if (shared_bytes > IK_DEFAULT_SHARED_BYTES / 2) {
        /* Always the card's limit: threads that launch with different sizes must not race. */
        cudaFuncAttributes attributes;
        IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&attributes, kernel), doing));
        int limit = queue->gpu->max_shared_bytes - (int)attributes.sharedSizeBytes;
        if (attributes.maxDynamicSharedSizeBytes < limit)
            IK_TRY(ik_cuda_status(
                cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit),
                doing));
    }
    kernel<<<grid, block, shared_bytes, (cudaStream_t)queue->stream>>>(arguments...);
    return ik_cuda_status(cudaGetLastError(), doing);
}

/* Lowers the status word, which may be NULL. An integer minimum has one result in any order. */
__device__ inline void ik_cuda_report_bad_index(int64_t *word, int64_t index) {
    if (word)
        atomicMin((long long *)word, (long long)index);
}

#endif
