/* A search's best candidates so far, in a warp's shared memory. */
#ifndef IK_GP_KERNEL_CUDA_SHORTLIST_CUH
#define IK_GP_KERNEL_CUDA_SHORTLIST_CUH

#include "primitives/cuda/warp.cuh"

#include <math.h>

struct Shortlist {
    double *distances;
    int32_t *rows;
    int count;

    /* A power of two. */
    static int capacity_for(int count) {
        int capacity = 2 * WARP;
        while (capacity < count)
            capacity *= 2;
        return capacity;
    }

    /* Each lane may add one. */
    __device__ void add(bool wanted, double distance, int32_t row) {
        unsigned takers = __ballot_sync(ALL_LANES, wanted);
        if (wanted) {
            int slot = count + __popc(takers & ((1U << threadIdx.x % WARP) - 1));
            distances[slot] = distance;
            rows[slot] = row;
        }
        count += __popc(takers);
    }

    /* A bitonic sort by distance and then row. It keeps the first `keep`, padded with the row -1.
     */
    __device__ void prune(int keep) {
        int lane = threadIdx.x % WARP, size = 2 * WARP;
        while (size < max(count, keep))
            size *= 2;
        for (int i = count + lane; i < size; i += WARP) {
            distances[i] = INFINITY;
            rows[i] = -1;
        }
        __syncwarp();
        for (int run = 2; run <= size; run *= 2)
            for (int gap = run / 2; gap > 0; gap /= 2) {
                for (int pair = lane; pair < size / 2; pair += WARP) {
                    int a = 2 * pair - (pair & (gap - 1)), b = a + gap;
                    double first = distances[a], second = distances[b];
                    int32_t first_row = rows[a], second_row = rows[b];
                    bool farther = first > second || (first == second && first_row > second_row);
                    if (farther == !(a & run)) {
                        distances[a] = second, distances[b] = first;
                        rows[a] = second_row, rows[b] = first_row;
                    }
                }
                __syncwarp();
            }
        count = min(count, keep);
    }
};

#endif
