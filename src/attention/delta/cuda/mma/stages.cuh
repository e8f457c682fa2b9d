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
    static constexpr bool FETCHERS_STORE = PARTS > 1 && PASS != RESIDUALS; /* the results */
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
    Tile results[2][WARP]; /* of even and odd steps. A fetcher stores them, to shorten the step. */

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

/* Where a warp's outputs go. A lane stores four neighbouring columns of two tokens. */
struct Results {
    uint16_t *data; /* in the next chunk */
    int64_t row_stride, column_stride;
    int columns; /* from the lane's first on */
    bool is_whole, is_float16;

    __device__ Results(const attention_rows &rows, const attention_range &range, int64_t from,
                       int first)
        : row_stride(rows.view.row_stride), column_stride(rows.view.column_stride),
          is_whole(rows.view.data && is_aligned(rows) && first + 16 <= rows.view.columns),
          is_float16(rows.dtype == IK_FLOAT16) {
        first += threadIdx.x % 2 * 8 + threadIdx.x % 4 / 2 * 4;
        columns = rows.view.data ? (int)rows.view.columns - first : 0;
        data = (uint16_t *)rows.view.data + attention_row(&rows, &range, from + line_of(0)) +
               first * column_stride;
    }

    template <class Scan> __device__ __forceinline__ Tile narrowed(const Sums &sums) const {
        Tile tile = rounded(sums);
#pragma unroll
        for (int pair = 0; !Scan::READS_INPUTS && is_float16 && pair < 4; pair++)
            tile.pairs[pair] = fragments::Float16::narrow(sums[2 * pair], sums[2 * pair + 1]);
        return tile;
    }

    template <class Scan> __device__ __forceinline__ void store(const Tile &tile, int tokens) {
        const bool is_odd = threadIdx.x % 2;
        uint2 fours[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const uint32_t early = fragments::transpose_block(tile.pairs[2 * half]);
            const uint32_t late = fragments::transpose_block(tile.pairs[2 * half + 1]);
            const uint32_t other = __shfl_xor_sync(ALL_LANES, is_odd ? early : late, 1);
            fours[half] = is_odd ? make_uint2(other, late) : make_uint2(early, other);
        }
        if (is_whole && tokens == CHUNK) {
            *(uint2 *)data = fours[0];
            *(uint2 *)(data + 8 * row_stride) = fours[1];
        } else {
#pragma unroll 1
            for (int index = 0; index < 8; index++) {
                const uint2 four = index < 4 ? fours[0] : fours[1];
                const int row = index / 4 * 8, column = index % 4;
                if (line_of(0) + row < tokens && column < columns)
                    data[row * row_stride + column * column_stride] =
                        (uint16_t)((column < 2 ? four.x : four.y) >> column % 2 * 16);
            }
        }
        data += (Scan::IS_REVERSE ? -CHUNK : CHUNK) * row_stride;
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
    const int own_column = first_column + thread / WARP * 16;
    Results results(Scan::IS_REVERSE ? job.grad_v : job.out, range, start * CHUNK, own_column);
    const Exchange &exchange = ((const Exchange *)(stages + Scan::BYTES))[thread / WARP];
    const bool stores =
        Scan::FETCHERS_STORE && thread / WARP * 16 < width && own_column < plan.value_pitch;
#pragma unroll 1
    for (int next = 0, stage = 0; next < chunks + Scan::STAGES - 1 + Scan::FETCHERS_STORE;
         next++, record += step) {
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
        if (const int done = next - Scan::STAGES; stores && done >= 0)
            results.store<Scan>(exchange.results[done % 2][threadIdx.x % WARP],
                                done == (Scan::IS_REVERSE ? 0 : chunks - 1) ? last_tokens : CHUNK);
        stage = stage + 1 == Scan::STAGES ? 0 : stage + 1;
    }
}

#endif

} // namespace delta

#endif
