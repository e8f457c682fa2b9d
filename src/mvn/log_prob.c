/* The log density and its gradients: arguments and broadcasting. */
#include "mvn/checks.h"
#include "mvn/gradient.h"
#include "runtime/tensor.h"

enum { VALUE, LOC, FACTOR, INPUTS, OUT = INPUTS, GRAD_VALUE, GRAD_LOC, GRAD_FACTOR, OPERANDS };

static const int item_dims[OPERANDS] = {1, 1, 2, 0, 1, 1, 2};

/* Checks the inputs, and finds the batch that they broadcast to. */
static ik_status broadcast(const ik_operand *inputs, mvn_batch *batch) {
    *batch = (mvn_batch){.rows = 1};
    for (int input = 0; input < INPUTS; input++) {
        IK_TRY(mvn_check_items(&inputs[input], item_dims[input], &inputs[VALUE]));
        batch->axes = (int)ik_max(batch->axes, inputs[input].tensor->ndim - item_dims[input]);
    }
    for (int axis = 0; axis < batch->axes; axis++) {
        const ik_operand *setter = NULL;
        batch->length[axis] = 1;
        for (int input = 0; input < INPUTS; input++) {
            const ik_tensor *tensor = inputs[input].tensor;
            int own = axis - batch->axes + tensor->ndim - item_dims[input];
            if (own < 0 || tensor->shape[own] == 1)
                continue;
            if (setter && tensor->shape[own] != batch->length[axis])
                return IK_FAIL(
                    IK_ERR_SHAPE,
                    "%s has shape %s and %s has shape %s: their batches do not broadcast",
                    inputs[input].name, ik_shape_name(tensor).text, setter->name,
                    ik_shape_name(setter->tensor).text);
            setter = &inputs[input];
            batch->length[axis] = tensor->shape[own];
        }
    }
    return IK_OK;
}

static mvn_view view_of(const mvn_call *call, int operand, const mvn_batch *batch) {
    return mvn_view_of(call->operands[operand].tensor, item_dims[operand], batch);
}

static ik_status run_forward(mvn_run *run, const mvn_call *call) {
    mvn_batch batch = mvn_batch_of(call->operands[OUT].tensor, 0);
    if (mvn_outers(&batch) == 0)
        return IK_OK;
    return mvn_run_solve(run, (mvn_solve){.batch = batch,
                                          .d = run->d,
                                          .value = view_of(call, VALUE, &batch),
                                          .loc = view_of(call, LOC, &batch),
                                          .factor = view_of(call, FACTOR, &batch),
                                          .density = view_of(call, OUT, &batch),
                                          .reports = true,
                                          .index = mvn_dense_view(NULL, &batch, 1, 1)});
}

static ik_status run_backward(mvn_run *run, const mvn_call *call) {
    mvn_batch batch = mvn_batch_of(call->operands[OUT].tensor, 0);
    if (mvn_outers(&batch) == 0)
        return mvn_zero_gradients(run, &call->operands[GRAD_VALUE], INPUTS);
    mvn_gradient job = {.batch = batch,
                        .value = view_of(call, VALUE, &batch),
                        .loc = view_of(call, LOC, &batch),
                        .factor = view_of(call, FACTOR, &batch),
                        .upstream = view_of(call, OUT, &batch),
                        .grad_value = view_of(call, GRAD_VALUE, &batch),
                        .grad_loc = view_of(call, GRAD_LOC, &batch),
                        .grad_factor = view_of(call, GRAD_FACTOR, &batch)};
    mvn_merge_axes(&job.batch, MVN_GRADIENT_VIEWS(&job));
    /* A row's own gradient is summed inside one chunk, so that its bits ignore the batch. */
    mvn_axis_kind kind = job.grad_value.item.data ? MVN_VARIES_ALONG : MVN_ANY_AXIS;
    job.chunk_axis = mvn_longest_axis(&job.batch, kind, &job.grad_value);
    return mvn_run_gradient(run, &job);
}

/* `tensors` are the operands in the order of their enum. Going forward, they end at OUT. */
static ik_status serve(ik_request request, bool is_backward, const ik_tensor *const *tensors) {
    const char *const names[OPERANDS] = {
        "value",      "loc",      "scale_tril",     is_backward ? "grad_out" : "out",
        "grad_value", "grad_loc", "grad_scale_tril"};
    int count = is_backward ? OPERANDS : OUT + 1;
    ik_operand operands[OPERANDS] = {{0}};
    for (int i = 0; i < count; i++)
        operands[i] = (ik_operand){names[i], tensors[i]};
    mvn_batch batch;
    IK_TRY(broadcast(operands, &batch));
    IK_TRY((is_backward ? mvn_check_input : mvn_check_output)(&operands[OUT], &batch, operands));
    if (is_backward)
        IK_TRY(mvn_check_gradients(&operands[GRAD_VALUE], operands, INPUTS));
    return mvn_dispatch(
        request, &(mvn_call){is_backward ? run_backward : run_forward, operands, .count = count});
}

ik_status ik_mvn_log_prob(const ik_exec *exec, const ik_tensor *value, const ik_tensor *loc,
                          const ik_tensor *scale_tril, const ik_tensor *out) {
    return serve(IK_RUN(exec), false, (const ik_tensor *[]){value, loc, scale_tril, out});
}

ik_status ik_mvn_log_prob_workspace(const ik_tensor *value, const ik_tensor *loc,
                                    const ik_tensor *scale_tril, const ik_tensor *out,
                                    size_t *bytes) {
    return serve(IK_MEASURE(bytes), false, (const ik_tensor *[]){value, loc, scale_tril, out});
}

ik_status ik_mvn_log_prob_backward(const ik_exec *exec, const ik_tensor *value,
                                   const ik_tensor *loc, const ik_tensor *scale_tril,
                                   const ik_tensor *grad_out, const ik_tensor *grad_value,
                                   const ik_tensor *grad_loc, const ik_tensor *grad_scale_tril) {
    return serve(IK_RUN(exec), true,
                 (const ik_tensor *[]){value, loc, scale_tril, grad_out, grad_value, grad_loc,
                                       grad_scale_tril});
}

ik_status ik_mvn_log_prob_backward_workspace(const ik_tensor *value, const ik_tensor *loc,
                                             const ik_tensor *scale_tril, const ik_tensor *grad_out,
                                             const ik_tensor *grad_value, const ik_tensor *grad_loc,
                                             const ik_tensor *grad_scale_tril, size_t *bytes) {
    return serve(IK_MEASURE(bytes), true,
                 (const ik_tensor *[]){value, loc, scale_tril, grad_out, grad_value, grad_loc,
                                       grad_scale_tril});
}
