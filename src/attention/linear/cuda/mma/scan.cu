/* The scan on tensor cores with mma.sync, for sm_80 and later.
 *
 * Floor per token and head: read x, y and z and write the output, 2 (K + V) elements. The 2 K V
 * multiply-adds, and about half as many again for the scores, hide behind that in 16-bit dtypes.
 *
 * A block takes one segment of one head. Tiles of tokens arrive by cp.async, several ahead, and
 * there is one barrier a tile. A block that has a multiprocessor to itself gets producer warps that
 * only move data, since nothing else would run while its own warps did so.
 *
 * Order: each slice of the state's rows is summed on its own, and the slices are added ascending.
 */
#include "attention/linear/cuda/mma/warp.cuh"

namespace {

/* Two tiles a warp halve the reads of shared memory, and need more registers. */
template <class Format> __host__ __device__ constexpr int most_warps(int tiles) {
    return tiles == 1 ? 16 : sizeof(typename Format::Element) == 2 ? 12 : 8;
}

template <class Format, int TILES, bool HAS_TABLE>
__global__ void __launch_bounds__(most_warps<Format>(TILES) * WARP, 1)
    scan_tiles(const __grid_constant__ attention_pass job, const __grid_constant__ Tiling tiling) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ __align__(128) char stages[];
    __shared__ Task task;
    if (threadIdx.x < WARP)
        describe_task(task, job, tiling, sizeof(typename Format::Element));
    __syncthreads();
    if (!task.has_work)
        return;
    const attention_scan &scan = job.scans[task.scan];
    /* The shuffle tells the compiler that a warp branches as one. */
    const int warp = __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0);
    const int producer = warp - tiling.first_producer, slice = warp / tiling.slice_warps;
    const int place = warp % tiling.slice_warps, column = 16 * TILES * place;
    const bool computes = slice < tiling.slices, moves = producer >= 0;
    const bool has_outputs = task.output_count > 0, normalizes = attention_has_ones(&job, &scan);
    const int tiles = (task.tokens + tiling.tokens - 1) / tiling.tokens;

    WarpScan<Format, TILES, HAS_TABLE> own;
    own.is_reverse = attention_is_reverse(&scan);
    own.diagonal = own.seen_by(own.g()) >> 2 * own.t();
    own.holds_ones = place == tiling.column_warps;
    own.has_extra_row = slice == 0 && attention_has_extra_row(&job, &scan);
    own.first_row = slice * SLICE;
    own.first_column = task.first_column + (own.holds_ones ? 0 : column);
    own.template move_state<false>(task.source, scan, 1);
    const int z_column = own.holds_ones ? 0 : column;
    const int z_offset = tiling.z_offset + z_column / SLICE * Format::PANEL_BYTES +
                         z_column % SLICE * sizeof(typename Format::Element);
    float *const sums = (float *)(stages + tiling.stages * tiling.stage_bytes);

    auto first_of = [&](int tile) {
        return (own.is_reverse ? tiles - 1 - tile : tile) * tiling.tokens;
    };
    auto tokens_of = [&](int tile) { return min(tiling.tokens, task.tokens - first_of(tile)); };

    /* Round n fetches into the stage that round n - 1 read, and writes out that round's sums. */
    int filling = 0;
