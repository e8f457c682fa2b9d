/* The random family's C API: the device contract on fake GPUs, and memory safety on each
 * instruction set. The Python tests compare the values with the definition. */
#include "checking/checking.h"
#include "random/kernels.h"
#include "runtime/tensor.h"

#include <math.h>
#include <stdlib.h>

static const ik_random_key key = {.seed = 42};
static const char *const instruction_sets[IK_ISA_COUNT] = {"portable", "avx2", "avx512"};
static const int64_t ten_shuffled[] = {4, 0, 7, 1, 3, 5, 9, 8, 6, 2};

static ik_status permutation(const ik_exec *exec, const ik_random_key *with, uint64_t offset,
                             const ik_tensor *out) {
    return ik_random_permutation(exec, with, (int64_t)offset + out->shape[0], (int64_t)offset, 1,
                                 out);
}

static ik_status dice(const ik_exec *exec, const ik_random_key *with, uint64_t offset,
                      const ik_tensor *out) {
    return ik_random_integers(exec, with, 1, 6, offset, out);
}

static ik_status any_int64(const ik_exec *exec, const ik_random_key *with, uint64_t offset,
                           const ik_tensor *out) {
    return ik_random_integers(exec, with, INT64_MIN, INT64_MAX, offset, out);
}

static const struct operation {
    ik_status (*fill)(const ik_exec *, const ik_random_key *, uint64_t, const ik_tensor *);
    ik_dtype dtype;
} operations[] = {
    {ik_random_bits, IK_UINT32},
    {ik_random_uniform, IK_FLOAT32},
    {ik_random_uniform, IK_FLOAT64},
    {ik_random_normal, IK_FLOAT32},
    {ik_random_normal, IK_FLOAT64},
    {dice, IK_INT8},
    {dice, IK_INT16},
    {any_int64, IK_INT64},
    {permutation, IK_INT32},
    {permutation, IK_UINT64},
};

enum { OPERATIONS = sizeof operations / sizeof *operations };

