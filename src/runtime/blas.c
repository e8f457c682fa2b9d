#include "runtime/blas.h"

#include "runtime/loader.h"
#include "runtime/resources.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    MOST_CALLERS = 48,        /* its builds have a table of 50 buffers or more */
    BUFFER_BYTES = 132 << 20, /* in the builds with the largest */
    LIBRARY_BYTES = 64 << 20
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t caller_left = PTHREAD_COND_INITIALIZER;
static int callers, forks_waiting;
static ik_blas functions;
static const char *_Atomic configuration;

/* A child would inherit the buffers and the locks of callers that it does not have. */
static void before_fork(void) {
    pthread_mutex_lock(&lock);
    for (forks_waiting++; callers > 0;)
        pthread_cond_wait(&caller_left, &lock);
    forks_waiting--;
}

static void after_fork(void) {
    pthread_cond_broadcast(&caller_left);
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void) {
    forks_waiting = 0;
    pthread_cond_init(&caller_left, NULL);
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static bool adopt(void *library) {
    void (*set_threads)(int) = NULL;
    const char *(*describe)(void) = NULL;
    const ik_symbol symbols[] = {
        {"dgemm_", &functions.dgemm},       {"dgemv_", &functions.dgemv},
        {"dsyrk_", &functions.dsyrk},       {"dtrsm_", &functions.dtrsm},
        {"dpotrf_", &functions.dpotrf},     {"openblas_set_num_threads", &set_threads},
        {"openblas_get_config", &describe},
    };
    size_t count = sizeof symbols / sizeof *symbols;
    if (!ik_bind_symbols(library, "scipy_", symbols, count) &&
        !ik_bind_symbols(library, "", symbols, count))
        return false;
    set_threads(1);
    /* A solve maps the first buffer, which it keeps. So one caller at a time can always go on. */
    const int one = 1;
    double unit = 1, side = 1;
    functions.dtrsm("L", "L", "N", "N", &one, &one, &unit, &unit, &one, &side, &one, 1, 1, 1, 1);
    configuration = describe();
    return true;
}

static void load(void) {
    /* As it loads, it starts a thread with a buffer for each other processor that it sees. */
    cpu_set_t all, one = {0};
    int here = sched_getcpu();
    bool narrows = here >= 0 && sched_getaffinity(0, sizeof all, &all) == 0;
    if (narrows) {
        CPU_SET((size_t)here, &one);
        sched_setaffinity(0, sizeof one, &one);
    }
    const char *chosen = getenv("ISOKERN_OPENBLAS");
    if (chosen)
        adopt(dlopen(chosen, RTLD_NOW | RTLD_LOCAL));
    else if (!adopt(ik_open_nearby("isokern.libs/libscipy_openblas*.so")) &&
             !adopt(dlopen("libscipy_openblas.so",
                           RTLD_NOW | RTLD_LOCAL))) /* by a static link's rpath */
        adopt(dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL));
    if (narrows)
        sched_setaffinity(0, sizeof all, &all);
}

/* False if there is no room for it now. */
static bool try_to_load(void) {
    if (configuration)
        return true;
    pthread_mutex_lock(&lock);
    bool has_room = configuration || ik_has_address_space(LIBRARY_BYTES + BUFFER_BYTES);
    if (has_room && !configuration)
        load();
    pthread_mutex_unlock(&lock);
    return has_room;
}

const char *ik_blas_build(void) {
    try_to_load();
    return configuration;
}

ik_status ik_blas_load(const ik_blas **blas) {
    if (!try_to_load())
        return IK_FAIL(
            IK_ERR_MEMORY,
            "out of memory on cpu: OpenBLAS needs %d MiB of address space (see ulimit -v)",
            (LIBRARY_BYTES + BUFFER_BYTES) >> 20);
    if (!configuration)
        return IK_FAIL(IK_ERR_SYSTEM, "OpenBLAS cannot be loaded: install it (libopenblas0), or "
                                      "set ISOKERN_OPENBLAS to the path of the library");
    *blas = &functions;
    return IK_OK;
}

/* It does not tell which buffers it has mapped, so each caller but one is taken to need a new one.
 */
static bool may_enter(bool is_tight) {
    if (forks_waiting || callers == MOST_CALLERS)
        return false;
    return callers == 0 || !is_tight || ik_has_address_space((size_t)(callers + 1) * BUFFER_BYTES);
}

bool ik_blas_enter(void) {
    bool is_tight = ik_address_space_is_limited();
    pthread_mutex_lock(&lock);
    while (!may_enter(is_tight))
        pthread_cond_wait(&caller_left, &lock);
    bool enters = !is_tight || ik_has_address_space(0); /* for its thread-local storage */
    callers += enters;
    if (!enters)
        pthread_cond_signal(&caller_left);
    pthread_mutex_unlock(&lock);
    return enters;
}

void ik_blas_leave(void) {
    pthread_mutex_lock(&lock);
    callers--;
    (forks_waiting ? pthread_cond_broadcast : pthread_cond_signal)(&caller_left);
    pthread_mutex_unlock(&lock);
}
