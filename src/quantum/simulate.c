/* Forward: load, apply the passes, measure. Backward: load and apply them again unless the
 * caller kept the states, seed the adjoint from the measurements, then undo the passes on both
 * states. */
#include "quantum/simulate.h"

#include "core/tensor.h"

enum { SUMS_AT_ONCE = 32 }; /* keeps their partials far smaller than a state */

static int64_t segments_of(int bits) {
    return (int64_t)quantum_bit(quantum_segment_bits(bits));
}

size_t quantum_lay_out(quantum_flight *flight, char *base) {
    const ik_quantum_plan *plan = flight->plan;
    const quantum_schedule *schedule = flight->schedule;
    quantum_job *job = &flight->job;
    size_t rows = (size_t)job->rows, item = ik_dtype_size(job->dtype), used = 0;
    size_t state = rows * item << (job->bits + 1), row_of_sums = rows * sizeof(double);
    job->pitch = ik_round_up(job->rows, QUANTUM_PITCH_MULTIPLE);

    int64_t partials = segments_of(job->bits) * ik_max(1, ik_min(job->sums, SUMS_AT_ONCE));
    int64_t folded = job->readouts ? segments_of(job->bits) : 1, slopes = 0;
    if (flight->is_backward) {
        int tile_bits = plan->bits - schedule->passes.items[0].bits;
        partials = ik_max(partials, tile_bits ? (int64_t)schedule->most_ops * 3 << tile_bits : 0);
        folded = ik_max(folded, (int64_t)schedule->most_ops * 3);
        slopes = schedule->most_slopes;
    }
    /* Once the only pass is undone, nothing reads the adjoint, so the slopes can take its place. */
    bool reuses_adjoint = schedule->passes.count == 1 && !plan->amplitude_bits &&
                          (size_t)slopes * row_of_sums <= state;
    size_t offsets[] = {
        ik_workspace_take(&used, flight->has_states ? 0 : state),
        ik_workspace_take(&used, flight->is_backward ? state : 0),
        ik_workspace_take(&used, (size_t)schedule->most_ops * 4 * (size_t)job->pitch * item),
        ik_workspace_take(&used, reuses_adjoint ? 0 : (size_t)slopes * row_of_sums),
        ik_workspace_take(&used, (size_t)partials * row_of_sums),
        ik_workspace_take(&used, (size_t)ik_max(folded * job->rows, slopes) * sizeof(double)),
        ik_workspace_take(&used, plan->amplitude_bits ? row_of_sums : 0),
        ik_workspace_take(&used, (size_t)job->sums * row_of_sums),
    };
    if (base) {
        job->state = flight->has_states ? job->state : base + offsets[0];
        job->adjoint = base + offsets[1];
        job->turns = base + offsets[2];
        job->slopes = (double *)(base + offsets[reuses_adjoint ? 1 : 3]);
        job->partials = (double *)(base + offsets[4]);
        job->folded = (double *)(base + offsets[5]);
        job->scales = (double *)(base + offsets[6]);
        job->expectations = (double *)(base + offsets[7]);
    }
    return used;
}

ik_status quantum_map(const quantum_flight *flight, quantum_step step) {
    if (step.rows == 0 || step.columns == 0)
        return IK_OK;
    return flight->kernels->map(flight->queue, &flight->job, &step);
}

static ik_status map_rows(const quantum_flight *flight, quantum_step_kind kind, int64_t columns) {
    return quantum_map(flight,
                       (quantum_step){.kind = kind, .rows = flight->job.rows, .columns = columns});
}

static ik_status map_readout(const quantum_flight *flight, quantum_step_kind kind,
                             quantum_readout readout, int column_bits) {
    return quantum_map(flight, (quantum_step){.kind = kind,
                                              .rows = flight->job.rows,
                                              .columns = (int64_t)quantum_bit(column_bits),
                                              .readout = readout});
}

/* Folds job.partials[count for each row][length]. */
static ik_status fold(const quantum_flight *flight, int64_t count, int64_t length, double *out) {
    return flight->kernels->fold(flight->queue, flight->job.partials, count * flight->job.rows,
                                 length, out);
}

static bool is_evolved(const quantum_flight *flight) {
    return flight->is_backward && flight->has_states;
}

static ik_status evolve(const quantum_flight *flight) {
    const quantum_job *job = &flight->job;
    if (job->amplitude_bits) {
        int64_t segments = segments_of(job->amplitude_bits);
        IK_TRY(map_rows(flight, QUANTUM_SQUARE_AMPLITUDES, segments));
        IK_TRY(fold(flight, 1, segments, job->folded));
        IK_TRY(map_rows(flight, QUANTUM_SCALE_AMPLITUDES, 1));
    }
    if (is_evolved(flight))
        return IK_OK;
    if (job->amplitude_bits)
        IK_TRY(map_rows(flight, QUANTUM_LOAD_AMPLITUDES, (int64_t)1 << job->amplitude_bits));
    for (int64_t i = 0; i < flight->schedule->passes.count; i++) {
        const quantum_pass *pass = &flight->schedule->passes.items[i];
        IK_TRY(flight->kernels->prepare(flight->queue, job, pass));
        IK_TRY(flight->kernels->apply(flight->queue, job, pass));
    }
    return IK_OK;
}

