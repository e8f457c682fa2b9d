/* What the CPU back end needs from each instruction set. `work` is one thread's scratch. */
#ifndef IK_HMM_SCAN_HOST_H
#define IK_HMM_SCAN_HOST_H

#include "hmm/scan/segments.h"

enum {
    HMM_CPU_PITCH = 8, /* the most lanes; so many columns share their `first` and `end` */
    HMM_CPU_TILE = 32, /* steps that are prepared together */
    HMM_CPU_WORK_VECTORS = 5 * HMM_CPU_TILE + 8 /* and a matrix, for counts */
};

/* Carries `weights` through the steps, and returns the log that it took out of them. After a last
 * step that includes their sum, or for Viterbi their largest. */
typedef double hmm_run_fn(const ik_queue *queue, const hmm_job *job, hmm_run run, double *weights,
                          void *work);

typedef struct hmm_loops {
    hmm_run_fn *sum_paths, *best_path;
    /* The posteriors of some steps and, unless it is NULL, their counts into `partial`. */
    void (*smooth)(const hmm_job *job, int64_t first, int64_t end, double *partial, void *work);
} hmm_loops;

#endif
