#include "records.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE_BYTES = 256 << 10, SAMPLE_LINES = 4, NAMES_TO_LIST = 12, NUMBERED_NAME_BYTES = 16 };

int records_refuse(const records *in, const grid *rows, int64_t row, int64_t column,
                   const char *format, ...) {
    char problem[1280], place[256] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    if (column >= 0)
        snprintf(place, sizeof place, ", column %" PRId64 " ('%.100s')", column + 1,
                 in->header[column]);
    return BAD_INPUT("%s, row %" PRId64 " (line %" PRId64 ")%s: %s", in->name,
                     in->row - (rows->row_count - 1 - row), rows->rows[row].line, place, problem);
}

static int refuse_flaw(const records *in, record_flaw flaw) {
    static const char *const problems[] = {
        [UNFINISHED] = "a row is longer than the limit of 16 MiB; is a quote left open?",
        [OPEN_QUOTE] = "a quote is never closed",
        [STRAY_QUOTE] = "a quote runs over several lines and ends inside a cell; is it left open?",
        [NUL_BYTE] = "a NUL byte: this is not a table in text; save it as CSV",
    };
    return BAD_INPUT("%s, line %" PRId64 ": %s", in->name, in->next_line, problems[flaw]);
}

/* Leaves in->raw empty at the end of the file. */
static int read_record(records *in, char separator) {
    byte_source *from = &in->source;
    for (;;) {
        size_t available = from->end - from->start;
        in->raw = scan_record(from->data + from->start, available, from->ended, separator);
        if (in->raw.length > LONGEST_RECORD && in->raw.flaw != NUL_BYTE)
            return refuse_flaw(in, UNFINISHED);
        if (in->raw.flaw != UNFINISHED)
            break;
        TRY(source_fill(from, 2 * available + SOURCE_CHUNK));
    }
    if (in->raw.flaw != SOUND)
        return refuse_flaw(in, in->raw.flaw);
    from->start += in->raw.length;
    in->next_line += in->raw.lines;
    return EXIT_OK;
}

static bool is_ignorable(const records *in, const grid *rows) {
    int64_t last = rows->row_count - 1;
    const grid_row *row = &rows->rows[last];
    if (row->line < in->layout.data_line)
        return true;
    if (is_filler(rows, last)) /* but "" is how a lone empty cell is written */
        return in->columns > 1 || in->raw.bytes[0] != '"';
    if (!is_commented(rows, last))
        return false;
    const char *first = grid_cell(rows, last, 0);
    bool spaced = strcmp(first, "#") == 0 || strncmp(first, "# ", 2) == 0;
    return !row_fits(row, in->columns) || (spaced && !in->layout.starts_with_text);
}

int records_next(records *in, grid *rows, bool *found) {
    for (;; grid_drop_last(rows)) {
        int64_t line = in->next_line;
        TRY(read_record(in, in->layout.separator));
        *found = in->raw.length > 0;
        if (!*found)
            return EXIT_OK;
        TRY(grid_add(rows, in->raw, in->layout.separator, line));
        if (!is_ignorable(in, rows))
            break;
    }
    in->row++;
    const grid_row *row = &rows->rows[rows->row_count - 1];
    if (row_fits(row, in->columns))
        return EXIT_OK;
    return records_refuse(in, rows, rows->row_count - 1, -1,
                          "%" PRId64 " field%s, but the %s has %" PRId64, row->count,
                          row->count == 1 ? "" : "s", in->layout.header_line ? "header" : "table",
                          in->columns);
}

/* ---- Opening ---- */

static int parse_separator(const char *text, char *separator) {
    if (!text)
        return EXIT_OK;
    bool tab = strcmp(text, "tab") == 0 || strcmp(text, "\\t") == 0;
    *separator = tab ? '\t' : strcmp(text, "spaces") == 0 ? ANY_SPACES : text[0];
    if (*separator != text[0] ||
        (strlen(text) == 1 && (*text == '\t' || (*text >= ' ' && *text < 0x7f && *text != '"'))))
        return EXIT_OK;
    return BAD_INPUT("--separator is '%s', but must be one character, tab or spaces", text);
}

/* Lines here are plain lines: a quote in a title opens nothing. */
static int skip_lines(records *in) {
    byte_source *from = &in->source;
    double lines = 0;
    if (in->flags->skip)
        TRY(parse_number("--skip", in->flags->skip, &lines));
    if (lines < 0 || lines > 1e15 || lines != (double)(int64_t)lines)
        return BAD_INPUT("--skip is %s, but must be a count of lines", in->flags->skip);
    while ((double)in->next_line <= lines) {
        TRY(source_fill(from, 2));
        if (from->start == from->end)
            break;
        char c = from->data[from->start++];
        in->next_line +=
            c == '\n' ||
            (c == '\r' && (from->start == from->end || from->data[from->start] != '\n'));
    }
    return EXIT_OK;
}

/* Excel's first line, sep=; */
static int read_separator_line(records *in) {
    byte_source *from = &in->source;
    TRY(source_fill(from, 8));
    const char *text = from->data + from->start;
    if (from->end - from->start < 6 || strncasecmp(text, "sep=", 4) != 0 ||
        (text[5] != '\r' && text[5] != '\n') || !text[4] || !strchr(",;\t|: ", text[4]))
        return EXIT_OK;
    in->layout.separator = in->layout.separator ? in->layout.separator : text[4];
    return read_record(in, NO_SEPARATOR);
}

