/* Works out from a table's first rows what separates its cells, and where its header and data are.
 */
#ifndef IK_TABLE_LAYOUT_H
#define IK_TABLE_LAYOUT_H

#include "table/records/records.h"

#include <isokern/schema.h>
#include <isokern/table.h>

/* The start of a table's text, which a NUL follows. */
typedef struct ik_sample {
    const char *name, *text;
    size_t length;
    bool whole;
    int64_t first_line;
    const ik_table_options *options;
} ik_sample;

/* What most of a column's cells are. */
typedef struct ik_column_shape {
    uint8_t kind; /* an ik_cell_kind; categories where nothing else is usual */
    bool has_units, has_values;
    uint8_t decimal_mark;
} ik_column_shape;

/* All zeros is empty. */
typedef struct ik_layout {
    char separator;
    int64_t columns; /* 0 if the sample has no rows */
    ik_column_shape *shapes;
    bool has_hashes, has_captions; /* rows of data start as "#1001" or as "Source: a" does */

    int64_t header_line; /* 0 if there is none */
    int64_t data_line;   /* rows from here on are data */
    bool header_assumed; /* nothing shows that it is not data */
    bool header_joined;  /* some names come from other lines */
    ik_text header;      /* each column's cell, with a NUL after it */
    bool commented;      /* the first of those starts with a '#' that is no part of its name */
} ik_layout;

/* `separator` is 0, or the one to use. Free the layout even after a failure. */
ik_status ik_find_layout(ik_sample start, char separator, ik_layout *found);
void ik_layout_free(ik_layout *layout);

/* ---- Single rows ---- */

/* A line with no field at all, unlike "" or a row of bare separators. */
static inline bool ik_is_empty_line(const ik_row *row) {
    return row->filled == 0 && (row->padded || (row->count == 1 && !row->quoted));
}

/* A row of dashes, a Markdown fence or DOS's end-of-file mark. */
bool ik_is_rule(const ik_grid *rows, int64_t row);

/* Behind a '#', other than a spreadsheet's #N/A. A remark has a space or a second '#' after it. */
bool ik_is_commented(const ik_grid *rows, int64_t row);
bool ik_is_remark(const ik_grid *rows, int64_t row);

/* Such as "Source: a survey" or "* estimated". */
bool ik_is_caption(const char *cell);

/* How a cell stands to the others of its column. */
typedef enum ik_fit {
    IK_FIT_NONE,    /* blank or missing */
    IK_FIT_TEXT,    /* in a column of text, where it shows nothing */
    IK_FIT_TYPICAL, /* a number among numbers, or a date among dates */
    IK_FIT_SPOILT,  /* there, something like <5 */
    IK_FIT_WORD,    /* there, what could be a name or a unit */
    IK_FITS
} ik_fit;

ik_fit ik_fit_of(const char *cell, ik_column_shape shape, const char *missing);

#endif
