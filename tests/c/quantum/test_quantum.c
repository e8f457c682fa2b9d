/* The simulator's C API: its device contract, and its memory use under the sanitizers. Every
 * buffer is exactly as large as it must be. The Python tests compare with PennyLane. */
#include "checking/checking.h"

#include <isokern/quantum.h>
#include <math.h>
#include <pthread.h>

enum { GPU = 2, ROWS = 3, THREADS = 8, OUTPUTS = 4 };

/* RY(x_i + w_0) on each wire, then a chain of CNOTs. So <Z> on the last wire is the product of the
 * cosines, and its variance and probabilities follow. */
static ik_status describe_chain(ik_quantum_circuit *circuit, int qubits, bool is_noisy) {
    for (int32_t wire = 0; wire < qubits; wire++) {
        const ik_quantum_angle input = {IK_QUANTUM_INPUT, wire, 1},
                               shift = {IK_QUANTUM_WEIGHT, 0, 1};
        IK_TRY(ik_quantum_add_gate(circuit, "RY", &wire, 1, &input, 1, 0));
        IK_TRY(ik_quantum_add_gate(circuit, "RY", &wire, 1, &shift, 1, 0));
    }
    for (int32_t wire = 1; wire < qubits; wire++) {
        const int32_t pair[] = {wire - 1, wire};
        IK_TRY(ik_quantum_add_gate(circuit, "CNOT", pair, 2, NULL, 0, 0));
        IK_TRY(ik_quantum_add_gate(circuit, "CZ", pair, 2, NULL, 0, 0));
    }
    /* These commute with the measurements. The second flips both phases with probability 0.64. */
    double kraus[2][4][8] = {0};
    for (int i = 0; i < 4; i++)
        kraus[0][i][2 * i] = 0.6, kraus[1][i][2 * i] = i % 3 ? -0.8 : 0.8;
    const int32_t ends[] = {qubits - 1, 0};
    if (is_noisy)
        IK_TRY(ik_quantum_add_gate(circuit, "PhaseDamping", ends, 1,
                                   &(ik_quantum_angle){.value = 0.3}, 1, 0));
    if (is_noisy && qubits > 1)
        IK_TRY(ik_quantum_add_kraus(circuit, ends, 2, (const double *)kraus, 2));
    char word[IK_QUANTUM_MAX_QUBITS + 1] = "";
    memset(word, 'I', (size_t)qubits);
    word[qubits - 1] = 'Z';
    IK_TRY(ik_quantum_add_expectation(circuit, &(ik_quantum_term){1, word}, 1));
    IK_TRY(ik_quantum_add_variance(circuit, &(ik_quantum_term){1, word}, 1));
    return ik_quantum_add_probabilities(circuit, &(int32_t){qubits - 1}, 1);
}

static ik_status compile_chain(int qubits, bool is_noisy, ik_quantum_plan **plan) {
    ik_quantum_circuit *circuit;
    IK_TRY(ik_quantum_circuit_create(qubits, &circuit));
    ik_status status = describe_chain(circuit, qubits, is_noisy);
    if (status == IK_OK)
        status = ik_quantum_compile(circuit, plan);
    ik_quantum_circuit_destroy(circuit);
    return status;
}

/* One call's tensors on a fake GPU. */
typedef struct call {
    const ik_quantum_plan *plan;
    int gpu, qubits;
    ik_tensor inputs, weights, out, states, grad_out, grad_inputs, grad_weights;
    ik_exec exec;
    bool keeps_states, is_right;
} call;

static double *at(const ik_tensor *tensor, int64_t index) {
    return (double *)tensor->data + index;
}

static ik_tensor matrix_on(int gpu, int64_t rows, int64_t columns) {
    void *data = checking_allocate(gpu, (size_t)(rows * columns) * sizeof(double));
    return ik_matrix(data, checking_gpu(gpu), IK_FLOAT64, rows, columns);
}

