/* Sizes are odd, and span several tiles of every kernel. */
#include "selftest/selftest.h"

static const ik_device host = {IK_DEVICE_CPU, 0};

static void check_random(trial *run) {
    const ik_random_key key = {.seed = 42, .stream = 7};
    const ik_tensor *order = RESULT(run, IK_INT64, 70001), *normals = RESULT(run, IK_FLOAT32, 9001);
    STEP(run, ik_random_permutation(NULL, &key, 70001, 0, 1, order));
    STEP(run, ik_random_normal(NULL, &key, 3, normals));
    record(run, order);
    record(run, normals);
}

/* With entries this small off the diagonal, any lower triangle is a sound factor. */
static const ik_tensor *sample_factors(trial *run, int64_t count, int64_t d) {
    float values[3 * 20 * 20];
    const ik_tensor *factors = RESULT(run, IK_FLOAT32, count, d, d);
    for (int64_t i = 0; i < count * d * d; i++)
        values[i] = (float)(i / d % d == i % d) + (float)(i % 7) / 50;
    STEP(run, ik_buffer_write(run->buffers[factors - run->tensors], NULL, values,
                              (size_t)(count * d * d) * sizeof *values));
    return factors;
}

static void check_mvn(trial *run) {
    for (int64_t d = 3; d <= 20; d += 17) {
        const ik_tensor *value = SAMPLE(run, IK_FLOAT32, -2, 2, 1001, 1, d);
        const ik_tensor *loc = SAMPLE(run, IK_FLOAT32, -1, 1, 3, d),
                        *tril = sample_factors(run, 3, d);
        const ik_tensor *out = RESULT(run, IK_FLOAT32, 1001, 3),
                        *by_value = RESULT(run, IK_FLOAT32, 1001, 1, d);
        size_t *bytes = &run->exec.workspace_bytes;
        STEP(run, ik_mvn_log_prob_workspace(value, loc, tril, out, bytes));
        STEP(run, ik_mvn_log_prob(with_workspace(run), value, loc, tril, out));
        STEP(run, ik_mvn_log_prob_backward_workspace(value, loc, tril, out, by_value, NULL, NULL,
                                                     bytes));
        STEP(run, ik_mvn_log_prob_backward(with_workspace(run), value, loc, tril, out, by_value,
                                           NULL, NULL));
        record(run, out);
        record(run, by_value);
    }
}

/* The second matrix has entries so small that its steps need the wide arithmetic. */
static void check_hmm(trial *run) {
    enum { T = 4501 };
    for (int64_t states = 5, depth = 3; states <= 37; states += 32, depth = 20000) {
        const ik_hmm_inputs inputs = {
            sizeof inputs, .log_emissions = SAMPLE(run, IK_FLOAT64, -(double)depth, 0, T, states),
            .log_start = SAMPLE(run, IK_FLOAT64, -3, 0, states),
            .log_transition = SAMPLE(run, IK_FLOAT64, -(double)depth, 0, states, states)};
        const ik_tensor *out = RESULT(run, IK_FLOAT64, 1), *path = RESULT(run, IK_INT64, T),
                        *posteriors = RESULT(run, IK_FLOAT64, T, states),
                        *counts = RESULT(run, IK_FLOAT64, states, states);
        size_t *bytes = &run->exec.workspace_bytes;
        STEP(run, ik_hmm_forward_backward_workspace(&inputs, out, posteriors, NULL, counts, bytes));
        STEP(run,
             ik_hmm_forward_backward(with_workspace(run), &inputs, out, posteriors, NULL, counts));
        STEP(run, ik_hmm_viterbi_workspace(&inputs, out, path, bytes));
        STEP(run, ik_hmm_viterbi(with_workspace(run), &inputs, out, path));
        record(run, posteriors);
        record(run, counts);
        record(run, path);
    }
}

static void check_hmm_fit(trial *run) {
    enum { K = 2, D = 3 };
    struct {
        double start[K], transition[K * K], means[K * D], covariances[K * D * D], lagged[K * D * D];
    } arrays = {.means = {-1, 0, 0, 1}};
    const ik_hmm_gaussian model = {sizeof model,
                                   K,
                                   D,
                                   1,
                                   IK_HMM_FULL,
                                   arrays.start,
                                   arrays.transition,
                                   arrays.means,
                                   arrays.covariances,
                                   arrays.lagged};
    const ik_hmm_data data = {
        sizeof data,  SAMPLE(run, IK_FLOAT64, -2, 2, 1501, D), (const int64_t[]){701, 800}, 2,
        run->devices, .device_count = run->device_count};
    ik_hmm_options options = ik_hmm_default_options();
    options.given = IK_HMM_MEANS;
    options.iterations = 3;
    STEP(run, ik_hmm_gaussian_fit(&model, &data, &options));
    record_values(run, (const double *)&arrays, sizeof arrays / sizeof(double));
}

