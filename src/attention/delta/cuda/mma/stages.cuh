/* A scan's chunks on their way into shared memory, and the warp that fetches them. */
#ifndef IK_ATTENTION_DELTA_CUDA_MMA_STAGES_CUH
#define IK_ATTENTION_DELTA_CUDA_MMA_STAGES_CUH

#include "attention/delta/cuda/mma/tiles.cuh"

namespace delta {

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

/* A lane's share of a panel: eight columns of every other row. */
struct PanelSource {
    const uint16_t *data;
    int64_t row_stride, column_stride;
    int columns; /* from the lane's first on */
    bool is_used, is_dense;

    __device__ PanelSource(const attention_rows &rows, const attention_range &range, int first,
                           int width)
        : row_stride(rows.view.row_stride), column_stride(rows.view.column_stride),
          is_dense(is_aligned(rows)) {
        const int own = threadIdx.x % 16 * 8;
        is_used = own < width;
        columns = (int)rows.view.columns - first - own;
        data = (const uint16_t *)rows.view.data + attention_row(&rows, &range, 0) +
               (columns > 0 ? (first + own) * column_stride : 0);
    }

    __device__ __forceinline__ void fetch(char *panel, int64_t from, int tokens) const {
        if (!is_used)
            return;
        const int odd = threadIdx.x % WARP / 16;
        char *const to = panel + odd * PANEL_ROW_BYTES + threadIdx.x % 16 * 16;
        const uint16_t *source = data + (from + odd) * row_stride;
        if (is_dense && tokens == CHUNK) {
#pragma unroll
            for (int row = 0; row < CHUNK; row += 2, source += 2 * row_stride)
                fragments::copy_async<16>(to + row * PANEL_ROW_BYTES, source, columns > 0);
            return;
        }
#pragma unroll 1
        for (int row = 0; row < CHUNK; row += 2, source += 2 * row_stride) {
            const int count = row + odd < tokens ? columns : 0;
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
    const int64_t chunks = ik_ceil_div(range.length, CHUNK);
    const PanelSource values(Scan::IS_REVERSE ? job.grad_out : job.v, range, first_column, width);
    const PanelSource k(job.k, range, 0, MMA_KEYS), q(job.q, range, 0, MMA_KEYS);
    const int own = threadIdx.x % WARP * 16;
    const char *const records =
        plan.records + task_of(job.problem, range, CHUNK, 0) * plan.record_bytes;
    static_assert(Scan::FIRST % (WARP * 16) == 0 && Scan::PAST % (WARP * 16) == 0);
#pragma unroll 1
    for (int64_t next = 0, stage = 0; next < chunks + Scan::STAGES - 1; next++) {
        if (next >= Scan::STAGES - 1) {
            fragments::wait_for_copies(Scan::STAGES - 2);
            sync_block();
        }
        if (next < chunks) {
            const int64_t chunk = Scan::IS_REVERSE ? chunks - 1 - next : next, from = chunk * CHUNK;
            const int tokens = (int)ik_min(CHUNK, range.length - from);
            const char *const record = records + chunk * job.problem.heads * plan.record_bytes;
            char *const to = stages + stage * Scan::STAGE_BYTES;
#pragma unroll
            for (int at = Scan::FIRST; at < Scan::PAST; at += WARP * 16)
                fragments::copy_async<16>(to + at + own, record + at + own, true);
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
