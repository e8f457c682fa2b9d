/* The passes over a kernel expression on the GPU: a thread per row of x1 and segment of x2, or
 * in a fill per pair.
 * Summation order: ascending points within a segment, then the segments. */
#include "gp/kernel/cuda/expression.cuh"

namespace {

constexpr int THREADS = 128;

/* Partial sums as [segment][column][row], so that a warp's accesses coalesce. A pair is slow, so
 * segments may be short. */
struct Partial {
    double *sums;
    int64_t rows, columns;
    Segments segments;

    Partial(ik_arena &arena, const ik_gp_job *job, int64_t most_columns)
        : rows(job->x1.rows), columns(ik_min(job->out.columns, most_columns)), segments(job, 1) {
        sums = IK_TAKE(&arena, double, segments.count *columns *rows);
    }

    __device__ double *of(int64_t row) const { return sums + blockIdx.y * columns * rows + row; }

    dim3 grid() const { return dim3(ik_ceil_div(rows, THREADS), segments.count); }

    ik_status fold_into(const ik_queue *queue, ik_view out) const {
        return fold<double>(queue, {sums, rows, columns, 1, rows}, columns * rows, segments.count,
                            1, nullptr, out);
    }
};

__device__ __forceinline__ int64_t own_row() {
    return (int64_t)blockIdx.x * THREADS + threadIdx.x;
}

__global__ void __launch_bounds__(THREADS) fill_expression(ik_gp_job job) {
    for (int64_t pair = own_row(); pair < job.x1.rows * job.x2.rows;
         pair += (int64_t)gridDim.x * THREADS) {
        int64_t row = pair % job.x1.rows, point = pair / job.x1.rows;
        if (!job.lower || point <= row)
            element<double>(job.out, row, point) =
                expression_between(job.expression, point_of(job.x1, row), point_of(job.x2, point));
    }
}

__global__ void __launch_bounds__(THREADS) multiply_expression(ik_gp_job job, Partial partial) {
    int64_t row = own_row(), end = ik_min(partial.segments.end() * BLOCK, job.x2.rows);
    if (row >= partial.rows)
        return;
    double sums[IK_GP_BATCH] = {};
    for (int64_t point = partial.segments.begin() * BLOCK; point < end; point++) {
        double value =
            expression_between(job.expression, point_of(job.x1, row), point_of(job.x2, point));
#pragma unroll
        for (int c = 0; c < IK_GP_BATCH; c++)
            if (c < job.v.columns)
                sums[c] = fma(value, element<double>(job.v, point, c), sums[c]);
    }
#pragma unroll
    for (int c = 0; c < IK_GP_BATCH; c++)
        if (c < job.v.columns)
            partial.of(row)[c * partial.rows] = sums[c];
}

__global__ void __launch_bounds__(THREADS)
    differentiate_expression(ik_gp_job job, Partial partial) {
    int64_t row = own_row(), end = ik_min(partial.segments.end() * BLOCK, job.x2.rows);
    if (row >= partial.rows)
        return;
    derivative_sums sums = {partial.of(row), partial.rows, job.by_input};
    for (int64_t c = 0; c < partial.columns; c++)
        sums.at[c * sums.stride] = 0;
    for (int64_t point = partial.segments.begin() * BLOCK; point < end; point++) {
        double weight = job.w.data ? element<double>(job.w, row, point) : 0;
        for (int64_t c = 0; !job.w.data && c < job.v.columns; c++)
            weight = fma(element<double>(job.u, row, c), element<double>(job.v, point, c), weight);
        add_derivatives(job.expression, {point_of(job.x1, row), 1, point_of(job.x2, point)}, weight,
                        sums);
    }
}

ik_view batch_from(ik_view view, int64_t column) {
    view.data = (double *)view.data + column * view.column_stride;
    view.columns = ik_min(view.columns - column, IK_GP_BATCH);
    return view;
}

ik_status fill(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    int64_t blocks = ik_min(ik_ceil_div(job->x1.rows * job->x2.rows, THREADS), INT32_MAX);
    return used ? IK_OK
                : ik_cuda_launch(queue, "filling the kernel matrix", fill_expression, blocks,
                                 THREADS, 0, *job);
}

ik_status product(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace);
    Partial partial(arena, job, IK_GP_BATCH);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    for (int64_t column = 0; column < job->v.columns; column += IK_GP_BATCH) {
        ik_gp_job part = *job;
        part.v = batch_from(job->v, column);
        IK_TRY(ik_cuda_launch(queue, "multiplying by the kernel", multiply_expression,
                              partial.grid(), THREADS, 0, part, partial));
        IK_TRY(partial.fold_into(queue, batch_from(job->out, column)));
    }
    return IK_OK;
}

ik_status derivative(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace);
    Partial partial(arena, job, job->out.columns);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    IK_TRY(ik_cuda_launch(queue, "summing derivatives", differentiate_expression, partial.grid(),
                          THREADS, 0, *job, partial));
    return partial.fold_into(queue, job->out);
}

} // namespace

const ik_gp_backend ik_gp_gpu_expression = {product, fill, derivative, ik_gp_condition_cuda};
