/* A table's raw columns, and how their cells become a model's inputs. docs/tables.md lists the
 * spellings of numbers, dates and missing cells.
 *
 * All text is UTF-8, and nothing depends on the locale or the time zone. Threads may share a schema
 * once its last column is added.
 */
#ifndef ISOKERN_SCHEMA_H
#define ISOKERN_SCHEMA_H

#include <isokern/core.h>

IK_BEGIN_C

enum { IK_SCHEMA_MAX_INPUTS = 4096, IK_SCHEMA_MAX_TEXT = 4096 /* bytes of an input's name */ };

/* ---- Cells ---- */

typedef enum ik_cell_kind {
    IK_CELL_NUMBER = 0,   /* one input */
    IK_CELL_DATE = 1,     /* one input: days since 1970-01-01 UTC, with the time as a fraction */
    IK_CELL_TIME = 2,     /* one input: a time of day or a duration, in hours */
    IK_CELL_CATEGORY = 3, /* any other text; an input per value, of which one is 1 and the rest 0 */
    IK_CELL_MISSING = 4   /* empty, NA and the like; no column has this kind */
} ik_cell_kind;

typedef enum ik_decimal_mark {
    IK_DECIMAL_POINT = 0,
    IK_DECIMAL_COMMA = 1,
    IK_DECIMAL_UNKNOWN =
        2 /* takes either, and refuses a cell that reads both ways, as 1,234 does */
} ik_decimal_mark;

typedef enum ik_date_order {
    IK_DATES_UNKNOWN = 0, /* refuses a cell that reads two ways, as 01/02/2024 does */
    IK_DATES_DAY_FIRST = 1,
    IK_DATES_MONTH_FIRST = 2,
    IK_DATES_YEAR_FIRST = 3 /* matters only for years of two digits */
} ik_date_order;

/* What a time of two fields, such as 59:10, starts with. */
typedef enum ik_time_form {
    IK_TIMES_UNKNOWN = 0, /* as in the column's training cells, or else hours */
    IK_TIMES_HOURS = 1,
    IK_TIMES_MINUTES = 2
} ik_time_form;

/* How cells are written. Zeros are the defaults. A NULL pointer means them too, but with the
 * decimal mark that each column remembers. */
typedef struct ik_notation {
    size_t size;
    int32_t decimal_mark; /* an ik_decimal_mark */
    int32_t date_order;   /* an ik_date_order; where unknown, the column's own is used */
    /* Encode an unseen category as all zeros, which ik_gp_predict averages, and do not refuse it.
     */
    int32_t allow_unseen;
    int32_t time_form;   /* an ik_time_form */
    int32_t first_year;  /* the earliest that two digits can mean; 0 for the column's own */
    const char *missing; /* more markers of a missing cell, with commas between them; or NULL */
} ik_notation;

/* What a cell is, in any notation. NULL is missing. */
IK_API ik_cell_kind ik_cell_classify(const char *cell);

/* The same, with the markers of ik_notation's `missing`. */
IK_API ik_cell_kind ik_cell_classify_with(const char *cell, const char *missing);

/* Settles each unknown field of `notation` that one column's cells prove, as 1,5 and 31/01/2024 do.
 * A column that is mostly text proves no decimal mark. */
IK_API ik_status ik_notation_infer(const char *const *cells, int64_t count, ik_notation *notation);

/* A value such as -9999 that stands so far from the others that it may mark missing cells, or 0.
 * `stride` counts doubles, and NaN is ignored. */
IK_API double ik_find_missing_marker(const double *values, int64_t count, int64_t stride);

enum { IK_NAME_ABSENT = -1, IK_NAME_AMBIGUOUS = -2 };

/* Sets places[i] to the index of wanted[i] in `header`, or to one of the values above. An exact
 * match wins; failing that, letter case, spaces, underscores and the coding of accents are ignored.
 */
IK_API ik_status ik_names_match(const char *const *wanted, int64_t wanted_count,
                                const char *const *header, int64_t header_count, int64_t *places);

/* ---- Schemas ---- */

