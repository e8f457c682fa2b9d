/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "quantum/shots/kernels.h"

const shots_kernels *shots_gpu_kernels(void) {
    return NULL;
}
