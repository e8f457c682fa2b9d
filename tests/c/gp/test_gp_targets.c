/* Likelihoods other than one Gaussian target's: their gradients, and every call on fake GPUs whose
 * allocations fail. */
#include "checking/checking.h"
#include "gp/fit/likelihood.h"

#include <isokern/gp_experiment.h>

#include <math.h>

enum { ROWS = 40, FEW = 8, POINTS = 2, MOST_OUTPUTS = 3 };

static double inputs[ROWS * 2], counts[ROWS * 2], classes[ROWS], factors[ROWS];

static int make_data(void **state) {
    (void)state;
    for (int i = 0; i < ROWS * 2; i++) {
        inputs[i] = 2 * sin(1 + 0.37 * i * i);
        counts[i] = ceil(exp(inputs[i] + cos(0.91 * i * i)));
        classes[i / 2] = i % 3;
        factors[i / 2] = exp(inputs[i]);
    }
    return ik_set_num_threads(1);
}

static void check_gradient(ik_gp_problem *problem, ik_gp_hyper *hyper) {
    const double step = 1e-3;
    double alpha[ROWS], gradient[8];
    assert_ok(
        ik_gp_evaluate(problem, hyper, false, &(ik_gp_evaluation){alpha, .gradient = gradient}));
    for (int64_t k = 0; k < hyper->count; k++) {
        double value = hyper->values[k], difference = 0;
        for (int side = -1; side <= 1; side += 2) {
            ik_gp_evaluation found = {.alpha = alpha};
            hyper->values[k] = value * exp(side * step);
            ik_gp_hyper_update(hyper);
            assert_ok(ik_gp_evaluate(problem, hyper, false, &found));
            assert_false(found.missed_mode);
            difference += side * found.value / (2 * step);
        }
        hyper->values[k] = value;
        ik_gp_hyper_update(hyper);
        assert_true(fabs(gradient[k] - difference) < 2e-3);
    }
}

static void gradients_match_their_differences(void **state) {
    (void)state;
    const ik_gp_solver solvers[] = {IK_GP_CHOLESKY, IK_GP_STATE_SPACE, IK_GP_VECCHIA};
    for (int trial = 0; trial < 7; trial++) {
        double mode[ROWS] = {0}, halves[ROWS];
        for (int i = 0; i < ROWS; i++)
            halves[i] = counts[i] > 2;
        const ik_gp_data kinds[] = {
            {ROWS, 1, inputs, counts, .noise_factor = factors},
            {ROWS, 1, inputs, counts, .observed = counts, mode, IK_GP_POISSON, 0.5},
            {ROWS, 1, inputs, halves, .observed = halves, mode, IK_GP_BERNOULLI, -0.3}};
        ik_pool pool = {0};
        ik_gp_device_set set = {0};
        ik_gp_ordering ordering = {0};
        ik_gp_problem problem = {&set, .solver = solvers[trial / 3], .neighbours = 5,
                                 .ordering = &ordering};
        ik_gp_options options = {sizeof options,
                                 .kernel = "3 * matern32 + matern12(lengthscale=4)"};
        ik_gp_hyper hyper;
        assert_ok(ik_gp_device_set_open(&set, &IK_HOST, 1, NULL));
        ik_gp_device_set_begin(&set, NULL);
        assert_ok(ik_gp_read_hyper(&pool, &options, &(ik_gp_inputs){.count = 1}, &hyper));
        assert_ok(ik_gp_problem_load(&pool, &kinds[trial % 3], &problem));
        check_gradient(&problem, &hyper);
        ik_gp_ordering_clear(&ordering);
        ik_pool_release(&pool, ik_gp_device_set_close(&set, IK_OK));
    }
}

typedef struct kind {
    const char *likelihood, *transform, *outputs, *solver;
    int stride; /* of the allocations that are made to fail */
} kind;

static ik_tensor targets_of(const kind *k, int64_t first, int64_t rows) {
    bool categorical = k->likelihood && *k->likelihood == 'c';
    return k->outputs
               ? ik_matrix(counts + 2 * first, IK_HOST, IK_FLOAT64, rows, 2)
               : ik_vector((categorical ? classes : counts) + first, IK_HOST, IK_FLOAT64, rows);
}

