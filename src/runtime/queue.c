#include "runtime/queue.h"

#include "runtime/tensor.h"

#include <string.h>

ik_status ik_queue_open(ik_device device, void *stream, ik_queue *queue) {
    IK_TRY(ik_device_check(device));
    *queue = (ik_queue){
        .device = device,
        .stream = stream,
        .gpu = ik_is_gpu(device) ? ik_gpu.properties(device.index) : NULL,
        .isa = ik_active_isa(),
        .threads = ik_get_num_threads(),
    };
    return IK_OK;
}

ik_status ik_queue_enter(const ik_queue *queue, ik_device_guard *guard) {
    return queue->gpu ? ik_gpu.enter(queue->device.index, guard) : IK_OK;
}

ik_status ik_queue_leave(const ik_queue *queue, const ik_device_guard *guard, ik_status status) {
    if (queue->gpu)
        ik_gpu.leave(guard);
    return status;
}

ik_status ik_queue_copy(const ik_queue *queue, void *to, const void *from, size_t bytes,
                        ik_direction way) {
    if (bytes == 0)
        return IK_OK;
    if (!queue->gpu) {
        memcpy(to, from, bytes);
        return IK_OK;
    }
    ik_device_guard guard;
    IK_TRY(ik_queue_enter(queue, &guard));
    return ik_queue_leave(queue, &guard, ik_gpu.copy(queue->stream, to, from, bytes, way));
}

static ik_status check_pointer(const char *name, const void *pointer, ik_device claimed) {
    if (!pointer)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s has no data", name);
    int owner = ik_gpu.owner(pointer);
    ik_device actual = owner == IK_OWNER_HOST ? IK_HOST : (ik_device){IK_DEVICE_CUDA, owner};
    if (owner == IK_OWNER_ANY || ik_same_device(actual, claimed))
        return IK_OK;
    return IK_FAIL(IK_ERR_DEVICE, "%s should be on %s, but its memory is on %s", name,
                   ik_device_name(claimed).text, ik_device_name(actual).text);
}

ik_status ik_operands_device(const ik_operand *operands, int count, ik_device *device) {
    const ik_operand *first = NULL;
    *device = IK_HOST;
    for (const ik_operand *operand = operands; operand < operands + count; operand++) {
        const ik_tensor *tensor = operand->tensor;
        if (!tensor)
            continue;
        if (!first) {
            first = operand;
            *device = tensor->device;
            IK_TRY(ik_device_check(*device));
        }
        if (!ik_same_device(tensor->device, *device))
            return IK_FAIL(IK_ERR_DEVICE, "%s is on %s but %s is on %s: move them to one device",
                           operand->name, ik_device_name(tensor->device).text, first->name,
                           ik_device_name(*device).text);
        if (ik_tensor_count(tensor) == 0)
            continue;
        IK_TRY(check_pointer(operand->name, tensor->data, *device));
        if ((uintptr_t)tensor->data % ik_dtype_size(tensor->dtype))
            return IK_FAIL(IK_ERR_ARGUMENT, "%s is not aligned for %s", operand->name,
                           ik_dtype_name(tensor->dtype));
    }
    return IK_OK;
}

static ik_status attach_workspace(const ik_exec *exec, size_t needed, ik_queue *queue) {
    if (needed == 0)
        return IK_OK;
    if (exec->workspace_bytes < needed)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the workspace has %zu bytes and this call needs %zu: ask the operator's "
                       "workspace query",
                       exec->workspace_bytes, needed);
    IK_TRY(check_pointer("the workspace", exec->workspace, queue->device));
    size_t padding = -(uintptr_t)exec->workspace % IK_WORKSPACE_ALIGNMENT;
    queue->workspace = (char *)exec->workspace + padding;
    return IK_OK;
}

static ik_status clear_and_launch(const ik_queue *queue, ik_launch_fn launch, void *plan) {
    if (queue->bad_index && queue->gpu)
        IK_TRY(ik_gpu.store(queue->stream, queue->bad_index, IK_NO_BAD_INDEX));
    else if (queue->bad_index)
        *queue->bad_index = IK_NO_BAD_INDEX;
    return launch(queue, plan);
}

ik_status ik_launch(const ik_exec *exec, const ik_operand *operands, int count,
                    size_t workspace_bytes, ik_launch_fn launch, void *plan) {
    ik_exec where = {0};
    ik_device device;
    ik_queue queue;
    IK_TRY(ik_read_sized("exec", exec, &where, sizeof where));
    IK_TRY(ik_operands_device(operands, count, &device));
    IK_TRY(ik_queue_open(device, where.stream, &queue));
    IK_TRY(attach_workspace(&where, workspace_bytes, &queue));
    if (where.bad_index)
        IK_TRY(check_pointer("the status word", where.bad_index, device));
    queue.bad_index = where.bad_index;

    ik_device_guard guard;
    IK_TRY(ik_queue_enter(&queue, &guard));
    return ik_queue_leave(&queue, &guard, clear_and_launch(&queue, launch, plan));
}

ik_status ik_serve(ik_request request, const ik_operand *operands, int count,
                   size_t workspace_bytes, ik_launch_fn launch, void *plan) {
    if (!request.measures)
        return ik_launch(request.exec, operands, count, workspace_bytes, launch, plan);
    if (!request.bytes)
        return IK_FAIL(IK_ERR_ARGUMENT, "bytes is NULL");
    *request.bytes = workspace_bytes;
    return IK_OK;
}

void ik_report_bad_index(const ik_queue *queue, int64_t index) {
    if (!queue->bad_index)
        return;
    int64_t seen = __atomic_load_n(queue->bad_index, __ATOMIC_RELAXED);
    while (index < seen && !__atomic_compare_exchange_n(queue->bad_index, &seen, index, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}
