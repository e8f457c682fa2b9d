/* The spans' records. A block takes a span of a value head, and a warp one chunk's rows.
 *
 * A row of a triangle is a row times the inverse of one unit-triangular system. The system's
 * diagonal tiles are inverted in float32, and the rest is substitution by tiles, from the diagonal
 * leftwards. So rows never mix, and a row that overflows spoils no earlier one.
 *
 * Floor per token and value head: read q and k, and write 300 bytes. */
#include "attention/delta/cuda/hopper/layout.cuh"
#include "attention/delta/cuda/key.cuh"
#include "attention/delta/cuda/mma/stages.cuh"

namespace delta::hopper {
namespace {

struct alignas(128) Shared {
    char q[SPAN_CHUNKS][PANEL_BYTES], k[SPAN_CHUNKS][PANEL_BYTES];
    char system[TRIANGLE_TILES][2][TILE_BYTES]; /* negated, or on the diagonal inverted */
    alignas(16) float diagonals[SPAN_CHUNKS][CHUNK][CHUNK + 4];
    SpanTokens tokens;
    /* A zero must not meet a later token's NaN. So the system has zeros instead of what is not
     * finite, and the factors are NaN from that token on. */
    int first_lost;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* By one warp, whose lanes take two tokens each. */
IK_DEVICE void read_gates(SpanTokens &tokens, const delta_job &job, const attention_range &range,
                          int64_t *bad_index) {
    double beta[2] = {}, given[2] = {};
    float logs[2];
    const int first = threadIdx.x % WARP * 2;
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        const int64_t token = range.from + first + odd;
        if (token < range.to)
            beta[odd] = attention_scalar(&job.beta, &range, token);
        if (token < range.to && job.problem.gated)
            given[odd] = attention_scalar(&job.log_decay, &range, token);
    }
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        const float checked = (float)attention_checked_beta(beta[odd]);
        tokens.beta[first + odd] = checked;
        logs[odd] = isnan(checked) ? NAN : (float)attention_log2_decay(given[odd]);
        if (isnan(logs[odd]))
            ik_cuda_report_bad_index(
                bad_index, attention_bad_token(&job.problem, &range, range.from + first + odd));
    }
    sum_logs(tokens.logs, logs);
}

template <bool IS_BACKWARD> struct Rows {
    Shared &shared;
    const int chunk;
    /* Tile d is d chunks left of the diagonal. These start as k k^T and q k^T. */
    Sums tiles[2][SPAN_CHUNKS] = {};

    __device__ __forceinline__ int token(int line) const { return chunk * CHUNK + line_of(2 * line); }

    __device__ __forceinline__ void write_norms(float (&norms)[SPAN], const Sums &dots,
                                                bool normalizes) const {
        /* Of the four lanes with a row, one has its diagonal. The next takes the other row's. */
        const int row = line_of(0), line = (threadIdx.x ^ row / 2) % 4;
        const float late = __shfl_xor_sync(ALL_LANES, row % 2 ? dots[7] : dots[6], 1);
        const float squares = line ? late : row % 2 ? dots[1] : dots[0];
        if (line < 2)
            norms[token(line)] = normalizes ? inverse_norm(squares) : 1;
    }

    __device__ __forceinline__ void multiply_inputs(bool normalizes) {
        Sums qq = {};
        auto corner = [](const char *panel, int tile) {
            return fragments::shared_address(panel) + 32 * tile;
        };
#pragma unroll 2
        for (int tile = 0; tile < KEY_TILES; tile++) {
            const Tile q = read_tile<LEFT, false, true>(corner(shared.q[chunk], tile));
            const Tile k = read_tile<LEFT, false, true>(corner(shared.k[chunk], tile));
            multiply_add(qq, q, q);
#pragma unroll
            for (int left = 0; left < SPAN_CHUNKS && left <= chunk; left++) {
                const Tile keys = read_tile<RIGHT, false, true>(corner(shared.k[chunk - left], tile));
                multiply_add(tiles[SOLUTION][left], k, keys);
                multiply_add(tiles[SCORES][left], q, keys);
            }
        }
        write_norms(shared.tokens.q_norm, qq, normalizes);
        write_norms(shared.tokens.k_norm, tiles[SOLUTION][0], normalizes);
    }

    __device__ __forceinline__ void write_system(Sums system, int left) const {
        if (has_non_finite(system)) {
#pragma unroll
            for (int index = 0; index < 8; index++)
                if (!(fabsf(system[index]) < LARGEST))
                    system[index] = 0, atomicMin(&shared.first_lost, token(index / 2 % 2));
        }
        if (left > 0) {
            const Planes planes = split(system);
            write_tile(shared.system[triangle_index(chunk, chunk - left)][0], planes.high);
            write_tile(shared.system[triangle_index(chunk, chunk - left)][1], planes.low);
            return;
        }
#pragma unroll
        for (int index = 0; index < 8; index += 2)
            *(float2 *)&shared.diagonals[chunk][line_of(index)][place_of(index)] = {
                system[index], system[index + 1]};
    }

    /* Writes the system, and leaves the rows that its inverse multiplies. */
    __device__ __forceinline__ void apply_gates(float scale) {
        const SpanTokens &tokens = shared.tokens;
        float2 logs[2];
        float queried[2], read[2], beta[2], written[2];
#pragma unroll
        for (int line = 0; line < 2; line++) {
            const int i = token(line);
            logs[line] = tokens.logs[i], beta[line] = tokens.beta[i];
            queried[line] = scale * tokens.q_norm[i], read[line] = -tokens.k_norm[i];
            written[line] =
                beta[line] * tokens.k_norm[i] * decay_between(logs[line], tokens.logs[SPAN - 1]);
        }
#pragma unroll
        for (int left = 0; left < SPAN_CHUNKS && left <= chunk; left++) {
            Sums system;
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const int line = index / 2 % 2, j = (chunk - left) * CHUNK + place_of(index);
                const int before = left > 0 ? 1 : line_of(index) - place_of(index);
                const float key = IS_BACKWARD ? tokens.k_norm[j] : tokens.k_norm[j] * tokens.beta[j];
                const float decayed = key * decay_between(tokens.logs[j], logs[line]);
                float &l = tiles[SOLUTION][left][index], &p = tiles[SCORES][left][index];
                l = before > 0 ? read[line] * decayed * l : 0;
                p = before >= 0 ? queried[line] * decayed * p : 0;
                system[index] = IS_BACKWARD ? l * beta[line] : l;
                if (!IS_BACKWARD)
                    l = before == 0 ? written[line] : 0;
            }
            write_system(system, left);
        }
    }