/* With `is_delta`, the delta rule on two value heads for each key head. */
static void check_attention(trial *run, ik_dtype dtype, bool is_delta) {
    enum { B = 2, T = 333, HV = 2, K = 48, V = 40 };
    const int64_t heads = is_delta ? 1 : HV;
    ik_attention_inputs inputs = {sizeof inputs, .scale = 0.2, .normalize_qk = is_delta};
    inputs.q = SAMPLE(run, dtype, -1, 1, B, T, heads, K);
    inputs.k = SAMPLE(run, dtype, -1, 1, B, T, heads, K);
    inputs.v = SAMPLE(run, dtype, -1, 1, B, T, HV, V);
    inputs.log_decay = SAMPLE(run, IK_FLOAT32, -0.1, 0, B, T, HV);
    inputs.beta = is_delta ? SAMPLE(run, IK_FLOAT32, 0, 2, B, T, HV) : NULL;
    ik_attention_outputs outputs = {sizeof outputs, .out = RESULT(run, dtype, B, T, HV, V)};
    ik_attention_gradients gradients = {sizeof gradients, .out = inputs.v};
    gradients.q = RESULT(run, dtype, B, T, heads, K);
    gradients.k = RESULT(run, dtype, B, T, heads, K);
    gradients.v = RESULT(run, dtype, B, T, HV, V);
    size_t *bytes = &run->exec.workspace_bytes;
    STEP(run, ik_attention_forward_workspace(&inputs, &outputs, bytes));
    STEP(run, ik_attention_forward(with_workspace(run), &inputs, &outputs));
    STEP(run, ik_attention_backward_workspace(&inputs, &outputs, &gradients, bytes));
    STEP(run, ik_attention_backward(with_workspace(run), &inputs, &outputs, &gradients));
    record(run, outputs.out);
    record(run, gradients.q);
    record(run, gradients.k);
    record(run, gradients.v);
}

static void check_attention_float32(trial *run) {
    check_attention(run, IK_FLOAT32, false);
}

static void check_attention_bfloat16(trial *run) {
    check_attention(run, IK_BFLOAT16, false);
}

static void check_delta_float32(trial *run) {
    check_attention(run, IK_FLOAT32, true);
}

static void check_delta_bfloat16(trial *run) {
    check_attention(run, IK_BFLOAT16, true);
}

static ik_quantum_plan *compile_ring(trial *run, int32_t qubits, bool is_noisy) {
    ik_quantum_circuit *circuit = NULL;
    ik_quantum_plan *plan = NULL;
    STEP(run, ik_quantum_circuit_create(qubits, &circuit));
    for (int32_t i = 0; i < 2 * qubits; i++) {
        int32_t wires[] = {i % qubits, (i + 1) % qubits};
        ik_quantum_angle input = {IK_QUANTUM_INPUT, wires[0], 1},
                         weight = {IK_QUANTUM_WEIGHT, i, 1};
        STEP(run, ik_quantum_add_gate(circuit, "RX", wires, 1, &input, 1, 0));
        STEP(run, ik_quantum_add_gate(circuit, "RY", wires, 1, &weight, 1, 0));
        STEP(run, ik_quantum_add_gate(circuit, "CNOT", wires, 2, NULL, 0, 0));
        if (is_noisy)
            STEP(run, ik_quantum_add_gate(circuit, "AmplitudeDamping", wires, 1,
                                          &(ik_quantum_angle){.value = 0.1}, 1, 0));
    }
    STEP(run, ik_quantum_add_probabilities(circuit, (const int32_t[]){0, qubits - 1}, 2));
    STEP(run, ik_quantum_compile(circuit, &plan));
    ik_quantum_circuit_destroy(circuit);
    return plan;
}

