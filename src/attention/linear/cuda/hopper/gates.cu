/* The gradient of the log decays by warp groups, for sm_90a and bfloat16. A block takes one chunk.
 *
 * Floor per chunk: read q, k, v and do, and the two states at its ends.
 *
 * The block holds one slice of 64 keys and one of 64 values at a time. The states go from memory
 * straight to registers, as left operands.
 */
#include "attention/common/cuda/hopper_tiles.cuh"
#include "attention/linear/cuda/gate_sums.cuh"
#include "attention/linear/cuda/scan.cuh"

namespace {

enum { OF_Q, OF_K, OF_GRAD_OUT, OF_V, TILES };

struct GateBlock {
    char tiles[TILES][PANEL_BYTES];
    float forms[2][GATE_THREADS / WARP][CHUNK]; /* each warp's share */
    float extras[CHUNK];
    GateSums<float> sums;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace warpgroup;
constexpr int SIZE = sizeof(fragments::Bfloat16::Element);

/* Replaces the tiles from `first` up to `past` with their slices at `key` and `value`. */
IK_DEVICE void load_slices(GateBlock &block, const attention_gate_job &job, int first, int past,
                           int key, int value) {
    const attention_range &range = block.sums.range;
    __syncthreads();
#pragma unroll 1
    for (int which = first; which < past; which++) {
        const attention_rows &rows = *(which == OF_Q   ? &job.q
                                       : which == OF_K ? &job.k
                                       : which == OF_V ? &job.v
                                                       : &job.grad_out);
        const Strip strip = strip_of(rows, range, SIZE, which <= OF_K ? key : value, SIDE);
        if (strip.bytes < SIDE * SIZE) {
            clear_tiles(block.tiles[which], PANEL_BYTES);
            __syncthreads();
        }
        fetch_tile<SIZE>(block.tiles[which], strip, 0, (int)(range.to - range.from));
    }
    fragments::commit_copies();
    fragments::wait_for_copies(0);
    fence_async_proxy();
    __syncthreads();
}

/* 64 keys by 64 values of a state. The normalizer goes with the first values. */
struct StateBlock {
    Sums matrix;
    float normalizer[2];

    __device__ __forceinline__ StateBlock(const attention_gate_job &job,
                                          const attention_range &range, bool at_end, int key,
                                          int value) {
        const attention_state state = attention_state_at_edge(
            &job.problem, &range, at_end, at_end ? &job.grad_final : &job.initial,
            at_end ? &job.grad_checkpoints : &job.checkpoints, CHUNK, false);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = key + own_row(half), first = value + own_column(0);
            const bool exists = row < job.problem.keys;
            const int columns = exists && state.matrix ? job.problem.values - first : 0;
            const float *at = (const float *)state.matrix + row * state.row + first * state.column;
#pragma unroll
            for (int index = 0; index < PAIRS; index++) {
                matrix[index / 2 * 4 + 2 * half + index % 2] =
                    index / 2 * 8 + index % 2 < columns ? __ldg(at) : 0;
                at += (index % 2 ? 7 : 1) * state.column;
            }
            normalizer[half] = exists && state.normalizer && value == 0
                                   ? ((const float *)state.normalizer)[row * state.normalizer_step]
                                   : 0;
        }
    }
};

/* Adds this block of the state to q^T S do (`which` 0), or of its gradient to k^T D v (1). */
IK_DEVICE void add_forms(GateBlock &block, const Pairs (&matrix)[1], const float (&normalizer)[2],
                         int which) {
    Sums product;
    Pairs keys;
    start_product<1, ALONG>(product, false, matrix, block.tiles[OF_GRAD_OUT + which]);
    finish_products();
    fence_registers(product);
    read_transposed(keys, block.tiles[OF_Q + which]);
#pragma unroll
    for (int index = 0; index < PAIRS; index++) {
        const int token = own_column(index) + index % 2;
        const float extra = which == 0 ? block.extras[token] : 1;
        float sum = 0;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int pair = index / 2 * 2 + half;
            const float2 two = fragments::Bfloat16::widen(keys[pair]);
            sum = fmaf(index % 2 ? two.y : two.x,
                       fmaf(normalizer[half], extra, product[2 * pair + index % 2]), sum);
        }
#pragma unroll
        for (int span = 4; span < WARP; span *= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, span);
        if (threadIdx.x % WARP < 4)
            block.forms[which][threadIdx.x / WARP][token] += sum;
    }
}

