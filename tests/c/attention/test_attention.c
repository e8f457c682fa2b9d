/* Attention's C API: its device contract, and its memory use under the sanitizers. Every buffer is
 * exactly as large as it must be. The Python tests compare with other libraries. */
#include "checking/checking.h"
#include "primitives/half.h"
#include "runtime/tensor.h"

#include <isokern/attention.h>
#include <math.h>
#include <pthread.h>

enum { GPU = 2, HEADS = 2, MAX_BUFFERS = 48 };

/* A call with every option on, of two sequences, and all that it owns. */
typedef struct example {
    int gpu, buffer_count, allocations;
    void *buffers[MAX_BUFFERS];
    int32_t *bounds;
    ik_tensor q, k, v, log_decay, cu_seqlens, state, normalizer;
    ik_tensor out, denominator, final_state, final_normalizer;
    ik_tensor grad_out, grad_q, grad_k, grad_v, grad_decay, grad_state, grad_normalizer;
    ik_tensor beta, grad_beta;
    ik_attention_inputs inputs;
    ik_attention_outputs outputs;
    ik_attention_gradients gradients;
    ik_exec exec;
} example;

static void *allocate(example *call, size_t bytes) {
    return call->buffers[call->buffer_count++] = checking_allocate(call->gpu, bytes);
}

static void release(example *call) {
    while (call->buffer_count > 0)
        checking_release(call->buffers[--call->buffer_count]);
}

/* A dense tensor of NaNs. */
static ik_tensor tensor_of(example *call, int dtype, int ndim, const int64_t *shape) {
    ik_tensor tensor = {.device = checking_gpu(call->gpu), .dtype = dtype, .ndim = ndim};
    int64_t count = 1;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = count;
        count *= shape[axis];
    }
    tensor.data = allocate(call, (size_t)count * ik_dtype_size(dtype));
    return tensor;
}

#define TENSOR(dtype, ...)                                                     \
    tensor_of(call, dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
              (int64_t[]){__VA_ARGS__})
#define LIKE(tensor) tensor_of(call, (tensor).dtype, (tensor).ndim, (tensor).shape)

static double get(const ik_tensor *tensor, int64_t at) {
    return ik_load_double(tensor->data, tensor->dtype, at);
}

static void set(const ik_tensor *tensor, int64_t at, double value) {
    ik_store_double(tensor->data, tensor->dtype, at, value);
}

static ik_tensor wavy(ik_tensor tensor, double middle, double height, double speed) {
    for (int64_t at = 0; at < ik_tensor_count(&tensor); at++)
        set(&tensor, at, middle + height * sin(speed * (double)(at + 1)));
    return tensor;
}

