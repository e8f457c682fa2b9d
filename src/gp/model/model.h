/* A fitted model. */
#ifndef IK_GP_MODEL_MODEL_H
#define IK_GP_MODEL_MODEL_H

#include "gp/model/variance_bound.h"

#include <pthread.h>

typedef enum ik_gp_warning {
    IK_GP_SOLVE_FELL_SHORT,
    IK_GP_OPTIMIZER_STOPPED,
    IK_GP_NOISE_AT_FLOOR,
    IK_GP_WARNINGS
} ik_gp_warning;

enum { IK_GP_LONGEST_NAME = 4096 };

struct ik_gp_model {
    ik_pool pool;

    /* What the file holds. The data are z-scored if `normalized`, and in the caller's order. */
    ik_gp_data data;
    double *alpha; /* A^-1 y */
    ik_gp_hyper hyper;
    const char *kernel_text; /* as written */
    int64_t fitted_count;    /* of hyperparameters that the fit tuned */
    double *input_mean, *input_scale;
    double target_mean, target_scale;
    bool normalized;
    const char **input_names, *target_name;
    const char *noise_name; /* may be NULL */
    ik_schema *schema;
    ik_gp_solver solver_asked, solver_used;
    int neighbours;
    double tol, log_marginal_likelihood, standard_error;
    bool warned[IK_GP_WARNINGS];
    const char **further_warnings;
    int64_t further_count, further_capacity;

    /* What predicting needs. */
    ik_gp_device_set device_set;
    ik_device *devices;
    ik_gp_hyperparameter *hyperparameters;
    const char **warning_texts;
    int64_t warning_count;
    double *shown_lengthscale, total_outputscale;
    double mean_known_noise; /* in the model's units */
    int32_t *input_used;     /* whether the kernel uses the input's column */
    int64_t used_count;
    bool *category_seen;  /* per input: whether it is a category that a training row has */
    pthread_mutex_t lock; /* guards the device set and all below */
    ik_gp_problem problem;
    double *shuffled_alpha;
    ik_gp_summaries summaries;
    ik_gp_system system; /* kept from the last exact variance; no solver if there is none */
    ik_gp_system linear; /* likewise, for a model whose solver takes linear time */
};

ik_status ik_gp_model_new(ik_gp_model **model);

/* Copies a name into the model, or refuses one that is too long or not UTF-8. */
ik_status ik_gp_model_keep_name(ik_gp_model *model, const char *name, const char **kept);

/* Copies in a warning, which the model then reports and saves. Call it before ik_gp_model_finish.
 */
ik_status ik_gp_model_warn(ik_gp_model *model, const char *text);

static inline ik_gp_inputs ik_gp_inputs_of(const ik_gp_model *model) {
    return (ik_gp_inputs){model->data.dims, model->input_names, model->input_scale,
                          model->target_scale, model->schema};
}

static inline double ik_gp_scaled_input(const ik_gp_model *model, int64_t input, double value) {
    return (value - model->input_mean[input]) / model->input_scale[input];
}

/* Once the stored fields are set and the device set is open: readies the model to predict. */
ik_status ik_gp_model_finish(ik_gp_model *model);

/* Hands a built model to the caller, or frees it after a failure. Returns `status`. */
ik_status ik_gp_model_deliver(ik_gp_model *built, ik_status status, ik_gp_model **model);

#endif
