/* The program reaches the GPU in kernel arguments, which are copied at the launch. So the plan
 * needs no copy on each device, no call waits, and a captured graph does not refer to it.
 *
 * A launch costs the host far more than its arguments do. So a program that fits is an argument of
 * the kernel that runs it, which copies it to shared memory. A larger one is uploaded to the
 * workspace first, by launches of its own.
 */
#ifndef IK_QUANTUM_RUN_CUDA_INLINE_PROGRAM_CUH
#define IK_QUANTUM_RUN_CUDA_INLINE_PROGRAM_CUH

#include "quantum/run/cuda/common.cuh"

/* What a pass's other arguments leave of IK_MOST_ARGUMENT_BYTES. */
constexpr size_t INLINE_PROGRAM_BYTES = 3328;

struct inline_program {
    uint4 words[INLINE_PROGRAM_BYTES / sizeof(uint4)];
    int count = 0;

    /* As much of the program from byte `start` on as fits; nothing if it is NULL. */
    inline_program(const quantum_packing *packing, size_t start) : words{} {
        if (!packing)
            return;
        size_t end = ik_min(packing->bytes, start + INLINE_PROGRAM_BYTES);
        count = (int)((end - start) / sizeof(uint4));
        for (int i = 0; i < QUANTUM_PROGRAM_PARTS; i++) {
            size_t offset = packing->offsets[i], from = ik_max(start, offset);
            size_t to = ik_min(end, offset + packing->sizes[i]);
            if (from < to)
                memcpy((char *)words + (from - start),
                       (const char *)packing->parts[i] + (from - offset), to - from);
        }
    }
};

IN_KERNEL void unpack(const inline_program &from, uint4 *to) {
    const uint4 *words = from.words;
    /* Hides that these are in constant memory, where a warp's reads of different words would be
     * serialised. */
    asm("" : "+l"(words));
#pragma unroll 4
    for (int i = (int)threadIdx.x; i < from.count; i += (int)blockDim.x)
        to[i] = words[i];
}

template <typename T> IN_KERNEL T *in_shared(unsigned offset) {
    extern __shared__ __align__(16) unsigned char shared_bytes[];
    return (T *)(shared_bytes + offset);
}

/* An inlined program's pointers are offsets into shared memory. */
inline quantum_program program_in_shared(const quantum_packing *packing, uintptr_t start) {
    const void *parts[QUANTUM_PROGRAM_PARTS];
    for (int i = 0; i < QUANTUM_PROGRAM_PARTS; i++)
        parts[i] = (const void *)(start + packing->offsets[i]);
    return quantum_program_of(parts);
}

template <typename T> IN_KERNEL const T *locate(const quantum_job &job, const T *part) {
    return job.inlined ? in_shared<T>((unsigned)(uintptr_t)part) : part;
}

#define PART(job, name) locate(job, (job).program.name)

#endif
