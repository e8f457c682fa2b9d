/* The fused kernel product K(x1, x2) v on the GPU: the choice of kernel, and the passes over rows
 * and columns. Every kernel sums a segment of the points; the segments are added in ascending
 * order.
 */
#include "gp/kernel/cuda/product_float64.cuh"
#include "gp/kernel/cuda/product_mma.cuh"
#include "gp/kernel/cuda/product_plain.cuh"
#include "gp/kernel/cuda/product_vector.cuh"
#include "gp/kernel/throughput.h"

namespace {

/* Bounds the partial results, whatever the batch. */
constexpr int64_t ROWS_PER_LAUNCH = 1 << 17;

/* What a pass over some columns of v needs. */
template <typename T> struct Pass {
    const ik_queue *queue;
    Pairs<T> pairs;
    Segments segments;
    T *packed_v, *partial;
    int64_t first_v_index;

    Pairs<T> from_row(int64_t row) const {
        Pairs<T> later = pairs;
        later.rows += row * pairs.dims;
        return later;
    }
};

template <typename T> struct PlainMethod : Pass<T> {
    static constexpr int WIDEST = 16;

    static int width(int64_t columns) { return columns == 1 ? 1 : columns <= 4 ? 4 : WIDEST; }

    ik_status pack_v(ik_view v) const {
        int width = PlainMethod::width(v.columns);
        int64_t count = this->segments.blocks * BLOCK * width;
        return ik_cuda_launch(this->queue, "packing columns", pack_columns<T>,
                              ik_ceil_div(count, PACK_THREADS), PACK_THREADS, 0, v, width, count,
                              this->packed_v, this->queue->bad_index, this->first_v_index);
    }

    ik_status multiply(int64_t row, int64_t row_blocks, int64_t columns) const {
        auto kernel = width(columns) == 1   ? product_plain<T, 1>
                      : width(columns) == 4 ? product_plain<T, 4>
                                            : product_plain<T, WIDEST>;
        dim3 grid(ik_ceil_div(row_blocks * BLOCK, BLOCK_ROWS), this->segments.count);
        return ik_cuda_launch(this->queue, "multiplying by the kernel", kernel, grid, TILE_THREADS,
                              0, this->from_row(row), row_blocks, this->packed_v, this->segments,
                              this->partial);
    }
};

struct VectorMethod : PlainMethod<float> {
    ik_status multiply(int64_t row, int64_t row_blocks, int64_t) const {
        dim3 grid(ik_ceil_div(row_blocks * BLOCK, TILE_THREADS * VECTOR_ROWS), segments.count);
        return ik_cuda_launch(queue, "multiplying by the kernel",
                              vector_kernel(pairs.dims, pairs.kind), grid, TILE_THREADS, 0,
                              from_row(row), row_blocks, packed_v, segments, partial);
    }
};

struct Float64Method : PlainMethod<double> {
    ExpandedPairs expanded;
    double2 *sides;

    static int tiles(int64_t columns) { return columns > TILE_COLUMNS ? 2 : 1; }

    ik_status pack_v(ik_view v) const {
        IK_TRY(PlainMethod::pack_v(v));
        return ik_cuda_launch(queue, "packing columns", pack_sides,
                              ik_ceil_div(sides_count(v.rows, tiles(v.columns)), PACK_THREADS),
                              PACK_THREADS, 0, v, Sides{sides, tiles(v.columns)});
    }

    ik_status multiply(int64_t row, int64_t row_blocks, int64_t columns) const {
        ExpandedPairs later = expanded;
        later.rows.data += row / STRIP * later.rows.steps * WARP;
        dim3 grid(ik_ceil_div(row_blocks * BLOCK, WIDE_THREADS), segments.count);
        IK_TRY(ik_cuda_launch(queue, "multiplying by the kernel", product_float64, grid,
                              WIDE_THREADS, 0, pairs, later, row_blocks * BLOCK,
                              Sides{sides, tiles(columns)}, segments, width(columns), partial));
        return PlainMethod::multiply(row, row_blocks, columns);
    }
};

struct MmaMethod : Pass<float> {
    static constexpr int WIDEST = 32;
    SplitPoints split;

    static int width(int64_t columns) {
        return columns == 1 ? 1 : columns <= 8 ? 8 : columns <= 16 ? 16 : WIDEST;
    }

    ik_status pack_v(ik_view v) const {
        if (v.columns == 1)
            return PlainMethod<float>{*this}.pack_v(v);
        int tiles = width(v.columns) / MMA_COLUMNS;
        int64_t count = segments.blocks * STEPS_PER_BLOCK * tiles * WARP;
        return ik_cuda_launch(queue, "packing columns", pack_fragments,
                              ik_ceil_div(count, PACK_THREADS), PACK_THREADS, 0, v, tiles, count,
                              (float4 *)packed_v, queue->bad_index, first_v_index);
    }

    template <Source SOURCE>
    ik_status launch(Pairs<float> some, const float *norms, int64_t row_blocks, int width) const {
        auto kernel = width == 1    ? product_mma<1, SOURCE>
                      : width == 8  ? product_mma<8, SOURCE>
                      : width == 16 ? product_mma<16, SOURCE>
                                    : product_mma<WIDEST, SOURCE>;
        dim3 grid(ik_ceil_div(row_blocks * BLOCK, MMA_ROWS), segments.count);
        return ik_cuda_launch(queue, "multiplying by the kernel", kernel, grid, MMA_THREADS,
                              mma_shared_bytes(some.dims, width), some, norms, row_blocks,
                              (const float4 *)packed_v, segments, partial);
    }

