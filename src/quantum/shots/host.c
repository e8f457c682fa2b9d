/* The CPU's kernels. A call is one thread's work. */
#include "quantum/shots/kernels.h"

static ik_status accumulate(const ik_queue *queue, const shots_job *job) {
    int64_t count = job->probabilities.columns;
    for (int64_t row = job->first_row; row < job->first_row + job->rows; row++) {
        double total = 0, *cumulative = job->cumulative + (row - job->first_row) * count;
        for (int64_t k = 0; k < count; k++)
            cumulative[k] = total += shots_probability(job, row, k);
        for (int64_t k = 0; job->counts.data && k < count; k++)
            *shots_result(job->counts, row, k) = 0;
        if (total > 0 && isfinite(total))
            continue;
        cumulative[count - 1] = NAN;
        ik_report_bad_index(queue, row);
    }
    return IK_OK;
}

static ik_status search(const ik_queue *queue, const shots_job *given) {
    (void)queue;
    const shots_job job = *given; /* which no store changes */
    int64_t count = job.probabilities.columns;
    for (int64_t done = 0; done < job.draws;) {
        int64_t row = (job.first_draw + done) / job.shots,
                shot = (job.first_draw + done) % job.shots;
        const double *cumulative = job.cumulative + (row - job.first_row) * count;
        /* Counting comes second, since its stores would hold up the searches' loads. */
        int64_t found[256], length = ik_min(256, ik_min(job.draws - done, job.shots - shot));
        for (int64_t i = 0; i < length; i++)
            found[i] = shots_outcome(cumulative, count, job.uniforms[done + i]);
        for (int64_t i = 0; job.outcomes.data && i < length; i++)
            *shots_result(job.outcomes, row, shot + i) = found[i];
        for (int64_t i = 0; job.counts.data && i < length && found[i] >= 0; i++)
            ++*shots_result(job.counts, row, found[i]);
        done += length;
    }
    return IK_OK;
}

const shots_kernels shots_cpu_kernels = {accumulate, search};
