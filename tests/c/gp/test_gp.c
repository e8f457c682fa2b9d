/* The Gaussian process's host code on fake GPUs: devices, failing allocations and damaged files. */
#include "checking/checking.h"
#include "gp/model/model.h"
#include "gp/solver/cg/cg.h"

#include <math.h>
#include <pthread.h>

enum { ROWS = 1300, DIMS = 3, FEW = 40, POINTS = 5 };

static double inputs[ROWS * DIMS], targets[ROWS];
static const ik_device three_devices[] = {
    {IK_DEVICE_CUDA, 2}, {IK_DEVICE_CPU, 0}, {IK_DEVICE_CUDA, 3}};

static int make_data(void **state) {
    (void)state;
    for (int i = 0; i < ROWS * DIMS; i++)
        inputs[i] = 2 * sin(1 + 0.37 * i * i);
    for (int i = 0; i < ROWS; i++)
        targets[i] = sin(inputs[i * DIMS]) + 0.1 * cos(0.91 * i * i);
    return ik_set_num_threads(1);
}

static ik_tensor x_of(int64_t rows) {
    return ik_matrix(inputs, IK_HOST, IK_FLOAT64, rows, DIMS);
}

static ik_tensor y_of(int64_t rows) {
    return ik_vector(targets, IK_HOST, IK_FLOAT64, rows);
}

static void assert_near(double found, double expected, double tolerance) {
    if (!(fabs(found - expected) <= tolerance))
        fail_msg("%.17g is not within %g of %.17g", found, tolerance, expected);
}

static void the_product_keeps_the_device_contract(void **state) {
    (void)state;
    ik_device gpu = checking_gpu(2);
    double one = 1, expected[FEW], *on_gpu = checking_upload(2, inputs, sizeof inputs);
    ik_tensor x = ik_matrix(on_gpu, gpu, IK_FLOAT64, FEW, DIMS),
              v = ik_matrix(on_gpu, gpu, IK_FLOAT64, FEW, 1);
    ik_tensor scale = ik_vector(checking_upload(2, &one, sizeof one), gpu, IK_FLOAT64, 1);
    ik_tensor out = ik_matrix(checking_allocate(2, sizeof expected), gpu, IK_FLOAT64, FEW, 1);
    ik_exec exec = {sizeof exec, checking_create_stream(2), .bad_index = checking_allocate(2, 8)};
    assert_ok(ik_gp_kernel_matmul_workspace(&x, &x, &v, &exec.workspace_bytes));
    char *workspace = checking_allocate(2, exec.workspace_bytes + 1);
    exec.workspace = workspace + 1;

    checking_reset();
    assert_ok(ik_gp_kernel_matmul(&exec, "rbf", &x, &x, &v, &scale, 2, &out));
    assert_int_equal(checking_allocations() + checking_waits() + checking_violations(), 0);
    assert_int_equal(checking_launches(2), 1);
    assert_int_equal(checking_current(), 0);
    assert_true(*exec.bad_index == IK_NO_BAD_INDEX);
    for (int i = 0; i < FEW; i++) {
        expected[i] = 0;
        for (int j = 0; j < FEW; j++) {
            const double *a = inputs + i * DIMS, *b = inputs + j * DIMS;
            double r = hypot(hypot(a[0] - b[0], a[1] - b[1]), a[2] - b[2]);
            expected[i] += 2 * exp(-r * r / 2) * inputs[j];
        }
        assert_near(((double *)out.data)[i], expected[i], 1e-12);
    }

    /* One bad row of x1 spoils that row alone. */
    double first[2 * DIMS] = {inputs[0], inputs[1], inputs[2], INFINITY};
    ik_tensor two = ik_matrix(checking_upload(2, first, sizeof first), gpu, IK_FLOAT64, 2, DIMS);
    out.shape[0] = 2;
    assert_ok(ik_gp_kernel_matmul(&exec, "rbf", &two, &x, &v, &scale, 2, &out));
    assert_int_equal(*exec.bad_index, 1);
    assert_near(((double *)out.data)[0], expected[0], 1e-12);
    assert_true(isnan(((double *)out.data)[1]));

    void *blocks[] = {on_gpu,         scale.data, out.data, exec.stream,
                      exec.bad_index, workspace,  two.data};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        checking_release(blocks[i]);
}

