#include "mvn/run.h"

#include "runtime/tensor.h"

IK_DEFINE_CPU_DISPATCH(mvn_cpu_kernels, mvn_kernels)

typedef struct measured_call {
    const mvn_call *call;
    mvn_run run;
} measured_call;

static ik_status launch(const ik_queue *queue, void *plan) {
    measured_call *measured = plan;
    measured->run.queue = queue;
    measured->run.arena = ik_arena_at(queue->workspace);
    return measured->call->algorithm(&measured->run, measured->call);
}

ik_status mvn_dispatch(ik_request request, const mvn_call *call) {
    const ik_tensor *first = call->operands[0].tensor;
    IK_TRY(ik_device_check(first->device));
    bool on_gpu = ik_is_gpu(first->device);
    mvn_run run = {
        .kernels = on_gpu ? mvn_gpu_kernels() : mvn_cpu_kernels(ik_active_isa(), first->dtype),
        .on_gpu = on_gpu,
        .dtype = first->dtype,
        .d = (int)first->shape[first->ndim - 1],
        .threads = ik_get_num_threads(),
    };
    IK_TRY(call->algorithm(&run, call));
    return ik_serve(request, call->operands, call->count, ik_workspace_bytes(run.arena.peak),
                    launch, &(measured_call){call, run});
}

void *mvn_scratch(mvn_run *run, int64_t count, int dtype) {
    return ik_arena_take(&run->arena, count, ik_dtype_size(dtype));
}

mvn_view mvn_scratch_view(mvn_run *run, const mvn_batch *batch, int64_t height, int64_t width) {
    void *data = mvn_scratch(run, mvn_outers(batch) * height * width, run->dtype);
    return mvn_dense_view(data, batch, height, width);
}

void mvn_solve_take_rows(mvn_solve *job, mvn_axis_kind kind) {
    if (job->goal != MVN_WHITEN)
        return;
    int axis = mvn_longest_axis(&job->batch, kind, &job->factor);
    mvn_take_rows(&job->batch, MVN_SOLVE_VIEWS(job), axis);
}

/* Packs each distinct factor once, and normalises a mixture's logits. */
static ik_status pack_factors(mvn_run *run, mvn_solve *job) {
    mvn_pack pack = {.batch = mvn_distinct(&job->batch, &job->factor),
                     .dtype = job->dtype,
                     .d = job->d,
                     .block = job->block,
                     .factor = job->factor};
    if (job->components) {
        mvn_logits logits = {
            .dtype = job->dtype,
            .components = job->components,
            .vector = {.item = {(void *)job->logits, 1, job->components, 0, job->logit_step}},
            .log_weights = mvn_scratch(run, job->components, job->dtype)};
        IK_TRY(MVN_LAUNCH(run, log_softmax, &logits));
        job->log_weights = logits.log_weights;
        pack.batch = (mvn_batch){.axes = 1, .length = {job->components}, .rows = 1};
        pack.factor.stride[0] = job->factor_step;
    }
    pack.packed = mvn_scratch_view(run, &pack.batch, 1, mvn_packed_size(job->block, job->d));
    job->packed = job->components ? (mvn_view){.item = pack.packed.item} : pack.packed;
    return MVN_LAUNCH(run, pack, &pack);
}

ik_status mvn_run_solve(mvn_run *run, mvn_solve job) {
    size_t used = run->arena.used;
    job.dtype = run->dtype;
    job.threads = run->threads;
    mvn_merge_axes(&job.batch, MVN_SOLVE_VIEWS(&job));
    run->kernels->plan_solve(&job);
    job.work = ik_arena_take(&run->arena, job.threads, job.work_bytes);
    if (job.block)
        IK_TRY(pack_factors(run, &job));
    run->arena.used = used;
    return MVN_LAUNCH(run, solve, &job);
}

ik_status mvn_solve_rows(mvn_run *run, mvn_batch batch, mvn_view factor, int d, mvn_view matrix,
                         int count) {
    mvn_merge_axes(&batch, MVN_VIEWS(&factor, &matrix));
    matrix.stride[batch.axes] = matrix.item.row_stride;
    batch.length[batch.axes++] = count;
    return mvn_run_solve(run, (mvn_solve){.batch = batch,
                                          .d = d,
                                          .value = matrix,
                                          .factor = factor,
                                          .solution = matrix,
                                          .scale = 1});
}

ik_status mvn_run_map(mvn_run *run, mvn_map job) {
    job.dtype = run->dtype;
    mvn_merge_axes(&job.batch, MVN_VIEWS(&job.in, &job.out));
    return MVN_LAUNCH(run, map, &job);
}
