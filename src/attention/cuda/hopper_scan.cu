/* The scan by warp groups, for sm_90a: states of up to 256 rows in bfloat16, and 128 in float32.
 *
 * Floor per token and head: read x, y and z and write the output, 2 (K + V) elements. At size 64
 * the four products of a chunk take the tensor cores a fifth of that time in bfloat16. float32 is
 * split into three planes, for six times the products.
 *
 * A block takes one segment of one head, a chunk at a time. Its first group feeds the others, each
 * of which carries 64 columns of the state, or the column of ones. Barriers part a chunk's phases:
 *
 *   the first group                 the others
 *   splits y                        read the state with x
 *   finds the scores                add y^T z to the state
 *   splits the next x; factors      add the scores times z, and write the output's tile
 *
 * Each input is refilled after its last use. bfloat16 needs no splits, so the first two are one.
 *
 * The scan for dq goes against those for dk and dv, so it would read k, v and do from memory again.
 * Given the state at its end, it retraces instead: it goes back beside them, and takes each chunk
 * out of the state. That could cancel, or meet a NaN. So it must arrive at the state that it should
 * have started from, to within bfloat16's rounding, or the block starts again the usual way.
 *
 * Order: an output is the state's terms, slice by slice, and then the chunk's own.
 */
#include "attention/cuda/hopper_group.cuh"
#include "attention/cuda/hopper_plan.cuh"

namespace {

constexpr int GROUP = warpgroup::THREADS;

template <int PLANES, int SLICES, bool HAS_TABLE>
constexpr bool CAN_RETRACE = PLANES == 1 && SLICES == 1 && !HAS_TABLE;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class Format, int PLANES, int SLICES, bool HAS_TABLE>
IK_DEVICE void feed_chunks(char *shared, Task &task, const attention_pass &job,
                           const Layout &layout) {
    constexpr int SIZE = sizeof(typename Format::Element), SLICE_BYTES = PLANES * PANEL_BYTES;
    constexpr int Y = 1 << OF_Y, X = 1 << OF_X, Z = 1 << OF_Z;
    constexpr bool SPLITS = PLANES > 1;
    ChunkFactors &factors = *(ChunkFactors *)(shared + layout.factors);
    const Traffic<SIZE> traffic(shared, task, job, layout);
    const GroupScores<PLANES, SLICES, HAS_TABLE> scores = {
        traffic.is_reverse, job.problem.gated,
        attention_has_extra_row(&job, &job.scans[traffic.scan])};
    auto split = [&](Turn turn, int operand) {
        if (!traffic.has(turn.chunk))
            return;
        const char *tile = shared + turn.stage * layout.stage_bytes + layout.tiles[operand];
#pragma unroll 1
        for (int slice = 0; slice < SLICES; slice++)
            split_tile<Format, PLANES>(shared + layout.planes +
                                           (operand * SLICES + slice) * SLICE_BYTES,
                                       tile + slice * SIZE * SIDE * CHUNK);
        warpgroup::publish_panels();
    };

    /* The turns before the first chunk fill the stages. */
    TokenEntry entry = {};
    if (HAS_TABLE && traffic.warp < 2 && traffic.has(0))
        entry.load(task.entries + traffic.first_of(0) * TOKEN_FIELDS, traffic.tokens_of(0));
#pragma unroll 1
    for (Turn turn = {-layout.stages, 0, -1};;) {
        const Turn next = turn.next(layout);
        const bool is_past = turn.chunk == traffic.chunks;
        warpgroup::meet_all();
        if (SPLITS || is_past)
            traffic.store(turn.chunk - 1);
        if (is_past)
            break;
        if constexpr (SPLITS) {
            traffic.template refill<X>(turn);
            split(turn, OF_Y);
            traffic.template await<Z>(turn, 1);
            traffic.release_output(); /* the scores take its place */
            warpgroup::meet_all();
            traffic.template refill<Y>(turn);
        }
        if (turn.chunk >= 0 && traffic.has_outputs) {
            const char *y = shared + (SPLITS ? layout.planes : turn.stage * layout.stage_bytes);
            scores.write(shared + layout.scores, y + SLICES * SLICE_BYTES, y, factors);
        }
        if constexpr (SPLITS) {
            traffic.template await<X>(next, 1);
            warpgroup::meet_all();
            traffic.template refill<Z>(turn);
            if (traffic.has_outputs)
                split(next, OF_X);
        } else {
            traffic.release_output();
            warpgroup::meet_all();
            traffic.store(turn.chunk - 1);
            traffic.template refill<X | Y | Z>(turn);
        }
        if (HAS_TABLE && traffic.warp < 2 && traffic.has(next.chunk)) {
            entry.find_factors(factors, traffic.tokens_of(next.chunk), traffic.is_reverse);
            if (traffic.has(next.chunk + 1))
                entry.load(task.entries + traffic.first_of(next.chunk + 1) * TOKEN_FIELDS,
                           traffic.tokens_of(next.chunk + 1));
        }
        traffic.template await<SPLITS ? Y : X | Y | Z>(next,
                                                       SPLITS ? 1 : min(layout.stages - 1, 2));
        turn = next;
    }
    if (job.summarises && task.first_column == 0 && traffic.warp == 0)
        store_segment_decay<float>(job.problem, job.scans[traffic.scan], task.piece);
    traffic.release_output();
}

/* By the first warp of the group with the ones, whose first row of outputs is the sums of the
 * scores. */
IK_DEVICE void share_denominators(Task &task, const attention_pass &job, const Sums &out, int first,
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
        if (kept.data && task.first_column == 0 && token < tokens)
            ((float *)
                 kept.data)[attention_row(&kept, &task.piece, task.piece.from + first + token)] =
                denominator;
    }
}

