/* The public calls that run a plan. */
#include "quantum/run/batch.h"
#include "quantum/transfer/batch.h"

static ik_status serve(ik_request request, const ik_quantum_plan *plan, quantum_arguments given) {
    IK_TRY(quantum_check_arguments(plan, &given));
    return (plan->is_noisy || given.order ? quantum_serve_transfers
                                          : quantum_serve_states)(request, plan, &given);
}

ik_status ik_quantum_forward(const ik_exec *exec, const ik_quantum_plan *plan,
                             const ik_tensor *inputs, const ik_tensor *weights,
                             const ik_tensor *out, const ik_tensor *states) {
    return serve(IK_RUN(exec), plan, (quantum_arguments){inputs, weights, out, .states = states});
}

ik_status ik_quantum_forward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                       const ik_tensor *weights, const ik_tensor *out,
                                       const ik_tensor *states, size_t *bytes) {
    return serve(IK_MEASURE(bytes), plan,
                 (quantum_arguments){inputs, weights, out, .states = states});
}

ik_status ik_quantum_backward(const ik_exec *exec, const ik_quantum_plan *plan,
                              const ik_tensor *inputs, const ik_tensor *weights,
                              const ik_tensor *states, const ik_tensor *grad_out,
                              const ik_tensor *grad_inputs, const ik_tensor *grad_weights) {
    return serve(IK_RUN(exec), plan,
                 (quantum_arguments){inputs, weights, grad_out, states, grad_inputs, grad_weights,
                                     .is_backward = true});
}

ik_status ik_quantum_backward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                        const ik_tensor *weights, const ik_tensor *states,
                                        const ik_tensor *grad_out, const ik_tensor *grad_inputs,
                                        const ik_tensor *grad_weights, size_t *bytes) {
    return serve(IK_MEASURE(bytes), plan,
                 (quantum_arguments){inputs, weights, grad_out, states, grad_inputs, grad_weights,
                                     .is_backward = true});
}

ik_status ik_quantum_derivative(const ik_exec *exec, const ik_quantum_plan *plan,
                                const ik_tensor *inputs, const ik_tensor *weights,
                                const ik_quantum_direction *directions, int order,
                                const ik_tensor *out) {
    return serve(
        IK_RUN(exec), plan,
        (quantum_arguments){inputs, weights, out, .directions = directions, .order = order});
}

ik_status ik_quantum_derivative_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                          const ik_tensor *weights,
                                          const ik_quantum_direction *directions, int order,
                                          const ik_tensor *out, size_t *bytes) {
    return serve(
        IK_MEASURE(bytes), plan,
        (quantum_arguments){inputs, weights, out, .directions = directions, .order = order});
}

ik_status ik_quantum_derivative_backward(const ik_exec *exec, const ik_quantum_plan *plan,
                                         const ik_tensor *inputs, const ik_tensor *weights,
                                         const ik_quantum_direction *directions, int order,
                                         const ik_tensor *grad_out, const ik_tensor *grad_inputs,
                                         const ik_tensor *grad_weights) {
    return serve(IK_RUN(exec), plan,
                 (quantum_arguments){inputs, weights, grad_out, NULL, grad_inputs, grad_weights,
                                     true, directions, order});
}

ik_status ik_quantum_derivative_backward_workspace(
    const ik_quantum_plan *plan, const ik_tensor *inputs, const ik_tensor *weights,
    const ik_quantum_direction *directions, int order, const ik_tensor *grad_out,
    const ik_tensor *grad_inputs, const ik_tensor *grad_weights, size_t *bytes) {
    return serve(IK_MEASURE(bytes), plan,
                 (quantum_arguments){inputs, weights, grad_out, NULL, grad_inputs, grad_weights,
                                     true, directions, order});
}
