/* The scan of a short sequence that takes and leaves no state: the quadratic formula, by one warp.
 * It is for cards without tensor cores; mma/short.cu has it for the others.
 *
 * Order: a score adds its slices of 32 columns ascending, and an output its tokens.
 */
#ifndef IK_ATTENTION_LINEAR_CUDA_SHORT_SCAN_CUH
#define IK_ATTENTION_LINEAR_CUDA_SHORT_SCAN_CUH

#include "attention/linear/cuda/scan.cuh"

namespace {

constexpr int SHORT_TOKENS = WARP, SHORT_WARPS = 4;
static_assert(SHORT_TOKENS == 2 * STEP);

/* Rows are read four floats at a time, and this pitch spreads those over the banks. */
using ShortTile = float[SHORT_TOKENS][WARP + 4];

template <int DTYPE>
IK_DEVICE void load_short_tile(ShortTile &tile, const attention_rows &rows,
                               const attention_range &range, int first) {
    constexpr int BATCH = 8; /* loads in flight */
    const int lane = threadIdx.x % WARP, tokens = (int)range.length;
    const int own_tokens = first + lane < (int)rows.view.columns ? tokens : 0;
    const int64_t stride = rows.view.row_stride;
    int64_t at = attention_row(&rows, &range, 0) + (first + lane) * rows.view.column_stride;
    __syncwarp();
#pragma unroll 1
    for (int top = 0; top < tokens; top += BATCH) {
        float values[BATCH];
#pragma unroll
        for (int index = 0; index < BATCH; index++, at += stride)
            values[index] = top + index < own_tokens ? ik_load_float(rows.view.data, DTYPE, at) : 0;
#pragma unroll
        for (int index = 0; index < BATCH; index++)
            tile[top + index][lane] = values[index];
    }
    __syncwarp();
}

/* scores[j][i] = x_i.y_j, by lane i. */
template <int DTYPE>
IK_DEVICE void find_short_scores(ShortTile &scores, ShortTile &tile, const attention_scan &scan,
                                 const attention_range &range) {
    const int lane = threadIdx.x % WARP, tokens = (int)range.length;
#pragma unroll 1
    for (int first = 0; first < scan.rows; first += WARP) {
        float4 x[WARP / 4];
        load_short_tile<DTYPE>(tile, scan.x, range, first);
#pragma unroll
        for (int quad = 0; quad < WARP / 4; quad++)
            x[quad] = ((const float4 *)tile[min(lane, tokens - 1)])[quad];
        load_short_tile<DTYPE>(tile, scan.y, range, first);
#pragma unroll 1
        for (int other = 0; other < tokens; other++) {
            float4 sums = {};
#pragma unroll
            for (int quad = 0; quad < WARP / 4; quad++) {
                const float4 y = ((const float4 *)tile[other])[quad];
                sums = {fmaf(x[quad].x, y.x, sums.x), fmaf(x[quad].y, y.y, sums.y),
                        fmaf(x[quad].z, y.z, sums.z), fmaf(x[quad].w, y.w, sums.w)};
            }
            scores[other][lane] =
                (first ? scores[other][lane] : 0) + ((sums.x + sums.y) + (sums.z + sums.w));
        }
    }
}

/* Applies the table. Of two tokens, the later one's do gives the weight and the extra column. */
IK_DEVICE void weigh_short_scores(ShortTile &scores, const attention_pass &job,
                                  const attention_scan &scan, const attention_range &range) {
    const int lane = threadIdx.x % WARP, tokens = (int)range.length;
    const float *entry = (const float *)job.problem.table +
                         attention_table_row(&job.problem, &range, min(lane, tokens - 1));
    const float weight = entry[TOKEN_WEIGHT];
    const float extra = attention_has_extra_row(&job, &scan) ? entry[TOKEN_EXTRA] : 0;
    double log_prefix = (double)entry[TOKEN_LOG_PREFIX] + entry[TOKEN_LOG_PREFIX_LOW];
    const double first_step = __shfl_sync(ALL_LANES, log_prefix, STEP - 1);
    log_prefix += lane >= STEP ? first_step : 0;
#pragma unroll 1
    for (int other = 0; other < tokens; other++) {
        const int later = max(lane, other);
        const float span = (float)(log_prefix - __shfl_sync(ALL_LANES, log_prefix, other));
        scores[other][lane] = (scores[other][lane] + __shfl_sync(ALL_LANES, extra, later)) *
                              __shfl_sync(ALL_LANES, weight, later) * exp2f(-fabsf(span));
    }
}

template <int DTYPE>
__global__ void __launch_bounds__(SHORT_WARPS *WARP)
    scan_short(const __grid_constant__ attention_pass job) {
    __shared__ __align__(16) ShortTile tiles[SHORT_WARPS][2];
    const attention_problem &problem = job.problem;
    const unsigned warp = threadIdx.x / WARP, task = blockIdx.x * SHORT_WARPS + warp;
    const unsigned count = job.count, heads = (unsigned)problem.heads;
    if (task / count >= problem.sequences * heads)
        return;
    const attention_scan &scan = job.scans[task % count];
    const attention_range range =
        attention_sequence(&problem, task / count / heads, task / count % heads, SHORT_TOKENS);
    if (range.length == 0 || range.length > SHORT_TOKENS || !scan.out.view.data)
        return;
    ShortTile &scores = tiles[warp][0], &tile = tiles[warp][1];
    const int lane = threadIdx.x % WARP, tokens = (int)range.length;
    const bool is_reverse = attention_is_reverse(&scan);
    find_short_scores<DTYPE>(scores, tile, scan, range);
    if (problem.table)
        weigh_short_scores(scores, job, scan, range);

    float factor = (float)attention_nan_if_malformed(&problem, scan.scale);
    if (attention_has_ones(&job, &scan) && lane < tokens) {
        float sum = 0;
        for (int other = 0; other <= lane; other++)
            sum += scores[other][lane];
        const float denominator = fmaf(factor, sum, (float)job.eps);
        if (job.denominator.view.data)
            ((float *)job.denominator.view.data)[attention_row(&job.denominator, &range, lane)] =
                denominator;
        factor /= denominator;
    }

    /* A lane takes a column, four tokens at a time. It skips what they do not see, NaN included. */
#pragma unroll 1
    for (int first = 0; first < scan.columns; first += WARP) {
        load_short_tile<DTYPE>(tile, scan.z, range, first);
        int64_t at =
            attention_row(&scan.out, &range, 0) + (first + lane) * scan.out.view.column_stride;
#pragma unroll 1
        for (int top = 0; top < tokens; top += 4) {
            const int past = is_reverse ? tokens : min(top + 4, tokens);
            float sums[4] = {};
#pragma unroll 2
            for (int other = is_reverse ? top : 0; other < past; other++) {
                const float4 four = *(const float4 *)&scores[other][top];
                const float own[4] = {four.x, four.y, four.z, four.w}, z = tile[other][lane];
#pragma unroll
                for (int row = 0; row < 4; row++)
                    if (is_reverse ? other >= top + row : other <= top + row)
                        sums[row] = fmaf(own[row], z, sums[row]);
            }
#pragma unroll
            for (int row = 0; row < 4; row++, at += scan.out.view.row_stride) {
                const float out = sums[row] * __shfl_sync(ALL_LANES, factor, top + row);
                if (top + row < tokens && first + lane < scan.columns)
                    ik_store_float(scan.out.view.data, DTYPE, at, out);
            }
        }
    }
}

bool is_stateless(const attention_pass *job) {
    for (int index = 0; index < job->count; index++) {
        const attention_scan &scan = job->scans[index];
        if (scan.entering.matrix || scan.entering.normalizer || scan.leaving.matrix ||
            scan.leaving.normalizer)
            return false;
    }
    return !job->summarises;
}

/* Scans the short sequences, and sets `short_tokens` to the length up to which it has. */
ik_status scan_short_sequences(const ik_queue *queue, attention_pass *job) {
    const attention_problem &problem = job->problem;
    if (is_double(problem) || !is_stateless(job))
        return IK_OK;
    IK_TRY(attention_short_scan_on_tensor_cores(queue, job));
    if (job->short_tokens || (!problem.bounds && problem.tokens > SHORT_TOKENS))
        return IK_OK;
    job->short_tokens = SHORT_TOKENS;
    auto kernel = problem.dtype == IK_FLOAT32    ? scan_short<IK_FLOAT32>
                  : problem.dtype == IK_BFLOAT16 ? scan_short<IK_BFLOAT16>
                                                 : scan_short<IK_FLOAT16>;
    const int64_t tasks = problem.sequences * problem.heads * job->count;
    return ik_cuda_launch(queue, "running attention", kernel,
                          grid_of(ik_ceil_div(tasks, SHORT_WARPS)), SHORT_WARPS * WARP, 0, *job);
}

} // namespace

#endif
