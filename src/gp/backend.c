#include "gp/cpu/operations.h"

ik_gp_backend ik_gp_backend_for(const ik_queue *queue, ik_dtype dtype) {
    static const ik_gp_operation product_f32[] = IK_PER_ISA(ik_gp_product_f32);
    static const ik_gp_operation product_f64[] = IK_PER_ISA(ik_gp_product_f64);
    static const ik_gp_operation fill[] = IK_PER_ISA(ik_gp_fill);
    static const ik_gp_operation derivative[] = IK_PER_ISA(ik_gp_derivative);
    static const ik_gp_operation condition[] = IK_PER_ISA(ik_gp_condition);
    if (queue->gpu)
        return ik_gp_gpu;
    ik_isa isa = queue->isa;
    return (ik_gp_backend){dtype == IK_FLOAT32 ? product_f32[isa] : product_f64[isa], fill[isa],
                           derivative[isa], condition[isa]};
}
