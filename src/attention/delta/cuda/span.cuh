/* What the keys' pass does before and after its products with the states. A block takes a span. */
#ifndef IK_ATTENTION_DELTA_CUDA_SPAN_CUH
#define IK_ATTENTION_DELTA_CUDA_SPAN_CUH

#include "attention/delta/cuda/key.cuh"

namespace delta {

template <class Real, int WARPS, bool IS_HALF = false> struct Span {
    Factors<Real> factors[SPAN_CHUNKS];
    /* dP^T above dL^T. The padding spreads the chunks over the banks. */
    alignas(16) Real scores[SPAN_CHUNKS][2 * CHUNK * CHUNK + 4];
    Real gates[WARPS][SPAN]; /* each warp's sum over its keys */
    attention_range range;

    __device__ int chunks() const { return (int)ik_ceil_div(range.to - range.from, CHUNK); }

    /* Chunks past the end get zeros that do not decay. */
    __device__ __forceinline__ void start(const Plan &plan, const attention_range &own) {
        const attention_problem &problem = plan.job.problem;
        constexpr int WORDS = offsetof(Factors<Real>, total) / sizeof(Real);
        if (threadIdx.x == 0)
            range = own;
        const char *const records =
            plan.records + task_of(problem, own, CHUNK, own.from) * plan.record_bytes;
        for (int index = threadIdx.x; index < SPAN_CHUNKS * WORDS; index += blockDim.x) {
            const int chunk = index / WORDS, word = index % WORDS;
            const Header<Real> *header =
                (const Header<Real> *)(records + chunk * problem.heads * plan.record_bytes);
            ((Real *)&factors[chunk])[word] = own.from + chunk * CHUNK < own.to
                                                  ? ((const Real *)&header->factors)[word]
                                                  : word >= WORDS - CHUNK;
        }
        for (int index = threadIdx.x; index < WARPS * SPAN; index += blockDim.x)
            gates[index / SPAN][index % SPAN] = 0;
        __syncthreads();
    }

    __device__ __forceinline__ void load(Key<Real, IS_HALF> &own, const delta_job &job, int chunk,
                                         int key) const {
        own.load(job, range, range.from + chunk * CHUNK, key, &factors[chunk]);
    }

    /* A key's column of the left operand that meets R, dU or dO in a state's update. */
    __device__ __forceinline__ Real operand(Real (&to)[CHUNK], const Key<Real, IS_HALF> &own,
                                            Operand which, int chunk, Real scale) const {
        const Real total = own.operand(to, which);
#pragma unroll
        for (int token = 0; token < CHUNK; token++) {
            const Real beta = factors[chunk].beta[token];
            to[token] *= which == QUERY ? scale : which == READ ? -beta : beta;
        }
        return total;
    }

    /* Takes dO_i . R_j, or if `is_l` dU_i . R_j. */
    __device__ __forceinline__ void set_score(const delta_job &job, int chunk, bool is_l, int i,
                                              int j, Real product, Real scale) {
        const Real *const beta = factors[chunk].beta;
        const int64_t token = range.from + chunk * CHUNK + i;
        scores[chunk][(is_l * CHUNK + j) * CHUNK + i] =
            (is_l ? -beta[i] : scale) * beta[j] * product;
        if (is_l && i == j && token < range.to && job.grad_beta.view.data)
            store_any(job.grad_beta, attention_row(&job.grad_beta, &range, token), product);
    }

    /* Stores a key's gradients, given its sums S dO, S dU, D R and S D over the values. The lanes
     * that share its chunk are LANES in number and STRIDE apart. */
    template <int LANES, int STRIDE>
    __device__ __forceinline__ void finish_key(const delta_job &job, int chunk, int key,
                                               Real (&dq)[CHUNK], Real (&dk)[CHUNK],
                                               Real (&dg)[CHUNK], Real through, Real scale) {
        Key<Real, IS_HALF> own;
        load(own, job, chunk, key);
#pragma unroll
        for (int token = 0; token < CHUNK; token++) {
            dq[token] *= scale;
            dk[token] *= -factors[chunk].beta[token];
            dg[token] *= factors[chunk].beta[token];
        }
        delta_key_gradients(own.q, own.k, own.decay, scores[chunk], through, dq, dk, dg);
        store_column(job.grad_q, own.offset(job.grad_q, range), dq, own.tokens);
        store_column(job.grad_k, own.offset(job.grad_k, range), dk, own.tokens);
        if (!job.grad_log_decay.view.data)
            return;
#pragma unroll
        for (int token = 0; token < CHUNK; token++)
            dg[token] = own.decay[token] == 0 ? 0 : dg[token];
        if (job.problem.gated_per_key)
            return store_column(job.grad_log_decay, own.offset(job.grad_log_decay, range), dg,
                                own.tokens);
        /* Each round halves the tokens that a lane holds, and doubles the keys in its sums. */
        int first = 0;
#pragma unroll
        for (int round = 1; round < LANES; round *= 2) {
            const int half = CHUNK / 2 / round;
            const bool is_upper = threadIdx.x & round * STRIDE;
            first += is_upper ? half : 0;
#pragma unroll
            for (int at = 0; at < CHUNK / 2; at++)
                if (at < half)
                    dg[at] = (is_upper ? dg[at + half] : dg[at]) +
                             __shfl_xor_sync(ALL_LANES, is_upper ? dg[at] : dg[at + half],
                                             round * STRIDE);
        }
#pragma unroll
        for (int at = 0; at < CHUNK / LANES; at++)
            gates[threadIdx.x / WARP][chunk * CHUNK + first + at] += dg[at];
    }

    /* Stores the gradient of a decay that the keys share. */
    __device__ __forceinline__ void finish(const delta_job &job) const {
        const attention_rows &rows = job.grad_log_decay;
        const int64_t token = range.from + threadIdx.x;
        __syncthreads();
        if (!rows.view.data || job.problem.gated_per_key || token >= range.to)
            return;
        Real sum = 0;
        for (int warp = 0; warp < WARPS; warp++)
            sum += gates[warp][threadIdx.x];
        store_any(rows, attention_row(&rows, &range, token), sum);
    }
};

} // namespace delta

#endif
