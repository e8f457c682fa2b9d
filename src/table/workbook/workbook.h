/* A sheet of an .xlsx workbook as comma-separated text, a line for each row. Rows end at their last
 * value, so they differ in length. */
#ifndef IK_TABLE_WORKBOOK_H
#define IK_TABLE_WORKBOOK_H

#include "table/workbook/strings.h"

#include <limits.h>

enum {
    IK_SHEET_COLUMNS = 16384,
    IK_PART_BYTES = 256,
    IK_SHEET_NAME_BYTES = 128,
    IK_SHEETS_TO_LIST = 8
};

typedef struct ik_sheet_entry {
    char name[IK_SHEET_NAME_BYTES], id[IK_SHEET_NAME_BYTES];
    char part[IK_PART_BYTES]; /* a chart has none */
    bool hidden;
} ik_sheet_entry;

/* How far the chosen sheet has been read. */
typedef struct ik_sheet {
    struct ik_workbook *book;
    ik_text *out;
    size_t out_before; /* its length before this piece */
    uint64_t produced;

    bool in_data;
    int64_t row, column; /* the latest, from 1 */
    int64_t separators;  /* written in this row */
    char type[16];
    int64_t style;
    bool has_formula;
    ik_string_reader value;
    bool has_points[IK_SHEET_COLUMNS]; /* a number with a fraction, which is written with a point */
} ik_sheet;

typedef struct ik_workbook {
    char name[PATH_MAX + 2 * IK_SHEET_NAME_BYTES]; /* the file's and the sheet's, for messages */
    char others[(IK_SHEETS_TO_LIST + 1) * (IK_SHEET_NAME_BYTES + 4)]; /* sheets, in quotes, or "" */
    ik_package package;
    char main_part[IK_PART_BYTES], styles_part[IK_PART_BYTES], strings_part[IK_PART_BYTES];
    ik_sheet_entry *entries;
    size_t count, room, chosen;
    ik_shared_strings strings;
    ik_text styles;
    bool from_1904;
    bool uncalculated; /* its writer left the formulas to the program that opens it */
    ik_sheet sheet;
} ik_workbook;

/* The input's stream is a regular file. `sheet` is a name, or NULL for the first that is not
 * hidden. Close it even after a failure; NULL is accepted. */
ik_status ik_workbook_open(const ik_input *input, const char *sheet, ik_workbook **book);
void ik_workbook_close(ik_workbook *book);

/* Appends some more of the text. */
ik_status ik_workbook_read(ik_workbook *book, ik_text *out, bool *ended);
ik_status ik_workbook_rewind(ik_workbook *book);

#endif
