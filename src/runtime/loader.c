#include "runtime/loader.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char own_folder[PATH_MAX];

/* At load, because a relative path loses its meaning when the process changes folder. */
__attribute__((constructor)) static void find_own_folder(void) {
    Dl_info info;
    if (dladdr(own_folder, &info) && realpath(info.dli_fname, own_folder))
        *strrchr(own_folder, '/') = '\0';
    else
        own_folder[0] = '\0';
}

void *ik_open_nearby(const char *pattern) {
    char path[3 * PATH_MAX];
    size_t used = 0;
    for (const char *c = own_folder; *c; c++) {
        if (strchr("*?[\\", *c))
            path[used++] = '\\';
        path[used++] = *c;
    }
    snprintf(path + used, sizeof path - used, "/%s", pattern);
    glob_t matches;
    if (used == 0 || glob(path, 0, NULL, &matches) != 0)
        return NULL;
    void *library = dlopen(matches.gl_pathv[0], RTLD_NOW | RTLD_LOCAL);
    globfree(&matches);
    return library;
}

bool ik_bind_symbols(void *library, const char *prefix, const ik_symbol *symbols, size_t count) {
    for (size_t i = 0; library && i < count; i++) {
        char name[128];
        snprintf(name, sizeof name, "%s%s", prefix, symbols[i].name);
        void *address = dlsym(library, name);
        if (!address)
            return false;
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    return library != NULL;
}
