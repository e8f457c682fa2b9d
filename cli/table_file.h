/* A table that a command reads: its flags, its rows, and messages about them. */
#ifndef CLI_TABLE_FILE_H
#define CLI_TABLE_FILE_H

#include "command.h"

/* What the user says about a table, where the file leaves doubt. */
typedef struct table_flags {
    const char *separator, *header, *skip, *encoding, *sheet, *missing, *decimal, *dates, *times,
        *first_year, *quiet;
} table_flags;

/* Entries for a command's table of arguments. */
// clang-format off
#define LAYOUT_ARGUMENTS(flags) \
    {"--separator", "S", "a character, tab or spaces (default: found)", &(flags).separator, 0}, \
    {"--header", "yes|no", "whether the first row names the columns (default: found)", &(flags).header, 0}, \
    {"--skip", "N", "lines to pass over at the top", &(flags).skip, 0}, \
    {"--encoding", "NAME", "for text that is not UTF-8, such as windows-1252", &(flags).encoding, 0}, \
    {"--sheet", "NAME", "of a workbook (default: the first)", &(flags).sheet, 0}, \
    {"--missing", "A,B", "more markers of a missing cell, such as -9999", &(flags).missing, 0}
#define NOTATION_ARGUMENTS(flags) \
    {"--decimal", "point|comma", "the decimal mark (default: found)", &(flags).decimal, 0}, \
    {"--dates", "day-first|month-first|year-first", "how to read 01/02/03", &(flags).dates, 0}, \
    {"--first-year", "YEAR", "the earliest that a year of two digits can mean", &(flags).first_year, 0}, \
    {"--times", "hours|minutes", "what a time such as 59:10 starts with", &(flags).times, 0}
// clang-format on

/* All zeros is closed. */
typedef struct table_file {
    ik_table *table;
    const table_flags *flags;
    ik_table_info info; /* as of the latest read */

    /* The rows in use are `count` of those held, from `first` on. */
    int64_t first, count;
    int64_t before; /* rows of earlier reads */
} table_file;

/* Opens a path, or standard input for "-". The flags fill in `options`. */
int table_open(table_file *in, const char *path, const table_flags *flags,
               ik_table_options options);
void table_close(table_file *in);

/* Refuses --sheet for a table that is no workbook. */
int table_check_sheet(const table_file *in);

/* Replaces the rows in use with the next ones. */
int table_read(table_file *in, int64_t most_rows, int64_t most_bytes);

static inline const char *table_cell(const table_file *in, int64_t row, int64_t column) {
    return ik_table_cell(in->table, in->first + row, column);
}

static inline int64_t table_line(const table_file *in, int64_t row) {
    return ik_table_line(in->table, in->first + row);
}

/* Says what was passed over or assumed. With --quiet, only what it says of totals. */
void table_explain(const table_file *in);

/* Reports a problem with a cell of a row in use. */
int table_refuse(const table_file *in, int64_t row, int64_t column, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Finds columns by name, whatever the case and spacing. One that is absent or doubled is an error.
 */
int table_find(const table_file *in, const char *const *names, int64_t count, int64_t *columns);

#endif
