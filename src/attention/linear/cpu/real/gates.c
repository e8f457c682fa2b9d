/* The gradient of the log decays on a CPU, a chunk at a time.
 *
 * A token's is the sum of (q_i.k_j)(do_i.v_j) decay(j, i) over the pairs j < t <= i that its decay
 * comes between. The states at the chunk's ends stand for the tokens outside it. The shorter way,
 * a running sum of q.dq - k.dk, cancels, and loses the answer on a long sequence.
 */
#include "attention/linear/cpu/real/kernels.h"

enum { CHUNK = ATTENTION_CHUNK };

typedef struct buffers {
    real *q, *k, *v, *grad_out, *columns, *product, *state, *grad_state, *scores, *pairs;
    int key_pitch, value_pitch;
} buffers;

static void lay_out(buffers *work, ik_arena *arena, const attention_problem *problem) {
    int keys = work->key_pitch = (int)ik_round_up(padded(problem->keys), TILE_ROWS);
    int values = work->value_pitch = padded(problem->values + problem->normalize);
    work->q = IK_TAKE(arena, real, CHUNK * keys);
    work->k = IK_TAKE(arena, real, CHUNK * keys);
    work->v = IK_TAKE(arena, real, CHUNK * values);
    work->grad_out = IK_TAKE(arena, real, CHUNK * values);
    work->columns = IK_TAKE(arena, real, CHUNK * (int)ik_max(keys, values));
    work->product = IK_TAKE(arena, real, CHUNK * values);
    work->state = IK_TAKE(arena, real, keys * values);
    work->grad_state = IK_TAKE(arena, real, keys * values);
    work->scores = IK_TAKE(arena, real, CHUNK * CHUNK);
    work->pairs = IK_TAKE(arena, real, CHUNK * CHUNK);
}

size_t IK_REAL_NAME(attention_gates_scratch)(const attention_problem *problem) {
    buffers work;
    ik_arena arena = ik_arena_at(NULL);
    lay_out(&work, &arena, problem);
    return arena.peak;
}

static void load_chunk(const attention_gate_job *job, const attention_range *range,
                       const real *table, const buffers *work) {
    const attention_problem *problem = &job->problem;
    int keys = problem->keys, values = problem->values;
    memset(work->q, 0, (size_t)(work->columns - work->q) * sizeof(real));
    for (int index = 0; index < range->to - range->from; index++, table += TOKEN_FIELDS) {
        int64_t token = range->from + index;
        real *v = work->v + index * work->value_pitch;
        real *grad_out = work->grad_out + index * work->value_pitch;
        load_row(work->q + index * work->key_pitch, &job->q, attention_row(&job->q, range, token),
                 keys, table[TOKEN_WEIGHT]);
        load_row(work->k + index * work->key_pitch, &job->k, attention_row(&job->k, range, token),
                 keys, 1);
        load_row(v, &job->v, attention_row(&job->v, range, token), values, 1);
        load_row(grad_out, &job->grad_out, attention_row(&job->grad_out, range, token), values, 1);
        if (problem->normalize) {
            v[values] = 1;
            grad_out[values] = table[TOKEN_EXTRA];
        }
    }
    held_state held = {work->state, keys, 0, values, work->value_pitch, false, problem->normalize};
    load_state(&held, attention_state_at_edge(problem, range, false, &job->initial,
                                              &job->checkpoints, CHUNK, false));
    held.data = work->grad_state;
    load_state(&held, attention_state_at_edge(problem, range, true, &job->grad_final,
                                              &job->grad_checkpoints, CHUNK, false));
}

/* forms[t] = left_t^T state right_t */
static void through_state(const buffers *work, const real *left, const real *state,
                          const real *right, int tokens, int keys, double *forms) {
    int pitch = work->value_pitch;
    multiply(work->product, pitch, left, work->key_pitch, state, pitch, tokens, pitch, keys);
    for (int token = 0; token < tokens; token++)
        forms[token] = dot(work->product + token * pitch, right + token * pitch, pitch);
}

/* The products of each row of `left` with the rows of `right` that come before it. */
static void score(const buffers *work, real *to, const real *left, const real *right, int pitch,
                  int tokens, int depth) {
    transpose_rows(work->columns, right, CHUNK, depth, pitch);
    for (int first = 0; first < tokens; first += ATTENTION_STEP)
        multiply(to + first * CHUNK, CHUNK, left + first * pitch, pitch, work->columns, CHUNK,
                 ATTENTION_STEP, first + ATTENTION_STEP, depth);
}

static void run_chunk(void *context, int64_t task, int thread) {
    const attention_gate_job *job = context;
    const attention_problem *problem = &job->problem;
    attention_range range = attention_locate(problem, CHUNK, task);
    int tokens = (int)(range.to - range.from), keys = problem->keys;
    if (tokens <= 0)
        return;
    const real *table =
        (const real *)problem->table + attention_table_row(problem, &range, range.from);
    buffers work;
    ik_arena arena = ik_arena_at(problem->scratch + (size_t)thread * problem->scratch_bytes);
    lay_out(&work, &arena, problem);
    load_chunk(job, &range, table, &work);

    double from_before[CHUNK], to_after[CHUNK], across = 0;
    through_state(&work, work.q, work.state, work.grad_out, tokens, keys, from_before);
    through_state(&work, work.k, work.grad_state, work.v, tokens, keys, to_after);
    for (int at = 0; at < keys * work.value_pitch; at += work.value_pitch)
        across += dot(work.state + at, work.grad_state + at, work.value_pitch);
    score(&work, work.scores, work.q, work.k, work.key_pitch, tokens, keys);
    score(&work, work.pairs, work.grad_out, work.v, work.value_pitch, tokens,
          problem->values + problem->normalize);

    /* decays[j] is from token j to token i, and `head` from before the chunk. */
    double gradient[CHUNK] = {0}, decays[CHUNK], head = 1;
    for (int i = 0; i < tokens; i++, table += TOKEN_FIELDS) {
        double decay = (double)table[TOKEN_DECAY] + table[TOKEN_DECAY_LOW];
        head *= decay;
        double sum = head * from_before[i];
        for (int j = 0; j < i; j++) {
            decays[j] *= decay;
            gradient[j] += sum;
            sum += decays[j] * work.scores[i * CHUNK + j] * work.pairs[i * CHUNK + j];
        }
        gradient[i] = sum;
        decays[i] = 1;
    }
    double sum = head * across, poison = attention_nan_if_malformed(problem, 1);
    for (int t = 0; t < tokens; t++) {
        ik_store_double(job->per_token.view.data, job->per_token.dtype,
                        attention_row(&job->per_token, &range, range.from + t),
                        poison * (gradient[t] + sum));
        sum += decays[t] * to_after[t];
    }
}

ik_status IK_REAL_NAME(attention_gates)(const ik_queue *queue, const attention_gate_job *job) {
    const attention_problem *problem = &job->problem;
    return ik_parallel_for(threads_for(problem), queue->cancel,
                           attention_range_count(problem, CHUNK), run_chunk, (void *)job);
}
