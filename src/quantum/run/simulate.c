/* Forward: load, apply the passes, measure. Backward: load and apply them again unless the
 * caller kept the states, seed the adjoint from the measurements, then undo the passes on both
 * states. */
#include "quantum/run/simulate.h"

#include "core/tensor.h"

enum { SUMS_AT_ONCE = 32 }; /* keeps their partials far smaller than a state */

static int64_t segments_of(int bits) {
    return (int64_t)quantum_bit(quantum_segment_bits(bits));
}

size_t quantum_lay_out(quantum_flight *flight, char *base) {
    const quantum_schedule *schedule = flight->schedule;
    quantum_job *job = &flight->job;
    size_t rows = (size_t)job->rows, used = 0, row_of_sums = rows * sizeof(double);
    size_t state = rows * ik_dtype_size(job->dtype) << (job->bits + 1);
    bool is_whole = quantum_is_whole(flight), is_contained = quantum_is_self_contained(flight);
    bool needs_state = job->is_backward || !is_contained;

    /* A sum of one segment needs no folding. */
    int64_t segments = segments_of(job->bits);
    int64_t folded = job->readouts && segments > 1 ? segments : job->amplitude_bits > 0;
    int64_t partials = segments > 1 && !is_contained ? segments : 0;
    if (!is_whole) {
        int tile_bits = job->bits - schedule->passes.items[0].bits;
        partials *= ik_max(1, ik_min(job->sums, SUMS_AT_ONCE));
        if (job->is_backward)
            partials = ik_max(partials, (int64_t)schedule->most_ops * 3 << tile_bits);
    }
    size_t offsets[] = {
        ik_workspace_take(&used, needs_state && !flight->has_states ? state : 0),
        ik_workspace_take(&used, job->is_backward && !is_contained ? state : 0),
        ik_workspace_take(&used, (size_t)partials * row_of_sums),
        ik_workspace_take(&used, (size_t)folded * row_of_sums),
        ik_workspace_take(&used, job->amplitude_bits ? row_of_sums : 0),
        ik_workspace_take(&used, is_whole ? 0 : (size_t)job->sums * row_of_sums),
    };
    if (base) {
        if (needs_state && !flight->has_states)
            job->state = base + offsets[0];
        job->adjoint = job->is_backward && !is_contained ? base + offsets[1] : NULL;
        job->partials = (double *)(base + offsets[partials ? 2 : 3]);
        job->folded = (double *)(base + offsets[3]);
        job->scales = (double *)(base + offsets[4]);
        job->expectations = (double *)(base + offsets[5]);
    }
    return used;
}

static ik_status map(const quantum_flight *flight, quantum_step step) {
    if (step.rows == 0 || step.columns == 0)
        return IK_OK;
    return flight->kernels->map(flight->queue, &flight->job, &step);
}

static ik_status map_rows(const quantum_flight *flight, quantum_step_kind kind, int64_t columns) {
    return map(flight, (quantum_step){.kind = kind, .rows = flight->job.rows, .columns = columns});
}

static ik_status map_readout(const quantum_flight *flight, quantum_step_kind kind,
                             quantum_readout readout) {
    return map(flight, (quantum_step){.kind = kind,
                                      .rows = flight->job.rows,
                                      .columns = (int64_t)quantum_bit(readout.wires),
                                      .readout = readout});
}

/* Folds job.partials[count for each row][length]. */
static ik_status fold(const quantum_flight *flight, int64_t count, int64_t length, double *out) {
    if (out == flight->job.partials)
        return IK_OK;
    return flight->kernels->fold(flight->queue, flight->job.partials, count * flight->job.rows,
                                 length, out);
}

/* Sums 2^bits terms for each outcome of each row, segment by segment. */
static ik_status map_segments(const quantum_flight *flight, quantum_step_kind kind,
                              quantum_readout readout, int bits) {
    return map(flight, (quantum_step){.kind = kind,
                                      .rows = flight->job.rows,
                                      .columns = segments_of(bits) << readout.wires,
                                      .term_bits = bits - quantum_segment_bits(bits),
                                      .readout = readout});
}

/* Leaves each row's total in job.folded. */
static ik_status sum_over_amplitudes(const quantum_flight *flight, quantum_step_kind kind) {
    int bits = flight->job.amplitude_bits;
    IK_TRY(map_segments(flight, kind, (quantum_readout){0}, bits));
    return fold(flight, 1, segments_of(bits), flight->job.folded);
}

