#include "runtime/isa.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const char *const isa_names[IK_ISA_COUNT] = {"portable", "avx2", "avx512"};

static pthread_once_t detect_once = PTHREAD_ONCE_INIT;
static int best_isa, default_cap;
static atomic_int chosen_cap = IK_ISA_COUNT;

/* IK_ISA_COUNT for no name or an unknown one. */
static int find_isa(const char *name) {
    for (int isa = 0; name && isa < IK_ISA_COUNT; isa++)
        if (strcmp(name, isa_names[isa]) == 0)
            return isa;
    return IK_ISA_COUNT;
}

static void detect(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
        best_isa = wide ? IK_ISA_AVX512 : IK_ISA_AVX2;
    }
#endif
    default_cap = find_isa(getenv("ISOKERN_ISA"));
}

ik_isa ik_active_isa(void) {
    pthread_once(&detect_once, detect);
    int cap = chosen_cap;
    if (cap == IK_ISA_COUNT)
        cap = default_cap;
    return (ik_isa)(cap < best_isa ? cap : best_isa);
}

ik_status ik_set_max_isa(const char *name) {
    int cap = find_isa(name);
    if (name && cap == IK_ISA_COUNT)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "unknown instruction set '%s': choose portable, avx2 or avx512", name);
    chosen_cap = cap;
    return IK_OK;
}

const char *ik_get_isa(void) {
    return isa_names[ik_active_isa()];
}
