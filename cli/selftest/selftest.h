/* The checks of isokern selftest. Each runs a family on fixed inputs and records its results, which
 * the command compares with those of the portable CPU code. */
#ifndef CLI_SELFTEST_SELFTEST_H
#define CLI_SELFTEST_SELFTEST_H

#include "command.h"

enum { MOST_TENSORS = 24 };

/* After a failure, the functions below do nothing, so that a check reads as a plain list. */
typedef struct trial {
    const ik_device *devices; /* batch operators use the first */
    int64_t device_count;
    ik_status status;
    char problem[512];

    ik_buffer *buffers[MOST_TENSORS];
    ik_tensor tensors[MOST_TENSORS];
    int tensor_count;
    ik_exec exec;

    double *results;
    int64_t result_count;
} trial;

#define STEP(run, call) ((run)->status == IK_OK ? note_status(run, call) : (void)0)
void note_status(trial *run, ik_status status);

/* A dense tensor on the device, of fixed values spread evenly from `low` to `high`. The shape ends
 * with 0. It is float32, float64, bfloat16 or int64. */
const ik_tensor *sample_on(trial *run, ik_device device, ik_dtype dtype, const int64_t *shape,
                           double low, double high);
#define SAMPLE(run, dtype, low, high, ...) \
    sample_on(run, (run)->devices[0], dtype, (const int64_t[]){__VA_ARGS__, 0}, low, high)
#define RESULT(run, dtype, ...) SAMPLE(run, dtype, 0, 0, __VA_ARGS__)

/* Where to run, with the workspace that a query has just written to run->exec.workspace_bytes. */
const ik_exec *with_workspace(trial *run);

void record(trial *run, const ik_tensor *tensor);
void record_values(trial *run, const double *values, int64_t count);
void trial_free(trial *run);

typedef struct selftest_check {
    const char *name;
    void (*run)(trial *run);
    double tolerance;
    bool shares_rows; /* between all the devices */
} selftest_check;

/* It ends with an empty entry. */
extern const selftest_check selftest_checks[];

#endif
