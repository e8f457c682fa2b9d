/* Any text is either refused with a message, or gives a circuit whose probabilities sum to one. */
#include "fuzz.h"

#include <isokern/quantum.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SIMULATED_QUBITS = 10 };

const char *const fuzz_seeds[] = {
    "OPENQASM 2.0;\ninclude \"qelib1.inc\";\nqreg a[2];\nqreg b[3]; // two\ncreg c[2];\n"
    "opaque unknown(t) p;\ngate inner(t, u) p, q { rx(-t / 2 ^ u) p; barrier p, q; cx p, q; }\n"
    "gate outer(t) p, q, r { inner(sin(t), 1.5e-1) q, p; ccx p, q, r; U(t, 0, pi) r; }\n"
    "reset b;\nh a;\nouter((1 + .5) * ln(3)) a[0], b[1], b[2];\ncu3(1, 2, 3) b[0], a;\n"
    "c4x a[0], a[1], b[0], b[1], b[2];\nbarrier a, b;\nmeasure a -> c;\nt b[0];\n",
    "qreg q[2]; U(1, 2, 3) q; CX q[1], q[0];", NULL};

const char *const fuzz_words[] = {"(",        ")",     "[",
                                  "]",        "{",     "}",
                                  ",",        ";",     "->",
                                  "-",        "^",     "/",
                                  "\"",       "//",    "\n",
                                  "\r",       "0",     "7",
                                  "40",       ".",     "e",
                                  "1e999",    "pi",    "a",
                                  "b",        "c",     "p",
                                  "t",        "if",    "h ",
                                  "U",        "cx ",   "99999999999999999999",
                                  "gate ",    "qreg ", "creg ",
                                  "measure",  "outer", "inner",
                                  "sqrt(",    "\xff",  "reset ",
                                  "include ", NULL};

long fuzz_accepted;

static void require(int condition) {
    if (!condition)
        abort();
}

static void run(ik_quantum_circuit *circuit, int qubits) {
    ik_quantum_plan *plan;
    require(ik_quantum_add_probabilities(circuit, &(int32_t){0}, 1) == IK_OK);
    require(ik_quantum_compile(circuit, &plan) == IK_OK);
    if (qubits <= MOST_SIMULATED_QUBITS) {
        double shares[2] = {0};
        ik_tensor out = ik_matrix(shares, (ik_device){0}, IK_FLOAT64, 1, 2);
        ik_exec exec = {.size = sizeof exec};
        require(!ik_quantum_forward_workspace(plan, NULL, NULL, &out, NULL, &exec.workspace_bytes));
        exec.workspace = malloc(exec.workspace_bytes);
        require(ik_quantum_forward(&exec, plan, NULL, NULL, &out, NULL) == IK_OK);
        require(fabs(shares[0] + shares[1] - 1) < 1e-9);
        free(exec.workspace);
    }
    ik_quantum_plan_destroy(plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ik_quantum_circuit *circuit;
    int qubits;
    ik_status status =
        ik_quantum_read_qasm(size ? (const char *)data : "", size, &circuit, &qubits);
    if (status == IK_OK)
        run(circuit, qubits);
    else
        require(
            status == IK_ERR_FILE && !circuit &&
            (strncmp(ik_last_error(), "line ", 5) == 0 || strstr(ik_last_error(), "no qubits")));
    fuzz_accepted += status == IK_OK;
    ik_quantum_circuit_destroy(circuit);
    return 0;
}
