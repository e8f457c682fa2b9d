/* A warp group's part of a scan: 32 columns of the state, held as the rows of S^T in registers.
 * Everything else that it computes is transposed too.
 *
 * As in mma/tiles.cuh, whatever is fed back is split into two planes. Here they are stacked: of the
 * two rows that a thread has in a product, one is a column's high plane and the other its low one.
 * So one product takes both, and the thread adds its two rows of the result.
 *
 * Products that the next step does not need are queued so that they run while the group splits. */
#ifndef IK_ATTENTION_DELTA_CUDA_HOPPER_CONSUMER_CUH
#define IK_ATTENTION_DELTA_CUDA_HOPPER_CONSUMER_CUH

#include "attention/delta/cuda/hopper/layout.cuh"

namespace delta::hopper {

/* One span's operands. `values` are of v or dO, and then of the results. */
struct alignas(1024) Stage {
    char k[2][warpgroup::PANEL_BYTES], q[2][warpgroup::PANEL_BYTES], values[warpgroup::PANEL_BYTES];
    SplitBlock triangles[2][BLOCKS][BLOCKS];
    ScanFactors factors;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using warpgroup::ALONG, warpgroup::commit_batch, warpgroup::DOWN, warpgroup::fence_registers,
    warpgroup::finish_products, warpgroup::multiply, warpgroup::open_batch, warpgroup::Pairs,
    warpgroup::Summed, warpgroup::Sums;

/* A thread's share of 64 tokens or keys of its column. */
constexpr int OWN = 2 * BLOCKS;
using Line = float[OWN];

IK_DEVICE int own_place(int index) {
    return index / 2 * 8 + threadIdx.x % 4 * 2 + index % 2;
}

IK_DEVICE void stack(Pairs &planes, const Line &line) {
#pragma unroll
    for (int index = 0; index < OWN; index += 2) {
        planes[index] = pack(line[index], line[index + 1]);
        planes[index + 1] = pack_rest(planes[index], line[index], line[index + 1]);
    }
    fence_registers(planes);
}

IK_DEVICE void stack_product(Pairs &planes, const Line &first, const Line &second) {
    Line product;
#pragma unroll
    for (int index = 0; index < OWN; index++)
        product[index] = first[index] * second[index];
    stack(planes, product);
}

IK_DEVICE float unstacked(const Sums &sums, int index) {
    return sums[index / 2 * 4 + index % 2] + sums[index / 2 * 4 + index % 2 + 2];
}

IK_DEVICE void read_factors(Line &line, const float (&factors)[SPAN]) {
#pragma unroll
    for (int index = 0; index < OWN; index += 2) {
        const float2 two = *(const float2 *)(factors + own_place(index));
        line[index] = two.x, line[index + 1] = two.y;
    }
}

IK_DEVICE void keep(SplitBlock (&blocks)[BLOCKS], const Line &line) {
    Pairs planes;
    stack(planes, line);
#pragma unroll
    for (int index = 0; index < OWN; index++)
        write_block(blocks[index / 2][index % 2], planes[index]);
}

/* A masked zero must not meet a later token's NaN. So those are taken out of V - K' S. Returns the
 * column's first, or SPAN. */
IK_DEVICE int remove_non_finite(Line &x) {
    int first = SPAN;
#pragma unroll
    for (int index = OWN - 1; index >= 0; index--)
        if (!(fabsf(x[index]) < LARGEST))
            first = own_place(index), x[index] = 0;
    first = min(first, __shfl_xor_sync(ALL_LANES, first, 1));
    return min(first, __shfl_xor_sync(ALL_LANES, first, 2));
}

struct Consumer {
    Line state[2];   /* a half of the keys each */
    Pairs planes[2]; /* of those. The first half's are ready when a span starts. */
    const Stage *stage;
    int own_values; /* the offset of the lane's row in a stage's values */

    template <bool STORES>
    __device__ __forceinline__ void move(const attention_problem &problem, attention_state at,
                                         int column) {
#pragma unroll
        for (int index = 0; index < 2 * OWN; index++) {
            const int key = index / OWN * SIDE + own_place(index % OWN);
            const bool exists = at.matrix && key < problem.keys && column < problem.values;
            float *const element = (float *)at.matrix + key * at.row + column * at.column;
            if (!STORES)
                state[index / OWN][index % OWN] = exists ? *element : 0;
            else if (exists)
                *element = state[index / OWN][index % OWN];
        }
        if (!STORES)
            stack(planes[0], state[0]);
    }

