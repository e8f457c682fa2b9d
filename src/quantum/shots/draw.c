/* Seeded outcomes, by inverting the cumulative distribution, a block of rows at a time. */
#include "quantum/shots/kernels.h"
#include "runtime/pool.h"
#include "runtime/tensor.h"
#include "runtime/threads.h"

#include <isokern/quantum.h>
#include <isokern/random.h>

/* The doubles of a block's sums, unless one row has more, and of the numbers drawn at once. */
enum { CPU_BLOCK = 1 << 11, GPU_BLOCK = 1 << 23 };

typedef struct batch {
    shots_job job; /* a full block */
    ik_random_key key;
    const shots_kernels *kernels;
    const ik_queue *queue;
    int64_t blocks;
    int workers;
} batch;

static ik_status check_result(const char *name, const ik_tensor *result,
                              const ik_tensor *probabilities, int64_t columns) {
    if (!result)
        return IK_OK;
    IK_TRY(ik_tensor_check_output(name, result, 2, IK_DTYPE_BIT(IK_INT64)));
    if (result->shape[0] != probabilities->shape[0] || result->shape[1] != columns)
        return IK_FAIL(IK_ERR_SHAPE,
                       "%s has shape %s, but must have shape [%" PRId64 ", %" PRId64 "]", name,
                       ik_shape_name(result).text, probabilities->shape[0], columns);
    return IK_OK;
}

static size_t lay_out(batch *work, char *workspace) {
    shots_job *job = &work->job;
    ik_arena arena = ik_arena_at(workspace);
    job->cumulative =
        IK_TAKE(&arena, double, work->workers * job->rows * job->probabilities.columns);
    job->uniforms = IK_TAKE(&arena, double, work->workers * job->draws);
    return arena.peak;
}

static ik_status draw_block(const batch *work, int64_t block, int worker) {
    const ik_exec exec = {.size = sizeof exec, .stream = work->queue->stream};
    shots_job job = work->job;
    job.cumulative += worker * job.rows * job.probabilities.columns;
    job.uniforms += worker * job.draws;
    job.first_row = block * job.rows;
    job.rows = ik_min(job.rows, job.probabilities.rows - job.first_row);
    IK_TRY(work->kernels->accumulate(work->queue, &job));
    int64_t end = (job.first_row + job.rows) * job.shots;
    for (job.first_draw = job.first_row * job.shots; job.first_draw < end;
         job.first_draw += job.draws) {
        job.draws = ik_min(job.draws, end - job.first_draw);
        ik_tensor uniforms = ik_vector(job.uniforms, work->queue->device, IK_FLOAT64, job.draws);
        IK_TRY(ik_random_uniform(&exec, &work->key, (uint64_t)job.first_draw, &uniforms));
        IK_TRY(work->kernels->search(work->queue, &job));
    }
    return IK_OK;
}

static void draw_block_on_cpu(void *context, int64_t block, int thread) {
    draw_block(context, block, thread); /* it cannot fail there */
}

static ik_status launch(const ik_queue *queue, void *context) {
    batch *work = context;
    work->queue = queue;
    lay_out(work, queue->workspace);
    if (work->workers > 1)
        return ik_parallel_for(work->workers, NULL, work->blocks, draw_block_on_cpu, work);
    for (int64_t block = 0; block < work->blocks; block++)
        IK_TRY(draw_block(work, block, 0));
    return IK_OK;
}

static ik_status serve(ik_request request, const ik_tensor *probabilities, int64_t shots,
                       ik_random_key key, const ik_tensor *outcomes, const ik_tensor *counts) {
    IK_TRY(ik_tensor_check("probabilities", probabilities, 2, IK_REAL_DTYPES));
    int64_t rows = probabilities->shape[0], count = probabilities->shape[1];
    if (shots < 0 || shots > INT64_MAX / ik_max(rows, 1))
        return IK_FAIL(IK_ERR_ARGUMENT, "%" PRId64 " shots are out of range", shots);
    if (rows && shots && !count)
        return IK_FAIL(IK_ERR_VALUE, "the probabilities of row 0 are empty");
    IK_TRY(check_result("outcomes", outcomes, probabilities, shots));
    IK_TRY(check_result("counts", counts, probabilities, count));
    IK_TRY(ik_device_check(probabilities->device));
    bool on_gpu = ik_is_gpu(probabilities->device);
    int64_t room = on_gpu ? GPU_BLOCK : CPU_BLOCK;
    int64_t each = ik_max(1, ik_min(rows, room / ik_max(1, on_gpu ? count : ik_max(count, shots))));
    batch work = {.job = {ik_view_of(probabilities, 2), ik_view_of(outcomes, 2),
                          ik_view_of(counts, 2), probabilities->dtype, shots, .rows = each,
                          .draws = ik_max(1, ik_min(room, each * shots))},
                  .key = key,
                  .kernels = on_gpu ? shots_gpu_kernels() : &shots_cpu_kernels,
                  .blocks = count ? ik_ceil_div(rows, each) : 0};
    work.workers = on_gpu ? 1 : (int)ik_min(ik_get_num_threads(), work.blocks);
    const ik_operand operands[] = {
        {"probabilities", probabilities}, {"outcomes", outcomes}, {"counts", counts}};
    return ik_serve(request, operands, 3, ik_workspace_bytes(lay_out(&work, NULL)), launch, &work);
}

ik_status ik_quantum_draw(const ik_exec *exec, const ik_tensor *probabilities, int64_t shots,
                          uint64_t seed, uint64_t stream, const ik_tensor *outcomes,
                          const ik_tensor *counts) {
    return serve(IK_RUN(exec), probabilities, shots,
                 (ik_random_key){.seed = seed, .stream = stream}, outcomes, counts);
}

ik_status ik_quantum_draw_workspace(const ik_tensor *probabilities, int64_t shots, uint64_t seed,
                                    uint64_t stream, const ik_tensor *outcomes,
                                    const ik_tensor *counts, size_t *bytes) {
    return serve(IK_MEASURE(bytes), probabilities, shots,
                 (ik_random_key){.seed = seed, .stream = stream}, outcomes, counts);
}

ik_status ik_quantum_sample(const ik_tensor *probabilities, uint64_t seed, uint64_t stream,
                            const ik_tensor *outcomes) {
    IK_TRY(ik_tensor_check_output("outcomes", outcomes, 2, IK_DTYPE_BIT(IK_INT64)));
    int64_t shots = outcomes->shape[1], bad_row = IK_NO_BAD_INDEX;
    ik_exec exec = {.size = sizeof exec, .bad_index = &bad_row};
    IK_TRY(ik_quantum_draw_workspace(probabilities, shots, seed, stream, outcomes, NULL,
                                     &exec.workspace_bytes));
    if (ik_is_gpu(probabilities->device))
        return IK_FAIL(IK_ERR_DEVICE, "probabilities is on %s, but this call runs on the cpu",
                       ik_device_name(probabilities->device).text);
    ik_pool pool = {0};
    IK_TRY(ik_pool_allocate(&pool, IK_HOST, (int64_t)exec.workspace_bytes, 1, &exec.workspace));
    IK_TRY(ik_pool_release(
        &pool, ik_quantum_draw(&exec, probabilities, shots, seed, stream, outcomes, NULL)));
    if (bad_row == IK_NO_BAD_INDEX)
        return IK_OK;
    return IK_FAIL(IK_ERR_VALUE,
                   "the probabilities of row %" PRId64 " must be finite, not negative and not all "
                   "zero",
                   bad_row);
}
