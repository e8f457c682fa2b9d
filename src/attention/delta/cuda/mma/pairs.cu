/* The keys' pass of pairs.cuh, from sm_80 on.
 *
 * A block takes a span of a key head, and its value heads ascending. It takes the values 16 at a
 * time, ascending, then the span's chunks ascending.
 *
 * Floor per token and value head at size 128: read 2,304 bytes. */
#include "attention/delta/cuda/mma/stages.cuh"
#include "attention/delta/cuda/pairs.cuh"

namespace delta {
namespace {

constexpr int WARPS = PAIRS_WARPS, THREADS = WARPS * WARP, MOST_STAGES = 4;

struct alignas(128) Stage {
    char checkpoints[2][PLANE_BYTES], kept[SPAN_CHUNKS][KINDS_KEPT][TILE_BYTES];
    Factors<float> factors[SPAN_CHUNKS]; /* with a head's first values only */
};

/* The stages follow it. */
struct alignas(128) Shared {
    char inputs[2][SPAN_CHUNKS][PANEL_BYTES];
    char pairs[TRIANGLE_TILES][2][2][TILE_BYTES]; /* dP and dL, each in two planes */
    SpanTokens tokens;
    SpanSums sums;
};

#if IK_HAS_TENSOR_CORES

/* A thread's share of the stages. */
struct Fetcher {
    static constexpr int BYTES = KINDS_KEPT * TILE_BYTES, SHARERS = THREADS / SPAN_CHUNKS;
    const Plan &plan;
    int64_t span_task, chunk_task;
    bool exists;
    int heads_left, slice = 0;

    __device__ Fetcher(const Plan &plan_, const attention_range &range)
        : plan(plan_), heads_left(plan.job.q.group) {
        const int64_t from = range.from + threadIdx.x / SHARERS * CHUNK;
        exists = from < range.to;
        span_task = task_of(plan.job.problem, range, SPAN, range.from);
        chunk_task = task_of(plan.job.problem, range, CHUNK, exists ? from : range.from);
    }

    __device__ __forceinline__ void fetch_next(Stage &stage) {
        const int chunk = threadIdx.x / SHARERS, own = threadIdx.x % SHARERS * 16;
        if (heads_left > 0) {
            const int64_t at =
                span_task * plan.checkpoint_bytes + slice * PLANE_BYTES + 16 * threadIdx.x;
#pragma unroll
            for (int which = 0; which < 2; which++)
                fragments::copy_async<16>(stage.checkpoints[which] + 16 * threadIdx.x,
                                          plan.checkpoints[which] + at, true);
            const char *const kept = plan.kept + chunk_task * plan.kept_bytes + slice * BYTES;
#pragma unroll
            for (int first = 0; first < BYTES; first += 16 * SHARERS)
                if (const int byte = first + own; byte < BYTES)
                    fragments::copy_async<16>((char *)stage.kept[chunk] + byte, kept + byte,
                                              exists);
            const auto *header = (const Header<float> *)plan.records + chunk_task;
            if (slice == 0 && own < sizeof(Factors<float>))
                fragments::copy_async<16>((char *)&stage.factors[chunk] + own,
                                          (const char *)&header->factors + own, exists);
            if (16 * ++slice == plan.value_pitch)
                slice = 0, heads_left--, span_task++, chunk_task++;
        }
        fragments::commit_copies();
    }
};

/* By one warp, whose lanes take two tokens each. */
IK_DEVICE void list_tokens(SpanTokens &tokens, const Stage &stage, int count) {
    float logs[2];
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        const int token = threadIdx.x % WARP * 2 + odd, at = token % CHUNK;
        const Factors<float> &factors = stage.factors[token / CHUNK];
        tokens.q_norm[token] = factors.q_norm[at], tokens.k_norm[token] = factors.k_norm[at];
        tokens.beta[token] = factors.beta[at];
        logs[odd] = token < count ? log2f(factors.decay[at]) : 0;
    }
    sum_logs(tokens.logs, logs);
}

struct PaddedInputs {
    char *corner;

    __device__ __forceinline__ char *at(Input input, int row, int byte) const {
        return corner + input * SPAN_CHUNKS * PANEL_BYTES + row * PANEL_ROW_BYTES + byte;
    }
};

/* The warp's pairs are with every other chunk from `half` on: dO R^T and dU R^T. */
using PairSums = Sums[2][2];

struct Warp : PairsWarp<PaddedInputs> {
    Shared &shared;

