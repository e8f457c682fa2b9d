/* The CPU's copies of each operation, one per instruction set. */
#ifndef IK_GP_KERNEL_CPU_OPERATIONS_H
#define IK_GP_KERNEL_CPU_OPERATIONS_H

#include "gp/kernel/backend.h"
#include "gp/kernel/regression.h"

typedef ik_status ik_gp_cpu_operation(const ik_queue *queue, const ik_gp_job *job, size_t *used);

IK_DECLARE_PER_ISA(ik_gp_cpu_operation, ik_gp_product_f32);
IK_DECLARE_PER_ISA(ik_gp_cpu_operation, ik_gp_product_f64);
IK_DECLARE_PER_ISA(ik_gp_cpu_operation, ik_gp_fill);
IK_DECLARE_PER_ISA(ik_gp_cpu_operation, ik_gp_derivative);
IK_DECLARE_PER_ISA(ik_gp_cpu_operation, ik_gp_condition);
IK_DECLARE_PER_ISA(ik_gp_cpu_operation, ik_gp_expression_product);
IK_DECLARE_PER_ISA(ik_gp_cpu_operation, ik_gp_expression_derivative);

typedef ik_status ik_gp_cpu_regression(const ik_queue *queue, const ik_gp_regression *job,
                                       size_t *used);
IK_DECLARE_PER_ISA(ik_gp_cpu_regression, ik_gp_regress);

#endif
