/* Forward: load, apply each op, measure. Backward: seed the adjoint, then take the ops in reverse,
 * each with the state from before it. A state vector gets that by undoing the op. A channel cannot
 * be undone, so a density matrix is computed again from checkpoints. */
#include "quantum/transfer/simulate.h"

#include "quantum/compile/span.h"
#include "runtime/tensor.h"

enum { SUMS_AT_ONCE = 32 };

size_t transfer_state_bytes(const transfer_job *job) {
    size_t rows = (size_t)ik_round_up(job->base.rows, 1 << job->row_bits);
    return rows * ik_dtype_size(job->base.dtype) << (job->order + job->bits);
}

size_t transfer_lay_out(transfer_chunk *chunk, char *base) {
    const ik_quantum_plan *plan = chunk->plan;
    transfer_job *job = &chunk->job;
    const int64_t rows = job->base.rows, jets = rows << job->order;
    const size_t item = ik_dtype_size(job->base.dtype);
    const bool is_backward = job->base.is_backward;
    const int64_t entries = !is_backward ? 0 : plan->is_noisy ? 256 : 16;

    int64_t outcomes = 0;
    for (int64_t i = 0; !is_backward && i < plan->readouts.count; i++)
        if (!plan->readouts.items[i].is_state)
            outcomes = ik_max(outcomes, (int64_t)quantum_bit(plan->readouts.items[i].wires));
    int64_t partials = ik_min(job->base.sums + 1, SUMS_AT_ONCE) * quantum_segment_count(plan->bits);
    partials = ik_max(ik_max(partials, outcomes), quantum_segment_count(job->start_bits + 1));
    partials = ik_max(partials, entries << ik_max(0, job->bits - 2 - chunk->kernels->sum_bits));

    ik_arena arena = ik_arena_at(base);
    chunk->states = ik_arena_take(&arena, 1 + chunk->checkpoints, transfer_state_bytes(job));
    job->base.adjoint = ik_arena_take(&arena, is_backward, transfer_state_bytes(job));
    job->tables = ik_arena_take(
        &arena, ik_round_up(rows, 1 << job->lane_bits) * TRANSFER_TABLE << job->order, item);
    job->by_matrix = IK_TAKE(&arena, double, jets *entries);
    job->by_parameter = IK_TAKE(&arena, double, is_backward ? rows * plan->most_parameters : 0);
    job->base.partials = IK_TAKE(&arena, double, jets *partials);
    job->base.folded =
        IK_TAKE(&arena, double, ik_max(ik_max(jets, rows * outcomes), plan->most_parameters));
    job->base.expectations = IK_TAKE(&arena, double, jets * job->base.sums);
    int64_t started = plan->amplitude_bits ? jets : 0;
    job->base.scales = IK_TAKE(&arena, double, started);
    job->start = ik_arena_take(&arena, started << (job->start_bits + 1), item);
    job->by_start = ik_arena_take(&arena, is_backward * started << (job->start_bits + 1), item);
    return arena.peak;
}

static void *state_in(const transfer_chunk *chunk, int64_t slot) {
    return chunk->states + (size_t)slot * transfer_state_bytes(&chunk->job);
}

static ik_status map(const transfer_chunk *chunk, transfer_step step) {
    return step.columns ? chunk->kernels->map(chunk->queue, &chunk->job, &step) : IK_OK;
}

static ik_status map_columns(const transfer_chunk *chunk, transfer_step_kind kind,
                             int64_t columns) {
    return map(chunk, (transfer_step){.kind = kind, .columns = columns});
}

/* Sums 2^bits terms for each of the step's columns and each row. */
static ik_status map_sums(const transfer_chunk *chunk, transfer_step step, int bits, double *out) {
    int64_t count = chunk->job.base.rows * step.columns;
    step.segment_bits = quantum_segment_bits(bits);
    step.term_bits = bits - step.segment_bits;
    step.columns <<= step.segment_bits;
    IK_TRY(map(chunk, step));
    return chunk->shared->fold(chunk->queue, chunk->job.base.partials, count,
                               quantum_segment_count(bits), out);
}

