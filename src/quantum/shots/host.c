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

/* A guide table, after Chen and Asau: equal cells of the total, each with its first outcome.
 * Only a draw in a cell where an outcome ends needs a search. */
enum { CELLS = 1024, RUN = 32, GROUP = 64, ENDS_HERE = 0x8000, MOST_DRAWS = 1024 };

static void make_guide(uint16_t *guide, const double *cumulative, int64_t count, double scale) {
    for (int64_t k = 0, cell = 0; k < count; k++) {
        const int64_t end = (int64_t)(cumulative[k] * scale);
        do { /* whole runs, which overshoot, so that few branches are mispredicted */
            for (int i = 0; i < RUN; i++)
                guide[cell + i] = (uint16_t)k;
        } while ((cell += RUN) < end);
        cell = end;
    }
    for (int64_t k = count - 1; k >= 0; k--)
        guide[(int64_t)(cumulative[k] * scale)] = (uint16_t)(ENDS_HERE + k);
}

static void find_outcomes(const double *cumulative, int64_t count, const double *uniforms,
                          int64_t draws, int64_t *found) {
    const double total = cumulative[count - 1], scale = CELLS / total;
    if (!(total > 1e-300) || 2 * count > draws) {
        for (int64_t i = 0; i < draws; i++)
            found[i] = shots_outcome(cumulative, count, uniforms[i]);
        return;
    }
    uint16_t guide[CELLS + RUN], unsettled[MOST_DRAWS];
    make_guide(guide, cumulative, count, scale);
    int32_t cells[GROUP];
    int64_t searches = 0, whole = draws / GROUP * GROUP;
    for (int64_t first = 0; first < whole; first += GROUP) {
        uint64_t ends = 0; /* a bit for each, since a store to a computed place holds up loads */
        for (int i = 0; i < GROUP; i++)
            cells[i] = (int32_t)(uniforms[first + i] * total * scale);
#pragma GCC unroll 8
        for (int i = GROUP - 1; i >= 0; i--) {
            const uint64_t entry = guide[cells[i]];
            found[first + i] = (int64_t)entry;
            ends = 2 * ends + entry / ENDS_HERE;
        }
        for (; ends; ends &= ends - 1)
            unsettled[searches++] = (uint16_t)(first + __builtin_ctzll(ends));
    }
    for (int64_t i = whole; i < draws; i++)
        unsettled[searches++] = (uint16_t)i;
    for (int64_t i = 0; i < searches; i++) {
        const double level = uniforms[unsettled[i]] * total; /* below it, as the total is normal */
        int64_t k = guide[(int64_t)(level * scale)] % ENDS_HERE;
        k += cumulative[k] <= level; /* a step with no branch */
        while (cumulative[k] <= level)
            k++;
        found[unsettled[i]] = k;
    }
}

/* Eight addresses are found before their stores, which would hold up the loads. */
static void add_counts(int64_t *counts, int64_t stride, const int64_t *found, int64_t draws) {
    for (; draws >= 8; draws -= 8, found += 8) {
        int64_t *own[8];
        for (int i = 0; i < 8; i++)
            own[i] = counts + found[i] * stride;
        for (int i = 0; i < 8; i++)
            ++*own[i];
    }
    for (int64_t i = 0; i < draws; i++)
        counts[found[i] * stride]++;
}

static ik_status search(const ik_queue *queue, const shots_job *given) {
    (void)queue;
    const shots_job job = *given; /* which no store changes */
    int64_t count = job.probabilities.columns, found[MOST_DRAWS] = {0};
    for (int64_t done = 0; done < job.draws;) {
        int64_t row = (job.first_draw + done) / job.shots,
                shot = (job.first_draw + done) % job.shots;
        const double *cumulative = job.cumulative + (row - job.first_row) * count;
        int64_t length = ik_min(MOST_DRAWS, ik_min(job.draws - done, job.shots - shot));
        find_outcomes(cumulative, count, job.uniforms + done, length, found);
        for (int64_t i = 0; job.outcomes.data && i < length; i++)
            *shots_result(job.outcomes, row, shot + i) = found[i];
        if (job.counts.data && !isnan(cumulative[count - 1]))
            add_counts(shots_result(job.counts, row, 0), job.counts.column_stride, found, length);
        done += length;
    }
    return IK_OK;
}

const shots_kernels shots_cpu_kernels = {accumulate, search};
