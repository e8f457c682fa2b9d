/* The steps on a batch of vectors, as the CPU and the GPU both take them. */
#ifndef IK_GP_DEVICES_VECTOR_JOB_H
#define IK_GP_DEVICES_VECTOR_JOB_H

#include "gp/kernel/backend.h"

IK_BEGIN_C

/* The term for to[i, c] is weights[i] from[order[i], c]. */
typedef struct ik_gp_terms {
    void *to;
    const void *from;            /* NULL for ones */
    const double *weights;       /* optional */
    const int32_t *order;        /* optional */
    bool to_floats, from_floats; /* and else doubles */
} ik_gp_terms;

typedef struct ik_gp_combination {
    ik_gp_terms terms;
    int64_t rows;
    int columns;
    bool keeps;
    double keep[IK_GP_BATCH], add[IK_GP_BATCH];
} ik_gp_combination;

IK_INLINE void ik_gp_combine_one(const ik_gp_combination *job, int64_t i, int c) {
    ik_gp_terms t = job->terms;
    int64_t at = i * job->columns + c, from = (t.order ? t.order[i] : i) * job->columns + c;
    double value = !t.from         ? 1
                   : t.from_floats ? ((const float *)t.from)[from]
                                   : ((const double *)t.from)[from];
    value = job->add[c % IK_GP_BATCH] * (t.weights ? t.weights[i] * value : value);
    if (t.to_floats)
        ((float *)t.to)[at] = (float)value;
    else
        ((double *)t.to)[at] =
            job->keeps ? job->keep[c % IK_GP_BATCH] * ((double *)t.to)[at] + value : value;
}

/* partial[s, c] = the sum of a[i, c] b[i, c] over segment s of the rows. */
typedef struct ik_gp_segment_dots {
    const double *a, *b;
    int64_t rows, segment_rows;
    int columns;
    double *partial;
} ik_gp_segment_dots;

extern const ik_gp_routine ik_gp_combine_gpu, ik_gp_dots_gpu;

ik_status ik_gp_run_combination(const ik_queue *queue, const void *job, size_t *used);
ik_status ik_gp_run_dots(const ik_queue *queue, const void *job, size_t *used);

IK_END_C
#endif
