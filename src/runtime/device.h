/* Naming devices and asking what they have. */
#ifndef IK_RUNTIME_DEVICE_H
#define IK_RUNTIME_DEVICE_H

#include "runtime/status.h"

IK_BEGIN_C

static const ik_device IK_HOST = {IK_DEVICE_CPU, 0};

static inline bool ik_is_gpu(ik_device device) {
    return device.type == IK_DEVICE_CUDA;
}

static inline bool ik_same_device(ik_device a, ik_device b) {
    return a.type == b.type && a.index == b.index;
}

/* IK_ERR_DEVICE, with the reason, unless the device exists. */
ik_status ik_device_check(ik_device device);

/* All the memory of an existing device: for the CPU, the lesser of the machine's and the limits
 * on this process. Choices between algorithms use this, never what is free, so reruns repeat. */
int64_t ik_device_memory(ik_device device);

/* Host memory that could be taken now without the process being killed. */
int64_t ik_host_memory_available(void);

IK_END_C
#endif
