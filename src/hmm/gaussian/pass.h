/* One pass of a model over a series: emissions, recursions and moments, on some devices. */
#ifndef IK_HMM_GAUSSIAN_PASS_H
#define IK_HMM_GAUSSIAN_PASS_H

#include "hmm/gaussian/model.h"
#include "hmm/gaussian/series.h"

typedef enum hmm_goal { HMM_LIKELIHOOD, HMM_POSTERIORS, HMM_STATISTICS, HMM_PATH } hmm_goal;

/* A device's share of the sequences. Its pointers are on that device. */
typedef struct hmm_shard {
    ik_queue queue;
    const hmm_emission_kernels *kernels;
    hmm_emission_job job;
    int64_t first_step, sequences;
    int64_t *lengths, *path;
    double *inputs;  /* the logs of the start and of the transitions, then the parameters */
    double *results; /* the statistics, then each sequence's likelihood */
    ik_exec exec;
} hmm_shard;

typedef struct hmm_pass {
    hmm_shape shape;
    hmm_shard *shards;
    int64_t shard_count;
    void *out;
    double *inputs, *interleaved, *results, *spare; /* on the host */

    /* What the latest run found. The three arrays are adjacent. */
    double log_likelihood, *starts, *transitions, *moments;
    double *likelihoods; /* of the last shard's sequences */
} hmm_pass;

/* Makes room for a goal. `out` is a host array for the steps' posteriors or path, or else NULL.
 * With no devices, the pass has one shard, on the CPU. */
ik_status hmm_pass_open(ik_pool *pool, const ik_hmm_gaussian *model, const hmm_series *series,
                        const ik_device *devices, int64_t device_count, hmm_goal goal, void *out,
                        hmm_pass *pass);

/* For that goal or, unless it is the path, for the likelihood. `centres` may be NULL. */
ik_status hmm_pass_run(hmm_pass *pass, const ik_hmm_gaussian *model, const double *centres,
                       hmm_goal goal);

/* For a pass with no devices: the posteriors that the statistics came from, or weights for the
 * next function, which finds the moments alone. */
static inline double *hmm_pass_table(const hmm_pass *pass) {
    return pass->shards->job.table;
}
ik_status hmm_pass_weigh(hmm_pass *pass, const hmm_estimate *estimate);

#endif
