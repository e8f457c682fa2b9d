/* Permutations on the GPU. Each block derives the keys itself, since a key's counter is on the
 * card.
 *
 * Floor: writing the output. At 8 rounds an element also takes about 60 integer instructions,
 * which an H100 issues in nearly the time that it takes to write 8 bytes.
 */
#include "random/cuda/kernels.cuh"
#include "random/shuffle.h"

static_assert(THREADS >= IK_SMALL_N, "a thread for each entry of the table");

/* The index that element i asks for. */
static __device__ uint64_t wanted_index(const ik_permute_plan &plan, int64_t i) {
    return plan.given.data ? (uint64_t)ik_load_index(plan.given, i) : plan.start + i * plan.step;
}

static __device__ void refuse_index(const ik_permute_plan &plan, int64_t i, int64_t *bad_index) {
    ik_store_integer(plan.out, i, UINT64_MAX);
    ik_cuda_report_bad_index(bad_index, i);
}

constexpr int TABLE_TILE = 16 * THREADS;

/* Fisher-Yates without its chain of writes: each thread follows one entry through all the swaps.
 * Backwards, that finds where a place's value began; forwards, where a value ends up. */
static __global__ void __launch_bounds__(THREADS)
    table_kernel(ik_permute_plan plan, int64_t *bad_index) {
    __shared__ uint32_t partners[THREADS], table[THREADS];
    uint32_t n = (uint32_t)plan.n, place = threadIdx.x;
    partners[place] = ik_swap_partner(ik_shuffle_root(plan.key, plan.n), place);
    __syncthreads();
    for (uint32_t turn = 0; turn < n; turn++) {
        uint32_t step = plan.inverse ? turn : n - 1 - turn, partner = partners[step];
        place = place == step ? partner : place == partner ? step : place;
    }
    table[threadIdx.x] = place;
    __syncthreads();
    for (int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x; i < plan.count;
         i += (int64_t)gridDim.x * THREADS) {
        uint64_t index = wanted_index(plan, i);
        if (index < n)
            ik_store_integer(plan.out, i, table[index]);
        else
            refuse_index(plan, i, bad_index);
    }
}

/* Elements that a thread takes through the rounds side by side, sharing the loads of the keys. */
constexpr int BATCH = 8, TILE = THREADS * BATCH;

template <bool INVERSE>
static __device__ __forceinline__ void apply_network(ik_grid grid, const ik_round_pair *keys,
                                                     uint64_t n, uint64_t (&indices)[BATCH]) {
    ik_cell cells[BATCH];
    for (int j = 0; j < BATCH; j++)
        cells[j] = ik_cell_of(grid, indices[j]);
    for (int turn = 0; turn < grid.rounds / 2; turn++) {
        ik_round_pair pair = keys[ik_pair_at_turn(grid, INVERSE, turn)];
        for (int j = 0; j < BATCH; j++)
            cells[j] = ik_two_rounds(grid, pair, INVERSE, cells[j]);
    }
#pragma unroll
    for (int j = 0; j < BATCH; j++)
        indices[j] = ik_walk_below(grid, keys, INVERSE, n, ik_index_of(grid, cells[j]));
}

template <bool INVERSE>
static __global__ void __launch_bounds__(THREADS)
    network_kernel(ik_permute_plan plan, ik_grid grid, int64_t *bad_index) {
    __shared__ ik_round_pair keys[IK_MAX_ROUNDS / 2];
    if (threadIdx.x < grid.rounds)
        ((ik_round_key *)keys)[threadIdx.x] =
            ik_round_key_at(ik_shuffle_root(plan.key, plan.n), threadIdx.x);
    __syncthreads();
    for (int64_t first = (int64_t)blockIdx.x * TILE + threadIdx.x; first < plan.count;
         first += (int64_t)gridDim.x * TILE) {
        uint64_t indices[BATCH];
        bool valid[BATCH];
        for (int j = 0; j < BATCH; j++) {
            int64_t i = first + j * THREADS;
            indices[j] = i < plan.count ? wanted_index(plan, i) : 0;
            valid[j] = indices[j] < (uint64_t)plan.n;
            indices[j] = valid[j] ? indices[j] : 0;
        }
        apply_network<INVERSE>(grid, keys, plan.n, indices);
        for (int j = 0; j < BATCH; j++) {
            int64_t i = first + j * THREADS;
            if (!valid[j])
                refuse_index(plan, i, bad_index);
            else if (i < plan.count)
                ik_store_integer(plan.out, i, indices[j]);
        }
    }
}

ik_status ik_random_permute_cuda(const ik_queue *queue, const ik_permute_plan *plan) {
    const char *doing = "computing a permutation";
    if (plan->n <= IK_SMALL_N)
        return ik_cuda_launch(queue, doing, table_kernel, ik_blocks_for(plan->count, TABLE_TILE),
                              THREADS, 0, *plan, queue->bad_index);
    return ik_cuda_launch(queue, doing,
                          plan->inverse ? network_kernel<true> : network_kernel<false>,
                          ik_blocks_for(plan->count, TILE), THREADS, 0, *plan, ik_grid_for(plan->n),
                          queue->bad_index);
}
