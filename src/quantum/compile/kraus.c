/* Channels that are given by their Kraus operators. */
#include "quantum/compile/circuit.h"
#include "quantum/compile/pauli_basis.h"

#include <math.h>

static const char *const name = "a Kraus channel";

static int numbers_in(int wires, int count) {
    return count << (2 * wires + 1);
}

void quantum_kraus_matrix(int wires, const double *operators, int count, quantum_constant *out) {
    int size = 1 << 2 * wires;
    for (int entry = 0; entry < size * size; entry++) {
        double sum = 0, sign;
        for (int at = 0; at < numbers_in(wires, count); at++) {
            int partner = quantum_sandwich(wires, entry / size, entry % size, at, &sign);
            sum += sign * operators[at] * operators[partner];
        }
        out[entry / 4].wide[entry % 4] = sum / (1 << wires);
        out[entry / 4].narrow[entry % 4] = (float)(sum / (1 << wires));
    }
}

static ik_status check_sizes(const ik_quantum_circuit *circuit, const int32_t *wires,
                             int wire_count, int count) {
    uint64_t bits;
    IK_TRY(quantum_check_wires(circuit, name, wires, wire_count, &bits));
    if (wire_count < 1 || wire_count > 2)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s takes one or two wires, not %d", name, wire_count);
    if (count < 1 || count > IK_QUANTUM_MAX_KRAUS)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s takes 1 to %d operators, not %d", name,
                       IK_QUANTUM_MAX_KRAUS, count);
    return quantum_check_noisy_size(circuit);
}

static ik_status append(ik_quantum_circuit *circuit, const int32_t *wires, int wire_count,
                        quantum_factor factor) {
    IK_TRY(quantum_admit_gate(circuit, name, wires, wire_count));
    for (int i = 0; i < wire_count; i++)
        LIST_PUSH(circuit->rotations) = (quantum_rotation){
            .site = {.flip = circuit->flip[wires[i]], .parity = circuit->parity[wires[i]]},
            .factor = factor,
            .kraus_wires = (uint8_t)wire_count};
    circuit->is_noisy = true;
    return IK_OK;
}

ik_status ik_quantum_add_kraus(ik_quantum_circuit *circuit, const int32_t *wires, int wire_count,
                               const double *matrices, int count) {
    IK_TRY(check_sizes(circuit, wires, wire_count, count));
    if (!matrices)
        return IK_FAIL(IK_ERR_ARGUMENT, "matrices is NULL");
    int size = 1 << 2 * wire_count, constants = size * size / 4;
    IK_TRY(LIST_RESERVE(circuit->matrices, constants));
    quantum_constant *matrix = circuit->matrices.items + circuit->matrices.count;
    quantum_kraus_matrix(wire_count, matrices, count, matrix);
    for (int b = 0; b < size; b++) {
        double error = fabs(matrix[b / 4].wide[b % 4] - (b == 0));
        if (!(error <= QUANTUM_TRACE_TOLERANCE))
            return IK_FAIL(IK_ERR_VALUE,
                           "the Kraus operators are not trace preserving: the sum of K* K is %.3g "
                           "from the identity",
                           error);
    }
    IK_TRY(append(
        circuit, wires, wire_count,
        (quantum_factor){.index = (int32_t)circuit->matrices.count, .axis = QUANTUM_MATRIX}));
    circuit->matrices.count += constants;
    return IK_OK;
}

ik_status ik_quantum_add_varying_kraus(ik_quantum_circuit *circuit, const int32_t *wires,
                                       int wire_count, int source, int64_t first, int count) {
    IK_TRY(check_sizes(circuit, wires, wire_count, count));
    if ((source != IK_QUANTUM_INPUT && source != IK_QUANTUM_WEIGHT) || first < 0 ||
        first > IK_QUANTUM_MAX_INDEX)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s has a source or a first index out of range", name);
    int numbers = numbers_in(wire_count, count);
    IK_TRY(
        append(circuit, wires, wire_count,
               (quantum_factor){numbers, (int32_t)first, (uint8_t)source, QUANTUM_KRAUS, false}));
    quantum_widen(circuit, source, first + numbers);
    circuit->checks_values = true;
    return IK_OK;
}
