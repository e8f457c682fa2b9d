#include "attention/common/checks.h"

#include "attention/common/ranges.h"
#include "runtime/tensor.h"

#include <math.h>
#include <string.h>

#define FLOAT_DTYPES (IK_REAL_DTYPES | IK_DTYPE_BIT(IK_FLOAT16) | IK_DTYPE_BIT(IK_BFLOAT16))
#define INDEX_DTYPES (IK_DTYPE_BIT(IK_INT32) | IK_DTYPE_BIT(IK_INT64))

/* Keeps a block for each 16 tokens within a grid, and every size in bytes far from overflow. */
static const int64_t most_chunks = INT64_C(1) << 28;

enum { SCALARS = 0 }; /* as a width: one number for each token and head, with no last axis */
typedef enum role { READ, WRITTEN } role;

/* Checks a tensor against the dtype and shape of `wanted`, and lists it for the device check. */
static ik_status expect(attention_call *call, const char *name, const ik_tensor *tensor, role use,
                        const ik_tensor *wanted) {
    unsigned dtype = IK_DTYPE_BIT(wanted->dtype);
    IK_TRY(use == WRITTEN ? ik_tensor_check_output(name, tensor, IK_ANY_NDIM, dtype)
                          : ik_tensor_check(name, tensor, IK_ANY_NDIM, dtype));
    if (tensor->ndim != wanted->ndim ||
        memcmp(tensor->shape, wanted->shape, (size_t)wanted->ndim * sizeof(int64_t)) != 0)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must be %s to go with q, which is %s",
                       name, ik_shape_name(tensor).text, ik_shape_name(wanted).text,
                       ik_shape_name(call->inputs.q).text);
    call->operands[call->operand_count++] = (ik_operand){name, tensor};
    return IK_OK;
}

/* The axes of the heads and the tokens. A step may lack the second. */
static int head_axis(const attention_call *call) {
    return call->inputs.q->ndim == 3 || call->inputs.heads_first ? 1 : 2;
}

static int token_axis(const attention_call *call) {
    return call->inputs.q->ndim == 3 ? -1 : 3 - head_axis(call);
}

static ik_status view_heads(attention_call *call, const char *name, const ik_tensor *tensor,
                            role use, int dtype, int64_t heads, int width, attention_rows *rows) {
    ik_tensor wanted = *call->inputs.q;
    int last = wanted.ndim - 1;
    wanted.dtype = dtype;
    wanted.shape[head_axis(call)] = heads;
    wanted.shape[last] = width;
    wanted.ndim -= width == SCALARS;
    IK_TRY(expect(call, name, tensor, use, &wanted));
    *rows = (attention_rows){
        .view = {.data = tensor->data,
                 .rows = call->problem.tokens,
                 .columns = ik_max(1, width),
                 .row_stride = token_axis(call) < 0 ? 0 : tensor->strides[token_axis(call)],
                 .column_stride = width > 1 ? tensor->strides[last] : 1},
        .batch_stride = tensor->strides[0],
        .head_stride = tensor->strides[head_axis(call)],
        .dtype = dtype,
        .group = heads ? (int)(call->problem.heads / heads) : 1,
    };
    return IK_OK;
}

static ik_status view_rows(attention_call *call, const char *name, const ik_tensor *tensor,
                           role use, int dtype, int width, attention_rows *rows) {
    return view_heads(call, name, tensor, use, dtype, call->problem.heads, width, rows);
}

/* A tensor shaped like q. */
static ik_status view_keys(attention_call *call, const char *name, const ik_tensor *tensor,
                           role use, attention_rows *rows) {
    return view_heads(call, name, tensor, use, call->problem.dtype,
                      call->inputs.q->shape[head_axis(call)], call->problem.keys, rows);
}

static ik_status view_decay(attention_call *call, const char *name, const ik_tensor *tensor,
                            role use, attention_rows *rows) {
    int dtype = call->inputs.log_decay->dtype;
    if (!call->decay_is_per_head)
        return view_rows(call, name, tensor, use, dtype,
                         call->problem.gated_per_key ? call->problem.keys : SCALARS, rows);
    ik_tensor wanted = {.dtype = dtype, .ndim = 1, .shape = {call->problem.heads}};
    IK_TRY(expect(call, name, tensor, use, &wanted));
    *rows = (attention_rows){.view = {tensor->data, call->problem.tokens, 1, 0, 0},
                             .head_stride = tensor->strides[0],
                             .dtype = dtype};
    return IK_OK;
}

