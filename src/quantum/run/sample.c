/* Seeded outcomes, by inverting the cumulative distribution. */
#include "primitives/half.h"
#include "runtime/pool.h"
#include "runtime/tensor.h"

#include <isokern/quantum.h>
#include <isokern/random.h>
#include <math.h>

enum { SHOTS_AT_ONCE = 1024 };

static ik_status accumulate(const ik_tensor *probabilities, int64_t row, double *cumulative) {
    double total = 0;
    for (int64_t k = 0; k < probabilities->shape[1]; k++) {
        int64_t at = row * probabilities->strides[0] + k * probabilities->strides[1];
        double share = ik_load_double(probabilities->data, probabilities->dtype, at);
        cumulative[k] = total += share >= 0 ? share : NAN;
    }
    if (total > 0 && isfinite(total))
        return IK_OK;
    return IK_FAIL(IK_ERR_VALUE,
                   "the probabilities of row %" PRId64 " must be finite, not negative and not all "
                   "zero",
                   row);
}

static int64_t first_above(const double *cumulative, int64_t count, double uniform) {
    double total = cumulative[count - 1], level = fmin(uniform * total, nextafter(total, 0));
    int64_t low = 0, high = count - 1;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (cumulative[middle] > level)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static ik_status sample(const ik_tensor *probabilities, const ik_random_key *key,
                        const ik_tensor *outcomes, double *cumulative) {
    int64_t shots = outcomes->shape[1];
    for (int64_t row = 0; row < outcomes->shape[0]; row++) {
        IK_TRY(accumulate(probabilities, row, cumulative));
        int64_t *out = (int64_t *)outcomes->data + row * outcomes->strides[0];
        for (int64_t first = 0; first < shots; first += SHOTS_AT_ONCE) {
            double uniforms[SHOTS_AT_ONCE] = {0};
            int64_t count = ik_min(SHOTS_AT_ONCE, shots - first);
            ik_tensor draws = ik_vector(uniforms, IK_HOST, IK_FLOAT64, count);
            IK_TRY(ik_random_uniform(NULL, key, (uint64_t)(row * shots + first), &draws));
            for (int64_t i = 0; i < count; i++)
                out[(first + i) * outcomes->strides[1]] =
                    first_above(cumulative, probabilities->shape[1], uniforms[i]);
        }
    }
    return IK_OK;
}

ik_status ik_quantum_sample(const ik_tensor *probabilities, uint64_t seed, uint64_t stream,
                            const ik_tensor *outcomes) {
    IK_TRY(ik_tensor_check("probabilities", probabilities, 2, IK_REAL_DTYPES));
    IK_TRY(ik_tensor_check_output("outcomes", outcomes, 2, IK_DTYPE_BIT(IK_INT64)));
    if (probabilities->shape[0] != outcomes->shape[0])
        return IK_FAIL(IK_ERR_SHAPE,
                       "probabilities has shape %s and outcomes %s: their rows differ",
                       ik_shape_name(probabilities).text, ik_shape_name(outcomes).text);
    ik_device device;
    const ik_operand operands[] = {{"probabilities", probabilities}, {"outcomes", outcomes}};
    IK_TRY(ik_operands_device(operands, 2, &device));
    if (ik_is_gpu(device))
        return IK_FAIL(IK_ERR_DEVICE, "probabilities is on %s, but sampling runs on the cpu",
                       ik_device_name(device).text);
    if (ik_tensor_count(outcomes) == 0)
        return IK_OK;
    ik_pool pool = {0};
    double *cumulative;
    IK_TRY(IK_NEW(&pool, cumulative, probabilities->shape[1]));
    const ik_random_key key = {.seed = seed, .stream = stream};
    return ik_pool_release(&pool, sample(probabilities, &key, outcomes, cumulative));
}
