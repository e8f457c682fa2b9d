/* Bits, uniforms, normals and integers on the CPU, a tile of Philox blocks at a time. */
#include "random/cpu/tiles.h"
#include "random/integers.h"
#include "runtime/threads.h"

typedef union value_tile {
    _Alignas(64) uint32_t words[4 * TILE];
    uint64_t integers[2 * TILE];
    float floats[4 * TILE];
    double doubles[2 * TILE];
} value_tile;

static void convert(const ik_draw_plan *plan, const ik_block_tile *tile, int blocks,
                    value_tile *restrict values) {
    const uint32_t(*words)[TILE] = tile->words;
    switch (plan->kind) {
    case IK_DRAW_BITS:
        for (int i = 0; i < blocks; i++)
            for (int word = 0; word < 4; word++)
                values->words[4 * i + word] = words[word][i];
        break;
    case IK_DRAW_UNIFORM32:
        IK_ISA_NAME(ik_random_uniforms_f32)(tile, blocks, values->floats);
        break;
    case IK_DRAW_NORMAL32:
        IK_ISA_NAME(ik_random_normals_f32)(tile, blocks, values->floats);
        break;
    case IK_DRAW_UNIFORM64:
        IK_ISA_NAME(ik_random_uniforms_f64)(tile, blocks, values->doubles);
        break;
    case IK_DRAW_NORMAL64:
        IK_ISA_NAME(ik_random_normals_f64)(tile, blocks, values->doubles);
        break;
    case IK_DRAW_NARROW_INTEGERS:
        for (int i = 0; i < blocks; i++)
            for (int half = 0; half < 2; half++)
                values->integers[2 * i + half] =
                    plan->least + ik_narrow_integer(words[2 * half][i], words[2 * half + 1][i],
                                                    (uint32_t)plan->span);
        break;
    case IK_DRAW_WIDE_INTEGERS:
        for (int i = 0; i < blocks; i++)
            values->integers[i] = plan->least + ik_wide_integer(ik_tile_block(tile, i), plan->span);
        break;
    }
}

/* out[first + i] = values[skipped + i]. */
static void store(const ik_draw_plan *plan, int64_t first, const value_tile *values,
                  int64_t skipped, int64_t count) {
    ik_view out = plan->out;
    if (plan->kind >= IK_DRAW_NARROW_INTEGERS) {
        ik_store_integers(out, plan->out_bytes, first, values->integers + skipped, count);
        return;
    }
    int64_t bytes = plan->out_bytes, step = out.column_stride * bytes;
    const char *from = (const char *)values + skipped * bytes;
    char *to = (char *)out.data + first * step;
    if (out.column_stride == 1)
        memcpy(to, from, (size_t)(count * bytes));
    else if (bytes == 4)
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * step, from + i * 4, 4);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * step, from + i * 8, 8);
}

static void draw_task(void *context, int64_t task, int thread) {
    (void)thread;
    const ik_draw_plan *plan = context;
    ik_random_key key = ik_current_key(plan->key);
    int64_t per_block = ik_draws_per_block(plan->kind);
    int64_t end = ik_min((task + 1) * TASK, plan->blocks);
    ik_block_tile tile;
    value_tile values = {0};
    for (int64_t block = task * TASK; block < end; block += TILE) {
        int blocks = (int)ik_min(TILE, end - block);
        IK_ISA_NAME(ik_random_blocks)(key, plan->first_block + (uint64_t)block, blocks, &tile);
        convert(plan, &tile, blocks, &values);
        int64_t origin = block * per_block - plan->skipped, first = ik_max(origin, 0);
        int64_t count = ik_min(origin + blocks * per_block, plan->count) - first;
        store(plan, first, &values, first - origin, count);
    }
}

ik_status IK_ISA_NAME(ik_random_draw)(const ik_queue *queue, const ik_draw_plan *plan) {
    return ik_parallel_for(queue->threads, queue->cancel, ik_ceil_div(plan->blocks, TASK),
                           draw_task, (void *)plan);
}
