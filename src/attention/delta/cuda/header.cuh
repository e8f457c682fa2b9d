/* Finishing a record's header, by one warp. Lanes j and 16 + j both stand for token j. */
#ifndef IK_ATTENTION_DELTA_CUDA_HEADER_CUH
#define IK_ATTENTION_DELTA_CUDA_HEADER_CUH

#include "attention/delta/cuda/key.cuh"
#include "attention/delta/cuda/mma/tiles.cuh"

namespace delta {

/* Token j's column of P and of L, before normalising. What lies above a diagonal is ignored. */
template <class Real> struct Column {
    Real p[CHUNK], l[CHUNK];
    Real q_squares, k_squares;
    Real entering, leaving, total; /* decays that the operands lack */
};

template <class Real> struct alignas(16) HeaderScratch {
    Real p[CHUNK][CHUNK], l[CHUNK][CHUNK];
    Real q_norm[CHUNK], k_norm[CHUNK], beta[CHUNK], write[CHUNK];
};

/* This lane's token's beta, and its decay if the keys share one. */
template <class Real> struct Gates {
    Real beta = 0, decay = 1;

    __device__ __forceinline__ Gates(const delta_job &job, const attention_range &range,
                                     int64_t *bad_index) {
        const int64_t token = range.from + threadIdx.x % CHUNK;
        if (token >= range.to)
            return;
        beta = 1;
        if (job.problem.has_beta)
            beta = (Real)attention_checked_beta(attention_scalar(&job.beta, &range, token));
        if (job.problem.gated && !job.problem.gated_per_key)
            decay = decay_of_log(
                load_any<Real>(job.log_decay, attention_row(&job.log_decay, &range, token)));
        if (isnan(beta + decay))
            ik_cuda_report_bad_index(bad_index, attention_bad_token(&job.problem, &range, token));
    }
};

template <bool AS_TILES, class Real>
IK_DEVICE void store_matrix(Real *matrix, const Real (&column)[CHUNK]) {
    if constexpr (AS_TILES)
        store_tile_row((char *)matrix, TILE_BYTES, threadIdx.x % CHUNK, column);
    else
        store_tokens(matrix + threadIdx.x % CHUNK * CHUNK, column);
}

template <class Real>
IK_DEVICE Real dot_first(const Real *row, const Real (&column)[CHUNK], int count) {
    Real sum = 0;
#pragma unroll
    for (int at = 0; at < CHUNK; at += 4) {
        if (at >= count)
            break;
        const Four<Real> four = *(const Four<Real> *)(row + at);
#pragma unroll
        for (int index = 0; index < 4; index++)
            sum = at + index < count ? fma(four.at[index], column[at + index], sum) : sum;
    }
    return sum;
}

template <bool AS_TILES, class Real>
IK_DEVICE void write_header(Header<Real> *header, HeaderScratch<Real> &scratch,
                            const delta_job &job, Column<Real> &own, Gates<Real> gates) {
    const int j = threadIdx.x % CHUNK;
    const bool is_late = threadIdx.x % WARP >= CHUNK;
    const Real scale = (Real)attention_nan_if_malformed(&job.problem, job.scale);
    const Real q_norm = job.problem.normalize_qk ? inverse_norm(own.q_squares) : 1;
    const Real k_norm = job.problem.normalize_qk ? inverse_norm(own.k_squares) : 1;
    Factors<Real> &factors = header->factors;
    __syncwarp();
    if (is_late) {
        scratch.q_norm[j] = factors.q_norm[j] = q_norm;
        scratch.k_norm[j] = factors.k_norm[j] = k_norm;
        scratch.beta[j] = factors.beta[j] = gates.beta;
        factors.decay[j] = gates.decay;
        factors.query[j] = scale * q_norm * own.entering;
        factors.read[j] = k_norm * own.entering;
        scratch.write[j] = factors.write[j] = k_norm * own.leaving;
        if (j == 0)
            factors.total = own.total;
    }
    __syncwarp();
    const bool is_fused = AS_TILES && job.problem.has_beta && !job.is_backward;
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        own.p[i] = i >= j ? scale * k_norm * scratch.q_norm[i] * own.p[i] : 0;
        (is_late ? scratch.p : scratch.l)[i][j] =
            is_late ? own.p[i] : k_norm * scratch.k_norm[i] * own.l[i];
    }
    if (is_late && !is_fused)
        store_matrix<AS_TILES>(header->scores, own.p);
    if (!job.problem.has_beta)
        return;
    __syncwarp();
    /* Column j of each inverse, by substitution. They differ only in where beta comes in. */
    const bool is_reverse = is_late && job.is_backward;
    Real inverse[CHUNK], weighted[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        const Real sum = dot_first(scratch.l[i], weighted, i), beta = scratch.beta[i];
        inverse[i] = i == j ? 1 : is_reverse ? -beta * sum : -sum;
        weighted[i] = is_reverse ? inverse[i] : beta * inverse[i];
    }
    if (is_fused) {
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            inverse[i] =
                is_late ? dot_first(scratch.p[i], weighted, i + 1) : scratch.write[i] * weighted[i];
    }
    if (!is_late || is_reverse || is_fused)
        store_matrix<AS_TILES>(!is_late   ? header->inverse
                               : is_fused ? header->scores
                                          : header->reverse_inverse,
                               inverse);
}

} // namespace delta

#endif
