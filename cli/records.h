/* Reads a table one record at a time, in constant memory, however it was saved. docs/tables.md
 * lists the forms. */
#ifndef CLI_RECORDS_H
#define CLI_RECORDS_H

#include "layout.h"
#include "source.h"

/* What the user says about a table, where the file leaves doubt. */
typedef struct table_flags {
    const char *separator, *header, *skip, *encoding, *decimal, *dates, *quiet;
} table_flags;

/* Entries for a command's table of arguments. */
// clang-format off
#define LAYOUT_ARGUMENTS(flags) \
    {"--separator", "S", "a character, tab or spaces (default: found)", &(flags).separator, 0}, \
    {"--header", "yes|no", "whether the first row names the columns (default: found)", &(flags).header, 0}, \
    {"--skip", "N", "lines to pass over at the top", &(flags).skip, 0}, \
    {"--encoding", "NAME", "for other than UTF-8, UTF-16 and Windows-1252", &(flags).encoding, 0}
#define NOTATION_ARGUMENTS(flags) \
    {"--decimal", "point|comma", "the decimal mark (default: found)", &(flags).decimal, 0}, \
    {"--dates", "day-first|month-first|year-first", "how to read 01/02/03", &(flags).dates, 0}
// clang-format on

/* All zeros is closed. */
typedef struct records {
    byte_source source;
    const table_flags *flags;
    const char *name; /* for messages */
    layout layout;
    int64_t columns;
    const char *
        *header;       /* names without surrounding spaces; column1, column2, ... if it has none */
    grid header_cells; /* one row, as in the file; or none */

    record raw;  /* the latest record; after opening, the header, if there is one */
    int64_t row; /* of the latest record: 1 for the first after the header */

    int64_t next_line;
    char *header_text;
} records;

/* Opens a path, or standard input for "-", and reads the header. Close it even after a failure. */
int records_open(records *in, const char *path, const table_flags *flags);
void records_close(records *in);

/* Says what was passed over or assumed, unless the flags ask for quiet. */
void records_explain(const records *in);

/* Adds the next record to `rows`, or sets *found to false. The wrong number of fields is an error.
 */
int records_next(records *in, grid *rows, bool *found);

/* The header's cell as the file has it, with its spaces. */
const char *records_header_cell(const records *in, int64_t column);

/* Reports a problem with one of `rows`, whose last is the latest record. `column` may be -1. */
int records_refuse(const records *in, const grid *rows, int64_t row, int64_t column,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));

/* Finds columns by name, whatever the case and spacing. One that is absent or doubled is an error.
 */
int records_find(const records *in, const char *const *names, int64_t count, int64_t *columns);

#endif
