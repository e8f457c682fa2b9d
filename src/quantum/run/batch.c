/* The batch operators: checks, the workspace, and the loop over chunks of rows.
 *
 * A chunk is the rows that are simulated together, sized for a CPU's cache or to fill a GPU. Weight
 * gradients go into a fixed number of partial sums ("parts"), so threads may finish in any order.
 * A part is a run of consecutive chunks on the CPU, and one block's rows of every chunk on a GPU.
 */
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
    LEAST_ROOM_FOR_PARTS = 1 << 16, /* bytes */
    MOST_ROOM_FOR_PARTS = 1 << 28,
    MOST_BITS_PER_THREAD = 18, /* past this, threads share one state rather than have one each */
    SURELY_FITS = 1 << 28      /* bytes, below which the machine's memory is not looked up */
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

/* ---- Checks ---- */

typedef struct arguments {
    const ik_tensor *inputs, *weights, *out, *states, *grad_inputs, *grad_weights;
    bool is_backward;
} arguments;

static const char *out_name(const arguments *given) {
    return given->is_backward ? "grad_out" : "out";
}

static ik_status check_source(const char *name, const ik_tensor *tensor, int ndim, int64_t needed,
                              int dtype) {
    if (!tensor)
        return needed ? IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL, but the circuit reads it", name)
                      : IK_OK;
    IK_TRY(ik_tensor_check(name, tensor, ndim, IK_DTYPE_BIT(dtype)));
    if (tensor->shape[ndim - 1] < needed)
        return IK_FAIL(IK_ERR_SHAPE, "%s has width %" PRId64 ", but the circuit reads %" PRId64,
                       name, tensor->shape[ndim - 1], needed);
    return IK_OK;
}

static ik_status check_gradient(const char *name, const ik_tensor *gradient, const ik_tensor *of) {
    if (!gradient)
        return IK_OK;
    if (!of)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is given, but its tensor is NULL", name);
    IK_TRY(ik_tensor_check_output(name, gradient, of->ndim, IK_DTYPE_BIT(of->dtype)));
    if (memcmp(gradient->shape, of->shape, (size_t)of->ndim * sizeof *of->shape) != 0)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must have shape %s", name,
                       ik_shape_name(gradient).text, ik_shape_name(of).text);
    return IK_OK;
}

static ik_status check_states(const ik_quantum_plan *plan, const ik_tensor *states,
                              const ik_tensor *out) {
    if (!states)
        return IK_OK;
    IK_TRY(ik_tensor_check("states", states, 2, IK_DTYPE_BIT(out->dtype)));
    if (states->shape[0] != out->shape[0] || states->shape[1] != plan->info.state_columns ||
        !ik_tensor_is_dense(states) || (uintptr_t)states->data % 16)
        return IK_FAIL(IK_ERR_SHAPE,
                       "states must be dense, aligned to 16 bytes and of shape [%" PRId64
                       ", %" PRId64 "]",
                       out->shape[0], plan->info.state_columns);
    return IK_OK;
}

static ik_status check_arguments(const ik_quantum_plan *plan, const arguments *given) {
    const ik_tensor *out = given->out;
    if (!plan)
        return IK_FAIL(IK_ERR_ARGUMENT, "plan is NULL");
    IK_TRY((given->is_backward ? ik_tensor_check : ik_tensor_check_output)(out_name(given), out, 2,
                                                                           IK_REAL_DTYPES));
    IK_TRY(check_source("inputs", given->inputs, 2, plan->info.inputs, out->dtype));
    IK_TRY(check_source("weights", given->weights, 1, plan->info.weights, out->dtype));
    int64_t rows = (given->inputs ? given->inputs : out)->shape[0];
    if (out->shape[0] != rows || out->shape[1] != plan->info.outputs)
        return IK_FAIL(IK_ERR_SHAPE,
                       "%s has shape %s, but must have shape [%" PRId64 ", %" PRId64 "]",
                       out_name(given), ik_shape_name(out).text, rows, plan->info.outputs);
    IK_TRY(check_states(plan, given->states, out));
    IK_TRY(check_gradient("grad_inputs", given->grad_inputs, given->inputs));
    IK_TRY(check_gradient("grad_weights", given->grad_weights, given->weights));
    return ik_device_check(out->device);
}

/* ---- The workspace ---- */

static ik_view view_of(const ik_tensor *tensor) {
    return tensor && ik_tensor_count(tensor) ? ik_view_of(tensor, tensor->ndim) : (ik_view){0};
}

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

#define PACK(packing, number, list)           \
    ((packing)->parts[number] = (list).items, \
     (packing)->sizes[number] = (size_t)(list).count * sizeof *(list).items)

