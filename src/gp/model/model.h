/* A fitted model. */
#ifndef IK_GP_MODEL_MODEL_H
#define IK_GP_MODEL_MODEL_H

#include "gp/model/target/observation.h"
#include "gp/model/variance_bound.h"

#include <pthread.h>

typedef enum ik_gp_warning {
    IK_GP_SOLVE_FELL_SHORT,
    IK_GP_OPTIMIZER_STOPPED,
    IK_GP_NOISE_AT_FLOOR,
    IK_GP_MISSED_MODE,
    IK_GP_WARNINGS
} ik_gp_warning;

enum { IK_GP_LONGEST_NAME = 4096 };

/* Up to here `auto` gives exact variances. It looks at the training rows alone: not at the query,
 * the device or what is cached, so that a point's variance is the same wherever it is asked for. */
enum { IK_GP_EXACT_VARIANCE_ROWS = 10000 };

typedef enum ik_gp_output_kind {
    IK_GP_ONE_OUTPUT,
    IK_GP_SEPARATE,
    IK_GP_CORRELATED,
    IK_GP_CLASSES,
    IK_GP_OUTPUT_KINDS
} ik_gp_output_kind;

/* A model of several outputs is made of others. Of its own it has only these, a count of rows, a
 * target's name, `how`, a schema and warnings.
 *
 * Correlated outputs have one part, with a row for each measured value. Its last `count` inputs are
 * that output's row of the loadings, and a linear factor on them multiplies the kernel. */
typedef struct ik_gp_outputs {
    ik_gp_output_kind kind;
    int64_t count, part_count;
    const char **names;
    ik_gp_model *parts[IK_GP_MAX_OUTPUTS];

    /* Of correlated outputs. The part's target is (transformed y - mean) / scale. */
    double *mean, *scale, *noise_factor, *loadings;
    double *shown_covariance, *shown_noise;
} ik_gp_outputs;

struct ik_gp_model {
    ik_pool pool;
    ik_pool updated; /* the arrays by row, once rows have been added */

    /* What the file holds. The data are z-scored if `normalized`, and in the caller's order. Under
     * Laplace's approximation they are those of the regression at the mode. */
    ik_gp_data data;
    ik_gp_observation how;
    ik_gp_model *noise_model; /* of a heteroscedastic noise's logarithm */
    ik_gp_outputs outputs;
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
    char *named_warnings; /* room for the parts' warnings, each after its name */
    double *shown_lengthscale, total_outputscale;
    double mean_known_noise; /* in the model's units */
    int32_t *input_used;     /* whether the kernel uses the input's column */
    int64_t used_count;
    bool *category_seen;  /* per input: whether it is a category that a training row has */
    pthread_mutex_t lock; /* guards the device set and all below */
    ik_gp_problem problem;
    double *shuffled_alpha;
    ik_gp_summaries summaries;
    ik_gp_system system; /* kept from the last exact solve; no solver if there is none */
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

const char *ik_gp_output_kind_name(ik_gp_output_kind kind);

/* Sets a model up to have parts. `names` may be NULL, for `prefix` and a number. */
ik_status ik_gp_model_combine(ik_gp_model *model, ik_gp_output_kind kind, int64_t count,
                              const char *const *names, const char *prefix);

/* Lists the warnings anew, and those of any parts, which have listed theirs. */
void ik_gp_list_warnings(ik_gp_model *model);

/* Notes which categories the rows have, and their mean known noise. */
void ik_gp_survey_rows(ik_gp_model *model);

/* A problem with the model's settings and no rows yet. Its shuffle is fixed, so that a fitted model
 * and its loaded copy predict the same bits. */
static inline ik_gp_problem ik_gp_problem_of(ik_gp_model *model) {
    return (ik_gp_problem){&model->device_set, .solver = model->solver_asked, .tol = model->tol,
                           .neighbours = model->neighbours};
}

/* Once the stored fields are set and the device set is open, or the parts are ready: readies the
 * model to predict. */
ik_status ik_gp_model_finish(ik_gp_model *model);

/* Hands a built model to the caller, or frees it after a failure. Returns `status`. */
ik_status ik_gp_model_deliver(ik_gp_model *built, ik_status status, ik_gp_model **model);

#endif
