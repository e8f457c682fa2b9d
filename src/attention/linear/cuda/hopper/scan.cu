/* The scan by warp groups, for sm_90a: states of up to 256 rows in bfloat16, and 128 in float32.
 *
 * Floor per token and head: read x, y and z and write the output, 2 (K + V) elements. At size 64
 * the four products of a chunk take the tensor cores a fifth of that time in bfloat16. float32 is
 * split into three planes, for six times the products.
 *
 * A block takes one segment of one head, a chunk at a time. Its first warp group is the producer.
 * Each other is a consumer, which holds 64 columns of the state, or the column of ones. Barriers
 * separate a chunk's three phases:
 *
 *   the producer                    the consumers
 *   splits y                        multiply the state by x
 *   computes the scores             add y^T z to the state
 *   splits the next x; factors      add the scores times z, and write the output's tile
 *
 * Each input is refilled after its last use. bfloat16 needs no splits, so the first two are one.
 *
 * The scan for dq runs forward and those for dk and dv backward, so k, v and do would come from
 * memory twice. Given its last state in `ends`, it rewinds instead: it runs backward beside them,
 * sharing their reads in L2, and subtracts each chunk from the state. That can cancel, or meet a
 * NaN. So it must arrive at the initial state to within bfloat16's rounding, or the block runs
 * again, forward.
 *
 * Order: an output is the state's terms, slice by slice, and then the chunk's own.
 */
#include "attention/linear/cuda/hopper/consumer.cuh"
#include "attention/linear/cuda/hopper/plan.cuh"

namespace {

constexpr int GROUP = warpgroup::THREADS;

template <int PLANES, int SLICES, bool HAS_TABLE>
constexpr bool CAN_REWIND = PLANES == 1 && SLICES <= 2 && !HAS_TABLE;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The producer group's loop: it moves tiles, and computes scores and decay factors. */
template <class Format, int PLANES, int SLICES, bool HAS_TABLE>
IK_DEVICE void run_producer(char *shared, Task &task, const attention_pass &job,
                            const Layout &layout) {
    constexpr int SIZE = sizeof(typename Format::Element), SLICE_BYTES = PLANES * PANEL_BYTES;
    constexpr int Y = 1 << OF_Y, X = 1 << OF_X, Z = 1 << OF_Z;
    constexpr bool SPLITS = PLANES > 1;
    ChunkFactors &factors = *(ChunkFactors *)(shared + layout.factors);
    const Producer<SIZE> producer(shared, task, job, layout);
    const GroupScores<PLANES, SLICES, HAS_TABLE> scores = {
        producer.is_reverse, job.problem.gated,
        attention_has_extra_row(&job, &job.scans[producer.scan])};
    auto split = [&](PipelineState now, int operand) {
        if (!producer.has(now.chunk))
            return;
        const char *tile = shared + now.stage * layout.stage_bytes + layout.tiles[operand];
#pragma unroll 1
        for (int slice = 0; slice < SLICES; slice++)
            split_tile<Format, PLANES>(shared + layout.planes +
                                           (operand * SLICES + slice) * SLICE_BYTES,
                                       tile + slice * SIZE * SIDE * CHUNK);
        warpgroup::fence_async_proxy();
    };

    /* The iterations before the first chunk fill the pipeline. */
    TokenEntry entry = {};
    if (HAS_TABLE && producer.warp < 2 && producer.has(0))
        entry.load(task.entries + producer.first_of(0) * TOKEN_FIELDS, producer.tokens_of(0));
#pragma unroll 1
    for (PipelineState now = {-layout.stages, 0, -1};;) {
        const PipelineState next = now.next(layout);
        const bool is_past = now.chunk == producer.chunks;
        sync_block();
        if (SPLITS || is_past)
            producer.store(now.chunk - 1);
        if (is_past)
            break;
        if constexpr (SPLITS) {
            producer.template refill<X>(now);
            split(now, OF_Y);
            producer.template await<Z>(now, 1);
            producer.release_output(); /* the scores take its place */
            sync_block();
            producer.template refill<Y>(now);
        }
        if (now.chunk >= 0 && producer.has_outputs) {
            const char *y = shared + (SPLITS ? layout.planes : now.stage * layout.stage_bytes);
            scores.write(shared + layout.scores, y + SLICES * SLICE_BYTES, y, factors);
        }
        if constexpr (SPLITS) {
            producer.template await<X>(next, 1);
            sync_block();
            producer.template refill<Z>(now);
            if (producer.has_outputs)
                split(next, OF_X);
        } else {
            producer.release_output();
            sync_block();
            producer.store(now.chunk - 1);
            producer.template refill<X | Y | Z>(now);
        }
        if (HAS_TABLE && producer.warp < 2 && producer.has(next.chunk)) {
            entry.find_factors(factors, producer.tokens_of(next.chunk), producer.is_reverse);
            if (producer.has(next.chunk + 1))
                entry.load(task.entries + producer.first_of(next.chunk + 1) * TOKEN_FIELDS,
                           producer.tokens_of(next.chunk + 1));
        }
        producer.template await<SPLITS ? Y : X | Y | Z>(next,
                                                        SPLITS ? 1 : min(layout.stages - 1, 2));
        now = next;
    }
    if (job.summarises && task.first_column == 0 && producer.warp == 0)
        store_segment_decay<float>(job.problem, job.scans[producer.scan], task.range);
    producer.release_output();
}

/* Stores the chunk's denominators, and their reciprocals for the other consumers. Called by the
 * first warp of the group with the column of ones, whose first row of outputs is q.z. */
IK_DEVICE void store_denominators(Task &task, const attention_pass &job, const Sums &out, int first,
                                  int tokens) {
    if (own_row(0) == 0) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair += 2)
            *(float2 *)(task.reciprocals + own_column(pair)) = {out[2 * pair], out[2 * pair + 1]};
    }
    __syncwarp();
    const attention_rows &kept = job.denominator;
