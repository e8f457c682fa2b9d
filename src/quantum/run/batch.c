/* State vectors and their first derivatives: the workspace, and the loop over chunks of rows.
 *
 * A chunk is the rows that are simulated together, sized for a CPU's cache or to fill a GPU. Weight
 * gradients go into a fixed number of partial sums ("parts"), so threads may finish in any order.
 * A part is a run of consecutive chunks on the CPU, and one block's rows of every chunk on a GPU.
 */
#include "quantum/run/batch.h"

#include "quantum/run/simulate.h"
#include "runtime/tensor.h"
#include "runtime/threads.h"

IK_DEFINE_CPU_DISPATCH(quantum_cpu_kernels, quantum_kernels)

enum {
    CPU_CHUNK_BITS = 13, /* amplitudes */
    CPU_CHUNK_ROWS = 128,
    GPU_CHUNK_BITS = 25,
    MOST_CPU_PARTS = 256,
    MOST_GPU_PARTS = 4096,
    BLOCKS_THAT_FILL_A_GPU = 1024,
    LEAST_ROOM_FOR_PARTS = 1 << 16, /* bytes */
    MOST_ROOM_FOR_PARTS = 1 << 28,
    MOST_BITS_PER_THREAD = 18 /* past this, threads share one state rather than have one each */
};

typedef struct batch {
    quantum_chunk chunk; /* a full chunk, with views of the whole batch */
    int64_t rows, chunks;
    int64_t runs, parts_per_run; /* runs of chunks, which threads take one at a time */
    int threads, workers;        /* each worker has its own chunk in the workspace */

    quantum_packing packing;
    char *uploaded, *tiles, *chunk_scratch; /* in the workspace */
    size_t tile_bytes, chunk_bytes;         /* for each thread, and each worker */
    size_t bytes;
} batch;

/* ---- The workspace ---- */

static quantum_tiling tiling_for(ik_device device, int dtype) {
    if (!ik_is_gpu(device))
        return QUANTUM_TILES_CPU;
    int room = ik_gpu.properties(device.index)->max_shared_bytes - QUANTUM_GPU_SPARE_BYTES;
    int both_states = 4 * (int)ik_dtype_size(dtype);
    if (dtype == IK_FLOAT32 && both_states << 12 <= room)
        return QUANTUM_TILES_12;
    return both_states << 11 <= room ? QUANTUM_TILES_11 : QUANTUM_TILES_10;
}

static int64_t rows_per_chunk(int bits, ik_device device, ik_isa isa, int dtype) {
    if (ik_is_gpu(device))
        return ik_max(1, ((int64_t)1 << GPU_CHUNK_BITS) >> bits);
    int64_t lanes = (16 << isa) / (int64_t)ik_dtype_size(dtype);
    int64_t least = bits <= QUANTUM_MAX_TILE_BITS ? lanes : ik_max(1, (lanes << 10) >> bits);
    return ik_max(least, ik_min(CPU_CHUNK_ROWS, ((int64_t)1 << CPU_CHUNK_BITS) >> bits));
}

/* Points the batch's buffers into `workspace`, or with NULL only measures them. */
static size_t lay_out(batch *work, char *workspace) {
    quantum_job *job = &work->chunk.job;
    const quantum_kernels *kernels = work->chunk.kernels;
    ik_arena arena = ik_arena_at(workspace);
    work->uploaded = ik_arena_take(&arena, kernels->upload && !job->inlined, work->packing.bytes);
    int64_t rotations = kernels->prepare ? (int64_t)job->factors + job->ops : 0;
    job->rotations = ik_arena_take(&arena, 4 * rotations, ik_dtype_size(job->dtype));
    job->parts = work->runs * work->parts_per_run;
    job->weight_sums = IK_TAKE(&arena, double, job->parts * job->grad_weights.columns);
    work->tiles =
        ik_arena_take(&arena, work->workers > 1 ? work->workers : work->threads, work->tile_bytes);
    work->chunk_scratch = ik_arena_take(&arena, work->workers, work->chunk_bytes);
    return arena.peak;
}

static void plan_workspace(batch *work, ik_device device) {
    quantum_chunk measured = work->chunk;
    quantum_job *job = &work->chunk.job;
    const quantum_kernels *kernels = measured.kernels;
    const quantum_pass *first = measured.schedule->passes.items;
    work->packing = quantum_pack_program(measured.plan, measured.schedule);
    if (kernels->can_inline && quantum_is_single_tile(&measured) && !job->readouts &&
        !job->section_blocks &&
        kernels->can_inline(ik_gpu.properties(device.index), job, first, work->packing.bytes))
        job->inlined = &work->packing;
    if (kernels->tile_bytes)
        work->tile_bytes = kernels->tile_bytes(first->bits, job->dtype, job->is_backward);
    work->chunk_bytes = quantum_lay_out(&measured, NULL);
    work->bytes = ik_workspace_bytes(lay_out(work, NULL));
}

/* How many partial sums fit in `room` bytes. Callers keep a row within three states of memory, so a
 * circuit with very many weights has fewer. */
static int64_t parts_within(int64_t weights, double room) {
    int64_t bytes = room < MOST_ROOM_FOR_PARTS ? (int64_t)room : MOST_ROOM_FOR_PARTS;
    int64_t part = ik_max(1, weights) * (int64_t)sizeof(double);
    return ik_max(1, ik_max(bytes, LEAST_ROOM_FOR_PARTS) / part);
}

static double state_bytes(const quantum_job *job, int64_t rows) {
    return (double)rows * (double)(ik_dtype_size(job->dtype) << (job->bits + 1));
}

