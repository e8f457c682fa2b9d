/* The passes of each operation. One plan lays out the workspace for both the query and the run. */
#include "attention/common/checks.h"
#include "attention/linear/scan.h"
#include "runtime/tensor.h"

IK_DEFINE_CPU_DISPATCH(attention_cpu_kernels, attention_kernels)

/* Keeps a block for each chunk within a grid, and every size in bytes far from overflow. */
static const int64_t most_chunks = INT64_C(1) << 28;

enum { OF_STATE, OF_GRADIENT, DIRECTIONS };

typedef struct attention_plan {
    attention_call call;
    const attention_kernels *kernels;
    attention_states boundaries[DIRECTIONS], checkpoints[DIRECTIONS];
    double *segment_decays[DIRECTIONS];
    attention_rows gate_gradient;
} attention_plan;

static attention_states take_states(ik_arena *arena, const attention_problem *problem,
                                    int64_t unit) {
    size_t real_size = ik_dtype_size(problem->state_dtype);
    int64_t count = attention_boundary_count(problem, unit) * problem->heads;
    int64_t keys = problem->keys, size = keys * problem->values;
    attention_states states = {.matrix_strides = {problem->heads * size, size, problem->values, 1},
                               .normalizer_strides = {problem->heads * keys, keys, 1}};
    states.matrix = ik_arena_take(arena, count * size, real_size);
    states.normalizer = ik_arena_take(arena, problem->normalize ? count * keys : 0, real_size);
    return states;
}

/* Without weights in the table, a reverse scan runs unscaled and scales what it writes. */
static bool needs_table(const attention_call *call) {
    if (call->problem.gated)
        return true;
    return call->operation == ATTENTION_BACKWARD &&
           (call->problem.normalize || (call->has_grad_final && call->inputs.scale != 1));
}

/* Points the plan's buffers into `workspace`, or with NULL only measures them. */
static size_t lay_out(attention_plan *plan, char *workspace) {
    const attention_call *call = &plan->call;
    attention_problem *problem = &plan->call.problem;
    int64_t all_tokens = problem->batch * problem->tokens;
    size_t real_size = ik_dtype_size(problem->state_dtype);
    ik_arena arena = ik_arena_at(workspace);
    if (call->operation == ATTENTION_ONE_STEP)
        return 0;
    if (call->inputs.cu_seqlens)
        problem->bounds = IK_TAKE(&arena, int64_t, problem->sequences + 2);
    if (needs_table(call)) /* never empty, since kernels are chosen by whether it is there */
        problem->table =
            ik_arena_take(&arena, ik_max(1, all_tokens * problem->heads) * TOKEN_FIELDS, real_size);
    problem->scratch = ik_arena_take(&arena, problem->threads, problem->scratch_bytes);
    int directions = call->operation == ATTENTION_BACKWARD ? DIRECTIONS : 1;
    for (int direction = 0; direction < directions; direction++) {
        int64_t boundaries = attention_boundary_count(problem, problem->segment);
        plan->boundaries[direction] = take_states(&arena, problem, problem->segment);
        plan->segment_decays[direction] = IK_TAKE(&arena, double, boundaries * problem->heads);
        if (call->wants_grad_decay)
            plan->checkpoints[direction] = take_states(&arena, problem, ATTENTION_CHUNK);
    }
    plan->gate_gradient = call->grad_log_decay;
    if (call->wants_grad_decay && call->decay_is_per_head)
        plan->gate_gradient = (attention_rows){
            ik_view_row_major(ik_arena_take(&arena, all_tokens * problem->heads, real_size),
                              problem->tokens, 1),
            .batch_stride = problem->tokens, .head_stride = all_tokens,
            .dtype = problem->state_dtype};
    return arena.peak;
}

static ik_status prepare(const ik_queue *queue, const attention_plan *plan) {
    const attention_call *call = &plan->call;
    const ik_tensor *bounds = call->inputs.cu_seqlens;
    if (bounds) {
        attention_bounds_job job = {call->problem, bounds->data, bounds->strides[0], bounds->dtype};
        IK_TRY(plan->kernels->check_bounds(queue, &job));
    }
    if (!call->problem.table)
        return IK_OK;
    attention_table_job job = {.problem = call->problem, .log_decay = call->log_decay, .scale = 1};
    if (call->operation == ATTENTION_BACKWARD) {
        job.out = call->out;
        job.grad_out = call->grad_out;
        job.denominator = call->denominator;
        job.scale = call->inputs.scale;
    }
    return plan->kernels->fill_table(queue, &job);
}

static attention_scan scan_of(const attention_plan *plan, attention_kind kind) {
    const attention_call *call = &plan->call;
    const attention_rows *const operands[][4] = {
        [ATTENTION_OUTPUT] = {&call->q, &call->k, &call->v, &call->out},
        [ATTENTION_GRAD_QUERY] = {&call->grad_out, &call->v, &call->k, &call->grad_q},
        [ATTENTION_GRAD_KEY] = {&call->v, &call->grad_out, &call->q, &call->grad_k},
        [ATTENTION_GRAD_VALUE] = {&call->k, &call->q, &call->grad_out, &call->grad_v},
    };
    bool is_weighted = kind != ATTENTION_OUTPUT && call->problem.table;
    attention_scan scan = {.kind = kind,
                           .rows = (int)operands[kind][1]->view.columns,
                           .columns = (int)operands[kind][2]->view.columns,
                           .x = *operands[kind][0],
                           .y = *operands[kind][1],
                           .z = *operands[kind][2],
                           .out = *operands[kind][3],
                           .scale = is_weighted ? 1 : call->inputs.scale,
                           .leaving_scale = 1};
    int direction = attention_is_reverse(&scan) ? OF_GRADIENT : OF_STATE;
    scan.entering = direction == OF_STATE ? call->initial : call->grad_final;
    scan.boundaries = plan->boundaries[direction];
    scan.segment_decays = plan->segment_decays[direction];
    if (attention_is_transposed(&scan))
        scan.checkpoints = plan->checkpoints[direction];
    if (direction == OF_STATE)
        scan.ends = call->ends;
    if (kind == ATTENTION_OUTPUT)
        scan.leaving = call->final;
    if (kind == ATTENTION_GRAD_KEY) {
        scan.leaving = call->grad_initial;
        scan.leaving_scale = scan.scale;
    }
    return scan;
}

