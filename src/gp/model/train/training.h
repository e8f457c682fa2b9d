/* A model while it is being fitted. Some targets take several passes, with a change of the targets
 * or of the rows' noise between them. */
#ifndef IK_GP_MODEL_TRAIN_TRAINING_H
#define IK_GP_MODEL_TRAIN_TRAINING_H

#include "gp/fit/optimizer.h"
#include "gp/model/model.h"

typedef struct ik_gp_training {
    ik_pool pool;
    ik_gp_model *model;
    ik_gp_options options;
    ik_gp_space space;

    ik_gp_problem problem; /* the rows that the passes see and change */
    ik_gp_tracker tracker;
    ik_gp_optimum optimum;
    double *spreads;      /* each input's deviation, in the units fitted */
    ik_gp_range *asked;   /* the space's ranges and */
    double *first_values; /* the hyperparameters, as the options gave them */
} ik_gp_training;

typedef struct ik_gp_spread {
    double mean, deviation;
} ik_gp_spread;

/* Of the values that are not NaN. A column that is constant to rounding gets deviation 1. */
ik_gp_spread ik_gp_measure_column(const double *values, int64_t rows, int64_t stride);

/* Takes the options, and the model's settings from them. */
ik_status ik_gp_training_begin(ik_gp_training *training, const ik_gp_options *options);

/* Once the model has its data, units and hyperparameters, and the space its bounds. */
ik_status ik_gp_training_open(ik_gp_training *training, ik_device home, ik_group *group);

typedef struct ik_gp_pass {
    bool warm;    /* it climbs from the last pass's optimum, and makes no search */
    bool draft;   /* by ik_gp_draft_solver */
    int64_t rows; /* the leading ones, or 0 for all */
} ik_gp_pass;

/* Fits the hyperparameters, unless they are fixed, and solves. */
ik_status ik_gp_train(ik_gp_training *training, ik_gp_pass pass);

/* After a pass on all rows: hands the results to the model, and readies that. */
ik_status ik_gp_training_finish(ik_gp_training *training);

/* Evaluates a problem that has a mode, and turns its rows into the regression there. Given
 * hyperparameters keep the approximation as Laplace's. */
ik_status ik_gp_settle_mode(const ik_gp_model *model, ik_gp_problem *problem, ik_pool *pool,
                            ik_gp_evaluation *found);

/* Copies what passes change, from the problem's order to the caller's. */
void ik_gp_unshuffle(const ik_gp_problem *problem, const double *shuffled_alpha, ik_gp_data *data,
                     double *alpha);

/* The solver for systems that Vecchia's approximation does not suit. */
ik_gp_solver ik_gp_exact_solver(const ik_gp_problem *problem, const ik_gp_kernel *kernel);

/* One of several fits that share a progress bar. */
typedef struct ik_gp_stage {
    const ik_gp_options *whole;
    ik_device home; /* of the caller's tensors */
    int64_t index, count;
} ik_gp_stage;

/* The options of that fit, on copies of the rows on the host. They point to the stage. */
ik_gp_options ik_gp_stage_options(ik_gp_stage *stage);

#endif
