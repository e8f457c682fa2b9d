/* The hidden Markov models' C API: its device contract, and its memory use under the sanitizers.
 * Every buffer is exactly as large as it must be. The Python tests compare with other libraries. */
#include "checking/checking.h"

#include <isokern/hmm.h>
#include <math.h>

enum { GPU = 2, MOST_BUFFERS = 16 };

typedef struct problem {
    ik_tensor emissions, start, matrix, lengths, total, posteriors, starts, counts, path;
    ik_hmm_inputs inputs;
    ik_exec exec;
    void *buffers[MOST_BUFFERS];
    int buffer_count;
} problem;

static void *allocate(problem *self, size_t bytes) {
    return self->buffers[self->buffer_count++] = checking_allocate(GPU, bytes);
}

static ik_tensor new_tensor(problem *self, ik_dtype dtype, int64_t rows, int64_t columns) {
    void *data = allocate(self, (size_t)(rows * (columns ? columns : 1)) * sizeof(double));
    return columns ? ik_matrix(data, checking_gpu(GPU), dtype, rows, columns)
                   : ik_vector(data, checking_gpu(GPU), dtype, rows);
}

static double *values(ik_tensor tensor) {
    return tensor.data;
}

/* Three sequences, of which the second is empty. */
static void open_problem(problem *self, int64_t steps, int64_t states, double depth) {
    *self = (problem){.inputs = {sizeof self->inputs, &self->emissions, &self->start, &self->matrix,
                                 &self->lengths}};
    self->emissions = new_tensor(self, IK_FLOAT64, steps, states);
    self->start = new_tensor(self, IK_FLOAT64, states, 0);
    self->matrix = new_tensor(self, IK_FLOAT64, states, states);
    self->lengths = new_tensor(self, IK_INT64, 3, 0);
    self->total = new_tensor(self, IK_FLOAT64, 3, 0);
    self->posteriors = new_tensor(self, IK_FLOAT64, steps, states);
    self->starts = new_tensor(self, IK_FLOAT64, states, 0);
    self->counts = new_tensor(self, IK_FLOAT64, states, states);
    self->path = new_tensor(self, IK_INT64, steps, 0);
    self->exec = (ik_exec){sizeof self->exec, .bad_index = allocate(self, sizeof(int64_t))};
    for (int64_t at = 0; at < steps * states; at++)
        values(self->emissions)[at] = depth * sin(1.7 * (double)at);
    for (int64_t at = 0; at < states * states; at++)
        values(self->matrix)[at] = values(self->start)[at % states] = depth * sin((double)at);
    memcpy(self->lengths.data, (int64_t[]){1, 0, steps - 1}, 3 * sizeof(int64_t));
}

static void close_problem(problem *self) {
    while (self->buffer_count > 0)
        checking_release(self->buffers[--self->buffer_count]);
}

static void run_both(problem *self) {
    ik_exec *exec = &self->exec;
    assert_ok(
        ik_hmm_viterbi_workspace(&self->inputs, &self->total, &self->path, &exec->workspace_bytes));
    exec->workspace = allocate(self, exec->workspace_bytes);
    assert_ok(ik_hmm_viterbi(exec, &self->inputs, &self->total, &self->path));
    assert_ok(ik_hmm_forward_backward_workspace(&self->inputs, &self->total, &self->posteriors,
                                                &self->starts, &self->counts,
                                                &exec->workspace_bytes));
    exec->workspace = allocate(self, exec->workspace_bytes);
    assert_ok(ik_hmm_forward_backward(exec, &self->inputs, &self->total, &self->posteriors,
                                      &self->starts, &self->counts));
}

static double sum(const double *terms, int64_t count) {
    double total = 0;
    for (int64_t at = 0; at < count; at++)
        total += terms[at];
    return total;
}

static void counts_add_up_and_nothing_waits(void **state) {
    (void)state;
    const char *const sets[] = {"portable", "avx2", "avx512"};
    const int64_t sizes[][2] = {{2, 1}, {34, 2}, {4200, 3}, {65, 8}, {41, 9}, {9, 33}};
    for (int run = 0; run < 3 * 6 * 2; run++) {
        const int64_t steps = sizes[run / 2 % 6][0], states = sizes[run / 2 % 6][1];
        problem self;
        assert_ok(ik_set_max_isa(sets[run / 12]));
        open_problem(&self, steps, states, run % 2 ? 3000 : 1);
        checking_reset();
        run_both(&self);
        assert_int_equal(checking_violations() + checking_waits(), 0);
        assert_true(*self.exec.bad_index == IK_NO_BAD_INDEX && values(self.total)[1] == 0);
        assert_true(fabs(sum(self.posteriors.data, steps * states) - (double)steps) < 1e-8);
        assert_true(fabs(sum(self.counts.data, states * states) - (double)(steps - 2)) < 1e-8);
        assert_true(fabs(sum(self.starts.data, states) - 2) < 1e-12);
        close_problem(&self);
    }
}