    __device__ Warp(Shared &shared_, int half_, int chunk_)
        : PairsWarp{shared_.tokens,
                    shared_.sums,
                    {shared_.inputs[0][chunk_] + 32 * half_ * OWN_TILES},
                    half_,
                    chunk_},
          shared(shared_) {}

    __device__ __forceinline__ void add_slice(HeadSums &head, PairSums &pairs,
                                              const Stage &stage) const {
        auto kept = [&](int which, Kept kind) {
            return fragments::shared_address(stage.kept[which][kind]);
        };
        const Tile grad_out = read_tile<LEFT, true>(kept(chunk, GRAD_OUT));
        const Tile residual = read_tile<LEFT, true>(kept(chunk, RESIDUAL));
        const Planes grad_update = read_planes<LEFT, true, true>(
            kept(chunk, GRAD_UPDATE), (GRAD_UPDATE_LOW - GRAD_UPDATE) * TILE_BYTES);
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            const uint32_t at = fragments::shared_address(stage.checkpoints) +
                                (half * OWN_TILES + tile) * TILE_BYTES;
            const Tile state = read_tile<RIGHT, true>(at);
            multiply_add(head.dq[tile], grad_out, state);
            multiply_add(head.dk[tile], grad_update.high, state);
            multiply_add(head.dg[tile], residual, read_tile<RIGHT, true>(at + PLANE_BYTES));
        }
#pragma unroll
        for (int slot = 0; slot < 2; slot++) {
            if (half + 2 * slot > chunk)
                break;
            const Planes other = read_planes<RIGHT, true, true>(
                kept(half + 2 * slot, RESIDUAL), (RESIDUAL_LOW - RESIDUAL) * TILE_BYTES);
            multiply_add(pairs[slot][OF_Q], grad_out, other);
            multiply_add(pairs[slot][OF_K], grad_update, other);
        }
        head.add_through(stage.checkpoints[0] + 16 * threadIdx.x,
                         stage.checkpoints[1] + 16 * threadIdx.x);
    }

    __device__ __forceinline__ void write_pairs(const PairSums &pairs, float scale) const {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            const int other = half + index / 2 * 2;
            const Input input = (Input)(index % 2);
            if (other > chunk)
                break;
            const Planes planes = weigh_pairs(input, pairs[index / 2][input], other, scale);
            write_tile(shared.pairs[triangle_index(chunk, other)][input][0], planes.high);
            write_tile(shared.pairs[triangle_index(chunk, other)][input][1], planes.low);
        }
    }

    /* dq and dk take what the warp's tokens read, and dg what later tokens read of them. */
    __device__ __forceinline__ void add_pairs(HeadSums &head) const {
        auto keys = [&](Input input, int other, int tile) {
            return read_tile<RIGHT, true, true>(
                fragments::shared_address(shared.inputs[input][other]) +
                32 * (half * OWN_TILES + tile));
        };
#pragma unroll 1
        for (int other = 0; other <= chunk; other++) {
            const uint32_t at =
                fragments::shared_address(shared.pairs[triangle_index(chunk, other)]);
            const Planes dp = read_planes<LEFT, false, true>(at, TILE_BYTES);
            const Planes dl = read_planes<LEFT, false, true>(at + 2 * TILE_BYTES, TILE_BYTES);
#pragma unroll
            for (int tile = 0; tile < OWN_TILES; tile++) {
                const Tile k = keys(OF_K, other, tile);
                multiply_add(head.dq[tile], dp, k);
                multiply_add(head.dk[tile], dl, k);
            }
        }
#pragma unroll
        for (Sums &sums : head.dg)
            sums = {};
#pragma unroll 1
        for (int other = chunk; other < SPAN_CHUNKS; other++) {
            const uint32_t at =
                fragments::shared_address(shared.pairs[triangle_index(other, chunk)]);
            const Planes dp = read_planes<LEFT, true, true>(at, TILE_BYTES);
            const Planes dl = read_planes<LEFT, true, true>(at + 2 * TILE_BYTES, TILE_BYTES);
#pragma unroll
            for (int tile = 0; tile < OWN_TILES; tile++) {
                multiply_add(head.dg[tile], dp, keys(OF_Q, other, tile));
                multiply_add(head.dg[tile], dl, keys(OF_K, other, tile));
            }
        }
    }

    __device__ __forceinline__ void store(Input input, const delta_job &job,
                                          const attention_range &range) const {
        const attention_rows &rows = input == OF_K ? job.grad_k : job.grad_q;
        if (!rows.view.data)
            return;
        replace_input(input, job.problem.normalize_qk);
        __syncwarp();
        const int column = threadIdx.x % 8 * 8, key = 16 * half * OWN_TILES + column;
        const int count = min(8, (int)rows.view.columns - key);
        const bool is_dense = is_aligned(rows);
#pragma unroll 1
        for (int row = threadIdx.x % WARP / 8; row < CHUNK && count > 0; row += WARP / 8) {
            const int64_t at = range.from + chunk * CHUNK + row, stride = rows.view.column_stride;
            const uint16_t *const from = (const uint16_t *)inputs.at(input, row, 2 * column);
            uint16_t *const to =
                (uint16_t *)rows.view.data + attention_row(&rows, &range, at) + key * stride;
            if (at >= range.to)
                break;
            if (is_dense)
                *(uint4 *)to = *(const uint4 *)from;
            for (int index = 0; !is_dense && index < count; index++)
                to[index * stride] = from[index];
        }
    }
};

