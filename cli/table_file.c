#include "table_file.h"

#include <stdarg.h>
#include <string.h>

enum { NAMES_TO_LIST = 12 };

static int parse_separator(const char *text, int32_t *separator) {
    if (!text)
        return EXIT_OK;
    bool tab = strcmp(text, "tab") == 0 || strcmp(text, "\\t") == 0 || strcmp(text, "\t") == 0;
    *separator = tab ? '\t' : strcmp(text, "spaces") == 0 ? ' ' : text[0];
    if (tab || *separator != text[0] ||
        (strlen(text) == 1 && *text >= ' ' && *text < 0x7f && *text != '"'))
        return EXIT_OK;
    return BAD_INPUT("--separator is '%s', but must be one character, tab or spaces", text);
}

int table_open(table_file *in, const char *path, const table_flags *flags,
               ik_table_options options) {
    int wish = 0;
    TRY(parse_choice("--header", flags->header, (const char *const[]){"yes", "no", NULL}, &wish));
    TRY(parse_separator(flags->separator, &options.separator));
    if (flags->skip)
        TRY(parse_count("--skip", flags->skip, 0, INT64_C(1000000000000000), &options.skip));
    options.size = sizeof options;
    options.header = wish < 0 ? IK_HEADER_FIND : wish == 0 ? IK_HEADER_YES : IK_HEADER_NO;
    options.encoding = flags->encoding;
    options.sheet = flags->sheet;
    options.missing = flags->missing;
    options.cancel = &stop_signal;
    *in = (table_file){.flags = flags, .info.size = sizeof in->info};
    TRY(check(ik_table_open(path, &options, &in->table)));
    return check(ik_table_describe(in->table, &in->info));
}

void table_close(table_file *in) {
    ik_table_close(in->table);
    *in = (table_file){0};
}

int table_check_sheet(const table_file *in) {
    return in->flags->sheet && !in->info.is_workbook
               ? BAD_INPUT("--sheet is for a workbook, and %s is text", in->info.name)
               : EXIT_OK;
}

int table_read(table_file *in, int64_t most_rows, int64_t most_bytes) {
    in->before = in->info.rows;
    in->first = 0;
    TRY(check(ik_table_read(in->table, most_rows, most_bytes, &in->count)));
    return check(ik_table_describe(in->table, &in->info));
}

void table_explain(const table_file *in) {
    const char *note;
    int32_t is_warning = 0;
    for (int64_t i = 0; (note = ik_table_note(in->table, i, &is_warning)); i++)
        if (is_warning || !in->flags->quiet)
            say(is_warning ? "warning" : "note", "%s", note);
}

int table_refuse(const table_file *in, int64_t row, int64_t column, const char *format, ...) {
    char problem[1280];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    return BAD_INPUT("%s, row %" PRId64 " (line %" PRId64 "), column %" PRId64 " ('%.100s'): %s",
                     in->info.name, in->before + in->first + row + 1, table_line(in, row),
                     column + 1, in->info.names[column], problem);
}

static int refuse_unknown(const table_file *in, const char *name) {
    const ik_table_info *info = &in->info;
    char known[NAMES_TO_LIST * 48] = "";
    size_t used = 0;
    for (int64_t i = 0; i < info->columns && i < NAMES_TO_LIST; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s'%.40s'", i ? ", " : "",
                                 info->names[i]);
    return BAD_INPUT("%s has no column '%s'; it has %s%s%s%s", info->name, name,
                     info->header ? "" : "no header, so they are ", known,
                     info->columns > NAMES_TO_LIST ? ", ..." : "",
                     info->is_workbook && !in->flags->sheet ? "; --sheet chooses another sheet"
                                                            : "");
}

int table_find(const table_file *in, const char *const *names, int64_t count, int64_t *columns) {
    TRY(check(ik_names_match(names, count, in->info.names, in->info.columns, columns)));
    for (int64_t i = 0; i < count; i++) {
        if (columns[i] == IK_NAME_AMBIGUOUS)
            return BAD_INPUT("%s: two columns are both named '%s'; rename one", in->info.name,
                             names[i]);
        if (columns[i] == IK_NAME_ABSENT)
            return refuse_unknown(in, names[i]);
    }
    return EXIT_OK;
}
