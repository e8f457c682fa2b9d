/* A chunk's gradient of the log decays from its products. The CPU's gates.c has the formula.
 */
#ifndef IK_ATTENTION_LINEAR_CUDA_GATE_SUMS_CUH
#define IK_ATTENTION_LINEAR_CUDA_GATE_SUMS_CUH

#include "attention/linear/cuda/scan.cuh"

constexpr int GATE_THREADS = CHUNK / 16 * WARP;

/* In the shared memory of the chunk's block. */
template <class Real> struct GateSums {
    Real pairs[CHUNK][CHUNK + 1];     /* (q_i.k_j) (do_i.v_j) */
    Real forms[2][CHUNK];             /* q^T S do, and k^T D v */
    Real across[GATE_THREADS / WARP]; /* each warp's share of S.D */
    Real decays[CHUNK][2], tails[CHUNK], weights[CHUNK];
    attention_range range;
};

template <class Real>
IK_DEVICE void load_decays(GateSums<Real> &shared, const attention_problem &problem) {
    const attention_range &range = shared.range;
    const int own = threadIdx.x;
    if (own >= range.to - range.from)
        return;
    const Real *entry =
        (const Real *)problem.table + attention_table_row(&problem, &range, range.from + own);
    shared.decays[own][0] = entry[TOKEN_DECAY];
    shared.decays[own][1] = entry[TOKEN_DECAY_LOW];
    shared.weights[own] = entry[TOKEN_WEIGHT];
}

/* Combines the sums into each token's gradient. The whole block calls it, after a barrier. */
template <class Real>
IK_DEVICE void store_gate_gradients(GateSums<Real> &shared, const attention_gate_job &job) {
    const attention_problem &problem = job.problem;
    const attention_range &range = shared.range;
    const int own = threadIdx.x, tokens = (int)(range.to - range.from);
    auto decayed = [&](Real value, int token) {
        return fma(shared.decays[token][0], value, shared.decays[token][1] * value);
    };
    /* Row i becomes, at t, the sum of token i's pairs with everything before t. */
    if (own < tokens) {
        Real *row = shared.pairs[own], decay = decayed(1, own);
        for (int j = own - 1; j >= 0; j--) {
            row[j] *= decay;
            if (own == tokens - 1)
                shared.tails[j] = decay;
            decay = decayed(decay, j);
        }
        if (own == tokens - 1)
            shared.tails[own] = decay; /* of the whole chunk */
        const Real weight = shared.weights[own];
        Real sum = decay * shared.forms[0][own];
        for (int t = 0; t <= own; t++) {
            Real pair = row[t];
            row[t] = weight * sum;
            sum += pair;
        }
    }
    __syncthreads();
    if (own >= tokens)
        return;
    Real sum = 0;
    for (Real part : shared.across)
        sum += part;
    sum *= shared.tails[tokens - 1];
    for (int other = 0; other < tokens; other++)
        sum +=
            other < own ? shared.tails[other] * shared.forms[1][other] : shared.pairs[other][own];
    ik_store_double(job.per_token.view.data, job.per_token.dtype,
                    attention_row(&job.per_token, &range, range.from + own),
                    attention_nan_if_malformed(&problem, sum));
}

#endif
