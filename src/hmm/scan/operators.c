/* The recursions' public functions: their arguments and their workspace. */
#include "hmm/scan/segments.h"
#include "runtime/tensor.h"

#include <isokern/hmm.h>

enum {
    EMISSIONS,
    START,
    TRANSITION,
    LENGTHS,
    UPSTREAM,
    LIKELIHOOD,
    POSTERIORS,
    STARTS,
    TRANSITIONS,
    PATH,
    OPERANDS
};

/* An operand is in use if it has a name. */
typedef struct call {
    ik_operand operands[OPERANDS];
    const hmm_kernels *kernels;
    hmm_job job;
} call;

static ik_status check_operand(const call *self, int index) {
    const ik_operand *operand = &self->operands[index], *emissions = &self->operands[EMISSIONS];
    const int64_t steps = self->job.steps, states = self->job.states, n = self->job.sequences;
    const int64_t shapes[OPERANDS][2] = {[START] = {states, -1},
                                         [TRANSITION] = {states, states},
                                         [UPSTREAM] = {n, -1},
                                         [LIKELIHOOD] = {n, -1},
                                         [POSTERIORS] = {steps, states},
                                         [STARTS] = {states, -1},
                                         [TRANSITIONS] = {states, states},
                                         [PATH] = {steps, -1}};
    const ik_tensor *tensor = operand->tensor;
    const ik_tensor wanted = {.ndim = shapes[index][1] < 0 ? 1 : 2,
                              .shape = {shapes[index][0], shapes[index][1]}};
    IK_TRY((index >= LIKELIHOOD ? ik_tensor_check_output : ik_tensor_check)(
        operand->name, tensor, IK_ANY_NDIM,
        index == PATH ? IK_DTYPE_BIT(IK_INT64) : IK_REAL_DTYPES));
    // NOLINTBEGIN(clang-analyzer-core.NullDereference): that check refuses NULL
    if (index != PATH && tensor->dtype != self->job.dtype)
        return IK_FAIL(IK_ERR_DTYPE, "%s is %s but %s is %s: convert one of them", operand->name,
                       ik_dtype_name(tensor->dtype), emissions->name,
                       ik_dtype_name(self->job.dtype));
    if (tensor->ndim != wanted.ndim ||
        memcmp(tensor->shape, wanted.shape, (size_t)wanted.ndim * sizeof *wanted.shape) != 0)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must have shape %s, since %s has %s",
                       operand->name, ik_shape_name(tensor).text, ik_shape_name(&wanted).text,
                       emissions->name, ik_shape_name(emissions->tensor).text);
    // NOLINTEND(clang-analyzer-core.NullDereference)
    return IK_OK;
}

static ik_status check(call *self) {
    const ik_tensor *emissions = self->operands[EMISSIONS].tensor;
    const ik_tensor *lengths = self->operands[LENGTHS].tensor;
    IK_TRY(ik_tensor_check("log_emissions", emissions, 2, IK_REAL_DTYPES));
    if (emissions->shape[1] < 1 || emissions->shape[1] > IK_HMM_MAX_STATES)
        return IK_FAIL(IK_ERR_SHAPE, "log_emissions has shape %s, but there must be 1 to %d states",
                       ik_shape_name(emissions).text, IK_HMM_MAX_STATES);
    if (lengths)
        IK_TRY(ik_tensor_check("lengths", lengths, 1,
                               IK_DTYPE_BIT(IK_INT32) | IK_DTYPE_BIT(IK_INT64)));
    self->job = (hmm_job){.dtype = emissions->dtype,
                          .lengths_dtype = lengths ? lengths->dtype : IK_INT64,
                          .states = (int)emissions->shape[1],
                          .steps = emissions->shape[0],
                          .sequences = lengths ? lengths->shape[0] : 1};
    if (self->job.steps > INT32_MAX || self->job.sequences > INT32_MAX / 2)
        return IK_FAIL(IK_ERR_SHAPE, "a call takes under 2^31 steps, in under 2^30 sequences");
    if (self->job.sequences == 0 && self->job.steps > 0)
        return IK_FAIL(IK_ERR_SHAPE, "lengths is empty, but log_emissions has shape %s",
                       ik_shape_name(emissions).text);
    for (int index = START; index < OPERANDS; index++) {
        const bool is_optional = index == STARTS || index == TRANSITIONS;
        const ik_operand *operand = &self->operands[index];
        if (index != LENGTHS && operand->name && (operand->tensor || !is_optional))
            IK_TRY(check_operand(self, index));
    }
    return ik_device_check(emissions->device);
}

