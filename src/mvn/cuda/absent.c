/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "mvn/kernels.h"

const mvn_kernels *mvn_gpu_kernels(void) {
    return NULL;
}
