/* Reads the rows of a table as text, in constant memory: delimited or aligned text, which may be
 * gzipped, or a sheet of an .xlsx workbook. docs/tables.md says how its layout is found, and
 * schema.h turns its cells into numbers.
 *
 * All text is UTF-8. A table belongs to one thread at a time. After a failure it can only be
 * closed.
 */
#ifndef ISOKERN_TABLE_H
#define ISOKERN_TABLE_H

#include <isokern/core.h>

#include <signal.h>

IK_BEGIN_C

typedef struct ik_table ik_table;

typedef enum ik_header { IK_HEADER_FIND = 0, IK_HEADER_YES = 1, IK_HEADER_NO = 2 } ik_header;

/* Zeros are the defaults. The texts must outlive the table. */
typedef struct ik_table_options {
    size_t size;
    int32_t separator;    /* an ASCII character, where a space means aligned text; 0 to find it */
    int32_t header;       /* an ik_header */
    int64_t skip;         /* lines to pass over at the top */
    const char *encoding; /* for iconv, if the text has no byte-order mark; NULL for UTF-8 */
    const char *sheet;    /* of a workbook; NULL for the first that is not hidden */
    const char *missing;  /* as in ik_notation */
    const char *expected; /* a name that the header should have, which settles doubts; or NULL */
    int32_t find_totals;  /* see ik_table_info's `first_kept` */
    int32_t rewindable;   /* keeps a copy of a pipe in TMPDIR, for ik_table_rewind */
    const volatile sig_atomic_t *cancel; /* once not 0, reading ends with IK_ERR_INTERRUPTED */
} ik_table_options;

/* Pointers stay valid as long as the table. */
typedef struct ik_table_info {
    size_t size;
    const char *name; /* for messages: the path, and any sheet */
    int64_t columns;
    const char *const *names; /* without spaces around them; column1, column2, ... if it has none */
    const char *const *header; /* the same as they were written; NULL if it has none */
    const char *header_text;   /* the header's line with its line end; NULL if it is no one line */
    int32_t separator;         /* a space for aligned text; 0 for one column and for a workbook */
    int32_t is_workbook, has_byte_order_mark;
    int64_t rows; /* read so far */
    /* The run of rows that leaves out totals at either end, and empty rows at the bottom. Final
     * once all are read, and only with `find_totals`. */
    int64_t first_kept, kept;
} ik_table_info;

/* Opens a path, or standard input for "-", and reads as far as the first row. IK_ERR_FILE names
 * what is wrong with the file. ik_table_close accepts NULL. */
IK_API ik_status ik_table_open(const char *path, const ik_table_options *options, ik_table **table);
IK_API void ik_table_close(ik_table *table);

IK_API ik_status ik_table_describe(const ik_table *table, ik_table_info *info);

/* Replaces the rows held with the next ones: up to `most_rows`, or until they take
 * `most_bytes`. *count is 0 at the end. A row with the wrong number of fields is IK_ERR_FILE. */
IK_API ik_status ik_table_read(ik_table *table, int64_t most_rows, int64_t most_bytes,
                               int64_t *count);

/* Of a row that is held, until the next read. Out of range they give "" and 0. */
IK_API const char *ik_table_cell(const ik_table *table, int64_t row, int64_t column);
IK_API int64_t ik_table_line(const ik_table *table,
                             int64_t row); /* in a workbook, the sheet's row */

/* Whether a cell is a label such as Total or Average. */
IK_API int32_t ik_cell_says_total(const char *cell);

/* The last row held as it was written, with its line end. It does not end in a NUL. NULL for a
 * workbook, and once a read has come to the end. */
IK_API const char *ik_table_row_text(const ik_table *table, size_t *length);

/* Whether the file itself says that the column has decimal points, as a workbook's numbers do. */
IK_API int32_t ik_table_has_points(const ik_table *table, int64_t column);

/* Goes back to the first row. Notes and totals stay those of the first pass. */
IK_API ik_status ik_table_rewind(ik_table *table);

/* Once all rows are read: sentences that count and show what was passed over, and say what was
 * assumed. NULL past the last. *is_warning, if given, marks one about totals. */
IK_API const char *ik_table_note(const ik_table *table, int64_t index, int32_t *is_warning);

IK_END_C
#endif
