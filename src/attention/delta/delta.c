/* One plan lays out the workspace for both the query and the run. */
#include "attention/delta/delta.h"

#include "attention/common/passes.h"
#include "attention/delta/kernels.h"

IK_DEFINE_CPU_DISPATCH(delta_cpu_kernels, delta_kernels)

_Static_assert(IK_ATTENTION_CUT_TOKENS % DELTA_CHUNK == 0, "a cut must fall between chunks");

typedef struct delta_plan {
    attention_call call;
    const delta_kernels *kernels;
} delta_plan;

static delta_job job_of(const attention_call *call) {
    return (delta_job){.problem = call->problem,
                       .is_backward = call->operation == ATTENTION_BACKWARD,
                       .q = call->q,
                       .k = call->k,
                       .v = call->v,
                       .beta = call->beta,
                       .log_decay = call->log_decay,
                       .out = call->out,
                       .initial = call->initial,
                       .final = call->final,
                       .grad_out = call->grad_out,
                       .grad_q = call->grad_q_per_head,
                       .grad_k = call->grad_k_per_head,
                       .grad_v = call->grad_v,
                       .grad_beta = call->grad_beta,
                       .grad_log_decay = call->grad_decay_per_token,
                       .grad_initial = call->grad_initial,
                       .grad_final = call->grad_final,
                       .scale = call->inputs.scale};
}

/* Points the call's buffers into `workspace`, or with NULL only measures them. */
static size_t lay_out(attention_call *call, char *workspace) {
    ik_arena arena = ik_arena_at(workspace);
    attention_lay_out_common(call, &arena, call->problem.state_dtype);
    call->problem.scratch = ik_arena_take(&arena, 1, call->problem.scratch_bytes);
    return arena.peak;
}

static ik_status launch(const ik_queue *queue, void *planned) {
    delta_plan *plan = planned;
    if (plan->call.problem.heads == 0)
        return IK_OK;
    lay_out(&plan->call, queue->workspace);
    delta_job job = job_of(&plan->call);
    IK_TRY(attention_begin(queue, &plan->call));
    IK_TRY(plan->kernels->run(queue, &job));
    return attention_finish(queue, &plan->call);
}

ik_status attention_serve_delta(ik_request request, const attention_call *call) {
    ik_device device = call->inputs.q->device;
    delta_plan plan = {*call, ik_is_gpu(device)
                                  ? delta_gpu_kernels()
                                  : delta_cpu_kernels(ik_active_isa(), call->problem.dtype)};
    plan.call.scan_sums_groups =
        plan.kernels->sums_groups && plan.kernels->sums_groups(device, &call->problem);
    lay_out(&plan.call, NULL); /* so that the back end sees which buffers there are */
    delta_job job = job_of(&plan.call);
    plan.call.problem.scratch_bytes = plan.kernels->scratch_bytes(device, &job);
    return ik_serve(request, call->operands, call->operand_count,
                    ik_workspace_bytes(lay_out(&plan.call, NULL)), launch, &plan);
}
