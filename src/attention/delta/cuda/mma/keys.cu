/* The keys' pass on tensor cores. A warp has 16 keys of all the span's chunks, and takes the values
 * 16 at a time, ascending: it carries that tile of S forward through the chunks, and that of D
 * back. Before and after that, a lane has one key of one chunk, two chunks to a warp.
 *
 * Floor per token at size 128, with beta: read 2,304 bytes, and write the gradients. */
#include "attention/delta/cuda/mma/tiles.cuh"
#include "attention/delta/cuda/span.cuh"

#include <type_traits>

namespace delta {
namespace {

constexpr int WARPS = KEY_TILES, THREADS = WARPS * WARP, STAGES = 3, PITCH = CHUNK + 4;

struct alignas(128) Shared {
    struct Stage {
        char checkpoints[2][PLANE_BYTES], kept[SPAN_CHUNKS][KINDS_KEPT][TILE_BYTES];
    } stages[STAGES];
    union alignas(128) Turn { /* between a lane's key and a warp's tiles, for two chunks */
        char planes[2][2][TILE_BYTES];
        float sums[2][16][PITCH];
    } turns[WARPS];
    float totals[SPAN_CHUNKS][MMA_KEYS];
    Span<float, WARPS, true> span;
};

#if IK_HAS_TENSOR_CORES

/* A thread's share of each stage. */
template <bool HAS_BETA> struct Fetcher {
    static constexpr int BYTES = (HAS_BETA ? KINDS_KEPT : GRAD_UPDATE) * TILE_BYTES;
    static constexpr int SHARERS = THREADS / SPAN_CHUNKS;
    const char *kept;
    bool exists;

    __device__ Fetcher(const Plan &plan, const attention_range &range) {
        const int64_t from = range.from + threadIdx.x / SHARERS * CHUNK;
        exists = from < range.to;
        kept = plan.kept + task_of(plan.job.problem, range, CHUNK, exists ? from : range.from) *
                               plan.kept_bytes;
    }

    __device__ __forceinline__ void fetch(Shared &shared, const Plan &plan, int slice) const {
        Shared::Stage &stage = shared.stages[slice % STAGES];
        if (16 * slice < plan.value_pitch) {
            const int64_t at =
                blockIdx.x * plan.checkpoint_bytes + slice * PLANE_BYTES + 16 * threadIdx.x;
#pragma unroll
            for (int which = 0; which < 2; which++)
                fragments::copy_async<16>(stage.checkpoints[which] + 16 * threadIdx.x,
                                          plan.checkpoints[which] + at, true);
#pragma unroll
            for (int first = 0; first < BYTES; first += 16 * SHARERS)
                if (const int byte = first + threadIdx.x % SHARERS * 16; byte < BYTES)
                    fragments::copy_async<16>((char *)stage.kept[threadIdx.x / SHARERS] + byte,
                                              kept + slice * BYTES + byte, exists);
        }
        fragments::commit_copies();
    }
};

template <bool HAS_BETA> struct KeysWarp {
    using Narrow = std::conditional_t<HAS_BETA, Planes, Tile>;

    Narrow operands[QUERY + 1][SPAN_CHUNKS];
    Sums dq[SPAN_CHUNKS] = {}, dk[SPAN_CHUNKS] = {}, dg[SPAN_CHUNKS] = {}, scores = {};
    float through[SPAN_CHUNKS][2] = {};

    IK_DEVICE int warp() { return threadIdx.x / WARP; }
    IK_DEVICE int half() { return threadIdx.x % WARP / 16; }
    IK_DEVICE int own_key() { return 16 * warp() + threadIdx.x % 16; }

    __device__ __forceinline__ void find_operands(Shared &shared, const delta_job &job,
                                                  float scale) {
        Shared::Turn &turn = shared.turns[warp()];
        Key<float, true> own[2];
#pragma unroll
        for (int pair = 0; pair < 2; pair++)
            shared.span.load(own[pair], job, 2 * pair + half(), own_key());
#pragma unroll
        for (int index = 0; index < 2 * (QUERY + 1); index++) {
            const int pair = index / (QUERY + 1), which = index % (QUERY + 1),
                      chunk = 2 * pair + half();
            if (which == READ && !HAS_BETA)
                continue;
            float column[CHUNK];
            const float total =
                shared.span.operand(column, own[pair], (Operand)which, chunk, scale);
            if (which == WRITE)
                shared.totals[chunk][own_key()] = total;
            __syncwarp();
            store_tile_row(turn.planes[half()][0], HAS_BETA ? TILE_BYTES : 0, threadIdx.x % 16,
                           column);
            __syncwarp();
#pragma unroll
            for (int other = 0; other < 2; other++)
                operands[which][2 * pair + other] = read_planes<LEFT, false, HAS_BETA>(
                    fragments::shared_address(turn.planes[other]), TILE_BYTES);
        }
    }

    IK_DEVICE void decay(Sums &state, const Shared &shared, int chunk) {
#pragma unroll
        for (int index = 0; index < 8; index++)
            state[index] *= shared.totals[chunk][16 * warp() + line_of(index)];
    }

    __device__ __forceinline__ void add_slice(const Shared &shared, const Shared::Stage &stage) {
        constexpr int R_LOW = (RESIDUAL_LOW - RESIDUAL) * TILE_BYTES;
        constexpr int DU_LOW = (GRAD_UPDATE_LOW - GRAD_UPDATE) * TILE_BYTES;
        const uint32_t first_kept = fragments::shared_address(stage.kept);
        auto kept = [&](int chunk, Kept kind) {
            return first_kept + (chunk * KINDS_KEPT + kind) * TILE_BYTES;
        };
        auto checkpoint = [&](int which) {
            return read_tile<LEFT, true>(fragments::shared_address(stage.checkpoints[which]) +
                                         warp() * TILE_BYTES);
        };
        Tile states[SPAN_CHUNKS] = {checkpoint(0)};
        Sums carried = widened(states[0]);
#pragma unroll
        for (int chunk = 0; chunk < SPAN_CHUNKS; chunk++) {
            multiply_add(dq[chunk], states[chunk], read_tile<RIGHT, true>(kept(chunk, GRAD_OUT)));
            if (HAS_BETA)
                multiply_add(dk[chunk], states[chunk],
                             read_tile<RIGHT, true>(kept(chunk, GRAD_UPDATE)));
            if (chunk + 1 == SPAN_CHUNKS)
                break;
            decay(carried, shared, chunk);
            multiply_add(carried, operands[WRITE][chunk],
                         read_planes<RIGHT, false, HAS_BETA>(kept(chunk, RESIDUAL), R_LOW));
            states[chunk + 1] = rounded(carried);
        }
        carried = widened(checkpoint(1));
#pragma unroll
        for (int chunk = SPAN_CHUNKS - 1; chunk >= 0; chunk--) {
            const Sums state = widened(states[chunk]);
#pragma unroll
            for (int index = 0; index < 8; index++)
                through[chunk][index / 2 % 2] =
                    fma(state[index], carried[index], through[chunk][index / 2 % 2]);
            multiply_add(dg[chunk], rounded(carried),
                         read_tile<RIGHT, true>(kept(chunk, RESIDUAL)));
            if (chunk == 0)
                break;
            decay(carried, shared, chunk);
            multiply_add(carried, operands[QUERY][chunk],
                         read_tile<RIGHT, false>(kept(chunk, GRAD_OUT)));
            if constexpr (HAS_BETA)
                multiply_add(carried, operands[READ][chunk],
                             read_planes<RIGHT, false, true>(kept(chunk, GRAD_UPDATE), DU_LOW));
        }
        /* Each warp has dP or dL of one chunk. */
        const int chunk = warp() % SPAN_CHUNKS;
        const Narrow residual = read_planes<LEFT, true, HAS_BETA>(kept(chunk, RESIDUAL), R_LOW);
        if (warp() < SPAN_CHUNKS)
            multiply_add(scores, residual, read_tile<RIGHT, true>(kept(chunk, GRAD_OUT)));
        else if (HAS_BETA)
            multiply_add(scores, residual,
                         read_planes<RIGHT, true, true>(kept(chunk, GRAD_UPDATE), DU_LOW));
    }

    /* From the tiles of two chunks to this lane's key of one of them. */
    IK_DEVICE void turn_sums(float (&to)[CHUNK], Shared::Turn &turn, const Sums *sums) {
        __syncwarp();
#pragma unroll
        for (int index = 0; index < 16; index += 2)
            *(float2 *)&turn.sums[index / 8][line_of(index % 8)][place_of(index % 8)] =
                make_float2(sums[index / 8][index % 8], sums[index / 8][index % 8 + 1]);
        __syncwarp();
        load_tokens(to, turn.sums[half()][threadIdx.x % 16]);
    }

    __device__ __forceinline__ void finish(Shared &shared, const delta_job &job, float scale) {
#pragma unroll
        for (int index = 0; index < 8; index++)
            shared.span.set_score(job, warp() % SPAN_CHUNKS, warp() >= SPAN_CHUNKS, place_of(index),
                                  line_of(index), scores[index], scale);
        __syncthreads();
#pragma unroll
        for (int index = 0; index < 2 * SPAN_CHUNKS; index++) { /* the totals' place is free now */
            const float sum = sum_of_lanes(through[index / 2][index % 2], 4);
            if (threadIdx.x % 4 == 0)
                shared.totals[index / 2][16 * warp() + line_of(index % 2 * 2)] = sum;
        }
#pragma unroll 1
        for (int first = 0; first < SPAN_CHUNKS; first += 2) {
            float own_dq[CHUNK], own_dk[CHUNK], own_dg[CHUNK];
            turn_sums(own_dq, shared.turns[warp()], dq);
            turn_sums(own_dk, shared.turns[warp()], dk);
            turn_sums(own_dg, shared.turns[warp()], dg);
#pragma unroll
            for (int index = 0; index < 2; index++)
                dq[index] = dq[index + 2], dk[index] = dk[index + 2], dg[index] = dg[index + 2];
            const int chunk = first + half();
            shared.span.finish_key<16, 1>(job, chunk, own_key(), own_dq, own_dk, own_dg,
                                          shared.totals[chunk][own_key()], scale);
        }
    }
};

#endif

template <bool HAS_BETA>
__global__ void __launch_bounds__(THREADS, 1)
    differentiate_tiles(const __grid_constant__ Plan plan) {
#if IK_HAS_TENSOR_CORES
    extern __shared__ __align__(128) char memory[];
    Shared &shared = *(Shared *)memory;
    const delta_job &job = plan.job;
    const attention_range range = attention_locate(&job.problem, SPAN, blockIdx.x);
    if (range.from >= range.length)
        return;
    prefetch_inputs(job, range, threadIdx.x);
    const Fetcher<HAS_BETA> fetcher(plan, range);
    for (int slice = 0; slice < STAGES - 1; slice++)
        fetcher.fetch(shared, plan, slice);
    shared.span.start(plan, range);
    const float scale = (float)attention_nan_if_malformed(&job.problem, job.scale);
    KeysWarp<HAS_BETA> own;
    own.find_operands(shared, job, scale);
#pragma unroll 1
    for (int slice = 0; 16 * slice < plan.value_pitch; slice++) {
        fragments::wait_for_copies(STAGES - 2);
        __syncthreads();
        fetcher.fetch(shared, plan, slice + STAGES - 1);
        own.add_slice(shared, shared.stages[slice % STAGES]);
    }
    own.finish(shared, job, scale);
    shared.span.finish(job);
#else
    __trap();
#endif
}

} // namespace

ik_status keys_on_tensor_cores(const ik_queue *queue, const Plan &plan) {
    const attention_problem &problem = plan.job.problem;
    return ik_cuda_launch(queue, "differentiating the delta rule",
                          problem.has_beta ? differentiate_tiles<true> : differentiate_tiles<false>,
                          grid_of(attention_range_count(&problem, SPAN)), THREADS, sizeof(Shared),
                          plan);
}

} // namespace delta
