/* How well a model does on rows whose targets are known, and reasons to doubt it. */
#ifndef CLI_GP_CHECKS_H
#define CLI_GP_CHECKS_H

#include "dataset.h"

/* Deviations include the noise, and the row's known noise. All zeros is empty. */
typedef struct forecast {
    int64_t rows;
    double *means, *deviations;
    double rmse, nll, coverage;
    const char *variance;
} forecast;

int forecast_rows(ik_gp_model *model, const examples *set, forecast *result);
/* Each training row from all the others. */
int forecast_left_out(ik_gp_model *model, const examples *training, forecast *result);
void forecast_free(forecast *result);

void print_scores(const char *kind_of_rows, const forecast *tested);

/* NULL if memory runs out. */
json_t *scores_json(const forecast *tested);

enum { MOST_CAUTIONS = 2 };

typedef struct cautions {
    char texts[MOST_CAUTIONS][320];
    int count;
} cautions;

/* Repeated rows, and intervals that miss too many of the test rows. */
int find_cautions(const dataset *data, const forecast *tested, cautions *found);

#endif
