/* Cholesky factors of covariance and precision matrices, and their gradients. */
#include "mvn/checks.h"
#include "mvn/run.h"

/* A batch of d x d matrices being worked on. */
typedef struct matrices {
    mvn_run *run;
    mvn_batch batch;
} matrices;

static ik_status map(const matrices *all, mvn_map_kind kind, mvn_view in, mvn_view out) {
    int d = all->run->d;
    mvn_map job = {
        .batch = all->batch, .height = d, .width = d, .kind = kind, .in = in, .out = out};
    return mvn_run_map(all->run, job);
}

static ik_status solve_rows(const matrices *all, mvn_view factor, int d, mvn_view matrix,
                            int count) {
    return mvn_solve_rows(all->run, all->batch, factor, d, matrix, count);
}

/* The product left^T right of matrices with `depth` rows, as `job` describes it. */
static ik_status multiply(const matrices *all, int depth, mvn_sum job) {
    job.batch = all->batch;
    job.dtype = all->run->dtype;
    job.slots = 1;
    mvn_merge_axes(&job.batch, MVN_VIEWS(&job.left, &job.right, &job.out));
    job.batch.rows = depth;
    job.left.row = job.left.item.row_stride;
    job.right.row = job.right.item.row_stride;
    return MVN_LAUNCH(all->run, sum, &job);
}

static ik_status factor_whole(const matrices *all, mvn_cholesky job) {
    job.batch = all->batch;
    job.dtype = all->run->dtype;
    job.index = mvn_dense_view(NULL, &job.batch, 1, 1);
    mvn_merge_axes(&job.batch, MVN_VIEWS(&job.in, &job.out, &job.index));
    mvn_take_rows(&job.batch, MVN_VIEWS(&job.in, &job.out, &job.index), job.batch.axes - 1);
    return MVN_LAUNCH(all->run, cholesky, &job);
}

/* Large matrices go panel by panel. Any NaN reaches a later diagonal block, which reports it. */
static ik_status factor(const matrices *all, mvn_view in, mvn_view out, bool lower_only) {
    int d = all->run->d;
    if (d <= all->run->kernels->largest_cholesky)
        return factor_whole(all,
                            (mvn_cholesky){.d = d, .in = in, .out = out, .lower_only = lower_only});
    IK_TRY(map(all, lower_only ? MVN_LOWER : MVN_LOWER_OF_SYMMETRIC, in, out));
    for (int first = 0; first < d; first += MVN_PANEL) {
        int width = (int)ik_min(MVN_PANEL, d - first), next = first + width;
        mvn_view block = mvn_corner(out, first, first), panel = mvn_corner(out, next, first);
        IK_TRY(factor_whole(
            all, (mvn_cholesky){.d = width, .in = block, .out = block, .lower_only = true}));
        if (next == d)
            break;
        IK_TRY(solve_rows(all, block, width, panel, d - next));
        IK_TRY(multiply(all, width,
                        (mvn_sum){.d = d - next,
                                  .left = mvn_transposed(panel),
                                  .right = mvn_transposed(panel),
                                  .out = mvn_corner(out, next, next),
                                  .scale = -1,
                                  .lower = true,
                                  .adds = true}));
    }
    return IK_OK;
}

static bool is_precision(ik_mvn_form form) {
    return form == IK_MVN_PRECISION || form == IK_MVN_PRECISION_UPPER;
}

static matrices matrices_of(mvn_run *run, const mvn_call *call) {
    return (matrices){run, mvn_batch_of(call->operands[0].tensor, 2)};
}

static mvn_view view_of(const matrices *all, const mvn_call *call, int operand) {
    return mvn_view_of(call->operands[operand].tensor, 2, &all->batch);
}

static ik_status run_forward(mvn_run *run, const mvn_call *call) {
    matrices all = matrices_of(run, call);
    if (mvn_outers(&all.batch) == 0)
        return IK_OK;
    int d = run->d;
    mvn_view in = view_of(&all, call, 0), out = view_of(&all, call, 1);
    bool one_triangle = call->form >= IK_MVN_COVARIANCE_LOWER;
    if (!is_precision(call->form))
        return factor(&all, in, out, one_triangle);
    /* If the reversed precision is C C^T, then L^-1 is C^T reversed. */
    mvn_view reversed = mvn_scratch_view(run, &all.batch, d, d);
    IK_TRY(factor(&all, mvn_reversed(in), reversed, one_triangle));
    IK_TRY(map(&all, MVN_IDENTITY, (mvn_view){0}, out));
    return solve_rows(&all, mvn_reversed(mvn_transposed(reversed)), d, mvn_transposed(out), d);
}

/* With M the symmetric matrix whose lower triangle is that of L^T grad / 2, the gradient is
 * L^-T M L^-1 for a covariance and -L M L^T for a precision. */