static void make(example *call, int gpu, int dtype, int64_t tokens, int64_t keys, int64_t values) {
    int wide = dtype == IK_FLOAT64 ? IK_FLOAT64 : IK_FLOAT32;
    *call = (example){.gpu = gpu};
    call->q = wavy(TENSOR(dtype, 1, tokens, HEADS, keys), 1, 0.9, 1.7);
    call->k = wavy(LIKE(call->q), 1, 0.9, 2.3);
    call->v = wavy(TENSOR(dtype, 1, tokens, HEADS, values), 0, 1, 0.7);
    call->log_decay = wavy(TENSOR(wide, 1, tokens, HEADS), -0.02, 0.01, 1.1);
    call->cu_seqlens = TENSOR(IK_INT32, 3);
    call->bounds = call->cu_seqlens.data;
    memcpy(call->bounds, (int32_t[]){0, (int32_t)tokens / 5, (int32_t)tokens}, sizeof(int32_t[3]));
    call->state = wavy(TENSOR(wide, 2, HEADS, keys, values), 0, 1, 0.3);
    call->normalizer = wavy(TENSOR(wide, 2, HEADS, keys), 2, 1, 0.9);
    call->out = LIKE(call->v);
    call->denominator = LIKE(call->log_decay);
    call->final_state = LIKE(call->state);
    call->final_normalizer = LIKE(call->normalizer);
    call->grad_out = wavy(LIKE(call->v), 0, 1, 1.3);
    call->grad_q = LIKE(call->q);
    call->grad_k = LIKE(call->k);
    call->grad_v = LIKE(call->v);
    call->grad_decay = LIKE(call->log_decay);
    call->grad_state = LIKE(call->state);
    call->grad_normalizer = LIKE(call->normalizer);
    call->inputs = (ik_attention_inputs){.size = sizeof call->inputs,
                                         .q = &call->q,
                                         .k = &call->k,
                                         .v = &call->v,
                                         .log_decay = &call->log_decay,
                                         .cu_seqlens = &call->cu_seqlens,
                                         .initial = {&call->state, &call->normalizer},
                                         .scale = 0.5,
                                         .eps = 0.25,
                                         .normalize = true};
    call->outputs = (ik_attention_outputs){.size = sizeof call->outputs,
                                           .out = &call->out,
                                           .denominator = &call->denominator,
                                           .final = {&call->final_state, &call->final_normalizer}};
    call->gradients =
        (ik_attention_gradients){.size = sizeof call->gradients,
                                 .out = &call->grad_out,
                                 .q = &call->grad_q,
                                 .k = &call->grad_k,
                                 .v = &call->grad_v,
                                 .log_decay = &call->grad_decay,
                                 .initial = {&call->grad_state, &call->grad_normalizer}};
    call->exec = (ik_exec){.size = sizeof call->exec,
                           .stream = allocate(call, 1),
                           .bad_index = allocate(call, sizeof(int64_t))};
}

static ik_status run(example *call, bool backward) {
    ik_exec exec = call->exec;
    IK_TRY(backward ? ik_attention_backward_workspace(&call->inputs, &call->outputs,
                                                      &call->gradients, &exec.workspace_bytes)
                    : ik_attention_forward_workspace(&call->inputs, &call->outputs,
                                                     &exec.workspace_bytes));
    char *workspace = checking_allocate(call->gpu, exec.workspace_bytes + 1);
    exec.workspace = workspace + 1;
    int allocations = checking_allocations();
    ik_status status =
        backward ? ik_attention_backward(&exec, &call->inputs, &call->outputs, &call->gradients)
                 : ik_attention_forward(&exec, &call->inputs, &call->outputs);
    call->allocations += checking_allocations() - allocations;
    checking_release(workspace);
    return status;
}

/* The recurrence for one column of one head, in float64. Column V is the denominator's. */
static void recur(const example *call, int head, int64_t column, double *sums) {
    int64_t keys = call->q.shape[3], values = call->v.shape[3];
    double state[IK_ATTENTION_MAX_SIZE];
    for (int sequence = 0; sequence < 2; sequence++) {
        for (int64_t key = 0, at = (sequence * HEADS + head) * keys; key < keys; key++, at++)
            state[key] = column < values ? get(&call->state, at * values + column)
                                         : get(&call->normalizer, at);
        for (int64_t t = call->bounds[sequence]; t < call->bounds[sequence + 1]; t++) {
            int64_t row = t * HEADS + head;
            double decay = exp(get(&call->log_decay, row));
            double value = column < values ? get(&call->v, row * values + column) : 1;
            sums[t] = 0;
            for (int64_t key = 0; key < keys; key++) {
                state[key] = decay * state[key] + get(&call->k, row * keys + key) * value;
                sums[t] += call->inputs.scale * get(&call->q, row * keys + key) * state[key];
            }
        }
    }
}

static double output_error(const example *call) {
    enum { MOST_TOKENS = 400 };
    int64_t values = call->v.shape[3];
    double numerators[MOST_TOKENS] = {0}, denominators[MOST_TOKENS] = {0}, errors = 0, squares = 0;
    for (int head = 0; head < HEADS; head++) {
        recur(call, head, values, denominators);
        for (int64_t column = 0; column < values; column++) {
            recur(call, head, column, numerators);
            for (int64_t t = 0; t < call->q.shape[1]; t++) {
                double expected = numerators[t] / (denominators[t] + call->inputs.eps);
                errors += pow(get(&call->out, (t * HEADS + head) * values + column) - expected, 2);
                squares += expected * expected;
            }
        }
    }
    return sqrt(errors / squares);
}

