/* Turns a sheet's XML into comma-separated text. */
#ifndef IK_TABLE_SHEET_H
#define IK_TABLE_SHEET_H

#include "table/workbook/strings.h"

enum { IK_SHEET_COLUMNS = 16384 };

/* What the rest of the workbook says about its sheets. */
typedef struct ik_sheet_context {
    const char *name; /* for messages */
    ik_package package;
    ik_shared_strings strings;
    ik_text styles;
    bool from_1904;
    bool uncalculated; /* its writer left the formulas to the program that opens it */
} ik_sheet_context;

typedef struct ik_sheet {
    ik_sheet_context *context;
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
    bool has_points[IK_SHEET_COLUMNS];
} ik_sheet;

/* `sheet` is all zeros, or was started before. The caller frees its value's text. */
ik_status ik_sheet_start(ik_sheet *sheet, ik_sheet_context *context, const char *part);
ik_status ik_sheet_read(ik_sheet *sheet, ik_text *out, bool *ended);

#endif
