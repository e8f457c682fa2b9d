/* The parts of the CPU back end that gain nothing from an instruction set, so are built once. */
#ifndef IK_MVN_HOST_H
#define IK_MVN_HOST_H

#include "mvn/kernels.h"

/* Past this, a thread's sums of moments would fall out of its cache. */
enum { MVN_CPU_LARGEST_FUSED_GRADIENT = 160 };

/* Some of a job's units of work, from `first` up to `end`. */
typedef struct mvn_range {
    const ik_queue *queue;
    int64_t first, end;
    int thread;
} mvn_range;

/* Divides `units` among the queue's threads. `cost` is roughly the cycles that one takes. */
ik_status mvn_for_ranges(const ik_queue *queue, int64_t units, int64_t cost,
                         void (*run)(const void *job, mvn_range range), const void *job);

/* Replaces each non-finite one of `count` densities, from `row` on, by -infinity or NaN. */
void mvn_resolve_non_finite(const mvn_solve *job, int64_t outer, int64_t row, int64_t component,
                            void *densities, int count);

/* Reports the first NaN among `count` densities, from `row` on. */
void mvn_report_nan(const ik_queue *queue, const mvn_solve *job, int64_t outer, int64_t row,
                    const void *densities, int count);

ik_status mvn_host_fold(const ik_queue *queue, const mvn_fold *job);
ik_status mvn_host_map(const ik_queue *queue, const mvn_map *job);
ik_status mvn_host_log_softmax(const ik_queue *queue, const mvn_logits *job);
ik_status mvn_host_log_softmax_backward(const ik_queue *queue, const mvn_logits *job);

#endif
