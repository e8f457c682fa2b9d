/* The public kernel product, and its gradients. */
#include "gp/devices/options.h"
#include "gp/devices/vectors.h"
#include "runtime/fingerprint.h"
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <float.h>
#include <string.h>

static ik_status check_inputs(const ik_tensor *x1, const ik_tensor *x2, const ik_tensor *v,
                              ik_gp_job *job) {
    IK_TRY(ik_tensor_check("x1", x1, 2, IK_REAL_DTYPES));
    IK_TRY(ik_tensor_check("x2", x2, 2, IK_DTYPE_BIT(x1->dtype)));
    IK_TRY(ik_tensor_check("v", v, 2, IK_DTYPE_BIT(x1->dtype)));
    if (x1->shape[1] != x2->shape[1] || x1->shape[1] == 0)
        return IK_FAIL(IK_ERR_SHAPE,
                       "x1 is %s and x2 is %s: they need the same columns, one or more",
                       ik_shape_name(x1).text, ik_shape_name(x2).text);
    if (v->shape[0] != x2->shape[0])
        return IK_FAIL(IK_ERR_SHAPE, "v has %" PRId64 " rows but x2 has %" PRId64, v->shape[0],
                       x2->shape[0]);
    *job = (ik_gp_job){.dtype = x1->dtype,
                       .x1 = ik_view_of(x1, 2),
                       .x2 = ik_view_of(x2, 2),
                       .v = ik_view_of(v, 2)};
    return IK_OK;
}

static ik_status check_output(const ik_tensor *out, ik_gp_job *job) {
    IK_TRY(ik_tensor_check_output("out", out, 2, IK_DTYPE_BIT(job->dtype)));
    if (out->shape[0] != job->x1.rows || out->shape[1] != job->v.columns)
        return IK_FAIL(IK_ERR_SHAPE, "out is %s, but must be [%" PRId64 ", %" PRId64 "]",
                       ik_shape_name(out).text, job->x1.rows, job->v.columns);
    job->out = ik_view_of(out, 2);
    return IK_OK;
}

static ik_status measure(const ik_gp_job *job, ik_device device, size_t *bytes) {
    ik_queue queue;
    size_t used = 0;
    IK_TRY(ik_queue_open(device, NULL, &queue));
    IK_TRY(ik_gp_backend_for(&queue, job).product(&queue, job, &used));
    *bytes = ik_workspace_bytes(used);
    return IK_OK;
}

ik_status ik_gp_kernel_matmul_workspace(const ik_tensor *x1, const ik_tensor *x2,
                                        const ik_tensor *v, size_t *bytes) {
    ik_gp_job job;
    IK_TRY(check_inputs(x1, x2, v, &job));
    return bytes ? measure(&job, x1->device, bytes) : IK_FAIL(IK_ERR_ARGUMENT, "bytes is NULL");
}

static ik_status launch(const ik_queue *queue, void *plan) {
    const ik_gp_job *job = plan;
    return ik_gp_backend_for(queue, job).product(queue, job, NULL);
}

ik_status ik_gp_kernel_matmul(const ik_exec *exec, const char *kernel, const ik_tensor *x1,
                              const ik_tensor *x2, const ik_tensor *v, const ik_tensor *lengthscale,
                              double outputscale, const ik_tensor *out) {
    ik_gp_job job;
    IK_TRY(check_inputs(x1, x2, v, &job));
    IK_TRY(check_output(out, &job));
    IK_TRY(ik_gp_parse_kind(kernel, &job.kind));
    IK_TRY(ik_gp_check_value(IK_GP_OUTPUTSCALE, outputscale));
    IK_TRY(ik_tensor_check("lengthscale", lengthscale, 1, IK_DTYPE_BIT(job.dtype)));
    int64_t given = lengthscale->shape[0], dims = job.x1.columns;
    if (given != 1 && given != dims)
        return IK_FAIL(IK_ERR_SHAPE, "lengthscale has %" PRId64 " values for %" PRId64 " inputs",
                       given, dims);
    job.lengthscale =
        (ik_view){lengthscale->data, 1, dims, 0, given == 1 ? 0 : lengthscale->strides[0]};
    job.outputscale = outputscale;

    size_t bytes = 0;
    IK_TRY(measure(&job, x1->device, &bytes));
    const ik_operand operands[] = {
        {"x1", x1}, {"x2", x2}, {"v", v}, {"lengthscale", lengthscale}, {"out", out}};
    return ik_launch(exec, operands, 5, bytes, launch, &job);
}

