/* One call's questions to a model, whose lock it holds. */
#ifndef IK_GP_MODEL_PREDICT_QUERY_H
#define IK_GP_MODEL_PREDICT_QUERY_H

#include "gp/model/model.h"

typedef enum ik_gp_variance_method {
    IK_GP_BY_DENSE_SOLVER,
    IK_GP_BY_LINEAR_SOLVER,
    IK_GP_BY_BOUND
} ik_gp_variance_method;

typedef struct ik_gp_query {
    ik_gp_model *model;
    ik_gp_prediction *request;
    const double *noise_factors; /* optional: multiply the fitted noise, at each point */
    ik_pool pool;
    double *points; /* in the model's units */
    double *noise;  /* to add to each point's variance, likewise */
    int64_t count;
    int64_t width; /* of the caller's x: all the inputs, or the used ones */
    ik_gp_variance_method method;
} ik_gp_query;

/* Predicts the process itself, before any link, into the request's normal results. Those have been
 * checked, and may be on any device. It takes the model's lock. */
ik_status ik_gp_predict_process(ik_gp_model *model, const ik_tensor *x, ik_gp_prediction *request,
                                const double *noise_factors);

/* Each point's noise factor, from a heteroscedastic model: the expected one, or else the median. */
ik_status ik_gp_predict_noise(ik_pool *pool, ik_gp_model *model, const ik_tensor *x,
                              const ik_gp_prediction *request, bool expected, double **factors);

/* Sets the points, their noise, the count and the width. */
ik_status ik_gp_read_query(ik_gp_query *query, const ik_tensor *x);

static inline bool ik_gp_query_has_input(const ik_gp_query *query, int64_t input) {
    return query->width == query->model->data.dims || query->model->input_used[input];
}

/* Writes the request's results, taking the points as they are. */
ik_status ik_gp_answer(ik_gp_query *query);

/* The first column in which the point has a category that no training row has, or -1. */
int64_t ik_gp_unseen_column(const ik_gp_model *model, const double *point);

/* ik_gp_answer for points that may have such categories; without covariance or samples. */
ik_status ik_gp_answer_unseen(ik_gp_query *query);

/* One of the model's systems, opened for `solver` unless it has that one already. */
ik_status ik_gp_use_solver(ik_gp_model *model, ik_gp_solver solver, ik_gp_system **system);

/* Fills the arrays of `out` by the query's method, in the model's units and without noise. */
ik_status ik_gp_find_posterior(ik_gp_query *query, ik_gp_posterior out);

/* The covariance is in the target's units, and is overwritten. */
ik_status ik_gp_draw_samples(ik_gp_query *query, const double *mean, double *covariance);

#endif
