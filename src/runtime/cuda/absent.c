/* The GPU runtime of a build without CUDA: no devices, so nothing else is ever called. */
#include "runtime/gpu.h"

static int count(void) {
    return 0;
}

static const char *absence(bool *present) {
    *present = ik_machine_has_gpu();
    return "this isokern was built without CUDA; install the CUDA toolkit and build it again";
}

static int owner(const void *pointer) {
    (void)pointer;
    return IK_OWNER_HOST;
}

const ik_gpu_runtime ik_gpu = {.count = count, .absence = absence, .owner = owner};

const char *ik_cuda_build(void) {
    return NULL;
}