static ik_status find_expectations(const quantum_flight *flight) {
    const quantum_job *job = &flight->job;
    int64_t segments = segments_of(job->bits);
    if (segments == 1 && job->sums)
        return flight->kernels->expect(flight->queue, job, 0, job->sums, job->expectations);
    for (int first = 0; first < job->sums; first += SUMS_AT_ONCE) {
        int count = (int)ik_min(SUMS_AT_ONCE, job->sums - first);
        IK_TRY(flight->kernels->expect(flight->queue, job, first, count, job->partials));
        IK_TRY(fold(flight, count, segments, job->expectations + first * job->rows));
    }
    return IK_OK;
}

static ik_status read_out(const quantum_flight *flight, quantum_readout readout) {
    if (readout.is_state)
        return map_readout(flight, QUANTUM_WRITE_STATE, readout, readout.wires);
    int segment_bits = quantum_segment_bits(flight->job.bits - readout.wires);
    IK_TRY(map_readout(flight, QUANTUM_SUM_PROBABILITIES, readout, readout.wires + segment_bits));
    if (segment_bits == 0)
        return IK_OK;
    IK_TRY(
        fold(flight, (int64_t)1 << readout.wires, (int64_t)1 << segment_bits, flight->job.folded));
    return map_readout(flight, QUANTUM_WRITE_PROBABILITIES, readout, readout.wires);
}

static ik_status measure(const quantum_flight *flight) {
    const ik_quantum_plan *plan = flight->plan;
    IK_TRY(find_expectations(flight));
    IK_TRY(map_rows(flight, QUANTUM_WRITE_OBSERVABLES, plan->observables.count));
    for (int64_t i = 0; i < plan->readouts.count; i++)
        IK_TRY(read_out(flight, plan->readouts.items[i]));
    return IK_OK;
}

static ik_status seed_adjoint(const quantum_flight *flight) {
    const ik_quantum_plan *plan = flight->plan;
    if (plan->has_variance)
        IK_TRY(find_expectations(flight));
    IK_TRY(map_rows(flight, QUANTUM_WEIGH_OBSERVABLES, plan->observables.count));
    IK_TRY(flight->kernels->seed(flight->queue, &flight->job));
    for (int64_t i = 0; i < plan->readouts.count; i++)
        IK_TRY(map_readout(flight, QUANTUM_SEED_READOUT, plan->readouts.items[i], plan->bits));
    return IK_OK;
}

/* Takes the moments that undoing a pass has left on to the inputs and weights. */
static ik_status gather_gradients(const quantum_flight *flight, const quantum_pass *pass) {
    const quantum_job *job = &flight->job;
    bool wants_inputs = job->grad_inputs.data && pass->input_uses;
    bool wants_weights = job->grad_weights.data && pass->weight_uses;
    if (!wants_inputs && !wants_weights)
        return IK_OK;
    if (pass->tile_bits)
        IK_TRY(fold(flight, (int64_t)pass->ops * 3, (int64_t)1 << pass->tile_bits, job->folded));
    IK_TRY(flight->kernels->chain(flight->queue, job, pass, job->folded));
    if (wants_inputs)
        IK_TRY(quantum_map(flight, (quantum_step){.kind = QUANTUM_GATHER_INPUTS,
                                                  .rows = job->rows,
                                                  .columns = pass->input_uses,
                                                  .first_use = pass->first_use}));
    if (!wants_weights)
        return IK_OK;
    IK_TRY(flight->kernels->fold(flight->queue, job->slopes, pass->slopes, job->rows, job->folded));
    return quantum_map(flight, (quantum_step){.kind = QUANTUM_GATHER_WEIGHTS,
                                              .rows = 1,
                                              .columns = pass->weight_uses,
                                              .first_use = pass->first_use + pass->input_uses});
}

static ik_status differentiate(const quantum_flight *flight) {
    const quantum_job *job = &flight->job;
    if (job->grad_inputs.data)
        IK_TRY(map_rows(flight, QUANTUM_CLEAR_INPUT_GRADIENTS, job->grad_inputs.columns));
    IK_TRY(seed_adjoint(flight));
    for (int64_t last = flight->schedule->passes.count - 1, i = last; i >= 0; i--) {
        const quantum_pass *pass = &flight->schedule->passes.items[i];
        if (i < last || is_evolved(flight))
            IK_TRY(flight->kernels->prepare(flight->queue, job, pass));
        double *moments = pass->tile_bits ? job->partials : job->folded;
        IK_TRY(flight->kernels->undo(flight->queue, job, pass, moments));
        IK_TRY(gather_gradients(flight, pass));
    }
    if (!job->amplitude_bits || !job->grad_inputs.data)
        return IK_OK;
    int64_t segments = segments_of(job->amplitude_bits);
    IK_TRY(map_rows(flight, QUANTUM_OVERLAP_AMPLITUDES, segments));
    IK_TRY(fold(flight, 1, segments, job->folded));
    return map_rows(flight, QUANTUM_UNLOAD_AMPLITUDES, job->amplitudes.count);
}

ik_status quantum_simulate(const quantum_flight *flight) {
    IK_TRY(evolve(flight));
    return flight->is_backward ? differentiate(flight) : measure(flight);
}
