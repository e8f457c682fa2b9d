/* Gaussian densities and moments. Neighbouring threads have neighbouring states, so they read one
 * row of x together, and adjacent parameters and weights.
 *
 * Floor per step and state: window^2 / 2 FMAs in float64 for each, and the table's 8 bytes.
 * A density's sums ascend over the window; a slot's moments ascend over its steps.
 */
#include "hmm/gaussian/kernels.h"
#include "primitives/cuda/warp.cuh"
#include "runtime/cuda/launch.cuh"

constexpr int THREADS = 128, OWN_STEPS = 4, LEAST_SLOT = 256, MOST_SLOTS = 2048, ADDING_WARPS = 16;

template <bool DIAGONAL> __global__ void find_densities(const hmm_emission_job job) {
    const hmm_shape shape = job.shape;
    const int64_t state = thread_in_grid() % shape.states;
    const int64_t first = thread_in_grid() / shape.states * OWN_STEPS;
    const auto parameter = [&](int64_t at) {
        return __ldg(job.parameters + at * shape.states + state);
    };
    int64_t windows[OWN_STEPS];
    double squares[OWN_STEPS] = {};
#pragma unroll
    for (int s = 0; s < OWN_STEPS; s++)
        windows[s] = first + s < job.steps ? job.windows[first + s] : -1;
    const auto value = [&](int s, int j) {
        return windows[s] < 0 ? 0 : __ldg(job.x + windows[s] + j);
    };
    for (int j = 0; DIAGONAL && j < shape.window; j++) {
        const double origin = parameter(HMM_ORIGIN + j), scale = parameter(hmm_map_at(shape) + j);
#pragma unroll
        for (int s = 0; s < OWN_STEPS; s++) {
            const double z = (value(s, j) - origin) * scale;
            squares[s] = fma(z, z, squares[s]);
        }
    }
    for (int top = 0; !DIAGONAL && top < shape.features; top += HMM_BLOCK) {
        double z[HMM_BLOCK][OWN_STEPS] = {};
        const int end = min(shape.window - shape.features + top + HMM_BLOCK, shape.window);
        for (int j = 0; j < end; j++) {
            double differences[OWN_STEPS];
#pragma unroll
            for (int s = 0; s < OWN_STEPS; s++)
                differences[s] = value(s, j) - parameter(HMM_ORIGIN + j);
#pragma unroll
            for (int i = 0; i < HMM_BLOCK; i++) {
                const double entry = parameter(hmm_map_at(shape) + (top + i) * shape.window + j);
#pragma unroll
                for (int s = 0; s < OWN_STEPS; s++)
                    z[i][s] = fma(entry, differences[s], z[i][s]);
            }
        }
#pragma unroll
        for (int at = 0; at < HMM_BLOCK * OWN_STEPS; at++) {
            const double one = z[at / OWN_STEPS][at % OWN_STEPS];
            squares[at % OWN_STEPS] = fma(one, one, squares[at % OWN_STEPS]);
        }
    }
#pragma unroll
    for (int s = 0; s < OWN_STEPS; s++)
        if (first + s < job.steps)
            job.table[(first + s) * shape.states + state] =
                windows[s] < 0 ? 0 : fma(-0.5, squares[s], parameter(HMM_NORMALISER));
}

/* A state's moments are cut into squares of the triangle, or into pieces of the diagonal. */
static __host__ __device__ int64_t pieces_of(hmm_shape shape) {
    const int64_t side = ik_ceil_div(shape.window + 1, HMM_BLOCK);
    return shape.is_diagonal ? side : side * (side + 1) / 2;
}

