#include "quantum/run/arguments.h"

static const char along_inputs[] = "a direction of the inputs",
                  along_weights[] = "a direction of the weights";

static const char *out_name(const quantum_arguments *given) {
    return given->is_backward ? "grad_out" : "out";
}

static ik_status check_source(const char *name, const ik_tensor *tensor, int ndim, int64_t needed,
                              int dtype) {
    if (!tensor)
        return needed ? IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL, but the circuit reads it", name)
                      : IK_OK;
    IK_TRY(ik_tensor_check(name, tensor, ndim, IK_DTYPE_BIT(dtype)));
    if (tensor->shape[ndim - 1] < needed)
        return IK_FAIL(IK_ERR_SHAPE, "%s has width %" PRId64 ", but the circuit reads %" PRId64,
                       name, tensor->shape[ndim - 1], needed);
    return IK_OK;
}

static ik_status check_like(const char *name, const ik_tensor *tensor, const ik_tensor *of,
                            bool is_output) {
    if (!tensor)
        return IK_OK;
    if (!of)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is given, but its tensor is NULL", name);
    IK_TRY((is_output ? ik_tensor_check_output : ik_tensor_check)(name, tensor, of->ndim,
                                                                  IK_DTYPE_BIT(of->dtype)));
    if (memcmp(tensor->shape, of->shape, (size_t)of->ndim * sizeof *of->shape) != 0)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must have shape %s", name,
                       ik_shape_name(tensor).text, ik_shape_name(of).text);
    return IK_OK;
}

static ik_status check_directions(const quantum_arguments *given) {
    if (given->order < 0 || given->order > IK_QUANTUM_MAX_ORDER)
        return IK_FAIL(IK_ERR_ARGUMENT, "a circuit's derivative takes 0 to %d directions, not %d",
                       IK_QUANTUM_MAX_ORDER, given->order);
    if (given->order && !given->directions)
        return IK_FAIL(IK_ERR_ARGUMENT, "directions is NULL");
    for (int i = 0; i < given->order; i++) {
        IK_TRY(check_like(along_inputs, given->directions[i].inputs, given->inputs, false));
        IK_TRY(check_like(along_weights, given->directions[i].weights, given->weights, false));
    }
    return IK_OK;
}

static ik_status check_states(const ik_quantum_plan *plan, const ik_tensor *states,
                              const ik_tensor *out) {
    if (!states)
        return IK_OK;
    IK_TRY(ik_tensor_check("states", states, 2, IK_DTYPE_BIT(out->dtype)));
    if (states->shape[0] != out->shape[0] || states->shape[1] != plan->info.state_columns ||
        !ik_tensor_is_dense(states) || (uintptr_t)states->data % 16)
        return IK_FAIL(IK_ERR_SHAPE,
                       "states must be dense, aligned to 16 bytes and of shape [%" PRId64
                       ", %" PRId64 "]",
                       out->shape[0], plan->info.state_columns);
    return IK_OK;
}

ik_status quantum_check_arguments(const ik_quantum_plan *plan, const quantum_arguments *given) {
    const ik_tensor *out = given->out;
    if (!plan)
        return IK_FAIL(IK_ERR_ARGUMENT, "plan is NULL");
    IK_TRY((given->is_backward ? ik_tensor_check : ik_tensor_check_output)(out_name(given), out, 2,
                                                                           IK_REAL_DTYPES));
    IK_TRY(check_source("inputs", given->inputs, 2, plan->info.inputs, out->dtype));
    IK_TRY(check_source("weights", given->weights, 1, plan->info.weights, out->dtype));
    int64_t rows = (given->inputs ? given->inputs : out)->shape[0];
    if (out->shape[0] != rows || out->shape[1] != plan->info.outputs)
        return IK_FAIL(IK_ERR_SHAPE,
                       "%s has shape %s, but must have shape [%" PRId64 ", %" PRId64 "]",
                       out_name(given), ik_shape_name(out).text, rows, plan->info.outputs);
    IK_TRY(check_states(plan, given->states, out));
    IK_TRY(check_like("grad_inputs", given->grad_inputs, given->inputs, true));
    IK_TRY(check_like("grad_weights", given->grad_weights, given->weights, true));
    IK_TRY(check_directions(given));
    return ik_device_check(out->device);
}

