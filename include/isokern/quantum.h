/* A batched, differentiable simulator of state vectors and, with noise, of density matrices.
 *
 * Describe a circuit, compile it into a plan, and run the plan on rows of inputs. Gates and their
 * angles mean what they mean in PennyLane, and wire 0 is the most significant bit of an outcome.
 */
#ifndef ISOKERN_QUANTUM_H
#define ISOKERN_QUANTUM_H

#include <isokern/core.h>

IK_BEGIN_C

enum {
    IK_QUANTUM_MAX_QUBITS = 40,
    IK_QUANTUM_MAX_NOISY_QUBITS = 20,
    IK_QUANTUM_MAX_KRAUS = 256, /* operators in a channel */
    IK_QUANTUM_MAX_ORDER = 6,   /* directions of a derivative */
    IK_QUANTUM_MAX_GATES = 1 << 22,
    IK_QUANTUM_MAX_INDEX = 1 << 30,       /* of an input or a weight */
    IK_QUANTUM_MAX_TERMS = 1 << 22,       /* in all observables; a variance counts its pairs */
    IK_QUANTUM_MAX_VARIANCE_TERMS = 2048, /* in one variance */
    IK_QUANTUM_MAX_QASM_BYTES = 64 << 20
};

/* ---- Describing a circuit ----
 *
 * One thread at a time may use a circuit. A call that fails leaves it as it was, with
 * IK_ERR_ARGUMENT for a bad wire, name, count or order, and IK_ERR_VALUE for a bad number. */

typedef struct ik_quantum_circuit ik_quantum_circuit;

/* Every wire starts in |0>. */
IK_API ik_status ik_quantum_circuit_create(int qubits, ik_quantum_circuit **circuit);
IK_API void ik_quantum_circuit_destroy(ik_quantum_circuit *circuit);

/* Makes a circuit from `length` bytes of OpenQASM 2, which need no terminating zero.
 *
 * The circuit has the program's gates, up to a global phase, and no measurement: add those, and
 * more gates if you like. Its wires are the qubits in the order of their declarations, and their
 * number goes to *qubits, unless that is NULL. `measure` and `barrier` are checked and skipped.
 * "qelib1.inc" is built in, and no file is opened. The caller destroys the circuit.
 * Errors, with *circuit NULL:
 *   IK_ERR_FILE    the program is malformed, is past a limit of size, or has no single final state
 *                  (`if`, `reset` after a gate, a gate after `measure`). The message starts with
 *                  "line N: " if one line is at fault. Limits are checked before any expansion.
 *   IK_ERR_MEMORY  an allocation failed */
IK_API ik_status ik_quantum_read_qasm(const char *text, size_t length, ik_quantum_circuit **circuit,
                                      int *qubits);

typedef enum ik_quantum_source {
    IK_QUANTUM_CONSTANT = 0, /* the angle is `value` */
    IK_QUANTUM_INPUT = 1,    /* value * inputs[row, index] */
    IK_QUANTUM_WEIGHT = 2    /* value * weights[index] */
} ik_quantum_source;

typedef struct ik_quantum_angle {
    int32_t source; /* an ik_quantum_source */
    int32_t index;
    double value;
} ik_quantum_angle;

/* Appends a gate, or its adjoint. The names, by number of angles:
 *   0  Identity Hadamard PauliX PauliY PauliZ S T SX CNOT CY CZ SWAP Toffoli CSWAP
 *   1  RX RY RZ PhaseShift CRX CRY CRZ ControlledPhaseShift IsingXX IsingYY IsingZZ MultiRZ,
 *      GlobalPhase, which takes no wire, and BasisBit
 *   3  Rot U3
 * BasisBit is PauliX where its angle is 1 and nothing where it is 0. Another value is a bad one,
 * and it has no gradient.
 * These channels take one wire and a strength, which outside [0, 1] is a bad value:
 *      BitFlip PhaseFlip DepolarizingChannel AmplitudeDamping PhaseDamping
 * A channel has no adjoint. It makes the circuit noisy: its state is then a density matrix. */
IK_API ik_status ik_quantum_add_gate(ik_quantum_circuit *circuit, const char *name,
                                     const int32_t *wires, int wire_count,
                                     const ik_quantum_angle *angles, int angle_count, int adjoint);

/* Appends a constant matrix on one or two wires, unitary within 1e-5. It is row-major, with the
 * real and imaginary part of each entry side by side. */
IK_API ik_status ik_quantum_add_unitary(ik_quantum_circuit *circuit, const int32_t *wires,
                                        int wire_count, const double *matrix);

/* Appends the channel of `count` Kraus operators on one or two wires, each laid out as a unitary
 * is. They must preserve the trace within 1e-5. */