static ik_status evolve(const quantum_flight *flight) {
    const quantum_job *job = &flight->job;
    if (job->amplitude_bits) {
        IK_TRY(sum_over_amplitudes(flight, QUANTUM_SQUARE_AMPLITUDES));
        IK_TRY(map_rows(flight, QUANTUM_SCALE_AMPLITUDES, 1));
    }
    if (job->is_backward && flight->has_states)
        return IK_OK;
    if (job->amplitude_bits)
        IK_TRY(map_rows(flight, QUANTUM_LOAD_AMPLITUDES, (int64_t)1 << job->amplitude_bits));
    for (int64_t i = 0; i < flight->schedule->passes.count; i++)
        IK_TRY(flight->kernels->apply(flight->queue, job, &flight->schedule->passes.items[i]));
    return IK_OK;
}

static ik_status find_expectations(const quantum_flight *flight) {
    const quantum_job *job = &flight->job;
    int64_t segments = segments_of(job->bits);
    for (int first = 0; first < job->sums; first += SUMS_AT_ONCE) {
        int count = (int)ik_min(SUMS_AT_ONCE, job->sums - first);
        IK_TRY(flight->kernels->expect(flight->queue, job, first, count, job->partials));
        IK_TRY(fold(flight, count, segments, job->expectations + first * job->rows));
    }
    return IK_OK;
}

static ik_status read_out(const quantum_flight *flight, quantum_readout readout) {
    if (readout.is_state)
        return map_readout(flight, QUANTUM_WRITE_STATE, readout);
    int others = flight->job.bits - readout.wires, segment_bits = quantum_segment_bits(others);
    IK_TRY(map_segments(flight, QUANTUM_SUM_PROBABILITIES, readout, others));
    if (segment_bits == 0)
        return IK_OK;
    IK_TRY(
        fold(flight, (int64_t)1 << readout.wires, (int64_t)1 << segment_bits, flight->job.folded));
    return map_readout(flight, QUANTUM_WRITE_PROBABILITIES, readout);
}

static ik_status measure(const quantum_flight *flight) {
    const ik_quantum_plan *plan = flight->plan;
    if (!quantum_is_whole(flight)) {
        IK_TRY(find_expectations(flight));
        IK_TRY(map_rows(flight, QUANTUM_WRITE_OBSERVABLES, plan->observables.count));
    }
    for (int64_t i = 0; i < plan->readouts.count; i++)
        IK_TRY(read_out(flight, plan->readouts.items[i]));
    return IK_OK;
}

static ik_status seed_adjoint(const quantum_flight *flight) {
    const ik_quantum_plan *plan = flight->plan;
    bool seeds_sums = flight->job.sums && !quantum_is_whole(flight);
    if (seeds_sums) {
        if (plan->has_variance)
            IK_TRY(find_expectations(flight));
        IK_TRY(map_rows(flight, QUANTUM_WEIGH_OBSERVABLES, plan->observables.count));
        IK_TRY(flight->kernels->seed(flight->queue, &flight->job));
    }
    for (int64_t i = 0; i < plan->readouts.count; i++)
        IK_TRY(map(flight, (quantum_step){.kind = QUANTUM_SEED_READOUT,
                                          .rows = flight->job.rows,
                                          .columns = (int64_t)quantum_bit(plan->bits),
                                          .readout = plan->readouts.items[i],
                                          .starts_adjoint = i == 0 && !seeds_sums}));
    return IK_OK;
}

static ik_status clear_gradients(const quantum_flight *flight) {
    const quantum_job *job = &flight->job;
    IK_TRY(map_rows(flight, QUANTUM_CLEAR_INPUT_GRADIENTS, job->grad_inputs.columns));
    return map(flight, (quantum_step){.kind = QUANTUM_CLEAR_WEIGHT_SUMS,
                                      .rows = job->is_first ? job->parts : 0,
                                      .columns = job->grad_weights.columns});
}

static ik_status differentiate(const quantum_flight *flight) {
    const quantum_job *job = &flight->job;
    IK_TRY(seed_adjoint(flight));
    if (!quantum_is_whole(flight))
        IK_TRY(clear_gradients(flight));
    for (int64_t i = flight->schedule->passes.count - 1; i >= 0; i--)
        IK_TRY(flight->kernels->undo(flight->queue, job, &flight->schedule->passes.items[i]));
    if (!job->amplitude_bits || !job->grad_inputs.data)
        return IK_OK;
    if (job->amplitudes.norm == IK_QUANTUM_NORMALIZE)
        IK_TRY(sum_over_amplitudes(flight, QUANTUM_OVERLAP_AMPLITUDES));
    return map_rows(flight, QUANTUM_UNLOAD_AMPLITUDES, job->amplitudes.count);
}

ik_status quantum_simulate(const quantum_flight *flight) {
    IK_TRY(evolve(flight));
    return flight->job.is_backward ? differentiate(flight) : measure(flight);
}