static double dot(const ik_tensor *a, const ik_tensor *b) {
    double sum = 0;
    for (int64_t at = 0; at < ik_tensor_count(a); at++)
        sum += get(a, at) * get(b, at);
    return sum;
}

static int restore_settings(void **state) {
    (void)state;
    checking_set_current(0);
    return ik_set_max_isa(NULL);
}

static void runs_on_the_device_of_its_tensors(void **state) {
    (void)state;
    const char *const isas[] = {"portable", "avx2", "avx512"};
    const int64_t shapes[][3] = {{1, 1, 1}, {17, 5, 33}, {330, 9, 7}, {66, 150, 3}, {20, 2, 512}};
    const double tolerances[] = {
        [IK_FLOAT32] = 1e-5, [IK_FLOAT64] = 1e-10, [IK_FLOAT16] = 1e-2, [IK_BFLOAT16] = 1e-2};
    for (int isa = 0; isa < 3; isa++)
        for (int dtype = IK_FLOAT32; dtype <= IK_BFLOAT16; dtype++)
            for (size_t s = 0; s < sizeof shapes / sizeof *shapes; s++) {
                example call;
                assert_ok(ik_set_max_isa(isas[isa]));
                make(&call, GPU, dtype, shapes[s][0], shapes[s][1], shapes[s][2]);
                checking_set_current(1);
                checking_reset();
                assert_ok(run(&call, false));
                assert_ok(run(&call, true));
                assert_int_equal(checking_violations() + checking_waits() + call.allocations, 0);
                assert_true(checking_launches(GPU) > 0);
                assert_int_equal(checking_current(), 1);
                assert_false(checking_was_entered(0) || checking_was_entered(1));
                assert_true(*call.exec.bad_index == IK_NO_BAD_INDEX);
                assert_true(output_error(&call) < tolerances[dtype]);
                assert_true(isfinite(dot(&call.grad_q, &call.grad_k) + dot(&call.grad_v, &call.v)));
                release(&call);
            }
}

static void assert_slopes_match(example *call, const ik_tensor *own,
                                const ik_tensor *own_gradient) {
    assert_ok(run(call, false));
    assert_ok(run(call, true));
    const ik_tensor *pairs[][2] = {
        {&call->q, &call->grad_q},         {&call->k, &call->grad_k},
        {&call->v, &call->grad_v},         {&call->log_decay, &call->grad_decay},
        {&call->state, &call->grad_state}, {own, own_gradient}};
    const double step = 1e-6;
    for (size_t p = 0; p < sizeof pairs / sizeof *pairs; p++) {
        ik_tensor direction = wavy(LIKE(*pairs[p][0]), 0.2, 1, 0.37);
        double losses[3];
        for (int move = 0; move < 3; move++) {
            for (int64_t at = 0; at < ik_tensor_count(&direction); at++)
                set(pairs[p][0], at,
                    get(pairs[p][0], at) + (move == 1 ? -2 : 1) * step * get(&direction, at));
            assert_ok(run(call, false));
            losses[move] = dot(&call->out, &call->grad_out);
        }
        double slope = (losses[0] - losses[1]) / (2 * step);
        assert_true(fabs(dot(pairs[p][1], &direction) - slope) < 1e-6 * (1 + fabs(slope)));
    }
    release(call);
}

static void gradients_match_differences(void **state) {
    (void)state;
    example call;
    make(&call, GPU, IK_FLOAT64, 330, 5, 3);
    assert_slopes_match(&call, &call.normalizer, &call.grad_normalizer);
}