static double room_beside_states(quantum_chunk alone) {
    alone.has_states = false; /* they must change no result */
    return 2.6 * state_bytes(&alone.job, alone.job.rows) - (double)quantum_lay_out(&alone, NULL);
}

static void share_among_blocks(batch *work) {
    quantum_job *job = &work->chunk.job;
    const quantum_pass *pass = work->chunk.schedule->passes.items;
    int64_t blocks =
        ik_min(ik_ceil_div(job->rows, 1 << quantum_block_row_bits(job->bits)), MOST_GPU_PARTS);
    work->runs = work->chunks > 0;
    work->parts_per_run =
        ik_min(blocks, parts_within(job->grad_weights.columns, room_beside_states(work->chunk)));
    work->threads = work->workers = 1;
    if (work->parts_per_run >= ik_min(blocks, BLOCKS_THAT_FILL_A_GPU) || pass->sections < 2)
        return;
    job->section_blocks = 1;
    blocks = ik_min(blocks, parts_within(pass->most_grads, room_beside_states(work->chunk)));
    job->section_blocks = blocks > work->parts_per_run ? blocks : 0;
    work->parts_per_run = job->section_blocks ? 1 : work->parts_per_run;
}

static void share_among_threads(batch *work) {
    const quantum_job *job = &work->chunk.job;
    int bits = job->bits;
    work->runs = ik_min(ik_min(work->chunks, MOST_CPU_PARTS),
                        parts_within(job->grad_weights.columns, state_bytes(job, work->rows) / 4));
    work->parts_per_run = 1;
    work->threads = ik_get_num_threads();
    /* Small states have too few tiles to share among threads. */
    bool has_own_state =
        bits <= MOST_BITS_PER_THREAD && (work->runs >= work->threads || bits <= CPU_CHUNK_BITS);
    if (has_own_state && work->runs <= 1)
        work->threads = 1;
    work->workers = has_own_state ? (int)ik_max(1, ik_min(work->threads, work->runs)) : 1;
}

static void plan_batch(const ik_quantum_plan *plan, const quantum_arguments *given, batch *work) {
    ik_device device = given->out->device;
    ik_isa isa = ik_active_isa();
    int dtype = given->out->dtype;
    int64_t rows = given->out->shape[0], most = rows_per_chunk(plan->bits, device, isa, dtype);
    bool on_gpu = ik_is_gpu(device);
    *work = (batch){
        .chunk = {.plan = plan,
                  .schedule = plan->schedule[tiling_for(device, dtype)],
                  .kernels = on_gpu ? quantum_gpu_kernels() : quantum_cpu_kernels(isa, dtype),
                  .has_states = given->states != NULL,
                  .job = quantum_job_for(plan, given, most)},
        .rows = rows,
        .chunks = ik_ceil_div(rows, most),
    };
    (on_gpu ? share_among_blocks : share_among_threads)(work);
    plan_workspace(work, device);
}

/* ---- Running ---- */

/* A worker's share of a buffer, which is NULL if it is empty. */
static char *share_of(char *buffer, int worker, size_t bytes_each) {
    return buffer ? buffer + worker * bytes_each : NULL;
}

static ik_status run_chunks(const batch *work, int64_t run, int worker) {
    ik_queue queue = *work->chunk.queue;
    queue.threads = work->workers > 1 ? 1 : work->threads;
    int64_t each = work->chunks / work->runs, extra = work->chunks % work->runs;
    int64_t first = run * each + ik_min(run, extra), end = first + each + (run < extra);
    for (int64_t number = first; number < end; number++) {
        quantum_chunk chunk = work->chunk;
        quantum_job *job = &chunk.job;
        chunk.queue = &queue;
        quantum_move_to_chunk(job, number, work->rows);
        if (chunk.has_states)
            job->state = (char *)job->state +
                         (job->first_row * ik_dtype_size(job->dtype) << (job->bits + 1));
        job->parts = work->parts_per_run;
        if (job->grad_weights.data)
            job->weight_sums += run * job->parts * job->grad_weights.columns;
        job->is_first = number == first;
        job->tiles = share_of(work->tiles, worker, work->tile_bytes);
        quantum_lay_out(&chunk, share_of(work->chunk_scratch, worker, work->chunk_bytes));
        IK_TRY(quantum_simulate(&chunk));
    }
    return IK_OK;
}

static void run_chunks_on_cpu(void *context, int64_t run, int thread) {
    const batch *work = context;
    /* CPU kernels cannot fail. */
    run_chunks(work, run, work->workers < work->threads ? (int)run : thread);
}

static ik_status launch(const ik_queue *queue, void *context) {
    batch *work = context;
    quantum_chunk *chunk = &work->chunk;
    quantum_job *job = &chunk->job;
    chunk->queue = queue;
    job->bad_index = queue->bad_index;
    lay_out(work, queue->workspace);
    IK_TRY(quantum_place_program(queue, chunk->kernels, &work->packing, work->uploaded, job));
    if (chunk->kernels->prepare)
        IK_TRY(chunk->kernels->prepare(queue, job));
    if (work->workers > 1)
        IK_TRY(ik_parallel_for(work->threads, NULL, work->runs, run_chunks_on_cpu, work));
    else
        for (int64_t run = 0; run < work->runs; run++)
            IK_TRY(run_chunks(work, run, 0));
    return job->grad_weights.data ? chunk->kernels->total(queue, job) : IK_OK;
}

ik_status quantum_serve_states(ik_request request, const ik_quantum_plan *plan,
                               const quantum_arguments *given) {
    batch work;
    plan_batch(plan, given, &work);
    return quantum_serve(request, plan, given, work.bytes, launch, &work);
}