#pragma unroll 1
    for (int token = threadIdx.x % WARP; token < CHUNK; token += WARP) {
        const float denominator = fmaf(task.scale, task.reciprocals[token], (float)job.eps);
        task.reciprocals[token] = __fdividef(task.scale, denominator);
        if (kept.view.data && task.first_column == 0 && token < tokens)
            ((float *)kept.view
                 .data)[attention_row(&kept, &task.range, task.range.from + first + token)] =
                denominator;
    }
}

/* A consumer group's loop over the chunks. Returns whether this warp rewound inaccurately. */
template <class Format, int PLANES, int SLICES, bool HAS_TABLE, bool IN_ORDER>
IK_DEVICE bool run_consumer(char *shared, Task &task, const attention_pass &job,
                            const Layout &layout) {
    constexpr int TILE_BYTES = sizeof(typename Format::Element) * SIDE * CHUNK;
    constexpr bool SPLITS = PLANES > 1, REWINDS = CAN_REWIND<PLANES, SLICES, HAS_TABLE>;
    const ChunkFactors &factors = *(const ChunkFactors *)(shared + layout.factors);
    const ChunkOrder order(task, job);
    const attention_scan &scan = job.scans[order.scan];
    const int warp = uniform(threadIdx.x / WARP) - 4;
    const bool normalizes = attention_has_ones(&job, &scan);
#pragma unroll 1
    for (int left = layout.stages * (SPLITS ? 3 : 2); left > 0; left--)
        sync_block(); /* the producer's barriers while it fills the pipeline */

    Consumer<Format, PLANES, SLICES, HAS_TABLE> own;
    own.is_reverse = order.is_reverse;
    own.holds_ones = normalizes && warp >= 4;
    own.has_extra_row = attention_has_extra_row(&job, &scan);
    const int place = own.holds_ones ? 0 : warp / 4;
    own.first_column = task.first_column + place * SIDE;
    own.template move_state<false>(REWINDS && order.rewinds
                                       ? attention_end(&job.problem, &scan, &task.range)
                                       : attention_source(&job, &scan, &task.range),
                                   scan, 1);
    bool is_inaccurate = false;
    /* The first segment's summary starts from the initial state, so it is the scan's own state. */
    const bool folds = IN_ORDER && scan.folds && uniform(!attention_is_last(&scan, &task.range));
    const bool summarises = folds && uniform(!attention_is_first(&scan, &task.range));
    Sums summary = {};
    auto summarise = [&](const Pairs(&z)[PLANES], const char *y) {
        if (!summarises)
            return;
        warpgroup::start_product<PLANES, warpgroup::DOWN>(summary, true, z, y);
        warpgroup::finish_products();
        warpgroup::fence_registers(summary);
    };

#pragma unroll 1
    for (PipelineState now = {}; now.chunk < order.chunks; now = now.next(layout)) {
        const char *const tiles = shared + now.stage * layout.stage_bytes;
        const char *const y = SPLITS ? shared + layout.planes : tiles;
        const char *const z_tile = tiles + layout.tiles[OF_Z] + place * TILE_BYTES;
        const int first = order.first_of(now.chunk);
        if (HAS_TABLE && scan.checkpoints.matrix) {
            const int64_t step = task.range.from + first + (own.is_reverse ? CHUNK - STEP : 0);
            if (attention_is_checkpoint(&scan, &task.range, step))
                own.template move_state<true>(
                    attention_checkpoint(&job.problem, &scan, &task.range, step), scan, 1);
        }
        sync_block();
        Pairs z[PLANES];
        if (!order.has_outputs) {
            if (SPLITS)
                sync_block();
            own.update_state(z, y, z_tile, factors);
            own.finish_state();
            summarise(z, y);
            sync_block();
            continue;
        }

        Sums out;
        const char *const x = y + SLICES * own.SLICE_BYTES;
        if (!REWINDS || !order.rewinds) {
            own.read_state(out, x, factors);
            if (SPLITS)
                sync_block();
            own.update_state(z, y, z_tile, factors);
            own.finish_state();
            warpgroup::fence_registers(out);
            summarise(z, y);
        } else if constexpr (REWINDS) {
            const float norm = first == 0 ? own.norm() : 0;
            own.undo_update(z, y, z_tile);
            if (first == 0) {
                const float error =
                    own.replace_state(attention_source(&job, &scan, &task.range), scan);
                is_inaccurate = !(error <= 0x1p-8F * norm && isfinite(norm));
            }
            own.read_state(out, x, factors);
            warpgroup::finish_products();
            warpgroup::fence_registers(out);
        }
        if (HAS_TABLE)
            own.read_z(z, z_tile);
        own.remove_non_finite(z, out);
        sync_block();

        own.add_chunk(out, z, shared + layout.scores);
        if (normalizes && warp == 4)
            store_denominators(task, job, out, first, order.tokens_of(now.chunk));
        if (normalizes || SPLITS) /* whose output takes the place of the scores */
            sync_warps(1, blockDim.x - GROUP);
        if (normalizes) {
            scale_by_token(out, task.reciprocals);
        } else {
#pragma unroll
            for (float &sum : out)
                sum *= task.scale;
        }
        if (!own.holds_ones)
            write_columns<Format>(shared + layout.tiles[OF_OUT] +
                                      (now.chunk & 1) * layout.odd_output + place * TILE_BYTES,
                                  out);
        warpgroup::fence_async_proxy();
    }
    sync_block();
    if (summarises) {
        own.template move_state<false>(attention_source(&job, &scan, &task.range), scan, 1);
#pragma unroll
        for (int index = 0; index < 2 * PAIRS; index++)
            own.state[0][index] += summary[index];
    }
    const bool leaves_end = REWINDS && scan.kind == ATTENTION_OUTPUT && layout.uses_ends &&
                            attention_has_end(&scan, &task.range) &&
                            attention_is_last(&scan, &task.range);
#pragma unroll 1
    for (int is_end = 0; is_end <= leaves_end; is_end++) {
        const attention_state target = is_end ? attention_end(&job.problem, &scan, &task.range)
                                              : attention_target(&job, &scan, &task.range);
        if (target.matrix || target.normalizer)
            own.template move_state<true>(target, scan, folds ? 1 : (float)scan.leaving_scale);
    }
    return is_inaccurate;
}