/* The delta rule with a decay for each key, and one key head for both value heads. */
static void the_delta_rule_matches_differences(void **state) {
    (void)state;
    const int64_t shapes[][3] = {{1, 2, 1}, {170, 5, 3}, {21, 33, 17}};
    for (size_t index = 0; index < 2 * sizeof shapes / sizeof *shapes; index++) {
        const int64_t tokens = shapes[index / 2][0], keys = shapes[index / 2][1];
        example example_call, *call = &example_call;
        assert_ok(ik_set_max_isa(index % 2 ? "portable" : NULL));
        make(call, GPU, IK_FLOAT64, tokens, keys, shapes[index / 2][2]);
        call->beta = wavy(LIKE(call->log_decay), 1, 0.9, 0.4);
        call->grad_beta = LIKE(call->beta);
        call->log_decay = wavy(LIKE(call->q), -0.1, 0.09, 1.1);
        call->grad_decay = LIKE(call->log_decay);
        call->q.shape[2] = call->k.shape[2] = call->grad_q.shape[2] = call->grad_k.shape[2] = 1;
        call->q = wavy(LIKE(call->q), 0.1, 1, 1.7);
        call->k = wavy(LIKE(call->q), 0.1, 1, 2.3);
        call->grad_q = LIKE(call->q);
        call->grad_k = LIKE(call->q);
        call->inputs.beta = &call->beta;
        call->gradients.beta = &call->grad_beta;
        call->inputs.normalize_qk = true;
        assert_fails(run(call, false), IK_ERR_ARGUMENT, "normalize does not go with beta");
        call->inputs.normalize = false;
        call->inputs.initial.normalizer = call->gradients.initial.normalizer = NULL;
        call->outputs.denominator = call->outputs.final.normalizer = NULL;
        checking_reset();
        assert_slopes_match(call, &call->beta, &call->grad_beta);
        assert_int_equal(checking_violations() + checking_waits() + call->allocations, 0);
    }
}

/* Without options the output is linear in each of q, k and v, and the scans take other paths. */
static void plain_gradients_give_back_the_loss(void **state) {
    (void)state;
    const int64_t shapes[][3] = {{1, 1, 1}, {70, 2, 33}, {35, 33, 2}, {17, 144, 143}};
    for (int variant = 0; variant < 4; variant++)
        for (size_t s = 0; s < sizeof shapes / sizeof *shapes; s++) {
            example call;
            assert_ok(ik_set_max_isa(variant % 2 ? "portable" : NULL));
            make(&call, GPU, variant / 2 ? IK_FLOAT64 : IK_FLOAT32, shapes[s][0], shapes[s][1],
                 shapes[s][2]);
            call.inputs =
                (ik_attention_inputs){sizeof call.inputs, &call.q, &call.k, &call.v, .scale = 0.5};
            call.outputs = (ik_attention_outputs){.size = sizeof call.outputs, .out = &call.out};
            call.gradients =
                (ik_attention_gradients){sizeof call.gradients, &call.out, .q = &call.grad_q,
                                         .k = &call.grad_k, .v = &call.grad_v};
            assert_ok(run(&call, false));
            assert_ok(run(&call, true));
            double loss = dot(&call.out, &call.out);
            assert_true(fabs(dot(&call.grad_q, &call.q) / loss - 1) < 1e-5);
            assert_true(fabs(dot(&call.grad_k, &call.k) / loss - 1) < 1e-5);
            assert_true(fabs(dot(&call.grad_v, &call.v) / loss - 1) < 1e-5);
            release(&call);
        }
}

static void *run_on_own_gpu(void *argument) {
    example *call = argument;
    int other = (call->gpu + 1) % CHECKING_GPUS;
    checking_set_current(other);
    for (int repeat = 0; repeat < 5; repeat++)
        if (run(call, false) != IK_OK || run(call, true) != IK_OK || checking_current() != other)
            return NULL;
    return call;
}

