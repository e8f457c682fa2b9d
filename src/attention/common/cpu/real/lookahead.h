/* Prefetching the next 16 rows of each tensor. Rows a head apart, or met in reverse, defeat the
 * hardware's prefetcher, and asking for them all at once stalls. So each tile asks for a few. */
#ifndef IK_ATTENTION_COMMON_CPU_LOOKAHEAD_H
#define IK_ATTENTION_COMMON_CPU_LOOKAHEAD_H

#include "attention/common/cpu/real/common.h"

enum { AHEAD = 16, CACHE_LINE = 64, MOST_STREAMS = 6 };

typedef struct lookahead {
    uintptr_t rows[MOST_STREAMS * AHEAD];
    int bytes[MOST_STREAMS], count, done;
} lookahead;

/* Lists `count` elements of the rows that start AHEAD tokens after the one at offset `at`, in a
 * direction of +1 or -1. */
IK_INLINE void look_ahead(lookahead *next, const attention_rows *rows, int64_t at,
                          int64_t direction, int count) {
    int size = rows->dtype == IK_FLOAT64 ? 8 : rows->dtype == IK_FLOAT32 ? 4 : 2;
    int64_t stride = direction * rows->view.row_stride * size;
    if (stride >= -CACHE_LINE && stride <= CACHE_LINE)
        return;
    uintptr_t row = (uintptr_t)rows->view.data + (uintptr_t)(at * size + AHEAD * stride);
    next->bytes[next->count / AHEAD] = rows->view.column_stride == 1 ? count * size : 0;
    for (int index = 0; index < AHEAD; index++)
        next->rows[next->count + index] = row + (uintptr_t)(index * stride);
    next->count += AHEAD;
}

IK_INLINE void prefetch_rows(lookahead *next, int count) {
    for (; count > 0 && next->done < next->count; count--, next->done++) {
        const char *row = (const char *)next->rows[next->done]; // NOLINT(performance-no-int-to-ptr)
        for (int byte = 0; byte < next->bytes[next->done / AHEAD]; byte += CACHE_LINE)
            __builtin_prefetch(row + byte, 0, 2);
    }
}

#endif
