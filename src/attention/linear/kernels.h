/* What a back end does for linear attention.
 *
 * The output and the gradients of q, k and v are all one scan, out_t = x_t^T M_t, where M takes
 * in y_t z_t^T token by token. With D the gradient of S, and do that of the output:
 *
 *   kind        x   y   z   M    direction
 *   OUTPUT      q   k   v   S    forward
 *   GRAD_QUERY  do  v   k   S^T  forward
 *   GRAD_KEY    v   do  q   D^T  reverse
 *   GRAD_VALUE  k   q   do  D    reverse
 *
 * Normalising gives v one more column, of ones, so that the state's last column is the normalizer
 * and the output's is the denominator. `do` then has one more too, the token's TOKEN_EXTRA.
 *
 * A scan moves in steps of ATTENTION_STEP tokens, counted from its sequence's start. Sequences
 * longer than two of the back end's segments are cut into those, to run side by side: a first pass
 * summarises each into a state, and a fold turns those into the states at the boundaries between
 * segments. Where the heads alone fill the device, the segments may go in order instead, and a scan
 * summarises its segment as it reads it. The bits are the same.
 */
#ifndef IK_ATTENTION_LINEAR_KERNELS_H
#define IK_ATTENTION_LINEAR_KERNELS_H

#include "attention/common/problem.h"

IK_BEGIN_C

enum {
    ATTENTION_STEP = 16,
    ATTENTION_CHUNK = 64, /* the gradient of the decay takes the states this far apart */
    ATTENTION_MAX_SCANS = 3
};

/* The fields of a token's entry in the table, in the state's dtype. A _LOW field is the rounding
 * error of the field before it. */
enum {
    TOKEN_LOG_PREFIX, /* the sum of the step's log2 decays, up to and including this token's */
    TOKEN_LOG_PREFIX_LOW,
    TOKEN_PREFIX, /* 2 to that power: the decay from the start of the step */
    TOKEN_SUFFIX, /* the decay from here to the end of the step */
    TOKEN_WEIGHT, /* of `do`: the scale over the denominator; 1 in the forward pass */
    TOKEN_EXTRA,  /* -do.o */
    TOKEN_DECAY,
    TOKEN_DECAY_LOW,
    TOKEN_FIELDS
};

typedef struct attention_table_job {
    attention_problem problem;
    attention_rows log_decay, out, grad_out, denominator;
    double scale;
} attention_table_job;

typedef enum attention_kind {
    ATTENTION_OUTPUT,
    ATTENTION_GRAD_QUERY,
    ATTENTION_GRAD_KEY,
    ATTENTION_GRAD_VALUE
} attention_kind;

typedef struct attention_scan {
    attention_kind kind;
    int rows, columns; /* of M */
    attention_rows x, y, z, out;
    attention_states entering, leaving; /* per sequence */
    attention_states boundaries;        /* between segments */
    double *segment_decays;             /* [boundary, H]: over the segment summarised there */
    attention_states checkpoints;       /* optional: gets the state between chunks */
    bool folds;                         /* in order: it writes the next boundary */
    attention_states ends;              /* optional: last states, from OUTPUT for GRAD_QUERY */
    double scale, leaving_scale;
} attention_scan;

typedef struct attention_pass {
    attention_problem problem;
    bool summarises;  /* then x is not read, and only the boundaries are written */
    int short_tokens; /* if not 0, another kernel takes sequences up to this long */
    bool in_order;    /* then it takes only the segment numbered `segment` of each sequence */
    int64_t segment;
    int count;
    attention_scan scans[ATTENTION_MAX_SCANS];
    attention_rows denominator;
    double eps;
} attention_pass;

typedef struct attention_gate_job {
    attention_problem problem;
    attention_rows q, k, v, grad_out;
    attention_states initial, checkpoints, grad_final, grad_checkpoints;
    attention_rows per_token;
} attention_gate_job;

typedef struct attention_kernels {
    /* Sets `segment`, a multiple of ATTENTION_CHUNK, and `scratch_bytes`. */
    void (*plan)(attention_problem *problem, bool with_gate_gradient);
    ik_status (*fill_table)(const ik_queue *queue, const attention_table_job *job);
    ik_status (*scan)(const ik_queue *queue, const attention_pass *job);
    ik_status (*fold)(const ik_queue *queue, const attention_pass *job);
    ik_status (*gate_gradient)(const ik_queue *queue, const attention_gate_job *job);
    /* Optional: whether the segments of sequences that are not packed should go in order. */
    bool (*goes_in_order)(const ik_queue *queue, const attention_problem *problem);
} attention_kernels;

const attention_kernels *attention_cpu_kernels(ik_isa isa, int dtype);

/* From cuda/, from cuda/absent.c or from the checking back end. */
const attention_kernels *attention_gpu_kernels(void);

IK_END_C
#endif
