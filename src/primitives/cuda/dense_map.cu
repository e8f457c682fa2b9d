/* The element-by-element dense operations. They are bound by memory, and small beside the
 * products around them. */
#include "primitives/cuda/warp.cuh"
#include "primitives/dense.h"
#include "runtime/cuda/launch.cuh"

namespace {

constexpr int THREADS = 256;

__global__ void map_elements(ik_dense_map map, ik_dense to, ik_dense from) {
    int64_t index = thread_in_grid();
    int64_t i = index % to.rows, j = index / to.rows;
    if (j >= to.columns)
        return;
    double &target = to.data[i + j * to.stride];
    const double *source = from.data + j * from.stride;
    if (map == IK_DENSE_CLEAR)
        target = 0;
    else if (map == IK_DENSE_COPY)
        target = source[i];
    else if (map == IK_DENSE_ADD)
        target += source[i];
    else
        target *= *source;
}

/* A warp per column. */
__global__ void sum_column_squares(ik_dense to, ik_dense from) {
    int64_t j = thread_in_grid() / WARP;
    if (j >= to.columns)
        return;
    const double *column = from.data + j * from.stride;
    double sum = 0;
    for (int64_t i = threadIdx.x % WARP; i < from.rows; i += WARP)
        sum = fma(column[i], column[i], sum);
    sum = sum_of_lanes(sum);
    if (threadIdx.x % WARP == 0)
        to.data[j * to.stride] = sum;
}

} // namespace

ik_status ik_dense_map_cuda(const ik_queue *queue, ik_dense_map map, ik_dense to, ik_dense from) {
    if (map == IK_DENSE_COLUMN_SQUARES)
        return ik_cuda_launch(queue, "summing squares", sum_column_squares,
                              ik_ceil_div(to.columns * WARP, THREADS), THREADS, 0, to, from);
    return ik_cuda_launch(queue, "updating a matrix", map_elements,
                          ik_ceil_div(to.rows * to.columns, THREADS), THREADS, 0, map, to, from);
}
