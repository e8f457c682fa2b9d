/* Turns a sheet's XML into comma-separated text. */
#include "table/cells/cells.h"
#include "table/workbook/formats.h"
#include "table/workbook/workbook.h"

/* A spreadsheet has 2^20 rows, but other programs write more. */
enum { MOST_ROWS = 100000000, LARGEST_GAP = 1 << 20, MOST_TEXT_A_PIECE = 16 << 20, LETTERS = 26 };

static ik_status damaged(const ik_sheet *sheet, const char *cause) {
    return ik_package_damaged(&sheet->book->package, cause);
}

static ik_status refuse_cell(const ik_sheet *sheet, const char *problem) {
    char letters[4] = "", *first = letters + 3;
    for (int64_t rest = sheet->column; rest > 0; rest = (rest - 1) / LETTERS)
        *--first = (char)('A' + (rest - 1) % LETTERS);
    return IK_FAIL(IK_ERR_FILE, "%s, cell %s%" PRId64 ": %s", sheet->book->name, first, sheet->row,
                   problem);
}

static ik_status start_row(ik_sheet *sheet, const char *reference) {
    int64_t row = *reference ? ik_xml_index(reference, MOST_ROWS) : sheet->row + 1;
    if (row <= sheet->row || row > sheet->row + LARGEST_GAP)
        return damaged(sheet, "a row's number is out of order or out of range");
    IK_TRY(ik_text_repeat(sheet->out, '\n', (size_t)(row - sheet->row - 1)));
    sheet->row = row;
    sheet->column = sheet->separators = 0;
    return IK_OK;
}

static ik_status start_cell(ik_sheet *sheet, const char **attributes) {
    int64_t column = 0;
    const char *reference = ik_xml_attribute(attributes, "r");
    for (; ik_is_letter(*reference) && column <= IK_SHEET_COLUMNS; reference++)
        column = LETTERS * column + (*reference | 32) - 'a' + 1;
    column = column ? column : sheet->column + 1;
    if (column <= sheet->column || column > IK_SHEET_COLUMNS)
        return damaged(sheet, "a cell's column is out of order or out of range");
    sheet->column = column;
    *stpncpy(sheet->type, ik_xml_attribute(attributes, "t"), sizeof sheet->type - 1) = '\0';
    const char *style = ik_xml_attribute(attributes, "s");
    sheet->style = ik_xml_index(*style ? style : "0", (int64_t)sheet->book->styles.length);
    sheet->has_formula = false;
    sheet->value.text.length = 0;
    return IK_OK;
}

static ik_status put_field(ik_sheet *sheet, const char *text) {
    if (!*text)
        return IK_OK;
    IK_TRY(ik_text_repeat(sheet->out, ',', (size_t)(sheet->column - 1 - sheet->separators)));
    sheet->separators = sheet->column - 1;
    if (!strpbrk(text, ",\"\r\n"))
        return ik_text_add(sheet->out, text);
    for (const char *quote = text; quote; text = quote ? quote + 1 : "") {
        quote = strchr(text, '"');
        IK_TRY(ik_text_add(sheet->out, "\""));
        IK_TRY(ik_text_append(sheet->out, text, quote ? (size_t)(quote - text) : strlen(text)));
        IK_TRY(ik_text_add(sheet->out, "\""));
    }
    return IK_OK;
}

static ik_status put_number(ik_sheet *sheet, const char *stored) {
    const ik_workbook *book = sheet->book;
    char text[IK_FORMATTED_BYTES], *end = NULL;
    double value = strtod_l(stored, &end, ik_plain_locale());
    if (sheet->has_formula && (!*stored || (book->uncalculated && value == 0)))
        return refuse_cell(sheet, "its formula has no saved value; open the workbook in a "
                                  "spreadsheet, recalculate it and save it");
    if (end[strspn(end, " \t\r\n")])
        return refuse_cell(sheet, "its number is damaged");
    if (end == stored)
        return IK_OK;
    ik_format format =
        sheet->style < 0 ? IK_FORMAT_NUMBER : (ik_format)book->styles.data[sheet->style];
    ik_format_value(value, format, book->from_1904, text);
    sheet->has_points[sheet->column - 1] |= strchr(text, '.') != NULL;
    return put_field(sheet, text);
}

