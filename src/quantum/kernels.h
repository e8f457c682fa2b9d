/* What the algorithm asks of a back end. */
#ifndef IK_QUANTUM_KERNELS_H
#define IK_QUANTUM_KERNELS_H

#include "core/queue.h"
#include "quantum/program.h"

IK_BEGIN_C

typedef struct quantum_view {
    void *data;
    int64_t row_stride, stride, columns;
} quantum_view;

enum { QUANTUM_PITCH_MULTIPLE = 16 }; /* the most lanes in a CPU's vector */

/* The rows in flight. The views start at the first of them. */
typedef struct quantum_job {
    quantum_program program;
    int dtype, bits;
    int64_t rows, first_row;
    int64_t pitch; /* rows, rounded up */
    quantum_view inputs, weights, grad_inputs, grad_weights;
    quantum_view out; /* or its gradient */
    int64_t *bad_index;

    ik_quantum_amplitudes amplitudes;
    int amplitude_bits;
    int sums, readouts;
    double phase[2];

    void *state, *adjoint; /* complex [rows][2^bits]; the adjoint is the state's gradient */
    void *turns;           /* real [ops of the pass][4][pitch]: each op's quaternion */
    double *slopes;        /* [factors of the pass][rows] */
    double *partials;      /* terms of sums, to be folded */
    double *folded;        /* and their totals */
    double *scales;        /* [rows]: what the given amplitudes are multiplied by */
    double *expectations;  /* [sums][rows]; going backward, their gradients */
    double *weight_sums;   /* [weights] */
    char *tiles;           /* on the CPU, scratch for each thread */
} quantum_job;

/* The light steps, whose entries are independent; see entries.h. */
typedef enum quantum_step_kind {
    QUANTUM_SQUARE_AMPLITUDES,
    QUANTUM_SCALE_AMPLITUDES,
    QUANTUM_LOAD_AMPLITUDES,
    QUANTUM_OVERLAP_AMPLITUDES,
    QUANTUM_UNLOAD_AMPLITUDES,
    QUANTUM_WRITE_OBSERVABLES,
    QUANTUM_WEIGH_OBSERVABLES,
    QUANTUM_SUM_PROBABILITIES,
    QUANTUM_WRITE_PROBABILITIES,
    QUANTUM_WRITE_STATE,
    QUANTUM_SEED_READOUT,
    QUANTUM_CLEAR_INPUT_GRADIENTS,
    QUANTUM_CLEAR_WEIGHT_SUMS,
    QUANTUM_GATHER_INPUTS,
    QUANTUM_GATHER_WEIGHTS,
    QUANTUM_WRITE_WEIGHT_GRADIENTS
} quantum_step_kind;

typedef struct quantum_step {
    quantum_step_kind kind;
    int64_t rows, columns; /* of entries */
    int64_t first_use;
    int64_t parts; /* of weight_sums */
    quantum_readout readout;
} quantum_step;

typedef struct quantum_kernels {
    /* Copies the parts of a program into the workspace, in stream order. NULL on the CPU. */
    ik_status (*upload)(const ik_queue *queue, char *to, const void *const *parts,
                        const size_t *offsets, const size_t *sizes, int count);
    /* Bytes of job->tiles for each thread. */
    size_t (*tile_bytes)(int bits, int dtype, bool is_backward);

    /* Fills job->turns. */
    ik_status (*prepare)(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass);
    ik_status (*apply)(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass);
    /* Undoes the pass on the state and the adjoint. For each op with a gradient, and P each of X,
     * Y and Z, moments[op][P][row][tile] is Im <adjoint|P|state> just after the op; else zero. */
    ik_status (*undo)(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass,
                      double *moments);
    /* Fills job->slopes from moments[op][P][row]. */
    ik_status (*chain)(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass,
                       const double *moments);

    /* out[sum - first][row][segment] is that segment's share of the sum's expectation. */
    ik_status (*expect)(const ik_queue *queue, const quantum_job *job, int first, int count,
                        double *out);
    /* Sets the adjoint to all sums applied to the state, each times its job->expectations. */
    ik_status (*seed)(const ik_queue *queue, const quantum_job *job);

    /* out[i] is the sum of in[i][0 ... length - 1], in an order that depends on `length` alone. */
    ik_status (*fold)(const ik_queue *queue, const double *in, int64_t count, int64_t length,
                      double *out);
    ik_status (*map)(const ik_queue *queue, const quantum_job *job, const quantum_step *step);
} quantum_kernels;

const quantum_kernels *quantum_cpu_kernels(ik_isa isa, int dtype);
const quantum_kernels *quantum_gpu_kernels(void);

/* The shared memory that a GPU block needs beside its tiles. */
enum { QUANTUM_GPU_SPARE_BYTES = 1024 };

IK_END_C
#endif