/* Enough for some rows, however long they are. */
static int take_sample(records *in, sample *start) {
    byte_source *from = &in->source;
    for (size_t bytes = SAMPLE_BYTES;; bytes *= 2) {
        TRY(source_fill(from, bytes));
        *start = (sample){in->name, from->data + from->start, from->end - from->start, from->ended,
                          in->next_line};
        int64_t lines = 0;
        for (size_t at = 0; at < start->length && lines < SAMPLE_LINES;) {
            record next = scan_record(start->text + at, start->length - at, start->whole, ',');
            if (next.flaw == NUL_BYTE || next.length > LONGEST_RECORD)
                return EXIT_OK;
            lines += next.flaw != UNFINISHED && next.length > 2;
            at += next.length;
        }
        if (from->ended || lines == SAMPLE_LINES || bytes > LONGEST_RECORD)
            return EXIT_OK;
    }
}

const char *records_header_cell(const records *in, int64_t column) {
    if (!in->layout.header_line)
        return in->header[column];
    const char *first = grid_cell(&in->header_cells, 0, 0);
    if (in->layout.row_names)
        return column ? grid_cell(&in->header_cells, 0, column - 1) : "";
    if (!in->layout.commented)
        return grid_cell(&in->header_cells, 0, column);
    if (in->header_cells.rows[0].filled > in->columns) /* the '#' is a field of its own */
        return grid_cell(&in->header_cells, 0, column + 1);
    const char *name = first + strspn(first, "# ");
    bool part_of_name = !*name || strncmp(name, "of ", 3) == 0;
    return column ? grid_cell(&in->header_cells, 0, column) : part_of_name ? first : name;
}

static int name_columns(records *in) {
    size_t columns = (size_t)in->columns;
    TRY(resize(&in->header, columns, sizeof(char *)));
    TRY(resize(&in->header_text, in->header_cells.text_bytes + columns * NUMBERED_NAME_BYTES, 1));
    char *next = in->header_text;
    for (int64_t i = 0; i < in->columns; i++) {
        const char *cell = in->layout.header_line ? records_header_cell(in, i) : NULL;
        in->header[i] = next;
        next = cell ? stpcpy(next, cell + strspn(cell, " \t"))
                    : next + sprintf(next, "column%" PRId64, i + 1);
        while (next > in->header[i] && (next[-1] == ' ' || next[-1] == '\t'))
            next--;
        *next++ = '\0';
    }
    return EXIT_OK;
}

/* No row was found: reading on shows why. */
static int refuse_rowless(records *in) {
    size_t passed = 0;
    do {
        TRY(read_record(in, in->layout.separator));
        passed += in->raw.length;
    } while (in->raw.length && passed <= 4 * LONGEST_RECORD);
    return BAD_INPUT("%s is empty", in->name);
}

int records_open(records *in, const char *path, const table_flags *flags) {
    int wish = 0;
    sample start;
    in->flags = flags;
    in->next_line = 1;
    TRY(parse_choice("--header", flags->header, (const char *const[]){"yes", "no", NULL}, &wish));
    TRY(parse_separator(flags->separator, &in->layout.separator));
    TRY(source_open(&in->source, path, flags->encoding));
    in->name = in->source.name;
    TRY(skip_lines(in));
    TRY(read_separator_line(in));
    TRY(take_sample(in, &start));
    TRY(find_layout(start, (header_wish)(wish + 1), &in->layout));
    in->columns = in->layout.columns;
    if (!in->columns)
        return refuse_rowless(in);
    in->raw = (record){0};
    while (in->layout.header_line && !in->header_cells.row_count) {
        int64_t line = in->next_line;
        TRY(read_record(in, in->layout.separator));
        if (line == in->layout.header_line)
            TRY(grid_add(&in->header_cells, in->raw, in->layout.separator, line));
    }
    return name_columns(in);
}

void records_explain(const records *in) {
    const layout *found = &in->layout;
    if (in->flags->quiet)
        return;
    if (found->skipped)
        NOTE("%s: the table starts at line %" PRId64 ", and the text above it is passed over",
             in->name, found->header_line ? found->header_line : found->data_line);
    if (!found->header_line && !in->flags->header)
        NOTE("%s has no header, so its first row is data; if not, give --header yes", in->name);
    if (found->units_line)
        NOTE("%s: line %" PRId64 " holds units, and is passed over", in->name, found->units_line);
}

void records_close(records *in) {
    source_close(&in->source);
    grid_free(&in->header_cells);
    free(in->header);
    free(in->header_text);
    *in = (records){0};
}

/* ---- Names ---- */

static int refuse_unknown(const records *in, const char *name) {
    char known[NAMES_TO_LIST * 48] = "";
    size_t used = 0;
    for (int64_t i = 0; i < in->columns && i < NAMES_TO_LIST; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s'%.40s'", i ? ", " : "",
                                 in->header[i]);
    return BAD_INPUT("%s has no column '%s'; it has %s%s%s", in->name, name,
                     in->layout.header_line ? "" : "no header, so they are ", known,
                     in->columns > NAMES_TO_LIST ? ", ..." : "");
}

int records_find(const records *in, const char *const *names, int64_t count, int64_t *columns) {
    TRY(check(ik_names_match(names, count, in->header, in->columns, columns)));
    for (int64_t i = 0; i < count; i++) {
        if (columns[i] == IK_NAME_AMBIGUOUS)
            return BAD_INPUT("%s: two columns are both named '%s'; rename one", in->name, names[i]);
        if (columns[i] == IK_NAME_ABSENT)
            return refuse_unknown(in, names[i]);
    }
    return EXIT_OK;
}