typedef struct ik_schema ik_schema;

/* What a column's training cells were like, which decides later cells that read two ways. */
typedef enum ik_reading {
    IK_READING_POINT = 1,        /* decimal points; with the next, nothing showed which */
    IK_READING_COMMA = 2,        /* decimal commas */
    IK_READING_WHOLE = 4,        /* no fractions */
    IK_READING_THOUSANDS = 8,    /* some were 1,000 or more in size */
    IK_READING_UNIT_NEEDED = 16, /* the unit scales a number, as % and k do */
    IK_READING_GRADES = 32,      /* all were small whole numbers, so 1- need not be negative */
    IK_READING_HOURS = 64,       /* 9:30 starts with hours; with the next, nothing showed which */
    IK_READING_MINUTES = 128,    /* 9:30 starts with minutes */
    IK_READING_TWO_FIELDS = 256  /* hours were only assumed, so 1:00:00 may be on another scale */
} ik_reading;

typedef struct ik_column {
    size_t size;
    const char *name;
    int32_t kind;       /* an ik_cell_kind */
    int32_t date_order; /* of dates: the ik_date_order that the training cells needed, if any */
    const char *unit;   /* of numbers: what their cells may carry, such as "$" or "kg"; or NULL */
    const char *const *categories;
    int64_t category_count;
    int64_t first_input, input_count; /* set by the schema */
    int32_t reading;                  /* a sum of ik_reading values; 0 if nothing is known */
    int32_t first_year;  /* of dates: the earliest that two digits can mean; 0 for 1969 */
    const char *missing; /* the markers that its training cells were read with; or NULL */
} ik_column;

/* Chooses a decimal mark for cells such as 1.234, if the notation's is still unknown and it is safe
 * to. A `column` with a reading decides alone. Failing that,
 * `others` does: the mark that the table's other columns of numbers prove, if they agree on one.
 * `column` may be NULL, and `separator` is the table's, or 0. */
IK_API ik_status ik_notation_settle(const char *const *cells, int64_t count,
                                    const ik_column *column, ik_decimal_mark others, char separator,
                                    ik_notation *notation);

/* An empty schema. ik_schema_free accepts NULL. */
IK_API ik_status ik_schema_new(ik_schema **schema);
IK_API void ik_schema_free(ik_schema *schema);

/* Appends a copy of `column`. */
IK_API ik_status ik_schema_add(ik_schema *schema, const ik_column *column);

typedef enum ik_inference {
    IK_INFER_KIND = 0,       /* the kind of most cells; text must have few values */
    IK_INFER_MERGE_CASE = 1, /* the same, and values alike but for case or a final stop are one */
    IK_INFER_CATEGORY = 2    /* categories, whatever the cells look like and however many */
} ik_inference;

/* Appends the column that these cells suggest. A stray cell of another kind is left for encoding to
 * refuse, and so is one that reads two ways. IK_ERR_VALUE if all are missing, if they are text with
 * too many values, or if years of two digits fit no one century. */
IK_API ik_status ik_schema_infer(ik_schema *schema, const char *name, const char *const *cells,
                                 int64_t count, const ik_notation *notation, ik_inference how);

/* The count of raw columns, and of the inputs that they become. */
IK_API int64_t ik_schema_columns(const ik_schema *schema);
IK_API int64_t ik_schema_inputs(const ik_schema *schema);

/* Pointers stay valid as long as the schema. */
IK_API ik_status ik_schema_column(const ik_schema *schema, int64_t index, ik_column *column);

/* Writes one column's part of row[inputs]: NaN if the cell is missing. IK_ERR_VALUE names a cell
 * that is malformed, ambiguous or, unless the notation allows it, an unseen category. */
IK_API ik_status ik_schema_encode_cell(const ik_schema *schema, int64_t index,
                                       const ik_notation *notation, const char *cell, double *row);

/* The same for cells[columns], in the schema's order. An error also names the column. */
IK_API ik_status ik_schema_encode(const ik_schema *schema, const ik_notation *notation,
                                  const char *const *cells, double *row);

IK_END_C
#endif