#endif

__global__ void __launch_bounds__(THREADS, 1)
    differentiate_pairs(const __grid_constant__ Plan plan, int stage_count) {
#if IK_HAS_TENSOR_CORES
    extern __shared__ __align__(128) char memory[];
    Shared &shared = *(Shared *)memory;
    Stage *const stages = (Stage *)(&shared + 1);
    const delta_job &job = plan.job;
    attention_range range = attention_locate(&job.problem, SPAN, (int64_t)blockIdx.x * job.q.group);
    if (range.from >= range.length)
        return;
    /* The shuffle tells the compiler that a warp branches as one. */
    const int warp = __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0);
    const int tokens = (int)(range.to - range.from);
    const float scale = (float)attention_nan_if_malformed(&job.problem, job.scale);
    /* The warps that share a scheduler have opposite chunks, which evens out their pairs. */
    Warp own(shared, warp / SPAN_CHUNKS, warp < SPAN_CHUNKS ? warp : WARPS - 1 - warp);
    PanelSource<WARP>(own.half ? job.k : job.q, range, threadIdx.x % WARP, 0, MMA_KEYS)
        .fetch(shared.inputs[own.half][own.chunk], range.from + own.chunk * CHUNK,
               min(CHUNK, tokens - own.chunk * CHUNK));
    Fetcher fetcher(plan, range);
    int filling = 0;
    for (; filling < stage_count - 1; filling++)
        fetcher.fetch_next(stages[filling]);
#pragma unroll 1
    for (int member = 0; member < job.q.group; member++, range.head++) {
        HeadSums head;
        PairSums pairs = {};
#pragma unroll 1
        for (int first = 0; first < plan.value_pitch; first += 16) {
            fragments::wait_for_copies(stage_count - 2);
            __syncthreads();
            fetcher.fetch_next(stages[filling]);
            filling = filling + 1 == stage_count ? 0 : filling + 1;
            if (first == 0 && warp == WARPS - 1) /* which has no pairs */
                list_tokens(shared.tokens, stages[filling], tokens);
            own.add_slice(head, pairs, stages[filling]);
        }
        __syncthreads();
        own.write_pairs(pairs, scale);
        own.weigh_states(head, scale);
        __syncthreads();
        own.add_pairs(head);
        own.add_head(head, member + 1 == job.q.group);
        __syncthreads();
        if (warp == 0)
            store_gates(shared.tokens, shared.sums, job, range);
    }
    range.head--;
    own.store(OF_Q, job, range);
    own.store(OF_K, job, range);
#else
    __trap();
#endif
}

} // namespace

ik_status keys_by_pairs(const ik_queue *queue, const Plan &plan) {
    const int64_t spans = attention_range_count(&plan.job.problem, SPAN) / plan.job.q.group;
    const int stages =
        (int)ik_min(MOST_STAGES, (queue->gpu->max_shared_bytes - sizeof(Shared)) / sizeof(Stage));
    static_assert(sizeof(Shared) + 2 * sizeof(Stage) <= 99 * 1024, "as sm_86 has room for");
    return ik_cuda_launch(queue, "differentiating the delta rule", differentiate_pairs,
                          grid_of(spans), THREADS, sizeof(Shared) + stages * sizeof(Stage), plan,
                          stages);
}

} // namespace delta
