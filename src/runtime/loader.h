/* Loading the large vendor libraries on first use, so that isokern starts fast and without them. */
#ifndef IK_RUNTIME_LOADER_H
#define IK_RUNTIME_LOADER_H

#include "runtime/status.h"

/* Opens the first match of `pattern`, a glob from the folder that holds isokern's own code.
 * NULL if there is none. */
void *ik_open_nearby(const char *pattern);

typedef struct ik_symbol {
    const char *name;
    void *slot; /* the address of a function pointer */
} ik_symbol;

/* Fills every slot, or returns false. A NULL library has no symbols. */
bool ik_bind_symbols(void *library, const char *prefix, const ik_symbol *symbols, size_t count);

#endif
