/* One key dimension of one chunk, in a thread's registers. */
#ifndef IK_ATTENTION_DELTA_CUDA_KEY_CUH
#define IK_ATTENTION_DELTA_CUDA_KEY_CUH

#include "attention/delta/cuda/plan.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#define DELTA_FUNCTION template <class Real> IK_DEVICE
#define DELTA_UNROLL _Pragma("unroll")
#define DELTA_KEY Real
#define DELTA_REAL Real
#define DELTA_SPLAT (Real)
#define DELTA_FMA fma
#include "attention/delta/key_gradients.h"

namespace delta {

/* Calls visit(token, element) for the first `count` tokens of a column, from offset `at`. A whole
 * chunk takes one instruction for each address. */
template <class Element, class Visit>
IK_DEVICE void for_tokens(const attention_rows &rows, int64_t at, int count, Visit visit) {
    Element *element = (Element *)rows.view.data + at;
    if (const int stride = (int)rows.view.row_stride;
        count == CHUNK && stride == rows.view.row_stride) {
#pragma unroll
        for (int token = 0; token < CHUNK; token++)
            visit(token, element[(int64_t)stride * token]);
        return;
    }
#pragma unroll
    for (int token = 0; token < CHUNK; token++, element += rows.view.row_stride)
        if (token < count)
            visit(token, *element);
}

/* With zeros after the first `count`. */
template <class Element, class Wide>
IK_DEVICE void load_elements(Wide (&to)[CHUNK], const attention_rows &rows, int64_t at, int count) {
#pragma unroll
    for (Wide &element : to)
        element = 0;
    for_tokens<const Element>(rows, at, count,
                              [&](int token, const Element &from) { to[token] = from; });
}

template <class Real>
IK_DEVICE void widen_column(Real (&to)[CHUNK], const uint32_t (&from)[CHUNK], int dtype) {
#pragma unroll
    for (int token = 0; token < CHUNK; token++)
        to[token] = widen_half(from[token], dtype);
}

/* The same for any float dtype. */
template <class Real>
IK_DEVICE void load_column(Real (&to)[CHUNK], const attention_rows &rows, int64_t at, int count) {
    if (rows.dtype == IK_FLOAT32) {
        load_elements<float>(to, rows, at, count);
    } else if (rows.dtype == IK_FLOAT64) {
        load_elements<double>(to, rows, at, count);
    } else {
        uint32_t halves[CHUNK];
        load_elements<uint16_t>(halves, rows, at, count);
        widen_column(to, halves, rows.dtype);
    }
}

template <class Real>
IK_DEVICE void store_column(const attention_rows &rows, int64_t at, const Real (&from)[CHUNK],
                            int count) {
    auto store = [&](int token, auto &to) {
        using Element = std::decay_t<decltype(to)>;
        to = (Element)(std::conditional_t<sizeof(Element) == 8, Real, float>)from[token];
    };
    if (!rows.view.data)
        return;
    if (rows.dtype == IK_FLOAT32)
        for_tokens<float>(rows, at, count, store);
    else if (rows.dtype == IK_BFLOAT16)
        for_tokens<__nv_bfloat16>(rows, at, count, store);
    else if (rows.dtype == IK_FLOAT16)
        for_tokens<__half>(rows, at, count, store);
    else
        for_tokens<double>(rows, at, count, store);
}

/* Asks for a quarter of a token's q, k and gates, whose loads would else wait one after another. */
IK_DEVICE void prefetch_inputs(const delta_job &job, const attention_range &range, int thread) {
    const int64_t token = range.from + thread / 4, key = thread % 4 * (MMA_KEYS / 4);
    auto ask = [&](const attention_rows &rows) {
        const int size = rows.dtype == IK_FLOAT64 ? 8 : rows.dtype == IK_FLOAT32 ? 4 : 2;
        const int64_t at = attention_row(&rows, &range, token) + key * rows.view.column_stride;
        if (token < range.to && key < rows.view.columns)
            prefetch_line((const char *)rows.view.data + size * at);
    };
    ask(job.q), ask(job.k), ask(job.log_decay);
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

/* Tokens past the sequence's end, and keys past the last, are zeros. IS_HALF says that q and k
 * have 16 bits: then all the loads are under way before the first is awaited. */
template <class Real, bool IS_HALF = false> struct Key {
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
        uint32_t halves[2][CHUNK];
        if constexpr (IS_HALF) {
            load_elements<uint16_t>(halves[0], job.q, offset(job.q, range), tokens);
            load_elements<uint16_t>(halves[1], job.k, offset(job.k, range), tokens);
        } else {
            load_column(q, job.q, offset(job.q, range), tokens);
            load_column(k, job.k, offset(job.k, range), tokens);
        }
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
                if constexpr (IS_HALF)
                    decay[token] =
                        fast_exp2(decay[token] <= 0 ? decay[token] * (float)M_LOG2E : NAN);
                else
                    decay[token] = decay_of_log(decay[token]);
            }
        }
        if constexpr (IS_HALF) {
            widen_column(q, halves[0], problem.dtype);
            widen_column(k, halves[1], problem.dtype);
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
