/* A warp's part of a scan: 16 columns of the state, held as the lines of S^T in registers.
 * Everything else that it computes is transposed too, with a line for each of those columns. */
#ifndef IK_ATTENTION_DELTA_CUDA_MMA_WARP_CUH
#define IK_ATTENTION_DELTA_CUDA_MMA_WARP_CUH

#include "attention/delta/cuda/mma/stages.cuh"

#if IK_HAS_TENSOR_CORES

namespace delta {

/* Readies x, whose places are tokens, for a product with a lower-triangular matrix that is added to
 * `out`. A masked zero must not meet a later token's NaN, so that is moved from x into `out`. */
IK_DEVICE void remove_non_finite(Sums &x, Sums &out) {
    int first[2] = {CHUNK, CHUNK};
#pragma unroll
    for (int index = 7; index >= 0; index--)
        if (!(fabsf(x[index]) < LARGEST))
            first[index / 2 % 2] = place_of(index), x[index] = 0;
#pragma unroll
    for (int index = 0; index < 4; index++)
        first[index % 2] =
            min(first[index % 2], __shfl_xor_sync(ALL_LANES, first[index % 2], 1 + index / 2));
#pragma unroll
    for (int index = 0; index < 8; index++)
        if (place_of(index) >= first[index / 2 % 2])
            out[index] = NAN;
}

template <class Scan> struct ScanWarp {
    static constexpr bool HAS_BETA = Scan::HAS_BETA, READS_INPUTS = Scan::READS_INPUTS;

    static constexpr int TILES = KEY_TILES / Scan::PARTS;

    Sums state[TILES];
    int part; /* which of the keys those are. Part 0 has the results. */
    Exchange *exchange;
    const char *stage;
    uint32_t address; /* of the stage */

    template <bool STORES>
    __device__ __forceinline__ void move(const attention_problem &problem, attention_state at,
                                         int first) {
#pragma unroll
        for (int index = 0; index < 8 * TILES; index++) {
            const int key = (part * TILES + index / 8) * 16 + place_of(index % 8),
                      column = first + line_of(index % 8);
            const bool exists = at.matrix && key < problem.keys && column < problem.values;
            float *const element = (float *)at.matrix + key * at.row + column * at.column;
            if (!STORES)
                state[index / 8][index % 8] = exists ? *element : 0;
            else if (exists)
                *element = state[index / 8][index % 8];
        }
    }

    __device__ __forceinline__ const Factors<float> &factors() const {
        return ((const Header<float> *)stage)->factors;
    }

    /* One of the header's matrices, for the scan's direction. */
    __device__ __forceinline__ Planes matrix(int offset) const {
        return read_planes<RIGHT, !Scan::IS_REVERSE, true>(address + offset, TILE_BYTES);
    }

    /* A tile of Q', K' or K", whose lines are tokens or else keys. */
    template <Operand WHICH, bool BY_TOKEN, bool SPLIT = HAS_BETA>
    __device__ __forceinline__ auto operand(int tile) const {
        tile += part * TILES;
        if constexpr (READS_INPUTS)
            return read_tile<RIGHT, !BY_TOKEN, true>(
                address + (WHICH == QUERY ? Scan::Q : Scan::K) + 32 * tile);
        else
            return read_planes<RIGHT, BY_TOKEN, SPLIT>(
                address + Scan::operand(WHICH) + tile * TILE_BYTES, PLANE_BYTES);
    }

    /* The state's products with K' or K", and with Q', each if the pass needs it. */
    __device__ __forceinline__ void read_half(Sums &keyed, Sums &queried, int first) const {
        Sums small = {};
        keyed = queried = {};
#pragma unroll
        for (int tile = first; tile < first + KEY_TILES / 2; tile++) {
            const Planes planes = split(state[tile]);
            if constexpr (HAS_BETA || Scan::IS_REVERSE) {
                const auto keys = operand < Scan::IS_REVERSE ? WRITE : READ, true > (tile);
                if constexpr (HAS_BETA && !READS_INPUTS) {
                    multiply_add(keyed, planes.high, keys.high);
                    multiply_add(small, planes.high, keys.low);
                    multiply_add(small, planes.low, keys.high);
                } else {
                    multiply_add(keyed, planes.high, keys);
                    if (HAS_BETA)
                        multiply_add(small, planes.low, keys);
                }
            }
            if (Scan::PASS == OUTPUTS)
                multiply_add(queried, planes.high, operand<QUERY, true, false>(tile));
        }
        if (HAS_BETA)
            keyed = keyed + small;
    }

    /* Each half of the keys is summed alone, so the bits are the same for one warp as for two. */
    __device__ __forceinline__ void read_state(Sums &keyed, Sums &queried) const {
        Sums other_keyed, other_queried;
        read_half(keyed, queried, 0);
        if constexpr (Scan::PARTS == 1) {
            read_half(other_keyed, other_queried, KEY_TILES / 2);
        } else {
            constexpr bool IS_KEYED = HAS_BETA || Scan::IS_REVERSE;
            if (IS_KEYED)
                Exchange::put(exchange->keyed[part], keyed);
            if (Scan::PASS == OUTPUTS && part == 1)
                Exchange::put(exchange->queried, queried);
            sync_warps(1 + threadIdx.x / (2 * WARP), 2 * WARP);
            other_keyed = IS_KEYED ? Exchange::get(exchange->keyed[1 - part]) : keyed;
            other_queried = Scan::PASS == OUTPUTS ? Exchange::get(exchange->queried) : queried;
        }
        keyed = keyed + other_keyed;
        queried = queried + other_queried;
    }

    IK_DEVICE auto narrowed(const Sums &sums) {
        if constexpr (HAS_BETA)
            return split(sums);
        else
            return rounded(sums);
    }

    /* Decays the state, and adds what `add` gives for each tile. That starts from zero, since the
     * tensor core would truncate the state in every chunk. */
    template <class Add> __device__ __forceinline__ void update_state(Add add) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            Sums added = {};
            add(added, tile);
#pragma unroll
            for (int index = 0; index < 8; index += 2) {
                const float2 total =
                    READS_INPUTS
                        ? make_float2(factors().total, factors().total)
                        : *(const float2 *)(stage + Scan::TOTALS +
                                            4 * (16 * (part * TILES + tile) + place_of(index)));
                state[tile][index] = fma(total.x, state[tile][index], added[index]);
                state[tile][index + 1] = fma(total.y, state[tile][index + 1], added[index + 1]);
            }
        }
    }

    __device__ __forceinline__ void keep(char *kept, Kept high, Kept low, const Sums &sums) const {
        if (part != Scan::PARTS - 1)
            return;
        const Planes planes = split(sums);
        write_tile(kept + high * TILE_BYTES, planes.high);
        if (HAS_BETA)
            write_tile(kept + low * TILE_BYTES, planes.low);
    }

    /* Takes V, and returns O. */
    __device__ __forceinline__ Sums forward(Sums given, char *kept) {
        Sums keyed, queried, update = {};
        read_state(keyed, queried);
        if (HAS_BETA) {
#pragma unroll
            for (int index = 0; index < 8; index++)
                given[index] = fma(-factors().read[place_of(index)], keyed[index], given[index]);
        }
        const Planes x = split(given);
        if (HAS_BETA)
            multiply_add(update, x, matrix(offsetof(Header<float>, inverse)));
        else
            update = given;
        Sums out = queried = scaled(queried, factors().query);
        if (Scan::PASS == OUTPUTS)
            multiply_add(out, x, matrix(offsetof(Header<float>, scores)));
        else
            keep(kept, RESIDUAL, RESIDUAL_LOW, update);
        if (HAS_BETA && Scan::PASS == RESIDUALS)
            update = scaled(update, factors().beta);
        if (!HAS_BETA || Scan::PASS == RESIDUALS)
            update = scaled(update, factors().write);
        const auto written = narrowed(update);
        update_state([&](Sums &added, int tile) {
            multiply_add(added, written, operand<WRITE, false>(tile));
        });
        /* This comes last, so that the state's update waits for no branch. */
        if (Scan::PASS == OUTPUTS && has_non_finite(given)) {
            remove_non_finite(given, out = queried);
            multiply_add(out, split(given), matrix(offsetof(Header<float>, scores)));
        }
        return out;
    }

    /* Takes dO, and returns dV. */
    __device__ __forceinline__ Sums reverse(const Sums &given, char *kept) {
        Sums grad, unused;
        const Tile grad_out = rounded(given);
        if (part == Scan::PARTS - 1)
            write_tile(kept + GRAD_OUT * TILE_BYTES, grad_out);
        read_state(grad, unused);
        grad = scaled(grad, factors().write);
        multiply_add(grad, grad_out, matrix(offsetof(Header<float>, scores)));
        if (HAS_BETA) {
            Sums solved = {};
            multiply_add(solved, split(grad), matrix(offsetof(Header<float>, reverse_inverse)));
            keep(kept, GRAD_UPDATE, GRAD_UPDATE_LOW, solved);
            grad = scaled(solved, factors().beta);
        }
        Sums removed = scaled(grad, factors().read);
#pragma unroll
        for (int index = 0; index < 8; index++)
            removed[index] = -removed[index];
        const auto read = narrowed(removed),
                   queried = narrowed(scaled(widened(grad_out), factors().query));
        update_state([&](Sums &added, int tile) {
            multiply_add(added, queried, operand<QUERY, false>(tile));
            if (HAS_BETA)
                multiply_add(added, read, operand<READ, false>(tile));
        });
        return grad;
    }
};

} // namespace delta

#endif
#endif