/* Repoints a view at a dense and finite copy on the host. */
static ik_status gather(ik_pool *pool, ik_operand operand, void *stream, ik_dtype dtype,
                        ik_view *view) {
    void *values = NULL;
    IK_TRY(ik_tensor_read(pool, operand.tensor, stream, dtype, &values));
    *view = ik_view_row_major(values, view->rows, view->columns);
    return ik_check_finite(operand.name, values, dtype, view->rows, view->columns, DBL_MAX);
}

/* A call that shares the rows of x1 between devices and ranks. */
typedef struct shared_call {
    ik_pool pool;
    ik_gp_device_set device_set;
    ik_group storage, *group;
    ik_gp_options options;
    ik_gp_hyper hyper;
    ik_gp_job job;
} shared_call;

/* The operands are x1, x2, v, an optional u, and the results. */
static ik_status begin_shared(shared_call *call, const ik_gp_options *given,
                              const ik_operand *operands, int count) {
    ik_gp_job *job = &call->job;
    ik_gp_solver solver;
    ik_device home;
    int64_t dims = job->x1.columns;
    IK_TRY(ik_gp_read_options(given, &call->options, &solver));
    IK_TRY(ik_operands_device(operands, count, &home));
    IK_TRY(ik_gp_read_hyper(&call->pool, &call->options,
                            &(ik_gp_inputs){dims, .names = call->options.input_names},
                            &call->hyper));
    int64_t rows = ik_max(job->x1.rows, job->x2.rows);
    IK_TRY(ik_gp_open_devices(&call->device_set, &call->options, home, rows, call->group));
    const ik_gp_kernel *kernel = &call->hyper.kernel;
    ik_gp_job chosen = ik_gp_job_between(kernel, NULL, 0, NULL, 0);
    job->kind = chosen.kind;
    job->outputscale = chosen.outputscale;
    job->expression = chosen.expression;
    job->dtype = chosen.expression ? IK_FLOAT64 : job->dtype;

    ik_tensor lengthscale = ik_vector(kernel->lengthscale, IK_HOST, IK_FLOAT64, dims);
    job->lengthscale = chosen.lengthscale;
    IK_TRY(ik_tensor_read(&call->pool, &lengthscale, NULL, job->dtype, &job->lengthscale.data));
    ik_view *inputs[] = {&job->x1, &job->x2, &job->v, &job->u};
    uint64_t print =
        ik_fingerprint(0, kernel->expression, ik_gp_expression_bytes(kernel->expression));
    for (int i = 0; i < 4 && operands[i].tensor; i++) {
        IK_TRY(gather(&call->pool, operands[i], call->options.stream, job->dtype, inputs[i]));
        size_t bytes = (size_t)(inputs[i]->rows * inputs[i]->columns) * ik_dtype_size(job->dtype);
        print = ik_fingerprint(print, call->group ? inputs[i]->data : NULL, bytes);
    }
    return ik_group_check_same(call->group, print);
}

static ik_status end_shared(shared_call *call, ik_status status) {
    return ik_pool_release(
        &call->pool,
        ik_gp_device_set_close(&call->device_set, ik_group_finish(call->group, status)));
}

static ik_status multiply_shared(shared_call *call, const ik_gp_options *given, const ik_tensor *x1,
                                 const ik_tensor *x2, const ik_tensor *v, const ik_tensor *out) {
    ik_gp_job *job = &call->job;
    IK_TRY(check_inputs(x1, x2, v, job));
    IK_TRY(check_output(out, job));
    const ik_operand operands[] = {{"x1", x1}, {"x2", x2}, {"v", v}, {"u", NULL}, {"out", out}};
    IK_TRY(begin_shared(call, given, operands, 5));
    job->out = ik_view_row_major(NULL, job->x1.rows, job->v.columns);
    IK_TRY(ik_pool_allocate(&call->pool, IK_HOST, job->out.rows * job->out.columns,
                            ik_dtype_size(job->dtype), &job->out.data));
    IK_TRY(ik_gp_run(&call->device_set, IK_GP_PRODUCT, job));
    return ik_tensor_write(out, call->options.stream, job->dtype, job->out.data);
}

ik_status ik_gp_kernel_matmul_shared(const ik_gp_options *options, const ik_tensor *x1,
                                     const ik_tensor *x2, const ik_tensor *v,
                                     const ik_tensor *out) {
    shared_call call = {0};
    IK_TRY(ik_gp_open_group(options, &call.storage, &call.group));
    return end_shared(&call, multiply_shared(&call, options, x1, x2, v, out));
}

/* ---- Its gradients ---- */

