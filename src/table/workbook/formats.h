/* What a cell's number format makes of its number. */
#ifndef IK_TABLE_FORMATS_H
#define IK_TABLE_FORMATS_H

#include "table/workbook/package.h"

typedef enum ik_format {
    IK_FORMAT_NUMBER,
    IK_FORMAT_PERCENT,
    IK_FORMAT_DATE,
    IK_FORMAT_DATE_TIME,
    IK_FORMAT_TIME,
    IK_FORMAT_DURATION
} ik_format;

/* The ik_format of each cell style, as one byte. */
ik_status ik_read_styles(ik_package *package, const char *part, ik_text *styles);

enum { IK_FORMATTED_BYTES = 48 };

/* Writes the value so that the cell readers take it in full, however few digits the sheet shows. */
void ik_format_value(double value, ik_format format, bool from_1904, char text[IK_FORMATTED_BYTES]);

#endif
