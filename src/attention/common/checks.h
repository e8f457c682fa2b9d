/* Checking a call's arguments, and turning them into views. */
#ifndef IK_ATTENTION_COMMON_CHECKS_H
#define IK_ATTENTION_COMMON_CHECKS_H

#include "attention/common/problem.h"

typedef enum attention_operation {
    ATTENTION_FORWARD,
    ATTENTION_BACKWARD,
    ATTENTION_ONE_STEP
} attention_operation;

enum { ATTENTION_MAX_OPERANDS = 28 };

typedef struct attention_call {
    attention_operation operation;
    ik_attention_inputs inputs;
    attention_problem problem;
    attention_rows q, k, v, beta, log_decay, out, denominator;
    attention_rows grad_q, grad_k, grad_v, grad_beta, grad_log_decay, grad_out;
    attention_states initial, final, grad_initial, grad_final, ends;
    /* A query has no data to look at. */
    bool decay_is_per_head, has_grad_final, wants_grad_decay, wants_grad_q, wants_grad_k;
    int64_t states; /* in `initial` and `final` */
    /* Where a scan writes these gradients: in their own tensors, or for attention_finish. */
    attention_rows grad_q_per_head, grad_k_per_head, grad_decay_per_token;
    bool scan_sums_groups;
    ik_operand operands[ATTENTION_MAX_OPERANDS];
    int operand_count;
} attention_call;

ik_status attention_check(attention_operation operation, const ik_attention_inputs *inputs,
                          const ik_attention_outputs *outputs,
                          const ik_attention_gradients *gradients, attention_call *call);

#endif
