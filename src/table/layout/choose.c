/* From a survey and the rows of its header to a layout. */
#include "table/layout/survey.h"

#include "table/cells/cells.h"

static ik_status refuse_doubt(const ik_survey *s, const ik_header_rows *header) {
    const ik_row *row = &s->rows.rows[header->doubtful];
    if (header->doubt == IK_HEADER_NAMES_OR_DATA)
        return IK_FAIL(IK_ERR_FILE,
                       "%s, line %" PRId64 ": these numbers could name the columns or be data; "
                       "give --header yes or --header no",
                       s->sample.name, row->line);
    return IK_FAIL(IK_ERR_FILE,
                   "%s: line %" PRId64 " has %d fields, but the rows below it have %" PRId64
                   ". If it is the header, look for separators inside names or numbers, or give "
                   "--separator; if not, give --skip %" PRId64,
                   s->sample.name, row->line, row->filled, s->columns, row->line);
}

static bool is_repeated(const ik_survey *s, int64_t row, int64_t column) {
    for (int64_t other = 0; other < s->columns; other++)
        if (other != column &&
            strcmp(ik_survey_cell(s, row, column), ik_survey_cell(s, row, other)) == 0)
            return true;
    return false;
}

static ik_status add_trimmed(ik_text *to, const char *cell) {
    ik_span text = ik_trim(cell);
    return ik_text_append(to, text.start, (size_t)ik_span_length(text));
}

/* A name that is absent or repeated takes its group's too, in the order of their lines. A group
 * above the names also spans the empty cells after it. */
static ik_status add_name(const ik_survey *s, const ik_header_rows *header, int64_t column,
                          ik_layout *found) {
    const char *name =
        column + header->shift < 0 ? "" : ik_survey_cell(s, header->names, column + header->shift);
    if (column == 0 && header->index_name >= 0) {
        found->header_joined = true;
        return ik_text_add(&found->header, ik_survey_cell(s, header->index_name, 0));
    }
    bool blank = ik_is_blank(name), above = header->groups < header->names;
    if (header->groups < 0 || s->columns > IK_SCHEMA_MAX_INPUTS ||
        (blank ? !above : !is_repeated(s, header->names, column)))
        return ik_text_add(&found->header, name);
    while (above && !blank && column > 0 && ik_is_blank(ik_survey_cell(s, header->groups, column)))
        column--;
    const char *group = ik_survey_cell(s, header->groups, column);
    found->header_joined |= !ik_is_blank(group);
    IK_TRY(add_trimmed(&found->header, above ? group : name));
    IK_TRY(ik_text_add(&found->header, blank || ik_is_blank(group) ? "" : " "));
    return add_trimmed(&found->header, above ? name : group);
}

static void describe_data(const ik_survey *s, int64_t data, ik_layout *found) {
    int64_t rows = 0, hashes = 0;
    for (int64_t row = data; row < s->rows.row_count; row++) {
        if (!ik_survey_fits(s, row))
            continue;
        rows++;
        hashes += ik_is_commented(&s->rows, row);
        found->has_captions |= 2 * (row - data) < s->rows.row_count - data &&
                               ik_survey_count(s, row).of[IK_FIT_TYPICAL] >= (s->typed > 0) &&
                               ik_is_caption(ik_survey_cell(s, row, 0));
    }
    found->has_hashes = 2 * hashes > rows;
    /* For adding up: a column that proves no mark follows the others, or else the separator. */
    ik_decimal_mark usual = s->separator == ';' ? IK_DECIMAL_COMMA : IK_DECIMAL_POINT;
    for (int64_t column = 0; column < s->columns; column++)
        if (s->shapes[column].kind == IK_CELL_NUMBER &&
            s->shapes[column].decimal_mark != IK_DECIMAL_UNKNOWN)
            usual = s->shapes[column].decimal_mark;
    for (int64_t column = 0; column < s->columns; column++)
        if (s->shapes[column].decimal_mark == IK_DECIMAL_UNKNOWN)
            s->shapes[column].decimal_mark = usual;
}

static ik_status lay_out(ik_survey *s, ik_sample start, char separator, ik_layout *found) {
    ik_header_rows header;
    if (!separator)
        IK_TRY(ik_find_separator(start, &separator));
    found->separator = separator;
    IK_TRY(ik_survey_cut(s, start, separator));
    if (!s->columns)
        return IK_OK;
    IK_TRY(ik_survey_cells(s));
    IK_TRY(ik_find_header(s, &header));
    if (header.names < 0 && header.data == s->rows.row_count) /* there are only remarks */
        return IK_OK;
    if (header.doubt)
        return refuse_doubt(s, &header);
    describe_data(s, header.data, found);
    const ik_row *rows = s->rows.rows;
    found->header_line = header.names < 0 ? 0 : rows[header.names].line;
    /* Without a header, rows of bare separators at the very top are data too. */
    while (header.names < 0 && ik_survey_fits(s, header.data - 1) && !rows[header.data - 1].filled)
        header.data--;
    int64_t last_header_row = header.shift ? header.names : header.data - 1;
    found->data_line = header.names < 0 ? rows[header.data].line : rows[last_header_row].line + 1;
    found->header_assumed = header.assumed;
    found->commented = header.names >= 0 && !header.shift && !found->has_hashes &&
                       ik_is_commented(&s->rows, header.names);
    for (int64_t column = 0; header.names >= 0 && column < s->columns; column++) {
        IK_TRY(add_name(s, &header, column, found));
        IK_TRY(ik_text_repeat(&found->header, '\0', 1));
    }
    found->columns = s->columns;
    found->shapes = s->shapes;
    s->shapes = NULL;
    return IK_OK;
}

ik_status ik_find_layout(ik_sample start, char separator, ik_layout *found) {
    ik_survey s = {0};
    ik_status status = lay_out(&s, start, separator, found);
    ik_survey_free(&s);
    return status;
}

void ik_layout_free(ik_layout *layout) {
    free(layout->shapes);
    free(layout->header.data);
}
