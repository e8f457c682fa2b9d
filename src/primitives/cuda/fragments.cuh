/* Warp-level 16 x 8 x 16 matrix products with float32 sums, for sm_80 and later.
 *
 * With g = lane / 4 and t = lane % 4, a lane holds of each 8 x 8 block one Pair: elements 2t and
 * 2t + 1 along the summed axis, in line g. Its sums are those of columns 2t and 2t + 1 in row g,
 * then in row g + 8, so two sums make a Pair for the next product with no shuffle.
 *
 * A format says how a Pair is kept, multiplied, and read from a panel: 16 rows of PANEL_COLUMNS
 * elements in shared memory, padded so that reads along either axis have no bank conflicts.
 */
#ifndef IK_PRIMITIVES_CUDA_FRAGMENTS_CUH
#define IK_PRIMITIVES_CUDA_FRAGMENTS_CUH

#include "primitives/cuda/warp.cuh"

namespace fragments {

constexpr int PANEL_COLUMNS = 64;

/* The two operands of a product must be of opposite sides. */
enum Side { LEFT, RIGHT };

/* The order of the four blocks of a 16 x 16 tile: down its rows first, or across. */
enum Order { DOWN, ACROSS };

IK_DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

IK_DEVICE uint32_t pack_bfloat16(float first, float second) {
    uint32_t packed;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(second), "f"(first));
    return packed;
}

IK_DEVICE void mma_bfloat16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                            uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

IK_DEVICE void mma_tf32(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                        uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

/* Four 8 x 8 blocks of 16-bit numbers. Lane l gives the address of row l % 8 of block l / 8. */
template <bool TRANSPOSED> IK_DEVICE void load_blocks(uint32_t *raw, uint32_t at) {
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(raw[0]), "=r"(raw[1]), "=r"(raw[2]), "=r"(raw[3])
                     : "r"(at)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(raw[0]), "=r"(raw[1]), "=r"(raw[2]), "=r"(raw[3])
                     : "r"(at)
                     : "memory");
}

/* This lane's Pair of an 8 x 8 block's transpose. */
IK_DEVICE uint32_t transpose_block(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

struct HalfPanels {
    using Element = uint16_t;
    using Raw = uint32_t;
    static constexpr int ROW_BYTES = 2 * PANEL_COLUMNS + 16, PANEL_BYTES = 16 * ROW_BYTES;

    IK_DEVICE int row_offset(int row) { return row * ROW_BYTES; }

    /* The tile that starts at `corner`. Its Pairs lie along a row, or if TRANSPOSED a column. */
    template <bool TRANSPOSED, Order ORDER> IK_DEVICE void read(Raw (&raw)[4], const char *corner) {
        int lane = threadIdx.x % 32, odd = lane / 8 % 2, late = lane / 16;
        int row = lane % 8 + 8 * (ORDER == DOWN ? odd : late);
        uint32_t at = shared_address(corner) + row_offset(row) + 16 * (ORDER == DOWN ? late : odd);
        load_blocks<TRANSPOSED>(raw, at);
    }
};

struct Bfloat16 : HalfPanels {
    using Pair = uint32_t;

    IK_DEVICE float2 widen(Raw raw) {
        return make_float2(__uint_as_float(raw << 16), __uint_as_float(raw & 0xFFFF0000));
    }
    IK_DEVICE Raw narrow(float first, float second) { return pack_bfloat16(first, second); }
    IK_DEVICE Raw ones() { return 0x3F803F80; }
    template <Side> IK_DEVICE Pair of_raw(Raw raw) { return raw; }
    template <Side> IK_DEVICE Pair of_floats(float first, float second) {
        return narrow(first, second);
    }
    IK_DEVICE void multiply_add(float (&c)[4], const Pair (&a)[4], Pair b0, Pair b1) {
        mma_bfloat16(c, a[0], a[1], a[2], a[3], b0, b1);
    }
};

/* Multiplied as TF32, which has float16's precision and float32's range: a long sum that feeds
 * another product would overflow float16. */
struct Float16 : HalfPanels {
    using Pair = uint2;

    IK_DEVICE float2 widen(Raw raw) {
        float2 wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide.x) : "h"((uint16_t)raw));
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide.y) : "h"((uint16_t)(raw >> 16)));
        return wide;
    }
    IK_DEVICE Raw narrow(float first, float second) {
        Raw raw;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(raw) : "f"(second), "f"(first));
        return raw;
    }
    IK_DEVICE Raw ones() { return 0x3C003C00; }
    template <Side> IK_DEVICE Pair of_raw(Raw raw) {
        float2 wide = widen(raw);
        return make_uint2(__float_as_uint(wide.x), __float_as_uint(wide.y));
    }
    /* The tensor core truncates. This factor offsets its mean loss, and moves no exact value. */
    template <Side> IK_DEVICE Pair of_floats(float first, float second) {
        return make_uint2(__float_as_uint(first * 1.00035F), __float_as_uint(second * 1.00035F));
    }
    IK_DEVICE void multiply_add(float (&c)[4], const Pair (&a)[4], Pair b0, Pair b1) {
        mma_tf32(c, a[0].x, a[1].x, a[0].y, a[1].y, b0.x, b0.y);
        mma_tf32(c, a[2].x, a[3].x, a[2].y, a[3].y, b1.x, b1.y);
    }
};

