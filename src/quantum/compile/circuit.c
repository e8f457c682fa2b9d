/* Creating a circuit, its starting state and its measurements. */
#include "quantum/compile/circuit.h"

#include <math.h>

ik_status ik_quantum_circuit_create(int qubits, ik_quantum_circuit **circuit) {
    if (!circuit)
        return IK_FAIL(IK_ERR_ARGUMENT, "circuit is NULL");
    *circuit = NULL;
    if (qubits < 1)
        return IK_FAIL(IK_ERR_ARGUMENT, "a circuit needs at least 1 qubit, not %d", qubits);
    if (qubits > IK_QUANTUM_MAX_QUBITS)
        return IK_FAIL(IK_ERR_ARGUMENT, "%d qubits are too many for memory: the limit is %d",
                       qubits, IK_QUANTUM_MAX_QUBITS);
    ik_quantum_circuit *made = malloc(sizeof *made);
    if (!made)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory for a circuit");
    *made = (ik_quantum_circuit){.qubits = qubits};
    for (int wire = 0; wire < QUANTUM_MAX_BITS; wire++)
        made->flip[wire] = made->parity[wire] = quantum_bit(wire);
    *circuit = made;
    return IK_OK;
}

void ik_quantum_circuit_destroy(ik_quantum_circuit *circuit) {
    if (!circuit)
        return;
    free(circuit->rotations.items);
    free(circuit->matrices.items);
    free(circuit->phases.items);
    free(circuit->terms.items);
    free(circuit->sum_ends.items);
    free(circuit->observables.items);
    free(circuit->readouts.items);
    free(circuit->readout_wires.items);
    free(circuit);
}

ik_status quantum_check_wires(const ik_quantum_circuit *circuit, const char *what,
                              const int32_t *wires, int count, uint64_t *bits) {
    *bits = 0;
    if (!circuit)
        return IK_FAIL(IK_ERR_ARGUMENT, "circuit is NULL");
    if (count < 0 || (count > 0 && !wires))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s has no list of wires", what);
    for (int i = 0; i < count; i++) {
        if (wires[i] < 0 || wires[i] >= circuit->qubits)
            return IK_FAIL(IK_ERR_ARGUMENT, "%s names wire %d, but the circuit has wires 0 to %d",
                           what, wires[i], circuit->qubits - 1);
        if (*bits & quantum_bit(wires[i]))
            return IK_FAIL(IK_ERR_ARGUMENT, "%s names wire %d twice", what, wires[i]);
        *bits |= quantum_bit(wires[i]);
    }
    return IK_OK;
}

ik_status ik_quantum_add_amplitudes(ik_quantum_circuit *circuit, const int32_t *wires,
                                    int wire_count, const ik_quantum_amplitudes *amplitudes) {
    const char *what = "the amplitude embedding";
    ik_quantum_amplitudes given = {0};
    uint64_t bits;
    IK_TRY(quantum_check_wires(circuit, what, wires, wire_count, &bits));
    IK_TRY(ik_read_sized("amplitudes", amplitudes, &given, sizeof given));
    if (circuit->outputs)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s comes after a measurement", what);
    if (circuit->amplitude_wires || (bits & circuit->used_wires))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s must come once, before any gate on its wires", what);
    if (wire_count < 1 || given.count < 1 || given.count > (int64_t)quantum_bit(wire_count))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s cannot put %" PRId64 " amplitudes on %d wires", what,
                       given.count, wire_count);
    if (given.first_input < 0 || given.first_input > IK_QUANTUM_MAX_INDEX ||
        given.norm < IK_QUANTUM_NORMALIZE || given.norm > IK_QUANTUM_ANY_NORM)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s has a first_input or norm out of range", what);
    if (!isfinite(given.padding))
        return IK_FAIL(IK_ERR_VALUE, "%s has padding that is not finite", what);
    given.is_complex = given.is_complex != 0;
    circuit->amplitudes = given;
    circuit->amplitude_wires = wire_count;
    memcpy(circuit->amplitude_wire, wires, (size_t)wire_count * sizeof *wires);
    quantum_widen(circuit, IK_QUANTUM_INPUT, given.first_input + (given.count << given.is_complex));
    circuit->checks_values |= given.norm != IK_QUANTUM_ANY_NORM;
    return IK_OK;
}