static call prepare_call(const ik_quantum_plan *plan, int qubits, int gpu, double shift) {
    call one = {.plan = plan, .gpu = gpu, .qubits = qubits};
    one.inputs = matrix_on(gpu, ROWS, qubits), one.grad_inputs = matrix_on(gpu, ROWS, qubits);
    one.out = matrix_on(gpu, ROWS, OUTPUTS), one.grad_out = matrix_on(gpu, ROWS, OUTPUTS);
    one.states = matrix_on(gpu, ROWS, (int64_t)2 << qubits);
    one.weights = one.grad_weights =
        ik_vector(checking_upload(gpu, &shift, sizeof shift), checking_gpu(gpu), IK_FLOAT64, 1);
    one.grad_weights.data = checking_allocate(gpu, sizeof shift);
    for (int i = 0; i < ROWS * qubits; i++)
        *at(&one.inputs, i) = sin(i) / 3;
    for (int i = 0; i < ROWS * OUTPUTS; i++)
        *at(&one.grad_out, i) = i % OUTPUTS != 3;
    one.exec = (ik_exec){.size = sizeof one.exec,
                         .stream = checking_create_stream(gpu),
                         .bad_index = checking_allocate(gpu, sizeof(int64_t))};
    assert_ok(ik_quantum_backward_workspace(plan, &one.inputs, &one.weights, NULL, &one.grad_out,
                                            &one.grad_inputs, &one.grad_weights,
                                            &one.exec.workspace_bytes));
    one.exec.workspace = (char *)checking_allocate(gpu, one.exec.workspace_bytes + 1) + 1;
    return one;
}

static void release_call(const call *one) {
    void *blocks[] = {one->states.data,       one->inputs.data,
                      one->weights.data,      one->out.data,
                      one->grad_inputs.data,  one->grad_out.data,
                      one->grad_weights.data, one->exec.stream,
                      one->exec.bad_index,    (char *)one->exec.workspace - 1};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        checking_release(blocks[i]);
}

static const ik_tensor *states_of(const call *one) {
    return one->keeps_states ? &one->states : NULL;
}

static ik_status forward(const call *one) {
    return ik_quantum_forward(&one->exec, one->plan, &one->inputs, &one->weights, &one->out,
                              states_of(one));
}

static ik_status backward(const call *one) {
    return ik_quantum_backward(&one->exec, one->plan, &one->inputs, &one->weights, states_of(one),
                               &one->grad_out, &one->grad_inputs, &one->grad_weights);
}

static double error_of(const call *one) {
    double error = 0, by_weight = 0, shift = *at(&one->weights, 0);
    for (int row = 0; row < ROWS; row++) {
        const double *x = at(&one->inputs, row * one->qubits);
        double z = 1;
        for (int i = 0; i < one->qubits; i++)
            z *= cos(x[i] + shift);
        const double expected[OUTPUTS] = {z, 1 - z * z, (1 + z) / 2, (1 - z) / 2};
        for (int k = 0; k < OUTPUTS; k++)
            error += fabs(*at(&one->out, row * OUTPUTS + k) - expected[k]);
        for (int i = 0; i < one->qubits; i++) {
            double slope = (1.5 - 2 * z) * z * -tan(x[i] + shift);
            error += fabs(*at(&one->grad_inputs, row * one->qubits + i) - slope);
            by_weight += slope;
        }
    }
    return error + fabs(*at(&one->grad_weights, 0) - by_weight);
}

static void *run_call(void *context) {
    call *one = context;
    int elsewhere = (one->gpu + 1) % CHECKING_GPUS;
    checking_set_current(elsewhere);
    one->is_right = forward(one) == IK_OK && backward(one) == IK_OK && error_of(one) < 1e-11 &&
                    *one->exec.bad_index == IK_NO_BAD_INDEX && checking_current() == elsewhere;
    checking_set_current(0);
    return NULL;
}

static void runs_on_a_device_that_is_not_current(void **state) {
    (void)state;
    const char *isas[] = {"portable", "avx2", "avx512"};
    const int sizes[] = {1, 2, 5, 9, 12, 14, /* with noise: */ 1, 3, 7};
    for (int i = 0; i < 27; i++) {
        ik_quantum_plan *plan = NULL;
        assert_ok(ik_set_max_isa(isas[i % 3]));
        assert_ok(compile_chain(sizes[i / 3], i >= 18, &plan));
        call one = prepare_call(plan, sizes[i / 3], GPU, 0.1);
        one.keeps_states = i % 2 && i < 18;
        checking_reset();
        run_call(&one);
        assert_true(one.is_right);
        assert_int_equal(checking_violations() + checking_allocations() + checking_waits(), 0);
        for (int gpu = 0; gpu < CHECKING_GPUS; gpu++)
            assert_int_equal(checking_was_entered(gpu) || checking_launches(gpu), gpu == GPU);
        release_call(&one);
        ik_quantum_plan_destroy(plan);
    }
    assert_ok(ik_set_max_isa(NULL));
}

