/* A chunk on a CPU: its matrices, named as in kernels.h, and its products with the state. */
#ifndef IK_ATTENTION_DELTA_CPU_CHUNK_H
#define IK_ATTENTION_DELTA_CPU_CHUNK_H

#include "attention/common/cpu/real/lookahead.h"
#include "attention/delta/kernels.h"

enum { CHUNK = DELTA_CHUNK };

#define take_chunk IK_REAL_NAME(delta_take_chunk)
#define expect_chunk IK_REAL_NAME(delta_expect_chunk)
#define expect_tokens IK_REAL_NAME(delta_expect_tokens)
#define load_tokens IK_REAL_NAME(delta_load_tokens)
#define store_tokens IK_REAL_NAME(delta_store_tokens)
#define prepare_chunk IK_REAL_NAME(delta_prepare_chunk)
#define solve_chunk IK_REAL_NAME(delta_solve_chunk)
#define start_state IK_REAL_NAME(delta_start_state)
#define finish_state IK_REAL_NAME(delta_finish_state)
#define advance_state IK_REAL_NAME(delta_advance_state)

/* Some columns of one head of one sequence. Rows of keys and of values are padded with zeros. */
typedef struct delta_task {
    const ik_queue *queue;
    const delta_job *job;
    attention_range range;
    int key_pitch, value_pitch, first_column, columns;
    real *spare; /* CHUNK rows of the larger pitch */
    lookahead next;
} delta_task;

/* Tokens past the sequence's end are zeros that do not decay. */
typedef struct chunk {
    int64_t from;
    int tokens;
    real beta[CHUNK];
    real *q, *k, *decay;     /* a row for each token */
    real *total, *total_low; /* d(-1, last), and what rounding took from it */
    real *reads;             /* Q' above K' */
    real *writes;            /* K"^T */
    real *scores;            /* P above L; what lies past their diagonals means nothing */
    real *out, *residual;    /* O above R */
    real *update;            /* U */
} chunk;

IK_INLINE int delta_pitch(int count) {
    return (int)ik_round_up(padded(count), TILE_ROWS);
}

void take_chunk(chunk *own, const delta_task *task, ik_arena *arena);

/* Lists the inputs of the chunk that starts at `from`, for advance_state to prefetch, in place of
 * what was listed. The second adds columns of another tensor. */
void expect_chunk(delta_task *task, int64_t from);
void expect_tokens(delta_task *task, const attention_rows *rows, int64_t from, int first,
                   int count);

/* `count` columns from `first` on, of the chunk's tokens. Loading fills the padding with zeros. */
void load_tokens(delta_task *task, const chunk *own, real *to, const attention_rows *rows,
                 int first, int count, real factor);
void store_tokens(delta_task *task, const chunk *own, const attention_rows *rows, const real *from,
                  int first, int count, real factor);

/* Loads the chunk that starts at token `from`, and works out all that needs no state. */
void prepare_chunk(delta_task *task, chunk *own, int64_t from);

/* R and U, and if asked O. */
void solve_chunk(delta_task *task, const chunk *own, const real *state, bool with_outputs);

/* to = d(-1, last) from + a b, where `a` has `pitch` columns, of which `depth` count. */
void advance_state(delta_task *task, const chunk *own, real *to, const real *from, const real *a,
                   int pitch, const real *b, int depth);

/* Moves the task's part of its sequence's state into or out of key_pitch rows of value_pitch. */
void start_state(const delta_task *task, real *state, const attention_states *from);
void finish_state(const delta_task *task, real *state, const attention_states *to);

#endif
