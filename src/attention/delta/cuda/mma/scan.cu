/* The scans on tensor cores, for 16-bit dtypes and up to 128 keys.
 *
 * Floor per chunk and warp, in 16 x 8 x 16 products of the forward pass: 38 without beta, 92 with
 * it where the plan reads inputs, and else 124. A sequence's chunks are in series, so a call with
 * few heads waits on one warp's latency instead.
 *
 * Warps split the state's columns and share nothing but the stages, which four more warps fill. So
 * no sum depends on how many warps a block has. */
#include "attention/delta/cuda/mma/warp.cuh"

namespace delta {
namespace {

constexpr int MOST_WARPS = MMA_KEYS / 16; /* as many columns as a panel has */

#if IK_HAS_TENSOR_CORES

template <class Scan> IK_DEVICE void scan_block(const Plan &plan, unsigned block) {
    constexpr bool IS_REVERSE = Scan::IS_REVERSE;
    extern __shared__ __align__(128) char stages[];
    const delta_job &job = plan.job;
    const attention_problem &problem = job.problem;
    /* The shuffle tells the compiler that a warp branches as one. */
    const int warp = __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0),
              warps = (blockDim.x - FETCHERS) / WARP;
    const int width = warps / Scan::PARTS * 16, offset = warp / Scan::PARTS * 16;
    const unsigned blocks = (plan.value_pitch + width - 1) / width;
    const attention_range range = delta_sequence(&problem, block / blocks);
    const int block_column = block % blocks * width, first = block_column + offset;
    const int chunks = (int)ik_ceil_div(range.length, CHUNK), start = IS_REVERSE ? chunks - 1 : 0;
    if (warp >= warps)
        return fetch_chunks<Scan>(stages, plan, range, block_column, width);
    if (first >= plan.value_pitch) {
        for (int done = 0; done < chunks + Scan::FETCHERS_STORE; done++)
            sync_block();
        return;
    }
    auto state_in = [&](const attention_states &states) {
        return attention_state_at(&problem, &states, range.sequence, range.head, false);
    };
    ScanWarp<Scan> own;
    own.part = warp % Scan::PARTS;
    own.exchange = (Exchange *)(stages + Scan::BYTES) + warp / Scan::PARTS;
    own.template move<false>(problem, state_in(IS_REVERSE ? job.grad_final : job.initial), first);
    const int64_t from = (int64_t)start * CHUNK, step = IS_REVERSE ? -problem.heads : problem.heads;
    const int last_tokens = (int)((range.length - 1) % CHUNK) + 1;
    Results results(IS_REVERSE ? job.grad_v : job.out, range, from, first);
    char *kept = plan.kept + task_of(problem, range, CHUNK, from) * plan.kept_bytes +
                 first / 16 * (Scan::HAS_BETA ? KINDS_KEPT : GRAD_UPDATE) * TILE_BYTES;
    char *checkpoint = plan.checkpoints[IS_REVERSE] +
                       task_of(problem, range, SPAN, from) * plan.checkpoint_bytes +
                       first / 16 * PLANE_BYTES + own.part * own.TILES * TILE_BYTES;
#pragma unroll 1
    for (unsigned chunk = start, stage = 0; chunk < (unsigned)chunks;
         IS_REVERSE ? chunk-- : chunk++) {
        if (Scan::PASS != OUTPUTS &&
            (chunk == (unsigned)start || (chunk + IS_REVERSE) % SPAN_CHUNKS == 0)) {
#pragma unroll
            for (int tile = 0; tile < own.TILES; tile++)
                write_tile(checkpoint + tile * TILE_BYTES, rounded(own.state[tile]));
            checkpoint += step * plan.checkpoint_bytes;
        }
        sync_block();
        own.stage = stages + stage * Scan::STAGE_BYTES;
        own.address = fragments::shared_address(own.stage);
        stage = stage + 1 == Scan::STAGES ? 0 : stage + 1;
        const Sums given =
            widened(read_tile<LEFT, true, true>(own.address + Scan::VALUES + 2 * offset),
                    !Scan::READS_INPUTS && problem.dtype == IK_FLOAT16);
        const Sums result = IS_REVERSE ? own.reverse(given, kept) : own.forward(given, kept);
        if (Scan::FETCHERS_STORE && own.part == 0)
            own.exchange->results[(chunk ^ start) % 2][threadIdx.x % WARP] =
                results.narrowed<Scan>(result);
        if (!Scan::FETCHERS_STORE && Scan::PASS != RESIDUALS)
            results.store<Scan>(results.narrowed<Scan>(result),
                                chunk + 1 == (unsigned)chunks ? last_tokens : CHUNK);
        kept += step * plan.kept_bytes;
    }
    if (Scan::FETCHERS_STORE)
        sync_block();
    if (Scan::PASS != RESIDUALS)
        own.template move<true>(problem, state_in(IS_REVERSE ? job.grad_initial : job.final),
                                first);
}

#endif

/* With two scans, neighbouring blocks take one each. */
template <class Scan, class... Other>
__global__ void __launch_bounds__(MOST_WARPS *WARP + FETCHERS, 1)
    scan_tiles(const __grid_constant__ Plan plan) {
#if IK_HAS_TENSOR_CORES
    constexpr unsigned SCANS = 1 + sizeof...(Other);
    if (blockIdx.x % SCANS == 0)
        scan_block<Scan>(plan, blockIdx.x / SCANS);
    else
        (scan_block<Other>(plan, blockIdx.x / SCANS), ...);
#else
    __trap();
#endif
}

int64_t block_count(const Plan &plan, int tiles) {
    const attention_problem &problem = plan.job.problem;
    return problem.sequences * problem.heads * ik_ceil_div(plan.value_pitch / 16, tiles);
}

/* A block has `tiles` times 16 columns. */
template <bool HAS_BETA, bool READS_INPUTS, int PARTS>
ik_status launch(const ik_queue *queue, const Plan &plan, Pass pass, int tiles) {
    using Outputs = Scan<HAS_BETA, READS_INPUTS, OUTPUTS, PARTS>;
    using Reverse = Scan<HAS_BETA, READS_INPUTS, REVERSE, PARTS>;
    using Residuals = Scan<HAS_BETA, READS_INPUTS, RESIDUALS, PARTS>;
    tiles = (int)ik_min(tiles, plan.value_pitch / 16);
    const int64_t bytes =
        (pass == OUTPUTS ? Outputs::BYTES : ik_max(Reverse::BYTES, Residuals::BYTES)) +
        (PARTS > 1 ? tiles * sizeof(Exchange) : 0);
    if (PARTS > 1 && bytes > queue->gpu->max_shared_bytes)
        return launch<HAS_BETA, READS_INPUTS, 1>(queue, plan, pass, tiles);
    return ik_cuda_launch(queue, "running the delta rule",
                          pass == OUTPUTS   ? scan_tiles<Outputs>
                          : pass == REVERSE ? scan_tiles<Reverse>
                                            : scan_tiles<Reverse, Residuals>,
                          grid_of(block_count(plan, tiles) * (pass == BOTH_WAYS ? 2 : 1)),
                          tiles * PARTS * WARP + FETCHERS, bytes, plan);
}

/* Narrow blocks spread few heads over the card, and wide ones fetch each record less often. */
template <bool HAS_BETA, bool READS_INPUTS>
ik_status spread(const ik_queue *queue, const Plan &plan, Pass pass) {
    const int scans = pass == BOTH_WAYS ? 2 : 1;
    int tiles = 2;
    while (tiles < MOST_WARPS && scans * block_count(plan, tiles) > queue->gpu->multiprocessors)
        tiles *= 2;
    return (tiles <= (HAS_BETA ? 4 : 2)
                ? launch<HAS_BETA, READS_INPUTS, 2>
                : launch<HAS_BETA, READS_INPUTS, 1>)(queue, plan, pass, tiles);
}

} // namespace

ik_status scan_on_tensor_cores(const ik_queue *queue, const Plan &plan, Pass pass) {
    return (plan.reads_inputs           ? spread<true, true>
            : plan.job.problem.has_beta ? spread<true, false>
                                        : spread<false, false>)(queue, plan, pass);
}

} // namespace delta