/* Returns whether the block must start again. */
template <class Format, int PLANES, int SLICES, bool HAS_TABLE, bool IN_ORDER>
IK_DEVICE bool run_task(char *shared, Task &task, const attention_pass &job, const Layout &layout,
                        bool may_rewind) {
    if (threadIdx.x < WARP)
        describe_task(task, job, layout, sizeof(typename Format::Element), may_rewind);
    /* Nothing else writes all the columns that pad a tile. */
    if (job.scans->rows != SLICES * SIDE || job.scans->columns % SIDE)
        clear_tiles(shared, layout.stages * layout.stage_bytes);
    warpgroup::fence_async_proxy();
    __syncthreads();
    if (!uniform(task.has_work))
        return false;
    bool is_inaccurate = false;
    /* The larger kernels start with 168 registers a thread, which the three groups then
     * redistribute. */
    constexpr int CONSUMER_REGISTERS = SLICES == 4 ? 216 : PLANES * SLICES == 6 ? 200 : 192;
    /* A second attempt starts as the first did, so each group restores its count. */
    constexpr bool RESTORES = PLANES * SLICES > 1 && CAN_REWIND<PLANES, SLICES, HAS_TABLE>;
    if (uniform(threadIdx.x < GROUP)) {
        if constexpr (PLANES * SLICES > 1)
            warpgroup::release_registers<3 * 168 - 2 * CONSUMER_REGISTERS>();
        run_producer<Format, PLANES, SLICES, HAS_TABLE>(shared, task, job, layout);
        if constexpr (RESTORES)
            warpgroup::acquire_registers<168>();
    } else {
        if constexpr (PLANES * SLICES > 1)
            warpgroup::acquire_registers<CONSUMER_REGISTERS>();
        is_inaccurate =
            run_consumer<Format, PLANES, SLICES, HAS_TABLE, IN_ORDER>(shared, task, job, layout);
        if constexpr (RESTORES)
            warpgroup::release_registers<168>();
    }
    return may_rewind && uniform(task.rewinds) && __syncthreads_or(is_inaccurate);
}

