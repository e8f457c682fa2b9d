/* The scan of a short sequence that takes and leaves no state, on tensor cores: the quadratic
 * formula. A block takes one head, and each of its warps a step of 16 tokens.
 *
 * Floor per token: read x, y and z and write the output.
 * Order: a score adds its columns ascending, and an output its steps from the nearest on. */
#include "attention/linear/cuda/scan.cuh"

namespace {

constexpr int MOST_STEPS = 6, WIDTH = fragments::PANEL_COLUMNS;

/* What the table says of a token. The prefix is from the start of the sequence. */
struct alignas(16) Token {
    float log_prefix, log_prefix_low, weight, extra;
};

#if __CUDA_ARCH__ >= 800

using fragments::ACROSS, fragments::DOWN, fragments::LEFT, fragments::RIGHT;

/* Moves the columns from `first` on, of this warp's tokens. What is absent is loaded as zero. */
template <class Format, bool STORES>
IK_DEVICE void move_panel(char *panel, const attention_rows &rows, const attention_range &range,
                          int first) {
    using Element = typename Format::Element;
    constexpr int OWN = 16 / sizeof(Element), SHARERS = WIDTH / OWN, APART = WARP / SHARERS;
    const int top = threadIdx.x / WARP * STEP, row = threadIdx.x % WARP / SHARERS;
    const int column = threadIdx.x % SHARERS * OWN, tokens = (int)range.length - top;
    const int columns = (int)rows.view.columns - first - column;
    const int64_t down = rows.view.row_stride, across = rows.view.column_stride;
    Element *const start = (Element *)rows.view.data + attention_row(&rows, &range, 0);
    Element *own = start + (top + row) * down + (first + column) * across;
    panel += column * sizeof(Element);
    if (across == 1 && (uintptr_t)start % 16 == 0 && (down | rows.view.columns) % OWN == 0) {
#pragma unroll
        for (int done = 0; done < STEP; done += APART, own += APART * down) {
            char *const staged = panel + Format::row_offset(row + done);
            const bool exists = row + done < tokens && columns > 0;
            if (!STORES)
                fragments::copy_async<16>(staged, exists ? own : start, exists);
            else if (exists)
                *(uint4 *)own = *(const uint4 *)staged;
        }
        return;
    }
#pragma unroll 1
    for (int done = 0; done < STEP; done += APART, own += APART * down) {
        Element *const staged = (Element *)(panel + Format::row_offset(row + done));
        const int count = row + done < tokens ? columns : 0;
        Element values[OWN];
#pragma unroll
        for (int index = 0; index < OWN; index++)
            values[index] = STORES ? staged[index] : index < count ? own[index * across] : 0;
#pragma unroll
        for (int index = 0; index < OWN; index++)
            if (!STORES)
                staged[index] = values[index];
            else if (index < count)
                own[index * across] = values[index];
    }
}

IK_DEVICE Token read_token(const attention_pass &job, const attention_scan &scan,
                           const attention_range &range, int token) {
    const float *const table =
        (const float *)job.problem.table + attention_table_row(&job.problem, &range, 0);
    auto prefix_at = [&](int at) {
        const float *const entry = table + at * TOKEN_FIELDS;
        return (double)entry[TOKEN_LOG_PREFIX] + entry[TOKEN_LOG_PREFIX_LOW];
    };
    double prefix = prefix_at(token);
    for (int last = STEP - 1; last < token; last += STEP)
        prefix += prefix_at(last);
    const float *const entry = table + token * TOKEN_FIELDS;
    return {(float)prefix, (float)(prefix - (float)prefix), entry[TOKEN_WEIGHT],
            attention_has_extra_row(&job, &scan) ? entry[TOKEN_EXTRA] : 0};
}

/* Its methods take the panels and tokens of its own step, and find the others from there. */
template <class Format> struct ShortWarp {
    using Pair = typename Format::Pair;
    static constexpr int TILE_BYTES = 16 * sizeof(typename Format::Element), TILES = WIDTH / 16;

    float scores[MOST_STEPS][2][4] = {}; /* by the distance from the warp's own step */
    int seen_steps, direction;           /* of the steps that it sees: 1 in reverse, else -1 */

    /* The token, within its step, of a lane's element of a tile of scores. */
    IK_DEVICE int row_of(int index) { return threadIdx.x % WARP / 4 + index / 2 % 2 * 8; }
    IK_DEVICE int column_of(int index) { return threadIdx.x % 4 * 2 + index / 4 * 8 + index % 2; }

    /* Within the warp's own step. */
    __device__ __forceinline__ bool sees(int index) const {
        return direction * (column_of(index) - row_of(index)) >= 0;
    }

    __device__ __forceinline__ void add_scores(const char *x, const char *y) {
#pragma unroll 1
        for (int part = 0; part < TILES; part++, x += TILE_BYTES, y += TILE_BYTES) {
            Pair left[4], right[4];
            fragments::read_pairs<Format, LEFT, false, DOWN>(left, x);
#pragma unroll
            for (int step = 0; step < MOST_STEPS; step++) {
                if (step >= seen_steps)
                    break;
                fragments::read_pairs<Format, RIGHT, false, ACROSS>(
                    right, y + direction * step * Format::PANEL_BYTES);
                Format::multiply_add(scores[step][0], left, right[0], right[1]);
                Format::multiply_add(scores[step][1], left, right[2], right[3]);
            }
        }
    }

    /* Of two tokens, the later one's do gives the weight and the extra column. */
    __device__ __forceinline__ void weigh_scores(const Token *table) {
#pragma unroll
        for (int step = 0; step < MOST_STEPS; step++) {
            if (step >= seen_steps)
                break;
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const Token i = table[row_of(index)];
                const Token j = table[direction * step * STEP + column_of(index)];
                const float span =
                    (i.log_prefix - j.log_prefix) + (i.log_prefix_low - j.log_prefix_low);
                float &score = scores[step][index / 4][index % 4];
                score = (score + (direction > 0 ? j.extra : i.extra)) *
                        (direction > 0 ? j.weight : i.weight) * exp2f(-fabsf(span));
            }
        }
    }

