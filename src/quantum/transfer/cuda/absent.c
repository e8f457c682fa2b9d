/* A build without CUDA has no GPU to run on, so nothing asks for these. */
#include "quantum/transfer/kernels.h"

const transfer_kernels *transfer_gpu_kernels(int dtype) {
    (void)dtype;
    return NULL;
}
