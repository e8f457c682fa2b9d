#include "attention/common/passes.h"

#include "attention/common/kernels.h"
#include "runtime/tensor.h"

IK_DEFINE_CPU_DISPATCH(attention_common_cpu_kernels, attention_common_kernels)

static const attention_common_kernels *kernels_for(const ik_queue *queue,
                                                   const attention_call *call) {
    return queue->gpu ? attention_common_gpu_kernels()
                      : attention_common_cpu_kernels(queue->isa, call->problem.dtype);
}

static attention_indices indices_of(const ik_tensor *tensor) {
    return tensor ? (attention_indices){tensor->data, tensor->strides[0], tensor->dtype}
                  : (attention_indices){0};
}

static bool sums_groups(const attention_call *call) {
    return (call->q.group > 1 || call->problem.normalize_qk) && !call->scan_sums_groups;
}

static bool sums_tokens(const attention_call *call) {
    return call->wants_grad_decay && call->decay_is_per_head;
}

/* A dense [B, T, HV, K]. */
static attention_rows take_keys(ik_arena *arena, const attention_problem *problem, int dtype) {
    int64_t token = problem->heads * problem->keys, row = problem->tokens * token;
    void *data = ik_arena_take(arena, problem->batch * row, ik_dtype_size(dtype));
    return (attention_rows){.view = {data, problem->tokens, problem->keys, token, 1},
                            .batch_stride = row,
                            .head_stride = problem->keys,
                            .dtype = dtype};
}

void attention_lay_out_common(attention_call *call, ik_arena *arena, int dtype) {
    attention_problem *problem = &call->problem;
    int64_t all_tokens = problem->batch * problem->tokens;
    if (call->inputs.cu_seqlens)
        problem->bounds = IK_TAKE(arena, int64_t, problem->sequences + 2);
    call->grad_q_per_head = call->grad_q;
    call->grad_k_per_head = call->grad_k;
    call->grad_decay_per_token = call->grad_log_decay;
    if (sums_groups(call) && call->wants_grad_q)
        call->grad_q_per_head = take_keys(arena, problem, dtype);
    if (sums_groups(call) && call->wants_grad_k)
        call->grad_k_per_head = take_keys(arena, problem, dtype);
    if (sums_tokens(call)) {
        void *data =
            ik_arena_take(arena, all_tokens * problem->heads, ik_dtype_size(problem->state_dtype));
        call->grad_decay_per_token = (attention_rows){
            ik_view_row_major(data, problem->tokens, 1), .batch_stride = problem->tokens,
            .head_stride = all_tokens, .dtype = problem->state_dtype};
    }
}

ik_status attention_begin(const ik_queue *queue, const attention_call *call) {
    if (!call->inputs.cu_seqlens)
        return IK_OK;
    attention_bounds_job job = {call->problem, indices_of(call->inputs.cu_seqlens)};
    return kernels_for(queue, call)->check_bounds(queue, &job);
}

ik_status attention_finish(const ik_queue *queue, const attention_call *call) {
    const attention_common_kernels *kernels = kernels_for(queue, call);
    const attention_group_job groups[] = {
        {call->problem, call->q, call->grad_q_per_head, call->grad_q},
        {call->problem, call->k, call->grad_k_per_head, call->grad_k}};
    for (int index = 0; index < 2; index++)
        if (sums_groups(call) && groups[index].per_head.view.data)
            IK_TRY(kernels->sum_groups(queue, &groups[index]));
    if (!sums_tokens(call))
        return IK_OK;
    attention_token_job job = {call->problem, call->grad_decay_per_token, call->grad_log_decay};
    return kernels->sum_tokens(queue, &job);
}

static ik_status launch_step(const ik_queue *queue, void *checked) {
    const attention_call *call = checked;
    attention_step_job job = {.problem = call->problem,
                              .q = call->q,
                              .k = call->k,
                              .v = call->v,
                              .beta = call->beta,
                              .log_decay = call->log_decay,
                              .out = call->out,
                              .initial = call->initial,
                              .final = call->final,
                              .indices = indices_of(call->inputs.state_indices),
                              .states = call->states,
                              .scale = call->inputs.scale,
                              .eps = call->inputs.eps};
    return call->problem.heads ? kernels_for(queue, call)->step(queue, &job) : IK_OK;
}

ik_status attention_serve_step(ik_request request, attention_call *call) {
    return ik_serve(request, call->operands, call->operand_count, 0, launch_step, call);
}
