/* Posteriors and counts, by the formulas of cpu/smooth.c.
 *
 * Floor per step: 2 K^2 FMAs in float64, and two readings of both directions' rows.
 * The posteriors have a thread for each state, and leave each step's 1 / z. The counts are then a
 * tiled product, in which a slot's steps ascend.
 */
#include "hmm/scan/cuda/steps.cuh"

constexpr int STEPS_PER_BLOCK = 32, TILE = WARP, TILE_WARPS = 4, OWN_ROWS = TILE / TILE_WARPS;
constexpr int SUM_THREADS = 256;

template <int WIDTH> HMM_KERNEL(WIDTH) find_posteriors(HMM_JOB) {
    using all = team<WIDTH>;
    const column<WIDTH> matrix(job, HMM_BACKWARD);
    const bool is_state = (int)threadIdx.x < job.states;
    const auto row_of = [&](int direction, int64_t step) {
        return is_state && step < job.steps
                   ? job.direction[direction].rows[step * job.states + threadIdx.x]
                   : 0;
    };
    int64_t step = (int64_t)blockIdx.x * STEPS_PER_BLOCK;
    int64_t sequence = hmm_sequence_of(&job, step) - 1, sequence_end = 0;
    double next_f = row_of(HMM_FORWARD, step), next_b = row_of(HMM_BACKWARD, step + 1), weight = 0;
    for (const int64_t end = ik_min(step + STEPS_PER_BLOCK, job.steps); step < end; step++) {
        const double f = next_f, b = next_b;
        next_f = row_of(HMM_FORWARD, step + 1);
        next_b = row_of(HMM_BACKWARD, step + 2);
        while (sequence_end <= step) {
            weight = hmm_sequence_weight(&job, ++sequence);
            sequence_end = job.offsets[sequence + 1];
        }
        const bool is_last = step == sequence_end - 1;
        double term = fmax(f, 0.0) * (is_last ? 1 : matrix.multiply(fmax(b, 0.0)));
        double z = all::sum(term), largest = INFINITY; /* which marks a plain step */
        if (z < HMM_LEAST_NORMALISER) {
            const hmm_wide own = hmm_unpack(f), predicted = matrix.multiply(hmm_unpack(b));
            largest = all::largest(own.exponent + predicted.exponent);
            term = own.mantissa * predicted.mantissa *
                   hmm_power(own.exponent + predicted.exponent - largest);
            z = all::sum(term);
        }
        const double factor = z > 0 ? weight / z : 0 * weight;
        if (is_state)
            hmm_write(job.posteriors, job.dtype, step, threadIdx.x, term * factor);
        if (job.factors && threadIdx.x == 0)
            ((double2 *)job.factors)[step] = {is_last ? 0 * weight : factor, largest};
    }
}

static __global__ __launch_bounds__(TILE *TILE_WARPS) void count_transitions(HMM_JOB) {
    __shared__ __align__(16) double f[TILE][TILE], b[TILE][TILE];
    __shared__ double2 factors[TILE];
    const hmm_direction &way = job.direction[HMM_FORWARD];
    const int lane = threadIdx.x, top = blockIdx.y * TILE, j = blockIdx.z * TILE + lane;
    const int own = threadIdx.y * OWN_ROWS, corner = (top + own) * job.pitch + j;
    const int64_t end = job.steps * (blockIdx.x + 1) / job.slots;
    double plain[OWN_ROWS] = {}, wide[OWN_ROWS] = {};
    for (int64_t first = job.steps * blockIdx.x / job.slots; first < end; first += TILE) {
        __syncthreads();
#pragma unroll
        for (int at = own; at < own + OWN_ROWS; at++) {
            const int64_t step = first + at;
            const double2 factor =
                step < end ? ((const double2 *)job.factors)[step] : double2{0, INFINITY};
            const double from = step < end && top + lane < job.states
                                    ? way.rows[step * job.states + top + lane]
                                    : 0;
            const double to = step < end && step + 1 < job.steps && j < job.states
                                  ? job.direction[HMM_BACKWARD].rows[(step + 1) * job.states + j]
                                  : 0;
            f[at][lane] = factor.y == INFINITY ? fmax(from, 0.0) * factor.x : from;
            b[at][lane] = factor.y == INFINITY ? fmax(to, 0.0) : to;
            if (lane == 0)
                factors[at] = factor;
        }
        __syncthreads();
        for (int at = 0; at < TILE; at++) {
            const double2 factor = factors[at];
            if (factor.y == INFINITY) {
#pragma unroll
                for (int i = 0; i < OWN_ROWS; i++)
                    plain[i] = fma(f[at][own + i], b[at][lane], plain[i]);
                continue;
            }
            const hmm_wide to = hmm_unpack(b[at][lane]);
#pragma unroll
            for (int i = 0; i < OWN_ROWS; i++) {
                const hmm_wide from = hmm_unpack(f[at][own + i]);
                const double exponent = to.exponent + way.exponents[corner + i * job.pitch];
                wide[i] = fma(factor.x * from.mantissa * to.mantissa,
                              hmm_power(from.exponent + exponent - factor.y), wide[i]);
            }
        }
    }
    double *partial = job.partials + (int64_t)blockIdx.x * job.pitch * job.pitch;
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) {
        const int at = corner + i * job.pitch;
        partial[at] = fma(way.plain[at], plain[i], way.mantissas[at] * wide[i]);
    }
}

/* Each warp of a block adds a share of the slots, for 32 entries of one row. */
static __global__ void add_transitions(HMM_JOB) {
    __shared__ double sums[SUM_THREADS / WARP][WARP];
    const int i = blockIdx.x, j = blockIdx.y * WARP + threadIdx.x;
    double sum = 0;
    for (int64_t slot = threadIdx.y; slot < job.slots; slot += blockDim.y)
        sum += job.partials[(slot * job.pitch + i) * job.pitch + j];
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && j < job.states) {
        for (unsigned warp = 1; warp < blockDim.y; warp++)
            sum += sums[warp][threadIdx.x];
        hmm_write(job.transitions, job.dtype, i, j, sum);
    }
}

static __global__ void add_starts(HMM_JOB) {
    double sum = 0;
    for (int64_t n = threadIdx.x; n < job.sequences; n += blockDim.x)
        if (hmm_length(&job, n))
            sum += hmm_read(job.posteriors, job.dtype, job.offsets[n], blockIdx.x);
    sum = team<0>::sum(sum);
    if (threadIdx.x == 0)
        hmm_write(job.starts, job.dtype, 0, blockIdx.x, sum);
}

ik_status hmm_cuda_smooth(const ik_queue *queue, const hmm_job *job) {
    const char *doing = "finding a hidden Markov model's posteriors";
    const auto posteriors = job->states <= 8      ? find_posteriors<8>
                            : job->states <= WARP ? find_posteriors<WARP>
                                                  : find_posteriors<0>;
    IK_TRY(ik_cuda_launch(queue, doing, posteriors, ik_ceil_div(job->steps, STEPS_PER_BLOCK),
                          job->pitch, 0, *job));
    if (job->starts.data)
        IK_TRY(ik_cuda_launch(queue, doing, add_starts, job->states, SUM_THREADS, 0, *job));
    if (!job->transitions.data)
        return IK_OK;
    const int tiles = job->pitch / TILE;
    IK_TRY(ik_cuda_launch(queue, doing, count_transitions, dim3(job->slots, tiles, tiles),
                          dim3(TILE, TILE_WARPS), 0, *job));
    return ik_cuda_launch(queue, doing, add_transitions, dim3(job->states, tiles),
                          dim3(WARP, SUM_THREADS / WARP), 0, *job);
}