/* Adds this slice to q k^T (`which` 0) or do v^T (1). */
IK_DEVICE void add_pairs(GateBlock &block, Sums &sums, int which) {
    fence_registers(sums);
    start_product<1, ALONG>(sums, true, block.tiles[2 * which], block.tiles[2 * which + 1]);
    finish_products();
    fence_registers(sums);
}

#endif

__global__ void __launch_bounds__(hopper_threads(GATE_THREADS), 2)
    differentiate_chunk(const __grid_constant__ attention_gate_job job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) char shared[];
    auto &block = *(GateBlock *)shared;
    const attention_problem &problem = job.problem;
    const attention_range &range = block.sums.range;
    const int own = threadIdx.x, warp = own / WARP;
    if (own == 0)
        block.sums.range = attention_locate(&problem, CHUNK, blockIdx.x);
    __syncthreads();
    const int tokens = uniform((int)(range.to - range.from));
    if (tokens <= 0)
        return;
    load_decays(block.sums, problem);
    if (own < CHUNK) {
        const int64_t entry = attention_table_row(&problem, &range, range.from + own);
        block.extras[own] = own < tokens ? ((const float *)problem.table)[entry + TOKEN_EXTRA] : 0;
    }
#pragma unroll
    for (int index = 0; index < 4; index++)
        block.forms[index / 2][warp][index % 2 * WARP + own % WARP] = 0;

    Sums by_keys = {}, by_values = {};
    float across = 0;
#pragma unroll 1
    for (int key = 0; key < problem.keys; key += SIDE) {
#pragma unroll 1
        for (int value = 0; value < problem.values; value += SIDE) {
            const StateBlock state(job, range, false, key, value);
            const StateBlock grad(job, range, true, key, value);
            load_slices(block, job, value == 0 ? OF_Q : OF_GRAD_OUT,
                        key == 0 || problem.values > SIDE ? TILES : OF_GRAD_OUT, key, value);
#pragma unroll
            for (int index = 0; index < 2 * PAIRS; index++)
                across = fmaf(state.matrix[index], grad.matrix[index], across);
#pragma unroll
            for (int half = 0; half < 2; half++)
                across = fmaf(own % 4 ? 0 : state.normalizer[half], grad.normalizer[half], across);
            Pairs rounded[2][1];
            split(rounded[0], state.matrix);
            split(rounded[1], grad.matrix);
            add_forms(block, rounded[0], state.normalizer, 0);
            add_forms(block, rounded[1], grad.normalizer, 1);
            if (value == 0)
                add_pairs(block, by_keys, 0);
            if (key == 0)
                add_pairs(block, by_values, 1);
        }
    }
#pragma unroll
    for (int index = 0; index < 2 * PAIRS; index++) {
        const int row = own_row(index / 2);
        block.sums.pairs[row][own_column(index / 2) + index % 2] =
            by_keys[index] * (by_values[index] + block.extras[row]);
    }
    across = sum_of_lanes(across);
    if (own % WARP == 0)
        block.sums.across[warp] = across;
    __syncthreads();
    float form = 0;
#pragma unroll
    for (const auto &share : block.forms[own / CHUNK])
        form += share[own % CHUNK];
    block.sums.forms[own / CHUNK][own % CHUNK] = form;
    __syncthreads();
    store_gate_gradients(block.sums, job);
#endif
}

} // namespace

ik_status attention_gates_on_hopper(const ik_queue *queue, const attention_gate_job *job,
                                    bool *taken) {
    const char *doing = "differentiating attention's decay";
    *taken = false;
    if (queue->gpu->compute_capability != 90 || job->problem.dtype != IK_BFLOAT16)
        return IK_OK;
    cudaFuncAttributes attributes;
    IK_TRY(ik_cuda_status(cudaFuncGetAttributes(&attributes, differentiate_chunk), doing));
    *taken = is_built_for_hopper(attributes);
    if (!*taken)
        return IK_OK;
    return ik_cuda_launch(queue, doing, differentiate_chunk,
                          (unsigned)attention_range_count(&job->problem, CHUNK), GATE_THREADS,
                          sizeof(GateBlock), *job);
}
