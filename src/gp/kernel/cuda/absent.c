#include "gp/kernel/regression.h"

const ik_gp_backend ik_gp_gpu = {0};
const ik_gp_backend ik_gp_gpu_expression = {0};
const ik_gp_routine ik_gp_regress_gpu = NULL;
