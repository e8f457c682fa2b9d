/* Compiling: fuses rotations, assigns the index's bits and translates the measurements. */
#include "quantum/compile/plan.h"

#include "quantum/compile/span.h"

#include <math.h>

enum { FUSION_REACH = 128 }; /* how many ops back a rotation looks */

/* An op's factors, latest first. */
typedef struct factor_link {
    quantum_factor factor;
    int32_t previous;
} factor_link;

typedef struct compiler {
    const ik_quantum_circuit *circuit;
    ik_quantum_plan *plan;
    LIST(quantum_fused) ops; /* while fusing, first_factor is the latest link */
    LIST(factor_link) links;
    quantum_span order;               /* gives a flip's coordinates in the new basis */
    uint64_t basis[QUANTUM_MAX_BITS]; /* the flip that each bit of the index stands for */
} compiler;

static bool is_same_wire(const quantum_site *a, const quantum_site *b) {
    return a->parity == b->parity && a->control[0] == b->control[0] &&
           a->control[1] == b->control[1] &&
           (a->flip == b->flip || a->is_diagonal || b->is_diagonal);
}

// The analyser loses track of the room that LIST_RESERVE makes.
// NOLINTBEGIN(clang-analyzer-core.*)
/* The op that a rotation can join by commuting past later ones, or else a new op. */
static quantum_fused *op_for(compiler *work, const quantum_site *site) {
    for (int64_t i = work->ops.count - 1; i >= ik_max(0, work->ops.count - FUSION_REACH); i--) {
        quantum_fused *op = &work->ops.items[i];
        if (is_same_wire(&op->site, site) && op->factors < QUANTUM_OP_FACTORS && !op->kraus_wires) {
            if (!site->is_diagonal)
                op->site = *site;
            return op;
        }
        if (!quantum_commute(&op->site, site))
            break;
    }
    LIST_PUSH(work->ops) = (quantum_fused){.site = *site, .first_factor = -1};
    return &work->ops.items[work->ops.count - 1];
}

static ik_status fuse(compiler *work, const quantum_rotation *rotation) {
    ik_quantum_plan *plan = work->plan;
    IK_TRY(LIST_RESERVE(work->ops, 1));
    IK_TRY(LIST_RESERVE(work->links, 1));
    IK_TRY(LIST_RESERVE(plan->constants, 1));
    quantum_factor factor = rotation->factor;
    bool stays_apart = rotation->kraus_wires == 2 || factor.axis == QUANTUM_KRAUS;
    if (stays_apart)
        LIST_PUSH(work->ops) = (quantum_fused){rotation->site, -1, 0, rotation->kraus_wires};
    quantum_fused *op =
        stays_apart ? &work->ops.items[work->ops.count - 1] : op_for(work, &rotation->site);
    if (!factor.axis) {
        const factor_link *last = op->factors ? &work->links.items[op->first_factor] : NULL;
        if (last && !last->factor.axis) {
            double *constant = plan->constants.items[last->factor.index].wide;
            quantum_compose(constant, rotation->constant, constant);
            return IK_OK;
        }
        factor.index = (int32_t)plan->constants.count;
        memcpy(LIST_PUSH(plan->constants).wide, rotation->constant, sizeof rotation->constant);
    }
    LIST_PUSH(work->links) = (factor_link){factor, op->first_factor};
    op->first_factor = (int32_t)work->links.count - 1;
    op->factors++;
    return IK_OK;
}
// NOLINTEND(clang-analyzer-core.*)

/* The global phase matters only if the state is an output. Its varying part is RZ on a wire that is
 * still |0>: a hidden one, if the amplitudes take all others. */
static ik_status fuse_phases(compiler *work) {
    const ik_quantum_circuit *circuit = work->circuit;
    bool shows = false;
    for (int64_t i = 0; i < circuit->readouts.count; i++)
        shows |= circuit->readouts.items[i].is_state;
    if (!shows || circuit->is_noisy || circuit->phases.count == 0)
        return IK_OK;
    uint64_t taken = 0;
    for (int i = 0; i < circuit->amplitude_wires; i++)
        taken |= quantum_bit(circuit->amplitude_wire[i]);
    uint64_t wire = ~taken & (taken + 1);
    work->plan->bits += circuit->amplitude_wires == circuit->qubits;
    quantum_rotation rotation = {.site = {.flip = wire, .parity = wire, .is_diagonal = true}};
    for (int64_t i = 0; i < circuit->phases.count; i++) {
        rotation.factor = circuit->phases.items[i];
        IK_TRY(fuse(work, &rotation));
    }
    return IK_OK;
}

