/* Subnormal numbers cost some CPUs a hundred cycles each, so a thread may count them as zero. */
#ifndef IK_PRIMITIVES_SUBNORMALS_H
#define IK_PRIMITIVES_SUBNORMALS_H

#include "runtime/integer.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Bits of x86's control register. */
enum { IK_FLUSH_RESULTS = 0x8000, IK_FLUSH_INPUTS = 0x40 };

/* Returns the mode to restore. */
IK_INLINE unsigned ik_flush_subnormals(unsigned which) {
#ifdef __x86_64__
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | which);
    return mode;
#else
    (void)which;
    return 0;
#endif
}

IK_INLINE void ik_restore_subnormals(unsigned mode) {
#ifdef __x86_64__
    _mm_setcsr(mode);
#else
    (void)mode;
#endif
}

#endif
