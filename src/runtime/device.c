#include "runtime/device.h"

#include "runtime/gpu.h"
#include "runtime/resources.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int ik_gpu_count(void) {
    return ik_gpu.count();
}

bool ik_machine_has_gpu(void) {
    return access("/dev/nvidiactl", F_OK) == 0;
}

const char *ik_gpu_problem(void) {
    if (ik_gpu.count() > 0)
        return NULL;
    bool present = false;
    const char *reason = ik_gpu.absence(&present);
    return present ? reason : NULL;
}

ik_device_label ik_device_name(ik_device device) {
    ik_device_label label = {"cpu"};
    if (ik_is_gpu(device))
        snprintf(label.text, sizeof label.text, "cuda:%d", device.index);
    return label;
}

ik_status ik_device_check(ik_device device) {
    if (ik_same_device(device, IK_HOST))
        return IK_OK;
    if (!ik_is_gpu(device))
        return IK_FAIL(IK_ERR_DEVICE, "type %d with index %d is not a device", device.type,
                       device.index);
    int count = ik_gpu.count();
    bool present = false;
    if (count == 0)
        return IK_FAIL(IK_ERR_DEVICE, "cuda:%d is not available: %s", device.index,
                       ik_gpu.absence(&present));
    if (device.index < 0 || device.index >= count)
        return IK_FAIL(IK_ERR_DEVICE, "cuda:%d is not available: the last GPU is cuda:%d",
                       device.index, count - 1);
    return IK_OK;
}

ik_status ik_device_parse(const char *name, ik_device *device) {
    if (!name || !device)
        return IK_FAIL(IK_ERR_ARGUMENT, "the device's name or its result is NULL");
    ik_device parsed = {IK_DEVICE_CUDA, 0};
    bool known = strcmp(name, "cuda") == 0;
    if (strcmp(name, "cpu") == 0) {
        parsed = IK_HOST;
        known = true;
    } else if (strncmp(name, "cuda:", 5) == 0 && isdigit((unsigned char)name[5])) {
        char *end = NULL;
        long index = strtol(name + 5, &end, 10);
        parsed.index = (int32_t)index;
        known = *end == '\0' && index <= INT32_MAX;
    }
    if (!known)
        return IK_FAIL(IK_ERR_DEVICE, "unknown device '%s': use cpu or cuda:N", name);
    IK_TRY(ik_device_check(parsed));
    *device = parsed;
    return IK_OK;
}

int64_t ik_device_memory(ik_device device) {
    if (ik_is_gpu(device))
        return ik_gpu.properties(device.index)->memory_bytes;
    ik_host_limits limits = ik_read_host_limits("");
    return (int64_t)ik_least_limit(&limits.bytes);
}

int64_t ik_host_memory_available(void) {
    ik_host_limits limits = ik_read_host_limits("");
    return (int64_t)fmin(ik_least_limit(&limits.bytes), limits.unused_bytes);
}

ik_status ik_device_describe(ik_device device, ik_device_info *info) {
    IK_TRY(ik_device_check(device));
    ik_device_info found = {.memory_bytes = ik_device_memory(device)};
    if (ik_is_gpu(device)) {
        const ik_gpu_properties *gpu = ik_gpu.properties(device.index);
        snprintf(found.name, sizeof found.name, "%s", gpu->name);
        found.processors = gpu->multiprocessors;
        found.compute_capability = gpu->compute_capability;
    } else {
        ik_read_system_value("/proc/cpuinfo", "model name", found.name, sizeof found.name);
        if (!found.name[0])
            snprintf(found.name, sizeof found.name, "CPU");
        found.processors = ik_get_num_threads();
    }
    return ik_write_sized("info", info, &found, sizeof found);
}
