/* Permutations on the GPU. Each block derives its own keys, since a counter is on the card.
 *
 * Floor: writing the output. At 8 rounds an element also takes about 75 integer instructions, and
 * on an H200 those are the limit: an int32 output takes as long as an int64 one.
 */
#include "random/cuda/kernels.cuh"
#include "random/shuffle.h"

static_assert(THREADS >= IK_SMALL_N, "a thread for each entry of the table");

IK_DEVICE_INLINE ik_block shuffle_block(const ik_permute_plan &plan, uint64_t number) {
    ik_block root = ik_block_at(ik_current_key(plan.key), ik_root_block_number(plan.n));
    return ik_block_at(ik_shuffle_key(root), number);
}

/* The index that element i asks for. */
static __device__ uint64_t wanted_index(const ik_permute_plan &plan, int64_t i) {
    return plan.given.data ? (uint64_t)ik_load_index(plan.given, plan.given_bytes, i)
                           : plan.start + i * plan.step;
}

static __device__ void refuse_index(const ik_permute_plan &plan, int64_t i, int64_t *bad_index) {
    ik_store_integer(plan.out, plan.out_bytes, i, UINT64_MAX);
    ik_cuda_report_bad_index(bad_index, i);
}

constexpr int TABLE_TILE = 16 * THREADS;

/* Fisher-Yates without its chain of writes: each thread follows one entry through all the swaps.
 * Backwards, that finds where a place's value began; forwards, where a value ends up. */
static __global__ void __launch_bounds__(THREADS)
    table_kernel(ik_permute_plan plan, int64_t *bad_index) {
    __shared__ uint32_t partners[THREADS], table[THREADS];
    uint32_t n = (uint32_t)plan.n, place = threadIdx.x;
    partners[place] = ik_swap_partner(shuffle_block(plan, IK_FIRST_SWAP_BLOCK + place / 2), place);
    __syncthreads();
    for (uint32_t done = 0; done < n; done++) {
        uint32_t step = plan.inverse ? done : n - 1 - done, partner = partners[step];
        place = place == step ? partner : place == partner ? step : place;
    }
    table[threadIdx.x] = place;
    __syncthreads();
    for (int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x; i < plan.count;
         i += (int64_t)gridDim.x * THREADS) {
        uint64_t index = wanted_index(plan, i);
        if (index < n)
            ik_store_integer(plan.out, plan.out_bytes, i, table[index]);
        else
            refuse_index(plan, i, bad_index);
    }
}

/* Elements that a thread takes through the rounds side by side, sharing the loads of the keys. */
constexpr int BATCH = 8, TILE = THREADS * BATCH;

IK_DEVICE_INLINE void share_round_keys(const ik_permute_plan &plan, ik_grid grid,
                                       ik_round_key *keys) {
    if (threadIdx.x < grid.rounds)
        keys[threadIdx.x] = ik_round_key_from(shuffle_block(plan, threadIdx.x));
    __syncthreads();
}

/* One pass of some indices through the network. Index is a type that holds any cell's. */
template <bool INVERSE, int COUNT, typename Index>
IK_DEVICE_INLINE void pass_through_network(ik_grid grid, const ik_round_key *keys, Index *indices) {
    uint32_t rows[COUNT], columns[COUNT];
    for (int j = 0; j < COUNT; j++) {
        rows[j] = (uint32_t)(indices[j] >> grid.column_bits);
        columns[j] = (uint32_t)indices[j] & (grid.columns - 1);
    }
    ik_apply_network(grid, keys, INVERSE, COUNT, rows, columns);
    for (int j = 0; j < COUNT; j++)
        indices[j] = (Index)rows[j] * grid.columns + columns[j];
}

/* Replaces each of a batch of indices, all at most `last`, with its image. */
template <bool INVERSE, typename Index>
IK_DEVICE_INLINE void permute_batch(ik_grid grid, const ik_round_key *keys, Index last,
                                    Index *indices) {
    pass_through_network<INVERSE, BATCH>(grid, keys, indices);
    Index greatest = 0;
    for (int j = 0; j < BATCH; j++)
        greatest = max(greatest, indices[j]);
    if (greatest <= last)
        return;
    IK_UNROLL
    for (int j = 0; j < BATCH; j++)
        while (indices[j] > last)
            pass_through_network<INVERSE, 1>(grid, keys, indices + j);
}

