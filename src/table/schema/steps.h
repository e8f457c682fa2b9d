/* Continuing a column of numbers, dates or times by its usual step. */
#ifndef IK_TABLE_STEPS_H
#define IK_TABLE_STEPS_H

#include "runtime/pool.h"

#include <isokern/schema.h>

/* Fills next[count] with what follows the column's values[rows], which may be in any order, may
 * repeat, may be a few roundings off, and are overwritten. */
ik_status ik_continue_column(ik_pool *pool, const ik_column *column, double *values, int64_t rows,
                             int64_t count, double *next);

#endif
