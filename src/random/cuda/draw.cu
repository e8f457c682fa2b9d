/* Bits, uniforms, normals and integers on the GPU. A thread turns a Philox block into its elements.
 *
 * Floor: writing the output. Only the normals have enough arithmetic to take longer.
 */
#include "random/cuda/kernels.cuh"
#include "random/integers.h"
#include "random/reals.h"

#include <type_traits>

/* Enough Philox blocks for a thread to repay the setting up of its round keys. */
constexpr int BLOCKS_PER_THREAD = 8, TILE = THREADS * BLOCKS_PER_THREAD;

template <typename Value, int COUNT> struct alignas(sizeof(Value) * COUNT) Elements {
    Value values[COUNT];
};

struct Bits {
    using Output = Elements<uint32_t, 4>;
    static __device__ Output make(const ik_draw_plan &, ik_block bits) {
        return {{bits.w0, bits.w1, bits.w2, bits.w3}};
    }
};

template <typename real, bool NORMAL> struct Reals {
    using Output = Elements<real, sizeof(ik_block) / sizeof(real)>;
    static __device__ Output make(const ik_draw_plan &, ik_block bits) {
        Output out;
        if (NORMAL)
            ik_block_normals(bits, out.values);
        else
            ik_block_uniforms(bits, out.values);
        return out;
    }
};

template <typename Value> struct NarrowIntegers {
    using Output = Elements<Value, 2>;
    static __device__ Output make(const ik_draw_plan &plan, ik_block bits) {
        return {{(Value)(plan.least + ik_narrow_integer(bits.w0, bits.w1, (uint32_t)plan.span)),
                 (Value)(plan.least + ik_narrow_integer(bits.w2, bits.w3, (uint32_t)plan.span))}};
    }
};

struct WideIntegers {
    using Output = Elements<uint64_t, 1>;
    static __device__ Output make(const ik_draw_plan &plan, ik_block bits) {
        return {{plan.least + ik_wide_integer(bits, plan.span)}};
    }
};

template <typename Kind>
static __global__ void __launch_bounds__(THREADS) draw_kernel(ik_draw_plan plan) {
    using Output = typename Kind::Output;
    using Value = std::remove_extent_t<decltype(Output::values)>;
    constexpr int PER_BLOCK = sizeof(Output) / sizeof(Value);
    const ik_random_key key = ik_current_key(plan.key);
    Value *out = (Value *)plan.out.data;
    bool aligned =
        plan.out.column_stride == 1 && (uintptr_t)(out - plan.skipped) % sizeof(Output) == 0;

    for (int64_t tile = (int64_t)blockIdx.x * TILE; tile < plan.blocks;
         tile += (int64_t)gridDim.x * TILE) {
        int64_t origin = tile * PER_BLOCK - plan.skipped;
        uint64_t first_block = plan.first_block + tile;
        if (aligned && origin >= 0 && origin + TILE * PER_BLOCK <= plan.count) {
            Output *to = (Output *)(out + origin) + threadIdx.x;
#pragma unroll 4
            for (int i = 0; i < TILE; i += THREADS)
                to[i] = Kind::make(plan, ik_block_at(key, first_block + threadIdx.x + i));
            continue;
        }
        int blocks = (int)ik_min(TILE, plan.blocks - tile);
        for (int i = threadIdx.x; i < blocks; i += THREADS) {
            Output made = Kind::make(plan, ik_block_at(key, first_block + i));
#pragma unroll
            for (int part = 0; part < PER_BLOCK; part++) {
                int64_t element = origin + i * PER_BLOCK + part;
                if ((uint64_t)element < (uint64_t)plan.count)
                    out[element * plan.out.column_stride] = made.values[part];
            }
        }
    }
}

static auto kernel_for(const ik_draw_plan *plan) -> void (*)(ik_draw_plan) {
    int bytes = plan->out_bytes;
    switch (plan->kind) {
    case IK_DRAW_BITS:
        return draw_kernel<Bits>;
    case IK_DRAW_UNIFORM32:
        return draw_kernel<Reals<float, false>>;
    case IK_DRAW_NORMAL32:
        return draw_kernel<Reals<float, true>>;
    case IK_DRAW_UNIFORM64:
        return draw_kernel<Reals<double, false>>;
    case IK_DRAW_NORMAL64:
        return draw_kernel<Reals<double, true>>;
    case IK_DRAW_NARROW_INTEGERS:
        return bytes == 8   ? draw_kernel<NarrowIntegers<uint64_t>>
               : bytes == 4 ? draw_kernel<NarrowIntegers<uint32_t>>
               : bytes == 2 ? draw_kernel<NarrowIntegers<uint16_t>>
                            : draw_kernel<NarrowIntegers<uint8_t>>;
    default:
        return draw_kernel<WideIntegers>;
    }
}

ik_status ik_random_draw_cuda(const ik_queue *queue, const ik_draw_plan *plan) {
    return ik_cuda_launch(queue, "drawing random numbers", kernel_for(plan),
                          ik_blocks_for(plan->blocks, TILE), THREADS, 0, *plan);
}
