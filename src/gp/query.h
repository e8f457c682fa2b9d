/* One call's questions to a model, whose lock it holds. */
#ifndef IK_GP_QUERY_H
#define IK_GP_QUERY_H

#include "gp/model.h"

typedef struct ik_gp_query {
    ik_gp_model *model;
    ik_gp_prediction *request;
    ik_pool pool;
    double *points; /* in the model's units */
    int64_t count;
} ik_gp_query;

/* Readies the model's system for `solver`, unless it has that one already. */
ik_status ik_gp_use_solver(ik_gp_model *model, ik_gp_solver solver);

/* Readies the system that suits this many exact variances. Pair a success with ik_gp_end_exact. */
ik_status ik_gp_begin_exact(const ik_gp_query *query);
ik_status ik_gp_end_exact(const ik_gp_query *query, ik_status status);

/* A job from the query's points to the training rows. */
ik_gp_job ik_gp_query_job(const ik_gp_query *query);

static inline double ik_gp_added_noise(const ik_gp_query *query) {
    return query->request->include_noise ? query->model->hyper.noise : 0;
}

ik_status ik_gp_predict_gradients(ik_gp_query *query);

/* The covariance is in the target's units, and is overwritten. */
ik_status ik_gp_draw_samples(ik_gp_query *query, const double *mean, double *covariance);

#endif
