/* Finds rows of sums, averages and the like at the top and the bottom of a table, as it streams. */
#ifndef IK_TABLE_TOTALS_H
#define IK_TABLE_TOTALS_H

#include "table/layout/layout.h"
#include "table/rows/notes.h"

typedef struct ik_totals ik_totals;

/* The layout and `missing` must outlive it. ik_totals_free accepts NULL, and a failed one. */
ik_status ik_totals_new(const ik_layout *layout, const char *missing, ik_totals **totals);
void ik_totals_free(ik_totals *totals);

/* Takes the grid's last row, which was cut from `raw`. */
void ik_totals_add(ik_totals *totals, const ik_grid *rows, ik_record raw);

/* Gives the run of rows without the totals and the empty rows at the bottom, and notes the others.
 */
void ik_totals_finish(ik_totals *totals, const char *name, ik_notes *notes, int64_t *first,
                      int64_t *count);

#endif
