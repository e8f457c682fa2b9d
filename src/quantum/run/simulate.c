/* Forward: load, apply the passes, measure. Backward: load and apply them again unless the
 * caller kept the states, seed the adjoint from the measurements, then undo the passes on both
 * states. */
#include "quantum/run/simulate.h"

#include "runtime/tensor.h"

enum { SUMS_AT_ONCE = 32 }; /* keeps their partials far smaller than a state */

size_t quantum_lay_out(quantum_chunk *chunk, char *base) {
    const quantum_schedule *schedule = chunk->schedule;
    quantum_job *job = &chunk->job;
    const int64_t rows = job->rows;
    const size_t state_bytes = ik_dtype_size(job->dtype) << (job->bits + 1);
    bool is_single_tile = quantum_is_single_tile(chunk),
         is_contained = quantum_is_self_contained(chunk);

    /* A sum of one segment needs no folding. */
    int64_t segments = quantum_segment_count(job->bits);
    int64_t folded = job->readouts && segments > 1 ? segments : job->amplitude_bits > 0;
    int64_t partials = segments > 1 && (!is_single_tile || folded) ? segments : 0;
    if (!is_single_tile) {
        int tile_bits = job->bits - schedule->passes.items[0].bits;
        partials *= ik_max(1, ik_min(job->sums, SUMS_AT_ONCE));
        if (job->is_backward)
            partials = ik_max(partials, (int64_t)schedule->most_ops * 3 << tile_bits);
    }
    ik_arena arena = ik_arena_at(base);
    if (!chunk->has_states)
        job->state =
            ik_arena_take(&arena, job->is_backward || !is_contained ? rows : 0, state_bytes);
    job->adjoint = ik_arena_take(&arena, job->is_backward && !is_contained ? rows : 0, state_bytes);
    int64_t by_section = job->section_blocks * schedule->passes.items[0].most_grads;
    job->partials =
        IK_TAKE(&arena, double, ik_max(rows * ik_max(partials, by_section > 0), by_section));
    job->folded = IK_TAKE(&arena, double, rows *folded);
    job->scales = IK_TAKE(&arena, double, job->amplitude_bits ? rows : 0);
    job->expectations = IK_TAKE(&arena, double, is_single_tile ? 0 : rows * job->sums);
    if (!job->partials)
        job->partials = job->folded;
    return arena.peak;
}

static ik_status map(const quantum_chunk *chunk, quantum_step step) {
    if (step.rows == 0 || step.columns == 0)
        return IK_OK;
    return chunk->kernels->map(chunk->queue, &chunk->job, &step);
}

static ik_status map_rows(const quantum_chunk *chunk, quantum_step_kind kind, int64_t columns) {
    return map(chunk, (quantum_step){.kind = kind, .rows = chunk->job.rows, .columns = columns});
}

static ik_status map_readout(const quantum_chunk *chunk, quantum_step_kind kind,
                             quantum_readout readout) {
    return map(chunk, (quantum_step){.kind = kind,
                                     .rows = chunk->job.rows,
                                     .columns = (int64_t)quantum_bit(readout.wires),
                                     .readout = readout});
}

/* Folds job.partials[count for each row][length]. */
static ik_status fold(const quantum_chunk *chunk, int64_t count, int64_t length, double *out) {
    if (out == chunk->job.partials)
        return IK_OK;
    return chunk->kernels->fold(chunk->queue, chunk->job.partials, count * chunk->job.rows, length,
                                out);
}

/* Sums 2^bits terms for each outcome of each row, segment by segment. */
static ik_status map_segments(const quantum_chunk *chunk, quantum_step_kind kind,
                              quantum_readout readout, int bits) {
    return map(chunk, (quantum_step){.kind = kind,
                                     .rows = chunk->job.rows,
                                     .columns = quantum_segment_count(bits) << readout.wires,
                                     .term_bits = bits - quantum_segment_bits(bits),
                                     .readout = readout});
}

/* Leaves each row's total in job.folded. */
static ik_status sum_over_amplitudes(const quantum_chunk *chunk, quantum_step_kind kind) {
    int bits = chunk->job.amplitude_bits;
    IK_TRY(map_segments(chunk, kind, (quantum_readout){0}, bits));
    return fold(chunk, 1, quantum_segment_count(bits), chunk->job.folded);
}

