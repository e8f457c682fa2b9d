/* quantum.h. Building a circuit holds the GIL, so that only one thread at a time does it. */
#include "binding.h"

#define WIRES(index) c->at[index].p, (int)c->at[index].count

/* clang-format off */
#define A(name) FIELD(ik_quantum_amplitudes, name)
#define P(name) FIELD(ik_quantum_plan_info, name)
static const field
    amplitude_fields[] = {A(first_input), A(count), A(is_complex), A(norm), A(padding), {0}},
    plan_fields[] = {P(qubits), P(outputs), P(fused_gates), P(state_columns), P(checks_values),
                     {0}};
/* clang-format on */

FUNCTION(quantum_create, "i") {
    ik_quantum_circuit *circuit;
    bool ok = succeeded(ik_quantum_circuit_create(c->at[0].i, &circuit));
    return ok ? new_handle('C', circuit) : NULL;
}

/* Gives the circuit and its qubits, from an array of bytes. */
FUNCTION(quantum_read_qasm, "f") {
    ik_quantum_circuit *circuit;
    int qubits;
    bool ok = WITHOUT_GIL(c, ik_quantum_read_qasm(T(0)->data, T(0)->shape[0], &circuit, &qubits));
    return ok ? Py_BuildValue("Ni", new_handle('C', circuit), qubits) : NULL;
}

FUNCTION(quantum_add_gate, "Cs*i*Ai") {
    const argument *a = c->at;
    return none_if(
        succeeded(ik_quantum_add_gate(a[0].p, a[1].s, WIRES(2), a[3].p, (int)a[3].count, a[4].i)));
}

FUNCTION(quantum_add_unitary, "C*im") {
    return none_if(succeeded(ik_quantum_add_unitary(c->at[0].p, WIRES(1), c->at[2].p)));
}

FUNCTION(quantum_add_kraus, "C*imi") {
    return none_if(succeeded(ik_quantum_add_kraus(c->at[0].p, WIRES(1), c->at[2].p, c->at[3].i)));
}

FUNCTION(quantum_add_varying_kraus, "C*iili") {
    const argument *a = c->at;
    return none_if(
        succeeded(ik_quantum_add_varying_kraus(a[0].p, WIRES(1), a[2].i, a[3].l, a[4].i)));
}

FUNCTION(quantum_add_density_matrix, "C*il") {
    return none_if(succeeded(ik_quantum_add_density_matrix(c->at[0].p, WIRES(1), c->at[2].l)));
}

FUNCTION(quantum_add_amplitudes, "C*i") {
    ik_quantum_amplitudes amplitudes = {sizeof amplitudes};
    return none_if(read_keywords(c, amplitude_fields, &amplitudes) &&
                   succeeded(ik_quantum_add_amplitudes(c->at[0].p, WIRES(1), &amplitudes)));
}

FUNCTION(quantum_add_observable, "C*Ti") {
    const argument *a = c->at;
    return none_if(succeeded(a[2].i ? ik_quantum_add_variance(a[0].p, a[1].p, a[1].count)
                                    : ik_quantum_add_expectation(a[0].p, a[1].p, a[1].count)));
}

FUNCTION(quantum_add_probabilities, "C*i") {
    return none_if(succeeded(ik_quantum_add_probabilities(c->at[0].p, WIRES(1))));
}

FUNCTION(quantum_add_state, "C") {
    return none_if(succeeded(ik_quantum_add_state(c->at[0].p)));
}

/* Gives the plan and its description. */
FUNCTION(quantum_compile, "C") {
    ik_quantum_plan *plan;
    ik_quantum_plan_info info = {sizeof info};
    if (!WITHOUT_GIL(c, ik_quantum_compile(c->at[0].p, &plan)))
        return NULL;
    ik_quantum_plan_describe(plan, &info);
    return Py_BuildValue("NN", new_handle('P', plan), fields_to_dict(plan_fields, &info));
}

FUNCTION(quantum_forward, "Ptfttv") {
    return RUN_BATCH(c, ik_quantum_forward, ik_quantum_forward_workspace, c->at[0].p, T(1), T(2),
                     T(3), T(4));
}

FUNCTION(quantum_backward, "Ptftttfv") {
    return RUN_BATCH(c, ik_quantum_backward, ik_quantum_backward_workspace, c->at[0].p, T(1), T(2),
                     T(3), T(4), T(5), T(6));
}

/* A list of tensors, two for each direction. */
#define DIRECTIONS(index) (const ik_quantum_direction *)c->at[index].p, (int)c->at[index].count / 2

FUNCTION(quantum_derivative, "Ptf*ttv") {
    return RUN_BATCH(c, ik_quantum_derivative, ik_quantum_derivative_workspace, c->at[0].p, T(1),
                     T(2), DIRECTIONS(3), T(4));
}

FUNCTION(quantum_derivative_backward, "Ptf*tttfv") {
    return RUN_BATCH(c, ik_quantum_derivative_backward, ik_quantum_derivative_backward_workspace,
                     c->at[0].p, T(1), T(2), DIRECTIONS(3), T(4), T(5), T(6));
}

/* The bytes that the forward or the backward pass would need, for so many output columns. */
FUNCTION(quantum_workspace, "Ptfli") {
    ik_tensor out = ik_matrix(NULL, T(1)->device, T(1)->dtype, T(1)->shape[0], c->at[3].l);
    size_t bytes;
    const ik_quantum_plan *plan = c->at[0].p;
    ik_status status =
        c->at[4].i ? ik_quantum_backward_workspace(plan, T(1), T(2), NULL, &out, T(1), T(2), &bytes)
                   : ik_quantum_forward_workspace(plan, T(1), T(2), &out, NULL, &bytes);
    return succeeded(status) ? PyLong_FromSize_t(bytes) : NULL;
}

FUNCTION(quantum_sample, "tuut") {
    return none_if(WITHOUT_GIL(c, ik_quantum_sample(T(0), c->at[1].u, c->at[2].u, T(3))));
}

FUNCTION(quantum_draw, "tluuttv") {
    return RUN_BATCH(c, ik_quantum_draw, ik_quantum_draw_workspace, T(0), c->at[1].l, c->at[2].u,
                     c->at[3].u, T(4), T(5));
}
