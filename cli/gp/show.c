#include "gp/summary.h"
#include "output.h"

static int show(ik_gp_model *model, bool json) {
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(model, &summary)));
    if (json)
        return print_json(summary_json(model));
    print_summary(model);
    for (int64_t i = 0; i < summary.warning_count; i++)
        WARN("%s", summary.warnings[i]);
    return EXIT_OK;
}

int command_gp_show(const invocation *call) {
    const char *path = NULL, *json = NULL;
    const argument arguments[] = {
        {"MODEL", NULL, "a file from gp fit", &path, 0},
        {"--json", NULL, "print JSON", &json, 0},
        {0},
    };
    TRY(parse_arguments(call, arguments));
    TRY(refuse_overwriting("-", path));
    ik_gp_options on_cpu = {sizeof on_cpu, &(ik_device){0}, .device_count = 1};
    ik_gp_model *model = NULL;
    TRY(check(ik_gp_load(&on_cpu, path, &model)));
    int status = show(model, json);
    ik_gp_free(model);
    return status;
}