IK_API ik_status ik_quantum_add_kraus(ik_quantum_circuit *circuit, const int32_t *wires,
                                      int wire_count, const double *matrices, int count);

/* The same, with the numbers read from the inputs or the weights, from index `first` on. They have
 * gradients, and operators that do not preserve the trace are a bad value. */
IK_API ik_status ik_quantum_add_varying_kraus(ik_quantum_circuit *circuit, const int32_t *wires,
                                              int wire_count, int source, int64_t first, int count);

typedef enum ik_quantum_norm {
    IK_QUANTUM_NORMALIZE = 0,  /* divide by the norm; a zero or non-finite one is a bad value */
    IK_QUANTUM_CHECK_NORM = 1, /* a norm more than 1e-4 from 1 is a bad value */
    IK_QUANTUM_ANY_NORM = 2
} ik_quantum_norm;

typedef struct ik_quantum_amplitudes {
    size_t size;
    int64_t first_input; /* the column of `inputs` where they start */
    int64_t count;       /* at most 2^wires; the rest are `padding` */
    int32_t is_complex;  /* then each takes two columns: real, imaginary */
    int32_t norm;        /* an ik_quantum_norm */
    double padding;
} ik_quantum_amplitudes;

/* Starts the wires in a state read from each row. Once a circuit, before any gate on them. */
IK_API ik_status ik_quantum_add_amplitudes(ik_quantum_circuit *circuit, const int32_t *wires,
                                           int wire_count, const ik_quantum_amplitudes *amplitudes);

/* The same for a density matrix, laid out as a unitary is. Its Hermitian part is used, unchecked.
 * The circuit becomes noisy. */
IK_API ik_status ik_quantum_add_density_matrix(ik_quantum_circuit *circuit, const int32_t *wires,
                                               int wire_count, int64_t first_input);

/* Each measurement appends columns to the output. No gate may follow one. */

typedef struct ik_quantum_term {
    double coefficient;
    const char *word; /* one of I, X, Y and Z for each wire of the circuit */
} ik_quantum_term;

/* One column each, for a sum of Pauli words. */
IK_API ik_status ik_quantum_add_expectation(ik_quantum_circuit *circuit,
                                            const ik_quantum_term *terms, int64_t count);
IK_API ik_status ik_quantum_add_variance(ik_quantum_circuit *circuit, const ik_quantum_term *terms,
                                         int64_t count);

/* 2^wire_count columns. The first wire given is the most significant bit. */
IK_API ik_status ik_quantum_add_probabilities(ik_quantum_circuit *circuit, const int32_t *wires,
                                              int wire_count);

/* Two columns, real and imaginary, for each amplitude or each entry of the density matrix. */
IK_API ik_status ik_quantum_add_state(ik_quantum_circuit *circuit);

/* ---- Plans ---- */

/* Immutable: any threads may run one plan at once, on any devices and in either precision. */
typedef struct ik_quantum_plan ik_quantum_plan;

/* The circuit needs a measurement. The plan does not refer to it afterwards. */
IK_API ik_status ik_quantum_compile(const ik_quantum_circuit *circuit, ik_quantum_plan **plan);

/* Safe as soon as the calls have returned, even if their work is still queued or captured. */
IK_API void ik_quantum_plan_destroy(ik_quantum_plan *plan);

typedef struct ik_quantum_plan_info {
    size_t size;
    int64_t qubits, inputs, weights, outputs; /* the least widths, and the output's */
    int64_t gates;                            /* as given */
    int64_t fused_gates;                      /* sweeps over the state that remain */
    int64_t state_columns;                    /* of `states` below; 0 for a noisy circuit */
    int64_t checks_values;                    /* whether a row can hold a bad value */
} ik_quantum_plan_info;

IK_API ik_status ik_quantum_plan_describe(const ik_quantum_plan *plan, ik_quantum_plan_info *info);

/* ---- Running a plan ----
 *
 * Shapes: inputs[rows, at least info.inputs], weights[at least info.weights] and
 *   out[rows, info.outputs], all float32 (a complex64 state) or all float64. `inputs` and `weights`
 *   may be NULL if the plan reads none. An empty batch succeeds.
 * `states` is optional, and changes no result: [rows, info.state_columns] of that dtype, dense and
 *   aligned to 16 bytes. The forward call fills it, which spares the backward call a quarter of its
 *   work. That call overwrites it.
 * Errors, with the outputs untouched:
 *   IK_ERR_SHAPE, IK_ERR_DTYPE  a tensor does not fit the plan or the others
 *   IK_ERR_DEVICE               the tensors are not all on one device
 *   IK_ERR_MEMORY               (from a query) the device cannot hold a state of so many qubits
 *   A bad value makes its row NaN, and the lowest such row goes to exec->bad_index.
 * These are batch operators: they queue their work on exec->stream, allocate nothing and never
 * wait. The workspace holds one state (two for gradients) for each row that is
 * simulated at once, at any depth. A channel cannot be undone, so gradients with noise also keep
 * checkpoints: one for each doubling of the depth, or more where they are small.
 * The bits of a row, and of its input gradient, do not depend on the batch or the thread count. */

