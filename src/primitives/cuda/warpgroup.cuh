/* 64 x 64 x 64 matrix products by a group of four warps, with float32 sums. For sm_90a only.
 *
 * A panel is 64 rows of 128 bytes in shared memory, aligned to 1024 bytes, in which the 16-byte
 * units of row r are permuted by XOR with r % 8.
 *
 * With w the warp in its group, g = lane / 4 and t = lane % 4, a lane holds 16 pairs of a 64 x 64
 * matrix: pair p is in row 16 w + 8 (p % 2) + g, at column 8 (p / 2) + 2 t. Sums and left operands
 * are laid out alike, so one product feeds the next with no shuffle.
 *
 * Operands are bfloat16. A wider number is the sum of two or three planes of them.
 */
#ifndef IK_PRIMITIVES_CUDA_WARPGROUP_CUH
#define IK_PRIMITIVES_CUDA_WARPGROUP_CUH

#include "primitives/cuda/fragments.cuh"

namespace warpgroup {

constexpr int THREADS = 128, SIDE = 64, PAIRS = 16;
constexpr int ROW_BYTES = 128, PANEL_BYTES = SIDE * ROW_BYTES;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using Sums = float[2 * PAIRS];
using Pairs = uint32_t[PAIRS];

IK_DEVICE int own_row(int pair) {
    return threadIdx.x % THREADS / 32 * 16 + pair % 2 * 8 + threadIdx.x % 32 / 4;
}

IK_DEVICE int own_column(int pair) {
    return pair / 2 * 8 + threadIdx.x % 4 * 2;
}

/* Where a byte of a row lies in its panel. */
IK_DEVICE int swizzled(unsigned row, unsigned byte) {
    return row * ROW_BYTES + (byte ^ row % 8 * 16);
}

/* Makes this thread's writes to shared memory visible to wgmma and TMA. A barrier must follow. */
IK_DEVICE void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

/* Keeps the compiler from moving a use of these registers across a product that is in flight. */
IK_DEVICE void fence_registers(Sums &sums) {
#pragma unroll
    for (float &sum : sums)
        asm volatile("" : "+f"(sum) : : "memory");
}

IK_DEVICE void fence_registers(Pairs &pairs) {
#pragma unroll
    for (uint32_t &pair : pairs)
        asm volatile("" : "+r"(pair) : : "memory");
}

template <int PLANES> IK_DEVICE void fence_registers(Pairs (&planes)[PLANES]) {
#pragma unroll
    for (Pairs &pairs : planes)
        fence_registers(pairs);
}

/* Leaves each thread of the group COUNT registers. Others of the block may take the rest. */
template <int COUNT> IK_DEVICE void release_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(COUNT));
}

template <int COUNT> IK_DEVICE void acquire_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(COUNT));
}

/* A batch of products stands between these two. */
IK_DEVICE void open_batch() {
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

IK_DEVICE void commit_batch() {
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

/* Waits for all the group's batches but the last PENDING. Call fence_registers on their sums. */
template <int PENDING = 0> IK_DEVICE void finish_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(PENDING) : "memory");
}

/* Whether an operand's summed axis runs along its rows in memory, or down its columns. */
enum Summed { ALONG, DOWN };

/* An operand in a panel. Its descriptor is of the 16 terms from 16 `part` on. */
template <Summed SUMMED_> struct Panel {
    static constexpr Summed SUMMED = SUMMED_;
    const char *base;
    int offset = 0;

    /* Groups of 8 rows are 1024 bytes apart, and swizzled by 128. */
    __device__ __forceinline__ uint64_t descriptor(int part) const {
        const int bytes = offset + part * 16 * (SUMMED == ALONG ? 2 : ROW_BYTES);
        return (uint64_t)(1U << 30 | 1024 / 16) << 32 |
               (fragments::shared_address(base) % (1U << 18) / 16 + bytes / 16);
    }
};

/* An operand in dense blocks of 8 x 8. The next block down is BELOW bytes further on, and the next
 * one across is BESIDE. */
template <Summed SUMMED_, int BELOW, int BESIDE> struct Blocks {
    static constexpr Summed SUMMED = SUMMED_;
    const char *base;
    int offset = 0;

    __device__ __forceinline__ uint64_t descriptor(int part) const {
        constexpr int TERMS = SUMMED == ALONG ? BESIDE : BELOW, LINES = BELOW + BESIDE - TERMS;
        return (uint64_t)(LINES / 16) << 32 |
               (fragments::shared_address(base) % (1U << 18) / 16 + (TERMS / 16 << 16) +
                (offset + 2 * part * TERMS) / 16);
    }
};

#define IK_FOUR(MODE, i) MODE(sums[i]), MODE(sums[i + 1]), MODE(sums[i + 2]), MODE(sums[i + 3])
#define IK_WGMMA(MODE, OPERANDS, ...)                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, " \
                 "%6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "   \
                 "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " OPERANDS                   \
                 : IK_FOUR(MODE, 0), IK_FOUR(MODE, 4), IK_FOUR(MODE, 8), IK_FOUR(MODE, 12),       \
                   IK_FOUR(MODE, 16), IK_FOUR(MODE, 20), IK_FOUR(MODE, 24), IK_FOUR(MODE, 28)     \
                 : __VA_ARGS__, "l"(right.descriptor(part)), "n"((int)Right::SUMMED)              \
                 : "memory")