static ik_status view_states(attention_call *call, const char *name, const char *normalizer_name,
                             int64_t count, ik_attention_state state, role use,
                             attention_states *states) {
    const attention_problem *problem = &call->problem;
    ik_tensor wanted = {.dtype = problem->state_dtype,
                        .ndim = 4,
                        .shape = {count, problem->heads, problem->keys, problem->values}};
    if (state.matrix) {
        IK_TRY(expect(call, name, state.matrix, use, &wanted));
        states->matrix = state.matrix->data;
        memcpy(states->matrix_strides, state.matrix->strides, sizeof states->matrix_strides);
    }
    if (!state.normalizer)
        return IK_OK;
    if (!problem->normalize)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is given, but normalize is off", normalizer_name);
    wanted.ndim = 3;
    IK_TRY(expect(call, normalizer_name, state.normalizer, use, &wanted));
    states->normalizer = state.normalizer->data;
    memcpy(states->normalizer_strides, state.normalizer->strides,
           sizeof states->normalizer_strides);
    return IK_OK;
}

#define VIEW_STATES(call, name, ...) \
    view_states(call, name, name "'s normalizer", (call)->states, __VA_ARGS__)

static ik_status read_width(const char *name, const ik_tensor *tensor, int ndim, int *width) {
    IK_TRY(ik_tensor_check(name, tensor, ndim, FLOAT_DTYPES));
    int64_t size = tensor->shape[ndim - 1];
    if (size < 1 || size > IK_ATTENTION_MAX_SIZE)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but its last size must be from 1 to %d",
                       name, ik_shape_name(tensor).text, IK_ATTENTION_MAX_SIZE);
    *width = (int)size;
    return IK_OK;
}

static ik_status check_packing(attention_call *call) {
    const ik_tensor *bounds = call->inputs.cu_seqlens;
    if (call->operation == ATTENTION_ONE_STEP)
        return IK_FAIL(IK_ERR_ARGUMENT, "a step takes no cu_seqlens: give each sequence a row");
    IK_TRY(ik_tensor_check("cu_seqlens", bounds, 1, INDEX_DTYPES));
    if (bounds->shape[0] < 2)
        return IK_FAIL(IK_ERR_SHAPE, "cu_seqlens has shape %s, but needs at least 0 and the length",
                       ik_shape_name(bounds).text);
    if (call->problem.batch != 1)
        return IK_FAIL(IK_ERR_SHAPE, "cu_seqlens needs a batch of 1, but q has shape %s",
                       ik_shape_name(call->inputs.q).text);
    call->problem.sequences = bounds->shape[0] - 1;
    call->operands[call->operand_count++] = (ik_operand){"cu_seqlens", bounds};
    return IK_OK;
}

static ik_status check_pool(attention_call *call) {
    const ik_tensor *indices = call->inputs.state_indices, *pool = call->inputs.initial.matrix;
    if (call->operation != ATTENTION_ONE_STEP)
        return IK_FAIL(IK_ERR_ARGUMENT, "state_indices is only for a step");
    if (!pool)
        return IK_FAIL(IK_ERR_ARGUMENT, "state_indices needs a pool of states to choose from");
    if (call->problem.batch > IK_ATTENTION_MAX_INDICES)
        return IK_FAIL(IK_ERR_SHAPE, "q has shape %s, but state_indices allows %d rows at most",
                       ik_shape_name(call->inputs.q).text, IK_ATTENTION_MAX_INDICES);
    IK_TRY(ik_tensor_check("state_indices", indices, 1, INDEX_DTYPES));
    IK_TRY(ik_tensor_check("initial_state", pool, 4, IK_REAL_DTYPES));
    call->states = pool->shape[0];
    ik_tensor wanted = {.dtype = indices->dtype, .ndim = 1, .shape = {call->problem.batch}};
    return expect(call, "state_indices", indices, READ, &wanted);
}