/* Returns whether this warp retraced and went astray. */
template <class Format, int PLANES, int SLICES, bool HAS_TABLE>
IK_DEVICE bool carry_state(char *shared, Task &task, const attention_pass &job,
                           const Layout &layout) {
    constexpr int TILE_BYTES = sizeof(typename Format::Element) * SIDE * CHUNK;
    constexpr bool SPLITS = PLANES > 1, RETRACES = CAN_RETRACE<PLANES, SLICES, HAS_TABLE>;
    const ChunkFactors &factors = *(const ChunkFactors *)(shared + layout.factors);
    const Course course(task, job);
    const attention_scan &scan = job.scans[course.scan];
    const int warp = uniform(threadIdx.x / WARP) - 4;
    const bool normalizes = attention_has_ones(&job, &scan);
#pragma unroll 1
    for (int left = layout.stages * (SPLITS ? 3 : 2); left > 0; left--)
        warpgroup::meet_all(); /* of the turns that fill the stages */

    GroupScan<Format, PLANES, SLICES, HAS_TABLE> own;
    own.is_reverse = course.is_reverse;
    own.holds_ones = normalizes && warp >= 4;
    own.has_extra_row = attention_has_extra_row(&job, &scan);
    const int place = own.holds_ones ? 0 : warp / 4;
    own.first_column = task.first_column + place * SIDE;
    own.template move_state<false>(RETRACES && course.retraces
                                       ? attention_end(&job.problem, &scan, &task.piece)
                                       : attention_source(&job, &scan, &task.piece),
                                   scan, 1);
    bool is_astray = false;

#pragma unroll 1
    for (Turn turn = {}; turn.chunk < course.chunks; turn = turn.next(layout)) {
        const char *const tiles = shared + turn.stage * layout.stage_bytes;
        const char *const y = SPLITS ? shared + layout.planes : tiles;
        const char *const z_tile = tiles + layout.tiles[OF_Z] + place * TILE_BYTES;
        const int first = course.first_of(turn.chunk);
        if (HAS_TABLE && scan.trail.matrix) {
            const int64_t step = task.piece.from + first + (own.is_reverse ? CHUNK - STEP : 0);
            if (attention_leaves_trail(&scan, &task.piece, step))
                own.template move_state<true>(
                    attention_trail(&job.problem, &scan, &task.piece, step), scan, 1);
        }
        warpgroup::meet_all();
        Pairs z[PLANES];
        if (!course.has_outputs) {
            if (SPLITS)
                warpgroup::meet_all();
            own.update_state(z, y, z_tile, factors);
            own.finish_state();
            warpgroup::meet_all();
            continue;
        }

        Sums out;
        const char *const x = y + SLICES * own.SLICE_BYTES;
        if (!RETRACES || !course.retraces) {
            own.read_state(out, x, factors);
            if (SPLITS)
                warpgroup::meet_all();
            own.update_state(z, y, z_tile, factors);
            own.finish_state();
            warpgroup::pin(out);
        } else if constexpr (RETRACES) {
            const float size = first == 0 ? own.size() : 0;
            own.undo_update(z, y, z_tile);
            if (first == 0) {
                const float error =
                    own.replace_state(attention_source(&job, &scan, &task.piece), scan);
                is_astray = !(error <= 0x1p-8F * size && isfinite(size));
            }
            own.read_state(out, x, factors);
            warpgroup::finish_products();
            warpgroup::pin(out);
        }
        if (HAS_TABLE)
            own.read_z(z, z_tile);
        own.remove_non_finite(z, out);
        warpgroup::meet_all();

        own.add_chunk(out, z, shared + layout.scores);
        if (normalizes && warp == 4)
            share_denominators(task, job, out, first, course.tokens_of(turn.chunk));
        if (normalizes || SPLITS) /* whose output takes the place of the scores */
            warpgroup::meet_apart(blockDim.x - GROUP);
        if (normalizes) {
            scale_by_token(out, task.reciprocals);
        } else {
#pragma unroll
            for (float &sum : out)
                sum *= task.scale;
        }
        if (!own.holds_ones)
            write_columns<Format>(shared + layout.tiles[OF_OUT] +
                                      (turn.chunk & 1) * layout.odd_output + place * TILE_BYTES,
                                  out);
        warpgroup::publish_panels();
    }
    warpgroup::meet_all();
    const bool leaves_end = RETRACES && scan.kind == ATTENTION_OUTPUT && layout.uses_ends &&
                            attention_has_end(&scan, &task.piece) &&
                            attention_is_last(&scan, &task.piece);
#pragma unroll 1
    for (int is_end = 0; is_end <= leaves_end; is_end++) {
        const attention_state target = is_end ? attention_end(&job.problem, &scan, &task.piece)
                                              : attention_target(&job, &scan, &task.piece);
        if (target.matrix || target.normalizer)
            own.template move_state<true>(target, scan, (float)scan.leaving_scale);
    }
    return is_astray;
}

