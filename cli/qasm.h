/* Reads OpenQASM 2. It prints nothing, and needs nothing else of the command line. */
#ifndef CLI_QASM_H
#define CLI_QASM_H

#include <isokern/quantum.h>

enum {
    QASM_MAX_BYTES = 64 << 20,
    QASM_MAX_NESTING = 256, /* of an expression, and of gates within gates */
    QASM_MAX_ARGUMENTS = 1024,
    QASM_MAX_WORK = 1 << 27 /* calls, arguments and operators, once the gates are expanded */
};

typedef struct qasm_result {
    ik_quantum_circuit *circuit; /* the gates alone; the caller destroys it */
    int qubits;
    int line; /* of the failure, or 0 */
    char message[256];
} qasm_result;

/* `text` has a zero after its `length` bytes. IK_ERR_FILE for a fault in it, or IK_ERR_MEMORY.
 * All limits are checked before any gate is expanded. */
ik_status qasm_read(const char *text, size_t length, qasm_result *result);

#endif
