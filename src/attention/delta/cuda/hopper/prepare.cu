/* The spans' records. A block takes a span of a few value heads, and a warp one chunk's rows.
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

constexpr int MOST_HEADS = GROUP / WARP; /* of a block, so that a warp reads each one's gates */

struct alignas(128) Shared {
    /* A chunk's q and k. Once multiplied, their products wait here for the group's next head. */
    char q[SPAN_CHUNKS][PANEL_BYTES], k[SPAN_CHUNKS][PANEL_BYTES];
    char system[TRIANGLE_TILES][2][TILE_BYTES]; /* negated, or on the diagonal inverted */
    alignas(16) float diagonals[SPAN_CHUNKS][CHUNK][CHUNK + 4];
    SpanTokens tokens[MOST_HEADS];
    /* A zero must not meet a later token's NaN. So the system has zeros instead of what is not
     * finite, and the factors are NaN from that token on. */
    int first_lost[MOST_HEADS];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A gate of any float dtype. Widening it waits for the load, so that comes later. */
struct RawGate {
    uint2 bits = {};

    __device__ __forceinline__ void load(const attention_rows &rows, int64_t at) {
        if (rows.dtype == IK_FLOAT64)
            bits = ((const uint2 *)rows.view.data)[at];
        else if (rows.dtype == IK_FLOAT32)
            bits.x = ((const uint32_t *)rows.view.data)[at];
        else
            bits.x = ((const uint16_t *)rows.view.data)[at];
    }

    __device__ __forceinline__ double widened(int dtype) const {
        return dtype == IK_FLOAT64   ? __hiloint2double((int)bits.y, (int)bits.x)
               : dtype == IK_FLOAT32 ? __uint_as_float(bits.x)
                                     : widen_half(bits.x, dtype);
    }
};

/* By one warp, whose lanes take two tokens each. */
IK_DEVICE void read_gates(SpanTokens &tokens, const delta_job &job, const attention_range &range,
                          int64_t *bad_index) {
    RawGate beta[2], given[2];
    float logs[2];
    const int first = threadIdx.x % WARP * 2;
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        const int64_t token = range.from + first + odd;
        if (token < range.to)
            beta[odd].load(job.beta, attention_row(&job.beta, &range, token));
        if (token < range.to && job.problem.gated)
            given[odd].load(job.log_decay, attention_row(&job.log_decay, &range, token));
    }
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        const float checked = (float)attention_checked_beta(beta[odd].widened(job.beta.dtype));
        tokens.beta[first + odd] = checked;
        logs[odd] = isnan(checked)
                        ? NAN
                        : (float)attention_log2_decay(given[odd].widened(job.log_decay.dtype));
        if (isnan(logs[odd]))
            ik_cuda_report_bad_index(
                bad_index, attention_bad_token(&job.problem, &range, range.from + first + odd));
    }
    sum_logs(tokens.logs, logs);
}

