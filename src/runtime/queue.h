/* Getting work onto a device. Nothing outside this file switches devices. */
#ifndef IK_RUNTIME_QUEUE_H
#define IK_RUNTIME_QUEUE_H

#include "runtime/arena.h"
#include "runtime/device.h"
#include "runtime/gpu.h"
#include "runtime/isa.h"

IK_BEGIN_C

/* All that a kernel launch may know about where it runs. */
typedef struct ik_queue {
    ik_device device;
    void *stream;
    const ik_gpu_properties *gpu; /* NULL on the CPU */
    ik_isa isa;
    int threads;
    const volatile int *cancel; /* may be NULL */
    char *workspace;            /* aligned to IK_WORKSPACE_ALIGNMENT */
    int64_t *bad_index;         /* may be NULL */
} ik_queue;

/* A queue for `device` with the process's settings. Fails if the device is absent. */
ik_status ik_queue_open(ik_device device, void *stream, ik_queue *queue);

/* Makes the queue's device current. Pair a success with ik_queue_leave, which returns `status`. */
ik_status ik_queue_enter(const ik_queue *queue, ik_device_guard *guard);
ik_status ik_queue_leave(const ik_queue *queue, const ik_device_guard *guard, ik_status status);

/* Copies in stream order; host memory is free for reuse, or filled, on return. */
ik_status ik_queue_copy(const ik_queue *queue, void *to, const void *from, size_t bytes,
                        ik_direction way);

/* A tensor argument with its name for messages. A NULL tensor is skipped. */
typedef struct ik_operand {
    const char *name;
    const ik_tensor *tensor;
} ik_operand;

/* Checks that the operands share one existing device, and that their memory is really there. */
ik_status ik_operands_device(const ik_operand *operands, int count, ik_device *device);

typedef ik_status (*ik_launch_fn)(const ik_queue *queue, void *plan);

/* Runs a batch operator whose operands passed ik_tensor_check: checks their devices and the
 * workspace, switches to the device, clears the status word, calls `launch` and switches back.
 * `workspace_bytes` is the operator's ik_workspace_bytes. */
ik_status ik_launch(const ik_exec *exec, const ik_operand *operands, int count,
                    size_t workspace_bytes, ik_launch_fn launch, void *plan);

/* What the caller of a public function wants: the work done, or its workspace measured. */
typedef struct ik_request {
    const ik_exec *exec;
    bool measures;
    size_t *bytes;
} ik_request;

#define IK_RUN(where) ((ik_request){.exec = (where)})
#define IK_MEASURE(result) ((ik_request){.measures = true, .bytes = (result)})

/* Answers a workspace query, or else calls ik_launch. */
ik_status ik_serve(ik_request request, const ik_operand *operands, int count,
                   size_t workspace_bytes, ik_launch_fn launch, void *plan);

/* Lowers a CPU queue's status word. Safe from several threads. */
void ik_report_bad_index(const ik_queue *queue, int64_t index);

IK_END_C
#endif
