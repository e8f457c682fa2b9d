#include "core/device.h"

#include "core/gpu.h"
#include "primitives/integer.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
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

/* The text after the first line that starts with `key`, less separators; "" if there is none. */
static void read_system_value(const char *path, const char *key, char *value, size_t size) {
    char line[256];
    value[0] = '\0';
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0) {
            const char *text = line + strlen(key);
            text += strspn(text, " \t:");
            snprintf(value, size, "%.*s", (int)strcspn(text, "\n"), text);
            break;
        }
    fclose(file);
}

static int64_t read_system_bytes(const char *path, const char *key, int64_t unit) {
    char value[32];
    read_system_value(path, key, value, sizeof value);
    return isdigit((unsigned char)value[0]) ? strtoll(value, NULL, 10) * unit : INT64_MAX;
}

int64_t ik_device_memory(ik_device device) {
    if (ik_is_gpu(device))
        return ik_gpu.properties(device.index)->memory_bytes;
    int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    bytes = ik_min(bytes, read_system_bytes("/sys/fs/cgroup/memory.max", "", 1));
    bytes = ik_min(bytes, read_system_bytes("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", 1));
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < (rlim_t)bytes)
        bytes = (int64_t)limit.rlim_cur;
    return bytes;
}

int64_t ik_host_memory_available(void) {
    return ik_min(ik_device_memory(IK_HOST),
                  read_system_bytes("/proc/meminfo", "MemAvailable", 1024));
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
        read_system_value("/proc/cpuinfo", "model name", found.name, sizeof found.name);
        if (!found.name[0])
            snprintf(found.name, sizeof found.name, "CPU");
        found.processors = ik_get_num_threads();
    }
    return ik_write_sized("info", info, &found, sizeof found);
}
