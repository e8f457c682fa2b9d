/* Text cut into records, and records into cells. A field may be quoted, with doubled quotes and
 * line breaks inside. Lines end in LF, CRLF or CR. */
#ifndef IK_TABLE_RECORDS_H
#define IK_TABLE_RECORDS_H

#include "table/bytes/buffer.h"

enum { IK_LONGEST_RECORD = 16 << 20, IK_MOST_COLUMNS = 100000 };

/* A separator is a character, or one of these. */
enum {
    IK_ANY_SPACES = ' ', /* a run of spaces and tabs */
    IK_WIDE_SPACES = 1,  /* the same, but one space alone is part of a cell */
    IK_NO_SEPARATOR = 2,
    IK_SHEET_COMMAS =
        3 /* a sheet's text: rows lack their last empty cells, and are one line each */
};

static inline bool ik_is_spacing(char separator) {
    return separator == IK_ANY_SPACES || separator == IK_WIDE_SPACES;
}

typedef enum ik_flaw {
    IK_SOUND,
    IK_UNFINISHED,
    IK_OPEN_QUOTE,
    IK_STRAY_QUOTE,
    IK_NUL_BYTE
} ik_flaw;

typedef struct ik_record {
    const char *bytes;
    size_t length; /* with its line end */
    int64_t lines;
    ik_flaw flaw;
    bool has_quotes;
} ik_record;

/* The record at the start of some text, which a NUL follows. It is unfinished if it may go on and
 * `last` is false. */
ik_record ik_scan_record(const char *text, size_t available, bool last, char separator);

typedef struct ik_row {
    int64_t first; /* among the grid's cells */
    int64_t line;
    int32_t count;  /* of fields; only the first IK_MOST_COLUMNS are kept */
    int32_t filled; /* up to the last that is not blank */
    bool padded;    /* it has as many empty fields after those as it needs */
    bool quoted;
} ik_row;

/* All zeros is empty. Adding a row moves the cells. */
typedef struct ik_grid {
    ik_row *rows;
    size_t *cells; /* offsets in `text` */
    char *text;
    int64_t row_count, cell_count;
    size_t text_bytes, row_room, cell_room, text_room;
} ik_grid;

ik_status ik_grid_add(ik_grid *grid, ik_record from, char separator, int64_t line);
void ik_grid_drop_last(ik_grid *grid);
void ik_grid_clear(ik_grid *grid);
void ik_grid_free(ik_grid *grid);

/* Empty past the row's end. */
static inline const char *ik_grid_cell(const ik_grid *grid, int64_t row, int64_t column) {
    const ik_row *at = &grid->rows[row];
    return column < at->count && column < IK_MOST_COLUMNS
               ? grid->text + grid->cells[at->first + column]
               : "";
}

/* Whether the row has this many fields, apart from empty ones after them. */
static inline bool ik_row_fits(const ik_row *row, int64_t columns) {
    return row->filled <= columns && (columns <= row->count || row->padded);
}

static inline bool ik_is_blank(const char *cell) {
    while (*cell == ' ' || *cell == '\t')
        cell++;
    return !*cell;
}

/* The first column that is not blank, or 0. */
int64_t ik_first_filled(const ik_grid *grid, int64_t row);

#endif
