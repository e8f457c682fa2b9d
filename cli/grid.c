#include "grid.h"

#include <stdlib.h>
#include <string.h>

typedef enum place { FIELD_START, UNQUOTED, QUOTED, AFTER_QUOTE } place;

static bool is_space(char c) {
    return c == ' ' || c == '\t';
}

bool is_blank(const char *cell) {
    while (is_space(*cell))
        cell++;
    return !*cell;
}

/* The length of the separator at `at`, or 0. */
static inline size_t gap_at(const char *at, const char *end, char separator) {
    if (!is_spacing(separator))
        return *at == separator && separator != NO_SEPARATOR;
    size_t length = 0;
    while (at + length < end && is_space(at[length]))
        length++;
    return separator == WIDE_SPACES && length == 1 && *at == ' ' ? 0 : length;
}

/* A quote opens a field only at its start, so that 5" is plain text. */
static inline place advance(place at, char c) {
    if (at == QUOTED)
        return c == '"' ? AFTER_QUOTE : QUOTED;
    if (c == '"' && at != UNQUOTED)
        return QUOTED;
    return c == ' ' && at == FIELD_START ? FIELD_START : UNQUOTED;
}

record scan_record(const char *text, size_t available, bool last, char separator) {
    record found = {text, available, 0, SOUND};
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
            c += *c == '\r' && c + 1 < end && c[1] == '\n';
            found.lines++;
            if (at != QUOTED) {
                found.length = (size_t)(c + 1 - text);
                return found;
            }
        } else if (*c == '\0') {
            found.flaw = NUL_BYTE;
        } else {
            /* Two stray quotes would swallow the rows between them, and could still add up. */
            if (at == AFTER_QUOTE && found.lines && *c != '"' && *c != ' ')
                found.flaw = STRAY_QUOTE;
            at = advance(at, *c);
        }
    }
    if (found.flaw != NUL_BYTE)
        found.flaw = !last ? UNFINISHED : at == QUOTED ? OPEN_QUOTE : found.flaw;
    return found;
}

/* ---- Windows-1252 ---- */

static bool is_utf8(record text) {
    bool ascii = true;
    for (size_t i = 0; i < text.length; i++)
        ascii &= !(text.bytes[i] & 0x80);
    json_t *checked = ascii ? NULL : json_stringn(text.bytes, text.length);
    json_decref(checked);
    return ascii || checked;
}

/* Not by iconv, which refuses the five bytes that Windows leaves unassigned. */
static char *put_windows_1252(char *to, unsigned char byte) {
    static const uint16_t from_0x80[32] = {
        0x20ac, 0x81,   0x201a, 0x192,  0x201e, 0x2026, 0x2020, 0x2021, 0x2c6,  0x2030, 0x160,
        0x2039, 0x152,  0x8d,   0x17d,  0x8f,   0x90,   0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x2dc,  0x2122, 0x161,  0x203a, 0x153,  0x9d,   0x17e,  0x178};
    unsigned code = byte < 0xa0 ? from_0x80[byte - 0x80] : byte;
    if (code >= 0x800)
        *to++ = (char)(0xe0 | code >> 12);
    *to++ = (char)(code >= 0x800 ? 0x80 | (code >> 6 & 0x3f) : 0xc0 | code >> 6);
    *to++ = (char)(0x80 | (code & 0x3f));
    return to;
}

/* ---- Cells ---- */

static int make_room(void *pointer, size_t *room, size_t needed, size_t size) {
    if (needed <= *room)
        return EXIT_OK;
    *room = needed + needed / 2;
    return resize(pointer, *room, size);
}

/* Copies one field, and returns where its separator or the record's end is. */
static const char *copy_field(const char *c, const char *end, char separator, bool utf8,
                              char **to) {
    char *next = *to;
    for (place at = FIELD_START; c < end && (at == QUOTED || !gap_at(c, end, separator)); c++) {
        if (!utf8 && (*c & 0x80))
            next = put_windows_1252(next, (unsigned char)*c);
        else if (*c != '"' || at == UNQUOTED || at == AFTER_QUOTE)
            *next++ = *c;
        at = advance(at, *c);
    }
    *next++ = '\0';
    *to = next;
    return c;
}

int grid_add(grid *cells, record from, char separator, int64_t line) {
    const char *c = from.bytes, *end = c + from.length;
    bool utf8 = is_utf8(from), spaced = is_spacing(separator);
    size_t most_cells = from.length < MOST_COLUMNS ? from.length + 1 : MOST_COLUMNS;
    TRY(make_room(&cells->rows, &cells->row_room, (size_t)cells->row_count + 1, sizeof(grid_row)));
    TRY(make_room(&cells->cells, &cells->cell_room, (size_t)cells->cell_count + most_cells,
                  sizeof(size_t)));
    TRY(make_room(&cells->text, &cells->text_room,
                  cells->text_bytes + (utf8 ? 1 : 3) * from.length + 1, 1));
    while (end > c && (end[-1] == '\n' || end[-1] == '\r' || (spaced && is_space(end[-1]))))
        end--;
    while (spaced && c < end && is_space(*c))
        c++;
    grid_row row = {.first = cells->cell_count, .line = line};
    for (char *next = cells->text + cells->text_bytes;; c += gap_at(c, end, separator)) {
        char *cell = next;
        c = copy_field(c, end, separator, utf8, &next);
        if (row.count++ < MOST_COLUMNS)
            cells->cells[cells->cell_count++] = (size_t)(cell - cells->text);
        row.filled = is_blank(cell) ? row.filled : row.count;
        cells->text_bytes = (size_t)(next - cells->text);
        if (c == end)
            break;
    }
    cells->rows[cells->row_count++] = row;
    return EXIT_OK;
}

void grid_drop_last(grid *cells) {
    cells->cell_count = cells->rows[--cells->row_count].first;
    cells->text_bytes = cells->cells[cells->cell_count];
}

void grid_clear(grid *cells) {
    cells->row_count = cells->cell_count = 0;
    cells->text_bytes = 0;
}

void grid_free(grid *cells) {
    free(cells->rows);
    free(cells->cells);
    free(cells->text);
    *cells = (grid){0};
}
