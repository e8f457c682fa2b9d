/* A sample as one separator cuts it. */
#ifndef IK_TABLE_SURVEY_H
#define IK_TABLE_SURVEY_H

#include "table/layout/layout.h"

/* All zeros is empty. */
typedef struct ik_survey {
    ik_sample sample;
    char separator;
    ik_grid rows;    /* without rules and empty lines */
    int64_t gap;     /* the first of them, past row 0, that follows one of those; or 0 */
    bool flawed;     /* the rows end at a record that cannot be cut */
    int64_t columns; /* the usual width */
    ik_column_shape *shapes;
    uint8_t *fits;      /* the ik_fit of each cell of the rows that have that width */
    int64_t *last_word; /* per column: the last row of data with a word for a number there, or -1 */
    int64_t typed;      /* columns that are not text */
} ik_survey;

/* Cuts the rows and finds their usual width. Free the survey even after a failure. */
ik_status ik_survey_cut(ik_survey *s, ik_sample start, char separator);

/* Then finds what the columns and cells are, once s->columns is settled. */
ik_status ik_survey_cells(ik_survey *s);
void ik_survey_free(ik_survey *s);

static inline bool ik_survey_fits(const ik_survey *s, int64_t row) {
    return row >= 0 && row < s->rows.row_count && ik_row_fits(&s->rows.rows[row], s->columns);
}

static inline const char *ik_survey_cell(const ik_survey *s, int64_t row, int64_t column) {
    return ik_grid_cell(&s->rows, row, column);
}

/* Of a row that fits. */
static inline ik_fit ik_survey_fit(const ik_survey *s, int64_t row, int64_t column) {
    const ik_row *at = &s->rows.rows[row];
    return column < at->filled ? (ik_fit)s->fits[at->first + column] : IK_FIT_NONE;
}

/* How many of a row's cells have each ik_fit. */
typedef struct ik_fit_counts {
    int64_t of[IK_FITS];
} ik_fit_counts;

ik_fit_counts ik_survey_count(const ik_survey *s, int64_t row);

/* Whether the row has the name that the caller expects. */
bool ik_survey_has_expected(const ik_survey *s, int64_t row);

/* ---- A row that fits, as a row of labels ---- */

enum { IK_ROWS_TO_COMPARE = 50 };

/* Whether it has a cell over most columns that have values. An index needs none. */
bool ik_survey_is_full(const ik_survey *s, int64_t row);

/* Counts the different cells that could be names. An index's empty one does too.
 * `scratch` has room for a row. */
int64_t ik_survey_count_names(const ik_survey *s, int64_t row, const char **scratch);

/* Whether most of its cells are units. Its only number may be 1, the unit of a ratio. */
bool ik_survey_holds_units(const ik_survey *s, int64_t row);

/* Whether it could label the columns: it has words where no row of data has any, and none of its
 * text comes again among the data. */
bool ik_survey_holds_labels(const ik_survey *s, int64_t row);

/* ---- Its header ---- */

/* Places among the survey's rows, or -1. */
typedef struct ik_header_rows {
    int64_t names;
    int64_t groups;     /* next to the names, and able to tell equal ones apart */
    int64_t index_name; /* has the first column's name alone, as pandas writes it */
    int64_t data;       /* the first row below all those */
    int shift;          /* the names have a field too many (1) or too few (-1) at their start */
    bool assumed;
    enum { IK_HEADER_CLEAR, IK_HEADER_NAMES_OR_DATA, IK_HEADER_WRONG_WIDTH } doubt;
    int64_t doubtful; /* the row that the doubt is about */
} ik_header_rows;

ik_status ik_find_header(ik_survey *s, ik_header_rows *found);

ik_status ik_find_separator(ik_sample start, char *separator);

#endif
