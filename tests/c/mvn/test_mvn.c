/* The multivariate normal's C API: its device contract, and its memory use under the sanitizers.
 * Every buffer is exactly as large as it must be. The Python tests compare with other libraries. */
#include "checking/checking.h"
#include "runtime/tensor.h"

#include <isokern/mvn.h>
#include <math.h>

enum { GPU = 2, MAX_BUFFERS = 64 };

static void *buffers[MAX_BUFFERS];
static int buffer_count;

static void *allocate(size_t bytes) {
    return buffers[buffer_count++] = checking_allocate(GPU, bytes);
}

static int release_all(void **state) {
    (void)state;
    while (buffer_count > 0)
        checking_release(buffers[--buffer_count]);
    return ik_set_max_isa(NULL);
}

/* A dense tensor of NaNs on the fake GPU. */
static ik_tensor tensor_of(int dtype, int ndim, const int64_t *shape) {
    ik_tensor tensor = {.device = checking_gpu(GPU), .dtype = dtype, .ndim = ndim};
    int64_t count = 1;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = count;
        count *= shape[axis];
    }
    tensor.data = allocate((size_t)count * ik_dtype_size(dtype));
    return tensor;
}

#define TENSOR(dtype, ...) \
    tensor_of(dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]){__VA_ARGS__})

static ik_tensor like(const ik_tensor *tensor) {
    return tensor_of(tensor->dtype, tensor->ndim, tensor->shape);
}

static double get(const ik_tensor *tensor, int64_t at) {
    return tensor->dtype == IK_FLOAT32 ? ((float *)tensor->data)[at] : ((double *)tensor->data)[at];
}

static void set(const ik_tensor *tensor, int64_t at, double value) {
    if (tensor->dtype == IK_FLOAT32)
        ((float *)tensor->data)[at] = (float)value;
    else
        ((double *)tensor->data)[at] = value;
}

static ik_tensor wavy(ik_tensor tensor) {
    for (int64_t at = 0; at < ik_tensor_count(&tensor); at++)
        set(&tensor, at, sin(1.7 * (double)(at + buffer_count)));
    return tensor;
}

/* Matrix m is (1 + m) I + 1 1^T, whose inverse and determinant are known. */
static ik_tensor identity_plus_ones(int dtype, int64_t count, int64_t d) {
    ik_tensor matrices = TENSOR(dtype, count, d, d);
    for (int64_t m = 0, at = 0; m < count; m++)
        for (int64_t place = 0; place < d * d; place++)
            set(&matrices, at++, 1 + (place % (d + 1) == 0 ? 1 + (double)m : 0));
    return matrices;
}

static double known_density(ik_mvn_form form, double scale, const ik_tensor *value, int64_t row,
                            const ik_tensor *loc, int64_t m) {
    int64_t d = loc->shape[1];
    double sum = 0, squares = 0;
    for (int64_t j = 0; j < d; j++) {
        double difference = get(value, row * d + j) - get(loc, m * d + j);
        sum += difference;
        squares += difference * difference;
    }
    double log_det = (double)(d - 1) * log(scale) + log(scale + (double)d);
    double rest = form == IK_MVN_PRECISION
                      ? scale * squares + sum * sum - log_det
                      : (squares - sum * sum / (scale + (double)d)) / scale + log_det;
    return -0.5 * (rest + (double)d * log(2 * M_PI));
}

static ik_exec exec;
static size_t bytes;

static const ik_exec *exec_with_workspace(void) {
    exec = (ik_exec){.size = sizeof exec,
                     .stream = allocate(1),
                     .workspace = (char *)allocate(bytes + 1) + 1,
                     .workspace_bytes = bytes,
                     .bad_index = allocate(sizeof(int64_t))};
    checking_reset();
    return &exec;
}

static void assert_kept_the_contract(void) {
    assert_int_equal(checking_violations() + checking_allocations() + checking_waits(), 0);
    assert_true(checking_launches(GPU) > 0);
    assert_int_equal(checking_current(), 0);
    assert_false(checking_was_entered(0));
}

