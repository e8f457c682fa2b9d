/* The rows that gp fit trains and tests on. */
#ifndef CLI_DATASET_H
#define CLI_DATASET_H

#include "records.h"

typedef struct dataset_flags {
    const char *data, *target, *ignore, *categorical, *noise_column, *test, *holdout;
    table_flags table;
} dataset_flags;

/* Each row is its inputs, its target, and its known noise variance or 0. */
typedef struct examples {
    double *values;
    int64_t rows, inputs;
    int64_t dropped; /* for missing cells */
} examples;

static inline double *example_at(const examples *set, int64_t row) {
    return set->values + row * (set->inputs + 2);
}

ik_tensor examples_inputs(const examples *set);
ik_tensor examples_targets(const examples *set);
ik_tensor examples_noise(const examples *set);

/* All zeros is empty. */
typedef struct dataset {
    ik_schema *schema;   /* of the inputs */
    ik_schema *outcomes; /* the target, and the noise if there is a column for it */
    const char *target_name, *noise_name; /* the second may be NULL */
    examples training, test;
} dataset;

/* Free it even after a failure. `seed` chooses the rows held out. */
int dataset_load(dataset *data, const dataset_flags *flags, uint64_t seed);
void dataset_free(dataset *data);

#endif