static void threads_share_a_plan_across_devices(void **state) {
    (void)state;
    ik_quantum_plan *plan = NULL;
    assert_ok(compile_chain(13, false, &plan));
    call calls[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        calls[i] = prepare_call(plan, 13, i % CHECKING_GPUS, 0.05 * i);
    checking_reset();
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_call, &calls[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_true(calls[i].is_right);
        release_call(&calls[i]);
    }
    assert_int_equal(checking_violations(), 0);
    ik_quantum_plan_destroy(plan);
}

/* Makes one change to a good call, and expects it to be refused. */
#define REFUSES(operator, change, status, words)     \
    do {                                             \
        call bad = good;                             \
        (void)(bad.change);                          \
        assert_fails(operator(&bad), status, words); \
    } while (0)

static void refuses_what_is_misplaced_or_misshapen(void **state) {
    (void)state;
    ik_quantum_plan *plan = NULL;
    assert_ok(compile_chain(3, false, &plan));
    call good = prepare_call(plan, 3, GPU, 0), other = prepare_call(plan, 3, 1, 0);
    good.keeps_states = true;
    checking_reset();
    REFUSES(backward, states.data = other.states.data, IK_ERR_DEVICE, "states should be on");
    REFUSES(forward, states.strides[1] = 2, IK_ERR_SHAPE, "states must be dense");
    REFUSES(forward, weights = other.weights, IK_ERR_DEVICE,
            "weights is on cuda:1 but inputs is on cuda:2");
    REFUSES(forward, inputs.data = other.inputs.data, IK_ERR_DEVICE,
            "inputs should be on cuda:2, but its memory is on cuda:1");
    REFUSES(forward, out.data = (double[ROWS * OUTPUTS]){0}, IK_ERR_DEVICE, "is on cpu");
    REFUSES(backward, grad_weights.data = other.grad_weights.data, IK_ERR_DEVICE, "grad_weights");
    REFUSES(backward, exec.workspace = other.exec.workspace, IK_ERR_DEVICE, "the workspace");
    good.keeps_states = false;
    REFUSES(backward, exec.workspace_bytes -= 1, IK_ERR_ARGUMENT, "workspace");
    REFUSES(forward, inputs.shape[1] = 2, IK_ERR_SHAPE, "width 2, but the circuit reads 3");
    REFUSES(forward, out.shape[0] = 2, IK_ERR_SHAPE, "must have shape [3, 4]");
    REFUSES(forward, weights.dtype = IK_FLOAT32, IK_ERR_DTYPE, "weights is float32");
    REFUSES(backward, grad_inputs.strides[0] = 0, IK_ERR_SHAPE, "zero stride");
    REFUSES(forward, plan = NULL, IK_ERR_ARGUMENT, "plan is NULL");
    ik_tensor outcomes = good.grad_out;
    outcomes.dtype = IK_INT64;
    assert_fails(ik_quantum_sample(&good.out, 0, 0, &outcomes), IK_ERR_DEVICE, "on the cpu");
    assert_int_equal(checking_violations() + checking_launches(GPU) + checking_launches(1), 0);
    assert_true(isnan(*at(&good.out, 0)));
    release_call(&good), release_call(&other);
    ik_quantum_plan_destroy(plan);

    size_t bytes;
    assert_ok(compile_chain(30, false, &plan));
    ik_tensor inputs = ik_matrix(NULL, checking_gpu(GPU), IK_FLOAT64, ROWS, 30);
    assert_fails(
        ik_quantum_forward_workspace(plan, &inputs, &good.weights, &good.out, NULL, &bytes),
        IK_ERR_MEMORY, "30 qubits are too many for the memory of cuda:2");
    ik_quantum_plan_destroy(plan);
}

/* Along the weight, the derivative is the sum of the inputs' gradients. */
static void forward_mode_agrees_with_reverse_mode(void **state) {
    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        int qubits = kind == 1 ? 11 : 3;
        ik_quantum_plan *plan = NULL;
        assert_ok(compile_chain(qubits, kind == 2, &plan));
        call one = prepare_call(plan, qubits, GPU, 0.1);
        assert_ok(backward(&one));
        const ik_quantum_direction along = {.weights = &one.weights};
        ik_exec exec = {.size = sizeof exec};
        assert_ok(ik_quantum_derivative_workspace(plan, &one.inputs, &one.weights, &along, 1,
                                                  &one.out, &exec.workspace_bytes));
        exec.workspace = checking_allocate(GPU, exec.workspace_bytes);
        assert_ok(
            ik_quantum_derivative(&exec, plan, &one.inputs, &one.weights, &along, 1, &one.out));
        double total = 0;
        for (int i = 0; i < ROWS * OUTPUTS; i++)
            total += *at(&one.out, i) * *at(&one.grad_out, i);
        assert_true(fabs(total - 0.1 * *at(&one.grad_weights, 0)) < 1e-12);
        assert_fails(
            ik_quantum_derivative(&exec, plan, &one.inputs, &one.weights, &along, 7, &one.out),
            IK_ERR_ARGUMENT, "0 to 6 directions");
        checking_release(exec.workspace);
        release_call(&one);
        ik_quantum_plan_destroy(plan);
    }
}

