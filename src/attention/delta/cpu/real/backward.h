/* The backward pass of one head of one sequence, on a CPU. */
#ifndef IK_ATTENTION_DELTA_CPU_BACKWARD_H
#define IK_ATTENTION_DELTA_CPU_BACKWARD_H

#include "attention/delta/cpu/real/chunk.h"

/* Takes its buffers from `arena`. If that has no memory, it does nothing more. */
void IK_REAL_NAME(delta_backward)(delta_task *task, ik_arena *arena);

#endif
