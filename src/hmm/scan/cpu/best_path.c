/* Viterbi's recursion over a run of steps, with a state in each lane.
 *
 * Floor per step: K^2 each of additions, comparisons, maxima and selections.
 * A step adds the emission, subtracts the largest result, and adds the transition. Nothing else
 * rounds, so every back end finds the same path.
 */
#include "hmm/scan/cpu/vectors.h"

typedef uint16_t vstates __attribute__((vector_size(LANES * sizeof(uint16_t))));

IK_INLINE void maximise_columns(const hmm_job *job, const double *row, int v, const int width,
                                vreal *best, uint16_t *previous) {
    const hmm_direction *way = job->direction;
    vreal top[4];
    vmask chosen[4] = {0};
    int64_t first = job->states, end = 0;
    IK_UNROLL
    for (int w = 0; w < width; w++) {
        top[w] = vsplat(-INFINITY);
        first = ik_min(first, way->first[(v + w) * LANES]);
        end = ik_max(end, way->end[(v + w) * LANES]);
    }
    const int64_t stride = job->pitch / LANES;
    const vreal *matrix = (vreal *)way->plain + v;
    vmask state = chosen[0] + first;
    for (int64_t i = first; i < end; i++, state += 1) {
        IK_UNROLL
        for (int w = 0; w < width; w++) {
            const vreal score = row[i] + matrix[i * stride + w];
#if IK_VECTOR_BYTES == 64
            chosen[w] = (vmask)_mm512_mask_mov_epi64(
                (__m512i)chosen[w], _mm512_cmp_pd_mask(score, top[w], _CMP_GT_OQ), (__m512i)state);
#else
            /* The states rise, so the latest that won is the greatest. */
            chosen[w] = (vmask)vmax((vreal)chosen[w],
                                    (vreal)((score > top[w]) & (state | (int64_t)HMM_BITS_OF_ONE)));
#endif
            top[w] = vmax(score, top[w]);
        }
    }
    IK_UNROLL
    for (int w = 0; w < width; w++) {
        const vstates states = __builtin_convertvector(chosen[w], vstates);
        best[v + w] = top[w];
        memcpy(previous + (v + w) * LANES, &states, sizeof states);
    }
}

/* row = weights + logs, less its largest, which is returned. A bad or impossible row is zeros. */
IK_INLINE double condition(const hmm_job *job, const vreal *weights, const double *logs,
                           vreal *row) {
    const int vectors = vectors_of(job);
    vreal top = vsplat(-INFINITY);
    unsigned valid = (1U << LANES) - 1;
    for (int v = 0; v < vectors; v++) {
        const vreal emission = vload_first(logs + v * LANES, job->states - v * LANES);
        valid &= vless_bits(emission, vsplat(INFINITY));
        row[v] = weights[v] + emission;
        top = vmax(top, row[v]);
    }
    const double largest = valid == (1U << LANES) - 1 ? largest_lane(top) : NAN;
    for (int v = 0; v < vectors; v++)
        row[v] = isfinite(largest) ? row[v] - largest : vsplat(0);
    return largest;
}

double IK_ISA_NAME(hmm_best_path)(const ik_queue *queue, const hmm_job *job, hmm_run run,
                                  double *weights, void *work) {
    const int states = job->states, vectors = vectors_of(job);
    double *row = take(&work, job->pitch), *spare = take(&work, job->pitch), scale = 0;
    uint16_t *unkept = take(&work, job->pitch);
    const int64_t end = run.first + run.count;
    for (int64_t step = run.first; step < end; step++) {
        const double largest =
            condition(job, (vreal *)weights, emission_rows(job, step, 1, spare).data, (vreal *)row);
        scale += largest;
        if (isnan(largest))
            ik_report_bad_index(queue, step);
        /* Whole vectors run into later steps' places, which is harmless within the run. */
        const bool has_room = run.is_kept && (end - step) * states >= job->pitch;
        uint16_t *previous = has_room ? job->previous + step * states : unkept;
        if (run.is_last && step == end - 1) {
            int best = 0;
            while (row[best] != 0)
                best++;
            for (int state = 0; state < states; state++)
                previous[state] = (uint16_t)best;
        } else {
            int v = 0;
            for (; v + 4 <= vectors; v += 4)
                maximise_columns(job, row, v, 4, (vreal *)weights, previous);
            for (; v + 2 <= vectors; v += 2)
                maximise_columns(job, row, v, 2, (vreal *)weights, previous);
            if (v < vectors)
                maximise_columns(job, row, v, 1, (vreal *)weights, previous);
        }
        if (run.is_kept && !has_room)
            memcpy(job->previous + step * states, unkept, (size_t)states * sizeof *unkept);
    }
    return scale;
}