static size_t backward_bytes(const ik_quantum_plan *plan, ik_device device, int64_t rows) {
    ik_quantum_plan_info info = {.size = sizeof info};
    assert_ok(ik_quantum_plan_describe(plan, &info));
    ik_tensor inputs = ik_matrix(NULL, device, IK_FLOAT32, rows, info.inputs);
    ik_tensor weights = ik_vector(NULL, device, IK_FLOAT32, info.weights);
    ik_tensor out = ik_matrix(NULL, device, IK_FLOAT32, rows, info.outputs);
    size_t bytes = 0;
    assert_ok(ik_quantum_backward_workspace(plan, &inputs, &weights, NULL, &out, &inputs, &weights,
                                            &bytes));
    return bytes;
}

/* Layers of an input and a Rot gate on each wire, and a ring of CNOTs. */
static ik_quantum_plan *compile_layers(int qubits, int layers, bool has_probabilities) {
    ik_quantum_circuit *circuit;
    ik_quantum_plan *plan = NULL;
    assert_ok(ik_quantum_circuit_create(qubits, &circuit));
    for (int layer = 0; layer < layers; layer++) {
        for (int32_t wire = 0; wire < qubits; wire++) {
            const ik_quantum_angle weight = {IK_QUANTUM_WEIGHT, layer * qubits + wire, 1};
            const ik_quantum_angle angles[] = {{IK_QUANTUM_INPUT, wire, 1}, weight, weight};
            assert_ok(ik_quantum_add_gate(circuit, "Rot", &wire, 1, angles, 3, 0));
        }
        for (int32_t wire = 0; qubits > 1 && wire < qubits; wire++) {
            const int32_t pair[] = {wire, (wire + 1) % qubits};
            assert_ok(ik_quantum_add_gate(circuit, "CNOT", pair, 2, NULL, 0, 0));
        }
    }
    char word[IK_QUANTUM_MAX_QUBITS + 1] = "";
    memset(word, 'Z', (size_t)qubits);
    for (int i = 0; i < 3; i++)
        assert_ok(ik_quantum_add_variance(circuit, &(ik_quantum_term){1, word}, 1));
    if (has_probabilities)
        assert_ok(ik_quantum_add_probabilities(circuit, &(int32_t){0}, 1));
    assert_ok(ik_quantum_compile(circuit, &plan));
    ik_quantum_circuit_destroy(circuit);
    return plan;
}

/* A call with one row measures what does not grow with the batch: mostly the program. */
static void a_row_takes_under_three_states(void **state) {
    (void)state;
    for (int qubits = 1; qubits <= 14; qubits++)
        for (int kind = 0; kind < 4; kind++) {
            ik_quantum_plan *plan = compile_layers(qubits, kind & 1 ? 300 : 2, kind & 2);
            int64_t rows = 1 << (20 - qubits);
            for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
                ik_device device = on_gpu ? checking_gpu(GPU) : IK_HOST;
                assert_ok(ik_set_num_threads(2));
                size_t grown = backward_bytes(plan, device, rows) - backward_bytes(plan, device, 1);
                assert_true(grown < (size_t)(3 * rows * 8) << qubits);
            }
            ik_quantum_plan_destroy(plan);
        }
    assert_ok(ik_set_num_threads(0));
}

static void second_derivatives_take_no_more_states_when_deeper(void **state) {
    (void)state;
    size_t bytes[2];
    for (int deep = 0; deep < 2; deep++) {
        ik_quantum_plan *plan = compile_layers(16, deep ? 300 : 2, true);
        ik_tensor inputs = ik_matrix(NULL, IK_HOST, IK_FLOAT32, 1, 16),
                  out = ik_matrix(NULL, IK_HOST, IK_FLOAT32, 1, 5);
        ik_tensor weights = ik_vector(NULL, IK_HOST, IK_FLOAT32, 4800);
        const ik_quantum_direction along = {&inputs, &weights};
        assert_ok(ik_quantum_derivative_backward_workspace(plan, &inputs, &weights, &along, 1, &out,
                                                           &inputs, &weights, &bytes[deep]));
        ik_quantum_plan_destroy(plan);
    }
    assert_true(bytes[0] == bytes[1] && bytes[0] < (size_t)(5 * 8) << 16);
}