ik_status quantum_check_noisy_size(const ik_quantum_circuit *circuit) {
    if (!circuit || circuit->qubits <= IK_QUANTUM_MAX_NOISY_QUBITS)
        return IK_OK;
    return IK_FAIL(IK_ERR_MEMORY,
                   "%d qubits are too many for noise: a density matrix would take %.4g GiB in "
                   "float32, and the limit is %d qubits",
                   circuit->qubits, ldexp(4, 2 * circuit->qubits - 30),
                   IK_QUANTUM_MAX_NOISY_QUBITS);
}

ik_status ik_quantum_add_density_matrix(ik_quantum_circuit *circuit, const int32_t *wires,
                                        int wire_count, int64_t first_input) {
    const ik_quantum_amplitudes first = {sizeof first, first_input, 1, true,
                                         .norm = IK_QUANTUM_ANY_NORM};
    IK_TRY(quantum_check_noisy_size(circuit));
    IK_TRY(ik_quantum_add_amplitudes(circuit, wires, wire_count, &first));
    circuit->amplitudes.count = (int64_t)quantum_bit(2 * wire_count);
    quantum_widen(circuit, IK_QUANTUM_INPUT, first_input + 2 * circuit->amplitudes.count);
    circuit->is_noisy = circuit->starts_with_density = true;
    return IK_OK;
}

/* ---- Observables. Until close_sum, a term is coefficient * its word, with Y = iXZ. ---- */

static int count_y(quantum_term term) {
    return __builtin_popcountll(term.flip & term.parity);
}

static ik_status read_term(const ik_quantum_term *given, int qubits, quantum_term *term) {
    *term = (quantum_term){.coefficient = given->coefficient};
    if (!isfinite(given->coefficient))
        return IK_FAIL(IK_ERR_VALUE, "an observable has a coefficient that is not finite");
    const char *word = given->word ? given->word : "";
    if (strspn(word, "IXYZ") != (size_t)qubits || word[qubits])
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the Pauli word '%.60s' must have one of I, X, Y and Z for each of %d wires",
                       word, qubits);
    for (int wire = 0; wire < qubits; wire++) {
        term->flip |= (uint64_t)(word[wire] == 'X' || word[wire] == 'Y') << wire;
        term->parity |= (uint64_t)(word[wire] == 'Z' || word[wire] == 'Y') << wire;
    }
    return IK_OK;
}

/* Writes the terms of the square. Words that anticommute cancel. */
static int64_t square(const quantum_term *terms, int64_t count, quantum_term *out) {
    int64_t written = 0;
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = i; j < count; j++) {
            quantum_term a = terms[i], b = terms[j];
            quantum_term product = {a.flip ^ b.flip, a.parity ^ b.parity,
                                    (i == j ? 1 : 2) * a.coefficient * b.coefficient};
            int power_of_i =
                count_y(a) + count_y(b) + 2 * quantum_parity(a.parity & b.flip) - count_y(product);
            if (power_of_i & 2)
                product.coefficient = -product.coefficient;
            if (!(power_of_i & 1))
                out[written++] = product;
        }
    return written;
}

static int compare_terms(const void *first, const void *second) {
    const quantum_term *a = first, *b = second;
    if (a->flip != b->flip)
        return a->flip < b->flip ? -1 : 1;
    if (a->parity != b->parity)
        return a->parity < b->parity ? -1 : 1;
    return (a->coefficient > b->coefficient) - (a->coefficient < b->coefficient);
}

/* Appends the terms as one sum, with equal flips together and equal words merged. They lie in the
 * list's spare room. */
static void close_sum(ik_quantum_circuit *circuit, quantum_term *terms, int64_t count) {
    qsort(terms, (size_t)count, sizeof *terms, compare_terms);
    for (int64_t i = 0; i < count;) {
        quantum_term term = terms[i++];
        for (; i < count && terms[i].flip == term.flip && terms[i].parity == term.parity; i++)
            term.coefficient += terms[i].coefficient;
        if (count_y(term) & 2)
            term.coefficient = -term.coefficient;
        LIST_PUSH(circuit->terms) = term;
    }
    LIST_PUSH(circuit->sum_ends) = (int32_t)circuit->terms.count;
}