static ik_status predict(ik_gp_model *model, double *values) {
    ik_gp_summary summary = {.size = sizeof summary};
    IK_TRY(ik_gp_describe(model, &summary));
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, POINTS, 2), results[2];
    for (int i = 0; i < 2; i++)
        results[i] = summary.outputs ? ik_matrix(values + i * POINTS * MOST_OUTPUTS, IK_HOST,
                                                 IK_FLOAT64, POINTS, summary.output_count)
                                     : ik_vector(values + i * POINTS, IK_HOST, IK_FLOAT64, POINTS);
    return ik_gp_predict(model, &x,
                         &(ik_gp_prediction){sizeof(ik_gp_prediction), .include_noise = 1,
                                             .mean = results, .deviation = results + 1});
}

/* An update that fails must leave the predictions as they were. */
static ik_status use_model(const kind *k, const ik_gp_options *options, ik_gp_model **models,
                           double *after) {
    static char file[1 << 16];
    double before[2 * POINTS * MOST_OUTPUTS] = {0}, chosen[POINTS * 2], held[] = {0, 0},
                               ends[] = {0, 1};
    size_t bytes = 0;
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, FEW, 2), y = targets_of(k, 0, FEW);
    IK_TRY(ik_gp_fit(options, &x, &y, NULL, &models[0]));
    IK_TRY(ik_gp_save_memory(models[0], file, sizeof file, &bytes));
    IK_TRY(ik_gp_load_memory(options, file, bytes, &models[1]));
    IK_TRY(predict(models[1], before));
    x = ik_matrix(inputs + 2 * FEW, IK_HOST, IK_FLOAT64, 3, 2), y = targets_of(k, FEW, 3);
    ik_status status = ik_gp_update(NULL, models[1], &x, &y, NULL);
    IK_TRY(predict(models[1], after));
    assert_int_equal(fabs(after[0] - before[0]) > 1e-9, status == IK_OK);
    IK_TRY(status);
    ik_tensor points = ik_matrix(chosen, IK_HOST, IK_FLOAT64, POINTS, 2);
    ik_gp_suggestion request = {sizeof request, .lower = held, .upper = ends,
                                .step = (double[]){0, 0.5}};
    return k->likelihood || k->outputs ? IK_OK : ik_gp_suggest(models[1], &request, &points);
}

static ik_status use(const kind *k, ik_device device, double *found) {
    ik_gp_model *models[2] = {0};
    ik_gp_options options = {sizeof options,
                             &device,
                             1,
                             .solver = k->solver,
                             .tol = 1e-9,
                             .fixed = 1,
                             .transform = k->transform,
                             .likelihood = k->likelihood,
                             .outputs = k->outputs};
    ik_status status = use_model(k, &options, models, found);
    ik_gp_free(models[0]);
    ik_gp_free(models[1]);
    return status;
}

static void any_device_agrees_and_failed_allocations_leak_nothing(void **state) {
    (void)state;
    const kind kinds[] = {{NULL, "boxcox", NULL, NULL, 5},
                          {"poisson", NULL, NULL, "cg", 41},
                          {"categorical", NULL, NULL, NULL, 7},
                          {"student_t", NULL, NULL, NULL, 17},
                          {"heteroscedastic", "log", NULL, NULL, 211},
                          {NULL, NULL, "separate", NULL, 1},
                          {NULL, "log", "correlated", NULL, 1}};
    const ik_device gpu = {IK_DEVICE_CUDA, 2};
    for (const kind *k = kinds; k < kinds + sizeof kinds / sizeof *kinds; k++) {
        double expected[2 * POINTS * MOST_OUTPUTS] = {0}, found[2 * POINTS * MOST_OUTPUTS] = {0};
        assert_ok(use(k, IK_HOST, expected));
        int before = checking_live_resources();
        checking_reset();
        assert_ok(use(k, gpu, found));
        for (int i = 0; i < 2 * POINTS * MOST_OUTPUTS; i++)
            assert_true(fabs(found[i] - expected[i]) <= 1e-5 * fabs(expected[i]));
        assert_true(checking_launches(2) > 0);
        for (int nth = checking_allocations(); nth > 0; nth -= k->stride) {
            checking_fail_allocation(nth);
            assert_int_equal(use(k, gpu, found), IK_ERR_MEMORY);
            assert_int_equal(checking_live_resources(), before);
        }
        assert_int_equal(checking_violations(), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_their_differences),
        cmocka_unit_test(any_device_agrees_and_failed_allocations_leak_nothing)};
    return cmocka_run_group_tests(tests, make_data, NULL);
}
