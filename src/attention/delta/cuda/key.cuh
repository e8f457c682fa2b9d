/* One key dimension of one chunk, in a thread's registers. */
#ifndef IK_ATTENTION_DELTA_CUDA_KEY_CUH
#define IK_ATTENTION_DELTA_CUDA_KEY_CUH

#include "attention/delta/cuda/plan.cuh"

#define DELTA_FUNCTION template <class Real> IK_DEVICE
#define DELTA_UNROLL _Pragma("unroll")
#define DELTA_KEY Real
#define DELTA_REAL Real
#define DELTA_SPLAT (Real)
#define DELTA_FMA fma
#include "attention/delta/key_gradients.h"

namespace delta {

/* The first `count` tokens of a column, from the element at offset `at`, and zeros after them. */
template <class Real>
IK_DEVICE void load_column(Real (&to)[CHUNK], const attention_rows &rows, int64_t at, int count) {
    auto load = [&](auto *from, auto widen) {
        from += at;
#pragma unroll
        for (int token = 0; token < CHUNK; token++, from += rows.view.row_stride)
            to[token] = (Real)widen(token < count ? *from : 0);
    };
    auto same = [](auto value) { return value; };
    if (rows.dtype == IK_BFLOAT16)
        load((const uint16_t *)rows.view.data, [](uint16_t x) { return ik_from_bfloat16(x); });
    else if (rows.dtype == IK_FLOAT16)
        load((const uint16_t *)rows.view.data,
             [](uint16_t x) { return fragments::Float16::widen(x).x; });
    else if (rows.dtype == IK_FLOAT32)
        load((const float *)rows.view.data, same);
    else
        load((const double *)rows.view.data, same);
}

template <class Real>
IK_DEVICE void store_column(const attention_rows &rows, int64_t at, const Real (&from)[CHUNK],
                            int count) {
    if (!rows.view.data)
        return;
    if (rows.dtype == (sizeof(Real) == 8 ? IK_FLOAT64 : IK_FLOAT32)) {
        Real *to = (Real *)rows.view.data + at;
#pragma unroll
        for (int token = 0; token < CHUNK; token++, to += rows.view.row_stride)
            if (token < count)
                *to = from[token];
        return;
    }
#pragma unroll
    for (int token = 0; token < CHUNK; token++, at += rows.view.row_stride)
        if (token < count)
            store_any(rows, at, from[token]);
}

template <class Real> IK_DEVICE void load_tokens(Real (&to)[CHUNK], const Real *from) {
#pragma unroll
    for (int token = 0; token < CHUNK; token += 4) {
        const Four<Real> four = *(const Four<Real> *)(from + token);
#pragma unroll
        for (int index = 0; index < 4; index++)
            to[token + index] = four.at[index];
    }
}

template <class Real> IK_DEVICE void store_tokens(Real *to, const Real (&from)[CHUNK]) {
#pragma unroll
    for (int at = 0; at < CHUNK; at += 4)
        *(Four<Real> *)(to + at) = {from[at], from[at + 1], from[at + 2], from[at + 3]};
}

/* Tokens past the sequence's end, and keys past the last, are zeros. */
template <class Real> struct Key {
    Real q[CHUNK], k[CHUNK], decay[CHUNK];
    int64_t from;
    int key, tokens; /* `tokens` is 0 for a key past the last */

    __device__ __forceinline__ int64_t offset(const attention_rows &rows,
                                              const attention_range &range) const {
        return attention_row(&rows, &range, from) + key * rows.view.column_stride;
    }

    /* Loads q and k, and returns the sum of the log decays that it has loaded: all of them unless
     * the chunk's `factors` are given and have them. With factors, q and k are normalised. */
    __device__ __forceinline__ Real load(const delta_job &job, const attention_range &range,
                                         int64_t first_token, int own_key,
                                         const Factors<Real> *factors) {
        const attention_problem &problem = job.problem;
        Real log_total = 0;
        from = first_token, key = own_key;
        tokens = key < problem.keys ? (int)ik_max(0, ik_min(CHUNK, range.length - from)) : 0;
        load_column(q, job.q, offset(job.q, range), tokens);
        load_column(k, job.k, offset(job.k, range), tokens);
        if (factors && !problem.gated_per_key) {
            load_tokens(decay, factors->decay);
        } else {
            load_column(decay, job.log_decay,
                        problem.gated_per_key ? offset(job.log_decay, range)
                                              : attention_row(&job.log_decay, &range, from),
                        problem.gated ? tokens : 0);
#pragma unroll
            for (int token = 0; token < CHUNK; token++) {
                log_total += decay[token];
                decay[token] = decay_of_log(decay[token]);
            }
        }
#pragma unroll
        for (int token = 0; factors && token < CHUNK; token++) {
            q[token] *= factors->q_norm[token];
            k[token] *= factors->k_norm[token];
        }
        return log_total;
    }

    /* This key's column of Q', K' or K". Returns d(-1, last). */
    __device__ __forceinline__ Real operand(Real (&to)[CHUNK], Operand which) const {
        Real product = 1;
#pragma unroll
        for (int index = 0; index < CHUNK; index++) {
            const int token = which == WRITE ? CHUNK - 1 - index : index;
            const Real before = product;
            product *= decay[token];
            to[token] = which == WRITE ? before * k[token]
                                       : product * (which == READ ? k[token] : q[token]);
        }
        return product;
    }
};

} // namespace delta

#endif
