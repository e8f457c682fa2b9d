/* Parting a table's rows into those to train on and those to test on. */
#ifndef CLI_GP_DATA_HOLDOUT_H
#define CLI_GP_DATA_HOLDOUT_H

#include "gp/data/examples.h"

/* Moves about `fraction` of the training rows to the test rows: the latest if the data are ordered,
 * and else by the seed. Incomplete rows are dropped. */
int hold_out(examples *training, bool ordered, double fraction, uint64_t seed, examples *test);

/* Of complete rows. */
int count_distinct_keys(const examples *set, int64_t *count);

#endif
