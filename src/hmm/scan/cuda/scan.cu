/* Scans of all the segments, a block for each, and the correction of their guesses.
 *
 * Segments whose guess failed run again side by side, and each such round lengthens the steps that
 * a guess rests on by a segment. What is left belongs to a chain that does not forget, such as a
 * left-to-right one, and is corrected in order. Up to 32 states, each of those segments is first
 * run from every single state, so that the ordered part takes one matrix product for each.
 */
#include "hmm/scan/cuda/steps.cuh"

constexpr int ROUNDS = 6;

template <int WIDTH> IK_DEVICE double normalise(double &weight) {
    const double largest = team<WIDTH>::largest(weight);
    weight = hmm_divide(weight, largest);
    return log(largest);
}

/* Runs a segment from its entry, which with `guesses` is guessed first. */
template <int WIDTH, bool VITERBI>
IK_DEVICE void run_segment(const hmm_job &job, const column<WIDTH> &matrix,
                           const hmm_segment &segment, bool guesses, int64_t *bad_index) {
    const hmm_direction &way = matrix.way;
    double *entry = way.entries + segment.entry * job.pitch + threadIdx.x;
    guesses &= segment.entry >= 0;
    double weight = guesses             ? hmm_neutral(&job, threadIdx.x)
                    : segment.entry < 0 ? way.initial[threadIdx.x]
                                        : *entry;
    double scale = 0;
#pragma unroll 1
    for (int part = !guesses; part < 2; part++) {
        const hmm_run run = part ? segment.run : hmm_warm_up(&job, &segment);
        if constexpr (VITERBI) {
            scale = best_path(job, matrix, run, weight, bad_index);
        } else {
            const taken_out taken = sum_paths(job, matrix, run, weight, bad_index);
            scale = taken.log + taken.exponent * M_LN2;
            scale += run.is_last ? 0 : normalise<WIDTH>(weight);
        }
        if (!part)
            *entry = weight;
    }
    if (segment.exit >= 0)
        way.exits[segment.exit * job.pitch + threadIdx.x] = weight;
    if (segment.run.direction == HMM_FORWARD && threadIdx.x == 0)
        job.scales[segment.number] = scale;
}

/* The segment that this block's direction enters at this block's boundary. */
IK_DEVICE hmm_segment entered_segment(const hmm_job &job) {
    const int64_t sequence = job.owners[blockIdx.x];
    const int64_t place = blockIdx.x - job.offsets[sequence] / job.segment;
    return hmm_segment_at(&job, sequence, place - (blockIdx.y == HMM_BACKWARD), blockIdx.y);
}

/* The first scan has a block for each segment, and later ones for each boundary. */
template <int WIDTH, bool VITERBI>
HMM_KERNEL(WIDTH)
scan_segments(HMM_JOB, bool is_first, int64_t *bad_index) {
    if (!is_first && !job.direction[blockIdx.y].stale[blockIdx.x])
        return;
    const hmm_segment segment =
        is_first ? hmm_segment_numbered(&job, blockIdx.x, blockIdx.y) : entered_segment(job);
    if (segment.run.count == 0)
        return;
    if (is_first && blockIdx.y == HMM_FORWARD && segment.entry >= 0 && threadIdx.x == 0)
        job.owners[segment.entry] = segment.sequence;
    run_segment<WIDTH, VITERBI>(job, column<WIDTH>(job, blockIdx.y), segment, is_first, bad_index);
}

/* Replaces a boundary's entry by its exit unless they agree, and returns whether it did. */
template <int WIDTH> IK_DEVICE bool correct_entry(const hmm_job &job, int64_t boundary) {
    const hmm_direction &way = job.direction[blockIdx.y];
    const int64_t at = boundary * job.pitch + threadIdx.x;
    const double truth = way.exits[at];
    const bool differs = team<WIDTH>::any(!hmm_guess_holds(&job, way.entries[at], truth));
    if (differs)
        way.entries[at] = truth;
    return differs;
}

static HMM_KERNEL(0) compare(HMM_JOB) {
    const bool is_stale = job.owners[blockIdx.x] >= 0 && correct_entry<0>(job, blockIdx.x);
    if (threadIdx.x == 0)
        job.direction[blockIdx.y].stale[blockIdx.x] = is_stale;
}

IK_DEVICE double *transfer_at(const hmm_job &job, int64_t boundary) {
    return job.direction[blockIdx.y].transfers + boundary * (job.states + 1) * WARP;
}

template <int WIDTH> HMM_KERNEL(WIDTH) find_transfers(HMM_JOB) {
    if (!job.direction[blockIdx.y].stale[blockIdx.x])
        return;
    hmm_run run = entered_segment(job).run;
    if (run.is_last)
        return;
    run.is_kept = false;
    const column<WIDTH> matrix(job, blockIdx.y);
    double *transfer = transfer_at(job, blockIdx.x);
    for (int from = blockIdx.z; from < job.states; from += gridDim.z) {
        double weight = (int)threadIdx.x == from;
        const taken_out taken = sum_paths(job, matrix, run, weight, nullptr);
        transfer[from * WARP + threadIdx.x] = weight;
        if (threadIdx.x == 0)
            transfer[job.states * WARP + from] = taken.exponent;
    }
}