/* The known answers of Philox's authors. No public call draws from blocks this high. */
static void philox_gives_the_known_answers(void **state) {
    (void)state;
    const struct {
        ik_random_key key;
        uint64_t block;
        uint32_t words[4];
    } answers[] = {
        {{UINT64_MAX, UINT64_MAX, NULL},
         UINT64_MAX,
         {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x299f31d0a4093822, 0x0370734413198a2e, NULL},
         0x85a308d3243f6a88,
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (int isa = 0; isa < IK_ISA_COUNT; isa++)
        for (int i = 0; i < 2; i++) {
            uint32_t words[4] = {0};
            ik_draw_plan plan = {.key = answers[i].key,
                                 .kind = IK_DRAW_BITS,
                                 .first_block = answers[i].block,
                                 .blocks = 1,
                                 .count = 4,
                                 .out = ik_view_row_major(words, 1, 4),
                                 .out_bytes = sizeof *words};
            ik_queue queue;
            assert_ok(ik_set_max_isa(instruction_sets[isa]));
            assert_ok(ik_queue_open(IK_HOST, NULL, &queue));
            assert_ok(ik_random_kernels_for(&queue)->draw(&queue, &plan));
            assert_memory_equal(words, answers[i].words, sizeof words);
        }
}

static void assert_same_backwards_on_each_isa(struct operation operation, int64_t length) {
    size_t size = ik_dtype_size(operation.dtype);
    char *expected = malloc(length * size), *reversed = malloc(length * size);
    ik_tensor forwards = ik_vector(expected, IK_HOST, operation.dtype, length);
    ik_tensor backwards =
        ik_vector(reversed + (length - 1) * size, IK_HOST, operation.dtype, length);
    backwards.strides[0] = -1;
    assert_ok(operation.fill(NULL, &key, length % 4, &forwards));
    for (int isa = 0; isa < IK_ISA_COUNT; isa++) {
        memset(reversed, 0x5a, length * size);
        assert_ok(ik_set_max_isa(instruction_sets[isa]));
        assert_ok(operation.fill(NULL, &key, length % 4, &backwards));
        for (int64_t i = 0; i < length; i++)
            assert_memory_equal(expected + i * size, reversed + (length - 1 - i) * size, size);
    }
    free(expected);
    free(reversed);
}

static void outputs_of_exact_size_are_filled_in_any_direction(void **state) {
    (void)state;
    const int64_t lengths[] = {1, 3, 15, 17, 255, 256, 257, 1023, 1024, 1026, 32769, 131075};
    for (int i = 0; i < OPERATIONS; i++)
        for (size_t j = 0; j < sizeof lengths / sizeof *lengths; j++)
            assert_same_backwards_on_each_isa(operations[i], lengths[j]);
}

static void work_stays_on_its_device_and_a_counter_steps_the_stream(void **state) {
    (void)state;
    enum { LENGTH = 300 };
    int64_t expected[LENGTH];
    void *data = checking_allocate(2, sizeof expected);
    uint64_t *counter = checking_upload(2, (uint64_t[]){2, 0}, 2 * sizeof(uint64_t));
    ik_exec exec = {.size = sizeof exec, .stream = checking_create_stream(2)};
    checking_reset();
    checking_set_current(1);
    for (int i = 0; i < OPERATIONS; i++) {
        struct operation operation = operations[i];
        ik_tensor here = ik_vector(expected, IK_HOST, operation.dtype, LENGTH);
        ik_tensor there = ik_vector(data, checking_gpu(2), operation.dtype, LENGTH);
        assert_ok(operation.fill(NULL, &(ik_random_key){.seed = 42, .stream = 5 + i}, 0, &here));
        assert_ok(operation.fill(&exec, &(ik_random_key){40, 5, counter}, 0, &there));
        assert_memory_equal(data, expected, LENGTH * ik_dtype_size(operation.dtype));
    }
    ik_tensor empty = ik_vector(NULL, checking_gpu(2), IK_INT64, 0);
    assert_ok(permutation(&exec, &(ik_random_key){.counter = counter}, 0, &empty));
    assert_int_equal(counter[1], OPERATIONS + 1);
    assert_int_equal(checking_launches(2), 2 * OPERATIONS + 1);
    assert_int_equal(checking_violations() + checking_allocations() + checking_waits(), 0);
    assert_int_equal(checking_current(), 1);
    assert_false(checking_was_entered(0) || checking_was_entered(1));
    checking_destroy_stream(exec.stream);
    checking_release(counter);
    checking_release(data);
}

static void a_bad_index_spoils_only_its_own_element(void **state) {
    (void)state;
    const int32_t given[] = {2, 99, 10, 99, -1, 99, 9, 99};
    ik_tensor indices =
        ik_vector(checking_upload(3, given, sizeof given), checking_gpu(3), IK_INT32, 4);
    ik_tensor out =
        ik_vector(checking_allocate(3, 4 * sizeof(int64_t)), checking_gpu(3), IK_INT64, 4);
    ik_exec exec = {.size = sizeof exec, .bad_index = checking_allocate(3, sizeof(int64_t))};
    indices.strides[0] = 2;
    assert_ok(ik_random_permutation_at(&exec, &key, 10, &indices, &out));
    assert_memory_equal(out.data, ((int64_t[]){7, -1, -1, 2}), 4 * sizeof(int64_t));
    assert_int_equal(*exec.bad_index, 1);
    indices.strides[0] = 0;
    assert_ok(ik_random_permutation_inverse(&exec, &key, 10, &indices, &out));
    assert_memory_equal(out.data, ((int64_t[]){9, 9, 9, 9}), 4 * sizeof(int64_t));
    assert_true(*exec.bad_index == IK_NO_BAD_INDEX);
    checking_release(exec.bad_index);
    checking_release(out.data);
    checking_release(indices.data);
}

static void refused_calls_name_the_cause_and_write_nothing(void **state) {
    (void)state;
    int64_t values[10] = {0};
    ik_tensor out = ik_vector(values, IK_HOST, IK_INT64, 10), other = out;
    assert_ok(ik_random_permutation(NULL, &key, 10, 0, 1, &out));
    assert_fails(ik_random_permutation(NULL, NULL, 10, 0, 1, &out), IK_ERR_ARGUMENT, "key is NULL");
    assert_fails(ik_random_bits(NULL, &key, 0, NULL), IK_ERR_ARGUMENT, "out is NULL");
    assert_fails(ik_random_bits(NULL, &key, 0, &out), IK_ERR_DTYPE, "must be uint32");
    assert_fails(ik_random_permutation(NULL, &key, -1, 0, 1, &out), IK_ERR_ARGUMENT, "n is -1");
    assert_fails(ik_random_permutation(NULL, &key, IK_RANDOM_MAX_N + 1, 0, 1, &out),
                 IK_ERR_ARGUMENT, "2^62");
    const int64_t slices[][2] = {{1, 1},   {-1, 1},        {8, -1},
                                 {10, -1}, {0, INT64_MAX}, {0, INT64_MIN}};
    for (int i = 0; i < 6; i++)
        assert_fails(ik_random_permutation(NULL, &key, 10, slices[i][0], slices[i][1], &out),
                     IK_ERR_ARGUMENT, "out of range for n = 10");
    assert_fails(ik_random_integers(NULL, &key, 1, 0, 0, &out), IK_ERR_ARGUMENT, "no integer");
    other.shape[0] = 9;
    assert_fails(ik_random_permutation_at(NULL, &key, 10, &other, &out), IK_ERR_SHAPE, "has 9");
    other = ik_matrix(values, IK_HOST, IK_FLOAT64, 2, 5);
    assert_fails(ik_random_normal(NULL, &key, 0, &other), IK_ERR_SHAPE, "1 dimension");

    other = ik_vector(checking_allocate(1, sizeof values), checking_gpu(1), IK_INT64, 10);
    assert_fails(ik_random_permutation_inverse(NULL, &key, 10, &other, &out), IK_ERR_DEVICE,
                 "values is on cuda:1 but out is on cpu");
    assert_fails(dice(NULL, &(ik_random_key){.counter = other.data}, 0, &out), IK_ERR_DEVICE,
                 "the counter should be on cpu, but its memory is on cuda:1");
    checking_release(other.data);
    assert_memory_equal(values, ten_shuffled, sizeof values);
}

static void split_sizes_always_sum_to_n(void **state) {
    (void)state;
    int64_t sizes[3];
    assert_ok(ik_random_split_sizes(11, (double[]){0.25, 0.25, 0.5}, 3, sizes));
    assert_memory_equal(sizes, ((int64_t[]){3, 3, 5}), sizeof sizes);
    for (int sign = -1; sign <= 1; sign++) {
        double fractions[] = {0.1, 0.7, 0.2 + sign * 5e-10};
        assert_ok(ik_random_split_sizes(IK_RANDOM_MAX_N - 1, fractions, 3, sizes));
        assert_true(sizes[0] + sizes[1] + sizes[2] == IK_RANDOM_MAX_N - 1);
        assert_true(fabs((double)sizes[2] / (double)IK_RANDOM_MAX_N - 0.2) < 1e-9);
    }
    assert_fails(ik_random_split_sizes(5, (double[]){0.5, 0.4}, 2, sizes), IK_ERR_ARGUMENT, "0.9");
    assert_fails(ik_random_split_sizes(5, NULL, 0, sizes), IK_ERR_ARGUMENT, "at least one");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_gives_the_known_answers),
        cmocka_unit_test(outputs_of_exact_size_are_filled_in_any_direction),
        cmocka_unit_test(work_stays_on_its_device_and_a_counter_steps_the_stream),
        cmocka_unit_test(a_bad_index_spoils_only_its_own_element),
        cmocka_unit_test(refused_calls_name_the_cause_and_write_nothing),
        cmocka_unit_test(split_sizes_always_sum_to_n),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