static ik_status fuse_rotations(compiler *work) {
    const ik_quantum_circuit *circuit = work->circuit;
    IK_TRY(LIST_RESERVE(work->plan->constants, circuit->matrices.count));
    for (int64_t i = 0; i < circuit->matrices.count; i++)
        LIST_PUSH(work->plan->constants) = circuit->matrices.items[i];
    IK_TRY(fuse_phases(work));
    for (int64_t i = 0; i < circuit->rotations.count; i++) {
        const quantum_rotation *rotation = &circuit->rotations.items[i];
        quantum_rotation parts[QUANTUM_MOST_PARTS];
        bool is_split = circuit->is_noisy && rotation->site.control[0];
        for (int k = 0, count = is_split ? quantum_remove_controls(rotation, parts) : 1; k < count;
             k++)
            IK_TRY(fuse(work, is_split ? &parts[k] : rotation));
    }
    return IK_OK;
}

static ik_status list_factors(compiler *work) {
    ik_quantum_plan *plan = work->plan;
    IK_TRY(LIST_RESERVE(plan->factors, work->links.count));
    for (int64_t i = 0; i < work->ops.count; i++) {
        quantum_fused *op = &work->ops.items[i];
        int32_t at = op->first_factor;
        op->first_factor = (int32_t)plan->factors.count;
        plan->factors.count += op->factors;
        for (int back = 1; back <= op->factors; back++, at = work->links.items[at].previous)
            plan->factors.items[plan->factors.count - back] = work->links.items[at].factor;
    }
    return IK_OK;
}

/* Plain rounding gives every Hadamard the same wrong norm, and the error grows with depth. So each
 * constant makes up for the excess of those before it, weighed by the share of the state. */
static void narrow_constants(const compiler *work) {
    double excess = 0;
    for (int64_t i = 0; i < work->ops.count; i++) {
        const quantum_fused *op = &work->ops.items[i];
        double share = op->site.control[1] ? 0.25 : op->site.control[0] ? 0.5 : 1;
        for (int k = 0; k < op->factors; k++) {
            quantum_factor factor = work->plan->factors.items[op->first_factor + k];
            if (factor.axis)
                continue;
            quantum_constant *constant = &work->plan->constants.items[factor.index];
            double squared_norm = 0;
            for (int part = 0; part < 4; part++) {
                double value = constant->wide[part];
                constant->narrow[part] = (float)(fabs(value) == 1 ? value : value * (1 - excess));
                squared_norm += (double)constant->narrow[part] * constant->narrow[part];
            }
            excess += share * (squared_norm - 1) / 2;
        }
    }
}

/* ---- The index's bits ---- */

static void assign_bit(compiler *work, uint64_t flip) {
    int rank = work->order.rank;
    span_include(&work->order, flip, QUANTUM_MAX_BITS);
    if (work->order.rank > rank)
        work->basis[rank] = flip;
}

static uint64_t new_flip(const compiler *work, uint64_t flip) {
    uint64_t coordinates;
    span_reduce(&work->order, flip, &coordinates);
    return coordinates;
}

static uint64_t new_parity(const compiler *work, uint64_t parity) {
    return parity ? quantum_products(work->basis, work->plan->bits, parity) : 0;
}

static void assign_bits(compiler *work) {
    const ik_quantum_circuit *circuit = work->circuit;
    for (int i = circuit->amplitude_wires - 1; i >= 0; i--)
        assign_bit(work, quantum_bit(circuit->amplitude_wire[i]));
    for (int64_t i = 0; i < work->ops.count && work->order.rank < work->plan->bits; i++)
        assign_bit(work, work->ops.items[i].site.flip);
    for (int wire = 0; wire < work->plan->bits; wire++)
        assign_bit(work, quantum_bit(wire));
    for (int64_t i = 0; i < work->ops.count; i++) {
        quantum_site *site = &work->ops.items[i].site;
        site->flip = new_flip(work, site->flip);
        site->parity = new_parity(work, site->parity);
        for (int k = 0; k < QUANTUM_MAX_CONTROLS; k++)
            site->control[k] = new_parity(work, site->control[k]);
    }
}

