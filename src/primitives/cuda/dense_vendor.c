/* Dense algebra on a GPU, by cuBLAS and cuSOLVER, which are loaded on first use. */
#include "primitives/dense.h"
#include "runtime/loader.h"
#include "runtime/pool.h"

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define TEXT_OF(value) #value
#define TEXT(value) TEXT_OF(value)

static struct {
    __typeof__(cublasCreate_v2) *create;
    __typeof__(cublasDestroy_v2) *destroy;
    __typeof__(cublasSetStream_v2) *set_stream;
    __typeof__(cublasDgemm_v2) *gemm;
    __typeof__(cublasDsyrk_v2) *syrk;
    __typeof__(cublasDtrsm_v2) *trsm;
} cublas;

static struct {
    __typeof__(cusolverDnCreate) *create;
    __typeof__(cusolverDnDestroy) *destroy;
    __typeof__(cusolverDnSetStream) *set_stream;
    __typeof__(cusolverDnCreateParams) *create_params;
    __typeof__(cusolverDnDestroyParams) *destroy_params;
    __typeof__(cusolverDnXpotrf_bufferSize) *potrf_bytes;
    __typeof__(cusolverDnXpotrf) *potrf;
} cusolver;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static const char *missing_library;

/* The loader's own search, then pip's nvidia folders beside the wheel, then the toolkit. */
static void *open_nvidia_library(const char *file) {
    char path[4096];
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(path, sizeof path, "../../nvidia/*/lib/%s", file);
        library = ik_open_nearby(path);
    }
    if (!library) {
        const char *toolkit = getenv("CUDA_HOME");
        snprintf(path, sizeof path, "%s/lib64/%s", toolkit ? toolkit : "/usr/local/cuda", file);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    return library;
}

static bool load_symbols(const char *file, const char *prefix, const ik_symbol *symbols,
                         size_t count) {
    bool bound = ik_bind_symbols(open_nvidia_library(file), prefix, symbols, count);
    missing_library = bound ? NULL : file;
    return bound;
}

static void load_libraries(void) {
    const ik_symbol blas[] = {
        {"Create_v2", &cublas.create},        {"Destroy_v2", &cublas.destroy},
        {"SetStream_v2", &cublas.set_stream}, {"Dgemm_v2", &cublas.gemm},
        {"Dsyrk_v2", &cublas.syrk},           {"Dtrsm_v2", &cublas.trsm},
    };
    const ik_symbol solver[] = {
        {"Create", &cusolver.create},
        {"Destroy", &cusolver.destroy},
        {"SetStream", &cusolver.set_stream},
        {"Xpotrf_bufferSize", &cusolver.potrf_bytes},
        {"Xpotrf", &cusolver.potrf},
        {"CreateParams", &cusolver.create_params},
        {"DestroyParams", &cusolver.destroy_params},
    };
    if (load_symbols("libcublas.so." TEXT(CUBLAS_VER_MAJOR), "cublas", blas,
                     sizeof blas / sizeof *blas))
        load_symbols("libcusolver.so." TEXT(CUSOLVER_VER_MAJOR), "cusolverDn", solver,
                     sizeof solver / sizeof *solver);
}

static ik_status load(void) {
    pthread_once(&load_once, load_libraries);
    if (missing_library)
        return IK_FAIL(IK_ERR_DEVICE,
                       "%s cannot be loaded: install the CUDA %d toolkit or PyTorch for it, or add "
                       "the library's folder to LD_LIBRARY_PATH",
                       missing_library, CUDART_VERSION / 1000);
    return IK_OK;
}

static ik_status blas_status(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
        return IK_FAIL(IK_ERR_MEMORY, "out of GPU memory in cuBLAS");
    return status ? IK_FAIL(IK_ERR_DEVICE, "cuBLAS failed with status %d", status) : IK_OK;
}

static ik_status solver_status(cusolverStatus_t status) {
    if (status == CUSOLVER_STATUS_ALLOC_FAILED)
        return IK_FAIL(IK_ERR_MEMORY, "out of GPU memory in cuSOLVER");
    return status ? IK_FAIL(IK_ERR_DEVICE, "cuSOLVER failed with status %d", status) : IK_OK;
}

