/* The keys' pass by FMAs. Floor per token: 6 K V FMAs.
 *
 * A thread has one key of one chunk, and takes the values ascending. The four chunks of a key are
 * neighbouring lanes, which hand S forward and D back. */
#include "attention/delta/cuda/span.cuh"

namespace delta {
namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP;
static_assert(THREADS == SPAN_CHUNKS * 2 * CHUNK, "a thread for each row of the scores");

/* The tokens of a chunk in one column of what the scans kept, or zeros. */
template <class Real> struct KeptColumns {
    const Real *data;
    int pitch;
    bool has_beta;

    __device__ KeptColumns(const Plan &plan, const attention_range &range, int chunk)
        : data(nullptr), pitch(plan.value_pitch), has_beta(plan.job.problem.has_beta) {
        const int64_t from = range.from + chunk * CHUNK;
        if (from < range.to)
            data = (const Real *)(plan.kept +
                                  task_of(plan.job.problem, range, CHUNK, from) * plan.kept_bytes);
    }

    __device__ __forceinline__ const Real *at(Kept kind, int column) const {
        return data && (has_beta || kind != GRAD_UPDATE) ? data + (kind * pitch + column) * CHUNK
                                                         : nullptr;
    }

    __device__ __forceinline__ void load(Real (&to)[CHUNK], Kept kind, int column) const {
#pragma unroll
        for (Real &value : to)
            value = 0;
        if (const Real *from = at(kind, column))
            load_tokens(to, from);
    }
};

template <class Real>
IK_DEVICE void find_scores(Span<Real, WARPS> &span, const Plan &plan, Real scale) {
    const int chunk = threadIdx.x / WARP, j = threadIdx.x % CHUNK;
    const bool is_l = threadIdx.x % WARP >= CHUNK;
    const KeptColumns<Real> kept(plan, span.range, chunk);
    Real sums[CHUNK] = {}, grads[CHUNK];
    for (int column = 0; kept.data && column < plan.job.problem.values; column++) {
        const Real residual = kept.at(RESIDUAL, column)[j];
        kept.load(grads, is_l ? GRAD_UPDATE : GRAD_OUT, column);
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            sums[i] = fma(grads[i], residual, sums[i]);
    }
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
        span.set_score(plan.job, chunk, is_l, i, j, sums[i], scale);
}

/* The state that meets this lane's chunk, from the one at the span's edge. A chunk multiplies it by
 * `total` and adds `added`. */
template <bool IS_REVERSE, class Real> IK_DEVICE Real carry(Real state, Real total, Real added) {
    const int chunk = threadIdx.x % SPAN_CHUNKS;
#pragma unroll
    for (int index = 0; index < SPAN_CHUNKS - 1; index++) {
        const int other = IS_REVERSE ? SPAN_CHUNKS - 1 - index : index;
        const Real next = __shfl_sync(ALL_LANES, fma(total, state, added), other, SPAN_CHUNKS);
        state = (IS_REVERSE ? chunk < other : chunk > other) ? next : state;
    }
    return state;
}

template <class Real>
__global__ void __launch_bounds__(THREADS) differentiate_keys(const __grid_constant__ Plan plan) {
    __shared__ Span<Real, WARPS> span;
    const delta_job &job = plan.job;
    const attention_range range = attention_locate(&job.problem, SPAN, blockIdx.x);
    if (range.from >= range.length)
        return;
    span.start(plan, range);
    const Real scale = (Real)attention_nan_if_malformed(&job.problem, job.scale);
    find_scores(span, plan, scale);
    __syncthreads();
    const int chunk = threadIdx.x % SPAN_CHUNKS;
    const KeptColumns<Real> kept(plan, span.range, chunk);
    const Real *const states =
        (const Real *)(plan.checkpoints[0] + blockIdx.x * plan.checkpoint_bytes);
    const Real *const grads =
        (const Real *)(plan.checkpoints[1] + blockIdx.x * plan.checkpoint_bytes);
#pragma unroll 1
    for (int key = threadIdx.x / SPAN_CHUNKS; key < plan.key_pitch; key += THREADS / SPAN_CHUNKS) {
        Real write[CHUNK], read[CHUNK], query[CHUNK], dq[CHUNK] = {}, dk[CHUNK] = {},
                                                      dg[CHUNK] = {};
        Key<Real> own;
        span.load(own, job, chunk, key);
        span.operand(write, own, WRITE, chunk, scale);
        span.operand(read, own, READ, chunk, scale);
        const Real total = span.operand(query, own, QUERY, chunk, scale);
        Real through = 0;
#pragma unroll 1
        for (int column = 0; column < job.problem.values; column++) {
            Real residual[CHUNK], grad_out[CHUNK], grad_update[CHUNK], to_state = 0, to_grad = 0;
            kept.load(residual, RESIDUAL, column);
            kept.load(grad_out, GRAD_OUT, column);
            kept.load(grad_update, GRAD_UPDATE, column);
#pragma unroll
            for (int token = 0; token < CHUNK; token++) {
                to_state = fma(write[token], residual[token], to_state);
                to_grad = fma(query[token], grad_out[token],
                              fma(read[token], grad_update[token], to_grad));
            }
            const Real state = carry<false>(states[column * plan.key_pitch + key], total, to_state);
            const Real grad = carry<true>(grads[column * plan.key_pitch + key], total, to_grad);
            through = fma(state, grad, through);
#pragma unroll
            for (int token = 0; token < CHUNK; token++) {
                dq[token] = fma(state, grad_out[token], dq[token]);
                dk[token] = fma(state, grad_update[token], dk[token]);
                dg[token] = fma(grad, residual[token], dg[token]);
            }
        }
        span.template finish_key<WARP / SPAN_CHUNKS, SPAN_CHUNKS>(job, chunk, key, dq, dk, dg,
                                                                  through, scale);
    }
    span.finish(job);
}

} // namespace

ik_status keys_by_fma(const ik_queue *queue, const Plan &plan) {
    const attention_problem &problem = plan.job.problem;
    return ik_cuda_launch(queue, "differentiating the delta rule",
                          is_double(problem) ? differentiate_keys<double>
                                             : differentiate_keys<float>,
                          grid_of(attention_range_count(&problem, SPAN)), THREADS, 0, plan);
}

} // namespace delta
