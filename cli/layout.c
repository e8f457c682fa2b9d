/* The header is the fullest row of names above the first row of data, and a row is data if it has
 * numbers or dates where the later rows do. */
#include "layout.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct survey {
    const char *name;
    grid rows;
    int64_t columns, first; /* `first` is past the comments */
    ik_cell_kind *kinds;    /* of the columns */
    bool any_typed;
} survey;

typedef struct row_traits {
    int64_t filled, repeats; /* cells that are not blank; those equal to the one before */
    int64_t typical, odd;    /* in columns that are not text: cells of that kind, and of another */
} row_traits;

static void find_kinds(survey *s) {
    int64_t from = s->first;
    while (from < s->rows.row_count && !row_fits(&s->rows.rows[from], s->columns))
        from++;
    from += (s->rows.row_count - from) / 2;
    for (int64_t column = 0; column < s->columns; column++) {
        int64_t counts[IK_CELL_MISSING + 1] = {0}, filled = 0;
        for (int64_t row = from; row < s->rows.row_count; row++)
            if (row_fits(&s->rows.rows[row], s->columns)) {
                ik_cell_kind kind = ik_cell_classify(grid_cell(&s->rows, row, column));
                counts[kind]++;
                filled += kind != IK_CELL_MISSING;
            }
        s->kinds[column] = IK_CELL_CATEGORY;
        for (ik_cell_kind kind = IK_CELL_NUMBER; kind < IK_CELL_CATEGORY; kind++)
            if (counts[kind] && 2 * counts[kind] >= filled)
                s->kinds[column] = kind;
        s->any_typed |= s->kinds[column] != IK_CELL_CATEGORY;
    }
}

static row_traits examine(const survey *s, int64_t row) {
    row_traits traits = {0};
    for (int64_t column = 0; column < s->columns; column++) {
        const char *cell = grid_cell(&s->rows, row, column);
        if (is_blank(cell))
            continue;
        traits.filled++;
        traits.repeats += column && strcmp(cell, grid_cell(&s->rows, row, column - 1)) == 0;
        ik_cell_kind kind = ik_cell_classify(cell);
        if (s->kinds[column] != IK_CELL_CATEGORY && kind != IK_CELL_MISSING)
            ++*(kind == s->kinds[column] ? &traits.typical : &traits.odd);
    }
    return traits;
}

static bool read_whole(const char *cell, long *value) {
    char *end = NULL;
    *value = strtol(cell, &end, 10);
    return end != cell && is_blank(end) && *value >= 0 && *value < INT32_MAX;
}

/* Whether the row's numbers are whole and rise in even steps, as years or wavelengths that name
 * columns do. *plainly says that they are years, or count from 0. */
static bool counts_up(const survey *s, int64_t row, bool *plainly) {
    long first = 0, last = 0, step = 0, value = 0, count = 0;
    for (int64_t column = 0; column < s->columns; column++) {
        const char *cell = grid_cell(&s->rows, row, column);
        if (ik_cell_classify(cell) != IK_CELL_NUMBER)
            continue;
        if (!read_whole(cell, &value) || (count && value <= last) ||
            (count > 1 && value - last != step))
            return false;
        first = count ? first : value;
        step = value - last;
        last = value;
        count++;
    }
    *plainly = (first == 0 && step == 1 && count >= 3) ||
               (first >= 1800 && last <= 2200 && (step == 1 || count >= 3));
    return count >= 2;
}

static bool looks_like_units(const survey *s, int64_t row) {
    static const char known[] =
        " - % $ mm cm m km g kg mg t s ms min h d l ml k c f pa hpa kpa mpa bar"
        " v a w kw kwh hz n j ppm deg days years usd eur ";
    int64_t units = 0, filled = 0;
    for (int64_t column = 0; column < s->columns; column++) {
        const char *cell = grid_cell(&s->rows, row, column);
        cell += strspn(cell, " ");
        char word[16];
        snprintf(word, sizeof word, " %.12s ", cell);
        filled += *cell != '\0';
        units += *cell && (strchr("[(", *cell) || strcasestr(known, word) ||
                           strstr(cell, "\u00b0") || (strchr(cell, '/') && strlen(cell) <= 8));
    }
    return 2 * units > filled;
}

/* A name has letters, and does not come again in its column. */
static bool looks_like_spoilt_data(const survey *s, int64_t row) {
    for (int64_t column = 0; column < s->columns; column++) {
        const char *cell = grid_cell(&s->rows, row, column);
        bool lettered = false;
        for (const char *c = cell; *c; c++)
            lettered |= isalpha((unsigned char)*c) || (*c & 0x80) || *c == '#';
        if (s->kinds[column] != IK_CELL_CATEGORY && !lettered && strpbrk(cell, "0123456789"))
            return true;
        for (int64_t later = row + 1; lettered && later < s->rows.row_count && later < row + 50;
             later++)
            if (strcmp(cell, grid_cell(&s->rows, later, column)) == 0)
                return true;
    }
    return false;
}

static bool could_be_header(const survey *s, int64_t row, row_traits traits) {
    return 2 * traits.filled > s->columns ||
           (traits.filled == s->columns - 1 && is_blank(grid_cell(&s->rows, row, 0)));
}

