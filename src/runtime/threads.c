#include "runtime/threads.h"

#include "runtime/resources.h"

#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024, LINUX_FORKED_WITHOUT_EXEC = 0x40, STAT_FIELDS_BEFORE_FLAGS = 7 };

static pthread_once_t settings_once = PTHREAD_ONCE_INIT;
static atomic_int default_threads, chosen_threads;
static atomic_bool default_is_given;
static atomic_bool forked;

static void note_fork(void) {
    forked = true;
}

/* Catches a fork from before we were loaded, when the parent may have used libgomp already. */
static bool kernel_reports_fork(void) {
    char line[256];
    ik_read_system_value("/proc/self/stat", "", line, sizeof line);
    const char *field = strrchr(line, ')');
    for (int i = 0; field && i < STAT_FIELDS_BEFORE_FLAGS; i++)
        field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & LINUX_FORKED_WITHOUT_EXEC);
}

static void find_default(void) {
    const char *text = getenv("ISOKERN_NUM_THREADS");
    long count = text ? strtol(text, NULL, 10) : 0;
    default_is_given = count > 0 || getenv("OMP_NUM_THREADS");
    if (count < 1)
        count = omp_get_max_threads();
    if (!default_is_given) {
        /* Threads beyond a quota would use it up early in each period, and then all wait. */
        ik_host_limits limits = ik_read_host_limits("");
        count = (long)fmin((double)count, fmax(ceil(ik_least_limit(&limits.processors)), 1));
    }
    default_threads = count < MAX_THREADS ? (int)count : MAX_THREADS;
}

static void read_settings(void) {
    find_default();
    forked = kernel_reports_fork();
    pthread_atfork(NULL, NULL, note_fork);
}

bool ik_is_forked_child(void) {
    pthread_once(&settings_once, read_settings);
    return forked;
}

ik_status ik_set_num_threads(int count) {
    if (count < 0 || count > MAX_THREADS)
        return IK_FAIL(IK_ERR_ARGUMENT, "%d threads: choose 1 to %d, or 0 for the default", count,
                       MAX_THREADS);
    if (count == 0)
        find_default();
    chosen_threads = count;
    return IK_OK;
}

int ik_get_num_threads(void) {
    /* libgomp would wait for ever on the parent's threads, which a fork does not copy. */
    if (ik_is_forked_child())
        return 1;
    int chosen = chosen_threads;
    return chosen ? chosen : default_threads;
}

bool ik_thread_count_is_given(void) {
    pthread_once(&settings_once, read_settings);
    return chosen_threads || default_is_given;
}

/* OpenMP ends the process if it cannot start a thread, so a team that lacks room for its stacks is
 * made smaller. Each calling thread has a team of its own, which stays until the next. */
static int threads_that_fit(int wanted) {
    static _Thread_local int started = 1;
    if (wanted > started) {
        size_t stack_bytes = 0;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_getstacksize(&attributes, &stack_bytes);
        pthread_attr_destroy(&attributes);
        while (wanted > started && !ik_has_address_space((size_t)(wanted - started) * stack_bytes))
            wanted -= (wanted - started + 1) / 2;
    }
    return started = wanted;
}

static bool cancelled(const volatile int *cancel) {
    return cancel && __atomic_load_n(cancel, __ATOMIC_RELAXED);
}

ik_status ik_check_cancel(const volatile int *cancel) {
    return cancelled(cancel) ? IK_FAIL(IK_ERR_INTERRUPTED, "interrupted") : IK_OK;
}

ik_status ik_parallel_for(int threads, const volatile int *cancel, int64_t count, ik_task_fn run,
                          void *context) {
    threads = threads < 2 || count < 2 ? 1 : threads_that_fit(threads);
    if (threads == 1) {
        for (int64_t task = 0; task < count && !cancelled(cancel); task++)
            run(context, task, 0);
        return ik_check_cancel(cancel);
    }
    /* The team keeps its size when tasks are few: libgomp ends the threads a team leaves out. */
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t task = 0; task < count; task++)
        if (!cancelled(cancel))
            run(context, task, omp_get_thread_num());
    return ik_check_cancel(cancel);
}