/* ---- Measurements, from the wires' final masks ---- */

static ik_status translate_observables(const ik_quantum_circuit *circuit, const uint64_t *flip,
                                       const uint64_t *parity, ik_quantum_plan *plan) {
    IK_TRY(LIST_RESERVE(plan->terms, circuit->terms.count));
    IK_TRY(LIST_RESERVE(plan->sum_starts, circuit->sum_ends.count + 1));
    IK_TRY(LIST_RESERVE(plan->observables, circuit->observables.count));
    for (int64_t i = 0; i < circuit->terms.count; i++) {
        quantum_term term = circuit->terms.items[i];
        LIST_PUSH(plan->terms) =
            (quantum_term){quantum_combine(flip, term.flip), quantum_combine(parity, term.parity),
                           term.coefficient};
    }
    LIST_PUSH(plan->sum_starts) = 0;
    for (int64_t i = 0; i < circuit->sum_ends.count; i++)
        LIST_PUSH(plan->sum_starts) = circuit->sum_ends.items[i];
    for (int64_t i = 0; i < circuit->observables.count; i++) {
        LIST_PUSH(plan->observables) = circuit->observables.items[i];
        plan->has_variance |= circuit->observables.items[i].is_variance;
    }
    return IK_OK;
}

enum { RUN_BITS = 5, TABLE_SIZE = 16 * (QUANTUM_MAX_BITS + 3) / 4 };

/* For quantum_look_up. The vectors have zeros after them, up to a multiple of four. */
static int32_t add_table(ik_quantum_plan *plan, const uint64_t *vectors) {
    int32_t start = (int32_t)plan->masks.count;
    for (int first = 0; first < plan->bits; first += 4)
        for (uint64_t choice = 0; choice < 16; choice++)
            LIST_PUSH(plan->masks) = quantum_combine(vectors + first, choice);
    return start;
}

/* Runs through the lowest bits of an outcome, then those of an index, and then the rest. */
static int32_t add_order(ik_quantum_plan *plan, const uint64_t *to_outcome, int wires) {
    uint64_t steps[QUANTUM_MAX_BITS + 3] = {0};
    quantum_span span = {0};
    for (int i = 0; span.rank < wires; i++) {
        bool is_of_index = i / RUN_BITS == 1;
        uint64_t step =
            is_of_index ? to_outcome[i - RUN_BITS] : quantum_bit(i < RUN_BITS ? i : i - RUN_BITS);
        steps[span.rank] = step; /* replaced by the next, unless it adds to the span */
        span_include(&span, step, wires);
    }
    return add_table(plan, steps);
}

static void translate_readout(quantum_readout readout, const int32_t *wires, const uint64_t *flip,
                              const uint64_t *parity, ik_quantum_plan *plan) {
    uint64_t to_index[QUANTUM_MAX_BITS + 3] = {0}, to_outcome[QUANTUM_MAX_BITS + 3] = {0};
    uint64_t measured = 0;
    int others = plan->bits - readout.wires;
    int segment_bits = readout.is_state ? 0 : quantum_segment_bits(others);
    for (int k = 0; k < readout.wires; k++) {
        measured |= quantum_bit(wires[k]);
        to_index[segment_bits + k] = flip[wires[k]];
        for (int bit = 0; bit < plan->bits; bit++)
            to_outcome[bit] |= (parity[wires[k]] >> bit & 1) << k;
    }
    /* In echelon form, so that a sum over the other wires moves through nearby memory. */
    quantum_span span = {0};
    for (int wire = 0; wire < plan->bits; wire++)
        if (!(measured & quantum_bit(wire)))
            span_include(&span, flip[wire], QUANTUM_MAX_BITS);
    readout.summed = (int32_t)plan->masks.count;
    for (int k = segment_bits - others; span.pivots; k++, span.pivots &= span.pivots - 1)
        *(k < 0 ? &LIST_PUSH(plan->masks) : &to_index[k]) = span.row[__builtin_ctzll(span.pivots)];
    readout.to_index = add_table(plan, to_index);
    readout.to_outcome = add_table(plan, to_outcome);
    readout.order = add_order(plan, to_outcome, readout.wires);
    LIST_PUSH(plan->readouts) = readout;
}

