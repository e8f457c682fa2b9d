/* The simulator's kernels on a fake GPU. */
#include "checking/checking.h"
#include "quantum/run/kernels.h"

static const quantum_kernels *host_kernels(int dtype) {
    return quantum_cpu_kernels(ik_active_isa(), dtype);
}

/* The program must have been uploaded: the plan's own copy is on the host. */
static ik_status check_job(const ik_queue *queue, const quantum_job *job, ik_queue *host) {
    IK_TRY(CHECKING_LAUNCH(queue, host, job->program.factors, job->program.ops,
                           job->program.sum_starts, job->inputs.data, job->weights.data,
                           job->out.data, job->grad_inputs.data, job->grad_weights.data, job->state,
                           job->weight_sums, job->tiles, job->bad_index));
    host->threads = 1;
    return IK_OK;
}

static ik_status upload(const ik_queue *queue, char *to, const quantum_packing *packing) {
    ik_queue host;
    IK_TRY(CHECKING_LAUNCH(queue, &host, to));
    for (int i = 0; i < QUANTUM_PROGRAM_PARTS; i++)
        if (packing->sizes[i])
            memcpy(to + packing->offsets[i], packing->parts[i], packing->sizes[i]);
    return IK_OK;
}

static size_t tile_bytes(int bits, int dtype, bool is_backward) {
    return host_kernels(dtype)->tile_bytes(bits, dtype, is_backward);
}

#define ON_HOST(kernel, ...)              \
    ik_queue host;                        \
    IK_TRY(check_job(queue, job, &host)); \
    return host_kernels(job->dtype)->kernel(&host, __VA_ARGS__)

static ik_status prepare(const ik_queue *queue, const quantum_job *job) {
    ON_HOST(prepare, job);
}

static ik_status apply(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass) {
    ON_HOST(apply, job, pass);
}

static ik_status undo(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass) {
    ON_HOST(undo, job, pass);
}

static ik_status total(const ik_queue *queue, const quantum_job *job) {
    ON_HOST(total, job);
}

static ik_status expect(const ik_queue *queue, const quantum_job *job, int first, int count,
                        double *out) {
    ON_HOST(expect, job, first, count, out);
}

static ik_status seed(const ik_queue *queue, const quantum_job *job) {
    ON_HOST(seed, job);
}

static ik_status map(const ik_queue *queue, const quantum_job *job, const quantum_step *step) {
    ON_HOST(map, job, step);
}

static ik_status fold(const ik_queue *queue, const double *in, int64_t count, int64_t length,
                      double *out) {
    ik_queue host;
    IK_TRY(CHECKING_LAUNCH(queue, &host, in, out));
    return host_kernels(IK_FLOAT64)->fold(&host, in, count, length, out);
}

const quantum_kernels *quantum_gpu_kernels(void) {
    static const quantum_kernels kernels = {upload, NULL,   tile_bytes, prepare, apply, undo,
                                            total,  expect, seed,       fold,    map};
    return &kernels;
}
