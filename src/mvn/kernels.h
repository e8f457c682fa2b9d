/* What a back end does for the multivariate normal. The operators are built from these jobs. */
#ifndef IK_MVN_KERNELS_H
#define IK_MVN_KERNELS_H

#include "core/queue.h"
#include "mvn/view.h"

IK_BEGIN_C

#define MVN_HALF_LOG_TWO_PI 0.91893853320467274178

enum {
    MVN_RUN = 16,        /* terms in one run of a density's sums */
    MVN_PANEL = 32,      /* the largest matrix that the Cholesky kernel takes */
    MVN_PACKED_TAIL = 4, /* room for the normaliser after a packed factor */
};

/* Forward substitution, z = L^-1 (value - loc). Every kernel follows this one recurrence, which
 * is why a row's bits do not depend on which kernel took it:
 *
 *   z_i        = (value_i - loc_i, then one FMA with -L_ij z_j per j < i, ascending) * (1 / L_ii)
 *   squares    = one FMA per z_i^2, ascending, in runs of MVN_RUN that are added in order
 *   normaliser = fma(d, -log(2 pi) / 2, -(the sum of log L_ii, in the same runs))
 *   density    = fma(-1/2, squares, normaliser)
 */
typedef struct mvn_solve {
    mvn_batch batch;
    int dtype, d;
    mvn_view value, factor;
    mvn_view loc;      /* may be absent */
    mvn_view density;  /* may be absent */
    mvn_view solution; /* may be absent, or be `value`; gets z * (scale * weight) */
    mvn_view weight;   /* may be absent */
    double scale;
    bool reports; /* whether a NaN density sends its `index` to the status word */
    mvn_view index;

    /* With log_weights, `density` is that of a mixture, whose components lie these steps apart. */
    const void *log_weights;
    int64_t components, loc_step, factor_step;

    /* The back end's plan, and the memory for it. */
    int block;         /* the panel width of `packed`, or 0 to read the factors where they are */
    size_t work_bytes; /* for each of `threads` */
    int threads;
    char *work;
    mvn_view packed;
} mvn_solve;

#define MVN_SOLVE_VIEWS(job)                                                                 \
    MVN_VIEWS(&(job)->value, &(job)->factor, &(job)->loc, &(job)->density, &(job)->solution, \
              &(job)->weight, &(job)->index)

/* Copies factors into the order in which the blocked kernels read them. Panel p holds `block` rows
 * from p * block on, column after column up to the end of its diagonal block: -L_ij below the
 * diagonal and 1 / L_ii on it, padded with the identity. The normaliser follows the last panel. */
typedef struct mvn_pack {
    mvn_batch batch;
    int dtype, d, block;
    mvn_view factor, packed;
} mvn_pack;

IK_INLINE int mvn_panel_start(int block, int panel) {
    return block * block * (panel * (panel + 1) / 2);
}

IK_INLINE int mvn_packed_size(int block, int d) {
    return mvn_panel_start(block, (d + block - 1) / block) + MVN_PACKED_TAIL;
}

/* Sums over the rows, split among `slots` partial sums that lie out.row apart:
 *   without `right`   out_j  = scale * sum of left_j
 *   with it           out_ij = scale * sum of left_i right_j
 *   with `factor` too, out_ii also loses (the sum of weight) / L_ii.
 * How rows are dealt to the slots depends only on the two counts. */
typedef struct mvn_sum {
    mvn_batch batch;
    int dtype, d;
    mvn_view left, right, weight, factor, out;
    int64_t slots;
    double scale;
    bool lower;      /* the result is zero above the diagonal */
    bool in_float64; /* `out` is float64, whatever the dtype */
    bool adds;       /* to what `out` holds */
} mvn_sum;

/* out = the sum over the rows of float64 items of height x width. */
typedef struct mvn_fold {
    mvn_batch batch;
    int dtype, height, width;
    mvn_view in, out;
} mvn_fold;

/* The Cholesky factors of matrices of side up to MVN_PANEL, which may be done in place. A failure
 * fills the factor with NaN and sends the matrix's `index` to the status word. */
typedef struct mvn_cholesky {
    mvn_batch batch;
    int dtype, d;
    mvn_view in, out, index;
    bool lower_only; /* otherwise mirrored entries are compared and averaged */
} mvn_cholesky;

typedef enum mvn_map_kind {
    MVN_ZERO,
    MVN_IDENTITY,
    MVN_LOWER_OF_SYMMETRIC, /* mirrored entries averaged, or NaN if they differ; zeros above */
    MVN_MIRROR_LOWER,       /* the symmetric matrix with this lower triangle */
    MVN_CHECK_FACTOR        /* writes nothing, and reports `outer` of what is no Cholesky factor */
} mvn_map_kind;

/* One step, entry by entry, on items of height x width. */
typedef struct mvn_map {
    mvn_batch batch;
    int dtype, height, width;
    mvn_map_kind kind;
    mvn_view in, out;
} mvn_map;

/* A mixture's weights. `vector` is the logits, or the gradient that is being finished. */
typedef struct mvn_logits {
    int dtype;
    int64_t components;
    mvn_view vector;
    void *log_weights;
} mvn_logits;

/* Turns each dense row of `table`, the components' log densities, into
 * upstream * softmax(row + log_weights). */
typedef struct mvn_shares {
    mvn_batch batch;
    int dtype;
    int64_t components;
    mvn_view upstream;
    const void *log_weights;
    void *table;
} mvn_shares;

typedef struct mvn_kernels {
    /* Takes the rows of a job whose axes are merged, and sets `block` and `work_bytes`. */
    void (*plan_solve)(mvn_solve *job);
    ik_status (*pack)(const ik_queue *queue, const mvn_pack *job);
    ik_status (*solve)(const ik_queue *queue, const mvn_solve *job);
    ik_status (*sum)(const ik_queue *queue, const mvn_sum *job);
    ik_status (*fold)(const ik_queue *queue, const mvn_fold *job);
    ik_status (*cholesky)(const ik_queue *queue, const mvn_cholesky *job);
    ik_status (*map)(const ik_queue *queue, const mvn_map *job);
    /* log_weights = log_softmax(vector) */
    ik_status (*log_softmax)(const ik_queue *queue, const mvn_logits *job);
    /* vector -= exp(log_weights) * sum(vector) */
    ik_status (*log_softmax_backward)(const ik_queue *queue, const mvn_logits *job);
    ik_status (*shares)(const ik_queue *queue, const mvn_shares *job);
} mvn_kernels;

const mvn_kernels *mvn_cpu_kernels(ik_isa isa, int dtype);

/* From cuda/, from cuda/absent.c or from the checking back end. */
const mvn_kernels *mvn_gpu_kernels(void);

/* For plan_solve: takes as the rows the longest axis along which the factor is constant, or the
 * longest of all. */
void mvn_solve_take_rows(mvn_solve *job, mvn_axis_kind kind);

IK_END_C
#endif