    __device__ __forceinline__ uint32_t values_row(int part) const {
        return fragments::shared_address(stage->values) + own_values + part * WARP * ROW_BYTES;
    }

    __device__ __forceinline__ void read_values(Line &line, uint32_t (&raw)[BLOCKS]) const {
#pragma unroll
        for (int part = 0; part < 2; part++)
            fragments::load_blocks<true>(raw + 4 * part, values_row(part));
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            const float2 wide = fragments::Bfloat16::widen(raw[block]);
            line[2 * block] = wide.x, line[2 * block + 1] = wide.y;
        }
    }

    __device__ __forceinline__ void write_results(const Line &line) const {
        uint32_t raw[BLOCKS];
#pragma unroll
        for (int block = 0; block < BLOCKS; block++)
            raw[block] = pack(line[2 * block], line[2 * block + 1]);
#pragma unroll
        for (int part = 0; part < 2; part++)
            warpgroup::store_transposed_blocks(values_row(part), raw + 4 * part);
    }

    /* Starts a batch with half the keys of q or k. Summing ALONG it is summing over the keys. */
    template <Summed SUMMED, size_t INPUT>
    __device__ __forceinline__ void start(Sums &sums, bool adds, const Pairs &left,
                                          int half) const {
        open_batch();
        multiply(sums, adds, left,
                 warpgroup::Panel<SUMMED>{(const char *)stage,
                                          (int)INPUT + half * warpgroup::PANEL_BYTES});
        commit_batch();
    }

    /* Summing ALONG a triangle is summing over the earlier tokens. */
    template <Summed SUMMED>
    __device__ __forceinline__ void start(Sums &sums, const Pairs &left, Triangle which) const {
        using Plane = warpgroup::Blocks<SUMMED, BLOCKS * sizeof(SplitBlock), sizeof(SplitBlock)>;
        const int offset = offsetof(Stage, triangles) + which * sizeof stage->triangles[0];
        open_batch();
        multiply(sums, false, left, Plane{(const char *)stage, offset + BLOCK_BYTES});
        multiply(sums, true, left, Plane{(const char *)stage, offset});
        commit_batch();
    }

    static constexpr size_t K = offsetof(Stage, k), Q = offsetof(Stage, q);

    __device__ __forceinline__ void keep_state(char (&blocks)[2 * BLOCKS][BLOCK_BYTES]) const {
#pragma unroll
        for (int block = 0; block < 2 * BLOCKS; block++)
            write_block(blocks[block], planes[block / BLOCKS][block % BLOCKS * 2]);
    }

