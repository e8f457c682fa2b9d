/* Noise and higher derivatives: the workspace, and the loop over chunks of rows. Each run of chunks
 * has its own sums of the weights' gradients, so threads may finish in any order. */
#include "quantum/transfer/batch.h"

#include "quantum/compile/span.h"
#include "quantum/transfer/simulate.h"
#include "runtime/threads.h"

IK_DEFINE_CPU_DISPATCH(transfer_cpu_kernels, transfer_kernels)

/* Sizes in reals, as powers of two. */
enum {
    CPU_CHUNK_BITS = 14,
    GPU_CHUNK_BITS = 24,
    GPU_LEAST_ROW_BITS = 9,   /* a row's table is about this large */
    CPU_LEAST_ROW_BITS = 7,   /* there, rows share most tables */
    MOST_BITS_PER_THREAD = 19 /* past this, threads share one state rather than have one each */
};

/* Checkpoints beyond the least take this many bytes for each worker. Each is a level of recursion.
 */
static const int64_t cpu_room = 1 << 23, gpu_room = (int64_t)1 << 32;
enum { MOST_CHECKPOINTS = 128, MOST_RUNS = 64, ROOM_FOR_RUNS = 1 << 16 };

typedef struct batch {
    transfer_chunk chunk; /* a full chunk, with views of the whole batch */
    int64_t rows, chunks, runs;
    int threads, workers; /* each worker has its own chunk in the workspace */
    quantum_packing packing;
    char *uploaded, *scratch;
    size_t chunk_bytes;
} batch;

static size_t lay_out(batch *work, char *workspace) {
    quantum_job *job = &work->chunk.job.base;
    ik_arena arena = ik_arena_at(workspace);
    work->uploaded = ik_arena_take(&arena, work->chunk.shared->upload != NULL, work->packing.bytes);
    job->weight_sums = IK_TAKE(&arena, double, work->runs * job->grad_weights.columns);
    work->scratch = ik_arena_take(&arena, work->workers, work->chunk_bytes);
    return arena.peak;
}

static transfer_job job_for(const ik_quantum_plan *plan, const quantum_arguments *given,
                            int lane_bits) {
    transfer_job job = {.is_noisy = plan->is_noisy,
                        .starts_with_density = plan->starts_with_density,
                        .has_variance = plan->has_variance,
                        .order = given->order,
                        .bits = plan->is_noisy ? 2 * plan->bits : plan->bits + 1,
                        .lane_bits = lane_bits,
                        .start_bits = plan->amplitude_bits << plan->starts_with_density};
    job.row_bits = job.bits <= TRANSFER_MOST_BITS_FOR_ROW_LANES ? lane_bits : 0;
    int chunk_bits = ik_is_gpu(given->out->device)
                         ? GPU_CHUNK_BITS - (int)ik_max(job.bits, GPU_LEAST_ROW_BITS)
                         : CPU_CHUNK_BITS - (int)ik_max(job.bits, CPU_LEAST_ROW_BITS);
    chunk_bits -= job.order;
    job.base = quantum_job_for(plan, given, (int64_t)1 << ik_max(chunk_bits, job.row_bits));
    for (int i = 0; i < given->order; i++) {
        job.directions[IK_QUANTUM_INPUT][i] = quantum_view_of(given->directions[i].inputs);
        job.directions[IK_QUANTUM_WEIGHT][i] = quantum_view_of(given->directions[i].weights);
        for (int source = IK_QUANTUM_INPUT; source <= IK_QUANTUM_WEIGHT; source++)
            job.varies[source] |= (job.directions[source][i].data != NULL) << i;
    }
    return job;
}

/* Their number changes no result. */
static int64_t checkpoints_for(const batch *work, ik_device device) {
    const transfer_job *job = &work->chunk.job;
    int64_t ops = work->chunk.plan->transfers.count, bytes = (int64_t)transfer_state_bytes(job);
    if (!job->is_noisy || !job->base.is_backward || !bytes)
        return 0;
    int64_t count = ik_max(bit_length(ops), (ik_is_gpu(device) ? gpu_room : cpu_room) / bytes);
    count = ik_min(count, ik_min(ops, MOST_CHECKPOINTS));
    if (count * bytes < QUANTUM_SURELY_FITS)
        return count;
    return ik_max(1, ik_min(count, ik_device_memory(device) / 4 / bytes));
}

