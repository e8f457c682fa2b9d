/* The scans by FMAs, for any card, dtype and size. A block holds COLUMNS of a state in shared
 * memory. Floor per token: 3 K V FMAs.
 *
 * Order: a product with the state is cut into four parts, each of every fourth key ascending, which
 * are added ascending. A sum over tokens is ascending and stops at the diagonal, so a later NaN is
 * never multiplied by a masked zero. */
#include "attention/delta/cuda/key.cuh"

namespace delta {
namespace {

constexpr int PARTS = 4;
template <class Real> constexpr int COLUMNS = 64 / sizeof(Real);

template <class Real> struct Exchange {
    Real parts[2][PARTS][CHUNK][COLUMNS<Real>];
    Real given[CHUNK][COLUMNS<Real>], solved[CHUNK][COLUMNS<Real>], grads[CHUNK][COLUMNS<Real>];
};

template <class Real>
IK_DEVICE Real dot_tokens(const Real *operand, const Real (&weights)[CHUNK], Real sum) {
    Real column[CHUNK];
    load_tokens(column, operand);
#pragma unroll
    for (int token = 0; token < CHUNK; token++)
        sum = fma(column[token], weights[token], sum);
    return sum;
}

/* A thread stands for token `row` and one column, and also for the keys row, row + 16 and so on. */
template <class Real, Pass PASS>
__global__ void __launch_bounds__(CHUNK *COLUMNS<Real>)
    scan_columns(const __grid_constant__ Plan plan) {
    constexpr int WIDTH = COLUMNS<Real>;
    constexpr bool IS_REVERSE = PASS == REVERSE;
    extern __shared__ __align__(16) char memory[];
    Exchange<Real> &shared = *(Exchange<Real> *)memory;
    const delta_job &job = plan.job;
    const attention_problem &problem = job.problem;
    const bool has_beta = problem.has_beta;
    const int own = threadIdx.x % WIDTH, row = threadIdx.x / WIDTH, keys = problem.keys;
    Real *const state = (Real *)(&shared + 1) + own; /* with rows WIDTH apart */
    const unsigned blocks = plan.value_pitch / WIDTH;
    const int column = blockIdx.x % blocks * WIDTH + own;
    const attention_range range = delta_sequence(&problem, blockIdx.x / blocks);
    const int64_t chunks = ik_ceil_div(range.length, CHUNK);
    const attention_rows &given = IS_REVERSE ? job.grad_out : job.v;
    const attention_rows &result = IS_REVERSE ? job.grad_v : job.out;
    auto element = [&](const attention_states &states, int key) {
        const attention_state at =
            attention_state_at(&problem, &states, range.sequence, range.head, false);
        return at.matrix && column < problem.values
                   ? (Real *)at.matrix + key * at.row + column * at.column
                   : nullptr;
    };
    for (int key = row; key < keys; key += CHUNK) {
        const Real *from = element(IS_REVERSE ? job.grad_final : job.initial, key);
        state[key * WIDTH] = from ? *from : 0;
    }
#pragma unroll 1
    for (int64_t done = 0; done < chunks; done++) {
        const int64_t from = (IS_REVERSE ? chunks - 1 - done : done) * CHUNK;
        const int64_t task = task_of(problem, range, CHUNK, from);
        const Header<Real> &header =
            *(const Header<Real> *)(plan.records + task * plan.record_bytes);
        const Factors<Real> &factors = header.factors;
        const Real *const totals = (const Real *)(&header + 1);
        auto operand = [&](Operand which) {
            return totals + (2 + operand_index(which, has_beta) * CHUNK) * plan.key_pitch;
        };
        auto keep = [&](Kept kind, Real value) {
            ((Real *)(plan.kept +
                      task * plan.kept_bytes))[(kind * plan.value_pitch + column) * CHUNK + row] =
                value;
        };
        const bool exists = from + row < range.length && column < problem.values;
        Real value = 0;
        if (exists)
            value = load_real<Real>(given.view.data, given.dtype,
                                    attention_row(&given, &range, from + row) +
                                        column * given.view.column_stride);
        if (PASS != OUTPUTS && (done == 0 || (from + (IS_REVERSE ? CHUNK : 0)) % SPAN == 0)) {
            Real *const to = (Real *)(plan.checkpoints[IS_REVERSE] +
                                      task_of(problem, range, SPAN, from) * plan.checkpoint_bytes);
            for (int key = row; key < plan.key_pitch; key += CHUNK)
                to[column * plan.key_pitch + key] = key < keys ? state[key * WIDTH] : 0;
        }
        if (IS_REVERSE)
            shared.grads[row][own] = value;
        __syncthreads();

        const int part = row / 4, first = row % 4 * 4;
        const Real *const left[2] = {operand(IS_REVERSE ? WRITE : READ), operand(QUERY)};
        Real sums[2][4] = {};
#pragma unroll 8
        for (int key = part; key < keys; key += PARTS) {
#pragma unroll
            for (int which = 0; which < (PASS == OUTPUTS ? 2 : 1); which++) {
                const Four<Real> four = *(const Four<Real> *)(left[which] + key * CHUNK + first);
#pragma unroll
                for (int index = 0; index < 4; index++)
                    sums[which][index] =
                        fma(four.at[index], state[key * WIDTH], sums[which][index]);
            }
        }
#pragma unroll
        for (int index = 0; index < 8; index++)
            shared.parts[index / 4][part][first + index % 4][own] = sums[index / 4][index % 4];
        __syncthreads();

        auto product = [&](int which) {
            Real sum = 0;
            for (int other = 0; other < PARTS; other++)
                sum += shared.parts[which][other][row][own];
            return sum;
        };
        auto triangle = [&](const Real *matrix, const Real(*vector)[WIDTH], Real sum) {
#pragma unroll
            for (int other = 0; other < CHUNK; other++)
                if (IS_REVERSE ? other >= row : other <= row)
                    sum = fma(matrix[IS_REVERSE ? row * CHUNK + other : other * CHUNK + row],
                              vector[other][own], sum);
            return sum;
        };
        if (IS_REVERSE) {
            keep(GRAD_OUT, value);
            value = triangle(header.scores, shared.grads, factors.write[row] * product(0));
        } else if (has_beta) {
            value = fma(-factors.read[row], product(0), value);
        }
        if (has_beta) {
            shared.given[row][own] = value;
            __syncthreads();
            value = triangle(IS_REVERSE ? header.reverse_inverse : header.inverse, shared.given, 0);
        }
        if (PASS == RESIDUALS || (IS_REVERSE && has_beta))
            keep(IS_REVERSE ? GRAD_UPDATE : RESIDUAL, value);
        shared.solved[row][own] = value *= factors.beta[row];
        __syncthreads();

        if (PASS == OUTPUTS)
            value = triangle(header.scores, shared.solved, factors.query[row] * product(1));
        if (PASS != RESIDUALS && exists && result.view.data)
            store_real(result.view.data, result.dtype,
                       attention_row(&result, &range, from + row) +
                           column * result.view.column_stride,
                       value);
        Real solved[CHUNK], grads[CHUNK];
#pragma unroll
        for (int token = 0; token < CHUNK; token++) {
            solved[token] = shared.solved[token][own] *
                            (IS_REVERSE ? -factors.read[token] : factors.write[token]);
            if (IS_REVERSE)
                grads[token] = shared.grads[token][own] * factors.query[token];
        }
#pragma unroll 4
        for (int key = row; key < keys; key += CHUNK) {
            Real sum = 0;
            if (IS_REVERSE)
                sum = dot_tokens(operand(QUERY) + key * CHUNK, grads, sum);
            if (!IS_REVERSE || has_beta)
                sum = dot_tokens(operand(IS_REVERSE ? READ : WRITE) + key * CHUNK, solved, sum);
            const Real old = state[key * WIDTH];
            state[key * WIDTH] = fma(totals[key], old, fma(totals[plan.key_pitch + key], old, sum));
        }
        if (IS_REVERSE)
            __syncthreads();
    }
    for (int key = row; PASS != RESIDUALS && key < keys; key += CHUNK)
        if (Real *to = element(IS_REVERSE ? job.grad_initial : job.final, key))
            *to = state[key * WIDTH];
}

template <class Real> ik_status launch(const ik_queue *queue, const Plan &plan, Pass pass) {
    const attention_problem &problem = plan.job.problem;
    return ik_cuda_launch(
        queue, "running the delta rule",
        pass == OUTPUTS     ? scan_columns<Real, OUTPUTS>
        : pass == RESIDUALS ? scan_columns<Real, RESIDUALS>
                            : scan_columns<Real, REVERSE>,
        grid_of(problem.sequences * problem.heads * (plan.value_pitch / COLUMNS<Real>)),
        CHUNK * COLUMNS<Real>, sizeof(Exchange<Real>) + problem.keys * COLUMNS<Real> * sizeof(Real),
        plan);
}

} // namespace

ik_status scan_by_fma(const ik_queue *queue, const Plan &plan, Pass pass) {
    if (pass == BOTH_WAYS) {
        IK_TRY(scan_by_fma(queue, plan, RESIDUALS));
        pass = REVERSE;
    }
    return is_double(plan.job.problem) ? launch<double>(queue, plan, pass)
                                       : launch<float>(queue, plan, pass);
}

} // namespace delta
