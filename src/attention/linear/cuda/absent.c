/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "attention/linear/kernels.h"

const attention_kernels *attention_gpu_kernels(void) {
    return NULL;
}