#pragma unroll 1
    for (int tile = 1 - tiling.stages; tile <= tiles; tile++) {
        if (tile >= 0) {
            fragments::wait_for_copies(tiling.stages - 2);
            __syncthreads();
        }
        int ahead = tile + tiling.stages - 1;
        if (moves && ahead < tiles)
            fetch_tile<Format, HAS_TABLE>(stages + filling * tiling.stage_bytes, task, tiling,
                                          producer, first_of(ahead), tokens_of(ahead));
        fragments::commit_copies();
        filling = filling + 1 == tiling.stages ? 0 : filling + 1;
        if (moves && has_outputs && tile > 0)
            write_tile<Format>(sums + (~tile & 1) * tiling.buffer_sums, task, tiling, producer,
                               normalizes, first_of(tile - 1), tokens_of(tile - 1));
        if (!computes || tile < 0 || tile == tiles)
            continue;

        const int tokens = tokens_of(tile), steps = (tokens + STEP - 1) / STEP;
#pragma unroll 1
        for (int done = 0; done < steps; done++) {
            int index = own.is_reverse ? steps - 1 - done : done;
            const char *step = stages + filling * tiling.stage_bytes + index * tiling.step_bytes;
            const char *panels = step + slice * Format::PANEL_BYTES;
            StepView view = {panels + tiling.x_offset,
                             panels,
                             step + z_offset,
                             (const float4 *)(step + tiling.table_offset),
                             sums + (tile & 1) * tiling.buffer_sums + slice * tiling.slice_sums +
                                 index * STEP * tiling.sum_pitch + column,
                             tiling.sum_pitch,
                             min(STEP, tokens - index * STEP)};
            if (HAS_TABLE && scan.checkpoints.matrix) {
                int64_t token = task.range.from + first_of(tile) + index * STEP;
                if (attention_is_checkpoint(&scan, &task.range, token))
                    own.template move_state<true>(
                        attention_checkpoint(&job.problem, &scan, &task.range, token), scan, 1);
            }
            if (has_outputs)
                own.run_step(view);
            else
                own.update_state(view);
        }
    }
    if (computes)
        own.template move_state<true>(task.target, scan, (float)scan.leaving_scale);
    if (job.summarises && task.first_column == 0 && warp == 0)
        store_segment_decay<float>(job.problem, scan, task.range);
#endif
}

constexpr int MOST_RESIDENT = 3, PRODUCER_WARPS = 4, SCHEDULERS = 4;
constexpr int TASK_BYTES = 1024;
static_assert(sizeof(Task) <= TASK_BYTES);

/* Shares the state among at most `warps` warps a block, or as few as the slices need. */
Tiling share_state(const attention_pass *job, int panel_bytes, int tiles, int warps) {
    const attention_scan *scan = job->scans;
    Tiling tiling = {};
    int ones = attention_has_ones(job, scan), all = (int)ik_ceil_div(scan->columns, 16 * tiles);
    tiling.slices = (int)ik_ceil_div(scan->rows, SLICE);
    int64_t most = ik_min(ik_max(1, warps / tiling.slices - ones), MOST_COLUMNS / (16 * tiles));
    tiling.column_blocks = (int)ik_ceil_div(all, most);
    tiling.column_warps = (int)ik_ceil_div(all, tiling.column_blocks);
    tiling.slice_warps = tiling.column_warps + ones;
    tiling.columns = 16 * tiles * tiling.column_warps;
    tiling.panel_bytes = panel_bytes;
    tiling.z_offset = tiling.slices * panel_bytes;
    tiling.table_offset = tiling.z_offset + (int)ik_ceil_div(tiling.columns, SLICE) * panel_bytes;
    tiling.x_offset = tiling.table_offset + (job->problem.table ? TABLE_BYTES : 0);
    tiling.step_bytes = tiling.x_offset + (job->summarises ? 0 : tiling.slices * panel_bytes);
    tiling.sum_pitch = job->summarises ? 0 : tiling.columns + 4;
    return tiling;
}

/* Takes the deepest pipeline that lets `resident` blocks share a multiprocessor. Returns its
 * shared memory, or 0 if none does. */
