/* The fused kernel product K(x1, x2) v on the GPU: the choice of kernel, and the one that serves
 * float64, many coordinates and cards without TF32.
 *
 * Floor per pair for that one: 3 d + columns operations, and 25 more in float64.
 * Summation order: one FMA per point, ascending, within a segment (float32 restarts at each block
 * of 64 and adds the blocks); then the segments, ascending.
 */
#include "gp/cuda/product_mma.cuh"

namespace {

/* Bounds the partial results, whatever the batch. */
constexpr int64_t ROWS_PER_LAUNCH = 1 << 17;

/* v as [point][width], padded with zeros. */
template <typename T>
__global__ void pack_columns(ik_gp_view v, int width, int64_t count, T *to, int64_t *bad_index,
                             int64_t first_index) {
    int64_t index = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x;
    int64_t point = index / width, column = index % width;
    if (index < count)
        to[index] =
            point < v.rows && column < v.columns
                ? finite_or_nan(element<T>(v, point, column), bad_index, first_index + point)
                : 0;
}

/* Writes partial[segment][row][WIDTH] for `row_blocks` blocks of rows. */
template <typename T, int WIDTH>
__global__ void __launch_bounds__(TILE_THREADS, 3)
    product_plain(Pairs<T> pairs, int64_t row_blocks, const T *v, Segments segments, T *partial) {
    constexpr bool RESTARTS = sizeof(T) == sizeof(float);
    int64_t row = thread_row();
    if (row >= row_blocks * BLOCK)
        return;
    T sums[THREAD_ROWS * WIDTH] = {}, totals[THREAD_ROWS * WIDTH] = {};
    for (int64_t point = segments.begin() * BLOCK, end = segments.end() * BLOCK; point < end;) {
        Tile<T> t;
        tile_values<false>(pairs, row, point, t);
#pragma unroll
        for (int j = 0; j < TILE_POINTS; j++) {
            auto values = load_run<WIDTH>(v + (point + j) * WIDTH);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS * WIDTH; i++)
                sums[i] = fma(t[i / WIDTH][j], values.at[i % WIDTH], sums[i]);
        }
        point += TILE_POINTS;
        if (RESTARTS && point % BLOCK == 0) {
#pragma unroll
            for (int i = 0; i < THREAD_ROWS * WIDTH; i++) {
                totals[i] += sums[i];
                sums[i] = 0;
            }
        }
    }
#pragma unroll
    for (int i = 0; i < THREAD_ROWS * WIDTH; i++)
        partial[(blockIdx.y * row_blocks * BLOCK + row) * WIDTH + i] =
            RESTARTS ? totals[i] : sums[i];
}

/* What a pass over some columns of v needs. */
template <typename T> struct Pass {
    const ik_queue *queue;
    Pairs<T> pairs;
    Segments segments;
    T *packed_v, *partial;
    int64_t first_v_index;
};

template <typename T> struct PlainMethod {
    static constexpr int WIDEST = 16;

    static int width(int64_t columns) { return columns == 1 ? 1 : columns <= 4 ? 4 : WIDEST; }

    static ik_status pack_v(const Pass<T> &pass, ik_gp_view v, int width) {
        int64_t count = pass.segments.blocks * BLOCK * width;
        return ik_cuda_launch(pass.queue, "packing columns", pack_columns<T>,
                              ik_ceil_div(count, PACK_THREADS), PACK_THREADS, 0, v, width, count,
                              pass.packed_v, pass.queue->bad_index, pass.first_v_index);
    }

    static ik_status multiply(const Pass<T> &pass, Pairs<T> pairs, int64_t row_blocks, int width) {
        auto kernel = width == 1   ? product_plain<T, 1>
                      : width == 4 ? product_plain<T, 4>
                                   : product_plain<T, WIDEST>;
        dim3 grid(ik_ceil_div(row_blocks * BLOCK, BLOCK_ROWS), pass.segments.count);
        return ik_cuda_launch(pass.queue, "multiplying by the kernel", kernel, grid, TILE_THREADS,
                              0, pairs, row_blocks, pass.packed_v, pass.segments, pass.partial);
    }
};

struct MmaMethod {
    static constexpr int WIDEST = 32;

    static int width(int64_t columns) { return columns <= 8 ? 8 : columns <= 16 ? 16 : WIDEST; }

