#include "table/records/records.h"

typedef enum place { FIELD_START, PADDING, UNQUOTED, QUOTED, AFTER_QUOTE } place;

static bool is_space(char c) {
    return c == ' ' || c == '\t';
}

static char character_of(char separator) {
    return separator == IK_SHEET_COMMAS ? ',' : separator == IK_NO_SEPARATOR ? '\0' : separator;
}

/* The length of the separator at `at`, or 0. */
static inline size_t gap_at(const char *at, const char *end, char separator) {
    if (!ik_is_spacing(separator))
        return *at && *at == character_of(separator);
    size_t length = 0;
    while (at + length < end && is_space(at[length]))
        length++;
    return separator == IK_WIDE_SPACES && length == 1 && *at == ' ' ? 0 : length;
}

/* Whether the quote at `c` is closed on its line, where a field ends. */
static bool encloses_field(const char *c, char separator) {
    do
        c += 1 + strcspn(c + 1, "\"\r\n");
    while (*c == '"' && *++c == '"');
    if (c[-1] != '"')
        return false;
    size_t spaces = strspn(c, " ");
    return (spaces && ik_is_spacing(separator)) || c[spaces] == character_of(separator) ||
           strchr("\t\r\n", c[spaces]);
}

/* A quote opens a field only at its start, so that 5" is plain text. After spaces, as in 1, "a", it
 * must also close the field. */
static inline place advance(place at, const char *c, char separator) {
    if (at == QUOTED)
        return *c == '"' ? AFTER_QUOTE : QUOTED;
    if (*c == '"' && at != UNQUOTED)
        return at != PADDING || encloses_field(c, separator) ? QUOTED : UNQUOTED;
    return *c == ' ' && at <= PADDING ? PADDING : UNQUOTED;
}

static ik_record scan_with_quotes(const char *text, size_t available, bool last, char separator) {
    ik_record found = {text, available, .has_quotes = true};
    const char *end = text + available;
    place at = FIELD_START;
    for (const char *c = text; c < end; c++) {
        size_t gap = at == QUOTED ? 0 : gap_at(c, end, separator);
        if (gap) {
            c += gap - 1;
            at = FIELD_START;
        } else if (*c == '\n' || *c == '\r') {
            if (*c == '\r' && c + 1 == end && !last)
                break;
            c += *c == '\r' && c[1] == '\n';
            found.lines += at != QUOTED || separator != IK_SHEET_COMMAS;
            if (at != QUOTED) {
                found.length = (size_t)(c + 1 - text);
                return found;
            }
        } else if (*c == '\0') {
            found.flaw = IK_NUL_BYTE;
            return found;
        } else {
            /* Two stray quotes would swallow the rows between them, and could still add up. */
            if (at == AFTER_QUOTE && found.lines && *c != '"' && *c != ' ')
                found.flaw = IK_STRAY_QUOTE;
            at = advance(at, c, separator);
        }
    }
    found.flaw = !last ? IK_UNFINISHED : at == QUOTED ? IK_OPEN_QUOTE : found.flaw;
    return found;
}

ik_record ik_scan_record(const char *text, size_t available, bool last, char separator) {
    size_t length = strcspn(text, "\"\r\n");
    if (text[length] == '\n' || (text[length] == '\r' && text[length + 1] == '\n'))
        return (ik_record){text, length + 1 + (text[length] == '\r'), .lines = 1};
    return scan_with_quotes(text, available, last, separator);
}

/* ---- Cells ---- */

/* Copies one field, and returns where its separator or the record's end is. */
static const char *copy_field(const char *c, const char *end, char separator, bool plain,
                              char **to) {
    char *next = *to, stop = character_of(separator);
    if (plain) {
        while (c < end && *c != stop)
            *next++ = *c++;
    } else {
        for (place at = FIELD_START; c < end && (at == QUOTED || !gap_at(c, end, separator)); c++) {
            place after = advance(at, c, separator);
            if (*c != '"' || after == UNQUOTED || at == AFTER_QUOTE)
                *next++ = *c;
            at = after;
        }
    }
    *next++ = '\0';
    *to = next;
    return c;
}

ik_status ik_grid_add(ik_grid *grid, ik_record from, char separator, int64_t line) {
    const char *c = from.bytes, *end = c + from.length;
    bool spaced = ik_is_spacing(separator), plain = !spaced && !from.has_quotes;
    size_t most_cells = from.length < IK_MOST_COLUMNS ? from.length + 1 : IK_MOST_COLUMNS;
    IK_TRY(IK_RESERVE(grid->rows, grid->row_room, grid->row_count + 1));
    IK_TRY(IK_RESERVE(grid->cells, grid->cell_room, (size_t)grid->cell_count + most_cells));
    IK_TRY(IK_RESERVE(grid->text, grid->text_room, grid->text_bytes + from.length + 1));
    while (end > c && (end[-1] == '\n' || end[-1] == '\r' || (spaced && is_space(end[-1]))))
        end--;
    while (spaced && c < end && is_space(*c))
        c++;
    ik_row row = {grid->cell_count, line, .padded = separator == IK_SHEET_COMMAS,
                  .quoted = c < end && *c == '"'};
    char *next = grid->text + grid->text_bytes;
    for (;; c += plain ? 1 : gap_at(c, end, separator)) {
        char *cell = next;
        c = copy_field(c, end, separator, plain, &next);
        if (row.count++ < IK_MOST_COLUMNS)
            grid->cells[grid->cell_count++] = (size_t)(cell - grid->text);
        row.filled = ik_is_blank(cell) ? row.filled : row.count;
        if (c == end)
            break;
    }
    grid->text_bytes = (size_t)(next - grid->text);
    grid->rows[grid->row_count++] = row;
    return IK_OK;
}

void ik_grid_drop_last(ik_grid *grid) {
    grid->cell_count = grid->rows[--grid->row_count].first;
    grid->text_bytes = grid->cells[grid->cell_count];
}

void ik_grid_clear(ik_grid *grid) {
    grid->row_count = grid->cell_count = 0;
    grid->text_bytes = 0;
}

void ik_grid_free(ik_grid *grid) {
    free(grid->rows);
    free(grid->cells);
    free(grid->text);
    *grid = (ik_grid){0};
}

int64_t ik_first_filled(const ik_grid *grid, int64_t row) {
    int64_t column = 0;
    while (column + 1 < grid->rows[row].filled && ik_is_blank(ik_grid_cell(grid, row, column)))
        column++;
    return column;
}