static ik_status run_backward(mvn_run *run, const mvn_call *call) {
    matrices all = matrices_of(run, call);
    if (mvn_outers(&all.batch) == 0)
        return IK_OK;
    int d = run->d;
    mvn_view tril = view_of(&all, call, 0), out = view_of(&all, call, 2);
    mvn_view work = mvn_scratch_view(run, &all.batch, d, d);
    bool is_covariance = !is_precision(call->form);
    IK_TRY(multiply(&all, d,
                    (mvn_sum){.d = d,
                              .left = tril,
                              .right = view_of(&all, call, 1),
                              .out = out,
                              .scale = is_covariance ? 0.5 : -0.5,
                              .lower = true}));
    IK_TRY(map(&all, MVN_MIRROR_LOWER, out, work));
    if (is_covariance) {
        mvn_view backwards = mvn_reversed(mvn_transposed(tril));
        IK_TRY(solve_rows(&all, backwards, d, mvn_reversed(work), d));
        IK_TRY(solve_rows(&all, backwards, d, mvn_reversed(mvn_transposed(work)), d));
    } else {
        mvn_sum product = {
            .d = d, .left = work, .right = mvn_transposed(tril), .out = out, .scale = 1};
        IK_TRY(multiply(&all, d, product));
        product.left = out;
        product.out = work;
        product.lower = true;
        IK_TRY(multiply(&all, d, product));
    }
    return map(&all, MVN_MIRROR_LOWER, work, out);
}

static ik_status run_check(mvn_run *run, const mvn_call *call) {
    matrices all = matrices_of(run, call);
    return map(&all, MVN_CHECK_FACTOR, view_of(&all, call, 0), (mvn_view){0});
}

/* Checks operands of one shape, the last of which is the output, and dispatches the call. */
static ik_status check_and_dispatch(ik_request request, const mvn_call *call) {
    if ((unsigned)call->form > IK_MVN_PRECISION_UPPER)
        return IK_FAIL(IK_ERR_ARGUMENT, "form is %d, which is no ik_mvn_form", call->form);
    const ik_operand *operands = call->operands;
    IK_TRY(mvn_check_items(operands, 2, operands));
    mvn_batch shape = mvn_batch_of(operands[0].tensor, 0);
    for (int input = 1; input < call->count - 1; input++)
        IK_TRY(mvn_check_input(&operands[input], &shape, operands));
    IK_TRY(mvn_check_output(&operands[call->count - 1], &shape, operands));
    return mvn_dispatch(request, call);
}

static ik_status forward(ik_request request, ik_mvn_form form, const ik_tensor *matrix,
                         const ik_tensor *scale_tril) {
    const char *name = is_precision(form) ? "precision_matrix" : "covariance_matrix";
    ik_operand operands[] = {{name, matrix}, {"scale_tril", scale_tril}};
    return check_and_dispatch(request, &(mvn_call){run_forward, operands, 2, form});
}

static ik_status backward(ik_request request, ik_mvn_form form, const ik_tensor *scale_tril,
                          const ik_tensor *grad_scale_tril, const ik_tensor *grad_matrix) {
    ik_operand operands[] = {{"scale_tril", scale_tril},
                             {"grad_scale_tril", grad_scale_tril},
                             {"grad_matrix", grad_matrix}};
    return check_and_dispatch(request, &(mvn_call){run_backward, operands, 3, form});
}

ik_status ik_mvn_cholesky(const ik_exec *exec, ik_mvn_form form, const ik_tensor *matrix,
                          const ik_tensor *scale_tril) {
    return forward(IK_RUN(exec), form, matrix, scale_tril);
}

ik_status ik_mvn_cholesky_workspace(ik_mvn_form form, const ik_tensor *matrix,
                                    const ik_tensor *scale_tril, size_t *bytes) {
    return forward(IK_MEASURE(bytes), form, matrix, scale_tril);
}

ik_status ik_mvn_cholesky_backward(const ik_exec *exec, ik_mvn_form form,
                                   const ik_tensor *scale_tril, const ik_tensor *grad_scale_tril,
                                   const ik_tensor *grad_matrix) {
    return backward(IK_RUN(exec), form, scale_tril, grad_scale_tril, grad_matrix);
}

ik_status ik_mvn_cholesky_backward_workspace(ik_mvn_form form, const ik_tensor *scale_tril,
                                             const ik_tensor *grad_scale_tril,
                                             const ik_tensor *grad_matrix, size_t *bytes) {
    return backward(IK_MEASURE(bytes), form, scale_tril, grad_scale_tril, grad_matrix);
}

ik_status ik_mvn_check_scale_tril(const ik_exec *exec, const ik_tensor *scale_tril) {
    ik_operand operand = {"scale_tril", scale_tril};
    IK_TRY(mvn_check_items(&operand, 2, &operand));
    ik_exec where = {0};
    IK_TRY(ik_read_sized("exec", exec, &where, sizeof where));
    if (!where.bad_index)
        return IK_FAIL(IK_ERR_ARGUMENT, "exec->bad_index is NULL, and the answer goes there");
    return mvn_dispatch(IK_RUN(exec),
                        &(mvn_call){.algorithm = run_check, .operands = &operand, .count = 1});
}
