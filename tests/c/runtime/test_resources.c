/* Sharing a machine: cgroups, OpenBLAS's buffers, and unlike or slow GPUs. */
#include "checking/checking.h"
#include "gp/kernel/throughput.h"
#include "runtime/blas.h"
#include "runtime/resources.h"

#include <isokern/gp.h>

#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROWS = 1100, DIMS = 2, MIB = 1 << 20 };

static double inputs[ROWS * DIMS], targets[ROWS];
static char root[] = "/tmp/isokern-cgroups-XXXXXX";

static void put(const char *name, const char *content) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    assert_true(file && fputs(content, file) >= 0 && fclose(file) == 0);
}

/* The machine's own bounds come first, and tests cannot set those. */
static double least_after_the_machines(ik_limits limits, int count) {
    for (int i = 0; i < count; i++)
        limits.each[i].amount = INFINITY;
    return ik_least_limit(&limits);
}

static void limits_come_from_any_cgroup_above(void **state) {
    (void)state;
    put("/proc/self/mountinfo", "1 0 0:1 / / rw - ext4 /dev/a rw\n"
                                "2 1 0:2 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
    put("/sys/fs/cgroup/job/memory.max", "314572800\n");
    put("/sys/fs/cgroup/job/memory.stat", "anon_thp 1\nanon 104857600\nfile 9\n");
    put("/sys/fs/cgroup/job/cpu.max", "600000 100000\n");
    put("/sys/fs/cgroup/job/a/memory.max", "max\n");
    put("/sys/fs/cgroup/job/a/cpu.max", "max 100000\n");
    put("/sys/fs/cgroup/job/b/memory.max", "262144000\n");
    put("/sys/fs/cgroup/job/b/cpu.max", "50000 100000\n");
    ik_host_limits ranks[2];
    put("/proc/self/cgroup", "0::/job/a\n");
    ranks[0] = ik_read_host_limits(root);
    put("/proc/self/cgroup", "0::/job/b\n");
    ranks[1] = ik_read_host_limits(root);
    assert_true(ik_least_limit(&ranks[0].bytes) == 300 * MIB && ranks[0].unused_bytes == 200 * MIB);
    assert_true(ik_least_limit(&ranks[1].bytes) == 250 * MIB);
    assert_true(least_after_the_machines(ranks[0].processors, 2) == 6);
    assert_true(ik_least_limit(&ranks[1].processors) == 0.5);

    assert_true(ik_limit_share(&ranks[1].bytes, &ranks->bytes, 2, sizeof *ranks) == 150 * MIB);
    assert_true(ik_limit_share(&ranks[0].processors, &ranks->processors, 2, sizeof *ranks) ==
                ik_least_limit(&ranks[0].processors) / 2);
    put("/proc/sys/kernel/random/boot_id", "another machine\n");
    ranks[0] = ik_read_host_limits(root);
    assert_true(ik_limit_share(&ranks[1].bytes, &ranks->bytes, 2, sizeof *ranks) == 250 * MIB);
}

static void version_1_in_a_container(void **state) {
    (void)state;
    put("/proc/self/mountinfo", "2 1 0:2 /pod /v1/memory rw - cgroup cgroup rw,memory\n"
                                "3 1 0:3 /pod /v1/cpuset rw - cgroup cgroup rw,cpuset\n"
                                "4 1 0:4 /pod /v1/cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
    put("/proc/self/cgroup", "4:memory:/pod/task\n3:cpuset:/\n2:cpu,cpuacct:/pod/task\n");
    put("/v1/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("/v1/memory/task/memory.limit_in_bytes", "104857600\n");
    put("/v1/cpu/task/cpu.cfs_quota_us", "-1\n");
    put("/v1/cpu/cpu.cfs_quota_us", "25000\n");
    put("/v1/cpu/cpu.cfs_period_us", "50000\n");
    ik_host_limits limits = ik_read_host_limits(root);
    assert_true(ik_least_limit(&limits.bytes) == 100 * MIB);
    assert_true(ik_least_limit(&limits.processors) == 0.5);
}

static void *evaluate(void *value) {
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, ROWS, DIMS);
    ik_tensor y = ik_vector(targets, IK_HOST, IK_FLOAT64, ROWS);
    ik_gp_options options = {sizeof options, &IK_HOST, 1, .solver = "cholesky"};
    ik_gp_likelihood result = {.size = sizeof result};
    bool done = ik_gp_log_marginal_likelihood(&options, &x, &y, &result, NULL) == IK_OK;
    *(double *)value = done ? result.value : NAN;
    return NULL;
}

static void many_callers_with_many_threads_share_openblas(void **state) {
    (void)state;
    enum { CALLERS = 40 };
    pthread_t callers[CALLERS];
    double expected, values[CALLERS];
    assert_ok(ik_set_num_threads(8));
    evaluate(&expected);
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, evaluate, &values[i]), 0);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    for (int i = 0; i < CALLERS; i++)
        assert_true(values[i] == expected);
    assert_ok(ik_set_num_threads(1));
}