static void threads_keep_to_their_own_devices(void **state) {
    (void)state;
    enum { THREADS = 2 * CHECKING_GPUS };
    static example calls[THREADS];
    pthread_t threads[THREADS];
    checking_reset();
    for (int t = 0; t < THREADS; t++) {
        make(&calls[t], t % CHECKING_GPUS, IK_FLOAT32, 200, 8, 8);
        assert_int_equal(pthread_create(&threads[t], NULL, run_on_own_gpu, &calls[t]), 0);
    }
    for (int t = 0; t < THREADS; t++) {
        void *result;
        assert_int_equal(pthread_join(threads[t], &result), 0);
        assert_non_null(result);
        size_t bytes = (size_t)ik_tensor_count(&calls[t].q) * sizeof(float);
        assert_memory_equal(calls[t].out.data, calls[0].out.data, bytes);
        assert_memory_equal(calls[t].grad_k.data, calls[0].grad_k.data, bytes);
    }
    assert_int_equal(checking_violations(), 0);
    assert_true(output_error(&calls[0]) < 1e-5);
    for (int t = 0; t < THREADS; t++)
        release(&calls[t]);
}

static void refuses_memory_of_another_device(void **state) {
    (void)state;
    example call;
    make(&call, GPU, IK_FLOAT32, 20, 4, 4);
    void *elsewhere = checking_allocate(1, 4096);
    const struct {
        ik_tensor *tensor;
        const char *name;
    } cases[] = {{&call.k, "k"},
                 {&call.v, "v"},
                 {&call.log_decay, "log_decay"},
                 {&call.cu_seqlens, "cu_seqlens"},
                 {&call.state, "initial_state"},
                 {&call.normalizer, "normalizer"},
                 {&call.out, "out"},
                 {&call.denominator, "denominator"},
                 {&call.grad_out, "grad_out"},
                 {&call.grad_k, "grad_k"},
                 {&call.grad_decay, "grad_log_decay"},
                 {&call.grad_state, "grad_initial_state"}};
    checking_reset();
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        ik_tensor right = *cases[c].tensor;
        cases[c].tensor->data = elsewhere;
        assert_fails(run(&call, true), IK_ERR_DEVICE, "on cuda:2, but its memory is on cuda:1");
        cases[c].tensor->device = checking_gpu(1);
        assert_fails(run(&call, true), IK_ERR_DEVICE, "is on cuda:1 but q is on cuda:2");
        assert_non_null(strstr(ik_last_error(), cases[c].name));
        *cases[c].tensor = right;
    }
    call.exec.workspace = elsewhere;
    call.exec.workspace_bytes = SIZE_MAX;
    assert_fails(ik_attention_forward(&call.exec, &call.inputs, &call.outputs), IK_ERR_DEVICE,
                 "the workspace");
    assert_int_equal(checking_launches(GPU) + checking_launches(1), 0);
    checking_release(elsewhere);
    release(&call);
}

static void refuses_what_does_not_fit(void **state) {
    (void)state;
    example call;
    make(&call, GPU, IK_FLOAT32, 20, 4, 4);
    assert_fails(ik_attention_forward(NULL, NULL, NULL), IK_ERR_ARGUMENT, "q is NULL");
    assert_fails(ik_attention_forward(NULL, &call.inputs, NULL), IK_ERR_ARGUMENT, "out is NULL");
    assert_fails(ik_attention_forward(NULL, &call.inputs, &call.outputs), IK_ERR_ARGUMENT,
                 "workspace");
    assert_fails(ik_attention_forward_workspace(&call.inputs, &call.outputs, NULL), IK_ERR_ARGUMENT,
                 "bytes");
    call.outputs.ends = &call.final_state;
    assert_fails(run(&call, true), IK_ERR_SHAPE, "ends has shape [2, 2, 4, 4], but must be [0, 2");
    call.outputs.ends = call.outputs.denominator = NULL;
    assert_fails(run(&call, true), IK_ERR_ARGUMENT, "denominator is NULL");
    call.inputs.normalize = false;
    assert_fails(run(&call, false), IK_ERR_ARGUMENT, "normalize is off");
    call.k.dtype = IK_FLOAT16;
    assert_fails(run(&call, false), IK_ERR_DTYPE, "k is float16");
    call.v.shape[3] = IK_ATTENTION_MAX_SIZE + 1;
    assert_fails(run(&call, false), IK_ERR_SHAPE, "from 1 to 512");
    release(&call);
}