/* A state that stays on the chip, and one that does not. */
static void check_quantum(trial *run) {
    for (int32_t qubits = 5, rows = 37; qubits <= 15; qubits += 10, rows = 2) {
        ik_quantum_plan *plan = compile_ring(run, qubits, false);
        const ik_tensor *inputs = SAMPLE(run, IK_FLOAT32, -1, 1, rows, qubits);
        const ik_tensor *weights = SAMPLE(run, IK_FLOAT32, -1, 1, 2 * qubits);
        const ik_tensor *out = RESULT(run, IK_FLOAT32, rows, 4),
                        *by_inputs = RESULT(run, IK_FLOAT32, rows, qubits);
        size_t *bytes = &run->exec.workspace_bytes;
        STEP(run, ik_quantum_forward_workspace(plan, inputs, weights, out, NULL, bytes));
        STEP(run, ik_quantum_forward(with_workspace(run), plan, inputs, weights, out, NULL));
        STEP(run, ik_quantum_backward_workspace(plan, inputs, weights, NULL, out, by_inputs, NULL,
                                                bytes));
        STEP(run, ik_quantum_backward(with_workspace(run), plan, inputs, weights, NULL, out,
                                      by_inputs, NULL));
        record(run, out);
        record(run, by_inputs);
        ik_quantum_plan_destroy(plan);
    }
}

/* Second derivatives of a state vector, and of a density matrix. */
static void check_quantum_noise(trial *run) {
    enum { QUBITS = 6, ROWS = 5 };
    const ik_tensor *inputs = SAMPLE(run, IK_FLOAT64, -1, 1, ROWS, QUBITS);
    const ik_tensor *weights = SAMPLE(run, IK_FLOAT64, -1, 1, 2 * (int64_t)QUBITS);
    const ik_quantum_direction along = {inputs, weights};
    size_t *bytes = &run->exec.workspace_bytes;
    for (int is_noisy = 0; is_noisy < 2; is_noisy++) {
        ik_quantum_plan *plan = compile_ring(run, QUBITS, is_noisy);
        const ik_tensor *out = RESULT(run, IK_FLOAT64, ROWS, 4),
                        *by_inputs = RESULT(run, IK_FLOAT64, ROWS, QUBITS);
        STEP(run, ik_quantum_derivative_workspace(plan, inputs, weights, &along, 1, out, bytes));
        STEP(run,
             ik_quantum_derivative(with_workspace(run), plan, inputs, weights, &along, 1, out));
        STEP(run, ik_quantum_derivative_backward_workspace(plan, inputs, weights, &along, 1, out,
                                                           by_inputs, NULL, bytes));
        STEP(run, ik_quantum_derivative_backward(with_workspace(run), plan, inputs, weights, &along,
                                                 1, out, by_inputs, NULL));
        record(run, out);
        record(run, by_inputs);
        ik_quantum_plan_destroy(plan);
    }
}

static void check_quantum_shots(trial *run) {
    const ik_tensor *shares = SAMPLE(run, IK_FLOAT32, 0, 1, 7, 70),
                    *counts = RESULT(run, IK_INT64, 7, 70);
    STEP(run,
         ik_quantum_draw_workspace(shares, 3001, 42, 7, NULL, counts, &run->exec.workspace_bytes));
    STEP(run, ik_quantum_draw(with_workspace(run), shares, 3001, 42, 7, NULL, counts));
    record(run, counts);
}

static ik_gp_options gp_options(const trial *run, const char *kernel, const char *solver) {
    return (ik_gp_options){
        sizeof(ik_gp_options), run->devices,     run->device_count, .cancel = &stop_signal,
        .kernel = kernel,      .solver = solver, .fixed = 1};
}

static void check_product(trial *run) {
    ik_gp_options options = gp_options(run, "matern32", NULL);
    const ik_tensor *x = SAMPLE(run, IK_FLOAT32, -1, 1, 1501, 5),
                    *v = SAMPLE(run, IK_FLOAT32, -1, 1, 1501, 9);
    const ik_tensor *out = RESULT(run, IK_FLOAT32, 1501, 9);
    STEP(run, ik_gp_kernel_matmul_shared(&options, x, x, v, out));
    record(run, out);
}

