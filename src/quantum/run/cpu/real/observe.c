/* Pauli sums on single-tile states, with a row in each lane: their values, and the adjoints they
 * seed.
 *
 * Successive terms with the same partners share one sweep. A term sums blocks of 16 amplitudes in
 * order, and a sum adds its terms in order, in double.
 */
#include "quantum/run/cpu/real/common.h"
#include "quantum/run/signs.h"

enum { MOST_TERMS = 32 }; /* in a sweep */

typedef struct sweep {
    int first, count; /* among the program's terms */
    vreal values[MOST_TERMS];
} sweep;

static const real signs_of_four[16][4] = {
    {1, 1, 1, 1},   {-1, 1, 1, 1},   {1, -1, 1, 1},   {-1, -1, 1, 1},
    {1, 1, -1, 1},  {-1, 1, -1, 1},  {1, -1, -1, 1},  {-1, -1, -1, 1},
    {1, 1, 1, -1},  {-1, 1, 1, -1},  {1, -1, 1, -1},  {-1, -1, 1, -1},
    {1, 1, -1, -1}, {-1, 1, -1, -1}, {1, -1, -1, -1}, {-1, -1, -1, -1},
};

/* Returns the sign of the block's first amplitude. */
IK_INLINE vreal read_signs(const quantum_term *term, uint64_t block, vreal signs[4]) {
    IK_UNROLL for (int j = 0; j < 4; j++) {
        signs[j] = vsplat(signs_of_four[term->parity & 15][j]);
    }
    return vsplat(signs_of_four[quantum_parity(term->parity & block)][0]);
}

IK_INLINE amplitude partner_of(const amplitude *psi, uint64_t place, bool times_minus_i) {
    amplitude partner = psi[place];
    return times_minus_i ? (amplitude){partner.im, -partner.re} : partner;
}

/* Sets the values of as many terms from `first` on as can share a sweep. */
static void expect_terms(const quantum_job *job, const amplitude *psi, int first, sweep *out) {
    const quantum_term *terms = job->program.terms + first;
    int most = (int)ik_min(MOST_TERMS, job->program.sum_starts[job->sums] - first), count = 1;
    out->values[0] = vsplat(0);
    for (; count < most && have_same_partners(terms, terms + count); count++)
        out->values[count] = vsplat(0);
    out->first = first, out->count = count;
    bool times_minus_i = is_imaginary(terms);
    for (uint64_t block = 0; block < quantum_bit(job->bits); block += QUANTUM_HELD) {
        vreal products[QUANTUM_HELD], signs[4];
        IK_UNROLL for (uint64_t k = 0; k < QUANTUM_HELD; k++) {
            amplitude partner = partner_of(psi, (block + k) ^ terms->flip, times_minus_i);
            products[k] = vfma(psi[block + k].re, partner.re, psi[block + k].im * partner.im);
        }
        for (int i = 0; i < count; i++) {
            vreal sign = read_signs(&terms[i], block, signs);
            out->values[i] = vfma(sign, signed_sum(products, signs), out->values[i]);
        }
    }
}

static void expect_sum(const quantum_job *job, const amplitude *psi, int sum, sweep *known,
                       double totals[LANES]) {
    memset(totals, 0, LANES * sizeof *totals);
    for (int i = job->program.sum_starts[sum]; i < job->program.sum_starts[sum + 1]; i++) {
        if (i >= known->first + known->count)
            expect_terms(job, psi, i, known);
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] +=
                job->program.terms[i].coefficient * known->values[i - known->first][lane];
    }
}

void IK_REAL_NAME(quantum_observe)(const quantum_job *job, const lane_rows *rows,
                                   const amplitude *psi) {
    sweep known;
    known.first = known.count = 0;
    for (int i = 0; i < job->observables; i++) {
        quantum_observable observable = job->program.observables[i];
        double means[LANES], squares[LANES];
        expect_sum(job, psi, observable.sum, &known, means);
        if (observable.is_variance)
            expect_sum(job, psi, observable.sum + 1, &known, squares);
        for (int lane = 0; lane < rows->count; lane++)
            VIEW_AT(job->out, rows->row[lane], observable.column) =
                (real)(observable.is_variance ? squares[lane] - means[lane] * means[lane]
                                              : means[lane]);
    }
}

/* Adds each waiting term times its value, applied to psi, and leaves none waiting. */
static void seed_terms(const quantum_job *job, const amplitude *psi, amplitude *lambda,
                       sweep *waiting) {
    if (waiting->count == 0)
        return;
    const quantum_term *terms = job->program.terms + waiting->first;
    bool times_minus_i = is_imaginary(terms);
    for (uint64_t block = 0; block < quantum_bit(job->bits); block += QUANTUM_HELD) {
        vreal factors[QUANTUM_HELD] = {0}, signs[4];
        for (int i = 0; i < waiting->count; i++) {
            vreal sign = read_signs(&terms[i], block, signs);
            add_signed(factors, sign * waiting->values[i], signs);
        }
        IK_UNROLL for (uint64_t k = 0; k < QUANTUM_HELD; k++) {
            amplitude partner = partner_of(psi, (block + k) ^ terms->flip, times_minus_i);
            lambda[block + k].re = vfma(factors[k], partner.re, lambda[block + k].re);
            lambda[block + k].im = vfma(factors[k], partner.im, lambda[block + k].im);
        }
    }
    waiting->first += waiting->count;
    waiting->count = 0;
}

static void seed_sum(const quantum_job *job, const amplitude *psi, amplitude *lambda, int sum,
                     const double weights[LANES], sweep *waiting) {
    const quantum_term *terms = job->program.terms;
    for (int i = job->program.sum_starts[sum]; i < job->program.sum_starts[sum + 1]; i++) {
        if (waiting->count == MOST_TERMS || !have_same_partners(&terms[waiting->first], &terms[i]))
            seed_terms(job, psi, lambda, waiting);
        for (int lane = 0; lane < LANES; lane++)
            waiting->values[waiting->count][lane] = (real)(weights[lane] * terms[i].coefficient);
        waiting->count++;
    }
}

void IK_REAL_NAME(quantum_seed_single_tile)(const quantum_job *job, const lane_rows *rows,
                                            const amplitude *psi, amplitude *lambda) {
    sweep known, waiting;
    known.first = known.count = waiting.first = waiting.count = 0;
    for (int i = 0; i < job->observables; i++) {
        quantum_observable observable = job->program.observables[i];
        double weights[LANES], by_mean[LANES];
        for (int lane = 0; lane < LANES; lane++)
            weights[lane] = 2 * (double)VIEW_AT(job->out, rows->row[lane], observable.column);
        if (observable.is_variance) {
            expect_sum(job, psi, observable.sum, &known, by_mean);
            for (int lane = 0; lane < LANES; lane++)
                by_mean[lane] *= -2 * weights[lane];
            seed_sum(job, psi, lambda, observable.sum, by_mean, &waiting);
        }
        seed_sum(job, psi, lambda, observable.sum + observable.is_variance, weights, &waiting);
    }
    seed_terms(job, psi, lambda, &waiting);
}