    /* A lane finds one row of the diagonal tile's inverse. */
    __device__ __forceinline__ void invert_diagonal() const {
        const int own = threadIdx.x % CHUNK;
        float inverse[CHUNK], row[CHUNK];
#pragma unroll
        for (int j = 0; j < CHUNK; j++)
            inverse[j] = j == own;
        __syncwarp();
#pragma unroll
        for (int i = CHUNK - 1; i > 0; i--) {
            load_tokens(row, shared.diagonals[chunk][i]);
#pragma unroll
            for (int j = i - 1; j >= 0; j--)
                inverse[j] = fma(inverse[i], row[j], inverse[j]);
        }
        if (has_non_finite<CHUNK>(inverse)) {
#pragma unroll
            for (float &element : inverse)
                if (!(fabsf(element) < LARGEST))
                    element = 0, atomicMin(&shared.first_lost, chunk * CHUNK + own);
        }
        if (threadIdx.x % WARP < CHUNK)
            store_tile_row(shared.system[triangle_index(chunk, chunk)][0], TILE_BYTES, own, inverse);
    }

    __device__ __forceinline__ void store(Record &record, int which, int left,
                                          const Planes &planes) const {
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            if (left == 0 && pair == 2)
                continue;
            SplitBlock &block = record.triangles[which][triangle_index(2 * chunk + pair % 2, 2 * chunk) -
                                                        2 * left + pair / 2];
            write_block(block[0], planes.high.pairs[pair]);
            write_block(block[1], planes.low.pairs[pair]);
        }
    }

    __device__ __forceinline__ void solve(Record &record) {
        constexpr int SOLVED = IS_BACKWARD ? 1 : 2;
        auto system = [&](int row, int column) {
            return read_planes<RIGHT, true, true>(
                fragments::shared_address(shared.system[triangle_index(chunk - row, chunk - column)]),
                TILE_BYTES);
        };
#pragma unroll
        for (int left = 0; left < SPAN_CHUNKS && left <= chunk; left++) {
            const Planes inverse = system(left, left);
            Planes solved[2];
#pragma unroll
            for (int which = 0; which < 2; which++) {
                Sums sums = {};
                solved[which] = split(tiles[which][left]);
                if (which < SOLVED)
                    multiply_add(sums, solved[which], inverse), solved[which] = split(sums);
                store(record, which, left, solved[which]);
            }
#pragma unroll
            for (int next = left + 1; next < SPAN_CHUNKS && next <= chunk; next++) {
                const Planes below = system(left, next);
#pragma unroll
                for (int which = 0; which < SOLVED; which++)
                    multiply_add(tiles[which][next], solved[which], below);
            }
        }
    }
};