static void shared_rows_give_one_devices_likelihood(void **state) {
    (void)state;
    const struct {
        const char *solver;
        int64_t rows;
        double lengthscale;
    } cases[] = {{"cholesky", 150, 1}, {"cg", 300, 3}, {"cg", 2, 1}, {"cg", ROWS, 0.15}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ik_tensor x = x_of(cases[i].rows), y = y_of(cases[i].rows);
        ik_gp_options options = {sizeof options,
                                 &IK_HOST,
                                 1,
                                 .solver = cases[i].solver,
                                 .lengthscale = &cases[i].lengthscale,
                                 .lengthscale_count = 1,
                                 .noise = &(double){0.01}};
        ik_gp_likelihood alone = {.size = sizeof alone}, shared = alone;
        double expected[3], gradient[3];
        assert_ok(ik_gp_log_marginal_likelihood(&options, &x, &y, &alone, expected));
        checking_reset();
        options.devices = three_devices;
        options.device_count = 3;
        assert_ok(ik_gp_log_marginal_likelihood(&options, &x, &y, &shared, gradient));
        assert_int_equal(checking_violations(), 0);
        assert_false(checking_was_entered(0) || checking_was_entered(1));
        assert_true(i == 0 || cases[i].rows < 3 || checking_launches(3) > 0);
        assert_true(shared.converged);
        assert_near(shared.value, alone.value, 1e-3);
        for (int k = 0; k < 3; k++)
            assert_near(gradient[k], expected[k], 1e-2);
    }
}

/* Starts in float32 where the guess would not, so that the true residual has to catch it. */
static void cg_notices_when_float32_lies(void **state) {
    (void)state;
    enum { N = 400 };
    double solution[N], residual[N];
    ik_gp_options options = {sizeof options, .kernel = "rbf(lengthscale=3)",
                             .noise = &(double){1e-7}};
    ik_gp_hyper hyper;
    ik_gp_device_set device_set = {0};
    ik_gp_problem problem = {&device_set, .tol = 1e-3};
    ik_gp_system system;
    ik_pool pool = {0};
    assert_ok(ik_gp_read_hyper(&pool, &options, &(ik_gp_inputs){.count = DIMS}, &hyper));
    assert_ok(ik_gp_device_set_open(&device_set, &IK_HOST, 1, NULL));
    assert_ok(ik_gp_problem_load(&pool, &(ik_gp_data){N, DIMS, inputs, .y = targets}, &problem));
    assert_ok(ik_gp_problem_system(&problem, &hyper, &ik_gp_iterative, &system));
    system.cg->precise = false;
    ik_gp_cg_batch solve = {1, problem.data.y, problem.tol, .x = solution, .residual = residual};
    assert_ok(ik_gp_cg_solve(&system, &solve));
    assert_true(system.cg->precise && !system.accuracy.fell_short);
    assert_true(system.accuracy.residual <= problem.tol);
    ik_gp_system_close(&system, IK_OK);
    ik_pool_release(&pool, ik_gp_device_set_close(&device_set, IK_OK));
}

static ik_status predict_all(ik_gp_model *model, double *means) {
    double deviations[POINTS], matrix[POINTS * POINTS];
    ik_tensor x = x_of(POINTS), mean = ik_vector(means, IK_HOST, IK_FLOAT64, POINTS);
    ik_tensor deviation = ik_vector(deviations, IK_HOST, IK_FLOAT64, POINTS);
    ik_tensor covariance = ik_matrix(matrix, IK_HOST, IK_FLOAT64, POINTS, POINTS);
    ik_gp_prediction prediction = {sizeof prediction, "bound", .mean = &mean,
                                   .deviation = &deviation};
    IK_TRY(ik_gp_predict(model, &x, &prediction));
    prediction.variance = "exact";
    prediction.covariance = &covariance;
    return ik_gp_predict(model, &x, &prediction);
}