static ik_status translate_readouts(const ik_quantum_circuit *circuit, const uint64_t *flip,
                                    const uint64_t *parity, ik_quantum_plan *plan) {
    IK_TRY(LIST_RESERVE(plan->readouts, circuit->readouts.count));
    const int32_t *wires = circuit->readout_wires.items;
    for (int64_t i = 0; i < circuit->readouts.count; i++) {
        IK_TRY(LIST_RESERVE(plan->masks, 3 * TABLE_SIZE + QUANTUM_SEGMENT_BITS));
        translate_readout(circuit->readouts.items[i], wires, flip, parity, plan);
        wires += circuit->readouts.items[i].wires;
    }
    return IK_OK;
}

static ik_status compile(compiler *work) {
    const ik_quantum_circuit *circuit = work->circuit;
    ik_quantum_plan *plan = work->plan;
    IK_TRY(fuse_rotations(work));
    plan->info.state_columns = plan->is_noisy ? 0 : (int64_t)quantum_bit(plan->bits + 1);
    plan->info.fused_gates = work->ops.count;
    IK_TRY(list_factors(work));
    narrow_constants(work);
    assign_bits(work);

    uint64_t flip[QUANTUM_MAX_BITS] = {0}, parity[QUANTUM_MAX_BITS] = {0};
    for (int wire = 0; wire < plan->bits; wire++) {
        flip[wire] = new_flip(work, circuit->flip[wire]);
        parity[wire] = new_parity(work, circuit->parity[wire]);
    }
    IK_TRY(translate_observables(circuit, flip, parity, plan));
    IK_TRY(translate_readouts(circuit, flip, parity, plan));
    IK_TRY(quantum_make_transfers(plan, work->ops.items, work->ops.count));
    return plan->is_noisy ? IK_OK : quantum_make_schedules(plan, work->ops.items, work->ops.count);
}

ik_status ik_quantum_compile(const ik_quantum_circuit *circuit, ik_quantum_plan **plan) {
    if (!circuit || !plan)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", circuit ? "plan" : "circuit");
    *plan = NULL;
    if (!circuit->outputs)
        return IK_FAIL(IK_ERR_ARGUMENT, "the circuit has no measurement");
    compiler work = {.circuit = circuit, .plan = malloc(sizeof **plan)};
    if (!work.plan)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory for a plan");
    *work.plan = (ik_quantum_plan){
        .info = {.size = sizeof work.plan->info,
                 .qubits = circuit->qubits,
                 .inputs = circuit->inputs,
                 .weights = circuit->weights,
                 .outputs = circuit->outputs,
                 .gates = circuit->gates,
                 .checks_values = circuit->checks_values},
        .bits = circuit->qubits,
        .phase = {cos(circuit->phase), sin(circuit->phase)},
        .amplitudes = circuit->amplitudes,
        .amplitude_bits = circuit->amplitude_wires,
        .is_noisy = circuit->is_noisy,
        .starts_with_density = circuit->starts_with_density,
    };
    ik_status status = compile(&work);
    free(work.ops.items);
    free(work.links.items);
    if (status == IK_OK)
        *plan = work.plan;
    else
        ik_quantum_plan_destroy(work.plan);
    return status;
}

void ik_quantum_plan_destroy(ik_quantum_plan *plan) {
    if (!plan)
        return;
    for (int i = 0; i < QUANTUM_TILINGS; i++) {
        free(plan->owned[i].passes.items);
        free(plan->owned[i].sections.items);
        free(plan->owned[i].stages.items);
        free(plan->owned[i].ops.items);
        free(plan->owned[i].uses.items);
    }
    free(plan->transfers.items);
    free(plan->factors.items);
    free(plan->constants.items);
    free(plan->terms.items);
    free(plan->sum_starts.items);
    free(plan->observables.items);
    free(plan->readouts.items);
    free(plan->masks.items);
    free(plan);
}

ik_status ik_quantum_plan_describe(const ik_quantum_plan *plan, ik_quantum_plan_info *info) {
    if (!plan)
        return IK_FAIL(IK_ERR_ARGUMENT, "plan is NULL");
    return ik_write_sized("info", info, &plan->info, sizeof plan->info);
}
