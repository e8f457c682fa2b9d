/* A sheet of an .xlsx workbook as comma-separated text, a line for each row. Rows end at their last
 * value, so they differ in length. */
#ifndef IK_TABLE_WORKBOOK_H
#define IK_TABLE_WORKBOOK_H

#include "table/bytes/buffer.h"
#include "table/bytes/input.h"

typedef struct ik_workbook ik_workbook;

/* The input's stream is a regular file. `sheet` is a name, or NULL for the first that is not
 * hidden. Close it even after a failure; NULL is accepted. */
ik_status ik_workbook_open(const ik_input *input, const char *sheet, ik_workbook **book);
void ik_workbook_close(ik_workbook *book);

/* The file's name and the sheet's, for messages. */
const char *ik_workbook_name(const ik_workbook *book);

/* The names of its other sheets in quotes, or "". */
const char *ik_workbook_other_sheets(const ik_workbook *book);

/* Appends some more of the text. */
ik_status ik_workbook_read(ik_workbook *book, ik_text *out, bool *ended);
ik_status ik_workbook_rewind(ik_workbook *book);

/* Whether the column has so far had a number with a fraction, which is written with a point. */
bool ik_workbook_has_points(const ik_workbook *book, int64_t column);

#endif
