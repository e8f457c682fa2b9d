/* Reading a table's rows. Each line is a row, or is passed over with a note, or is an error. */
#include "table/rows/table.h"

#include "table/cells/cells.h"

enum { LONGEST_LEGEND = 1 << 16, WORDS_OF_A_SENTENCE = 3 };

ik_status ik_table_peek(ik_table *table, char separator, ik_record *record) {
    static const char *const problems[] = {
        [IK_UNFINISHED] = "a row is longer than the limit of 16 MiB; is a quote left open?",
        [IK_OPEN_QUOTE] = "a quote is never closed",
        [IK_STRAY_QUOTE] =
            "a quote runs over several lines and ends inside a cell; is it left open?",
        [IK_NUL_BYTE] = "a NUL byte: this is not a table in text, or it needs --encoding utf-16le"};
    ik_source *from = &table->source;
    for (;;) {
        *record = ik_scan_record(ik_window(from), ik_window_size(from), from->ended, separator);
        if (record->length > IK_LONGEST_RECORD && record->flaw != IK_NUL_BYTE) {
            record->flaw = IK_UNFINISHED;
            break;
        }
        if (record->flaw != IK_UNFINISHED)
            break;
        IK_TRY(ik_source_fill(from, 2 * ik_window_size(from) + 1));
    }
    return record->flaw == IK_SOUND ? IK_OK
                                    : IK_FAIL(IK_ERR_FILE, "%s, line %" PRId64 ": %s", from->name,
                                              from->line, problems[record->flaw]);
}

void ik_table_pass(ik_table *table, ik_passed_kind kind, ik_record record) {
    if (!table->finished)
        ik_notes_pass(&table->notes, kind, record, table->source.line);
    ik_table_take(table, record);
}

/* ---- A legend below the table ---- */

static bool is_sentence(const char *cell) {
    int words = 0;
    for (const char *c = cell; *c; c++)
        words += *c != ' ' && (c == cell || c[-1] == ' ');
    return words >= WORDS_OF_A_SENTENCE;
}

static const char *first_text(const ik_grid *rows, int64_t row) {
    return ik_grid_cell(rows, row, ik_first_filled(rows, row));
}

static bool has_caption(const ik_table *table, const ik_grid *rows, int64_t row) {
    return !table->layout.has_captions && ik_is_caption(first_text(rows, row));
}

/* It has numbers or dates where the table does, or else it fills the table's width with text. */
static bool looks_like_data(const ik_table *table, const ik_grid *rows, int64_t row) {
    const ik_layout *layout = &table->layout;
    int64_t counts[IK_FITS] = {0}, typed = 0;
    for (int64_t column = 0; column < layout->columns; column++) {
        typed += layout->shapes[column].kind != IK_CELL_CATEGORY;
        counts[ik_fit_of(ik_grid_cell(rows, row, column), layout->shapes[column],
                         table->options.missing)]++;
    }
    bool fits = ik_row_fits(&rows->rows[row], layout->columns);
    if (has_caption(table, rows, row) && (typed || !fits))
        return false;
    if (!fits && ik_cell_says_total(first_text(rows, row)))
        return false;
    return typed ? counts[IK_FIT_TYPICAL] > counts[IK_FIT_WORD] : fits && rows->rows[row].filled;
}

/* Whether the last row held reads as a note. Any line of another width does, after a gap. */
static bool could_start_legend(const ik_table *table) {
    const ik_grid *rows = &table->held;
    int64_t last = rows->row_count - 1, first = ik_first_filled(rows, last);
    const ik_row *row = &rows->rows[last];
    const char *text = first_text(rows, last);
    bool lone = row->filled == first + 1 && table->layout.columns > 1;
    bool shaped = ik_row_fits(row, table->layout.columns) && !(row->padded && lone);
    if (!row->filled || (shaped && !table->after_gap) || looks_like_data(table, rows, last))
        return false;
    bool misplaced = first < table->layout.columns &&
                     ik_fit_of(text, table->layout.shapes[first], NULL) == IK_FIT_WORD;
    if (has_caption(table, rows, last) || (!shaped && ik_cell_says_total(text)))
        return true;
    if (!table->after_gap)
        return misplaced && (strchr(text, ' ') || ik_is_spacing(table->layout.separator));
    return !ik_row_fits(row, table->layout.columns) || misplaced || (!shaped && is_sentence(text));
}

