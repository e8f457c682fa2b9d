/* The device contract, and the checking back end's own power to fail. */
#include "checking/checking.h"
#include "runtime/pool.h"
#include "runtime/tensor.h"
#include "runtime/threads.h"

#include <sys/wait.h>
#include <unistd.h>

static ik_status touch(const ik_queue *queue, void *pointer) {
    ik_queue host;
    return CHECKING_LAUNCH(queue, &host, pointer, queue->workspace);
}

static void launch_switches_to_the_owner_and_back(void **state) {
    (void)state;
    checking_reset();
    checking_set_current(1);
    float *data = checking_allocate(2, 16);
    ik_exec exec = {.size = sizeof exec,
                    .stream = checking_create_stream(2),
                    .bad_index = checking_allocate(2, sizeof(int64_t))};
    ik_tensor x = ik_vector(data, checking_gpu(2), IK_FLOAT32, 4);
    assert_ok(ik_launch(&exec, (ik_operand[]){{"x", &x}, {"absent", NULL}}, 2, 0, touch, data));
    assert_int_equal(checking_launches(2), 1);
    assert_int_equal(checking_current(), 1);
    assert_false(checking_was_entered(0) || checking_was_entered(1));
    assert_true(*exec.bad_index == IK_NO_BAD_INDEX);
    checking_release(exec.bad_index);
    checking_destroy_stream(exec.stream);
    checking_release(data);
}

static void wrong_devices_are_named(void **state) {
    (void)state;
    float host[4], *data = checking_allocate(2, 16);
    ik_tensor x = ik_vector(data, checking_gpu(2), IK_FLOAT32, 4);
    ik_tensor y = ik_vector(host, IK_HOST, IK_FLOAT32, 4);
    ik_operand both[] = {{"x", &x}, {"y", &y}};
    assert_fails(ik_launch(NULL, both, 2, 0, touch, data), IK_ERR_DEVICE,
                 "y is on cpu but x is on cuda:2");
    y.device = x.device;
    assert_fails(ik_launch(NULL, both, 2, 0, touch, data), IK_ERR_DEVICE,
                 "y should be on cuda:2, but its memory is on cpu");
    ik_exec exec = {.size = sizeof exec, .workspace = host, .workspace_bytes = 16};
    assert_fails(ik_launch(&exec, both, 1, 512, touch, data), IK_ERR_ARGUMENT, "needs 512");
    assert_fails(ik_launch(&exec, both, 1, 16, touch, data), IK_ERR_DEVICE, "the workspace");
    exec.size -= sizeof(void *);
    assert_fails(ik_launch(&exec, both, 1, 0, touch, data), IK_ERR_ARGUMENT, "exec->size is");
    x.device = IK_HOST;
    assert_fails(ik_launch(NULL, both, 1, 0, touch, data), IK_ERR_DEVICE,
                 "x should be on cpu, but its memory is on cuda:2");
    x.device = checking_gpu(9);
    assert_fails(ik_launch(NULL, both, 1, 0, touch, data), IK_ERR_DEVICE, "cuda:9");
    checking_release(data);
}

static void fake_devices_catch_foreign_work(void **state) {
    (void)state;
    checking_reset();
    checking_set_current(0);
    void *mine = checking_allocate(0, 8), *foreign = checking_allocate(3, 8);
    ik_queue queue;
    assert_ok(ik_queue_open(checking_gpu(3), NULL, &queue));
    assert_fails(touch(&queue, foreign), IK_ERR_DEVICE, "while cuda:0 is current");
    assert_ok(ik_queue_open(checking_gpu(0), NULL, &queue));
    assert_fails(touch(&queue, foreign), IK_ERR_DEVICE, "pointer belongs to device 3");
    queue.stream = foreign;
    assert_fails(touch(&queue, mine), IK_ERR_DEVICE, "stream belongs to device 3");
    assert_int_equal(checking_violations(), 3);
    checking_release(mine);
    checking_release(foreign);
}

static void malformed_tensors_are_refused(void **state) {
    (void)state;
    ik_tensor x = ik_matrix(NULL, IK_HOST, IK_INT32, 2, 3);
    assert_fails(ik_tensor_check("x", &x, 2, IK_REAL_DTYPES), IK_ERR_DTYPE,
                 "x is int32, but must be float32 or float64");
    x.dtype = IK_FLOAT32;
    assert_fails(ik_tensor_check("x", &x, 1, IK_REAL_DTYPES), IK_ERR_SHAPE, "[2, 3]");
    x.strides[0] = 0;
    assert_fails(ik_tensor_check_output("x", &x, 2, IK_REAL_DTYPES), IK_ERR_SHAPE, "zero stride");
    x.shape[0] = INT64_MAX;
    assert_fails(ik_tensor_check("x", &x, 2, IK_REAL_DTYPES), IK_ERR_SHAPE, "impossible");
}

static void device_names_round_trip(void **state) {
    (void)state;
    ik_device device;
    assert_ok(ik_device_parse("cuda:3", &device));
    assert_string_equal(ik_device_name(device).text, "cuda:3");
    assert_fails(ik_device_parse("cuda:4", &device), IK_ERR_DEVICE, "the last GPU is cuda:3");
    assert_fails(ik_device_parse("cuda:1x", &device), IK_ERR_DEVICE, "unknown device");
    assert_fails(ik_device_parse("cuda:99999999999", &device), IK_ERR_DEVICE, "unknown device");
}

static void a_pool_refuses_the_impossible_and_frees_the_rest(void **state) {
    (void)state;
    int before = checking_live_resources();
    ik_pool pool = {0};
    double *memory;
    assert_ok(IK_NEW(&pool, memory, 10));
    assert_ok(IK_NEW_ON(&pool, checking_gpu(1), memory, 10));
    assert_fails(IK_NEW(&pool, memory, (int64_t)1 << 50), IK_ERR_MEMORY, "out of memory on cpu");
    assert_fails(IK_NEW_ON(&pool, checking_gpu(1), memory, INT64_MAX), IK_ERR_MEMORY, "cuda:1");
    ik_pool_release(&pool, IK_OK);
    assert_int_equal(checking_live_resources(), before);
}

static void mark(void *marks, int64_t task, int thread) {
    (void)thread;
    ((int *)marks)[task]++;
}

static void a_forked_child_can_still_run_tasks(void **state) {
    (void)state;
    int marks[64] = {0};
    assert_ok(ik_set_num_threads(3));
    assert_ok(ik_parallel_for(ik_get_num_threads(), NULL, 64, mark, marks));
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        ik_parallel_for(ik_get_num_threads(), NULL, 64, mark, marks);
        _exit(marks[63] == 2 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    int cancel = 1;
    assert_int_equal(ik_parallel_for(3, &cancel, 64, mark, marks), IK_ERR_INTERRUPTED);
    assert_int_equal(marks[0], 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(launch_switches_to_the_owner_and_back),
        cmocka_unit_test(wrong_devices_are_named),
        cmocka_unit_test(fake_devices_catch_foreign_work),
        cmocka_unit_test(malformed_tensors_are_refused),
        cmocka_unit_test(device_names_round_trip),
        cmocka_unit_test(a_pool_refuses_the_impossible_and_frees_the_rest),
        cmocka_unit_test(a_forked_child_can_still_run_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
