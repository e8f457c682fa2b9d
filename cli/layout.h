/* Works out from a table's first rows what separates its cells, and where its header and data are.
 */
#ifndef CLI_LAYOUT_H
#define CLI_LAYOUT_H

#include "grid.h"

typedef enum header_wish { HEADER_FIND, HEADER_YES, HEADER_NO } header_wish;

/* The start of a file. */
typedef struct sample {
    const char *name, *text;
    size_t length;
    bool whole;
    int64_t first_line;
} sample;

typedef struct layout {
    char separator;
    int64_t columns;
    int64_t header_line; /* 0 if there is none */
    bool commented;      /* the header stands behind a '#' */
    bool row_names;      /* the header lacks a field for the first column, as R writes it */
    int64_t units_line;  /* a row of units under the header, or 0 */
    int64_t data_line;   /* rows from here on are data */
    int64_t skipped;     /* lines of titles or notes above, apart from comments */
    bool starts_with_text;
} layout;

/* found->separator is 0, or the one to use. */
int find_layout(sample start, header_wish wish, layout *found);

/* Fills `rows` with the sample's records, without those that never hold data. */
int cut_sample(sample start, char separator, grid *rows);

/* An empty row, a rule of dashes, a Markdown fence or DOS's end-of-file mark. */
bool is_filler(const grid *rows, int64_t row);

/* A line behind a '#', other than a spreadsheet's #N/A. */
bool is_commented(const grid *rows, int64_t row);

/* The count of columns that most rows have, and the separator that explains the sample best. */
int64_t usual_width(const grid *rows, int64_t first);
int find_separator(sample start, char *separator);

/* The first row past the comments at the top; if there are only comments, the last. */
int64_t first_uncommented(const grid *rows);

#endif