quantum_job quantum_job_for(const ik_quantum_plan *plan, const quantum_arguments *given,
                            int64_t most_rows) {
    return (quantum_job){.dtype = given->out->dtype,
                         .bits = plan->bits,
                         .state = quantum_view_of(given->states).data,
                         .rows = ik_min(given->out->shape[0], most_rows),
                         .inputs = quantum_view_of(given->inputs),
                         .weights = quantum_view_of(given->weights),
                         .grad_inputs = quantum_view_of(given->grad_inputs),
                         .grad_weights = quantum_view_of(given->grad_weights),
                         .out = quantum_view_of(given->out),
                         .amplitudes = plan->amplitudes,
                         .amplitude_bits = plan->amplitude_bits,
                         .factors = (int)plan->factors.count,
                         .ops = (int)plan->info.fused_gates,
                         .sums = (int)plan->sum_starts.count - 1,
                         .observables = (int)plan->observables.count,
                         .is_backward = given->is_backward,
                         .readouts = (int)plan->readouts.count,
                         .phase = {plan->phase[0], plan->phase[1]}};
}

void quantum_skip_rows(ik_view *view, int64_t rows, int dtype) {
    if (view->data)
        view->data = (char *)view->data + rows * view->row_stride * (int64_t)ik_dtype_size(dtype);
}

void quantum_move_to_chunk(quantum_job *job, int64_t number, int64_t rows) {
    job->first_row = number * job->rows;
    job->rows = ik_min(job->rows, rows - job->first_row);
    quantum_skip_rows(&job->inputs, job->first_row, job->dtype);
    quantum_skip_rows(&job->grad_inputs, job->first_row, job->dtype);
    quantum_skip_rows(&job->out, job->first_row, job->dtype);
}

#define PACK(number, list)                 \
    (packing.parts[number] = (list).items, \
     packing.sizes[number] = (size_t)(list).count * sizeof *(list).items)

/* Lists the program's parts in the order of quantum_program. */
quantum_packing quantum_pack_program(const ik_quantum_plan *plan,
                                     const quantum_schedule *schedule) {
    quantum_packing packing = {0};
    PACK(0, plan->factors);
    PACK(1, plan->constants);
    PACK(2, schedule->ops);
    PACK(3, schedule->stages);
    PACK(4, schedule->sections);
    PACK(5, schedule->uses);
    PACK(6, plan->terms);
    PACK(7, plan->sum_starts);
    PACK(8, plan->observables);
    PACK(9, plan->masks);
    for (int i = 0; i < QUANTUM_PROGRAM_PARTS; i++) {
        packing.offsets[i] = packing.bytes;
        packing.bytes += (size_t)ik_round_up((int64_t)packing.sizes[i], _Alignof(quantum_stage));
    }
    return packing;
}

ik_status quantum_place_program(const ik_queue *queue, const quantum_kernels *kernels,
                                quantum_packing *packing, char *uploaded, quantum_job *job) {
    if (uploaded) {
        IK_TRY(kernels->upload(queue, uploaded, packing));
        for (int i = 0; i < QUANTUM_PROGRAM_PARTS; i++)
            packing->parts[i] = uploaded + packing->offsets[i];
    }
    job->program = quantum_program_of(packing->parts);
    return IK_OK;
}

static ik_status check_memory(const ik_quantum_plan *plan, const quantum_arguments *given,
                              size_t bytes) {
    const ik_tensor *out = given->out;
    int64_t rows = out->shape[0];
    double needed = (double)bytes;
    if (!given->is_backward)
        needed += (double)ik_dtype_size(out->dtype) * (double)rows * (double)plan->info.outputs;
    if (needed < QUANTUM_SURELY_FITS)
        return IK_OK;
    /* Linux grants more than it has, then kills the process when the pages are touched. */
    double room = (double)(ik_is_gpu(out->device) ? ik_device_memory(out->device)
                                                  : ik_host_memory_available());
    if (needed <= room)
        return IK_OK;
    return IK_FAIL(
        IK_ERR_MEMORY,
        "%" PRId64 " %squbits are too many for the memory of %s: %" PRId64 " row%s in %s "
        "would take %.4g GiB, and it has %.4g",
        plan->info.qubits, plan->is_noisy ? "noisy " : "", ik_device_name(out->device).text, rows,
        rows == 1 ? "" : "s", ik_dtype_name(out->dtype), needed / (1 << 30), room / (1 << 30));
}

ik_status quantum_serve(ik_request request, const ik_quantum_plan *plan,
                        const quantum_arguments *given, size_t bytes, ik_launch_fn launch,
                        void *work) {
    enum { FIXED = 6 };
    if (request.measures)
        IK_TRY(check_memory(plan, given, bytes));
    ik_operand operands[FIXED + 2 * IK_QUANTUM_MAX_ORDER] = {
        {"inputs", given->inputs},           {"weights", given->weights},
        {out_name(given), given->out},       {"states", given->states},
        {"grad_inputs", given->grad_inputs}, {"grad_weights", given->grad_weights}};
    int count = FIXED;
    for (int i = 0; i < given->order; i++) {
        operands[count++] = (ik_operand){along_inputs, given->directions[i].inputs};
        operands[count++] = (ik_operand){along_weights, given->directions[i].weights};
    }
    return ik_serve(request, operands, count, bytes, launch, work);
}
