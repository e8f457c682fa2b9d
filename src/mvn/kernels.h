/* What a back end does for the multivariate normal. The operators are built from these jobs. */
#ifndef IK_MVN_KERNELS_H
#define IK_MVN_KERNELS_H

#include "mvn/batch.h"
#include "runtime/queue.h"

IK_BEGIN_C

#define MVN_HALF_LOG_TWO_PI 0.91893853320467274178

enum {
    MVN_RUN = 16,        /* terms in one run of a density's sums */
    MVN_PANEL = 32,      /* the columns of a large Cholesky factor that are found together */
    MVN_PACKED_TAIL = 4, /* room for the normaliser after a packed factor */
};

/* How many entries come before the first whole run of d, once d is padded to a multiple of 4. */
IK_INLINE int mvn_head(int d) {
    return (d + 3) / 4 * 4 % MVN_RUN;
}

/* Whether a run ends with entry i. */
IK_INLINE bool mvn_ends_run(int i, int d) {
    return i + 1 >= d || (i + 1) % MVN_RUN == mvn_head(d);
}

/* What a solve outputs: z itself and the density, or one of two steps of the gradient. Those two
 * need rows that share their factor. */
typedef enum mvn_goal {
    MVN_WHITEN,
    /* `solution` gets the score L^-T z in place of z, with the bits of a second solve against the
     * reversed transpose. It is summed along the last outer axis, ascending, if it has no stride
     * there; the value must then repeat along that axis, and the mean along the rows. */
    MVN_SCORE,
    /* Sums over the rows in float64, each of `slots` for a consecutive share of them. An item of
     * `moments` has d + 2 rows of d: the lower triangle of the sum of weight * (z z^T - I), the sum
     * of weight * z, and the sum of weight. Its other entries are not written. */
    MVN_MOMENTS
} mvn_goal;

/* Forward substitution, z = L^-1 (value - loc). Every kernel follows this one recurrence, which
 * is why a row's bits do not depend on which kernel took it:
 *
 *   z_i        = (value_i - loc_i, then one FMA with -L_ij z_j per j < i, ascending) * (1 / L_ii)
 *   squares    = one FMA per z_i^2, ascending, in runs (mvn_ends_run) that are added in order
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

    mvn_goal goal;
    mvn_view moments; /* the slots lie moments.row apart */
    int64_t slots;
    bool adds; /* to what `moments` holds */

    /* With components, `density` is that of a mixture, whose parameters lie these steps apart. */
    const void *logits;
    int64_t components, logit_step, loc_step, factor_step;

    /* The back end's plan, and the memory for it. */
    int block;         /* the panel width of `packed`, or 0 to read the factors where they are */
    size_t work_bytes; /* for each of `threads` */
    int threads;
    char *work;
    mvn_view packed;
    const void *log_weights; /* of a mixture with packed factors */
} mvn_solve;

#define MVN_SOLVE_VIEWS(job)                                                                 \
    MVN_VIEWS(&(job)->value, &(job)->factor, &(job)->loc, &(job)->density, &(job)->solution, \
              &(job)->weight, &(job)->index, &(job)->moments)

IK_INLINE bool mvn_sums_states(const mvn_solve *job) {
    int last = job->batch.axes - 1;
    return job->goal == MVN_SCORE && job->solution.stride[last] == 0 && job->batch.length[last] > 1;
}

/* Copies factors into the order in which the blocked kernels read them. A panel holds `block` rows,
 * column after column up to the end of its diagonal block: -L_ij below the diagonal and 1 / L_ii on
 * it, padded with the identity to a multiple of 4. Rows that do not fill a panel make a narrower
 * one, which comes first. The normaliser follows the last panel. */
typedef struct mvn_pack {
    mvn_batch batch;
    int dtype, d, block;
    mvn_view factor, packed;
} mvn_pack;

/* Where a whole panel starts, after a narrow one of `head` rows. */
IK_INLINE int mvn_panel_start(int block, int head, int panel) {
    return head * head + block * (head * panel + block * (panel * (panel + 1) / 2));
}

IK_INLINE int mvn_packed_size(int block, int d) {
    return mvn_panel_start(block, mvn_head(d) % block, (d + 3) / block) + MVN_PACKED_TAIL;
}

/* Sums over the rows, split among `slots` partial sums that lie out.row apart:
 *   without `right`   out_j  = scale * sum of left_j
 *   with it           out_ij = scale * sum of left_i right_j
 *   with `factor` too, out_ii also loses (the sum of weight) / L_ii.
 * How rows are assigned to the slots depends only on the two counts. */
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
    bool lower; /* the result is zero above the diagonal, where `in` is not read */
} mvn_fold;

/* Cholesky factors, which up to a side of MVN_PANEL may be done in place. A failure puts NaN on the
 * factor's diagonal and sends the matrix's `index` to the status word. */
typedef struct mvn_cholesky {
    mvn_batch batch;
    int dtype, d;
    mvn_view in, out, index;
    bool lower_only; /* otherwise mirrored entries are compared and averaged */
} mvn_cholesky;

typedef enum mvn_map_kind {
    MVN_ZERO,
    MVN_IDENTITY,
    MVN_LOWER,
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
typedef struct mvn_responsibilities {
    mvn_batch batch;
    int dtype;
    int64_t components;
    mvn_view upstream;
    const void *log_weights;
    void *table;
} mvn_responsibilities;

typedef struct mvn_kernels {
    /* Takes the rows of a job whose axes are merged, unless its goal has chosen them, and sets
     * `block` and `work_bytes`. */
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
    ik_status (*responsibilities)(const ik_queue *queue, const mvn_responsibilities *job);
    int largest_cholesky;          /* for one job, and at least MVN_PANEL */
    int largest_fused_gradient[2]; /* the greatest d for MVN_SCORE and MVN_MOMENTS: float32, float64
                                    */
} mvn_kernels;

const mvn_kernels *mvn_cpu_kernels(ik_isa isa, int dtype);

/* From cuda/, from cuda/absent.c or from the checking back end. */
const mvn_kernels *mvn_gpu_kernels(void);

/* For plan_solve: takes as the rows the longest axis along which the factor is constant, or the
 * longest of all. */
void mvn_solve_take_rows(mvn_solve *job, mvn_axis_kind kind);

IK_END_C
#endif
