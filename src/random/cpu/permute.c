/* Permutations on the CPU.
 *
 * Floor: 20 vector operations, six of them multiplications, for each pair of rounds; and writing
 * the output. In fresh memory, the kernel's page faults cost about as much again.
 */
#include "random/cpu/tiles.h"
#include "random/shuffle.h"
#include "runtime/threads.h"

typedef struct shuffle {
    const ik_queue *queue;
    const ik_permute_plan *plan;
    ik_grid grid;
    ik_round_key keys[IK_MAX_ROUNDS];
    uint8_t table[IK_SMALL_N];
} shuffle;

static void fill_table(const ik_block_tile *swaps, int n, bool inverse, uint8_t *table) {
    uint8_t order[IK_SMALL_N];
    for (int step = 0; step < n; step++) {
        uint32_t partner = ik_swap_partner(ik_tile_block(swaps, step / 2), (uint32_t)step);
        order[step] = (uint8_t)step;
        order[step] = order[partner];
        order[partner] = (uint8_t)step;
    }
    for (int i = 0; i < n; i++)
        table[inverse ? order[i] : i] = inverse ? (uint8_t)i : order[i];
}

static void prepare(shuffle *state) {
    const ik_permute_plan *plan = state->plan;
    ik_block_tile tile;
    IK_ISA_NAME(ik_random_blocks)
    (ik_current_key(plan->key), ik_root_block_number(plan->n), 1, &tile);
    ik_random_key key = ik_shuffle_key(ik_tile_block(&tile, 0));
    if (plan->n <= IK_SMALL_N) {
        IK_ISA_NAME(ik_random_blocks)(key, IK_FIRST_SWAP_BLOCK, (int)(plan->n + 1) / 2, &tile);
        fill_table(&tile, (int)plan->n, plan->inverse, state->table);
        return;
    }
    state->grid = ik_grid_for(plan->n);
    IK_ISA_NAME(ik_random_blocks)(key, 0, state->grid.rounds, &tile);
    for (int round = 0; round < state->grid.rounds; round++)
        state->keys[round] = ik_round_key_from(ik_tile_block(&tile, round));
}

/* One pass of `count` indices through the network. Returns whether all came out below n. */
static bool pass_through_network(const shuffle *state, int count, uint64_t *indices) {
    const ik_grid grid = state->grid;
    int vectors = (int)ik_ceil_div(count, WORD_LANES);
    _Alignas(64) uint32_t rows[TILE], columns[TILE];
    ik_lanes *row_lanes = (ik_lanes *)rows, *column_lanes = (ik_lanes *)columns;
    row_lanes[vectors - 1] = column_lanes[vectors - 1] = (ik_lanes){0};
    for (int i = 0; i < count; i++) {
        rows[i] = (uint32_t)(indices[i] >> grid.column_bits);
        columns[i] = (uint32_t)indices[i] & (grid.columns - 1);
    }
    if (state->plan->inverse)
        ik_apply_network(grid, state->keys, true, vectors, row_lanes, column_lanes);
    else
        ik_apply_network(grid, state->keys, false, vectors, row_lanes, column_lanes);
    uint64_t last = (uint64_t)state->plan->n - 1, room = 0;
    for (int i = 0; i < count; i++) {
        indices[i] = (uint64_t)rows[i] << grid.column_bits | columns[i];
        room |= last - indices[i];
    }
    return (int64_t)room >= 0;
}

/* Cycle walking. The indices that are still outside are packed together for each pass. */
static void walk_inside(const shuffle *state, int count, uint64_t *indices) {
    uint64_t outside[TILE];
    int places[TILE];
    for (bool done = false; !done;) {
        int found = 0;
        for (int i = 0; i < count; i++)
            if (indices[i] >= (uint64_t)state->plan->n) {
                places[found] = i;
                outside[found++] = indices[i];
            }
        done = found == 0 || pass_through_network(state, found, outside);
        for (int i = 0; i < found; i++)
            indices[places[i]] = outside[i];
    }
}

/* Replaces each of `count` indices with its image. */
static void apply(const shuffle *state, int count, uint64_t *indices) {
    if (state->plan->n <= IK_SMALL_N)
        for (int i = 0; i < count; i++)
            indices[i] = state->table[indices[i]];
    else if (!pass_through_network(state, count, indices))
        walk_inside(state, count, indices);
}

/* The same for evenly spaced indices that fit a word, so that a vector holds twice as many. */
static void apply_to_words(const shuffle *state, uint32_t index, uint32_t step, int count,
                           uint64_t *indices) {
    const ik_grid grid = state->grid;
    const int vectors = (int)ik_ceil_div(count, WORD_LANES);
    _Alignas(64) uint32_t rows[TILE], columns[TILE];
    ik_lanes *row_lanes = (ik_lanes *)rows, *column_lanes = (ik_lanes *)columns;
    row_lanes[vectors - 1] = column_lanes[vectors - 1] = (ik_lanes){0};
    for (int i = 0; i < count; i++, index += step) {
        rows[i] = index >> grid.column_bits;
        columns[i] = index & (grid.columns - 1);
    }
    ik_apply_network(grid, state->keys, false, vectors, row_lanes, column_lanes);
    uint32_t greatest = 0;
    for (int i = 0; i < count; i++) {
        uint32_t image = rows[i] << grid.column_bits | columns[i];
        greatest = image > greatest ? image : greatest;
        indices[i] = image;
    }
    if (greatest >= state->plan->n)
        walk_inside(state, count, indices);
}

static void permute_slice(const shuffle *state, int64_t first, int count, uint64_t *indices) {
    uint64_t step = state->plan->step, index = state->plan->start + (uint64_t)first * step;
    if (state->plan->n > IK_SMALL_N && state->plan->n <= UINT32_MAX) {
        apply_to_words(state, (uint32_t)index, (uint32_t)step, count, indices);
        return;
    }
    for (int i = 0; i < count; i++, index += step)
        indices[i] = index;
    apply(state, count, indices);
}

static void permute_given(const shuffle *state, int64_t first, int count, uint64_t *indices) {
    const ik_permute_plan *plan = state->plan;
    int bad[TILE], bad_count = 0;
    for (int i = 0; i < count; i++) {
        indices[i] = (uint64_t)ik_load_index(plan->given, plan->given_bytes, first + i);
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
        ik_store_integers(plan->out, plan->out_bytes, first, indices, count);
    }
}

ik_status IK_ISA_NAME(ik_random_permute)(const ik_queue *queue, const ik_permute_plan *plan) {
    shuffle state = {.queue = queue, .plan = plan};
    prepare(&state);
    return ik_parallel_for(queue->threads, queue->cancel, ik_ceil_div(plan->count, TASK),
                           permute_task, &state);
}