static void check_model(trial *run, const char *kernel, const char *solver, int64_t rows) {
    ik_gp_options options = gp_options(run, kernel, solver);
    const ik_tensor *x = sample_on(run, host, IK_FLOAT64, (const int64_t[]){rows, 3, 0}, -2, 2);
    const ik_tensor *y = sample_on(run, host, IK_FLOAT64, (const int64_t[]){rows, 0}, -1, 1);
    const ik_tensor *points = SAMPLE(run, IK_FLOAT64, -2, 2, 9, 3);
    ik_gp_prediction prediction = {sizeof prediction, .variance = "bound"};
    prediction.mean = RESULT(run, IK_FLOAT64, 9);
    prediction.deviation = RESULT(run, IK_FLOAT64, 9);
    ik_gp_likelihood likelihood = {.size = sizeof likelihood};
    ik_gp_model *model = NULL;
    double values[4] = {0};
    STEP(run, ik_gp_log_marginal_likelihood(&options, x, y, &likelihood, values + 1));
    STEP(run, ik_gp_fit(&options, x, y, NULL, &model));
    STEP(run, ik_gp_predict(model, points, &prediction));
    ik_gp_free(model);
    values[0] = likelihood.value;
    for (int i = 0; i < 4; i++) /* so that the predictions weigh as much */
        values[i] /= (double)rows;
    record_values(run, values, 4);
    record(run, prediction.mean);
    record(run, prediction.deviation);
}

static void check_cholesky(trial *run) {
    check_model(run, "matern52", "cholesky", 601);
}

static void check_expression(trial *run) {
    check_model(run, "linear + periodic(period=3) * rq", "cholesky", 201);
}

/* One for each preconditioner. */
static void check_cg(trial *run) {
    check_model(run, "matern52", "cg", 301);
    check_model(run, "matern12(lengthscale=0.3)", "cg", 1201);
}

static void check_linear(trial *run) {
    check_model(run, "matern52(lengthscale=0.3)", "vecchia", 401);
    check_model(run, "matern12(column=1) + matern52(column=1)", "state_space", 401);
}

/* Counts take Laplace's steps, and a transform's update extends the factor. */
static void check_targets(trial *run) {
    enum { ROWS = 301, ADDED = 9 };
    const ik_tensor *x = sample_on(run, host, IK_FLOAT64, (const int64_t[]){ROWS, 3, 0}, -2, 2);
    const ik_tensor *more = sample_on(run, host, IK_FLOAT64, (const int64_t[]){ADDED, 3, 0}, -3, 3);
    const ik_tensor *points = SAMPLE(run, IK_FLOAT64, -2, 2, 9, 3);
    double counts[ROWS];
    for (int i = 0; i < ROWS; i++)
        counts[i] = 1 + i * i % 7;
    ik_tensor y = ik_vector(counts, host, IK_FLOAT64, ROWS),
              added = ik_vector(counts, host, IK_FLOAT64, ADDED);
    for (int poisson = 0; poisson < 2; poisson++) {
        ik_gp_options options = gp_options(run, "matern52", "cholesky");
        options.likelihood = poisson ? "poisson" : NULL;
        options.transform = poisson ? NULL : "log";
        ik_gp_prediction prediction = {sizeof prediction, .mean = RESULT(run, IK_FLOAT64, 9)};
        ik_gp_model *model = NULL;
        STEP(run, ik_gp_fit(&options, x, &y, NULL, &model));
        STEP(run, ik_gp_update(&options, model, more, &added, NULL));
        STEP(run, ik_gp_predict(model, points, &prediction));
        ik_gp_free(model);
        record(run, prediction.mean);
    }
}

const selftest_check selftest_checks[] = {
    {"random", check_random, 0, false},
    {"mvn", check_mvn, 1e-5, false},
    {"hmm", check_hmm, 1e-10, false},
    {"hmm fit", check_hmm_fit, 1e-10, false},
    {"attention float32", check_attention_float32, 1e-5, false},
    {"attention bfloat16", check_attention_bfloat16, 1e-2, false},
    {"attention delta f32", check_delta_float32, 1e-5, false},
    {"attention delta bf16", check_delta_bfloat16, 1e-2, false},
    {"quantum", check_quantum, 1e-5, false},
    {"quantum noise", check_quantum_noise, 1e-10, false},
    {"quantum shots", check_quantum_shots, 0, false},
    {"gp product", check_product, 1e-5, true},
    {"gp cholesky", check_cholesky, 1e-10, true},
    {"gp expression", check_expression, 1e-10, true},
    {"gp cg", check_cg, 1e-3, true},
    {"gp linear time", check_linear, 1e-10, true},
    {"gp targets", check_targets, 1e-6, true},
    {0},
};
