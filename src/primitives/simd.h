/* The vector width of the instruction set being compiled; see runtime/isa.h. */
#ifndef IK_PRIMITIVES_SIMD_H
#define IK_PRIMITIVES_SIMD_H

#include "runtime/integer.h"

#if IK_VECTOR_BYTES == 64
#define IK_ISA_NAME(name) name##_avx512
#define IK_VECTOR_REGISTERS 32
#elif IK_VECTOR_BYTES == 32
#define IK_ISA_NAME(name) name##_avx2
#define IK_VECTOR_REGISTERS 16
#elif IK_VECTOR_BYTES == 16
#define IK_ISA_NAME(name) name##_portable
#define IK_VECTOR_REGISTERS 16
#else
#error "only files under src/<family>/cpu/ are compiled per instruction set"
#endif

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* For loops of constant length whose arrays must stay in registers. */
#define IK_UNROLL _Pragma("GCC unroll 32")

#endif
