/* A table's targets and its known noise: what they are, and their values. */
#ifndef CLI_GP_DATA_OUTCOMES_H
#define CLI_GP_DATA_OUTCOMES_H

#include "gp/data/dataset.h"

/* Takes what the targets must be from the names of a transform and a likelihood, or NULLs. */
void expect_targets(dataset *data, const char *transform, const char *likelihood);

typedef enum outcome_kind {
    OUTCOME_NUMBER,
    OUTCOME_NUMBER_OR_CLASS,
    OUTCOME_CLASS,
    OUTCOME_NOISE
} outcome_kind;

/* Appends our column `index` to the outcomes, by the first `count` of bound->cells. */
int infer_outcome(dataset *data, const bound_columns *bound, int64_t index, int64_t count,
                  const table_file *in, outcome_kind kind);

/* Appends a target that has these classes, or with none one of numbers. */
int add_target(dataset *data, const char *name, const char *const *classes, int64_t class_count);

/* Writes a row's targets and noise. They are bound from `first` on. */
int encode_outcomes(const dataset *data, const bound_columns *bound, int64_t first,
                    const table_file *in, int64_t row, double *values);

#endif