template <int WIDTH> IK_DEVICE void apply_transfer(const hmm_job &job, const hmm_segment &segment) {
    const hmm_direction &way = job.direction[blockIdx.y];
    const double *transfer = transfer_at(job, segment.entry) + threadIdx.x;
    const bool is_state = (int)threadIdx.x < job.states;
    double packed[WIDTH ? WIDTH : 1];
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        packed[i] = i < job.states ? transfer[i * WARP] : 0;
    hmm_wide own = hmm_unpack(way.entries[segment.entry * WARP + threadIdx.x]);
    own.exponent += is_state ? transfer[job.states * WARP] : 0;
    const double *mantissas = team<WIDTH>::share(own.mantissa, &own.exponent);
    const double *exponents = mantissas + WARP;
    hmm_wide sum = {0, -INFINITY};
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        sum.exponent = fmax(sum.exponent, exponents[i] + hmm_unpack(packed[i]).exponent);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        const hmm_wide entry = hmm_unpack(packed[i]);
        sum.mantissa = fma(mantissas[i] * entry.mantissa,
                           hmm_power(exponents[i] + entry.exponent - sum.exponent), sum.mantissa);
    }
    taken_out unused = {0, 0};
    sum = rescale<WIDTH>(sum, is_state, unused);
    double weight = hmm_pack(sum.mantissa, sum.exponent);
    normalise<WIDTH>(weight);
    way.exits[segment.exit * WARP + threadIdx.x] = weight;
}

/* The block of a sequence's first boundary corrects all the sequence's entries. A segment that it
 * passes by a transfer stays stale, for one more scan. */
template <int WIDTH, bool VITERBI> HMM_KERNEL(WIDTH) correct_in_order(HMM_JOB) {
    const int64_t sequence = job.owners[blockIdx.x];
    if (sequence < 0 || blockIdx.x != job.offsets[sequence] / job.segment + 1)
        return;
    const hmm_direction &way = job.direction[blockIdx.y];
    const int64_t count = hmm_segments_in(&job, sequence);
    bool has_stale = false;
    for (int64_t at = threadIdx.x; at < count - 1; at += blockDim.x)
        has_stale |= way.stale[blockIdx.x + at];
    if (!team<WIDTH>::any(has_stale))
        return;
    for (int64_t turn = 1; turn < count; turn++) {
        const hmm_segment segment = hmm_segment_in_turn(&job, sequence, turn, blockIdx.y);
        const bool is_stale = way.stale[segment.entry];
        const bool has_changed = correct_entry<WIDTH>(job, segment.entry);
        if (WIDTH && !VITERBI && is_stale) {
            if (segment.exit >= 0)
                apply_transfer<WIDTH>(job, segment);
        } else if (is_stale || has_changed) {
            run_segment<WIDTH, VITERBI>(job, column<WIDTH>(job, blockIdx.y), segment, false,
                                        nullptr);
        }
    }
}

static __global__ void add_scales(HMM_JOB) {
    const int64_t sequence = blockIdx.x, first = hmm_first_segment(&job, sequence);
    double sum = 0;
    for (int64_t place = threadIdx.x; place < hmm_segments_in(&job, sequence); place += WARP)
        sum += job.scales[first + place];
    sum = sum_of_lanes(sum);
    if (threadIdx.x == 0)
        hmm_finish_sequence(&job, sequence, sum);
}

template <int WIDTH, bool VITERBI>
static ik_status scan(const ik_queue *queue, const hmm_job *job) {
    const char *doing = "scanning a hidden Markov model";
    const dim3 segments(hmm_segments(job), job->directions);
    const dim3 boundaries(hmm_boundaries(job), job->directions);
    const auto run = [&](dim3 grid, bool is_first) {
        return ik_cuda_launch(queue, doing, scan_segments<WIDTH, VITERBI>, grid, job->pitch, 0,
                              *job, is_first, queue->bad_index);
    };
    IK_TRY(run(segments, true));
    /* After as many rounds as it has boundaries, a sequence has no guess left. */
    const int64_t most = ik_max(hmm_boundaries(job) - 1, 0);
    for (int round = 0; round < ik_min(ROUNDS, most); round++) {
        IK_TRY(ik_cuda_launch(queue, doing, compare, boundaries, job->pitch, 0, *job));
        IK_TRY(run(boundaries, false));
    }
    if (most > ROUNDS) {
        IK_TRY(ik_cuda_launch(queue, doing, compare, boundaries, job->pitch, 0, *job));
        if constexpr (WIDTH && !VITERBI)
            IK_TRY(ik_cuda_launch(queue, doing, find_transfers<WIDTH>,
                                  dim3(boundaries.x, boundaries.y, WIDTH / 4), WARP, 0, *job));
        IK_TRY(ik_cuda_launch(queue, doing, correct_in_order<WIDTH, VITERBI>, boundaries,
                              job->pitch, 0, *job));
        if constexpr (WIDTH && !VITERBI)
            IK_TRY(run(boundaries, false));
    }
    return ik_cuda_launch(queue, doing, add_scales, job->sequences, WARP, 0, *job);
}

ik_status hmm_cuda_scan(const ik_queue *queue, const hmm_job *job) {
    IK_TRY(hmm_cuda_prepare(queue, job));
    if (job->states <= 8)
        return (job->is_viterbi ? scan<8, true> : scan<8, false>)(queue, job);
    if (job->states <= WARP)
        return (job->is_viterbi ? scan<WARP, true> : scan<WARP, false>)(queue, job);
    return (job->is_viterbi ? scan<0, true> : scan<0, false>)(queue, job);
}
