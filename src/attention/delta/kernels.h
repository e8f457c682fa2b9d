/* What a back end does for the delta rule, and for decays that differ between keys.
 *
 * A sequence moves in chunks of DELTA_CHUNK tokens, counted from its start. Only the state, in its
 * own dtype, passes from one chunk to the next, so a cut between chunks changes no bit.
 *
 * Within a chunk, let d(j, i) be the product of the decays of tokens j + 1 to i: a vector over the
 * keys. Nothing is divided by it, so a decay of zero needs no care. With S the state on entry:
 *
 *   Q'_i = d(-1, i) q_i     P_ij = q_i . d(j, i) k_j, for j <= i
 *   K'_i = d(-1, i) k_i     L_ij = k_i . d(j, i) k_j, for j < i
 *   K"_j = d(j, last) k_j
 *
 *   R = V - K' S - L U,  U = beta R      a unit-triangular system; without beta, U = V
 *   O = Q' S + P U
 *   S <- d(-1, last) S + K"^T U
 *
 * The backward pass takes the chunks in reverse. With D the gradient of the state on leaving:
 *
 *   dU = P^T dO + K" D - L^T dV,  dV = beta dU,  dbeta_i = dU_i . R_i
 *   dQ' = dO S^T,  dK' = -dV S^T,  dK" = U D^T,  dP = dO U^T,  dL = -dV U^T
 *   D <- d(-1, last) D + Q'^T dO - K'^T dV
 *
 * key_gradients.h goes on from there to q, k and the decays. S is recomputed from checkpoints that
 * are DELTA_SPAN tokens apart.
 */
#ifndef IK_ATTENTION_DELTA_KERNELS_H
#define IK_ATTENTION_DELTA_KERNELS_H

#include "attention/common/ranges.h"

IK_BEGIN_C

enum { DELTA_CHUNK = 16, DELTA_SPAN = 64, DELTA_SPAN_CHUNKS = DELTA_SPAN / DELTA_CHUNK };

typedef struct delta_job {
    attention_problem problem;
    bool is_backward;
    attention_rows q, k, v, beta, log_decay, out;
    attention_states initial, final;
    /* Unless the back end sums groups, the gradients of q and k are for each value head, and of q
     * and k after normalize_qk. */
    attention_rows grad_out, grad_q, grad_k, grad_v, grad_beta, grad_log_decay;
    attention_states grad_initial, grad_final;
    double scale;
} delta_job;

/* One head of a whole sequence, numbered with the heads innermost. */
IK_INLINE attention_range delta_sequence(const attention_problem *problem, int64_t task) {
    return attention_sequence(problem, task / problem->heads, task % problem->heads, INT64_MAX);
}

typedef struct delta_kernels {
    /* The size of problem.scratch, which the back end lays out. */
    size_t (*scratch_bytes)(ik_device device, const delta_job *job);
    ik_status (*run)(const ik_queue *queue, const delta_job *job);
    /* Optional: whether `run` itself does the work of attention_group_job. */
    bool (*sums_groups)(ik_device device, const attention_problem *problem);
} delta_kernels;

const delta_kernels *delta_cpu_kernels(ik_isa isa, int dtype);

/* From cuda/, from cuda/absent.c or from the checking back end. */
const delta_kernels *delta_gpu_kernels(void);

IK_END_C
#endif
