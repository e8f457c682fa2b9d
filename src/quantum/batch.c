/* The batch operators: checks, and the cutting of a batch into flights of rows.
 *
 * A flight is sized for a CPU's cache or to fill a GPU. Flights are grouped into parts, each with
 * its own sum of weight gradients, so threads can take parts in any order. */
#include "core/tensor.h"
#include "core/threads.h"
#include "quantum/simulate.h"

IK_DECLARE_PER_ISA(const quantum_kernels, quantum_kernels_f32);
IK_DECLARE_PER_ISA(const quantum_kernels, quantum_kernels_f64);

const quantum_kernels *quantum_cpu_kernels(ik_isa isa, int dtype) {
    static const quantum_kernels *const narrow[] = IK_PER_ISA(quantum_kernels_f32);
    static const quantum_kernels *const wide[] = IK_PER_ISA(quantum_kernels_f64);
    return (dtype == IK_FLOAT32 ? narrow : wide)[isa];
}

enum {
    CPU_FLIGHT_BITS = 13, /* amplitudes */
    CPU_FLIGHT_ROWS = 128,
    GPU_FLIGHT_BITS = 25,
    GPU_FLIGHT_ROWS = 1 << 16,
    MOST_PARTS = 256,
    MOST_WEIGHT_SUMS = 1 << 22,
    MOST_BITS_PER_THREAD = 18, /* past this, threads share one state rather than have one each */
    SURELY_FITS = 1 << 28,     /* bytes, below which the machine's memory is not looked up */
    PROGRAM_PARTS = 8
};

typedef struct batch {
    quantum_flight flight; /* a full one, with views of the whole batch */
    int64_t rows, flights, parts;
    int threads, workers; /* each worker has its own flight in the workspace */

    const void *program[PROGRAM_PARTS];
    size_t program_offsets[PROGRAM_PARTS], program_sizes[PROGRAM_PARTS];
    size_t weight_sums_offset, tiles_offset, tile_bytes, flights_offset, flight_bytes, bytes;
} batch;

/* ---- Checks ---- */

typedef struct arguments {
    const ik_tensor *inputs, *weights, *out, *states, *grad_inputs, *grad_weights;
    bool is_backward, is_query;
} arguments;

