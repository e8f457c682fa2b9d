/* One token on a GPU. The floor is to read and write the state once.
 *
 * A block takes one head, so that the state can be updated in place, and 64 of its columns at a
 * time. A thread takes patches of 8 rows and 4 columns, which are whole sectors of memory whether
 * the rows or the columns are dense. It keeps its first patch between the delta rule's two passes.
 * A sum takes a thread's rows ascending, then the threads ascending. */
#ifndef IK_ATTENTION_COMMON_CUDA_STEP_CUH
#define IK_ATTENTION_COMMON_CUDA_STEP_CUH

#include "attention/common/cuda/common.cuh"
#include "attention/common/kernels.h"

namespace {

constexpr int PATCH_ROWS = 8, PATCH_COLUMNS = 4, STEP_COLUMNS = 64;
constexpr int PATCHES_ACROSS = STEP_COLUMNS / PATCH_COLUMNS, MOST_PATCHES_DOWN = 16;

template <class Real> struct Patch {
    Real at[PATCH_ROWS][PATCH_COLUMNS];

    /* Loads or stores the patch whose corner is (key, column). What is absent reads as zero. */
    template <bool STORES>
    __device__ __forceinline__ void move(const attention_state &state,
                                         const attention_problem &problem, int key, int column) {
        const int rows = state.matrix ? problem.keys - key : 0, columns = problem.values - column;
        Real *const corner = (Real *)state.matrix + key * state.row + column * state.column;
        const bool is_whole = rows >= PATCH_ROWS && columns >= PATCH_COLUMNS &&
                              (uintptr_t)corner % sizeof(Four<Real>) == 0;
        auto move_four = [](Real *memory, Real &a, Real &b, Real &c, Real &d) {
            if constexpr (sizeof(Real) == 4) { /* as a stream, since a state passes once */
                if (STORES) {
                    __stcs((float4 *)memory, {a, b, c, d});
                } else {
                    const float4 four = __ldcs((const float4 *)memory);
                    a = four.x, b = four.y, c = four.z, d = four.w;
                }
            } else if (STORES) {
                *(Four<Real> *)memory = {a, b, c, d};
            } else {
                const Four<Real> four = *(const Four<Real> *)memory;
                a = four.at[0], b = four.at[1], c = four.at[2], d = four.at[3];
            }
        };
        if (is_whole && state.column == 1 && state.row % 4 == 0) {
#pragma unroll
            for (int r = 0; r < PATCH_ROWS; r++)
                move_four(corner + r * state.row, at[r][0], at[r][1], at[r][2], at[r][3]);
        } else if (is_whole && state.row == 1 && state.column % 4 == 0) {
#pragma unroll
            for (int index = 0; index < 2 * PATCH_COLUMNS; index++) {
                const int c = index / 2, r = index % 2 * 4;
                move_four(corner + c * state.column + r, at[r][c], at[r + 1][c], at[r + 2][c],
                          at[r + 3][c]);
            }
        } else {
            Real *row = corner;
#pragma unroll
            for (int r = 0; r < PATCH_ROWS; r++, row += state.row) {
#pragma unroll
                for (int c = 0; c < PATCH_COLUMNS; c++) {
                    const bool exists = r < rows && c < columns;
                    if (!STORES)
                        at[r][c] = exists ? row[c * state.column] : 0;
                    else if (exists)
                        row[c * state.column] = at[r][c];
                }
            }
        }
    }
};

template <class Real> struct StepShared {
    Real q[IK_ATTENTION_MAX_SIZE], k[IK_ATTENTION_MAX_SIZE], decay[IK_ATTENTION_MAX_SIZE];
    Real v[IK_ATTENTION_MAX_SIZE];
    Four<Real> read[MOST_PATCHES_DOWN][PATCHES_ACROSS], out[MOST_PATCHES_DOWN][PATCHES_ACROSS];
    Real sums[3][MOST_PATCHES_DOWN * PATCHES_ACROSS / WARP];
};

/* What multiplies the output, k and the update. */
template <class Real> struct StepFactors { Real out, key, beta; };

/* Fills q, k, decay and v, with zeros up to a whole patch, and updates the normalizer. */
template <class Real>
IK_DEVICE StepFactors<Real> load_token(StepShared<Real> &shared, const attention_step_job &job,
                                       const attention_range &range, const attention_state &from,
                                       const attention_state &to, int64_t *bad_index) {
    const attention_problem &problem = job.problem;
    auto element = [&](const attention_rows &rows, int column) {
        return load_any<Real>(rows,
                              attention_row(&rows, &range, 0) + column * rows.view.column_stride);
    };
    StepFactors<Real> factors = {(Real)job.scale, 1, 1};
    if (problem.has_beta)
        factors.beta = (Real)attention_checked_beta(element(job.beta, 0));
    bool is_bad = isnan(factors.beta);
    Real sums[3] = {}; /* q.q, k.k and q.z */
#pragma unroll 1
    for (int at = threadIdx.x; at < ik_round_up(max(problem.keys, problem.values), PATCH_ROWS);
         at += blockDim.x) {
        Real q = 0, k = 0, decay = 1;
        shared.v[at] = at < problem.values ? element(job.v, at) : 0;
        if (at < problem.keys) {
            q = element(job.q, at), k = element(job.k, at);
            if (problem.gated)
                decay = decay_of_log(element(job.log_decay, problem.gated_per_key ? at : 0));
            Real z =
                from.normalizer ? ((const Real *)from.normalizer)[at * from.normalizer_step] : 0;
            z = fma(decay, z, k);
            if (to.normalizer)
                ((Real *)to.normalizer)[at * to.normalizer_step] = z;
            sums[0] = fma(q, q, sums[0]), sums[1] = fma(k, k, sums[1]),
            sums[2] = fma(q, z, sums[2]);
        }
        shared.q[at] = q, shared.k[at] = k, shared.decay[at] = decay;
        is_bad |= isnan(decay);
    }
    if (is_bad)
        ik_cuda_report_bad_index(bad_index, attention_bad_token(&problem, &range, 0));
#pragma unroll
    for (int which = 0; which < 3; which++) {
        const Real sum = sum_of_lanes(sums[which]);
        if (threadIdx.x % WARP == 0)
            shared.sums[which][threadIdx.x / WARP] = sum;
    }
    __syncthreads();
    auto total = [&](int which) {
        Real sum = 0;
        for (unsigned warp = 0; warp < blockDim.x / WARP; warp++)
            sum += shared.sums[which][warp];
        return sum;
    };
    if (problem.normalize_qk) {
        factors.out *= inverse_norm(total(0));
        factors.key = inverse_norm(total(1));
    }
    if (problem.normalize)
        factors.out /= fma(factors.out, total(2), (Real)job.eps);
    return factors;
}

template <class Real>
__global__ void __launch_bounds__(MOST_PATCHES_DOWN *PATCHES_ACROSS, sizeof(Real) == 4 ? 4 : 1)
    take_step(const __grid_constant__ attention_step_job job, int64_t *bad_index) {
    __shared__ StepShared<Real> shared;
    const attention_problem &problem = job.problem;
    const unsigned heads = (unsigned)problem.heads;
    const attention_range range = {0, blockIdx.x % heads, blockIdx.x / heads};
    auto store_output = [&](int column, Real value) {
        store_real(job.out.view.data, job.out.dtype,
                   attention_row(&job.out, &range, 0) + column * job.out.view.column_stride, value);
    };
    const int64_t index =
        job.indices.data ? attention_index(&job.indices, range.batch) : range.batch;
    const bool has_state = !job.indices.data || (index >= 0 && index < job.states);
    const attention_state from =
        has_state ? attention_state_at(&problem, &job.initial, index, range.head, false)
                  : attention_state{};
    const attention_state to = attention_state_at(&problem, &job.final, index, range.head, false);
    const int across = threadIdx.x % PATCHES_ACROSS, down = threadIdx.x / PATCHES_ACROSS;
    const int patches_down = blockDim.x / PATCHES_ACROSS, first_key = down * PATCH_ROWS;
    const int key_step = patches_down * PATCH_ROWS;
    Patch<Real> patch;
    patch.template move<false>(from, problem, first_key, across * PATCH_COLUMNS);
    if (job.indices.data) { /* while the state is on its way */
        const bool is_bad =
            __syncthreads_or(attention_index_is_bad(&job, range.batch, threadIdx.x, blockDim.x));
        if (is_bad && threadIdx.x == 0)
            ik_cuda_report_bad_index(bad_index, range.batch);
        if (is_bad || index == ATTENTION_PADDING) {
            for (int column = threadIdx.x; column < problem.values; column += blockDim.x)
                store_output(column, is_bad ? NAN : 0);
            return;
        }
    }
    const StepFactors<Real> factors = load_token(shared, job, range, from, to, bad_index);
#pragma unroll 1
    for (int first = 0; first < problem.values; first += STEP_COLUMNS) {
        const int column = first + across * PATCH_COLUMNS;
        Four<Real> read = {}, update, out = {};
        if (problem.has_beta) {
#pragma unroll 1
            for (int key = first_key; key < problem.keys; key += key_step) {
                if (key != first_key)
                    patch.template move<false>(from, problem, key, column);
#pragma unroll
                for (int r = 0; r < PATCH_ROWS; r++) {
                    const Real weight = shared.k[key + r] * shared.decay[key + r];
#pragma unroll
                    for (int c = 0; c < PATCH_COLUMNS; c++)
                        read.at[c] = fma(weight, patch.at[r][c], read.at[c]);
                }
            }
            shared.read[down][across] = read;
            __syncthreads();
            read = {};
            for (int other = 0; other < patches_down; other++) {
                const Four<Real> part = shared.read[other][across];
#pragma unroll
                for (int c = 0; c < PATCH_COLUMNS; c++)
                    read.at[c] += part.at[c];
            }
        }
#pragma unroll
        for (int c = 0; c < PATCH_COLUMNS; c++) {
            const Real v = column + c < problem.values ? shared.v[column + c] : 0;
            update.at[c] = factors.beta * factors.key * fma(-factors.key, read.at[c], v);
        }
#pragma unroll 1
        for (int key = first_key; key < problem.keys; key += key_step) {
            if (key != first_key || (problem.has_beta && first_key + key_step < problem.keys))
                patch.template move<false>(from, problem, key, column);
#pragma unroll
            for (int r = 0; r < PATCH_ROWS; r++) {
                if (key + r >= problem.keys) /* whose zero k would make NaN of an infinite v */
                    break;
                const Real q = shared.q[key + r], k = shared.k[key + r];
                const Real decay = shared.decay[key + r];
#pragma unroll
                for (int c = 0; c < PATCH_COLUMNS; c++) {
                    patch.at[r][c] = fma(k, update.at[c], decay * patch.at[r][c]);
                    out.at[c] = fma(q, patch.at[r][c], out.at[c]);
                }
            }
            patch.template move<true>(to, problem, key, column);
        }
        if (first + STEP_COLUMNS < problem.values)
            patch.template move<false>(from, problem, first_key, column + STEP_COLUMNS);
        shared.out[down][across] = out;
        __syncthreads();
        for (int own = threadIdx.x; own < min(STEP_COLUMNS, problem.values - first);
             own += blockDim.x) {
            Real sum = 0;
            for (int other = 0; other < patches_down; other++)
                sum += shared.out[other][own / PATCH_COLUMNS].at[own % PATCH_COLUMNS];
            store_output(first + own, factors.out * sum);
        }
        if (!problem.has_beta)
            __syncthreads();
    }
}

ik_status launch_step(const ik_queue *queue, const attention_step_job *job) {
    const attention_problem &problem = job->problem;
    const int64_t down = ik_min(ik_ceil_div(problem.keys, PATCH_ROWS), MOST_PATCHES_DOWN);
    return ik_cuda_launch(queue, "running a step of attention",
                          is_double(problem) ? take_step<double> : take_step<float>,
                          (unsigned)(problem.batch * problem.heads),
                          (unsigned)ik_round_up(down * PATCHES_ACROSS, WARP), 0, *job,
                          queue->bad_index);
}

} // namespace

#endif
