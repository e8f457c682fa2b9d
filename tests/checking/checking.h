/* The checking back end: fake GPUs in host memory that stand in for CUDA in the C tests.
 *
 * Any pointer, stream or launch that belongs to another device than the current one is a
 * violation: it is counted, and the call fails. A family supplies its GPU kernel table in
 * tests/checking/<family>.c, as checks followed by the CPU kernel.
 */
#ifndef IK_TESTS_CHECKING_H
#define IK_TESTS_CHECKING_H

#include "runtime/queue.h"

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <string.h>

enum { CHECKING_GPUS = 4 };

static inline ik_device checking_gpu(int index) {
    return (ik_device){IK_DEVICE_CUDA, index};
}

/* ---- For tests ---- */

/* What every fake GPU says of itself. A test that changes it puts it back. */
extern ik_gpu_properties checking_card;

/* Memory on a fake GPU, which the test may read and write directly. It starts as NaNs. */
void *checking_allocate(int index, size_t bytes);
void checking_release(void *memory);
void *checking_upload(int index, const void *from, size_t bytes);

void *checking_create_stream(int index);
void checking_destroy_stream(void *stream);

/* The calling thread's current device, 0 at first. */
int checking_current(void);
void checking_set_current(int index);

/* Counts since checking_reset. */
int checking_violations(void);
int checking_launches(int index);
int checking_allocations(void);
int checking_waits(void);
bool checking_was_entered(int index);
void checking_reset(void);

/* Makes the nth allocation from now fail, host or device; 0 turns that off. */
void checking_fail_allocation(int nth);

/* Host blocks, device blocks and streams that have not been freed. */
int checking_live_resources(void);

#define assert_ok(call)                                 \
    do {                                                \
        if ((call) != IK_OK)                            \
            fail_msg("%s: %s", #call, ik_last_error()); \
    } while (0)

#define assert_fails(call, status, words)                        \
    do {                                                         \
        assert_int_equal(call, status);                          \
        if (!strstr(ik_last_error(), words))                     \
            fail_msg("'%s' lacks '%s'", ik_last_error(), words); \
    } while (0)

/* ---- For fake kernels ---- */

/* Checks that the queue's device is current and owns the stream, the status word and every
 * pointer that is not NULL, then gives a CPU queue to do the work on. */
ik_status checking_launch(const ik_queue *queue, const void *const *pointers, size_t count,
                          ik_queue *host);

#define CHECKING_LAUNCH(queue, host, ...)                      \
    checking_launch(queue, (const void *const[]){__VA_ARGS__}, \
                    sizeof((const void *const[]){__VA_ARGS__}) / sizeof(void *), host)

#endif
