/* A block of the Hopper scan: its task, its shared memory, and the producer that fills it.
 *
 * Each warp of the producer group serves one operand. If the operand has a tensor map, that warp
 * starts its TMA copies and waits for them, and the block's next barrier tells the consumers.
 * Otherwise the whole group copies it with cp.async. So it does for the last chunk of a packed
 * sequence, where a TMA copy would run into the next sequence.
 */
#ifndef IK_ATTENTION_LINEAR_CUDA_HOPPER_BLOCK_CUH
#define IK_ATTENTION_LINEAR_CUDA_HOPPER_BLOCK_CUH

#include "attention/common/cuda/hopper_tiles.cuh"
#include "attention/linear/cuda/scan.cuh"
#include "primitives/cuda/bulk_copy.cuh"

enum { OF_Y, OF_X, OF_Z, OF_OUT, OPERANDS };
constexpr int MOST_STAGES = 4;

/* How a launch shares out its work and its shared memory. Only `uses_ends` affects the results'
 * bits, so all else may depend on the batch. */
struct Layout {
    bulk::Map maps[ATTENTION_MAX_SCANS][OPERANDS];
    int mapped[ATTENTION_MAX_SCANS]; /* a bit for each operand that has a map */
    int columns, column_blocks, stages, stage_bytes;
    int tiles[OPERANDS]; /* offsets: in a stage, but for the output's */
    int odd_output;      /* how much further on the output of every other chunk lies */
    int planes, scores, factors, task;
    bool uses_ends;
};

/* What a block looks up while it runs. It lies in shared memory, to spare registers. */
struct Task {
    Strip strips[OPERANDS];
    float reciprocals[CHUNK]; /* the scale over each denominator */
    uint64_t barriers[OF_OUT][MOST_STAGES];
    attention_range range;
    const float *entries;
    float scale;
    int scan, first_column;
    bool has_work, rewinds;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Fills in the block's task. The first warp calls it. */
IK_DEVICE void describe_task(Task &task, const attention_pass &job, const Layout &layout, int size,
                             bool may_rewind) {
    const ScanBlock block = find_scan_block(job, layout.column_blocks);
    const attention_scan &scan = *block.scan;
    const int first = block.column_block * layout.columns, lane = threadIdx.x;
    const attention_rows &rows = *(lane == OF_Y   ? &scan.y
                                   : lane == OF_X ? &scan.x
                                   : lane == OF_Z ? &scan.z
                                                  : &scan.out);
    if (lane < OPERANDS) {
        Strip strip = strip_of(rows, block.range, size, lane < OF_Z ? 0 : first,
                               lane < OF_Z ? (int)rows.view.columns : layout.columns);
        strip.bytes = lane == OF_X && !scan.out.view.data ? 0 : strip.bytes;
        task.strips[lane] = strip;
    }
    if (lane < OF_OUT * MOST_STAGES)
        bulk::init_barrier(task.barriers[lane / MOST_STAGES][lane % MOST_STAGES]);
    if (lane > 0)
        return;
    task.range = block.range;
    task.entries = (const float *)job.problem.table +
                   attention_table_row(&job.problem, &block.range, block.range.from);
    task.scale = (float)attention_nan_if_malformed(&job.problem, scan.scale);
    task.scan = (int)(block.scan - job.scans);
    task.first_column = first;
    task.has_work = block.has_work;
    task.rewinds = may_rewind && scan.kind == ATTENTION_GRAD_QUERY && layout.uses_ends &&
                   attention_has_end(&scan, &block.range);
}

/* A range's chunks, numbered in the order that the block takes them. */
struct ChunkOrder {
    int scan, length, chunks;
    bool is_reverse, rewinds, has_outputs;

    __device__ ChunkOrder(const Task &task, const attention_pass &job) {
        scan = uniform(task.scan);
        length = uniform((int)(task.range.to - task.range.from));
        chunks = (length + CHUNK - 1) / CHUNK;
        is_reverse = attention_is_reverse(&job.scans[scan]);
        rewinds = uniform(task.rewinds);
        has_outputs = job.scans[scan].out.view.data;
    }

    __device__ bool goes_back() const { return is_reverse || rewinds; }
    __device__ bool has(int chunk) const { return (unsigned)chunk < (unsigned)chunks; }
    __device__ int first_of(int chunk) const {
        return (goes_back() ? chunks - 1 - chunk : chunk) * CHUNK;
    }
    __device__ int tokens_of(int chunk) const { return min(CHUNK, length - first_of(chunk)); }
};

/* A position in the pipeline: a chunk, its stage, and how often that stage has been used before. */
struct PipelineState {
    int chunk, stage, phase;

