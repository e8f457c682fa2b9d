/* The random family's checks, and its choice of back end. */
#include "random/kernels.h"
#include "runtime/tensor.h"

#include <math.h>

#define INDEX_DTYPES (IK_DTYPE_BIT(IK_INT32) | IK_DTYPE_BIT(IK_INT64))
#define INTEGER_DTYPES                                                                        \
    (INDEX_DTYPES | IK_DTYPE_BIT(IK_INT8) | IK_DTYPE_BIT(IK_UINT8) | IK_DTYPE_BIT(IK_INT16) | \
     IK_DTYPE_BIT(IK_UINT32) | IK_DTYPE_BIT(IK_UINT64))

IK_DECLARE_PER_ISA(const ik_random_kernels, ik_random_kernels);

const ik_random_kernels *ik_random_kernels_for(const ik_queue *queue) {
    static const ik_random_kernels *const cpu[] = IK_PER_ISA(ik_random_kernels);
    return queue->gpu ? &ik_random_gpu_kernels : cpu[queue->isa];
}

/* One of the two plans, or neither if the output is empty. */
typedef struct job {
    const ik_draw_plan *draw;
    const ik_permute_plan *permute;
    uint64_t *counter;
} job;

static ik_status run_job(const ik_queue *queue, void *context) {
    const job *work = context;
    const ik_random_kernels *kernels = ik_random_kernels_for(queue);
    if (work->draw)
        IK_TRY(kernels->draw(queue, work->draw));
    if (work->permute)
        IK_TRY(kernels->permute(queue, work->permute));
    return work->counter ? kernels->advance(queue, work->counter) : IK_OK;
}

static ik_status launch(const ik_exec *exec, job work, ik_operand input, const ik_tensor *out) {
    ik_tensor counter = ik_vector(work.counter, out->device, IK_UINT64, 2);
    ik_operand operands[] = {{"out", out}, input, {"the counter", work.counter ? &counter : NULL}};
    if (out->shape[0] == 0)
        work = (job){.counter = work.counter};
    return ik_launch(exec, operands, 3, 0, run_job, &work);
}

static ik_status check_key_and_output(const ik_random_key *key, const ik_tensor *out,
                                      unsigned dtypes) {
    if (!key)
        return IK_FAIL(IK_ERR_ARGUMENT, "key is NULL");
    return ik_tensor_check_output("out", out, 1, dtypes);
}

static ik_status check_holds(int dtype, int64_t least, int64_t most) {
    bool is_signed = dtype != IK_UINT8 && dtype != IK_UINT32 && dtype != IK_UINT64;
    int value_bits = (int)ik_min(8 * (int64_t)ik_dtype_size(dtype) - is_signed, 63);
    int64_t greatest = (int64_t)(((uint64_t)1 << value_bits) - 1);
    if (most <= greatest && least >= (is_signed ? -greatest - 1 : 0))
        return IK_OK;
    return IK_FAIL(IK_ERR_DTYPE,
                   "%s is too narrow for values from %" PRId64 " to %" PRId64 ": use a wider dtype",
                   ik_dtype_name(dtype), least, most);
}

/* ---- Draws ---- */

/* `plan` comes with its kind, and its bounds if it has any. */
static ik_status draw(const ik_exec *exec, const ik_random_key *key, ik_draw_plan plan,
                      uint64_t offset, const ik_tensor *out) {
    int per_block = ik_draws_per_block(plan.kind);
    uint64_t last_element = per_block == 1 ? INT64_MAX : UINT64_MAX; /* blocks stay below 2^63 */
    plan.count = out->shape[0];
    if (offset > last_element - (uint64_t)ik_max(plan.count - 1, 0))
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "%" PRId64 " elements at offset %" PRIu64
                       " pass the end of the sequence, element %" PRIu64 ": use another stream",
                       plan.count, offset, last_element);
    plan.key = *key;
    plan.first_block = offset / per_block;
    plan.skipped = (int)(offset % per_block);
    plan.blocks = ik_ceil_div(plan.skipped + plan.count, per_block);
    plan.out = ik_view_of(out, 1);
    plan.out_bytes = (int)ik_dtype_size(out->dtype);
    return launch(exec, (job){.draw = &plan, .counter = key->counter}, (ik_operand){0}, out);
}

ik_status ik_random_bits(const ik_exec *exec, const ik_random_key *key, uint64_t offset,
                         const ik_tensor *out) {
    IK_TRY(check_key_and_output(key, out, IK_DTYPE_BIT(IK_UINT32)));
    return draw(exec, key, (ik_draw_plan){.kind = IK_DRAW_BITS}, offset, out);
}

ik_status ik_random_uniform(const ik_exec *exec, const ik_random_key *key, uint64_t offset,
                            const ik_tensor *out) {
    IK_TRY(check_key_and_output(key, out, IK_REAL_DTYPES));
    ik_draw_kind kind = out->dtype == IK_FLOAT32 ? IK_DRAW_UNIFORM32 : IK_DRAW_UNIFORM64;
    return draw(exec, key, (ik_draw_plan){.kind = kind}, offset, out);
}

ik_status ik_random_normal(const ik_exec *exec, const ik_random_key *key, uint64_t offset,
                           const ik_tensor *out) {
    IK_TRY(check_key_and_output(key, out, IK_REAL_DTYPES));
    ik_draw_kind kind = out->dtype == IK_FLOAT32 ? IK_DRAW_NORMAL32 : IK_DRAW_NORMAL64;
    return draw(exec, key, (ik_draw_plan){.kind = kind}, offset, out);
}

