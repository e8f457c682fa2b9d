/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "hmm/scan/kernels.h"

const hmm_kernels *hmm_gpu_kernels(void) {
    return NULL;
}
