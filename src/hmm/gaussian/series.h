/* A caller's sequences on the host, as the steps of their chains. */
#ifndef IK_HMM_GAUSSIAN_SERIES_H
#define IK_HMM_GAUSSIAN_SERIES_H

#include "runtime/pool.h"

#include <isokern/hmm.h>

typedef struct hmm_series {
    ik_hmm_data given;
    const double *x; /* dense */
    int64_t rows, steps, observed, sequences;
    int64_t *lengths; /* in steps: the rows less the lags */
    int64_t *windows; /* where each step's window begins in x, or -1 if it has a missing row */
} hmm_series;

ik_status hmm_series_read(ik_pool *pool, const ik_hmm_gaussian *model, const ik_hmm_data *data,
                          hmm_series *series);

/* The rows that a sequence was given with. */
static inline int64_t hmm_series_rows_in(const hmm_series *series, int64_t sequence) {
    return series->given.lengths ? series->given.lengths[sequence] : series->rows;
}

/* The same steps, as sequences of at most `longest`. */
ik_status hmm_series_cut(ik_pool *pool, const hmm_series *whole, int64_t longest,
                         hmm_series *pieces);

/* Some of the sequences. */
ik_status hmm_series_choose(ik_pool *pool, const hmm_series *whole, const bool *is_chosen,
                            hmm_series *chosen);

#endif