    static ik_status pack_v(const Pass<float> &pass, ik_gp_view v, int width) {
        int tiles = width / MMA_COLUMNS;
        int64_t count = pass.segments.blocks * STEPS_PER_BLOCK * tiles * WARP;
        return ik_cuda_launch(pass.queue, "packing columns", pack_fragments,
                              ik_ceil_div(count, PACK_THREADS), PACK_THREADS, 0, v, tiles, count,
                              (float4 *)pass.packed_v, pass.queue->bad_index, pass.first_v_index);
    }

    static ik_status multiply(const Pass<float> &pass, Pairs<float> pairs, int64_t row_blocks,
                              int width) {
        int tiles = width / MMA_COLUMNS;
        auto kernel = tiles == 1 ? product_mma<1> : tiles == 2 ? product_mma<2> : product_mma<4>;
        dim3 grid(ik_ceil_div(row_blocks * BLOCK, MMA_ROWS), pass.segments.count);
        return ik_cuda_launch(pass.queue, "multiplying by the kernel", kernel, grid, MMA_THREADS,
                              mma_shared_bytes(pairs.dims, tiles), pairs, row_blocks,
                              (const float4 *)pass.packed_v, pass.segments, pass.partial);
    }
};

template <typename T>
ik_gp_view part_of(ik_gp_view view, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    return {(T *)view.data + ik_gp_offset(view, row, column), ik_min(rows, view.rows - row),
            ik_min(columns, view.columns - column), view.row_stride, view.column_stride};
}

template <typename Method, typename T>
ik_status run_passes(const Pass<T> &pass, const ik_gp_job *job) {
    for (int64_t column = 0; column < job->v.columns; column += Method::WIDEST) {
        ik_gp_view v = part_of<T>(job->v, 0, column, job->v.rows, Method::WIDEST);
        int width = Method::width(v.columns);
        IK_TRY(Method::pack_v(pass, v, width));
        for (int64_t row = 0; row < job->x1.rows; row += ROWS_PER_LAUNCH) {
            ik_gp_view out = part_of<T>(job->out, row, column, ROWS_PER_LAUNCH, v.columns);
            int64_t padded = ik_round_up(out.rows, BLOCK);
            Pairs<T> pairs = pass.pairs;
            pairs.rows += row * pairs.dims;
            IK_TRY(Method::multiply(pass, pairs, padded / BLOCK, width));
            IK_TRY(fold<T>(pass.queue, ik_gp_row_major(pass.partial, padded, width), padded * width,
                           pass.segments.count, job->outputscale, nullptr, out));
        }
    }
    return IK_OK;
}

ik_status run_best(const Pass<double> &pass, const ik_gp_job *job) {
    return run_passes<PlainMethod<double>>(pass, job);
}

/* Decided by the code that was loaded, since a newer card may be running older PTX. */
ik_status run_best(const Pass<float> &pass, const ik_gp_job *job) {
    cudaFuncAttributes loaded;
    IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&loaded, product_mma<1>), "loading a kernel"));
    if (loaded.ptxVersion >= 80 && pass.pairs.dims <= MMA_MAX_DIMS)
        return run_passes<MmaMethod>(pass, job);
    return run_passes<PlainMethod<float>>(pass, job);
}

template <typename T> ik_status product(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    /* float32 leaves room for either method, so that a query needs no context. */
    constexpr bool SPLITS = sizeof(T) == sizeof(float);
    int width = PlainMethod<T>::width(job->v.columns);
    if (SPLITS)
        width = (int)ik_max(width, MmaMethod::width(job->v.columns));
    Workspace workspace(queue);
    Segments segments(job->x2.rows);
    int64_t launch_rows = ik_round_up(ik_min(job->x1.rows, ROWS_PER_LAUNCH), BLOCK);
    Pass<T> pass = {queue,
                    lay_out_pairs<T>(workspace, job),
                    segments,
                    workspace.take<T>(segments.blocks * BLOCK * width * (SPLITS ? 2 : 1)),
                    workspace.take<T>(segments.count * launch_rows * width),
                    job->x1.rows + job->x2.rows};
    if (workspace.answers(used))
        return IK_OK;
    IK_TRY(pack_pairs(queue, job, pass.pairs));
    return run_best(pass, job);
}

} // namespace

ik_status ik_gp_product_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    return (job->dtype == IK_FLOAT32 ? product<float> : product<double>)(queue, job, used);
}
