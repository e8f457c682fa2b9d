/* Arrays that grow, for describing and compiling a circuit. All zeros is an empty one. */
#ifndef IK_QUANTUM_COMPILE_LIST_H
#define IK_QUANTUM_COMPILE_LIST_H

#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>

#define LIST(type)               \
    struct {                     \
        type *items;             \
        int64_t count, capacity; \
    }

typedef void *any_pointer __attribute__((may_alias));

static inline ik_status list_grow(void *items, int64_t count, int64_t *capacity, int64_t more,
                                  size_t item_size) {
    void *old = *(any_pointer *)items;
    if (old && count + more <= *capacity)
        return IK_OK;
    int64_t wanted = count + (more > count ? more : count + 1);
    void *grown = malloc((size_t)wanted * item_size);
    if (!grown)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory for the circuit's description");
    if (old)
        memcpy(grown, old, (size_t)count * item_size);
    free(old);
    *(any_pointer *)items = grown;
    *capacity = wanted;
    return IK_OK;
}

/* Makes room for `more` pushes, which then cannot fail. */
#define LIST_RESERVE(list, more) \
    list_grow(&(list).items, (list).count, &(list).capacity, more, sizeof *(list).items)
#define LIST_PUSH(list) ((list).items[(list).count++])

#endif
