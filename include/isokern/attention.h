/* Causal linear attention. For each sequence and head, from the initial state or zero:
 *
 *   S_t = exp(g_t) S_(t-1) + k_t v_t^T,   o_t = scale q_t^T S_t.
 *
 * With `normalize`, also z_t = exp(g_t) z_(t-1) + k_t, and o_t is divided by scale q_t.z_t + eps.
 *
 * B is the batch, T the tokens, H the heads, K and V the sizes of a key and a value, and N the
 * number of sequences. q, k, v, the output and their gradients share one dtype: float64, float32,
 * bfloat16 or float16. States and denominators are float64 for float64, and otherwise float32.
 *
 * These are batch operators: they queue their work on exec->stream, with scratch from
 * exec->workspace. A sequence's bits depend neither on the rest of its batch, nor on what is
 * packed beside it, nor on strides or threads. A NaN never reaches an earlier token's output.
 *
 * Errors, with the outputs untouched:
 *   IK_ERR_SHAPE, IK_ERR_DTYPE  the tensors do not fit together, or K or V is out of range
 *   IK_ERR_DEVICE               they are not all on one device
 * Bad values give NaN and lower exec->bad_index:
 *   to i                if cu_seqlens[i] is out of order or range; every output token is NaN
 *   to N + 1 + b T + t  if a log decay at token t of row b is NaN or above 0
 */
#ifndef ISOKERN_ATTENTION_H
#define ISOKERN_ATTENTION_H

#include <isokern/core.h>

IK_BEGIN_C

enum {
    IK_ATTENTION_MAX_SIZE = 512,  /* of K and V */
    IK_ATTENTION_END_TOKENS = 512 /* a sequence at least this long has a place in `ends` */
};

/* S is [N, H, K, V] and z is [N, H, K]. A NULL input is zero, and a NULL output is not wanted. */
typedef struct ik_attention_state {
    const ik_tensor *matrix;
    const ik_tensor *normalizer; /* only with `normalize` */
} ik_attention_state;

typedef struct ik_attention_inputs {
    size_t size;
    const ik_tensor *q, *k; /* [B, T, H, K] */
    const ik_tensor *v;     /* [B, T, H, V] */
    /* Optional: g as [H] or [B, T, H], in any float dtype. -infinity resets the state. */
    const ik_tensor *log_decay;
    /* Optional: [N + 1] int32 or int64, from 0 to T and never falling, which packs N sequences
     * along T with B = 1. Without it, each row of the batch is a sequence. */
    const ik_tensor *cu_seqlens;
    ik_attention_state initial;
    double scale; /* there is no default: the usual choices are 1 and K^-0.5 */
    double eps;
    int32_t normalize;
    int32_t heads_first; /* every [B, T, H, ...] of the call is [B, H, T, ...] instead */
} ik_attention_inputs;

typedef struct ik_attention_outputs {
    size_t size;
    const ik_tensor *out;         /* [B, T, H, V] */
    const ik_tensor *denominator; /* optional, with `normalize`: [B, T, H], for the gradients */
    ik_attention_state final;
    /* Optional, for the gradients: [min(N, B T / 512), H, K, V], as a state. Given to both passes,
     * it may spare the second a third of its traffic. Its contents are the library's own. Today it
     * is used on Hopper, in bfloat16, for K and V up to 128, without decay or `normalize`. */
    const ik_tensor *ends;
} ik_attention_outputs;

/* Each has the shape and dtype of what it is the gradient of. All but `out` are optional. */
typedef struct ik_attention_gradients {
    size_t size;
    const ik_tensor *out; /* given */
    ik_attention_state final;
    const ik_tensor *q, *k, *v, *log_decay; /* computed */
    ik_attention_state initial;
} ik_attention_gradients;

IK_API ik_status ik_attention_forward(const ik_exec *exec, const ik_attention_inputs *inputs,
                                      const ik_attention_outputs *outputs);
IK_API ik_status ik_attention_forward_workspace(const ik_attention_inputs *inputs,
                                                const ik_attention_outputs *outputs, size_t *bytes);

/* With `normalize`, `outputs` holds the forward pass's `out` and `denominator`; otherwise only its
 * `ends` is read, and it may be NULL. For the gradient of log_decay, the workspace holds two states
 * for every 64 tokens. */
IK_API ik_status ik_attention_backward(const ik_exec *exec, const ik_attention_inputs *inputs,
                                       const ik_attention_outputs *outputs,
                                       const ik_attention_gradients *gradients);
IK_API ik_status ik_attention_backward_workspace(const ik_attention_inputs *inputs,
                                                 const ik_attention_outputs *outputs,
                                                 const ik_attention_gradients *gradients,
                                                 size_t *bytes);

/* One token of each sequence, for decoding, in one launch and with no workspace. The tensors have
 * no T axis: q is [B, H, K], and log_decay is [H] or [B, H]. cu_seqlens and the denominator must
 * be NULL. The final state may be the initial one, which is then updated in place. */
IK_API ik_status ik_attention_step(const ik_exec *exec, const ik_attention_inputs *inputs,
                                   const ik_attention_outputs *outputs);

IK_END_C
#endif
