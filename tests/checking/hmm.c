/* The hidden Markov models' kernels on a fake GPU. */
#include "checking/checking.h"
#include "hmm/gaussian/kernels.h"
#include "hmm/scan/kernels.h"

/* Defines a kernel that checks the pointers of `job`, then runs on the CPU. */
#define FAKE_RECURSION(name)                                                                     \
    static ik_status name(const ik_queue *queue, const hmm_job *job) {                           \
        ik_queue host;                                                                           \
        IK_TRY(CHECKING_LAUNCH(queue, &host, job->emissions.data, job->start.data,               \
                               job->transition.data, job->lengths.data, job->upstream.data,      \
                               job->likelihood.data, job->posteriors.data, job->starts.data,     \
                               job->transitions.data, job->path.data, job->offsets, job->work)); \
        return hmm_cpu_kernels.name(&host, job);                                                 \
    }

FAKE_RECURSION(scan)
FAKE_RECURSION(smooth)
FAKE_RECURSION(trace)

static void plan(hmm_job *job, ik_arena *arena) {
    hmm_cpu_kernels.plan(job, arena);
}

const hmm_kernels *hmm_gpu_kernels(void) {
    static const hmm_kernels kernels = {plan, scan, smooth, trace};
    return &kernels;
}

#define FAKE_EMISSIONS(name)                                                                    \
    static ik_status name(const ik_queue *queue, const hmm_emission_job *job) {                 \
        ik_queue host;                                                                          \
        IK_TRY(CHECKING_LAUNCH(queue, &host, job->x, job->windows, job->parameters, job->table, \
                               job->partials, job->moments, job->work));                        \
        return hmm_cpu_emission_kernels(host.isa)->name(&host, job);                            \
    }

FAKE_EMISSIONS(densities)
FAKE_EMISSIONS(moments)

static void plan_emissions(hmm_emission_job *job) {
    hmm_cpu_emission_kernels(ik_active_isa())->plan(job);
}

const hmm_emission_kernels *hmm_gpu_emission_kernels(void) {
    static const hmm_emission_kernels kernels = {false, plan_emissions, densities, moments};
    return &kernels;
}