static void a_failed_allocation_leaks_nothing(void **state) {
    (void)state;
    int before = checking_live_resources(), nth = 0;
    for (ik_status status = IK_ERR_MEMORY; status != IK_OK;) {
        ik_quantum_plan *plan = NULL;
        int64_t outcome = 0;
        ik_tensor shares = ik_matrix((double[]){0, 1}, IK_HOST, IK_FLOAT64, 1, 2);
        ik_tensor outcomes = ik_matrix(&outcome, IK_HOST, IK_INT64, 1, 1);
        checking_fail_allocation(++nth);
        status = compile_chain(14, false, &plan);
        if (status == IK_OK) {
            ik_quantum_plan_destroy(plan), plan = NULL;
            status = compile_chain(3, true, &plan);
        }
        if (status == IK_OK)
            status = ik_quantum_sample(&shares, 0, 0, &outcomes);
        checking_fail_allocation(0);
        assert_true(status == IK_OK ? outcome == 1 : status == IK_ERR_MEMORY);
        ik_quantum_plan_destroy(plan);
        assert_int_equal(checking_live_resources(), before);
    }
    assert_true(nth > 30);
}

/* On the CPU in float32: a refused gate leaves no trace, and a zero row spoils only itself. */
static void amplitudes_and_the_state(void **state) {
    (void)state;
    ik_quantum_circuit *circuit;
    ik_quantum_plan *plan = NULL;
    const int32_t wires[] = {0, 0};
    const ik_quantum_amplitudes amplitudes = {.size = sizeof amplitudes, .count = 2};
    const ik_quantum_angle angle = {IK_QUANTUM_INPUT, 2, M_PI};
    assert_ok(ik_quantum_circuit_create(1, &circuit));
    assert_ok(ik_quantum_add_amplitudes(circuit, wires, 1, &amplitudes));
    assert_fails(ik_quantum_add_gate(circuit, "CZ", wires, 2, NULL, 0, 0), IK_ERR_ARGUMENT,
                 "twice");
    assert_ok(ik_quantum_add_gate(circuit, "PhaseShift", wires, 1, &angle, 1, 0));
    assert_ok(ik_quantum_add_unitary(circuit, wires, 1, (double[]){0, 0, 1, 0, 1, 0, 0, 0}));
    assert_ok(ik_quantum_add_state(circuit));
    assert_ok(ik_quantum_compile(circuit, &plan));
    ik_quantum_circuit_destroy(circuit);

    float given[] = {3, 4, 0.5F, 0, 0, 0}, result[8] = {0};
    int64_t bad_row;
    ik_tensor inputs = ik_matrix(given, IK_HOST, IK_FLOAT32, 2, 3);
    ik_tensor out = ik_matrix(result, IK_HOST, IK_FLOAT32, 2, 4);
    ik_exec exec = {.size = sizeof exec, .bad_index = &bad_row};
    assert_ok(ik_quantum_forward_workspace(plan, &inputs, NULL, &out, NULL, &exec.workspace_bytes));
    exec.workspace = test_malloc(exec.workspace_bytes);
    assert_ok(ik_quantum_forward(&exec, plan, &inputs, NULL, &out, NULL));
    const float expected[] = {0, 0.8F, 0.6F, 0};
    for (int i = 0; i < 4; i++)
        assert_true(fabsf(result[i] - expected[i]) < 1e-6F && isnan(result[4 + i]));
    assert_int_equal(bad_row, 1);
    test_free(exec.workspace);
    ik_quantum_plan_destroy(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_on_a_device_that_is_not_current),
        cmocka_unit_test(threads_share_a_plan_across_devices),
        cmocka_unit_test(refuses_what_is_misplaced_or_misshapen),
        cmocka_unit_test(a_row_takes_under_three_states),
        cmocka_unit_test(forward_mode_agrees_with_reverse_mode),
        cmocka_unit_test(second_derivatives_take_no_more_states_when_deeper),
        cmocka_unit_test(a_failed_allocation_leaks_nothing),
        cmocka_unit_test(amplitudes_and_the_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
