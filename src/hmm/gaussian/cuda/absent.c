/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "hmm/gaussian/kernels.h"

const hmm_emission_kernels *hmm_gpu_emission_kernels(void) {
    return NULL;
}
