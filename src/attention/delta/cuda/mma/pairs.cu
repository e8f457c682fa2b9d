/* The keys' pass where the plan reads inputs. A decay that the keys share scales whole pairs of
 * tokens, so a span is one large chunk of kernels.h, and all its sums are matrix products.
 *
 * A block takes a span of a key head, and its value heads ascending. A warp has one chunk's tokens
 * and half the keys. It takes the values 16 at a time, ascending, then the span's chunks ascending.
 * The decays and norms go into the matrices of pairs, so that q and k are multiplied as they are.
 *
 * Floor per token and value head at size 128: read 2,304 bytes. */
#include "attention/delta/cuda/mma/stages.cuh"

namespace delta {
namespace {

constexpr int WARPS = 2 * SPAN_CHUNKS, THREADS = WARPS * WARP, OWN_TILES = KEY_TILES / 2;
constexpr int PAIRS = SPAN_CHUNKS * (SPAN_CHUNKS + 1) / 2, MOST_STAGES = 4;

struct alignas(128) Stage {
    char checkpoints[2][PLANE_BYTES], kept[SPAN_CHUNKS][KINDS_KEPT][TILE_BYTES];
    Factors<float> factors[SPAN_CHUNKS]; /* with a head's first values only */
};

/* The stages follow it. */
struct alignas(128) Shared {
    char q[SPAN_CHUNKS][PANEL_BYTES], k[SPAN_CHUNKS][PANEL_BYTES];
    char pairs[PAIRS][2][2][TILE_BYTES]; /* dP and dL below the diagonal, each in two planes */
    float2 logs[SPAN];                   /* log2 d(-1, i), and its rounding error */
    float q_norm[SPAN], k_norm[SPAN], beta[SPAN], decay[SPAN], diagonal[SPAN];
    float dots[2][2][SPAN], through[WARPS]; /* two kinds of sum over each half of the keys */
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

template <class Real> IK_DEVICE Real sum_up_to_lane(Real own) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const Real before = __shfl_up_sync(ALL_LANES, own, distance);
        own += threadIdx.x % WARP >= distance ? before : 0;
    }
    return own;
}

/* By one warp, whose lanes take two tokens each. */
IK_DEVICE void list_tokens(Shared &shared, const Stage &stage, int tokens) {
    constexpr float LEAST_LOG = -160; /* whose power is zero */
    float logs[2];
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        const int token = threadIdx.x % WARP * 2 + odd, at = token % CHUNK;
        const Factors<float> &factors = stage.factors[token / CHUNK];
        shared.q_norm[token] = factors.q_norm[at], shared.k_norm[token] = factors.k_norm[at];
        shared.beta[token] = factors.beta[at], shared.decay[token] = factors.decay[at];
        logs[odd] = token < tokens ? fmaxf(log2f(factors.decay[at]), LEAST_LOG) : 0;
    }
    double sum = sum_up_to_lane((double)logs[0] + logs[1]);
#pragma unroll
    for (int odd = 1; odd >= 0; sum -= logs[odd--])
        shared.logs[threadIdx.x % WARP * 2 + odd] = {(float)sum, (float)(sum - (float)sum)};
}

IK_DEVICE float decay_between(float2 earlier, float2 later) {
    return exp2f((later.x - earlier.x) + (later.y - earlier.y));
}

/* As in key_gradients.h, by one warp. The dots are each token's `within`, and what it leaves. */
IK_DEVICE void store_decays(const Shared &shared, const attention_rows &rows,
                            const attention_range &range) {
    const int lane = threadIdx.x % WARP, first = 2 * lane, mirrored = SPAN - 2 - first;
    auto dot = [&](int kind, int token) {
        return shared.dots[kind][0][token] + shared.dots[kind][1][token];
    };
    float through = 0;
    for (int warp = 0; warp < WARPS; warp++)
        through += shared.through[warp];
    through *= decay_between({}, shared.logs[SPAN - 1]);
    const float earlier = sum_up_to_lane(lane ? dot(1, first - 2) + dot(1, first - 1) : through);
    const float later = __shfl_sync(
        ALL_LANES, sum_up_to_lane(lane ? dot(0, mirrored + 2) + dot(0, mirrored + 3) : 0.0F),
        WARP - 1 - lane);
    const float sums[2] = {earlier + (later + dot(0, first + 1) + dot(0, first)),
                           (earlier + dot(1, first)) + (later + dot(0, first + 1))};
#pragma unroll
    for (int odd = 0; odd < 2; odd++)
        if (const int64_t token = range.from + first + odd; token < range.to)
            store_any(rows, attention_row(&rows, &range, token),
                      shared.decay[first + odd] == 0 ? 0 : sums[odd]);
}

