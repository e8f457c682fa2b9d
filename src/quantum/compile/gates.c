/* Gates as CNOTs, rotations in SU(2) and a global phase. */
#include "quantum/compile/circuit.h"

#include <complex.h>
#include <math.h>

enum { END = 0, CNOT = QUANTUM_MATRIX + 1, PHASE }; /* beside the axes */
enum { PI = -1, ANY_WIRES = -1, MOST_STEPS = 8, MOST_ROTATIONS = 16 };

/* A rotation by scale * (angle number `angle`, or pi). Wires are the gate's own, from 0. */
typedef struct step {
    int kind, target;
    unsigned controls; /* a bit for each */
    int angle;
    double scale;
} step;

#define CONTROLLED(controls, axis, target, angle, scale) \
    { QUANTUM_##axis, target, controls, angle, scale }
#define R(axis, target, angle, scale) CONTROLLED(0, axis, target, angle, scale)
#define CX(control, target) \
    { CNOT, target, 1U << (control), PI, 0 }
#define GLOBAL(angle, scale) \
    { PHASE, 0, 0, angle, scale }
#define SHIFT(target, angle, scale) R(Z, target, angle, scale), GLOBAL(angle, (scale) / 2.0)
#define CONTROLLED_SHIFT(angle, scale) \
    CONTROLLED(1, Z, 1, angle, scale), SHIFT(0, angle, (scale) / 2.0)
#define TOFFOLI CONTROLLED(3, X, 2, PI, 1), CONTROLLED_SHIFT(PI, 0.5)

static const struct gate {
    const char *name;
    int wires, angles;
    step steps[MOST_STEPS];
} gates[] = {
    {"CNOT", 2, 0, {CX(0, 1)}},
    {"RX", 1, 1, {R(X, 0, 0, 1)}},
    {"RY", 1, 1, {R(Y, 0, 0, 1)}},
    {"RZ", 1, 1, {R(Z, 0, 0, 1)}},
    {"Rot", 1, 3, {R(Z, 0, 0, 1), R(Y, 0, 1, 1), R(Z, 0, 2, 1)}},
    {"U3", 1, 3, {SHIFT(0, 2, 1), R(Y, 0, 0, 1), SHIFT(0, 1, 1)}},
    {"PhaseShift", 1, 1, {SHIFT(0, 0, 1)}},
    {"Hadamard", 1, 0, {SHIFT(0, PI, 1), R(Y, 0, PI, 0.5)}},
    {"PauliX", 1, 0, {R(X, 0, PI, 1), GLOBAL(PI, 0.5)}},
    {"PauliY", 1, 0, {R(Y, 0, PI, 1), GLOBAL(PI, 0.5)}},
    {"PauliZ", 1, 0, {SHIFT(0, PI, 1)}},
    {"S", 1, 0, {SHIFT(0, PI, 0.5)}},
    {"T", 1, 0, {SHIFT(0, PI, 0.25)}},
    {"SX", 1, 0, {R(X, 0, PI, 0.5), GLOBAL(PI, 0.25)}},
    {"CY", 2, 0, {R(Z, 1, PI, -0.5), CX(0, 1), R(Z, 1, PI, 0.5)}},
    {"CZ", 2, 0, {CONTROLLED_SHIFT(PI, 1)}},
    {"SWAP", 2, 0, {CX(0, 1), CX(1, 0), CX(0, 1)}},
    {"Toffoli", 3, 0, {TOFFOLI}},
    {"CSWAP", 3, 0, {CX(2, 1), TOFFOLI, CX(2, 1)}},
    {"CRX", 2, 1, {CONTROLLED(1, X, 1, 0, 1)}},
    {"CRY", 2, 1, {CONTROLLED(1, Y, 1, 0, 1)}},
    {"CRZ", 2, 1, {CONTROLLED(1, Z, 1, 0, 1)}},
    {"ControlledPhaseShift", 2, 1, {CONTROLLED_SHIFT(0, 1)}},
    {"IsingXX", 2, 1, {CX(0, 1), R(X, 0, 0, 1), CX(0, 1)}},
    {"IsingYY", 2, 1, {R(Z, 1, PI, -0.5), CX(0, 1), R(Y, 0, 0, 1), CX(0, 1), R(Z, 1, PI, 0.5)}},
    {"IsingZZ", 2, 1, {CX(0, 1), R(Z, 1, 0, 1), CX(0, 1)}},
    {"MultiRZ", ANY_WIRES, 1, {R(Z, 0, 0, 1)}}, /* between CNOTs from the other wires */
    {"BasisBit", 1, 1, {R(X, 0, 0, M_PI), GLOBAL(0, M_PI / 2)}},
    {"BitFlip", 1, 1, {R(BIT_FLIP, 0, 0, 1)}},
    {"PhaseFlip", 1, 1, {R(PHASE_FLIP, 0, 0, 1)}},
    {"DepolarizingChannel", 1, 1, {R(DEPOLARIZING, 0, 0, 1)}},
    {"AmplitudeDamping", 1, 1, {R(AMPLITUDE_DAMPING, 0, 0, 1)}},
    {"PhaseDamping", 1, 1, {R(PHASE_DAMPING, 0, 0, 1)}},
    {"GlobalPhase", 0, 1, {GLOBAL(0, -1)}},
    {"Identity", 1, 0, {{.kind = END}}},
};

static const struct gate *find_gate(const char *name) {
    for (size_t i = 0; name && i < sizeof gates / sizeof *gates; i++)
        if (strcmp(gates[i].name, name) == 0)
            return &gates[i];
    return NULL;
}

static bool is_channel(int kind) {
    return kind > QUANTUM_Z && kind < CNOT;
}

void quantum_compose(const double first[4], const double second[4], double product[4]) {
    const double *a = second, *b = first;
    double result[4] = {a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
                        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
                        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
                        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0]};
    memcpy(product, result, sizeof result);
}

