#include "command.h"

#include <stdio.h>

/* The CPU is number -1. */
static ik_device numbered(int number) {
    return number < 0 ? (ik_device){0} : (ik_device){IK_DEVICE_CUDA, number};
}

static void print_device(ik_device device, const ik_device_info *info) {
    printf("%-8s%s, %.1f GiB, ", ik_device_name(device).text, info->name,
           (double)info->memory_bytes / (1 << 30));
    if (device.type == IK_DEVICE_CPU)
        printf("%d thread%s, %s\n", info->processors, info->processors == 1 ? "" : "s",
               ik_get_isa());
    else
        printf("%d multiprocessors, compute capability %d.%d\n", info->processors,
               info->compute_capability / 10, info->compute_capability % 10);
}

static int list_devices(json_t *list) {
    for (int number = -1; number < ik_gpu_count(); number++) {
        ik_device device = numbered(number);
        ik_device_info info = {.size = sizeof info};
        TRY(check(ik_device_describe(device, &info)));
        if (!list)
            print_device(device, &info);
        else if (json_array_append_new(
                     list, json_pack("{s:s, s:s, s:I, s:i, s:i}", "device",
                                     ik_device_name(device).text, "name", info.name, "memory_bytes",
                                     (json_int_t)info.memory_bytes, "processors", info.processors,
                                     "compute_capability", info.compute_capability)))
            return FAILED("out of memory");
    }
    return EXIT_OK;
}

int command_devices(const invocation *call) {
    const char *json = NULL;
    const argument arguments[] = {{"--json", NULL, "print JSON", &json, 0}, {0}};
    TRY(parse_arguments(call, arguments));
    const char *cuda = ik_cuda_build(), *blas = ik_blas_build();
    const char *warning = ik_gp_default_device(NULL);
    if (warning)
        WARN("%s", warning);
    if (!json) {
        TRY(list_devices(NULL));
        printf("\nisokern %s\nCUDA: %s\nBLAS: %s\n", ik_version(), cuda ? cuda : "not built",
               blas ? blas : "not found");
        return EXIT_OK;
    }
    json_t *result = json_pack("{s:[], s:s, s:s, s:s?, s:s?}", "devices", "version", ik_version(),
                               "isa", ik_get_isa(), "cuda", cuda, "blas", blas);
    int status = result ? list_devices(json_object_get(result, "devices")) : EXIT_OK;
    if (status == EXIT_OK)
        return print_json(result);
    json_decref(result);
    return status;
}
