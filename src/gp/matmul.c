/* The public kernel product. */
#include "core/tensor.h"
#include "core/transfer.h"
#include "gp/options.h"

#include <float.h>

static ik_gp_view view_of(const ik_tensor *tensor) {
    return (ik_gp_view){tensor->data, tensor->shape[0], tensor->shape[1], tensor->strides[0],
                        tensor->strides[1]};
}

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
    *job = (ik_gp_job){.dtype = x1->dtype, .x1 = view_of(x1), .x2 = view_of(x2), .v = view_of(v)};
    return IK_OK;
}

static ik_status check_output(const ik_tensor *out, ik_gp_job *job) {
    IK_TRY(ik_tensor_check_output("out", out, 2, IK_DTYPE_BIT(job->dtype)));
    if (out->shape[0] != job->x1.rows || out->shape[1] != job->v.columns)
        return IK_FAIL(IK_ERR_SHAPE, "out is %s, but must be [%" PRId64 ", %" PRId64 "]",
                       ik_shape_name(out).text, job->x1.rows, job->v.columns);
    job->out = view_of(out);
    return IK_OK;
}

static ik_status measure(const ik_gp_job *job, ik_device device, size_t *bytes) {
    ik_queue queue;
    size_t used = 0;
    IK_TRY(ik_queue_open(device, NULL, &queue));
    IK_TRY(ik_gp_backend_for(&queue, job->dtype).product(&queue, job, &used));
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
    return ik_gp_backend_for(queue, job->dtype).product(queue, job, NULL);
}

ik_status ik_gp_kernel_matmul(const ik_exec *exec, const char *kernel, const ik_tensor *x1,
                              const ik_tensor *x2, const ik_tensor *v, const ik_tensor *lengthscale,
                              double outputscale, const ik_tensor *out) {
    ik_gp_job job;
    IK_TRY(check_inputs(x1, x2, v, &job));
    IK_TRY(check_output(out, &job));
    IK_TRY(ik_gp_parse_kind(kernel, &job.kind));
    IK_TRY(ik_gp_check_outputscale(outputscale));
    IK_TRY(ik_tensor_check("lengthscale", lengthscale, 1, IK_DTYPE_BIT(job.dtype)));
    int64_t given = lengthscale->shape[0], dims = job.x1.columns;
    if (given != 1 && given != dims)
        return IK_FAIL(IK_ERR_SHAPE, "lengthscale has %" PRId64 " values for %" PRId64 " inputs",
                       given, dims);
    job.lengthscale =
        (ik_gp_view){lengthscale->data, 1, dims, 0, given == 1 ? 0 : lengthscale->strides[0]};
    job.outputscale = outputscale;

    size_t bytes = 0;
    IK_TRY(measure(&job, x1->device, &bytes));
    const ik_operand operands[] = {
        {"x1", x1}, {"x2", x2}, {"v", v}, {"lengthscale", lengthscale}, {"out", out}};
    return ik_launch(exec, operands, 5, bytes, launch, &job);
}

/* Repoints a view at a dense and finite copy on the host. */
static ik_status gather(ik_pool *pool, ik_operand operand, void *stream, ik_dtype dtype,
                        ik_gp_view *view) {
    void *values = NULL;
    IK_TRY(ik_tensor_read(pool, operand.tensor, stream, dtype, &values));
    *view = ik_gp_row_major(values, view->rows, view->columns);
    return ik_check_finite(operand.name, values, dtype, view->rows, view->columns, DBL_MAX);
}

static ik_status multiply_shared(ik_pool *pool, ik_gp_team *team, const ik_gp_options *options,
                                 const ik_operand *operands, ik_gp_job *job) {
    ik_device home;
    ik_gp_hyper hyper;
    int64_t dims = job->x1.columns;
    IK_TRY(ik_operands_device(operands, 4, &home));
    IK_TRY(ik_gp_read_hyper(pool, options, dims, &hyper));
    IK_TRY(ik_gp_open_devices(team, options, home));
    job->kind = hyper.kernel.kind;
    job->outputscale = hyper.kernel.outputscale;

    ik_tensor lengthscale = ik_vector(hyper.lengthscale, IK_HOST, IK_FLOAT64, dims);
    job->lengthscale = ik_gp_row_major(NULL, 1, dims);
    IK_TRY(gather(pool, (ik_operand){"lengthscale", &lengthscale}, NULL, job->dtype,
                  &job->lengthscale));
    ik_gp_view *inputs[] = {&job->x1, &job->x2, &job->v};
    for (int i = 0; i < 3; i++)
        IK_TRY(gather(pool, operands[i], options->stream, job->dtype, inputs[i]));
    job->out = ik_gp_row_major(NULL, job->x1.rows, job->v.columns);
    IK_TRY(ik_pool_allocate(pool, IK_HOST, job->out.rows * job->out.columns,
                            ik_dtype_size(job->dtype), &job->out.data));
    IK_TRY(ik_gp_team_run(team, IK_GP_PRODUCT, job));
    return ik_tensor_write(operands[3].tensor, options->stream, job->dtype, job->out.data);
}

ik_status ik_gp_kernel_matmul_shared(const ik_gp_options *given, const ik_tensor *x1,
                                     const ik_tensor *x2, const ik_tensor *v,
                                     const ik_tensor *out) {
    ik_gp_options options;
    ik_gp_solver solver;
    ik_gp_job job;
    IK_TRY(ik_gp_read_options(given, &options, &solver));
    IK_TRY(check_inputs(x1, x2, v, &job));
    IK_TRY(check_output(out, &job));
    ik_pool pool = {0};
    ik_gp_team team = {0};
    const ik_operand operands[] = {{"x1", x1}, {"x2", x2}, {"v", v}, {"out", out}};
    ik_status status = multiply_shared(&pool, &team, &options, operands, &job);
    return ik_pool_release(&pool, ik_gp_team_close(&team, status));
}