/* Returns whether the block must start again. */
template <class Format, int PLANES, int SLICES, bool HAS_TABLE>
IK_DEVICE bool run_task(char *shared, Task &task, const attention_pass &job, const Layout &layout,
                        bool may_retrace) {
    if (threadIdx.x < WARP)
        describe_task(task, job, layout, sizeof(typename Format::Element), may_retrace);
    /* Nothing else writes all the columns that pad a tile. */
    if (job.scans->y.width != SLICES * SIDE || job.scans->z.width % SIDE)
        clear_tiles(shared, layout.stages * layout.stage_bytes);
    warpgroup::publish_panels();
    __syncthreads();
    if (!uniform(task.has_work))
        return false;
    bool is_astray = false;
    /* The larger kernels start with 168 registers a thread, which three groups share out. */
    constexpr int CARRIER_REGISTERS = SLICES == 4 ? 216 : PLANES * SLICES == 6 ? 200 : 192;
    if (uniform(threadIdx.x < GROUP)) {
        if constexpr (PLANES * SLICES > 1)
            warpgroup::give_registers<3 * 168 - 2 * CARRIER_REGISTERS>();
        feed_chunks<Format, PLANES, SLICES, HAS_TABLE>(shared, task, job, layout);
    } else {
        if constexpr (PLANES * SLICES > 1)
            warpgroup::take_registers<CARRIER_REGISTERS>();
        is_astray = carry_state<Format, PLANES, SLICES, HAS_TABLE>(shared, task, job, layout);
    }
    return may_retrace && uniform(task.retraces) && __syncthreads_or(is_astray);
}

#endif

/* A block has three groups at most. The smallest kernel leaves registers for two blocks of two. */
template <class Format, int PLANES, int SLICES, bool HAS_TABLE>
__global__ void __launch_bounds__(hopper_threads((PLANES * SLICES == 1 ? 4 : 3) * GROUP), 1)
    scan_chunks(const __grid_constant__ Layout layout, const __grid_constant__ attention_pass job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) char shared[];
    constexpr bool RETRACES = CAN_RETRACE<PLANES, SLICES, HAS_TABLE>;
    Task *const tasks = (Task *)(shared + layout.task); /* one for each attempt */
#pragma unroll 1
    for (int attempt = 0; run_task<Format, PLANES, SLICES, HAS_TABLE>(
             shared, tasks[attempt], job, layout, RETRACES && attempt == 0);
         attempt++)
        bulk::finish_stores();
#endif
}

template <class Format, int PLANES, int SLICES>
ik_status launch(const ik_queue *queue, const attention_pass *job, bool *taken) {
    auto kernel = job->problem.table ? scan_chunks<Format, PLANES, SLICES, true>
                                     : scan_chunks<Format, PLANES, SLICES, false>;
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

ik_status attention_scan_on_hopper(const ik_queue *queue, const attention_pass *job, bool *taken) {
    using fragments::Bfloat16, fragments::Float32;
    const int rows = job->scans->y.width, dtype = job->problem.dtype;
    *taken = false;
    if (queue->gpu->compute_capability != 90)
        return IK_OK;
    /* The largest kernel is slow without bulk copies, which need rows of whole 16-byte pieces. */
    const bool has_whole_pieces = rows % 8 == 0 && job->scans->z.width % 8 == 0;
    if (dtype == IK_BFLOAT16 && rows <= (has_whole_pieces ? 4 : 2) * SIDE)
        return rows <= SIDE       ? launch<Bfloat16, 1, 1>(queue, job, taken)
               : rows <= 2 * SIDE ? launch<Bfloat16, 1, 2>(queue, job, taken)
                                  : launch<Bfloat16, 1, 4>(queue, job, taken);
    if (dtype == IK_FLOAT32 && rows <= 2 * SIDE)
        return rows <= SIDE ? launch<Float32, 3, 1>(queue, job, taken)
                            : launch<Float32, 3, 2>(queue, job, taken);
    return IK_OK;
}
