/* A team of threads owns a tile in shared memory: a whole row of a small circuit, or a part of a
 * large state. Its size depends on the tile's alone. */
#ifndef IK_QUANTUM_CUDA_TEAM_CUH
#define IK_QUANTUM_CUDA_TEAM_CUH

#include "quantum/run/cuda/turns.cuh"

IK_INLINE int block_bits(int tile_bits) {
    return quantum_team_bits(tile_bits) + quantum_block_row_bits(tile_bits);
}

/* Where a block's tables start in its shared memory, in bytes. The state's tiles come first. */
struct layout {
    unsigned adjoint, turns, moments, stages, program, end;

    layout(const quantum_pass &pass, size_t item, bool is_backward, size_t program_bytes) {
        unsigned tiles = 2 * item * HELD << block_bits(pass.bits);
        unsigned warps = 1U << (block_bits(pass.bits) - WARP_BITS);
        adjoint = tiles;
        turns = tiles << is_backward;
        /* The slopes take the place of the spent turns. */
        int64_t reals = ik_max(4 * pass.most_turns, is_backward ? pass.most_slopes : 0);
        moments = turns + ik_round_up(reals * item, 16);
        stages = moments + ik_round_up(is_backward * pass.most_turns * warps * 3 * item, 16);
        program = stages + pass.most_stages * sizeof(quantum_stage);
        end = program + program_bytes;
    }
};

/* Place p of its tile is amplitude origin + (p << spacing) of the block's. Teams smaller than half
 * a warp are interleaved, so that they use different banks. */
struct team {
    int bits, spacing;
    unsigned number, member, origin, tile;
    block_rows rows;
    int64_t row;
    uint64_t corner; /* the index of place 0 */
    bool is_live;    /* spare teams hold zeros, and write nothing */

    /* Only whole states have several teams in a block. */
    __device__ team(const quantum_job &job, const quantum_pass &pass, int64_t block) {
        bits = quantum_team_bits(pass.bits);
        spacing = (int)ik_max(0, 4 - bits);
        number = threadIdx.x >> bits;
        member = threadIdx.x & ((1U << bits) - 1);
        unsigned among = number & ((1U << spacing) - 1);
        origin = (number - among) << (bits + HELD_BITS) | among;
        tile = (unsigned)(block & (int64_t)(quantum_bit(pass.tile_bits) - 1));
        corner = quantum_deposit(tile, pass.tile_mask);
        rows.bits = quantum_block_row_bits(pass.bits);
        rows.first = block >> pass.tile_bits << rows.bits;
        is_live = rows.first + number < job.rows;
        row = ik_min(rows.first + number, job.rows - 1);
    }

    __device__ void wait() const {
        if (bits > WARP_BITS)
            __syncthreads();
        else
            __syncwarp();
    }

    /* Between stages, a member's amplitude k is the place member + (k << bits). */
    __device__ unsigned slot(int k) const { return origin + ((member + (k << bits)) << spacing); }

    /* Every member gets the sum. */
    template <typename real> __device__ real sum(real value) const {
        __shared__ real shares[BLOCK / WARP];
        value = sum_in_warp(value, bits);
        if (bits <= WARP_BITS)
            return value;
        __syncthreads();
        if (member % WARP == 0)
            shares[member / WARP] = value;
        __syncthreads();
        return sum_in_warp(shares[member & ((1U << (bits - WARP_BITS)) - 1)], bits - WARP_BITS);
    }
};

/* Starts to copy a value to shared memory, or zeros in its stead; await_copies ends that. */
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

/* The bit that changes on the way to code number `step`, which is step ^ step >> 1. */
IN_KERNEL int gray_bit(int step) {
    return step & 1 ? 0 : step & 2 ? 1 : step & 4 ? 2 : 3;
}

template <typename real> struct alignas(16) neighbours { real parts[16 / sizeof(real)]; };

/* Calls visit(in the tile, in memory, index in the row) for a member's share of a tile: single
 * amplitudes where teams are interleaved, and else 16 bytes at a time. */
template <typename real, typename Visit>
IN_KERNEL void for_each_piece(const quantum_job &job, const quantum_pass &pass, const team &us,
                              amplitude<real> *tiles, void *states, Visit visit) {
    amplitude<real> *state = (amplitude<real> *)states + (us.row << job.bits);
    if (us.spacing) {
#pragma unroll 4
        for (unsigned place = us.member; place < 1U << pass.bits; place += 1U << us.bits)
            visit(tiles + us.origin + (place << us.spacing), state + place, place);
        return;
    }
    constexpr int LOW = sizeof(real) == sizeof(float);
    const uint64_t *basis = pass.basis + LOW;
    uint64_t index = us.corner;
#pragma unroll
    for (int bit = 0; bit < BLOCK_BITS; bit++)
        index ^= us.member >> bit & 1 ? basis[bit] : 0;
    neighbours<real> *tile = (neighbours<real> *)(tiles + us.origin) + us.member;
#pragma unroll
    for (int step = 0; step < HELD >> LOW; step++) {
        if (step > 0)
            index ^= basis[us.bits + gray_bit(step)];
        visit(tile + ((step ^ step >> 1) << us.bits), (neighbours<real> *)(state + index), index);
    }
}

template <typename real>
IN_KERNEL void clear_tile(const team &us, amplitude<real> *tiles, int first_held = 0) {
#pragma unroll 4
    for (int k = first_held; k < HELD; k++)
        tiles[us.slot(k)] = {};
}

/* Memory from index 2^filled on stands for zeros. */
template <typename real>
IN_KERNEL void fetch_tile(const quantum_job &job, const quantum_pass &pass, const team &us,
                          void *states, int filled, amplitude<real> *tiles) {
    uint64_t end = us.is_live ? quantum_bit(filled) : 0;
    for_each_piece(job, pass, us, tiles, states, [&](auto *to, auto *from, uint64_t index) {
        start_copy(to, from, index < end);
    });
    if (pass.bits < HELD_BITS)
        clear_tile(us, tiles, 1 << pass.bits);
}

template <typename real>
IN_KERNEL void store_tile(const quantum_job &job, const quantum_pass &pass, const team &us,
                          amplitude<real> *tiles, void *states) {
    if (us.is_live)
        for_each_piece(job, pass, us, tiles, states,
                       [](auto *from, auto *to, uint64_t) { *to = *from; });
}

#endif