/* ---- The starting state ---- */

static ik_status sum_over_start(const transfer_chunk *chunk, transfer_step_kind kind) {
    const transfer_job *job = &chunk->job;
    return map_sums(chunk, (transfer_step){.kind = kind, .columns = 1 << job->order},
                    job->start_bits + 1, job->base.folded);
}

static ik_status load(transfer_chunk *chunk) {
    transfer_job *job = &chunk->job;
    int bits = job->base.amplitude_bits;
    job->base.state = state_in(chunk, 0);
    IK_TRY(chunk->kernels->clear(chunk->queue, job->base.state, transfer_state_bytes(job)));
    if (!bits)
        return map_columns(chunk, TRANSFER_LOAD,
                           (int64_t)1 << (job->is_noisy ? job->base.bits : 0));
    IK_TRY(sum_over_start(chunk, TRANSFER_SQUARE_START));
    IK_TRY(map_columns(chunk, TRANSFER_SCALE_START, 1));
    IK_TRY(map_columns(chunk, TRANSFER_WRITE_START, (int64_t)2 << (job->order + job->start_bits)));
    return map_columns(chunk, TRANSFER_LOAD,
                       (int64_t)1 << (job->order + bits + (job->is_noisy ? bits : 1)));
}

static ik_status unload(const transfer_chunk *chunk) {
    const transfer_job *job = &chunk->job;
    if (!job->base.amplitude_bits || !job->base.grad_inputs.data)
        return IK_OK;
    IK_TRY(map_columns(chunk, TRANSFER_UNLOAD, (int64_t)2 << (job->order + job->start_bits)));
    if (job->base.amplitudes.norm == IK_QUANTUM_NORMALIZE)
        IK_TRY(sum_over_start(chunk, TRANSFER_OVERLAP_START));
    return map_columns(chunk, TRANSFER_DIFFERENTIATE_START, (int64_t)2 << job->start_bits);
}

/* ---- Measurements of job.base.state ---- */

static ik_status find_expectations(const transfer_chunk *chunk) {
    const transfer_job *job = &chunk->job;
    for (int first = 0; first < job->base.sums; first += SUMS_AT_ONCE) {
        transfer_step step = {.kind = TRANSFER_EXPECT,
                              .columns = ik_min(SUMS_AT_ONCE, job->base.sums - first) << job->order,
                              .first_sum = first};
        IK_TRY(map_sums(chunk, step, job->base.bits,
                        job->base.expectations + (first * job->base.rows << job->order)));
    }
    return IK_OK;
}

static ik_status measure(const transfer_chunk *chunk) {
    const transfer_job *job = &chunk->job;
    IK_TRY(find_expectations(chunk));
    IK_TRY(map_columns(chunk, TRANSFER_WRITE_OBSERVABLES, job->base.observables));
    for (int i = 0; i < job->base.readouts; i++) {
        quantum_readout readout = chunk->plan->readouts.items[i];
        transfer_step step = {.kind = TRANSFER_SUM_PROBABILITIES,
                              .columns = (int64_t)1
                                         << (readout.wires << (readout.is_state && job->is_noisy)),
                              .readout = readout};
        if (!readout.is_state)
            IK_TRY(map_sums(chunk, step, job->base.bits - readout.wires, job->base.folded));
        step.kind = readout.is_state ? TRANSFER_WRITE_STATE : TRANSFER_WRITE_PROBABILITIES;
        IK_TRY(map(chunk, step));
    }
    return IK_OK;
}

