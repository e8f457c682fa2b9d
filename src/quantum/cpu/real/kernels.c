/* The CPU's table, with the kernels that never touch much memory. Lanes are rows. */
#include "quantum/cpu/real/common.h"
#include "quantum/entries.h"

enum { ENTRIES_PER_TASK = 1024, SUMS_PER_TASK = 1 << 15 };

/* A factor's quaternion for the rows from `first` on. It is kept if no row changes it. */
static void read_factor(const quantum_job *job, const quantum_factor *factor, int64_t first,
                        vreal f[4]) {
    if (factor->source != IK_QUANTUM_INPUT && first > 0)
        return;
    if (factor->source == IK_QUANTUM_CONSTANT) {
        for (int part = 0; part < 4; part++)
            f[part] = vsplat(CONSTANT_PART(job, factor, part));
        return;
    }
    real cosines[LANES] = {0}, sines[LANES] = {0};
    bool is_shared = factor->source == IK_QUANTUM_WEIGHT;
    for (int lane = 0; lane < (is_shared ? 1 : ik_min(LANES, job->rows - first)); lane++)
        factor_turn(job, factor, first + lane, &cosines[lane], &sines[lane]);
    f[1] = f[2] = f[3] = vsplat(0);
    f[0] = is_shared ? vsplat(cosines[0]) : vload(cosines);
    f[factor->axis] = is_shared ? vsplat(sines[0]) : vload(sines);
}

static ik_status prepare(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass) {
    (void)queue;
    for (int number = 0; number < pass->ops; number++) {
        const quantum_op *op = &job->program.ops[pass->first_op + number];
        real *turn = (real *)job->turns + job->pitch * 4 * number;
        for (int k = 0; k < op->factors; k++) {
            vreal f[4];
            for (int64_t row = 0; row < job->rows; row += LANES) {
                read_factor(job, &job->program.factors[op->first_factor + k], row, f);
                vreal q[4] = {vsplat(1)};
                for (int part = 0; k > 0 && part < 4; part++)
                    q[part] = vload(turn + part * job->pitch + row);
                compose(q, f);
                for (int part = 0; part < 4; part++)
                    vstore(turn + part * job->pitch + row, q[part]);
            }
        }
    }
    return IK_OK;
}

/* Once a pass is undone its turns are spent, so the moments unwind in their place. */
static void chain_op(const quantum_job *job, const quantum_op *op, const double *moments,
                     real *scratch) {
    for (int axis = 0; axis < 3; axis++)
        for (int64_t row = 0; row < job->rows; row++)
            scratch[axis * job->pitch + row] = (real)moments[axis * job->rows + row];
    for (int k = op->factors - 1; k >= 0; k--) {
        const quantum_factor *factor = &job->program.factors[op->first_factor + k];
        double *slopes = job->slopes + (op->first_slope + k) * job->rows;
        if (factor->source == IK_QUANTUM_CONSTANT)
            memset(slopes, 0, (size_t)job->rows * sizeof *slopes);
        else
            for (int64_t row = 0; row < job->rows; row++)
                slopes[row] = factor->scale * scratch[(factor->axis - 1) * job->pitch + row];
        vreal f[4], m[3];
        for (int64_t row = 0; k > 0 && row < job->rows; row += LANES) {
            read_factor(job, factor, row, f);
            for (int axis = 0; axis < 3; axis++)
                m[axis] = vload(scratch + axis * job->pitch + row);
            unwind_moments(m, f);
            for (int axis = 0; axis < 3; axis++)
                vstore(scratch + axis * job->pitch + row, m[axis]);
        }
    }
}

static ik_status chain(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass,
                       const double *moments) {
    (void)queue;
    for (int number = 0; number < pass->ops; number++)
        chain_op(job, &job->program.ops[pass->first_op + number], moments + job->rows * 3 * number,
                 job->turns);
    return IK_OK;
}

typedef struct fold_call {
    const double *in;
    int64_t count, length, per_task;
    double *out;
} fold_call;

static void fold_some(void *context, int64_t task, int thread) {
    (void)thread;
    const fold_call *call = context;
    for (int64_t i = task * call->per_task; i < ik_min(call->count, (task + 1) * call->per_task);
         i++) {
        const double *in = call->in + i * call->length;
        double sums[4] = {0};
        int64_t k = 0;
        for (; k + 4 <= call->length; k += 4)
            for (int j = 0; j < 4; j++)
                sums[j] += in[k + j];
        for (; k < call->length; k++)
            sums[0] += in[k];
        call->out[i] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}

static ik_status fold(const ik_queue *queue, const double *in, int64_t count, int64_t length,
                      double *out) {
    fold_call call = {in, count, length, ik_ceil_div(SUMS_PER_TASK, length), out};
    return ik_parallel_for(queue->threads, NULL, ik_ceil_div(count, call.per_task), fold_some,
                           &call);
}

typedef struct map_call {
    const quantum_job *job;
    const quantum_step *step;
} map_call;

#define MAP_ENTRIES(kind, entry)                             \
    case kind:                                               \
        for (int64_t column = first; column < end; column++) \
            entry(job, step, job->state, row, column);       \
        break

static void map_some(void *context, int64_t task, int thread) {
    (void)thread;
    /* Copies, which no store in the loop can change. */
    const quantum_job own_job = *((const map_call *)context)->job, *job = &own_job;
    const quantum_step own_step = *((const map_call *)context)->step, *step = &own_step;
    int64_t start = task * ENTRIES_PER_TASK, row = start / step->columns;
    int64_t left = ik_min(ENTRIES_PER_TASK, step->rows * step->columns - start);
    for (int64_t first = start % step->columns; left > 0; first = 0, row++) {
        int64_t end = ik_min(step->columns, first + left);
        switch (step->kind) { QUANTUM_ENTRIES(MAP_ENTRIES); }
        left -= end - first;
    }
}

static ik_status map(const ik_queue *queue, const quantum_job *job, const quantum_step *step) {
    return ik_parallel_for(queue->threads, NULL,
                           ik_ceil_div(step->rows * step->columns, ENTRIES_PER_TASK), map_some,
                           &(map_call){job, step});
}

const quantum_kernels IK_REAL_NAME(quantum_kernels) = {
    .tile_bytes = IK_REAL_NAME(quantum_tile_bytes),
    .prepare = prepare,
    .apply = IK_REAL_NAME(quantum_apply),
    .undo = IK_REAL_NAME(quantum_undo),
    .chain = chain,
    .expect = IK_REAL_NAME(quantum_expect),
    .seed = IK_REAL_NAME(quantum_seed),
    .fold = fold,
    .map = map,
};
