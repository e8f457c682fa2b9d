/* One warp's share of the tensor-core scan: SLICE rows by 16 TILES columns of the state.
 *
 * The warp keeps the transpose of that share in its accumulators, which are then already laid out
 * as the left operand of out^T = M^T x^T. So the state never passes through shared memory, and
 * warps need not wait for each other. The price is that each computes the step's 16 x 16 scores for
 * itself.
 */
#ifndef IK_ATTENTION_LINEAR_CUDA_MMA_WARP_CUH
#define IK_ATTENTION_LINEAR_CUDA_MMA_WARP_CUH

#include "attention/linear/cuda/mma/tiles.cuh"

#if __CUDA_ARCH__ >= 800

/* A warp's operands for one step, in shared memory. */
struct StepView {
    const char *x, *y, *z;
    const float4 *table;
    float *sums;
    int sum_pitch, tokens;
};

template <class Format, int TILES, bool HAS_TABLE> struct WarpScan {
    using Element = typename Format::Element;
    using Raw = typename Format::Raw;
    using Pair = typename Format::Pair;
    static constexpr fragments::Side LEFT = fragments::LEFT, RIGHT = fragments::RIGHT;
    static constexpr fragments::Order DOWN = fragments::DOWN, ACROSS = fragments::ACROSS;
    static constexpr int TILE_BYTES = 16 * sizeof(Element);

    float state[TILES][SLICE / 8][4];
    float extra_row[TILES][2]; /* of columns g and g + 8 */
    int first_row, first_column;
    int is_reverse, holds_ones, has_extra_row;
    unsigned diagonal; /* which of a lane's two scores to keep, in a block on the diagonal */

    IK_DEVICE int g() { return threadIdx.x % WARP / 4; }
    IK_DEVICE int t() { return threadIdx.x % 4; }

    /* The four tokens whose outputs, and whose Pairs of z, a lane holds. */
    IK_DEVICE int own_token(int index) { return 2 * t() + index % 2 + index / 2 * 8; }

    /* What the table says of one token, for this scan. */
    struct Token {
        float log_prefix, log_prefix_low, prefix;
        float entering, leaving;  /* the state's decay on its way here, and z's from here on */
        float x_extra, y_extra;   /* do's extra column is in the table, and v's is 1 */
        float x_weight, z_weight; /* of do, which is one or the other */
    };

    __device__ __forceinline__ Token token_of(const StepView &step, int token) const {
        static_assert(TOKEN_LOG_PREFIX == 0 && TOKEN_PREFIX == 2 && TOKEN_WEIGHT == 4 &&
                      TOKEN_EXTRA == 5);
        const float4 decays = step.table[token];
        const float2 scalars = *(const float2 *)&step.table[STEP + token];
        const float extra = has_extra_row ? scalars.y : 0, one = has_extra_row ? 1 : 0;
        if (is_reverse)
            return {decays.x, decays.y, decays.z, decays.w, decays.z * scalars.x,
                    one,      extra,    1,        scalars.x};
        return {decays.x, decays.y, decays.z, decays.z, decays.w, extra, one, scalars.x, 1};
    }

    template <bool STORES> IK_DEVICE void move(float &own, char *at, bool exists, float factor) {
        if (!STORES)
            own = exists ? __ldg((const float *)at) : 0;
        else if (exists)
            *(float *)at = factor * own;
    }

    template <bool STORES>
    __device__ __forceinline__ void move_state(attention_state view, const attention_scan &scan,
                                               float factor) {
        int rows = scan.rows - first_row - 2 * t(), columns = scan.columns - first_column;
        if (holds_ones) {
            view = {view.normalizer, nullptr, view.normalizer_step, 0, 0};
            columns = !STORES || first_column == 0;
        }
        char *line = view.matrix +
                     ((first_column + g()) * view.column + (first_row + 2 * t()) * view.row) * 4;
        char *extra = view.normalizer + (first_column + g()) * view.normalizer_step * 4;
#pragma unroll
        for (int half = 0; half < 2 * TILES; half++) {
            bool exists = 8 * half + g() < columns;
            int own_rows = exists && view.matrix ? rows : 0;
            char *at = line;
#pragma unroll
            for (int index = 0; index < SLICE / 4; index++) {
                float &own = state[half / 2][index / 2][half % 2 * 2 + index % 2];
                move<STORES>(own, at, index / 2 * 8 + index % 2 < own_rows, factor);
                at += (index % 2 ? 28 : 4) * view.row;
            }
            if (HAS_TABLE)
                move<STORES>(extra_row[half / 2][half % 2], extra,
                             exists && has_extra_row && view.normalizer && (!STORES || t() == 0),
                             factor);
            line += 32 * view.column;
            extra += 32 * view.normalizer_step;
        }
    }

    __device__ __forceinline__ void read_z(Raw (&raw)[4], const StepView &step, int tile) const {
        Format::template read<true, ACROSS>(raw, step.z + tile * TILE_BYTES);
#pragma unroll
        for (int block = 0; block < 4; block++)
            raw[block] = holds_ones ? Format::ones() : raw[block];
    }

    /* scores = x y^T and out^T = M^T x^T, over this warp's rows. */
    __device__ __forceinline__ void read_state(const StepView &step, float (&scores)[2][4],
                                               float (&out)[TILES][2][4]) const {
#pragma unroll
        for (int part = 0; part < SLICE / 16; part++) {
            Pair x[4], y[4];
            fragments::read_pairs<Format, LEFT, false, DOWN>(x, step.x + part * TILE_BYTES);
            fragments::read_pairs<Format, RIGHT, false, ACROSS>(y, step.y + part * TILE_BYTES);
            Format::multiply_add(scores[0], x, y[0], y[1]);
            Format::multiply_add(scores[1], x, y[2], y[3]);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                Pair held[4];
#pragma unroll
                for (int block = 0; block < 4; block++) {
                    const float *own = state[tile][2 * part + block / 2] + block % 2 * 2;
                    held[block] = Format::template of_floats<RIGHT>(own[0], own[1]);
                }
                Format::multiply_add(out[tile][0], held, x[0], x[2]);
                Format::multiply_add(out[tile][1], held, x[1], x[3]);
            }
        }
    }

    /* Adds the extra row's terms, and applies the decays and weights. */
    __device__ __forceinline__ void apply_table(const StepView &step, float (&scores)[2][4],
                                                float (&out)[TILES][2][4]) const {
        const Token rows[2] = {token_of(step, g()), token_of(step, g() + 8)};
#pragma unroll
        for (int index = 0; index < 4; index++) {
            const Token own = token_of(step, own_token(index));
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const Token &row = rows[half];
                float span = (row.log_prefix - own.log_prefix) +
                             (row.log_prefix_low - own.log_prefix_low),
                      decay;
                asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(decay) : "f"(-fabsf(span)));
                float &score = scores[index / 2][2 * half + index % 2];
                score = fmaf(row.x_extra, own.y_extra, score);
                score *= decay * (is_reverse ? own.z_weight : row.x_weight);
#pragma unroll
                for (int tile = 0; tile < TILES; tile++) {
                    float &sum = out[tile][index / 2][2 * half + index % 2];
                    sum = fmaf(extra_row[tile][half], own.x_extra, sum);
                    sum *= own.entering * own.x_weight;
                }
            }
        }
    }

    /* M = decay M + y^T z, with each token decayed to the step's far end. */
    __device__ __forceinline__ void update_state(const StepView &step) {
        const float decay = HAS_TABLE ? token_of(step, step.tokens - 1).prefix : 1;
        Token own[4] = {};
#pragma unroll
        for (int index = 0; HAS_TABLE && index < 4; index++)
            own[index] = token_of(step, own_token(index));
        Pair z[TILES][4];
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            Raw raw[4];
            read_z(raw, step, tile);
#pragma unroll
            for (int block = 0; block < 4; block++) {
                const Token *two = own + block / 2 * 2;
                float2 wide = Format::widen(raw[block]);
                z[tile][block] = HAS_TABLE ? Format::template of_floats<LEFT>(
                                                 wide.x * two[0].leaving, wide.y * two[1].leaving)
                                           : Format::template of_raw<LEFT>(raw[block]);
            }
            if (HAS_TABLE) {
                float sums[4] = {};
                Format::multiply_add(
                    sums, z[tile],
                    Format::template of_floats<RIGHT>(own[0].y_extra, own[1].y_extra),
                    Format::template of_floats<RIGHT>(own[2].y_extra, own[3].y_extra));
                extra_row[tile][0] = fmaf(decay, extra_row[tile][0], sums[0]);
                extra_row[tile][1] = fmaf(decay, extra_row[tile][1], sums[2]);
            }
        }
