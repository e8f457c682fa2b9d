/* Predictions of rows whose targets are known, and their scores. */
#ifndef CLI_GP_CHECKS_FORECAST_H
#define CLI_GP_CHECKS_FORECAST_H

#include "gp/data/dataset.h"

/* Deviations include the noise, and the row's known noise. All zeros is empty. */
typedef struct forecast {
    const examples *set;
    double *means, *deviations; /* per row of the set; NaN if it was not tested */
    int64_t *unseen;            /* likewise: the column of an unseen category, or -1 */
    ik_gp_scores scores;
    const char *variance;
    int64_t folds; /* 0 unless it came from other fits */
    bool ordered, kept_hyperparameters, fell_short;
} forecast;

int forecast_rows(ik_gp_model *model, const examples *set, forecast *result);

/* Each training row from all the others, at the model's hyperparameters. */
int forecast_left_out(ik_gp_model *model, const examples *training, forecast *result);

/* Each fold of the training rows from its own fit. A `fold_limit` of 0 runs all of them.
 * The options' `user` is their progress_bar. */
int forecast_folds(const ik_gp_options *options, const dataset *data, int64_t folds,
                   int64_t fold_limit, bool ordered, forecast *result);

#endif
