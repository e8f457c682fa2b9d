/* Pauli sums on the 16 amplitudes that a thread holds, of a state in shared or global memory.
 *
 * A term pairs each amplitude with a partner. Successive terms with the same partners share the
 * loads.
 */
#ifndef IK_QUANTUM_RUN_CUDA_PAULI_CUH
#define IK_QUANTUM_RUN_CUDA_PAULI_CUH

#include "quantum/run/cuda/inline_program.cuh"
#include "quantum/run/signs.h"

/* A thread's amplitude k has the index first + (k << bits); index i is at state[i << spacing]. */
template <typename real, typename Index> struct thread_amplitudes {
    const amplitude<real> *state;
    Index first;
    int bits, spacing;

    __device__ amplitude<real> at(int k, Index flip) const {
        return state[((first + ((Index)k << bits)) ^ flip) << spacing];
    }

    /* A term's partners are its flip, and in the lowest bit whether it is imaginary. */
    static constexpr Index NO_PARTNERS = ~(Index)0;

    static __device__ Index partners_of(const quantum_term &term) {
        return (Index)term.flip << 1 | quantum_parity((Index)(term.flip & term.parity));
    }

    __device__ amplitude<real> partner(int k, Index partners) const {
        amplitude<real> one = at(k, partners >> 1);
        return partners & 1 ? amplitude<real>{one.im, -one.re} : one;
    }

    /* Returns the parity of amplitude 0. */
    __device__ unsigned read_signs(const quantum_term &term, real signs[HELD_BITS]) const {
#pragma unroll
        for (int j = 0; j < HELD_BITS; j++)
            signs[j] = negated_if((unsigned)((Index)term.parity >> bits) >> j, (real)1);
        return quantum_parity(first & (Index)term.parity);
    }
};

/* A thread's share of expectations. */
template <typename real, typename Index> struct pauli_expectation {
    const thread_amplitudes<real, Index> held;
    Index partners = thread_amplitudes<real, Index>::NO_PARTNERS;
    real products[HELD];

    __device__ double share_of(const quantum_job &job, int sum) {
        double total = 0;
#pragma unroll 1
        for (int i = PART(job, sum_starts)[sum], end = PART(job, sum_starts)[sum + 1]; i < end;
             i++) {
            quantum_term term = PART(job, terms)[i];
            if (held.partners_of(term) != partners) {
                partners = held.partners_of(term);
#pragma unroll
                for (int k = 0; k < HELD; k++) {
                    amplitude<real> own = held.at(k, 0), other = held.partner(k, partners);
                    products[k] = fma(own.re, other.re, own.im * other.im);
                }
            }
            real signs[HELD_BITS];
            unsigned is_odd = held.read_signs(term, signs);
            real share = negated_if(is_odd, signed_sum(products, signs));
            total = fma(term.coefficient, (double)share, total);
        }
        return total;
    }
};

/* Adds sums, applied to the state, to a thread's amplitudes of the adjoint. End with `flush`. */
template <typename real, typename Index> struct adjoint_seed {
    const thread_amplitudes<real, Index> held;
    Index partners = 0;
    real factors[HELD] = {};
    amplitude<real> lambda[HELD] = {};

    __device__ void flush() {
#pragma unroll
        for (int k = 0; k < HELD; k++) {
            amplitude<real> other = held.partner(k, partners);
            lambda[k].re = fma(factors[k], other.re, lambda[k].re);
            lambda[k].im = fma(factors[k], other.im, lambda[k].im);
            factors[k] = 0;
        }
    }

    __device__ void add(const quantum_job &job, int sum, double weight) {
#pragma unroll 1
        for (int i = PART(job, sum_starts)[sum], end = PART(job, sum_starts)[sum + 1]; i < end;
             i++) {
            quantum_term term = PART(job, terms)[i];
            if (held.partners_of(term) != partners)
                flush();
            partners = held.partners_of(term);
            real signs[HELD_BITS];
            unsigned is_odd = held.read_signs(term, signs);
            add_signed(factors, negated_if(is_odd, (real)(weight * term.coefficient)), signs);
        }
    }
};

#endif
