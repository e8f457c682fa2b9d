/* A warp's part of a scan: 16 columns of the state, held as the lines of S^T in registers.
 * Everything else that it computes is transposed too, with a line for each of those columns. */
#ifndef IK_ATTENTION_DELTA_CUDA_MMA_WARP_CUH
#define IK_ATTENTION_DELTA_CUDA_MMA_WARP_CUH

#include "attention/delta/cuda/mma/stages.cuh"

#if IK_HAS_TENSOR_CORES

namespace delta {

/* sums += the product of a lower-triangular matrix with x, whose places are tokens. A masked zero
 * must not meet a later token's NaN, so that is taken out of x and put into the sums by hand. */
IK_DEVICE void add_causal(Sums &sums, Sums x, const Planes &matrix) {
    constexpr float LIMIT = 3e38F; /* below which nothing rounds to infinity */
    const float size = ((fabsf(x[0]) + fabsf(x[1])) + (fabsf(x[2]) + fabsf(x[3]))) +
                       ((fabsf(x[4]) + fabsf(x[5])) + (fabsf(x[6]) + fabsf(x[7])));
    if (__any_sync(ALL_LANES, !(size < LIMIT))) {
        int first[2] = {CHUNK, CHUNK};
#pragma unroll
        for (int index = 7; index >= 0; index--)
            if (!(fabsf(x[index]) < LIMIT))
                first[index / 2 % 2] = place_of(index), x[index] = 0;
#pragma unroll
        for (int index = 0; index < 4; index++)
            first[index % 2] =
                min(first[index % 2], __shfl_xor_sync(ALL_LANES, first[index % 2], 1 + index / 2));
#pragma unroll
        for (int index = 0; index < 8; index++)
            sums[index] = place_of(index) >= first[index / 2 % 2] ? NAN : sums[index];
    }
    multiply_add(sums, split(x), matrix);
}

/* Where a warp's outputs go. A lane stores four neighbouring columns of two tokens. */
struct Results {
    uint16_t *data;
    int64_t row_stride, column_stride;
    int columns; /* from the lane's first on */
    bool is_dense, is_float16;

    __device__ Results(const attention_rows &rows, const attention_range &range, int first)
        : row_stride(rows.view.row_stride), column_stride(rows.view.column_stride),
          is_dense(is_aligned(rows)), is_float16(rows.dtype == IK_FLOAT16) {
        first += threadIdx.x % 2 * 8 + threadIdx.x % 4 / 2 * 4;
        columns = rows.view.data ? (int)rows.view.columns - first : 0;
        data = (uint16_t *)rows.view.data + attention_row(&rows, &range, line_of(0)) +
               first * column_stride;
    }

    __device__ __forceinline__ void store(const Sums &sums, int64_t from, int tokens) const {
        uint32_t pairs[4];
#pragma unroll
        for (int pair = 0; pair < 4; pair++)
            pairs[pair] = fragments::transpose_block(
                is_float16 ? fragments::Float16::narrow(sums[2 * pair], sums[2 * pair + 1])
                           : pack(sums[2 * pair], sums[2 * pair + 1]));
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const bool is_odd = threadIdx.x % 2;
            const uint32_t early = pairs[2 * half], late = pairs[2 * half + 1];
            const uint32_t other = __shfl_xor_sync(ALL_LANES, is_odd ? early : late, 1);
            const uint2 four = is_odd ? make_uint2(other, late) : make_uint2(early, other);
            uint16_t *const to = data + (from + 8 * half) * row_stride;
            const int count = line_of(2 * half) < tokens ? columns : 0;
            if (is_dense && count > 0)
                *(uint2 *)to = four;
#pragma unroll 1
            for (int index = 0; !is_dense && index < min(count, 4); index++)
                to[index * column_stride] =
                    (uint16_t)((index < 2 ? four.x : four.y) >> index % 2 * 16);
        }
    }
};

template <class Scan> struct ScanWarp {
    static constexpr bool HAS_BETA = Scan::HAS_BETA, READS_INPUTS = Scan::READS_INPUTS;

    Sums state[KEY_TILES];
    const char *stage;
    uint32_t address; /* of the stage */

    template <bool STORES>
    __device__ __forceinline__ void move(const attention_problem &problem, attention_state at,
                                         int first) {
#pragma unroll
        for (int index = 0; index < 8 * KEY_TILES; index++) {
            const int key = index / 8 * 16 + place_of(index % 8),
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
        return read_planes<!Scan::IS_REVERSE, true>(address + offset, TILE_BYTES);
    }

    /* A tile of Q', K' or K", whose lines are tokens or else keys. */
    template <Operand WHICH, bool BY_TOKEN, bool SPLIT = HAS_BETA>
    __device__ __forceinline__ auto operand(int tile) const {
        if constexpr (READS_INPUTS)
            return read_tile<!BY_TOKEN, true>(address + (WHICH == QUERY ? Scan::Q : Scan::K) +
                                              32 * tile);
        else
            return read_planes<BY_TOKEN, SPLIT>(address + Scan::operand(WHICH) + tile * TILE_BYTES,
                                                PLANE_BYTES);
    }

    /* The state's products with K' or K", and with Q', each if the pass needs it. */
    __device__ __forceinline__ void read_state(Sums &keyed, Sums &queried) const {
        Sums small = {};
#pragma unroll
        for (int tile = 0; tile < KEY_TILES; tile++) {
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
#pragma unroll
        for (int index = 0; HAS_BETA && index < 8; index++)
            keyed[index] += small[index];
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
        for (int tile = 0; tile < KEY_TILES; tile++) {
            Sums added = {};
            add(added, tile);
#pragma unroll
            for (int index = 0; index < 8; index += 2) {
                const float2 total = READS_INPUTS
                                         ? make_float2(factors().total, factors().total)
                                         : *(const float2 *)(stage + Scan::TOTALS +
                                                             4 * (16 * tile + place_of(index)));
                state[tile][index] = fma(total.x, state[tile][index], added[index]);
                state[tile][index + 1] = fma(total.y, state[tile][index + 1], added[index + 1]);
            }
        }
    }

    IK_DEVICE void keep(char *kept, Kept high, Kept low, const Sums &sums) {
        const Planes planes = split(sums);
        write_tile(kept + high * TILE_BYTES, planes.high);
        if (HAS_BETA)
            write_tile(kept + low * TILE_BYTES, planes.low);
    }

    /* Takes V, and returns O. */
    __device__ __forceinline__ Sums forward(Sums given, char *kept) {
        Sums keyed = {}, out = {};
        read_state(keyed, out);
        if (HAS_BETA) {
            Sums solved = {};
            keyed = scaled(keyed, factors().read);
#pragma unroll
            for (int index = 0; index < 8; index++)
                given[index] -= keyed[index];
            add_causal(solved, given, matrix(offsetof(Header<float>, inverse)));
            given = solved;
        }
        if (Scan::PASS == RESIDUALS)
            keep(kept, RESIDUAL, RESIDUAL_LOW, given);
        const Sums update = HAS_BETA ? scaled(given, factors().beta) : given;
        if (Scan::PASS == OUTPUTS) {
            out = scaled(out, factors().query);
            add_causal(out, update, matrix(offsetof(Header<float>, scores)));
        }
        const auto written = narrowed(scaled(update, factors().write));
        update_state([&](Sums &added, int tile) {
            multiply_add(added, written, operand<WRITE, false>(tile));
        });
        return out;
    }

    /* Takes dO, and returns dV. */
    __device__ __forceinline__ Sums reverse(const Sums &given, char *kept) {
        Sums grad = {}, unused;
        const Tile grad_out = rounded(given);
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
