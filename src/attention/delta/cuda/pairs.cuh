/* The keys' pass where the plan reads inputs, but for its products. A decay that the keys share
 * scales whole pairs of tokens, so a span is one large chunk of kernels.h, and all its sums are
 * matrix products. The decays and norms go into the matrices of pairs, dP and dL, so that q and k
 * are multiplied as they are.
 *
 * A warp has one chunk's tokens and half the keys, for each value head of a key head in turn. */
#ifndef IK_ATTENTION_DELTA_CUDA_PAIRS_CUH
#define IK_ATTENTION_DELTA_CUDA_PAIRS_CUH

#include "attention/delta/cuda/mma/tiles.cuh"
#include "attention/delta/cuda/tokens.cuh"

namespace delta {

constexpr int PAIRS_WARPS = 2 * SPAN_CHUNKS, OWN_TILES = KEY_TILES / 2;

/* Also the pairs whose later token has that input: dP, and dL. */
enum Input { OF_Q, OF_K };

/* What warps pass to each other. A sum over the keys is in two halves. */
struct SpanSums {
    float within[2][SPAN], leaving[2][SPAN], through[PAIRS_WARPS]; /* as in key_gradients.h */
    float diagonals[2][SPAN]; /* of dP, with its factors; and the gradient of beta */
    float along[2][2][SPAN];  /* the share of an input's gradient that normalize_qk removes */
};

#if IK_HAS_TENSOR_CORES

/* The gradients of beta and the decays, by one warp. */
IK_DEVICE void store_gates(const SpanTokens &tokens, const SpanSums &sums, const delta_job &job,
                           const attention_range &range) {
    const int lane = threadIdx.x % WARP, first = 2 * lane, mirrored = SPAN - 2 - first;
    auto within = [&](int token) { return sums.within[0][token] + sums.within[1][token]; };
    auto leaving = [&](int token) { return sums.leaving[0][token] + sums.leaving[1][token]; };
    float through = 0;
    for (int warp = 0; warp < PAIRS_WARPS; warp++)
        through += sums.through[warp];
    through *= decay_between({}, tokens.logs[SPAN - 1]);
    const float earlier = sum_up_to_lane(lane ? leaving(first - 2) + leaving(first - 1) : through);
    const float later = __shfl_sync(
        ALL_LANES, sum_up_to_lane(lane ? within(mirrored + 2) + within(mirrored + 3) : 0.0F),
        WARP - 1 - lane);
    const float grads[2] = {earlier + (later + within(first + 1) + within(first)),
                            (earlier + leaving(first)) + (later + within(first + 1))};
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        const int own = first + odd;
        auto store = [&](const attention_rows &rows, float grad) {
            if (rows.view.data && range.from + own < range.to)
                store_any(rows, attention_row(&rows, &range, range.from + own), grad);
        };
        const float decay = decay_between(own ? tokens.logs[own - 1] : float2{}, tokens.logs[own]);
        store(job.grad_log_decay, decay == 0 ? 0 : grads[odd]);
        store(job.grad_beta, sums.diagonals[OF_K][own]);
    }
}

/* A value head's sums over the values: dO S^T, dU S^T, R D^T and S D. */
struct HeadSums {
    Sums dq[OWN_TILES] = {}, dk[OWN_TILES] = {}, dg[OWN_TILES] = {};
    float through = 0;

    /* Takes eight elements of S and of D. */
    __device__ __forceinline__ void add_through(const char *state, const char *grad) {
        auto eight = [](const char *from) {
            const uint4 raw = *(const uint4 *)from;
            return widened({raw.x, raw.y, raw.z, raw.w});
        };
        const Sums left = eight(state), right = eight(grad);
#pragma unroll
        for (int index = 0; index < 8; index++)
            through = fma(left[index], right[index], through);
    }
};