#endif

/* A block has three groups at most. The smallest kernel leaves registers for two blocks of two. */
template <class Format, int PLANES, int SLICES, bool HAS_TABLE, bool IN_ORDER = false>
__global__ void
__launch_bounds__(hopper_threads((PLANES * SLICES == 1 && !IN_ORDER ? 4 : 3) * GROUP), 1)
    scan_chunks(const __grid_constant__ Layout layout, const __grid_constant__ attention_pass job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) char shared[];
    constexpr bool REWINDS = CAN_REWIND<PLANES, SLICES, HAS_TABLE>;
    Task *const tasks = (Task *)(shared + layout.task); /* one for each attempt */
#pragma unroll 1
    for (int attempt = 0; run_task<Format, PLANES, SLICES, HAS_TABLE, IN_ORDER>(
             shared, tasks[attempt], job, layout, REWINDS && attempt == 0);
         attempt++)
        bulk::finish_stores();
#endif
}

template <class Format, int PLANES, int SLICES>
ik_status launch(const ik_queue *queue, const attention_pass *job, bool *taken) {
    auto kernel = job->problem.table ? scan_chunks<Format, PLANES, SLICES, true>
                                     : scan_chunks<Format, PLANES, SLICES, false>;
    if constexpr (PLANES * SLICES == 1)
        kernel = job->in_order ? scan_chunks<Format, 1, 1, false, true> : kernel;
    cudaFuncAttributes attributes;
    IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&attributes, kernel), "loading attention"));
    *taken = is_built_for_hopper(attributes);
    if (!*taken)
        return IK_OK;
    const HopperPlan plan = plan_for_hopper(queue->gpu, job, PLANES, SLICES, attributes.numRegs);
    return ik_cuda_launch(queue, "running attention", kernel, grid_of(plan.blocks), plan.threads,
                          plan.shared_bytes, plan.layout, *job);
}

} // namespace

/* Only the smallest kernel has the registers for a summary. */
bool attention_goes_in_order_on_hopper(const ik_queue *queue, const attention_problem *problem) {
    cudaFuncAttributes attributes;
    return queue->gpu->compute_capability == 90 && problem->dtype == IK_BFLOAT16 &&
           !problem->table && !problem->normalize &&
           ik_max(problem->keys, problem->values) <= SIDE &&
           fills_waves(queue->gpu, problem->sequences * problem->heads) &&
           cudaFuncGetAttributes(
               &attributes, scan_chunks<fragments::Bfloat16, 1, 1, false, true>) == cudaSuccess &&
           is_built_for_hopper(attributes);
}

ik_status attention_scan_on_hopper(const ik_queue *queue, const attention_pass *job, bool *taken) {
    using fragments::Bfloat16, fragments::Float32;
    const int rows = job->scans->rows, dtype = job->problem.dtype;
    *taken = false;
    if (queue->gpu->compute_capability != 90)
        return IK_OK;
    /* The largest kernel is slow without bulk copies, which need rows of a multiple of 16 bytes. */
    const bool fits_tma = rows % 8 == 0 && job->scans->columns % 8 == 0;
    if (dtype == IK_BFLOAT16 && rows <= (fits_tma ? 4 : 2) * SIDE)
        return rows <= SIDE       ? launch<Bfloat16, 1, 1>(queue, job, taken)
               : rows <= 2 * SIDE ? launch<Bfloat16, 1, 2>(queue, job, taken)
                                  : launch<Bfloat16, 1, 4>(queue, job, taken);
    if (dtype == IK_FLOAT32 && rows <= 2 * SIDE)
        return rows <= SIDE ? launch<Float32, 3, 1>(queue, job, taken)
                            : launch<Float32, 3, 2>(queue, job, taken);
    return IK_OK;
}
