/* Turning CUDA's errors into ours. */
#ifndef IK_RUNTIME_CUDA_CHECK_H
#define IK_RUNTIME_CUDA_CHECK_H

#include "runtime/status.h"

#include <cuda_runtime_api.h>

IK_BEGIN_C
/* `doing` finishes the sentence "CUDA failed while ...". */
ik_status ik_cuda_status(cudaError_t error, const char *doing);
IK_END_C

#endif
