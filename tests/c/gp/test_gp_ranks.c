/* Ranks as threads, each with fake GPUs of its own; and how rows are shared out. */
#include "checking/checking.h"
#include "gp/devices/row_partition.h"

#include <isokern/gp.h>

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROWS = 1100, DIMS = 2, MOST_RANKS = 7, COLUMNS = 3 };

static double inputs[ROWS * DIMS], targets[ROWS];

typedef struct member member;

struct member {
    ik_ranks ranks;
    pthread_barrier_t *barrier;
    member *all;
    void *buffer;
    ik_device device;
    ik_gp_options options;
    ik_status (*work)(member *self);
    int64_t rows;
    double results[ROWS * COLUMNS];
    ik_status status;
    char message[256];
};

static member members[MOST_RANKS];

static int all_gather(void *user, void *buffer, const int64_t *offsets) {
    member *self = user;
    self->buffer = buffer;
    pthread_barrier_wait(self->barrier);
    for (int rank = 0; rank < self->ranks.count; rank++)
        if (rank != self->ranks.rank)
            memcpy((char *)buffer + offsets[rank], (char *)self->all[rank].buffer + offsets[rank],
                   (size_t)(offsets[rank + 1] - offsets[rank]));
    pthread_barrier_wait(self->barrier);
    return 0;
}

static void prepare(int count, ik_status (*work)(member *), int64_t rows, ik_gp_options options) {
    for (int rank = 0; rank < count; rank++) {
        member *self = &members[rank];
        *self = (member){{sizeof self->ranks, rank, count, all_gather, self},
                         .all = members,
                         .device = checking_gpu(1 + rank % 3),
                         .options = options,
                         .work = work,
                         .rows = rows};
        self->options.size = sizeof options;
        self->options.ranks = &self->ranks;
        self->options.devices = &self->device;
        self->options.device_count = 1;
    }
}

static void *run_member(void *context) {
    member *self = context;
    self->status = self->work(self);
    snprintf(self->message, sizeof self->message, "%.255s", ik_last_error());
    return NULL;
}

static void run_all(void) {
    int count = members->ranks.count;
    pthread_t threads[MOST_RANKS];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, (unsigned)count);
    for (int rank = 0; rank < count; rank++) {
        members[rank].barrier = &barrier;
        assert_int_equal(pthread_create(&threads[rank], NULL, run_member, &members[rank]), 0);
    }
    for (int rank = 0; rank < count; rank++)
        pthread_join(threads[rank], NULL);
    pthread_barrier_destroy(&barrier);
}

static void assert_all_alike(void) {
    for (int rank = 0; rank < members->ranks.count; rank++) {
        if (members[rank].status != IK_OK)
            fail_msg("rank %d: %s", rank, members[rank].message);
        assert_memory_equal(members[rank].results, members->results, sizeof members->results);
    }
    assert_int_equal(checking_violations(), 0);
}

static ik_status multiply(member *self) {
    ik_tensor x1 = ik_matrix(inputs, IK_HOST, IK_FLOAT64, self->rows, DIMS);
    ik_tensor x2 = ik_matrix(inputs, IK_HOST, IK_FLOAT64, 300, DIMS);
    ik_tensor v = ik_matrix(inputs, IK_HOST, IK_FLOAT64, 300, COLUMNS);
    ik_tensor out = ik_matrix(self->results, IK_HOST, IK_FLOAT64, self->rows, COLUMNS);
    return ik_gp_kernel_matmul_shared(&self->options, &x1, &x2, &v, &out);
}

static ik_status likelihood(member *self) {
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, self->rows, DIMS);
    ik_tensor y = ik_vector(targets, IK_HOST, IK_FLOAT64, self->rows);
    ik_gp_likelihood found = {.size = sizeof found};
    IK_TRY(ik_gp_log_marginal_likelihood(&self->options, &x, &y, &found, self->results + 1));
    self->results[0] = found.value;
    return IK_OK;
}

