/* The run-time choice of instruction set.
 *
 * The build compiles each file in src/<family>/cpu/ once per instruction set, and each file in
 * src/<family>/cpu/real/ once per instruction set and precision. Such a file names its exports
 * with IK_ISA_NAME or IK_REAL_NAME; the family lists the copies with the macros below.
 */
#ifndef IK_RUNTIME_ISA_H
#define IK_RUNTIME_ISA_H

#include "runtime/status.h"

typedef enum ik_isa { IK_ISA_PORTABLE, IK_ISA_AVX2, IK_ISA_AVX512, IK_ISA_COUNT } ik_isa;

IK_BEGIN_C
ik_isa ik_active_isa(void);
IK_END_C

/* IK_DECLARE_PER_ISA(const table, name) declares the copies of a table, and
 * `const table *const all[] = IK_PER_ISA(name)` lists them in the order of ik_isa. */
#ifdef __x86_64__
#define IK_DECLARE_PER_ISA(type, name) extern type name##_portable, name##_avx2, name##_avx512
#define IK_PER_ISA(name) \
    { &name##_portable, &name##_avx2, &name##_avx512 }
#else
#define IK_DECLARE_PER_ISA(type, name) extern type name##_portable
#define IK_PER_ISA(name) \
    { &name##_portable }
#endif

/* Defines `const table *function(ik_isa isa, int dtype)`, which chooses among the copies that
 * IK_REAL_NAME(table) names. Every dtype but float64 gets the float32 copy. */
#define IK_DEFINE_CPU_DISPATCH(function, table)                       \
    IK_DECLARE_PER_ISA(const table, table##_f32);                     \
    IK_DECLARE_PER_ISA(const table, table##_f64);                     \
    const table *function(ik_isa isa, int dtype) {                    \
        static const table *const narrow[] = IK_PER_ISA(table##_f32); \
        static const table *const wide[] = IK_PER_ISA(table##_f64);   \
        return (dtype == IK_FLOAT64 ? wide : narrow)[isa];            \
    }

#endif
