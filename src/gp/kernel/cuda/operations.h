#ifndef IK_GP_KERNEL_CUDA_OPERATIONS_H
#define IK_GP_KERNEL_CUDA_OPERATIONS_H

#include "gp/kernel/backend.h"

IK_BEGIN_C
ik_status ik_gp_fill_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used);
ik_status ik_gp_derivative_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used);
ik_status ik_gp_condition_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used);
IK_END_C

#endif
