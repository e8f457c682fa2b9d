/* The float64 passes of the solvers: a stored block of the kernel matrix, and weighted row sums of
 * its derivatives. Both are bound by the float64 units. */
#include "gp/kernel/cuda/moments.cuh"

namespace {

constexpr int64_t MOST_COLUMN_GROUPS = 4096;

__global__ void __launch_bounds__(TILE_THREADS)
    fill_block(Pairs<double> pairs, double outputscale, bool lower, ik_view out) {
    int64_t row = thread_row();
    if (row >= out.rows)
        return;
    int64_t columns = lower ? ik_min(out.columns, row + THREAD_ROWS) : out.columns;
    for (int64_t first = blockIdx.y * BLOCK; first < columns; first += gridDim.y * BLOCK)
        for (int64_t point = first; point < ik_min(first + BLOCK, columns); point += TILE_POINTS) {
            Tile<double> t;
            tile_values<false>(pairs, row, point, t);
            FOR_TILE(r, j)
            if (row + r < out.rows && point + j < out.columns)
                element<double>(out, row + r, point + j) = outputscale * t[r][j];
        }
}

/* The matrix `dense` if it has data, and else u v^T, both packed like points. */
struct Weights {
    ik_view dense;
    const double *u, *v;
    int64_t rank;

    __device__ __forceinline__ void apply(int64_t row, int64_t point, Tile<double> &t) const {
        Tile<double> w = {};
        if (dense.data) {
            FOR_TILE(r, j)
            if (row + r < dense.rows && point + j < dense.columns)
                w[r][j] = element<double>(dense, row + r, point + j);
        } else {
            for_coordinates(u, v, rank, row, point, [&](int64_t, auto a, auto b) {
                FOR_TILE(r, j) w[r][j] = fma(a.at[r], b.at[j], w[r][j]);
            });
        }
        FOR_TILE(r, j) t[r][j] *= w[r][j];
    }
};

/* Adds into partial[segment][coordinate][row], which L1 and L2 hold for any number of coordinates.
 */
__global__ void __launch_bounds__(TILE_THREADS, 3)
    sum_derivatives(Pairs<double> pairs, int64_t padded_rows, Weights weights, Segments segments,
                    double *partial) {
    int64_t row = thread_row();
    if (row >= padded_rows || pairs.frame.expands())
        return;
    auto sums_of = [&](int64_t k) -> Run<double, THREAD_ROWS> & {
        return *(Run<double, THREAD_ROWS> *)(partial + (blockIdx.y * pairs.dims + k) * padded_rows +
                                             row);
    };
    for (int64_t k = 0; k < pairs.dims; k++)
        sums_of(k) = {};
    for (int64_t point = segments.begin() * BLOCK, end = segments.end() * BLOCK; point < end;
         point += TILE_POINTS) {
        Tile<double> t;
        tile_values<true>(pairs, row, point, t);
        weights.apply(row, point, t);
        for_coordinates(pairs.rows, pairs.points, pairs.dims, row, point,
                        [&](int64_t k, auto a, auto b) {
                            Run<double, THREAD_ROWS> sums = sums_of(k), fresh = {};
                            FOR_TILE(r, j) {
                                double difference = a.at[r] - b.at[j];
                                fresh.at[r] = fma(difference * difference, t[r][j], fresh.at[r]);
                            }
                            sums_of(k) = {{sums.at[0] + fresh.at[0], sums.at[1] + fresh.at[1]}};
                        });
    }
}

} // namespace

ik_status ik_gp_fill_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace);
    Pairs<double> pairs = lay_out_pairs<double>(arena, job);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    IK_TRY(pack_pairs(queue, job, pairs));
    dim3 grid(ik_ceil_div(job->x1.rows, BLOCK_ROWS),
              ik_min(ik_ceil_div(job->x2.rows, BLOCK), MOST_COLUMN_GROUPS));
    return ik_cuda_launch(queue, "filling the kernel matrix", fill_block, grid, TILE_THREADS, 0,
                          pairs, job->outputscale, job->lower, job->out);
}

ik_status ik_gp_derivative_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace);
    Segments segments(job);
    int64_t padded_rows = ik_round_up(job->x1.rows, BLOCK);
    Pairs<double> pairs = lay_out_pairs<double>(arena, job);
    Weights weights = {job->w, IK_TAKE(&arena, double, packed_count(job->u)),
                       IK_TAKE(&arena, double, packed_count(job->v)), job->v.columns};
    double *partial = IK_TAKE(&arena, double, segments.count *pairs.dims *padded_rows);
    bool expands = !job->w.data && job->v.columns && ik_gp_may_expand(job->kind),
         tensor_code = false;
    int64_t sides = expands ? sides_count(job->x2.rows, moment_tiles(pairs.dims)) : 0;
    Moments moments = {ExpandedPairs(arena, job, expands),
                       lay_out_factor(arena, job->u.rows, job->u.columns),
                       lay_out_factor(arena, job->v.rows, job->v.columns),
                       {IK_TAKE(&arena, double2, sides)}};
    float *reach = IK_TAKE(&arena, float, 1);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    IK_TRY(has_tensor_code(sum_moments<MOMENT_TILES>, &tensor_code));
    pairs.frame.reach = expands && tensor_code ? reach : nullptr;
    IK_TRY(pack_pairs(queue, job, pairs));
    if (pairs.frame.reach)
        IK_TRY(run_moments(queue, job, pairs, moments, segments, partial));
    IK_TRY(pack(queue, job->u, Frame<double>{}, weights.u));
    IK_TRY(pack(queue, job->v, Frame<double>{}, weights.v));
    dim3 grid(ik_ceil_div(padded_rows, BLOCK_ROWS), segments.count);
    IK_TRY(ik_cuda_launch(queue, "summing derivatives", sum_derivatives, grid, TILE_THREADS, 0,
                          pairs, padded_rows, weights, segments, partial));
    ik_view by_coordinate = {partial, padded_rows, pairs.dims, 1, padded_rows};
    return fold<double>(queue, by_coordinate, pairs.dims * padded_rows, segments.count,
                        job->outputscale, pairs.frame.scales, job->out);
}
