/* A build without CUDA has no GPU queue, so nothing reads this table. */
#include "random/kernels.h"

const ik_random_kernels ik_random_gpu_kernels = {0};