static atomic_int inside, crowded;

static void *linger_in_openblas(void *unused) {
    ik_blas_enter();
    crowded += ++inside > 48;
    usleep(50000);
    inside--;
    ik_blas_leave();
    return unused;
}

static void the_cap_holds_for_the_process_and_across_a_fork(void **state) {
    (void)state;
    enum { CALLERS = 100 };
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, linger_in_openblas, NULL), 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        ik_blas_enter();
        _exit(inside);
    }
    int status = -1;
    waitpid(child, &status, 0);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    assert_int_equal(status, 0);
    assert_int_equal(crowded, 0);
}

static const ik_gpu_properties a100 = {"A100", 0, 108, 80, 0, 2},
                               rtx_3090 = {"RTX 3090", 0, 82, 86, 0, 64};

static double speed_of(const ik_gpu_properties *gpu, const ik_gp_job *job) {
    return ik_gp_speed(&(ik_queue){.gpu = gpu}, ik_gp_load_of(job));
}

static void shares_follow_the_unit_of_the_pass(void **state) {
    (void)state;
    ik_gp_job job = {.dtype = IK_FLOAT32, .x1.columns = 9, .v.columns = IK_GP_BATCH};
    assert_true(speed_of(&a100, &job) > 2 * speed_of(&rtx_3090, &job));
    job.v.columns = 1;
    assert_true(speed_of(&a100, &job) < speed_of(&rtx_3090, &job));
    job.dtype = IK_FLOAT64;
    assert_true(speed_of(&a100, &job) > 10 * speed_of(&rtx_3090, &job));
}

static void launches_shrink_with_the_card_and_the_work(void **state) {
    (void)state;
    const double pairs_per_second = 4.6e9; /* of this job on that card */
    ik_gp_job job = {.dtype = IK_FLOAT64, .x1.columns = 9, .x2.rows = 1000000, .v.columns = 16};
    int64_t rows = ik_gp_rows_per_launch(IK_GP_PRODUCT, &job, speed_of(&rtx_3090, &job));
    assert_in_range(rows * job.x2.rows, pairs_per_second / 4, pairs_per_second);
    assert_true(ik_gp_rows_per_launch(IK_GP_DERIVATIVE, &job, speed_of(&rtx_3090, &job)) < rows);
    job.x1.columns = 100;
    assert_true(ik_gp_rows_per_launch(IK_GP_PRODUCT, &job, speed_of(&rtx_3090, &job)) < rows / 4);
}

static void short_launches_give_the_same_bits(void **state) {
    (void)state;
    static double results[2][ROWS];
    ik_device gpu = checking_gpu(1);
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, ROWS, DIMS);
    ik_tensor v = ik_matrix(targets, IK_HOST, IK_FLOAT64, ROWS, 1);
    ik_gpu_properties usual = checking_card;
    for (int slow = 0; slow < 2; slow++) {
        ik_tensor out = ik_matrix(results[slow], IK_HOST, IK_FLOAT64, ROWS, 1);
        checking_card.float64_slowdown = slow ? INT_MAX : usual.float64_slowdown;
        checking_reset();
        ik_gp_options options = {.size = sizeof options, &gpu, 1};
        assert_ok(ik_gp_kernel_matmul_shared(&options, &x, &x, &v, &out));
        assert_int_equal(checking_launches(1), slow ? 5 : 1);
    }
    checking_card = usual;
    assert_memory_equal(results[0], results[1], sizeof *results);
}

static void few_rows_start_no_gpu(void **state) {
    (void)state;
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, 300, DIMS);
    ik_tensor y = ik_vector(targets, IK_HOST, IK_FLOAT64, 300);
    ik_gp_likelihood result = {.size = sizeof result};
    checking_reset();
    assert_ok(ik_gp_log_marginal_likelihood(NULL, &x, &y, &result, NULL));
    assert_false(checking_was_entered(0));
    ik_device device = IK_HOST;
    assert_null(ik_gp_default_device_for(100000, &device));
    assert_true(ik_same_device(device, checking_gpu(0)));
}

static int set_up(void **state) {
    (void)state;
    for (int i = 0; i < ROWS * DIMS; i++)
        inputs[i] = 2 * sin(1 + 0.37 * i * i);
    for (int i = 0; i < ROWS; i++)
        targets[i] = sin(inputs[i * DIMS]);
    return !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static int tear_down(void **state) {
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_come_from_any_cgroup_above),
        cmocka_unit_test(version_1_in_a_container),
        cmocka_unit_test(the_cap_holds_for_the_process_and_across_a_fork),
        cmocka_unit_test(many_callers_with_many_threads_share_openblas),
        cmocka_unit_test(shares_follow_the_unit_of_the_pass),
        cmocka_unit_test(launches_shrink_with_the_card_and_the_work),
        cmocka_unit_test(short_launches_give_the_same_bits),
        cmocka_unit_test(few_rows_start_no_gpu),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
