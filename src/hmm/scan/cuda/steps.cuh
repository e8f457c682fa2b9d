/* The steps of a scan, taken by a block with a thread for each state.
 *
 * Floor per step: K^2 FMAs in float64 and K exponentials; but a run is one chain, so its time is
 * the latency of a step. WIDTH is 8 or 32 for a block of one warp, whose threads keep their columns
 * of the matrix in registers, and 0 for any size. A sum takes the states modulo 4 apart, ascending.
 */
#ifndef IK_HMM_SCAN_CUDA_STEPS_CUH
#define IK_HMM_SCAN_CUDA_STEPS_CUH

#include "hmm/scan/segments.h"
#include "primitives/cuda/warp.cuh"
#include "runtime/cuda/launch.cuh"

#include <isokern/hmm.h>

ik_status hmm_cuda_prepare(const ik_queue *queue, const hmm_job *job);
ik_status hmm_cuda_scan(const ik_queue *queue, const hmm_job *job);
ik_status hmm_cuda_smooth(const ik_queue *queue, const hmm_job *job);
ik_status hmm_cuda_trace(const ik_queue *queue, const hmm_job *job);

#define HMM_JOB const __grid_constant__ hmm_job job
#define HMM_KERNEL(width) __global__ __launch_bounds__(width ? WARP : IK_HMM_MAX_STATES) void

IK_DEVICE double largest_of_lanes(double value) {
#if __CUDA_ARCH__ >= 800
    /* With a negative number's other bits flipped, doubles are ordered as integers are. */
    const int high = __double2hiint(value), flip = high >> 31, key = high ^ (flip & INT32_MAX);
    const int top = __reduce_max_sync(ALL_LANES, key), sign = top >> 31;
    const unsigned low = key == top ? __double2loint(value) ^ flip : 0;
    return __hiloint2double(top ^ (sign & INT32_MAX), __reduce_max_sync(ALL_LANES, low) ^ sign);
#else
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = fmax(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
#endif
}

/* What the threads of a block do together. All of them must call each function. */
template <int WIDTH> struct team {
    static constexpr int MOST = WIDTH ? WARP : IK_HMM_MAX_STATES;

    IK_DEVICE void sync() { WIDTH ? __syncwarp() : __syncthreads(); }

    IK_DEVICE bool any(bool value) {
        return WIDTH ? __any_sync(ALL_LANES, value) : __syncthreads_or(value);
    }

    /* Puts each warp's value in one lane of every warp. */
    IK_DEVICE double across_warps(double value, double neutral) {
        __shared__ double values[WARP];
        __syncthreads();
        if (threadIdx.x % WARP == 0)
            values[threadIdx.x / WARP] = value;
        __syncthreads();
        return threadIdx.x % WARP < blockDim.x / WARP ? values[threadIdx.x % WARP] : neutral;
    }

    /* The values may not be NaN. */
    IK_DEVICE double largest(double value) {
        value = largest_of_lanes(value);
        return WIDTH ? value : largest_of_lanes(across_warps(value, -INFINITY));
    }

    IK_DEVICE double sum(double value) {
        value = sum_of_lanes(value);
        return WIDTH ? value : sum_of_lanes(across_warps(value, 0));
    }

    /* Every thread's values, valid until the next call: the second ones lie MOST further on. */
    IK_DEVICE const double *share(double first, const double *second = nullptr) {
        __shared__ __align__(16) double values[2 * MOST];
        sync();
        values[threadIdx.x] = first;
        if (second)
            values[MOST + threadIdx.x] = *second;
        sync();
        return values;
    }
};

/* A thread's column of a direction's matrix. */
template <int WIDTH> struct column {
    using all = team<WIDTH>;
    const hmm_direction &way;
    const int pitch, states, first, end;
    double held[WIDTH ? WIDTH : 1];

    __device__ __forceinline__ column(const hmm_job &job, int direction)
        : way(job.direction[direction]), pitch(job.pitch), states(job.states),
          first(way.first[threadIdx.x]), end(way.end[threadIdx.x]) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            held[i] = way.plain[i * WARP + threadIdx.x];
    }

    __device__ __forceinline__ double multiply(double own) const {
        const double *row = all::share(own), *entries = way.plain + threadIdx.x;
        double sums[4] = {};
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            sums[i % 4] = fma(row[i], held[i], sums[i % 4]);
#pragma unroll 4
        for (int i = 0; !WIDTH && i < states; i += 4)
#pragma unroll
            for (int k = 0; k < 4; k++)
                sums[k] = fma(row[i + k], __ldg(entries + (i + k) * pitch), sums[k]);
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }

    __device__ __forceinline__ hmm_wide multiply(hmm_wide own) const {
        const double *mantissas = all::share(own.mantissa, &own.exponent);
        const double *exponents = mantissas + all::MOST;
        hmm_wide sum = {0, -INFINITY};
        for (int i = first; i < end; i++)
            sum.exponent =
                fmax(sum.exponent, exponents[i] + __ldg(way.exponents + i * pitch + threadIdx.x));
        for (int i = first; i < end; i++) {
            const int at = i * pitch + threadIdx.x;
            const double power = hmm_power(exponents[i] + __ldg(way.exponents + at) - sum.exponent);
            sum.mantissa = fma(mantissas[i] * __ldg(way.mantissas + at), power, sum.mantissa);
        }
        return sum;
    }

    /* The largest of row + column, and in `chosen` the lowest state that gives it. */
    __device__ __forceinline__ double maximise(double own, int &chosen) const {
        const double *row = all::share(own);
        double best = -INFINITY;
        chosen = 0;
        const auto consider = [&](int i, double entry) {
            const double score = row[i] + entry;
            if (score > best) {
                best = score;
                chosen = i;
            }
        };
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            consider(i, held[i]);
#pragma unroll 16
        for (int i = first; !WIDTH && i < end; i++)
            consider(i, __ldg(way.plain + i * pitch + threadIdx.x));
        return best;
    }
};

