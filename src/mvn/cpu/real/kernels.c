#include "mvn/cpu/real/common.h"
#include "mvn/host.h"

const mvn_kernels IK_REAL_NAME(mvn_kernels) = {
    .plan_solve = IK_REAL_NAME(mvn_plan_solve),
    .pack = IK_REAL_NAME(mvn_pack),
    .solve = IK_REAL_NAME(mvn_solve),
    .sum = IK_REAL_NAME(mvn_sum),
    .fold = mvn_host_fold,
    .cholesky = IK_REAL_NAME(mvn_cholesky),
    .map = mvn_host_map,
    .log_softmax = mvn_host_log_softmax,
    .log_softmax_backward = mvn_host_log_softmax_backward,
    .responsibilities = IK_REAL_NAME(mvn_responsibilities),
    .largest_cholesky = MVN_PANEL,
    .largest_fused_gradient = {MVN_CPU_LARGEST_FUSED_GRADIENT, MVN_CPU_LARGEST_FUSED_GRADIENT},
};
