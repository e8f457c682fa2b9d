/* The CPU's table. */
#include "quantum/transfer/cpu/real/rotations.h"
#include "quantum/transfer/elementwise.h"
#include "quantum/transfer/factors.h"

enum { SUM_BITS = 8, TERMS_PER_TASK = 1 << 12, LANE_BITS = __builtin_ctz(LANES) };
_Static_assert(MOST_COSETS <= 1 << SUM_BITS, "a state with rows in its lanes is one segment");

typedef struct sweep_call {
    const transfer_job *job;
    const transfer_sweep *sweep;
    vmask odd_lanes[LANES];
} sweep_call;

static ik_status clear(const ik_queue *queue, void *memory, size_t bytes) {
    (void)queue;
    memset(memory, 0, bytes);
    return IK_OK;
}

/* An op that reads no input has one matrix for all rows, so the first vector's table serves. */
static bool is_shared(const transfer_job *job, const transfer_sweep *sweep) {
    /* The op's `sources` leaves out a basis state's bits, which have no gradient. */
    const quantum_factor *factors = job->base.program.factors + sweep->op.first_factor;
    for (int k = 0; k < sweep->op.factors; k++)
        if (factors[k].source == IK_QUANTUM_INPUT)
            return false;
    return !sweep->op.is_whole;
}

static real *table_of(const transfer_job *job, const transfer_sweep *sweep, int64_t row) {
    return (real *)job->tables + transfer_table_place(job, is_shared(job, sweep) ? 0 : row, 0);
}

static ik_status build(const ik_queue *queue, const transfer_job *job,
                       const transfer_sweep *sweep) {
    (void)queue;
    for (int64_t row = 0; row < (is_shared(job, sweep) ? 1 : job->base.rows); row += LANES)
        build_matrix(job, sweep, row, (vreal *)table_of(job, sweep, row));
    return IK_OK;
}

static ik_status chain(const ik_queue *queue, const transfer_job *job,
                       const transfer_sweep *sweep) {
    (void)queue;
    for (int64_t row = 0; row < job->base.rows; row += LANES)
        chain_factors(job, sweep, row, (vreal *)table_of(job, sweep, row));
    return IK_OK;
}

/* The copies are for the compiler, which then knows that no store changes them. */
#define START_COSETS(call)                       \
    const transfer_sweep sweep = *(call)->sweep; \
    const transfer_job *job = (call)->job;       \
    coset at = {bits, has_neighbours, (call)->odd_lanes, job, &sweep, .last = transfer_last(job)}

/* A task is a row, or a vector of them, and then a segment. */
IK_INLINE void apply_segment(const sweep_call *call, int64_t task, int bits, bool has_neighbours) {
    START_COSETS(call);
    int64_t row = task >> sweep.segment_bits << job->row_bits,
            first = transfer_place(job, row, 0, 0);
    int64_t length = (int64_t)1 << (sweep.coset_bits - sweep.segment_bits);
    int64_t start = low_bits(task, sweep.segment_bits) * length;
    const real *matrices = table_of(job, &sweep, row);
    if (!has_neighbours && bits == 2 && is_plain_rotation(job, &sweep)) {
        rotate_rows(job, &sweep, matrices, row);
        return;
    }
    vreal members[16], results[16];
    for (int64_t number = start; number < start + length; number++) {
        move_to_coset(&at, number);
        apply_to_coset(&at, matrices, (const real *)sweep.from + first, (real *)sweep.to + first,
                       members, results);
    }
}

IK_INLINE void sum_segment(const sweep_call *call, int64_t number, int bits, bool has_neighbours) {
    START_COSETS(call);
    const outer_task task = outer_task_of(job, &sweep, number);
    if (task.first == task.end && !sweep.segment_bits && !sweep.op.is_whole)
        return; /* `chain` does not read it */
    int64_t first = transfer_place(job, task.row, 0, 0);
    vreal left[16], right[16], sums[16] = {0};
    bool is_plain = !has_neighbours && bits == 2 && is_plain_rotation(job, &sweep);
    if (is_plain && task.first < task.end)
        sum_rotation(job, &sweep, &task, sums);
    for (int64_t i = task.first; !is_plain && i < task.end; i++) {
        move_to_coset(&at, i);
        add_outer_product(&at, (const real *)job->base.adjoint + first,
                          (const real *)sweep.from + first, task.set, task.part, left, right, sums);
    }
    real values[16][LANES];
    UNROLL for (int i = 0; i < 16; i++) {
        UNROLL for (int half = has_neighbours ? LANES / 2 : 0; half; half /= 2) {
            sums[i] += vshuffle(sums[i], lane_numbers() ^ half);
        }
        vstore(values[i], sums[i]);
    }
    for (int lane = 0; lane < ik_min(1 << job->row_bits, job->base.rows - task.row); lane++)
        for (int i = 0; i < 16; i++)
            write_outer_product(job, &sweep, &task, task.row + lane, i, values[i][lane]);
}

