/* Attention's kernels on a fake GPU. Its segments are short, so that small tests have boundaries.
 */
#include "attention/linear/kernels.h"
#include "checking/checking.h"

static const attention_kernels *host_kernels(const attention_problem *problem) {
    return attention_cpu_kernels(ik_active_isa(), problem->dtype);
}

static void plan(attention_problem *problem, bool with_gate_gradient) {
    host_kernels(problem)->plan(problem, with_gate_gradient);
    problem->segment = ATTENTION_CHUNK;
}

/* Defines a kernel that checks these pointers of `job`, then runs on the CPU. */
#define FAKE_KERNEL(name, job_type, ...)                                              \
    static ik_status name(const ik_queue *queue, const job_type *job) {               \
        ik_queue host;                                                                \
        IK_TRY(CHECKING_LAUNCH(queue, &host, job->problem.bounds, job->problem.table, \
                               job->problem.scratch, __VA_ARGS__));                   \
        return host_kernels(&job->problem)->name(&host, job);                         \
    }

#define STATES(states) (states).matrix, (states).normalizer
#define SCAN(scan)                                                                    \
    (scan).x.view.data, (scan).y.view.data, (scan).z.view.data, (scan).out.view.data, \
        STATES((scan).entering), STATES((scan).leaving), STATES((scan).boundaries),   \
        STATES((scan).checkpoints), (scan).segment_decays

FAKE_KERNEL(check_bounds, attention_bounds_job, job->cu_seqlens)
FAKE_KERNEL(fill_table, attention_table_job, job->log_decay.view.data, job->out.view.data,
            job->grad_out.view.data, job->denominator.view.data)
FAKE_KERNEL(scan, attention_pass, SCAN(job->scans[0]), SCAN(job->scans[1]), SCAN(job->scans[2]),
            job->denominator.view.data)
FAKE_KERNEL(fold, attention_pass, SCAN(job->scans[0]), SCAN(job->scans[1]))
FAKE_KERNEL(gate_gradient, attention_gate_job, job->q.view.data, job->k.view.data, job->v.view.data,
            job->grad_out.view.data, STATES(job->initial), STATES(job->checkpoints),
            STATES(job->grad_final), STATES(job->grad_checkpoints), job->per_token.view.data,
            job->per_head.view.data)
FAKE_KERNEL(step, attention_step_job, job->q.view.data, job->k.view.data, job->v.view.data,
            job->log_decay.view.data, job->out.view.data, STATES(job->initial), STATES(job->final))

const attention_kernels *attention_gpu_kernels(void) {
    static const attention_kernels kernels = {plan, check_bounds,  fill_table, scan,
                                              fold, gate_gradient, step};
    return &kernels;
}
