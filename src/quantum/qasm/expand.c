/* Expands a checked OpenQASM program into the simulator's gates. */
#include "quantum/qasm/reader.h"

#include <math.h>

/* `outer` is the statement being expanded. Each level's angles lie on `stack`. */
static bool expand(qasm_reader *reader, const qasm_call *outer, const qasm_call *call,
                   const int32_t *wires, const double *parameters, double *stack) {
    const qasm_symbol *gate = call->gate;
    if (call->operators)
        qasm_evaluate(reader->operators.items + call->first_operator, call->operators, parameters,
                      stack);
    for (int i = 0; i < gate->angles; i++)
        if (!isfinite(stack[i])) // NOLINT(clang-analyzer-core.CallAndMessage): one per angle
            return FAIL_AT(outer->line, "an angle of '%.*s' is not finite", NAME(gate->name));
    if (gate->native) {
        ik_quantum_angle angles[3];
        for (int i = 0; i < gate->angles; i++)
            angles[i] = (ik_quantum_angle){.value = stack[i]};
        /* The statements were checked, so only memory can fail. */
        return ik_quantum_add_gate(reader->circuit, gate->native, wires, gate->qubits, angles,
                                   gate->angles, gate->is_adjoint) == IK_OK ||
               qasm_out_of_memory(reader);
    }
    for (int i = 0; i < gate->count; i++) {
        const qasm_call *inner = &reader->bodies.items[gate->first + i];
        int32_t inner_wires[IK_QUANTUM_MAX_QUBITS];
        for (int k = 0; k < inner->gate->qubits; k++)
            inner_wires[k] = wires[reader->operands.items[inner->first_operand + k].first];
        if (!expand(reader, outer, inner, inner_wires, stack, stack + gate->angles))
            return false;
    }
    return true;
}

static bool expand_statement(qasm_reader *reader, const qasm_call *call, double *stack) {
    const qasm_operand *operands = reader->operands.items + call->first_operand;
    for (int repeat = 0; repeat < call->repeats; repeat++) {
        int32_t wires[IK_QUANTUM_MAX_QUBITS];
        for (int k = 0; k < call->gate->qubits; k++)
            wires[k] = operands[k].first + (operands[k].is_register ? repeat : 0);
        if (!expand(reader, call, call, wires, NULL, stack))
            return false;
    }
    return true;
}

bool qasm_expand(qasm_reader *reader) {
    if (ik_quantum_circuit_create(reader->qubits, &reader->circuit) != IK_OK)
        return qasm_out_of_memory(reader);
    size_t depth = QASM_STACK;
    for (const qasm_symbol *symbol = reader->newest; symbol; symbol = symbol->older)
        depth += (size_t)symbol->angles;
    double *stack;
    if (IK_NEW(&reader->pool, stack, (int64_t)depth) != IK_OK)
        return qasm_out_of_memory(reader);
    for (int i = 0; i < reader->program.count; i++)
        if (!expand_statement(reader, &reader->program.items[i], stack))
            return false;
    return true;
}