IK_API ik_status ik_quantum_forward(const ik_exec *exec, const ik_quantum_plan *plan,
                                    const ik_tensor *inputs, const ik_tensor *weights,
                                    const ik_tensor *out, const ik_tensor *states);
IK_API ik_status ik_quantum_forward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                              const ik_tensor *weights, const ik_tensor *out,
                                              const ik_tensor *states, size_t *bytes);

/* The gradients of sum(grad_out * out), by the adjoint method. Each gradient has the shape of its
 * tensor, is overwritten, and may be NULL. */
IK_API ik_status ik_quantum_backward(const ik_exec *exec, const ik_quantum_plan *plan,
                                     const ik_tensor *inputs, const ik_tensor *weights,
                                     const ik_tensor *states, const ik_tensor *grad_out,
                                     const ik_tensor *grad_inputs, const ik_tensor *grad_weights);
IK_API ik_status ik_quantum_backward_workspace(const ik_quantum_plan *plan, const ik_tensor *inputs,
                                               const ik_tensor *weights, const ik_tensor *states,
                                               const ik_tensor *grad_out,
                                               const ik_tensor *grad_inputs,
                                               const ik_tensor *grad_weights, size_t *bytes);

/* ---- Higher derivatives ----
 *
 * These two are the calls above, differentiated along each of `order` directions in turn. So with
 * one direction the first is forward mode, and the second gives the Hessian of sum(grad_out * out)
 * times that direction. Each direction doubles the states in the workspace. */

/* Each has the shape of its tensor, or is NULL for zeros. */
typedef struct ik_quantum_direction {
    const ik_tensor *inputs, *weights;
} ik_quantum_direction;

IK_API ik_status ik_quantum_derivative(const ik_exec *exec, const ik_quantum_plan *plan,
                                       const ik_tensor *inputs, const ik_tensor *weights,
                                       const ik_quantum_direction *directions, int order,
                                       const ik_tensor *out);
IK_API ik_status ik_quantum_derivative_workspace(const ik_quantum_plan *plan,
                                                 const ik_tensor *inputs, const ik_tensor *weights,
                                                 const ik_quantum_direction *directions, int order,
                                                 const ik_tensor *out, size_t *bytes);

IK_API ik_status ik_quantum_derivative_backward(const ik_exec *exec, const ik_quantum_plan *plan,
                                                const ik_tensor *inputs, const ik_tensor *weights,
                                                const ik_quantum_direction *directions, int order,
                                                const ik_tensor *grad_out,
                                                const ik_tensor *grad_inputs,
                                                const ik_tensor *grad_weights);
IK_API ik_status ik_quantum_derivative_backward_workspace(
    const ik_quantum_plan *plan, const ik_tensor *inputs, const ik_tensor *weights,
    const ik_quantum_direction *directions, int order, const ik_tensor *grad_out,
    const ik_tensor *grad_inputs, const ik_tensor *grad_weights, size_t *bytes);

/* ---- Shots ---- */

/* A batch operator that draws `shots` outcomes from each row of probabilities[rows, K].
 *
 * Shot s of row r is the first outcome whose cumulative share exceeds element r * shots + s of
 * ik_random_uniform in float64, for this seed and stream. outcomes[rows, shots] and their
 * counts[rows, K] are int64, and either may be NULL. A row with a negative or non-finite entry, or
 * with no positive one, is a bad value: its outcomes are -1 and its counts 0. */
IK_API ik_status ik_quantum_draw(const ik_exec *exec, const ik_tensor *probabilities, int64_t shots,
                                 uint64_t seed, uint64_t stream, const ik_tensor *outcomes,
                                 const ik_tensor *counts);
IK_API ik_status ik_quantum_draw_workspace(const ik_tensor *probabilities, int64_t shots,
                                           uint64_t seed, uint64_t stream,
                                           const ik_tensor *outcomes, const ik_tensor *counts,
                                           size_t *bytes);

/* The same outcomes, on the CPU. It allocates, and IK_ERR_VALUE names a bad row. */
IK_API ik_status ik_quantum_sample(const ik_tensor *probabilities, uint64_t seed, uint64_t stream,
                                   const ik_tensor *outcomes);

IK_END_C
#endif