static void malformed_bounds_stay_inside_the_tensors(void **state) {
    (void)state;
    const int32_t middles[] = {INT32_MIN, -1, 201, INT32_MAX};
    for (size_t m = 0; m < sizeof middles / sizeof *middles; m++) {
        example call;
        make(&call, GPU, IK_FLOAT32, 200, 4, 4);
        assert_ok(run(&call, false));
        call.bounds[1] = middles[m];
        assert_ok(run(&call, false));
        assert_int_equal(*call.exec.bad_index, 1);
        for (int64_t at = 0; at < ik_tensor_count(&call.out); at++)
            assert_true(isnan(get(&call.out, at)));
        assert_ok(run(&call, true));
        release(&call);
    }
}

static void negative_strides_are_honoured(void **state) {
    (void)state;
    example example_call, *call = &example_call;
    make(call, GPU, IK_FLOAT32, 70, 5, 9);
    ik_tensor forwards = call->v, backwards = LIKE(call->v);
    int64_t last = ik_tensor_count(&forwards) - 1;
    for (int64_t at = 0; at <= last; at++)
        set(&backwards, last - at, get(&forwards, at));
    backwards.data = (float *)backwards.data + last;
    for (int axis = 0; axis < 4; axis++)
        backwards.strides[axis] *= -1;
    call->inputs.v = &backwards;
    assert_ok(run(call, false));
    assert_true(output_error(call) < 1e-5);
    release(call);
}

/* One token of a tensor [1, T, H, ...], without that axis. */
static ik_tensor token_of(ik_tensor tensor, int64_t token) {
    tensor.data = (float *)tensor.data + token * tensor.strides[1];
    tensor.ndim--;
    memmove(tensor.shape + 1, tensor.shape + 2, 2 * sizeof(int64_t));
    memmove(tensor.strides + 1, tensor.strides + 2, 2 * sizeof(int64_t));
    return tensor;
}

static void steps_update_the_state_in_place(void **state) {
    (void)state;
    example example_call, *call = &example_call;
    make(call, GPU, IK_FLOAT32, 30, 5, 9);
    call->bounds[1] = call->bounds[2];
    ik_tensor matrix = wavy(TENSOR(IK_FLOAT32, 1, HEADS, 5, 9), 0, 1, 0.3);
    ik_tensor normalizer = wavy(TENSOR(IK_FLOAT32, 1, HEADS, 5), 2, 1, 0.9);
    checking_reset();
    for (int64_t t = 0; t < 30; t++) {
        ik_tensor q = token_of(call->q, t), k = token_of(call->k, t), v = token_of(call->v, t);
        ik_tensor log_decay = token_of(call->log_decay, t), out = token_of(call->out, t);
        ik_attention_state own = {&matrix, &normalizer};
        ik_attention_inputs inputs = {
            sizeof inputs,    &q, &k, &v, &log_decay, .initial = own, .scale = 0.5, .eps = 0.25,
            .normalize = true};
        ik_attention_outputs outputs = {.size = sizeof outputs, .out = &out, .final = own};
        assert_ok(ik_attention_step(&call->exec, &inputs, &outputs));
    }
    assert_int_equal(checking_launches(GPU), 30);
    assert_int_equal(checking_violations() + checking_allocations() + checking_waits(), 0);
    assert_true(output_error(call) < 1e-5);
    release(call);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(runs_on_the_device_of_its_tensors, restore_settings),
        cmocka_unit_test(gradients_match_differences),
        cmocka_unit_test_teardown(the_delta_rule_matches_differences, restore_settings),
        cmocka_unit_test_teardown(plain_gradients_give_back_the_loss, restore_settings),
        cmocka_unit_test(threads_keep_to_their_own_devices),
        cmocka_unit_test(refuses_memory_of_another_device),
        cmocka_unit_test(refuses_what_does_not_fit),
        cmocka_unit_test(malformed_bounds_stay_inside_the_tensors),
        cmocka_unit_test(negative_strides_are_honoured),
        cmocka_unit_test(steps_update_the_state_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