int fit_pipeline(Tiling *tiling, const ik_gpu_properties *gpu, int resident) {
    const int choices[][2] = {{64, 4}, {32, 4}, {32, 3}, {16, 4}, {16, 3}, {16, 2}};
    int room = (gpu->max_shared_bytes + BLOCK_OVERHEAD_BYTES) / resident - BLOCK_OVERHEAD_BYTES;
    for (const int *choice : choices) {
        tiling->tokens = choice[0];
        tiling->stages = choice[1];
        tiling->stage_bytes = tiling->tokens / STEP * tiling->step_bytes;
        tiling->slice_sums = tiling->tokens * tiling->sum_pitch;
        tiling->buffer_sums = tiling->slices * tiling->slice_sums;
        int bytes = tiling->stages * tiling->stage_bytes + 2 * tiling->buffer_sums * sizeof(float);
        if (bytes + TASK_BYTES <= room)
            return bytes;
    }
    return 0;
}

template <class Format>
ik_status launch(const ik_queue *queue, const attention_pass *job, bool *taken) {
    const ik_gpu_properties *gpu = queue->gpu;
    const int64_t tasks = scan_tasks(job);
    auto share = [&](int tiles, int warps) {
        return share_state(job, Format::PANEL_BYTES, tiles, warps);
    };
    auto warps_of = [](const Tiling &tiling) { return tiling.slices * tiling.slice_warps; };
    auto fits = [&](Tiling tiling) { return fit_pipeline(&tiling, gpu, 1) > 0; };

    /* Other kernels round differently, so this choice must not depend on the batch. */
    Tiling tiling = share(1, SCHEDULERS);
    *taken = fits(tiling);
    if (!*taken)
        return IK_OK;
    int tiles = 1;
    if (tasks * tiling.column_blocks > gpu->multiprocessors) {
        Tiling narrow = share(1, most_warps<Format>(1)), wide = share(2, most_warps<Format>(2));
        Tiling middle = share(1, 2 * SCHEDULERS);
        if (tasks * middle.column_blocks <= gpu->multiprocessors && fits(middle)) {
            tiling = middle;
        } else if (!job->problem.table && warps_of(wide) >= 6 &&
                   warps_of(wide) <= most_warps<Format>(2) && job->scans->columns > 16 &&
                   fits(wide)) {
            tiling = wide;
            tiles = 2;
        } else if (fits(narrow)) {
            tiling = narrow;
        }
    }
    auto kernel = job->problem.table ? scan_tiles<Format, 1, true>
                  : tiles == 2       ? scan_tiles<Format, 2, false>
                                     : scan_tiles<Format, 1, false>;
    cudaFuncAttributes attributes;
    IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&attributes, kernel), "loading attention"));
    *taken = attributes.ptxVersion >= 80;
    if (!*taken)
        return IK_OK;

    int64_t blocks = tasks * tiling.column_blocks;
    int threads = warps_of(tiling) * WARP, bytes = 0;
    int64_t by_registers = REGISTERS / (threads * ik_round_up(ik_max(1, attributes.numRegs), 8));
    int64_t resident = ik_min(ik_ceil_div(blocks, gpu->multiprocessors), MOST_RESIDENT);
    resident = ik_max(1, ik_min(resident, by_registers));
    while (!(bytes = fit_pipeline(&tiling, gpu, (int)resident)))
        resident--;
    bool has_producers =
        resident == 1 && warps_of(tiling) + PRODUCER_WARPS <= most_warps<Format>(tiles);
    tiling.first_producer = has_producers ? warps_of(tiling) : 0;
    tiling.producers = has_producers ? PRODUCER_WARPS : warps_of(tiling);
    return ik_cuda_launch(queue, "running attention", kernel, grid_of(blocks),
                          (tiling.first_producer + tiling.producers) * WARP, bytes, *job, tiling);
}

} // namespace

ik_status attention_scan_on_tensor_cores(const ik_queue *queue, const attention_pass *job,
                                         bool *taken) {
    switch (job->problem.dtype) {
    case IK_BFLOAT16:
        return launch<fragments::Bfloat16>(queue, job, taken);
    case IK_FLOAT16:
        return launch<fragments::Float16>(queue, job, taken);
    case IK_FLOAT32:
        return launch<fragments::Float32>(queue, job, taken);
    default:
        *taken = false;
        return IK_OK;
    }
}