static void bad_values_lower_the_status_word(void **state) {
    (void)state;
    enum { T = 20 };
    const int64_t words[] = {7, T, T + 1, T + 1};
    for (int fault = 0; fault < 4; fault++) {
        problem self;
        open_problem(&self, T, 3, 1);
        if (fault == 0)
            values(self.emissions)[7 * 3 + 1] = values(self.emissions)[9 * 3] = NAN;
        else if (fault == 1)
            values(self.matrix)[4] = INFINITY;
        else
            ((int64_t *)self.lengths.data)[1] = fault == 2 ? -1 : INT64_MAX;
        run_both(&self);
        assert_int_equal(*self.exec.bad_index, words[fault]);
        assert_true(isnan(values(self.total)[2]) && !isnan(values(self.total)[0]) == !fault);
        assert_true(isnan(values(self.posteriors)[T * 3 - 1]));
        assert_int_equal(((int64_t *)self.path.data)[T - 1], -1);
        close_problem(&self);
    }
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    problem self;
    size_t bytes;
    open_problem(&self, 5, 2, 1);
    assert_fails(ik_hmm_log_prob(NULL, &self.inputs, &self.total), IK_ERR_ARGUMENT, "workspace");
    assert_fails(ik_hmm_log_prob(NULL, NULL, &self.total), IK_ERR_ARGUMENT, "log_emissions");
    assert_fails(ik_hmm_viterbi(NULL, &self.inputs, &self.total, NULL), IK_ERR_ARGUMENT, "path");
    assert_fails(ik_hmm_log_prob_workspace(&self.inputs, &self.start, &bytes), IK_ERR_SHAPE, "out");
    self.start.device = checking_gpu(1);
    assert_fails(ik_hmm_log_prob(NULL, &self.inputs, &self.total), IK_ERR_DEVICE,
                 "log_start is on cuda:1");
    self.matrix.dtype = IK_FLOAT32;
    assert_fails(ik_hmm_log_prob(NULL, &self.inputs, &self.total), IK_ERR_DTYPE, "log_transition");
    close_problem(&self);
}

enum { K = 3, D = 2, ROWS = 203 };

typedef struct arrays {
    double start[K], transition[K * K], means[K * D], covariances[K * D * D], lagged[K * D * D];
    double x[ROWS * D], score, posteriors[ROWS * K];
    int64_t path[ROWS];
} arrays;

/* Fits, scores, decodes and samples. */
static ik_status use_model(arrays *out, int covariance, int lags, const ik_device *devices,
                           int count) {
    *out = (arrays){0};
    for (int at = 0; at < ROWS * D; at++)
        out->x[at] = at / D == 50 ? NAN : at / 40 % K + sin(0.1 * at * at) / 4;
    const ik_hmm_gaussian model = {
        sizeof model,     K,          D, lags, covariance, out->start, out->transition, out->means,
        out->covariances, out->lagged};
    const ik_tensor x = ik_matrix(out->x, IK_HOST, IK_FLOAT64, ROWS, D);
    const ik_hmm_data data = {sizeof data, &x,      (const int64_t[]){90, 1, 0, 112},
                              4,           devices, .device_count = count};
    ik_hmm_options options = ik_hmm_default_options();
    options.starts = 4;
    IK_TRY(ik_hmm_gaussian_fit(&model, &data, &options));
    IK_TRY(ik_hmm_gaussian_decode(&model, &data, &out->score, out->path));
    IK_TRY(ik_hmm_gaussian_score(&model, &data, &out->score, out->posteriors));
    return ik_hmm_gaussian_sample(&model, 1, -1, ROWS, out->x, out->path);
}

static void several_gpus_agree_with_the_cpu(void **state) {
    (void)state;
    static arrays alone, shared;
    const ik_device devices[] = {checking_gpu(3), checking_gpu(1)};
    for (int run = 0; run < 8; run++) {
        assert_ok(use_model(&alone, run / 2, run % 2, NULL, 0));
        checking_reset();
        assert_ok(use_model(&shared, run / 2, run % 2, devices, 2));
        assert_true(checking_launches(1) && checking_launches(3) && !checking_was_entered(0));
        assert_int_equal(checking_violations(), 0);
        assert_true(fabs(alone.score - shared.score) < 1e-8);
        for (int at = 0; at < ROWS * K; at++)
            assert_true(fabs(alone.posteriors[at] - shared.posteriors[at]) < 1e-8);
    }
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    static arrays out;
    const ik_device device = checking_gpu(GPU);
    const int before = checking_live_resources();
    checking_reset();
    assert_ok(use_model(&out, IK_HMM_FULL, 1, &device, 1));
    for (int all = checking_allocations(), nth = 1; nth <= all; nth += 3) {
        checking_fail_allocation(nth);
        assert_int_equal(use_model(&out, IK_HMM_FULL, 1, &device, 1), IK_ERR_MEMORY);
        assert_int_equal(checking_live_resources(), before);
    }
    checking_fail_allocation(0);
}

static int use_one_thread(void **state) {
    (void)state;
    return ik_set_num_threads(1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_add_up_and_nothing_waits),
        cmocka_unit_test(bad_values_lower_the_status_word),
        cmocka_unit_test(bad_arguments_are_named),
        cmocka_unit_test(several_gpus_agree_with_the_cpu),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, use_one_thread, NULL);
}