template <bool IS_BACKWARD> struct Rows {
    Shared &shared;
    const int chunk;
    int head;           /* of the block's */
    SpanTokens *normed; /* the first of those with the same q and k, which has their norms */
    /* Tile d is d chunks left of the diagonal. These start as k k^T and q k^T. */
    Sums tiles[2][SPAN_CHUNKS];

    __device__ __forceinline__ int token(int line) const {
        return chunk * CHUNK + line_of(2 * line);
    }

    __device__ __forceinline__ void write_norms(float (&norms)[SPAN], const Sums &dots,
                                                bool normalizes) const {
        /* Of the four lanes with a row, one has its diagonal. The next takes the other row's. */
        const int row = line_of(0), line = (threadIdx.x ^ row / 2) % 4;
        const float late = __shfl_xor_sync(ALL_LANES, row % 2 ? dots[7] : dots[6], 1);
        const float squares = line ? late : row % 2 ? dots[1] : dots[0];
        if (line < 2)
            norms[token(line)] = normalizes ? inverse_norm(squares) : 1;
    }

    __device__ __forceinline__ void fetch_inputs(const delta_job &job, attention_range range,
                                                 int own_head) const {
        const int64_t from = range.from + chunk * CHUNK;
        const int lane = threadIdx.x % WARP, tokens = min(CHUNK, (int)(range.to - from));
        range.head += own_head;
        __syncwarp();
        PanelSource<WARP>(job.q, range, lane, 0, MMA_KEYS).fetch(shared.q[chunk], from, tokens);
        PanelSource<WARP>(job.k, range, lane, 0, MMA_KEYS).fetch(shared.k[chunk], from, tokens);
        fragments::commit_copies();
    }

    /* Tiles that the warp lacks repeat its last, since branches would stall the products. */
    __device__ __forceinline__ void multiply_inputs(bool normalizes) {
        Sums qq = {};
        auto corner = [](const char *panel, int tile) {
            return fragments::shared_address(panel) + 32 * tile;
        };
#pragma unroll
        for (int left = 0; left < SPAN_CHUNKS; left++)
            tiles[SOLUTION][left] = tiles[SCORES][left] = {};
#pragma unroll 2
        for (int tile = 0; tile < KEY_TILES; tile++) {
            const Tile q = read_tile<LEFT, false, true>(corner(shared.q[chunk], tile));
            const Tile k = read_tile<LEFT, false, true>(corner(shared.k[chunk], tile));
            Tile keys[SPAN_CHUNKS];
#pragma unroll
            for (int left = 0; left < SPAN_CHUNKS; left++)
                keys[left] =
                    read_tile<RIGHT, false, true>(corner(shared.k[max(chunk - left, 0)], tile));
            multiply_add(qq, q, q);
#pragma unroll
            for (int left = 0; left < SPAN_CHUNKS; left++) {
                multiply_add(tiles[SOLUTION][left], k, keys[left]);
                multiply_add(tiles[SCORES][left], q, keys[left]);
            }
        }
        normed = &shared.tokens[head];
        write_norms(normed->q_norm, qq, normalizes);
        write_norms(normed->k_norm, tiles[SOLUTION][0], normalizes);
    }

    template <bool STORES> __device__ __forceinline__ void move_products() {
#pragma unroll
        for (int left = 0; left < SPAN_CHUNKS && left <= chunk; left++) {
#pragma unroll
            for (int index = 0; index < 4; index++) {
                float(&own)[4] = tiles[index / 2][left].halves[index % 2];
                float4 &kept =
                    ((float4 *)(index < 2 ? shared.q
                                          : shared.k)[chunk])[(2 * left + index % 2) * WARP +
                                                              threadIdx.x % WARP];
                if (STORES) {
                    kept = {own[0], own[1], own[2], own[3]};
                } else {
                    const float4 four = kept;
                    own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
                }
            }
        }
    }

    __device__ __forceinline__ void write_system(Sums system, int left) const {
        if (has_non_finite(system)) {
#pragma unroll
            for (int index = 0; index < 8; index++)
                if (!(fabsf(system[index]) < LARGEST))
                    system[index] = 0, atomicMin(&shared.first_lost[head], token(index / 2 % 2));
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
        const SpanTokens &tokens = shared.tokens[head];
        float2 logs[2];
        float queried[2], read[2], beta[2], written[2];
#pragma unroll
        for (int line = 0; line < 2; line++) {
            const int i = token(line);
            logs[line] = tokens.logs[i], beta[line] = tokens.beta[i];
            queried[line] = scale * normed->q_norm[i], read[line] = -normed->k_norm[i];
            written[line] =
                beta[line] * normed->k_norm[i] * decay_between(logs[line], tokens.logs[SPAN - 1]);
        }
#pragma unroll
        for (int left = 0; left < SPAN_CHUNKS && left <= chunk; left++) {
            Sums system;
#pragma unroll
            for (int index = 0; index < 8; index++) {
                const int line = index / 2 % 2, j = (chunk - left) * CHUNK + place_of(index);
                const int before = left > 0 ? 1 : line_of(index) - place_of(index);
                const float key =
                    IS_BACKWARD ? normed->k_norm[j] : normed->k_norm[j] * tokens.beta[j];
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
                    element = 0, atomicMin(&shared.first_lost[head], chunk * CHUNK + own);
        }
        if (threadIdx.x % WARP < CHUNK)
            store_tile_row(shared.system[triangle_index(chunk, chunk)][0], TILE_BYTES, own,
                           inverse);
    }

    __device__ __forceinline__ void store(Record &record, int which, int left,
                                          const Planes &planes) const {
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            if (left == 0 && pair == 2)
                continue;
            SplitBlock &block =
                record.triangles[which][triangle_index(2 * chunk + pair % 2, 2 * chunk) - 2 * left +
                                        pair / 2];
            write_block(block[0], planes.high.pairs[pair]);
            write_block(block[1], planes.low.pairs[pair]);
        }
    }

    __device__ __forceinline__ void solve(Record &record) {
        constexpr int SOLVED = IS_BACKWARD ? 1 : 2;
        auto system = [&](int row, int column) {
            return read_planes<RIGHT, true, true>(
                fragments::shared_address(
                    shared.system[triangle_index(chunk - row, chunk - column)]),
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

    __device__ __forceinline__ void write_factors(Record &record, int i, float scale) const {
        const SpanTokens &tokens = shared.tokens[head];
        auto logs = [&](int at) {
            return at < shared.first_lost[head] ? tokens.logs[at] : float2{NAN, NAN};
        };
        ScanFactors &factors = record.factors;
        const float2 own = logs(i), last = logs(SPAN - 1);
        const float q_norm = normed->q_norm[i], k_norm = normed->k_norm[i], beta = tokens.beta[i];
        const float entering = decay_between({}, own), write = k_norm * decay_between(own, last);
        factors.query[i] = scale * q_norm * entering, factors.read[i] = k_norm * entering;
        if (i == SPAN - 1)
            factors.total = entering;
        if (!IS_BACKWARD)
            return;
        factors.beta[i] = beta, factors.write[i] = write;
        factors.written[i] = beta * write, factors.removed[i] = -beta * (k_norm * entering);
        record.tokens.logs[i] = own, record.tokens.beta[i] = beta;
        record.tokens.q_norm[i] = q_norm, record.tokens.k_norm[i] = k_norm;
    }
};

#endif

template <bool IS_BACKWARD>
__global__ void __launch_bounds__(hopper_threads(GROUP), 4)
    prepare_spans(const __grid_constant__ Plan plan, unsigned block_heads, int64_t *bad_index) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(128) char memory[];
    Shared &shared = *(Shared *)memory;
    const delta_job &job = plan.job;
    const unsigned all_heads = job.problem.heads,
                   blocks = (all_heads + block_heads - 1) / block_heads;
    const unsigned first = blockIdx.x % blocks * block_heads;
    const int heads = min(block_heads, all_heads - first);
    const int64_t task = (int64_t)(blockIdx.x / blocks) * all_heads + first;
    const attention_range range = attention_locate(&job.problem, SPAN, task);
    if (range.from >= range.length)
        return;
    /* The last rows are the most work, so blocks give them to different schedulers. */
    const int chunk = uniform((threadIdx.x / WARP + blockIdx.x + blockIdx.x / 4) % SPAN_CHUNKS);
    Rows<IS_BACKWARD> own = {shared, chunk};
    own.fetch_inputs(job, range, 0);
    if (chunk < heads) {
        attention_range own_range = range;
        own_range.head += chunk;
        read_gates(shared.tokens[chunk], job, own_range, bad_index);
    }
    if (threadIdx.x < MOST_HEADS)
        shared.first_lost[threadIdx.x] = SPAN;
    const float scale = (float)attention_nan_if_malformed(&job.problem, job.scale);
    int member = first % job.q.group;
#pragma unroll 1
    for (own.head = 0; own.head < heads; own.head++) {
        const bool multiplies = own.head == 0 || member == 0;
        const bool has_next = own.head + 1 < heads;
        member = member + 1 == job.q.group ? 0 : member + 1;
        fragments::wait_for_copies(0);
        __syncthreads();
        if (multiplies) {
            own.multiply_inputs(job.problem.normalize_qk);
            __syncthreads();
            if (has_next && member > 0)
                own.template move_products<true>();
        } else {
            own.template move_products<false>();
        }
        if (has_next && member == 0)
            own.fetch_inputs(job, range, own.head + 1);
        own.apply_gates(scale);
        own.invert_diagonal();
        __syncthreads();
        Record &record = ((Record *)plan.records)[task + own.head];
        own.solve(record);
        if (chunk < SPAN / WARP)
            own.write_factors(record, chunk * WARP + threadIdx.x % WARP, scale);
    }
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
    const int64_t tasks = attention_range_count(&plan.job.problem, SPAN),
                  all = plan.job.problem.heads;
    const int heads = tasks > 8 * queue->gpu->multiprocessors ? MOST_HEADS : 1;
    return ik_cuda_launch(queue, "preparing the delta rule",
                          plan.job.is_backward ? prepare_spans<true> : prepare_spans<false>,
                          grid_of(tasks / all * ik_ceil_div(all, heads)), GROUP, sizeof(Shared),
                          plan, heads, queue->bad_index);
}
