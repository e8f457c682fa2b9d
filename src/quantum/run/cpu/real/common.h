/* The CPU kernels of one instruction set and precision; see quantum/run/kernels.h. */
#ifndef IK_QUANTUM_RUN_CPU_COMMON_H
#define IK_QUANTUM_RUN_CPU_COMMON_H

#include "quantum/run/rotation.h"
#include "runtime/threads.h"

#ifdef __clang__
IK_INLINE vreal vshuffle2(vreal a, vreal b, vmask from) {
    vreal out;
    for (int lane = 0; lane < LANES; lane++)
        out[lane] = from[lane] < LANES ? a[from[lane]] : b[from[lane] - LANES];
    return out;
}
#define vshuffle(a, from) vshuffle2(a, a, from)
#else
#define vshuffle __builtin_shuffle
#define vshuffle2 __builtin_shuffle
#endif

IK_INLINE vmask lane_numbers(void) {
    vmask numbers;
    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = lane;
    return numbers;
}

/* One place of a tile, with a tile in each lane. */
typedef struct amplitude {
    vreal re, im;
} amplitude;

/* The row of each lane. Those from `count` on repeat the last. */
typedef struct lane_rows {
    int64_t row[LANES];
    int count;
} lane_rows;

/* angles.c: from angles to an op's quaternion, and from its moments to the angles' gradients. */
ik_status IK_REAL_NAME(quantum_prepare)(const ik_queue *queue, const quantum_job *job);
void IK_REAL_NAME(quantum_read_rotation)(const quantum_job *job, int op, const lane_rows *rows,
                                         vreal q[4]);
void IK_REAL_NAME(quantum_add_grads)(const quantum_job *job, int op, const lane_rows *rows,
                                     const vreal moments[3]);

/* observe.c: the observables of single-tile states, and what they add to the adjoints. */
void IK_REAL_NAME(quantum_observe)(const quantum_job *job, const lane_rows *rows,
                                   const amplitude *psi);
void IK_REAL_NAME(quantum_seed_single_tile)(const quantum_job *job, const lane_rows *rows,
                                            const amplitude *psi, amplitude *lambda);

/* few_rows.c: applies all ops to single-tile states or, given `lambda`, undoes them. `scratch` has
 * room for one row's state, and its adjoint. */
void IK_REAL_NAME(quantum_run_rows)(const quantum_job *job, const lane_rows *rows, amplitude *psi,
                                    amplitude *lambda, amplitude *scratch);

/* These are in the table. */
size_t IK_REAL_NAME(quantum_tile_bytes)(int bits, int dtype, bool is_backward);
ik_status IK_REAL_NAME(quantum_apply)(const ik_queue *queue, const quantum_job *job,
                                      const quantum_pass *pass);
ik_status IK_REAL_NAME(quantum_undo)(const ik_queue *queue, const quantum_job *job,
                                     const quantum_pass *pass);
ik_status IK_REAL_NAME(quantum_expect)(const ik_queue *queue, const quantum_job *job, int first,
                                       int count, double *out);
ik_status IK_REAL_NAME(quantum_seed)(const ik_queue *queue, const quantum_job *job);

#endif
