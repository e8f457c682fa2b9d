/* The self-test's checks of every family, on fake GPUs that have no peer access. */
#include "checking/checking.h"
#include "selftest/selftest.h"

#include <math.h>
#include <pthread.h>

volatile sig_atomic_t stop_signal;

static const char *family = ""; /* the only one to run */

static bool is_chosen(const selftest_check *what) {
    return strncmp(what->name, family, strlen(family)) == 0;
}

static trial run_on(const selftest_check *what, ik_device device) {
    trial run = {.devices = &device, .device_count = 1};
    what->run(&run);
    run.devices = NULL;
    return run;
}

typedef struct errand {
    const selftest_check *what;
    int gpu, current_after;
    trial run;
} errand;

static void *run_errand(void *context) {
    errand *self = context;
    self->run = run_on(self->what, checking_gpu(self->gpu));
    self->current_after = checking_current();
    return NULL;
}

static void threads_work_at_once_on_devices_that_are_not_current(void **state) {
    (void)state;
    for (const selftest_check *what = selftest_checks; what->name; what++) {
        if (!is_chosen(what))
            continue;
        pthread_t threads[2];
        errand errands[2] = {{what, .gpu = 1}, {what, .gpu = 3}};
        checking_reset();
        for (int i = 0; i < 2; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, run_errand, &errands[i]), 0);
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
        for (int i = 0; i < 2; i++) {
            if (errands[i].run.status != IK_OK)
                fail_msg("%s: %s", what->name, errands[i].run.problem);
            assert_int_equal(errands[i].current_after, 0);
            assert_true(checking_launches(errands[i].gpu) > 0);
        }
        const trial *first = &errands[0].run;
        for (int64_t i = 0; i < first->result_count; i++)
            assert_true(first->results[i] == errands[1].run.results[i]); /* so not NaN either */
        assert_int_equal(checking_violations(), 0);
        assert_false(checking_was_entered(0) || checking_was_entered(2));
        for (int i = 0; i < 2; i++)
            trial_free(&errands[i].run);
    }
}

/* test_gp.c sweeps the solvers, on fewer rows. */
static void failed_allocations_are_reported_and_leak_nothing(void **state) {
    (void)state;
    enum { FAILURES_TRIED = 12 };
    for (const selftest_check *what = selftest_checks; !what->shares_rows; what++) {
        if (!is_chosen(what))
            continue;
        int before = checking_live_resources();
        checking_reset();
        trial whole = run_on(what, checking_gpu(2));
        trial_free(&whole);
        for (int all = checking_allocations(), nth = 1; nth <= all;
             nth += 1 + all / FAILURES_TRIED) {
            checking_fail_allocation(nth);
            trial run = run_on(what, checking_gpu(2));
            trial_free(&run);
            assert_int_equal(run.status, IK_ERR_MEMORY);
            assert_int_equal(checking_live_resources(), before);
        }
        assert_int_equal(checking_violations(), 0);
    }
}

static int use_one_thread(void **state) {
    (void)state;
    return ik_set_num_threads(1);
}

int main(int argc, char **argv) {
    family = argc > 1 ? argv[1] : family;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_work_at_once_on_devices_that_are_not_current),
        cmocka_unit_test(failed_allocations_are_reported_and_leak_nothing),
    };
    return cmocka_run_group_tests(tests, use_one_thread, NULL);
}