/* A value head's sums over the values: dO S^T, dU S^T and R D^T; dO R^T and dU R^T; and S D. */
struct HeadSums {
    Sums dq[OWN_TILES] = {}, dk[OWN_TILES] = {}, dg[OWN_TILES] = {}, dp[2] = {}, dl[2] = {};
    float through = 0;
};

struct PairsWarp {
    Shared &shared;
    /* Its pairs are with every other chunk from `half` on. The warps that share a scheduler have
     * opposite chunks, which evens those out. */
    const int half, chunk;
    Sums dq[OWN_TILES] = {}, dk[OWN_TILES] = {}; /* times the norms' factors */

    __device__ PairsWarp(Shared &shared_, int warp)
        : shared(shared_), half(warp / SPAN_CHUNKS), chunk(half ? WARPS - 1 - warp : warp) {}

    IK_DEVICE int pair_index(int later, int earlier) { return later * (later + 1) / 2 + earlier; }

    __device__ __forceinline__ int token(int index) const { return chunk * CHUNK + line_of(index); }

    __device__ __forceinline__ uint32_t tile_of(const char *panel, int tile) const {
        return fragments::shared_address(panel) + 32 * (half * OWN_TILES + tile);
    }

    __device__ __forceinline__ Sums own_values(const char (*panels)[PANEL_BYTES], int tile) const {
        return widened(read_tile<LEFT, false, true>(tile_of(panels[chunk], tile)));
    }

