/* The passes of the delta rule on a GPU, and what each leaves in the workspace for the next.
 *
 *   prepare  every chunk at once: all that needs no state, as a record for each chunk and head
 *   scan     the state's columns are independent, so each block carries some along a sequence
 *
 * The backward pass prepares, scans forward for R, and scans in reverse for dU. Both scans keep a
 * checkpoint for each span. With R and dU known, the state's rows are independent too, so
 *
 *   keys     every span at once: the gradients of q, k, beta and the decays
 *
 * mma/ has the scans and the keys' pass on tensor cores, and fma/ has them for any card and size.
 * hopper/ has all three passes on whole spans, for a plan that reads inputs.
 */
#ifndef IK_ATTENTION_DELTA_CUDA_PLAN_CUH
#define IK_ATTENTION_DELTA_CUDA_PLAN_CUH

#include "attention/common/cuda/common.cuh"
#include "attention/delta/kernels.h"

namespace delta {

constexpr int CHUNK = DELTA_CHUNK, SPAN = DELTA_SPAN, SPAN_CHUNKS = DELTA_SPAN_CHUNKS;
constexpr int MMA_KEYS = 128; /* the most for tensor cores, to which fewer are padded */

/* A number for each token. `query`, `read` and `write` multiply the rows of Q', K' and K". */
template <class Real> struct alignas(16) Factors {
    Real query[CHUNK], read[CHUNK], write[CHUNK], beta[CHUNK];
    Real q_norm[CHUNK], k_norm[CHUNK]; /* what normalize_qk multiplies by */
    Real decay[CHUNK], total;          /* where the keys share a decay; total is d(-1, last) */
};

/* The start of a record. Each matrix is stored transposed: as Reals, or for tensor cores as two
 * bfloat16 tiles that add up to it. A forward pass on tensor cores has no use for R, so it gets
 * P beta T and write beta T instead, with T the inverse: both then multiply V - K' S at once. */
template <class Real> struct alignas(128) Header {
    Real reverse_inverse[CHUNK * CHUNK]; /* (I + beta L)^-1, for the backward pass */
    Real scores[CHUNK * CHUNK];          /* scale P */
    Real inverse[CHUNK * CHUNK];         /* (I + L beta)^-1 */
    Factors<Real> factors;
};

/* After the header come d(-1, last) and its rounding error for each key, and then these, with the
 * tokens of a key side by side. There is no READ without beta. */
enum Operand { WRITE, READ, QUERY };

IK_INLINE constexpr int operand_index(Operand operand, bool has_beta) {
    return operand == QUERY && !has_beta ? READ : operand;
}

/* What the scans of the backward pass keep of each chunk: R, dO and dU, and for tensor cores what
 * rounding took from R and dU. Without beta there are only the first two. */
enum Kept { RESIDUAL, GRAD_OUT, GRAD_UPDATE, RESIDUAL_LOW, GRAD_UPDATE_LOW, KINDS_KEPT };

/* BOTH_WAYS is RESIDUALS beside REVERSE, neither of which needs the other. */
enum Pass { OUTPUTS, RESIDUALS, REVERSE, BOTH_WAYS };

struct Plan {
    delta_job job;
    bool on_tensor_cores;
    /* bfloat16 q and k whose keys share a decay are multiplied as they are, with the decays among
     * the factors. Then a record is only its header. */
    bool reads_inputs;
    int key_pitch, value_pitch;
    int64_t operand_bytes, record_bytes, kept_bytes, checkpoint_bytes;
    char *records, *kept; /* for each chunk and head, or in hopper/ each span */
    char *checkpoints[2]; /* for each span and head: S on entry, and D on leaving */
};

/* Where attention_locate numbers the range that starts at token `from`. */
IK_INLINE int64_t task_of(const attention_problem &problem, const attention_range &range, int unit,
                          int64_t from) {
    const int64_t first = problem.bounds ? range.start / unit + range.sequence
                                         : range.sequence * ik_ceil_div(problem.tokens, unit);
    return (first + from / unit) * problem.heads + range.head;
}

ik_status prepare(const ik_queue *queue, const Plan &plan);
ik_status prepare_on_tensor_cores(const ik_queue *queue, const Plan &plan); /* if reads_inputs */
ik_status scan_by_fma(const ik_queue *queue, const Plan &plan, Pass pass);
ik_status scan_on_tensor_cores(const ik_queue *queue, const Plan &plan, Pass pass);
ik_status keys_by_fma(const ik_queue *queue, const Plan &plan);
ik_status keys_on_tensor_cores(const ik_queue *queue, const Plan &plan);
ik_status keys_by_pairs(const ik_queue *queue, const Plan &plan); /* if reads_inputs */

ik_status can_run_on_hopper(bool *is_built);
ik_status prepare_on_hopper(const ik_queue *queue, const Plan &plan);
ik_status scan_on_hopper(const ik_queue *queue, const Plan &plan, Pass pass);
ik_status keys_on_hopper(const ik_queue *queue, const Plan &plan);

} // namespace delta

#endif