    /* Ends a span, whose last two batches are `added`. They start from zero, since the tensor core
     * would truncate the state each time. */
    __device__ __forceinline__ void add_to_state(Sums (&added)[2], float total) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            half == 0 ? finish_products<1>() : finish_products();
            fence_registers(added[half]);
#pragma unroll
            for (int index = 0; index < OWN; index++)
                state[half][index] = fma(total, state[half][index], unstacked(added[half], index));
            if (half == 0)
                stack(planes[0], state[0]);
        }
    }

    __device__ __forceinline__ void start_keyed(Sums &keyed) {
        start<ALONG, K>(keyed, false, planes[0], 0);
        stack(planes[1], state[1]);
        start<ALONG, K>(keyed, true, planes[1], 1);
    }

    /* From V to V - K' S. */
    IK_DEVICE void subtract_keyed(Line &x, const Line &read, Sums &keyed) {
        fence_registers(keyed);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            x[index] = fma(-read[index], unstacked(keyed, index), x[index]);
    }

    __device__ __forceinline__ void find_outputs() {
        Sums keyed, queried, update, within, added[2];
        Line x, out;
        Pairs errors, written;
        uint32_t raw[BLOCKS];
        read_values(x, raw);
        read_factors(out, stage->factors.read);
        start_keyed(keyed);
        start<ALONG, Q>(queried, false, planes[0], 0);
        start<ALONG, Q>(queried, true, planes[1], 1);
        finish_products<2>();
        subtract_keyed(x, out, keyed);
        read_factors(out, stage->factors.query);
        const int first_lost = has_non_finite<OWN>(x) ? remove_non_finite(x) : SPAN;
        const float total = first_lost < SPAN ? NAN : stage->factors.total;
        stack(errors, x);
        start<ALONG>(update, errors, SOLUTION);
        start<ALONG>(within, errors, SCORES);
        finish_products<1>();
        fence_registers(queried), fence_registers(update);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            x[index] = unstacked(update, index);
        stack(written, x);
        start<DOWN, K>(added[0], false, written, 0);
        start<DOWN, K>(added[1], false, written, 1);
        finish_products<2>();
        fence_registers(within);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            out[index] = fma(out[index], unstacked(queried, index), unstacked(within, index));
        if (__any_sync(ALL_LANES, first_lost < SPAN)) {
#pragma unroll
            for (int index = 0; index < OWN; index++)
                out[index] = own_place(index) < first_lost ? out[index] : NAN;
        }
        write_results(out);
        add_to_state(added, total);
    }

    /* `kept` is NULL if the warp's columns lie past the last. */
    __device__ __forceinline__ void find_residuals(KeptColumns *kept) {
        Sums keyed, solved, added[2];
        Line x, read, factors;
        Pairs weighted, written;
        uint32_t raw[BLOCKS];
        read_values(x, raw);
        read_factors(read, stage->factors.read);
        read_factors(factors, stage->factors.beta);
        const float total = stage->factors.total;
        start_keyed(keyed);
        if (kept)
            keep_state(kept->states[0]);
        finish_products();
        subtract_keyed(x, read, keyed);
        stack_product(weighted, factors, x);
        start<ALONG>(solved, weighted, SOLUTION);
        read_factors(factors, stage->factors.written);
        finish_products();
        fence_registers(solved);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            x[index] += unstacked(solved, index);
        stack_product(written, factors, x);
        start<DOWN, K>(added[0], false, written, 0);
        start<DOWN, K>(added[1], false, written, 1);
        if (kept)
            keep(kept->residual, x);
        add_to_state(added, total);
    }

    __device__ __forceinline__ void reverse(KeptColumns *kept) {
        Sums keyed, within, solved, added[2];
        Line grad, factors, beta;
        Pairs given = {}, queried, weighted, removed;
        uint32_t raw[BLOCKS];
        read_values(grad, raw);
        read_factors(factors, stage->factors.query);
        const float total = stage->factors.total;
        start_keyed(keyed);
#pragma unroll
        for (int block = 0; block < BLOCKS; block++)
            given[2 * block] = raw[block];
        fence_registers(given);
        start<DOWN>(within, given, SCORES);
        stack_product(queried, factors, grad);
        read_factors(factors, stage->factors.write);
        if (kept) {
            keep_state(kept->states[1]);
#pragma unroll
            for (int block = 0; block < BLOCKS; block++)
                write_block(kept->grad_out[block], raw[block]);
        }
        finish_products<1>();
        fence_registers(keyed);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            grad[index] = factors[index] * unstacked(keyed, index);
        start<DOWN, Q>(added[0], false, queried, 0);
        read_factors(beta, stage->factors.beta);
        finish_products<1>();
        fence_registers(within);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            grad[index] += within[index / 2 * 4 + index % 2];
        stack_product(weighted, beta, grad);
        start<DOWN>(solved, weighted, SOLUTION);
        start<DOWN, Q>(added[1], false, queried, 1);
        read_factors(factors, stage->factors.removed);
        finish_products<1>();
        fence_registers(solved);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            grad[index] += unstacked(solved, index);
        stack_product(removed, factors, grad);
        start<DOWN, K>(added[0], true, removed, 0);
        start<DOWN, K>(added[1], true, removed, 1);
#pragma unroll
        for (int index = 0; index < OWN; index++)
            beta[index] *= grad[index];
        write_results(beta);
        if (kept)
            keep(kept->grad_update, grad);
        add_to_state(added, total);
    }
};

#endif

} // namespace delta::hopper

#endif
