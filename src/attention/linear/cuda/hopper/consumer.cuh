/* A consumer group's share of the Hopper scan: every row of the state, by 64 of its columns.
 *
 * The group keeps the transpose of that share in its accumulators, as the left operand of out^T =
 * M^T x^T. So neither the state nor z is a right operand, and neither goes back through shared
 * memory.
 */
#ifndef IK_ATTENTION_LINEAR_CUDA_HOPPER_CONSUMER_CUH
#define IK_ATTENTION_LINEAR_CUDA_HOPPER_CONSUMER_CUH

#include "attention/linear/cuda/hopper/scores.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class Format, int PLANES, int SLICES, bool HAS_TABLE> struct Consumer {
    static constexpr int SLICE_BYTES = PLANES * PANEL_BYTES, SUMS = 2 * PAIRS;
    static constexpr warpgroup::Summed ALONG = warpgroup::ALONG, DOWN = warpgroup::DOWN;

    Sums state[SLICES];
    float extra_row[2];
    int first_column;
    bool is_reverse, holds_ones, has_extra_row;

    template <bool STORES> IK_DEVICE void move(float &own, char *at, bool exists, float factor) {
        if (!STORES)
            own = exists ? __ldg((const float *)at) : 0;
        else if (exists)
            __stwb((float *)at, factor * own);
    }

    template <bool STORES>
    __device__ __forceinline__ void move_state(attention_state view, const attention_scan &scan,
                                               float factor) {
        int rows = scan.rows - own_column(0), columns = scan.columns - first_column;
        int column = first_column + own_row(0);
        if (holds_ones) {
            view = {view.normalizer, nullptr, view.normalizer_step, 0, 0};
            columns = !STORES || first_column == 0;
        }
#pragma unroll
        for (int half = 0; half < 2; half++, column += 8) {
            const bool exists = own_row(half) < columns;
            const int own_rows = exists && view.matrix ? rows : 0;
            char *at = view.matrix + (column * view.column + own_column(0) * view.row) * 4;
#pragma unroll
            for (int index = 0; index < SLICES * PAIRS; index++) {
                float &own = state[index / PAIRS][index % PAIRS / 2 * 4 + 2 * half + index % 2];
                move<STORES>(own, at, index / 2 * 8 + index % 2 < own_rows, factor);
                at += (index % 2 ? 28 : 4) * view.row;
            }
            if (HAS_TABLE)
                move<STORES>(extra_row[half], view.normalizer + column * view.normalizer_step * 4,
                             exists && has_extra_row && view.normalizer &&
                                 (!STORES || own_column(0) == 0),
                             factor);
        }
    }

    /* Starts out^T = M^T x^T, with the extra row's term and the state's decay. */
    __device__ __forceinline__ void read_state(Sums &out, const char *x,
                                               const ChunkFactors &factors) {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            Pairs held[PLANES];
            warpgroup::split(held, state[slice]);
            warpgroup::start_product<PLANES, ALONG>(out, slice > 0, held, x + slice * SLICE_BYTES);
            if (PLANES > 1 || HAS_TABLE || SLICES > 2) { /* to free the registers */
                warpgroup::finish_products();
                warpgroup::fence_registers(out);
            }
        }
        if (HAS_TABLE && has_extra_row)
            by_token(out, factors.x_extra, [&](float &sum, int half, float factor) {
                sum = fmaf(extra_row[half], factor, sum);
            });
        if (HAS_TABLE)
            scale_by_token(out, factors.entering);
    }

    __device__ __forceinline__ void read_z(Sums &values, const char *tile) const {
        read_columns<Format>(values, tile);
#pragma unroll
        for (int index = 0; holds_ones && index < 2 * PAIRS; index++)
            values[index] = 1;
    }

    __device__ __forceinline__ void read_z(Pairs (&z)[PLANES], const char *tile) const {
        if constexpr (PLANES == 1) {
            warpgroup::read_transposed(z[0], tile);
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++)
                z[0][pair] = holds_ones ? Format::ones() : z[0][pair];
            warpgroup::fence_registers(z);
        } else {
            Sums values;
            read_z(values, tile);
            warpgroup::split(z, values);
        }
    }

    /* z with each token decayed to the chunk's far end. The extra row takes it in at once. */
    __device__ __forceinline__ void read_weighted_z(Pairs (&z)[PLANES], const char *tile,
                                                    const ChunkFactors &factors) {
        Sums values;
        read_z(values, tile);
        scale_by_token(values, factors.leaving);
        if (has_extra_row) {
            float gained[2] = {};
            by_token(values, factors.y_extra, [&](float value, int half, float factor) {
                gained[half] = fmaf(value, factor, gained[half]);
            });
            extra_row[0] = fmaf(factors.decay, extra_row[0], sum_of_lanes(gained[0], 4));
            extra_row[1] = fmaf(factors.decay, extra_row[1], sum_of_lanes(gained[1], 4));
        }
        warpgroup::split(z, values);
    }

    /* Reads z, and starts M = decay M + y^T z. */
    __device__ __forceinline__ void update_state(Pairs (&z)[PLANES], const char *y,
                                                 const char *z_tile, const ChunkFactors &factors) {
        const float decay = HAS_TABLE ? factors.decay : 1;
        if (HAS_TABLE)
            read_weighted_z(z, z_tile, factors);
        else
            read_z(z, z_tile);
#pragma unroll
        for (int slice = 0; HAS_TABLE && PLANES == 1 && slice < SLICES; slice++) {
#pragma unroll
            for (float &held : state[slice])
                held *= decay;
            warpgroup::fence_registers(state[slice]);
        }
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++, y += SLICE_BYTES) {
            if (PLANES == 1) {
                warpgroup::start_product<PLANES, DOWN>(state[slice], true, z, y);
                continue;
            }
            /* The tensor core truncates its sums, which over a segment would show in float32. */
            Sums gained;
            warpgroup::start_product<PLANES, DOWN>(gained, false, z, y);
            warpgroup::finish_products();
            warpgroup::fence_registers(gained);
#pragma unroll
            for (int index = 0; index < 2 * PAIRS; index++)
                state[slice][index] = fmaf(decay, state[slice][index], gained[index]);
        }
    }

    __device__ __forceinline__ void finish_state() {
        warpgroup::finish_products();
#pragma unroll
        for (Sums &slice : state)
            warpgroup::fence_registers(slice);
    }

    /* Reads z, and subtracts y^T z from M. */
    __device__ __forceinline__ void undo_update(Pairs (&z)[PLANES], const char *y,
                                                const char *z_tile) {
        static_assert(PLANES == 1 && !HAS_TABLE);
        Pairs negated[1];
        read_z(z, z_tile);
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            negated[0][pair] = z[0][pair] ^ 0x80008000;
        warpgroup::fence_registers(negated);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            warpgroup::start_product<PLANES, DOWN>(state[slice], true, negated,
                                                   y + slice * SLICE_BYTES);
        finish_state();
    }

    /* The L1 norm of a warp's share of M. */
    __device__ __forceinline__ float norm() const {
        float sum = 0;
#pragma unroll
        for (int at = 0; at < SLICES * SUMS; at++)
            sum += fabsf(state[at / SUMS][at % SUMS]);
        return sum_of_lanes(sum);
    }

    /* Loads a state in M's place. Returns the L1 norm of their difference, over the warp. */
    __device__ __forceinline__ float replace_state(attention_state view,
                                                   const attention_scan &scan) {
        float before[SLICES * SUMS];
        memcpy(before, state, sizeof before);
        move_state<false>(view, scan, 1);
        float sum = 0;
#pragma unroll
        for (int at = 0; at < SLICES * SUMS; at++)
            sum += fabsf(before[at] - state[at / SUMS][at % SUMS]);
        return sum_of_lanes(sum);
    }

    /* A masked score is zero, and zero times NaN is not. So take what is not finite out of z, and
     * set to NaN the outputs of the tokens that attend to it. */
    __device__ __forceinline__ void remove_non_finite(Pairs (&z)[PLANES], Sums &out) const {
        uint32_t probes[4] = {};
        warpgroup::fence_registers(z);
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(probes[pair % 4]) : "r"(z[0][pair]), "r"(0));
        if (!__any_sync(ALL_LANES, probes[0] | probes[1] | probes[2] | probes[3]))
            return;
        int first[2] = {CHUNK, CHUNK}; /* in the scan's direction */
        auto place_of = [&](int index) {
            int token = own_column(index / 2) + index % 2;
            return is_reverse ? CHUNK - 1 - token : token;
        };
