/* Numbers as spreadsheets print them: -1,234.5   1.234,5   1 234   (12.5)   $3   4 kg   1E+03
 * This file only finds the form. The C library does the arithmetic. */
#include "table/cells/cells.h"

#include <pthread.h>
#include <stdlib.h>

enum { LONGEST_UNIT = 12 };

static const char *const currencies[] = {"$", "\u20ac", "\u00a3", "\u00a5", "\u20b9", "r$"};

/* Copies them to *to, and moves that on. */
static int take_digits(ik_span *text, char **to) {
    const char *next = text->start;
    char *copy = *to;
    while (next < text->end && ik_is_digit(*next))
        *copy++ = *next++;
    int count = (int)(next - text->start);
    text->start = next;
    *to = copy;
    return count;
}

/* Takes a separator of thousands that a digit follows. Returns its kind, or 0. */
static char take_group_mark(ik_span *text, ik_decimal_mark mark) {
    if (text->start == text->end || *text->start == (mark == IK_DECIMAL_POINT ? '.' : ','))
        return 0;
    ik_span rest = *text;
    char other = mark == IK_DECIMAL_POINT ? ',' : '.', kind = 0;
    if (ik_take(&rest, (char[]){other, '\0'}))
        kind = other;
    else if (ik_take(&rest, "'") || ik_take(&rest, "\u2019"))
        kind = '\'';
    else if ((unsigned char)ik_peek(&rest) >= ' ' && ik_take_space(&rest))
        kind = ' ';
    if (!kind || !ik_is_digit(ik_peek(&rest)))
        return 0;
    *text = rest;
    return kind;
}

/* Groups have three digits, or in India two before the last. */
static bool take_whole_part(ik_span *text, ik_decimal_mark mark, ik_number *number, char **to) {
    bool leading_zero = ik_peek(text) == '0';
    int first = take_digits(text, to), last = 3;
    char kind = first ? take_group_mark(text, mark) : 0;
    number->has_mark = kind == ',' || kind == '.';
    if (kind && (first > 3 || leading_zero))
        return false;
    for (char next = kind; next; next = take_group_mark(text, mark)) {
        last = take_digits(text, to);
        if (next != kind || !(last == 3 || (last == 2 && kind == ',' && first <= 2)))
            return false;
    }
    return last == 3;
}

static bool take_minus(ik_span *text) {
    return ik_take(text, "-") || ik_take(text, "\u2212") || ik_take(text, "\u2013");
}

/* Fortran writes D for E, always with a sign. */
static void take_exponent(ik_span *text, char **to) {
    ik_span rest = *text;
    bool fortran = ik_take(&rest, "d");
    if (!fortran && !ik_take(&rest, "e"))
        return;
    bool negative = take_minus(&rest), has_sign = negative || ik_take(&rest, "+");
    if (!ik_is_digit(ik_peek(&rest)) || (fortran && !has_sign))
        return;
    *to = stpcpy(*to, negative ? "e-" : "e");
    take_digits(&rest, to);
    *text = rest;
}

static ik_span take_currency(ik_span *text) {
    ik_span unit = {text->start, text->start};
    for (size_t i = 0; !ik_is_digit(ik_peek(text)) && i < sizeof currencies / sizeof *currencies;
         i++)
        if (ik_take(text, currencies[i])) {
            unit.end = text->start;
            ik_take_space(text);
            break;
        }
    return unit;
}

static bool is_unit(ik_span text) {
    for (const char *c = text.start; c < text.end; c++)
        if (!ik_is_letter(*c) && !(*c & 0x80) && *c != '%' && *c != '$' &&
            !(*c == '/' && c > text.start))
            return false;
    /* Full-width digits and the typographic minus are parts of a number. */
    return ik_span_length(text) <= LONGEST_UNIT &&
           !ik_take(&(ik_span){text.start, text.end}, "\xef\xbc") && !take_minus(&text);
}

/* Takes the signs and any currency from both ends. Returns the sign, or 0 if there are two. */
static char take_sign(ik_span *text, ik_number *number) {
    bool minus = ik_peek(text) == '-';
    if (text->end - text->start > minus && ik_is_digit(text->start[minus]) &&
        ik_is_digit(text->end[-1])) {
        text->start += minus;
        number->unit = (ik_span){text->end, text->end};
        number->minus_follows = false;
        return minus ? '-' : '+';
    }
    bool plus = ik_take(text, "+");
    int signs = take_minus(text);
    number->unit = take_currency(text);
    if (text->start == text->end)
        return 0;
    number->minus_follows = text->end[-1] == '-';
    if (number->minus_follows || (text->end[-1] == ')' && ik_take(text, "("))) {
        text->end--;
        signs++;
    }
    if (!ik_has_unit(number))
        number->unit = take_currency(text);
    signs += take_minus(text);
    return signs + plus > 1 ? 0 : signs ? '-' : '+';
}

bool ik_read_number(ik_span text, ik_decimal_mark mark, ik_number *number) {
    if (ik_span_length(text) > IK_LONGEST_NUMBER || !(number->plain[0] = take_sign(&text, number)))
        return false;
    char *to = number->plain + 1;
    if (!take_whole_part(&text, mark, number, &to))
        return false;
    bool has_whole_part = to > number->plain + 1;
    number->decimals = 0;
    if (ik_take(&text, mark == IK_DECIMAL_POINT ? "." : ",")) {
        *to++ = '.';
        number->has_mark = true;
        number->decimals = take_digits(&text, &to);
    }
    if (!has_whole_part && !number->decimals)
        return false;
    if (text.start < text.end)
        take_exponent(&text, &to);
    *to = '\0';
    if (text.start == text.end)
        return true;
    ik_take_space(&text);
    if (ik_has_unit(number) || !is_unit(text))
        return false;
    number->unit = text;
    return true;
}

bool ik_read_any_number(ik_span text, ik_decimal_mark mark, ik_number *number) {
    bool comma = mark == IK_DECIMAL_COMMA;
    return ik_read_number(text, comma ? IK_DECIMAL_COMMA : IK_DECIMAL_POINT, number) ||
           ik_read_number(text, comma ? IK_DECIMAL_POINT : IK_DECIMAL_COMMA, number);
}

static locale_t plain_locale;

static void make_plain_locale(void) {
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

locale_t ik_plain_locale(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_plain_locale);
    return plain_locale;
}

double ik_number_value(const ik_number *number) {
    return strtod_l(number->plain, NULL, ik_plain_locale());
}
