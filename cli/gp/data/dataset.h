/* The rows that gp fit trains and tests on. */
#ifndef CLI_GP_DATA_DATASET_H
#define CLI_GP_DATA_DATASET_H

#include "gp/data/examples.h"
#include "gp/data/roles.h"
#include "gp/data/unseen.h"

/* All zeros is empty. */
typedef struct dataset {
    ik_schema *schema;   /* of the inputs */
    ik_schema *outcomes; /* the targets, and the noise if there is a column for it */
    const char *target_names[IK_GP_MAX_OUTPUTS], *noise_name; /* the noise's may be NULL */
    int64_t target_count;
    const char *const *classes; /* of a target that has them */
    int64_t class_count;
    bool positive, counts; /* what the targets must be */
    examples training, test;
    bool ordered, allow_unseen;
    int64_t distinct_keys; /* among the training rows, if they are ordered */
    unseen_tally unlisted; /* the test table's categories that the schema lacks */
} dataset;

/* Free it even after a failure. `seed` chooses the rows held out. */
int dataset_load(dataset *data, const dataset_flags *flags, uint64_t seed);

/* More rows for a model, as the training rows. Only the table's flags and the noise column count.
 */
int dataset_load_more(dataset *data, const dataset_flags *flags, const ik_gp_model *model);

void dataset_free(dataset *data);

/* The columns of a prediction, or 0 for a vector. */
static inline int64_t dataset_outputs(const dataset *data) {
    return data->classes ? data->class_count : data->target_count > 1 ? data->target_count : 0;
}

#endif
