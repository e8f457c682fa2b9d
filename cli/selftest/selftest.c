#include "selftest/selftest.h"

#include <math.h>
#include <stdio.h>

enum { NAME_WIDTH = 22, DEVICE_WIDTH = 14 };

typedef struct selftest {
    ik_device *devices;
    int64_t count;
    json_t *rows; /* NULL for a table */
    int failures;
} selftest;

static double relative_error(const trial *found, const trial *expected) {
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < expected->result_count; i++) {
        double error = found->results[i] - expected->results[i];
        errors += error * error;
        squares += expected->results[i] * expected->results[i];
    }
    return sqrt(errors / squares);
}

static int compare(selftest *test, const selftest_check *what, const trial *expected,
                   const ik_device *devices, int64_t count) {
    trial found = {.devices = devices, .device_count = count};
    what->run(&found);
    const trial *broken = expected->status ? expected : found.status ? &found : NULL;
    double error = broken ? NAN : relative_error(&found, expected);
    bool passed = error <= what->tolerance;
    ik_device_label label =
        count > 1 ? (ik_device_label){"all together"} : ik_device_name(*devices);
    const char *problem = broken ? broken->problem : NULL;
    test->failures += !passed;
    int failed = 0;
    if (test->rows) {
        failed = json_array_append_new(
            test->rows, json_pack("{s:s, s:s, s:o?, s:f, s:b, s:s*}", "check", what->name, "device",
                                  label.text, "error", json_real(error), "tolerance",
                                  what->tolerance, "passed", passed, "problem", problem));
    } else if (!stop_signal) {
        printf("%-*s%-*s%-10.1e%-11.0e%s%s%s\n", NAME_WIDTH, what->name, DEVICE_WIDTH, label.text,
               error, what->tolerance, passed ? "ok" : "FAILED", problem ? ": " : "",
               problem ? problem : "");
        fflush(stdout);
    }
    trial_free(&found);
    return failed ? FAILED("out of memory") : stop_signal ? EXIT_FAILED : EXIT_OK;
}

static int run_check(selftest *test, const selftest_check *what) {
    trial expected = {.devices = &(ik_device){IK_DEVICE_CPU, 0}, .device_count = 1};
    TRY(check(ik_set_max_isa("portable")));
    what->run(&expected);
    int status = check(ik_set_max_isa(NULL));
    for (int64_t i = 0; status == EXIT_OK && i < test->count; i++)
        status = compare(test, what, &expected, &test->devices[i], 1);
    if (status == EXIT_OK && what->shares_rows && test->count > 1)
        status = compare(test, what, &expected, test->devices, test->count);
    trial_free(&expected);
    return status;
}

static int list_every_device(selftest *test) {
    if (ik_gpu_problem())
        WARN("the GPU is left out, because it cannot be used: %s", ik_gpu_problem());
    test->count = 1 + ik_gpu_count();
    TRY(NEW(test->devices, test->count));
    for (int i = 0; i < test->count; i++)
        test->devices[i] = (ik_device){i ? IK_DEVICE_CUDA : IK_DEVICE_CPU, i ? i - 1 : 0};
    return EXIT_OK;
}

static int run(selftest *test, const char *devices, bool json) {
    TRY(devices ? parse_devices(devices, 0, &test->devices, &test->count)
                : list_every_device(test));
    test->rows = json ? json_array() : NULL;
    if (!test->rows)
        printf("%-*s%-*s%-10s%-11sresult\n", NAME_WIDTH, "check", DEVICE_WIDTH, "device", "error",
               "tolerance");
    for (const selftest_check *what = selftest_checks; what->name; what++)
        TRY(run_check(test, what));
    if (test->rows)
        TRY(print_json(json_pack("{s:b, s:s, s:O}", "passed", !test->failures, "isa", ik_get_isa(),
                                 "checks", test->rows)));
    else if (!test->failures)
        printf("\nAll agree with the portable code. The CPU ran as %s.\n", ik_get_isa());
    return test->failures ? FAILED("%d of the checks failed", test->failures) : EXIT_OK;
}

int command_selftest(const invocation *call) {
    const char *devices = NULL, *json = NULL;
    const argument arguments[] = {
        {"--devices", "D,D", "cpu, cuda:N or all (default: the CPU and every GPU)", &devices, 0},
        {"--json", NULL, "print JSON instead of the table", &json, 0},
        {0},
    };
    TRY(parse_arguments(call, arguments));
    selftest test = {0};
    int status = run(&test, devices, json);
    json_decref(test.rows);
    return status;
}