/* Sets *data to the first row of data, or past the last, and *header to a row or -1. */
static int find_rows(const survey *s, int64_t *header, int64_t *data) {
    int64_t most_names = 0, doubtful = -1; /* a row such as Rows,20: data unless a header follows */
    *header = -1;
    for (*data = s->first; *data < s->rows.row_count; ++*data) {
        int64_t row = *data;
        if (!row_fits(&s->rows.rows[row], s->columns))
            continue;
        row_traits traits = examine(s, row);
        bool full = could_be_header(s, row, traits), plainly = false;
        bool numbered = *header < 0 && full && counts_up(s, row, &plainly);
        if (numbered && plainly && !traits.odd && !is_blank(grid_cell(&s->rows, row, 0)))
            return BAD_INPUT("%s, line %" PRId64
                             ": these numbers could name the columns or be data; "
                             "give --header yes or --header no",
                             s->name, s->rows.rows[row].line);
        numbered = numbered && (traits.odd || plainly);
        if (!numbered && traits.typical && traits.typical >= traits.odd) {
            if (!traits.odd && (full || *header >= 0))
                break;
            doubtful = doubtful < 0 ? row : doubtful;
            continue;
        }
        int64_t names = traits.filled - traits.repeats;
        bool under = *header >= 0 && s->rows.rows[row].line == s->rows.rows[*header].line + 1;
        bool named =
            *header < 0 || (traits.odd && !traits.typical && !looks_like_spoilt_data(s, row) &&
                            !(under && looks_like_units(s, row)));
        /* Once rows could be data, only a gap starts another table. */
        bool apart = *header < 0 || doubtful < *header ||
                     s->rows.rows[row].line > s->rows.rows[row - 1].line + 1;
        if (full && named && apart && names >= most_names) {
            most_names = names;
            *header = row;
        }
        if (*header >= 0 && !s->any_typed)
            break;
    }
    *data = *header < 0 && doubtful >= 0 ? doubtful : *data;
    return EXIT_OK;
}

/* R and pandas may leave out the field over the rows' names. Decimal commas that are not quoted
 * would also add a field, so those names must count the rows. */
static bool has_row_names(const survey *s, int64_t above) {
    long first = 0, value = 0;
    int64_t count = s->rows.row_count - above - 1;
    if (!row_fits(&s->rows.rows[above], s->columns - 1) || s->columns < 3 || count < 2 ||
        !read_whole(grid_cell(&s->rows, above + 1, 0), &first) || first > 1)
        return false;
    for (int64_t i = 1; i < count; i++)
        if (!read_whole(grid_cell(&s->rows, above + 1 + i, 0), &value) || value != first + i)
            return false;
    return true;
}

/* With no row of names of the right width, the line above the data may still be meant as one. */
static int look_above(const survey *s, int64_t data, layout *found, int64_t *header) {
    const grid_row *above = &s->rows.rows[data - 1];
    if (is_commented(&s->rows, data - 1)) {
        bool apart = is_spacing(found->separator) &&
                     strcmp(grid_cell(&s->rows, data - 1, 0), "#") == 0 &&
                     above->filled == s->columns + 1;
        row_traits traits = examine(s, data - 1);
        found->commented = apart || (row_fits(above, s->columns) && traits.filled == s->columns &&
                                     traits.odd > traits.typical);
        *header = found->commented ? data - 1 : -1;
        return EXIT_OK;
    }
    found->row_names = has_row_names(s, data - 1);
    *header = found->row_names ? data - 1 : -1;
    if (found->row_names || above->filled < 2 || row_fits(above, s->columns))
        return EXIT_OK;
    return BAD_INPUT("%s: line %" PRId64 " has %" PRId64
                     " fields, but the rows below it have %" PRId64
                     ". If it is the header, look for separators inside names or numbers, or give "
                     "--separator; if not, give --skip %" PRId64,
                     s->name, above->line, above->filled, s->columns, above->line);
}

static int place_rows(survey *s, header_wish wish, layout *found) {
    int64_t header = wish == HEADER_YES ? s->first : -1, data = s->first;
    s->columns = wish == HEADER_YES ? s->rows.rows[header].filled : usual_width(&s->rows, s->first);
    if (s->columns > MOST_COLUMNS)
        return BAD_INPUT("%s has %" PRId64 " columns, and the limit is %d", s->name, s->columns,
                         MOST_COLUMNS);
    TRY(resize(&s->kinds, (size_t)s->columns, sizeof *s->kinds));
    find_kinds(s);
    if (wish == HEADER_FIND)
        TRY(find_rows(s, &header, &data));
    if (wish == HEADER_FIND && header < 0 && data == s->rows.row_count)
        data = s->first;
    if (wish == HEADER_FIND && header < 0 && data > 0)
        TRY(look_above(s, data, found, &header));
    int64_t next = header + 1;
    if (header >= 0 && next < s->rows.row_count && row_fits(&s->rows.rows[next], s->columns)) {
        row_traits traits = examine(s, next);
        if (!traits.typical && traits.odd && looks_like_units(s, next))
            found->units_line = s->rows.rows[next].line;
    }
    found->columns = s->columns;
    found->starts_with_text = s->kinds[0] == IK_CELL_CATEGORY;
    found->header_line = header < 0 ? 0 : s->rows.rows[header].line;
    found->data_line = header < 0
                           ? s->rows.rows[data].line
                           : (found->units_line ? found->units_line : found->header_line) + 1;
    for (int64_t row = s->first; row < (header < 0 ? data : header); row++)
        found->skipped += !is_commented(&s->rows, row);
    return EXIT_OK;
}

int find_layout(sample start, header_wish wish, layout *found) {
    survey s = {.name = start.name};
    int status = found->separator ? EXIT_OK : find_separator(start, &found->separator);
    if (status == EXIT_OK)
        status = cut_sample(start, found->separator, &s.rows);
    s.first = first_uncommented(&s.rows);
    if (status == EXIT_OK && s.rows.row_count)
        status = place_rows(&s, wish, found);
    grid_free(&s.rows);
    free(s.kinds);
    return status;
}