/* A number is split into a TF32 head and a remainder. The heads multiply in TF32. Both cross terms
 * are 2^-11 as large, so they share one bfloat16 product, for an error near 2^-21. */
struct Float32 {
    using Element = float;
    using Raw = float2;
    struct Pair {
        uint2 heads, crosses;
    };
    static constexpr int ROW_BYTES = 4 * PANEL_COLUMNS + 32, PANEL_BYTES = 16 * ROW_BYTES + 128;

    IK_DEVICE int row_offset(int row) { return row * ROW_BYTES + row / 4 * 32; }

    template <bool TRANSPOSED, Order ORDER> IK_DEVICE void read(Raw (&raw)[4], const char *corner) {
        int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        corner += TRANSPOSED ? row_offset(2 * t) + 4 * g : row_offset(g) + 8 * t;
#pragma unroll
        for (int block = 0; block < 4; block++) {
            int down = ORDER == DOWN ? block % 2 : block / 2;
            int across = ORDER == DOWN ? block / 2 : block % 2;
            const char *at = corner + down * row_offset(8) + across * 32;
            raw[block] = TRANSPOSED
                             ? make_float2(*(const float *)at, *(const float *)(at + ROW_BYTES))
                             : *(const float2 *)at;
        }
    }

    IK_DEVICE float2 widen(Raw raw) {
        return raw;
    }
    IK_DEVICE Raw narrow(float first, float second) {
        return make_float2(first, second);
    }
    IK_DEVICE Raw ones() {
        return make_float2(1, 1);
    }

    template <Side SIDE> IK_DEVICE void split(float value, uint32_t &head, uint32_t &cross) {
        head = (__float_as_uint(value) + 0x1000) & 0xFFFFE000;
        float rest = value - __uint_as_float(head);
        cross = SIDE == LEFT ? pack_bfloat16(rest, value) : pack_bfloat16(value, rest);
    }
    template <Side SIDE> IK_DEVICE Pair of_floats(float first, float second) {
        Pair pair;
        split<SIDE>(first, pair.heads.x, pair.crosses.x);
        split<SIDE>(second, pair.heads.y, pair.crosses.y);
        return pair;
    }
    template <Side SIDE> IK_DEVICE Pair of_raw(Raw raw) {
        return of_floats<SIDE>(raw.x, raw.y);
    }

    /* The small terms go first, since the tensor core truncates each sum. */
    IK_DEVICE void multiply_add(float (&c)[4], const Pair (&a)[4], Pair b0, Pair b1) {
        mma_bfloat16(c, a[0].crosses.x, a[1].crosses.x, a[0].crosses.y, a[1].crosses.y,
                     b0.crosses.x, b0.crosses.y);
        mma_bfloat16(c, a[2].crosses.x, a[3].crosses.x, a[2].crosses.y, a[3].crosses.y,
                     b1.crosses.x, b1.crosses.y);
        mma_tf32(c, a[0].heads.x, a[1].heads.x, a[0].heads.y, a[1].heads.y, b0.heads.x, b0.heads.y);
        mma_tf32(c, a[2].heads.x, a[3].heads.x, a[2].heads.y, a[3].heads.y, b1.heads.x, b1.heads.y);
    }
};

template <class Format, Side SIDE, bool TRANSPOSED, Order ORDER>
IK_DEVICE void read_pairs(typename Format::Pair (&pairs)[4], const char *corner) {
    typename Format::Raw raw[4];
    Format::template read<TRANSPOSED, ORDER>(raw, corner);
#pragma unroll
    for (int block = 0; block < 4; block++)
        pairs[block] = Format::template of_raw<SIDE>(raw[block]);
}

/* A copy of 4 or 16 bytes to shared memory, which lands by the matching wait. Unless `exists`, it
 * reads nothing and writes zeros. */
template <int BYTES> IK_DEVICE void copy_async(void *to, const void *from, bool exists) {
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"(exists ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"(exists ? 4 : 0)
                     : "memory");
}

IK_DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" : : : "memory");
}

/* Waits until at most `pending` groups, from 0 to 2, are on their way. */
IK_DEVICE void wait_for_copies(int pending) {
    if (pending == 2)
        asm volatile("cp.async.wait_group 2;" : : : "memory");
    else if (pending == 1)
        asm volatile("cp.async.wait_group 1;" : : : "memory");
    else
        asm volatile("cp.async.wait_group 0;" : : : "memory");
}

} // namespace fragments

#endif
