/* Records cut into cells. A field may be quoted, with doubled quotes and line breaks inside. Lines
 * end in LF, CRLF or CR. */
#ifndef CLI_GRID_H
#define CLI_GRID_H

#include "command.h"

enum { LONGEST_RECORD = 16 << 20, MOST_COLUMNS = 100000 };

/* A separator is a character, or one of these. */
enum {
    ANY_SPACES = ' ', /* a run of spaces and tabs */
    WIDE_SPACES = 1,  /* the same, but one space alone is part of a cell */
    NO_SEPARATOR = 2
};

static inline bool is_spacing(char separator) {
    return separator == ANY_SPACES || separator == WIDE_SPACES;
}

typedef enum record_flaw { SOUND, UNFINISHED, OPEN_QUOTE, STRAY_QUOTE, NUL_BYTE } record_flaw;

typedef struct record {
    const char *bytes;
    size_t length; /* with its line end */
    int64_t lines;
    record_flaw flaw;
} record;

/* The record at the start of some text. It is UNFINISHED if it may go on and `last` is false. */
record scan_record(const char *text, size_t available, bool last, char separator);

typedef struct grid_row {
    int64_t first;  /* among the grid's cells */
    int64_t count;  /* of fields; only the first MOST_COLUMNS are kept */
    int64_t filled; /* up to the last that is not blank */
    int64_t line;
} grid_row;

/* Rows of UTF-8 cells. All zeros is empty. Adding a row moves the cells. */
typedef struct grid {
    grid_row *rows;
    size_t *cells; /* offsets in `text` */
    char *text;
    int64_t row_count, cell_count;
    size_t text_bytes, row_room, cell_room, text_room;
} grid;

/* A record that is not UTF-8 is read as Windows-1252. */
int grid_add(grid *cells, record from, char separator, int64_t line);
void grid_drop_last(grid *cells);
void grid_clear(grid *cells);
void grid_free(grid *cells);

/* Empty past the row's end. */
static inline const char *grid_cell(const grid *cells, int64_t row, int64_t column) {
    const grid_row *at = &cells->rows[row];
    return column < at->count && column < MOST_COLUMNS
               ? cells->text + cells->cells[at->first + column]
               : "";
}

/* Whether the row has this many fields, apart from empty ones after them. */
static inline bool row_fits(const grid_row *row, int64_t columns) {
    return row->filled <= columns && columns <= row->count;
}

bool is_blank(const char *cell);

#endif