static ik_status evolve(const quantum_chunk *chunk) {
    const quantum_job *job = &chunk->job;
    if (job->amplitude_bits) {
        IK_TRY(sum_over_amplitudes(chunk, QUANTUM_SQUARE_AMPLITUDES));
        IK_TRY(map_rows(chunk, QUANTUM_SCALE_AMPLITUDES, 1));
    }
    if (job->is_backward && chunk->has_states)
        return IK_OK;
    if (job->amplitude_bits)
        IK_TRY(map_rows(chunk, QUANTUM_LOAD_AMPLITUDES, (int64_t)1 << job->amplitude_bits));
    for (int64_t i = 0; i < chunk->schedule->passes.count; i++)
        IK_TRY(chunk->kernels->apply(chunk->queue, job, &chunk->schedule->passes.items[i]));
    return IK_OK;
}

static ik_status find_expectations(const quantum_chunk *chunk) {
    const quantum_job *job = &chunk->job;
    int64_t segments = quantum_segment_count(job->bits);
    for (int first = 0; first < job->sums; first += SUMS_AT_ONCE) {
        int count = (int)ik_min(SUMS_AT_ONCE, job->sums - first);
        IK_TRY(chunk->kernels->expect(chunk->queue, job, first, count, job->partials));
        IK_TRY(fold(chunk, count, segments, job->expectations + first * job->rows));
    }
    return IK_OK;
}

static ik_status read_out(const quantum_chunk *chunk, quantum_readout readout) {
    if (readout.is_state)
        return map_readout(chunk, QUANTUM_WRITE_STATE, readout);
    int others = chunk->job.bits - readout.wires, segment_bits = quantum_segment_bits(others);
    IK_TRY(map_segments(chunk, QUANTUM_SUM_PROBABILITIES, readout, others));
    if (segment_bits == 0)
        return IK_OK;
    IK_TRY(fold(chunk, (int64_t)1 << readout.wires, (int64_t)1 << segment_bits, chunk->job.folded));
    return map_readout(chunk, QUANTUM_WRITE_PROBABILITIES, readout);
}

static ik_status measure(const quantum_chunk *chunk) {
    const ik_quantum_plan *plan = chunk->plan;
    if (!quantum_is_single_tile(chunk)) {
        IK_TRY(find_expectations(chunk));
        IK_TRY(map_rows(chunk, QUANTUM_WRITE_OBSERVABLES, plan->observables.count));
    }
    for (int64_t i = 0; i < plan->readouts.count; i++)
        IK_TRY(read_out(chunk, plan->readouts.items[i]));
    return IK_OK;
}

static ik_status seed_adjoint(const quantum_chunk *chunk) {
    const ik_quantum_plan *plan = chunk->plan;
    bool seeds_sums = chunk->job.sums && !quantum_is_single_tile(chunk);
    if (seeds_sums) {
        if (plan->has_variance)
            IK_TRY(find_expectations(chunk));
        IK_TRY(map_rows(chunk, QUANTUM_WEIGH_OBSERVABLES, plan->observables.count));
        IK_TRY(chunk->kernels->seed(chunk->queue, &chunk->job));
    }
    for (int64_t i = 0; i < plan->readouts.count; i++)
        IK_TRY(map(chunk, (quantum_step){.kind = QUANTUM_SEED_READOUT,
                                         .rows = chunk->job.rows,
                                         .columns = (int64_t)quantum_bit(plan->bits),
                                         .readout = plan->readouts.items[i],
                                         .starts_adjoint = i == 0 && !seeds_sums}));
    return IK_OK;
}

static ik_status clear_gradients(const quantum_chunk *chunk) {
    const quantum_job *job = &chunk->job;
    IK_TRY(map_rows(chunk, QUANTUM_CLEAR_INPUT_GRADIENTS, job->grad_inputs.columns));
    return map(chunk, (quantum_step){.kind = QUANTUM_CLEAR_WEIGHT_SUMS,
                                     .rows = job->is_first ? job->parts : 0,
                                     .columns = job->grad_weights.columns});
}

static ik_status differentiate(const quantum_chunk *chunk) {
    const quantum_job *job = &chunk->job;
    IK_TRY(seed_adjoint(chunk));
    if (!quantum_is_single_tile(chunk))
        IK_TRY(clear_gradients(chunk));
    for (int64_t i = chunk->schedule->passes.count - 1; i >= 0; i--)
        IK_TRY(chunk->kernels->undo(chunk->queue, job, &chunk->schedule->passes.items[i]));
    if (!job->amplitude_bits || !job->grad_inputs.data)
        return IK_OK;
    if (job->amplitudes.norm == IK_QUANTUM_NORMALIZE)
        IK_TRY(sum_over_amplitudes(chunk, QUANTUM_OVERLAP_AMPLITUDES));
    return map_rows(chunk, QUANTUM_UNLOAD_AMPLITUDES, job->amplitudes.count);
}

ik_status quantum_simulate(const quantum_chunk *chunk) {
    IK_TRY(evolve(chunk));
    return chunk->job.is_backward ? differentiate(chunk) : measure(chunk);
}
