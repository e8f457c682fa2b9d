/* Laying out a workspace. An operator runs one layout function twice: on an arena with no memory,
 * to answer its workspace query, and then on the workspace. So the two cannot disagree. */
#ifndef IK_RUNTIME_ARENA_H
#define IK_RUNTIME_ARENA_H

#include <stddef.h>
#include <stdint.h>

enum { IK_WORKSPACE_ALIGNMENT = 256 };

/* A bump allocator. Setting `used` back to an earlier value frees what was taken since. */
typedef struct ik_arena {
    char *base; /* aligned to IK_WORKSPACE_ALIGNMENT, or NULL to measure */
    size_t used, peak;
} ik_arena;

static inline ik_arena ik_arena_at(void *base) {
    ik_arena arena = {(char *)base, 0, 0};
    return arena;
}

/* Aligned room for `count` items of `size` bytes, or NULL if that is no bytes. While measuring it
 * returns a dummy address, so that tests for an absent buffer give the same answer in both runs. */
static inline void *ik_arena_take(ik_arena *arena, int64_t count, size_t size) {
    const size_t bytes = (size_t)count * size, unit = IK_WORKSPACE_ALIGNMENT;
    uintptr_t address = (arena->base ? (uintptr_t)arena->base : unit) + arena->used;
    arena->used += (bytes + unit - 1) / unit * unit;
    if (arena->used > arena->peak)
        arena->peak = arena->used;
    return bytes ? (void *)address : NULL; // NOLINT(performance-no-int-to-ptr)
}

#define IK_TAKE(arena, type, count) ((type *)ik_arena_take(arena, count, sizeof(type)))

/* What a workspace query answers: the arena's peak, and room to align the caller's pointer. */
static inline size_t ik_workspace_bytes(size_t peak) {
    return peak ? peak + IK_WORKSPACE_ALIGNMENT : 0;
}

#endif
