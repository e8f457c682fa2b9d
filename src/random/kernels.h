/* What a back end of the random family is given, and what it supplies. */
#ifndef IK_RANDOM_KERNELS_H
#define IK_RANDOM_KERNELS_H

#include "runtime/queue.h"
#include "runtime/view.h"

#include <isokern/random.h>

IK_BEGIN_C

typedef enum ik_draw_kind {
    IK_DRAW_BITS,
    IK_DRAW_UNIFORM32,
    IK_DRAW_NORMAL32,
    IK_DRAW_UNIFORM64,
    IK_DRAW_NORMAL64,
    IK_DRAW_NARROW_INTEGERS,
    IK_DRAW_WIDE_INTEGERS
} ik_draw_kind;

/* Elements that one Philox block makes. Each takes an equal share of its 16 bytes, and has at
 * most 8. */
IK_INLINE int ik_draws_per_block(ik_draw_kind kind) {
    return kind <= IK_DRAW_NORMAL32 ? 4 : kind == IK_DRAW_WIDE_INTEGERS ? 1 : 2;
}

typedef struct ik_draw_plan {
    ik_random_key key;
    ik_draw_kind kind;
    uint64_t first_block;
    int64_t blocks;
    int skipped; /* elements of the first block that come before the offset */
    int64_t count;
    uint64_t least, span; /* integers are least + (0 ... span), modulo 2^64 */
    ik_view out;
    int out_bytes; /* of an element. Its dtype does not matter: the values are known to fit. */
} ik_draw_plan;

typedef struct ik_permute_plan {
    ik_random_key key;
    int64_t n, count;
    uint64_t start, step; /* the slice, modulo 2^64, unless `given` has data */
    ik_view given, out;
    int given_bytes, out_bytes; /* of an element */
    bool inverse;
} ik_permute_plan;

/* Element i of an int32 or int64 vector. */
IK_INLINE int64_t ik_load_index(ik_view vector, int bytes, int64_t i) {
    return bytes == 8 ? ((const int64_t *)vector.data)[i * vector.column_stride]
                      : ((const int32_t *)vector.data)[i * vector.column_stride];
}

/* `draw` and `permute` get at least one element. */
typedef struct ik_random_kernels {
    ik_status (*draw)(const ik_queue *queue, const ik_draw_plan *plan);
    ik_status (*permute)(const ik_queue *queue, const ik_permute_plan *plan);
    ik_status (*advance)(const ik_queue *queue, uint64_t *counter);
} ik_random_kernels;

/* From cuda/, or from the fake devices of tests/checking/. */
extern const ik_random_kernels ik_random_gpu_kernels;

/* The table for a queue's device and instruction set. */
const ik_random_kernels *ik_random_kernels_for(const ik_queue *queue);

IK_END_C
#endif