/* A legend is short, and no row of data follows it. This moves the window. */
static ik_status find_legend(ik_table *table, ik_record first, ik_grid *scratch) {
    ik_source *from = &table->source;
    IK_TRY(ik_source_fill(from, LONGEST_LEGEND));
    if (!from->ended)
        return IK_OK;
    int64_t line = from->line + first.lines;
    for (size_t at = first.length; at < ik_window_size(from);) {
        ik_record next = ik_scan_record(ik_window(from) + at, ik_window_size(from) - at, true,
                                        table->layout.separator);
        ik_grid_clear(scratch);
        if (next.flaw == IK_SOUND)
            IK_TRY(ik_grid_add(scratch, next, table->layout.separator, line));
        if (next.flaw != IK_SOUND || looks_like_data(table, scratch, 0)) {
            table->no_legend_before = line;
            return IK_OK;
        }
        at += next.length;
        line += next.lines;
    }
    table->in_legend = true;
    return IK_OK;
}

/* ---- Lines ---- */

static const ik_passed_kind NOT_PASSED = IK_PASSED_KINDS;

/* A line with the table's shape is a row, except in aligned text, where any words have a shape. */
static ik_passed_kind judge_line(const ik_table *table) {
    const ik_layout *layout = &table->layout;
    const ik_grid *rows = &table->held;
    int64_t last = rows->row_count - 1;
    const ik_row *row = &rows->rows[last];
    bool fits = ik_row_fits(row, layout->columns), aligned = ik_is_spacing(layout->separator);
    if (!row->filled)
        return fits && !ik_is_empty_line(row) && !table->in_legend ? NOT_PASSED : IK_PASSED_EMPTY;
    if (table->in_legend)
        return IK_PASSED_LEGEND;
    if (ik_is_digit(*ik_grid_cell(rows, last, 0)))
        return NOT_PASSED;
    /* In one column of text, dashes are a cell unless they underline the header. */
    bool words = layout->columns == 1 && layout->shapes[0].kind == IK_CELL_CATEGORY;
    bool dashed_cell = words && table->rows && strchr("-=", *ik_grid_cell(rows, last, 0));
    bool drawn = !fits || aligned || layout->separator == '|' || (row->count == 1 && !dashed_cell);
    bool typed = false;
    for (int64_t column = 0; !table->rows && column < layout->columns; column++)
        typed |= layout->shapes[column].kind != IK_CELL_CATEGORY;
    if ((drawn || typed) && ik_is_rule(rows, last))
        return IK_PASSED_COMMENT;
    if (!ik_is_commented(rows, last))
        return NOT_PASSED;
    bool remark = ik_is_remark(rows, last);
    bool lone = row->filled == 1 && (row->padded || (layout->columns == 1 && !words));
    bool comment =
        fits ? remark && !layout->has_hashes && (aligned || lone) : remark || !layout->has_hashes;
    return comment ? IK_PASSED_COMMENT : NOT_PASSED;
}

static ik_status refuse_width(const ik_table *table) {
    const ik_row *row = &table->held.rows[table->held.row_count - 1];
    return IK_FAIL(
        IK_ERR_FILE, "%s, row %" PRId64 " (line %" PRId64 "): %d field%s, but the %s has %" PRId64,
        table->source.name, table->rows + 1, row->line, row->count, row->count == 1 ? "" : "s",
        table->layout.header_line ? "header" : "table", table->layout.columns);
}