/* Defines the task that picks a copy of `segment`. */
#define SWEEP_TASK(name, segment)                               \
    static void name(void *context, int64_t task, int thread) { \
        (void)thread;                                           \
        const sweep_call *call = context;                       \
        if (call->sweep->op.bits == 2 && call->job->row_bits)   \
            segment(call, task, 2, false);                      \
        else if (call->sweep->op.bits == 2)                     \
            segment(call, task, 2, true);                       \
        else if (call->job->row_bits)                           \
            segment(call, task, 4, false);                      \
        else                                                    \
            segment(call, task, 4, true);                       \
    }

SWEEP_TASK(apply_task, apply_segment)
SWEEP_TASK(sum_task, sum_segment)

static ik_status run_sweep(const ik_queue *queue, const transfer_job *job,
                           const transfer_sweep *sweep, int task_bits, ik_task_fn run) {
    sweep_call call = {job, sweep, {{0}}};
    for (int mask = 1; !job->row_bits && mask < LANES; mask++)
        call.odd_lanes[mask] =
            call.odd_lanes[mask & (mask - 1)] ^ ((lane_numbers() & (mask & -mask)) != 0);
    int64_t tasks = ik_ceil_div(job->base.rows, 1 << job->row_bits) << task_bits;
    return ik_parallel_for(queue->threads, NULL, tasks, run, &call);
}

static ik_status apply(const ik_queue *queue, const transfer_job *job,
                       const transfer_sweep *sweep) {
    return run_sweep(queue, job, sweep, sweep->segment_bits, apply_task);
}

static ik_status outer(const ik_queue *queue, const transfer_job *job,
                       const transfer_sweep *sweep) {
    return run_sweep(queue, job, sweep, outer_task_bits(job, sweep), sum_task);
}

typedef struct map_call {
    const transfer_job *job;
    const transfer_step *step;
    int64_t per_task;
} map_call;

#define MAP_ENTRIES(kind, entry)                             \
    case kind:                                               \
        for (int64_t column = first; column < end; column++) \
            entry(job, step, job->base.state, row, column);  \
        break

static void map_some(void *context, int64_t task, int thread) {
    (void)thread;
    const map_call *call = context;
    const transfer_job own_job = *call->job, *job = &own_job;
    const transfer_step own_step = *call->step, *step = &own_step;
    int64_t start = task * call->per_task, row = start / step->columns;
    int64_t left = ik_min(call->per_task, job->base.rows * step->columns - start);
    for (int64_t first = start % step->columns; left > 0; first = 0, row++) {
        int64_t end = ik_min(step->columns, first + left);
        switch (step->kind) { TRANSFER_ENTRIES(MAP_ENTRIES); }
        left -= end - first;
    }
}

static bool has_only_shared_terms(const transfer_job *job) {
    bool all = true;
    FOR_OBSERVED_TERMS (sum, term)
        all &= is_shared_term(job, term);
    return all;
}

/* seed_observables for those, with a row in each lane. */
static void seed_diagonal(const transfer_job *job, int64_t row) {
    vreal diagonal[1 << (TRANSFER_MOST_BITS_FOR_ROW_LANES - 1)];
    const int size = 1 << job->base.bits;
    memset(diagonal, 0, (size_t)size * sizeof *diagonal);
    FOR_OBSERVED_TERMS (sum, term) {
        vreal weights[2] = {0};
        for (int lane = 0; lane < ik_min(LANES, job->base.rows - row); lane++)
            weights[0][lane] = (real)(2 * term->coefficient * *jet_of_sum(job, row + lane, sum));
        weights[1] = -weights[0];
        for (int j = 0; j < size; j++)
            diagonal[j] += weights[quantum_parity((uint64_t)j & term->parity)];
    }
    const int64_t first = transfer_place(job, row, 0, 0);
    for (int64_t i = 0; i < 2 * size << job->order; i++)
        vstore((real *)job->base.adjoint + first + i * LANES,
               diagonal[i & (size - 1)] * vload((const real *)job->base.state + first + i * LANES));
}

static ik_status map(const ik_queue *queue, const transfer_job *job, const transfer_step *step) {
    if (step->kind == TRANSFER_SEED_OBSERVABLES && job->row_bits && !job->is_noisy &&
        has_only_shared_terms(job)) {
        for (int64_t row = 0; row < job->base.rows; row += LANES)
            seed_diagonal(job, row);
        return IK_OK;
    }
    map_call call = {job, step, TERMS_PER_TASK >> step->term_bits};
    return ik_parallel_for(queue->threads, NULL,
                           ik_ceil_div(job->base.rows * step->columns, call.per_task), map_some,
                           &call);
}

const transfer_kernels IK_REAL_NAME(transfer_kernels) = {LANE_BITS, SUM_BITS, clear, build,
                                                         apply,     outer,    chain, map};
