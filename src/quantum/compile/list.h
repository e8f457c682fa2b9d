/* Arrays that grow, for describing and compiling a circuit. All zeros is an empty one. */
#ifndef IK_QUANTUM_COMPILE_LIST_H
#define IK_QUANTUM_COMPILE_LIST_H

#include "runtime/pool.h"

#include <stdlib.h>
#include <string.h>

#define LIST(type)     \
    struct {           \
        type *items;   \
        int64_t count; \
        size_t room;   \
    }

/* Makes room for `more` pushes, which then cannot fail. */
#define LIST_RESERVE(list, more) IK_RESERVE((list).items, (list).room, (list).count + (more) + 1)
#define LIST_PUSH(list) ((list).items[(list).count++])

#endif
