/* Causal linear attention. For each sequence and value head, from the initial state or zero:
 *
 *   S' = diag(exp g_t) S_(t-1),   S_t = S' + k_t u_t^T,   o_t = scale q_t^T S_t.
 *
 * u_t is v_t, or with `beta` the delta rule's beta_t (v_t - S'^T k_t). With `normalize`, also
 * z_t = exp(g_t) z_(t-1) + k_t, and o_t is divided by scale q_t.z_t + eps.
 *
 * B is the batch, T the tokens, K and V the sizes of a key and a value, and N the number of
 * sequences. q and k have H heads, and all else has HV, a multiple of H: value head j reads key
 * head j / (HV / H). q, k, v, the output and their gradients share one dtype: float64, float32,
 * bfloat16 or float16. States and denominators are float64 for float64, and otherwise float32.
 *
 * These are batch operators: they queue their work on exec->stream, with scratch from
 * exec->workspace. A sequence's bits depend neither on the rest of its batch, nor on what is
 * packed beside it, nor on strides or threads. A NaN never reaches an earlier token's output.
 * With `beta` or a decay for each key, a sequence that is cut at multiples of
 * IK_ATTENTION_CUT_TOKENS and chained by state gives the bits of the whole.
 *
 * Errors, with the outputs untouched:
 *   IK_ERR_SHAPE, IK_ERR_DTYPE  the tensors do not fit together, or K or V is out of range
 *   IK_ERR_DEVICE               they are not all on one device
 *   IK_ERR_ARGUMENT             `normalize` comes with beta, normalize_qk or a decay for each key
 * Bad values give NaN and lower exec->bad_index:
 *   to i                if cu_seqlens[i] is out of order or range; every output token is NaN
 *   to b                if state_indices[b] is out of range or repeated; its state is untouched
 *   to N + 1 + b T + t  if, at token t of row b, a log decay is above 0, beta is outside [0, 2], or
 *                       either is NaN
 */
#ifndef ISOKERN_ATTENTION_H
#define ISOKERN_ATTENTION_H

#include <isokern/core.h>

IK_BEGIN_C

enum {
    IK_ATTENTION_MAX_SIZE = 512,   /* of K and V */
    IK_ATTENTION_END_TOKENS = 512, /* a sequence at least this long has a place in `ends` */
    IK_ATTENTION_CUT_TOKENS = 64,
    IK_ATTENTION_MAX_INDICES = 65536 /* rows of a step with state_indices */
};

/* S is [N, HV, K, V] and z is [N, HV, K]. A NULL input is zero, and a NULL output is not wanted. */
typedef struct ik_attention_state {
    const ik_tensor *matrix;
    const ik_tensor *normalizer; /* only with `normalize` */
} ik_attention_state;

typedef struct ik_attention_inputs {
    size_t size;
    const ik_tensor *q, *k; /* [B, T, H, K] */
    const ik_tensor *v;     /* [B, T, HV, V] */
    /* Optional: g as [HV], [B, T, HV] or [B, T, HV, K], in any float dtype. -infinity resets the
     * state, or its row. */
    const ik_tensor *log_decay;
    /* Optional: [N + 1] int32 or int64, from 0 to T and never falling, which packs N sequences
     * along T with B = 1. Without it, each row of the batch is a sequence. */
    const ik_tensor *cu_seqlens;
    ik_attention_state initial;
    double scale; /* there is no default: the usual choices are 1 and K^-0.5 */
    double eps;
    int32_t normalize;
    int32_t heads_first;   /* every [B, T, H, ...] of the call is [B, H, T, ...] instead */
    const ik_tensor *beta; /* optional: [B, T, HV], in any float dtype */
    int32_t normalize_qk;  /* each q and k is first divided by sqrt(|x|^2 + 1e-6) */
    /* Optional, for a step: [B] int32 or int64. The initial and final states are then pools of any
     * one length, of which row b reads and writes entry state_indices[b]. -1 marks a row of
     * padding, whose output is zero. */
    const ik_tensor *state_indices;
} ik_attention_inputs;

typedef struct ik_attention_outputs {
    size_t size;
    const ik_tensor *out;         /* [B, T, HV, V] */
    const ik_tensor *denominator; /* optional, with `normalize`: [B, T, HV], for the gradients */
    ik_attention_state final;
    /* Optional, for the gradients: [min(N, B T / 512), HV, K, V], as a state. Given to both passes,
     * it may spare the second a third of its traffic. Its contents are the library's own. Today it
     * is used on Hopper, in bfloat16, for K and V up to 128, without decay, beta or normalising. */
    const ik_tensor *ends;
} ik_attention_outputs;

/* Each has the shape and dtype of what it is the gradient of. All but `out` are optional. */
typedef struct ik_attention_gradients {
    size_t size;
    const ik_tensor *out; /* given */
    ik_attention_state final;
    const ik_tensor *q, *k, *v, *log_decay; /* computed */
    ik_attention_state initial;
    const ik_tensor *beta;
} ik_attention_gradients;

IK_API ik_status ik_attention_forward(const ik_exec *exec, const ik_attention_inputs *inputs,
                                      const ik_attention_outputs *outputs);
IK_API ik_status ik_attention_forward_workspace(const ik_attention_inputs *inputs,
                                                const ik_attention_outputs *outputs, size_t *bytes);

/* With `normalize`, `outputs` holds the forward pass's `out` and `denominator`; otherwise only its
 * `ends` is read, and it may be NULL. With beta, a decay for each key or the gradient of log_decay,
 * the workspace holds up to two states for every 64 tokens. */
IK_API ik_status ik_attention_backward(const ik_exec *exec, const ik_attention_inputs *inputs,
                                       const ik_attention_outputs *outputs,
                                       const ik_attention_gradients *gradients);
IK_API ik_status ik_attention_backward_workspace(const ik_attention_inputs *inputs,
                                                 const ik_attention_outputs *outputs,
                                                 const ik_attention_gradients *gradients,
                                                 size_t *bytes);

/* One token of each sequence, for decoding, in one launch and with no workspace. The tensors have
 * T = 1, or all lack that axis, as in q [B, H, K]. cu_seqlens and the denominator must be NULL. The
 * final state may be the initial one, which is then updated in place. */
IK_API ik_status ik_attention_step(const ik_exec *exec, const ik_attention_inputs *inputs,
                                   const ik_attention_outputs *outputs);

IK_END_C
#endif