static ik_status open_blas(ik_dense_engine *engine) {
    if (engine->blas)
        return IK_OK;
    IK_TRY(load());
    IK_TRY(blas_status(cublas.create((cublasHandle_t *)&engine->blas)));
    return blas_status(cublas.set_stream(engine->blas, engine->queue->stream));
}

static ik_status open_solver(ik_dense_engine *engine) {
    if (engine->solver)
        return IK_OK;
    IK_TRY(load());
    IK_TRY(solver_status(cusolver.create((cusolverDnHandle_t *)&engine->solver)));
    return solver_status(cusolver.set_stream(engine->solver, engine->queue->stream));
}

static void close_engine(ik_dense_engine *engine) {
    if (engine->blas)
        cublas.destroy(engine->blas);
    if (engine->solver)
        cusolver.destroy(engine->solver);
}

static cublasOperation_t form(bool transpose) {
    return transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
}

static ik_status multiply(ik_dense_engine *engine, const ik_dense_product *p) {
    IK_TRY(open_blas(engine));
    int depth = (int)(p->transpose_a ? p->a.rows : p->a.columns);
    if (p->lower)
        return blas_status(cublas.syrk(engine->blas, CUBLAS_FILL_MODE_LOWER, form(p->transpose_a),
                                       (int)p->c.rows, depth, &p->alpha, p->a.data,
                                       (int)p->a.stride, &p->beta, p->c.data, (int)p->c.stride));
    return blas_status(cublas.gemm(engine->blas, form(p->transpose_a), form(p->transpose_b),
                                   (int)p->c.rows, (int)p->c.columns, depth, &p->alpha, p->a.data,
                                   (int)p->a.stride, p->b.data, (int)p->b.stride, &p->beta,
                                   p->c.data, (int)p->c.stride));
}

static ik_status solve(ik_dense_engine *engine, ik_dense factor, bool transpose, ik_dense b) {
    const double one = 1;
    IK_TRY(open_blas(engine));
    return blas_status(cublas.trsm(engine->blas, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER,
                                   form(transpose), CUBLAS_DIAG_NON_UNIT, (int)b.rows,
                                   (int)b.columns, &one, factor.data, (int)factor.stride, b.data,
                                   (int)b.stride));
}

static ik_status factor_with(ik_pool *pool, ik_dense_engine *engine, cusolverDnParams_t params,
                             ik_dense a, bool *positive) {
    size_t device_bytes = 0, host_bytes = 0;
    char *device_scratch, *host_scratch;
    int *device_info, info = 0;
    IK_TRY(solver_status(cusolver.potrf_bytes(engine->solver, params, CUBLAS_FILL_MODE_LOWER,
                                              a.rows, CUDA_R_64F, a.data, a.stride, CUDA_R_64F,
                                              &device_bytes, &host_bytes)));
    IK_TRY(IK_NEW_ON(pool, engine->queue->device, device_scratch, (int64_t)device_bytes));
    IK_TRY(IK_NEW_ON(pool, engine->queue->device, device_info, 1));
    IK_TRY(IK_NEW(pool, host_scratch, (int64_t)host_bytes));
    IK_TRY(solver_status(cusolver.potrf(engine->solver, params, CUBLAS_FILL_MODE_LOWER, a.rows,
                                        CUDA_R_64F, a.data, a.stride, CUDA_R_64F, device_scratch,
                                        device_bytes, host_scratch, host_bytes, device_info)));
    IK_TRY(ik_queue_copy(engine->queue, &info, device_info, sizeof info, IK_TO_HOST));
    *positive = info == 0;
    return IK_OK;
}

static ik_status factor(ik_dense_engine *engine, ik_dense a, bool *positive) {
    ik_pool pool = {0};
    cusolverDnParams_t params = NULL;
    IK_TRY(open_solver(engine));
    IK_TRY(solver_status(cusolver.create_params(&params)));
    ik_status status = factor_with(&pool, engine, params, a, positive);
    cusolver.destroy_params(params);
    return ik_pool_release(&pool, status);
}

const ik_dense_backend ik_dense_gpu = {multiply,          solve,        factor,
                                       ik_dense_map_cuda, close_engine, load};