    __device__ PipelineState next(const Layout &layout) const {
        const bool wraps = stage + 1 == layout.stages;
        return {chunk + 1, wraps ? 0 : stage + 1, phase + wraps};
    }
};

/* The producer group's loads and stores. INPUTS is a mask with a bit for each operand. */
template <int SIZE> struct Producer : ChunkOrder {
    char *shared;
    Task &task;
    const Layout &layout;
    int warp, panels, unmapped;
    int4 corner;     /* of the range, in this warp's operand */
    int short_chunk; /* which cannot be copied in bulk, if any */

    __device__ Producer(char *shared, Task &task, const attention_pass &job, const Layout &layout)
        : ChunkOrder(task, job), shared(shared), task(task), layout(layout) {
        const attention_range &range = task.range;
        warp = uniform(threadIdx.x / WARP);
        panels = uniform((task.strips[warp].bytes + ROW_BYTES - 1) / ROW_BYTES);
        unmapped = ~layout.mapped[scan];
        const attention_scan &own = job.scans[scan];
        const attention_rows &operand = warp == OF_Y   ? own.y
                                        : warp == OF_X ? own.x
                                        : warp == OF_Z ? own.z
                                                       : own.out;
        corner = {uniform(warp < OF_Z ? 0 : task.first_column),
                  uniform((int)(range.start + range.from)),
                  uniform((int)attention_head(&operand, range.head)), uniform((int)range.batch)};
        const bool ends_tensor = uniform(range.start + range.length == job.problem.tokens);
        short_chunk = ends_tensor || length % CHUNK == 0 ? chunks : goes_back() ? 0 : chunks - 1;
    }

    /* A bit for each operand that TMA cannot copy. */
    __device__ int without_tma(int chunk) const { return chunk == short_chunk ? ~0 : unmapped; }

    __device__ int4 corner_of(int chunk, int panel) const {
        return {corner.x + panel * ROW_BYTES / SIZE, corner.y + first_of(chunk), corner.z,
                corner.w};
    }

    /* Starts to replace a chunk's inputs with those of its stage's next chunk. */
    template <int INPUTS> __device__ __forceinline__ void refill(PipelineState now) const {
        const int chunk = now.chunk + layout.stages;
        if (chunk >= chunks)
            return fragments::commit_copies();
        char *const to = shared + now.stage * layout.stage_bytes;
        const int rest = without_tma(chunk);
        if (INPUTS >> warp & 1 && bulk::is_elected()) {
            const int count = rest >> warp & 1 ? 0 : panels;
            bulk::Barrier &barrier = task.barriers[warp][now.stage];
            bulk::expect_bytes(barrier, count * PANEL_BYTES);
#pragma unroll 1
            for (int panel = 0; panel < count; panel++)
                bulk::fetch(to + layout.tiles[warp] + panel * PANEL_BYTES, layout.maps[scan][warp],
                            corner_of(chunk, panel), barrier);
        }
#pragma unroll 1
        for (int inputs = rest & INPUTS; inputs; inputs &= inputs - 1) {
            const int input = __ffs(inputs) - 1;
            fetch_tile<SIZE>(to + layout.tiles[input], task.strips[input], first_of(chunk),
                             tokens_of(chunk));
        }
        fragments::commit_copies();
    }

    /* Waits for inputs, given that at least `later` refills were started after theirs. Other
     * threads may read them after the next barrier. */
    template <int INPUTS>
    __device__ __forceinline__ void await(PipelineState now, int later) const {
        if (!has(now.chunk))
            return;
        if (INPUTS >> warp & 1)
            bulk::await(task.barriers[warp][now.stage], now.phase);
        if (without_tma(now.chunk) & INPUTS) {
            fragments::wait_for_copies(later);
            warpgroup::fence_async_proxy();
        }
    }

    __device__ __forceinline__ void store(int chunk) const {
        if (!has_outputs || chunk < 0)
            return;
        const char *const from = shared + layout.tiles[OF_OUT] + (chunk & 1) * layout.odd_output;
        if (without_tma(chunk) >> OF_OUT & 1) {
            store_tile<SIZE>(from, task.strips[OF_OUT], first_of(chunk), tokens_of(chunk));
        } else if (warp == OF_OUT && bulk::is_elected()) {
#pragma unroll 1
            for (int panel = 0; panel < panels; panel++)
                bulk::store(from + panel * PANEL_BYTES, layout.maps[scan][OF_OUT],
                            corner_of(chunk, panel));
        }
    }

    /* After this and a barrier, the outputs stored so far may be written over. */
    __device__ __forceinline__ void release_output() const {
        if (warp == OF_OUT)
            bulk::release_panels();
    }
};

#endif
#endif
