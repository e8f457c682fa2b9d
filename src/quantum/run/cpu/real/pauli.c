/* Pauli sums on a state in memory: their expectations, and the adjoint that they seed.
 *
 * Lanes run along one row's reals. Real number k of a term's result is a sign times real number
 * k ^ flip of the state, where the sign is the parity of k & mask; see real_term. A segment is
 * summed in BLOCK vectors, whose lanes are then added in order.
 */
#include "quantum/run/cpu/real/common.h"

enum { BLOCK = 4, BLOCK_REALS = BLOCK * LANES, SEGMENTS_PER_TASK = 32 };

typedef struct real_term {
    uint64_t flip, mask;
    real coefficient;
} real_term;

/* Times -i, (re, im) becomes (im, -re): one more bit of both the flip and the mask. */
IK_INLINE real_term on_reals(const quantum_term *term, double weight) {
    uint64_t is_imaginary = (uint64_t)quantum_parity(term->flip & term->parity);
    return (real_term){term->flip << 1 | is_imaginary, term->parity << 1 | is_imaginary,
                       (real)(term->coefficient * weight)};
}

static const real signs[2] = {1, -1};

IK_INLINE real sign_at(const real_term *term, uint64_t k) {
    return signs[quantum_parity(k & term->mask)];
}

/* The coefficient, with each lane's sign. */
IK_INLINE vreal lane_coefficients(const real_term *term) {
    vmask bits = lane_numbers() & (real_bits)(term->mask & (LANES - 1));
    for (int shift = LANES / 2; shift; shift /= 2)
        bits ^= bits >> shift;
    return vselect((bits & 1) != 0, vsplat(-term->coefficient), vsplat(term->coefficient));
}

IK_INLINE vreal partners(const real *psi, uint64_t k, uint64_t flip, bool shuffles) {
    vreal values = vload(psi + (k ^ (flip & ~(uint64_t)(LANES - 1))));
    return shuffles ? vshuffle(values, lane_numbers() ^ (real_bits)(flip & (LANES - 1))) : values;
}

IK_INLINE vreal expect_term(const real *psi, uint64_t first, uint64_t end, real_term term,
                            bool shuffles) {
    vreal sums[BLOCK] = {0}, total = {0};
    for (uint64_t k = first; k < end; k += BLOCK_REALS) {
        vreal sign = vsplat(sign_at(&term, k));
        IK_UNROLL for (uint64_t j = 0; j < BLOCK; j++) {
            uint64_t at = k + j * LANES;
            sums[j] = vfma(sign * vload(psi + at), partners(psi, at, term.flip, shuffles), sums[j]);
        }
    }
    IK_UNROLL for (uint64_t j = 0; j < BLOCK; j++) {
        total = vfma(vsplat(sign_at(&term, j * LANES)), sums[j], total);
    }
    return total * lane_coefficients(&term);
}

static double expect_sum(const quantum_program *program, int sum, const real *psi, uint64_t first,
                         uint64_t end) {
    double total = 0;
    for (int i = program->sum_starts[sum]; i < program->sum_starts[sum + 1]; i++) {
        real_term term = on_reals(&program->terms[i], 1);
        vreal shares = term.flip & (LANES - 1) ? expect_term(psi, first, end, term, true)
                                               : expect_term(psi, first, end, term, false);
        IK_UNROLL for (int half = LANES / 2; half; half /= 2) {
            shares += vshuffle(shares, lane_numbers() ^ half);
        }
        total += shares[0];
    }
    return total;
}

IK_INLINE void seed_term(const real *psi, real *lambda, uint64_t first, uint64_t end,
                         real_term term, bool shuffles) {
    vreal coefficients[2][BLOCK], in_lanes = lane_coefficients(&term);
    IK_UNROLL for (uint64_t j = 0; j < BLOCK; j++) {
        coefficients[0][j] = in_lanes * sign_at(&term, j * LANES);
        coefficients[1][j] = -coefficients[0][j];
    }
    for (uint64_t k = first; k < end; k += BLOCK_REALS) {
        const vreal *coefficient = coefficients[quantum_parity(k & term.mask)];
        IK_UNROLL for (uint64_t j = 0; j < BLOCK; j++) {
            uint64_t at = k + j * LANES;
            vreal partner = partners(psi, at, term.flip, shuffles);
            vstore(lambda + at, vfma(coefficient[j], partner, vload(lambda + at)));
        }
    }
}

static void seed_sum(const quantum_program *program, int sum, double weight, const real *psi,
                     real *lambda, uint64_t first, uint64_t end) {
    for (int i = program->sum_starts[sum]; i < program->sum_starts[sum + 1]; i++) {
        real_term term = on_reals(&program->terms[i], weight);
        if (term.flip & (LANES - 1))
            seed_term(psi, lambda, first, end, term, true);
        else
            seed_term(psi, lambda, first, end, term, false);
    }
}

typedef struct pauli_call {
    const quantum_job *job;
    int first, count;
    double *out; /* NULL to seed */
} pauli_call;

static void run_segments(void *context, int64_t task, int thread) {
    (void)thread;
    const pauli_call *call = context;
    const quantum_job *job = call->job;
    int segment_bits = quantum_segment_bits(job->bits);
    int64_t units = job->rows << segment_bits, last = ik_min(units, (task + 1) * SEGMENTS_PER_TASK);
    uint64_t length = quantum_bit(job->bits - segment_bits + 1);
    for (int64_t unit = task * SEGMENTS_PER_TASK; unit < last; unit++) {
        int64_t row = unit >> segment_bits;
        uint64_t first = (uint64_t)(unit - (row << segment_bits)) * length, end = first + length;
        const real *psi = (const real *)job->state + (row << (job->bits + 1));
        if (call->out) {
            for (int i = 0; i < call->count; i++)
                call->out[i * units + unit] =
                    expect_sum(&job->program, call->first + i, psi, first, end);
            continue;
        }
        real *lambda = (real *)job->adjoint + (row << (job->bits + 1));
        memset(lambda + first, 0, length * sizeof *lambda);
        for (int sum = 0; sum < job->sums; sum++)
            seed_sum(&job->program, sum, job->expectations[sum * job->rows + row], psi, lambda,
                     first, end);
    }
}

static ik_status run(const ik_queue *queue, pauli_call call) {
    int64_t units = call.job->rows << quantum_segment_bits(call.job->bits);
    return ik_parallel_for(queue->threads, NULL, ik_ceil_div(units, SEGMENTS_PER_TASK),
                           run_segments, &call);
}

ik_status IK_REAL_NAME(quantum_expect)(const ik_queue *queue, const quantum_job *job, int first,
                                       int count, double *out) {
    return run(queue, (pauli_call){job, first, count, out});
}

ik_status IK_REAL_NAME(quantum_seed)(const ik_queue *queue, const quantum_job *job) {
    return run(queue, (pauli_call){.job = job});
}