    ik_status multiply(int64_t row, int64_t row_blocks, int64_t columns) const {
        int slots = split.groups * GROUP;
        Pairs<float> halves = {(const float *)split.rows + row * slots, (const float *)split.points,
                               pairs.frame, slots, pairs.kind};
        if (pairs.frame.reach)
            IK_TRY((this->*(split.groups == 1 ? &MmaMethod::launch<ONE_GROUP>
                                              : &MmaMethod::launch<MANY_GROUPS>))(
                halves, split.row_norms + row, row_blocks, width(columns)));
        return launch<DIFFERENCES>(from_row(row), nullptr, row_blocks, width(columns));
    }
};

template <typename T>
ik_view part_of(ik_view view, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    return {(T *)view.data + ik_view_offset(view, row, column), ik_min(rows, view.rows - row),
            ik_min(columns, view.columns - column), view.row_stride, view.column_stride};
}

template <typename T, typename Method>
ik_status run_passes(const Method &method, const ik_gp_job *job) {
    for (int64_t column = 0; column < job->v.columns; column += Method::WIDEST) {
        ik_view v = part_of<T>(job->v, 0, column, job->v.rows, Method::WIDEST);
        int width = Method::width(v.columns);
        IK_TRY(method.pack_v(v));
        ik_gp_job pass = *job;
        pass.v = v;
        double speed = ik_gp_speed(method.queue, ik_gp_load_of(&pass));
        int64_t rows = ik_min(ik_gp_rows_per_launch(IK_GP_PRODUCT, &pass, speed), ROWS_PER_LAUNCH);
        for (int64_t row = 0; row < job->x1.rows; row += rows) {
            ik_view out = part_of<T>(job->out, row, column, rows, v.columns);
            int64_t padded = ik_round_up(out.rows, BLOCK);
            IK_TRY(method.multiply(row, padded / BLOCK, v.columns));
            IK_TRY(fold<T>(method.queue, ik_view_row_major(method.partial, padded, width),
                           padded * width, method.segments.count, job->outputscale, nullptr, out));
        }
    }
    return IK_OK;
}

/* With room for `copies` of `width` columns of v. */
template <typename T>
Pass<T> lay_out_pass(ik_arena &arena, const ik_queue *queue, const ik_gp_job *job, int width,
                     int copies) {
    Segments segments(job->x2.rows);
    int64_t launch_rows = ik_round_up(ik_min(job->x1.rows, ROWS_PER_LAUNCH), BLOCK);
    return {queue,
            lay_out_pairs<T>(arena, job),
            segments,
            IK_TAKE(&arena, T, segments.blocks * BLOCK * width * copies),
            IK_TAKE(&arena, T, segments.count * launch_rows * width),
            job->x1.rows + job->x2.rows};
}

/* Both leave room for any method, so that a query needs no context. */

ik_status product_of_doubles(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace);
    bool expands = ik_gp_may_expand(job->kind), tensor_code = false;
    int width = PlainMethod<double>::width(job->v.columns);
    PlainMethod<double> plain = {lay_out_pass<double>(arena, queue, job, width, 1)};
    Float64Method method = {
        plain, ExpandedPairs(arena, job, true),
        IK_TAKE(&arena, double2, sides_count(job->x2.rows, Float64Method::tiles(job->v.columns)))};
    method.pairs.frame.reach = IK_TAKE(&arena, float, 1);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    IK_TRY(has_tensor_code(product_float64, &tensor_code));
    if (!expands || !tensor_code) {
        IK_TRY(pack_pairs(queue, job, plain.pairs));
        return run_passes<double>(plain, job);
    }
    IK_TRY(pack_pairs(queue, job, method.pairs));
    IK_TRY(expand_both(queue, job, method.pairs.frame, method.expanded));
    return run_passes<double>(method, job);
}

ik_status product_of_floats(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace);
    int64_t columns = job->v.columns, dims = job->x1.columns, groups = split_groups(dims);
    int width = (int)ik_max(PlainMethod<float>::width(columns), MmaMethod::width(columns));
    auto fits = [&](int64_t slots) {
        return mma_shared_bytes(slots, MmaMethod::WIDEST) <= (size_t)queue->gpu->max_shared_bytes;
    };
    bool vector = columns == 1 && dims <= VECTOR_MOST_DIMS;
    bool splits = !vector && fits(groups * GROUP), tensor_code = false;
    MmaMethod method = {lay_out_pass<float>(arena, queue, job, width, 2),
                        lay_out_split(arena, job, splits ? groups : 0)};
    float *reach = IK_TAKE(&arena, float, 1);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    IK_TRY(has_tensor_code(product_mma<1, DIFFERENCES>, &tensor_code));
    if (tensor_code && splits && ik_gp_may_expand(job->kind))
        method.pairs.frame.reach = reach;
    IK_TRY(pack_pairs(queue, job, method.pairs));
    if (vector)
        return run_passes<float>(VectorMethod{{method}}, job);
    if (!tensor_code || !fits(dims))
        return run_passes<float>(PlainMethod<float>{method}, job);
    if (method.pairs.frame.reach)
        IK_TRY(split_both(queue, job, method.pairs.frame, method.split));
    return run_passes<float>(method, job);
}

} // namespace

static ik_status product(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    bool floats = job->dtype == IK_FLOAT32;
    if (!has_few_points(job))
        return (floats ? product_of_floats : product_of_doubles)(queue, job, used);
    return used ? IK_OK
                : ik_cuda_launch(queue, "multiplying by the kernel",
                                 floats ? product_of_few<float> : product_of_few<double>,
                                 ik_max(ik_ceil_div(job->x1.rows, TILE_THREADS), 1), TILE_THREADS,
                                 0, *job, queue->bad_index);
}

const ik_gp_backend ik_gp_gpu = {product, ik_gp_fill_cuda, ik_gp_derivative_cuda,
                                 ik_gp_condition_cuda};
