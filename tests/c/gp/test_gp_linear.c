/* The linear-time solvers: their information, failing allocations, and their part in exact fits. */
#include "checking/checking.h"
#include "gp/model/model.h"
#include "gp/solver/vecchia/graph.h"

#include <math.h>

enum { ROWS = 2100, DIMS = 2, FEW = 60, POINTS = 3 };

static double inputs[ROWS * DIMS], targets[ROWS];
static const ik_device devices[] = {{IK_DEVICE_CUDA, 2}, {IK_DEVICE_CPU, 0}};

static int make_data(void **state) {
    (void)state;
    for (int i = 0; i < ROWS * DIMS; i++)
        inputs[i] = 2 * sin(1 + 0.37 * i * i);
    for (int i = 0; i < ROWS; i++)
        targets[i] = sin(inputs[i * DIMS]) + inputs[i * DIMS + 1] + 0.3 * cos(0.91 * i * i);
    return ik_set_num_threads(1);
}

static ik_status fit(const ik_gp_options *options, int64_t rows, ik_gp_model **model) {
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, rows, DIMS);
    ik_tensor y = ik_vector(targets, IK_HOST, IK_FLOAT64, rows);
    return ik_gp_fit(options, &x, &y, NULL, model);
}

/* changes[k] = A^-1 dA, by central differences. The last parameter is a number added to D. */
static void find_changes(ik_gp_model *model, double changes[][FEW * FEW]) {
    static double matrices[2][FEW * FEW];
    ik_gp_hyper *hyper = &model->hyper;
    const double *x = model->problem.data.x, step = 1e-5;
    for (int64_t k = 0; k < hyper->count; k++) {
        double value = hyper->values[k];
        for (int side = 0; side < 3; side++) {
            hyper->values[k] = side == 2 ? value : value * exp(side ? -step : step);
            ik_gp_hyper_update(hyper);
            if (side < 2)
                assert_ok(ik_gp_start_fill(model->device_set.host, &hyper->kernel, x, x, false,
                                           ik_dense_packed(matrices[side], FEW, FEW)));
        }
        for (int i = 0; i < FEW * FEW; i++)
            matrices[0][i] = k == hyper->count - 1 ? i % (FEW + 1) == 0
                                                   : (matrices[0][i] - matrices[1][i]) / (2 * step);
        ik_gp_system system;
        assert_ok(ik_gp_problem_system(&model->problem, hyper, &ik_gp_cholesky, &system));
        assert_ok(ik_gp_system_solve(&system, &(ik_gp_solve){FEW, matrices[0], .x = changes[k]}));
        ik_gp_system_close(&system, IK_OK);
    }
}

static void all_earlier_rows_give_fishers_information(void **state) {
    (void)state;
    enum { MOST = 12 };
    static double changes[MOST][FEW * FEW];
    const char *const kernels[] = {"matern32", "rbf * linear + rq + 2"};
    for (int which = 0; which < 2; which++) {
        double gradient[MOST], information[MOST * MOST];
        ik_gp_model *model = NULL;
        ik_gp_system system;
        ik_gp_options options = {sizeof options,           devices + 1, 1,
                                 .kernel = kernels[which], .fixed = 1,  .neighbors = FEW};
        assert_ok(fit(&options, FEW, &model));
        int64_t p = model->hyper.count;
        assert_ok(ik_gp_problem_system(&model->problem, &model->hyper, &ik_gp_vecchia, &system));
        assert_ok(ik_gp_system_slopes(
            &system, &(ik_gp_slopes){model->problem.data.y, gradient, .information = information}));
        ik_gp_system_close(&system, IK_OK);
        find_changes(model, changes);
        for (int64_t at = 0; at < p * p; at++) {
            double trace = 0;
            for (int i = 0; i < FEW * FEW; i++)
                trace += changes[at / p][i] * changes[at % p][i % FEW * FEW + i / FEW];
            assert_true(fabs(information[at] - trace / 2) < 1e-6 * (1 + fabs(trace)));
        }
        ik_gp_free(model);
    }
}

static ik_status use_model(ik_gp_model *model, int64_t rows) {
    static double left_out[2][ROWS];
    double results[5][POINTS * POINTS];
    ik_tensor points = ik_matrix(inputs + 1, IK_HOST, IK_FLOAT64, POINTS, DIMS), out[5];
    for (int i = 0; i < 5; i++)
        out[i] = i < 2 ? ik_vector(results[i], IK_HOST, IK_FLOAT64, POINTS)
                       : ik_matrix(results[i], IK_HOST, IK_FLOAT64, POINTS, i == 2 ? POINTS : DIMS);
    ik_gp_prediction prediction = {sizeof prediction,        .mean = out,
                                   .deviation = out + 1,     .covariance = out + 2,
                                   .mean_gradient = out + 3, .deviation_gradient = out + 4};
    IK_TRY(ik_gp_predict(model, &points, &prediction));
    for (int i = 0; i < 2; i++)
        out[i] = ik_vector(left_out[i], IK_HOST, IK_FLOAT64, rows);
    return ik_gp_leave_one_out(model, &prediction, NULL);
}

