/* Permutations on the CPU.
 *
 * Floor: 20 vector operations, six of them multiplications, for each pair of rounds; and writing
 * the output. In fresh memory, the kernel's page faults cost about as much again.
 */
#include "core/threads.h"
#include "random/cpu/tiles.h"
#include "random/shuffle.h"

typedef struct shuffle {
    const ik_queue *queue;
    const ik_permute_plan *plan;
    ik_grid grid;
    ik_round_pair keys[IK_MAX_ROUNDS / 2];
    uint8_t table[IK_SMALL_N];
} shuffle;

static void fill_table(ik_block root, uint32_t n, bool inverse, uint8_t *table) {
    uint8_t order[IK_SMALL_N];
    for (uint32_t step = 0; step < n; step++) {
        uint32_t partner = ik_swap_partner(root, step);
        order[step] = (uint8_t)step;
        order[step] = order[partner];
        order[partner] = (uint8_t)step;
    }
    for (uint32_t i = 0; i < n; i++)
        table[inverse ? order[i] : i] = inverse ? (uint8_t)i : order[i];
}

/* Replaces each of `count` indices with its image. */
IK_INLINE void apply_network(const shuffle *state, bool inverse, int count, uint64_t *indices) {
    const ik_grid grid = state->grid;
    const uint64_t n = (uint64_t)state->plan->n;
    _Alignas(64) uint32_t rows[TILE], columns[TILE];
    for (int i = 0; i < count; i++) {
        ik_cell cell = ik_cell_of(grid, indices[i]);
        rows[i] = cell.row;
        columns[i] = cell.column;
    }
    for (int turn = 0; turn < grid.rounds / 2; turn++) {
        ik_round_pair keys = state->keys[ik_pair_at_turn(grid, inverse, turn)];
        for (int i = 0; i < count; i++) {
            ik_cell cell = ik_two_rounds(grid, keys, inverse, (ik_cell){rows[i], columns[i]});
            rows[i] = cell.row;
            columns[i] = cell.column;
        }
    }
    uint64_t room = 0; /* negative once an index has reached n */
    for (int i = 0; i < count; i++) {
        indices[i] = ik_index_of(grid, (ik_cell){rows[i], columns[i]});
        room |= n - 1 - indices[i];
    }
    if ((int64_t)room < 0)
        for (int i = 0; i < count; i++)
            indices[i] = ik_walk_below(grid, state->keys, inverse, n, indices[i]);
}

static void apply(const shuffle *state, int count, uint64_t *indices) {
    if (state->plan->n <= IK_SMALL_N)
        for (int i = 0; i < count; i++)
            indices[i] = state->table[indices[i]];
    else if (state->plan->inverse)
        apply_network(state, true, count, indices);
    else
        apply_network(state, false, count, indices);
}

static void permute_slice(const shuffle *state, int64_t first, int count, uint64_t *indices) {
    uint64_t step = state->plan->step, index = state->plan->start + (uint64_t)first * step;
    for (int i = 0; i < count; i++, index += step)
        indices[i] = index;
    apply(state, count, indices);
}

static void permute_given(const shuffle *state, int64_t first, int count, uint64_t *indices) {
    const ik_permute_plan *plan = state->plan;
    int bad[TILE], bad_count = 0;
    for (int i = 0; i < count; i++) {
        indices[i] = (uint64_t)ik_load_index(plan->given, first + i);
        if (indices[i] >= (uint64_t)plan->n) {
            bad[bad_count++] = i;
            indices[i] = 0; /* a walk from outside the range might never end */
        }
    }
    apply(state, count, indices);
    for (int i = 0; i < bad_count; i++)
        indices[bad[i]] = UINT64_MAX;
    if (bad_count > 0)
        ik_report_bad_index(state->queue, first + bad[0]);
}

static void permute_task(void *context, int64_t task, int thread) {
    (void)thread;
    const shuffle *state = context;
    const ik_permute_plan *plan = state->plan;
    int64_t end = ik_min((task + 1) * TASK, plan->count);
    _Alignas(64) uint64_t indices[TILE];
    for (int64_t first = task * TASK; first < end; first += TILE) {
        int count = (int)ik_min(TILE, end - first);
        (plan->given.data ? permute_given : permute_slice)(state, first, count, indices);
        ik_store_integers(plan->out, first, indices, count);
    }
}

ik_status IK_ISA_NAME(ik_random_permute)(const ik_queue *queue, const ik_permute_plan *plan) {
    shuffle state = {.queue = queue, .plan = plan};
    ik_block root = ik_shuffle_root(plan->key, plan->n);
    if (plan->n <= IK_SMALL_N)
        fill_table(root, (uint32_t)plan->n, plan->inverse, state.table);
    else
        state.grid = ik_grid_for(plan->n);
    for (int pair = 0; pair < state.grid.rounds / 2; pair++)
        state.keys[pair] =
            (ik_round_pair){ik_round_key_at(root, 2 * pair), ik_round_key_at(root, 2 * pair + 1)};
    return ik_parallel_for(queue->threads, queue->cancel, ik_ceil_div(plan->count, TASK),
                           permute_task, &state);
}