template <bool DIAGONAL> __global__ void sum_moments(const hmm_emission_job job) {
    const hmm_shape shape = job.shape;
    const int64_t state = thread_in_grid() % shape.states, rest = thread_in_grid() / shape.states;
    const int64_t slot = rest / pieces_of(shape);
    if (slot >= job.slots)
        return;
    int left = (int)(rest % pieces_of(shape)), top = DIAGONAL ? left : 0;
    while (!DIAGONAL && left > top)
        left -= ++top;
    /* The rows' entries of the window, and then the columns'. */
    const auto entry = [&](int at) { return (at < HMM_BLOCK ? top : left - 1) * HMM_BLOCK + at; };
    constexpr int ENTRIES = DIAGONAL ? HMM_BLOCK : 2 * HMM_BLOCK;
    double centres[ENTRIES], sums[HMM_BLOCK][HMM_BLOCK] = {};
#pragma unroll
    for (int at = 0; at < ENTRIES; at++)
        centres[at] = job.parameters[(hmm_centre_at(shape) + min(entry(at), shape.window - 1)) *
                                         shape.states +
                                     state];
    const int64_t end = job.steps * (slot + 1) / job.slots;
#pragma unroll 2
    for (int64_t step = job.steps * slot / job.slots; step < end; step++) {
        const int64_t window = __ldg(job.windows + step);
        const double weight = window < 0 ? 0 : __ldg(job.table + step * shape.states + state);
        double r[ENTRIES];
#pragma unroll
        for (int at = 0; at < ENTRIES; at++)
            r[at] = window >= 0 && entry(at) < shape.window
                        ? __ldg(job.x + window + entry(at)) - centres[at]
                        : 1;
#pragma unroll
        for (int i = 0; i < HMM_BLOCK; i++) {
            const double weighted = weight * r[i];
            if constexpr (DIAGONAL) {
                sums[i][0] = fma(weighted, r[i], sums[i][0]);
                sums[i][1] += weighted;
            } else {
#pragma unroll
                for (int j = 0; j < HMM_BLOCK; j++)
                    sums[i][j] = fma(weighted, r[HMM_BLOCK + j], sums[i][j]);
            }
        }
    }
    double *partial = job.partials + slot * hmm_moment_count(shape) * shape.states + state;
#pragma unroll
    for (int at = 0; at < HMM_BLOCK * HMM_BLOCK; at++) {
        const int row = entry(at / HMM_BLOCK), j = at % HMM_BLOCK;
        const int i = DIAGONAL && j ? shape.window : row,
                  column = DIAGONAL ? row : left * HMM_BLOCK + j;
        if (row <= shape.window && (DIAGONAL ? j < 2 : column <= row))
            partial[hmm_moment_at(shape, i, column) * shape.states] = sums[at / HMM_BLOCK][j];
    }
}

/* Each warp of a block adds a share of the slots, for 32 sums. */
static __global__ void add_slots(const hmm_emission_job job) {
    __shared__ double sums[ADDING_WARPS][WARP];
    const int64_t count = hmm_moment_count(job.shape), all = count * job.shape.states;
    const int64_t at = thread_in_grid();
    double sum = 0;
    for (int64_t slot = threadIdx.y; at < all && slot < job.slots; slot += ADDING_WARPS)
        sum += job.partials[slot * all + at];
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && at < all) {
        for (int warp = 1; warp < ADDING_WARPS; warp++)
            sum += sums[warp][threadIdx.x];
        job.moments[at % job.shape.states * count + at / job.shape.states] = sum;
    }
}

static void plan(hmm_emission_job *job) {
    job->slots = ik_min(hmm_most_slots(job, LEAST_SLOT), MOST_SLOTS);
}

static ik_status densities(const ik_queue *queue, const hmm_emission_job *job) {
    const int64_t threads = ik_ceil_div(job->steps, OWN_STEPS) * job->shape.states;
    return ik_cuda_launch(queue, "finding a hidden Markov model's emissions",
                          job->shape.is_diagonal ? find_densities<true> : find_densities<false>,
                          ik_ceil_div(threads, THREADS), THREADS, 0, *job);
}

static ik_status moments(const ik_queue *queue, const hmm_emission_job *job) {
    const char *doing = "summing a hidden Markov model's moments";
    const hmm_shape shape = job->shape;
    IK_TRY(ik_cuda_launch(queue, doing, shape.is_diagonal ? sum_moments<true> : sum_moments<false>,
                          ik_ceil_div(job->slots * pieces_of(shape) * shape.states, THREADS),
                          THREADS, 0, *job));
    return ik_cuda_launch(queue, doing, add_slots,
                          ik_ceil_div(hmm_moment_count(shape) * shape.states, WARP),
                          dim3(WARP, ADDING_WARPS), 0, *job);
}

const hmm_emission_kernels *hmm_gpu_emission_kernels(void) {
    static const hmm_emission_kernels kernels = {true, plan, densities, moments};
    return &kernels;
}
