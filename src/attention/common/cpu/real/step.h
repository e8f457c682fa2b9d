/* The CPU's step, for one instruction set and precision. */
#ifndef IK_ATTENTION_COMMON_CPU_STEP_H
#define IK_ATTENTION_COMMON_CPU_STEP_H

#include "attention/common/cpu/real/common.h"
#include "attention/common/kernels.h"

ik_status IK_REAL_NAME(attention_step)(const ik_queue *queue, const attention_step_job *job);

#endif
