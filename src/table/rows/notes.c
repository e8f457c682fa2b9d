#include "table/rows/notes.h"

#include "table/cells/cells.h"

#include <stdarg.h>
#include <stdio.h>

void ik_take_excerpt(ik_excerpt *excerpt, ik_record from, int64_t line) {
    ik_span text = {from.bytes, from.bytes + from.length};
    while (text.end > text.start && (text.end[-1] == '\n' || text.end[-1] == '\r'))
        text.end--;
    int shown = ik_span_shown(text);
    char *end = mempcpy(excerpt->text, text.start, (size_t)shown);
    memcpy(end, shown < ik_span_length(text) ? "..." : "\0\0\0", 4);
    excerpt->line = line;
}

void ik_notes_pass(ik_notes *notes, ik_passed_kind kind, ik_record passed, int64_t line) {
    if (notes->passed[kind].count++ < IK_LINES_TO_SHOW)
        ik_take_excerpt(&notes->passed[kind].first[notes->passed[kind].count - 1], passed, line);
}

void ik_notes_add(ik_notes *notes, bool is_warning, const char *format, ...) {
    if (notes->count == IK_MOST_NOTES)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notes->texts[notes->count], IK_NOTE_BYTES, format, arguments);
    va_end(arguments);
    notes->is_warning[notes->count++] = is_warning;
}

void ik_notes_sum_up(ik_notes *notes, const char *name) {
    static const char *const before[IK_PASSED_KINDS] = {
        [IK_PASSED_HEADER] = "more ", [IK_PASSED_EMPTY] = "empty "};
    static const char *const after[IK_PASSED_KINDS] = {
        " above the table", " of the header", " of comments or rules", " below the table", ""};
    for (int kind = 0; kind < IK_PASSED_KINDS; kind++) {
        int64_t count = notes->passed[kind].count;
        char shown[IK_LINES_TO_SHOW * 2 * IK_EXCERPT_BYTES], *end = shown;
        for (int i = 0; i < count && i < IK_LINES_TO_SHOW; i++) {
            const ik_excerpt *excerpt = &notes->passed[kind].first[i];
            end += sprintf(end, "%sline %" PRId64, i ? ", " : "", excerpt->line);
            end += *excerpt->text ? sprintf(end, " '%s'", excerpt->text) : 0;
        }
        if (count)
            ik_notes_add(notes, false, "%.400s: %" PRId64 " %sline%s%s %s passed over: %s%s", name,
                         count, before[kind] ? before[kind] : "", count == 1 ? "" : "s",
                         after[kind], count == 1 ? "is" : "are", shown,
                         count > IK_LINES_TO_SHOW ? ", ..." : "");
    }
}
