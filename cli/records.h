/* Reads delimited text one record at a time, in constant memory.
 *
 * The separator is a comma, a semicolon or a tab, found from the header. Fields may be quoted, with
 * doubled quotes and line breaks inside. Lines end in LF, CRLF or CR, and blank ones are skipped.
 */
#ifndef CLI_RECORDS_H
#define CLI_RECORDS_H

#include "command.h"

#include <stdio.h>

enum { LONGEST_RECORD = 16 << 20, MOST_COLUMNS = 100000 };

/* All zeros is closed. */
typedef struct records {
    FILE *stream;
    const char *name; /* for messages */
    char separator;
    int64_t columns;
    char **header; /* the columns' names, without surrounding spaces */

    /* The current record: after opening, the header. */
    char *raw;         /* its bytes as in the file, with its line end if it has one */
    size_t raw_length; /* the header's includes a byte-order mark */
    char **fields;     /* unquoted */
    int64_t row;       /* 1 for the first after the header */
    int64_t line;      /* where it starts in the file */

    char *text, *header_text;
    size_t capacity;
    int64_t lines_read;
} records;

/* Opens a path, or standard input for "-", and reads the header. Close it even after a failure. */
int records_open(records *in, const char *path);
void records_close(records *in);

/* Sets *found to false at the end. A record with the wrong number of fields is an error. */
int records_next(records *in, bool *found);

/* Reports a problem with the current record, by row and line. `column` may be -1. */
int records_refuse(const records *in, int64_t column, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
