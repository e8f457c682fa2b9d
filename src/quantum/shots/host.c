/* The CPU's kernels. A call is one thread's work. */
#include "quantum/shots/kernels.h"

#include <string.h>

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

/* Chen and Asau's guide table: equal cells of the total, each with the first outcome that ends in
 * it or later. A search then takes a step or two. */
enum { MOST_CELLS = 1024, CELLS_PER_OUTCOME = 8 };

typedef struct guide_table {
    double scale; /* from a level to its cell; 0 if there is no table */
    uint16_t first[MOST_CELLS + 2];
} guide_table;

static void make_guide(guide_table *guide, const double *cumulative, int64_t count, int64_t draws) {
    int64_t cells = ik_min(CELLS_PER_OUTCOME * count, ik_min(MOST_CELLS, 2 * draws));
    double total = cumulative[count - 1];
    guide->scale = cells >= 2 * count && total > 1e-300 ? (double)cells / total : 0;
    if (!guide->scale)
        return;
    memset(guide->first, 0, (size_t)(cells + 2) * sizeof *guide->first);
    for (int64_t k = 0; k + 1 < count; k++)
        guide->first[(int64_t)(cumulative[k] * guide->scale) + 1] = (uint16_t)(k + 1);
    for (int64_t cell = 1, first = 0; cell <= cells; cell++)
        guide->first[cell] = (uint16_t)(first = ik_max(first, guide->first[cell]));
}

static void find_outcomes(const double *cumulative, int64_t count, const double *uniforms,
                          int64_t draws, int64_t *found) {
    guide_table guide;
    make_guide(&guide, cumulative, count, draws);
    const double total = cumulative[count - 1], scale = guide.scale;
    if (!scale) {
        for (int64_t i = 0; i < draws; i++)
            found[i] = shots_outcome(cumulative, count, uniforms[i]);
        return;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < draws; i++) {
        double level = uniforms[i] * total; /* below the total, which is a normal number */
        int64_t k = guide.first[(int64_t)(level * scale)];
        k += cumulative[k] <= level; /* a step with no branch */
        while (cumulative[k] <= level)
            k++;
        found[i] = k;
    }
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
        int64_t found[1024], length = ik_min(1024, ik_min(job.draws - done, job.shots - shot));
        find_outcomes(cumulative, count, job.uniforms + done, length, found);
        for (int64_t i = 0; job.outcomes.data && i < length; i++)
            *shots_result(job.outcomes, row, shot + i) = found[i];
        if (job.counts.data && !isnan(cumulative[count - 1])) {
            int64_t *counts = shots_result(job.counts, row, 0);
#pragma GCC unroll 4
            for (int64_t i = 0; i < length; i++)
                counts[found[i] * job.counts.column_stride]++;
        }
        done += length;
    }
    return IK_OK;
}

const shots_kernels shots_cpu_kernels = {accumulate, search};
