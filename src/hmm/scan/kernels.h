/* What a back end does for the recursions.
 *
 * A scan carries a vector of K weights through a sequence. A step multiplies it by the emissions,
 * stores that as the step's row, and multiplies it by the transition matrix. Going backward is the
 * same with the matrix transposed, and Viterbi is the same with (max, +) for (+, *).
 *
 * A sequence is cut into segments, counted from its own first step, which run side by side. A chain
 * usually forgets where it began, so a segment starts from a guess: the result of the steps just
 * before it. Each guess is then compared with what the previous segment really ended with, and the
 * segment runs again unless every weight agrees. A product with a non-negative matrix cannot widen
 * the ratios between two vectors, so agreement at the boundary holds at every later step.
 */
#ifndef IK_HMM_SCAN_KERNELS_H
#define IK_HMM_SCAN_KERNELS_H

#include "runtime/queue.h"
#include "runtime/view.h"

IK_BEGIN_C

enum { HMM_FORWARD, HMM_BACKWARD };

/* Vectors here have `pitch` entries, and matrices `pitch` rows of them. Weights are packed as in
 * weights.h, or for Viterbi are logs. */
typedef struct hmm_direction {
    /* The matrix of a step, over its largest entry: as plain numbers and as wide ones. */
    double *plain, *mantissas, *exponents;
    int32_t *first, *end; /* for each column, the rows outside which it is zero */
    double *least;        /* for each column, the least result that plain arithmetic can trust */
    double *initial;
    double *rows; /* [T, K], or NULL */

    /* For each boundary: what the segment after it ran from, and the one before it ended with. */
    double *entries, *exits;
    int32_t *stale;    /* whether the entry has changed since that run */
    double *transfers; /* the exits from each single state, then a row of their exponents */
} hmm_direction;

typedef struct hmm_job {
    int dtype, lengths_dtype, states, pitch, directions;
    bool is_viterbi;
    int64_t steps, sequences, segment, warm_up;
    ik_view emissions, start, transition, lengths;
    ik_view upstream; /* a factor for each sequence's posteriors and counts */
    ik_view likelihood, posteriors, starts, transitions, path;

    hmm_direction direction[2];
    int64_t *offsets; /* [N + 1] */
    int64_t *owners;  /* the sequence of each boundary, or -1 */
    double *shifts;   /* the logs taken out of the start and of the matrix; NaN for bad inputs */
    double *scales;   /* for each segment, the log taken out of its weights */
    double *totals;   /* [N]: the likelihoods in float64 */

    uint16_t *previous; /* [T, K]: the best state at a step, given the state at the next */
    uint16_t *links;    /* the same across a whole segment, for each boundary */

    int64_t slots;    /* shares of the steps, whose counts of transitions are added in order */
    double *partials; /* a matrix for each */
    double *factors;  /* [T, 2]: the wide number that turns a step's products into its counts */

    int threads;
    size_t work_bytes; /* for each of them */
    char *work;
} hmm_job;

typedef struct hmm_kernels {
    /* Sets the pitch, segment, warm_up and slots, and takes the memory that only it needs. */
    void (*plan)(hmm_job *job, ik_arena *arena);
    /* The tables, the scans and the likelihoods. */
    ik_status (*scan)(const ik_queue *queue, const hmm_job *job);
    /* The posteriors and the counts, from the rows of both directions. */
    ik_status (*smooth)(const ik_queue *queue, const hmm_job *job);
    /* The path, from `previous`. */
    ik_status (*trace)(const ik_queue *queue, const hmm_job *job);
} hmm_kernels;

extern const hmm_kernels hmm_cpu_kernels;

/* From cuda/, from cuda/absent.c or from the checking back end. */
const hmm_kernels *hmm_gpu_kernels(void);

IK_INLINE double hmm_read(ik_view view, int dtype, int64_t row, int64_t column) {
    int64_t at = ik_view_offset(view, row, column);
    return dtype == IK_FLOAT64 ? ((const double *)view.data)[at] : ((const float *)view.data)[at];
}

IK_INLINE void hmm_write(ik_view view, int dtype, int64_t row, int64_t column, double value) {
    int64_t at = ik_view_offset(view, row, column);
    if (dtype == IK_FLOAT64)
        ((double *)view.data)[at] = value;
    else
        ((float *)view.data)[at] = (float)value;
}

IK_END_C
#endif
