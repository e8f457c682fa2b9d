/* A scan's chunks on their way into shared memory, and the warps that fetch them. */
#ifndef IK_ATTENTION_DELTA_CUDA_MMA_STAGES_CUH
#define IK_ATTENTION_DELTA_CUDA_MMA_STAGES_CUH

#include "attention/delta/cuda/mma/tiles.cuh"

namespace delta {

constexpr int FETCHERS = 4 * WARP; /* a warp for each scheduler, so that none is held up alone */

/* A stage is a record, then a panel of v or dO, then if the plan reads inputs panels of k and q. */
template <bool HAS_BETA_, bool READS_INPUTS_, Pass PASS_, int PARTS_ = 1> struct Scan {
    static constexpr bool HAS_BETA = HAS_BETA_, READS_INPUTS = READS_INPUTS_;
    static constexpr Pass PASS = PASS_;
    static constexpr int PARTS = PARTS_; /* warps that share the keys of 16 columns */
    static constexpr bool IS_REVERSE = PASS == REVERSE;
    static constexpr int TOTALS = sizeof(Header<float>);

    static constexpr __host__ __device__ int operand(Operand which) {
        return TOTALS + 2 * MMA_KEYS * 4 +
               operand_index(which, HAS_BETA) * (HAS_BETA ? 2 : 1) * PLANE_BYTES;
    }

    /* The part of the record that the pass needs. */
    static constexpr int FIRST = IS_REVERSE && HAS_BETA ? 0
                                 : PASS == RESIDUALS    ? offsetof(Header<float>, inverse)
                                                        : offsetof(Header<float>, scores);
    static constexpr int QUERY_PLANES = PASS == RESIDUALS ? 0 : IS_REVERSE && HAS_BETA ? 2 : 1;
    static constexpr int PAST = READS_INPUTS ? TOTALS : operand(QUERY) + QUERY_PLANES * PLANE_BYTES;
    static constexpr int VALUES = PAST, K = VALUES + PANEL_BYTES, Q = K + PANEL_BYTES;
    static constexpr int STAGE_BYTES = READS_INPUTS ? Q + PANEL_BYTES : K;
    static constexpr int STAGES = 4 * STAGE_BYTES <= 99 * 1024 ? 4 : 3; /* as sm_86 has room for */
    static constexpr int BYTES = STAGES * STAGE_BYTES;
};

/* Where the two warps of 16 columns pass their halves of each sum over the keys. */
struct Exchange {
    Four<float> keyed[2][2][WARP], queried[2][WARP];

    IK_DEVICE void put(Four<float> (&to)[2][WARP], const Sums &sums) {
#pragma unroll
        for (int at = 0; at < 8; at += 4)
            to[at / 4][threadIdx.x % WARP] = {sums[at], sums[at + 1], sums[at + 2], sums[at + 3]};
    }

    IK_DEVICE Sums get(const Four<float> (&from)[2][WARP]) {
        const Four<float> a = from[0][threadIdx.x % WARP], b = from[1][threadIdx.x % WARP];
        return {a.at[0], a.at[1], a.at[2], a.at[3], b.at[0], b.at[1], b.at[2], b.at[3]};
    }
};

#if IK_HAS_TENSOR_CORES

/* A share of a panel, for one of THREADS threads: eight columns of some rows. */
template <int THREADS> struct PanelSource {
    static constexpr int APART = THREADS / 16;
    const uint16_t *data;
    int64_t row_stride, column_stride;
    int top, columns; /* from the thread's first on */
    bool is_used, is_dense;

    __device__ PanelSource(const attention_rows &rows, const attention_range &range, int thread,
                           int first, int width)
        : row_stride(rows.view.row_stride), column_stride(rows.view.column_stride),
          top(thread / 16), is_dense(is_aligned(rows)) {
        const int own = threadIdx.x % 16 * 8;
        is_used = own < width;
        columns = (int)rows.view.columns - first - own;
        data = (const uint16_t *)rows.view.data + attention_row(&rows, &range, 0) +
               (columns > 0 ? (first + own) * column_stride : 0);
    }

    __device__ __forceinline__ void fetch(char *panel, int64_t from, int tokens) const {
        if (!is_used)
            return;
        char *const to = panel + top * PANEL_ROW_BYTES + threadIdx.x % 16 * 16;
        const uint16_t *source = data + (from + top) * row_stride;
        if (is_dense && tokens == CHUNK) {
#pragma unroll
            for (int row = 0; row < CHUNK; row += APART, source += APART * row_stride)
                fragments::copy_async<16>(to + row * PANEL_ROW_BYTES, source, columns > 0);
            return;
        }
#pragma unroll 1
        for (int row = 0; row < CHUNK; row += APART, source += APART * row_stride) {
            const int count = row + top < tokens ? columns : 0;
            if (is_dense)
                fragments::copy_async<16>(to + row * PANEL_ROW_BYTES, count > 0 ? source : data,
                                          count > 0);
            else
                *(uint4 *)(to + row * PANEL_ROW_BYTES) = gather_eight(source, column_stride, count);
        }
    }
};

/* Keeps all the stages but one on their way. The block meets at a barrier before each chunk, after
 * which that chunk has landed and the stage of the one before is free. */
template <class Scan>
IK_DEVICE void fetch_chunks(char *stages, const Plan &plan, const attention_range &range,
                            int first_column, int width) {
    const delta_job &job = plan.job;
    const int chunks = (int)ik_ceil_div(range.length, CHUNK);
    const int last_tokens = (int)((range.length - 1) % CHUNK) + 1;
    const int thread = threadIdx.x + FETCHERS - blockDim.x, own = 16 * thread;
    const PanelSource<FETCHERS> values(Scan::IS_REVERSE ? job.grad_out : job.v, range, thread,
                                       first_column, width);
    const PanelSource<FETCHERS> k(job.k, range, thread, 0, MMA_KEYS);
    const PanelSource<FETCHERS> q(job.q, range, thread, 0, MMA_KEYS);
    const int64_t start = Scan::IS_REVERSE ? chunks - 1 : 0;
    const int64_t step = (Scan::IS_REVERSE ? -1 : 1) * job.problem.heads * plan.record_bytes;
    const char *record =
        plan.records + task_of(job.problem, range, CHUNK, start * CHUNK) * plan.record_bytes + own;
#pragma unroll 1
    for (int next = 0, stage = 0; next < chunks + Scan::STAGES - 1; next++, record += step) {
        if (next >= Scan::STAGES - 1) {
            fragments::wait_for_copies(Scan::STAGES - 2);
            sync_block();
        }
        if (next < chunks) {
            const int chunk = Scan::IS_REVERSE ? chunks - 1 - next : next;
            const int tokens = chunk == chunks - 1 ? last_tokens : CHUNK;
            const int64_t from = (int64_t)chunk * CHUNK;
            char *const to = stages + stage * Scan::STAGE_BYTES;
#pragma unroll
            for (int at = Scan::FIRST; at < Scan::PAST; at += FETCHERS * 16)
                if (at + FETCHERS * 16 <= Scan::PAST || at + own < Scan::PAST)
                    fragments::copy_async<16>(to + at + own, record + at, true);
            values.fetch(to + Scan::VALUES, from, tokens);
            if (Scan::READS_INPUTS)
                k.fetch(to + Scan::K, from, tokens);
            if (Scan::READS_INPUTS && Scan::PASS != RESIDUALS)
                q.fetch(to + Scan::Q, from, tokens);
        }
        fragments::commit_copies();
        stage = stage + 1 == Scan::STAGES ? 0 : stage + 1;
    }
}

#endif

} // namespace delta

#endif