static ik_status read_heads(attention_call *call) {
    const ik_tensor *q = call->inputs.q, *v = call->inputs.v;
    int64_t heads = v->shape[head_axis(call)], key_heads = q->shape[head_axis(call)];
    if (heads != key_heads && (heads < key_heads || key_heads == 0 || heads % key_heads != 0))
        return IK_FAIL(
            IK_ERR_SHAPE,
            "v has shape %s, but its heads must be a multiple of those of q, which is %s",
            ik_shape_name(v).text, ik_shape_name(q).text);
    call->problem.heads = heads;
    return IK_OK;
}

static ik_status check_gates(attention_call *call) {
    const ik_tensor *log_decay = call->inputs.log_decay, *beta = call->inputs.beta;
    attention_problem *problem = &call->problem;
    if (log_decay) {
        IK_TRY(ik_tensor_check("log_decay", log_decay, IK_ANY_NDIM, FLOAT_DTYPES));
        call->decay_is_per_head = log_decay->ndim <= 1;
        problem->gated_per_key = log_decay->ndim >= call->inputs.q->ndim;
        IK_TRY(view_decay(call, "log_decay", log_decay, READ, &call->log_decay));
    }
    if (beta) {
        IK_TRY(ik_tensor_check("beta", beta, IK_ANY_NDIM, FLOAT_DTYPES));
        IK_TRY(view_rows(call, "beta", beta, READ, beta->dtype, SCALARS, &call->beta));
    }
    if (problem->normalize && (beta || problem->normalize_qk || problem->gated_per_key))
        return IK_FAIL(IK_ERR_ARGUMENT, "normalize does not go with %s",
                       beta                    ? "beta"
                       : problem->normalize_qk ? "normalize_qk"
                                               : "a log_decay for each key dimension");
    return IK_OK;
}

static ik_status check_inputs(attention_call *call) {
    const ik_attention_inputs *inputs = &call->inputs;
    attention_problem *problem = &call->problem;
    bool is_step = call->operation == ATTENTION_ONE_STEP;
    IK_TRY(ik_tensor_check("q", inputs->q, IK_ANY_NDIM, FLOAT_DTYPES));
    int ndim = is_step && inputs->q->ndim != 4 ? 3 : 4;
    IK_TRY(read_width("q", inputs->q, ndim, &problem->keys));
    IK_TRY(read_width("v", inputs->v, ndim, &problem->values));
    if (!isfinite(inputs->scale))
        return IK_FAIL(IK_ERR_ARGUMENT, "scale is %g, but must be finite", inputs->scale);
    if (inputs->normalize && !(isfinite(inputs->eps) && inputs->eps >= 0))
        return IK_FAIL(IK_ERR_ARGUMENT, "eps is %g, but must be finite and not negative",
                       inputs->eps);
    int dtype = problem->dtype = inputs->q->dtype;
    problem->state_dtype = dtype == IK_FLOAT64 ? IK_FLOAT64 : IK_FLOAT32;
    problem->sequences = problem->batch = inputs->q->shape[0];
    problem->tokens = token_axis(call) < 0 ? 1 : inputs->q->shape[token_axis(call)];
    if (is_step && problem->tokens != 1)
        return IK_FAIL(IK_ERR_SHAPE, "q has shape %s, but a step takes one token",
                       ik_shape_name(inputs->q).text);
    problem->normalize = inputs->normalize;
    problem->normalize_qk = inputs->normalize_qk;
    problem->gated = inputs->log_decay;
    problem->has_beta = inputs->beta;

    IK_TRY(read_heads(call));
    IK_TRY(view_keys(call, "q", inputs->q, READ, &call->q));
    IK_TRY(view_keys(call, "k", inputs->k, READ, &call->k));
    IK_TRY(view_rows(call, "v", inputs->v, READ, dtype, problem->values, &call->v));
    IK_TRY(check_gates(call));
    if (inputs->cu_seqlens)
        IK_TRY(check_packing(call));
    call->states = problem->sequences;
    if (inputs->state_indices)
        IK_TRY(check_pool(call));
    return VIEW_STATES(call, "initial_state", inputs->initial, READ, &call->initial);
}

