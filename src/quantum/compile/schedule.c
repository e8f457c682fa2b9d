/* Packs ops into sections and passes. A section takes, in order, each op whose flip fits in its
 * tile and that commutes with every op that it has skipped. */
#include "quantum/compile/plan.h"
#include "quantum/compile/span.h"

enum { MOST_SKIPPED = 512 };

static const struct tiling {
    int single_tile; /* a state of up to this many bits is one tile */
    int bits;        /* else a tile has this many */
    int low;         /* among them the lowest of the index, so that reads fill cache lines */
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
    int32_t waiting[MOST_SKIPPED];
    int waiting_count;
    int bits, low, block_rows;
    int filled; /* the bits of the index that ops have reached */
} scheduler;

typedef struct selection {
    int32_t chosen[QUANTUM_SECTION_OPS];
    int count, row_ops, rotations, grads;
    bool is_full;
    quantum_span tile;
    quantum_span flips, parities; /* of the skipped ops */
} selection;

static bool reads_input(const scheduler *work, const quantum_fused *op) {
    for (int i = 0; i < op->factors; i++)
        if (work->plan->factors.items[op->first_factor + i].source == IK_QUANTUM_INPUT)
            return true;
    return false;
}

static bool try_op(const scheduler *work, selection *section, int32_t number) {
    const quantum_fused *op = &work->ops[number];
    const quantum_site *site = &op->site;
    const uint64_t flip = site->is_diagonal ? 0 : site->flip;
    const uint64_t parities[] = {site->parity, site->control[0], site->control[1]};
    bool is_free = span_is_orthogonal(&section->parities, flip);
    for (int i = 0; i < 3 && is_free; i++)
        is_free = span_is_orthogonal(&section->flips, parities[i]);
    bool is_per_row = is_free && reads_input(work, op);
    int copies = is_per_row ? work->block_rows : 1;
    bool fits = section->rotations + copies <= QUANTUM_SECTION_ROTATIONS &&
                section->grads + copies * op->factors <= QUANTUM_SECTION_GRADS;
    section->is_full |= is_free && !fits;
    if (is_free && fits && span_include(&section->tile, site->flip, work->bits)) {
        section->chosen[section->count++] = number;
        section->row_ops += is_per_row;
        section->rotations += copies;
        section->grads += copies * op->factors;
        section->is_full = section->count == QUANTUM_SECTION_OPS;
        return true;
    }
    span_include(&section->flips, flip, QUANTUM_MAX_BITS);
    for (int i = 0; i < 3; i++)
        span_include(&section->parities, parities[i], QUANTUM_MAX_BITS);
    return false;
}

static bool is_closed(const scheduler *work, const selection *section) {
    return section->is_full || section->flips.rank == work->plan->bits;
}

static void select_ops(scheduler *work, selection *section) {
    for (int bit = 0; bit < work->low; bit++)
        span_include(&section->tile, quantum_bit(bit), work->bits);
    int kept = 0;
    for (int i = 0; i < work->waiting_count; i++)
        if (is_closed(work, section) || !try_op(work, section, work->waiting[i]))
            work->waiting[kept++] = work->waiting[i];
    for (; work->next < work->count && kept < MOST_SKIPPED && !is_closed(work, section);
         work->next++)
        if (!try_op(work, section, (int32_t)work->next))
            work->waiting[kept++] = (int32_t)work->next;
    work->waiting_count = kept;
    for (int bit = 0; section->tile.rank < work->bits; bit++)
        span_include(&section->tile, quantum_bit(bit), work->bits);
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
        .is_per_row = reads_input(work, fused),
        .factors = fused->factors,
        .width = width_below(pivots, work->filled),
    };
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
    return a->index != b->index ? (a->index < b->index ? -1 : 1) : a->grad - b->grad;
}

static void place_in_tables(const scheduler *work, const quantum_section *section,
                            quantum_op *ops) {
    int row_ops = 0, grads = 0;
    for (int i = 0; i < section->ops; i++) {
        quantum_op *op = &ops[i];
        int shared = i - row_ops;
        ops[op->is_per_row ? row_ops : section->row_ops + shared].by_rotation = (uint8_t)i;
        op->first_rotation = op->is_per_row ? row_ops++ * work->block_rows
                                            : section->row_ops * work->block_rows + shared;
        op->first_grad = grads;
        grads += op->factors * (op->is_per_row ? work->block_rows : 1);
    }
}