    template <class Value> IK_DEVICE void to_left(Pair (&left)[4], Value value) {
#pragma unroll
        for (int block = 0; block < 4; block++)
            left[block] = Format::template of_floats<LEFT>(value(2 * block), value(2 * block + 1));
    }

    /* A masked score is zero, and zero times NaN is not. So this takes what is not finite out of
     * the warp's own step of z, and sets to NaN the outputs that attend to it. */
    __device__ __forceinline__ void remove_non_finite(typename Format::Raw (&z)[4],
                                                      float (&out)[2][4]) const {
        float probe = 0;
#pragma unroll
        for (int block = 0; block < 4; block++)
            probe += Format::widen(z[block]).x + Format::widen(z[block]).y;
        if (!__any_sync(ALL_LANES, !isfinite(probe)))
            return;
        uint32_t bad[4], seen[4];
#pragma unroll
        for (int block = 0; block < 4; block++) {
            const float2 two = Format::widen(z[block]);
            bad[block] = fragments::pack_bfloat16(!isfinite(two.x), !isfinite(two.y));
            z[block] = Format::narrow(isfinite(two.x) ? two.x : 0, isfinite(two.y) ? two.y : 0);
            seen[block] = fragments::pack_bfloat16(sees(2 * block), sees(2 * block + 1));
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float counts[4] = {};
            fragments::Bfloat16::multiply_add(counts, seen, bad[2 * half], bad[2 * half + 1]);
#pragma unroll
            for (int index = 0; index < 4; index++)
                out[half][index] = counts[index] > 0 ? NAN : out[half][index];
        }
    }

    /* With `sums_rows`, `totals` gets the sums of the scores as they were rounded. */
    __device__ __forceinline__ void multiply(float (&out)[TILES][2][4], float (&totals)[4],
                                             const char *z, bool sums_rows) const {
#pragma unroll
        for (int step = 0; step < MOST_STEPS; step++, z += direction * Format::PANEL_BYTES) {
            if (step >= seen_steps)
                break;
            Pair left[4], right[4];
            to_left(left, [&](int index) {
                return step > 0 || sees(index) ? scores[step][index / 4][index % 4] : 0;
            });
            const Pair ones = Format::template of_raw<RIGHT>(Format::ones());
            if (sums_rows)
                Format::multiply_add(totals, left, ones, ones);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                typename Format::Raw raw[4];
                Format::template read<true, DOWN>(raw, z + tile * TILE_BYTES);
                if (step == 0)
                    remove_non_finite(raw, out[tile]);
#pragma unroll
                for (int block = 0; block < 4; block++)
                    right[block] = Format::template of_raw<RIGHT>(raw[block]);
                Format::multiply_add(out[tile][0], left, right[0], right[1]);
                Format::multiply_add(out[tile][1], left, right[2], right[3]);
            }
        }
    }

    IK_DEVICE void write(char *panel, const float (&out)[TILES][2][4], const float (&factors)[2]) {
#pragma unroll
        for (int at = 0; at < 8 * TILES; at += 2) {
            const float *const two = out[at / 8][at / 4 % 2] + at % 4, factor = factors[at / 2 % 2];
            *(typename Format::Raw *)(panel + Format::row_offset(row_of(at)) +
                                      column_of(at) * sizeof(typename Format::Element)) =
                Format::narrow(factor * two[0], factor * two[1]);
        }
    }
};

