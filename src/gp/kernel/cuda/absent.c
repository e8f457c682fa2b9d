#include "gp/kernel/backend.h"

const ik_gp_backend ik_gp_gpu = {0};
const ik_gp_backend ik_gp_gpu_expression = {0};