static void describe(call *self) {
    hmm_job *job = &self->job;
    ik_view *const views[OPERANDS] = {
        &job->emissions,  &job->start,      &job->transition, &job->lengths,     &job->upstream,
        &job->likelihood, &job->posteriors, &job->starts,     &job->transitions, &job->path};
    for (int index = 0; index < OPERANDS; index++) {
        const ik_tensor *tensor = self->operands[index].tensor;
        *views[index] = ik_view_of(tensor, tensor ? tensor->ndim : 0);
    }
    job->is_viterbi = self->operands[PATH].name != NULL;
    job->directions = self->operands[POSTERIORS].name ? 2 : 1;
    job->threads = ik_get_num_threads();
    const bool on_gpu = ik_is_gpu(self->operands[EMISSIONS].tensor->device);
    self->kernels = on_gpu ? hmm_gpu_kernels() : &hmm_cpu_kernels;
}

static size_t lay_out(call *self, void *workspace) {
    hmm_job *job = &self->job;
    ik_arena arena = ik_arena_at(workspace);
    self->kernels->plan(job, &arena);
    const int64_t pitch = job->pitch, square = pitch * pitch, table = job->steps * job->states;
    for (int direction = 0; direction < job->directions; direction++) {
        hmm_direction *way = &job->direction[direction];
        way->plain = IK_TAKE(&arena, double, square);
        way->mantissas = IK_TAKE(&arena, double, job->is_viterbi ? 0 : square);
        way->exponents = IK_TAKE(&arena, double, job->is_viterbi ? 0 : square);
        way->first = IK_TAKE(&arena, int32_t, pitch);
        way->end = IK_TAKE(&arena, int32_t, pitch);
        way->least = IK_TAKE(&arena, double, pitch);
        way->initial = IK_TAKE(&arena, double, pitch);
        way->rows = IK_TAKE(&arena, double, job->directions == 2 ? table : 0);
        way->entries = IK_TAKE(&arena, double, hmm_boundaries(job) * pitch);
        way->exits = IK_TAKE(&arena, double, hmm_boundaries(job) * pitch);
    }
    job->offsets = IK_TAKE(&arena, int64_t, job->sequences + 1);
    job->shifts = IK_TAKE(&arena, double, 2);
    job->scales = IK_TAKE(&arena, double, hmm_segments(job));
    job->totals = IK_TAKE(&arena, double, job->sequences);
    job->previous = IK_TAKE(&arena, uint16_t, job->is_viterbi ? table : 0);
    job->partials = IK_TAKE(&arena, double, job->transitions.rows ? job->slots *square : 0);
    return ik_workspace_bytes(arena.peak);
}

static ik_status launch(const ik_queue *queue, void *plan) {
    call *self = plan;
    lay_out(self, queue->workspace);
    IK_TRY(self->kernels->scan(queue, &self->job));
    if (self->job.is_viterbi)
        return self->kernels->trace(queue, &self->job);
    return self->job.directions == 2 ? self->kernels->smooth(queue, &self->job) : IK_OK;
}