/* Lists the program's parts in the order of quantum_program. */
static void pack_program(const quantum_chunk *chunk, quantum_packing *packing) {
    PACK(packing, 0, chunk->plan->factors);
    PACK(packing, 1, chunk->plan->constants);
    PACK(packing, 2, chunk->schedule->ops);
    PACK(packing, 3, chunk->schedule->stages);
    PACK(packing, 4, chunk->schedule->sections);
    PACK(packing, 5, chunk->schedule->uses);
    PACK(packing, 6, chunk->plan->terms);
    PACK(packing, 7, chunk->plan->sum_starts);
    PACK(packing, 8, chunk->plan->observables);
    PACK(packing, 9, chunk->plan->masks);
    for (int i = 0; i < QUANTUM_PROGRAM_PARTS; i++) {
        packing->offsets[i] = packing->bytes;
        packing->bytes += (size_t)ik_round_up((int64_t)packing->sizes[i], _Alignof(quantum_stage));
    }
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
    pack_program(&measured, &work->packing);
    if (kernels->can_inline && quantum_is_single_tile(&measured) && !job->readouts &&
        kernels->can_inline(ik_gpu.properties(device.index), job, first, work->packing.bytes))
        job->inlined = &work->packing;
    if (kernels->tile_bytes)
        work->tile_bytes = kernels->tile_bytes(first->bits, job->dtype, job->is_backward);
    work->chunk_bytes = quantum_lay_out(&measured, NULL);
    work->bytes = ik_workspace_bytes(lay_out(work, NULL));
}

static ik_status check_memory(const batch *work, ik_device device) {
    const quantum_chunk *chunk = &work->chunk;
    const quantum_job *job = &chunk->job;
    double needed = (double)work->bytes, outputs = (double)chunk->plan->info.outputs;
    if (!job->is_backward)
        needed += (double)ik_dtype_size(job->dtype) * (double)work->rows * outputs;
    if (needed < SURELY_FITS)
        return IK_OK;
    /* Linux grants more than it has, then kills the process when the pages are touched. */
    double room =
        (double)(ik_is_gpu(device) ? ik_device_memory(device) : ik_host_memory_available());
    if (needed <= room)
        return IK_OK;
    return IK_FAIL(IK_ERR_MEMORY,
                   "%" PRId64 " qubits are too many for the memory of %s: %" PRId64 " row%s in %s "
                   "would take %.4g GiB, and it has %.4g",
                   chunk->plan->info.qubits, ik_device_name(device).text, work->rows,
                   work->rows == 1 ? "" : "s", ik_dtype_name(job->dtype), needed / (1 << 30),
                   room / (1 << 30));
}

/* How many partial sums fit in `room` bytes. Callers keep a row within three states of memory, so a
 * circuit with very many weights has fewer. */
static int64_t parts_within(const quantum_job *job, double room) {
    int64_t bytes = room < MOST_ROOM_FOR_PARTS ? (int64_t)room : MOST_ROOM_FOR_PARTS;
    int64_t part = ik_max(1, job->grad_weights.columns) * (int64_t)sizeof(double);
    return ik_max(1, ik_max(bytes, LEAST_ROOM_FOR_PARTS) / part);
}

static double state_bytes(const quantum_job *job, int64_t rows) {
    return (double)rows * (double)(ik_dtype_size(job->dtype) << (job->bits + 1));
}

static void share_among_blocks(batch *work) {
    quantum_chunk alone = work->chunk;
    const quantum_job *job = &alone.job;
    alone.has_states = false; /* they must change no result */
    double room = 2.6 * state_bytes(job, job->rows) - (double)quantum_lay_out(&alone, NULL);
    int64_t blocks = ik_ceil_div(job->rows, 1 << quantum_block_row_bits(job->bits));
    work->runs = work->chunks > 0;
    work->parts_per_run = ik_min(ik_min(blocks, MOST_GPU_PARTS), parts_within(job, room));
    work->threads = work->workers = 1;
}

static void share_among_threads(batch *work) {
    const quantum_job *job = &work->chunk.job;
    int bits = job->bits;
    work->runs = ik_min(ik_min(work->chunks, MOST_CPU_PARTS),
                        parts_within(job, state_bytes(job, work->rows) / 4));
    work->parts_per_run = 1;
    work->threads = ik_get_num_threads();
    /* Small states have too few tiles to share among threads. */
    bool has_own_state =
        bits <= MOST_BITS_PER_THREAD && (work->runs >= work->threads || bits <= CPU_CHUNK_BITS);
    if (has_own_state && work->runs <= 1)
        work->threads = 1;
    work->workers = has_own_state ? (int)ik_max(1, ik_min(work->threads, work->runs)) : 1;
}

