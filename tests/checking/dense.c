/* Dense algebra on the fake GPUs. */
#include "primitives/dense.h"
#include "checking/checking.h"

/* A handle is memory of the device that made it, as cuBLAS's are in effect. */
static ik_status begin(ik_dense_engine *engine, const double *a, const double *b, const double *c,
                       ik_queue *host) {
    if (!engine->blas)
        IK_TRY(ik_gpu.allocate(1, &engine->blas));
    return CHECKING_LAUNCH(engine->queue, host, engine->blas, a, b, c);
}

static ik_status multiply(ik_dense_engine *engine, const ik_dense_product *product) {
    ik_queue host;
    IK_TRY(begin(engine, product->a.data, product->b.data, product->c.data, &host));
    return ik_dense_cpu.multiply(&(ik_dense_engine){.queue = &host}, product);
}

static ik_status solve(ik_dense_engine *engine, ik_dense factor, bool transpose, ik_dense b) {
    ik_queue host;
    IK_TRY(begin(engine, factor.data, b.data, NULL, &host));
    return ik_dense_cpu.solve(&(ik_dense_engine){.queue = &host}, factor, transpose, b);
}

static ik_status factor(ik_dense_engine *engine, ik_dense a, bool *positive) {
    ik_queue host;
    IK_TRY(begin(engine, a.data, NULL, NULL, &host));
    return ik_dense_cpu.factor(&(ik_dense_engine){.queue = &host}, a, positive);
}

static ik_status map(const ik_queue *queue, ik_dense_map kind, ik_dense to, ik_dense from) {
    ik_queue host;
    IK_TRY(CHECKING_LAUNCH(queue, &host, to.data, from.data));
    return ik_dense_cpu.map(&host, kind, to, from);
}

static void close_engine(ik_dense_engine *engine) {
    ik_gpu.release(engine->blas);
}

static ik_status load(void) {
    return IK_OK;
}

const ik_dense_backend ik_dense_gpu = {multiply, solve, factor, map, close_engine, load};
