/* The headers for bfloat16 q and k whose keys share a decay. A warp takes a chunk of a key head: it
 * multiplies q and k once, and decays the products for each value head.
 *
 * Floor per token: read q and k, and write 160 bytes for each value head. */
#include "attention/delta/cuda/header.cuh"

namespace delta {
namespace {

constexpr int WARPS = 4;

#if IK_HAS_TENSOR_CORES

struct Products {
    float qk[CHUNK][CHUNK + 1], kk[CHUNK][CHUNK + 1], qq[CHUNK];
    alignas(16) float decay[CHUNK];
    HeaderScratch<float> scratch;
};

/* A sum may take the keys in any fixed order. So a lane loads eight neighbours, with no shuffle. */
IK_DEVICE void load_tiles(Tile (&tiles)[KEY_TILES], const attention_rows &rows,
                          const attention_range &range) {
    const bool is_dense = is_aligned(rows);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int64_t token = range.from + line_of(2 * half), stride = rows.view.column_stride;
        const uint16_t *const row =
            (const uint16_t *)rows.view.data + attention_row(&rows, &range, token);
#pragma unroll
        for (int tile = 0; tile < KEY_TILES; tile += 2) {
            const int key = 16 * tile + threadIdx.x % 4 * 8;
            const int count = token < range.to ? (int)rows.view.columns - key : 0;
            uint4 eight = {};
            if (!is_dense)
                eight = gather_eight(row + key * stride, stride, count);
            else if (count > 0)
                eight = *(const uint4 *)(row + key);
            tiles[tile].pairs[half] = eight.x, tiles[tile].pairs[half + 2] = eight.y;
            tiles[tile + 1].pairs[half] = eight.z, tiles[tile + 1].pairs[half + 2] = eight.w;
        }
    }
}

IK_DEVICE void find_products(Products &products, const delta_job &job,
                             const attention_range &range) {
    Tile q[KEY_TILES], k[KEY_TILES];
    Sums qk = {}, kk = {}, qq = {};
    load_tiles(q, job.q, range);
    load_tiles(k, job.k, range);
#pragma unroll
    for (int tile = 0; tile < KEY_TILES; tile++) {
        multiply_add(qk, q[tile], k[tile]);
        multiply_add(kk, k[tile], k[tile]);
        multiply_add(qq, q[tile], q[tile]);
    }
#pragma unroll
    for (int index = 0; index < 8; index++) {
        const int i = line_of(index), j = place_of(index);
        products.qk[i][j] = qk[index], products.kk[i][j] = kk[index];
        if (i == j)
            products.qq[i] = qq[index];
    }
}

#endif

__global__ void __launch_bounds__(WARPS *WARP, 4)
    prepare_headers(const __grid_constant__ Plan plan, int64_t count, int64_t *bad_index) {
#if IK_HAS_TENSOR_CORES
    __shared__ Products all[WARPS];
    Products &products = all[threadIdx.x / WARP];
    const delta_job &job = plan.job;
    const int group = job.q.group, j = threadIdx.x % CHUNK;
    const int64_t first = thread_in_grid() / WARP * group;
    if (first >= count)
        return;
    attention_range range = attention_locate(&job.problem, CHUNK, first);
    if (range.from >= range.length)
        return;
    Gates<float> gates(job, range, bad_index);
    find_products(products, job, range);
#pragma unroll 1
    for (int member = 0; member < group; member++) {
        const Gates<float> own = gates;
        if (member + 1 < group) {
            range.head++;
            gates = Gates<float>(job, range, bad_index);
        }
        __syncwarp();
        if (threadIdx.x % WARP < CHUNK)
            products.decay[j] = own.decay;
        __syncwarp();
        float decay[CHUNK];
        load_tokens(decay, products.decay);
        Column<float> column = {.q_squares = products.qq[j],
                                .k_squares = products.kk[j][j],
                                .entering = 1,
                                .leaving = 1};
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            column.leaving *= i > j ? decay[i] : 1;
            column.entering *= i > j ? 1 : decay[i];
            column.p[i] = column.leaving * products.qk[i][j];
            column.l[i] = column.leaving * products.kk[i][j];
        }
        column.total = column.entering * column.leaving;
        write_header<true>((Header<float> *)(plan.records + (first + member) * plan.record_bytes),
                           products.scratch, job, column, own);
    }
#else
    __trap();
#endif
}

} // namespace

ik_status prepare_on_tensor_cores(const ik_queue *queue, const Plan &plan) {
    const int64_t count = attention_range_count(&plan.job.problem, CHUNK);
    return ik_cuda_launch(queue, "preparing the delta rule", prepare_headers,
                          grid_of(ik_ceil_div(count / plan.job.q.group, WARPS)), WARPS * WARP, 0,
                          plan, count, queue->bad_index);
}

} // namespace delta
