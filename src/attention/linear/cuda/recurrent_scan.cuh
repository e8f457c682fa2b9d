/* The scan as the recurrence itself, a token at a time: for float64, for sm_75, and for keys too
 * wide for the tensor-core kernel's tiles.
 *
 * Floor per token and head: 2 K V FMAs, or twice that with a decay.
 * A lane holds one column of RECURRENT_ROWS rows of the state, and each warp holds further rows.
 * Order: a lane sums its rows ascending, and the warps' sums are added ascending.
 */
#ifndef IK_ATTENTION_LINEAR_CUDA_RECURRENT_SCAN_CUH
#define IK_ATTENTION_LINEAR_CUDA_RECURRENT_SCAN_CUH

#include "attention/linear/cuda/scan.cuh"

namespace {

constexpr int RECURRENT_ROWS = 32,
              RECURRENT_MOST_WARPS = IK_ATTENTION_MAX_SIZE / RECURRENT_ROWS + 1;

/* A lane's column of the state. When normalising, the last lane's is the normalizer. */
template <class Real> struct RecurrentColumn {
    Real state[RECURRENT_ROWS];
    int column;
    bool holds_ones, has_extra_row;

    template <bool STORES>
    __device__ __forceinline__ void move(attention_state view, const attention_scan &scan,
                                         Real factor) {
        int first = threadIdx.y * RECURRENT_ROWS, rows = scan.rows - first;
        int64_t stride = holds_ones ? view.normalizer_step : view.row;
        char *data = holds_ones ? view.normalizer : view.matrix;
        Real *line = (Real *)data + first * stride + (holds_ones ? 0 : column * view.column);
        Real *extra = (Real *)view.normalizer + column * view.normalizer_step;
        bool exists = holds_ones ? !STORES || column < WARP : column < scan.columns;
        int count = exists && data ? rows : 0;
        int extra_index = exists && has_extra_row && view.normalizer ? rows : -1;
#pragma unroll
        for (int row = 0; row < RECURRENT_ROWS; row++, line += stride) {
            Real *at = row < count ? line : extra;
            bool moves = row < count || row == extra_index;
            if (!STORES)
                state[row] = moves ? *at : 0;
            else if (moves)
                *at = factor * state[row];
        }
    }

    __device__ __forceinline__ void decay(const Real *entry) {
        Real high = entry[TOKEN_DECAY], low = entry[TOKEN_DECAY_LOW];
#pragma unroll
        for (int row = 0; row < RECURRENT_ROWS; row++)
            state[row] =
                sizeof(Real) == 8 ? high * state[row] : fma(high, state[row], low * state[row]);
    }

    __device__ __forceinline__ Real advance(const Real *x, const Real *y, Real z) {
        Real sum = 0;
#pragma unroll
        for (int row = 0; row < RECURRENT_ROWS; row++) {
            state[row] = fma(y[row], z, state[row]);
            sum = fma(x[row], state[row], sum);
        }
        return sum;
    }
};

template <class Real>
__global__ void __launch_bounds__(RECURRENT_MOST_WARPS *WARP)
    scan_recurrently(const __grid_constant__ attention_pass job, int column_blocks, int tile) {
    extern __shared__ __align__(128) char shared[];
    const ScanBlock block = find_scan_block(job, column_blocks);
    if (!block.has_work)
        return;
    const attention_problem &problem = job.problem;
    const attention_scan &scan = *block.scan;
    const attention_range &range = block.range;
    const int lane = threadIdx.x, warp = threadIdx.y, depth = blockDim.y * RECURRENT_ROWS;
    const int row = warp * WARP + lane;
    const bool is_reverse = attention_is_reverse(&scan), has_ones = attention_has_ones(&job, &scan);
    Real *const x = (Real *)shared, *const y = x + tile * depth, *const sums = y + tile * depth;
    Real *const z = sums + tile * depth;
    const Real scale = (Real)attention_nan_if_malformed(&problem, scan.scale);
    auto entry = [&](int64_t token) {
        return (const Real *)problem.table + attention_table_row(&problem, &range, token);
    };
    auto element = [&](const attention_rows &rows, int64_t token, int column) {
        int64_t at = attention_row(&rows, &range, token) + column * rows.view.column_stride;
        return column < (int)rows.view.columns ? load_real<Real>(rows.view.data, rows.dtype, at)
                                               : Real(0);
    };

    RecurrentColumn<Real> own;
    own.column = block.column_block * (WARP - has_ones) + lane;
    own.holds_ones = has_ones && lane == WARP - 1;
    own.has_extra_row = attention_has_extra_row(&job, &scan);
    own.template move<false>(attention_source(&job, &scan, &range), scan, 1);

    const int tiles = (int)((range.to - range.from + tile - 1) / tile);
    for (int done = 0; done < tiles; done++) {
        const int64_t first = range.from + (is_reverse ? tiles - 1 - done : done) * tile;
        const int tokens = (int)ik_min(tile, range.to - first);
        const int64_t step = first + (is_reverse ? tile - STEP : 0);
        if (attention_is_checkpoint(&scan, &range, step))
            own.template move<true>(attention_checkpoint(&problem, &scan, &range, step), scan, 1);
#pragma unroll 2
        for (int index = 0; index < tokens; index++) {
            Real own_x = scan.out.view.data ? element(scan.x, first + index, row) : 0;
            Real own_y = element(scan.y, first + index, row);
            if (own.has_extra_row && row == scan.rows) {
                own_x = is_reverse ? 1 : entry(first + index)[TOKEN_EXTRA];
                own_y = is_reverse ? entry(first + index)[TOKEN_EXTRA] : 1;
            }
            x[index * depth + row] = own_x;
            y[index * depth + row] = own_y;
        }
#pragma unroll 1
        for (int index = warp; index < tokens; index += blockDim.y) {
            Real weight = problem.table && is_reverse ? entry(first + index)[TOKEN_WEIGHT] : 1;
            z[index * WARP + lane] =
                own.holds_ones ? 1 : weight * element(scan.z, first + index, own.column);
        }
        __syncthreads();
#pragma unroll 1
        for (int count = 0; count < tokens; count++) {
            int index = is_reverse ? tokens - 1 - count : count, at = index * depth + warp * WARP;
            if (problem.gated && !is_reverse)
                own.decay(entry(first + index));
            sums[at + lane] = own.advance(x + at, y + at, z[index * WARP + lane]);
            if (problem.gated && is_reverse)
                own.decay(entry(first + index));
        }
        __syncthreads();
#pragma unroll 1
        for (int index = warp; scan.out.view.data && index < tokens; index += blockDim.y) {
            Real sum = 0, factor = scale;
#pragma unroll 1
            for (int at = lane; at < depth; at += WARP)
                sum += sums[index * depth + at];
            if (has_ones) {
                Real denominator = fma(scale, __shfl_sync(ALL_LANES, sum, WARP - 1), (Real)job.eps);
                factor /= denominator;
                Real *kept = (Real *)job.denominator.view.data;
                if (kept && own.column == 0)
                    kept[attention_row(&job.denominator, &range, first + index)] = denominator;
            } else if (problem.table && !is_reverse) {
                factor *= entry(first + index)[TOKEN_WEIGHT];
            }
            int64_t at = attention_row(&scan.out, &range, first + index) +
                         own.column * scan.out.view.column_stride;
            if (!own.holds_ones && own.column < scan.columns)
                store_real(scan.out.view.data, scan.out.dtype, at, factor * sum);
        }
    }
    own.template move<true>(attention_target(&job, &scan, &range), scan, (Real)scan.leaving_scale);
    if (job.summarises && block.column_block == 0 && warp == 0)
        store_segment_decay<Real>(problem, scan, range);
}

/* The pass's scans have one shape. */
template <class Real>
ik_status launch_recurrent_scan(const ik_queue *queue, const attention_pass *job) {
    constexpr size_t ROOMY_BYTES = 16 * 1024; /* leaves room for several blocks */
    const attention_scan *scan = job->scans;
    int rows = scan->rows + (job->problem.normalize && scan->kind != ATTENTION_OUTPUT);
    int warps = (int)ik_ceil_div(rows, RECURRENT_ROWS), tile = STEP;
    int column_blocks = (int)ik_ceil_div(scan->columns, WARP - attention_has_ones(job, scan));
    size_t token_bytes = (3 * warps + 1) * WARP * sizeof(Real);
    while (tile > 4 && tile * token_bytes > ROOMY_BYTES)
        tile /= 2;
    return ik_cuda_launch(queue, "running attention", scan_recurrently<Real>,
                          grid_of(scan_tasks(job) * column_blocks), dim3(WARP, warps),
                          tile * token_bytes, *job, column_blocks, tile);
}

} // namespace

#endif