static void apply_cnot(ik_quantum_circuit *circuit, int control, int target) {
    circuit->flip[control] ^= circuit->flip[target];
    circuit->parity[target] ^= circuit->parity[control];
}

static quantum_rotation *push_rotation(ik_quantum_circuit *circuit, const int32_t *wires,
                                       int target, unsigned controls) {
    quantum_site site = {.flip = circuit->flip[wires[target]],
                         .parity = circuit->parity[wires[target]]};
    for (; controls; controls &= controls - 1) {
        uint64_t parity = circuit->parity[wires[__builtin_ctz(controls)]];
        site.control[1] = parity < site.control[0] ? parity : site.control[0];
        site.control[0] = parity < site.control[0] ? site.control[0] : parity;
    }
    LIST_PUSH(circuit->rotations) = (quantum_rotation){.site = site};
    return &circuit->rotations.items[circuit->rotations.count - 1];
}

static void push_constant(ik_quantum_circuit *circuit, const int32_t *wires, int target,
                          unsigned controls, const double quaternion[4]) {
    quantum_rotation *rotation = push_rotation(circuit, wires, target, controls);
    memcpy(rotation->constant, quaternion, sizeof rotation->constant);
    /* Merging with the one before keeps a long circuit of constants small. */
    if (circuit->rotations.count > 1 && !rotation[-1].factor.axis &&
        memcmp(&rotation[-1].site, &rotation->site, offsetof(quantum_site, is_diagonal)) == 0) {
        rotation--, circuit->rotations.count--;
        quantum_compose(rotation->constant, quaternion, rotation->constant);
    }
    rotation->site.is_diagonal =
        rotation->constant[QUANTUM_X] == 0 && rotation->constant[QUANTUM_Y] == 0;
}

static void apply_step(ik_quantum_circuit *circuit, const step *one, const int32_t *wires,
                       const ik_quantum_angle *angles, double sign, bool is_bit) {
    ik_quantum_angle angle = {.value = M_PI};
    if (one->angle != PI)
        angle = angles[one->angle];
    double value = sign * one->scale * angle.value;
    quantum_factor factor = {value / 2, angle.index, angle.source, one->kind, is_bit};
    if (one->kind == CNOT) {
        apply_cnot(circuit, wires[__builtin_ctz(one->controls)], wires[one->target]);
    } else if (is_channel(one->kind)) {
        factor.scale = value;
        push_rotation(circuit, wires, 0, 0)->factor = factor;
    } else if (one->kind == PHASE && angle.source == IK_QUANTUM_CONSTANT) {
        circuit->phase = remainder(circuit->phase + value, 2 * M_PI);
    } else if (one->kind == PHASE) {
        factor.scale = -value;
        factor.axis = QUANTUM_Z;
        LIST_PUSH(circuit->phases) = factor;
    } else if (angle.source == IK_QUANTUM_CONSTANT) {
        double quaternion[4] = {fabs(value) == M_PI ? 0 : cos(value / 2)};
        quaternion[one->kind] = sin(value / 2);
        push_constant(circuit, wires, one->target, one->controls, quaternion);
    } else {
        quantum_rotation *rotation = push_rotation(circuit, wires, one->target, one->controls);
        rotation->factor = factor;
        rotation->site.is_diagonal = one->kind == QUANTUM_Z;
    }
}

