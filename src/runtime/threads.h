/* CPU threads. */
#ifndef IK_RUNTIME_THREADS_H
#define IK_RUNTIME_THREADS_H

#include "runtime/status.h"

typedef void (*ik_task_fn)(void *context, int64_t task, int thread);

/* Runs tasks 0 to count - 1 in any order, on at most `threads` threads, so `thread` < `threads`.
 * Once *cancel (which may be NULL) is set, the rest are skipped and IK_ERR_INTERRUPTED returned. */
ik_status ik_parallel_for(int threads, const volatile int *cancel, int64_t count, ik_task_fn run,
                          void *context);

ik_status ik_check_cancel(const volatile int *cancel);

/* Whether the user has set the count of threads, which ranks then do not divide. */
bool ik_thread_count_is_given(void);

/* Whether this process is a fork that has not called exec. */
bool ik_is_forked_child(void);

#endif
