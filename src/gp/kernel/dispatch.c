#include "gp/kernel/cpu/operations.h"

ik_gp_backend ik_gp_backend_for(const ik_queue *queue, const ik_gp_job *job) {
    static const ik_gp_operation product_f32[] = IK_PER_ISA(ik_gp_product_f32);
    static const ik_gp_operation product_f64[] = IK_PER_ISA(ik_gp_product_f64);
    static const ik_gp_operation fill[] = IK_PER_ISA(ik_gp_fill);
    static const ik_gp_operation derivative[] = IK_PER_ISA(ik_gp_derivative);
    static const ik_gp_operation condition[] = IK_PER_ISA(ik_gp_condition);
    static const ik_gp_operation expression_product[] = IK_PER_ISA(ik_gp_expression_product);
    static const ik_gp_operation expression_derivative[] = IK_PER_ISA(ik_gp_expression_derivative);
    if (queue->gpu)
        return job->expression ? ik_gp_gpu_expression : ik_gp_gpu;
    ik_isa isa = queue->isa;
    if (job->expression)
        return (ik_gp_backend){expression_product[isa], fill[isa], expression_derivative[isa],
                               condition[isa]};
    return (ik_gp_backend){job->dtype == IK_FLOAT32 ? product_f32[isa] : product_f64[isa],
                           fill[isa], derivative[isa], condition[isa]};
}

ik_status ik_gp_regress(const ik_queue *queue, const void *job, size_t *used) {
    static ik_gp_cpu_regression *const regress[] = IK_PER_ISA(ik_gp_regress);
    return queue->gpu ? ik_gp_regress_gpu(queue, job, used) : regress[queue->isa](queue, job, used);
}
