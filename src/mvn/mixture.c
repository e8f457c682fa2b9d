/* The log density of a mixture, and its gradients. */
#include "mvn/checks.h"
#include "mvn/gradient.h"
#include "runtime/tensor.h"

enum { VALUE, LOGITS, LOC, FACTOR, INPUTS };
enum { OUT = INPUTS, GRAD_VALUE, GRAD_LOGITS, GRAD_LOC, GRAD_FACTOR, OPERANDS };

static ik_status check_inputs(const ik_operand *inputs) {
    IK_TRY(mvn_check_items(&inputs[VALUE], 1, inputs));
    const ik_tensor *value = inputs[VALUE].tensor, *logits = inputs[LOGITS].tensor;
    IK_TRY(ik_tensor_check("logits", logits, 1, IK_REAL_DTYPES));
    if (logits->shape[0] == 0)
        return IK_FAIL(IK_ERR_SHAPE, "logits is empty, but a mixture needs a component");
    int64_t d = value->shape[value->ndim - 1];
    /* [K], [K, d] and [K, d, d] in turn. */
    mvn_batch shape = {.axes = 1, .length = {logits->shape[0], d, d}};
    for (int input = LOGITS; input <= FACTOR; input++, shape.axes++)
        IK_TRY(mvn_check_input(&inputs[input], &shape, inputs));
    return IK_OK;
}

static mvn_logits logits_job(mvn_run *run, const ik_tensor *logits) {
    return (mvn_logits){.dtype = run->dtype,
                        .components = logits->shape[0],
                        .vector = mvn_view_of(logits, 1, &(mvn_batch){0}),
                        .log_weights = mvn_scratch(run, logits->shape[0], run->dtype)};
}

/* The first component of a parameter, the same for every row. */
static mvn_view first_component(const ik_tensor *tensor, int64_t *step) {
    mvn_view view = mvn_view_of(tensor, tensor->ndim - 1, &(mvn_batch){.axes = 1});
    *step = view.stride[0];
    view.stride[0] = 0;
    return view;
}

static ik_status run_forward(mvn_run *run, const mvn_call *call) {
    const ik_operand *operands = call->operands;
    mvn_batch batch = mvn_batch_of(operands[OUT].tensor, 0);
    if (mvn_outers(&batch) == 0)
        return IK_OK;
    const ik_tensor *logits = operands[LOGITS].tensor;
    mvn_solve job = {.batch = batch,
                     .d = run->d,
                     .value = mvn_view_of(operands[VALUE].tensor, 1, &batch),
                     .density = mvn_view_of(operands[OUT].tensor, 0, &batch),
                     .reports = true,
                     .index = mvn_dense_view(NULL, &batch, 1, 1),
                     .logits = logits->data,
                     .components = logits->shape[0],
                     .logit_step = logits->strides[0]};
    job.loc = first_component(operands[LOC].tensor, &job.loc_step);
    job.factor = first_component(operands[FACTOR].tensor, &job.factor_step);
    return mvn_run_solve(run, job);
}

static ik_status run_backward(mvn_run *run, const mvn_call *call) {
    const ik_operand *operands = call->operands;
    mvn_batch rows = mvn_batch_of(operands[OUT].tensor, 0);
    if (mvn_outers(&rows) == 0)
        return mvn_zero_gradients(run, &operands[GRAD_VALUE], INPUTS);
    mvn_logits logits = logits_job(run, operands[LOGITS].tensor);
    IK_TRY(MVN_LAUNCH(run, log_softmax, &logits));

    mvn_gradient job = {.batch = rows,
                        .value = mvn_view_of(operands[VALUE].tensor, 1, &rows),
                        .upstream = mvn_view_of(operands[OUT].tensor, 0, &rows),
                        .grad_value = mvn_view_of(operands[GRAD_VALUE].tensor, 1, &rows),
                        .log_weights = logits.log_weights};
    mvn_merge_axes(&job.batch, MVN_GRADIENT_VIEWS(&job));
    job.chunk_axis = mvn_longest_axis(&job.batch, MVN_ANY_AXIS, NULL);
    job.batch.length[job.batch.axes++] = logits.components;
    job.loc = mvn_view_of(operands[LOC].tensor, 1, &job.batch);
    job.factor = mvn_view_of(operands[FACTOR].tensor, 2, &job.batch);
    job.grad_loc = mvn_view_of(operands[GRAD_LOC].tensor, 1, &job.batch);
    job.grad_factor = mvn_view_of(operands[GRAD_FACTOR].tensor, 2, &job.batch);
    job.grad_log_weight = mvn_view_of(operands[GRAD_LOGITS].tensor, 0, &job.batch);
    IK_TRY(mvn_run_gradient(run, &job));

    logits.vector = mvn_view_of(operands[GRAD_LOGITS].tensor, 1, &(mvn_batch){0});
    return logits.vector.item.data ? MVN_LAUNCH(run, log_softmax_backward, &logits) : IK_OK;
}

