/* What the library needs from a GPU runtime.
 *
 * The linker picks who supplies it: cuda/runtime.c, cuda/absent.c in a build without CUDA, or
 * the fake devices of tests/checking/.
 */
#ifndef IK_RUNTIME_GPU_H
#define IK_RUNTIME_GPU_H

#include "runtime/status.h"

IK_BEGIN_C

typedef struct ik_gpu_properties {
    char name[128];
    int64_t memory_bytes;
    int multiprocessors;
    int compute_capability;
    int max_shared_bytes; /* per block, after opting in */
    int float64_slowdown; /* float32 rate over float64 rate */
} ik_gpu_properties;

typedef enum ik_direction { IK_TO_DEVICE, IK_TO_HOST, IK_WITHIN_DEVICE } ik_direction;

/* Answers of `owner` beside a GPU's index. */
enum { IK_OWNER_HOST = -1, IK_OWNER_ANY = -2 };

/* What `enter` found, for `leave` to put back. */
typedef struct ik_device_guard {
    void *previous;
    bool switched;
} ik_device_guard;

typedef struct ik_gpu_runtime {
    int (*count)(void);
    /* Why count() is zero. Sets *present if the machine has a GPU all the same. */
    const char *(*absence)(bool *present);
    const ik_gpu_properties *(*properties)(int index);
    /* Whose memory this is. Starts no driver and creates no context. */
    int (*owner)(const void *pointer);
    ik_status (*enter)(int index, ik_device_guard *guard);
    void (*leave)(const ik_device_guard *guard);

    /* These act on the device that was entered. */
    ik_status (*allocate)(size_t bytes, void **pointer);
    void (*release)(void *pointer);
    ik_status (*create_stream)(void **stream);
    void (*destroy_stream)(void *stream);
    /* In stream order. Host memory is free for reuse, or filled, when it returns. */
    ik_status (*copy)(void *stream, void *to, const void *from, size_t bytes, ik_direction way);
    ik_status (*store)(void *stream, int64_t *word, int64_t value);
} ik_gpu_runtime;

extern const ik_gpu_runtime ik_gpu;

/* Whether the machine has an NVIDIA card, judged without the driver's library. */
bool ik_machine_has_gpu(void);

IK_END_C
#endif
