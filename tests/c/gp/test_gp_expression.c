/* Kernel expressions: every derivative against differences, and the parser on mangled text. */
#include "checking/checking.h"
#include "gp/fit/likelihood.h"
#include "runtime/fingerprint.h"

#include <math.h>

enum { ROWS = 70, DIMS = 3, MOST_PARAMETERS = 32 };

static const char formula[] =
    "(periodic(period=[1.7, 2.9], columns=[0, 2]) + 0.3 * linear(sigma_0=0.6)) * rq(alpha=1.5) + "
    "matern12(column='x1') * matern52 + 0.1";

static void each_gradient_matches_its_differences(void **state) {
    (void)state;
    double x[ROWS * DIMS], y[ROWS], alpha[ROWS], gradient[MOST_PARAMETERS];
    for (int i = 0; i < ROWS * DIMS; i++)
        y[i / DIMS] = sin(x[i] = 2 * sin(1 + 0.37 * i * i));
    ik_pool pool = {0};
    ik_gp_device_set device_set = {0};
    ik_gp_hyper hyper;
    ik_gp_problem problem = {.device_set = &device_set};
    ik_gp_options options = {sizeof options, .kernel = formula};
    checking_reset();
    assert_ok(ik_gp_read_hyper(&pool, &options, &(ik_gp_inputs){.count = DIMS}, &hyper));
    assert_int_equal(hyper.count, 18);
    assert_ok(ik_gp_device_set_open(&device_set, &(ik_device){IK_DEVICE_CUDA, 2}, 1, NULL));
    assert_ok(ik_gp_problem_load(&pool, &(ik_gp_data){ROWS, DIMS, x, .y = y}, &problem));
    assert_ok(
        ik_gp_evaluate(&problem, &hyper, false, &(ik_gp_evaluation){alpha, .gradient = gradient}));
    for (int i = 0; i < hyper.count; i++) {
        const double step = 1e-5, value = hyper.values[i];
        double slope = 0;
        for (int sign = -1; sign <= 1; sign += 2) {
            ik_gp_evaluation found = {.alpha = alpha};
            hyper.values[i] = value * exp(sign * step);
            ik_gp_hyper_update(&hyper);
            assert_ok(ik_gp_evaluate(&problem, &hyper, false, &found));
            slope += sign * found.value / (2 * step);
        }
        hyper.values[i] = value;
        if (!(fabs(slope - gradient[i]) < 1e-6))
            fail_msg("parameter %d has gradient %.9g and slope %.9g", i, gradient[i], slope);
    }
    assert_int_equal(checking_violations(), 0);
    ik_pool_release(&pool, ik_gp_device_set_close(&device_set, IK_OK));
}

static void mangled_text_is_read_or_refused(void **state) {
    (void)state;
    static const char marks[] = "()[],=+*'\" 0.e-x\0";
    uint64_t random = 1;
    int accepted = 0;
    for (int trial = 0; trial < 20000; trial++) {
        char text[sizeof formula];
        memcpy(text, formula, sizeof text);
        for (int change = 0; change <= trial % 3; change++) {
            random = ik_fingerprint(random, &trial, sizeof trial);
            text[random % (sizeof text - 1)] = marks[(random >> 32) % sizeof marks];
        }
        ik_pool pool = {0};
        ik_gp_hyper hyper;
        ik_gp_options options = {sizeof options, .kernel = text};
        ik_status status = ik_pool_release(
            &pool, ik_gp_read_hyper(&pool, &options, &(ik_gp_inputs){.count = DIMS}, &hyper));
        assert_true(status == IK_OK || status == IK_ERR_ARGUMENT || status == IK_ERR_SHAPE);
        accepted += status == IK_OK;
    }
    assert_in_range(accepted, 100, 10000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gradient_matches_its_differences),
        cmocka_unit_test(mangled_text_is_read_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