template <bool IS_BACKWARD>
IK_DEVICE void write_factors(Record &record, const Shared &shared, int i, float scale) {
    const SpanTokens &tokens = shared.tokens;
    auto logs = [&](int token) {
        return token < shared.first_lost ? tokens.logs[token] : float2{NAN, NAN};
    };
    ScanFactors &factors = record.factors;
    const float entering = decay_between({}, logs(i)), read = tokens.k_norm[i] * entering;
    factors.query[i] = scale * tokens.q_norm[i] * entering, factors.read[i] = read;
    if (i == SPAN - 1)
        factors.total = entering;
    if (!IS_BACKWARD)
        return;
    const float beta = tokens.beta[i];
    const float write = tokens.k_norm[i] * decay_between(logs(i), logs(SPAN - 1));
    factors.beta[i] = beta, factors.write[i] = write;
    factors.written[i] = beta * write, factors.removed[i] = -beta * read;
    record.tokens.logs[i] = logs(i), record.tokens.beta[i] = beta;
    record.tokens.q_norm[i] = tokens.q_norm[i], record.tokens.k_norm[i] = tokens.k_norm[i];
}

#endif

template <bool IS_BACKWARD>
__global__ void __launch_bounds__(hopper_threads(GROUP), 4)
    prepare_spans(const __grid_constant__ Plan plan, int64_t *bad_index) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(128) char memory[];
    Shared &shared = *(Shared *)memory;
    const delta_job &job = plan.job;
    const attention_range range = attention_locate(&job.problem, SPAN, blockIdx.x);
    if (range.from >= range.length)
        return;
    /* The last rows are the most work, so blocks give them to different schedulers. */
    const int chunk = uniform((threadIdx.x / WARP + blockIdx.x + blockIdx.x / 4) % SPAN_CHUNKS);
    const int lane = threadIdx.x % WARP, tokens = min(CHUNK, (int)(range.to - range.from) - chunk * CHUNK);
    PanelSource<WARP>(job.q, range, lane, 0, MMA_KEYS).fetch(shared.q[chunk], range.from + chunk * CHUNK, tokens);
    PanelSource<WARP>(job.k, range, lane, 0, MMA_KEYS).fetch(shared.k[chunk], range.from + chunk * CHUNK, tokens);
    fragments::commit_copies();
    if (chunk == 0)
        read_gates(shared.tokens, job, range, bad_index);
    if (threadIdx.x == 0)
        shared.first_lost = SPAN;
    const float scale = (float)attention_nan_if_malformed(&job.problem, job.scale);
    fragments::wait_for_copies(0);
    __syncthreads();
    Rows<IS_BACKWARD> own = {shared, chunk};
    own.multiply_inputs(job.problem.normalize_qk);
    __syncthreads();
    own.apply_gates(scale);
    own.invert_diagonal();
    __syncthreads();
    Record &record = ((Record *)plan.records)[blockIdx.x];
    own.solve(record);
    if (chunk < SPAN / WARP)
        write_factors<IS_BACKWARD>(record, shared, chunk * WARP + lane, scale);
#endif
}

} // namespace
} // namespace delta::hopper

ik_status delta::can_run_on_hopper(bool *is_built) {
    cudaFuncAttributes attributes;
    IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&attributes, hopper::prepare_spans<false>),
                          "loading the delta rule"));
    *is_built = is_built_for_hopper(attributes);
    return IK_OK;
}

ik_status delta::prepare_on_hopper(const ik_queue *queue, const Plan &plan) {
    using namespace hopper;
    return ik_cuda_launch(queue, "preparing the delta rule",
                          plan.job.is_backward ? prepare_spans<true> : prepare_spans<false>,
                          grid_of(attention_range_count(&plan.job.problem, SPAN)), GROUP,
                          sizeof(Shared), plan, queue->bad_index);
}