#pragma unroll
        for (int index = 0; index < 2 * PAIRS; index++) {
            const uint32_t exponent = 0x7F80U << index % 2 * 16, own = 0xFFFFU << index % 2 * 16;
            if ((z[0][index / 2] & exponent) != exponent)
                continue;
            first[index / 2 % 2] = min(first[index / 2 % 2], place_of(index));
#pragma unroll
            for (Pairs &plane : z)
                plane[index / 2] &= ~own;
        }
#pragma unroll
        for (int &place : first) {
            place = min(place, __shfl_xor_sync(ALL_LANES, place, 1));
            place = min(place, __shfl_xor_sync(ALL_LANES, place, 2));
        }
#pragma unroll
        for (int index = 0; index < 2 * PAIRS; index++)
            out[index] = place_of(index) < first[index / 2 % 2] ? out[index] : NAN;
    }

    /* out^T += z^T scores^T */
    __device__ __forceinline__ void add_chunk(Sums &out, Pairs (&z)[PLANES],
                                              const char *scores) const {
        warpgroup::fence_registers(z);
        warpgroup::fence_registers(out);
        warpgroup::start_product<PLANES, ALONG>(out, true, z, scores);
        warpgroup::finish_products();
        warpgroup::fence_registers(out);
    }
};

#endif
#endif
