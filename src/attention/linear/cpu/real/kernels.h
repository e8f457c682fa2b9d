/* Linear attention's CPU kernels of one instruction set and precision. */
#ifndef IK_ATTENTION_LINEAR_CPU_KERNELS_H
#define IK_ATTENTION_LINEAR_CPU_KERNELS_H

#include "attention/common/cpu/real/common.h"
#include "attention/linear/scan.h"

ik_status IK_REAL_NAME(attention_scan)(const ik_queue *queue, const attention_pass *job);
/* For a state of at most NARROW_STATE numbers, with no table and no normalizer. */
enum { NARROW_STATE = 9 };
ik_status IK_REAL_NAME(attention_narrow_scan)(const ik_queue *queue, const attention_pass *job);
ik_status IK_REAL_NAME(attention_gates)(const ik_queue *queue, const attention_gate_job *job);
size_t IK_REAL_NAME(attention_scan_scratch)(const attention_problem *problem);
size_t IK_REAL_NAME(attention_gates_scratch)(const attention_problem *problem);

#endif