    __device__ __forceinline__ void add_slice(HeadSums &sums, const Stage &stage) const {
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
            multiply_add(sums.dq[tile], grad_out, state);
            multiply_add(sums.dk[tile], grad_update.high, state);
            multiply_add(sums.dg[tile], residual, read_tile<RIGHT, true>(at + PLANE_BYTES));
        }
#pragma unroll
        for (int slot = 0; slot < 2; slot++) {
            if (half + 2 * slot > chunk)
                break;
            const Planes other = read_planes<RIGHT, true, true>(
                kept(half + 2 * slot, RESIDUAL), (RESIDUAL_LOW - RESIDUAL) * TILE_BYTES);
            multiply_add(sums.dp[slot], grad_out, other);
            multiply_add(sums.dl[slot], grad_update, other);
        }
        auto eight = [&](int which) {
            const uint4 raw = ((const uint4 *)stage.checkpoints[which])[threadIdx.x];
            return widened({raw.x, raw.y, raw.z, raw.w});
        };
        const Sums state = eight(0), grad = eight(1);
#pragma unroll
        for (int index = 0; index < 8; index++)
            sums.through = fma(state[index], grad[index], sums.through);
    }

    __device__ __forceinline__ void write_pairs(HeadSums &sums, const attention_rows &grad_beta,
                                                const attention_range &range, float scale) const {
#pragma unroll
        for (int slot = 0; slot < 2; slot++) {
            const int other = half + 2 * slot;
            if (other > chunk)
                break;
            Sums &dp = sums.dp[slot], &dl = sums.dl[slot];
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const int i = token(index), j = other * CHUNK + place_of(index);
                const float written = shared.beta[j] * shared.k_norm[j];
                const float queried = scale * shared.q_norm[i] * written * dp[index];
                if (i == j) {
                    shared.diagonal[i] = queried;
                    if (grad_beta.view.data && range.from + i < range.to)
                        store_any(grad_beta, attention_row(&grad_beta, &range, range.from + i),
                                  dl[index]);
                }
                const float read = -shared.beta[i] * shared.k_norm[i] * written * dl[index];
                const float decay = decay_between(shared.logs[j], shared.logs[i]);
                dp[index] = j < i ? decay * queried : 0;
                dl[index] = j < i ? decay * read : 0;
            }
#pragma unroll
            for (int which = 0; which < 2; which++) {
                const Planes planes = split(which ? dl : dp);
                write_tile(shared.pairs[pair_index(chunk, other)][which][0], planes.high);
                write_tile(shared.pairs[pair_index(chunk, other)][which][1], planes.low);
            }
        }
        const float through = sum_of_lanes(sums.through);
        if (threadIdx.x % WARP == 0)
            shared.through[threadIdx.x / WARP] = through;
    }

    /* Stores the sums of a lane's two tokens over the warp's keys. */
    __device__ __forceinline__ void write_dots(int kind, const float (&dots)[2]) const {
#pragma unroll
        for (int line = 0; line < 2; line++) {
            const float sum = sum_of_lanes(dots[line], 4);
            if (threadIdx.x % 4 == 0)
                shared.dots[kind][half][token(2 * line)] = sum;
        }
    }

    /* Scales the terms that pass through a state, and clears dg for the pairs. */
    __device__ __forceinline__ void weigh_states(HeadSums &sums, float scale) {
        float queried[2], read[2], written[2], leaving[2] = {};
#pragma unroll
        for (int line = 0; line < 2; line++) {
            const int i = token(2 * line);
            const float entering = decay_between({}, shared.logs[i]);
            const float key = shared.beta[i] * shared.k_norm[i];
            queried[line] = scale * shared.q_norm[i] * entering, read[line] = -key * entering;
            written[line] = key * decay_between(shared.logs[i], shared.logs[SPAN - 1]);
        }
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            const Sums k = own_values(shared.k, tile);
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const int line = index / 2 % 2;
                const float left = written[line] * sums.dg[tile][index];
                sums.dq[tile][index] *= queried[line], sums.dk[tile][index] *= read[line];
                leaving[line] = fma(k[index], left, leaving[line]);
                dk[tile][index] += left;
            }
            sums.dg[tile] = {};
        }
        write_dots(1, leaving);
    }

    /* dq and dk take what the warp's tokens read, and dg what later tokens read of them. */
    __device__ __forceinline__ void add_pairs(HeadSums &sums) const {
        auto keys = [&](const char *panel, int tile) {
            return read_tile<RIGHT, true, true>(tile_of(panel, tile));
        };
#pragma unroll 1
        for (int other = 0; other <= chunk; other++) {
            const uint32_t at = fragments::shared_address(shared.pairs[pair_index(chunk, other)]);
            const Planes dp = read_planes<LEFT, false, true>(at, TILE_BYTES);
            const Planes dl = read_planes<LEFT, false, true>(at + 2 * TILE_BYTES, TILE_BYTES);
#pragma unroll
            for (int tile = 0; tile < OWN_TILES; tile++) {
                const Tile k = keys(shared.k[other], tile);
                multiply_add(sums.dq[tile], dp, k);
                multiply_add(sums.dk[tile], dl, k);
            }
        }
#pragma unroll 1
        for (int other = chunk; other < SPAN_CHUNKS; other++) {
            const uint32_t at = fragments::shared_address(shared.pairs[pair_index(other, chunk)]);
            const Planes dp = read_planes<LEFT, true, true>(at, TILE_BYTES);
            const Planes dl = read_planes<LEFT, true, true>(at + 2 * TILE_BYTES, TILE_BYTES);
#pragma unroll
            for (int tile = 0; tile < OWN_TILES; tile++) {
                multiply_add(sums.dg[tile], dp, keys(shared.q[other], tile));
                multiply_add(sums.dg[tile], dl, keys(shared.k[other], tile));
            }
        }
    }

    __device__ __forceinline__ void add_head(const HeadSums &sums) {
        const float diagonal[2] = {shared.diagonal[token(0)], shared.diagonal[token(2)]};
        float within[2] = {};
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            const Sums q = own_values(shared.q, tile), k = own_values(shared.k, tile);
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const int line = index / 2 % 2;
                const float queried = sums.dq[tile][index], read = sums.dk[tile][index];
                const float written = sums.dg[tile][index];
                within[line] = fma(q[index], queried, fma(k[index], read - written, within[line]));
                dq[tile][index] += fma(diagonal[line], k[index], queried);
                dk[tile][index] += fma(diagonal[line], q[index], read + written);
            }
        }
        write_dots(0, within);
    }

    __device__ __forceinline__ void find_along(int kind, const Sums (&grads)[OWN_TILES],
                                               const char (*panels)[PANEL_BYTES]) const {
        float along[2] = {};
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            const Sums x = own_values(panels, tile);
#pragma unroll
            for (int index = 0; index < 8; index++)
                along[index / 2 % 2] = fma(x[index], grads[tile][index], along[index / 2 % 2]);
        }
        write_dots(kind, along);
    }

    /* Goes back through normalize_qk, and stores the result by way of the input's panel. */
    __device__ __forceinline__ void store(int kind, const Sums (&grads)[OWN_TILES],
                                          char (*panels)[PANEL_BYTES], const delta_job &job,
                                          const attention_range &range) const {
        const attention_rows &rows = kind ? job.grad_k : job.grad_q;
        if (!rows.view.data)
            return;
        float along[2] = {};
#pragma unroll
        for (int line = 0; job.problem.normalize_qk && line < 2; line++) {
            const int i = token(2 * line);
            const float norm = kind ? shared.k_norm[i] : shared.q_norm[i];
            along[line] = (shared.dots[kind][0][i] + shared.dots[kind][1][i]) * norm * norm;
        }
        char *const own = panels[chunk] + 32 * half * OWN_TILES;
#pragma unroll
        for (int tile = 0; tile < OWN_TILES; tile++) {
            Sums x = own_values(panels, tile);
#pragma unroll
            for (int index = 0; index < 8; index++)
                x[index] = fma(-along[index / 2 % 2], x[index], grads[tile][index]);
            __syncwarp();
#pragma unroll
            for (int index = 0; index < 8; index += 2)
                *(uint32_t *)(own + line_of(index) * PANEL_ROW_BYTES + 32 * tile +
                              2 * place_of(index)) = pack(x[index], x[index + 1]);
        }
        __syncwarp();
        const int column = threadIdx.x % 8 * 8, key = 16 * half * OWN_TILES + column;
        const int count = min(8, (int)rows.view.columns - key);
        const bool is_dense = is_aligned(rows);
#pragma unroll 1
        for (int row = threadIdx.x % WARP / 8; row < CHUNK && count > 0; row += WARP / 8) {
            const int64_t at = range.from + chunk * CHUNK + row, stride = rows.view.column_stride;
            const uint16_t *const from = (const uint16_t *)(own + row * PANEL_ROW_BYTES) + column;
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
    PairsWarp own(shared, warp);
    PanelSource<WARP>(own.half ? job.k : job.q, range, threadIdx.x % WARP, 0, MMA_KEYS)
        .fetch((own.half ? shared.k : shared.q)[own.chunk], range.from + own.chunk * CHUNK,
               min(CHUNK, tokens - own.chunk * CHUNK));
    Fetcher fetcher(plan, range);
    int filling = 0;
    for (; filling < stage_count - 1; filling++)
        fetcher.fetch_next(stages[filling]);
#pragma unroll 1
    for (int member = 0; member < job.q.group; member++, range.head++) {
        HeadSums sums;
#pragma unroll 1
        for (int first = 0; first < plan.value_pitch; first += 16) {
            fragments::wait_for_copies(stage_count - 2);
            __syncthreads();
            fetcher.fetch_next(stages[filling]);
            filling = filling + 1 == stage_count ? 0 : filling + 1;
            if (first == 0 && warp == WARPS - 1) /* which has no pairs */
                list_tokens(shared, stages[filling], tokens);
            own.add_slice(sums, stages[filling]);
        }
        __syncthreads();
        own.write_pairs(sums, job.grad_beta, range, scale);
        own.weigh_states(sums, scale);
        __syncthreads();
        own.add_pairs(sums);
        own.add_head(sums);
        __syncthreads();
        if (warp == 0 && job.grad_log_decay.view.data)
            store_decays(shared, job.grad_log_decay, range);
    }
    range.head--;
    __syncthreads();
    own.find_along(0, own.dq, shared.q);
    own.find_along(1, own.dk, shared.k);
    __syncthreads();
    own.store(0, own.dq, shared.q, job, range);
    own.store(1, own.dk, shared.k, job, range);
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