/* `inputs.at(input, row, byte)` finds the warp's part of q and k in shared memory. */
template <class Inputs> struct PairsWarp {
    const SpanTokens &tokens;
    SpanSums &sums;
    const Inputs inputs;
    const int half, chunk;
    Sums grads[2][OWN_TILES] = {}; /* of q and k, times the norms' factors */

    __device__ __forceinline__ int token(int line) const {
        return chunk * CHUNK + line_of(2 * line);
    }

    __device__ __forceinline__ Sums read_input(Input input, int tile) const {
        const int lane = threadIdx.x % WARP;
        Tile own;
        fragments::load_blocks<false>(
            own.pairs,
            fragments::shared_address(inputs.at(input, lane % 16, 32 * tile + lane / 16 * 16)));
        return widened(own);
    }

    /* From dO R^T or dU R^T to dP or dL below the diagonal, for the writes of chunk `other`. */
    __device__ __forceinline__ Planes weigh_pairs(Input input, Sums pairs, int other,
                                                  float scale) const {
        float reads[2], diagonal[2] = {};
#pragma unroll
        for (int line = 0; line < 2; line++) {
            const int i = token(line);
            reads[line] =
                input == OF_Q ? scale * tokens.q_norm[i] : -tokens.beta[i] * tokens.k_norm[i];
        }
#pragma unroll
        for (int index = 0; index < 8; index++) {
            const int line = index / 2 % 2, i = token(line), j = other * CHUNK + place_of(index);
            const float pair = reads[line] * (tokens.beta[j] * tokens.k_norm[j]) * pairs[index];
            if (index / 4 == line && i == j)
                diagonal[line] = input == OF_Q ? pair : pairs[index];
            const float decayed = decay_between(tokens.logs[j], tokens.logs[i]) * pair;
            pairs[index] = j < i ? decayed : 0;
        }
        if (other == chunk && line_of(0) / 2 == threadIdx.x % 4)
            sums.diagonals[input][token(0)] = diagonal[0],
            sums.diagonals[input][token(1)] = diagonal[1];
        return split(pairs);
    }

    /* Stores the sums of a lane's two tokens over the warp's keys. */
    __device__ __forceinline__ void write_dots(float (&to)[2][SPAN], const float (&dots)[2]) const {
#pragma unroll
        for (int line = 0; line < 2; line++) {
            const float sum = sum_of_lanes(dots[line], 4);
            if (threadIdx.x % 4 == 0)
                to[half][token(line)] = sum;
        }
    }

    /* Scales the terms that pass through a state. Then dg is free for the pairs. */
    __device__ __forceinline__ void weigh_states(HeadSums &head, float scale) {
        float queried[2], read[2], written[2], leaving[2] = {};
#pragma unroll
        for (int line = 0; line < 2; line++) {
            const int i = token(line);
            const float entering = decay_between({}, tokens.logs[i]);
            const float key = tokens.beta[i] * tokens.k_norm[i];
            queried[line] = scale * tokens.q_norm[i] * entering, read[line] = -key * entering;
            written[line] = key * decay_between(tokens.logs[i], tokens.logs[SPAN - 1]);
        }
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            const Sums k = read_input(OF_K, tile);
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const int line = index / 2 % 2;
                const float left = head.dg[tile][index];
                head.dq[tile][index] *= queried[line], head.dk[tile][index] *= read[line];
                leaving[line] = fma(k[index], left, leaving[line]);
                grads[OF_K][tile][index] = fma(written[line], left, grads[OF_K][tile][index]);
            }
        }
        write_dots(sums.leaving, {written[0] * leaving[0], written[1] * leaving[1]});
        const float through = sum_of_lanes(head.through);
        if (threadIdx.x % WARP == 0)
            sums.through[half * SPAN_CHUNKS + chunk] = through;
    }

    /* Once dq and dk have what the warp's tokens read, and dg what later tokens read of them. */
    __device__ __forceinline__ void add_head(const HeadSums &head, bool is_last) {
        const float diagonal[2] = {sums.diagonals[OF_Q][token(0)], sums.diagonals[OF_Q][token(1)]};
        float within[2] = {};
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            const Sums q = read_input(OF_Q, tile), k = read_input(OF_K, tile);
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const int line = index / 2 % 2;
                const float queried = head.dq[tile][index], read = head.dk[tile][index];
                const float written = head.dg[tile][index];
                within[line] = fma(q[index], queried, fma(k[index], read - written, within[line]));
                grads[OF_Q][tile][index] += fma(diagonal[line], k[index], queried);
                grads[OF_K][tile][index] += fma(diagonal[line], q[index], read + written);
            }
        }
        write_dots(sums.within, within);
        if (is_last)
            find_along(OF_Q, tokens.q_norm), find_along(OF_K, tokens.k_norm);
    }

    __device__ __forceinline__ void find_along(Input input, const float (&norms)[SPAN]) const {
        float along[2] = {};
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            const Sums x = read_input(input, tile);
#pragma unroll
            for (int index = 0; index < 8; index++)
                along[index / 2 % 2] =
                    fma(x[index], grads[input][tile][index], along[index / 2 % 2]);
        }
#pragma unroll
        for (int line = 0; line < 2; line++)
            along[line] = along[line] * norms[token(line)] * norms[token(line)];
        write_dots(sums.along[input], along);
    }

    /* Goes back through normalize_qk, and writes the gradient over the input. */
    __device__ __forceinline__ void replace_input(Input input, bool is_normalized) const {
        float along[2] = {};
#pragma unroll
        for (int line = 0; is_normalized && line < 2; line++)
            along[line] = sums.along[input][0][token(line)] + sums.along[input][1][token(line)];
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            Sums x = read_input(input, tile);
#pragma unroll
            for (int index = 0; index < 8; index++)
                x[index] = fma(-along[index / 2 % 2], x[index], grads[input][tile][index]);
            __syncwarp();
#pragma unroll
            for (int index = 0; index < 8; index += 2)
                *(uint32_t *)inputs.at(input, line_of(index), 32 * tile + 2 * place_of(index)) =
                    pack(x[index], x[index + 1]);
        }
    }
};

#endif

} // namespace delta

#endif