/* A thread's emissions along a run, loaded a step before they are needed. NaN becomes +infinity. */
struct emission_reader {
    static constexpr int PREFETCHED = 12;
    const char *next;
    int64_t stride;
    int left;
    bool is_wide;
    double wide = -INFINITY;
    float narrow = -INFINITY;

    __device__ __forceinline__ emission_reader(const hmm_job &job, hmm_run run) {
        is_wide = job.dtype == IK_FLOAT64;
        const int size = is_wide ? sizeof wide : sizeof narrow;
        next = (const char *)job.emissions.data +
               size * ik_view_offset(job.emissions, run.first, threadIdx.x);
        stride = size * job.emissions.row_stride * (run.direction == HMM_FORWARD ? 1 : -1);
        left = (int)threadIdx.x < job.states ? (int)run.count : 0;
        take();
    }

    __device__ __forceinline__ double take() {
        const double value = is_wide ? wide : narrow;
        if (left > PREFETCHED)
            asm volatile("prefetch.global.L1 [%0];" ::"l"(next + PREFETCHED * stride));
        if (left > 0 && is_wide)
            wide = *(const double *)next;
        else if (left > 0)
            narrow = *(const float *)next;
        next += stride;
        left--;
        return value < INFINITY ? value : INFINITY;
    }
};

/* What a run took out of its weights. A step that is bad or impossible spoils the first. */
struct taken_out {
    double log, exponent;
};

/* Takes the largest exponent out. With no path left, the scan goes on from equal weights. */
template <int WIDTH> IK_DEVICE hmm_wide rescale(hmm_wide own, bool is_state, taken_out &taken) {
    const double largest = team<WIDTH>::largest(own.exponent);
    taken.exponent += largest;
    if (largest == -INFINITY)
        return {1, is_state ? 0 : -INFINITY};
    return {own.mantissa, own.exponent - largest};
}

template <int WIDTH>
IK_DEVICE taken_out sum_paths(const hmm_job &job, const column<WIDTH> &matrix, hmm_run run,
                              double &weight, int64_t *bad_index) {
    using all = team<WIDTH>;
    const bool is_state = (int)threadIdx.x < job.states;
    const int sign = run.direction == HMM_FORWARD ? 1 : -1, count = (int)run.count;
    const double least = matrix.way.least[threadIdx.x];
    const bool keeps = run.is_kept && matrix.way.rows && is_state;
    double *kept = matrix.way.rows + run.first * job.states + threadIdx.x;
    emission_reader emissions(job, run);
    taken_out taken = {0, 0};
    bool is_wide = false;
    for (int done = 0; done < count; done++, kept += sign * job.states) {
        double emission = emissions.take();
        const double shift = all::largest(emission);
        emission = isfinite(shift) ? emission - shift : 0;
        taken.log += shift < INFINITY ? shift : NAN;
        if (shift == INFINITY && threadIdx.x == 0)
            ik_cuda_report_bad_index(bad_index, run.first + sign * done);
        const bool is_last = run.is_last && done == count - 1;
        if (!is_wide && !is_last) {
            const double row = fmax(weight, 0.0) * exp(emission), next = matrix.multiply(row);
            const double largest = all::largest(next < least ? INFINITY : next);
            if (largest > 0 && largest < INFINITY) {
                const double exponent = hmm_split(largest).exponent;
                taken.exponent += exponent;
                weight = next * hmm_power(-exponent);
                if (keeps)
                    *kept = row;
                continue;
            }
        }
        const hmm_wide before = hmm_unpack(weight), factor = hmm_wide_exp(emission);
        const hmm_wide row =
            rescale<WIDTH>({before.mantissa * factor.mantissa, before.exponent + factor.exponent},
                           is_state, taken);
        if (keeps)
            *kept = hmm_pack(row.mantissa, row.exponent);
        if (is_last) {
            taken.log += log(all::sum(row.mantissa * hmm_power(row.exponent)));
            break;
        }
        const hmm_wide next = rescale<WIDTH>(matrix.multiply(row), is_state, taken);
        weight = hmm_pack(next.mantissa, next.exponent);
        is_wide = all::any(weight < least);
    }
    return taken;
}

/* Rounds as the CPU's recursion does. */
template <int WIDTH>
IK_DEVICE double best_path(const hmm_job &job, const column<WIDTH> &matrix, hmm_run run,
                           double &weight, int64_t *bad_index) {
    using all = team<WIDTH>;
    emission_reader emissions(job, run);
    double scale = 0;
    for (int64_t step = run.first, end = step + run.count; step < end; step++) {
        const double emission = emissions.take();
        double row = emission < INFINITY ? weight + emission : INFINITY;
        const double largest = all::largest(row);
        row = isfinite(largest) ? row - largest : 0;
        scale += largest < INFINITY ? largest : NAN;
        if (largest == INFINITY && threadIdx.x == 0)
            ik_cuda_report_bad_index(bad_index, step);
        int chosen;
        if (run.is_last && step == end - 1)
            chosen = -(int)all::largest(row == 0 ? -(double)threadIdx.x : -INFINITY);
        else
            weight = matrix.maximise(row, chosen);
        if (run.is_kept && (int)threadIdx.x < job.states)
            job.previous[step * job.states + threadIdx.x] = (uint16_t)chosen;
    }
    return scale;
}

#endif
