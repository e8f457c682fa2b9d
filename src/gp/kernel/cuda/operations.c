#include "gp/kernel/cuda/operations.h"

const ik_gp_backend ik_gp_gpu = {ik_gp_product_cuda, ik_gp_fill_cuda, ik_gp_derivative_cuda,
                                 ik_gp_condition_cuda};

const ik_gp_backend ik_gp_gpu_expression = {ik_gp_expression_product_cuda,
                                            ik_gp_expression_fill_cuda,
                                            ik_gp_expression_derivative_cuda, ik_gp_condition_cuda};