IK_DEVICE void await_panels() {
    fragments::commit_copies();
    fragments::wait_for_copies(0);
    __syncthreads();
}

#endif

/* Shared memory has the tokens, then a panel for each warp of x, of y and of z. */
template <class Format>
__global__ void __launch_bounds__(MOST_STEPS *WARP, sizeof(typename Format::Pair) == 4 ? 3 : 2)
    scan_short_tiles(const __grid_constant__ attention_pass job) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ __align__(128) char shared[];
    const attention_problem &problem = job.problem;
    const unsigned count = job.count, heads = (unsigned)problem.heads, task = blockIdx.x / count;
    const attention_scan &scan = job.scans[blockIdx.x % count];
    const attention_range range = attention_sequence(&problem, task / heads, task % heads, 0);
    /* The shuffle tells the compiler that a warp branches as one. */
    const int step = __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0), steps = blockDim.x / WARP;
    if (step * STEP >= range.length || range.length > job.short_tokens || !scan.out.view.data)
        return;
    Token *const table = (Token *)shared;
    char *const x = (char *)(table + steps * STEP), *const y = x + steps * Format::PANEL_BYTES;
    char *const z = y + steps * Format::PANEL_BYTES;
    const int own_panel = step * Format::PANEL_BYTES, tokens = (int)range.length;
    ShortWarp<Format> own;
    own.direction = attention_is_reverse(&scan) ? 1 : -1;
    own.seen_steps = own.direction > 0 ? (tokens + STEP - 1) / STEP - step : step + 1;

    move_panel<Format, false>(z + own_panel, scan.z, range, 0);
#pragma unroll 1
    for (int first = 0; first < scan.rows; first += WIDTH) {
        if (first)
            __syncthreads();
        move_panel<Format, false>(x + own_panel, scan.x, range, first);
        move_panel<Format, false>(y + own_panel, scan.y, range, first);
        const int token = step * STEP + threadIdx.x % WARP;
        if (problem.table && first == 0 && threadIdx.x % WARP < STEP)
            table[token] = read_token(job, scan, range, min(token, tokens - 1));
        await_panels();
        own.add_scores(x + own_panel, y + own_panel);
    }
    if (problem.table)
        own.weigh_scores(table + step * STEP);

    const float scale = (float)attention_nan_if_malformed(&problem, scan.scale);
    float factors[2] = {scale, scale};
#pragma unroll 1
    for (int first = 0; first < scan.columns; first += WIDTH) {
        if (first) {
            __syncthreads();
            move_panel<Format, false>(z + own_panel, scan.z, range, first);
            await_panels();
        }
        const bool divides = first == 0 && attention_has_ones(&job, &scan);
        float out[WIDTH / 16][2][4] = {}, totals[4] = {};
        own.multiply(out, totals, z + own_panel, divides);
#pragma unroll
        for (int half = 0; divides && half < 2; half++) {
            const attention_rows &kept = job.denominator;
            const int token = step * STEP + own.row_of(2 * half);
            const float denominator = fmaf(scale, totals[2 * half], (float)job.eps);
            factors[half] = scale / denominator;
            if (kept.view.data && token < tokens && threadIdx.x % 4 == 0)
                ((float *)kept.view.data)[attention_row(&kept, &range, token)] = denominator;
        }
        __syncwarp();
        own.write(x + own_panel, out, factors);
        __syncwarp();
        move_panel<Format, true>(x + own_panel, scan.out, range, first);
    }
#endif
}

template <class Format> ik_status launch(const ik_queue *queue, attention_pass *job) {
    const attention_problem &problem = job->problem;
    cudaFuncAttributes attributes;
    IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&attributes, scan_short_tiles<Format>),
                          "loading attention"));
    if (attributes.ptxVersion < 80)
        return IK_OK;
    /* The gradient of a decay needs the states between chunks. */
    job->short_tokens = problem.gated ? CHUNK : MOST_STEPS * STEP;
    if (problem.tokens == 0 || (!problem.bounds && problem.tokens > job->short_tokens))
        return IK_OK;
    const int steps = (int)ik_ceil_div(ik_min(problem.tokens, job->short_tokens), STEP);
    return ik_cuda_launch(queue, "running attention", scan_short_tiles<Format>,
                          grid_of(problem.sequences * problem.heads * job->count), steps * WARP,
                          steps * (STEP * sizeof(Token) + 3 * Format::PANEL_BYTES), *job);
}

} // namespace

ik_status attention_short_scan_on_tensor_cores(const ik_queue *queue, attention_pass *job) {
    return job->problem.dtype == IK_FLOAT32    ? launch<fragments::Float32>(queue, job)
           : job->problem.dtype == IK_BFLOAT16 ? launch<fragments::Bfloat16>(queue, job)
                                               : launch<fragments::Float16>(queue, job);
}