static void apply_gate(ik_quantum_circuit *circuit, const struct gate *gate, const int32_t *wires,
                       const ik_quantum_angle *angles, bool adjoint, bool is_bit) {
    for (int i = 0; i < MOST_STEPS; i++) {
        const step *one = &gate->steps[adjoint ? MOST_STEPS - 1 - i : i];
        if (one->kind != END)
            apply_step(circuit, one, wires, angles, adjoint ? -1 : 1, is_bit);
    }
}

ik_status quantum_admit_gate(ik_quantum_circuit *circuit, const char *name, const int32_t *wires,
                             int wire_count) {
    uint64_t bits;
    IK_TRY(quantum_check_wires(circuit, name, wires, wire_count, &bits));
    if (circuit->outputs)
        return IK_FAIL(IK_ERR_ARGUMENT, "the gate %s comes after a measurement", name);
    if (circuit->gates == IK_QUANTUM_MAX_GATES)
        return IK_FAIL(IK_ERR_ARGUMENT, "the circuit has more than %d gates, the limit",
                       IK_QUANTUM_MAX_GATES);
    IK_TRY(LIST_RESERVE(circuit->rotations, MOST_ROTATIONS));
    IK_TRY(LIST_RESERVE(circuit->phases, MOST_STEPS));
    circuit->gates++;
    circuit->used_wires |= bits;
    return IK_OK;
}

static ik_status check_angle(const char *name, ik_quantum_angle angle, bool is_bit) {
    if (angle.source < IK_QUANTUM_CONSTANT || angle.source > IK_QUANTUM_WEIGHT)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s has an angle of unknown source %d", name, angle.source);
    bool is_constant = angle.source == IK_QUANTUM_CONSTANT;
    if (!is_constant && (angle.index < 0 || angle.index > IK_QUANTUM_MAX_INDEX))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s reads %s %d, which is out of range", name,
                       angle.source == IK_QUANTUM_INPUT ? "input" : "weight", angle.index);
    if (!isfinite(angle.value))
        return IK_FAIL(IK_ERR_VALUE, "%s has an angle that is not finite", name);
    if (is_bit && angle.value != 1 && (angle.value != 0 || !is_constant))
        return IK_FAIL(IK_ERR_VALUE, "a basis state takes 0 or 1, not %g", angle.value);
    return IK_OK;
}

static ik_status check_channel(const ik_quantum_circuit *circuit, const char *name,
                               ik_quantum_angle strength, bool adjoint) {
    if (adjoint)
        return IK_FAIL(IK_ERR_ARGUMENT, "the channel %s has no adjoint", name);
    if (strength.source == IK_QUANTUM_CONSTANT && (strength.value < 0 || strength.value > 1))
        return IK_FAIL(IK_ERR_VALUE, "%s takes a strength from 0 to 1, not %g", name,
                       strength.value);
    return quantum_check_noisy_size(circuit);
}

ik_status ik_quantum_add_gate(ik_quantum_circuit *circuit, const char *name, const int32_t *wires,
                              int wire_count, const ik_quantum_angle *angles, int angle_count,
                              int adjoint) {
    const struct gate *gate = find_gate(name);
    if (!gate)
        return IK_FAIL(IK_ERR_ARGUMENT, "unknown gate '%.60s'", name ? name : "");
    if (gate->wires == ANY_WIRES ? wire_count < 1 : wire_count != gate->wires)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s takes %s%d wire%s, not %d", name,
                       gate->wires == ANY_WIRES ? "at least " : "", abs(gate->wires),
                       abs(gate->wires) == 1 ? "" : "s", wire_count);
    if (angle_count != gate->angles || (angle_count && !angles))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s takes %d angle%s, not %d", name, gate->angles,
                       gate->angles == 1 ? "" : "s", angles ? angle_count : 0);
    bool is_bit = strcmp(name, "BasisBit") == 0, is_noisy = is_channel(gate->steps[0].kind);
    for (int i = 0; i < angle_count; i++) {
        IK_TRY(check_angle(name, angles[i], is_bit));
        if (is_noisy)
            IK_TRY(check_channel(circuit, name, angles[i], adjoint));
    }
    IK_TRY(quantum_admit_gate(circuit, name, wires, wire_count));

    for (int i = 0; i < angle_count; i++) {
        if (angles[i].source == IK_QUANTUM_CONSTANT)
            continue;
        quantum_widen(circuit, angles[i].source, angles[i].index + 1);
        circuit->checks_values |= is_bit || is_noisy;
    }
    circuit->is_noisy |= is_noisy;
    int gathered = gate->wires == ANY_WIRES ? wire_count : 0;
    for (int i = 1; i < gathered; i++)
        apply_cnot(circuit, wires[i], wires[0]);
    apply_gate(circuit, gate, wires, angles, adjoint, is_bit);
    for (int i = 1; i < gathered; i++)
        apply_cnot(circuit, wires[i], wires[0]);
    return IK_OK;
}