static ik_status serve(ik_request request, const ik_hmm_inputs *given, call *self) {
    ik_hmm_inputs inputs = {0};
    IK_TRY(ik_read_sized("inputs", given, &inputs, sizeof inputs));
    self->operands[EMISSIONS] = (ik_operand){"log_emissions", inputs.log_emissions};
    self->operands[START] = (ik_operand){"log_start", inputs.log_start};
    self->operands[TRANSITION] = (ik_operand){"log_transition", inputs.log_transition};
    self->operands[LENGTHS] = (ik_operand){"lengths", inputs.lengths};
    IK_TRY(check(self));
    describe(self);
    return ik_serve(request, self->operands, OPERANDS, lay_out(self, NULL), launch, self);
}

#define CALL(...) (&(call){.operands = {__VA_ARGS__}})
#define LOG_PROB CALL([LIKELIHOOD] = {"out", out})
#define BACKWARD                                                                                 \
    CALL([UPSTREAM] = {"grad_out", grad_out}, [POSTERIORS] = {"grad_emissions", grad_emissions}, \
         [STARTS] = {"grad_start", grad_start},                                                  \
         [TRANSITIONS] = {"grad_transition", grad_transition})
#define FORWARD_BACKWARD                                                           \
    CALL([LIKELIHOOD] = {"log_likelihood", log_likelihood},                        \
         [POSTERIORS] = {"posteriors", posteriors}, [STARTS] = {"starts", starts}, \
         [TRANSITIONS] = {"transitions", transitions})
#define VITERBI CALL([LIKELIHOOD] = {"log_prob", log_prob}, [PATH] = {"path", path})

ik_status ik_hmm_log_prob(const ik_exec *exec, const ik_hmm_inputs *inputs, const ik_tensor *out) {
    return serve(IK_RUN(exec), inputs, LOG_PROB);
}

ik_status ik_hmm_log_prob_workspace(const ik_hmm_inputs *inputs, const ik_tensor *out,
                                    size_t *bytes) {
    return serve(IK_MEASURE(bytes), inputs, LOG_PROB);
}

ik_status ik_hmm_log_prob_backward(const ik_exec *exec, const ik_hmm_inputs *inputs,
                                   const ik_tensor *grad_out, const ik_tensor *grad_emissions,
                                   const ik_tensor *grad_start, const ik_tensor *grad_transition) {
    return serve(IK_RUN(exec), inputs, BACKWARD);
}

ik_status ik_hmm_log_prob_backward_workspace(const ik_hmm_inputs *inputs, const ik_tensor *grad_out,
                                             const ik_tensor *grad_emissions,
                                             const ik_tensor *grad_start,
                                             const ik_tensor *grad_transition, size_t *bytes) {
    return serve(IK_MEASURE(bytes), inputs, BACKWARD);
}

ik_status ik_hmm_forward_backward(const ik_exec *exec, const ik_hmm_inputs *inputs,
                                  const ik_tensor *log_likelihood, const ik_tensor *posteriors,
                                  const ik_tensor *starts, const ik_tensor *transitions) {
    return serve(IK_RUN(exec), inputs, FORWARD_BACKWARD);
}

ik_status ik_hmm_forward_backward_workspace(const ik_hmm_inputs *inputs,
                                            const ik_tensor *log_likelihood,
                                            const ik_tensor *posteriors, const ik_tensor *starts,
                                            const ik_tensor *transitions, size_t *bytes) {
    return serve(IK_MEASURE(bytes), inputs, FORWARD_BACKWARD);
}

ik_status ik_hmm_viterbi(const ik_exec *exec, const ik_hmm_inputs *inputs,
                         const ik_tensor *log_prob, const ik_tensor *path) {
    return serve(IK_RUN(exec), inputs, VITERBI);
}

ik_status ik_hmm_viterbi_workspace(const ik_hmm_inputs *inputs, const ik_tensor *log_prob,
                                   const ik_tensor *path, size_t *bytes) {
    return serve(IK_MEASURE(bytes), inputs, VITERBI);
}
