/* Packs ops into passes. A pass takes, in order, each op whose flip fits in its tile and that
 * commutes with all that it has left behind. */
#include "quantum/plan.h"
#include "quantum/span.h"

enum { MOST_LEFT_BEHIND = 512 };

static const struct tiling {
    int whole; /* a state of up to this many bits is one tile */
    int bits;  /* else a tile has this many */
    int low;   /* among them the lowest of the index, so that reads fill cache lines */
} tilings[QUANTUM_TILINGS] = {
    [QUANTUM_TILES_12] = {12, 12, 3},
    [QUANTUM_TILES_11] = {11, 11, 3},
    [QUANTUM_TILES_10] = {10, 10, 2},
    [QUANTUM_TILES_CPU] = {12, 10, 0},
};

typedef struct scheduler {
    const ik_quantum_plan *plan;
    const quantum_fused *ops;
    int64_t count, next; /* ops from `next` on have not been looked at */
    int32_t waiting[MOST_LEFT_BEHIND];
    int waiting_count;
    int bits, low;
    int filled; /* the bits of the index that ops have reached */
} scheduler;

typedef struct selection {
    int32_t chosen[QUANTUM_PASS_OPS];
    int count, slopes;
    quantum_span tile;
    quantum_span flips, parities; /* of the ops left behind */
} selection;

static bool try_op(const scheduler *work, selection *pass, int32_t number) {
    const quantum_fused *op = &work->ops[number];
    const quantum_site *site = &op->site;
    const uint64_t flip = site->is_diagonal ? 0 : site->flip;
    const uint64_t parities[] = {site->parity, site->control[0], site->control[1]};
    bool is_free = pass->count < QUANTUM_PASS_OPS &&
                   pass->slopes + op->factors <= QUANTUM_PASS_SLOPES &&
                   span_is_orthogonal(&pass->parities, flip);
    for (int i = 0; i < 3 && is_free; i++)
        is_free = span_is_orthogonal(&pass->flips, parities[i]);
    if (is_free && span_include(&pass->tile, site->flip, work->bits)) {
        pass->chosen[pass->count++] = number;
        pass->slopes += op->factors;
        return true;
    }
    span_include(&pass->flips, flip, QUANTUM_MAX_BITS);
    for (int i = 0; i < 3; i++)
        span_include(&pass->parities, parities[i], QUANTUM_MAX_BITS);
    return false;
}

static bool is_closed(const scheduler *work, const selection *pass) {
    return pass->count == QUANTUM_PASS_OPS || pass->flips.rank == work->plan->bits;
}

static void select_ops(scheduler *work, selection *pass) {
    for (int bit = 0; bit < work->low; bit++)
        span_include(&pass->tile, quantum_bit(bit), work->bits);
    int kept = 0;
    for (int i = 0; i < work->waiting_count; i++)
        if (is_closed(work, pass) || !try_op(work, pass, work->waiting[i]))
            work->waiting[kept++] = work->waiting[i];
    for (; work->next < work->count && kept < MOST_LEFT_BEHIND && !is_closed(work, pass);
         work->next++)
        if (!try_op(work, pass, (int32_t)work->next))
            work->waiting[kept++] = (int32_t)work->next;
    work->waiting_count = kept;
    for (int bit = 0; pass->tile.rank < work->bits; bit++)
        span_include(&pass->tile, quantum_bit(bit), work->bits);
}

/* The basis in which each vector has one pivot, so a place in the tile is the index's pivot bits.
 */
static void reduce_basis(const quantum_span *tile, uint64_t *basis) {
    for (uint64_t left = tile->pivots, origin; left; left &= left - 1) {
        uint64_t pivot = left & -left;
        *basis++ = pivot | span_reduce(tile, tile->row[__builtin_ctzll(left)] ^ pivot, &origin);
    }
}

static int width_below(uint64_t pivots, int bits) {
    return __builtin_popcountll(pivots & (quantum_bit(bits) - 1));
}

static quantum_op place_op(scheduler *work, const quantum_fused *fused, const quantum_pass *pass,
                           uint64_t pivots) {
    const quantum_site *site = &fused->site;
    work->filled = (int)ik_max(work->filled, bit_length(site->flip));
    quantum_op op = {
        .tile_parity = quantum_extract(site->parity, pass->tile_mask),
        .first_factor = fused->first_factor,
        .flip = quantum_extract(site->flip, pivots),
        .parity = quantum_products(pass->basis, pass->bits, site->parity),
        .first_slope = pass->slopes,
        .factors = fused->factors,
        .width = width_below(pivots, work->filled),
    };
    op.pivot = bit_length(op.flip) - 1;
    for (; op.controls < QUANTUM_MAX_CONTROLS && site->control[op.controls]; op.controls++) {
        uint64_t control = site->control[op.controls];
        op.control[op.controls] = quantum_products(pass->basis, pass->bits, control);
        op.tile_control[op.controls] = quantum_extract(control, pass->tile_mask);
    }
    for (int i = 0; i < op.factors; i++)
        op.has_gradient |= quantum_has_gradient(work->plan->factors.items[op.first_factor + i]);
    return op;
}

