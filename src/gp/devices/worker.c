#include "gp/devices/worker.h"

#include "runtime/tensor.h"
#include "runtime/threads.h"

#include <string.h>

ik_status ik_gp_worker_open(ik_gp_worker *worker, ik_device device) {
    IK_TRY(ik_queue_open(device, NULL, &worker->queue));
    ik_queue *queue = &worker->queue;
    worker->dense.queue = queue;
    if (!queue->gpu)
        return IK_OK;
    ik_device_guard guard;
    IK_TRY(ik_queue_enter(queue, &guard));
    return ik_queue_leave(queue, &guard, ik_gpu.create_stream(&queue->stream));
}

static void release_buffer(ik_gp_buffer *buffer) {
    ik_pool_release(&buffer->pool, IK_OK);
    *buffer = (ik_gp_buffer){0};
}

void ik_gp_worker_trim(ik_gp_worker *worker) {
    release_buffer(&worker->workspace);
    release_buffer(&worker->residents[IK_GP_INPUTS_F32]);
    for (int slot = 0; slot < IK_GP_SLOTS; slot++)
        release_buffer(&worker->slots[slot]);
    worker->slots_used = 0;
}

void ik_gp_worker_close(ik_gp_worker *worker) {
    ik_device_guard guard;
    ik_gp_worker_trim(worker);
    for (int which = 0; which < IK_GP_RESIDENTS; which++)
        release_buffer(&worker->residents[which]);
    ik_dense_close(&worker->dense);
    if (worker->queue.stream && ik_queue_enter(&worker->queue, &guard) == IK_OK) {
        ik_gpu.destroy_stream(worker->queue.stream);
        ik_queue_leave(&worker->queue, &guard, IK_OK);
    }
}

/* ---- Copies ---- */

static ik_status reserve(ik_gp_worker *worker, ik_gp_buffer *buffer, size_t bytes) {
    if (bytes <= buffer->capacity)
        return IK_OK;
    release_buffer(buffer);
    IK_TRY(IK_NEW_ON(&buffer->pool, worker->queue.device, buffer->data, (int64_t)bytes));
    buffer->capacity = bytes;
    return IK_OK;
}

/* The buffer is the worker's. `gpu` is the worker, or else it owns the original. */
static ik_status fill_buffer(ik_gp_worker *worker, const ik_gp_worker *gpu, ik_gp_buffer *buffer,
                             ik_gp_flow flow, const void *original, size_t bytes) {
    buffer->used = 0;
    IK_TRY(reserve(worker, buffer, bytes));
    if (flow & IK_GP_IN)
        IK_TRY(ik_queue_copy(&gpu->queue, buffer->data, original, bytes,
                             gpu == worker ? IK_TO_DEVICE : IK_TO_HOST));
    buffer->original = (char *)original;
    buffer->used = bytes;
    buffer->copy_back = flow & IK_GP_OUT;
    return IK_OK;
}

ik_status ik_gp_worker_keep(ik_gp_worker *worker, ik_gp_resident which, const void *host,
                            size_t bytes) {
    return worker->queue.gpu
               ? fill_buffer(worker, worker, &worker->residents[which], IK_GP_IN, host, bytes)
               : IK_OK;
}

static char *target_of(const void *pointer) {
    char *target;
    memcpy(&target, pointer, sizeof target);
    return target;
}

static ik_status fill_slot(ik_gp_worker *worker, const ik_gp_worker *gpu, ik_gp_flow flow,
                           void *pointer, size_t bytes) {
    if (worker->slots_used == IK_GP_SLOTS)
        return IK_FAIL(IK_ERR_MEMORY, "too many arrays are in flight on one device");
    ik_gp_buffer *slot = &worker->slots[worker->slots_used++];
    IK_TRY(fill_buffer(worker, gpu, slot, flow, target_of(pointer), bytes));
    memcpy(pointer, &slot->data, sizeof slot->data);
    return IK_OK;
}

static ik_status empty_slots(ik_gp_worker *worker, const ik_gp_worker *gpu) {
    int used = worker->slots_used;
    worker->slots_used = 0;
    for (const ik_gp_buffer *slot = worker->slots; slot < worker->slots + used; slot++)
        if (slot->copy_back)
            IK_TRY(ik_queue_copy(&gpu->queue, slot->original, slot->data, slot->used,
                                 gpu == worker ? IK_TO_HOST : IK_TO_DEVICE));
    return IK_OK;
}

ik_status ik_gp_mirror_bytes(ik_gp_worker *worker, ik_gp_flow flow, void *pointer, size_t bytes) {
    const char *array = target_of(pointer);
    if (!worker->queue.gpu || !array || ik_gpu.owner(array) >= 0)
        return IK_OK;
    for (int which = 0; flow == IK_GP_IN && which < IK_GP_RESIDENTS; which++) {
        const ik_gp_buffer *kept = &worker->residents[which];
        size_t offset = (uintptr_t)array - (uintptr_t)kept->original;
        if (offset < kept->used && bytes <= kept->used - offset) {
            memcpy(pointer, &(char *){kept->data + offset}, sizeof array);
            return IK_OK;
        }
    }
    return fill_slot(worker, worker, flow, pointer, bytes);
}

ik_status ik_gp_collect(ik_gp_worker *worker) {
    if (worker->queue.gpu)
        IK_TRY(empty_slots(worker, worker));
    return ik_check_cancel(worker->queue.cancel);
}