#define RUN(operator, ...)                                       \
    do {                                                         \
        assert_ok(operator##_workspace(__VA_ARGS__, &bytes));    \
        assert_ok(operator(exec_with_workspace(), __VA_ARGS__)); \
        assert_kept_the_contract();                              \
    } while (0)

static void assert_near(double result, double expected, int dtype) {
    if (!(fabs(result - expected) <= (dtype == IK_FLOAT32 ? 1e-4 : 1e-10) * (1 + fabs(expected))))
        fail_msg("%.15g should be %.15g", result, expected);
}

static double dot(const ik_tensor *a, const ik_tensor *b) {
    double total = 0;
    for (int64_t at = 0; at < ik_tensor_count(a); at++)
        total += get(a, at) * (b ? get(b, at) : 1);
    return total;
}

/* `rows` against `count` matrices, or with `rows` 0 one row for each. */
static void check_densities(int dtype, ik_mvn_form form, int64_t rows, int64_t count, int64_t d) {
    ik_tensor matrix = identity_plus_ones(dtype, count, d), tril = like(&matrix);
    ik_tensor value = wavy(rows ? TENSOR(dtype, rows, 1, d) : TENSOR(dtype, count, d));
    ik_tensor loc = wavy(TENSOR(dtype, count, d));
    ik_tensor out = rows ? TENSOR(dtype, rows, count) : TENSOR(dtype, count);
    RUN(ik_mvn_cholesky, form, &matrix, &tril);
    RUN(ik_mvn_log_prob, &value, &loc, &tril, &out);
    assert_true(*exec.bad_index == IK_NO_BAD_INDEX);
    double squares = 0;
    for (int64_t at = 0; at < ik_tensor_count(&out); at++) {
        int64_t m = at % count;
        double scale = 1 + (double)m;
        double expected = known_density(form, scale, &value, rows ? at / count : m, &loc, m);
        assert_near(get(&out, at), expected, dtype);
        squares += 2 * (known_density(form, scale, &loc, m, &loc, m) - expected);
    }

    /* Shifting value and loc together changes nothing, and scaling the matrices has a known effect.
     */
    ik_tensor ones = TENSOR(dtype, 1), upstream = out;
    set(&ones, 0, 1);
    upstream.data = ones.data;
    memset(upstream.strides, 0, sizeof upstream.strides);
    ik_tensor grad_value = like(&value), grad_loc = like(&loc), grad_tril = like(&tril);
    ik_tensor grad_matrix = like(&matrix);
    RUN(ik_mvn_log_prob_backward, &value, &loc, &tril, &upstream, &grad_value, &grad_loc,
        &grad_tril);
    RUN(ik_mvn_cholesky_backward, form, &tril, &grad_tril, &grad_matrix);
    assert_near((dot(&grad_value, &value) + dot(&grad_loc, &loc)) / squares, -1, dtype);
    double excess = (squares - (double)(ik_tensor_count(&out) * d)) / 2;
    assert_near(dot(&grad_matrix, &matrix) / squares,
                (form == IK_MVN_PRECISION ? -excess : excess) / squares, dtype);
    release_all(NULL);
}

static void check_mixture(int dtype, int64_t rows, int64_t count, int64_t d) {
    ik_tensor matrix = identity_plus_ones(dtype, count, d), tril = like(&matrix);
    ik_tensor value = wavy(TENSOR(dtype, rows, d)), loc = wavy(TENSOR(dtype, count, d));
    ik_tensor logits = wavy(TENSOR(dtype, count)), out = TENSOR(dtype, rows);
    RUN(ik_mvn_cholesky, IK_MVN_COVARIANCE, &matrix, &tril);
    RUN(ik_mvn_mixture_log_prob, &value, &logits, &loc, &tril, &out);
    for (int64_t row = 0; row < rows; row++) {
        double total = 0, weights = 0;
        for (int64_t k = 0; k < count; k++) {
            weights += exp(get(&logits, k));
            total += exp(get(&logits, k) +
                         known_density(IK_MVN_COVARIANCE, 1 + (double)k, &value, row, &loc, k));
        }
        assert_near(get(&out, row), log(total / weights), dtype);
    }

    ik_tensor upstream = wavy(like(&out)), grad_value = like(&value), grad_logits = like(&logits);
    ik_tensor grad_loc = like(&loc), grad_tril = like(&tril);
    RUN(ik_mvn_mixture_log_prob_backward, &value, &logits, &loc, &tril, &upstream, &grad_value,
        &grad_logits, &grad_loc, &grad_tril);
    /* Nor does shifting all the logits, or scaling all lengths beyond the change of volume. */
    assert_near(dot(&grad_logits, NULL), 0, dtype);
    assert_near(dot(&grad_value, &value) + dot(&grad_loc, &loc) + dot(&grad_tril, &tril),
                -(double)d * dot(&upstream, NULL), dtype);
    release_all(NULL);
}

static void results_match_closed_forms(void **state) {
    (void)state;
    const char *const isas[] = {"portable", "avx2", "avx512"};
    const int64_t sizes[] = {1, 3, 4, 5, 17, 33};
    for (int at = 0; at < 3 * 2 * 6; at++) {
        int dtype = at / 6 % 2 ? IK_FLOAT64 : IK_FLOAT32;
        int64_t d = sizes[at % 6];
        const int64_t batches[][2] = {{16, 1}, {133, 1}, {65, 17}, {0, 16}, {0, 37}};
        for (int batch = 0; batch < 5; batch++) {
            assert_ok(ik_set_max_isa(isas[at / 12]));
            check_densities(dtype, batch % 2 ? IK_MVN_PRECISION : IK_MVN_COVARIANCE,
                            batches[batch][0], batches[batch][1], d);
        }
        assert_ok(ik_set_max_isa(isas[at / 12]));
        check_mixture(dtype, 67, d < 5 ? 66 : 3, d);
    }
}

static void the_mixture_workspace_does_not_grow_with_the_rows(void **state) {
    (void)state;
    size_t forward[2], backward[2];
    for (int at = 0; at < 2; at++) {
        int64_t rows = at ? 10000000000 : 10000000;
        ik_tensor value = ik_matrix(NULL, IK_HOST, IK_FLOAT32, rows, 16);
        ik_tensor out = ik_vector(NULL, IK_HOST, IK_FLOAT32, rows);
        ik_tensor logits = ik_vector(NULL, IK_HOST, IK_FLOAT32, 4);
        ik_tensor loc = ik_matrix(NULL, IK_HOST, IK_FLOAT32, 4, 16);
        ik_tensor tril = {NULL, IK_HOST, IK_FLOAT32, 3, {4, 16, 16}, {256, 16, 1}};
        assert_ok(
            ik_mvn_mixture_log_prob_workspace(&value, &logits, &loc, &tril, &out, &forward[at]));
        assert_ok(ik_mvn_mixture_log_prob_backward_workspace(
            &value, &logits, &loc, &tril, &out, &value, &logits, &loc, &tril, &backward[at]));
    }
    assert_int_equal(forward[0], forward[1]);
    assert_int_equal(backward[0], backward[1]);
}

static void bad_values_reach_the_status_word(void **state) {
    (void)state;
    ik_tensor matrix = identity_plus_ones(IK_FLOAT64, 12, 2), tril = like(&matrix);
    ik_tensor value = wavy(TENSOR(IK_FLOAT64, 3, 1, 2)), loc = wavy(TENSOR(IK_FLOAT64, 2));
    ik_tensor out = TENSOR(IK_FLOAT64, 3, 12);
    set(&matrix, 7 * 4 + 3, -1);
    set(&matrix, 9 * 4 + 1, 0.5);
    RUN(ik_mvn_cholesky, IK_MVN_COVARIANCE, &matrix, &tril);
    assert_int_equal(*exec.bad_index, 7);
    assert_ok(ik_mvn_check_scale_tril(exec_with_workspace(), &tril));
    assert_int_equal(*exec.bad_index, 7);
    RUN(ik_mvn_log_prob, &value, &loc, &tril, &out);
    assert_int_equal(*exec.bad_index, 7);
    for (int at = 0; at < 3 * 12; at++)
        assert_int_equal(isnan(get(&out, at)) != 0, at % 12 == 7 || at % 12 == 9);
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    ik_tensor value = TENSOR(IK_FLOAT32, 5, 3), loc = TENSOR(IK_FLOAT32, 3);
    ik_tensor tril = TENSOR(IK_FLOAT32, 3, 3), out = TENSOR(IK_FLOAT32, 5), other = loc;
    set(&out, 0, 42);
    assert_fails(ik_mvn_log_prob(NULL, &value, NULL, &tril, &out), IK_ERR_ARGUMENT, "loc is NULL");
    assert_fails(ik_mvn_log_prob(NULL, &value, &tril, &tril, &out), IK_ERR_SHAPE,
                 "loc has shape [3, 3] and value has shape [5, 3]");
    assert_fails(ik_mvn_log_prob(NULL, &value, &loc, &value, &out), IK_ERR_SHAPE, "scale_tril");
    assert_fails(ik_mvn_log_prob(NULL, &value, &loc, &tril, &loc), IK_ERR_SHAPE,
                 "out has shape [3], but must have shape [5]");
    assert_fails(ik_mvn_log_prob(NULL, &value, &loc, &tril, &out), IK_ERR_ARGUMENT, "workspace");
    assert_fails(ik_mvn_log_prob_workspace(&value, &loc, &tril, &out, NULL), IK_ERR_ARGUMENT,
                 "bytes is NULL");
    assert_fails(ik_mvn_log_prob_backward(NULL, &value, &loc, &tril, &out, NULL, &value, NULL),
                 IK_ERR_SHAPE, "grad_loc");
    assert_fails(ik_mvn_mixture_log_prob(NULL, &value, &loc, &tril, &tril, &out), IK_ERR_SHAPE,
                 "scale_tril has shape [3, 3], but must have shape [3, 3, 3]");
    assert_fails(ik_mvn_cholesky(NULL, (ik_mvn_form)7, &tril, &tril), IK_ERR_ARGUMENT, "form is 7");
    assert_fails(ik_mvn_cholesky(NULL, IK_MVN_PRECISION, &value, &value), IK_ERR_SHAPE,
                 "precision_matrix");
    assert_fails(ik_mvn_check_scale_tril(NULL, &tril), IK_ERR_ARGUMENT, "bad_index");
    other.dtype = IK_FLOAT64;
    assert_fails(ik_mvn_log_prob(NULL, &value, &other, &tril, &out), IK_ERR_DTYPE,
                 "loc is float64 but value is float32");
    other = loc;
    other.device = checking_gpu(1);
    assert_fails(ik_mvn_log_prob(NULL, &value, &other, &tril, &out), IK_ERR_DEVICE,
                 "loc is on cuda:1 but value is on cuda:2");
    assert_true(get(&out, 0) == 42);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(results_match_closed_forms, release_all),
        cmocka_unit_test(the_mixture_workspace_does_not_grow_with_the_rows),
        cmocka_unit_test_teardown(bad_values_reach_the_status_word, release_all),
        cmocka_unit_test_teardown(bad_arguments_are_named, release_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