static ik_status fit(member *self) {
    ik_tensor x = ik_matrix(inputs, IK_HOST, IK_FLOAT64, self->rows, DIMS);
    ik_tensor y = ik_vector(targets, IK_HOST, IK_FLOAT64, self->rows);
    ik_tensor mean = ik_vector(self->results, IK_HOST, IK_FLOAT64, self->rows);
    ik_gp_model *model = NULL;
    IK_TRY(ik_gp_fit(&self->options, &x, &y, NULL, &model));
    ik_status status =
        ik_gp_predict(model, &x, &(ik_gp_prediction){sizeof(ik_gp_prediction), .mean = &mean});
    ik_gp_free(model);
    return status;
}

static void compare_with_one_rank(int count, ik_status (*work)(member *), int64_t rows,
                                  ik_gp_options options, double tolerance) {
    static double alone[ROWS * COLUMNS];
    checking_reset();
    prepare(1, work, rows, options);
    members->options.ranks = NULL;
    assert_ok(work(members));
    memcpy(alone, members->results, sizeof alone);
    prepare(count, work, rows, options);
    run_all();
    assert_all_alike();
    for (int i = 0; i < ROWS * COLUMNS; i++)
        if (!(fabs(members->results[i] - alone[i]) <= tolerance * (1 + fabs(alone[i]))))
            fail_msg("result %d is %.17g, but alone %.17g", i, members->results[i], alone[i]);
}

static void the_product_has_the_same_bits_on_any_count_of_ranks(void **state) {
    (void)state;
    for (int count = 1; count <= MOST_RANKS; count++) {
        compare_with_one_rank(count, multiply, 333, (ik_gp_options){0}, 0);
        compare_with_one_rank(count, multiply, 2, (ik_gp_options){.kernel = "rq + linear"}, 0);
    }
}

static void ranks_share_both_preconditioners_and_a_fit(void **state) {
    (void)state;
    ik_gp_options options = {.solver = "cg",
                             .lengthscale = &(double){2},
                             .lengthscale_count = 1,
                             .noise = &(double){0.01}};
    compare_with_one_rank(3, likelihood, 300, options, 1e-3);
    compare_with_one_rank(7, likelihood, 2, options, 1e-3);
    options.lengthscale = &(double){0.03};
    compare_with_one_rank(2, likelihood, ROWS, options, 1e-3);
    assert_true(checking_launches(2) > 10);
    compare_with_one_rank(3, fit, 40, (ik_gp_options){.solver = "cg", .restarts = 1}, 1e-3);
}

static void every_rank_gets_a_linear_solvers_model(void **state) {
    (void)state;
    compare_with_one_rank(3, fit, 300, (ik_gp_options){.solver = "vecchia", .neighbors = 7}, 1e-8);
    compare_with_one_rank(2, fit, 300, (ik_gp_options){.kernel = "matern32(column=0)"}, 0);
}

static void one_ranks_trouble_stops_all_and_is_named(void **state) {
    (void)state;
    prepare(3, fit, 30, (ik_gp_options){0});
    members[2].options.kernel = "gauss";
    run_all();
    assert_int_equal(members[2].status, IK_ERR_ARGUMENT);
    assert_non_null(strstr(members[0].message, "rank 2 stopped: unknown kernel 'gauss'"));

    prepare(3, fit, 30, (ik_gp_options){0});
    members[1].rows = 29;
    run_all();
    assert_non_null(strstr(members[2].message, "rank 1 has other data"));

    prepare(3, fit, 30, (ik_gp_options){.solver = "cg"});
    members[1].options.cancel = &(int){1};
    run_all();
    assert_int_equal(members[0].status, IK_ERR_INTERRUPTED);
}

static void a_failed_allocation_on_either_rank_hangs_nothing_and_leaks_nothing(void **state) {
    (void)state;
    ik_gp_options options = {.solver = "cg"};
    int before = checking_live_resources();
    checking_reset();
    prepare(2, likelihood, 9, options);
    run_all();
    for (int nth = checking_allocations(); nth > 0; nth -= 3) {
        checking_fail_allocation(nth);
        prepare(2, likelihood, 9, options);
        run_all();
        assert_int_equal(members[0].status + members[1].status, IK_ERR_MEMORY + IK_ERR_SYSTEM);
        assert_int_equal(checking_live_resources(), before);
    }
}

