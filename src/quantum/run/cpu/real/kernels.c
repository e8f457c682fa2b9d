/* The CPU's table, with the kernels that never touch much memory. */
#include "quantum/run/cpu/real/common.h"
#include "quantum/run/elementwise.h"

enum { ENTRIES_PER_TASK = 1024, SUMS_PER_TASK = 1 << 15 };

static ik_status total(const ik_queue *queue, const quantum_job *job) {
    (void)queue;
    int64_t weights = job->grad_weights.columns;
    double *sums = job->weight_sums;
    for (int64_t part = 1; part < job->parts; part++)
        for (int64_t i = 0; i < weights; i++)
            sums[i] += sums[part * weights + i];
    for (int64_t i = 0; i < weights; i++)
        VIEW_AT(job->grad_weights, 0, i) = job->parts ? (real)sums[i] : 0;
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
    .prepare = IK_REAL_NAME(quantum_prepare),
    .apply = IK_REAL_NAME(quantum_apply),
    .undo = IK_REAL_NAME(quantum_undo),
    .total = total,
    .expect = IK_REAL_NAME(quantum_expect),
    .seed = IK_REAL_NAME(quantum_seed),
    .fold = fold,
    .map = map,
};