static void add_scan(const attention_plan *plan, attention_pass *pass, attention_kind kind) {
    attention_scan *scan = &pass->scans[pass->count++];
    *scan = scan_of(plan, kind);
    if (pass->summarises) {
        scan->out.view.data = scan->checkpoints.matrix = scan->ends.matrix = NULL;
        scan->leaving_scale = 1;
    }
}

static ik_status run_scans(const ik_queue *queue, const attention_plan *plan) {
    const attention_call *call = &plan->call;
    bool is_forward = call->operation == ATTENTION_FORWARD;
    bool needs_query = call->grad_q.view.data || call->wants_grad_decay;
    bool needs_key = call->grad_k.view.data || call->wants_grad_decay ||
                     call->grad_initial.matrix || call->grad_initial.normalizer;
    int first = attention_is_segmented(&call->problem, call->problem.tokens) ? 0 : 1;
    for (int number = first; number < 2; number++) {
        attention_pass pass = {.problem = call->problem,
                               .summarises = number == 0,
                               .denominator = call->denominator,
                               .eps = call->inputs.eps};
        if (is_forward)
            add_scan(plan, &pass, ATTENTION_OUTPUT);
        if (needs_query)
            add_scan(plan, &pass, ATTENTION_GRAD_QUERY);
        /* The two reverse scans share their boundaries. */
        if (needs_key || (call->grad_v.view.data && pass.summarises))
            add_scan(plan, &pass, ATTENTION_GRAD_KEY);
        if (call->grad_v.view.data && !pass.summarises)
            add_scan(plan, &pass, ATTENTION_GRAD_VALUE);
        if (pass.count == 0)
            break;
        IK_TRY(plan->kernels->scan(queue, &pass));
        if (pass.summarises)
            IK_TRY(plan->kernels->fold(queue, &pass));
    }
    return IK_OK;
}

static ik_status run_gate_gradient(const ik_queue *queue, const attention_plan *plan) {
    const attention_call *call = &plan->call;
    attention_gate_job job = {.problem = call->problem,
                              .q = call->q,
                              .k = call->k,
                              .v = call->v,
                              .grad_out = call->grad_out,
                              .initial = call->initial,
                              .checkpoints = plan->checkpoints[OF_STATE],
                              .grad_final = call->grad_final,
                              .grad_checkpoints = plan->checkpoints[OF_GRADIENT],
                              .per_token = plan->gate_gradient};
    if (call->decay_is_per_head)
        job.per_head = call->grad_log_decay;
    return plan->kernels->gate_gradient(queue, &job);
}

static ik_status launch(const ik_queue *queue, void *planned) {
    attention_plan *plan = planned;
    const attention_call *call = &plan->call;
    if (call->problem.heads == 0)
        return IK_OK;
    if (call->operation == ATTENTION_ONE_STEP) {
        attention_step_job job = {call->problem,      call->q,         call->k,       call->v,
                                  call->log_decay,    call->out,       call->initial, call->final,
                                  call->inputs.scale, call->inputs.eps};
        return plan->kernels->step(queue, &job);
    }
    lay_out(plan, queue->workspace);
    IK_TRY(prepare(queue, plan));
    IK_TRY(run_scans(queue, plan));
    return call->wants_grad_decay ? run_gate_gradient(queue, plan) : IK_OK;
}

static ik_status serve(ik_request request, attention_operation operation,
                       const ik_attention_inputs *inputs, const ik_attention_outputs *outputs,
                       const ik_attention_gradients *gradients) {
    attention_plan plan = {0};
    IK_TRY(attention_check(operation, inputs, outputs, gradients, &plan.call));
    attention_problem *problem = &plan.call.problem;
    int64_t chunks = problem->batch * problem->tokens / ATTENTION_CHUNK + problem->sequences;
    if (chunks > most_chunks / ik_max(1, problem->heads))
        return IK_FAIL(IK_ERR_SHAPE,
                       "q has shape %s, in %" PRId64 " sequences: heads x (sequences + tokens / "
                       "64) may be at most 2^28, so split the batch",
                       ik_shape_name(inputs->q).text, problem->sequences);
    ik_device device = inputs->q->device;
    IK_TRY(ik_device_check(device));
    plan.kernels = ik_is_gpu(device) ? attention_gpu_kernels()
                                     : attention_cpu_kernels(ik_active_isa(), problem->dtype);
    problem->threads = ik_get_num_threads();
    plan.kernels->plan(problem, plan.call.wants_grad_decay);
    if (!attention_is_segmented(problem, problem->tokens))
        problem->segment *= 2; /* so that no task is left without a range */
    return ik_serve(request, plan.call.operands, plan.call.operand_count,
                    ik_workspace_bytes(lay_out(&plan, NULL)), launch, &plan);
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
