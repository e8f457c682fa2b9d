/* Parting a table's rows into those to train on and those to test on. */
#ifndef CLI_HOLDOUT_H
#define CLI_HOLDOUT_H

#include "dataset.h"

/* Moves about `fraction` of the training rows to the test rows: the latest if the data are ordered,
 * and else by the seed. Incomplete rows are dropped. */
int hold_out(dataset *data, double fraction, uint64_t seed);

/* Of complete rows. */
int count_distinct_keys(const examples *set, int64_t *count);

#endif
