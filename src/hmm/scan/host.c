/* The CPU back end: how threads share the segments and the steps. */
#include "hmm/scan/host.h"

#include "hmm/scan/tables.h"
#include "runtime/threads.h"

enum { SEGMENT = 4096, WARM_UP = 256, MOST_SLOTS = 256, LEAST_SLOT = 512, TASK_COST = 1 << 16 };

IK_DECLARE_PER_ISA(const hmm_loops, hmm_loops);
static const hmm_loops *const loops[] = IK_PER_ISA(hmm_loops);

static void plan(hmm_job *job, ik_arena *arena) {
    job->pitch = (int)ik_round_up(job->states, HMM_CPU_PITCH);
    job->segment = SEGMENT;
    job->warm_up = WARM_UP;
    job->slots = ik_min(ik_ceil_div(job->steps, ik_max(LEAST_SLOT, job->states)), MOST_SLOTS);
    const int64_t vectors = HMM_CPU_WORK_VECTORS + (job->transitions.rows ? job->pitch : 0);
    job->work_bytes = (size_t)(vectors * job->pitch) * sizeof(double);
    job->work = ik_arena_take(arena, job->threads, job->work_bytes);
}

typedef struct errand errand;
typedef void unit_fn(const errand *self, int64_t unit, void *work);

struct errand {
    const ik_queue *queue;
    const hmm_job *job;
    unit_fn *run;
    int64_t units, per_task;
};

static void run_task(void *context, int64_t task, int thread) {
    const errand *self = context;
    void *work = self->job->work + (size_t)thread * self->job->work_bytes;
    const int64_t end = ik_min((task + 1) * self->per_task, self->units);
    for (int64_t unit = task * self->per_task; unit < end; unit++)
        self->run(self, unit, work);
}

/* `cost` is roughly the cycles that all the units take. */
static ik_status share(const ik_queue *queue, const hmm_job *job, int64_t units, int64_t cost,
                       unit_fn *run) {
    errand all = {queue, job, run, units, ik_max(1, ik_ceil_div(units, 1 + cost / TASK_COST))};
    return ik_parallel_for((int)ik_min(queue->threads, job->threads), queue->cancel,
                           ik_ceil_div(units, all.per_task), run_task, &all);
}

static int64_t scan_cost(const hmm_job *job) {
    return job->steps * (32 + job->states * job->pitch / 8);
}

static bool find_offsets(const hmm_job *job) {
    bool fits = true;
    job->offsets[0] = 0;
    for (int64_t n = 0; n < job->sequences && fits; n++) {
        const int64_t length = hmm_given_length(job, n);
        fits = length >= 0 && length <= job->steps - job->offsets[n];
        job->offsets[n + 1] = job->offsets[n] + (fits ? length : 0);
    }
    if (fits && job->offsets[job->sequences] == job->steps)
        return true;
    for (int64_t n = 1; n <= job->sequences; n++)
        job->offsets[n] = job->steps;
    return false;
}

static void tabulate_columns(const errand *self, int64_t unit, void *work) {
    (void)work;
    const hmm_job *job = self->job;
    const int direction = (int)(unit % job->directions);
    const int left = (int)(unit / job->directions) * HMM_CPU_PITCH;
    const hmm_direction *way = &job->direction[direction];
    int32_t first = job->states, end = 0;
    for (int column = left; column < left + HMM_CPU_PITCH; column++) {
        hmm_tabulate_column(job, direction, column);
        first = (int32_t)ik_min(first, way->first[column]);
        end = (int32_t)ik_max(end, way->end[column]);
    }
    for (int column = left; column < left + HMM_CPU_PITCH; column++) {
        way->first[column] = first;
        way->end[column] = end;
    }
}

/* Weights that meet at a boundary are scaled to a largest of 1, so that they can be compared. */
static double run_steps(const errand *self, hmm_run run, double *weights, void *work) {
    const hmm_job *job = self->job;
    const hmm_loops *own = loops[self->queue->isa];
    if (job->is_viterbi)
        return own->best_path(self->queue, job, run, weights, work);
    const double scale = own->sum_paths(self->queue, job, run, weights, work);
    if (run.is_last)
        return scale;
    double largest = 0;
    for (int state = 0; state < job->states; state++)
        largest = fmax(largest, weights[state]);
    for (int state = 0; state < job->states; state++)
        weights[state] = hmm_divide(weights[state], largest);
    return scale + log(largest);
}

static void run_segment(const errand *self, const hmm_segment *segment, double *work) {
    const hmm_job *job = self->job;
    const hmm_direction *way = &job->direction[segment->run.direction];
    const size_t bytes = (size_t)job->pitch * sizeof *work;
    memcpy(work, segment->entry < 0 ? way->initial : way->entries + segment->entry * job->pitch,
           bytes);
    const double scale = run_steps(self, segment->run, work, work + job->pitch);
    if (segment->run.direction == HMM_FORWARD)
        job->scales[segment->number] = scale;
    if (segment->exit >= 0)
        memcpy(way->exits + segment->exit * job->pitch, work, bytes);
}

