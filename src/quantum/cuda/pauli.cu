/* Pauli sums on a state: their expectations, and the adjoint that they seed.
 *
 * Up to a warp shares a segment, and a thread holds eight of its amplitudes. It reads their
 * partners again only when a term's flip differs from the last one's.
 */
#include "quantum/cuda/common.cuh"

namespace {

constexpr int HELD_BITS = 3, HELD = 1 << HELD_BITS;
static_assert(QUANTUM_SEGMENT_BITS - HELD_BITS <= WARP_BITS);

IK_INLINE int team_bits(int state_bits) {
    return (int)ik_max(0, ik_min(state_bits, QUANTUM_SEGMENT_BITS) - HELD_BITS);
}

/* A thread's amplitudes are first + (k << bits), for k below `count`. */
template <typename real> struct holding {
    int bits, count;
    int64_t unit, row;
    bool is_live;
    uint64_t first, flip = 0;
    const amplitude<real> *state;
    amplitude<real> partners[HELD];

    __device__ explicit holding(const quantum_job &job) {
        int segment_bits = quantum_segment_bits(job.bits);
        int64_t units = job.rows << segment_bits;
        bits = team_bits(job.bits);
        count = 1 << (int)ik_min(job.bits, HELD_BITS);
        is_live = thread_number() >> bits < units;
        unit = ik_min(thread_number() >> bits, units - 1);
        row = unit >> segment_bits;
        first = (uint64_t)(unit - (row << segment_bits)) << QUANTUM_SEGMENT_BITS |
                (threadIdx.x & ((1U << bits) - 1));
        state = (const amplitude<real> *)job.state + (row << job.bits);
        read();
    }

    __device__ void read() {
#pragma unroll
        for (int k = 0; k < HELD; k++)
            partners[k] = k < count ? state[(first + (k << bits)) ^ flip] : amplitude<real>{};
    }

    /* Calls visit(k, factor, partner): the term gives amplitude k their product. */
    template <typename Visit> __device__ void apply(quantum_term term, real scale, Visit visit) {
        if (term.flip != flip) {
            flip = term.flip;
            read();
        }
        bool is_imaginary = quantum_parity(term.flip & term.parity);
        unsigned held_parity = (unsigned)(term.parity >> bits);
        real factors[HELD] = {quantum_parity(first & term.parity) ? -scale : scale};
#pragma unroll
        for (int k = 0; k < HELD; k++) {
            if (k > 0)
                factors[k] = held_parity & k & -k ? -factors[k & (k - 1)] : factors[k & (k - 1)];
            amplitude<real> one = partners[k];
            visit(k, factors[k], is_imaginary ? amplitude<real>{one.im, -one.re} : one);
        }
    }
};

template <typename real>
__global__ void __launch_bounds__(BLOCK)
    expect_kernel(const __grid_constant__ quantum_job job, int first, int count, double *out) {
    holding<real> held(job);
    amplitude<real> own[HELD];
#pragma unroll
    for (int k = 0; k < HELD; k++)
        own[k] = held.partners[k];
    const int32_t *starts = job.program.sum_starts + first;
    int64_t units = job.rows << quantum_segment_bits(job.bits);
    for (int sum = 0; sum < count; sum++) {
        double total = 0;
        for (int i = starts[sum]; i < starts[sum + 1]; i++) {
            quantum_term term = job.program.terms[i];
            real share = 0;
            held.apply(term, (real)1, [&](int k, real sign, amplitude<real> partner) {
                share = fma(sign, fma(own[k].re, partner.re, own[k].im * partner.im), share);
            });
            total = fma(term.coefficient, (double)share, total);
        }
        total = sum_in_warp(total, held.bits);
        if (held.is_live && (threadIdx.x & ((1U << held.bits) - 1)) == 0)
            out[sum * units + held.unit] = total;
    }
}

template <typename real>
__global__ void __launch_bounds__(BLOCK) seed_kernel(const __grid_constant__ quantum_job job) {
    holding<real> held(job);
    amplitude<real> lambda[HELD] = {};
    for (int sum = 0; sum < job.sums; sum++) {
        double weight = job.expectations[sum * job.rows + held.row];
        for (int i = job.program.sum_starts[sum]; i < job.program.sum_starts[sum + 1]; i++) {
            quantum_term term = job.program.terms[i];
            held.apply(term, (real)(weight * term.coefficient),
                       [&](int k, real factor, amplitude<real> partner) {
                           lambda[k].re = fma(factor, partner.re, lambda[k].re);
                           lambda[k].im = fma(factor, partner.im, lambda[k].im);
                       });
        }
    }
    amplitude<real> *adjoint = (amplitude<real> *)job.adjoint + (held.row << job.bits);
#pragma unroll
    for (int k = 0; k < HELD; k++)
        if (held.is_live && k < held.count)
            adjoint[held.first + (k << held.bits)] = lambda[k];
}

unsigned grid_for(const quantum_job *job) {
    return blocks_for(job->rows << (quantum_segment_bits(job->bits) + team_bits(job->bits)));
}

} // namespace

ik_status quantum_cuda_expect(const ik_queue *queue, const quantum_job *job, int first, int count,
                              double *out) {
    return ik_cuda_launch(queue, "measuring a circuit", FOR_DTYPE(job, expect_kernel),
                          grid_for(job), BLOCK, 0, *job, first, count, out);
}

ik_status quantum_cuda_seed(const ik_queue *queue, const quantum_job *job) {
    return ik_cuda_launch(queue, "starting a circuit's gradient", FOR_DTYPE(job, seed_kernel),
                          grid_for(job), BLOCK, 0, *job);
}