static const char *out_name(const arguments *given) {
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

static ik_status check_gradient(const char *name, const ik_tensor *gradient, const ik_tensor *of) {
    if (!gradient)
        return IK_OK;
    if (!of)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is given, but its tensor is NULL", name);
    IK_TRY(ik_tensor_check_output(name, gradient, of->ndim, IK_DTYPE_BIT(of->dtype)));
    if (memcmp(gradient->shape, of->shape, (size_t)of->ndim * sizeof *of->shape) != 0)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must have shape %s", name,
                       ik_shape_name(gradient).text, ik_shape_name(of).text);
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

static ik_status check_arguments(const ik_quantum_plan *plan, const arguments *given) {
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
    IK_TRY(check_gradient("grad_inputs", given->grad_inputs, given->inputs));
    IK_TRY(check_gradient("grad_weights", given->grad_weights, given->weights));
    return ik_device_check(out->device);
}

/* ---- The workspace ---- */

static quantum_view view_of(const ik_tensor *tensor) {
    if (!tensor || ik_tensor_count(tensor) == 0)
        return (quantum_view){0};
    int last = tensor->ndim - 1;
    return (quantum_view){tensor->data, last ? tensor->strides[0] : 0, tensor->strides[last],
                          tensor->shape[last]};
}

static quantum_tiling tiling_for(ik_device device, int dtype) {
    if (!ik_is_gpu(device))
        return QUANTUM_TILES_CPU;
    int room = ik_gpu.properties(device.index)->max_shared_bytes - QUANTUM_GPU_SPARE_BYTES;
    int both_states = 4 * (int)ik_dtype_size(dtype);
    if (dtype == IK_FLOAT32 && both_states << 12 <= room)
        return QUANTUM_TILES_12;
    return both_states << 11 <= room ? QUANTUM_TILES_11 : QUANTUM_TILES_10;
}

static int64_t rows_per_flight(int bits, ik_device device, ik_isa isa, int dtype) {
    if (ik_is_gpu(device))
        return ik_max(1, ik_min(GPU_FLIGHT_ROWS, ((int64_t)1 << GPU_FLIGHT_BITS) >> bits));
    int64_t lanes = (16 << isa) / (int64_t)ik_dtype_size(dtype);
    int64_t least = bits <= QUANTUM_MAX_TILE_BITS ? lanes : ik_max(1, (lanes << 10) >> bits);
    return ik_max(least, ik_min(CPU_FLIGHT_ROWS, ((int64_t)1 << CPU_FLIGHT_BITS) >> bits));
}

#define PROGRAM_PART(work, number, list)     \
    ((work)->program[number] = (list).items, \
     (work)->program_sizes[number] = (size_t)(list).count * sizeof *(list).items)

/* Lists the program's parts in the order of quantum_program, and returns their packed size. */
static size_t list_program(batch *work) {
    const ik_quantum_plan *plan = work->flight.plan;
    PROGRAM_PART(work, 0, plan->factors);
    PROGRAM_PART(work, 1, plan->constants);
    PROGRAM_PART(work, 2, work->flight.schedule->ops);
    PROGRAM_PART(work, 3, work->flight.schedule->uses);
    PROGRAM_PART(work, 4, plan->terms);
    PROGRAM_PART(work, 5, plan->sum_starts);
    PROGRAM_PART(work, 6, plan->observables);
    PROGRAM_PART(work, 7, plan->masks);
    size_t bytes = 0;
    for (int i = 0; i < PROGRAM_PARTS; i++) {
        work->program_offsets[i] = bytes;
        bytes += (size_t)ik_round_up((int64_t)work->program_sizes[i], sizeof(uint64_t));
    }
    return bytes;
}

static ik_status lay_out(batch *work, ik_device device, bool is_query) {
    quantum_flight *flight = &work->flight;
    const quantum_job *job = &flight->job;
    size_t used = 0, program_bytes = list_program(work);
    ik_workspace_take(&used, flight->kernels->upload ? program_bytes : 0);
    work->weight_sums_offset = ik_workspace_take(
        &used, (size_t)(work->parts * job->grad_weights.columns) * sizeof(double));
    work->tile_bytes = flight->kernels->tile_bytes(flight->schedule->passes.items[0].bits,
                                                   job->dtype, flight->is_backward);
    work->tiles_offset = ik_workspace_take(&used, work->tile_bytes * (size_t)work->threads);
    work->flight_bytes = quantum_lay_out(flight, NULL);
    work->flights_offset = ik_workspace_take(&used, work->flight_bytes * (size_t)work->workers);
    work->bytes = ik_workspace_bytes(used ? used : 1); /* so that it is never NULL */

    double needed = (double)work->bytes, outputs = (double)flight->plan->info.outputs;
    if (!flight->is_backward)
        needed += (double)ik_dtype_size(job->dtype) * (double)work->rows * outputs;
    if (needed < SURELY_FITS || !is_query)
        return IK_OK;
    /* Linux grants more than it has, then kills the process when the pages are touched. */
    double room =
        (double)(ik_is_gpu(device) ? ik_device_memory(device) : ik_host_memory_available());
    if (needed <= room)
        return IK_OK;
    return IK_FAIL(IK_ERR_MEMORY,
                   "%" PRId64 " qubits are too many for the memory of %s: %" PRId64 " row%s in %s "
                   "would take %.4g GiB, and it has %.4g",
                   flight->plan->info.qubits, ik_device_name(device).text, work->rows,
                   work->rows == 1 ? "" : "s", ik_dtype_name(job->dtype), needed / (1 << 30),
                   room / (1 << 30));
}

static ik_status plan_batch(const ik_quantum_plan *plan, const arguments *given, batch *work) {
    IK_TRY(check_arguments(plan, given));
    ik_device device = given->out->device;
    ik_isa isa = ik_active_isa();
    int dtype = given->out->dtype;
    int64_t rows = given->out->shape[0], most = rows_per_flight(plan->bits, device, isa, dtype);
    bool on_gpu = ik_is_gpu(device);
    *work = (batch){
        .flight = {.plan = plan,
                   .schedule = plan->schedule[tiling_for(device, dtype)],
                   .kernels = on_gpu ? quantum_gpu_kernels() : quantum_cpu_kernels(isa, dtype),
                   .is_backward = given->is_backward,
                   .has_states = given->states != NULL,
                   .job = {.dtype = dtype,
                           .bits = plan->bits,
                           .state = view_of(given->states).data,
                           .rows = ik_min(rows, most),
                           .inputs = view_of(given->inputs),
                           .weights = view_of(given->weights),
                           .grad_inputs = view_of(given->grad_inputs),
                           .grad_weights = view_of(given->grad_weights),
                           .out = view_of(given->out),
                           .amplitudes = plan->amplitudes,
                           .amplitude_bits = plan->amplitude_bits,
                           .sums = (int)plan->sum_starts.count - 1,
                           .readouts = (int)plan->readouts.count,
                           .phase = {plan->phase[0], plan->phase[1]}}},
        .rows = rows,
        .flights = ik_ceil_div(rows, most),
        .threads = on_gpu ? 1 : ik_get_num_threads(),
    };
    int64_t room = MOST_WEIGHT_SUMS / (work->flight.job.grad_weights.columns + 1);
    work->parts = on_gpu ? 1 : ik_max(1, ik_min(ik_min(work->flights, MOST_PARTS), room));
    /* Small states have too few tiles to share among threads. */
    bool has_own_state = plan->bits <= MOST_BITS_PER_THREAD &&
                         (work->parts >= work->threads || plan->bits <= CPU_FLIGHT_BITS);
    if (has_own_state && work->parts == 1)
        work->threads = 1;
    work->workers = has_own_state ? work->threads : 1;
    return lay_out(work, device, given->is_query);
}

/* ---- Running ---- */

static void skip_rows(quantum_view *view, int64_t rows, int dtype) {
    if (view->data)
        view->data = (char *)view->data + rows * view->row_stride * (int64_t)ik_dtype_size(dtype);
}

static ik_status run_part(const batch *work, int64_t part, int worker) {
    ik_queue queue = *work->flight.queue;
    queue.threads = work->workers > 1 ? 1 : work->threads;
    int64_t each = work->flights / work->parts, extra = work->flights % work->parts;
    int64_t first = part * each + ik_min(part, extra), end = first + each + (part < extra);
    for (int64_t number = first; number < end; number++) {
        quantum_flight flight = work->flight;
        quantum_job *job = &flight.job;
        flight.queue = &queue;
        job->first_row = number * job->rows;
        job->rows = ik_min(job->rows, work->rows - job->first_row);
        skip_rows(&job->inputs, job->first_row, job->dtype);
        skip_rows(&job->grad_inputs, job->first_row, job->dtype);
        skip_rows(&job->out, job->first_row, job->dtype);
        if (flight.has_states)
            job->state = (char *)job->state +
                         (job->first_row * ik_dtype_size(job->dtype) << (job->bits + 1));
        job->weight_sums += part * job->grad_weights.columns;
        job->tiles = queue.workspace + work->tiles_offset + worker * work->tile_bytes;
        quantum_lay_out(&flight,
                        queue.workspace + work->flights_offset + worker * work->flight_bytes);
        IK_TRY(quantum_simulate(&flight));
    }
    return IK_OK;
}

static void run_part_on_cpu(void *work, int64_t part, int thread) {
    run_part(work, part, thread); /* CPU kernels cannot fail */
}

static ik_status place_program(batch *work, const ik_queue *queue) {
    const void **parts = work->program;
    if (work->flight.kernels->upload) {
        IK_TRY(work->flight.kernels->upload(queue, queue->workspace, parts, work->program_offsets,
                                            work->program_sizes, PROGRAM_PARTS));
        for (int i = 0; i < PROGRAM_PARTS; i++)
            parts[i] = queue->workspace + work->program_offsets[i];
    }
    work->flight.job.program = (quantum_program){parts[0], parts[1], parts[2], parts[3],
                                                 parts[4], parts[5], parts[6], parts[7]};
    return IK_OK;
}

static ik_status launch(const ik_queue *queue, void *context) {
    batch *work = context;
    quantum_flight *flight = &work->flight;
    int64_t weights = flight->job.grad_weights.columns;
    flight->queue = queue;
    flight->job.bad_index = queue->bad_index;
    flight->job.weight_sums = (double *)(queue->workspace + work->weight_sums_offset);
    IK_TRY(place_program(work, queue));
    IK_TRY(quantum_map(flight, (quantum_step){.kind = QUANTUM_CLEAR_WEIGHT_SUMS,
                                              .rows = work->parts,
                                              .columns = weights}));
    if (work->workers > 1)
        IK_TRY(ik_parallel_for(work->workers, NULL, work->parts, run_part_on_cpu, work));
    else
        for (int64_t part = 0; part < work->parts; part++)
            IK_TRY(run_part(work, part, 0));
    return quantum_map(flight, (quantum_step){.kind = QUANTUM_WRITE_WEIGHT_GRADIENTS,
                                              .rows = 1,
                                              .columns = weights,
                                              .parts = work->parts});
}

static ik_status run(const ik_exec *exec, const ik_quantum_plan *plan, arguments given) {
    batch work;
    IK_TRY(plan_batch(plan, &given, &work));
    const ik_operand operands[] = {
        {"inputs", given.inputs},           {"weights", given.weights},
        {out_name(&given), given.out},      {"states", given.states},
        {"grad_inputs", given.grad_inputs}, {"grad_weights", given.grad_weights}};
    return ik_launch(exec, operands, sizeof operands / sizeof *operands, work.bytes, launch, &work);
}

static ik_status query(const ik_quantum_plan *plan, arguments given, size_t *bytes) {
    batch work;
    given.is_query = true;
    if (!bytes)
        return IK_FAIL(IK_ERR_ARGUMENT, "bytes is NULL");
    IK_TRY(plan_batch(plan, &given, &work));
    *bytes = work.bytes;
    return IK_OK;
}

ik_status ik_quantum_forward(const ik_exec *exec, const ik_quantum_plan *plan,
                             const ik_tensor *inputs, const ik_tensor *weights,
                             const ik_tensor *out, const ik_tensor *states) {
    return run(exec, plan,
               (arguments){.inputs = inputs, .weights = weights, .out = out, .states = states});
}

ik_status ik_quantum_forward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                       const ik_tensor *weights, const ik_tensor *out,
                                       const ik_tensor *states, size_t *bytes) {
    return query(plan,
                 (arguments){.inputs = inputs, .weights = weights, .out = out, .states = states},
                 bytes);
}

ik_status ik_quantum_backward(const ik_exec *exec, const ik_quantum_plan *plan,
                              const ik_tensor *inputs, const ik_tensor *weights,
                              const ik_tensor *states, const ik_tensor *grad_out,
                              const ik_tensor *grad_inputs, const ik_tensor *grad_weights) {
    return run(
        exec, plan,
        (arguments){inputs, weights, grad_out, states, grad_inputs, grad_weights, true, false});
}

ik_status ik_quantum_backward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                        const ik_tensor *weights, const ik_tensor *states,
                                        const ik_tensor *grad_out, const ik_tensor *grad_inputs,
                                        const ik_tensor *grad_weights, size_t *bytes) {
    return query(
        plan,
        (arguments){inputs, weights, grad_out, states, grad_inputs, grad_weights, true, false},
        bytes);
}
