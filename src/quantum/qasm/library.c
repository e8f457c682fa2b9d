/* The gates of qelib1.inc, each up to a global phase, which no outcome shows. */
#include "quantum/qasm/reader.h"

const qasm_native qasm_natives[] = {
    {"U", "U3", 3, 1, false},
    {"CX", "CNOT", 0, 2, false},
    {"u", "U3", 3, 1, false},
    {"u3", "U3", 3, 1, false},
    {"u1", "RZ", 1, 1, false},
    {"p", "RZ", 1, 1, false},
    {"rx", "RX", 1, 1, false},
    {"ry", "RY", 1, 1, false},
    {"rz", "RZ", 1, 1, false},
    {"id", "Identity", 0, 1, false},
    {"x", "PauliX", 0, 1, false},
    {"y", "PauliY", 0, 1, false},
    {"z", "PauliZ", 0, 1, false},
    {"h", "Hadamard", 0, 1, false},
    {"s", "S", 0, 1, false},
    {"sdg", "S", 0, 1, true},
    {"t", "T", 0, 1, false},
    {"tdg", "T", 0, 1, true},
    {"sx", "SX", 0, 1, false},
    {"sxdg", "SX", 0, 1, true},
    {"cx", "CNOT", 0, 2, false},
    {"cy", "CY", 0, 2, false},
    {"cz", "CZ", 0, 2, false},
    {"swap", "SWAP", 0, 2, false},
    {"crx", "CRX", 1, 2, false},
    {"cry", "CRY", 1, 2, false},
    {"crz", "CRZ", 1, 2, false},
    {"cu1", "ControlledPhaseShift", 1, 2, false},
    {"cp", "ControlledPhaseShift", 1, 2, false},
    {"rxx", "IsingXX", 1, 2, false},
    {"rzz", "IsingZZ", 1, 2, false},
    {"ccx", "Toffoli", 0, 3, false},
    {"cswap", "CSWAP", 0, 3, false},
    {0},
};

/* A phase with one more control is half of it with the last control, less half with that control
 * flipped by the others, and half with the others alone. */
const char qasm_library[] =
    "gate u0(t) a { }"
    "gate u2(f, l) a { U(pi / 2, f, l) a; }"
    "gate ch a, b { ry(-pi / 4) b; cz a, b; ry(pi / 4) b; }"
    "gate csx a, b { h b; cp(pi / 2) a, b; h b; }"
    "gate cu3(t, f, l) a, b { cp(l) a, b; cry(t) a, b; cp(f) a, b; }"
    "gate cu(t, f, l, g) a, b { p(g) a; cu3(t, f, l) a, b; }"
    "gate _c2p(l) a, b, c { cp(l / 2) b, c; cx a, b; cp(-l / 2) b, c; cx a, b; cp(l / 2) a, c; }"
    "gate _c3p(l) a, b, c, d {"
    "  cp(l / 2) c, d; ccx a, b, c; cp(-l / 2) c, d; ccx a, b, c; _c2p(l / 2) a, b, d; }"
    "gate c3x a, b, c, d { h d; _c3p(pi) a, b, c, d; h d; }"
    "gate c3sqrtx a, b, c, d { h d; _c3p(pi / 2) a, b, c, d; h d; }"
    "gate c4x a, b, c, d, e { h e; cp(pi / 2) d, e; c3x a, b, c, d; cp(-pi / 2) d, e;"
    "  c3x a, b, c, d; _c3p(pi / 2) a, b, c, e; h e; }"
    "gate rccx a, b, c { cz a, c; ccx a, b, c; cp(pi / 2) a, b; }"
    "gate rc3x a, b, c, d {"
    "  cp(pi / 2) a, b; _c2p(pi) a, b, d; c3x a, b, c, d; _c2p(pi / 2) a, b, c; }";