#pragma unroll
        for (int part = 0; part < SLICE / 16; part++) {
            Pair y[4];
            fragments::read_pairs<Format, RIGHT, true, DOWN>(y, step.y + part * TILE_BYTES);
#pragma unroll
            for (int index = 0; index < 2 * TILES; index++) {
                int tile = index / 2, half = index % 2;
                add_to(state[tile][2 * part + half], decay, z[tile], y[2 * half], y[2 * half + 1]);
            }
        }
    }

    /* The tensor core truncates its sums, which over a segment would show in float32. */
    IK_DEVICE void add_to(float (&held)[4], float decay, const Pair (&a)[4], Pair b0, Pair b1) {
        if (!HAS_TABLE && sizeof(Element) == 2)
            return Format::multiply_add(held, a, b0, b1);
        float sums[4] = {};
        Format::multiply_add(sums, a, b0, b1);
#pragma unroll
        for (int index = 0; index < 4; index++)
            held[index] =
                HAS_TABLE ? fmaf(decay, held[index], sums[index]) : held[index] + sums[index];
    }

    /* Bit j is set if token i sees token j. */
    __device__ __forceinline__ unsigned seen_by(int i) const {
        return is_reverse ? ~0U << i : ~(~1U << i);
    }

    /* A masked score is zero, and zero times NaN is not. So leave what is not finite out of the
     * product, and set to NaN the outputs of the tokens that attend to it. */
    __device__ __forceinline__ void add_step_with_non_finite(float (&out)[2][4],
                                                             const Raw (&raw)[4],
                                                             const Pair (&scores)[2][2]) const {
        Pair z[4];
        unsigned bad[2] = {};
#pragma unroll
        for (int block = 0; block < 4; block++) {
            float2 wide = Format::widen(raw[block]);
            bool first = isfinite(wide.x), second = isfinite(wide.y);
            bad[block % 2] |= (!first | !second << 1) << own_token(block / 2 * 2);
            z[block] = Format::template of_raw<LEFT>(
                Format::narrow(first ? wide.x : 0, second ? wide.y : 0));
        }
        Format::multiply_add(out[0], z, scores[0][0], scores[0][1]);
        Format::multiply_add(out[1], z, scores[1][0], scores[1][1]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            bad[half] |= __shfl_xor_sync(ALL_LANES, bad[half], 1);
            bad[half] |= __shfl_xor_sync(ALL_LANES, bad[half], 2);
#pragma unroll
            for (int index = 0; index < 4; index++) {
                if (bad[half] & seen_by(own_token(index)))
                    out[index / 2][2 * half + index % 2] = NAN;
            }
        }
    }

    __device__ __forceinline__ void run_step(const StepView &step) {
        float sums[2][4] = {}, before[TILES][2][4] = {}, out[TILES][2][4];
        read_state(step, sums, before);
        if (HAS_TABLE)
            apply_table(step, sums, before);
        update_state(step);

        Pair scores[2][2]; /* by the half of the outputs, then of the inputs */
#pragma unroll
        for (int block = 0; block < 4; block++) {
            unsigned seen = block == 0 || block == 3     ? diagonal
                            : is_reverse == (block == 1) ? 3
                                                         : 0;
            const float *own = sums[block % 2] + block / 2 * 2;
            scores[block / 2][block % 2] =
                Format::template of_floats<RIGHT>(seen & 1 ? own[0] : 0, seen & 2 ? own[1] : 0);
        }
        Raw raw[TILES][4];
        float probe = 0;
        memcpy(out, before, sizeof out);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            Pair z[4];
            read_z(raw[tile], step, tile);
#pragma unroll
            for (int block = 0; block < 4; block++)
                z[block] = Format::template of_raw<LEFT>(raw[tile][block]);
            Format::multiply_add(out[tile][0], z, scores[0][0], scores[0][1]);
            Format::multiply_add(out[tile][1], z, scores[1][0], scores[1][1]);
            probe += out[tile][0][0] + out[tile][0][2];
        }
        if (__any_sync(ALL_LANES, !isfinite(probe))) {
            memcpy(out, before, sizeof out);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                add_step_with_non_finite(out[tile], raw[tile], scores);
        }
        store_sums(step, out);
    }

    __device__ __forceinline__ void store_sums(const StepView &step,
                                               const float (&out)[TILES][2][4]) const {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            float *row = step.sums + own_token(index) * step.sum_pitch + g();
#pragma unroll
            for (int half = 0; half < 2 * TILES; half++) {
                float sum = out[half / 2][index / 2][half % 2 * 2 + index % 2];
                if (!holds_ones || (half == 0 && g() == 0))
                    row[8 * half] = sum;
            }
        }
    }
};

#endif
#endif