static ik_status bound_smooth_rows(const ik_device *devices, int count, double *deviations) {
    ik_gp_options options = {sizeof options, devices, count, .kernel = "rbf(lengthscale=3)",
                             .fixed = 1};
    ik_tensor x = x_of(ROWS / 2), y = y_of(ROWS / 2), points = x_of(FEW);
    ik_tensor deviation = ik_vector(deviations, IK_HOST, IK_FLOAT64, FEW);
    ik_gp_prediction prediction = {sizeof prediction, "bound", .deviation = &deviation};
    ik_gp_model *model = NULL;
    IK_TRY(ik_gp_fit(&options, &x, &y, NULL, &model));
    ik_status status = ik_gp_predict(model, &points, &prediction);
    assert_true(status != IK_OK || model->summaries.count > 0);
    ik_gp_free(model);
    return status;
}

static void the_bounds_summaries_keep_to_their_devices_and_leak_nothing(void **state) {
    (void)state;
    double alone[FEW] = {0}, shared[FEW] = {0};
    int before = checking_live_resources();
    checking_reset();
    assert_ok(bound_smooth_rows(&IK_HOST, 1, alone));
    assert_ok(bound_smooth_rows(three_devices, 3, shared));
    for (int i = 0; i < FEW; i++)
        assert_near(shared[i], alone[i], 1e-7);
    assert_int_equal(checking_violations(), 0);
    assert_int_equal(checking_live_resources(), before);
}

static ik_status fit_save_load_predict(const ik_gp_options *options, int64_t rows, double *means) {
    char file[8192];
    size_t bytes = 0;
    ik_tensor x = x_of(rows), y = y_of(rows);
    ik_gp_model *model = NULL;
    IK_TRY(ik_gp_fit(options, &x, &y, NULL, &model));
    ik_status status = ik_gp_save_memory(model, file, sizeof file, &bytes);
    ik_gp_free(model);
    IK_TRY(status);
    IK_TRY(ik_gp_load_memory(options, file, bytes, &model));
    status = predict_all(model, means);
    ik_gp_free(model);
    return status;
}

static void each_failed_allocation_is_reported_and_leaks_nothing(void **state) {
    (void)state;
    for (int cg = 0; cg < 2; cg++) {
        ik_gp_options options = {sizeof options, three_devices, 2, .solver = cg ? "cg" : "cholesky",
                                 .fixed = cg};
        double means[POINTS];
        int before = checking_live_resources();
        checking_reset();
        assert_ok(fit_save_load_predict(&options, 12, means));
        for (int nth = checking_allocations(); nth > 0; nth--) {
            checking_fail_allocation(nth);
            assert_int_equal(fit_save_load_predict(&options, 12, means), IK_ERR_MEMORY);
            assert_int_equal(checking_live_resources(), before);
        }
        assert_int_equal(checking_violations(), 0);
        assert_int_equal(checking_current(), 0);
    }
}

/* On a GPU's tensors, with a category that only the last row has. */
static ik_status validate_with_a_rare_category(const ik_schema *schema, double *on_gpu, int *cancel,
                                               int64_t unseen[FEW]) {
    ik_device gpu = checking_gpu(2);
    ik_tensor x = ik_matrix(on_gpu, gpu, IK_FLOAT64, 9, 3), columns[3];
    for (int k = 0; k < 3; k++)
        columns[k] = ik_vector(on_gpu + 27 + 9 * k, gpu, IK_FLOAT64, 9);
    ik_gp_options options = {sizeof options, .cancel = cancel, .fixed = 1, .schema = schema};
    ik_gp_validation validation = {sizeof validation, 2, .mean = &columns[1],
                                   .deviation = &columns[2], .unseen = unseen};
    ik_gp_scores scores = {.size = sizeof scores};
    IK_TRY(ik_gp_cross_validate(&options, &x, columns, NULL, &validation));
    IK_TRY(ik_gp_score(columns, columns + 1, columns + 2, &scores));
    assert_true(scores.rows == 9 && isfinite(scores.nll));
    return IK_OK;
}

