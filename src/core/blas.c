#include "core/blas.h"

#include "core/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static ik_blas functions;
static const char *configuration;

static bool adopt(void *library) {
    void (*set_threads)(int) = NULL;
    const char *(*describe)(void) = NULL;
    const ik_symbol symbols[] = {
        {"dgemm_", &functions.dgemm},
        {"dsyrk_", &functions.dsyrk},
        {"dtrsm_", &functions.dtrsm},
        {"dpotrf_", &functions.dpotrf},
        {"openblas_set_num_threads", &set_threads},
        {"openblas_get_config", &describe},
    };
    size_t count = sizeof symbols / sizeof *symbols;
    if (!ik_bind_symbols(library, "scipy_", symbols, count) &&
        !ik_bind_symbols(library, "", symbols, count))
        return false;
    set_threads(1);
    configuration = describe();
    return true;
}

static void load(void) {
    const char *chosen = getenv("ISOKERN_OPENBLAS");
    if (chosen)
        adopt(dlopen(chosen, RTLD_NOW | RTLD_LOCAL));
    else if (!adopt(ik_open_nearby("isokern.libs/libscipy_openblas*.so")) &&
             !adopt(dlopen("libscipy_openblas.so",
                           RTLD_NOW | RTLD_LOCAL))) /* by a static link's rpath */
        adopt(dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL));
}

const char *ik_blas_build(void) {
    pthread_once(&load_once, load);
    return configuration;
}

ik_status ik_blas_load(const ik_blas **blas) {
    if (!ik_blas_build())
        return IK_FAIL(IK_ERR_SYSTEM, "OpenBLAS cannot be loaded: install it (libopenblas0), or "
                                      "set ISOKERN_OPENBLAS to the path of the library");
    *blas = &functions;
    return IK_OK;
}