static void guess_and_run(const errand *self, int64_t unit, void *work) {
    const hmm_job *job = self->job;
    const int direction = (int)(unit % job->directions);
    const hmm_segment segment = hmm_segment_numbered(job, unit / job->directions, direction);
    if (segment.run.count == 0)
        return;
    if (segment.entry >= 0) {
        double *guess = job->direction[direction].entries + segment.entry * job->pitch;
        for (int state = 0; state < job->pitch; state++)
            guess[state] = hmm_neutral(job, state);
        run_steps(self, hmm_warm_up(job, &segment), guess, work);
    }
    run_segment(self, &segment, work);
}

static void correct_guesses(const errand *self, int64_t unit, void *work) {
    const hmm_job *job = self->job;
    const int direction = (int)(unit % job->directions);
    const hmm_direction *way = &job->direction[direction];
    const int64_t sequence = unit / job->directions, count = hmm_segments_in(job, sequence);
    for (int64_t turn = 1; turn < count; turn++) {
        const hmm_segment segment = hmm_segment_in_turn(job, sequence, turn, direction);
        double *guess = way->entries + segment.entry * job->pitch;
        const double *truth = way->exits + segment.entry * job->pitch;
        bool holds = true;
        for (int state = 0; state < job->states; state++)
            holds &= hmm_guess_holds(job, guess[state], truth[state]);
        if (!holds) {
            memcpy(guess, truth, (size_t)job->pitch * sizeof *guess);
            run_segment(self, &segment, work);
        }
    }
    if (direction == HMM_FORWARD) {
        double sum = 0;
        for (int64_t place = 0; place < count; place++)
            sum += job->scales[hmm_first_segment(job, sequence) + place];
        hmm_finish_sequence(job, sequence, sum);
    }
}

static ik_status scan(const ik_queue *queue, const hmm_job *job) {
    const int64_t directions = job->directions, cost = directions * scan_cost(job);
    ik_report_bad_index(queue, hmm_set_shifts(job, hmm_largest_log(job->start, job->dtype, 0, 1),
                                              hmm_largest_log(job->transition, job->dtype, 0, 1),
                                              find_offsets(job)));
    IK_TRY(share(queue, job, directions * job->pitch / HMM_CPU_PITCH,
                 32 * directions * job->pitch * job->pitch, tabulate_columns));
    IK_TRY(share(queue, job, directions * hmm_segments(job), cost, guess_and_run));
    return share(queue, job, directions * job->sequences, hmm_boundaries(job) ? cost : 0,
                 correct_guesses);
}

static void smooth_slot(const errand *self, int64_t slot, void *work) {
    const hmm_job *job = self->job;
    double *partial = job->partials ? job->partials + slot * job->pitch * job->pitch : NULL;
    loops[self->queue->isa]->smooth(job, job->steps * slot / job->slots,
                                    job->steps * (slot + 1) / job->slots, partial, work);
}

static void add_counts(const errand *self, int64_t state, void *work) {
    const hmm_job *job = self->job;
    if (job->starts.data) {
        double sum = 0;
        for (int64_t n = 0; n < job->sequences; n++)
            if (hmm_length(job, n))
                sum += hmm_read(job->posteriors, job->dtype, job->offsets[n], state);
        hmm_write(job->starts, job->dtype, 0, state, sum);
    }
    if (job->transitions.data) {
        double *sums = memset(work, 0, (size_t)job->states * sizeof *sums);
        for (int64_t slot = 0; slot < job->slots; slot++)
            for (int next = 0; next < job->states; next++)
                sums[next] += job->partials[(slot * job->pitch + state) * job->pitch + next];
        for (int next = 0; next < job->states; next++)
            hmm_write(job->transitions, job->dtype, state, next, sums[next]);
    }
}

static ik_status smooth(const ik_queue *queue, const hmm_job *job) {
    IK_TRY(share(queue, job, job->slots, 2 * scan_cost(job), smooth_slot));
    return share(queue, job, job->states, job->states * (job->slots * job->states + job->sequences),
                 add_counts);
}

static void trace_sequence(const errand *self, int64_t sequence, void *work) {
    (void)work;
    int state = 0;
    for (int64_t place = hmm_segments_in(self->job, sequence); place-- > 0;) {
        const hmm_segment segment = hmm_segment_at(self->job, sequence, place, HMM_FORWARD);
        state = hmm_trace_segment(self->job, &segment, state);
    }
}

static ik_status trace(const ik_queue *queue, const hmm_job *job) {
    return share(queue, job, job->sequences, 8 * job->steps, trace_sequence);
}

const hmm_kernels hmm_cpu_kernels = {plan, scan, smooth, trace};
