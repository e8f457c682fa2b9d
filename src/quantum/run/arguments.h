/* A call's tensors: their checks, and the job that kernels get of them. */
#ifndef IK_QUANTUM_RUN_ARGUMENTS_H
#define IK_QUANTUM_RUN_ARGUMENTS_H

#include "quantum/compile/plan.h"
#include "quantum/run/kernels.h"
#include "runtime/tensor.h"

/* Below this many bytes, the machine's memory is not looked up. */
enum { QUANTUM_SURELY_FITS = 1 << 28 };

typedef struct quantum_arguments {
    const ik_tensor *inputs, *weights, *out, *states, *grad_inputs, *grad_weights;
    bool is_backward;
    const ik_quantum_direction *directions;
    int order;
} quantum_arguments;

ik_status quantum_check_arguments(const ik_quantum_plan *plan, const quantum_arguments *given);

static inline ik_view quantum_view_of(const ik_tensor *tensor) {
    return tensor && ik_tensor_count(tensor) ? ik_view_of(tensor, tensor->ndim) : (ik_view){0};
}

/* The first chunk, of at most so many rows, with views of the whole batch. */
quantum_job quantum_job_for(const ik_quantum_plan *plan, const quantum_arguments *given,
                            int64_t most_rows);

/* Turns that job into the one for chunk `number` of a batch of `rows`. */
void quantum_move_to_chunk(quantum_job *job, int64_t number, int64_t rows);
void quantum_skip_rows(ik_view *view, int64_t rows, int dtype);

quantum_packing quantum_pack_program(const ik_quantum_plan *plan, const quantum_schedule *schedule);

/* Sets job->program, after copying it to `uploaded` unless that is NULL. */
ik_status quantum_place_program(const ik_queue *queue, const quantum_kernels *kernels,
                                quantum_packing *packing, char *uploaded, quantum_job *job);

/* ik_serve, whose query also checks that the call fits in the device's memory. */
ik_status quantum_serve(ik_request request, const ik_quantum_plan *plan,
                        const quantum_arguments *given, size_t bytes, ik_launch_fn launch,
                        void *work);

#endif
