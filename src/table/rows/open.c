/* Opening a table: from its first byte to its first row. */
#include "table/rows/table.h"

#include "table/cells/cells.h"

#include <strings.h>

enum { SAMPLE_BYTES = 256 << 10, SAMPLE_LINES = 8 };

/* Lines here are plain lines: a quote in a title opens nothing. */
static ik_status skip_lines(ik_table *table) {
    ik_source *from = &table->source;
    while (from->line <= table->options.skip) {
        IK_TRY(ik_source_fill(from, 2));
        if (!ik_window_size(from))
            break;
        const char *c = ik_window(from);
        ik_record next = {c, 1, .lines = *c == '\n' || (*c == '\r' && c[1] != '\n')};
        if (from->workbook)
            IK_TRY(ik_table_peek(table, IK_SHEET_COMMAS, &next));
        ik_table_take(table, next);
    }
    return IK_OK;
}

/* Excel's first line, sep=; */
static ik_status read_separator_line(ik_table *table, char *separator) {
    ik_record line;
    IK_TRY(ik_source_fill(&table->source, 8));
    const char *text = ik_window(&table->source);
    if (strncasecmp(text, "sep=", 4) != 0 || !text[4] || !strchr(",;\t|: ", text[4]) ||
        (text[5] != '\r' && text[5] != '\n'))
        return IK_OK;
    *separator = *separator ? *separator : text[4];
    IK_TRY(ik_table_peek(table, IK_NO_SEPARATOR, &line));
    ik_table_pass(table, IK_PASSED_ABOVE, line);
    return IK_OK;
}

/* Enough for some rows, however long they or the comments above them are. */
static ik_status take_sample(ik_table *table, ik_sample *start) {
    ik_source *from = &table->source;
    for (size_t bytes = SAMPLE_BYTES;; bytes *= 2) {
        IK_TRY(ik_source_fill(from, bytes));
        *start = (ik_sample){from->name,  ik_window(from), ik_window_size(from),
                             from->ended, from->line,      &table->options};
        int64_t lines = 0;
        for (size_t at = 0; at < start->length && lines < SAMPLE_LINES;) {
            ik_record next =
                ik_scan_record(start->text + at, start->length - at, start->whole, ',');
            if (next.flaw == IK_NUL_BYTE || next.length > IK_LONGEST_RECORD)
                return IK_OK;
            lines += next.flaw != IK_UNFINISHED && !strchr("\r\n", *next.bytes) &&
                     strncmp(next.bytes, "# ", 2) != 0;
            at += next.length;
        }
        if (from->ended || lines == SAMPLE_LINES || bytes > IK_LONGEST_RECORD)
            return IK_OK;
    }
}

/* No row was found: reading on shows why. */
static ik_status refuse_rowless(ik_table *table) {
    ik_record next;
    size_t passed = 0;
    do {
        IK_TRY(ik_table_peek(table, table->layout.separator, &next));
        ik_table_take(table, next);
        passed += next.length;
    } while (next.length && passed <= 4 * (size_t)IK_LONGEST_RECORD);
    const ik_workbook *book = table->source.workbook;
    const char *others = book ? book->others : "";
    return IK_FAIL(IK_ERR_FILE, "%s is empty%s%s", table->source.name,
                   *others ? "; --sheet chooses among " : "", others);
}

/* Leaves the window at the first row. */
static ik_status pass_the_top(ik_table *table) {
    const ik_layout *layout = &table->layout;
    ik_record next = {.length = 1};
    while (table->source.line < layout->data_line && next.length) {
        int64_t line = table->source.line;
        IK_TRY(ik_table_peek(table, layout->separator, &next));
        if (line == layout->header_line && !table->finished) {
            ik_take_excerpt(&table->header_excerpt, next, line);
            IK_TRY(ik_text_append(&table->header_text, next.bytes, next.length));
        }
        if (line == layout->header_line) {
            ik_table_take(table, next);
            if (!next.lines) /* the text ends here */
                break;
        } else {
            bool empty = strspn(next.bytes, " \r\n") >= next.length;
            bool under = layout->header_line && line > layout->header_line;
            ik_table_pass(table,
                          empty   ? IK_PASSED_EMPTY
                          : under ? IK_PASSED_HEADER
                                  : IK_PASSED_ABOVE,
                          next);
        }
    }
    return IK_OK;
}

/* NumPy writes a header behind a '#', but in "# of rooms" it is a word. */
static ik_span name_in(const char *cell, bool commented) {
    const char *name = cell + strspn(cell, "# ");
    return ik_trim(commented && *name && strncmp(name, "of ", 3) != 0 ? name : cell);
}

