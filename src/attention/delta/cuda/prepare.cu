/* A record with its operands, for any dtype and gate. A warp takes a chunk, 32 keys at a time.
 *
 * First a lane has a key, and decays it through the tokens. Then a lane has two columns of P and L,
 * and every fourth key, ascending; the four parts are added last. Floor per chunk and key: 360
 * FMAs.
 */
#include "attention/delta/cuda/header.cuh"

namespace delta {
namespace {

constexpr int WARPS = 2, PITCH = CHUNK + 4;

template <class Real> union Staged {
    struct {
        alignas(16) Real q[WARP][PITCH], k[WARP][PITCH], decay[WARP][PITCH];
    } keys;
    HeaderScratch<Real> scratch;
};

/* Returns d(-1, last). */
template <bool AS_TILES, class Real>
IK_DEVICE Real write_operands(char *record, const Plan &plan, const Key<Real, AS_TILES> &own,
                              Real log_total) {
    const bool has_beta = plan.job.problem.has_beta;
    Real *const totals = (Real *)(record + sizeof(Header<Real>));
    Real total;
#pragma unroll
    for (int which = WRITE; which <= QUERY; which++) {
        if (which == READ && !has_beta)
            continue;
        Real column[CHUNK];
        char *const to = (char *)(totals + 2 * plan.key_pitch) +
                         operand_index((Operand)which, has_beta) * plan.operand_bytes;
        total = own.operand(column, (Operand)which);
        const bool has_low = has_beta && (which != QUERY || plan.job.is_backward);
        if constexpr (AS_TILES)
            store_tile_row(to + own.key / 16 * TILE_BYTES, has_low ? PLANE_BYTES : 0, own.key % 16,
                           column);
        else
            store_tokens((Real *)to + own.key * CHUNK, column);
    }
    /* A weak decay would round the same way in every chunk, so keep what rounding takes. 16 bits
     * need only that it is rounded once. */
    totals[own.key] = AS_TILES && !isnan(total) ? exp(log_total) : total;
    if (!AS_TILES)
        totals[plan.key_pitch + own.key] =
            log_total > (Real)-0.5 ? expm1(log_total) + (1 - total) : 0;
    return total;
}

/* Columns j and HALF + j of P and L, in three blocks: the fourth lies above the diagonal. */
template <class Real> struct Scores {
    static constexpr int HALF = CHUNK / 2;
    enum { EARLY, ACROSS, LATE };
    Real p[3][HALF] = {}, l[3][HALF] = {}, q_squares[2] = {}, k_squares[2] = {};

    __device__ __forceinline__ void add(const Staged<Real> &staged) {
        const int j = threadIdx.x % HALF;
#pragma unroll 1
        for (int key = threadIdx.x % WARP / HALF; key < WARP; key += WARP / HALF) {
            Real q[CHUNK], k[CHUNK], decay[CHUNK], decayed[2];
            load_tokens(q, staged.keys.q[key]);
            load_tokens(k, staged.keys.k[key]);
            load_tokens(decay, staged.keys.decay[key]);
#pragma unroll
            for (int own = 0; own < 2; own++) {
                const Real own_q = staged.keys.q[key][own * HALF + j];
                decayed[own] = staged.keys.k[key][own * HALF + j];
                q_squares[own] = fma(own_q, own_q, q_squares[own]);
                k_squares[own] = fma(decayed[own], decayed[own], k_squares[own]);
            }
#pragma unroll
            for (int index = 0; index < 3 * HALF; index++) {
                const int block = index / HALF, row = index % HALF;
                const int i = block == EARLY ? row : HALF + row;
                Real &own = decayed[block == LATE];
                if (block == ACROSS || row > j)
                    own *= decay[i];
                p[block][row] = fma(q[i], own, p[block][row]);
                l[block][row] = fma(k[i], own, l[block][row]);
            }
        }
    }

    __device__ __forceinline__ Column<Real> join() const {
        const bool is_late = threadIdx.x & HALF;
        auto sum = [&](Real early, Real late) {
            const Real two =
                (is_late ? late : early) + __shfl_xor_sync(ALL_LANES, is_late ? early : late, HALF);
            return two + __shfl_xor_sync(ALL_LANES, two, CHUNK);
        };
        Column<Real> column = {.q_squares = sum(q_squares[0], q_squares[1]),
                               .k_squares = sum(k_squares[0], k_squares[1]),
                               .entering = 1,
                               .leaving = 1,
                               .total = 1};
#pragma unroll
        for (int row = 0; row < HALF; row++) {
            column.p[row] = sum(p[EARLY][row], p[EARLY][row]);
            column.l[row] = sum(l[EARLY][row], l[EARLY][row]);
            column.p[HALF + row] = sum(p[ACROSS][row], p[LATE][row]);
            column.l[HALF + row] = sum(l[ACROSS][row], l[LATE][row]);
        }
        return column;
    }
};

template <class Real, bool AS_TILES>
__global__ void __launch_bounds__(WARPS *WARP, sizeof(Real) == 4 ? 6 : 4)
    prepare_chunks(const __grid_constant__ Plan plan, int64_t count, int64_t *bad_index) {
    __shared__ Staged<Real> all[WARPS];
    Staged<Real> &staged = all[threadIdx.x / WARP];
    const delta_job &job = plan.job;
    const int64_t task = thread_in_grid() / WARP;
    const int lane = threadIdx.x % WARP;
    if (task >= count)
        return;
    const attention_range range = attention_locate(&job.problem, CHUNK, task);
    if (range.from >= range.length)
        return;
    char *const record = plan.records + task * plan.record_bytes;
    if (AS_TILES)
        prefetch_inputs(job, range, lane), prefetch_inputs(job, range, WARP + lane);
    const Gates<Real> gates(job, range, bad_index);
    Scores<Real> scores;
#pragma unroll 1
    for (int first = 0; first < plan.key_pitch; first += WARP) {
        Key<Real, AS_TILES> own;
        const Real log_total = own.load(job, range, range.from, first + lane, nullptr);
        const Real total = write_operands<AS_TILES>(record, plan, own, log_total);
        if (isnan(total)) {
            int bad = 0;
#pragma unroll
            for (int token = CHUNK - 1; token >= 0; token--)
                bad = isnan(own.decay[token]) ? token : bad;
            ik_cuda_report_bad_index(bad_index,
                                     attention_bad_token(&job.problem, &range, range.from + bad));
        }
        if (first >= job.problem.keys)
            continue;
        __syncwarp();
        store_tokens(staged.keys.q[lane], own.q);
        store_tokens(staged.keys.k[lane], own.k);
        store_tokens(staged.keys.decay[lane], own.decay);
        __syncwarp();
        scores.add(staged);
    }
    Column<Real> column = scores.join();
    write_header<AS_TILES>((Header<Real> *)record, staged.scratch, job, column, gates);
}

} // namespace

ik_status prepare(const ik_queue *queue, const Plan &plan) {
    const int64_t count = attention_range_count(&plan.job.problem, CHUNK);
    return ik_cuda_launch(queue, "preparing the delta rule",
                          plan.on_tensor_cores          ? prepare_chunks<float, true>
                          : is_double(plan.job.problem) ? prepare_chunks<double, false>
                                                        : prepare_chunks<float, false>,
                          grid_of(ik_ceil_div(count, WARPS)), WARPS * WARP, 0, plan, count,
                          queue->bad_index);
}

} // namespace delta