/* Sums that are only written take no registers until then. */
template <class Right>
IK_DEVICE void start_part(Sums &sums, bool adds, const Pairs &left, Right right, int part) {
    const uint32_t *own = left + 4 * part;
    if (adds)
        IK_WGMMA("+f", "{%32, %33, %34, %35}, %36, 1, 1, 1, %37;", "r"(own[0]), "r"(own[1]),
                 "r"(own[2]), "r"(own[3]));
    else
        IK_WGMMA("=f", "{%32, %33, %34, %35}, %36, 0, 1, 1, %37;", "r"(own[0]), "r"(own[1]),
                 "r"(own[2]), "r"(own[3]));
}

template <class Left, class Right, Summed SUMMED = Left::SUMMED>
IK_DEVICE void start_part(Sums &sums, bool adds, Left left, Right right, int part) {
    const uint64_t own = left.descriptor(part);
    if (adds)
        IK_WGMMA("+f", "%32, %34, 1, 1, 1, %33, %35;", "l"(own), "n"((int)SUMMED));
    else
        IK_WGMMA("=f", "%32, %34, 0, 1, 1, %33, %35;", "l"(own), "n"((int)SUMMED));
}

#undef IK_WGMMA
#undef IK_FOUR

/* Within a batch, starts sums = left right, or if `adds` sums += left right, over 16 PARTS terms.
 */
template <int PARTS = 4, class Left, class Right>
IK_DEVICE void multiply(Sums &sums, bool adds, const Left &left, Right right) {
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        start_part(sums, adds || part > 0, left, right, part);
}

IK_DEVICE const Pairs &plane_of(const Pairs *planes, int plane) {
    return planes[plane];
}

IK_DEVICE Panel<ALONG> plane_of(const char *panels, int plane) {
    return {panels, plane * PANEL_BYTES};
}

/* A batch of one product, whose operands' planes are Pairs or consecutive panels. Terms smaller
 * than the last plane are left out, and the small ones go first, since the tensor core truncates
 * each sum. */
template <int PLANES, Summed SUMMED, class Left>
IK_DEVICE void start_product(Sums &sums, bool adds, const Left *left, const char *right) {
    open_batch();
#pragma unroll
    for (int depth = PLANES - 1; depth >= 0; depth--) {
#pragma unroll
        for (int plane = 0; plane <= depth; plane++)
            multiply(sums, adds || depth < PLANES - 1 || plane > 0, plane_of(left, plane),
                     Panel<SUMMED>{right, (depth - plane) * PANEL_BYTES});
    }
    commit_batch();
}

/* One plane is rounded. More are cut off 8 bits at a time, so that three hold a float exactly. */
template <int PLANES> IK_DEVICE void split(uint32_t (&planes)[PLANES], float first, float second) {
#pragma unroll
    for (int plane = 0; plane < PLANES - 1; plane++) {
        planes[plane] = __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
        first -= __uint_as_float(__float_as_uint(first) & 0xFFFF0000);
        second -= __uint_as_float(__float_as_uint(second) & 0xFFFF0000);
    }
    planes[PLANES - 1] = fragments::pack_bfloat16(first, second);
}

template <int PLANES> IK_DEVICE void split(Pairs (&planes)[PLANES], const Sums &sums) {
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) {
        uint32_t own[PLANES];
        split(own, sums[2 * pair], sums[2 * pair + 1]);
#pragma unroll
        for (int plane = 0; plane < PLANES; plane++)
            planes[plane][pair] = own[plane];
    }
    fence_registers(planes);
}

/* The row address that a lane gives ldmatrix or stmatrix for pairs 4 `part` to 4 `part` + 3. */
template <bool TRANSPOSED> IK_DEVICE uint32_t matrix_row_address(const char *panel, int part) {
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x % THREADS / 32;
    const unsigned row = 2 * warp + lane / 8 % 2, column = 2 * part + lane / 16; /* of blocks */
    return fragments::shared_address(panel) + (TRANSPOSED
                                                   ? swizzled(8 * column + lane % 8, 16 * row)
                                                   : swizzled(8 * row + lane % 8, 16 * column));
}

IK_DEVICE void read_transposed(Pairs &pairs, const char *panel) {
#pragma unroll
    for (int part = 0; part < 4; part++)
        fragments::load_blocks<true>(pairs + 4 * part, matrix_row_address<true>(panel, part));
}

/* The reverse of fragments::load_blocks<true>. */
IK_DEVICE void store_transposed_blocks(uint32_t at, const uint32_t *raw) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(at), "r"(raw[0]), "r"(raw[1]), "r"(raw[2]), "r"(raw[3])
                 : "memory");
}

IK_DEVICE void write_transposed(char *panel, const Pairs &pairs) {
#pragma unroll
    for (int part = 0; part < 4; part++)
        store_transposed_blocks(matrix_row_address<true>(panel, part), pairs + 4 * part);
}

/* Splits sums into consecutive panels. */
template <int PLANES> IK_DEVICE void write_planes(char *panels, const Sums &sums) {
#pragma unroll
    for (int part = 0; part < 4; part++) {
        uint32_t own[4][PLANES];
#pragma unroll
        for (int pair = 0; pair < 4; pair++)
            split(own[pair], sums[8 * part + 2 * pair], sums[8 * part + 2 * pair + 1]);
#pragma unroll
        for (int plane = 0; plane < PLANES; plane++)
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                         :
                         : "r"(matrix_row_address<false>(panels, part) + plane * PANEL_BYTES),
                           "r"(own[0][plane]), "r"(own[1][plane]), "r"(own[2][plane]),
                           "r"(own[3][plane])
                         : "memory");
    }
}

#endif

} // namespace warpgroup

#endif