static ik_status end_cell(ik_sheet *sheet) {
    const ik_shared_strings *shared = &sheet->book->strings;
    const char *value = ik_string_take(&sheet->value);
    if (!*sheet->type || strcmp(sheet->type, "n") == 0)
        return put_number(sheet, value);
    if (*value && strcmp(sheet->type, "b") == 0)
        return put_field(sheet, *value == '0' || *value == 'f' ? "FALSE" : "TRUE");
    if (*value &&
        strcmp(sheet->type, "e") == 0) /* newer errors, such as #SPILL!, are missing too */
        return put_field(sheet, ik_is_missing(ik_trim(value)) ? value : "#N/A");
    if (!*value || strcmp(sheet->type, "s") != 0)
        return put_field(sheet, value);
    int64_t index = ik_xml_index(value, (int64_t)shared->count);
    return index < 0 ? refuse_cell(sheet, "its text is not in the workbook, which is damaged")
                     : put_field(sheet, shared->text.data + shared->starts[index]);
}

/* The depths of <sheetData>, <row> and <c>. */
enum { DATA_DEPTH = 2, ROW_DEPTH, CELL_DEPTH };

static ik_status start_element(void *user, const char *element, const char **attributes) {
    ik_sheet *sheet = user;
    int depth = sheet->book->package.depth;
    if (depth == DATA_DEPTH)
        sheet->in_data = strcmp(element, "sheetData") == 0;
    if (!sheet->in_data)
        return IK_OK;
    if (depth == ROW_DEPTH)
        return strcmp(element, "row") == 0 ? start_row(sheet, ik_xml_attribute(attributes, "r"))
                                           : damaged(sheet, "something else stands among the rows");
    if (depth == CELL_DEPTH && strcmp(element, "c") == 0)
        return start_cell(sheet, attributes);
    sheet->has_formula |= strcmp(element, "f") == 0;
    ik_string_element(&sheet->value, element, true);
    return IK_OK;
}

static ik_status end_element(void *user, const char *element) {
    ik_sheet *sheet = user;
    int depth = sheet->book->package.depth + 1;
    if (!sheet->in_data)
        return IK_OK;
    if (sheet->out->length - sheet->out_before > MOST_TEXT_A_PIECE)
        return refuse_cell(sheet, "a few rows expand past the limit of 16 MiB");
    ik_string_element(&sheet->value, element, false);
    if (depth == CELL_DEPTH && strcmp(element, "c") == 0)
        return end_cell(sheet);
    return depth == ROW_DEPTH ? ik_text_add(sheet->out, "\n") : IK_OK;
}

static ik_status take_characters(void *user, const char *bytes, size_t count) {
    ik_sheet *sheet = user;
    return ik_string_characters(&sheet->value, &sheet->book->package, bytes, count);
}

ik_status ik_workbook_rewind(ik_workbook *book) {
    static const ik_xml_handler handler = {start_element, end_element, take_characters};
    book->sheet = (ik_sheet){book, .value.text = book->sheet.value.text};
    return ik_part_open(&book->package, book->entries[book->chosen].part, &handler, &book->sheet);
}

ik_status ik_workbook_read(ik_workbook *book, ik_text *out, bool *ended) {
    ik_sheet *sheet = &book->sheet;
    sheet->out = out;
    sheet->out_before = out->length;
    IK_TRY(ik_part_continue(&book->package, ended));
    sheet->produced += out->length - sheet->out_before;
    return ik_check_expansion(book->package.input->name, book->package.size, sheet->produced);
}