static ik_status name_columns(ik_table *table) {
    const ik_layout *layout = &table->layout;
    IK_TRY(IK_ZEROS(table->names, layout->columns));
    IK_TRY(IK_ZEROS(table->header, layout->columns));
    const char *cell = layout->header.data;
    for (int64_t i = 0; i < layout->columns; i++) {
        char numbered[32];
        snprintf(numbered, sizeof numbered, "column%" PRId64, i + 1);
        ik_span name = cell ? name_in(cell, layout->commented && i == 0) : ik_trim(numbered);
        IK_TRY(ik_text_append(&table->name_text, name.start, (size_t)ik_span_length(name)));
        IK_TRY(ik_text_repeat(&table->name_text, '\0', 1));
        table->header[i] = cell;
        cell = cell ? cell + strlen(cell) + 1 : NULL;
    }
    for (int64_t i = 0; i < layout->columns; i++)
        table->names[i] = i ? strchr(table->names[i - 1], '\0') + 1 : table->name_text.data;
    return IK_OK;
}

static ik_status read_options(const ik_table_options *given, ik_table_options *options) {
    options->size = sizeof *options;
    IK_TRY(ik_read_sized("options", given, options, sizeof *options));
    int32_t c = options->separator;
    if ((c && c != '\t' && (c < ' ' || c > '~' || c == '"')) || options->skip < 0 ||
        options->header < IK_HEADER_FIND || options->header > IK_HEADER_NO)
        return IK_FAIL(IK_ERR_ARGUMENT, "the options' separator, header or skip is out of range");
    return IK_OK;
}

static ik_status open_table(ik_table *table, const char *path, const ik_table_options *options) {
    ik_sample start;
    IK_TRY(read_options(options, &table->options));
    IK_TRY(ik_source_open(&table->source, path, &table->options));
    char separator = table->source.workbook ? IK_SHEET_COMMAS : (char)table->options.separator;
    IK_TRY(skip_lines(table));
    IK_TRY(read_separator_line(table, &separator));
    IK_TRY(take_sample(table, &start));
    IK_TRY(ik_find_layout(start, separator, &table->layout));
    if (!table->layout.columns)
        return refuse_rowless(table);
    IK_TRY(pass_the_top(table));
    IK_TRY(name_columns(table));
    return table->options.find_totals
               ? ik_totals_new(&table->layout, table->options.missing, &table->totals)
               : IK_OK;
}

ik_status ik_table_open(const char *path, const ik_table_options *options, ik_table **table) {
    if (!path || !table)
        return IK_FAIL(IK_ERR_ARGUMENT, "path or table is NULL");
    *table = calloc(1, sizeof **table);
    if (!*table)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory while opening a table");
    ik_status status = ik_text_add(&(*table)->path, path);
    if (status == IK_OK)
        status = open_table(*table, (*table)->path.data, options);
    if (status != IK_OK) {
        ik_table_close(*table);
        *table = NULL;
    }
    return status;
}

ik_status ik_table_rewind(ik_table *table) {
    if (!table || !table->finished || !table->options.rewindable)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "a table rewinds only if it is rewindable and read to its end");
    ik_grid_clear(&table->held);
    table->latest = (ik_record){0};
    table->rows = table->no_legend_before = 0;
    table->after_gap = table->in_legend = false;
    IK_TRY(ik_source_rewind(&table->source));
    IK_TRY(skip_lines(table));
    IK_TRY(read_separator_line(table, &table->layout.separator));
    return pass_the_top(table);
}

ik_status ik_table_describe(const ik_table *table, ik_table_info *info) {
    if (!table)
        return IK_FAIL(IK_ERR_ARGUMENT, "table is NULL");
    const ik_layout *layout = &table->layout;
    bool workbook = table->source.workbook != NULL;
    char separator = layout->separator;
    ik_table_info all = {sizeof all,
                         table->source.name,
                         layout->columns,
                         table->names,
                         layout->header_line ? table->header : NULL,
                         workbook || layout->header_joined ? NULL : table->header_text.data,
                         ik_is_spacing(separator)                   ? ' '
                         : workbook || separator == IK_NO_SEPARATOR ? 0
                                                                    : separator,
                         workbook,
                         table->source.marked,
                         table->rows,
                         table->first_kept,
                         table->totals && table->finished ? table->kept : table->rows};
    return ik_write_sized("info", info, &all, sizeof all);
}

void ik_table_close(ik_table *table) {
    if (!table)
        return;
    ik_source_close(&table->source);
    ik_totals_free(table->totals);
    ik_layout_free(&table->layout);
    ik_grid_free(&table->held);
    free(table->path.data);
    free(table->name_text.data);
    free(table->header_text.data);
    free(table->names);
    free(table->header);
    free(table);
}
