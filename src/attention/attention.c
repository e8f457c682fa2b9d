/* The public functions: each checks its call, and hands it to the variant that computes it. */
#include "attention/common/passes.h"
#include "attention/delta/delta.h"
#include "attention/linear/linear.h"

static ik_status serve(ik_request request, attention_operation operation,
                       const ik_attention_inputs *inputs, const ik_attention_outputs *outputs,
                       const ik_attention_gradients *gradients) {
    attention_call call;
    IK_TRY(attention_check(operation, inputs, outputs, gradients, &call));
    IK_TRY(ik_device_check(call.inputs.q->device));
    attention_problem *problem = &call.problem;
    problem->threads = ik_get_num_threads();
    if (operation == ATTENTION_ONE_STEP)
        return attention_serve_step(request, &call);
    if (problem->has_beta || problem->gated_per_key || problem->normalize_qk)
        return attention_serve_delta(request, &call);
    return attention_serve_linear(request, &call);
}

ik_status ik_attention_forward(const ik_exec *exec, const ik_attention_inputs *inputs,
                               const ik_attention_outputs *outputs) {
    return serve(IK_RUN(exec), ATTENTION_FORWARD, inputs, outputs, NULL);
}

ik_status ik_attention_forward_workspace(const ik_attention_inputs *inputs,
                                         const ik_attention_outputs *outputs, size_t *bytes) {
    return serve(IK_MEASURE(bytes), ATTENTION_FORWARD, inputs, outputs, NULL);
}

ik_status ik_attention_backward(const ik_exec *exec, const ik_attention_inputs *inputs,
                                const ik_attention_outputs *outputs,
                                const ik_attention_gradients *gradients) {
    return serve(IK_RUN(exec), ATTENTION_BACKWARD, inputs, outputs, gradients);
}

ik_status ik_attention_backward_workspace(const ik_attention_inputs *inputs,
                                          const ik_attention_outputs *outputs,
                                          const ik_attention_gradients *gradients, size_t *bytes) {
    return serve(IK_MEASURE(bytes), ATTENTION_BACKWARD, inputs, outputs, gradients);
}

ik_status ik_attention_step(const ik_exec *exec, const ik_attention_inputs *inputs,
                            const ik_attention_outputs *outputs) {
    return serve(IK_RUN(exec), ATTENTION_ONE_STEP, inputs, outputs, NULL);
}