ik_status ik_random_integers(const ik_exec *exec, const ik_random_key *key, int64_t least,
                             int64_t most, uint64_t offset, const ik_tensor *out) {
    IK_TRY(check_key_and_output(key, out, INTEGER_DTYPES));
    if (most < least)
        return IK_FAIL(IK_ERR_ARGUMENT, "there is no integer from %" PRId64 " to %" PRId64, least,
                       most);
    IK_TRY(check_holds(out->dtype, least, most));
    ik_draw_plan plan = {.least = (uint64_t)least, .span = (uint64_t)most - (uint64_t)least};
    plan.kind = plan.span <= UINT32_MAX ? IK_DRAW_NARROW_INTEGERS : IK_DRAW_WIDE_INTEGERS;
    return draw(exec, key, plan, offset, out);
}

/* ---- Permutations ---- */

static ik_status check_n(int64_t n) {
    if (n >= 0 && n <= IK_RANDOM_MAX_N)
        return IK_OK;
    return IK_FAIL(IK_ERR_ARGUMENT, "n is %" PRId64 ", but must be from 0 to 2^62", n);
}

static ik_status plan_permutation(const ik_random_key *key, int64_t n, const ik_tensor *out,
                                  unsigned dtypes, ik_permute_plan *plan) {
    IK_TRY(check_n(n));
    IK_TRY(check_key_and_output(key, out, dtypes));
    *plan = (ik_permute_plan){.key = *key,
                              .n = n,
                              .count = out->shape[0],
                              .out = ik_view_of(out, 1),
                              .out_bytes = (int)ik_dtype_size(out->dtype)};
    return check_holds(out->dtype, 0, n - 1);
}

ik_status ik_random_permutation(const ik_exec *exec, const ik_random_key *key, int64_t n,
                                int64_t start, int64_t step, const ik_tensor *out) {
    ik_permute_plan plan;
    IK_TRY(plan_permutation(key, n, out, INTEGER_DTYPES, &plan));
    __int128 last = start + (__int128)step * (plan.count - 1);
    if (plan.count > 0 && (start < 0 || start >= n || last < 0 || last >= n))
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "%" PRId64 " elements from index %" PRId64 " in steps of %" PRId64
                       " are out of range for n = %" PRId64,
                       plan.count, start, step, n);
    plan.start = (uint64_t)start;
    plan.step = (uint64_t)step;
    return launch(exec, (job){.permute = &plan, .counter = key->counter}, (ik_operand){0}, out);
}

static ik_status look_up(const ik_exec *exec, const ik_random_key *key, int64_t n, bool inverse,
                         ik_operand given, const ik_tensor *out) {
    ik_permute_plan plan;
    IK_TRY(plan_permutation(key, n, out, INDEX_DTYPES, &plan));
    IK_TRY(ik_tensor_check(given.name, given.tensor, 1, INDEX_DTYPES));
    if (given.tensor->shape[0] != plan.count)
        return IK_FAIL(IK_ERR_SHAPE, "%s has %" PRId64 " elements but out has %" PRId64, given.name,
                       given.tensor->shape[0], plan.count);
    plan.given = ik_view_of(given.tensor, 1);
    plan.given_bytes = (int)ik_dtype_size(given.tensor->dtype);
    plan.inverse = inverse;
    return launch(exec, (job){.permute = &plan, .counter = key->counter}, given, out);
}

ik_status ik_random_permutation_at(const ik_exec *exec, const ik_random_key *key, int64_t n,
                                   const ik_tensor *indices, const ik_tensor *out) {
    return look_up(exec, key, n, false, (ik_operand){"indices", indices}, out);
}

ik_status ik_random_permutation_inverse(const ik_exec *exec, const ik_random_key *key, int64_t n,
                                        const ik_tensor *values, const ik_tensor *out) {
    return look_up(exec, key, n, true, (ik_operand){"values", values}, out);
}

/* ---- Splits ---- */

static ik_status check_fractions(const double *fractions, int64_t parts) {
    double sum = 0;
    for (int64_t part = 0; part < parts; part++) {
        if (!(fractions[part] >= 0 && fractions[part] <= 1))
            return IK_FAIL(IK_ERR_ARGUMENT, "the fraction %g is not between 0 and 1",
                           fractions[part]);
        sum += fractions[part];
    }
    if (fabs(sum - 1) > 1e-9)
        return IK_FAIL(IK_ERR_ARGUMENT, "the fractions sum to %.12g, but must sum to 1", sum);
    return IK_OK;
}

ik_status ik_random_split_sizes(int64_t n, const double *fractions, int64_t parts, int64_t *sizes) {
    IK_TRY(check_n(n));
    if (parts < 1 || !fractions || !sizes)
        return IK_FAIL(IK_ERR_ARGUMENT, "a split needs at least one fraction, and room for sizes");
    IK_TRY(check_fractions(fractions, parts));
    int64_t left = n;
    for (int64_t part = 0; part < parts; part++) {
        /* With a huge n, rounding can take the floors past it. The last parts then go short. */
        sizes[part] = ik_min((int64_t)(fractions[part] * (double)n), left);
        left -= sizes[part];
    }
    for (int64_t part = 0; part < parts; part++)
        sizes[part] += left / parts + (part < left % parts);
    return IK_OK;
}
