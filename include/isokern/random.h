/* Random draws and permutations whose bits are the same on every device, in every release.
 *
 * Element k of a result depends on the key and on k alone, so any part can be computed by itself.
 * docs/random.md has the definitions. They are not meant for cryptography.
 *
 * Every tensor here is a vector, with any stride; an empty one succeeds. A call runs on the device
 * of `out`, queued on exec->stream. It needs no workspace, allocates nothing and never waits.
 * Errors, with out untouched:
 *   IK_ERR_ARGUMENT  n, a slice, a bound or an offset is out of range
 *   IK_ERR_SHAPE     a tensor is not a vector, or two lengths differ
 *   IK_ERR_DTYPE     the dtype is of the wrong kind, or too narrow for the values
 *   IK_ERR_DEVICE    the tensors and the counter are not all on one device
 */
#ifndef ISOKERN_RANDOM_H
#define ISOKERN_RANDOM_H

#include <isokern/core.h>

IK_BEGIN_C

/* Names one sequence: &(ik_random_key){.seed = 42}. Give each use of a seed its own stream, since
 * the draws of one key are made from the same bits. */
typedef struct ik_random_key {
    uint64_t seed;
    uint64_t stream;
    /* Optional: two words on the device of `out`. When the work runs, it adds them to `seed` and
     * `stream`, and afterwards raises the second by one. So each replay of a captured CUDA graph
     * takes the next stream. Calls that share a counter must not run at the same time. */
    uint64_t *counter;
} ik_random_key;

/* ---- Draws: out[i] is element offset + i of the key's sequence ---- */

/* Philox4x32-10 words. `out` is uint32. */
IK_API ik_status ik_random_bits(const ik_exec *exec, const ik_random_key *key, uint64_t offset,
                                const ik_tensor *out);

/* Uniform on [0, 1). `out` is float32 or float64, which are different sequences. */
IK_API ik_status ik_random_uniform(const ik_exec *exec, const ik_random_key *key, uint64_t offset,
                                   const ik_tensor *out);

/* Standard normal. `out` is float32 or float64, which are different sequences. */
IK_API ik_status ik_random_normal(const ik_exec *exec, const ik_random_key *key, uint64_t offset,
                                  const ik_tensor *out);

/* Uniform on least ... most, both included. `out` has any integer dtype that holds the two; the
 * values do not depend on which. */
IK_API ik_status ik_random_integers(const ik_exec *exec, const ik_random_key *key, int64_t least,
                                    int64_t most, uint64_t offset, const ik_tensor *out);

/* ---- The key's permutation p of 0 ... n - 1 ---- */

#define IK_RANDOM_MAX_N ((int64_t)1 << 62)

/* out[i] = p[start + i * step]; for the whole of p, pass 0, 1 and n elements. The step may be
 * negative. `out` has any integer dtype that holds n - 1. */
IK_API ik_status ik_random_permutation(const ik_exec *exec, const ik_random_key *key, int64_t n,
                                       int64_t start, int64_t step, const ik_tensor *out);

/* out[i] = p[indices[i]]. Each tensor is int32 or int64. An index outside 0 ... n - 1 gives -1,
 * and the lowest such i goes to exec->bad_index. */
IK_API ik_status ik_random_permutation_at(const ik_exec *exec, const ik_random_key *key, int64_t n,
                                          const ik_tensor *indices, const ik_tensor *out);

/* The inverse, p[out[i]] = values[i], with the dtypes and bad values of the above. */
IK_API ik_status ik_random_permutation_inverse(const ik_exec *exec, const ik_random_key *key,
                                               int64_t n, const ik_tensor *values,
                                               const ik_tensor *out);

/* ---- Splits: part j is the next sizes[j] elements of p ---- */

/* Turns `parts` fractions into sizes that sum to n, as torch's random_split does: each is
 * floor(fraction * n), and what is left is dealt out one by one from the first part. Both arrays
 * are on the host. IK_ERR_ARGUMENT unless each fraction is in [0, 1] and they sum to 1 within
 * 1e-9. */
IK_API ik_status ik_random_split_sizes(int64_t n, const double *fractions, int64_t parts,
                                       int64_t *sizes);

IK_END_C
#endif
