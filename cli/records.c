#include "records.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const char separators[] = "\t;,", byte_order_mark[] = "\xef\xbb\xbf";

enum { MARK_BYTES = sizeof byte_order_mark - 1 };

int records_refuse(const records *in, int64_t column, const char *format, ...) {
    char problem[512], place[256] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    if (!in->header)
        return BAD_INPUT("%s, header: %s", in->name, problem);
    if (column >= 0)
        snprintf(place, sizeof place, ", column %" PRId64 " ('%.100s')", column + 1,
                 in->header[column]);
    return BAD_INPUT("%s, row %" PRId64 " (line %" PRId64 ")%s: %s", in->name, in->row, in->line,
                     place, problem);
}

/* ---- Finding a record's end ---- */

typedef enum place { FIELD_START, UNQUOTED, QUOTED, AFTER_QUOTE } place;

/* Until the separator is known, any of the three is one. */
static bool separates(const records *in, int c) {
    return in->separator ? c == in->separator : c && strchr(separators, c);
}

/* A quote opens a field only at its start, so that 5" is plain text. */
static place advance(const records *in, place at, int c) {
    if (at == QUOTED)
        return c == '"' ? AFTER_QUOTE : QUOTED;
    if (separates(in, c))
        return FIELD_START;
    if (c == '"' && at != UNQUOTED)
        return QUOTED;
    return c == ' ' && at == FIELD_START ? FIELD_START : UNQUOTED;
}

static int append(records *in, int c) {
    if (in->raw_length + 1 >= in->capacity) {
        if (in->raw_length + 1 >= LONGEST_RECORD)
            return records_refuse(in, -1, "longer than the limit of %d MiB; is a quote left open?",
                                  LONGEST_RECORD >> 20);
        in->capacity = in->capacity ? 2 * in->capacity : 4096;
        TRY(resize(&in->raw, in->capacity, 1));
        TRY(resize(&in->text, in->capacity, 1));
    }
    in->raw[in->raw_length++] = (char)c;
    return EXIT_OK;
}

static size_t mark_length(const records *in) {
    bool marked = in->line == 1 && in->raw_length >= MARK_BYTES &&
                  memcmp(in->raw, byte_order_mark, MARK_BYTES) == 0;
    return marked ? MARK_BYTES : 0;
}

static int finish_line_end(records *in, int c) {
    in->lines_read++;
    if (c != '\r')
        return EXIT_OK;
    c = getc_unlocked(in->stream);
    if (c == '\n')
        return append(in, c);
    ungetc(c, in->stream);
    return EXIT_OK;
}

static int read_raw(records *in) {
    place at = FIELD_START;
    in->raw_length = 0;
    in->line = in->lines_read + 1;
    for (int c; (c = getc_unlocked(in->stream)) != EOF;) {
        if (c == '\0')
            return records_refuse(in, -1,
                                  "a NUL byte: this is not UTF-8 text; save it as CSV in UTF-8");
        TRY(append(in, c));
        if (c == '\n' || c == '\r') {
            TRY(finish_line_end(in, c));
            if (at != QUOTED)
                return EXIT_OK;
        }
        at = in->raw_length == mark_length(in) ? FIELD_START : advance(in, at, c);
    }
    if (ferror(in->stream))
        return stop_signal ? EXIT_FAILED
                           : BAD_INPUT("cannot read %s: %s", in->name, strerror(errno));
    return at == QUOTED ? records_refuse(in, -1, "a quote is never closed") : EXIT_OK;
}

/* Leaves raw_length 0 at the end of the file. */
static int read_filled(records *in) {
    for (;;) {
        TRY(stop_signal ? EXIT_FAILED : read_raw(in));
        if (in->raw_length == 0)
            return EXIT_OK;
        in->raw[in->raw_length] = '\0';
        const char *start = in->raw + mark_length(in);
        if (start[strspn(start, " \r\n")])
            return EXIT_OK;
    }
}

/* ---- Fields ---- */

/* Returns the number of fields, and stores the first in->columns of them. */
static int64_t split_fields(records *in) {
    int64_t count = 0;
    char *start = in->text, *next = start;
    place at = FIELD_START;
    for (const char *c = in->raw + mark_length(in);; c++) {
        bool last = !*c || (at != QUOTED && (*c == '\n' || *c == '\r'));
        if (last || (at != QUOTED && *c == in->separator)) {
            if (count < in->columns)
                in->fields[count] = start;
            count++;
            *next++ = '\0';
            start = next;
            if (last)
                return count;
        } else if (*c != '"' || at == UNQUOTED || at == AFTER_QUOTE) {
            *next++ = *c;
        }
        at = advance(in, at, *c);
    }
}

/* Commas occur in names more than semicolons do, and those more than tabs; so the separator is the
 * one that gives the most columns, and a tie goes to the rarer. */
static char find_separator(records *in) {
    char best = ',';
    int64_t most = 1;
    for (const char *candidate = separators; *candidate; candidate++) {
        in->separator = *candidate;
        int64_t count = split_fields(in);
        if (count > most) {
            most = count;
            best = *candidate;
        }
    }
    return best;
}

int records_open(records *in, const char *path) {
    bool piped = strcmp(path, "-") == 0;
    *in = (records){.stream = piped ? stdin : fopen(path, "rbe"),
                    .name = piped ? "standard input" : path};
    if (!in->stream)
        return BAD_INPUT("cannot open '%s': %s", path, strerror(errno));
    TRY(read_filled(in));
    if (in->raw_length == 0)
        return BAD_INPUT("%s is empty", in->name);
    in->separator = find_separator(in);
    int64_t columns = split_fields(in);
    if (columns > MOST_COLUMNS)
        return records_refuse(in, -1, "%" PRId64 " columns, and the limit is %d", columns,
                              MOST_COLUMNS);
    TRY(resize(&in->fields, (size_t)columns, sizeof(char *)));
    in->columns = columns;
    split_fields(in);
    TRY(resize(&in->header_text, in->raw_length + 1, 1));
    TRY(resize(&in->header, (size_t)columns, sizeof(char *)));
    char *next = in->header_text;
    for (int64_t i = 0; i < columns; i++) {
        in->header[i] = next;
        next = stpcpy(next, in->fields[i] + strspn(in->fields[i], " "));
        while (next > in->header[i] && next[-1] == ' ')
            next--;
        *next++ = '\0';
    }
    return EXIT_OK;
}

int records_next(records *in, bool *found) {
    in->row++;
    TRY(read_filled(in));
    *found = in->raw_length > 0;
    int64_t count = *found ? split_fields(in) : in->columns;
    if (count != in->columns)
        return records_refuse(in, -1, "%" PRId64 " field%s, but the header has %" PRId64, count,
                              count == 1 ? "" : "s", in->columns);
    return EXIT_OK;
}

void records_close(records *in) {
    if (in->stream && in->stream != stdin)
        fclose(in->stream);
    free(in->raw);
    free(in->text);
    free(in->fields);
    free(in->header);
    free(in->header_text);
    *in = (records){0};
}
