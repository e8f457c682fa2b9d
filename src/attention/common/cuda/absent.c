/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "attention/common/kernels.h"

const attention_common_kernels *attention_common_gpu_kernels(void) {
    return NULL;
}
