/* The sizes and the tensors of an attention call, as back ends see them. */
#ifndef IK_ATTENTION_COMMON_PROBLEM_H
#define IK_ATTENTION_COMMON_PROBLEM_H

#include "runtime/queue.h"
#include "runtime/view.h"

#include <isokern/attention.h>

/* A tensor [B, T, H, width]: a [T, width] view for each row of the batch and each head. */
typedef struct attention_rows {
    ik_view view;
    int64_t batch_stride, head_stride;
    int dtype;
    int group; /* if above 1, this many value heads share each of the tensor's heads */
} attention_rows;

/* States [index, H, K, V] with normalizers [index, H, K]. Either pointer may be NULL. */
typedef struct attention_states {
    void *matrix, *normalizer;
    int64_t matrix_strides[4], normalizer_strides[3];
} attention_states;

typedef struct attention_problem {
    int64_t batch, tokens, heads, sequences, segment; /* the heads are those of v */
    int keys, values, dtype, state_dtype;
    bool normalize, normalize_qk, gated, gated_per_key, has_beta;
    /* NULL, or the checked bounds of packed sequences, then 1 if the caller's were malformed. */
    int64_t *bounds;
    void *table;   /* NULL, or [H, B T, TOKEN_FIELDS] */
    char *scratch; /* scratch_bytes: in linear/ for each thread, and in delta/ in all */
    size_t scratch_bytes;
    int threads;
} attention_problem;

#endif
