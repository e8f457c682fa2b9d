/* The rows that gp fit trains and tests on. */
#ifndef CLI_GP_DATA_DATASET_H
#define CLI_GP_DATA_DATASET_H

#include "gp/data/examples.h"
#include "gp/data/roles.h"
#include "gp/data/unseen.h"

/* All zeros is empty. */
typedef struct dataset {
    ik_schema *schema;   /* of the inputs */
    ik_schema *outcomes; /* the target, and the noise if there is a column for it */
    const char *target_name, *noise_name; /* the second may be NULL */
    examples training, test;
    bool ordered, allow_unseen;
    int64_t distinct_keys; /* among the training rows, if they are ordered */
    unseen_tally unlisted; /* the test table's categories that the schema lacks */
} dataset;

/* Free it even after a failure. `seed` chooses the rows held out. */
int dataset_load(dataset *data, const dataset_flags *flags, uint64_t seed);
void dataset_free(dataset *data);

#endif
