/* Writing an input's value as a cell that reads back the same. */
#ifndef CLI_GP_PREDICT_CELLS_H
#define CLI_GP_PREDICT_CELLS_H

#include "output.h"

/* How much of a date or a time is written: all of a column's cells alike. */
typedef enum detail { DAYS, SECONDS, MILLISECONDS } detail;

detail detail_needed(const ik_column *column, const double *values, int64_t count, int64_t stride);

/* Of a number, a date or a time. */
void put_value(const ik_column *column, double value, detail shown, const output *out);

#endif