/* Any request, with any layout. */
template <bool INVERSE>
static __global__ void __launch_bounds__(THREADS)
    general_kernel(ik_permute_plan plan, ik_grid grid, int64_t *bad_index) {
    __shared__ ik_round_key keys[IK_MAX_ROUNDS];
    share_round_keys(plan, grid, keys);
    for (int64_t first = (int64_t)blockIdx.x * TILE + threadIdx.x; first < plan.count;
         first += (int64_t)gridDim.x * TILE) {
        uint64_t indices[BATCH];
        bool valid[BATCH];
        for (int j = 0; j < BATCH; j++) {
            int64_t i = first + j * THREADS;
            indices[j] = i < plan.count ? wanted_index(plan, i) : 0;
            valid[j] = indices[j] < (uint64_t)plan.n;
            indices[j] = valid[j] ? indices[j] : 0; /* a walk from outside might never end */
        }
        permute_batch<INVERSE>(grid, keys, (uint64_t)plan.n - 1, indices);
        for (int j = 0; j < BATCH; j++) {
            int64_t i = first + j * THREADS;
            if (!valid[j])
                refuse_index(plan, i, bad_index);
            else if (i < plan.count)
                ik_store_integer(plan.out, plan.out_bytes, i, indices[j]);
        }
    }
}

/* A block takes several tiles, to repay the derivation of its keys, once the slice is so long that
 * each multiprocessor still gets many blocks. */
static int tiles_per_block(const ik_queue *queue, int64_t count) {
    constexpr int SEVERAL = 4, MANY = 32;
    return count / (SEVERAL * TILE) >= MANY * queue->gpu->multiprocessors ? SEVERAL : 1;
}

/* A slice into a dense vector: the common case, with little but the rounds left to do. */
template <typename Index, typename Value>
static __global__ void __launch_bounds__(THREADS)
    slice_kernel(ik_permute_plan plan, ik_grid grid, int tiles) {
    __shared__ ik_round_key keys[IK_MAX_ROUNDS];
    share_round_keys(plan, grid, keys);
    int64_t first = (int64_t)blockIdx.x * tiles * TILE + threadIdx.x;
    int left = (int)ik_min(plan.count - first, tiles * TILE - threadIdx.x);
    Value *out = (Value *)plan.out.data + first;
    Index index = (Index)(plan.start + first * plan.step), step = (Index)(THREADS * plan.step);
    for (; left > 0; left -= TILE, out += TILE) {
        Index indices[BATCH];
        for (int j = 0; j < BATCH; j++, index += step)
            indices[j] = index;
        if (left <= TILE - THREADS) /* the last tile: keep the spare places inside the range */
            for (int j = 1; j < BATCH; j++)
                indices[j] = j * THREADS < left ? indices[j] : indices[0];
        permute_batch<false>(grid, keys, (Index)(plan.n - 1), indices);
        for (int j = 0; j < BATCH; j++)
            if (j * THREADS < left)
                out[j * THREADS] = indices[j];
    }
}

ik_status ik_random_permute_cuda(const ik_queue *queue, const ik_permute_plan *plan) {
    const char *doing = "computing a permutation";
    if (plan->n <= IK_SMALL_N)
        return ik_cuda_launch(queue, doing, table_kernel, ik_blocks_for(plan->count, TABLE_TILE),
                              THREADS, 0, *plan, queue->bad_index);
    ik_grid grid = ik_grid_for(plan->n);
    if (plan->given.data || plan->out.column_stride != 1 || plan->out_bytes < 4)
        return ik_cuda_launch(
            queue, doing, plan->inverse ? general_kernel<true> : general_kernel<false>,
            ik_blocks_for(plan->count, TILE), THREADS, 0, *plan, grid, queue->bad_index);
    auto kernel = plan->out_bytes == 4          ? slice_kernel<uint32_t, uint32_t>
                  : plan->n <= (int64_t)1 << 32 ? slice_kernel<uint32_t, uint64_t>
                                                : slice_kernel<uint64_t, uint64_t>;
    int tiles = tiles_per_block(queue, plan->count);
    return ik_cuda_launch(queue, doing, kernel, ik_blocks_for(plan->count, tiles * TILE), THREADS,
                          0, *plan, grid, tiles);
}
