/* The scans on tensor cores, for 16-bit dtypes and up to 128 keys.
 *
 * Floor per chunk and warp, in 16 x 8 x 16 products of the forward pass: 38 without beta, 92 with
 * it where the plan reads inputs, and else 124. A sequence's chunks are in series, so a call with
 * few heads waits on one warp's latency instead.
 *
 * Warps split the state's columns and share nothing but the stages, which one more warp fills. So
 * no sum depends on how many warps a block has. */
#include "attention/delta/cuda/mma/warp.cuh"

namespace delta {
namespace {

constexpr int MOST_WARPS = MMA_KEYS / 16; /* as many columns as a panel has */

template <class Scan>
__global__ void __launch_bounds__((MOST_WARPS + 1) * WARP, 1)
    scan_tiles(const __grid_constant__ Plan plan) {
#if IK_HAS_TENSOR_CORES
    constexpr bool IS_REVERSE = Scan::IS_REVERSE;
    extern __shared__ __align__(128) char stages[];
    const delta_job &job = plan.job;
    const attention_problem &problem = job.problem;
    const int warp = threadIdx.x / WARP, width = (blockDim.x / WARP - 1) * 16;
    const unsigned blocks = (plan.value_pitch + width - 1) / width;
    const attention_range range = delta_sequence(&problem, blockIdx.x / blocks);
    const int block_column = blockIdx.x % blocks * width, first = block_column + 16 * warp;
    const int64_t chunks = ik_ceil_div(range.length, CHUNK);
    if (16 * warp == width)
        return fetch_chunks<Scan>(stages, plan, range, block_column, width);
    if (first >= plan.value_pitch) {
        for (int64_t done = 0; done < chunks; done++)
            sync_block();
        return;
    }
    auto state_in = [&](const attention_states &states) {
        return attention_state_at(&problem, &states, range.sequence, range.head, false);
    };
    const Results results(IS_REVERSE ? job.grad_v : job.out, range, first);
    constexpr int KINDS = Scan::HAS_BETA ? KINDS_KEPT : GRAD_UPDATE;
    char *const kept = plan.kept + task_of(problem, range, CHUNK, 0) * plan.kept_bytes +
                       first / 16 * KINDS * TILE_BYTES;
    char *const checkpoints = plan.checkpoints[IS_REVERSE] +
                              task_of(problem, range, SPAN, 0) * plan.checkpoint_bytes +
                              first / 16 * PLANE_BYTES;
    ScanWarp<Scan> own;
    own.template move<false>(problem, state_in(IS_REVERSE ? job.grad_final : job.initial), first);
    int stage = 0;
#pragma unroll 1
    for (int64_t done = 0; done < chunks; done++) {
        const uint64_t chunk = IS_REVERSE ? chunks - 1 - done : done;
        if (Scan::PASS != OUTPUTS && (done == 0 || (chunk + IS_REVERSE) % SPAN_CHUNKS == 0)) {
            char *const to =
                checkpoints + chunk / SPAN_CHUNKS * problem.heads * plan.checkpoint_bytes;
#pragma unroll
            for (int tile = 0; tile < KEY_TILES; tile++)
                write_tile(to + tile * TILE_BYTES, rounded(own.state[tile]));
        }
        sync_block();
        own.stage = stages + stage * Scan::STAGE_BYTES;
        own.address = fragments::shared_address(own.stage);
        stage = stage + 1 == Scan::STAGES ? 0 : stage + 1;
        const Sums given = widened(read_tile<true, true>(own.address + Scan::VALUES + 32 * warp),
                                   !Scan::READS_INPUTS && problem.dtype == IK_FLOAT16);
        char *const own_kept = kept + chunk * problem.heads * plan.kept_bytes;
        const Sums result =
            IS_REVERSE ? own.reverse(given, own_kept) : own.forward(given, own_kept);
        if (Scan::PASS != RESIDUALS)
            results.store(result, chunk * CHUNK, (int)ik_min(CHUNK, range.length - chunk * CHUNK));
    }
    if (Scan::PASS != RESIDUALS)
        own.template move<true>(problem, state_in(IS_REVERSE ? job.grad_initial : job.final),
                                first);
#else
    __trap();
#endif
}

/* Narrow blocks spread few heads over the card, and wide ones fetch each record less often. */
template <class Scan> ik_status launch(const ik_queue *queue, const Plan &plan) {
    const int64_t heads = plan.job.problem.sequences * plan.job.problem.heads;
    const int tiles = plan.value_pitch / 16;
    int warps = 4;
    while (warps < MOST_WARPS && heads * ik_ceil_div(tiles, warps) > queue->gpu->multiprocessors)
        warps *= 2;
    warps = (int)ik_min(warps, tiles);
    return ik_cuda_launch(queue, "running the delta rule", scan_tiles<Scan>,
                          grid_of(heads * ik_ceil_div(tiles, warps)), (warps + 1) * WARP,
                          Scan::STAGES * Scan::STAGE_BYTES, plan);
}

template <Pass PASS> ik_status launch_pass(const ik_queue *queue, const Plan &plan) {
    if (plan.reads_inputs)
        return launch<Scan<true, true, PASS>>(queue, plan);
    return plan.job.problem.has_beta ? launch<Scan<true, false, PASS>>(queue, plan)
                                     : launch<Scan<false, false, PASS>>(queue, plan);
}

} // namespace

ik_status scan_on_tensor_cores(const ik_queue *queue, const Plan &plan, Pass pass) {
    return pass == OUTPUTS     ? launch_pass<OUTPUTS>(queue, plan)
           : pass == RESIDUALS ? launch_pass<RESIDUALS>(queue, plan)
                               : launch_pass<REVERSE>(queue, plan);
}

} // namespace delta