static void plan_batch(const ik_quantum_plan *plan, const quantum_arguments *given, batch *work) {
    ik_device device = given->out->device;
    int dtype = given->out->dtype;
    bool on_gpu = ik_is_gpu(device);
    ik_isa isa = ik_active_isa();
    const transfer_kernels *kernels =
        on_gpu ? transfer_gpu_kernels(dtype) : transfer_cpu_kernels(isa, dtype);
    *work = (batch){
        .chunk = {.plan = plan,
                  .kernels = kernels,
                  .shared = on_gpu ? quantum_gpu_kernels() : quantum_cpu_kernels(isa, dtype),
                  .job = job_for(plan, given, kernels->lane_bits)},
        .rows = given->out->shape[0],
        .threads = on_gpu ? 1 : ik_get_num_threads(),
        .packing = quantum_pack_program(plan, &(quantum_schedule){.most_ops = 0})};
    const transfer_job *job = &work->chunk.job;
    int bits = job->order + job->bits;
    work->chunks = work->rows ? ik_ceil_div(work->rows, job->base.rows) : 0;
    int64_t most_runs = ik_max(8, ROOM_FOR_RUNS / 8 / ik_max(1, job->base.grad_weights.columns));
    work->runs = ik_min(work->chunks, on_gpu ? 1 : ik_min(most_runs, MOST_RUNS));
    bool has_own_state =
        bits <= MOST_BITS_PER_THREAD && (work->runs >= work->threads || bits <= CPU_CHUNK_BITS);
    work->workers = has_own_state ? (int)ik_max(1, ik_min(work->threads, work->runs)) : 1;
    work->threads = has_own_state ? 1 : work->threads;
    work->chunk.checkpoints = checkpoints_for(work, device);
    transfer_chunk measured = work->chunk;
    work->chunk_bytes = transfer_lay_out(&measured, NULL);
}

static ik_status run_chunks(const batch *work, int64_t run, int worker) {
    ik_queue queue = *work->chunk.queue;
    queue.threads = work->threads;
    for (int64_t number = run; number < work->chunks; number += work->runs) {
        transfer_chunk chunk = work->chunk;
        quantum_job *job = &chunk.job.base;
        chunk.queue = &queue;
        quantum_move_to_chunk(job, number, work->rows);
        for (int i = 0; i < chunk.job.order; i++)
            quantum_skip_rows(&chunk.job.directions[IK_QUANTUM_INPUT][i], job->first_row,
                              job->dtype);
        if (job->weight_sums)
            job->weight_sums += run * job->grad_weights.columns;
        transfer_lay_out(&chunk, work->scratch + worker * work->chunk_bytes);
        IK_TRY(transfer_simulate(&chunk));
    }
    return IK_OK;
}

static void run_chunks_on_cpu(void *context, int64_t run, int thread) {
    run_chunks(context, run, thread); /* CPU kernels cannot fail */
}

static ik_status launch(const ik_queue *queue, void *context) {
    batch *work = context;
    transfer_chunk *chunk = &work->chunk;
    quantum_job *job = &chunk->job.base;
    chunk->queue = queue;
    lay_out(work, queue->workspace);
    job->bad_index = queue->bad_index;
    job->parts = work->runs;
    IK_TRY(quantum_place_program(queue, chunk->shared, &work->packing, work->uploaded, job));
    if (job->weight_sums)
        IK_TRY(chunk->kernels->clear(queue, job->weight_sums,
                                     (size_t)(job->parts * job->grad_weights.columns) *
                                         sizeof(double)));
    if (work->workers > 1)
        IK_TRY(ik_parallel_for(work->workers, NULL, work->runs, run_chunks_on_cpu, work));
    else
        for (int64_t run = 0; run < work->runs; run++)
            IK_TRY(run_chunks(work, run, 0));
    return job->grad_weights.data ? chunk->shared->total(queue, job) : IK_OK;
}

ik_status quantum_serve_transfers(ik_request request, const ik_quantum_plan *plan,
                                  const quantum_arguments *given) {
    batch work;
    plan_batch(plan, given, &work);
    return quantum_serve(request, plan, given, ik_workspace_bytes(lay_out(&work, NULL)), launch,
                         &work);
}
