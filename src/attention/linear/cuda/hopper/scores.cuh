/* What the Hopper scan needs of a chunk that does not depend on the state: its factors from the
 * table, and its scores. */
#ifndef IK_ATTENTION_LINEAR_CUDA_HOPPER_SCORES_CUH
#define IK_ATTENTION_LINEAR_CUDA_HOPPER_SCORES_CUH

#include "attention/common/cuda/hopper_tiles.cuh"
#include "attention/linear/cuda/scan.cuh"

/* What the table says of a chunk's tokens, for one scan. */
struct alignas(16) ChunkFactors {
    float log_prefix[CHUNK], log_prefix_low[CHUNK]; /* counted from the chunk's start */
    float entering[CHUNK], leaving[CHUNK]; /* of the state on its way here, and of z from here */
    float x_extra[CHUNK], y_extra[CHUNK];  /* do's extra column is in the table, and v's is 1 */
    float weight[CHUNK];                   /* of do, which is x, or in reverse z */
    float decay;                           /* over the whole chunk */
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using warpgroup::own_column;
using warpgroup::own_row;
using warpgroup::Pairs;
using warpgroup::PAIRS;
using warpgroup::Sums;

IK_DEVICE float power_of_two(double exponent) {
    const float high = (float)exponent, power = exp2f(high);
    return fmaf(power, 0.69314718F * (float)(exponent - high), power);
}

/* A token's table entry, which one of the first CHUNK threads loads a chunk ahead. Tokens
 * that pad the chunk weigh nothing. */
struct TokenEntry {
    float2 own_log_prefix, step_log_prefix; /* the second is at the end of step threadIdx.x % 4 */
    float2 weight_and_extra;

    __device__ __forceinline__ void load(const float *entries, int tokens) {
        static_assert(TOKEN_LOG_PREFIX_LOW == TOKEN_LOG_PREFIX + 1 &&
                      TOKEN_EXTRA == TOKEN_WEIGHT + 1);
        auto fields = [&](bool exists, int token, int first) {
            return exists ? __ldg((const float2 *)(entries + token * TOKEN_FIELDS + first))
                          : float2{};
        };
        const int token = threadIdx.x, step = token % 4 * STEP;
        own_log_prefix = fields(token < tokens, token, TOKEN_LOG_PREFIX);
        step_log_prefix = fields(step < tokens, min(step + STEP, tokens) - 1, TOKEN_LOG_PREFIX);
        weight_and_extra = fields(token < tokens, token, TOKEN_WEIGHT);
    }

    __device__ __forceinline__ void find_factors(ChunkFactors &factors, int tokens,
                                                 bool is_reverse) const {
        const int token = threadIdx.x;
        double total = 0, log_prefix = (double)own_log_prefix.x + own_log_prefix.y;
#pragma unroll
        for (int index = 0; index < CHUNK / STEP; index++) {
            const double step =
                __shfl_sync(ALL_LANES, (double)step_log_prefix.x + step_log_prefix.y, index);
            total += step;
            log_prefix += (index + 1) * STEP <= token ? step : 0;
        }
        log_prefix = token < tokens ? log_prefix : total;
        const float weight = weight_and_extra.x, extra = weight_and_extra.y;
        const float prefix = power_of_two(log_prefix), suffix = power_of_two(total - log_prefix);
        factors.log_prefix[token] = (float)log_prefix;
        factors.log_prefix_low[token] = (float)(log_prefix - (float)log_prefix);
        factors.entering[token] = is_reverse ? suffix : prefix * weight;
        factors.leaving[token] = is_reverse ? prefix * weight : suffix;
        factors.x_extra[token] = is_reverse ? 1 : extra;
        factors.y_extra[token] = is_reverse ? extra : 1;
        factors.weight[token] = weight;
        if (token == CHUNK - 1)
            factors.decay = prefix;
    }
};

/* Calls act(sum, half, factor) on a lane's sums, each with the factor of its column's token. */
template <class Act> IK_DEVICE void by_token(Sums &sums, const float *factors, Act act) {
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) {
        const float2 own = *(const float2 *)(factors + own_column(pair));
        act(sums[2 * pair], pair % 2, own.x);
        act(sums[2 * pair + 1], pair % 2, own.y);
    }
}

IK_DEVICE void scale_by_token(Sums &sums, const float *factors) {
    by_token(sums, factors, [](float &sum, int, float factor) { sum *= factor; });
}

/* x y^T, with a row for each token that reads and a column for each that is read. */
template <int PLANES, int SLICES, bool HAS_TABLE> struct GroupScores {
    bool is_reverse, is_gated, has_extra_row;

    __device__ __forceinline__ void weigh_scores(Sums &scores, const ChunkFactors &factors) const {
        const int rows[2] = {own_row(0), own_row(1)};
        if (has_extra_row) {
            const float extra[2] = {factors.x_extra[rows[0]], factors.x_extra[rows[1]]};
            by_token(scores, factors.y_extra, [&](float &score, int half, float factor) {
                score = fmaf(extra[half], factor, score);
            });
        }
        if (is_reverse) {
            scale_by_token(scores, factors.weight);
        } else {
#pragma unroll
            for (int index = 0; index < 2 * PAIRS; index++)
                scores[index] *= factors.weight[rows[index / 2 % 2]];
        }
        if (!is_gated)
            return;
#pragma unroll
        for (int index = 0; index < 2 * PAIRS; index++) {
            const int row = rows[index / 2 % 2], column = own_column(index / 2) + index % 2;
            float decay, span = (factors.log_prefix[row] - factors.log_prefix[column]) +
                                (factors.log_prefix_low[row] - factors.log_prefix_low[column]);
            asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(decay) : "f"(-fabsf(span)));
            scores[index] *= decay;
        }
    }

    __device__ __forceinline__ void write(char *panels, const char *x, const char *y,
                                          const ChunkFactors &factors) const {
        Sums scores;
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            const int offset = slice * PLANES * PANEL_BYTES;
            warpgroup::start_product<PLANES, warpgroup::ALONG>(scores, slice > 0, x + offset,
                                                               y + offset);
        }
        warpgroup::finish_products();
        warpgroup::fence_registers(scores);
        if (HAS_TABLE)
            weigh_scores(scores, factors);
        /* The causal mask, as one unsigned comparison on column - row. */
        const unsigned shift = own_column(0) - own_row(0) + (is_reverse ? 0 : CHUNK - 1);
#pragma unroll
        for (int index = 0; index < 2 * PAIRS; index++) {
            const int more = index / 4 * 8 + index % 2 - index / 2 % 2 * 8;
            scores[index] = shift + more < CHUNK ? scores[index] : 0;
        }
        warpgroup::write_planes<PLANES>(panels, scores);
        warpgroup::fence_async_proxy();
    }
};

#endif
#endif
