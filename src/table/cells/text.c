/* Spaces, and comparing text as people do. */
#include "table/cells/cells.h"

#include <utf8proc.h>

/* Takes a character, or a byte that starts none, which counts as U+FFFD. */
static int32_t take_character(ik_span *text) {
    int32_t code = 0;
    utf8proc_ssize_t length =
        utf8proc_iterate((const uint8_t *)text->start, text->end - text->start, &code);
    text->start += length > 0 ? length : 1;
    return length > 0 ? code : 0xfffd;
}

bool ik_take_space(ik_span *text) {
    unsigned char first = (unsigned char)ik_peek(text);
    if (first < 0x80) {
        bool space = first == ' ' || (first >= '\t' && first <= '\r');
        text->start += space;
        return space;
    }
    ik_span rest = *text;
    if (utf8proc_category(take_character(&rest)) != UTF8PROC_CATEGORY_ZS)
        return false;
    *text = rest;
    return true;
}

ik_span ik_trim_span(ik_span text) {
    if (text.start < text.end && (signed char)*text.start > ' ' && (signed char)text.end[-1] > ' ')
        return text;
    while (ik_take_space(&text)) {
    }
    while (text.end > text.start) {
        ik_span last = {text.end - 1, text.end};
        while (last.start > text.start && (*last.start & 0xc0) == 0x80)
            last.start--;
        const char *start = last.start;
        if (!ik_take_space(&last) || last.start != last.end)
            break;
        text.end = start;
    }
    return text;
}

ik_span ik_trim(const char *cell) {
    cell = cell ? cell : "";
    return ik_trim_span((ik_span){cell, cell + strlen(cell)});
}

int ik_span_shown(ik_span text) {
    int length = ik_span_length(text), shown = length < 60 ? length : 60;
    while (shown > 0 && shown < length && (text.start[shown] & 0xc0) == 0x80)
        shown--;
    return shown;
}

/* ---- Folding ---- */

enum { LONGEST_DECOMPOSITION = 8 };

typedef struct folder {
    ik_span rest;
    ik_folding folding;
    int32_t parts[LONGEST_DECOMPOSITION]; /* of the latest character */
    int next, count;
} folder;

/* Full-width letters become plain ones. Other compatibility forms stay, so that m2 is not m². */
static void decompose(folder *from, int32_t code) {
    int options = UTF8PROC_DECOMPOSE | (from->folding >= IK_FOLD_CASE ? UTF8PROC_CASEFOLD : 0) |
                  (from->folding == IK_FOLD_NAME ? UTF8PROC_IGNORE : 0);
    if (utf8proc_get_property(code)->decomp_type == UTF8PROC_DECOMP_TYPE_WIDE)
        options |= UTF8PROC_COMPAT;
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code, from->parts, LONGEST_DECOMPOSITION, options, &(int){0});
    from->count = count >= 0 && count <= LONGEST_DECOMPOSITION ? (int)count : 0;
    from->next = 0;
}

/* -1 at the end. */
static int32_t next_folded(folder *from) {
    bool name = from->folding == IK_FOLD_NAME, caseless = from->folding >= IK_FOLD_CASE;
    while (from->next == from->count) {
        bool gap = false;
        while (ik_take_space(&from->rest) ||
               (name && (ik_take(&from->rest, "_") || ik_take(&from->rest, "#"))))
            gap = true;
        if (gap && !name)
            return ' ';
        if (from->rest.start == from->rest.end || (caseless && ik_is_word(from->rest, ".")))
            return -1;
        char first = *from->rest.start;
        if (!(first & 0x80)) {
            from->rest.start++;
            return caseless && ik_is_letter(first) ? first | 32 : first;
        }
        decompose(from, take_character(&from->rest));
    }
    return from->parts[from->next++];
}

int ik_compare_folded(ik_span a, ik_span b, ik_folding folding) {
    folder left = {a, folding, .count = 0}, right = {b, folding, .count = 0};
    for (;;) {
        int32_t x = next_folded(&left), y = next_folded(&right);
        if (x != y || x < 0)
            return (x > y) - (x < y);
    }
}