static int32_t list_uses(const scheduler *work, quantum_schedule *schedule,
                         const quantum_section *section, int source) {
    int32_t count = 0;
    quantum_use uses[QUANTUM_SECTION_GRADS];
    for (int i = 0; i < section->ops; i++) {
        const quantum_op *op = &schedule->ops.items[section->first_op + i];
        int copies = op->is_per_row ? work->block_rows : 1;
        for (int k = 0; k < op->factors; k++) {
            quantum_factor factor = work->plan->factors.items[op->first_factor + k];
            if (factor.source == source && quantum_has_gradient(factor))
                uses[count++] =
                    (quantum_use){factor.index, op->first_grad + k * copies, 0, op->is_per_row};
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

static quantum_pass start_pass(const scheduler *work, const quantum_schedule *schedule,
                               const quantum_span *tile) {
    /* The last pass writes the whole state, for the measurements. */
    uint64_t pivots = tile->pivots;
    int reach = is_done(work) ? work->plan->bits : (int)ik_max(work->filled, bit_length(pivots));
    quantum_pass pass = {
        .tile_mask = (quantum_bit(reach) - 1) & ~pivots,
        .bits = work->bits,
        .tile_bits = reach - work->bits,
        .filled = work->filled,
        .filled_width = width_below(pivots, work->filled),
        .starts = schedule->passes.count == 0 && work->plan->amplitude_bits == 0,
        .first_section = (int32_t)schedule->sections.count,
    };
    reduce_basis(tile, pass.basis);
    return pass;
}

static void add_stages(scheduler *work, quantum_schedule *schedule, const quantum_pass *pass,
                       selection *section) {
    for (int done = 0; done < section->count;) {
        quantum_stage stage = {
            .first_op = (int32_t)schedule->ops.count,
            .ops = quantum_choose_stage(work->ops, section->chosen + done, section->count - done),
        };
        for (int i = 0; i < stage.ops; i++)
            LIST_PUSH(schedule->ops) =
                place_op(work, &work->ops[section->chosen[done++]], pass, section->tile.pivots);
        LIST_PUSH(schedule->stages) = stage;
    }
}

static ik_status add_section(scheduler *work, quantum_schedule *schedule) {
    selection chosen = {0};
    select_ops(work, &chosen);
    IK_TRY(LIST_RESERVE(schedule->passes, 1));
    IK_TRY(LIST_RESERVE(schedule->sections, 1));
    IK_TRY(LIST_RESERVE(schedule->stages, chosen.count));
    IK_TRY(LIST_RESERVE(schedule->ops, chosen.count));
    IK_TRY(LIST_RESERVE(schedule->uses, chosen.grads));
    if (schedule->passes.count == 0 || work->bits < work->plan->bits) {
        quantum_pass next = start_pass(work, schedule, &chosen.tile);
        LIST_PUSH(schedule->passes) = next;
    }
    quantum_pass *pass = &schedule->passes.items[schedule->passes.count - 1];
    quantum_section section = {.first_op = (int32_t)schedule->ops.count,
                               .ops = chosen.count,
                               .row_ops = chosen.row_ops,
                               .first_stage = (int32_t)schedule->stages.count,
                               .first_use = (int32_t)schedule->uses.count};
    add_stages(work, schedule, pass, &chosen);
    section.stages = (int32_t)schedule->stages.count - section.first_stage;
    place_in_tables(work, &section, schedule->ops.items + section.first_op);
    for (int i = 0; i < section.stages; i++) {
        quantum_stage *stage = &schedule->stages.items[section.first_stage + i];
        quantum_lay_out_stage(stage, schedule->ops.items + stage->first_op, pass->bits);
    }
    section.input_uses = list_uses(work, schedule, &section, IK_QUANTUM_INPUT);
    section.weight_uses = list_uses(work, schedule, &section, IK_QUANTUM_WEIGHT);
    LIST_PUSH(schedule->sections) = section;
    pass->sections++; // NOLINT(clang-analyzer-core.*): it loses track of the earlier passes
    pass->most_ops = (int32_t)ik_max(pass->most_ops, section.ops);
    pass->most_stages = (int32_t)ik_max(pass->most_stages, section.stages);
    pass->most_rotations = (int32_t)ik_max(pass->most_rotations, chosen.rotations);
    pass->most_grads = (int32_t)ik_max(pass->most_grads, chosen.grads);
    schedule->most_ops = (int)ik_max(schedule->most_ops, section.ops);
    return IK_OK;
}

ik_status quantum_make_schedules(ik_quantum_plan *plan, const quantum_fused *ops, int64_t count) {
    for (int i = 0; i < QUANTUM_TILINGS; i++) {
        bool is_single_tile = plan->bits <= tilings[i].single_tile;
        plan->schedule[i] = &plan->owned[is_single_tile ? 0 : i];
        if (is_single_tile && i > 0)
            continue;
        scheduler work = {.plan = plan,
                          .ops = ops,
                          .count = count,
                          .bits = is_single_tile ? plan->bits : tilings[i].bits,
                          .low = is_single_tile ? plan->bits : tilings[i].low,
                          .filled = plan->amplitude_bits};
        work.block_rows = 1 << quantum_block_row_bits(work.bits);
        do
            IK_TRY(add_section(&work, &plan->owned[i]));
        while (!is_done(&work));
    }
    return IK_OK;
}
