/* Tiles in shared memory, and the thread groups that load and store them. A tile is the state of
 * one row of a small circuit, or a part of a large state. A group's size depends only on the
 * tile's. */
#ifndef IK_QUANTUM_RUN_CUDA_TILE_CUH
#define IK_QUANTUM_RUN_CUDA_TILE_CUH

#include "quantum/run/cuda/angles.cuh"

IK_INLINE int block_bits(int tile_bits) {
    return quantum_group_bits(tile_bits) + quantum_block_row_bits(tile_bits);
}

/* Where a block's tables start in its shared memory, in bytes. The state's tiles come first. */
struct shared_layout {
    unsigned adjoint, rotations, moments, stages, program, end;

    shared_layout(const quantum_pass &pass, size_t item, bool is_backward, size_t program_bytes) {
        unsigned tiles = 2 * item * HELD << block_bits(pass.bits);
        unsigned warps = 1U << (block_bits(pass.bits) - WARP_BITS);
        adjoint = tiles;
        rotations = tiles << is_backward;
        /* The gradients reuse the rotations' memory. */
        int64_t reals = ik_max(4 * pass.most_rotations, is_backward ? pass.most_grads : 0);
        moments = rotations + ik_round_up(reals * item, 16);
        stages = moments + ik_round_up(is_backward * pass.most_rotations * warps * 3 * item, 16);
        program = stages + pass.most_stages * sizeof(quantum_stage);
        end = program + program_bytes;
    }
};

/* The 2^bits threads of one tile, whose place p is at origin + (p << spacing) in shared memory.
 * Groups smaller than half a warp are interleaved, so that they use different banks. */
struct thread_group {
    int bits, spacing;
    unsigned number, rank, origin, tile;
    block_rows rows;
    int64_t row;
    uint64_t corner; /* the index of place 0 */
    bool is_live;    /* spare groups hold zeros, and write nothing */

    /* Only single-tile states have several groups in a block. */
    __device__ thread_group(const quantum_job &job, const quantum_pass &pass, int64_t block) {
        bits = quantum_group_bits(pass.bits);
        spacing = (int)ik_max(0, 4 - bits);
        number = threadIdx.x >> bits;
        rank = threadIdx.x & ((1U << bits) - 1);
        unsigned among = number & ((1U << spacing) - 1);
        origin = (number - among) << (bits + HELD_BITS) | among;
        tile = (unsigned)(block & (int64_t)(quantum_bit(pass.tile_bits) - 1));
        corner = quantum_deposit(tile, pass.tile_mask);
        rows.bits = quantum_block_row_bits(pass.bits);
        rows.first = block >> pass.tile_bits << rows.bits;
        is_live = rows.first + number < job.rows;
        row = ik_min(rows.first + number, job.rows - 1);
    }

    __device__ void sync() const {
        if (bits > WARP_BITS)
            __syncthreads();
        else
            __syncwarp();
    }

    /* Between stages, a thread's amplitude k is the place rank + (k << bits). */
    __device__ unsigned slot(int k) const { return origin + ((rank + (k << bits)) << spacing); }

    /* Every thread gets the sum. */
    template <typename real> __device__ real sum(real value) const {
        __shared__ real shares[BLOCK / WARP];
        value = sum_in_warp(value, bits);
        if (bits <= WARP_BITS)
            return value;
        __syncthreads();
        if (rank % WARP == 0)
            shares[rank / WARP] = value;
        __syncthreads();
        return sum_in_warp(shares[rank & ((1U << (bits - WARP_BITS)) - 1)], bits - WARP_BITS);
    }
};

/* Starts to copy a value to shared memory, or zeros if it is not there. See await_copies. */
template <typename T> IN_KERNEL void start_copy(T *to, const T *from, bool is_there) {
#if __CUDA_ARCH__ >= 800
    unsigned address = (unsigned)__cvta_generic_to_shared(to), bytes = is_there ? sizeof(T) : 0;
    if (sizeof(T) == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                     "r"(bytes));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(address), "l"(from),
                     "r"(bytes));
#else
    *to = is_there ? *from : T{};
#endif
}

IN_KERNEL void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

/* The bit that changes on the way to Gray code number `step`, which is step ^ step >> 1. */
IN_KERNEL int gray_bit(int step) {
    return step & 1 ? 0 : step & 2 ? 1 : step & 4 ? 2 : 3;
}

template <typename real> struct alignas(16) neighbours { real parts[16 / sizeof(real)]; };

/* Calls visit(in the tile, in memory, index in the row) for a thread's share of a tile: single
 * amplitudes where groups are interleaved, and else 16 bytes at a time. */
template <typename real, typename Visit>
IN_KERNEL void for_each_vector(const quantum_job &job, const quantum_pass &pass,
                               const thread_group &group, amplitude<real> *tiles, void *states,
                               Visit visit) {
    amplitude<real> *state = (amplitude<real> *)states + (group.row << job.bits);
    if (group.spacing) {
#pragma unroll 4
        for (unsigned place = group.rank; place < 1U << pass.bits; place += 1U << group.bits)
            visit(tiles + group.origin + (place << group.spacing), state + place, place);
        return;
    }
    constexpr int LOW = sizeof(real) == sizeof(float);
    const uint64_t *basis = pass.basis + LOW;
    uint64_t index = group.corner;
#pragma unroll
    for (int bit = 0; bit < BLOCK_BITS; bit++)
        index ^= group.rank >> bit & 1 ? basis[bit] : 0;
    neighbours<real> *tile = (neighbours<real> *)(tiles + group.origin) + group.rank;
#pragma unroll
    for (int step = 0; step < HELD >> LOW; step++) {
        if (step > 0)
            index ^= basis[group.bits + gray_bit(step)];
        visit(tile + ((step ^ step >> 1) << group.bits), (neighbours<real> *)(state + index),
              index);
    }
}

template <typename real>
IN_KERNEL void clear_tile(const thread_group &group, amplitude<real> *tiles, int first_held = 0) {
#pragma unroll 4
    for (int k = first_held; k < HELD; k++)
        tiles[group.slot(k)] = {};
}

/* Memory from index 2^filled on stands for zeros. */
template <typename real>
IN_KERNEL void fetch_tile(const quantum_job &job, const quantum_pass &pass,
                          const thread_group &group, void *states, int filled,
                          amplitude<real> *tiles) {
    uint64_t end = group.is_live ? quantum_bit(filled) : 0;
    for_each_vector(job, pass, group, tiles, states, [&](auto *to, auto *from, uint64_t index) {
        start_copy(to, from, index < end);
    });
    if (pass.bits < HELD_BITS)
        clear_tile(group, tiles, 1 << pass.bits);
}

template <typename real>
IN_KERNEL void store_tile(const quantum_job &job, const quantum_pass &pass,
                          const thread_group &group, amplitude<real> *tiles, void *states) {
    if (group.is_live)
        for_each_vector(job, pass, group, tiles, states,
                        [](auto *from, auto *to, uint64_t) { *to = *from; });
}

#endif
