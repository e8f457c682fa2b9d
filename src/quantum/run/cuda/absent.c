/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "quantum/run/kernels.h"

const quantum_kernels *quantum_gpu_kernels(void) {
    return NULL;
}
