/* Sends dense algebra to the queue's device. */
#include "primitives/dense.h"

#include "runtime/threads.h"

static const ik_dense_backend *backend_for(ik_device device) {
    return ik_is_gpu(device) ? &ik_dense_gpu : &ik_dense_cpu;
}

#define RETURN_ON_DEVICE(engine, call)                                          \
    do {                                                                        \
        const ik_queue *queue = (engine)->queue;                                \
        ik_device_guard guard;                                                  \
        IK_TRY(ik_check_cancel(queue->cancel));                                 \
        IK_TRY(ik_queue_enter(queue, &guard));                                  \
        return ik_queue_leave(queue, &guard, backend_for(queue->device)->call); \
    } while (0)

static bool is_empty(ik_dense matrix) {
    return matrix.rows == 0 || matrix.columns == 0;
}

ik_status ik_dense_load(ik_device device) {
    return backend_for(device)->load();
}

ik_status ik_dense_multiply(ik_dense_engine *engine, const ik_dense_product *product) {
    if (is_empty(product->c))
        return IK_OK;
    RETURN_ON_DEVICE(engine, multiply(engine, product));
}

ik_status ik_dense_solve(ik_dense_engine *engine, ik_dense factor, bool transpose, ik_dense b) {
    if (is_empty(b))
        return IK_OK;
    RETURN_ON_DEVICE(engine, solve(engine, factor, transpose, b));
}

ik_status ik_dense_solve_both(ik_dense_engine *engine, ik_dense factor, ik_dense b) {
    IK_TRY(ik_dense_solve(engine, factor, false, b));
    return ik_dense_solve(engine, factor, true, b);
}

ik_status ik_dense_factor(ik_dense_engine *engine, ik_dense a, bool *positive) {
    *positive = true;
    if (is_empty(a))
        return IK_OK;
    RETURN_ON_DEVICE(engine, factor(engine, a, positive));
}

ik_status ik_dense_apply(ik_dense_engine *engine, ik_dense_map map, ik_dense to, ik_dense from) {
    if (is_empty(to))
        return IK_OK;
    RETURN_ON_DEVICE(engine, map(queue, map, to, from));
}

void ik_dense_close(ik_dense_engine *engine) {
    ik_device_guard guard;
    if (!(engine->blas || engine->solver) || ik_queue_enter(engine->queue, &guard) != IK_OK)
        return;
    ik_dense_gpu.close(engine);
    ik_queue_leave(engine->queue, &guard, IK_OK);
    engine->blas = engine->solver = NULL;
}