static ik_status copy_columns(ik_pool *pool, ik_view from, int64_t first, ik_view *to) {
    *to = ik_view_row_major(NULL, from.rows, ik_min(from.columns - first, IK_GP_BATCH));
    IK_TRY(ik_pool_allocate(pool, IK_HOST, to->rows * to->columns, sizeof(double), &to->data));
    from.data = (double *)from.data + first;
    ik_gp_copy_view(*to, from);
    return IK_OK;
}

/* sums[i, k] += the derivative pass over one batch of the columns of u and v. */
static ik_status add_batch(ik_pool *pool, ik_gp_device_set *device_set, ik_gp_job job,
                           int64_t first, double *sums) {
    double *part;
    int64_t count = job.x1.rows * job.x1.columns;
    IK_TRY(copy_columns(pool, job.u, first, &job.u));
    IK_TRY(copy_columns(pool, job.v, first, &job.v));
    IK_TRY(IK_NEW(pool, part, count));
    job.out = ik_view_row_major(part, job.x1.rows, job.x1.columns);
    IK_TRY(ik_gp_run(device_set, IK_GP_DERIVATIVE, &job));
    for (int64_t i = 0; i < count; i++)
        sums[i] += part[i];
    return IK_OK;
}

static ik_status differentiate(shared_call *call, ik_gp_job job, const ik_tensor *out) {
    int64_t dims = job.x1.columns, count = job.x1.rows * dims;
    double *sums;
    IK_TRY(IK_NEW(&call->pool, sums, count + dims));
    memset(sums, 0, (size_t)(count + dims) * sizeof *sums);
    for (int64_t first = 0; first < job.v.columns; first += IK_GP_BATCH) {
        ik_pool pool = {0};
        IK_TRY(ik_pool_release(&pool, add_batch(&pool, &call->device_set, job, first, sums)));
    }
    for (int64_t i = dims; !job.by_input && i < count; i++)
        sums[i % dims] += sums[i];
    return ik_tensor_write(out, call->options.stream, IK_FLOAT64, sums);
}

static ik_status check_shape(ik_operand operand, int ndim, int64_t rows, int64_t columns) {
    const ik_tensor *tensor = operand.tensor;
    IK_TRY(ik_tensor_check(operand.name, tensor, ndim, IK_REAL_DTYPES));
    if (tensor->shape[ndim - 1] == columns && (ndim == 1 || tensor->shape[0] == rows))
        return IK_OK;
    return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but needs %" PRId64 " rows of %" PRId64, operand.name,
                   ik_shape_name(tensor).text, rows, columns);
}

static ik_status backward(shared_call *call, const ik_gp_options *given,
                          const ik_operand *operands) {
    ik_gp_job *job = &call->job;
    const ik_tensor *by_lengthscale = operands[4].tensor, *by_x1 = operands[5].tensor;
    IK_TRY(check_inputs(operands[0].tensor, operands[1].tensor, operands[2].tensor, job));
    IK_TRY(check_shape(operands[3], 2, job->x1.rows, job->v.columns));
    for (int ndim = 1; ndim <= 2; ndim++) {
        ik_operand result = operands[3 + ndim];
        if (!result.tensor)
            continue;
        IK_TRY(ik_tensor_check_output(result.name, result.tensor, ndim, IK_REAL_DTYPES));
        IK_TRY(check_shape(result, ndim, ndim == 1 ? 1 : job->x1.rows, job->x1.columns));
    }
    job->dtype = IK_FLOAT64;
    job->u = ik_view_of(operands[3].tensor, 2);
    IK_TRY(begin_shared(call, given, operands, 6));
    if (by_lengthscale && !ik_gp_is_bare_name(&call->hyper.kernel))
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "only a plain kernel has one length scale per input to differentiate by");
    if (by_lengthscale)
        IK_TRY(differentiate(call, *job, by_lengthscale));
    job->expression = call->hyper.expression;
    job->by_input = true;
    return by_x1 ? differentiate(call, *job, by_x1) : IK_OK;
}

ik_status ik_gp_kernel_matmul_backward(const ik_gp_options *options, const ik_tensor *x1,
                                       const ik_tensor *x2, const ik_tensor *v, const ik_tensor *u,
                                       const ik_tensor *by_lengthscale, const ik_tensor *by_x1) {
    const ik_operand operands[] = {
        {"x1", x1},      {"x2", x2}, {"v", v}, {"u", u}, {"by_lengthscale", by_lengthscale},
        {"by_x1", by_x1}};
    shared_call call = {0};
    IK_TRY(ik_gp_open_group(options, &call.storage, &call.group));
    return end_shared(&call, backward(&call, options, operands));
}
