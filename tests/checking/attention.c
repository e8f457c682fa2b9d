/* Attention's kernels on a fake GPU. Its segments are short, so that small tests have boundaries.
 */
#include "attention/common/kernels.h"
#include "attention/delta/kernels.h"
#include "attention/linear/kernels.h"
#include "checking/checking.h"

#define HOST_KERNELS(table, problem) table##_cpu_kernels(ik_active_isa(), (problem)->dtype)

static void plan(attention_problem *problem, bool with_gate_gradient) {
    HOST_KERNELS(attention, problem)->plan(problem, with_gate_gradient);
    problem->segment = ATTENTION_CHUNK;
}

/* Defines a kernel that checks these pointers of `job`, then runs on the CPU. */
#define FAKE_KERNEL(kernels, name, job_type, ...)                                     \
    static ik_status name(const ik_queue *queue, const job_type *job) {               \
        ik_queue host;                                                                \
        IK_TRY(CHECKING_LAUNCH(queue, &host, job->problem.bounds, job->problem.table, \
                               job->problem.scratch, __VA_ARGS__));                   \
        return HOST_KERNELS(kernels, &job->problem)->name(&host, job);                \
    }

#define STATES(states) (states).matrix, (states).normalizer
#define SCAN(scan)                                                                    \
    (scan).x.view.data, (scan).y.view.data, (scan).z.view.data, (scan).out.view.data, \
        STATES((scan).entering), STATES((scan).leaving), STATES((scan).boundaries),   \
        STATES((scan).checkpoints), (scan).segment_decays

FAKE_KERNEL(attention, fill_table, attention_table_job, job->log_decay.view.data,
            job->out.view.data, job->grad_out.view.data, job->denominator.view.data)
FAKE_KERNEL(attention, scan, attention_pass, SCAN(job->scans[0]), SCAN(job->scans[1]),
            SCAN(job->scans[2]), job->denominator.view.data)
FAKE_KERNEL(attention, fold, attention_pass, SCAN(job->scans[0]), SCAN(job->scans[1]))
FAKE_KERNEL(attention, gate_gradient, attention_gate_job, job->q.view.data, job->k.view.data,
            job->v.view.data, job->grad_out.view.data, STATES(job->initial),
            STATES(job->checkpoints), STATES(job->grad_final), STATES(job->grad_checkpoints),
            job->per_token.view.data)

const attention_kernels *attention_gpu_kernels(void) {
    static const attention_kernels kernels = {plan, fill_table, scan, fold, gate_gradient, NULL};
    return &kernels;
}

#define INPUTS(job)                                                                    \
    (job)->q.view.data, (job)->k.view.data, (job)->v.view.data, (job)->beta.view.data, \
        (job)->log_decay.view.data, STATES((job)->initial)

FAKE_KERNEL(attention_common, check_bounds, attention_bounds_job, job->cu_seqlens.data)
FAKE_KERNEL(attention_common, sum_groups, attention_group_job, job->input.view.data,
            job->per_head.view.data, job->sum.view.data)
FAKE_KERNEL(attention_common, sum_tokens, attention_token_job, job->per_token.view.data,
            job->sum.view.data)
FAKE_KERNEL(attention_common, step, attention_step_job, INPUTS(job), job->indices.data,
            job->out.view.data, STATES(job->final))

const attention_common_kernels *attention_common_gpu_kernels(void) {
    static const attention_common_kernels kernels = {check_bounds, sum_groups, sum_tokens, step};
    return &kernels;
}

static size_t scratch_bytes(ik_device device, const delta_job *job) {
    return HOST_KERNELS(delta, &job->problem)->scratch_bytes(device, job);
}

FAKE_KERNEL(delta, run, delta_job, INPUTS(job), job->out.view.data, STATES(job->final),
            job->grad_out.view.data, job->grad_q.view.data, job->grad_k.view.data,
            job->grad_v.view.data, job->grad_beta.view.data, job->grad_log_decay.view.data,
            STATES(job->grad_initial), STATES(job->grad_final))

const delta_kernels *delta_gpu_kernels(void) {
    static const delta_kernels kernels = {scratch_bytes, run, NULL};
    return &kernels;
}