typedef struct watcher {
    int stop, stop_after, evaluations;
} watcher;

static void watch(void *user, const ik_gp_progress *progress) {
    watcher *self = user;
    self->evaluations = progress->evaluations;
    self->stop = progress->evaluations == self->stop_after;
}

static void a_fit_resumes_on_another_count_of_ranks(void **state) {
    (void)state;
    char path[] = "/tmp/isokern-checkpoint-XXXXXX";
    close(mkstemp(path));
    unlink(path);
    watcher seen = {.stop_after = -1};
    ik_gp_options options = {
        .cancel = &seen.stop, .progress = watch, .user = &seen, .checkpoint = path, .resume = 1};
    prepare(1, fit, 60, options);
    members->options.ranks = NULL;
    assert_ok(fit(members));
    double expected = members->results[7];
    int whole = seen.evaluations;
    unlink(path);
    seen.stop_after = whole - 2;
    assert_int_equal(fit(members), IK_ERR_INTERRUPTED);

    seen = (watcher){.stop_after = -1};
    prepare(3, fit, 60, (ik_gp_options){.checkpoint = path, .resume = 1});
    members->options.progress = watch;
    members->options.user = &seen;
    run_all();
    assert_all_alike();
    assert_true(seen.evaluations < whole - 3 && fabs(members->results[7] - expected) < 1e-3);
    prepare(1, fit, 61, options);
    members->options.ranks = NULL;
    assert_fails(fit(members), IK_ERR_FILE, "belongs to other rows");
    unlink(path);
}

static void rows_go_by_speed_until_memory_runs_out(void **state) {
    (void)state;
    const ik_gp_shard shards[] = {{{3, 1, 3, 3}, .memory = 300}, {{1, 4, 1, 1}, .memory = 1000}};
    const struct {
        double bytes;
        int64_t first_shard_rows;
    } cases[] = {{100, 750}, {600, 500}, {1200, 250}, {1e6, 231}};
    ik_pool pool = {0};
    ik_gp_row_partition partition;
    assert_ok(ik_gp_partition_open(&pool, NULL, shards, 2, &partition));
    assert_int_equal(ik_gp_first_row(&partition, IK_GP_FLOAT32_PASS, 1000, 1), 750);
    assert_int_equal(ik_gp_first_row(&partition, IK_GP_FLOAT64_PASS, 1000, 1), 200);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ik_gp_partition_storage(&partition, cases[i].bytes);
        assert_int_equal(ik_gp_first_row(&partition, IK_GP_STORED_ROWS, 1000, 1),
                         cases[i].first_shard_rows);
        assert_int_equal(ik_gp_first_row(&partition, IK_GP_STORED_ROWS, 1000, 2), 1000);
    }
    ik_pool_release(&pool, IK_OK);
}

static int make_data(void **state) {
    (void)state;
    for (int i = 0; i < ROWS * DIMS; i++)
        inputs[i] = 2 * sin(1 + 0.37 * i * i);
    for (int i = 0; i < ROWS; i++)
        targets[i] = sin(inputs[i * DIMS]) + 0.1 * cos(0.91 * i * i);
    return ik_set_num_threads(1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_product_has_the_same_bits_on_any_count_of_ranks),
        cmocka_unit_test(ranks_share_both_preconditioners_and_a_fit),
        cmocka_unit_test(every_rank_gets_a_linear_solvers_model),
        cmocka_unit_test(one_ranks_trouble_stops_all_and_is_named),
        cmocka_unit_test(a_failed_allocation_on_either_rank_hangs_nothing_and_leaks_nothing),
        cmocka_unit_test(a_fit_resumes_on_another_count_of_ranks),
        cmocka_unit_test(rows_go_by_speed_until_memory_runs_out),
    };
    return cmocka_run_group_tests(tests, make_data, NULL);
}
