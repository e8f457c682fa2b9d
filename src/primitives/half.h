/* float16 and bfloat16 as bit patterns, and elements of any float dtype, for C and CUDA alike.
 * The conversions round to nearest even, and have no branches, so that loops over them vectorise.
 */
#ifndef IK_PRIMITIVES_HALF_H
#define IK_PRIMITIVES_HALF_H

#include "runtime/integer.h"

#include <isokern/core.h>
#include <string.h>

IK_INLINE float ik_float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

IK_INLINE uint32_t ik_bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

IK_INLINE float ik_from_bfloat16(uint16_t bits) {
    return ik_float_of_bits((uint32_t)bits << 16);
}

IK_INLINE uint16_t ik_to_bfloat16(float value) {
    uint32_t bits = ik_bits_of_float(value);
    uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (uint16_t)((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : rounded);
}

IK_INLINE float ik_from_float16(uint16_t bits) {
    uint32_t shifted = (uint32_t)(bits & 0x7FFF) << 13;
    uint32_t is_subnormal = -(uint32_t)(shifted < 1U << 23);
    uint32_t is_special = -(uint32_t)(shifted >= 31U << 23);
    /* A subnormal is read with a leading one, which is then subtracted. */
    uint32_t biased =
        shifted + (112U << 23) + (is_special & 112U << 23) + (is_subnormal & 1U << 23);
    float magnitude = ik_float_of_bits(biased) - ik_float_of_bits(is_subnormal & 113U << 23);
    return ik_float_of_bits(ik_bits_of_float(magnitude) | (uint32_t)(bits & 0x8000) << 16);
}

IK_INLINE uint16_t ik_to_float16(float value) {
    uint32_t bits = ik_bits_of_float(value), magnitude = bits & 0x7FFFFFFF;
    uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    /* The last place of 0.5 is float16's least subnormal, so the addition does the rounding. */
    uint32_t subnormal = ik_bits_of_float(ik_float_of_bits(magnitude) + 0.5F) - (126U << 23);
    uint32_t is_subnormal = -(uint32_t)(magnitude < 113U << 23);
    uint32_t rounded = (subnormal & is_subnormal) | (normal & ~is_subnormal);
    rounded = (rounded < 0x7C00 ? rounded : 0x7C00) | (magnitude > 0x7F800000 ? 0x200 : 0);
    return (uint16_t)(rounded | (bits >> 16 & 0x8000));
}

/* Element `at` of an array of float32, float16 or bfloat16. */
IK_INLINE float ik_load_float(const void *data, int dtype, int64_t at) {
    if (dtype == IK_FLOAT32)
        return ((const float *)data)[at];
    uint16_t bits = ((const uint16_t *)data)[at];
    return dtype == IK_BFLOAT16 ? ik_from_bfloat16(bits) : ik_from_float16(bits);
}

IK_INLINE void ik_store_float(void *data, int dtype, int64_t at, float value) {
    if (dtype == IK_FLOAT32)
        ((float *)data)[at] = value;
    else
        ((uint16_t *)data)[at] =
            dtype == IK_BFLOAT16 ? ik_to_bfloat16(value) : ik_to_float16(value);
}

/* The same for any float dtype. */
IK_INLINE double ik_load_double(const void *data, int dtype, int64_t at) {
    return dtype == IK_FLOAT64 ? ((const double *)data)[at] : ik_load_float(data, dtype, at);
}

IK_INLINE void ik_store_double(void *data, int dtype, int64_t at, double value) {
    if (dtype == IK_FLOAT64)
        ((double *)data)[at] = value;
    else
        ik_store_float(data, dtype, at, (float)value);
}

#endif