static void cross_validation_keeps_to_its_device_and_leaks_nothing(void **state) {
    (void)state;
    double table[54] = {0};
    int64_t unseen[FEW];
    for (int i = 0; i < 9; i++) {
        table[3 * i + (i < 8 ? i % 2 : 2)] = 1;
        table[27 + i] = targets[i];
    }
    ik_schema *schema = NULL;
    assert_ok(ik_schema_new(&schema));
    assert_ok(ik_schema_add(schema, &(ik_column){sizeof(ik_column), "c", IK_CELL_CATEGORY,
                                                 .categories = (const char *[]){"a", "b", "z"},
                                                 .category_count = 3}));
    double *on_gpu = checking_upload(2, table, sizeof table);
    int before = checking_live_resources();
    checking_reset();
    assert_ok(validate_with_a_rare_category(schema, on_gpu, NULL, unseen));
    assert_int_equal(unseen[8], 0);
    assert_false(checking_was_entered(0));
    for (int nth = checking_allocations(); nth > 0; nth--) {
        checking_fail_allocation(nth);
        assert_int_equal(validate_with_a_rare_category(schema, on_gpu, NULL, unseen),
                         IK_ERR_MEMORY);
        assert_int_equal(checking_live_resources(), before);
    }
    assert_fails(validate_with_a_rare_category(schema, on_gpu, &(int){1}, unseen),
                 IK_ERR_INTERRUPTED, "interrupted");
    assert_int_equal(checking_live_resources(), before);
    assert_int_equal(checking_violations(), 0);
    checking_release(on_gpu);
    ik_schema_free(schema);
}

static void *fit_on_own_gpu(void *slot) {
    double *means = slot;
    ik_gp_options options = {sizeof options, &(ik_device){IK_DEVICE_CUDA, (int)means[0]}, 1,
                             .solver = "cg"};
    return fit_save_load_predict(&options, FEW, means) == IK_OK ? slot : NULL;
}

static void threads_fit_on_different_devices_at_once(void **state) {
    (void)state;
    pthread_t threads[CHECKING_GPUS];
    double means[CHECKING_GPUS][POINTS];
    checking_reset();
    for (int i = 0; i < CHECKING_GPUS; i++) {
        means[i][0] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, fit_on_own_gpu, means[i]), 0);
    }
    for (int i = 0; i < CHECKING_GPUS; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
        assert_memory_equal(means[i], means[0], sizeof means[0]);
    }
    assert_near(means[0][1], targets[1], 0.3);
    assert_int_equal(checking_violations(), 0);
}

static void cancel_at_third_evaluation(void *flag, const ik_gp_progress *progress) {
    *(int *)flag = progress->evaluations >= 3;
}

static void a_cancelled_fit_leaks_nothing(void **state) {
    (void)state;
    int flag = 0, before = checking_live_resources();
    double means[POINTS];
    ik_gp_options options = {
        sizeof options,  three_devices,  3,
        .cancel = &flag, .solver = "cg", .progress = cancel_at_third_evaluation,
        .user = &flag};
    assert_fails(fit_save_load_predict(&options, FEW, means), IK_ERR_INTERRUPTED, "interrupted");
    assert_int_equal(checking_live_resources(), before);
}

static void every_changed_or_missing_byte_is_noticed(void **state) {
    (void)state;
    char file[8192];
    size_t bytes = 0;
    ik_tensor x = x_of(4), y = y_of(4);
    ik_gp_model *model = NULL;
    assert_ok(ik_gp_fit(&(ik_gp_options){sizeof(ik_gp_options), .fixed = 1}, &x, &y, NULL, &model));
    assert_ok(ik_gp_save_memory(model, file, sizeof file, &bytes));
    ik_gp_free(model);
    for (size_t at = 0; at < bytes; at++) {
        assert_int_equal(ik_gp_load_memory(NULL, file, at, &model), IK_ERR_FILE);
        file[at] ^= 0x10;
        assert_int_equal(ik_gp_load_memory(NULL, file, bytes, &model), IK_ERR_FILE);
        file[at] ^= 0x10;
    }
    assert_null(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_product_keeps_the_device_contract),
        cmocka_unit_test(shared_rows_give_one_devices_likelihood),
        cmocka_unit_test(cg_notices_when_float32_lies),
        cmocka_unit_test(the_bounds_summaries_keep_to_their_devices_and_leak_nothing),
        cmocka_unit_test(each_failed_allocation_is_reported_and_leaks_nothing),
        cmocka_unit_test(cross_validation_keeps_to_its_device_and_leaks_nothing),
        cmocka_unit_test(threads_fit_on_different_devices_at_once),
        cmocka_unit_test(a_cancelled_fit_leaks_nothing),
        cmocka_unit_test(every_changed_or_missing_byte_is_noticed),
    };
    return cmocka_run_group_tests(tests, make_data, NULL);
}
