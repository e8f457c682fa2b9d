/* The transfers of a plan, from its fused ops. */
#include "quantum/compile/pauli_basis.h"
#include "quantum/compile/plan.h"
#include "quantum/compile/span.h"

static ik_status add_constants(ik_quantum_plan *plan, quantum_factor *factor) {
    IK_TRY(LIST_RESERVE(plan->constants, 4));
    *factor = (quantum_factor){.index = (int32_t)plan->constants.count, .axis = QUANTUM_MATRIX};
    plan->constants.count += 4;
    return IK_OK;
}

/* Turns rotations of a state vector into those of a density matrix. */
static ik_status square_factors(ik_quantum_plan *plan) {
    for (int64_t i = 0; i < plan->factors.count; i++) {
        quantum_factor *factor = &plan->factors.items[i];
        if (factor->axis) {
            factor->scale *= factor->axis <= QUANTUM_Z ? 2 : 1;
            continue;
        }
        const double *q = plan->constants.items[factor->index].wide;
        const double unitary[] = {q[0], -q[3], -q[2], -q[1], q[2], -q[1], q[0], q[3]};
        IK_TRY(add_constants(plan, factor));
        quantum_kraus_matrix(1, unitary, 1, plan->constants.items + factor->index);
    }
    return IK_OK;
}

/* Two bits of z at a time. A last one alone is paired with a bit of x, which it leaves as it is. */
static ik_status add_hadamards(ik_quantum_plan *plan, double scale) {
    for (int bit = 0; bit < plan->bits; bit += 2) {
        bool is_alone = bit + 1 == plan->bits;
        IK_TRY(LIST_RESERVE(plan->transfers, 1));
        IK_TRY(LIST_RESERVE(plan->factors, 1));
        LIST_PUSH(plan->transfers) =
            (quantum_transfer){.flip = {quantum_bit(bit), quantum_bit(bit + 1)},
                               .parity = {quantum_bit(bit), quantum_bit(bit + 1)},
                               .first_factor = (int32_t)plan->factors.count,
                               .factors = 1,
                               .bits = 2};
        quantum_factor *factor = &LIST_PUSH(plan->factors);
        IK_TRY(add_constants(plan, factor));
        for (int a = 0; a < 4; a++)
            for (int b = 0; b < 4; b++) {
                double entry = a & b & 1 ? -scale : scale;
                entry *= is_alone ? a / 2 == b / 2 : a & b & 2 ? -scale : scale;
                plan->constants.items[factor->index + a].wide[b] = entry;
                plan->constants.items[factor->index + a].narrow[b] = (float)entry;
            }
    }
    return IK_OK;
}

static quantum_transfer transfer_of(ik_quantum_plan *plan, const quantum_fused *op) {
    int n = plan->bits;
    quantum_transfer transfer = {.flip = {quantum_bit(n), op->site.flip},
                                 .parity = {quantum_bit(n), op->site.parity},
                                 .control = {op->site.control[0], op->site.control[1]},
                                 .first_factor = op->first_factor,
                                 .factors = (uint8_t)op->factors,
                                 .bits = op->kraus_wires == 2 ? 4 : 2,
                                 .is_signed = plan->is_noisy,
                                 .is_whole = op->kraus_wires > 0};
    for (int k = 0; plan->is_noisy && k < transfer.bits; k += 2) {
        const quantum_site *site = &op[k / 2].site;
        transfer.flip[k] = site->flip << n, transfer.parity[k] = site->parity << n;
        transfer.flip[k + 1] = site->parity, transfer.parity[k + 1] = site->flip;
    }
    for (int k = 0; k < op->factors; k++) {
        quantum_factor factor = plan->factors.items[op->first_factor + k];
        transfer.sources |= quantum_has_gradient(factor) << factor.source;
        int64_t count = factor.axis == QUANTUM_KRAUS ? (int64_t)factor.scale : op->factors;
        plan->most_parameters = ik_max(plan->most_parameters, count);
    }
    return transfer;
}

ik_status quantum_make_transfers(ik_quantum_plan *plan, const quantum_fused *ops, int64_t count) {
    if (plan->is_noisy)
        IK_TRY(square_factors(plan));
    if (plan->is_noisy && plan->amplitude_bits)
        IK_TRY(add_hadamards(plan, 1));
    IK_TRY(LIST_RESERVE(plan->transfers, count));
    int used_bits = plan->is_noisy || plan->amplitude_bits ? plan->bits : 0;
    for (int64_t i = 0; i < count; i += ik_max(1, ops[i].kraus_wires)) {
        quantum_transfer transfer = transfer_of(plan, &ops[i]);
        used_bits = (int)ik_max(used_bits, bit_length(ops[i].site.flip));
        transfer.idle_bits = (uint8_t)(plan->bits - used_bits);
        LIST_PUSH(plan->transfers) = transfer;
    }
    return plan->is_noisy ? add_hadamards(plan, 0.5) : IK_OK;
}
