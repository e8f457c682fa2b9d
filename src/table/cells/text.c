/* Spaces, missing cells, and comparing text as people do. */
#include "core/pool.h"
#include "table/cells/cells.h"

#include <stdlib.h>

/* No-break, thin, narrow no-break and ideographic. */
static const char *const wide_spaces[] = {"\u00a0", "\u2009", "\u202f", "\u3000"};

static const char *const missing_words[] = {
    "na",   "n/a", "n.a.",    "nan",     "-nan",  "nat",   "null",   "none",
    "<na>", "\\n", "?",       ".",       "-",     "--",    "\u2013", "\u2014",
    "#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"};

bool ik_take_space(ik_span *text) {
    unsigned char first = (unsigned char)ik_peek(text);
    if (first == ' ' || (first >= '\t' && first <= '\r')) {
        text->start++;
        return true;
    }
    for (size_t i = 0; first >= 0x80 && i < sizeof wide_spaces / sizeof *wide_spaces; i++)
        if (ik_take(text, wide_spaces[i]))
            return true;
    return false;
}

ik_span ik_trim(const char *cell) {
    cell = cell ? cell : "";
    ik_span text = {cell, cell + strlen(cell)};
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

int ik_span_shown(ik_span text) {
    int length = ik_span_length(text), shown = length < 60 ? length : 60;
    while (shown > 0 && shown < length && (text.start[shown] & 0xc0) == 0x80)
        shown--;
    return shown;
}

bool ik_is_missing(ik_span text) {
    if (ik_is_digit(ik_peek(&text)))
        return false;
    for (size_t i = 0; i < sizeof missing_words / sizeof *missing_words; i++) {
        ik_span rest = text;
        if (ik_take(&rest, missing_words[i]) && rest.start == rest.end)
            return true;
    }
    return text.start == text.end;
}

/* ---- Folding: Latin-1 and Latin Extended-A, and the case of Greek and Cyrillic ---- */

/* Unicode's decompositions of U+00C0 to U+017F: the letter, and its accent's distance from U+0300
 * counted from '0'. */
static const char plain_letters[] =
    "AAAAAA CEEEEIIII NOOOOO  UUUUY  aaaaaa ceeeeiiii nooooo  uuuuy y"
    "AaAaAaCcCcCcCcDd  EeEeEeEeEeGgGgGgGgHh  IiIiIiIiI   JjKk LlLlLl "
    "   NnNnNn   OoOoOo  RrRrRrSsSsSsSsTtTt  UuUuUuUuUuUuWwYyYZzZzZz ";
static const char accents[] = "01238: W01280128 301238  01281  01238: W01280128 301238  01281 8"
                              "4466XX112277<<<<  446677XX<<226677WW22  334466XX7   22WW 11WW<< "
                              "   11WW<<   4466;;  11WW<<1122WW<<WW<<  334466::;;XX222281177<< ";

typedef struct folder {
    ik_span rest;
    ik_folding folding;
    int32_t pending; /* the second half of a character */
} folder;

static int32_t take_character(ik_span *text) {
    int32_t first = (unsigned char)*text->start++;
    int following = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : first >= 0xc0;
    int32_t code = following ? first & (0x3f >> following) : first;
    for (; following && (ik_peek(text) & 0xc0) == 0x80; following--)
        code = code << 6 | (*text->start++ & 0x3f);
    return code;
}

static int32_t lower_case(int32_t c) {
    if ((c >= 'A' && c <= 'Z') || (c >= 0xc0 && c <= 0xde && c != 0xd7) ||
        (c >= 0x391 && c <= 0x3ab) || (c >= 0x410 && c <= 0x42f))
        return c + 32;
    if (c >= 0x400 && c <= 0x40f)
        return c + 80;
    if (c == 0x110 || c == 0x126 || c == 0x141 || c == 0x152 || c == 0x3c2)
        return c + 1;
    return c;
}

/* -1 at the end. */
static int32_t next_folded(folder *from) {
    int32_t code = from->pending;
    from->pending = 0;
    if (code)
        return code;
    bool gap = false;
    while (ik_take_space(&from->rest) || (from->folding == IK_FOLD_NAME &&
                                          (ik_take(&from->rest, "_") || ik_take(&from->rest, "#"))))
        gap = true;
    if (gap && from->folding != IK_FOLD_NAME)
        return ' ';
    if (from->rest.start == from->rest.end)
        return -1;
    code = take_character(&from->rest);
    if (from->folding >= IK_FOLD_CASE && code == '.' && from->rest.start == from->rest.end)
        return -1;
    if (from->folding >= IK_FOLD_CASE && code == 0xdf) /* the capital of sharp s is SS */
        code = from->pending = 's';
    if (code >= 0xff01 && code <= 0xff5e) /* full-width ASCII */
        code -= 0xfee0;
    if (code >= 0xc0 && code < 0x180 && plain_letters[code - 0xc0] != ' ') {
        from->pending = 0x300 + accents[code - 0xc0] - '0';
        code = (unsigned char)plain_letters[code - 0xc0];
    }
    return from->folding >= IK_FOLD_CASE ? lower_case(code) : code;
}

int ik_compare_folded(ik_span a, ik_span b, ik_folding folding) {
    folder left = {a, folding, 0}, right = {b, folding, 0};
    for (;;) {
        int32_t x = next_folded(&left), y = next_folded(&right);
        if (x != y || x < 0)
            return (x > y) - (x < y);
    }
}

/* ---- Finding names ---- */

typedef struct placed_name {
    ik_span text;
    int64_t place;
} placed_name;

static int compare_names(const void *a, const void *b, void *folding) {
    return ik_compare_folded(((const placed_name *)a)->text, ((const placed_name *)b)->text,
                             *(ik_folding *)folding);
}

static int64_t find_sorted(const placed_name *sorted, int64_t count, ik_span name,
                           ik_folding folding) {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (ik_compare_folded(sorted[middle].text, name, folding) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    int matches = 0;
    for (int64_t i = low; i < count && i < low + 2; i++)
        matches += ik_compare_folded(sorted[i].text, name, folding) == 0;
    return matches == 1 ? sorted[low].place : matches ? IK_NAME_AMBIGUOUS : IK_NAME_ABSENT;
}

ik_status ik_names_match(const char *const *wanted, int64_t wanted_count, const char *const *header,
                         int64_t header_count, int64_t *places) {
    if (wanted_count < 0 || header_count < 0 || (wanted_count && (!wanted || !places)) ||
        (header_count && !header))
        return IK_FAIL(IK_ERR_ARGUMENT, "wanted, header or places is NULL, or a count is negative");
    ik_pool pool = {0};
    placed_name *sorted;
    bool *taken;
    IK_TRY(IK_NEW(&pool, sorted, header_count));
    if (IK_NEW(&pool, taken, header_count) != IK_OK)
        return ik_pool_release(&pool, IK_ERR_MEMORY);
    for (int64_t i = 0; i < header_count; i++) {
        sorted[i] = (placed_name){ik_trim(header[i]), i};
        taken[i] = false;
    }
    for (ik_folding folding = IK_FOLD_CODING; folding <= IK_FOLD_NAME; folding++) {
        qsort_r(sorted, (size_t)header_count, sizeof *sorted, compare_names, &folding);
        for (int64_t i = 0; i < wanted_count; i++) {
            if (folding != IK_FOLD_CODING && places[i] != IK_NAME_ABSENT)
                continue;
            places[i] = find_sorted(sorted, header_count, ik_trim(wanted[i]), folding);
            /* With inputs t and T, a file's one t must not serve as both. */
            if (places[i] >= 0 && taken[places[i]] && folding != IK_FOLD_CODING)
                places[i] = IK_NAME_ABSENT;
            if (places[i] >= 0)
                taken[places[i]] = true;
        }
    }
    return ik_pool_release(&pool, IK_OK);
}