static ik_status add_observable(ik_quantum_circuit *circuit, const ik_quantum_term *given,
                                int64_t count, bool is_variance) {
    if (!circuit || !given || count < 1)
        return IK_FAIL(IK_ERR_ARGUMENT, "an observable needs a circuit and at least one term");
    if (is_variance && count > IK_QUANTUM_MAX_VARIANCE_TERMS)
        return IK_FAIL(IK_ERR_ARGUMENT, "a variance of %" PRId64 " terms: the limit is %d", count,
                       IK_QUANTUM_MAX_VARIANCE_TERMS);
    int64_t room = count + (is_variance ? count * (count + 1) / 2 : 0);
    if (room > IK_QUANTUM_MAX_TERMS - circuit->terms.count)
        return IK_FAIL(IK_ERR_ARGUMENT, "the observables have more than %d terms, the limit",
                       IK_QUANTUM_MAX_TERMS);
    IK_TRY(LIST_RESERVE(circuit->terms, room));
    IK_TRY(LIST_RESERVE(circuit->sum_ends, 2));
    IK_TRY(LIST_RESERVE(circuit->observables, 1));
    quantum_term *terms = circuit->terms.items + circuit->terms.count;
    for (int64_t i = 0; i < count; i++)
        IK_TRY(read_term(&given[i], circuit->qubits, &terms[i]));

    LIST_PUSH(circuit->observables) =
        (quantum_observable){circuit->outputs++, (int32_t)circuit->sum_ends.count, is_variance};
    int64_t squared = is_variance ? square(terms, count, terms + count) : 0;
    close_sum(circuit, terms, count);
    if (is_variance)
        close_sum(circuit, terms + count, squared);
    return IK_OK;
}

ik_status ik_quantum_add_expectation(ik_quantum_circuit *circuit, const ik_quantum_term *terms,
                                     int64_t count) {
    return add_observable(circuit, terms, count, false);
}

ik_status ik_quantum_add_variance(ik_quantum_circuit *circuit, const ik_quantum_term *terms,
                                  int64_t count) {
    return add_observable(circuit, terms, count, true);
}

/* ---- Probabilities and the state ---- */

enum { MOST_READOUTS = 1 << 14 };

static ik_status add_readout(ik_quantum_circuit *circuit, const int32_t *wires, int count,
                             bool is_state) {
    uint64_t bits;
    IK_TRY(quantum_check_wires(circuit, "the measurement", wires, count, &bits));
    if (count < 1)
        return IK_FAIL(IK_ERR_ARGUMENT, "probabilities need at least one wire");
    if (circuit->readouts.count == MOST_READOUTS)
        return IK_FAIL(IK_ERR_ARGUMENT, "more than %d sets of probabilities", MOST_READOUTS);
    IK_TRY(LIST_RESERVE(circuit->readouts, 1));
    IK_TRY(LIST_RESERVE(circuit->readout_wires, count));
    LIST_PUSH(circuit->readouts) =
        (quantum_readout){.column = circuit->outputs, .wires = count, .is_state = is_state};
    for (int i = count - 1; i >= 0; i--)
        LIST_PUSH(circuit->readout_wires) = wires[i];
    circuit->outputs += (int64_t)quantum_bit(is_state ? (count << circuit->is_noisy) + 1 : count);
    return IK_OK;
}

ik_status ik_quantum_add_probabilities(ik_quantum_circuit *circuit, const int32_t *wires,
                                       int wire_count) {
    return add_readout(circuit, wires, wire_count, false);
}

ik_status ik_quantum_add_state(ik_quantum_circuit *circuit) {
    int32_t wires[IK_QUANTUM_MAX_QUBITS];
    for (int wire = 0; wire < IK_QUANTUM_MAX_QUBITS; wire++)
        wires[wire] = wire;
    return add_readout(circuit, wires, circuit ? circuit->qubits : 0, true);
}
