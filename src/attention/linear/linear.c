/* The passes of each operation. One plan lays out the workspace for both the query and the run. */
#include "attention/linear/linear.h"

#include "attention/common/passes.h"
#include "attention/linear/scan.h"
#include "runtime/tensor.h"

IK_DEFINE_CPU_DISPATCH(attention_cpu_kernels, attention_kernels)

enum { OF_STATE, OF_GRADIENT, DIRECTIONS };

typedef struct attention_plan {
    attention_call call;
    const attention_kernels *kernels;
    attention_states boundaries[DIRECTIONS], checkpoints[DIRECTIONS];
    double *segment_decays[DIRECTIONS];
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
    attention_lay_out_common(&plan->call, &arena, problem->dtype);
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
    return arena.peak;
}

static ik_status prepare(const ik_queue *queue, const attention_plan *plan) {
    const attention_call *call = &plan->call;
    IK_TRY(attention_begin(queue, call));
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
        [ATTENTION_GRAD_QUERY] = {&call->grad_out, &call->v, &call->k, &call->grad_q_per_head},
        [ATTENTION_GRAD_KEY] = {&call->v, &call->grad_out, &call->q, &call->grad_k_per_head},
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
    scan->folds = pass->in_order && (kind == ATTENTION_OUTPUT || kind == ATTENTION_GRAD_KEY);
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
    bool is_segmented = attention_is_segmented(&call->problem, call->problem.tokens);
    bool in_order = is_segmented && !call->problem.bounds && (is_forward || needs_key) &&
                    plan->kernels->goes_in_order &&
                    plan->kernels->goes_in_order(queue, &call->problem);
    for (int number = is_segmented ? 0 : 1; number < 2; number++) {
        attention_pass pass = {.problem = call->problem,
                               .summarises = number == 0,
                               .in_order = in_order && number == 1,
                               .denominator = call->denominator,
                               .eps = call->inputs.eps};
        /* In order, only the scan for q runs against the direction of its boundaries. */
        bool only_query = in_order && pass.summarises;
        if (is_forward && !only_query)
            add_scan(plan, &pass, ATTENTION_OUTPUT);
        if (needs_query)
            add_scan(plan, &pass, ATTENTION_GRAD_QUERY);
        /* The two reverse scans share their boundaries. */
        if (!only_query && (needs_key || (call->grad_v.view.data && pass.summarises)))
            add_scan(plan, &pass, ATTENTION_GRAD_KEY);
        if (call->grad_v.view.data && !pass.summarises)
            add_scan(plan, &pass, ATTENTION_GRAD_VALUE);
        if (pass.count == 0)
            continue;
        int64_t launches =
            pass.in_order ? ik_ceil_div(call->problem.tokens, call->problem.segment) : 1;
        for (int64_t done = 0; done < launches; done++) {
            pass.segment = is_forward ? done : launches - 1 - done;
            IK_TRY(plan->kernels->scan(queue, &pass));
        }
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
                              .per_token = call->grad_decay_per_token};
    return plan->kernels->gate_gradient(queue, &job);
}

static ik_status launch(const ik_queue *queue, void *planned) {
    attention_plan *plan = planned;
    const attention_call *call = &plan->call;
    if (call->problem.heads == 0)
        return IK_OK;
    lay_out(plan, queue->workspace);
    IK_TRY(prepare(queue, plan));
    IK_TRY(run_scans(queue, plan));
    if (call->wants_grad_decay)
        IK_TRY(run_gate_gradient(queue, plan));
    return attention_finish(queue, call);
}

ik_status attention_serve_linear(ik_request request, const attention_call *call) {
    attention_plan plan = {.call = *call};
    attention_problem *problem = &plan.call.problem;
    plan.kernels = ik_is_gpu(call->inputs.q->device)
                       ? attention_gpu_kernels()
                       : attention_cpu_kernels(ik_active_isa(), problem->dtype);
    plan.kernels->plan(problem, call->wants_grad_decay);
    if (!attention_is_segmented(problem, problem->tokens))
        problem->segment *= 2; /* so that no task is left without a range */
    return ik_serve(request, call->operands, call->operand_count,
                    ik_workspace_bytes(lay_out(&plan, NULL)), launch, &plan);
}
