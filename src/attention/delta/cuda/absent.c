/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "attention/delta/kernels.h"

const delta_kernels *delta_gpu_kernels(void) {
    return NULL;
}