/* Adds the next row to those held. table->latest is empty at the end. */
static ik_status read_row(ik_table *table) {
    ik_record *next = &table->latest;
    ik_grid *held = &table->held;
    for (;; ik_grid_drop_last(held)) {
        IK_TRY(ik_table_peek(table, table->layout.separator, next));
        if (!next->length)
            return IK_OK;
        IK_TRY(ik_grid_add(held, *next, table->layout.separator, table->source.line));
        const ik_row *row = &held->rows[held->row_count - 1];
        bool fits = ik_row_fits(row, table->layout.columns);
        ik_passed_kind kind = judge_line(table);
        if (kind == NOT_PASSED && (!fits || table->after_gap || row->padded) && table->rows &&
            row->line >= table->no_legend_before && could_start_legend(table)) {
            ik_grid scratch = {0};
            ik_status status = find_legend(table, *next, &scratch);
            ik_grid_free(&scratch);
            IK_TRY(status);
            next->bytes = ik_window(&table->source);
            kind = table->in_legend ? IK_PASSED_LEGEND : kind;
        }
        table->after_gap = !row->filled || kind != NOT_PASSED;
        if (kind != NOT_PASSED) {
            ik_table_pass(table, kind, *next);
            continue;
        }
        if (!fits)
            return refuse_width(table);
        if (table->totals && !table->finished)
            ik_totals_add(table->totals, held, *next);
        ik_table_take(table, *next);
        table->rows++;
        return IK_OK;
    }
}

static void finish(ik_table *table) {
    ik_notes *notes = &table->notes;
    const char *name = table->source.name;
    const ik_workbook *book = table->source.workbook;
    table->finished = true;
    if (book && !table->options.sheet && *book->others)
        ik_notes_add(notes, false, "%.400s is read; --sheet chooses another: %s", name,
                     book->others);
    if (!table->layout.header_line && table->options.header == IK_HEADER_FIND)
        ik_notes_add(notes, false,
                     "%.400s has no header, so its first row is data; if not, give --header yes",
                     name);
    if (table->layout.header_assumed && table->rows)
        ik_notes_add(notes, false,
                     "%.400s: line %" PRId64
                     " '%s' is taken as the header; if it is data, give --header no",
                     name, table->header_excerpt.line, table->header_excerpt.text);
    ik_notes_sum_up(notes, name);
    if (table->totals)
        ik_totals_finish(table->totals, name, notes, &table->first_kept, &table->kept);
}

ik_status ik_table_read(ik_table *table, int64_t most_rows, int64_t most_bytes, int64_t *count) {
    if (!table || !count || most_rows < 1)
        return IK_FAIL(IK_ERR_ARGUMENT, "table or count is NULL, or most_rows is not positive");
    ik_grid *held = &table->held;
    ik_grid_clear(held);
    *count = 0;
    do
        IK_TRY(read_row(table));
    while (table->latest.length && held->row_count < most_rows &&
           (int64_t)(held->text_bytes + (size_t)held->cell_count * sizeof *held->cells) <
               most_bytes);
    if (!table->latest.length && !table->finished)
        finish(table);
    *count = held->row_count;
    return IK_OK;
}

/* ---- What is held ---- */

static bool holds(const ik_table *table, int64_t row) {
    return table && row >= 0 && row < table->held.row_count;
}

const char *ik_table_cell(const ik_table *table, int64_t row, int64_t column) {
    return holds(table, row) && column >= 0 ? ik_grid_cell(&table->held, row, column) : "";
}

int64_t ik_table_line(const ik_table *table, int64_t row) {
    return holds(table, row) ? table->held.rows[row].line : 0;
}

const char *ik_table_row_text(const ik_table *table, size_t *length) {
    if (!table || !length || table->source.workbook || !table->latest.length)
        return NULL;
    *length = table->latest.length;
    return table->latest.bytes;
}

int32_t ik_table_has_points(const ik_table *table, int64_t column) {
    return table && table->source.workbook && column >= 0 && column < IK_SHEET_COLUMNS &&
           table->source.workbook->sheet.has_points[column];
}

const char *ik_table_note(const ik_table *table, int64_t index, int32_t *is_warning) {
    if (!table || index < 0 || index >= table->notes.count)
        return NULL;
    if (is_warning)
        *is_warning = table->notes.is_warning[index];
    return table->notes.texts[index];
}
