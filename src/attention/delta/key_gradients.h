/* From the gradients of a chunk's matrices (see kernels.h) to those of q, k and the log decays.
 * Each key dimension is on its own here: a lane of a CPU's vector, or a GPU's thread.
 *
 * The includer defines DELTA_FUNCTION, DELTA_UNROLL, the type DELTA_KEY of a key dimension's value,
 * the type DELTA_REAL of a score, DELTA_SPLAT from one to the other, and DELTA_FMA.
 *
 * A token's decay scales whatever crosses it: each pair of a write before it and a read at or after
 * it. The state on entry counts as a write, and the state on leaving as a read. The diagonal of P
 * crosses nothing and is added last, so it cannot swamp the small gradient of a strong decay. */
#ifndef IK_ATTENTION_DELTA_KEY_GRADIENTS_H
#define IK_ATTENTION_DELTA_KEY_GRADIENTS_H

#include "attention/delta/kernels.h"

/* On entry dq, dk and dg hold dQ', dK' and dK". `scores` is dP^T above dL^T, each 16 x 16, and
 * `through` is the sum of S D over the values. */
DELTA_FUNCTION void delta_key_gradients(const DELTA_KEY *q, const DELTA_KEY *k,
                                        const DELTA_KEY *decay, const DELTA_REAL *scores,
                                        DELTA_KEY through, DELTA_KEY *dq, DELTA_KEY *dk,
                                        DELTA_KEY *dg) {
    const DELTA_KEY zero = DELTA_SPLAT(0);
    DELTA_KEY prefix = DELTA_SPLAT(1), suffix = prefix, within[DELTA_CHUNK];
    DELTA_UNROLL
    for (int i = 0, j = DELTA_CHUNK - 1; i < DELTA_CHUNK; i++, j--) {
        prefix *= decay[i];
        dq[i] *= prefix;
        dk[i] *= prefix;
        dg[j] *= suffix;
        suffix *= decay[j];
    }
    DELTA_KEY leaving = through * prefix;
    DELTA_UNROLL
    for (int j = 0; j < DELTA_CHUNK; j++) {
        const DELTA_REAL *dp = scores + j * DELTA_CHUNK, *dl = dp + DELTA_CHUNK * DELTA_CHUNK;
        DELTA_KEY decayed = k[j], written = zero;
        DELTA_UNROLL
        for (int i = j + 1; i < DELTA_CHUNK; i++) {
            decayed *= decay[i];
            dq[i] = DELTA_FMA(DELTA_SPLAT(dp[i]), decayed, dq[i]);
            dk[i] = DELTA_FMA(DELTA_SPLAT(dl[i]), decayed, dk[i]);
        }
        DELTA_UNROLL
        for (int i = DELTA_CHUNK - 1; i > j; i--)
            written = decay[i] * DELTA_FMA(DELTA_SPLAT(dp[i]), q[i],
                                           DELTA_FMA(DELTA_SPLAT(dl[i]), k[i], written));
        within[j] = DELTA_FMA(q[j], dq[j], k[j] * (dk[j] - written));
        dq[j] = DELTA_FMA(DELTA_SPLAT(dp[j]), k[j], dq[j]);
        dk[j] = DELTA_FMA(DELTA_SPLAT(dp[j]), q[j], dk[j] + written + dg[j]);
        const DELTA_KEY next = DELTA_FMA(k[j], dg[j], leaving);
        dg[j] = leaving;
        leaving = next;
    }
    DELTA_KEY later = zero;
    DELTA_UNROLL
    for (int t = DELTA_CHUNK - 1; t >= 0; t--) {
        later += within[t];
        dg[t] += later;
    }
}

#endif
