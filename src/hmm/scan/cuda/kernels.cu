/* The GPU back end's sizes, and what it prepares before a scan. */
#include "hmm/scan/cuda/steps.cuh"
#include "hmm/scan/tables.h"

constexpr int SEGMENT = 512, WARM_UP = 64, LEAST_SLOT = 256, MOST_TILES = 2048, THREADS = 1024;

/* Each thread takes a consecutive share of the sequences. Sums in float64 cannot wrap around. */
IK_DEVICE bool find_offsets(const hmm_job &job) {
    const int64_t first = job.sequences * threadIdx.x / THREADS;
    const int64_t end = job.sequences * (threadIdx.x + 1) / THREADS;
    double own = 0;
    for (int64_t n = first; n < end; n++) {
        const int64_t length = hmm_given_length(&job, n);
        own += length < 0 ? INFINITY : (double)length;
    }
    const bool fits = team<0>::sum(own) == (double)job.steps;
    const double *shares = team<0>::share(own);
    double before = 0;
    for (unsigned thread = 0; first > 0 && first < end && thread < threadIdx.x; thread++)
        before += shares[thread];
    int64_t offset = fits ? (int64_t)before : job.steps;
    for (int64_t n = first; n < end; n++)
        job.offsets[n + 1] = offset += fits ? hmm_given_length(&job, n) : 0;
    if (threadIdx.x == 0)
        job.offsets[0] = 0;
    return fits;
}

static HMM_KERNEL(0) survey(HMM_JOB, int64_t *bad_index) {
    const bool fits = find_offsets(job);
    for (int64_t boundary = threadIdx.x; boundary < hmm_boundaries(&job); boundary += THREADS)
        job.owners[boundary] = -1;
    const auto largest = [&](ik_view logs) {
        return team<0>::largest(hmm_largest_log(logs, job.dtype, threadIdx.x, THREADS));
    };
    const double start = largest(job.start), transition = largest(job.transition);
    if (threadIdx.x == 0)
        ik_cuda_report_bad_index(bad_index, hmm_set_shifts(&job, start, transition, fits));
}

static __global__ void tabulate(HMM_JOB) {
    hmm_tabulate_column(&job, blockIdx.y, (int)thread_in_grid());
}

ik_status hmm_cuda_prepare(const ik_queue *queue, const hmm_job *job) {
    const char *doing = "preparing a hidden Markov model";
    IK_TRY(ik_cuda_launch(queue, doing, survey, 1, THREADS, 0, *job, queue->bad_index));
    return ik_cuda_launch(queue, doing, tabulate, dim3(job->pitch / WARP, job->directions), WARP, 0,
                          *job);
}

static void plan(hmm_job *job, ik_arena *arena) {
    job->pitch = (int)ik_round_up(job->states, WARP);
    job->segment = SEGMENT;
    job->warm_up = WARM_UP;
    const int64_t tiles = job->pitch / WARP, boundaries = hmm_boundaries(job);
    job->slots = ik_min(ik_ceil_div(job->steps, ik_max(LEAST_SLOT, job->states)),
                        MOST_TILES / (tiles * tiles));
    const int64_t transfer = tiles == 1 && !job->is_viterbi ? (job->states + 1) * WARP : 0;
    for (int direction = 0; direction < job->directions; direction++) {
        job->direction[direction].stale = IK_TAKE(arena, int32_t, boundaries);
        job->direction[direction].transfers = IK_TAKE(arena, double, boundaries *transfer);
    }
    job->owners = IK_TAKE(arena, int64_t, boundaries);
    job->links = IK_TAKE(arena, uint16_t, job->is_viterbi ? boundaries * job->states : 0);
    job->factors = IK_TAKE(arena, double, job->transitions.rows ? 2 * job->steps : 0);
}

const hmm_kernels *hmm_gpu_kernels(void) {
    static const hmm_kernels kernels = {plan, hmm_cuda_scan, hmm_cuda_smooth, hmm_cuda_trace};
    return &kernels;
}
