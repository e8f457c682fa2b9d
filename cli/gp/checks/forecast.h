/* Predictions of rows whose targets are known, and their scores. */
#ifndef CLI_GP_CHECKS_FORECAST_H
#define CLI_GP_CHECKS_FORECAST_H

#include "gp/data/dataset.h"

/* Deviations include the noise, and the row's known noise. All zeros is empty. */
typedef struct forecast {
    const examples *set;
    int64_t outputs; /* the columns of each result, or 0 for one */
    /* Per row of the set and output; NaN if it was not tested. Classes have only means. */
    double *means, *deviations, *log_densities, *least_levels;
    int64_t *unseen;      /* per row: the column of an unseen category, or -1 */
    ik_gp_scores *scores; /* per target */
    const char *variance;
    int64_t folds; /* 0 unless it came from other fits */
    bool ordered, kept_hyperparameters, fell_short;
} forecast;

static inline int64_t forecast_place(const forecast *predicted, int64_t row, int64_t column) {
    return predicted->outputs ? row * predicted->outputs + column : row;
}

int64_t likeliest_class(const double *shares, int64_t count);

/* A result of that shape, on the host. */
ik_tensor result_tensor(double *values, int64_t rows, int64_t outputs);

int forecast_rows(ik_gp_model *model, const dataset *data, const examples *set, forecast *result);

/* Each training row from all the others, at the model's hyperparameters. */
int forecast_left_out(ik_gp_model *model, const dataset *data, forecast *result);

/* Each fold of the training rows from its own fit. A `fold_limit` of 0 runs all of them.
 * The options' `user` is their progress_bar. */
int forecast_folds(const ik_gp_options *options, const dataset *data, int64_t folds,
                   int64_t fold_limit, bool ordered, forecast *result);

#endif