/* ---- Constant matrices, by Givens rotations between neighbours in Gray order ---- */

static bool is_unitary(double complex u[4][4], int size) {
    for (int i = 0; i < size; i++)
        for (int j = 0; j < size; j++) {
            double complex product = -(i == j);
            for (int k = 0; k < size; k++)
                product += u[i][k] * conj(u[j][k]);
            if (!(cabs(product) <= 1e-5))
                return false;
        }
    return true;
}

/* Rotates two rows so that `column` is real in the upper and zero in the lower, and gives the
 * quaternion that undoes it. */
static void eliminate(double complex *upper, double complex *lower, int column, double undo[4]) {
    double norm = hypot(cabs(upper[column]), cabs(lower[column]));
    double complex a = norm > 0 ? upper[column] / norm : 1, b = norm > 0 ? lower[column] / norm : 0;
    for (int j = 0; j < 4; j++) {
        double complex rotated = conj(a) * upper[j] + conj(b) * lower[j];
        lower[j] = a * lower[j] - b * upper[j];
        upper[j] = rotated;
    }
    memcpy(undo, (double[]){creal(a), -cimag(b), creal(b), -cimag(a)}, 4 * sizeof *undo);
}

/* A rotation between states number `upper` and the next of 00, 01, 11, 10. */
static void push_two_level(ik_quantum_circuit *circuit, const int32_t *wires, int upper,
                           const double q[4]) {
    if (q[0] == 1 && q[1] == 0 && q[2] == 0 && q[3] == 0)
        return;
    if (upper == 0) {
        push_constant(circuit, wires, 1, 0, q);
        push_constant(circuit, wires, 1, 1, (double[]){q[0], -q[1], -q[2], -q[3]});
    } else if (upper == 1) {
        push_constant(circuit, wires, 0, 2, q);
    } else {
        push_constant(circuit, wires, 1, 1, (double[]){q[0], q[1], -q[2], -q[3]});
    }
}

ik_status ik_quantum_add_unitary(ik_quantum_circuit *circuit, const int32_t *wires, int wire_count,
                                 const double *matrix) {
    static const int gray[] = {0, 1, 3, 2};
    if (wire_count < 1 || wire_count > 2 || !matrix)
        return IK_FAIL(IK_ERR_ARGUMENT, "a unitary takes a matrix and one or two wires, not %d",
                       wire_count);
    int size = 1 << wire_count, count = 0, uppers[6];
    double complex u[4][4] = {{0}};
    for (int i = 0; i < size; i++)
        for (int j = 0; j < size; j++)
            memcpy(&u[i][j], matrix + 2 * (gray[i] * size + gray[j]), sizeof u[i][j]);
    if (!is_unitary(u, size))
        return IK_FAIL(IK_ERR_VALUE, "the matrix is not unitary");
    IK_TRY(quantum_admit_gate(circuit, "QubitUnitary", wires, wire_count));

    double undo[6][4];
    for (int column = 0; column < size - 1; column++)
        for (int upper = size - 2; upper >= column; upper--) {
            eliminate(u[upper], u[upper + 1], column, undo[count]);
            uppers[count++] = upper;
        }
    /* What remains is a phase on the last state, 1 or 10. */
    ik_quantum_angle rest = {.value = carg(u[size - 1][size - 1])};
    apply_gate(circuit, find_gate("PhaseShift"), wires, &rest, false, false);
    if (wire_count == 1) {
        push_constant(circuit, wires, 0, 0, undo[0]);
        return IK_OK;
    }
    apply_gate(circuit, find_gate("ControlledPhaseShift"), wires, &rest, true, false);
    while (count-- > 0)
        push_two_level(circuit, wires, uppers[count], undo[count]);
    return IK_OK;
}
