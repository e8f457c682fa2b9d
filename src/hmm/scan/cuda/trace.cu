/* Viterbi's path. Each segment is traced from every state that could follow it, those links are
 * followed in order, and then each segment writes its own part. */
#include "hmm/scan/cuda/steps.cuh"

constexpr int THREADS = 64;

static HMM_KERNEL(0) link_segments(HMM_JOB) {
    const int64_t sequence = job.owners[blockIdx.x];
    if (sequence < 0)
        return;
    const int64_t place = blockIdx.x - job.offsets[sequence] / job.segment;
    const hmm_run run = hmm_segment_at(&job, sequence, place, HMM_FORWARD).run;
    int state = threadIdx.x;
    for (int64_t step = run.first + run.count - 1; step >= run.first; step--)
        state = job.previous[step * job.states + state];
    job.links[(int64_t)blockIdx.x * job.states + threadIdx.x] = (uint16_t)state;
}

/* Leaves the path's state at each boundary in place of its first link. */
static __global__ void follow_links(HMM_JOB) {
    const int64_t sequence = thread_in_grid();
    if (sequence >= job.sequences)
        return;
    uint16_t *links = job.links + job.offsets[sequence] / job.segment * job.states, state = 0;
    for (int64_t place = hmm_segments_in(&job, sequence) - 1; place > 0; place--)
        links[place * job.states] = state = links[place * job.states + state];
}

static __global__ void write_path(HMM_JOB) {
    if (thread_in_grid() >= hmm_segments(&job))
        return;
    const hmm_segment segment = hmm_segment_numbered(&job, thread_in_grid(), HMM_FORWARD);
    hmm_trace_segment(&job, &segment, segment.exit < 0 ? 0 : job.links[segment.exit * job.states]);
}

ik_status hmm_cuda_trace(const ik_queue *queue, const hmm_job *job) {
    const char *doing = "tracing a hidden Markov model's path";
    if (hmm_boundaries(job)) {
        IK_TRY(
            ik_cuda_launch(queue, doing, link_segments, hmm_boundaries(job), job->states, 0, *job));
        IK_TRY(ik_cuda_launch(queue, doing, follow_links, ik_ceil_div(job->sequences, THREADS),
                              THREADS, 0, *job));
    }
    return ik_cuda_launch(queue, doing, write_path, ik_ceil_div(hmm_segments(job), THREADS),
                          THREADS, 0, *job);
}