static ik_status check_outputs(attention_call *call, const ik_attention_outputs *outputs) {
    const attention_problem *problem = &call->problem;
    role use = call->operation == ATTENTION_BACKWARD ? READ : WRITTEN;
    if (outputs->ends)
        IK_TRY(view_states(call, "ends", NULL, attention_end_count(problem),
                           (ik_attention_state){.matrix = outputs->ends}, use, &call->ends));
    if (use == READ && !problem->normalize)
        return IK_OK;
    IK_TRY(view_rows(call, "out", outputs->out, use, problem->dtype, problem->values, &call->out));
    if (outputs->denominator && (!problem->normalize || call->operation == ATTENTION_ONE_STEP))
        return IK_FAIL(IK_ERR_ARGUMENT, "denominator is only for a forward pass with normalize");
    if (outputs->denominator || use == READ)
        IK_TRY(view_rows(call, "denominator", outputs->denominator, use, problem->state_dtype,
                         SCALARS, &call->denominator));
    return use == READ ? IK_OK
                       : VIEW_STATES(call, "final_state", outputs->final, WRITTEN, &call->final);
}

static ik_status check_gradients(attention_call *call, const ik_attention_gradients *gradients) {
    int dtype = call->problem.dtype, values = call->problem.values;
    IK_TRY(view_rows(call, "grad_out", gradients->out, READ, dtype, values, &call->grad_out));
    if (gradients->q)
        IK_TRY(view_keys(call, "grad_q", gradients->q, WRITTEN, &call->grad_q));
    if (gradients->k)
        IK_TRY(view_keys(call, "grad_k", gradients->k, WRITTEN, &call->grad_k));
    if (gradients->v)
        IK_TRY(view_rows(call, "grad_v", gradients->v, WRITTEN, dtype, values, &call->grad_v));
    if (gradients->beta && !call->problem.has_beta)
        return IK_FAIL(IK_ERR_ARGUMENT, "grad_beta is asked for, but there is no beta");
    if (gradients->beta)
        IK_TRY(view_rows(call, "grad_beta", gradients->beta, WRITTEN, call->beta.dtype, SCALARS,
                         &call->grad_beta));
    call->wants_grad_q = gradients->q;
    call->wants_grad_k = gradients->k;
    call->has_grad_final = gradients->final.matrix;
    call->wants_grad_decay = gradients->log_decay;
    if (gradients->log_decay && !call->problem.gated)
        return IK_FAIL(IK_ERR_ARGUMENT, "grad_log_decay is asked for, but there is no log_decay");
    if (gradients->log_decay)
        IK_TRY(view_decay(call, "grad_log_decay", gradients->log_decay, WRITTEN,
                          &call->grad_log_decay));
    IK_TRY(VIEW_STATES(call, "grad_final_state", gradients->final, READ, &call->grad_final));
    return VIEW_STATES(call, "grad_initial_state", gradients->initial, WRITTEN,
                       &call->grad_initial);
}

static ik_status check_size(const attention_call *call) {
    const attention_problem *problem = &call->problem;
    int64_t chunks = problem->batch * problem->tokens / 64 + problem->sequences;
    if (chunks > most_chunks / ik_max(1, problem->heads))
        return IK_FAIL(IK_ERR_SHAPE,
                       "q has shape %s, in %" PRId64 " sequences: heads x (sequences + tokens / "
                       "64) may be at most 2^28, so split the batch",
                       ik_shape_name(call->inputs.q).text, problem->sequences);
    return IK_OK;
}

ik_status attention_check(attention_operation operation, const ik_attention_inputs *inputs,
                          const ik_attention_outputs *outputs,
                          const ik_attention_gradients *gradients, attention_call *call) {
    ik_attention_outputs known_outputs = {0};
    ik_attention_gradients known_gradients = {0};
    *call = (attention_call){.operation = operation};
    IK_TRY(ik_read_sized("inputs", inputs, &call->inputs, sizeof call->inputs));
    IK_TRY(ik_read_sized("outputs", outputs, &known_outputs, sizeof known_outputs));
    IK_TRY(ik_read_sized("gradients", gradients, &known_gradients, sizeof known_gradients));
    IK_TRY(check_inputs(call));
    IK_TRY(check_outputs(call, &known_outputs));
    if (operation == ATTENTION_BACKWARD)
        IK_TRY(check_gradients(call, &known_gradients));
    return check_size(call);
}
