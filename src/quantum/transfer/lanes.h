/* What lets the kernels' arithmetic be written once: a CUDA thread is a vector of one lane. */
#ifndef IK_QUANTUM_TRANSFER_LANES_H
#define IK_QUANTUM_TRANSFER_LANES_H

#include "quantum/transfer/kernels.h"

#ifdef __CUDACC__
#include "quantum/run/cuda/common.cuh"

#define LANES 1
#define LANE(vector, lane) (vector)
#define SPLAT(value) ((lanes)(value))
#define SELECT(mask, yes, no) ((mask) ? (yes) : (no))
#define UNROLL _Pragma("unroll")
#define OUT_OF_LINE template <typename lanes, typename real = lanes> static __device__ __noinline__
#define OVER_BOTH template <typename lanes, typename real = lanes> IN_KERNEL
typedef bool lane_mask;
#else
#include "quantum/run/cpu/real/common.h"

#define LANE(vector, lane) (vector)[lane]
#define SPLAT(value) vsplat((real)(value))
#define SELECT vselect
#define UNROLL IK_UNROLL
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define OVER_BOTH IN_KERNEL
typedef vmask lane_mask;
#endif

/* Component `set` of an input or a weight, with the dtype of `like`. */
OVER_REAL real parameter(const transfer_job *job, const real *like __attribute__((unused)),
                         int source, int64_t row, int64_t index, int set) {
    if (set & (set - 1) || set & ~job->varies[source])
        return 0;
    const ik_view *view = set ? &job->directions[source][quantum_lowest_bit(set)]
                          : source == IK_QUANTUM_INPUT ? &job->base.inputs
                                                       : &job->base.weights;
    return VIEW_AT(*view, row, index);
}

OVER_REAL void add_gradient(const transfer_job *job, int source, int64_t row, int64_t index,
                            int64_t number, real value) {
    if (source == IK_QUANTUM_INPUT && job->base.grad_inputs.data)
        VIEW_AT(job->base.grad_inputs, row, index) += value;
    job->by_parameter[number * job->base.rows + row] = value;
}

#endif