/* `tensors` are the operands in the order of their enum. Going forward, they end at OUT. */
static ik_status serve(ik_request request, bool is_backward, const ik_tensor *const *tensors) {
    const char *const names[OPERANDS] = {
        "value",      "logits",      "loc",      "scale_tril",     is_backward ? "grad_out" : "out",
        "grad_value", "grad_logits", "grad_loc", "grad_scale_tril"};
    int count = is_backward ? OPERANDS : OUT + 1;
    ik_operand operands[OPERANDS] = {{0}};
    for (int i = 0; i < count; i++)
        operands[i] = (ik_operand){names[i], tensors[i]};
    IK_TRY(check_inputs(operands));
    mvn_batch rows = mvn_batch_of(tensors[VALUE], 1);
    IK_TRY((is_backward ? mvn_check_input : mvn_check_output)(&operands[OUT], &rows, operands));
    if (is_backward)
        IK_TRY(mvn_check_gradients(&operands[GRAD_VALUE], operands, INPUTS));
    return mvn_dispatch(
        request, &(mvn_call){is_backward ? run_backward : run_forward, operands, .count = count});
}

ik_status ik_mvn_mixture_log_prob(const ik_exec *exec, const ik_tensor *value,
                                  const ik_tensor *logits, const ik_tensor *loc,
                                  const ik_tensor *scale_tril, const ik_tensor *out) {
    return serve(IK_RUN(exec), false, (const ik_tensor *[]){value, logits, loc, scale_tril, out});
}

ik_status ik_mvn_mixture_log_prob_workspace(const ik_tensor *value, const ik_tensor *logits,
                                            const ik_tensor *loc, const ik_tensor *scale_tril,
                                            const ik_tensor *out, size_t *bytes) {
    return serve(IK_MEASURE(bytes), false,
                 (const ik_tensor *[]){value, logits, loc, scale_tril, out});
}

ik_status ik_mvn_mixture_log_prob_backward(const ik_exec *exec, const ik_tensor *value,
                                           const ik_tensor *logits, const ik_tensor *loc,
                                           const ik_tensor *scale_tril, const ik_tensor *grad_out,
                                           const ik_tensor *grad_value,
                                           const ik_tensor *grad_logits, const ik_tensor *grad_loc,
                                           const ik_tensor *grad_scale_tril) {
    return serve(IK_RUN(exec), true,
                 (const ik_tensor *[]){value, logits, loc, scale_tril, grad_out, grad_value,
                                       grad_logits, grad_loc, grad_scale_tril});
}

ik_status
ik_mvn_mixture_log_prob_backward_workspace(const ik_tensor *value, const ik_tensor *logits,
                                           const ik_tensor *loc, const ik_tensor *scale_tril,
                                           const ik_tensor *grad_out, const ik_tensor *grad_value,
                                           const ik_tensor *grad_logits, const ik_tensor *grad_loc,
                                           const ik_tensor *grad_scale_tril, size_t *bytes) {
    return serve(IK_MEASURE(bytes), true,
                 (const ik_tensor *[]){value, logits, loc, scale_tril, grad_out, grad_value,
                                       grad_logits, grad_loc, grad_scale_tril});
}