static int compare_uses(const void *first, const void *second) {
    const quantum_use *a = first, *b = second;
    return a->index != b->index ? (a->index < b->index ? -1 : 1) : a->slope - b->slope;
}

static int32_t list_uses(const ik_quantum_plan *plan, quantum_schedule *schedule,
                         const quantum_pass *pass, int source) {
    int32_t count = 0;
    quantum_use uses[QUANTUM_PASS_SLOPES];
    for (int i = 0; i < pass->ops; i++) {
        const quantum_op *op = &schedule->ops.items[pass->first_op + i];
        for (int k = 0; k < op->factors; k++) {
            quantum_factor factor = plan->factors.items[op->first_factor + k];
            if (factor.source == source && quantum_has_gradient(factor))
                uses[count++] = (quantum_use){factor.index, op->first_slope + k, 0};
        }
    }
    qsort(uses, (size_t)count, sizeof *uses, compare_uses);
    for (int i = 0, first = 0; i < count; i++) {
        if (uses[i].index != uses[first].index)
            first = i;
        uses[first].run++;
    }
    for (int i = 0; i < count; i++)
        LIST_PUSH(schedule->uses) = uses[i];
    return count;
}

static bool is_done(const scheduler *work) {
    return work->next == work->count && work->waiting_count == 0;
}

static ik_status add_pass(scheduler *work, quantum_schedule *schedule) {
    selection chosen = {0};
    select_ops(work, &chosen);
    IK_TRY(LIST_RESERVE(schedule->passes, 1));
    IK_TRY(LIST_RESERVE(schedule->ops, chosen.count));
    IK_TRY(LIST_RESERVE(schedule->uses, chosen.slopes));

    /* The last pass writes the whole state, for the measurements. */
    uint64_t pivots = chosen.tile.pivots;
    int reach = is_done(work) ? work->plan->bits : (int)ik_max(work->filled, bit_length(pivots));
    quantum_pass pass = {
        .tile_mask = (quantum_bit(reach) - 1) & ~pivots,
        .bits = work->bits,
        .tile_bits = reach - work->bits,
        .filled = work->filled,
        .filled_width = width_below(pivots, work->filled),
        .starts = schedule->passes.count == 0 && work->plan->amplitude_bits == 0,
        .first_op = (int32_t)schedule->ops.count,
        .ops = chosen.count,
        .first_use = (int32_t)schedule->uses.count,
    };
    reduce_basis(&chosen.tile, pass.basis);
    for (int i = 0; i < chosen.count; i++) {
        const quantum_fused *fused = &work->ops[chosen.chosen[i]];
        LIST_PUSH(schedule->ops) = place_op(work, fused, &pass, pivots);
        pass.slopes += fused->factors;
    }
    pass.input_uses = list_uses(work->plan, schedule, &pass, IK_QUANTUM_INPUT);
    pass.weight_uses = list_uses(work->plan, schedule, &pass, IK_QUANTUM_WEIGHT);
    LIST_PUSH(schedule->passes) = pass;
    schedule->most_ops = (int)ik_max(schedule->most_ops, pass.ops);
    schedule->most_slopes = (int)ik_max(schedule->most_slopes, pass.slopes);
    return IK_OK;
}

ik_status quantum_make_schedules(ik_quantum_plan *plan, const quantum_fused *ops, int64_t count) {
    for (int i = 0; i < QUANTUM_TILINGS; i++) {
        bool is_whole = plan->bits <= tilings[i].whole;
        plan->schedule[i] = &plan->owned[is_whole ? 0 : i];
        if (is_whole && i > 0)
            continue;
        scheduler work = {.plan = plan,
                          .ops = ops,
                          .count = count,
                          .bits = is_whole ? plan->bits : tilings[i].bits,
                          .low = is_whole ? plan->bits : tilings[i].low,
                          .filled = plan->amplitude_bits};
        do
            IK_TRY(add_pass(&work, &plan->owned[i]));
        while (!is_done(&work));
    }
    return IK_OK;
}