static ik_status seed_adjoint(const transfer_chunk *chunk) {
    const transfer_job *job = &chunk->job;
    IK_TRY(chunk->kernels->clear(chunk->queue, job->base.adjoint, transfer_state_bytes(job)));
    if (job->has_variance)
        IK_TRY(find_expectations(chunk));
    IK_TRY(map_columns(chunk, TRANSFER_WEIGH_OBSERVABLES, job->base.observables));
    if (job->base.observables)
        IK_TRY(map_columns(chunk, TRANSFER_SEED_OBSERVABLES, (int64_t)1 << job->base.bits));
    for (int i = 0; i < job->base.readouts; i++) {
        quantum_readout readout = chunk->plan->readouts.items[i];
        IK_TRY(map(chunk, (transfer_step){
                              .kind = TRANSFER_SEED_READOUT,
                              .columns = (int64_t)1
                                         << (job->base.bits << (readout.is_state && job->is_noisy)),
                              .readout = readout}));
    }
    return IK_OK;
}

/* ---- Ops ---- */

static bool reads(const quantum_transfer *op, int source) {
    return op->sources >> source & 1;
}

static transfer_sweep sweep_of(const transfer_chunk *chunk, int64_t number) {
    const transfer_job *job = &chunk->job;
    transfer_sweep sweep = {.op = chunk->plan->transfers.items[number]};
    for (int source = IK_QUANTUM_INPUT; source <= IK_QUANTUM_WEIGHT; source++)
        sweep.varies |= reads(&sweep.op, source) ? job->varies[source] : 0;
    for (int label = 0; label < 1 << sweep.op.bits; label++)
        sweep.offsets[label] = quantum_combine(sweep.op.flip, label);
    /* Flips that differ only among a vector's lanes reach the same vectors. */
    int within = job->lane_bits - job->row_bits, rank = 0;
    uint64_t pivots = 0;
    for (int label = 1; label < 1 << sweep.op.bits; label++)
        if (sweep.offsets[label] >> within)
            pivots |= quantum_bit(bit_length(sweep.offsets[label]) - 1);
    for (; pivots; pivots &= pivots - 1)
        sweep.pivots[rank++] = pivots & -pivots;
    /* Where an idle bit is set the state is zero, and no gradient needs the adjoint. */
    sweep.coset_bits = (int)ik_max(job->bits - sweep.op.idle_bits, within + 1) - within - rank;
    sweep.segment_bits = (int)ik_max(0, sweep.coset_bits - chunk->kernels->sum_bits);
    sweep.share = 1.0 / (1 << (sweep.op.bits - rank));
    return sweep;
}

static ik_status map_op(const transfer_chunk *chunk, transfer_step_kind kind,
                        const transfer_sweep *sweep, int64_t columns) {
    return map(chunk, (transfer_step){.kind = kind, .columns = columns, .op = sweep->op});
}

static ik_status build(const transfer_chunk *chunk, const transfer_sweep *sweep) {
    if (!sweep->op.is_whole)
        return chunk->kernels->build(chunk->queue, &chunk->job, sweep);
    int64_t components = sweep->varies + 1;
    IK_TRY(map_op(chunk, TRANSFER_BUILD_WHOLE, sweep, components << 2 * sweep->op.bits));
    return map_op(chunk, TRANSFER_CHECK_TRACE, sweep, sweep->op.sources != 0);
}

static ik_status apply(const transfer_chunk *chunk, transfer_sweep *sweep, const void *from,
                       void *to, bool is_transposed) {
    sweep->from = from, sweep->to = to, sweep->is_transposed = is_transposed;
    return chunk->kernels->apply(chunk->queue, &chunk->job, sweep);
}

/* Applies the ops from `first` up to `end`. */
static ik_status advance(const transfer_chunk *chunk, int64_t first, int64_t end, const void *from,
                         void *to) {
    for (int64_t number = first; number < end; number++, from = to) {
        transfer_sweep sweep = sweep_of(chunk, number);
        IK_TRY(build(chunk, &sweep));
        IK_TRY(apply(chunk, &sweep, from, to, false));
    }
    return IK_OK;
}

