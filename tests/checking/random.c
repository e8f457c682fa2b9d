/* The random family on the fake GPUs. */
#include "checking/checking.h"
#include "random/kernels.h"

static ik_status draw(const ik_queue *queue, const ik_draw_plan *plan) {
    ik_queue host;
    IK_TRY(CHECKING_LAUNCH(queue, &host, plan->key.counter, plan->out.data));
    return ik_random_kernels_for(&host)->draw(&host, plan);
}

static ik_status permute(const ik_queue *queue, const ik_permute_plan *plan) {
    ik_queue host;
    IK_TRY(CHECKING_LAUNCH(queue, &host, plan->key.counter, plan->given.data, plan->out.data));
    return ik_random_kernels_for(&host)->permute(&host, plan);
}

static ik_status advance(const ik_queue *queue, uint64_t *counter) {
    ik_queue host;
    IK_TRY(CHECKING_LAUNCH(queue, &host, counter));
    return ik_random_kernels_for(&host)->advance(&host, counter);
}

const ik_random_kernels ik_random_gpu_kernels = {draw, permute, advance};