static ik_status use_everything(const ik_gp_options *options, int64_t rows, int64_t *rank) {
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, rows, DIMS);
    ik_tensor y = ik_vector(targets, IK_HOST, IK_FLOAT64, rows);
    ik_gp_model *model = NULL;
    IK_TRY(ik_gp_log_marginal_likelihood(
        options, &x, &y, &(ik_gp_likelihood){.size = sizeof(ik_gp_likelihood)}, (double[3]){0}));
    IK_TRY(fit(options, rows, &model));
    ik_status status = use_model(model, rows);
    if (status != IK_OK) /* the model must still serve */
        assert_ok(use_model(model, rows));
    const ik_gp_graph *graph = model->linear.ordering->graph;
    *rank = graph ? graph->rank : 0;
    ik_gp_free(model);
    return status;
}

static void each_failed_allocation_is_reported_and_leaks_nothing(void **state) {
    (void)state;
    for (int vecchia = 0; vecchia < 2; vecchia++) {
        ik_gp_options options = {sizeof options,
                                 devices,
                                 2,
                                 .kernel =
                                     vecchia ? "rbf(lengthscale=5)" : "matern32(column=0) + 1",
                                 .solver = vecchia ? "vecchia" : "auto",
                                 .fixed = 1,
                                 .neighbors = 3};
        int64_t rows = vecchia ? 520 : 12, rank = 0;
        int before = checking_live_resources();
        checking_reset();
        assert_ok(use_everything(&options, rows, &rank));
        assert_int_equal(rank > 0, vecchia);
        for (int nth = checking_allocations(); nth > 0; nth--) {
            checking_fail_allocation(nth);
            assert_int_equal(use_everything(&options, rows, &rank), IK_ERR_MEMORY);
            assert_int_equal(checking_live_resources(), before);
        }
        assert_int_equal(checking_violations(), 0);
    }
}

static void the_host_keeps_a_factor_that_a_gpu_cannot(void **state) {
    (void)state;
    const ik_gpu_properties usual = checking_card;
    for (int cg = 0; cg < 2; cg++) {
        double values[2];
        int launches[2];
        for (int small = 0; small < 2; small++) {
            ik_gp_model *model = NULL;
            ik_gp_options options = {sizeof options,
                                     devices,
                                     1,
                                     .kernel = "matern12(lengthscale=0.1)",
                                     .solver = cg ? "cg" : "vecchia",
                                     .fixed = 1,
                                     .noise = &(double){1e-3}};
            checking_reset();
            checking_card.memory_bytes = small ? 16 << 20 : usual.memory_bytes;
            assert_ok(fit(&options, 1400, &model));
            checking_card = usual;
            launches[small] = checking_launches(2);
            values[small] = model->log_marginal_likelihood;
            ik_gp_free(model);
            assert_int_equal(checking_violations(), 0);
        }
        assert_true(launches[1] < launches[0] && fabs(values[1] / values[0] - 1) < 1e-6);
    }
}

typedef struct reports {
    int count, warnings;
    double fraction;
} reports;

static void check_report(void *user, const ik_gp_progress *progress) {
    reports *seen = user;
    assert_true(progress->fraction >= seen->fraction && progress->fraction <= 1);
    assert_true(progress->seconds_left >= 0 && isfinite(progress->seconds_left));
    *seen = (reports){seen->count + 1, seen->warnings + !!progress->warning, progress->fraction};
}

static void the_default_finds_the_same_optimum_beside_any_device(void **state) {
    (void)state;
    ik_gp_model *models[2] = {0};
    reports seen = {0};
    checking_reset();
    for (int i = 0; i < 2; i++) {
        seen.fraction = 0;
        ik_gp_options options = {sizeof options, devices + i, 1, .progress = check_report,
                                 .user = &seen};
        assert_ok(fit(&options, ROWS, &models[i]));
        assert_int_equal(models[i]->solver_used, IK_GP_CHOLESKY);
    }
    for (int k = 0; k < DIMS + 2; k++)
        assert_true(fabs(models[0]->hyper.values[k] / models[1]->hyper.values[k] - 1) < 1e-6);
    assert_true(seen.count > 10 && !seen.warnings && checking_launches(2) > 0);
    assert_int_equal(checking_violations(), 0);
    ik_gp_free(models[0]);
    ik_gp_free(models[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_earlier_rows_give_fishers_information),
        cmocka_unit_test(each_failed_allocation_is_reported_and_leaks_nothing),
        cmocka_unit_test(the_host_keeps_a_factor_that_a_gpu_cannot),
        cmocka_unit_test(the_default_finds_the_same_optimum_beside_any_device)};
    return cmocka_run_group_tests(tests, make_data, NULL);
}
