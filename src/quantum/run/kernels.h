/* What the algorithm asks of a back end. */
#ifndef IK_QUANTUM_RUN_KERNELS_H
#define IK_QUANTUM_RUN_KERNELS_H

#include "quantum/compile/program.h"
#include "runtime/queue.h"
#include "runtime/view.h"

#include <string.h>

IK_BEGIN_C

enum { QUANTUM_PROGRAM_PARTS = sizeof(quantum_program) / sizeof(void *) };

/* The parts of a program on the host, in order, and where they go when laid end to end. */
typedef struct quantum_packing {
    const void *parts[QUANTUM_PROGRAM_PARTS];
    size_t offsets[QUANTUM_PROGRAM_PARTS], sizes[QUANTUM_PROGRAM_PARTS], bytes;
} quantum_packing;

static inline quantum_program quantum_program_of(const void *const parts[QUANTUM_PROGRAM_PARTS]) {
    quantum_program program;
    memcpy(&program, parts, sizeof program);
    return program;
}

/* One chunk of rows. The views start at its first row. */
typedef struct quantum_job {
    quantum_program program;
    const quantum_packing *inlined; /* set if each launch takes it as a kernel argument */
    int dtype, bits;
    int64_t rows, first_row;
    ik_view inputs, weights, grad_inputs, grad_weights;
    ik_view out; /* or its gradient */
    int64_t *bad_index;

    ik_quantum_amplitudes amplitudes;
    int amplitude_bits;
    int factors, ops, sums, observables, readouts;
    bool is_backward;
    double phase[2];

    /* Complex [rows][2^bits]; the adjoint is the state's gradient. A single-tile state that only
     * its own pass reads is NULL. */
    void *state, *adjoint;
    double *partials;     /* terms of sums, to be folded */
    double *folded;       /* and their totals */
    double *scales;       /* [rows]: what the given amplitudes are multiplied by */
    double *expectations; /* [sums][rows], of a state in tiles; going backward, their gradients */

    double *weight_sums; /* [parts][weights]; a back end may add a row's share to any part */
    int64_t parts;
    bool is_first; /* no chunk has added to them yet */
    /* If set, there are too many weights for a part for each block of a GPU. So a single tile is
     * undone a section at a time, by this many blocks, with partials[block][pass's most_grads]. */
    int64_t section_blocks;

    void *rotations; /* on the CPU, real [factors + ops][4]: the quaternions that all rows share */
    char *tiles;     /* and scratch for each thread */
} quantum_job;

/* The elementwise steps; see elementwise.h. */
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
    QUANTUM_CLEAR_WEIGHT_SUMS
} quantum_step_kind;

typedef struct quantum_step {
    quantum_step_kind kind;
    int64_t rows, columns; /* of entries */
    int term_bits;         /* an entry that is a sum has 2^this terms */
    quantum_readout readout;
    bool starts_adjoint; /* it holds nothing yet to add to */
} quantum_step;

typedef struct quantum_kernels {
    /* These two are NULL on the CPU. One copies a program into the workspace, in stream order. The
     * other says whether a single-tile pass can take the program as a kernel argument instead. */
    ik_status (*upload)(const ik_queue *queue, char *to, const quantum_packing *packing);
    bool (*can_inline)(const ik_gpu_properties *gpu, const quantum_job *job,
                       const quantum_pass *pass, size_t bytes);
    /* NULL on a GPU: the bytes of job->tiles for each thread, and filling job->rotations. */
    size_t (*tile_bytes)(int bits, int dtype, bool is_backward);
    ik_status (*prepare)(const ik_queue *queue, const quantum_job *job);

    /* For a single-tile state in a forward job, it also writes the observables. */
    ik_status (*apply)(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass);
    /* Undoes the pass on the state and the adjoint, and adds to job->grad_inputs and
     * job->weight_sums. The gradients come from each op's moments, Im <adjoint|P|state> just
     * after it for P each of X, Y and Z. Tiles leave theirs in job->partials[row][tile][op][P].
     *
     * For a single-tile state it first clears those gradients, and adds the observables to the
     * adjoint, which is in memory only if there are readouts. */
    ik_status (*undo)(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass);
    /* Sets job->grad_weights to the sum of the parts. */
    ik_status (*total)(const ik_queue *queue, const quantum_job *job);

    /* The next two are for a state in tiles. out[sum - first][row][segment] is that segment's share
     * of the sum's expectation. */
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
enum { QUANTUM_GPU_SPARE_BYTES = 28 * 1024 };

IK_END_C
#endif