ik_status ik_gp_upload_bytes(ik_pool *pool, ik_gp_worker *worker, void *pointer, size_t bytes) {
    const char *host = target_of(pointer);
    char *copy;
    if (!worker->queue.gpu || !host)
        return IK_OK;
    IK_TRY(IK_NEW_ON(pool, worker->queue.device, copy, (int64_t)bytes));
    IK_TRY(ik_queue_copy(&worker->queue, copy, host, bytes, IK_TO_DEVICE));
    memcpy(pointer, &copy, sizeof copy);
    return IK_OK;
}

ik_status ik_gp_download(ik_gp_worker *host, ik_gp_worker *owner, ik_gp_flow flow, void *pointer,
                         size_t bytes) {
    return owner->queue.gpu ? fill_slot(host, owner, flow, pointer, bytes) : IK_OK;
}

ik_status ik_gp_write_back(ik_gp_worker *host, ik_gp_worker *owner) {
    return empty_slots(host, owner);
}

/* ---- Work ---- */

ik_status ik_gp_launch(ik_gp_worker *worker, ik_gp_routine routine, const void *job) {
    ik_queue *queue = &worker->queue;
    size_t bytes = 0;
    IK_TRY(ik_check_cancel(queue->cancel));
    IK_TRY(routine(queue, job, &bytes));
    IK_TRY(reserve(worker, &worker->workspace, bytes));
    queue->workspace = worker->workspace.data;
    ik_device_guard guard;
    IK_TRY(ik_queue_enter(queue, &guard));
    return ik_queue_leave(queue, &guard, routine(queue, job, NULL));
}

typedef struct stepped_job {
    ik_gp_step step;
    ik_gp_job job;
} stepped_job;

static ik_status run_step(const ik_queue *queue, const void *context, size_t *used) {
    const stepped_job *work = context;
    ik_gp_backend backend = ik_gp_backend_for(queue, &work->job);
    return (ik_gp_operation[]){backend.product, backend.fill, backend.derivative,
                               backend.condition}[work->step](queue, &work->job, used);
}

ik_status ik_gp_start(ik_gp_worker *worker, ik_gp_step step, ik_gp_job job) {
    size_t size = ik_dtype_size(job.dtype);
    ik_view *views[] = {&job.x1, &job.x2,         &job.lengthscale, &job.v,
                        &job.u,  &job.summaries1, &job.summaries2,  &job.out};
    for (size_t i = 0; i < sizeof views / sizeof(ik_view *) - (step == IK_GP_FILL); i++)
        IK_TRY(ik_gp_mirror_bytes(worker, views[i] == &job.out ? IK_GP_OUT : IK_GP_IN,
                                  &views[i]->data,
                                  (size_t)(views[i]->rows * views[i]->columns) * size));
    if (job.expression)
        IK_TRY(ik_gp_mirror_bytes(worker, IK_GP_IN, &job.expression,
                                  ik_gp_expression_bytes(job.expression)));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, job.noise, job.x2.rows));
    return ik_gp_launch(worker, run_step, &(stepped_job){step, job});
}

ik_gp_job ik_gp_job_between(const ik_gp_kernel *kernel, const double *x1, int64_t m,
                            const double *x2, int64_t n) {
    const ik_gp_factor *tuned = ik_gp_tuned_factor(kernel);
    return (ik_gp_job){.kind = kernel->expression->factors->kind,
                       .expression = tuned ? NULL : kernel->expression,
                       .kernel = kernel,
                       .dtype = IK_FLOAT64,
                       .x1 = ik_view_row_major(x1, m, kernel->dims),
                       .x2 = ik_view_row_major(x2, n, kernel->dims),
                       .lengthscale = ik_view_row_major(kernel->lengthscale, 1, kernel->dims),
                       .outputscale = tuned ? kernel->expression->outputscales[0] : 1};
}

ik_status ik_gp_start_fill(ik_gp_worker *worker, const ik_gp_kernel *kernel, const double *x1,
                           const double *x2, bool lower, ik_dense out) {
    ik_gp_job job = ik_gp_job_between(kernel, x1, out.rows, x2, out.columns);
    job.out = ik_gp_dense_view(out);
    job.lower = lower;
    return ik_gp_start(worker, IK_GP_FILL, job);
}

ik_status ik_gp_dense_multiply(ik_gp_worker *worker, ik_dense_product product) {
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN, &product.a));
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN, &product.b));
    IK_TRY(ik_gp_mirror(worker, product.beta != 0 ? IK_GP_IN_OUT : IK_GP_OUT, &product.c));
    IK_TRY(ik_dense_multiply(&worker->dense, &product));
    return ik_gp_collect(worker);
}

ik_status ik_gp_dense_solve(ik_gp_worker *worker, ik_dense factor, bool transpose, ik_dense b) {
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN, &factor));
    IK_TRY(ik_gp_mirror(worker, IK_GP_IN_OUT, &b));
    IK_TRY(ik_dense_solve(&worker->dense, factor, transpose, b));
    return ik_gp_collect(worker);
}

ik_status ik_gp_column_squares(ik_gp_worker *worker, ik_dense matrix, double *squares) {
    ik_dense row = ik_dense_packed(squares, 1, matrix.columns);
    IK_TRY(ik_gp_mirror(worker, IK_GP_OUT, &row));
    IK_TRY(ik_dense_apply(&worker->dense, IK_DENSE_COLUMN_SQUARES, row, matrix));
    return ik_gp_collect(worker);
}