static ik_status add_gradients(const transfer_chunk *chunk, transfer_sweep *sweep,
                               const void *before) {
    const transfer_job *job = &chunk->job;
    const quantum_transfer *op = &sweep->op;
    bool has_weights = reads(op, IK_QUANTUM_WEIGHT) && job->base.grad_weights.data;
    if (!has_weights && !(reads(op, IK_QUANTUM_INPUT) && job->base.grad_inputs.data))
        return IK_OK;
    sweep->from = before, sweep->to = sweep->segment_bits ? job->base.partials : job->by_matrix;
    IK_TRY(chunk->kernels->outer(chunk->queue, job, sweep));
    if (sweep->segment_bits)
        IK_TRY(chunk->shared->fold(chunk->queue, job->base.partials,
                                   job->base.rows << (job->order + 2 * op->bits),
                                   (int64_t)1 << sweep->segment_bits, job->by_matrix));
    int64_t numbers =
        op->is_whole ? (int64_t)chunk->plan->factors.items[op->first_factor].scale : 1;
    IK_TRY(op->is_whole ? map_op(chunk, TRANSFER_DIFFERENTIATE_KRAUS, sweep, numbers)
                        : chunk->kernels->chain(chunk->queue, job, sweep));
    if (!has_weights)
        return IK_OK;
    IK_TRY(chunk->shared->fold(chunk->queue, job->by_parameter, numbers * op->factors,
                               job->base.rows, job->base.folded));
    return map_op(chunk, TRANSFER_ADD_TO_WEIGHTS, sweep, numbers);
}

/* Takes the adjoint back through an op, or through the measurements that follow the last. A state
 * vector is given from after the op, and a density matrix from before it. */
static ik_status step_back(transfer_chunk *chunk, int64_t number, void *state) {
    transfer_job *job = &chunk->job;
    job->base.state = state;
    if (number == chunk->plan->transfers.count)
        return seed_adjoint(chunk);
    transfer_sweep sweep = sweep_of(chunk, number);
    IK_TRY(build(chunk, &sweep));
    if (!job->is_noisy)
        IK_TRY(apply(chunk, &sweep, state, state, true));
    IK_TRY(add_gradients(chunk, &sweep, state));
    return apply(chunk, &sweep, job->base.adjoint, job->base.adjoint, true);
}

/* Griewank's binomial schedule: s free checkpoints reverse C(s + t, s) steps, if each may be
 * repeated t times. Returns how many of the steps go after the next checkpoint. */
static int64_t steps_after_checkpoint(int64_t steps, int64_t free_slots) {
    double reach = 1, with_one_fewer = 1;
    for (int64_t t = 1; reach < (double)steps; t++) {
        reach = reach * (double)(free_slots + t) / (double)t;
        with_one_fewer = with_one_fewer * (double)(free_slots - 1 + t) / (double)t;
    }
    return ik_min((int64_t)with_one_fewer, steps - 1);
}

/* `slot` holds the state from before step `first`. */
static ik_status reverse(transfer_chunk *chunk, int64_t first, int64_t end, int64_t slot) {
    while (end - first > 1) {
        int64_t middle = end - steps_after_checkpoint(end - first, chunk->checkpoints - slot);
        IK_TRY(advance(chunk, first, middle, state_in(chunk, slot), state_in(chunk, slot + 1)));
        IK_TRY(reverse(chunk, middle, end, slot + 1));
        end = middle;
    }
    return step_back(chunk, first, state_in(chunk, slot));
}

ik_status transfer_simulate(transfer_chunk *chunk) {
    const transfer_job *job = &chunk->job;
    int64_t ops = chunk->plan->transfers.count;
    IK_TRY(load(chunk));
    if (!job->is_noisy || !job->base.is_backward)
        IK_TRY(advance(chunk, 0, ops, chunk->states, chunk->states));
    if (!job->base.is_backward)
        return measure(chunk);
    IK_TRY(map_columns(chunk, TRANSFER_CLEAR_INPUT_GRADIENTS, job->base.grad_inputs.columns));
    if (job->is_noisy)
        IK_TRY(reverse(chunk, 0, ops + 1, 0));
    for (int64_t number = ops; !job->is_noisy && number >= 0; number--)
        IK_TRY(step_back(chunk, number, chunk->states));
    return unload(chunk);
}
