/* A block of the Hopper scan: its task, its shared memory, and the traffic that fills it.
 *
 * Each warp of the first group looks after one operand. Where the operand has a map, that warp
 * starts its bulk copies and waits for them, and the block's barriers pass the news on. Otherwise
 * the whole group moves it, as it does the last chunk of a packed sequence, where a bulk copy would
 * run into the next.
 */
#ifndef IK_ATTENTION_CUDA_HOPPER_BLOCK_CUH
#define IK_ATTENTION_CUDA_HOPPER_BLOCK_CUH

#include "attention/cuda/hopper_tiles.cuh"
#include "primitives/cuda/bulk_copy.cuh"

enum { OF_Y, OF_X, OF_Z, OF_OUT, OPERANDS };
constexpr int MOST_STAGES = 4;

/* How a launch shares out its work and its shared memory. The batch may change any of it that
 * does not show in the bits, which is all but `uses_ends`. */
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
    uint64_t arrivals[OF_OUT][MOST_STAGES];
    attention_piece piece;
    const float *entries;
    float scale;
    int scan, first_column;
    bool has_work, retraces;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* By the first warp. */
IK_DEVICE void describe_task(Task &task, const attention_pass &job, const Layout &layout, int size,
                             bool may_retrace) {
    const ScanBlock block = find_scan_block(job, layout.column_blocks);
    const attention_scan &scan = *block.scan;
    const int first = block.column_block * layout.columns, lane = threadIdx.x;
    const attention_rows &rows = *(lane == OF_Y   ? &scan.y
                                   : lane == OF_X ? &scan.x
                                   : lane == OF_Z ? &scan.z
                                                  : &scan.out);
    if (lane < OPERANDS) {
        Strip strip = strip_of(rows, block.piece, size, lane < OF_Z ? 0 : first,
                               lane < OF_Z ? rows.width : layout.columns);
        strip.bytes = lane == OF_X && !scan.out.data ? 0 : strip.bytes;
        task.strips[lane] = strip;
    }
    if (lane < OF_OUT * MOST_STAGES)
        bulk::prepare(task.arrivals[lane / MOST_STAGES][lane % MOST_STAGES]);
    if (lane > 0)
        return;
    task.piece = block.piece;
    task.entries = (const float *)job.problem.table +
                   attention_table_row(&job.problem, &block.piece, block.piece.from);
    task.scale = (float)attention_poisoned(&job.problem, scan.scale);
    task.scan = (int)(block.scan - job.scans);
    task.first_column = first;
    task.has_work = block.has_work;
    task.retraces = may_retrace && scan.kind == ATTENTION_GRAD_QUERY && layout.uses_ends &&
                    attention_has_end(&scan, &block.piece);
}

/* A piece's chunks, numbered in the order that the block takes them. */
struct Course {
    int scan, length, chunks;
    bool is_reverse, retraces, has_outputs;

    __device__ Course(const Task &task, const attention_pass &job) {
        scan = uniform(task.scan);
        length = uniform((int)(task.piece.to - task.piece.from));
        chunks = (length + CHUNK - 1) / CHUNK;
        is_reverse = attention_is_reverse(&job.scans[scan]);
        retraces = uniform(task.retraces);
        has_outputs = job.scans[scan].out.data;
    }

    __device__ bool goes_back() const { return is_reverse || retraces; }
    __device__ bool has(int chunk) const { return (unsigned)chunk < (unsigned)chunks; }
    __device__ int first_of(int chunk) const {
        return (goes_back() ? chunks - 1 - chunk : chunk) * CHUNK;
    }
    __device__ int tokens_of(int chunk) const { return min(CHUNK, length - first_of(chunk)); }
};

/* A chunk, the stage that holds it, and how many others that stage has held. */
struct Turn {
    int chunk, stage, round;

    __device__ Turn next(const Layout &layout) const {
        const bool wraps = stage + 1 == layout.stages;
        return {chunk + 1, wraps ? 0 : stage + 1, round + wraps};
    }
};

/* For the first group. INPUTS has a bit for each operand meant. */
template <int SIZE> struct Traffic : Course {
    char *shared;
    Task &task;
    const Layout &layout;
    int warp, panels, unmapped;
    int4 corner;     /* of the piece, in this warp's operand */
    int short_chunk; /* which cannot be copied in bulk, if any */

    __device__ Traffic(char *shared, Task &task, const attention_pass &job, const Layout &layout)
        : Course(task, job), shared(shared), task(task), layout(layout) {
        const attention_piece &piece = task.piece;
        warp = uniform(threadIdx.x / WARP);
        panels = uniform((task.strips[warp].bytes + ROW_BYTES - 1) / ROW_BYTES);
        unmapped = ~layout.mapped[scan];
        corner = {uniform(warp < OF_Z ? 0 : task.first_column),
                  uniform((int)(piece.start + piece.from)), uniform((int)piece.head),
                  uniform((int)piece.batch)};
        const bool ends_tensor = uniform(piece.start + piece.length == job.problem.tokens);
        short_chunk = ends_tensor || length % CHUNK == 0 ? chunks : goes_back() ? 0 : chunks - 1;
    }

    /* A bit for each operand that the threads must move. */
    __device__ int by_hand(int chunk) const { return chunk == short_chunk ? ~0 : unmapped; }

    __device__ int4 corner_of(int chunk, int panel) const {
        return {corner.x + panel * ROW_BYTES / SIZE, corner.y + first_of(chunk), corner.z,
                corner.w};
    }

    /* Starts to replace a chunk's inputs with those of its stage's next chunk. */
    template <int INPUTS> __device__ __forceinline__ void refill(Turn turn) const {
        const int chunk = turn.chunk + layout.stages;
        if (chunk >= chunks)
            return fragments::commit_copies();
        char *const to = shared + turn.stage * layout.stage_bytes;
        const int rest = by_hand(chunk);
        if (INPUTS >> warp & 1 && bulk::is_elected()) {
            const int count = rest >> warp & 1 ? 0 : panels;
            bulk::Arrival &arrival = task.arrivals[warp][turn.stage];
            bulk::announce(arrival, count * PANEL_BYTES);
#pragma unroll 1
            for (int panel = 0; panel < count; panel++)
                bulk::fetch(to + layout.tiles[warp] + panel * PANEL_BYTES, layout.maps[scan][warp],
                            corner_of(chunk, panel), arrival);
        }
#pragma unroll 1
        for (int inputs = rest & INPUTS; inputs; inputs &= inputs - 1) {
            const int input = __ffs(inputs) - 1;
            fetch_tile<SIZE>(to + layout.tiles[input], task.strips[input], first_of(chunk),
                             tokens_of(chunk));
        }
        fragments::commit_copies();
    }

    /* Waits for inputs, after whose refill at least `later` others were started. They are complete
     * after the next barrier. */
    template <int INPUTS> __device__ __forceinline__ void await(Turn turn, int later) const {
        if (!has(turn.chunk))
            return;
        if (INPUTS >> warp & 1)
            bulk::await(task.arrivals[warp][turn.stage], turn.round);
        if (by_hand(turn.chunk) & INPUTS) {
            fragments::wait_for_copies(later);
            warpgroup::publish_panels();
        }
    }

    __device__ __forceinline__ void store(int chunk) const {
        if (!has_outputs || chunk < 0)
            return;
        const char *const from = shared + layout.tiles[OF_OUT] + (chunk & 1) * layout.odd_output;
        if (by_hand(chunk) >> OF_OUT & 1) {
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