static ik_status plan_batch(const ik_quantum_plan *plan, const arguments *given, batch *work) {
    IK_TRY(check_arguments(plan, given));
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
                  .job = {.dtype = dtype,
                          .bits = plan->bits,
                          .state = view_of(given->states).data,
                          .rows = ik_min(rows, most),
                          .inputs = view_of(given->inputs),
                          .weights = view_of(given->weights),
                          .grad_inputs = view_of(given->grad_inputs),
                          .grad_weights = view_of(given->grad_weights),
                          .out = view_of(given->out),
                          .amplitudes = plan->amplitudes,
                          .amplitude_bits = plan->amplitude_bits,
                          .factors = (int)plan->factors.count,
                          .ops = (int)plan->info.fused_gates,
                          .sums = (int)plan->sum_starts.count - 1,
                          .observables = (int)plan->observables.count,
                          .is_backward = given->is_backward,
                          .readouts = (int)plan->readouts.count,
                          .phase = {plan->phase[0], plan->phase[1]}}},
        .rows = rows,
        .chunks = ik_ceil_div(rows, most),
    };
    (on_gpu ? share_among_blocks : share_among_threads)(work);
    plan_workspace(work, device);
    return IK_OK;
}

/* ---- Running ---- */

/* A worker's share of a buffer, which is NULL if it is empty. */
static char *share_of(char *buffer, int worker, size_t bytes_each) {
    return buffer ? buffer + worker * bytes_each : NULL;
}

static void skip_rows(ik_view *view, int64_t rows, int dtype) {
    if (view->data)
        view->data = (char *)view->data + rows * view->row_stride * (int64_t)ik_dtype_size(dtype);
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
        job->first_row = number * job->rows;
        job->rows = ik_min(job->rows, work->rows - job->first_row);
        skip_rows(&job->inputs, job->first_row, job->dtype);
        skip_rows(&job->grad_inputs, job->first_row, job->dtype);
        skip_rows(&job->out, job->first_row, job->dtype);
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

static ik_status place_program(batch *work, const ik_queue *queue) {
    quantum_packing *packing = &work->packing;
    if (work->uploaded) {
        IK_TRY(work->chunk.kernels->upload(queue, work->uploaded, packing));
        for (int i = 0; i < QUANTUM_PROGRAM_PARTS; i++)
            packing->parts[i] = work->uploaded + packing->offsets[i];
    }
    work->chunk.job.program = quantum_program_of(packing->parts);
    return IK_OK;
}

static ik_status launch(const ik_queue *queue, void *context) {
    batch *work = context;
    quantum_chunk *chunk = &work->chunk;
    quantum_job *job = &chunk->job;
    chunk->queue = queue;
    job->bad_index = queue->bad_index;
    lay_out(work, queue->workspace);
    IK_TRY(place_program(work, queue));
    if (chunk->kernels->prepare)
        IK_TRY(chunk->kernels->prepare(queue, job));
    if (work->workers > 1)
        IK_TRY(ik_parallel_for(work->threads, NULL, work->runs, run_chunks_on_cpu, work));
    else
        for (int64_t run = 0; run < work->runs; run++)
            IK_TRY(run_chunks(work, run, 0));
    return job->grad_weights.data ? chunk->kernels->total(queue, job) : IK_OK;
}

static ik_status serve(ik_request request, const ik_quantum_plan *plan, arguments given) {
    batch work;
    IK_TRY(plan_batch(plan, &given, &work));
    if (request.measures)
        IK_TRY(check_memory(&work, given.out->device));
    const ik_operand operands[] = {
        {"inputs", given.inputs},           {"weights", given.weights},
        {out_name(&given), given.out},      {"states", given.states},
        {"grad_inputs", given.grad_inputs}, {"grad_weights", given.grad_weights}};
    return ik_serve(request, operands, sizeof operands / sizeof *operands, work.bytes, launch,
                    &work);
}

ik_status ik_quantum_forward(const ik_exec *exec, const ik_quantum_plan *plan,
                             const ik_tensor *inputs, const ik_tensor *weights,
                             const ik_tensor *out, const ik_tensor *states) {
    return serve(IK_RUN(exec), plan, (arguments){inputs, weights, out, .states = states});
}

ik_status ik_quantum_forward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                       const ik_tensor *weights, const ik_tensor *out,
                                       const ik_tensor *states, size_t *bytes) {
    return serve(IK_MEASURE(bytes), plan, (arguments){inputs, weights, out, .states = states});
}

ik_status ik_quantum_backward(const ik_exec *exec, const ik_quantum_plan *plan,
                              const ik_tensor *inputs, const ik_tensor *weights,
                              const ik_tensor *states, const ik_tensor *grad_out,
                              const ik_tensor *grad_inputs, const ik_tensor *grad_weights) {
    return serve(IK_RUN(exec), plan,
                 (arguments){inputs, weights, grad_out, states, grad_inputs, grad_weights, true});
}

ik_status ik_quantum_backward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                        const ik_tensor *weights, const ik_tensor *states,
                                        const ik_tensor *grad_out, const ik_tensor *grad_inputs,
                                        const ik_tensor *grad_weights, size_t *bytes) {
    return serve(IK_MEASURE(bytes), plan,
                 (arguments){inputs, weights, grad_out, states, grad_inputs, grad_weights, true});
}
