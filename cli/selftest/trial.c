/* Tensors in and out of a device, for the checks. */
#include "selftest/selftest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void note_status(trial *run, ik_status status) {
    if (status == IK_OK || run->status != IK_OK)
        return;
    run->status = status;
    snprintf(run->problem, sizeof run->problem, "%s", ik_last_error());
}

static void *host_memory(trial *run, size_t bytes) {
    void *memory = run->status == IK_OK ? malloc(bytes) : NULL;
    if (!memory && run->status == IK_OK) {
        run->status = IK_ERR_MEMORY;
        snprintf(run->problem, sizeof run->problem, "out of memory");
    }
    return memory;
}

static size_t size_of(int32_t dtype) {
    return dtype == IK_BFLOAT16 ? 2 : dtype == IK_FLOAT32 ? 4 : 8;
}

static void store(void *data, int32_t dtype, int64_t index, double value) {
    float narrow = (float)value;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    if (dtype == IK_BFLOAT16)
        ((uint16_t *)data)[index] = (uint16_t)(bits >> 16);
    else if (dtype == IK_FLOAT32)
        ((float *)data)[index] = narrow;
    else if (dtype == IK_INT64)
        ((int64_t *)data)[index] = (int64_t)value;
    else
        ((double *)data)[index] = value;
}

static double load(const void *data, int32_t dtype, int64_t index) {
    if (dtype == IK_FLOAT64)
        return ((const double *)data)[index];
    if (dtype == IK_INT64)
        return (double)((const int64_t *)data)[index];
    uint32_t bits = dtype == IK_BFLOAT16 ? (uint32_t)((const uint16_t *)data)[index] << 16
                                         : ((const uint32_t *)data)[index];
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Not from the random family, which is under test too. */
static double scrambled(uint64_t number) {
    for (int round = 0; round < 3; round++)
        number = (number ^ number >> 31) * 0x9e3779b97f4a7c15 + 1;
    return (double)(number >> 11) / (double)(1ULL << 53);
}

const ik_tensor *sample_on(trial *run, ik_device device, ik_dtype dtype, const int64_t *shape,
                           double low, double high) {
    int slot = run->tensor_count++;
    ik_tensor *tensor = &run->tensors[slot];
    *tensor = (ik_tensor){.device = device, .dtype = dtype};
    while (shape[tensor->ndim])
        tensor->ndim++;
    int64_t count = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; count *= shape[axis--]) {
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = count;
    }
    size_t bytes = (size_t)count * size_of(dtype);
    void *values = host_memory(run, bytes);
    for (int64_t i = 0; values && i < count; i++)
        store(values, dtype, i,
              low + (high - low) * scrambled((uint64_t)(i * MOST_TENSORS + slot)));
    STEP(run, ik_buffer_new(device, bytes, &run->buffers[slot]));
    STEP(run, ik_buffer_write(run->buffers[slot], NULL, values, bytes));
    free(values);
    tensor->data = ik_buffer_data(run->buffers[slot]);
    return tensor;
}

const ik_exec *with_workspace(trial *run) {
    ik_buffer **workspace = &run->buffers[run->tensor_count++];
    STEP(run, ik_buffer_new(run->devices[0], run->exec.workspace_bytes, workspace));
    run->exec.size = sizeof run->exec;
    run->exec.workspace = ik_buffer_data(*workspace);
    return &run->exec;
}

static void append(trial *run, const void *values, int32_t dtype, int64_t count) {
    double *results = host_memory(run, (size_t)(run->result_count + count) * sizeof(double));
    if (!results)
        return;
    if (run->results)
        memcpy(results, run->results, (size_t)run->result_count * sizeof *results);
    free(run->results);
    run->results = results;
    for (int64_t i = 0; values && i < count; i++)
        results[run->result_count++] = load(values, dtype, i);
}

void record(trial *run, const ik_tensor *tensor) {
    int64_t count = tensor->shape[0] * tensor->strides[0];
    size_t bytes = (size_t)count * size_of(tensor->dtype);
    void *values = host_memory(run, bytes);
    STEP(run, ik_buffer_read(run->buffers[tensor - run->tensors], NULL, values, bytes));
    append(run, values, tensor->dtype, count);
    free(values);
}

void record_values(trial *run, const double *values, int64_t count) {
    append(run, values, IK_FLOAT64, count);
}

void trial_free(trial *run) {
    for (int i = 0; i < run->tensor_count; i++)
        ik_buffer_free(run->buffers[i]);
    free(run->results);
}
